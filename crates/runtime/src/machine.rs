//! Runs steps: moves values between slots, bodies and state, and hands tensors to the kernels.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use tfport_ir::{Diagnostic, Op, Origin};
use tfport_tensor::{Constant, DType, Tensor};

use crate::error::{KernelError, Result, bail};
use crate::fusion::Fusion;
use crate::kernels::attention::{Attention, Form};
use crate::kernels::chain::{Bound, Link};
use crate::kernels::gathering::Part;
use crate::kernels::{self, Cache, Call, scalar};
use crate::list::List;
use crate::memory::Memory;
use crate::padding::Partial;
use crate::plan::{Operand, Plan, Program, Step};
use crate::table::TableVersion;

#[derive(Clone, Default)]
pub(crate) enum Value {
    #[default]
    Empty,
    Tensor(Tensor),
    /// Written in place by its last user, so a loop that fills one takes linear time.
    List(Arc<List>),
    Table(TableVersion),
    Partial(Box<Partial>),
}

pub(crate) struct Machine {
    pub(crate) slots: Vec<Value>,
    pub(crate) memory: Memory,
    iterations: u64,
    /// What successful runs committed, and what this one will.
    pub(crate) state: Vec<Value>,
    pub(crate) commits: Vec<(usize, Value)>,
    /// Per step, its calls and their time, if a profile is wanted.
    pub(crate) times: Option<Vec<(u64, Duration)>>,
    /// Whether this run may leave padding out, and whether it has begun to.
    pub(crate) may_skip: bool,
    pub(crate) has_skipped: bool,
    pub(crate) results: Vec<Tensor>,
}

fn wrong_kind(expected: &str) -> KernelError {
    KernelError::Invalid(format!("an operand must be {expected}"))
}

#[inline]
pub(crate) fn tensor<'a>(slots: &'a [Value], memory: &mut Memory, operand: &'a Operand) -> Result<&'a Tensor> {
    match operand {
        Operand::Constant(weight) => weight.tensor(memory),
        Operand::Slot { index, .. } if let Value::Tensor(tensor) = &slots[*index] => Ok(tensor),
        _ => Err(wrong_kind("a tensor")),
    }
}

#[inline]
fn tensors<'a>(slots: &'a [Value], memory: &mut Memory, operands: &'a [Operand]) -> Result<SmallVec<[&'a Tensor; 8]>> {
    operands.iter().map(|operand| tensor(slots, memory, operand)).collect()
}

fn constant<'a>(memory: &mut Memory, operand: &'a Operand) -> Result<&'a Constant> {
    let Operand::Constant(weight) = operand else { return Err(wrong_kind("a constant")) };
    weight.constant(memory)
}

impl Machine {
    pub(crate) fn new(plan: &Plan) -> Self {
        let (memory, iterations) = (Memory::new(plan.limits.memory), plan.limits.iterations);
        let (state, commits, results) = Default::default();
        let slots = vec![Value::Empty; plan.slots];
        Self { slots, memory, iterations, state, commits, times: None, may_skip: false, has_skipped: false, results }
    }

    /// Runs a program whose inputs are in their slots.
    pub(crate) fn run(&mut self, program: &Program) -> Result<(), Diagnostic> {
        // An endless loop may have no steps at all.
        if program.steps.is_empty() {
            return crate::interrupt::check();
        }
        for step in &program.steps {
            crate::interrupt::check()?;
            let start = self.times.is_some().then(Instant::now);
            self.step(step).map_err(|error| Diagnostic::from(error).at(&step.origin))?;
            for operand in &step.operands {
                if let Operand::Slot { index, last: true } = operand {
                    let value = std::mem::take(&mut self.slots[*index]);
                    self.store(None, value);
                }
            }
            if let (Some(times), Some(start)) = (&mut self.times, start) {
                times[step.number] = (times[step.number].0 + 1, times[step.number].1 + start.elapsed());
            }
        }
        Ok(())
    }

    /// Puts a value in its slot, or lets go of it if it has none.
    #[inline]
    pub(crate) fn store(&mut self, slot: Option<usize>, value: Value) {
        match (slot, value) {
            (Some(slot), value) => self.slots[slot] = value,
            (None, Value::Tensor(tensor)) => self.memory.recycle(tensor),
            (None, Value::Partial(partial)) => self.memory.recycle(partial.rows),
            (None, _) => {}
        }
    }

