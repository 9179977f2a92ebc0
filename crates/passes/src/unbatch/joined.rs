//! What is needed in order to join batches or to divide one, ragged and sparse ones too.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tfport_ir::matcher::Matcher;
use tfport_ir::op::{Binary, Compare, Reduce, Text};
use tfport_ir::{Builder, Composites, Dim, Fold, Graph, Node, NodeId, Op, Result, Site, Value, Values};
use tfport_tensor::DType;

use super::inputs::BATCH;
use super::{Batching, Part, Relation};
use crate::pattern::filled_behind;

/// Holds for requests that are each well formed, and that agree in their shared inputs and their other sizes.
pub struct Joined {
    /// How each input is divided among the examples.
    pub parts: Vec<Part>,
    /// Per output, whether it has a row for each example. The others are the same for all.
    pub has_rows: Vec<bool>,
    /// The assertions on a batch as a whole, such as on its size. Each request must pass them as it was sent.
    pub checks: Option<Graph>,
}

impl Joined {
    /// For a lifted graph. `None` if joining could change an answer, or would gain nothing.
    pub fn of(graph: &Graph, stated: &Composites, folder: &Arc<dyn Fold>) -> Option<Self> {
        let batching = Batching::of(graph, stated, folder).ok()?;
        let has_rows = batching.outputs_with_rows()?;
        let graph = &graph.rewrite(folder, &mut count_of_filled_rows).ok()?;
        let by_example = checks_by_example(graph, stated, batching.parts(), folder).unwrap_or_default();
        let others = graph.rewrite(folder, &mut |_, site| {
            Ok((std::ptr::eq(site.graph, graph) && by_example.contains(&site.id)).then(Values::new))
        });
        let checks = with_outputs(&others.ok()?, &[], folder)?;
        // Checks that need the layers would cost each request as much as its own run.
        let trained = crate::partition::trained(&checks);
        if checks.nodes().any(|(id, _)| trained.contains(id)) {
            return None;
        }
        Some(Self { parts: batching.parts, has_rows, checks: checks.has_effects().then_some(checks) })
    }

    /// Whether a server that knows nothing of the model may put requests end to end on the first axis of every input,
    /// and cut every output there.
    pub fn is_plain(&self) -> bool {
        self.checks.is_none()
            && self.parts.iter().all(|part| *part == Part::Examples)
            && !self.has_rows.contains(&false)
    }
}

impl Batching {
    /// [`Joined::has_rows`], unless the answers forbid joining.
    fn outputs_with_rows(&self) -> Option<Vec<bool>> {
        let graph = &self.graph;
        let has_rows = |(axis, &value): (Option<usize>, &Value)| match axis {
            None => Some(false),
            Some(0) => (graph.ty(value).shape.as_ref()?.first()? == &Dim::named(BATCH)).then_some(true),
            Some(_) => None,
        };
        let axes = self.output_axes().ok()?;
        let has_rows: Vec<bool> = axes.into_iter().zip(&graph.output_values()).map(has_rows).collect::<Option<_>>()?;
        let is_forbidden = self.needs_entries()
            || self.has_loose_ranks
            || graph.all_nodes().into_iter().any(|node| self.forbids_joining(node));
        (has_rows.contains(&true) && !is_forbidden).then_some(has_rows)
    }

    fn forbids_joining(&self, node: &Node) -> bool {
        // Without a feature's shape, a server cannot tell whether an index would spill into the next request's rows.
        let lacks_shape =
            |input: usize| self.parts[input] == Part::Indices && !self.parts.contains(&Part::Shape(input));
        // `Bytes` needs strings of one length, so two requests that each succeed could fail together.
        matches!(node.op, Op::Commit(_) | Op::Text(Text::Bytes(None)))
            || node.op == Op::SparseReshape && (0..self.parts.len()).any(lacks_shape)
    }
}

