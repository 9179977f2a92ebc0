//! Reductions, running totals, softmax and matrix products.

use itertools::Itertools;
use tfport_ir::op::{Reduce, Unary};
use tfport_ir::{Builder, Op, Result, Value};
use tfport_tensor::DType;

use super::checks::require_same_sizes;
use super::formula::{Term, formula, outputs};
use super::{Lowering, Ops, Outputs, axis, dynamic_axes};

pub(super) const OPS: Ops = &[
    ("Sum", |cx| reduce(cx, Reduce::Sum)),
    ("Mean", |cx| reduce(cx, Reduce::Mean)),
    ("Prod", |cx| reduce(cx, Reduce::Prod)),
    ("Min All", |cx| reduce(cx, Reduce::Min)),
    ("Max Any", |cx| reduce(cx, Reduce::Max)),
    ("EuclideanNorm", euclidean_norm),
    ("L2Loss", l2_loss),
    ("ArgMax ArgMin", arg_reduce),
    ("Cumsum", |cx| cumulative(cx, Reduce::Sum)),
    ("Cumprod", |cx| cumulative(cx, Reduce::Prod)),
    ("CumulativeLogsumexp", cumulative_log_sum_exp),
    ("Softmax LogSoftmax", softmax),
    ("MatMul SparseMatMul", matmul),
    ("BatchMatMul BatchMatMulV2 BatchMatMulV3", batch_matmul),
];

fn reduce(cx: &mut Lowering<'_>, reduce: Reduce) -> Result<Outputs> {
    let [x, axes] = cx.inputs()?;
    Ok(reduce_over(cx, reduce, x, axes)?.into())
}

fn reduce_over(cx: &mut Lowering<'_>, reduce: Reduce, x: Value, axes: Value) -> Result<Value> {
    let keep_dims = cx.attr_or("keep_dims", false)?;
    match (cx.ints(axes), cx.ty(x).rank()) {
        (Some(axes), Some(rank)) => {
            let axes: Vec<_> = axes.into_iter().map(|named| axis(named, rank)).try_collect()?;
            cx.reduce(reduce, x, &axes, keep_dims)
        }
        (Some(axes), None) if axes.is_empty() => Ok(x),
        (Some(axes), None) if axes.len() == 1 => reduce_unranked(cx, reduce, x, axes[0], keep_dims),
        (None, None) if !keep_dims && names_every_axis(cx, axes, x)? => cx.reduce_all_axes(reduce, x),
        _ => reduce_dynamic(cx, reduce, x, axes, keep_dims),
    }
}

/// `tf.reduce_sum(x)` on an unknown rank spells its axes as `range(rank(x))`.
fn names_every_axis(cx: &mut Lowering<'_>, axes: Value, x: Value) -> Result<bool> {
    let shape = cx.shape(x)?;
    let range = cx.node(axes);
    let counts_up =
        range.op == Op::Range && cx.number(range.inputs[0]) == Some(0.0) && cx.number(range.inputs[2]) == Some(1.0);
    Ok(counts_up && cx.ty(axes).shape == cx.ty(shape).shape)
}

/// Views `x` as the axes before the reduced one, that one, and those after it.
fn reduce_unranked(b: &mut Builder, reduce: Reduce, x: Value, axis: i64, keep_dims: bool) -> Result<Value> {
    let shape = b.shape(x)?;
    let next = if axis == -1 { i64::MAX } else { axis.saturating_add(1) };
    let (before, after) = (b.slice_at(shape, 0, 0, axis)?, b.slice_at(shape, 0, next, i64::MAX)?);
    let size = b.slice_at(shape, 0, axis, next)?;
    let sizes = [
        b.reduce(Reduce::Prod, before, &[0], false)?,
        b.reshape_to(size, &[])?,
        b.reduce(Reduce::Prod, after, &[0], false)?,
    ];
    let viewed = b.reshape_from(x, &sizes)?;
    let (reduced, kept) = (b.reduce(reduce, viewed, &[1], false)?, b.int_vector(if keep_dims { &[1] } else { &[] }));
    b.reshape_from(reduced, &[before, kept, after])
}

