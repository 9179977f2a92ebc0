//! The LSTM and GRU that Keras exports on a machine with a GPU. TensorFlow has no CPU kernel for them.

use tfport_ir::op::Unary::{Sigmoid, Tanh};
use tfport_ir::{Diagnostic, Op, Result, bail, ensure};
use tfport_tensor::DType::I64;

use super::formula::{Term, outputs};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[("CudnnRNN CudnnRNNV2 CudnnRNNV3", cudnn_rnn)];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cell {
    /// Its gates are the input, forget, candidate and output ones, in this order.
    Lstm,
    /// Its gates are the reset, update and candidate ones, in this order.
    Gru,
}

impl Cell {
    fn gates(self) -> usize {
        match self {
            Self::Lstm => 4,
            Self::Gru => 3,
        }
    }

    /// The next `[h, c]`, from what the input and the last `h` add to the gates. A GRU has no use for `c`.
    fn step<'a>(self, from_input: Term<'a>, from_state: Term<'a>, [h, c]: [Term<'a>; 2]) -> [Term<'a>; 2] {
        let part = |all: Term<'a>, gate: usize| all.slice(1, h.size(1) * gate, h.size(1) * (gate + 1));
        let sum = |gate| part(from_input + from_state, gate);
        match self {
            Self::Lstm => {
                let c = sum(1).apply(Sigmoid) * c + sum(0).apply(Sigmoid) * sum(2).apply(Tanh);
                [sum(3).apply(Sigmoid) * c.apply(Tanh), c]
            }
            Self::Gru => {
                let candidate = (part(from_input, 2) + sum(0).apply(Sigmoid) * part(from_state, 2)).apply(Tanh);
                [sum(1).apply(Sigmoid) * (h - candidate) + candidate, c]
            }
        }
    }
}

/// `x · matrixᵀ + bias`, for all the gates at once.
struct Projection<'a> {
    matrix: Term<'a>,
    bias: Term<'a>,
}

impl<'a> Projection<'a> {
    /// The input's and the state's. cuDNN keeps both matrices in one vector, and then both biases.
    fn unpack(parameters: Term<'a>, rows: Term<'a>, widths: [Term<'a>; 2]) -> [Self; 2] {
        let mut end = rows.int(0);
        let mut take = |count: Term<'a>| {
            let start = end;
            end = start + count;
            parameters.slice(0, start, end)
        };
        let matrices = widths.map(|width| take(rows * width).reshape(&[rows, width]));
        let projections = matrices.map(|matrix| Self { matrix: matrix.transpose([1, 0]), bias: take(rows) });
        parameters.size(0).equals(end).require("the parameters are not those of one layer of this size");
        projections
    }

    fn of(&self, x: Term<'a>) -> Term<'a> {
        x.matmul(self.matrix) + self.bias
    }
}

/// Refuses the forms that Keras never writes, whose weights have a layout that only cuDNN knows.
fn cell(cx: &Lowering<'_>) -> Result<Cell> {
    // Dropout lies between layers, and there is only one.
    cx.ignore(&["dropout", "seed", "seed2", "is_training"]);
    let is_plain = cx.attr_or("direction", "unidirectional")? == "unidirectional"
        && cx.attr_or("input_mode", "linear_input")? == "linear_input"
        && cx.attr_or("num_proj", 0i64)? == 0;
    if !is_plain {
        return Err(Diagnostic::new("only one direction, with a linear input and no projection, is supported")
            .with_help("build the model from Keras's LSTM, GRU and Bidirectional layers"));
    }
    match cx.attr_or("rnn_mode", "lstm")? {
        "lstm" => Ok(Cell::Lstm),
        "gru" => Ok(Cell::Gru),
        other => bail!("the mode `{other}` is not supported, only `lstm` and `gru`"),
    }
}

/// Past its length, a sequence gives zeros and keeps its state.
fn cudnn_rnn(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let cell = cell(cx)?;
    let time_axis = usize::from(!cx.attr_or("time_major", true)?);
    let has_lengths = cx.op() == "CudnnRNNV3";
    ensure!(cx.input_count() == 4 + usize::from(has_lengths), "it cannot have {} operands", cx.input_count());
    let x = cx.input(0)?;
    let h = cx.input(1)?;
    let c = if cell == Cell::Lstm { cx.input(2)? } else { h };
    let parameters = cx.input(3)?;
    let lengths = if has_lengths { Some(cx.input(4)?) } else { None };
    let mut results = outputs(cx, [x, h, c, parameters], |[x, h, c, parameters]| {
        let x = x.with_rank(3).move_axis(time_axis, 0);
        let [steps, batch, width] = x.sizes();
        let [h, c] = [h, c].map(|state| {
            let state = state.with_rank(3);
            state.size(time_axis).equals(1).require("only one layer to a node is supported");
            state.size(1 - time_axis).equals(batch).require("the states must have a row for each example");
            state.pick(time_axis, 0)
        });
        let units = h.size(1);
        c.size(1).equals(units).require("the two states must have one size");
        let lengths = lengths.map(|lengths| {
            let lengths = x.term(lengths).with_rank(1).cast(I64);
            lengths.size(0).equals(batch).require("there must be one length for each example");
            // What cuDNN makes of an empty sequence depends on its version.
            (lengths.greater(0) & !lengths.greater(steps)).require("a sequence is empty, or longer than the input");
            lengths.trailing(1)
        });
        let [input, state] = Projection::unpack(parameters.with_rank(1), units * cell.gates(), [width, units]);
        let from_inputs = input.of(x);
        let list = steps.op(Op::ListReserve(x.dtype()), &[]);
        let [list, last_h, last_c] = steps.times([list, h, c], |turn, [list, h, c]| {
            let [next_h, next_c] = cell.step(from_inputs.gather(turn, 0), state.of(h), [h, c]);
            let until_end =
                |next, after| lengths.map_or(next, |lengths| turn.less(lengths).op(Op::Select, &[next, after]));
            let list = list.op(Op::ListSet { grow: false }, &[turn, until_end(next_h, h.zero())]);
            [list, until_end(next_h, h), until_end(next_c, c)]
        });
        let sequence = list.op(Op::ListStack, &[h.shape()]).move_axis(0, time_axis);
        [sequence, last_h.unsqueeze(time_axis), last_c.unsqueeze(time_axis)]
    })?;
    if cell == Cell::Gru {
        results.0.truncate(2);
    }
    Ok(results)
}
