//! `tf.repeat`, from which ragged tensors get their row ids: it tiles each row to the longest count, and masks.

use tfport_ir::op::{Binary, Compare, Reduce};
use tfport_ir::{Builder, Dim, Op, Result, Value};

use super::pattern::{binary, first_size, int, is_iota, operands, require, symbolic, uncast, unshaped};

pub fn repeat(b: &mut Builder, flat: Value, kept: Value) -> Option<Result<Value>> {
    let [mask] = operands(b, unshaped(b, kept), &Op::Where)?;
    let [steps, column] = operands(b, unshaped(b, mask), &Op::Compare(Compare::Less))?;
    let [counts] = operands(b, column, &Op::Unsqueeze(1))?;
    let [_, longest, _] = operands(b, steps, &Op::Range)?;
    require(is_iota(b, steps) && is_largest(b, longest, counts))?;
    require([kept, mask, counts].iter().all(|&vector| b.ty(vector).rank() == Some(1)))?;

    let [tiled, _] = operands(b, flat, &Op::Reshape)?;
    let [spread, _] = operands(b, tiled, &Op::Tile)?;
    let [x] = operands(b, spread, &Op::Unsqueeze(1))?;
    let (dims, width) = (b.ty(x).shape.as_ref()?, symbolic(b, longest)?);
    require(*b.ty(tiled).shape.as_ref()? == [&dims[..1], std::slice::from_ref(width), &dims[1..]].concat())?;
    require(
        b.ty(flat).shape.as_ref()?.get(1..) == dims.get(1..) && first_size(b, counts)?.as_size() == dims[0].as_size(),
    )?;

    let known_splits = splits_behind(b, counts);
    let mut build = || {
        let splits = known_splits.map_or_else(|| splits_from(b, counts), Ok)?;
        let ids = b.emit(Op::SegmentIds, &[splits])?;
        if is_iota(b, x) { b.cast(ids, b.dtype(x)) } else { b.gather(x, ids, 0) }
    };
    Some(build())
}

/// Whether `longest` is `max(0, max(counts))`.
fn is_largest(b: &Builder, longest: Value, counts: Value) -> bool {
    let largest = Op::Reduce { reduce: Reduce::Max, axes: vec![0], keep_dims: false };
    let is_pair = |zero, other| int(b, zero) == Some(0) && operands(b, other, &largest) == Some([counts]);
    binary(b, longest, Binary::Max).is_some_and(|[left, right]| is_pair(left, right) || is_pair(right, left))
}

/// The splits, if `counts` are their differences.
pub fn splits_behind(b: &Builder, counts: Value) -> Option<Value> {
    let lengths = operands(b, counts, &Op::Broadcast).map_or(counts, |[lengths, _]| lengths);
    let [ends, starts] = binary(b, uncast(b, lengths), Binary::Sub)?;
    let slice = |x| operands(b, x, &Op::Slice { axis: 0, step: 1 }).map(|[x, from, to]| (x, int(b, from), int(b, to)));
    let (splits, ..) = slice(ends)?;
    require(slice(ends)? == (splits, Some(1), Some(i64::MAX)) && slice(starts)? == (splits, Some(0), Some(-1)))?;
    ((first_size(b, splits)? - &Dim::Known(1)).as_size() == first_size(b, counts)?.as_size()).then_some(splits)
}

/// A negative count repeats nothing.
fn splits_from(b: &mut Builder, counts: Value) -> Result<Value> {
    let counts = b.to_i64(counts).and_then(|counts| b.with_number(Binary::Max, counts, 0))?;
    let parts = [b.int_vector(&[0]), b.cumsum(counts, 0, false)?];
    b.concat(&parts, 0)
}
