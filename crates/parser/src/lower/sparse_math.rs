//! Arithmetic on sparse tensors.

use itertools::Itertools;
use tfport_ir::op::{Binary, Combiner, Reduce, Unary};
use tfport_ir::{Builder, Op, Result, Value, ensure};
use tfport_tensor::DType;

use super::checks::{require, require_at_most, require_below, require_equal, require_not_negative};
use super::components::{Sparse, occurrences, sorted_distinct};
use super::sparse::sparse_input;
use super::{Lowering, Ops, Outputs, axis};

pub(super) const OPS: Ops = &[
    ("SparseTensorDenseMatMul", matmul),
    ("SparseReduceSum SparseReduceSumSparse", |cx| reduce(cx, Reduce::Sum)),
    ("SparseReduceMax SparseReduceMaxSparse", |cx| reduce(cx, Reduce::Max)),
    ("SparseAdd", add),
    ("SparseSparseMaximum", |cx| Ok(combine(cx, Binary::Max)?.0.parts()[..2].to_vec().into())),
    ("SparseSparseMinimum", |cx| Ok(combine(cx, Binary::Min)?.0.parts()[..2].to_vec().into())),
    ("SparseTensorDenseAdd", add_to_dense),
    ("SparseDenseCwiseAdd", |cx| with_dense(cx, Binary::Add)),
    ("SparseDenseCwiseMul", |cx| with_dense(cx, Binary::Mul)),
    ("SparseDenseCwiseDiv", |cx| with_dense(cx, Binary::Div)),
    ("SparseSoftmax", softmax),
];

/// Each row of the result is a bag of the dense matrix's rows.
fn matmul(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (a, dense, inner) = (sparse_input(cx, 0)?, cx.input(3)?, usize::from(!cx.attr_or("adjoint_a", false)?));
    let mut dense = cx.with_rank(dense, 2)?;
    if cx.attr_or("adjoint_b", false)? {
        dense = cx.transpose(dense, &[1, 0])?;
    }
    let (depth, height) = (cx.element(a.shape, inner)?, cx.size(dense, 0)?);
    require_equal(cx, depth, height, "the sparse matrix must have as many columns as the dense one has rows")?;
    let (ids, rows, count) = (a.column(cx, inner)?, a.column(cx, 1 - inner)?, cx.element(a.shape, 1 - inner)?);
    require_not_negative(cx, rows, "a sparse index is out of bounds")?;
    if cx.dtype(dense).is_float() {
        return Ok(cx.emit(Op::EmbeddingBag(Combiner::Sum), &[dense, ids, rows, count, a.values])?.into());
    }
    let (picked, weights) = (cx.gather(dense, ids, 0)?, cx.unsqueeze(a.values, 1)?);
    let terms = cx.mul(picked, weights)?;
    Ok(cx.emit(Op::Segment(Reduce::Sum), &[terms, rows, count])?.into())
}

/// The distinct coordinates of `x` on `axes` as rising keys, each entry's group among them, and their number.
fn groups(b: &mut Builder, x: Sparse, axes: impl IntoIterator<Item = usize>) -> Result<[Value; 3]> {
    x.assert_addressable(b)?;
    let [distinct, groups] = x.keys(b, axes).and_then(|keys| sorted_distinct(b, keys))?;
    Ok([distinct, groups, b.size(distinct, 0)?])
}

/// Only the entries take part, so a maximum may be negative; a group without any gives 0.
fn reduce(cx: &mut Lowering<'_>, reduce: Reduce) -> Result<Outputs> {
    let (x, named, keep_dims) = (sparse_input(cx, 0)?, cx.input(3)?, cx.attr_or("keep_dims", false)?);
    let (sizes, one) = (x.sizes(cx)?, cx.int(1));
    let reduced: Vec<_> =
        cx.known_ints(named, "list of axes")?.into_iter().map(|named| axis(named, sizes.len())).try_collect()?;
    let kept = (0..sizes.len()).filter(|axis| !reduced.contains(axis));
    let size = |(axis, size)| if reduced.contains(&axis) { keep_dims.then_some(one) } else { Some(size) };
    let sizes = sizes.into_iter().enumerate().filter_map(size).collect_vec();
    // A dense sum needs no groups, which would tie the examples of a batch together.
    let [keys, values] = if cx.op() == "SparseReduceSum" {
        x.assert_addressable(cx)?;
        [x.keys(cx, kept)?, x.values]
    } else {
        let [keys, groups, count] = groups(cx, x, kept)?;
        [keys, reduce_groups(cx, reduce, [x.values, groups, count])?]
    };
    if cx.op().ends_with("Sparse") {
        return Ok(Sparse::from_keys(cx, keys, values, &sizes)?.parts().into());
    }
    let shape = cx.shape_from(&sizes)?;
    let total = cx.reduce(Reduce::Prod, shape, &[0], false)?;
    let flat = cx.emit(Op::Segment(Reduce::Sum), &[values, keys, total])?;
    Ok(cx.reshape(flat, shape)?.into())
}

