//! Runs the steps that read or give partial values. Most use their own kernel, on the rows that are there.

use smallvec::SmallVec;
use tfport_ir::Op;
use tfport_ir::op::Binary;
use tfport_tensor::Tensor;

use super::attention::Padding;
use super::partial::Kept;
use super::{Bound, Partial, Treatment, give_up, require};
use crate::error::Result;
use crate::fusion::Fusion;
use crate::kernels::attention::Form;
use crate::kernels::elementwise::arithmetic_of;
use crate::kernels::layout::resolve_shape;
use crate::machine::{Machine, Value, tensor};
use crate::plan::{Operand, Step};
use crate::source::integers;

/// With fewer elements in the queries, picking out the rows costs more than it saves.
const LEAST_ELEMENTS: usize = 4096;

impl Machine {
    fn partial(&self, operand: &Operand) -> Option<&Partial> {
        if let Value::Partial(partial) = &self.slots[operand.slot()?] { Some(partial) } else { None }
    }

    /// Runs `step` if it reads a partial value or starts one. Otherwise it is left to the caller.
    pub(crate) fn step_without_padding(&mut self, step: &Step) -> Result<bool> {
        let first = step.operands.iter().find_map(|operand| self.partial(operand)).cloned();
        let result = match (Treatment::of(step), first) {
            (Some(Treatment::Attends(form)), first) => match self.padding(step, form, first)? {
                Some(padding) => self.attend(step, form, &padding)?,
                None => return Ok(false),
            },
            (_, None) => return Ok(false),
            (None, Some(_)) => return give_up(),
            (Some(Treatment::ByRows), Some(x)) => self.by_rows(step, &x.kept)?,
            (Some(Treatment::Moves), Some(x)) => self.moved(step, &x)?,
            (Some(Treatment::Reshapes), Some(x)) => {
                let shape = integers(tensor(&self.slots, &mut self.memory, &step.operands[1])?)?;
                x.reshaped(&resolve_shape(&x.shape(), &shape)?)?
            }
            (Some(Treatment::ReadsShape), Some(x)) => {
                let sizes = self.memory.collect(&[x.rows.rank()], x.shape().iter().map(|&size| size as i64))?;
                self.store(step.results[0], Value::Tensor(sizes));
                return Ok(true);
            }
        };
        let value = match result.whole(&mut self.memory)? {
            Some(whole) => Value::Tensor(whole),
            None => Value::Partial(result.into()),
        };
        self.store(step.results[0], value);
        Ok(true)
    }

    /// What the mask of an attention step hides. `None` if no row is missing so far, and that may as well stay so.
    fn padding(&mut self, step: &Step, form: Form, partial: Option<Partial>) -> Result<Option<Padding>> {
        let memory = &mut self.memory;
        let mask = tensor(&self.slots, memory, &step.operands[3])?;
        let terms = form.masking.terms(memory, mask)?;
        if let Some(partial) = partial {
            return Padding::of(&terms, &partial.kept.outer).map(Some);
        }
        let queries = tensor(&self.slots, memory, &step.operands[0])?;
        let keys = tensor(&self.slots, memory, &step.operands[1])?;
        if queries.shape() != keys.shape() || queries.len() < LEAST_ELEMENTS {
            return Ok(None);
        }
        let padding = Padding::worth_leaving_out(&terms, &queries.shape()[..queries.rank() - 1]);
        self.has_skipped |= padding.is_some();
        Ok(padding)
    }

    /// An operand's `kept` rows. A partial one must have just those.
    fn rows_of(&mut self, operand: &Operand, kept: &Kept, may_broadcast: bool) -> Result<Partial> {
        if let Some(partial) = self.partial(operand) {
            return require(partial.kept == *kept).map(|()| partial.clone());
        }
        let whole = tensor(&self.slots, &mut self.memory, operand)?;
        require(may_broadcast || whole.shape().split_last().is_some_and(|(_, outer)| *outer == *kept.outer))?;
        Partial::of(&mut self.memory, whole, kept)
    }

    fn attend(&mut self, step: &Step, form: Form, padding: &Padding) -> Result<Partial> {
        let [queries, keys, values] =
            [0, 1, 2].map(|operand| self.rows_of(&step.operands[operand], &padding.kept, false));
        let operands = [queries?, keys?, values?];
        let bias = step.operands.get(4).map(|bias| tensor(&self.slots, &mut self.memory, bias)).transpose()?;
        let result = padding.attend(&mut self.memory, form, operands.each_ref(), bias);
        operands.into_iter().for_each(|operand| self.memory.recycle(operand.rows));
        result
    }

    /// Runs a step's own kernel, with tensors that stand in for some of its operands.
    fn kernel_on(&mut self, step: &Step, stand_ins: impl IntoIterator<Item = (usize, Tensor)>) -> Result<Tensor> {
        let swap = |(slot, x): (usize, Tensor)| (slot, std::mem::replace(&mut self.slots[slot], Value::Tensor(x)));
        let originals: SmallVec<[_; 2]> = stand_ins.into_iter().map(swap).collect();
        self.compute(step)?;
        // One value may be two operands.
        for (slot, original) in originals.into_iter().rev() {
            let stand_in = std::mem::replace(&mut self.slots[slot], original);
            self.store(None, stand_in);
        }
        self.results.pop().map_or_else(give_up, Ok)
    }

