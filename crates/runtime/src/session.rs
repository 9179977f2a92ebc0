//! The ways into the executor: sessions, profiles, and folding.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use tfport_ir::{Diagnostic, Fold, Op, Origin, Port, ensure};
use tfport_tensor::Tensor;

use crate::executor::{Executor, Value};
use crate::kernels::{self, Cache, Call};
use crate::memory::Memory;
use crate::plan::Program;
use crate::{Limits, Plan};

/// The buffers and the state with which one caller runs a plan.
pub struct Session {
    plan: Arc<Plan>,
    executor: Executor,
}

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
    /// A session in the model's initial state.
    pub fn new(plan: Arc<Plan>) -> Self {
        Self { executor: Executor::new(&plan), plan }
    }

    /// Takes the graph's inputs, and gives its outputs, in order. A run that fails leaves the state as it was.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>, Diagnostic> {
        let expected = self.plan.program.inputs.len();
        ensure!(inputs.len() == expected, "the graph has {expected} inputs, not {}", inputs.len());
        self.plan.inputs.iter().zip(inputs).try_for_each(|(port, tensor)| check_input(port, tensor))?;
        let outputs = self.evaluate(inputs);
        if outputs.is_ok() {
            self.commit();
        } else {
            self.executor.commits.clear();
            self.executor.slots.fill(Value::Empty);
        }
        outputs
    }

    /// Like [`Session::run`], and adds each step's time to `profile`, which starts afresh if it was another plan's.
    pub fn run_profiled(&mut self, inputs: &[Tensor], profile: &mut Profile) -> Result<Vec<Tensor>, Diagnostic> {
        if !profile.plan.as_ref().is_some_and(|plan| Arc::ptr_eq(plan, &self.plan)) {
            *profile = Profile { plan: Some(self.plan.clone()), times: vec![Default::default(); self.plan.steps] };
        }
        self.executor.times = Some(std::mem::take(&mut profile.times));
        let outputs = self.run(inputs);
        profile.times = self.executor.times.take().unwrap_or_default();
        outputs
    }

    fn evaluate(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>, Diagnostic> {
        let Self { plan, executor } = self;
        executor.memory.begin_run();
        plan.program
            .inputs
            .iter()
            .zip(inputs)
            .for_each(|(&slot, input)| executor.store(slot, Value::Tensor(input.clone())));
        executor.run(&plan.program)?;
        let outputs = plan.program.outputs.iter().map(|output| match executor.take(output)? {
            Value::Tensor(tensor) => {
                executor.memory.lend(&tensor);
                Ok(tensor)
            }
            _ => Err(Diagnostic::new("an output is not a tensor")),
        });
        outputs.collect()
    }

    fn commit(&mut self) {
        let Executor { state, commits, .. } = &mut self.executor;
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
#[derive(Debug, Clone, Copy, Default)]
pub struct Folder(Limits);

impl Folder {
    /// Each fold stays within `limits`.
    pub fn new(limits: Limits) -> Self {
        Self(limits)
    }
}

impl Fold for Folder {
    fn fold(&self, op: &Op, inputs: &[Tensor]) -> Result<Vec<Tensor>, Diagnostic> {
        if !op.bodies().is_empty() {
            return Session::new(Plan::of_node(op, inputs.len(), self.0).into()).run(inputs);
        }
        let call = Call {
            inputs: &inputs.iter().collect_vec(),
            in_place: None,
            constant: &|_| false,
            cache: &Cache::default(),
        };
        let mut results = Vec::new();
        kernels::evaluate(op, call, &mut Memory::new(self.0.memory), &mut results)?;
        Ok(results)
    }
}
