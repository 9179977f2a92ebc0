//! Divides a model into the feature preprocessing that a target cannot express, and the rest.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::facts::Role;
use tfport_ir::{Builder, Dim, Graph, Label, Node, NodeId, Op, Type, Value, Values};
use tfport_source::Prefix;
use tfport_tensor::DType;

use crate::{Error, Model, Result};

/// A float constant with more elements than this is a trained weight, not a default or a threshold.
const SMALL: usize = 16;

pub struct Cut {
    /// What the target gets. Its inputs are the original's that it still needs, then the cut tensors.
    pub graph: Graph,
    /// Each input that the preprocessing computes: its name, its value in the uncut graph, and its tensor.
    pub tensors: Vec<(String, Value, Label)>,
    pub prefix: Prefix,
}

/// Where a graph is to be cut.
pub struct Frontier {
    /// The values that cross from the preprocessing to the target, in order.
    values: Vec<Value>,
    /// Per node, whether the target gets it.
    kept: Vec<bool>,
    /// The user's nodes that the preprocessing runs only so that they can fail.
    checks: Vec<Arc<str>>,
}

impl Frontier {
    /// Keeps what `roots` need, back to the nodes that are cut off.
    fn extend(&mut self, graph: &Graph, cut_off: &[bool], roots: &[Value]) {
        let mut pending = roots.to_vec();
        while let Some(value) = pending.pop() {
            if cut_off[value.node.index()] {
                self.values.push(value);
            } else if !std::mem::replace(&mut self.kept[value.node.index()], true) {
                pending.extend(&graph.node(value.node).inputs);
            }
        }
    }
}

/// Where `graph` would be cut to keep out `refused`: at the first values after them that stand for a tensor of the
/// user's. Fails with the refusals if that would cut off trained weights or state.
pub fn frontier(graph: &Graph, refused: &[(NodeId, Error)]) -> Result<Frontier> {
    let trained = graph.descendants(|_, node| is_trained(graph, node));
    let can_cross =
        |value: Value| graph.label(value).is_some() && graph.ty(value).is_tensor() && graph.ty(value).shape.is_some();
    let mut cut_off = vec![false; graph.len()];
    refused.iter().for_each(|(id, _)| cut_off[id.index()] = true);
    let before_refused = graph.ancestors(refused.iter().map(|(id, _)| *id));
    for (id, node) in graph.nodes() {
        // The strings that the preprocessing takes and gives may be any bytes, and engines take only text. So what reads
        // them is cut off too, unless it is trained.
        let may_be_bytes = |value: Value| {
            let is_taken = before_refused[value.node.index()] && matches!(graph.node(value.node).op, Op::Input(_));
            graph.ty(value).dtype == DType::String && (is_taken || cut_off[value.node.index()])
        };
        let pulls = |&input: &Value| {
            cut_off[input.node.index()] && !can_cross(input) || may_be_bytes(input) && !trained[id.index()]
        };
        cut_off[id.index()] |= node.inputs.iter().any(pulls);
    }
    let mut frontier = Frontier { values: Vec::new(), kept: vec![false; graph.len()], checks: Vec::new() };
    frontier.extend(graph, &cut_off, &graph.output_values());

    // An assertion stays with the target, unless it needs more of the preprocessing than the outputs do.
    let crossing: FxHashSet<Value> = frontier.values.iter().copied().collect();
    let mut needs_more = cut_off.clone();
    for (id, node) in graph.nodes() {
        needs_more[id.index()] |=
            node.inputs.iter().any(|input| needs_more[input.node.index()] && !crossing.contains(input));
    }
    let layers: FxHashSet<_> =
        graph.nodes().filter(|(id, _)| trained[id.index()]).map(|(_, node)| &node.origin.name).collect();
    let mut is_any_lost = false;
    for id in graph.effects() {
        let node = graph.node(id);
        if needs_more[id.index()] && !layers.contains(&node.origin.name) {
            frontier.checks.push(node.origin.name.clone());
        } else {
            is_any_lost |= cut_off[id.index()];
            frontier.kept[id.index()] = true;
            frontier.extend(graph, &cut_off, &node.inputs);
        }
    }
    frontier.values = frontier.values.into_iter().sorted().dedup().collect();

    let writes = |id: NodeId| matches!(graph.node(id).op, Op::Commit(_) | Op::TableInsert | Op::TableRemove);
    let is_stuck = |id: NodeId| trained[id.index()] || writes(id);
    let all_cross = frontier.values.iter().all(|&value| can_cross(value));
    if all_cross
        && !is_any_lost
        && !refused.iter().any(|(id, _)| is_stuck(*id))
        && frontier.values.iter().all(|value| !trained[value.node.index()])
    {
        return Ok(frontier);
    }
    let stuck = refused.iter().filter(|(id, _)| is_stuck(*id) || !refused.iter().any(|(id, _)| is_stuck(*id)));
    let reworded = stuck.map(|(_, problem)| match problem.help().is_some_and(|help| help.contains("--cut")) {
        true => problem
            .clone()
            .with_help("--cut keeps out only what comes before the trained weights; choose earlier --outputs"),
        false => problem.clone(),
    });
    Err(Error::all(reworded).unwrap_or_else(|| Error::new("the model cannot be cut")))
}

