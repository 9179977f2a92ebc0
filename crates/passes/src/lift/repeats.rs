//! `tf.repeat`, from which ragged tensors get their row ids: it tiles each row to the longest count, and masks.

use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::{Binary, Compare, Reduce};
use tfport_ir::{Builder, Dim, Op, Result, Site, Value};

use crate::pattern::Attempt;

pub fn repeat(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [flat, kept] = site.operands()?;
    let [mask] = b.operands(b.unshaped(kept), &Op::Where)?;
    let [steps, column] = b.operands(b.unshaped(mask), &Op::Compare(Compare::Less))?;
    let [counts] = b.operands(column, &Op::Unsqueeze(1))?;
    let [_, longest, _] = b.operands(steps, &Op::Range)?;
    require(b.is_iota(steps) && is_largest(b, longest, counts), "the mask does not count up to the largest count")?;
    require([kept, mask, counts].iter().all(|&vector| b.ty(vector).rank() == Some(1)), "the mask is no vector")?;

    let [tiled, _] = b.operands(flat, &Op::Reshape)?;
    let [spread, _] = b.operands(tiled, &Op::Tile)?;
    let [x] = b.operands(spread, &Op::Unsqueeze(1))?;
    let dims = b.shape_of(x)?;
    let tiled_dims = [&dims[..1], std::slice::from_ref(b.symbolic(longest)?), &dims[1..]].concat();
    require(b.shape_of(tiled)? == tiled_dims, "the rows are not tiled to the largest count")?;
    require(b.shape_of(flat)?.get(1..) == dims.get(1..), "the rows change their shape")?;
    require(b.first_size(counts)?.as_size() == dims[0].as_size(), "there is not one count per row")?;

    let splits = splits_behind(b, counts).or_else(|_| splits_from(b, counts))?;
    let ids = b.emit(Op::SegmentIds, &[splits])?;
    Ok(if b.is_iota(x) { b.cast(ids, b.dtype(x))? } else { b.gather(x, ids, 0)? })
}

/// Whether `longest` is `max(0, max(counts))`.
fn is_largest(b: &Builder, longest: Value, counts: Value) -> bool {
    let largest = Op::Reduce { reduce: Reduce::Max, axes: vec![0], keep_dims: false };
    let is_pair = |zero, other| b.int_of(zero) == Some(0) && b.operands(other, &largest) == Ok([counts]);
    b.sides_of(longest, Binary::Max).is_ok_and(|[left, right]| is_pair(left, right) || is_pair(right, left))
}

/// The splits, if `counts` are their differences.
pub fn splits_behind(b: &impl Matcher, counts: Value) -> Match<Value> {
    let lengths = b.operands(counts, &Op::Broadcast).map_or(counts, |[lengths, _]| lengths);
    let [ends, starts] = b.sides_of(b.uncast(lengths), Binary::Sub)?;
    let sliced = |x: Value, bounds: [i64; 2]| -> Match<Value> {
        let [whole, from, to] = b.operands(x, &Op::Slice { axis: 0, step: 1 })?;
        require([b.int_of(from), b.int_of(to)] == bounds.map(Some), "the differences are not between neighbours")?;
        Ok(whole)
    };
    let splits = sliced(ends, [1, i64::MAX])?;
    require(sliced(starts, [0, -1])? == splits, "the starts and the ends are of different splits")?;
    let rows = b.first_size(splits)? - &Dim::Known(1);
    require(rows.as_size() == b.first_size(counts)?.as_size(), "the lengths are broadcast")?;
    Ok(splits)
}

/// A negative count repeats nothing.
fn splits_from(b: &mut Builder, counts: Value) -> Result<Value> {
    let counts = b.to_i64(counts).and_then(|counts| b.with_number(Binary::Max, counts, 0))?;
    let parts = [b.int_vector(&[0]), b.cumsum(counts, 0, false)?];
    b.concat(&parts, 0)
}
