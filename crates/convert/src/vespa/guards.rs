//! Vespa's expressions cannot fail, so `encode` refuses the feeds that TensorFlow rejects. It runs the nodes of the
//! original that can fail, from a graph in the package that leaves out the weights which those do not depend on.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tfport_ir::facts::ranges::{Assumptions, Ranges};
use tfport_ir::{Graph, Node, Op};
use tfport_model::{Feed, Model, Options, Result};
use tfport_source::Prefix;

use crate::Manifest;
use crate::manifest::Entry;

/// The graph of checks, as a manifest describes it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Guards {
    /// A GraphDef.
    pub graph: String,
    /// Computing this tensor runs every check.
    pub tensor: String,
    /// The original's inputs that it reads. Each entry's `tensor` is the placeholder that takes one.
    pub inputs: IndexMap<String, Entry>,
}

/// The graph of checks and its description, unless no feed can make the model fail.
pub(super) fn guards(model: &Model, file: &str) -> Result<Option<(Guards, Prefix)>> {
    let graph = model.graph()?;
    let checks = fallible_nodes(graph);
    if checks.is_empty() {
        return Ok(None);
    }
    let prefix = model.pipeline().importer()?.prefix(model.interface(), &[], &checks)?;
    let inputs = graph.inputs().iter().filter_map(|(name, value)| {
        let (_, placeholder) = prefix.placeholders.iter().find(|(key, _)| key == name)?;
        Some((name.clone(), Entry { tensor: Some(placeholder.clone()), ..Entry::of(graph.ty(*value)) }))
    });
    let tensor = prefix.checks.clone().expect("there are checks");
    Ok(Some((Guards { graph: file.into(), tensor, inputs: inputs.collect() }, prefix)))
}

/// The names of the user's nodes that some feed may fail at.
fn fallible_nodes(graph: &Graph) -> Vec<Arc<str>> {
    let ranges = Ranges::new(graph, &Assumptions::default());
    let is_safe_lookup = |node: &Node| {
        let Op::Gather { axis, batch_dims: 0 } = node.op else { return false };
        let rows = graph.ty(node.inputs[0]).shape.as_ref().and_then(|dims| dims[axis].size());
        rows.is_some_and(|rows| ranges.of(node.inputs[1]).indexes(rows))
    };
    let fallible = graph.nodes().filter(|(_, node)| can_fail(graph, node) && !is_safe_lookup(node));
    fallible.map(|(_, node)| node.origin.name.clone()).collect()
}

/// A loop converts only if it has a fixed number of turns, so its lists are as the conversion found them.
fn can_fail(graph: &Graph, node: &Node) -> bool {
    let bodies = node.op.bodies();
    if bodies.is_empty() {
        return graph.can_fail(node) && !matches!(node.op, Op::ListGet | Op::ListSet { .. } | Op::ListStack);
    }
    bodies.into_iter().any(|body| body.nodes().any(|(_, inner)| can_fail(body, inner)))
}

impl Manifest {
    /// Fails if TensorFlow would on this feed.
    pub(super) fn guard(&self, feed: &Feed) -> Result<()> {
        let Some(guards) = &self.document.guards else { return Ok(()) };
        let placeholders = || guards.inputs.values().filter_map(|entry| entry.tensor.as_ref());
        let model = self.guards.get_or_init(|| {
            self.load_graph(&guards.graph, &Options::new().inputs(placeholders()).outputs([&guards.tensor]))
        });
        // The other inputs are bound too, since their sizes may have to agree with these.
        let source = &self.document.source;
        let others = source.inputs.iter().filter(|(name, _)| !guards.inputs.contains_key(*name));
        let ports: Vec<_> = guards.inputs.iter().chain(others).map(|(name, entry)| entry.port(name)).collect();
        let tensors = feed.bind(&ports, &source.ignored)?.into_iter().flatten();
        let feed: Feed = placeholders().zip(tensors).collect();
        model.as_ref().map_err(Clone::clone)?.session().run(&feed).map(drop)
    }
}
