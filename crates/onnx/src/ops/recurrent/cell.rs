//! Recognises one step of an LSTM or a GRU in a loop's body.

use std::ops::Range;

use itertools::Itertools;
use tfport_ir::op::{Binary, Unary};
use tfport_ir::{Graph, Op, Value};
use tfport_tensor::{DType, Tensor};

/// No gate is spelt with more nodes in a row.
const DEPTH: usize = 8;

/// One gate before its activation: a sum of products with constant weights, and a bias.
struct Gate {
    /// Each left operand, with its weights as `[units, k]`.
    products: Vec<(Value, Vec<f32>)>,
    bias: Vec<f32>,
}

/// A cell, with its weights in ONNX's order of gates.
pub struct Cell {
    /// What the step reads besides its state.
    pub input: Value,
    /// An LSTM's cell state: before the step, and after it.
    pub memory: Option<[Value; 2]>,
    /// Whether a GRU resets the product of its state, and not the state.
    pub resets_after: bool,
    pub units: usize,
    pub input_weights: Vec<f32>,
    pub state_weights: Vec<f32>,
    /// Those that go with the input, then those that go with the state.
    pub biases: Vec<f32>,
}

/// The number of columns of a matrix, if it is known and not 0.
pub fn width(graph: &Graph, value: Value) -> Option<usize> {
    let [_, columns] = graph.ty(value).shape.as_deref()? else { return None };
    columns.size().filter(|&columns| columns > 0)
}

pub struct Matcher<'a> {
    body: &'a Graph,
    /// The state before the step.
    state: Value,
    units: usize,
}

impl<'a> Matcher<'a> {
    /// The cell that makes `next` of `state`.
    pub fn cell(body: &'a Graph, state: Value, next: Value) -> Option<Cell> {
        let matcher = Self { body, state, units: width(body, state).filter(|_| body.ty(state).dtype == DType::F32)? };
        matcher.lstm(next).or_else(|| matcher.gru(next))
    }

    /// The operands of a commutative `binary`, in both orders.
    fn either(&self, binary: Binary, value: Value) -> impl Iterator<Item = [Value; 2]> + use<> {
        let node = self.body.node(value.node);
        let both = (node.op == Op::Binary(binary))
            .then(|| [[node.inputs[0], node.inputs[1]], [node.inputs[1], node.inputs[0]]]);
        both.into_iter().flatten()
    }

    fn operand_of(&self, unary: Unary, value: Value) -> Option<Value> {
        let node = self.body.node(value.node);
        (node.op == Op::Unary(unary)).then(|| node.inputs[0])
    }

    /// `h = o · tanh(c)`, where `c = f · old c + i · g`.
    fn lstm(&self, next: Value) -> Option<Cell> {
        self.either(Binary::Mul, next).find_map(|[output, squashed]| {
            let (output, memory) = (self.gate(output, Unary::Sigmoid)?, self.operand_of(Unary::Tanh, squashed)?);
            let terms = self.either(Binary::Add, memory).flat_map(|[a, b]| {
                self.either(Binary::Mul, a).cartesian_product(self.either(Binary::Mul, b).collect_vec())
            });
            let (old, [input, forget, candidate]) = { terms }.find_map(|([forget, old], [input, candidate])| {
                matches!(self.body.node(old.node).op, Op::Input(_)).then_some(())?;
                Some((
                    old,
                    [
                        self.gate(input, Unary::Sigmoid)?,
                        self.gate(forget, Unary::Sigmoid)?,
                        self.gate(candidate, Unary::Tanh)?,
                    ],
                ))
            })?;
            let cell = self.assemble(vec![input, output, forget, candidate], self.state, None)?;
            (width(self.body, old) == Some(self.units)).then_some(Cell { memory: Some([old, memory]), ..cell })
        })
    }

    /// `h = z · old h + (1 - z) · candidate`
    fn gru(&self, next: Value) -> Option<Cell> {
        self.either(Binary::Add, next).find_map(|[kept, taken]| {
            let [update, _] = self.either(Binary::Mul, kept).find(|[_, old]| *old == self.state)?;
            let [_, candidate] = self.either(Binary::Mul, taken).find(|[share, _]| {
                let node = self.body.node(share.node);
                node.op == Op::Binary(Binary::Sub)
                    && node.inputs[1] == update
                    && self.bias(node.inputs[0], 0..1) == Some(vec![1.0])
            })?;
            self.reset_after(update, candidate).or_else(|| self.reset_before(update, candidate))
        })
    }

    fn reset_after(&self, update: Value, candidate: Value) -> Option<Cell> {
        self.either(Binary::Add, self.operand_of(Unary::Tanh, candidate)?).find_map(|[from_input, scaled]| {
            self.either(Binary::Mul, scaled).find_map(|[reset, from_state]| {
                let (mut candidate, from_state) = (self.linear(from_input)?, self.linear(from_state)?);
                let reads_state = |gate: &Gate| gate.products.iter().map(|(left, _)| *left == self.state).collect_vec();
                (reads_state(&candidate) == [false] && reads_state(&from_state) == [true]).then_some(())?;
                candidate.products.extend(from_state.products);
                let gates = vec![self.gate(update, Unary::Sigmoid)?, self.gate(reset, Unary::Sigmoid)?, candidate];
                Some(Cell { resets_after: true, ..self.assemble(gates, self.state, Some(from_state.bias))? })
            })
        })
    }

