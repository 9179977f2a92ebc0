//! The ways into the machine: sessions, profiles, and folding.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use tfport_ir::{Diagnostic, ErrorKind, Fold, Op, Origin, Port, ensure};
use tfport_tensor::Tensor;

use crate::kernels::{self, Cache, Call};
use crate::machine::{Machine, Value};
use crate::memory::Memory;
use crate::plan::Program;
use crate::{Executor, Limits, Plan, Pool, with_executor};

/// The buffers and the state with which one caller runs a plan.
pub struct Session {
    plan: Arc<Plan>,
    machine: Machine,
    executor: Arc<dyn Executor>,
    /// For how many more runs all padding is computed.
    cautious_runs: u32,
}

/// A model whose padding could not be left out once will mostly be the same next time, and each try costs up to a run.
const CAUTIOUS_RUNS: u32 = 100;

/// Time per step, summed over the runs that were profiled.
#[derive(Default)]
pub struct Profile {
    plan: Option<Arc<Plan>>,
    times: Vec<(u64, Duration)>,
}

/// One step's part of a [`Profile`].
#[derive(Debug, Clone)]
pub struct StepTime {
    /// The user's node that the step was made for.
    pub origin: Origin,
    /// The primitive's name.
    pub primitive: String,
    /// How often it ran.
    pub calls: u64,
    /// For a branch or a loop, without the steps inside it.
    pub time: Duration,
}

impl Profile {
    /// The steps that ran, in the plan's order.
    pub fn steps(&self) -> Vec<StepTime> {
        let mut steps = Vec::new();
        self.plan.iter().for_each(|plan| _ = self.collect(&plan.program, &mut steps));
        steps
    }

    fn collect(&self, program: &Program, steps: &mut Vec<StepTime>) -> Duration {
        let ran = program.steps.iter().map(|step| (step, self.times[step.number])).filter(|(_, (calls, _))| *calls > 0);
        let times = ran.map(|(step, (calls, time))| {
            let inside = step.bodies.iter().map(|body| self.collect(body, steps)).sum();
            steps.push(StepTime {
                origin: step.origin.clone(),
                primitive: step.op.name(),
                calls,
                time: time.saturating_sub(inside),
            });
            time
        });
        times.sum()
    }
}

fn check_input(port: &Port, tensor: &Tensor) -> Result<(), Diagnostic> {
    let fits = port.shape.as_ref().is_none_or(|dims| {
        dims.len() == tensor.rank()
            && dims.iter().zip(tensor.shape()).all(|(dim, &size)| dim.size().is_none_or(|s| s == size))
    });
    ensure!(fits && port.dtype == tensor.dtype(), "input {port} was given {}{:?}", tensor.dtype(), tensor.shape());
    Ok(())
}

impl Session {
    /// A session in the model's initial state, on the default executor.
    pub fn new(plan: Arc<Plan>) -> Self {
        Self::on(plan, Pool::shared())
    }

    /// A session whose large steps `executor` shares between threads.
    pub fn on(plan: Arc<Plan>, executor: Arc<dyn Executor>) -> Self {
        Self { machine: Machine::new(&plan), plan, executor, cautious_runs: 0 }
    }

    /// Takes the graph's inputs, and gives its outputs, in order. A run that fails leaves the state as it was.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>, Diagnostic> {
        let expected = self.plan.program.inputs.len();
        ensure!(inputs.len() == expected, "the graph has {expected} inputs, not {}", inputs.len());
        self.plan.inputs.iter().zip(inputs).try_for_each(|(port, tensor)| check_input(port, tensor))?;
        let may_skip = self.plan.may_skip_padding && self.cautious_runs == 0;
        self.cautious_runs = self.cautious_runs.saturating_sub(1);
        match self.attempt(inputs, may_skip) {
            Err(error) if self.machine.has_skipped && error.kind() != ErrorKind::Limit => {
                let outputs = self.attempt(inputs, false)?;
                self.cautious_runs = CAUTIOUS_RUNS;
                Ok(outputs)
            }
            outcome => outcome,
        }
    }

    fn attempt(&mut self, inputs: &[Tensor], may_skip_padding: bool) -> Result<Vec<Tensor>, Diagnostic> {
        let Self { plan, machine, executor, .. } = self;
        machine.may_skip = may_skip_padding;
        machine.has_skipped = false;
        with_executor(&**executor, || {
            let outputs = machine.evaluate(plan, inputs);
            if outputs.is_ok() {
                machine.commit();
            } else {
                machine.commits.clear();
                machine.slots.fill(Value::Empty);
            }
            outputs
        })
    }

    /// Like [`Session::run`], and adds each step's time to `profile`, which starts afresh if it was another plan's.
    pub fn run_profiled(&mut self, inputs: &[Tensor], profile: &mut Profile) -> Result<Vec<Tensor>, Diagnostic> {
        if !profile.plan.as_ref().is_some_and(|plan| Arc::ptr_eq(plan, &self.plan)) {
            *profile = Profile { plan: Some(self.plan.clone()), times: vec![Default::default(); self.plan.steps] };
        }
        self.machine.times = Some(std::mem::take(&mut profile.times));
        let outputs = self.run(inputs);
        profile.times = self.machine.times.take().unwrap_or_default();
        outputs
    }
}

impl Machine {
    pub(crate) fn evaluate(&mut self, plan: &Plan, inputs: &[Tensor]) -> Result<Vec<Tensor>, Diagnostic> {
        self.memory.begin_run();
        plan.program
            .inputs
            .iter()
            .zip(inputs)
            .for_each(|(&slot, input)| self.store(slot, Value::Tensor(input.clone())));
        self.run(&plan.program)?;
        let outputs = plan.program.outputs.iter().map(|output| match self.take(output)? {
            Value::Tensor(tensor) => {
                self.memory.lend(&tensor);
                Ok(tensor)
            }
            _ => Err(Diagnostic::new("an output is not a tensor")),
        });
        outputs.collect()
    }

    fn commit(&mut self) {
        let Self { state, commits, .. } = self;
        for (slot, value) in commits.drain(..) {
            state.resize(state.len().max(slot + 1), Value::Empty);
            state[slot] = value;
            if let Value::Table(table) = &mut state[slot] {
                // If there is no memory for this, lookups are only slower.
                _ = table.settle();
            }
        }
    }
}

/// Computes constants for the graph builder.
#[derive(Debug, Clone)]
pub struct Folder {
    limits: Limits,
    executor: Arc<dyn Executor>,
}

impl Folder {
    /// Each fold stays within `limits`, on the default executor.
    pub fn new(limits: Limits) -> Self {
        Self::on(limits, Pool::shared())
    }

    /// As [`Folder::new`], on `executor`.
    pub fn on(limits: Limits, executor: Arc<dyn Executor>) -> Self {
        Self { limits, executor }
    }
}

impl Fold for Folder {
    fn fold(&self, op: &Op, inputs: &[Tensor]) -> Result<Vec<Tensor>, Diagnostic> {
        if !op.bodies().is_empty() {
            return Session::on(Plan::of_node(op, inputs.len(), self.limits).into(), self.executor.clone()).run(inputs);
        }
        let call = Call {
            inputs: &inputs.iter().collect_vec(),
            in_place: None,
            constant: &|_| false,
            cache: &Cache::default(),
        };
        let mut results = Vec::new();
        let mut memory = Memory::new(self.limits.memory);
        with_executor(&*self.executor, || kernels::evaluate(op, call, &mut memory, &mut results))?;
        Ok(results)
    }
}