/// Axes that only a run knows: each axis is reduced, or not, by a branch of its own.
fn reduce_dynamic(b: &mut Builder, reduce: Reduce, x: Value, axes: Value, keep_dims: bool) -> Result<Value> {
    let (rank, axes) = (b.rank(x)?, b.flatten(axes)?);
    let axes = dynamic_axes(b, axes, rank)?;
    let depth = b.int(rank as i64);
    let named = b.emit(Op::OneHot(DType::Bool), &[axes, depth])?;
    let named = b.reduce(Reduce::Max, named, &[0], false)?;
    // An integer mean rounds once, so it is a sum that is divided at the end.
    let each = if reduce == Reduce::Mean { Reduce::Sum } else { reduce };
    let is_narrow = reduce == Reduce::Mean && b.dtype(x).is_integer() && b.dtype(x).width() < Some(8);
    let mut result = if is_narrow { b.cast(x, DType::I64)? } else { x };
    for axis in 0..rank {
        let (selector, so_far) = (b.element(named, axis)?, result);
        result = b.case(selector, 2, &mut |b, taken| Ok(vec![b.reduce(each, so_far, &[axis][..taken], true)?]))?[0];
    }
    if reduce == Reduce::Mean {
        let (shape, one) = (b.shape(x)?, b.int(1));
        let sizes = b.select(named, shape, one)?;
        let count = b.reduce(Reduce::Prod, sizes, &[0], false)?;
        let count = b.cast(count, b.dtype(result))?;
        result = b.div(result, count).and_then(|mean| b.cast(mean, b.dtype(x)))?;
    }
    if keep_dims {
        return Ok(result);
    }
    let (shape, kept) = (b.shape(result)?, b.not(named)?);
    let kept = b.emit(Op::Where, &[kept])?;
    // TensorFlow refuses a repeated axis, so their number gives the rank.
    let remaining = b.ty(axes).count().map_or(-1, |count| rank.saturating_sub(count) as i64);
    let kept = b.reshape_to(kept, &[remaining])?;
    let shape = b.gather(shape, kept, 0)?;
    b.reshape(result, shape)
}

fn euclidean_norm(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x, axes] = cx.inputs()?;
    let squares = cx.mul(x, x)?;
    let sum = reduce_over(cx, Reduce::Sum, squares, axes)?;
    Ok(cx.unary(Unary::Sqrt, sum)?.into())
}

fn l2_loss(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x] = cx.inputs()?;
    let (squares, half) = (cx.mul(x, x)?, cx.scalar_like(x, 0.5)?);
    let sum = cx.reduce_all_axes(Reduce::Sum, squares)?;
    Ok(cx.mul(sum, half)?.into())
}

fn arg_reduce(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x, named] = cx.inputs()?;
    let (largest, dtype) = (cx.op() == "ArgMax", cx.attr_or("output_type", DType::I64)?);
    let x = if cx.dtype(x) == DType::Bool { cx.cast(x, DType::I32)? } else { x };
    cx.on_axis(named, cx.rank(x)?, &mut |b, axis| {
        let positions = b.emit(Op::ArgReduce { largest, axis }, &[x])?;
        Ok(vec![b.cast(positions, dtype)?])
    })
}

fn cumulative(cx: &mut Lowering<'_>, reduce: Reduce) -> Result<Outputs> {
    let [x, named] = cx.inputs()?;
    let (exclusive, reverse) = (cx.attr_or("exclusive", false)?, cx.attr_or("reverse", false)?);
    cx.on_axis(named, cx.rank(x)?, &mut |b, axis| {
        Ok(vec![b.emit(Op::Cumulative { reduce, axis, exclusive, reverse }, &[x])?])
    })
}