    /// An operand's value, which is moved out of its slot if this is its last use.
    #[inline]
    pub(crate) fn take(&mut self, operand: &Operand) -> Result<Value> {
        Ok(match operand {
            Operand::Slot { index, last: true } => std::mem::take(&mut self.slots[*index]),
            Operand::Slot { index, last: false } => self.slots[*index].clone(),
            Operand::Constant(weight) => Value::Tensor(weight.tensor(&mut self.memory)?.clone()),
            Operand::Table(table) => Value::Table(table.get()?.clone()),
        })
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        if self.may_skip && self.step_without_padding(step)? {
            return Ok(());
        }
        #[expect(clippy::wildcard_enum_match_arm, reason = "the rest go to the kernels, which name every primitive")]
        let result = match &step.op {
            Op::Case(_) => return self.case(step),
            Op::While { .. } => return self.repeat(step),
            Op::Commit(slot) => {
                let value = match self.take(&step.operands[0])? {
                    Value::Tensor(tensor) => Value::Tensor(self.memory.own(tensor)?),
                    other => other,
                };
                self.commits.push((*slot, value));
                return Ok(());
            }
            Op::State(slot) => match self.state.get(*slot) {
                None | Some(Value::Empty) => self.take(&step.operands[0])?,
                Some(value) => value.clone(),
            },
            Op::ListReserve(dtype) => {
                let (length, mut list) =
                    (scalar(tensor(&self.slots, &mut self.memory, &step.operands[0])?)?, List::new(*dtype));
                list.resize(&mut self.memory, length)?;
                Value::List(list.into())
            }
            Op::ListFromTensor => {
                let rows = tensor(&self.slots, &mut self.memory, &step.operands[0])?;
                Value::List(List::from_rows(&mut self.memory, rows)?.into())
            }
            op if works_on_container(op) => self.container(step)?,
            _ => return self.kernel(step),
        };
        self.store(step.results[0], result);
        Ok(())
    }

    #[inline]
    fn kernel(&mut self, step: &Step) -> Result<()> {
        self.compute(step)?;
        for &slot in step.results.iter().rev() {
            let result = self.results.pop().expect("a kernel gives every result of its primitive");
            self.store(slot, Value::Tensor(result));
        }
        Ok(())
    }

    /// Leaves a step's results in `self.results`.
    #[inline]
    pub(crate) fn compute(&mut self, step: &Step) -> Result<()> {
        self.results.clear();
        match &step.fusion {
            Fusion::None => {
                call_kernel(&step.op, &step.operands, &step.cache, &self.slots, &mut self.memory, &mut self.results)?
            }
            Fusion::TopOfProduct { transposed } => self.top_of_product(step, *transposed)?,
            Fusion::Attention(form) => self.attention(step, *form)?,
            Fusion::Chain(links) => self.chain(step, links)?,
            Fusion::Formula { formula, .. } => {
                let operands = tensors(&self.slots, &mut self.memory, &step.operands)?;
                formula.run(&mut self.memory, &operands, &mut self.results)?;
            }
            Fusion::Gathering(origins) => self.gathering(step, origins)?,
        }
        Ok(())
    }

    fn top_of_product(&mut self, step: &Step, transposed: bool) -> Result<()> {
        let memory = &mut self.memory;
        let inputs = [tensor(&self.slots, memory, &step.operands[0])?, tensor(&self.slots, memory, &step.operands[2])?];
        let in_place = Some(constant(memory, &step.operands[1])?);
        let call = Call { inputs: &inputs, in_place, constant: &|operand| operand == 1, cache: &step.cache };
        self.results.extend(kernels::top_k::of_product(memory, call, transposed)?);
        Ok(())
    }

    fn attention(&mut self, step: &Step, form: Form) -> Result<()> {
        let x = tensors(&self.slots, &mut self.memory, &step.operands)?;
        let attention = Attention {
            queries: x[0],
            keys: x[1],
            values: x[2],
            mask: x.get(3).copied(),
            bias: x.get(4).copied(),
            form,
        };
        self.results.push(attention.run(&mut self.memory)?);
        Ok(())
    }

    fn chain(&mut self, step: &Step, links: &[Link]) -> Result<()> {
        let memory = &mut self.memory;
        let mut operands = step.operands.iter();
        let mut next = || operands.next().expect("each link has its operands");
        let x = tensor(&self.slots, memory, next())?;
        let mut bound = Vec::new();
        for link in links {
            let filter = constant(memory, next())?;
            let mut inputs = vec![x];
            for _ in 0..link.terms {
                inputs.push(tensor(&self.slots, memory, next())?);
            }
            bound.push(Bound { link, filter, inputs });
        }
        self.results.push(kernels::chain::run(memory, x, &bound)?);
        Ok(())
    }

    fn gathering(&mut self, step: &Step, origins: &[Option<Origin>]) -> Result<()> {
        let Op::Concat(axis) = step.op else { unreachable!("only a concatenation gathers") };
        let memory = &mut self.memory;
        let mut operands = step.operands.iter();
        let mut next = || operands.next().expect("each part has its operands");
        let mut parts = Vec::with_capacity(origins.len());
        for origin in origins {
            parts.push(match origin {
                Some(origin) => {
                    Part::Lookup { table: constant(memory, next())?, ids: tensor(&self.slots, memory, next())?, origin }
                }
                None => Part::Tensor(tensor(&self.slots, memory, next())?),
            });
        }
        self.results.push(kernels::gathering::concat(memory, &parts, axis)?);
        Ok(())
    }

