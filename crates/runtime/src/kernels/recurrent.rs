//! An LSTM or a GRU over all its steps. The products of the inputs do not wait for the state, so they are taken for many
//! steps at once.

use itertools::izip;
use tfport_compute::pairs::{Arithmetic, combine_line};
use tfport_compute::{Epilogue, Matrix, PackedMatrix, gates, matmul};
use tfport_ir::op::CellKind;
use tfport_tensor::{DType, Tensor};

use super::{Call, dims};
use crate::error::{KernelError, Result, ensure};
use crate::memory::Memory;

/// The inputs' products are taken for as many steps as have this many rows.
const ROWS_AT_ONCE: usize = 96;

struct Cell<'a> {
    kind: CellKind,
    units: usize,
    /// Of the input, and of the state. A GRU that resets its state first has a third, for its candidate.
    weights: &'a [PackedMatrix],
    state_bias: &'a [f32],
}

/// What changes from step to step, each with a row per example.
struct Rows<'a> {
    state: &'a mut [f32],
    memory: &'a mut [f32],
    /// Space for the state's products.
    products: &'a mut [f32],
}

pub(super) fn recur(memory: &mut Memory, call: Call<'_>, kind: CellKind, keeps_all: bool) -> Result<[Tensor; 3]> {
    let &[x, real, state, cell_state, input_weights, state_weights, biases] = call.inputs else {
        unreachable!("the node was typed")
    };
    let ([steps, batch, depth], [_, units]) = (dims(x)?, dims(state)?);
    let width = units * if kind == CellKind::Lstm { 4 } else { 3 };
    let others = [real, state, cell_state, input_weights, state_weights, biases].map(Tensor::shape);
    let expected: [&[usize]; 6] =
        [&[steps, batch, 1], &[batch, units], &[batch, units], &[width, depth], &[width, units], &[2, width]];
    ensure!(others == expected && !x.is_empty() && units > 0, "shapes {others:?} do not fit steps of {:?}", x.shape());

    let weights = call.cache.packed.get_or_init(|| pack(kind, input_weights, state_weights));
    let (input_bias, state_bias) = biases.as_slice::<f32>()?.split_at(width);
    let cell = Cell { kind, units, weights: weights.as_deref().map_err(Clone::clone)?, state_bias };
    let at_once = ROWS_AT_ONCE.div_ceil(batch).min(steps);
    let mut all = memory.buffer(DType::F32, &[if keeps_all { steps } else { 1 }, batch, units])?;
    let mut scratch = memory.buffer(DType::F32, &[at_once + 1, batch, width])?;
    let mut last_state = memory.buffer(DType::F32, state.shape())?;
    let mut last_memory = memory.buffer(DType::F32, state.shape())?;
    let (products, from_inputs) = scratch.slice::<f32>().split_at_mut(batch * width);
    let mut rows = Rows { state: last_state.slice(), memory: last_memory.slice(), products };
    rows.state.copy_from_slice(state.as_slice()?);
    rows.memory.copy_from_slice(cell_state.as_slice()?);

    let mut kept = all.slice::<f32>().chunks_exact_mut(batch * units);
    let blocks =
        x.as_slice::<f32>()?.chunks(at_once * batch * depth).zip(real.as_slice::<bool>()?.chunks(at_once * batch));
    for (x, real) in blocks {
        crate::interrupt::check().map_err(KernelError::Located)?;
        let from_inputs = &mut from_inputs[..real.len() * width];
        matmul(x, &cell.weights[0], with_bias(input_bias), from_inputs);
        for (from_input, real) in from_inputs.chunks_exact_mut(batch * width).zip(real.chunks_exact(batch)) {
            if real.contains(&true) {
                cell.step(from_input, real, &mut rows);
            }
            if keeps_all {
                kept.next().expect("each step has its place").copy_from_slice(rows.state);
            }
        }
    }
    kept.for_each(|last| last.copy_from_slice(rows.state));
    memory.recycle(scratch.finish());
    Ok([all.finish(), last_state.finish(), last_memory.finish()])
}

