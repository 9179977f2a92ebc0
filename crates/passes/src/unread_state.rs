//! Drops the writes to seeds and counters that no result depends on.
//!
//! Keras steps a dropout layer's seed even when it infers, and its metrics count as it serves. Nobody can tell whether
//! such a write took place, and without it the model has no state, so that any target can take it.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tfport_ir::{Fold, Graph, Node, Op, Result, Value, Values};

use crate::trim::trim_node;

/// A seed has two or three elements. A write to anything larger is what the signature is for, and so stays.
const MOST_ELEMENTS: usize = 4;

/// `None` if every write is needed.
pub(crate) fn without_unread_state(graph: &Graph, folder: &Arc<dyn Fold>) -> Result<Option<Graph>> {
    let is_small = |value: Value| {
        let ty = graph.ty(value);
        ty.is_tensor() && ty.count().is_some_and(|count| count <= MOST_ELEMENTS)
    };
    let small_states = graph.nodes().filter_map(|(_, node)| slot_read(node).filter(|_| is_small(node.inputs[0])));
    let mut unread: FxHashSet<usize> = small_states.collect();
    // A write that must stay may read another slot, whose write must then stay too.
    while !unread.is_empty() {
        let trimmed = without_commits(graph, folder, &unread)?.rewrite(folder, &mut trim_node)?;
        let read: FxHashSet<usize> = trimmed.nodes().filter_map(|(_, node)| slot_read(node)).collect();
        if read.is_disjoint(&unread) {
            return Ok(Some(trimmed));
        }
        unread.retain(|slot| !read.contains(slot));
    }
    Ok(None)
}

fn slot_read(node: &Node) -> Option<usize> {
    if let Op::State(slot) = node.op { Some(slot) } else { None }
}

/// What only these commits needed is dropped with them, unless it can fail.
fn without_commits(graph: &Graph, folder: &Arc<dyn Fold>, slots: &FxHashSet<usize>) -> Result<Graph> {
    let is_dropped = |node: &Node| matches!(node.op, Op::Commit(slot) if slots.contains(&slot));
    let other_effects = graph.effects().filter(|&id| !is_dropped(graph.node(id)));
    let needed = graph.ancestors(graph.output_values().iter().map(|value| value.node).chain(other_effects));
    graph.rewrite(folder, &mut |builder, site| {
        if is_dropped(site.node) {
            return Ok(Some(Values::new()));
        }
        if !std::ptr::eq(site.graph, graph) || needed[site.id.index()] || !graph.can_fail(site.node) {
            return Ok(None);
        }
        let results = builder.emit_many(site.node.op.clone(), site.inputs)?;
        builder.emit_many(Op::Keep, &results[..1])?;
        Ok(Some(results))
    })
}
