//! Divides a model into the feature preprocessing that a target cannot express, and the rest.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::{Builder, Dim, Graph, Label, Node, NodeId, Op, Type, Value, Values};
use tfport_parser::Prefix;

use crate::{Error, Model, Result};

/// A float constant with more elements than this is a trained weight, not a default or a threshold.
const SMALL: usize = 16;

pub(crate) struct Cut {
    /// What the target gets. Its inputs are the original's that it still needs, then the cut tensors.
    pub graph: Graph,
    /// Each input that the preprocessing computes: its name, its value in the uncut graph, and its tensor.
    pub tensors: Vec<(String, Value, Label)>,
    pub prefix: Prefix,
}

/// The values at which `graph` would be cut to keep out `refused`: the first after them that stand for a tensor of the
/// user's. Fails with the refusals if that would cut off trained weights or state.
pub(crate) fn frontier(graph: &Graph, refused: &[(NodeId, Error)]) -> Result<Vec<Value>> {
    let can_cross =
        |value: Value| graph.label(value).is_some() && graph.ty(value).is_tensor() && graph.ty(value).shape.is_some();
    let mut cut_off = vec![false; graph.len()];
    refused.iter().for_each(|(id, _)| cut_off[id.index()] = true);
    for (id, node) in graph.nodes() {
        cut_off[id.index()] |= node.inputs.iter().any(|&input| cut_off[input.node.index()] && !can_cross(input));
    }
    let (mut needed, mut frontier) = (vec![false; graph.len()], Vec::new());
    let mut need = |value: Value, needed: &mut [bool]| match cut_off[value.node.index()] {
        true => frontier.push(value),
        false => needed[value.node.index()] = true,
    };
    graph.output_values().into_iter().for_each(|value| need(value, &mut needed));
    for (id, node) in graph.nodes().rev() {
        if needed[id.index()] {
            node.inputs.iter().for_each(|&input| need(input, &mut needed));
        }
    }
    let frontier = frontier.into_iter().sorted().dedup().collect_vec();
    let before = graph.ancestors(frontier.iter().map(|value| value.node));
    let trained = graph.descendants(|_, node| is_trained(graph, node));
    let is_stuck = |id: NodeId| {
        trained[id.index()] || matches!(graph.node(id).op, Op::Commit(_) | Op::TableInsert | Op::TableRemove)
    };
    let all_cross = frontier.iter().all(|&value| can_cross(value) && !trained[value.node.index()]);
    if all_cross && !refused.iter().any(|(id, _)| is_stuck(*id) && (before[id.index()] || graph.has_effects())) {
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
pub(crate) fn is_trained(graph: &Graph, node: &Node) -> bool {
    let is_weight = |&input: &Value| graph.constant(input).is_some_and(|c| c.dtype().is_float() && c.len() > SMALL);
    let inner = || node.op.bodies().into_iter().any(|body| body.nodes().any(|(_, node)| is_trained(body, node)));
    match &node.op {
        Op::Bucketize => false,
        Op::MatMul { .. } | Op::Dense { .. } | Op::Conv { .. } | Op::ConvTranspose { .. } | Op::EmbeddingBag(_) => true,
        Op::Table(table) => table.spec.value.is_float() && table.constants().any(|constant| constant.len() > SMALL),
        _ => node.inputs.iter().any(is_weight) || inner(),
    }
}

impl Model {
    /// Cuts `graph`, which came from this model, at the values that [`frontier`] chose.
    pub(crate) fn cut(&self, graph: &Graph, frontier: &[Value]) -> Result<Cut> {
        let mut reached = vec![false; graph.len()];
        let mut pending = graph.output_values();
        while let Some(value) = pending.pop() {
            if frontier.binary_search(&value).is_err() && !std::mem::replace(&mut reached[value.node.index()], true) {
                pending.extend(&graph.node(value.node).inputs);
            }
        }
        let mut builder = Builder::new(self.0.pipeline.folder.clone());
        let (mut given, mut symbols, mut tensors) = (FxHashMap::default(), FxHashMap::default(), Vec::new());
        for (name, value) in graph.inputs().iter().filter(|(_, value)| reached[value.node.index()]) {
            builder.set_origin(graph.node(value.node).origin.clone());
            given.insert(*value, builder.input(name, Type { contents: None, ..graph.ty(*value).clone() }));
        }
        for &value in frontier {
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
        let prefix = self.0.pipeline.importer()?.prefix(&self.0.interface, &labels)?;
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