fn pack(kind: CellKind, of_input: &Tensor, of_state: &Tensor) -> Result<Vec<PackedMatrix>> {
    let ([_, depth], [_, units]) = (dims(of_input)?, dims(of_state)?);
    let mut matrices = vec![(of_input.as_slice::<f32>()?, depth)];
    let first_gates = if kind == (CellKind::Gru { resets_after: false }) { 2 } else { 4 };
    matrices.extend(of_state.as_slice::<f32>()?.chunks(first_gates * units * units).map(|gates| (gates, units)));
    let packed = |(floats, depth): (&[f32], usize)| {
        let matrix = Matrix::dense(floats, [depth, floats.len() / depth], true);
        PackedMatrix::new(matrix).ok_or(KernelError::OutOfMemory(size_of_val(floats)))
    };
    matrices.into_iter().map(packed).collect()
}

fn with_bias(bias: &[f32]) -> Epilogue<'_> {
    Epilogue { bias: Some(bias), ..Epilogue::default() }
}

/// The rows of `width` of the examples that take the step.
fn taking<'a>(rows: &'a mut [f32], width: usize, real: &'a [bool]) -> impl Iterator<Item = &'a mut [f32]> {
    rows.chunks_exact_mut(width).zip(real).filter_map(|(row, &is_real)| is_real.then_some(row))
}

impl Cell<'_> {
    /// `from_input` has the products of the step's inputs, and is spoilt.
    fn step(&self, from_input: &mut [f32], real: &[bool], rows: &mut Rows<'_>) {
        match self.kind {
            CellKind::Lstm => self.lstm(from_input, real, rows),
            CellKind::Gru { resets_after: true } => self.gru_resetting_after(from_input, real, rows),
            CellKind::Gru { resets_after: false } => self.gru_resetting_first(from_input, real, rows),
        }
    }

    fn lstm(&self, from_input: &[f32], real: &[bool], Rows { state, memory, products }: &mut Rows<'_>) {
        let units = self.units;
        matmul(
            state,
            &self.weights[1],
            Epilogue { residual: Some(from_input), ..with_bias(self.state_bias) },
            products,
        );
        for (sums, state, memory) in
            izip!(taking(products, 4 * units, real), taking(state, units, real), taking(memory, units, real))
        {
            gates::lstm(sums, state, memory);
        }
    }

    fn gru_resetting_after(&self, from_input: &mut [f32], real: &[bool], Rows { state, products, .. }: &mut Rows<'_>) {
        let units = self.units;
        matmul(state, &self.weights[1], with_bias(self.state_bias), products);
        for (from_input, from_state, state) in
            izip!(taking(from_input, 3 * units, real), taking(products, 3 * units, real), taking(state, units, real))
        {
            let (both, candidate) = from_input.split_at_mut(2 * units);
            let (terms, recalled) = from_state.split_at_mut(2 * units);
            gates::gru_gates(both, terms);
            let scaled = &mut terms[..units];
            combine_line(Arithmetic::Mul, &both[units..], recalled, scaled);
            gates::gru_update(&both[..units], [candidate, scaled], state);
        }
    }

    fn gru_resetting_first(&self, from_input: &mut [f32], real: &[bool], Rows { state, products, .. }: &mut Rows<'_>) {
        let units = self.units;
        let (terms, scaled) = products.split_at_mut(2 * state.len());
        let (gate_bias, candidate_bias) = self.state_bias.split_at(2 * units);
        matmul(state, &self.weights[1], with_bias(gate_bias), terms);
        for (from_input, terms, state, scaled) in izip!(
            from_input.chunks_exact_mut(3 * units),
            terms.chunks_exact(2 * units),
            state.chunks_exact(units),
            scaled.chunks_exact_mut(units)
        ) {
            gates::gru_gates(&mut from_input[..2 * units], terms);
            combine_line(Arithmetic::Mul, &from_input[units..2 * units], state, scaled);
        }
        let recalled = &mut terms[..state.len()];
        matmul(scaled, &self.weights[2], with_bias(candidate_bias), recalled);
        for (from_input, recalled, state) in
            izip!(taking(from_input, 3 * units, real), taking(recalled, units, real), taking(state, units, real))
        {
            gates::gru_update(&from_input[..units], [&from_input[2 * units..], recalled], state);
        }
    }
}
