//! Names for what is written. Ports keep theirs, and other tensors are named after the user's.

use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::Graph;

use crate::Options;
use crate::net::{Parts, Source, TensorId};

/// A tensor that equals one of the user's has its name, such as `dense/Relu:0`.
/// With this after the name, it is that tensor with the last axis moved to second place.
pub const CHANNELS_FIRST: &str = "/channels_first";

#[derive(Default)]
struct Taken {
    names: FxHashSet<String>,
    /// The last suffix of each stem, so that a repeated name costs no search.
    suffixes: FxHashMap<String, usize>,
}

impl Taken {
    fn unique(&mut self, stem: &str) -> String {
        let stem = if stem.is_empty() { "unnamed" } else { stem };
        let mut name = stem.to_owned();
        while self.names.contains(&name) {
            let suffix = self.suffixes.entry(stem.to_owned()).or_default();
            *suffix += 1;
            name = format!("{stem}_{suffix}");
        }
        self.names.insert(name.clone());
        name
    }
}

/// Per tensor, its name if anything needs it.
pub struct Names(Vec<Option<String>>);

impl Names {
    pub fn new(parts: &Parts, graph: &Graph, options: &Options) -> Self {
        let (live, mut taken) = (live_tensors(parts), Taken::default());
        let mut names = vec![None; live.len()];
        let ports = || {
            let declared = parts.main.inputs.iter().chain(&parts.main.outputs);
            let inputs = graph
                .inputs()
                .iter()
                .filter(|(name, _)| options.is_fed(name))
                .map(|(name, _)| options.inputs.name(name));
            let outputs = graph.outputs().iter().map(|(name, _)| options.outputs.name(name));
            declared.map(|declared| declared.id).zip(inputs.chain(outputs))
        };
        // A port whose name is taken must not take another port's in turn.
        for (id, name) in ports() {
            names[id] = (!name.is_empty() && taken.names.insert(name.clone())).then(|| name.clone());
        }
        for (id, name) in ports() {
            names[id].get_or_insert_with(|| taken.unique(name));
        }
        let unnamed: Vec<_> = (0..live.len()).filter(|&id| live[id] && names[id].is_none()).collect();
        for &id in &unnamed {
            names[id] = parts.tensors[id].label.as_ref().map(|label| taken.unique(label));
        }
        for id in unnamed {
            let tensor = &parts.tensors[id];
            let kind = match tensor.source {
                Source::Input => "input",
                Source::Weight(_) => "constant",
                Source::Step(step) => parts.steps[step].operation.op,
            };
            names[id].get_or_insert_with(|| taken.unique(&format!("{}/{kind}", tensor.origin)));
        }
        Self(names)
    }

    pub fn is_live(&self, id: TensorId) -> bool {
        self.0[id].is_some()
    }

    pub fn of(&self, id: TensorId) -> String {
        self.0[id].clone().expect("a live node has live operands")
    }
}

fn live_tensors(parts: &Parts) -> Vec<bool> {
    let mut live = vec![false; parts.tensors.len()];
    parts.main.inputs.iter().chain(&parts.main.outputs).for_each(|port| live[port.id] = true);
    for step in parts.steps.iter().rev() {
        if live[step.outputs.clone()].contains(&true) {
            let ports = step.operation.bodies().flat_map(|body| body.inputs.iter().chain(&body.outputs));
            let operands = step.operation.inputs.iter().flatten().copied();
            operands.chain(step.outputs.clone()).chain(ports.map(|port| port.id)).for_each(|id| live[id] = true);
        }
    }
    live
}
