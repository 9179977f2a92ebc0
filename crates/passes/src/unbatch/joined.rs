//! What is needed in order to join batches or to divide one, ragged and sparse ones too.

use std::sync::Arc;

use tfport_ir::op::{Binary, Reduce, Text};
use tfport_ir::{Dim, Fold, Graph, Node, Op, Value, Values};
use tfport_tensor::DType;

use super::inputs::BATCH;
use super::{Batching, Part, Relation};

/// Holds for requests that are each well formed, and that agree in their shared inputs and their other sizes.
pub struct Joined {
    /// How each input is divided among the examples.
    pub parts: Vec<Part>,
    /// Per output, whether it has a row for each example. The others are the same for all.
    pub has_rows: Vec<bool>,
    /// The assertions that each request must pass by itself, on the same inputs.
    pub checks: Option<Graph>,
}

impl Batching {
    /// `None` if joining could change an answer, or would gain nothing.
    pub fn joined(&self, folder: &Arc<dyn Fold>) -> Option<Joined> {
        let graph = &self.graph;
        let has_rows = |&value: &Value| match self.relation(value) {
            Relation::Shared => Some(false),
            Relation::Rows(0) => (graph.ty(value).shape.as_ref()?.first()? == &Dim::named(BATCH)).then_some(true),
            _ => None,
        };
        let has_rows: Vec<bool> = graph.output_values().iter().map(has_rows).collect::<Option<_>>()?;
        if !has_rows.contains(&true) || graph.all_nodes().into_iter().any(|node| self.forbids_joining(node)) {
            return None;
        }

        let own_checks = graph.rewrite(folder, &mut |_, site| {
            let is_covered = std::ptr::eq(site.graph, graph) && self.holds_for_each_if_for_all(site.node);
            Ok(is_covered.then(Values::new))
        });
        let checks = without_outputs(&own_checks.ok()?, folder)?;
        // Checks that need the layers would cost each request as much as its own run.
        let trained = crate::partition::trained(&checks);
        if checks.nodes().any(|(id, _)| trained.contains(id)) {
            return None;
        }
        Some(Joined { parts: self.parts.clone(), has_rows, checks: checks.has_effects().then_some(checks) })
    }

    fn forbids_joining(&self, node: &Node) -> bool {
        // Without a feature's shape, a server cannot tell whether an index would spill into the next request's rows.
        let lacks_shape =
            |input: usize| self.parts[input] == Part::Indices && !self.parts.contains(&Part::Shape(input));
        matches!(node.op, Op::Commit(_) | Op::Text(Text::Bytes(None)))
            || node.op == Op::SparseReshape && (0..self.parts.len()).any(lacks_shape)
    }

    /// Whether this is an effect that fails a joint run whenever it would fail one of the requests.
    fn holds_for_each_if_for_all(&self, node: &Node) -> bool {
        let is_divided = |value: Value| matches!(self.relation(value), Relation::Shared | Relation::Rows(_));
        if node.op == Op::Keep {
            return is_divided(node.inputs[0]);
        }
        if !matches!(node.op, Op::Assert(_)) {
            return false;
        }
        let mut conditions = vec![node.inputs[0]];
        while let Some(condition) = conditions.pop() {
            let test = self.graph.node(condition.node);
            let is_all = matches!(test.op, Op::Reduce { reduce: Reduce::Min, .. } | Op::Binary(Binary::And));
            match is_divided(condition) {
                true => {}
                false if is_all && self.graph.ty(condition).dtype == DType::Bool => conditions.extend(&test.inputs),
                false => return false,
            }
        }
        true
    }
}

/// The graph's effects alone.
fn without_outputs(graph: &Graph, folder: &Arc<dyn Fold>) -> Option<Graph> {
    let mut builder = tfport_ir::Builder::new(folder.clone());
    let inputs: Vec<_> =
        graph.inputs().iter().map(|(name, value)| builder.input(name, graph.ty(*value).clone())).collect();
    builder.inline(graph, &inputs, &mut |_, _| Ok(None)).ok()?;
    Some(builder.finish(Vec::new()))
}
