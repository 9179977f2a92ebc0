//! The values inside a model, for comparing it with a conversion or with another model.

use std::collections::hash_map::Entry;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::{Builder, Graph, Label, Op, Origin, Value};
use tfport_model::{Feed, Model, Result};
use tfport_runtime::Plan;
use tfport_tensor::Tensor;

/// How many of the keys that reached a table were not in it.
#[derive(Debug, Clone)]
pub struct Misses {
    /// The inputs that the keys come from. Unlike a table's own name, they stay the same from one export to the next.
    pub source: String,
    /// How many keys were looked up.
    pub lookups: usize,
    /// How many of them were not found.
    pub unknown: usize,
}

/// The value of each computed tensor whose name is `wanted`, operands first.
pub fn trace(model: &Model, feed: &Feed, wanted: &dyn Fn(&Label) -> bool) -> Result<Vec<(Label, Origin, Tensor)>> {
    let graph = model.graph()?;
    let computed = graph.nodes().filter(|(_, node)| !matches!(node.op, Op::Const(_) | Op::Input(_)));
    let values = computed.flat_map(|(id, node)| (0..node.types.len()).map(move |port| Value::new(id, port)));
    let labelled = values.filter_map(|value| Some((value, graph.label(value).filter(|label| wanted(label))?)));
    let (values, labels): (Vec<_>, Vec<_>) = labelled.filter(|(value, _)| graph.ty(*value).is_tensor()).unzip();
    let tensors = run(model, plan_for(model, graph, &values)?, feed)?;
    let origins = values.iter().map(|value| graph.node(value.node).origin.clone());
    Ok(itertools::izip!(labels.into_iter().cloned(), origins, tensors).collect())
}

/// For each group of tables that the same inputs reach, how many lookups miss.
pub fn misses(model: &Model, feed: &Feed) -> Result<Vec<Misses>> {
    MissCounter::new(model)?.count(feed)
}

/// As [`misses`], for many feeds.
pub struct MissCounter {
    model: Model,
    lookups: Vec<Lookup>,
    /// Gives the keys of each lookup.
    plan: Option<Arc<Plan>>,
}

struct Lookup {
    source: String,
    /// The elements of one key.
    width: usize,
    /// Hashes of the table's keys, which take far less memory than the keys.
    known: Arc<FxHashSet<u64>>,
}

impl MissCounter {
    /// Reads the keys of the model's tables.
    pub fn new(model: &Model) -> Result<Self> {
        let mut counter = Self { model: model.clone(), lookups: Vec::new(), plan: None };
        if model.graph().is_ok() {
            model.guarded(|| counter.find_lookups(&model.lifted()?))?;
        }
        Ok(counter)
    }

    fn find_lookups(&mut self, graph: &Graph) -> Result<()> {
        let mut tables = FxHashMap::default();
        let mut keys = Vec::new();
        for (_, node) in graph.nodes().filter(|(_, node)| node.op == Op::TableLookup) {
            let Op::Table(table) = &graph.node(node.inputs[0].node).op else { continue };
            let width = table.spec.key_shape.iter().product();
            let known = match tables.entry(node.inputs[0]) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    place.insert(Arc::new(hashes(&table.entries()?.keys, width).collect::<FxHashSet<_>>()))
                }
            };
            let reaching = graph.ancestors([node.inputs[1].node]);
            let inputs = graph.inputs().iter().filter(|(_, input)| reaching[input.node.index()]);
            self.lookups.push(Lookup { source: inputs.map(|(name, _)| name).join(", "), width, known: known.clone() });
            keys.push(node.inputs[1]);
        }
        self.plan = (!keys.is_empty()).then(|| plan_for(&self.model, graph, &keys)).transpose()?;
        Ok(())
    }

    /// The misses on one feed.
    pub fn count(&self, feed: &Feed) -> Result<Vec<Misses>> {
        let mut groups = Vec::new();
        let Some(plan) = &self.plan else { return Ok(groups) };
        for (lookup, keys) in self.lookups.iter().zip(run(&self.model, plan.clone(), feed)?) {
            let unknown = hashes(&keys, lookup.width).filter(|hash| !lookup.known.contains(hash)).count();
            Misses { source: lookup.source.clone(), lookups: keys.len() / lookup.width, unknown }.add_to(&mut groups);
        }
        Ok(groups)
    }
}

impl Misses {
    /// Adds these counts to those of the same source.
    pub fn add_to(self, all: &mut Vec<Self>) {
        let Some(same) = all.iter_mut().find(|other| other.source == self.source) else { return all.push(self) };
        same.lookups += self.lookups;
        same.unknown += self.unknown;
    }
}

fn hashes(keys: &Tensor, width: usize) -> impl Iterator<Item = u64> {
    (0..keys.len() / width).map(move |key| {
        let mut hasher = DefaultHasher::new();
        (key * width..(key + 1) * width).for_each(|at| keys.element_bytes(at).hash(&mut hasher));
        hasher.finish()
    })
}

/// Computes `graph`, which has this model's inputs, as far as `values`, with no lifting or fusing.
fn plan_for(model: &Model, graph: &Graph, values: &[Value]) -> Result<Arc<Plan>> {
    let mut builder = Builder::new(model.pipeline().folder.clone());
    let input = |(name, value): &(String, Value)| (*value, builder.input(name, graph.ty(*value).clone()));
    let given: FxHashMap<_, _> = graph.inputs().iter().map(input).collect();
    let copies = builder.copy(graph, &given, values, &mut |_, _| Ok(None))?;
    let part = builder.finish(copies.into_iter().map(|value| (String::new(), value)).collect());
    Plan::new(&part, model.pipeline().options.limits).map(Arc::new)
}

fn run(model: &Model, plan: Arc<Plan>, feed: &Feed) -> Result<Vec<Tensor>> {
    let inputs = model.bind(feed)?;
    model.guarded(|| model.pipeline().session(plan).run(&inputs))
}
