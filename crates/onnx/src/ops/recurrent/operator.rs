//! Runs a cell over all steps, with ONNX's `LSTM` or `GRU` where that gives TensorFlow's answer.

use tfport_passes::recurrent::Cell;
use tfport_tensor::DType::{F32, I32, I64};
use tfport_tensor::Tensor;

use crate::net::{Form, Net, Turn, Wire};

/// Below this sum of magnitudes, no product with a weight is taken to overflow.
const TAME: f64 = 1e30;

/// What a cell starts from.
#[derive(Clone, Copy)]
pub struct Start<'n> {
    /// `[count, batch, n]`
    pub x: Wire<'n>,
    /// `[batch]`: how many steps each example takes.
    pub lengths: Wire<'n>,
    pub state: Wire<'n>,
    /// An LSTM's cell state.
    pub memory: Option<Wire<'n>>,
}

pub struct End<'n> {
    /// `[count, batch, units]`: the state after each step. Those past an example's length mean nothing.
    pub states: Wire<'n>,
    pub memory: Option<Wire<'n>>,
}

/// A cell's weights, as ONNX's operators take them.
struct Weights<'n> {
    of_input: Wire<'n>,
    of_state: Wire<'n>,
    biases: Wire<'n>,
}

impl<'n> Weights<'n> {
    fn new(net: &'n Net, cell: &Cell) -> Self {
        let rows = cell.biases.len() / 2;
        let constant = |numbers: &[f32], shape: &[usize]| {
            net.constant(Tensor::new(shape, numbers.to_vec()).expect("the gates are alike"))
        };
        Self {
            of_input: constant(&cell.input_weights, &[1, rows, cell.input_weights.len() / rows]),
            of_state: constant(&cell.state_weights, &[1, rows, cell.units]),
            biases: constant(&cell.biases, &[1, 2 * rows]),
        }
    }
}

/// onnxruntime's operators clip each gate's argument in a way that turns NaN into a number. So a feed that could
/// bring one about takes a plain loop.
pub fn run<'n>(cell: &Cell, start: Start<'n>) -> End<'n> {
    let net = start.x.net;
    let weights = Weights::new(net, cell);
    let magnitude = |x: Wire<'n>| x.call("ReduceL1").set("keepdims", false).done();
    let total = start.memory.into_iter().fold(magnitude(start.x) + magnitude(start.state), |sum, x| sum + magnitude(x));
    let forms = [Form::ranked(F32, 3), Form::ranked(F32, 2)];
    let results = net.branch(total.less(TAME), &forms[..1 + usize::from(start.memory.is_some())], &|is_tame| {
        let end = if is_tame { by_operator(cell, &weights, start) } else { by_loop(cell, &weights, start) };
        [end.states].into_iter().chain(end.memory).collect()
    });
    End { states: results[0], memory: results.get(1).copied() }
}

fn by_operator<'n>(cell: &Cell, weights: &Weights<'n>, start: Start<'n>) -> End<'n> {
    let Start { x, lengths, state, memory } = start;
    let net = x.net;
    // onnxruntime crashes on an empty input, so that gets a step and an example, which are then cut off.
    let (count, batch) = (x.size(0), x.size(1));
    let [steps, examples] = [count, batch].map(|size| size.equals(0).cast(I64));
    let grown = |x: Wire<'n>, amounts: Wire<'n>| x.call("Pad").with(amounts).done();
    let of_batch = examples * net.ints(&[0, 0, 0, 0, 1, 0]);
    let call = grown(x, of_batch + steps * net.ints(&[0, 0, 0, 1, 0, 0]))
        .call(if memory.is_some() { "LSTM" } else { "GRU" })
        .set("hidden_size", cell.units as i64)
        .with(weights.of_input)
        .with(weights.of_state)
        .with(weights.biases)
        .with(grown(lengths.cast(I32), examples * net.ints(&[0, 1])))
        .with(grown(state.unsqueeze(0), of_batch));
    let trimmed = |states: Wire<'n>| states.squeeze(1).slice(0, 0, count).slice(1, 0, batch);
    let Some(memory) = memory else {
        return End { states: trimmed(call.set("linear_before_reset", cell.resets_after).done()), memory: None };
    };
    let results = call.with(grown(memory.unsqueeze(0), of_batch)).gives_all(&[F32; 3]);
    // After no step at all, onnxruntime gives zeros.
    let last = results[2].squeeze(0).slice(0, 0, batch).unless(lengths.equals(0).unsqueeze(1), memory);
    End { states: trimmed(results[0]), memory: Some(last) }
}

/// The equations of ONNX's operators, a step at a time.
fn by_loop<'n>(cell: &Cell, weights: &Weights<'n>, start: Start<'n>) -> End<'n> {
    let net = start.x.net;
    let rows = cell.biases.len() as i64 / 2;
    let layer = |x: Wire<'n>, weights_of_x: Wire<'n>, first_bias: i64| {
        x.matmul(weights_of_x.squeeze(0).transpose(&[1, 0])) + weights.biases.slice(1, first_bias, first_bias + rows)
    };
    let gate = |all: Wire<'n>, index: i64| all.slice(1, index * cell.units as i64, (index + 1) * cell.units as i64);
    let matrix = Form::ranked(F32, 2);
    let initial: Vec<_> = [start.state].into_iter().chain(start.memory).map(|wire| (wire, matrix.clone())).collect();
    let results = net.run_loop((Some(start.x.size(0)), None), &initial, |turn, carried| {
        let state = carried[0];
        let from_input = layer(start.x.gather(turn, 0), weights.of_input, 0);
        let from_state = layer(state, weights.of_state, rows);
        let share = |index: i64| gate(from_input + from_state, index).apply("Sigmoid");
        let next = if let Some(&memory) = carried.get(1) {
            let new = share(2) * memory + share(0) * gate(from_input + from_state, 3).apply("Tanh");
            let is_over = start.lengths.cast(I64).less_equal(turn).unsqueeze(1);
            vec![share(1) * new.apply("Tanh"), new.unless(is_over, memory)]
        } else {
            let recalled = match cell.resets_after {
                true => share(1) * gate(from_state, 2),
                false => gate(layer(share(1) * state, weights.of_state, rows), 2),
            };
            vec![share(0) * state + (state.like(1) - share(0)) * (gate(from_input, 2) + recalled).apply("Tanh")]
        };
        Turn { again: None, scanned: vec![(next[0], matrix.clone())], carried: next }
    });
    // After no turn at all, onnxruntime has 0 for the sizes of a state.
    let shape = net.join(&[start.x.size(0), start.state.shape()]);
    End { states: results[initial.len()].reshape(shape), memory: start.memory.map(|_| results[1]) }
}