    fn moved(&mut self, step: &Step, x: &Partial) -> Result<Partial> {
        let last = x.kept.outer.len();
        let (Some(slot), Some(_)) = (step.operands[0].slot(), self.partial(&step.operands[0])) else {
            return give_up();
        };
        #[expect(clippy::wildcard_enum_match_arm, reason = "no other primitive moves rows")]
        let keeps_rows = match &step.op {
            Op::Slice { axis, .. } if *axis == last => {
                // One product may give the queries, the keys and the values side by side.
                let rows = self.kernel_on(step, [(slot, x.rows.clone())])?;
                let width = rows.shape()[last];
                require(width > 0)?;
                return Ok(Partial { kept: x.kept.clone(), rows, missing: x.missing.resized(x.width(), width)? });
            }
            Op::Slice { axis, .. } | Op::Gather { axis, .. } | Op::Squeeze(axis) => *axis < last,
            Op::Unsqueeze(axis) => *axis <= last,
            Op::Transpose(order) => order.last() == Some(&last),
            Op::GatherNd => {
                let indices = tensor(&self.slots, &mut self.memory, &step.operands[1])?;
                indices.shape().last().is_some_and(|&axes| axes <= last)
            }
            _ => false,
        };
        require(keeps_rows)?;
        let numbers = x.numbers(&mut self.memory)?;
        let numbers = self.kernel_on(step, [(slot, numbers)])?;
        let moved = x.moved(&mut self.memory, &numbers);
        self.memory.recycle(numbers);
        moved
    }

    /// Runs a step on the `kept` rows alone.
    fn by_rows(&mut self, step: &Step, kept: &Kept) -> Result<Partial> {
        // Terms broadcast. A dense layer's fourth operand is one: its residual.
        let is_term = |position: usize| position == 3 || matches!(step.op, Op::Unary(_) | Op::Binary(_));
        let mut stand_ins = SmallVec::<[_; 2]>::new();
        let mut missing = SmallVec::<[_; 2]>::new();
        for (position, operand) in step.operands.iter().enumerate().filter(|&(at, _)| at == 0 || is_term(at)) {
            if let Some(slot) = operand.slot() {
                let x = self.rows_of(operand, kept, is_term(position))?;
                missing.push(Rows { width: x.width(), bound: x.missing });
                stand_ins.push((slot, x.rows));
            } else {
                // A constant cannot be stood in for, so it must be one row for all.
                let row = tensor(&self.slots, &mut self.memory, operand)?;
                require(
                    is_term(position)
                        && row.rank() <= kept.outer.len() + 1
                        && row.shape().iter().rev().skip(1).all(|&size| size == 1),
                )?;
                missing.push(Rows { width: row.len(), bound: Bound::of([row.as_slice()?])? });
            }
        }
        let rows = self.kernel_on(step, stand_ins)?;
        let width = rows.shape().last().copied().unwrap_or(0);
        require(width > 0 && rows.shape() == &kept.compact_shape(width)[..])?;
        Ok(Partial { kept: kept.clone(), missing: self.bound_after(step, &missing, width)?, rows })
    }

    /// The bound on the missing rows of a step's result, which have `width` elements.
    fn bound_after(&mut self, step: &Step, operands: &[Rows], width: usize) -> Result<Bound> {
        let x = operands[0].bound;
        let term = |operand: usize| operands[operand].bound.resized(operands[operand].width, width);
        let mut weights = |position: usize| match &step.operands[position] {
            Operand::Constant(weight) => Ok(weight.tensor(&mut self.memory)?.as_slice::<f32>()?),
            Operand::Slot { .. } | Operand::Table(_) => give_up(),
        };
        #[expect(clippy::wildcard_enum_match_arm, reason = "no other primitive works by rows")]
        match step.op {
            _ if let Fusion::Formula { formula, .. } = &step.fusion => {
                Bound::formula(formula, &(0..operands.len()).map(term).collect::<Result<Vec<_>>>()?, width)
            }
            Op::Unary(unary) => x.unary(unary, width),
            Op::Binary(Binary::Div) if let &[divisor] = weights(1)? => x.over(divisor),
            Op::Binary(binary) if let Some(arithmetic) = arithmetic_of(binary) => term(0)?.binary(arithmetic, term(1)?),
            Op::LayerNorm { epsilon } if epsilon.0.is_normal() && epsilon.0 > 0.0 => {
                Bound::normalised(weights(1)?)?.plus(Bound::of([weights(2)?])?)
            }
            Op::Dense { activation } => {
                let bias = if step.operands.len() > 2 { Bound::of([weights(2)?])? } else { Bound::default() };
                let residual = if operands.len() > 1 { term(1)? } else { Bound::default() };
                let sum = x.through(self.gain(step, width)?)?.plus(bias)?.plus(residual)?;
                activation.map_or(Ok(sum), |unary| sum.unary(unary, width))
            }
            _ => give_up(),
        }
    }

    /// A dense layer's weights are measured once, and not kept loaded for it.
    fn gain(&mut self, step: &Step, columns: usize) -> Result<Bound> {
        let Operand::Constant(weight) = &step.operands[1] else { return give_up() };
        let measure = || {
            let constant = weight.constant(&mut self.memory)?;
            Bound::gain(self.memory.load(constant)?.as_slice()?, columns)
        };
        step.cache.gain.get_or_init(measure).clone()
    }
}

/// The missing rows of an operand.
struct Rows {
    width: usize,
    bound: Bound,
}
