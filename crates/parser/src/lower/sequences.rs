//! TensorFlow's own recurrent cells, and greedy CTC decoding.

use tfport_ir::op::{Reduce, Unary};
use tfport_ir::{Op, Result};
use tfport_tensor::DType::I64;

use super::formula::{Term, outputs};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("LSTMBlockCell", lstm_cell),
    ("BlockLSTM BlockLSTMV2", block_lstm),
    ("GRUBlockCell", gru_cell),
    ("CTCGreedyDecoder", greedy_decoder),
];

const ROW_FOR_EACH: &str = "the states must have a row for each example";

/// The `N` equal parts of `[x, h] · weights + bias`.
fn gates<'a, const N: usize>([x, h, weights, bias]: [Term<'a>; 4]) -> [Term<'a>; N] {
    let all = x.with_rank(2).concat(&[h.with_rank(2)], 1).matmul(weights.with_rank(2)) + bias;
    std::array::from_fn(|gate| all.slice(1, h.size(1) * gate, h.size(1) * (gate + 1)))
}

struct Lstm {
    forget_bias: f32,
    clip: f32,
    peepholes: bool,
    /// Whether the forget gate comes before the cell's input in the weights.
    forget_first: bool,
}

impl Lstm {
    fn of(cx: &Lowering<'_>) -> Result<Self> {
        let is_v2 = cx.op().ends_with("V2");
        Ok(Self {
            forget_bias: cx.attr_or("forget_bias", if is_v2 { 0.0 } else { 1.0 })?,
            clip: cx.attr_or("cell_clip", if is_v2 { 0.0 } else { 3.0 })?,
            peepholes: cx.attr_or("use_peephole", false)?,
            forget_first: is_v2,
        })
    }

    /// Gives the input gate, the cell, the forget and output gates, the cell's input and output, and the result.
    fn step<'a>(&self, [x, cell, h, weights, peep_i, peep_f, peep_o, bias]: [Term<'a>; 8]) -> [Term<'a>; 7] {
        let [i, second, third, o] = gates([x, h, weights, bias]);
        let (f, input) = if self.forget_first { (second, third) } else { (third, second) };
        let gate =
            |x: Term<'a>, cell: Term<'a>, peep| if self.peepholes { x + cell * peep } else { x }.apply(Unary::Sigmoid);
        let (i, f, input) = (gate(i, cell, peep_i), gate(f + self.forget_bias, cell, peep_f), input.apply(Unary::Tanh));
        let cell = i * input + f * cell;
        let cell = if self.clip > 0.0 { cell.min(self.clip).max(-self.clip) } else { cell };
        let (o, output) = (gate(o, cell, peep_o), cell.apply(Unary::Tanh));
        [i, cell, f, o, input, output, o * output]
    }
}

fn lstm_cell(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (operands, lstm) = (cx.inputs()?, Lstm::of(cx)?);
    outputs(cx, operands, |operands @ [x, cell, h, _, _, _, _, _]| {
        x.shape().greater(0).require("the input is empty");
        [cell, h].into_iter().for_each(|state| state.size(0).equals(x.size(0)).require(ROW_FOR_EACH));
        lstm.step(operands)
    })
}

/// Steps past the length are zeros.
fn block_lstm(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (operands, lstm) = (cx.inputs()?, Lstm::of(cx)?);
    outputs(cx, operands, |[length, x, cell, h, weights, peep_i, peep_f, peep_o, bias]| {
        let (x, cell, h) = (x.with_rank(3), cell.with_rank(2), h.with_rank(2));
        [cell, h].into_iter().for_each(|state| state.size(0).equals(x.size(1)).require(ROW_FOR_EACH));
        let mut initial = [x.size(0).op(Op::ListReserve(x.dtype()), &[]); 9];
        initial[7..].copy_from_slice(&[cell, h]);
        let last = length.reshape(&[]).cast(I64).times(initial, |turn, mut state| {
            let results = lstm.step([x.gather(turn, 0), state[7], state[8], weights, peep_i, peep_f, peep_o, bias]);
            for (list, result) in state.iter_mut().zip(results) {
                *list = list.op(Op::ListSet { grow: false }, &[turn, result]);
            }
            state[7..].copy_from_slice(&[results[1], results[6]]);
            state
        });
        std::array::from_fn::<_, 7, _>(|index| last[index].op(Op::ListStack, &[h.shape()]))
    })
}

fn gru_cell(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands = cx.inputs()?;
    outputs(cx, operands, |[x, h, gate_weights, weights, gate_bias, bias]| {
        let [reset, update] = gates([x, h, gate_weights, gate_bias]).map(|gate| gate.apply(Unary::Sigmoid));
        let [candidate] = gates([x, h * reset, weights, bias]).map(|gate| gate.apply(Unary::Tanh));
        [reset, update, candidate, update * (h - candidate) + candidate]
    })
}

fn greedy_decoder(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (operands, merge, blank) =
        (cx.inputs()?, cx.attr_or("merge_repeated", false)?, cx.attr_or("blank_index", -1i64)?);
    outputs(cx, operands, |[scores, lengths]| {
        let (scores, lengths) = (scores.with_rank(3).move_axis(1, 0), lengths.with_rank(1).trailing(1));
        let ([batch, steps, classes], best) = (scores.sizes(), scores.arg_max(2));
        scores.shape().greater(0).require("the input is empty");
        lengths.size(0).equals(batch).require("there must be one length for each example");
        (!steps.less(lengths)).require("a sequence is longer than the input");
        let inside = steps.iota().less(lengths);
        let mut kept = inside & !best.equals(if blank < 0 { classes + best.int(blank) } else { best.int(blank) });
        if merge {
            kept =
                kept & !best.equals(best.pad(1, best.int(1), best.int(0), best.int(-1)).slice(1, best.int(0), steps));
        }
        let (cells, counts) = (kept.op(Op::Where, &[]), kept.cast(I64));
        let places = counts.map(|b, counts| b.cumsum(counts, 1, true)).op(Op::GatherNd, &[cells]);
        let longest = counts.reduce(Reduce::Sum, &[1], false).reduce(Reduce::Max, &[0], false).max(0);
        let cost = (-scores.reduce(Reduce::Max, &[2], false)).unless(!inside, 0).reduce(Reduce::Sum, &[1], true);
        [cells.pick(1, 0).stack(&[places], 1), best.op(Op::GatherNd, &[cells]), batch.stack(&[longest], 0), cost]
    })
}
