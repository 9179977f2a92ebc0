//! Vespa's expressions cannot fail, so `encode` refuses the feeds that TensorFlow rejects. It runs the nodes of the
//! original that can fail, from a graph in the package that leaves out the weights which those do not depend on.

use std::sync::OnceLock;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashSet;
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

/// The graph of checks and its description, unless no feed can make the model fail. It leaves out the checks that need
/// one of the inputs `without`.
pub(super) fn guards(model: &Model, file: &str, without: &[&String]) -> Result<Option<(Guards, Prefix)>> {
    let graph = model.graph()?;
    let absent = graph.inputs().iter().filter(|(name, _)| without.contains(&name)).map(|(_, value)| value.node);
    let absent: FxHashSet<_> = absent.collect();
    let needs_absent = graph.descendants(|id, _| absent.contains(&id));
    // One of the user's nodes may be several of these.
    let left_out = graph.nodes().filter(|(id, node)| needs_absent[id.index()] && node.op.as_input().is_none());
    let left_out: FxHashSet<_> = left_out.map(|(_, node)| &node.origin.name).collect();
    let checks = fallible_nodes(graph).into_iter().filter(|node| !left_out.contains(&node.origin.name)).collect_vec();
    let Some(prefix) = cut_off(model, &checks)? else { return Ok(None) };
    let inputs = graph.inputs().iter().filter_map(|(name, value)| {
        let (_, placeholder) = prefix.placeholders.iter().find(|(key, _)| key == name)?;
        Some((name.clone(), Entry { tensor: Some(placeholder.clone()), ..Entry::of(graph.ty(*value)) }))
    });
    let tensor = prefix.checks.clone().expect("there are checks");
    Ok(Some((Guards { graph: file.into(), tensor, inputs: inputs.collect() }, prefix)))
}

/// A GraphDef cannot hold a node that writes a variable, nor a check that comes after one. Such a check is left to the
/// profile, if it is of an index.
fn cut_off(model: &Model, checks: &[&Node]) -> Result<Option<Prefix>> {
    let mut importer = model.pipeline().importer()?;
    let mut cut = |checks: &[&Node]| {
        let names = checks.iter().map(|node| node.origin.name.clone()).collect_vec();
        (!names.is_empty()).then(|| importer.prefix(model.interface(), &[], &names)).transpose()
    };
    if let Ok(prefix) = cut(checks) {
        return Ok(prefix);
    }
    let gives_nan =
        |node: &Node| matches!(node.op, Op::Gather { .. } | Op::GatherNd | Op::ScatterNd(_) | Op::Binary(_));
    let kept = checks.iter().copied().filter(|node| !gives_nan(node) || cut(&[node]).is_ok()).collect_vec();
    cut(&kept)
}

/// The nodes that some feed may fail at.
fn fallible_nodes(graph: &Graph) -> Vec<&Node> {
    let ranges = Ranges::new(graph, &Assumptions::default());
    let is_safe_lookup = |node: &Node| {
        let Op::Gather { axis, batch_dims: 0 } = node.op else { return false };
        let rows = graph.ty(node.inputs[0]).shape.as_ref().and_then(|dims| dims[axis].size());
        rows.is_some_and(|rows| ranges.of(node.inputs[1]).indexes(rows))
    };
    // A loop converts only if its number of turns is fixed, so its lists are as the conversion found them.
    let is_listing = |node: &Node| matches!(node.op, Op::ListGet | Op::ListSet { .. } | Op::ListStack);
    let nodes = graph.nodes().map(|(_, node)| node);
    nodes.filter(|node| graph.can_fail_apart_from(node, &is_listing) && !is_safe_lookup(node)).collect()
}

impl Manifest {
    /// Fails if TensorFlow would on this feed.
    pub(super) fn guard(&self, feed: &Feed) -> Result<()> {
        let Some(guards) = &self.document.guards else { return Ok(()) };
        let source = &self.document.source;
        self.run_guards(guards, &self.guards, feed, &source.inputs, &source.ignored)
    }

    /// Fails if TensorFlow would on these `inputs` of a query, whatever the document is.
    pub(super) fn guard_query(&self, feed: &Feed, inputs: &IndexMap<String, Entry>, unread: &[String]) -> Result<()> {
        let is_of_query = |guards: &&Guards| {
            guards.inputs.keys().all(|name| inputs.contains_key(name) || self.document.source.ignored.contains(name))
        };
        match (&self.document.vespa.query_guards, self.document.guards.as_ref().filter(is_of_query)) {
            (Some(guards), _) => self.run_guards(guards, &self.query_guards, feed, inputs, unread),
            (None, Some(guards)) => self.run_guards(guards, &self.guards, feed, inputs, unread),
            (None, None) => Ok(()),
        }
    }

    fn run_guards(
        &self,
        guards: &Guards,
        loaded: &OnceLock<Result<Model>>,
        feed: &Feed,
        inputs: &IndexMap<String, Entry>,
        unread: &[String],
    ) -> Result<()> {
        let placeholders = || guards.inputs.values().filter_map(|entry| entry.tensor.as_ref());
        let model = loaded.get_or_init(|| {
            self.load_graph(&guards.graph, &Options::new().inputs(placeholders()).outputs([&guards.tensor]))
        });
        // The other inputs are bound too, since their sizes may have to agree with these.
        let others = inputs.iter().filter(|(name, _)| !guards.inputs.contains_key(*name));
        let ports: Vec<_> = guards.inputs.iter().chain(others).map(|(name, entry)| entry.port(name)).collect();
        let tensors = placeholders().zip(feed.bind(&ports, unread)?);
        let feed: Feed = tensors.filter_map(|(placeholder, tensor)| Some((placeholder, tensor?))).collect();
        model.as_ref().map_err(Clone::clone)?.session().run(&feed).map(drop)
    }
}
