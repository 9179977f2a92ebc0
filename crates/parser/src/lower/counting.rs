//! Ops that put values into buckets, and count them.

use tfport_ir::op::{Binary, Reduce};
use tfport_ir::{Builder, Op, Result, Value, ensure};
use tfport_tensor::{DType, Tensor};

use super::checks::{require_below, require_not_negative, require_same_shape};
use super::components::{checked_rows, index_scalar, index_vector, occurrences, row_count};
use super::sparse::sparse_input;
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("Bucketize", bucketize),
    ("Bincount DenseBincount", dense_bincount),
    ("RaggedBincount", ragged_bincount),
    ("SparseBincount", sparse_bincount),
    ("HistogramFixedWidth", histogram),
];

fn bucketize(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([x], boundaries) = (cx.inputs()?, cx.attr::<Vec<f32>>("boundaries")?);
    ensure!(boundaries.is_sorted(), "the boundaries are not sorted");
    let boundaries = cx.constant(Tensor::vector(boundaries));
    Ok(cx.emit(Op::Bucketize, &[x, boundaries])?.into())
}

/// Counts each row of `ids`. The last operand is the weights, of which there may be none.
fn count_rows(cx: &mut Lowering<'_>, ids: Value, size: Value) -> Result<Value> {
    let weights = cx.input(cx.input_count().saturating_sub(1))?;
    let (dtype, binary) = (cx.dtype(weights), cx.attr_or("binary_output", false)?);
    let (count, zero) = (cx.count(weights)?, cx.int(0));
    let weighted = if binary { cx.zero(DType::Bool)? } else { cx.less(zero, count)? };
    let count_with = &mut |b: &mut Builder, weighted: usize| {
        let mut operands = vec![ids, size];
        if weighted == 1 {
            operands.push(b.shape(ids).and_then(|shape| b.reshape(weights, shape))?);
        }
        Ok(vec![b.emit(Op::Bincount { dtype, binary }, &operands)?])
    };
    Ok(cx.case(weighted, 2, count_with)?[0])
}

fn count_all(cx: &mut Lowering<'_>, ids: Value, size: Value) -> Result<Value> {
    let row = cx.flatten(ids).and_then(|flat| cx.unsqueeze(flat, 0))?;
    count_rows(cx, row, size).and_then(|counts| cx.squeeze(counts, 0))
}

/// The weights, if there are any, have the shape of `ids`.
fn require_weights_like(cx: &mut Lowering<'_>, ids: Value) -> Result<()> {
    let weights = cx.input(2)?;
    let at_most_one = cx.count(weights).and_then(|count| cx.with_number(Binary::Min, count, 1))?;
    let selector = cx.cast(at_most_one, DType::Bool)?;
    let check = &mut |b: &mut Builder, has_weights: usize| {
        if has_weights == 1 {
            require_same_shape(b, ids, weights, "the weights must have the shape of the values")?;
        }
        Ok(Vec::new())
    };
    cx.case(selector, 2, check).map(drop)
}

fn dense_bincount(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [ids, size, _] = cx.inputs()?;
    let size = index_scalar(cx, size)?;
    require_weights_like(cx, ids)?;
    let by_row = cx.op() == "DenseBincount" && cx.rank(ids)? >= 2;
    Ok(if by_row { count_rows(cx, ids, size) } else { count_all(cx, ids, size) }?.into())
}

/// Adds up each of `ids` in its own row. An id past the size is left out, and a negative one is an error.
fn count_by_row(cx: &mut Lowering<'_>, ids: Value, size: Value, rows: Value, height: Value) -> Result<Value> {
    let ids = index_vector(cx, ids)?;
    require_not_negative(cx, ids, "an id that is counted cannot be negative")?;
    let is_binary = cx.attr_or("binary_output", false)?;
    let amounts = amounts(cx, ids, is_binary)?;
    let places = cx.stack(&[rows, ids], 1)?;
    let kept = cx.less(ids, size).and_then(|is_inside| cx.emit(Op::Where, &[is_inside]))?;
    let kept = cx.squeeze(kept, 1)?;
    let zero = cx.scalar_like(amounts, 0)?;
    let zeros = cx.shape_from(&[height, size]).and_then(|shape| cx.broadcast(zero, shape))?;
    let operands = [zeros, cx.gather(places, kept, 0)?, cx.gather(amounts, kept, 0)?];
    cx.emit(Op::ScatterNd(Some(if is_binary { Reduce::Max } else { Reduce::Sum })), &operands)
}

/// What each of `ids` counts for: its weight from the last operand, or 1 if that has none.
fn amounts(cx: &mut Lowering<'_>, ids: Value, is_binary: bool) -> Result<Value> {
    let weights = cx.input(cx.input_count().saturating_sub(1))?;
    let one = cx.scalar_like(weights, 1)?;
    if is_binary {
        return cx.broadcast_like(one, ids);
    }
    let zero = cx.int(0);
    let has_weights = cx.count(weights).and_then(|count| cx.less(zero, count))?;
    let choose = &mut |b: &mut Builder, has_weights: usize| {
        let shape = b.shape(ids)?;
        Ok(vec![if has_weights == 1 { b.reshape(weights, shape)? } else { b.broadcast(one, shape)? }])
    };
    Ok(cx.case(has_weights, 2, choose)?[0])
}

fn ragged_bincount(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [splits, ids, size, _] = cx.inputs()?;
    let (splits, size, ids) = (index_vector(cx, splits)?, index_scalar(cx, size)?, cx.flatten(ids)?);
    let (rows, height) = (cx.size(ids, 0).and_then(|count| checked_rows(cx, splits, count))?, row_count(cx, splits)?);
    Ok(count_by_row(cx, ids, size, rows, height)?.into())
}

fn sparse_bincount(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (x, [.., size, _]) = (sparse_input(cx, 0)?, cx.inputs::<5>()?);
    let size = index_scalar(cx, size)?;
    require_below(cx, x.indices, x.shape, "a sparse index is out of bounds")?;
    if x.rank(cx)? == 1 {
        return Ok(count_all(cx, x.values, size)?.into());
    }
    let (rows, height) = (x.column(cx, 0)?, cx.element(x.shape, 0)?);

    Ok(count_by_row(cx, x.values, size, rows, height)?.into())
}

/// Values outside the range count in the first and the last bin.
fn histogram(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x, range, bins] = cx.inputs()?;
    let (x, low, high, bins) = (cx.flatten(x)?, cx.element(range, 0)?, cx.element(range, 1)?, index_scalar(cx, bins)?);
    cx.less(low, high).and_then(|rising| cx.assert(rising, "the histogram's range must rise"))?;
    let numbers = cx.equal(x, x).and_then(|numbers| cx.reduce(Reduce::Min, numbers, &[0], false))?;
    cx.assert(numbers, "a histogram's values cannot be NaN")?;
    let offsets = cx.max(x, low).and_then(|x| cx.sub(x, low))?;
    let [offsets, low, high, count] = [offsets, low, high, bins].map(|value| cx.cast(value, DType::F64));
    let (offsets, count) = (offsets?, count?);
    let (upper, lower) = (cx.div(high?, count)?, cx.div(low?, count)?);
    let (step, last) = (cx.sub(upper, lower)?, cx.with_number(Binary::Sub, count, 1)?);
    let ids = cx.div(offsets, step).and_then(|ids| cx.min(ids, last)).and_then(|ids| cx.cast(ids, DType::I64))?;
    Ok(occurrences(cx, ids, bins).and_then(|counts| cx.cast_to_attr(counts, "dtype", DType::I32))?.into())
}