/// A segment's maximum starts from the lowest finite number, where that of a sparse tensor can be minus infinity.
fn reduce_groups(b: &mut Builder, reduce: Reduce, [values, groups, count]: [Value; 3]) -> Result<Value> {
    let reduced = b.emit(Op::Segment(reduce), &[values, groups, count])?;
    if reduce != Reduce::Max || !b.dtype(values).is_float() {
        return Ok(reduced);
    }
    let bottom = b.scalar_like(values, f64::NEG_INFINITY)?;
    let is_above = b.equal(values, bottom).and_then(|same| b.not(same)).and_then(|above| b.cast(above, DType::I64))?;
    let above = b.emit(Op::Segment(Reduce::Sum), &[is_above, groups, count])?;
    let has_some = b.cast(above, DType::Bool)?;
    b.select(has_some, reduced, bottom)
}

/// Applies `binary` wherever either of two sparse operands has an entry, and says where both have one.
fn combine(cx: &mut Lowering<'_>, binary: Binary) -> Result<(Sparse, Value)> {
    let (a, b) = (sparse_input(cx, 0)?, sparse_input(cx, 3)?);
    require_equal(cx, a.shape, b.shape, "the shapes of the sparse tensors differ")?;
    let (both, sizes) = (Sparse { indices: cx.concat(&[a.indices, b.indices], 0)?, ..a }, a.sizes(cx)?);
    let [keys, groups, count] = groups(cx, both, 0..sizes.len())?;
    let (zero, middle, end) = (cx.int(0), cx.size(a.values, 0)?, cx.int(i64::MAX));
    let mut spread = |values, start, end| {
        let own = cx.slice(groups, 0, start, end)?;
        cx.emit(Op::Segment(Reduce::Sum), &[values, own, count])
    };
    let (left, right) = (spread(a.values, zero, middle)?, spread(b.values, middle, end)?);
    let (values, entries, one) = (cx.binary(binary, left, right)?, occurrences(cx, groups, count)?, cx.int(1));
    Ok((Sparse::from_keys(cx, keys, values, &sizes)?, cx.less(one, entries)?))
}

/// The threshold drops only small sums, not the small entries of one operand alone.
fn add(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ((sum, summed), threshold) = (combine(cx, Binary::Add)?, cx.input(6)?);
    let magnitude = cx.unary(Unary::Abs, sum.values)?;
    let (large, alone) = (cx.less_equal(threshold, magnitude)?, cx.not(summed)?);
    let kept = cx.or(large, alone)?;
    Ok(sum.filter(cx, kept)?.parts().into())
}

fn add_to_dense(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (x, dense) = (sparse_input(cx, 0)?, cx.input(3)?);
    let dense = x.rank(cx).and_then(|rank| cx.with_rank(dense, rank))?;
    cx.shape(dense)
        .and_then(|shape| require_equal(cx, shape, x.shape, "the shapes of the sparse and the dense tensor differ"))?;
    Ok(cx.emit(Op::ScatterNd(Some(Reduce::Sum)), &[dense, x.indices, x.values])?.into())
}

/// The dense operand broadcasts, without being spelled out in the sparse one's shape.
fn with_dense(cx: &mut Lowering<'_>, binary: Binary) -> Result<Outputs> {
    let (x, dense) = (sparse_input(cx, 0)?, cx.input(3)?);
    let (rank, dense_rank) = (x.rank(cx)?, cx.rank(dense)?);
    ensure!(dense_rank <= rank, "{} does not broadcast to a sparse tensor of rank {rank}", cx.ty(dense));
    let (shape, one, zero) = (cx.shape(dense)?, cx.int(1), cx.int(0));
    let (repeats, trailing) =
        (cx.equal(shape, one)?, cx.slice_at(x.indices, 1, (rank - dense_rank) as i64, rank as i64)?);
    let covered = cx.slice_at(x.shape, 0, (rank - dense_rank) as i64, rank as i64)?;
    // The sparse tensor is never stretched, so it has at least the sizes of the dense one.
    require_at_most(cx, shape, covered, "the dense tensor is larger than the sparse one")?;
    let fits = cx.equal(shape, covered).and_then(|same| cx.or(same, repeats))?;
    require(cx, fits, "the dense tensor does not broadcast to the sparse one's shape")?;
    require_below(cx, x.indices, x.shape, "a sparse index is out of bounds")?;
    let indices = cx.select(repeats, zero, trailing)?;
    let other = if dense_rank == 0 { dense } else { cx.emit(Op::GatherNd, &[dense, indices])? };
    if binary == Binary::Div {
        let divisors = cx.broadcast_like(other, x.values)?;
        let is_zero = cx.scalar_like(dense, 0).and_then(|zero| cx.equal(divisors, zero))?;
        cx.not(is_zero).and_then(|divides| require(cx, divides, "an entry is divided by zero"))?;
    }
    Ok(cx.binary(binary, x.values, other)?.into())
}

/// The results come in row-major order, whatever the order of the entries.
fn softmax(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let x = sparse_input(cx, 0)?.ordered(cx)?;
    let [_, groups, count] = x.rank(cx).and_then(|rank| groups(cx, x, 0..rank.saturating_sub(1)))?;
    let per_group = |b: &mut Builder, reduce, values| {
        b.emit(Op::Segment(reduce), &[values, groups, count]).and_then(|all| b.gather(all, groups, 0))
    };
    let shifted = per_group(cx, Reduce::Max, x.values).and_then(|most| cx.sub(x.values, most))?;
    let powers = cx.unary(Unary::Exp, shifted)?;
    Ok(per_group(cx, Reduce::Sum, powers).and_then(|totals| cx.div(powers, totals))?.into())
}
