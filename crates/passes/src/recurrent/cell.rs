//! Recognises one step of an LSTM or a GRU in a loop's body.

use std::ops::Range;

use itertools::Itertools;
use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::{Binary, Unary};
use tfport_ir::{Graph, Op, Value};
use tfport_tensor::{DType, Tensor};

use crate::pattern::report;

/// No gate is spelt with more nodes in a row.
const DEPTH: usize = 8;

/// One gate before its activation: a sum of products with constant weights, and a bias.
struct Gate {
    /// Each left operand, with its weights as `[units, k]`.
    products: Vec<(Value, Vec<f32>)>,
    bias: Vec<f32>,
}

/// A cell, with its weights gate by gate: input, output, forget and candidate, or update, reset and candidate.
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
pub(super) fn width(graph: &Graph, value: Value) -> Option<usize> {
    let [_, columns] = graph.ty(value).shape.as_deref()? else { return None };
    columns.size().filter(|&columns| columns > 0)
}

impl Cell {
    /// The cell that makes `next` of `state`, which are values of a loop's `body`.
    pub(super) fn find(body: &Graph, state: Value, next: Value) -> Option<Self> {
        let units = width(body, state).filter(|_| body.ty(state).dtype == DType::F32)?;
        let step = Step { body, state, units };
        let at = &body.producer(next).origin;
        report("lstm", at, body, step.lstm(next)).or_else(|| report("gru", at, body, step.gru(next)))
    }
}

struct Step<'a> {
    body: &'a Graph,
    /// The state before the step.
    state: Value,
    units: usize,
}