    fn reset_before(&self, update: Value, candidate: Value) -> Option<Cell> {
        let candidate = self.gate(candidate, Unary::Tanh)?;
        let (scaled, reset) = candidate.products.iter().find_map(|(left, _)| {
            self.either(Binary::Mul, *left).find(|[_, old]| *old == self.state).map(|[reset, _]| (*left, reset))
        })?;
        self.assemble(
            vec![self.gate(update, Unary::Sigmoid)?, self.gate(reset, Unary::Sigmoid)?, candidate],
            scaled,
            None,
        )
    }

    /// Each gate must read the input and the state; the last one reads the state as `last_state`.
    fn assemble(&self, gates: Vec<Gate>, last_state: Value, last_bias: Option<Vec<f32>>) -> Option<Cell> {
        let input = gates[0].products.iter().map(|(left, _)| *left).find(|&left| left != self.state)?;
        let (mut input_weights, mut state_weights, mut biases) = (Vec::new(), Vec::new(), Vec::new());
        for (index, gate) in gates.iter().enumerate() {
            let weights =
                |of: Value| gate.products.iter().find(|(left, _)| *left == of).filter(|_| gate.products.len() == 2);
            input_weights.extend(&weights(input)?.1);
            state_weights.extend(&weights(if index + 1 == gates.len() { last_state } else { self.state })?.1);
            biases.extend(&gate.bias);
        }
        biases.resize((2 * gates.len() - 1) * self.units, 0.0);
        biases.extend(last_bias.unwrap_or_else(|| vec![0.0; self.units]));
        [&input_weights, &state_weights, &biases]
            .into_iter()
            .flatten()
            .all(|number: &f32| number.is_finite())
            .then_some(())?;
        Some(Cell { input, memory: None, resets_after: false, units: self.units, input_weights, state_weights, biases })
    }

    fn gate(&self, value: Value, activation: Unary) -> Option<Gate> {
        self.sum(value, Some(activation))
    }

    fn linear(&self, value: Value) -> Option<Gate> {
        self.sum(value, None)
    }

    fn sum(&self, value: Value, activation: Option<Unary>) -> Option<Gate> {
        let mut gate = Gate { products: Vec::new(), bias: vec![0.0; self.units] };
        (width(self.body, value) == Some(self.units)).then_some(())?;
        self.gather(value, 0..self.units, activation, &mut gate, DEPTH).map(|()| gate)
    }

    /// Adds these `columns` of `value`, before its `activation`, to `gate`.
    fn gather(
        &self,
        value: Value,
        columns: Range<usize>,
        activation: Option<Unary>,
        gate: &mut Gate,
        depth: usize,
    ) -> Option<()> {
        let (node, depth) = (self.body.node(value.node), depth.checked_sub(1)?);
        let operand =
            |index: usize, gate: &mut Gate| self.gather(node.inputs[index], columns.clone(), None, gate, depth);
        match &node.op {
            Op::Const(_) if activation.is_none() => {
                gate.bias.iter_mut().zip(self.bias(value, columns)?).for_each(|(sum, term)| *sum += term);
                Some(())
            }
            // Anything narrower would be broadcast.
            _ if width(self.body, value)? < columns.end => None,
            Op::Slice { axis: 1, step: 1 } => {
                let start = usize::try_from(self.body.ty(node.inputs[1]).known_contents()?[0]).ok()?;
                self.gather(node.inputs[0], start + columns.start..start + columns.end, activation, gate, depth)
            }
            Op::Unary(own) if Some(*own) == activation => operand(0, gate),
            Op::Binary(Binary::Add) if activation.is_none() => operand(0, gate).and(operand(1, gate)),
            Op::MatMul { transpose_a: false, transpose_b: false } if activation.is_none() => {
                self.product(&node.inputs, columns, gate)
            }
            Op::Dense { activation: own } if *own == activation => {
                (node.inputs.len() < 3 || operand(2, gate).is_some()).then_some(())?;
                self.product(&node.inputs, columns, gate)
            }
            _ => None,
        }
    }

    fn constant(&self, value: Value) -> Option<Tensor> {
        self.body.constant(value).filter(|constant| constant.len() <= 1 << 26)?.load().ok()
    }

    fn bias(&self, value: Value, columns: Range<usize>) -> Option<Vec<f32>> {
        let tensor = self.constant(value).filter(|tensor| tensor.rank() <= 1)?;
        match tensor.as_slice::<f32>().ok()? {
            [only] => Some(vec![*only; columns.len()]),
            all => all.get(columns).map(<[f32]>::to_vec),
        }
    }

    /// TensorFlow 1 multiplies the input and the state, joined, with one matrix.
    fn product(&self, operands: &[Value], columns: Range<usize>, gate: &mut Gate) -> Option<()> {
        let (left, weights) = (self.body.node(operands[0].node), self.constant(operands[1])?);
        let (&[_, stride], numbers) = (weights.shape(), weights.as_slice::<f32>().ok()?) else { return None };
        let mut first = 0;
        for &part in if left.op == Op::Concat(1) { &left.inputs[..] } else { &operands[..1] } {
            let rows = first..first + width(self.body, part)?;
            first = rows.end;
            let cells = columns
                .clone()
                .cartesian_product(rows)
                .map(|(column, row)| numbers.get(row * stride + column).copied());
            gate.products.push((part, cells.collect::<Option<_>>()?));
        }
        Some(())
    }
}