/// Whether the node is a layer, or reads trained weights.
pub fn is_trained(graph: &Graph, node: &Node) -> bool {
    let is_weight = |&input: &Value| graph.constant(input).is_some_and(|c| c.dtype().is_float() && c.len() > SMALL);
    let inner = || node.op.bodies().into_iter().any(|body| body.nodes().any(|(_, node)| is_trained(body, node)));
    if let Op::Table(table) = &node.op {
        return table.spec.value.is_float() && table.constants().any(|constant| constant.len() > SMALL);
    }
    match node.op.facts().role {
        Role::Layer => true,
        Role::Binning => false,
        Role::Arithmetic | Role::Other => node.inputs.iter().any(is_weight) || inner(),
    }
}

impl Model {
    /// Cuts `graph`, which came from this model, where [`frontier`] chose.
    pub fn cut(&self, graph: &Graph, frontier: &Frontier) -> Result<Cut> {
        let reached = &frontier.kept;
        let mut builder = Builder::new(self.0.pipeline.folder.clone());
        let (mut given, mut symbols, mut tensors) = (FxHashMap::default(), FxHashMap::default(), Vec::new());
        for (name, value) in graph.inputs().iter().filter(|(_, value)| reached[value.node.index()]) {
            builder.set_origin(graph.node(value.node).origin.clone());
            given.insert(*value, builder.input(name, Type { contents: None, ..graph.ty(*value).clone() }));
        }
        for &value in &frontier.values {
            let (label, ty) = (graph.label(value).expect("the frontier is labelled").clone(), graph.ty(value));
            let taken = |name: &String| graph.inputs().iter().chain(graph.outputs()).any(|(port, _)| port == name);
            let name = Some(label.to_string()).filter(|name| !taken(name)).unwrap_or_else(|| format!("{label}/cut"));
            let dims = ty.dims()?.iter().map(|dim| port_size(dim, &mut symbols)).collect_vec();
            builder.set_origin(graph.node(value.node).origin.clone());
            given.insert(value, builder.input(&name, Type::tensor(ty.dtype, dims)));
            tensors.push((name, value, label));
        }
        let outputs = builder.copy(graph, &given, &graph.output_values(), &mut |_, site| {
            Ok((std::ptr::eq(site.graph, graph) && !reached[site.id.index()]).then(Values::new))
        })?;
        let labels = tensors.iter().map(|(_, _, label)| label.clone()).collect_vec();
        let prefix = self.0.pipeline.importer()?.prefix(&self.0.interface, &labels, &frontier.checks)?;
        let graph = builder.finish(graph.outputs().iter().map(|(name, _)| name.clone()).zip(outputs).collect());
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