impl Step<'_> {
    /// `h = o · tanh(c)`, where `c = f · old c + i · g`.
    fn lstm(&self, next: Value) -> Match<Cell> {
        self.body.either_way(next, Binary::Mul, |output, squashed| {
            let memory = self.body.operand_of(squashed, Unary::Tanh)?;
            let output = self.gate(output, Unary::Sigmoid)?;
            let (old, [forget, input, candidate]) = self.body.either_way(memory, Binary::Add, |kept, taken| {
                let (old, forget) = self.forgetting(kept)?;
                let [input, candidate] = self.learning(taken)?;
                Ok((old, [forget, input, candidate]))
            })?;
            require(width(self.body, old) == Some(self.units), "the cell state has another width")?;
            let cell = self.assemble(vec![input, output, forget, candidate], self.state, None)?;
            Ok(Cell { memory: Some([old, memory]), ..cell })
        })
    }

    /// The old cell state and the forget gate, of which `kept` is the product.
    fn forgetting(&self, kept: Value) -> Match<(Value, Gate)> {
        self.body.either_way(kept, Binary::Mul, |forget, old| {
            require(matches!(self.body.producer(old).op, Op::Input(_)), "the old cell state is computed")?;
            Ok((old, self.gate(forget, Unary::Sigmoid)?))
        })
    }

    /// The input gate and the candidate, of which `taken` is the product.
    fn learning(&self, taken: Value) -> Match<[Gate; 2]> {
        self.body.either_way(taken, Binary::Mul, |input, candidate| {
            Ok([self.gate(input, Unary::Sigmoid)?, self.gate(candidate, Unary::Tanh)?])
        })
    }

    /// `h = z · old h + (1 - z) · candidate`
    fn gru(&self, next: Value) -> Match<Cell> {
        self.body.either_way(next, Binary::Add, |kept, taken| {
            let update = self.factor_of_state(kept)?;
            let candidate = self.body.either_way(taken, Binary::Mul, |share, candidate| {
                let [one, other] = self.body.sides_of(share, Binary::Sub)?;
                require(other == update && self.bias(one, 0..1) == Some(vec![1.0]), "the shares do not add up to 1")?;
                Ok(candidate)
            })?;
            self.reset_after(update, candidate).or_else(|_| self.reset_before(update, candidate))
        })
    }

    /// What the state is multiplied with to give `product`.
    fn factor_of_state(&self, product: Value) -> Match<Value> {
        self.body.either_way(product, Binary::Mul, |factor, old| {
            require(old == self.state, "neither factor is the state").map(|()| factor)
        })
    }

    fn reset_after(&self, update: Value, candidate: Value) -> Match<Cell> {
        self.body.either_way(self.body.operand_of(candidate, Unary::Tanh)?, Binary::Add, |from_input, scaled| {
            self.body.either_way(scaled, Binary::Mul, |reset, from_state| {
                let mut candidate = self.sum(from_input, None)?;
                let from_state = self.sum(from_state, None)?;
                let reads_state = |gate: &Gate| gate.products.iter().map(|(left, _)| *left == self.state).collect_vec();
                let is_apart = reads_state(&candidate) == [false] && reads_state(&from_state) == [true];
                require(is_apart, "what is reset is not just the state's product")?;
                candidate.products.extend(from_state.products);
                let gates = vec![self.gate(update, Unary::Sigmoid)?, self.gate(reset, Unary::Sigmoid)?, candidate];
                Ok(Cell { resets_after: true, ..self.assemble(gates, self.state, Some(from_state.bias))? })
            })
        })
    }

    fn reset_before(&self, update: Value, candidate: Value) -> Match<Cell> {
        let candidate = self.gate(candidate, Unary::Tanh)?;
        let scaled = candidate.products.iter().map(|(left, _)| *left).find(|&left| self.factor_of_state(left).is_ok());
        let scaled = scaled.ok_or("the candidate does not read the state after its reset")?;
        let reset = self.factor_of_state(scaled)?;
        let gates = vec![self.gate(update, Unary::Sigmoid)?, self.gate(reset, Unary::Sigmoid)?, candidate];
        self.assemble(gates, scaled, None)
    }

    /// Each gate must read the input and the state; the last one reads the state as `last_state`.
    fn assemble(&self, gates: Vec<Gate>, last_state: Value, last_bias: Option<Vec<f32>>) -> Match<Cell> {
        let input = gates[0].products.iter().map(|(left, _)| *left).find(|&left| left != self.state);
        let input = input.ok_or("a gate reads no input")?;
        let mut input_weights = Vec::new();
        let mut state_weights = Vec::new();
        let mut biases = Vec::new();
        for (index, gate) in gates.iter().enumerate() {
            require(gate.products.len() == 2, "a gate has not two products")?;
            let product =
                |of: Value| gate.products.iter().find(|(left, _)| *left == of).ok_or("the gates' operands differ");
            input_weights.extend(&product(input)?.1);
            state_weights.extend(&product(if index + 1 == gates.len() { last_state } else { self.state })?.1);
            biases.extend(&gate.bias);
        }
        biases.resize((2 * gates.len() - 1) * self.units, 0.0);
        biases.extend(last_bias.unwrap_or_else(|| vec![0.0; self.units]));
        let is_finite = |numbers: &Vec<f32>| numbers.iter().all(|number| number.is_finite());
        require([&input_weights, &state_weights, &biases].into_iter().all(is_finite), "a weight is not finite")?;
        Ok(Cell { input, memory: None, resets_after: false, units: self.units, input_weights, state_weights, biases })
    }

    fn gate(&self, value: Value, activation: Unary) -> Match<Gate> {
        self.sum(value, Some(activation))
    }

    fn sum(&self, value: Value, activation: Option<Unary>) -> Match<Gate> {
        let mut gate = Gate { products: Vec::new(), bias: vec![0.0; self.units] };
        require(width(self.body, value) == Some(self.units), "a gate is not as wide as the state")?;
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
    ) -> Match<()> {
        let node = self.body.producer(value);
        let depth = depth.checked_sub(1).ok_or("a gate has too many nodes")?;
        if activation.is_none() && matches!(node.op, Op::Const(_)) {
            let bias = self.bias(value, columns).ok_or("a bias is no vector")?;
            gate.bias.iter_mut().zip(bias).for_each(|(sum, term)| *sum += term);
            return Ok(());
        }
        require(width(self.body, value) >= Some(columns.end), "a term is broadcast")?;
        if let Ok([whole, start, _]) = self.body.operands(value, &Op::Slice { axis: 1, step: 1 }) {
            let start = self.body.symbolic(start)?.size().ok_or("a gate's columns are not known")?;
            return self.gather(whole, start + columns.start..start + columns.end, activation, gate, depth);
        }
        let add = |term: Value, gate: &mut Gate| self.gather(term, columns.clone(), None, gate, depth);
        let is_product = node.op == Op::MatMul { transpose_a: false, transpose_b: false } && activation.is_none();
        if is_product || node.op == (Op::Dense { activation }) {
            node.inputs.get(2).map_or(Ok(()), |&bias| add(bias, gate))?;
            return Ok(self.product(&node.inputs, columns, gate).ok_or("the weights are no constant matrix")?);
        }
        match activation {
            Some(activation) => add(self.body.operand_of(value, activation)?, gate),
            None => self.body.sides_of(value, Binary::Add)?.into_iter().try_for_each(|term| add(term, gate)),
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
