//! The checks that a primitive makes and its ONNX operators do not. One that the types prove is left out.

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashSet;
use tfport_ir::op::{Compare, Reduce, Unary};
use tfport_ir::{Dim, Graph, Op, Value};

use tfport_tensor::DType::I32;

use super::{Site, layout};
use crate::net::{Net, Wire};

/// Inputs whose sizes share a name were proven to need equal ones, and the graph relies on that. ONNX does not.
pub fn input_sizes<'n>(net: &'n Net, graph: &Graph, inputs: &[Wire<'n>], is_fed: &dyn Fn(&str) -> bool) {
    let mut by_name: IndexMap<&str, Vec<Wire<'n>>> = IndexMap::new();
    // What the preprocessing computes agrees with itself, so one of its sizes stands for all of that name.
    let mut computed = FxHashSet::default();
    for ((input_name, value), input) in graph.inputs().iter().zip(inputs) {
        for (axis, dim) in graph.ty(*value).shape.iter().flatten().enumerate() {
            if let Some(name) = dim.name().filter(|name| is_fed(input_name) || computed.insert(*name)) {
                by_name.entry(name).or_default().push(input.shape_part(axis, axis + 1));
            }
        }
    }
    net.set_origin(&"inputs".into());
    for (name, sizes) in by_name {
        if let [first, others @ ..] = &sizes[..]
            && !others.is_empty()
        {
            let distance = (net.concat(others, 0) - *first).call("ReduceL1").set("keepdims", false).done();
            net.fail_unless_zero(distance, &format!("the sizes called `{name}` differ"));
        }
    }
}

/// An `Assert`. It mostly tests that all of a tensor is true, which needs no node of its own.
pub fn assertion(site: &Site<'_, '_>, message: &str) {
    let graph = site.scope.graph;
    let condition = site.node.inputs[0];
    let test = graph.node(condition.node);
    if matches!(test.op, Op::Reduce { reduce: Reduce::Min, .. }) {
        site.net.fail_if_any(negation(site, test.inputs[0]), message);
    } else {
        site.net.fail_if(negation(site, condition), message);
    }
}

/// A `Keep`: the sum of none of the elements waits for them all.
pub fn keep(x: Wire<'_>) {
    x.net.require_run(x.flatten().slice(0, 0, 0).cast(I32).reduce("ReduceSum", &[0], false));
}

fn negation<'n>(site: &Site<'_, 'n>, condition: Value) -> Wire<'n> {
    let node = site.scope.graph.node(condition.node);
    let operand = |index: usize| site.value(node.inputs[index]).wire();
    if node.op == Op::Unary(Unary::Not) {
        operand(0)
    } else if node.op == Op::Compare(Compare::LessEqual) && operand(0).dtype.is_integer() {
        operand(1).less(operand(0))
    } else {
        !site.value(condition).wire()
    }
}

/// Guards the operands of a primitive.
pub fn operands(site: &Site<'_, '_>) {
    match &site.node.op {
        Op::Reshape => reshape(site),
        Op::Broadcast => broadcast(site),
        Op::Random { .. } | Op::ListReserve(_) => not_negative(site, 0, "a size is negative"),
        Op::Tile | Op::OneHot(_) | Op::TopK | Op::ListResize | Op::Bincount { .. } => {
            not_negative(site, 1, "a size is negative");
        }
        Op::Pad => not_negative(site, 1, "a padding is negative"),
        Op::Range => range(site),
        Op::Concat(axis) => concat(site, *axis),
        Op::Gather { batch_dims, .. } => (0..*batch_dims).for_each(|axis| same_size(site, [0, 1], axis)),
        Op::Partition(_) | Op::SearchSorted { .. } => same_size(site, [0, 1], 0),
        Op::ScatterNd(_) => same_size(site, [1, 2], 0),
        Op::Stitch => {
            let parts = site.node.inputs.len() / 2;
            (0..parts).for_each(|part| same_size(site, [part, parts + part], 0));
        }
        Op::ArgReduce { axis, .. } if site.dims(0)[*axis].known().is_none_or(|size| size == 0) => {
            site.net.fail_if(site.wire(0).size(*axis).equals(0), "an empty axis has no extreme");
        }
        Op::Segment(_) => {
            same_size(site, [0, 1], 0);
            not_negative(site, 2, "the number of segments is negative");
        }
        Op::EmbeddingBag(_) => not_negative(site, 3, "the number of segments is negative"),
        Op::RaggedGather { ragged_rank } => (0..*ragged_rank).for_each(|level| splits(site, level, *ragged_rank)),
        Op::RaggedRange => [1, 2].into_iter().for_each(|other| same_size(site, [0, other], 0)),
        Op::RaggedToDense => {
            same_size(site, [0, 1], 0);
            [2, 3].into_iter().for_each(|size| not_negative(site, size, "a size is negative"));
        }
        Op::SparseToDense { .. } => {
            same_size(site, [0, 2], 0);
            not_negative(site, 1, "a size is negative");
        }
        Op::SparseReshape => not_negative(site, 1, "a size is negative"),
        Op::SparseFillEmptyRows => same_size(site, [0, 1], 0),
        Op::Cross(_) => (3..site.node.inputs.len()).step_by(2).for_each(|other| same_size(site, [1, other], 0)),
        // ONNX's own operators are as strict, or the translation guards what it computes on the way.
        Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Squeeze(_) | Op::GatherNd | Op::ArgReduce { .. } => {}
        Op::MatMul { .. } | Op::Dense { .. } | Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. } => {}
        Op::Forest(_) => {}
        Op::NonMaxSuppression | Op::SegmentCount | Op::Text(_) | Op::TableLookup | Op::Assert(_) => {}
        Op::ListGet | Op::ListSet { .. } | Op::ListStack | Op::ListConcat | Op::Case(_) | Op::While { .. } => {}
        // These take any operands of the right types.
        Op::Input(_) | Op::Const(_) | Op::Table(_) | Op::State(_) | Op::Keep => {}
        Op::Unary(_) | Op::Cast(_) | Op::Bitcast(_) | Op::Unsqueeze(_) | Op::Transpose(_) | Op::Slice { .. } => {}
        Op::Shape | Op::Where | Op::Unique | Op::Bucketize | Op::SegmentIds => {}
        Op::Reduce { .. } | Op::Cumulative { .. } | Op::Softmax { .. } | Op::LayerNorm { .. } | Op::Fourier { .. } => {}
        Op::Recur { .. } => {}
        Op::TableSize | Op::ListFromTensor | Op::ListLength => {}
        // These are refused.
        Op::ParseExample(_) | Op::TableInsert | Op::TableRemove | Op::Commit(_) => {}
    }
}

