//! From a model's files to a graph: restore the checkpoint, run the initialisers, then lower what the outputs need.

mod control;
pub(crate) mod dataset;
mod dataset_functions;
mod dataset_tokens;
mod evaluate;
pub(crate) mod features;
mod frames;
mod load;
pub(crate) mod optimiser;
mod outline;
pub(crate) mod resources;
pub(crate) mod val;

use std::sync::Arc;

use itertools::Itertools;
use tfport_ir::{Builder, Diagnostic, Fold, Graph, Interface, Op, Result, Type, Value, bail, ensure};

use self::evaluate::{Evaluator, Observer};
use self::optimiser::Optimiser;
use self::resources::{ResourceId, World};
use self::val::{Bundle, Val};
use crate::files::ModelFile;
use crate::flat::{Flat, Ref};

/// A model whose variables and tables have their first values.
pub(crate) struct Importer<'m> {
    pub(crate) file: &'m ModelFile,
    pub(crate) flat: Flat<'m>,
    pub(crate) world: World,
    pub(crate) folder: Arc<dyn Fold>,
}

impl Importer<'_> {
    pub(crate) fn find_tensor(&mut self, name: &str) -> Result<Ref> {
        self.flat.tensor(name).ok_or_else(|| tfport_source::no_such_tensor(name))
    }

    pub(crate) fn import_observed(&mut self, interface: &mut Interface, observer: &mut Observer<'_>) -> Result<Graph> {
        // Reads before a write must see the last run's value, so a model that writes is lowered twice.
        let (graph, written) = self.lower(interface, &[], observer)?;
        if written.is_empty() {
            return Ok(graph);
        }
        // Keras on JAX writes back every variable that is not trained. One that only gets its own value is a constant.
        let (graph, changed) = self.lower(interface, &written, observer)?;
        let stateful = written.iter().copied().filter(|resource| changed.contains(resource)).collect_vec();
        if stateful == written { Ok(graph) } else { Ok(self.lower(interface, &stateful, observer)?.0) }
    }

    /// Also gives the resources that keep a written value from one run to the next.
    fn lower(
        &mut self,
        interface: &mut Interface,
        stateful: &[ResourceId],
        observer: &mut Observer<'_>,
    ) -> Result<(Graph, Vec<ResourceId>)> {
        let inputs: Vec<_> = interface.inputs.iter().map(|input| self.find_tensor(&input.tensor)).try_collect()?;
        let outputs: Vec<_> = interface.outputs.iter().map(|output| self.find_tensor(&output.tensor)).try_collect()?;
        self.world.written.clear();
        let mut observe =
            |flat: &mut Flat<'_>, builder: &Builder, id, vals: Option<&[Val]>| observer(flat, builder, id, vals);
        let mut evaluator = Evaluator::new(&mut self.flat, &mut self.world, Builder::new(self.folder.clone()));
        evaluator.observer = Some(&mut observe);
        evaluator.optimiser = Some(Optimiser::new(&self.file.meta, &outputs));
        load::feed_assets(self.file, &mut evaluator)?;
        for (input, tensor) in interface.inputs.iter().zip(inputs) {
            let Evaluator { builder, flat, fed, .. } = &mut evaluator;
            builder.set_origin(flat.origin(tensor.node));
            let value = match &input.fixed {
                Some(fixed) => builder.constant(fixed.clone()),
                None => builder.input(&input.port.name, Type::maybe_ranked(input.port.dtype, input.port.shape.clone())),
            };
            builder.label(value, flat.label(tensor));
            ensure!(fed.insert(tensor, Val::Value(value)).is_none(), "`{}` is an input twice", input.tensor);
        }
        let mut states = Vec::new();
        for (slot, &resource) in stateful.iter().enumerate() {
            let Evaluator { builder, world, .. } = &mut evaluator;
            let initial = world.read(builder, resource).expect("only resources with a first value are stateful");
            builder.set_origin(world.resources[resource.0].origin.clone());
            states.push(builder.emit(Op::State(slot), &[initial])?);
            world.written.insert(resource, Val::Value(states[slot]));
        }
        evaluator.world.read_back.clear();
        let results = evaluator.evaluate(&outputs, &[]);
        let computed = evaluator.values_behind(&outputs);
        let Evaluator { mut builder, world, lost_checks, .. } = evaluator;

        // A check on a placeholder that is not fed is about a part of the model that was left out.
        let is_left_out = |problem: &Diagnostic| {
            problem.node().is_some_and(|node| matches!(&*node.op, "Placeholder" | "PlaceholderV2"))
        };
        let lost_checks =
            lost_checks.into_iter().filter(|&lost| !world.poisons.problems([lost]).iter().any(is_left_out));
        let poisons = results.iter().chain(world.written.values()).filter_map(Val::poison).chain(lost_checks);
        if let Some(problems) = Diagnostic::all(world.poisons.problems(poisons)) {
            return Err(problems);
        }
        let mut unchanged = Vec::new();
        for (slot, (resource, &state)) in stateful.iter().zip(&states).enumerate() {
            let last = world.written[resource].parts()[0];
            unchanged.extend((last == state).then_some(*resource));
            // Recommenders Addons passes each batch through such a variable. No run sees what the one before left.
            let is_scratch = builder.ty(last).shape != builder.ty(state).shape
                && world.read_back.contains(&(*resource, last))
                && !world.read_back.contains(&(*resource, state));
            if !is_scratch {
                commit(&mut builder, slot, state, last)?;
            }
        }
        let outputs = interface.outputs.iter_mut().zip(results).map(|(output, val)| match val {
            Val::Value(value) if builder.ty(value).is_tensor() => Ok((output.name.clone(), value)),
            Val::Bundle(Bundle::Complex, parts) => {
                output.is_complex = true;
                Ok((output.name.clone(), builder.stack(&parts, builder.rank(parts[0])?)?))
            }
            _ => bail!("the output `{}` is a list, a variant or a handle, not a tensor", output.name),
        });
        let outputs: Vec<_> = outputs.collect::<Result<_>>()?;
        builder.keep_failures(&outputs.iter().map(|(_, value)| *value).collect_vec(), &computed)?;
        let keeps_a_value =
            |id: &&ResourceId| matches!(world.resources[id.0].initial, Some(Ok(_))) && !unchanged.contains(id);
        Ok((builder.finish(outputs), world.written.keys().filter(keeps_a_value).copied().collect()))
    }
}

/// Stores `last` for the next run, whose types assume that it has the shape of `state`.
fn commit(builder: &mut Builder, slot: usize, state: Value, last: Value) -> Result<()> {
    builder.set_origin(builder.node(last).origin.clone());
    if builder.ty(last).is_tensor() {
        let last = builder.with_rank(last, builder.rank(state)?)?;
        let (before, after) = (builder.shape(state)?, builder.shape(last)?);
        let same = builder.equal(before, after)?;
        builder.assert(same, "a variable that changes its shape from one run to the next is not supported")?;
    }
    builder.emit_many(Op::Commit(slot), &[last]).map(drop)
}