/// Once empty rows are filled, the entries reach the last row. Saying so settles a check that every safe lookup has.
fn count_of_filled_rows(b: &mut Builder, site: &Site<'_>) -> Result<Option<Values>> {
    let rows = site.inputs.first().filter(|_| site.node.op == Op::SegmentCount);
    let filled = rows.and_then(|&rows| filled_behind(b, rows).ok());
    filled.map(|indices| b.size(indices.sibling(2), 0).map(|count| Values::from_slice(&[count]))).transpose()
}

/// The effects that fail a batch just if they would fail one of its examples. The analysis leaves effects out, so it is
/// run again with what they look at as its outputs.
fn checks_by_example(
    graph: &Graph,
    stated: &Composites,
    parts: &[Part],
    folder: &Arc<dyn Fold>,
) -> Option<FxHashSet<NodeId>> {
    let looked_at = |(id, node): (NodeId, &Node)| {
        let is_check = node.op == Op::Keep || matches!(node.op, Op::Assert(_));
        is_check.then(|| (id, if node.op == Op::Keep { vec![node.inputs[0]] } else { tested(graph, node.inputs[0]) }))
    };
    let checks: Vec<_> = graph.nodes().filter_map(looked_at).collect();
    let values: Vec<_> = checks.iter().flat_map(|(_, values)| values).copied().collect();
    if values.is_empty() {
        return None;
    }
    let probe = Batching::of(&with_outputs(graph, &values, folder)?, stated, folder).ok()?;
    let is_divided = |value: Value| {
        let is_padded = probe.graph.ty(value).shape.iter().flatten().any(|dim| probe.sizes.is_padded(dim));
        matches!(probe.relation(value), Relation::Shared | Relation::Rows(_)) && !is_padded
    };
    let mut verdicts = probe.graph.output_values().into_iter().map(is_divided);
    let by_example = checks.iter().filter(|(_, own)| verdicts.by_ref().take(own.len()).filter(|is| !is).count() == 0);
    (probe.parts == parts && !probe.needs_entries()).then(|| by_example.map(|(id, _)| *id).collect())
}

/// The values whose elements `condition` tests one by one. It holds if they all pass.
fn tested(graph: &Graph, condition: Value) -> Vec<Value> {
    let reduced = |value: Value, wanted: Reduce| {
        let node = graph.producer(value);
        let is_whole = graph.ty(value).rank() == Some(0);
        (is_whole && matches!(node.op, Op::Reduce { reduce, .. } if reduce == wanted)).then(|| node.inputs[0])
    };
    let mut found = Vec::new();
    let mut conditions = vec![condition];
    let mut seen = FxHashSet::default();
    while let Some(condition) = conditions.pop() {
        let test = graph.producer(condition);
        let is_all = matches!(test.op, Op::Reduce { reduce: Reduce::Min, .. } | Op::Binary(Binary::And));
        let is_scalar = |value: Value| graph.constant(value).is_some() && graph.ty(value).rank() == Some(0);
        match test.inputs[..] {
            _ if is_all && graph.ty(condition).dtype == DType::Bool => {
                conditions.extend(test.inputs.iter().filter(|&&part| seen.insert(part)));
            }
            // A bound on the largest or the smallest element is one on each.
            [low, high] if matches!(test.op, Op::Compare(Compare::Less | Compare::LessEqual)) => {
                let below = reduced(low, Reduce::Max).filter(|_| is_scalar(high));
                let above = reduced(high, Reduce::Min).filter(|_| is_scalar(low));
                found.push(below.or(above).unwrap_or(condition));
            }
            _ => found.push(condition),
        }
    }
    found
}

/// The graph's effects, with `wanted` in place of its outputs.
fn with_outputs(graph: &Graph, wanted: &[Value], folder: &Arc<dyn Fold>) -> Option<Graph> {
    let mut builder = Builder::new(folder.clone());
    let input = |(name, value): &(String, Value)| (*value, builder.input(name, graph.ty(*value).clone()));
    let given = graph.inputs().iter().map(input).collect();
    let outputs = builder.copy(graph, &given, wanted, &mut |_, _| Ok(None)).ok()?;
    Some(builder.finish(outputs.into_iter().enumerate().map(|(number, value)| (number.to_string(), value)).collect()))
}
