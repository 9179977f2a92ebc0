//! A classifier reads one position of a sequence: BERT's first, or a recommender's last. The layers just before that treat
//! each position alone, so they need only be computed for that one.
//!
//! A transformer's sizes are seldom provably equal. So the full sizes of those layers are still worked out, for whoever
//! reads them, and checked as they would have been.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::matcher::Matcher;
use tfport_ir::op::Binary;
use tfport_ir::{Builder, Fold, Graph, Node, NodeId, Op, Result, Site, Value, Values};

use super::shapes::Broadcasting;
use crate::pattern::report;

/// The nodes of which only one position is ever read.
struct Layers {
    /// The `Gather` that reads it.
    reader: NodeId,
    /// How many axes follow that of the positions. Broadcasting keeps this the same throughout.
    inner_axes: usize,
    /// In the graph's order.
    nodes: Vec<NodeId>,
}

/// The operands that a node reads place by place on all axes but the last, if it is such a node.
fn streamed(node: &Node) -> Option<&[Value]> {
    if !node.types.first()?.dtype.is_float() {
        None
    } else if matches!(node.op, Op::Dense { .. } | Op::LayerNorm { .. } | Op::Unary(_)) {
        Some(&node.inputs[..1])
    } else {
        matches!(node.op, Op::Binary(_)).then_some(&node.inputs[..])
    }
}

impl Layers {
    /// `None` unless there is a product among them, which is what makes this worth while.
    fn before(graph: &Graph, reader: NodeId) -> Option<Self> {
        let Node { op: Op::Gather { axis, batch_dims: 0 }, inputs, .. } = graph.node(reader) else { return None };
        let inner_axes = graph.ty(inputs[0]).rank()?.checked_sub(axis + 1).filter(|&count| count > 0)?;
        if graph.ty(inputs[1]).rank() != Some(0) {
            return None;
        }
        // Later nodes are decided first, since a node belongs only if all its users do.
        let mut pending = std::collections::BTreeSet::from([inputs[0].node]);
        let mut nodes: Vec<NodeId> = Vec::new();
        while let Some(id) = pending.pop_last() {
            let node = graph.node(id);
            let Some(operands) = streamed(node) else { continue };
            let reads_one_position = |user: NodeId| {
                let is_weight = || graph.node(user).inputs[1..].iter().any(|input| input.node == id);
                let streams_it = || matches!(graph.node(user).op, Op::Binary(_)) || !is_weight();
                user == reader || graph.node(user).op == Op::Shape || nodes.contains(&user) && streams_it()
            };
            let has_positions = node.types[0].rank().is_some_and(|rank| rank > inner_axes);
            if has_positions && !graph.is_output(id) && graph.users(id).all(reads_one_position) {
                nodes.push(id);
                pending.extend(operands.iter().map(|operand| operand.node));
            }
        }
        nodes.reverse();
        let has_product = nodes.iter().any(|&id| matches!(graph.node(id).op, Op::Dense { .. }));
        has_product.then_some(Self { reader, inner_axes, nodes })
    }
}

/// What a node of some [`Layers`] has in the new graph.
struct Rebuilt {
    operands: Values,
    /// With all positions.
    shape: Value,
}

/// Computes layers only for the position that is read of them.
pub fn keep_one_position(graph: Graph, folder: &Arc<dyn Fold>) -> Result<Graph> {
    let found = graph.nodes().filter_map(|(id, _)| Layers::before(&graph, id)).collect_vec();
    if found.is_empty() {
        return Ok(graph);
    }
    let mut rebuilt: FxHashMap<NodeId, Rebuilt> = FxHashMap::default();
    graph.rewrite(folder, &mut |b, site| {
        if !std::ptr::eq(site.graph, &graph) {
            return Ok(None);
        }
        let replacement = if found.iter().any(|layers| layers.nodes.contains(&site.id)) {
            let shape = full_shape(b, site, &rebuilt)?;
            rebuilt.insert(site.id, Rebuilt { operands: Values::from_slice(site.inputs), shape });
            None
        } else if let Some(layers) = found.iter().find(|layers| layers.reader == site.id) {
            report("one_position", &site.node.origin, b, Ok(()));
            Some(read(b, site, layers, &rebuilt)?)
        } else if site.node.op == Op::Shape {
            rebuilt.get(&site.node.inputs[0].node).map(|node| node.shape)
        } else {
            None
        };
        Ok(replacement.map(|value| Values::from_slice(&[value])))
    })
}

/// The shape of a node's result, from those of its operands.
fn full_shape(b: &mut Builder, site: &Site<'_>, rebuilt: &FxHashMap<NodeId, Rebuilt>) -> Result<Value> {
    let shape_of = |b: &mut Builder, operand: usize| match rebuilt.get(&site.node.inputs[operand].node) {
        Some(node) => Ok(node.shape),
        None => b.shape(site.inputs[operand]),
    };
    let first = shape_of(b, 0)?;
    if matches!(site.node.op, Op::Dense { .. }) {
        let outer = b.slice_at(first, 0, 0, -1)?;
        let width = b.size(site.inputs[1], 1)?;
        return b.shape_from(&[outer, width]);
    }
    if !matches!(site.node.op, Op::Binary(_)) {
        return Ok(first);
    }
    let second = shape_of(b, 1)?;
    let both = Broadcasting::of(b, first, second)?;
    if site.graph.can_fail(site.node) {
        both.check(b)?;
    }
    Ok(both.sizes)
}

/// What the reader at `site` gives.
fn read(b: &mut Builder, site: &Site<'_>, layers: &Layers, rebuilt: &FxHashMap<NodeId, Rebuilt>) -> Result<Value> {
    let last = site.node.inputs[0].node;
    let axis = b.rank(site.inputs[0])? - 1 - layers.inner_axes;
    let position = b.to_i64(site.inputs[1])?;
    let length = b.element(rebuilt[&last].shape, axis)?;
    let zero = b.int(0);
    let bounds = [b.less_equal(zero, position)?, b.less(position, length)?];
    let is_inside = b.and(bounds[0], bounds[1])?;
    // A position outside the axis is outside what is left of it too, so it fails wherever it did.
    let index = b.select(is_inside, zero, position)?;

    let mut narrowed: FxHashMap<NodeId, Value> = FxHashMap::default();
    for id in &layers.nodes {
        let node = site.graph.node(*id);
        b.set_origin(node.origin.clone());
        let mut operands = rebuilt[id].operands.clone();
        for (operand, old) in operands.iter_mut().zip(streamed(node).expect("it is one of the layers")) {
            *operand = match narrowed.get(&old.node) {
                Some(&value) => value,
                None => at_position(b, *operand, layers.inner_axes, position)?,
            };
        }
        narrowed.insert(*id, b.emit(node.op.clone(), &operands)?);
    }
    b.set_origin(site.node.origin.clone());
    b.gather(narrowed[&last], index, axis)
}

/// The part of `x` at the nearest position that it has, if any. A single one stands for all, as it does in broadcasting.
fn at_position(b: &mut Builder, x: Value, inner_axes: usize, position: Value) -> Result<Value> {
    let Some(axis) = b.rank(x)?.checked_sub(inner_axes + 1) else { return Ok(x) };
    if b.shape_of(x).is_ok_and(|sizes| sizes[axis].known() == Some(1)) {
        return Ok(x);
    }
    let last = b.size(x, axis).and_then(|size| b.with_number(Binary::Sub, size, 1))?;
    let start = b.min(position, last).and_then(|start| b.with_number(Binary::Max, start, 0))?;
    let end = b.with_number(Binary::Add, start, 1)?;
    b.slice(x, axis, start, end)
}