fn is_size(site: &Site<'_, '_>, operand: usize) -> bool {
    site.ty(operand).contents.as_ref().is_some_and(|contents| contents.iter().all(Dim::is_size))
}

fn not_negative(site: &Site<'_, '_>, operand: usize, message: &str) {
    match site.ty(operand).rank() {
        _ if is_size(site, operand) => {}
        Some(0) => site.net.fail_if(site.wire(operand).less(0), message),
        _ => site.net.fail_if_any(site.wire(operand).less(0), message),
    }
}

fn same_size(site: &Site<'_, '_>, [a, b]: [usize; 2], axis: usize) {
    if site.dims(a)[axis] != site.dims(b)[axis] {
        let differ = !site.wire(a).size(axis).equals(site.wire(b).size(axis));
        site.net.fail_if(differ, &format!("the operands differ in size on axis {axis}"));
    }
}

/// onnxruntime does not look at the shapes of the parts that have no elements.
fn concat(site: &Site<'_, '_>, joined: usize) {
    for axis in (0..site.rank(0)).filter(|&axis| axis != joined) {
        let distinct = (0..site.node.inputs.len()).unique_by(|&part| &site.dims(part)[axis]);
        distinct.skip(1).for_each(|part| same_size(site, [0, part], axis));
    }
}

/// A computed size may become a -1, in the translation or in onnxruntime's optimiser, and would then fit any count.
fn reshape(site: &Site<'_, '_>) {
    let wanted = site.ty(1).contents.as_deref();
    let has_gap = wanted.is_some_and(|wanted| wanted.contains(&Dim::Known(-1)));
    let is_constant = site.ty(1).known_contents().is_some();
    let counts = site.ty(0).shape.as_ref().map(Dim::product).zip(wanted.map(Dim::product));
    let is_open = |size: &Dim| size.known().is_none() && !size.is_size();
    if has_gap && wanted.is_some_and(|wanted| wanted.iter().any(is_open)) {
        let negatives = site.wire(1).less(0).cast(I32).reduce("ReduceSum", &[0], false);
        site.net.fail_unless_zero(negatives - 1, "a size is negative, beside the one that is -1");
    }
    if has_gap || is_constant || counts.is_some_and(|(from, to)| from == to) {
        return;
    }
    let [x, shape] = site.wires();
    let count = layout::filled_gap(x.shape(), shape).reduce("ReduceProd", &[0], false);
    let differ = !count.equals(x.shape().reduce("ReduceProd", &[0], false));
    site.net.fail_if(differ, "the new shape has another number of elements");
}

/// ONNX's `Expand` also lets a size of 1 in the shape stand for any.
fn broadcast(site: &Site<'_, '_>) {
    not_negative(site, 1, "a size is negative");
    let [x, shape] = site.wires();
    let Some((from, to)) = site.ty(0).shape.as_ref().zip(site.result().shape.as_ref()) else {
        let trailing = shape.slice(0, shape.size(0) - x.shape().size(0), i64::MAX);
        return site
            .net
            .fail_if_any(!(x.shape().equals(trailing) | x.shape().equals(1)), "the shapes do not broadcast");
    };
    let added = to.len() - from.len();
    for (axis, size) in from.iter().enumerate() {
        if *size != Dim::Known(1) && *size != to[added + axis] {
            let wanted = shape.at((added + axis) as i64);
            site.net.fail_if(!(x.size(axis).equals(wanted) | x.size(axis).equals(1)), "the shapes do not broadcast");
        }
    }
}

/// ONNX gives nothing for a range that runs the wrong way.
fn range(site: &Site<'_, '_>) {
    let [start, limit, delta] = site.wires();
    let bound = |operand: usize| site.ty(operand).contents.as_ref().map(|contents| &contents[0]);
    let is_bad = match site.known(2) {
        Some(1..) if bound(0).zip(bound(1)).is_some_and(|(start, limit)| start.is_at_most(limit)) => return,
        Some(1..) => limit.less(start),
        _ => !(delta.greater(0) & start.less_equal(limit) | delta.less(0) & limit.less_equal(start)),
    };
    site.net.fail_if(is_bad, "the range never reaches its limit");
}

/// The splits of one level of a ragged operand rise from 0 or more, and end inside the next level.
fn splits(site: &Site<'_, '_>, level: usize, ragged_rank: usize) {
    let splits = site.wire(level);
    let items = site.wire(level + 1).size(0) - i64::from(level + 1 < ragged_rank);
    let bounded = site.net.join(&[splits.like(0), splits, splits.like(items)]);
    let falls = bounded.slice(0, 1, i64::MAX).less(bounded.slice(0, 0, -1));
    site.net.fail_if_any(falls, "ragged splits must be sorted, and point into the values");
}