/// Each turn doubles the span that an element covers. One shared maximum would let early elements underflow.
fn cumulative_log_sum_exp(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x, named] = cx.inputs()?;
    let (exclusive, reverse) = (cx.attr_or("exclusive", false)?, cx.attr_or("reverse", false)?);
    cx.on_axis(named, cx.rank(x)?, &mut |b, axis| {
        let flipped = |b: &mut Builder, x| if reverse { b.reverse(x, axis) } else { Ok(x) };
        let x = flipped(b, x)?;
        let [sums] = formula(b, [x], |[x]| {
            let (length, start) = (x.size(axis), x.int(0));
            let delayed = |y, by| Term::pad(y, axis, by, start, x.number(f64::NEG_INFINITY)).slice(axis, start, length);
            let spans = x.ints(&(0..62).map(|turn| 1 << turn).collect_vec());
            let turns = spans.less(length).cast(DType::I64).reduce(Reduce::Sum, &[0], false);
            turns.times([if exclusive { delayed(x, x.int(1)) } else { x }], |turn, [sums]| {
                let earlier = delayed(sums, spans.gather(turn, 0));
                let (low, high) = (sums.min(earlier), sums.max(earlier));
                [(high + (low - high).apply(Unary::Exp).apply(Unary::Log1p)).unless(high.apply(Unary::IsInf), high)]
            })
        })?;
        Ok(vec![flipped(b, sums)?])
    })
}

fn softmax(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([x], op) = (cx.inputs()?, Op::Softmax { log: cx.op() == "LogSoftmax" });
    if cx.ty(x).rank().is_some() {
        return Ok(cx.emit(op, &[x])?.into());
    }
    let (shape, rows) = (cx.shape(x)?, cx.int(-1));
    let last = cx.slice_at(shape, 0, -1, i64::MAX)?;
    let last = cx.reshape_to(last, &[])?;
    let matrix = cx.reshape_from(x, &[rows, last])?;
    let result = cx.emit(op, &[matrix])?;
    Ok(cx.reshape(result, shape)?.into())
}

fn matmul(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [mut a, mut b] = cx.inputs()?;
    if cx.op() == "SparseMatMul" {
        // Its operands are dense, and only said to hold many zeros.
        cx.ignore(&["a_is_sparse", "b_is_sparse"]);
        [a, b] = [cx.cast(a, DType::F32)?, cx.cast(b, DType::F32)?];
    }
    let op =
        Op::MatMul { transpose_a: cx.attr_or("transpose_a", false)?, transpose_b: cx.attr_or("transpose_b", false)? };
    let operands = [cx.with_rank(a, 2)?, cx.with_rank(b, 2)?];
    Ok(cx.emit(op, &operands)?.into())
}

fn batch_matmul(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [a, b] = cx.inputs()?;
    let op = Op::MatMul { transpose_a: cx.attr_or("adj_x", false)?, transpose_b: cx.attr_or("adj_y", false)? };
    // The first version does not broadcast.
    if cx.op() == "BatchMatMul" {
        let [of_a, of_b] = [a, b].map(|x| cx.shape(x).and_then(|shape| cx.slice_at(shape, 0, 0, -2)));
        require_same_sizes(cx, of_a?, of_b?, "the operands must have the same batch axes")?;
    }
    let operands = match cx.optional_attr("Tout")? {
        Some(dtype) => [cx.cast(a, dtype)?, cx.cast(b, dtype)?],
        None => [a, b],
    };
    if operands.iter().any(|&x| cx.ty(x).rank().is_none()) {
        return outputs(cx, operands, |[a, b]| {
            let (batch, both) = super::matrices::common_batch(a, b);
            let product = both[0].op(op, &both[1..]);
            [product.reshape(&[batch, product.size(1), product.size(2)])]
        });
    }
    Ok(cx.emit(op, &operands)?.into())
}
