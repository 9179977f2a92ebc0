//! Primitives that pick elements. ONNX counts a negative index from the end, where TensorFlow fails.

use itertools::Itertools;
use tfport_ir::{Dim, Graph, Op, Value};
use tfport_tensor::DType::I64;

use super::{Held, Scope, Site, translate_node};
use crate::net::Wire;

/// How far back an index is traced.
const TRACED: usize = 6;

/// An index operand, guarded unless it cannot be negative.
pub fn checked<'n>(site: &Site<'_, 'n>, operand: usize) -> Wire<'n> {
    let value = site.node.inputs[operand];
    if !site.net.checked || is_never_negative(site.scope.graph, value, TRACED) {
        return site.wire(operand);
    }
    guarded_at_input(site.scope, value).unwrap_or_else(|| site.wire(operand).guarded())
}

fn is_never_negative(graph: &Graph, value: Value, depth: usize) -> bool {
    let node = graph.node(value.node);
    let operand = |operand: usize| depth > 0 && is_never_negative(graph, node.inputs[operand], depth - 1);
    #[expect(clippy::wildcard_enum_match_arm, reason = "a guard that is not needed does no harm")]
    match &node.op {
        _ if graph.ty(value).contents.as_ref().is_some_and(|contents| contents.iter().all(Dim::is_size)) => true,
        Op::Const(constant) if constant.len() <= 1 << 16 => constant
            .load()
            .and_then(|tensor| tensor.to_i64s())
            .is_ok_and(|values| values.iter().all(|&value| value >= 0)),
        Op::Where | Op::ArgReduce { .. } | Op::SegmentIds | Op::Bucketize | Op::SearchSorted { .. } => true,
        Op::NonMaxSuppression => true,
        Op::Unique | Op::TopK => value.port() == 1,
        Op::Range => operand(0) && operand(2),
        Op::Cast(I64) => graph.ty(node.inputs[0]).dtype.is_integer() && operand(0),
        op => op.only_moves() && operand(0),
    }
}

/// Many ids are often cut from one input, which then needs only one guard.
fn guarded_at_input<'n>(scope: &Scope<'_, 'n>, value: Value) -> Option<Wire<'n>> {
    let (mut path, mut at) = (Vec::new(), value);
    while scope.graph.node(at.node).op.only_moves() && path.len() < TRACED {
        path.push(at);
        at = scope.graph.node(at.node).inputs[0];
    }
    // Inside a body, the input may be far larger than what one turn takes from it.
    if !matches!(scope.graph.node(at.node).op, Op::Input(index) if !scope.graph.inputs()[index].0.is_empty()) {
        return None;
    }
    let mut wire = scope.wire(at).guarded();
    let mut replaced = vec![(at, Held::Tensor(wire))];
    for value in path.into_iter().rev() {
        let site =
            Site { net: wire.net, scope, id: value.node, node: scope.graph.node(value.node), replaced: &replaced };
        let [Held::Tensor(moved)] = translate_node(&site)[..] else { return None };
        wire = moved;
        replaced.push((value, Held::Tensor(wire)));
    }
    Some(wire)
}

pub fn gather<'n>(site: &Site<'_, 'n>, axis: usize) -> Wire<'n> {
    let (x, index) = (site.wire(0), site.ty(1));
    let position = index.contents.as_deref().filter(|_| index.rank() == Some(0)).and_then(|only| only[0].known());
    // onnxruntime would gather a column a number at a time.
    match (position, site.ty(0).shape.as_deref()) {
        (Some(0), Some(dims)) if dims.get(axis) == Some(&Dim::Known(1)) => x.squeeze(axis),
        (Some(column), Some(&[_, Dim::Known(width)])) if axis == 1 && (0..width).contains(&column) => {
            x.flatten().stepped(0, site.net.int(column), site.net.int(i64::MAX), width)
        }
        _ => x.gather(checked(site, 1), axis),
    }
}

/// The batch axes and `axis` become one, so that a plain gather serves.
pub fn batched_gather<'n>(site: &Site<'_, 'n>, axis: usize, batch_dims: usize) -> Wire<'n> {
    let (net, rank, picked) = (site.net, site.rank(0), site.rank(1) - batch_dims);
    let (x, indices) = (site.wire(0).move_axis(rank, axis, batch_dims), site.wire(1).cast(I64));
    let (batch, size) = (x.shape().slice(0, 0, batch_dims as i64), x.size(batch_dims));
    let examples = batch.reduce("ReduceProd", &[0], false);
    let starts =
        (examples.iota() * size).reshape(batch).unsqueeze_all(&(batch_dims..batch_dims + picked).collect_vec());
    let rows = (indices + starts).spoilt(|| indices.less(0) | size.less_equal(indices));
    let gathered = x.reshape(net.join(&[examples * size, x.shape_from(batch_dims + 1)])).gather(rows, 0);
    let (first, after) = (batch_dims + picked, axis + picked);
    let order = (0..batch_dims).chain(first..after).chain(batch_dims..first).chain(after..rank + picked - 1);
    gathered.transpose(&order.collect_vec())
}

pub fn gather_nd<'n>(site: &Site<'_, 'n>) -> Wire<'n> {
    let [x, indices] = site.wires();
    if site.dims(1).last() == Some(&Dim::Known(0)) {
        return x.expand(site.net.join(&[indices.shape().slice(0, 0, -1), x.shape()]));
    }
    x.call("GatherND").with(checked(site, 1).cast(I64)).done()
}

/// The row-major position of each row of `indices` in a tensor of `shape`. One outside it fails whatever uses it.
pub fn flat_positions<'n>(indices: Wire<'n>, shape: Wire<'n>, rank: Option<usize>) -> Wire<'n> {
    let indices = indices.cast(I64);
    let positions = indices.matmul(super::layout::strides(shape, rank));
    positions.failing_if(indices.less(0) | shape.less_equal(indices))
}

pub fn coordinates<'n>(site: &Site<'_, 'n>) -> Wire<'n> {
    let of = |mask: Wire<'n>| mask.call("NonZero").gives(I64).transpose(&[1, 0]);
    if site.rank(0) == 0 { of(site.wire(0).flatten()).slice(1, 0, 0) } else { of(site.wire(0)) }
}

pub fn partition<'n>(site: &Site<'_, 'n>, count: usize) -> Vec<Wire<'n>> {
    let [x, owners] = site.wires();
    let owners = owners.failing_if(owners.less(0) | owners.greater(count as i64 - 1));
    (0..count as i64).map(|part| x.compress(owners.equals(part))).collect()
}
