//! Masks that are as wide as the batch's longest length, over rows that the caller padded.

use rustc_hash::FxHashMap;
use tfport_ir::facts::Axes;
use tfport_ir::matcher::Matcher;
use tfport_ir::op::Reduce;
use tfport_ir::{Builder, Dim, Graph, NodeId, Op, Result, Symbol, Value};

/// For each maximum over the batch that must equal the width of the caller's rows if the run is to succeed, that width.
pub(super) fn forced(graph: &Graph) -> FxHashMap<NodeId, Dim> {
    let is_maximum = |op: &Op| matches!(op, Op::Reduce { reduce: Reduce::Max, .. });
    let maxima = graph.nodes().filter(|(_, node)| is_maximum(&node.op));
    let maxima: FxHashMap<Dim, NodeId> =
        maxima.filter_map(|(id, _)| Some((graph.symbolic(Value::new(id, 0)).ok()?.as_size(), id))).collect();
    let mut widths = FxHashMap::default();
    for (_, node) in graph.nodes().filter(|(_, node)| node.op.facts().axes == Axes::Elementwise) {
        let size = |input: &Value, from_end: usize| graph.shape_of(*input).ok()?.iter().nth_back(from_end);
        for from_end in 0..node.types[0].rank().unwrap_or(0).saturating_sub(1) {
            let mut sizes = node.inputs.iter().filter_map(|input| size(input, from_end));
            let maximum = sizes.clone().find_map(|size| maxima.get(size));
            let width = sizes.find(|size| size.known() > Some(1) || stated_axis(graph, size).is_some());
            widths.extend(maximum.copied().zip(width.cloned()));
        }
    }
    widths
}

/// An input, by its number, and an axis of it after the first, that has this size.
fn stated_axis(graph: &Graph, size: &Dim) -> Option<(usize, usize)> {
    super::require(matches!(size.symbol(), Some(Symbol::Named(_))))?;
    graph.inputs().iter().enumerate().find_map(|(input, (_, value))| {
        let axis = graph.shape_of(*value).ok()?.iter().skip(1).position(|own| own == size)?;
        Some((input, axis + 1))
    })
}

/// A width as a scalar, in a copy of `graph` that has these `inputs`, if it is a number or a size of one of those.
pub(super) fn scalar(b: &mut Builder, graph: &Graph, inputs: &[Value], width: &Dim) -> Result<Option<Value>> {
    match width.known() {
        Some(known) => Ok(Some(b.int(known))),
        None => stated_axis(graph, width).map(|(input, axis)| b.size(inputs[input], axis)).transpose(),
    }
}