    /// A step whose first operand is a list or a table, and whose others are tensors.
    fn container(&mut self, step: &Step) -> Result<Value> {
        let container = self.take(&step.operands[0])?;
        let memory = &mut self.memory;
        let rest = tensors(&self.slots, memory, &step.operands[1..])?;
        let result = match (&step.op, container) {
            (Op::ListSet { grow }, Value::List(mut list)) => {
                return Arc::make_mut(&mut list).set(memory, rest[0], rest[1], *grow).map(|()| Value::List(list));
            }
            (Op::ListResize, Value::List(mut list)) => {
                return Arc::make_mut(&mut list).resize(memory, scalar(rest[0])?).map(|()| Value::List(list));
            }
            (Op::TableInsert | Op::TableRemove, Value::Table(mut table)) => {
                return table.write(memory, rest[0], rest.get(1).copied()).map(|()| Value::Table(table));
            }
            (Op::ListGet, Value::List(list)) => list.get(memory, rest[0], rest.get(1).copied()),
            (Op::ListLength, Value::List(list)) => memory.collect(&[], [list.len() as i64]),
            (Op::ListStack, Value::List(list)) => list.join(memory, rest.first().copied(), true),
            (Op::ListConcat, Value::List(list)) => list.join(memory, rest.first().copied(), false),
            (Op::TableLookup, Value::Table(table)) => table.lookup(memory, rest[0], rest[1]),
            (Op::TableSize, Value::Table(table)) => memory.collect(&[], [table.size() as i64]),
            _ => Err(wrong_kind("a list or a table")),
        };
        result.map(Value::Tensor)
    }

    fn run_body(&mut self, body: &Program) -> Result<()> {
        self.run(body).map_err(KernelError::Located)
    }

    fn case(&mut self, step: &Step) -> Result<()> {
        let selector = scalar(tensor(&self.slots, &mut self.memory, &step.operands[0])?)?;
        let branch = &step.bodies[usize::try_from(selector).unwrap_or(usize::MAX).min(step.bodies.len() - 1)];
        self.transfer(&step.operands[1..], &branch.inputs)?;
        self.run_body(branch)?;
        self.transfer(&branch.outputs, &step.results)
    }

    fn transfer(&mut self, operands: &[Operand], slots: &[Option<usize>]) -> Result<()> {
        operands
            .iter()
            .zip(slots)
            .try_for_each(|(operand, &slot)| self.take(operand).map(|value| self.store(slot, value)))
    }

    fn repeat(&mut self, step: &Step) -> Result<()> {
        let [condition, body] = &step.bodies[..] else { bail!("a loop needs a condition and a body") };
        let mut values: Vec<Value> = step.operands.iter().map(|operand| self.take(operand)).collect::<Result<_>>()?;
        let carried = body.outputs.len();
        for iteration in 0.. {
            self.share(&values, &condition.inputs);
            self.run_body(condition)?;
            let Value::Tensor(goes_on) = self.take(&condition.outputs[0])? else { return Err(wrong_kind("a tensor")) };
            let done = scalar(&goes_on)? == 0;
            self.memory.recycle(goes_on);
            if done {
                break;
            }
            if iteration == self.iterations {
                return Err(KernelError::IterationLimit(self.iterations));
            }
            for (value, &slot) in values[..carried].iter_mut().zip(&body.inputs) {
                self.store(slot, std::mem::take(value));
            }
            self.share(&values[carried..], &body.inputs[carried..]);
            self.run_body(body)?;
            for (value, output) in values.iter_mut().zip(&body.outputs) {
                *value = self.take(output)?;
            }
        }
        let slots = step.results.iter().copied().chain(std::iter::repeat(None));
        values.into_iter().zip(slots).for_each(|(value, slot)| self.store(slot, value));
        Ok(())
    }

    fn share(&mut self, values: &[Value], slots: &[Option<usize>]) {
        for (value, slot) in values.iter().zip(slots) {
            if let Some(slot) = slot {
                self.slots[*slot] = value.clone();
            }
        }
    }
}

fn works_on_container(op: &Op) -> bool {
    matches!(op, Op::TableLookup | Op::TableSize | Op::TableInsert | Op::TableRemove)
        || matches!(
            op,
            Op::ListGet | Op::ListSet { .. } | Op::ListResize | Op::ListLength | Op::ListStack | Op::ListConcat
        )
}

#[inline]
pub(crate) fn call_kernel(
    op: &Op,
    operands: &[Operand],
    cache: &Cache,
    slots: &[Value],
    memory: &mut Memory,
    out: &mut Vec<Tensor>,
) -> Result<()> {
    let (mut inputs, mut in_place, spared) = (SmallVec::<[&Tensor; 6]>::new(), None, kernels::read_in_place(op));
    for (position, operand) in operands.iter().enumerate() {
        match operand {
            Operand::Constant(weight) if spared == Some(position) && weight.dtype != DType::String => {
                in_place = Some(weight.constant(memory)?)
            }
            _ => inputs.push(tensor(slots, memory, operand)?),
        }
    }
    let constant = |position: usize| matches!(operands[position], Operand::Constant(_));
    kernels::evaluate(op, Call { inputs: &inputs, in_place, constant: &constant, cache }, memory, out)
}
