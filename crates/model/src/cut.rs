//! Divides a model into the feature preprocessing that a target cannot express, and the rest.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::{Dim, ErrorKind, Graph, Label, Node, NodeId, Op, Setting, Type, Value, phrase};
use tfport_passes::partition::{self, NodeSet, Partition};
use tfport_source::Prefix;
use tfport_tensor::DType;

use crate::{Error, Model, Result, cut_names};

pub struct Cut {
    /// What the target gets. Its inputs are the original's that it still needs, then the cut tensors.
    pub graph: Graph,
    /// The tensor of the user's that each of those inputs is, by the input's name.
    pub tensors: FxHashMap<String, Label>,
    pub prefix: Prefix,
}

/// Where a graph is to be cut.
pub struct Frontier<'a> {
    /// The preprocessing comes first, and the target gets the rest.
    partition: Partition<'a>,
    /// The user's nodes that the preprocessing runs only so that they can fail.
    checks: Vec<Arc<str>>,
}

/// Where `graph` would be cut to keep out `refused`: at the first values after them that stand for a tensor of the
/// user's. Fails with the refusals if that would cut off trained weights or state.
pub fn frontier<'a>(graph: &'a Graph, refused: &[(NodeId, Error)]) -> Result<Frontier<'a>> {
    let trained = partition::trained(graph);
    let writes = |id: NodeId| matches!(graph.node(id).op, Op::Commit(_) | Op::TableInsert | Op::TableRemove);
    let stuck = refused.iter().filter(|(id, _)| trained.contains(*id) || writes(*id)).collect_vec();
    if !stuck.is_empty() {
        return Err(cannot_cut(stuck));
    }

    let partition = preprocessing(graph, refused.iter().map(|(id, _)| *id).collect(), &trained);
    let (checks, kept) = divide_assertions(&partition, &trained);
    let is_any_lost = kept.iter().any(|&id| partition.is_first(id));
    let partition = partition.with_effects(kept);
    let is_sound = |value: Value| can_be_input(graph, value) && !trained.contains(value.node);
    if is_any_lost || !partition.crossing().into_iter().all(is_sound) {
        return Err(cannot_cut(refused));
    }
    let checks = checks.into_iter().map(|id| graph.node(id).origin.name.clone()).collect();
    Ok(Frontier { partition, checks })
}

/// Whether the source can be asked for the value, and the target be fed it.
fn can_be_input(graph: &Graph, value: Value) -> bool {
    graph.label(value).is_some() && graph.ty(value).is_tensor() && graph.ty(value).shape.is_some()
}

/// The strings that the preprocessing takes and gives may be any bytes, and engines take only text. So what reads them
/// is cut off too, unless it is trained.
fn preprocessing<'a>(graph: &'a Graph, refused: FxHashSet<NodeId>, trained: &NodeSet) -> Partition<'a> {
    let before_refused = NodeSet::ancestors(graph, refused.iter().copied());
    let is_string = |value: Value| graph.ty(value).dtype == DType::String;
    let is_taken_string = |&value: &Value| {
        is_string(value) && before_refused.contains(value.node) && matches!(graph.node(value.node).op, Op::Input(_))
    };
    Partition::by_rule(
        graph,
        |id, node: &Node| refused.contains(&id) || !trained.contains(id) && node.inputs.iter().any(is_taken_string),
        |value, reader| can_be_input(graph, value) && (!is_string(value) || trained.contains(reader)),
    )
}

/// The assertions of the preprocessing, and those of the target. One stays with the target if it belongs to a layer, or
/// needs no more of the preprocessing than the outputs do.
fn divide_assertions(partition: &Partition<'_>, trained: &NodeSet) -> (Vec<NodeId>, Vec<NodeId>) {
    let graph = partition.graph();
    let crossing: FxHashSet<Value> = partition.crossing().into_iter().collect();
    let needs_more = Partition::by_rule(graph, |id, _| partition.is_first(id), |value, _| crossing.contains(&value));
    let layers: FxHashSet<_> =
        graph.nodes().filter(|(id, _)| trained.contains(*id)).map(|(_, node)| &node.origin.name).collect();
    graph.effects().partition(|&id| needs_more.is_first(id) && !layers.contains(&graph.node(id).origin.name))
}

fn cannot_cut<'a>(refused: impl IntoIterator<Item = &'a (NodeId, Error)>) -> Error {
    let problems = refused.into_iter().flat_map(|(_, problem)| problem.clone().split());
    let reworded = problems.map(|problem| match problem.kind() {
        ErrorKind::NeedsCut => problem.with_kind(ErrorKind::Conversion).with_help(phrase!(
            "{} keeps out only what comes before the trained weights; choose earlier {}",
            Setting::Cut,
            Setting::Outputs
        )),
        _ => problem,
    });
    Error::all(reworded).unwrap_or_else(|| Error::new("the model cannot be cut"))
}

impl Model {
    /// Cuts a graph that came from this model, where [`frontier`] chose.
    pub fn cut(&self, frontier: &Frontier<'_>) -> Result<Cut> {
        let whole = frontier.partition.graph();
        let crossing = frontier.partition.crossing();
        let mut symbols = FxHashMap::default();
        let mut labels = Vec::new();
        let mut ports = Vec::new();
        for (&value, name) in crossing.iter().zip(cut_names::of(whole, &crossing)) {
            let label = whole.label(value).expect("the frontier is labelled");
            let dims = whole.ty(value).dims()?.iter().map(|dim| port_size(dim, &mut symbols)).collect_vec();
            ports.push((name, Type::tensor(whole.ty(value).dtype, dims)));
            labels.push(label.clone());
        }
        let graph = frontier.partition.second_graph(&self.0.pipeline.folder, &ports)?;
        let prefix = self.0.pipeline.importer()?.prefix(&self.0.interface, &labels, &frontier.checks)?;
        let tensors = ports.into_iter().map(|(name, _)| name).zip(labels).collect();
        Ok(Cut { graph, tensors, prefix })
    }
}

/// An input's size is a number or a name, so computed ones are named, and equal ones alike.
fn port_size(dim: &Dim, symbols: &mut FxHashMap<Dim, Dim>) -> Dim {
    if dim.known().is_some() || dim.name().is_some() {
        return dim.clone();
    }
    let next = Dim::named(&format!("entries_{}", symbols.len()));
    symbols.entry(dim.clone()).or_insert(next).clone()
}
