//! Primitives that move elements without looking at them.

use itertools::Itertools;
use tfport_ir::{Dim, Op};
use tfport_tensor::DType::{self, I64};
use tfport_tensor::{Constant, Tensor};

use super::{Site, channels, reduce};
use crate::net::{Net, Wire};

/// A constant that repeats one element is written out up to this size.
const SPELT_OUT: usize = 4096;

pub fn constant<'n>(net: &'n Net, constant: &Constant) -> Wire<'n> {
    match constant.uniform().filter(|_| constant.len() > SPELT_OUT) {
        Some(element) => net.constant(element).expand(net.sizes(constant.shape())),
        None => net.constant(constant.clone()),
    }
}

pub fn shape<'n>(site: &Site<'_, 'n>) -> Wire<'n> {
    let x = site.wire(0);
    match x.untransposed() {
        Some((source, permutation)) => source.shape().gather(x.net.sizes(&permutation), 0),
        None => x.shape(),
    }
}

pub fn broadcast<'n>(site: &Site<'_, 'n>) -> Wire<'n> {
    let [x, shape] = site.wires();
    if site.ty(0).rank() == Some(0) { x.expand(shape) } else { x.broadcast(shape) }
}

pub fn reshape<'n>(site: &Site<'_, 'n>) -> Wire<'n> {
    let [x, shape] = site.wires();
    // onnxruntime knows an attention mask by its two unsqueezes.
    if let (Some([batch, length]), Some([a, Dim::Known(1), Dim::Known(1), b])) =
        (site.ty(0).shape.as_deref(), site.result().shape.as_deref())
        && (batch, length) == (a, b)
    {
        return x.unsqueeze(1).unsqueeze(2);
    }
    if let Some(sizes) = fixed_shape(site.ty(0).shape.as_deref().unwrap_or_default(), site.result().shape.as_deref()) {
        return x.reshape_to(&sizes);
    }
    // ONNX cannot work out a -1 beside a 0.
    let contents = site.ty(1).contents.as_ref();
    let is_plain = contents.is_some_and(|sizes| {
        let others = || sizes.iter().filter(|size| size.known().is_none_or(|size| size <= 0));
        others().all(Dim::is_size) || others().count() == 1
    });
    x.reshape(if is_plain { shape } else { filled_gap(x.shape(), shape) })
}

/// The result's shape as a constant, which spares the nodes that would compute it.
fn fixed_shape(from: &[Dim], to: Option<&[Dim]>) -> Option<Vec<i64>> {
    let size = |(axis, dim): (usize, &Dim)| match dim.known() {
        Some(size @ 1..) => size,
        _ if from.get(axis) == Some(dim) => 0,
        _ => -1,
    };
    let sizes = to?.iter().enumerate().map(size).collect_vec();
    let open = sizes.iter().filter(|&&size| size <= 0);
    (!sizes.contains(&-1) || open.count() == 1).then_some(sizes)
}

/// `wanted` with its -1 worked out. If it has a 0, only the other sizes of both shapes count.
pub fn filled_gap<'n>(from: Wire<'n>, wanted: Wire<'n>) -> Wire<'n> {
    let product = |sizes: Wire<'n>| sizes.reduce("ReduceProd", &[0], true);
    let least = wanted.equals(0).any().cast(I64);
    wanted.unless(wanted.equals(-1), product(from.max(least)) / product(wanted.max(1)))
}

/// A 1-D convolution is a 2-D one between an unsqueeze and a squeeze, which must not end a stretch.
pub fn unsqueeze<'n>(site: &Site<'_, 'n>, axis: usize) -> Wire<'n> {
    match channels::free_first(site.wire(0)) {
        Some((x, rank)) if (1..rank).contains(&axis) => channels::to_last(x.unsqueeze(axis + 1), rank + 1),
        _ => site.wire(0).unsqueeze(axis),
    }
}

pub fn squeeze<'n>(site: &Site<'_, 'n>, axis: usize) -> Wire<'n> {
    if let Some((x, rank)) = channels::free_first(site.wire(0)).filter(|(_, rank)| (1..rank - 1).contains(&axis)) {
        return channels::to_last(x.squeeze(axis + 1), rank - 1);
    }
    // `x[:, i]` is one gather.
    let graph = site.scope.graph;
    let source = graph.node(site.node.inputs[0].node);
    if source.op == (Op::Slice { axis, step: 1 })
        && let Some([start @ (0..)]) = graph.ty(source.inputs[1]).known_contents().as_deref()
        && site.dims(0)[axis] == Dim::Known(1)
    {
        return site.value(source.inputs[0]).wire().gather(site.net.int(*start), axis);
    }
    site.wire(0).squeeze(axis)
}

pub fn slice<'n>(site: &Site<'_, 'n>, x: Wire<'n>, axis: usize, step: i64) -> Wire<'n> {
    let (start, end) = (site.wire(1), site.wire(2));
    if step == 1 {
        return x.slice(axis, start, end);
    }
    let is_tame =
        site.known(1).is_some_and(|start| start >= -1) && site.known(2).is_some_and(|end| end < i32::MAX.into());
    if step > 0 || is_tame {
        return x.stepped(axis, start, end, step);
    }
    // Going backwards, ONNX moves a start before the axis onto it, and onnxruntime reads a huge end as an open one.
    let size = x.size(axis);
    x.stepped(axis, start, end.min(size).unless(start.less(-size), 0), step)
}

/// `moved` says where each axis of the amounts is in `x`.
pub fn pad<'n>(site: &Site<'_, 'n>, x: Wire<'n>, moved: &[usize]) -> Wire<'n> {
    let axes = (0..moved.len()).sorted_by_key(|&axis| moved[axis]).collect_vec();
    let order = (0..2).flat_map(|side| axes.iter().map(move |axis| 2 * axis + side)).collect_vec();
    let amounts = match site.ty(1).known_contents() {
        Some(amounts) => site.net.ints(&order.iter().map(|&at| amounts[at]).collect_vec()),
        None => site.wire(1).flatten().gather(site.net.sizes(&order), 0),
    };
    if x.dtype != DType::String {
        return x.call("Pad").with(amounts).data(site.wire(2)).done();
    }
    // onnxruntime pads no strings, so their positions are padded.
    let positions = (x.flatten().size(0).iota() + 1).reshape(x.shape());
    site.net.join(&[site.wire(2), x]).gather(positions.call("Pad").with(amounts).done(), 0)
}

pub fn range<'n>(site: &Site<'_, 'n>) -> Wire<'n> {
    let [start, limit, delta] = site.wires();
    if start.dtype.is_integer() {
        return start.call("Range").data(limit).data(delta).done();
    }
    // onnxruntime adds up the deltas, and with them their rounding errors.
    let count = ((limit - start) / delta).apply("Ceil").cast(I64);
    start + delta * count.iota()
}

/// How far apart neighbours on each axis are in a tensor of this `shape`, whose length may be known.
pub fn strides<'n>(shape: Wire<'n>, rank: Option<usize>) -> Wire<'n> {
    let net = shape.net;
    let Some(rank) = rank else { return reduce::running_product(shape.reverse(0), 1).0.reverse(0) };
    let mut strides = vec![net.constant(Tensor::vector(vec![1i64; rank.min(1)]))];
    for axis in (1..rank).rev() {
        strides.insert(0, strides[0] * shape.at(axis as i64));
    }
    net.concat(&strides, 0)
}
