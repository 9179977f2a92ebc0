//! Tries made-up feeds under tight limits, since a made-up number may be a length or the count of a loop.

use std::sync::Arc;

use tfport_ir::Graph;
use tfport_model::{Feed, Model, Outputs, Result};
use tfport_runtime::{Limits, Plan};
use tfport_tensor::Tensor;

/// Less than any tensor of 2^24 floats takes.
const TIGHT: Limits = Limits { memory: 32 << 20, iterations: 1000 };
/// By how much the limits grow if an ordinary feed needs more.
const GROWTH: usize = 8;

pub(super) struct Trial<'a> {
    model: &'a Model,
    /// `None` for a model that is imported for each feed.
    plan: Option<Arc<Plan>>,
}

impl<'a> Trial<'a> {
    pub fn tight(model: &'a Model) -> Option<Self> {
        let plan = if model.graph().is_ok() {
            Some(Plan::new(&runnable(model)?, within(model, 1)).ok()?.into())
        } else {
            None
        };
        Some(Self { model, plan })
    }

    /// With limits that `ordinary` just fits in.
    pub fn fitting(model: &'a Model, ordinary: &Outputs) -> Option<Self> {
        if model.graph().is_err() {
            return Self::tight(model);
        }
        let graph = runnable(model)?;
        let plans = (0..4).filter_map(|step| Plan::new(&graph, within(model, GROWTH.pow(step))).ok());
        plans.map(|plan| Self { model, plan: Some(plan.into()) }).find(|trial| trial.run(ordinary).is_ok())
    }

    pub fn run(&self, inputs: &Outputs) -> Result<Vec<Tensor>> {
        let tensors = |named: &Outputs| named.iter().map(|(_, tensor)| tensor.clone()).collect::<Vec<_>>();
        match &self.plan {
            Some(plan) => self.model.pipeline().session(plan.clone()).run(&tensors(inputs)),
            None => self.model.session().run(&Feed::from(inputs)).map(|outputs| tensors(&outputs)),
        }
    }
}

fn runnable(model: &Model) -> Option<Graph> {
    let pipeline = model.pipeline();
    pipeline.fuse(tfport_passes::lift(model.graph().ok()?, &pipeline.folder).ok()?).ok()
}

fn within(model: &Model, factor: usize) -> Limits {
    let own = model.pipeline().options.limits;
    Limits {
        memory: own.memory.min(TIGHT.memory.saturating_mul(factor)),
        iterations: own.iterations.min(TIGHT.iterations * factor as u64),
    }
}
