//! Ops that make tensors, describe them, or rearrange them whole.

use itertools::Itertools;
use tfport_ir::op::{Binary, Reduce, Unary};
use tfport_ir::{Builder, Dim, Op, Result, Value, bail, ensure};
use tfport_tensor::DType;

use super::checks::{require, require_at_most, require_not_negative};
use super::{Lowering, Ops, Outputs, axis};
use crate::import::val::{Bundle, Val};

pub(super) const OPS: Ops = &[
    ("Shape ShapeN", shape),
    ("Size", size),
    ("Rank", rank),
    ("Reshape", reshape),
    ("ExpandDims", expand_dims),
    ("Squeeze", squeeze),
    ("Transpose ConjugateTranspose", transpose),
    ("Pack", pack),
    ("Concat ConcatV2", concat),
    ("Tile", tile),
    ("UnravelIndex", unravel_index),
    ("BroadcastTo", broadcast_to),
    ("BroadcastArgs", broadcast_args),
    ("Fill", fill),
    ("Empty", empty),
    ("ZerosLike OnesLike", filled_like),
    ("Range", range),
    ("LinSpace", lin_space),
    ("OneHot", one_hot),
    ("Pad PadV2", pad),
    ("MirrorPad", mirror_pad),
    ("RandomUniform RandomStandardNormal", random),
];

/// An operand whose shape is wanted; a complex one has that of its parts, and ragged rows that of their starts.
fn shaped_input(cx: &mut Lowering<'_>, index: usize) -> Result<Value> {
    if let Val::Bundle(Bundle::RaggedRows, parts) = cx.operand(index)? {
        let outer = if parts.len() == 1 { parts[0] } else { cx.slice_at(parts[0], 0, 0, -1)? };
        return cx.size(outer, 0).and_then(|rows| cx.iota(rows));
    }
    cx.complex(index).map_or_else(|| cx.input(index), |[real, _]| Ok(real))
}

fn shape(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let shapes = (0..cx.input_count()).map(|index| {
        let shape = shaped_input(cx, index).and_then(|x| cx.shape(x))?;
        cx.cast_to_attr(shape, "out_type", DType::I32)
    });
    shapes.collect()
}

fn size(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let count = shaped_input(cx, 0).and_then(|x| cx.count(x))?;
    Ok(cx.cast_to_attr(count, "out_type", DType::I32)?.into())
}

fn rank(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let shape = shaped_input(cx, 0).and_then(|x| cx.shape(x))?;
    let rank = cx.size(shape, 0)?;
    Ok(cx.cast(rank, DType::I32)?.into())
}

/// Applies a rearrangement to the first operand, or to both its parts if it is complex.
pub(super) fn rearrange(
    cx: &mut Lowering<'_>,
    mut apply: impl FnMut(&mut Lowering<'_>, Value) -> Result<Value>,
) -> Result<Outputs> {
    match cx.complex(0) {
        Some([real, imaginary]) => Ok(Outputs::complex([apply(cx, real)?, apply(cx, imaginary)?])),
        None => Ok(cx.input(0).and_then(|x| apply(cx, x))?.into()),
    }
}

/// An integer operand as an int64 vector. Old graphs give a scalar for a vector of one.
pub(super) fn vector_input(cx: &mut Lowering<'_>, index: usize) -> Result<Value> {
    let x = cx.input(index)?;
    ensure!(cx.ty(x).rank().is_none_or(|rank| rank <= 1), "operand {index} must be a vector, not {}", cx.ty(x));
    cx.shape_from(&[x])
}

/// `x` with one axis for each row of `per_axis`.
pub(super) fn ranked_by(b: &mut Builder, x: Value, per_axis: Value) -> Result<Value> {
    match b.ty(per_axis).shape.as_ref().and_then(|dims| dims.first()?.size()) {
        Some(rank) => b.with_rank(x, rank),
        None => Ok(x),
    }
}

fn reshape(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let shape = vector_input(cx, 1)?;
    rearrange(cx, |cx, x| cx.reshape(x, shape))
}

fn expand_dims(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let named = cx.input(1)?;
    rearrange(cx, |cx, x| {
        if let (Some(rank), Some(_)) = (cx.ty(x).rank(), cx.as_constant(named)) {
            let position = axis(cx.known_int(named, "axis")?, rank + 1)?;
            return cx.unsqueeze(x, position);
        }
        let (shape, one) = (cx.shape(x)?, cx.int(1));
        let (named, rank) = (cx.to_i64(named)?, cx.size(shape, 0)?);
        let (named, new_rank, zero) = (cx.reshape_to(named, &[])?, cx.add(rank, one)?, cx.int(0));
        let position = cx.floor_mod(named, new_rank)?;
        let parts = [cx.slice(shape, 0, zero, position)?, one, cx.slice(shape, 0, position, rank)?];
        let expanded = cx.shape_from(&parts)?;
        let expanded = cx.reshape_from(expanded, &[new_rank])?;
        cx.reshape(x, expanded)
    })
}

fn squeeze(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let named: Vec<i64> = cx.attr_or("squeeze_dims", Vec::new())?;
    rearrange(cx, |cx, x| {
        let axes: Vec<_> = match (&cx.ty(x).shape, cx.ty(x).sizes()) {
            (Some(dims), _) if !named.is_empty() => named.iter().map(|&at| axis(at, dims.len())).try_collect()?,
            (_, Some(sizes)) => sizes.iter().positions(|&size| size == 1).collect(),
            _ => return squeeze_dynamic(cx, x, &named),
        };
        axes.into_iter().sorted().rev().dedup().try_fold(x, |x, axis| cx.squeeze(x, axis))
    })
}

/// Which axes go, or how many there are, depends on the feed.
fn squeeze_dynamic(b: &mut Builder, x: Value, named: &[i64]) -> Result<Value> {
    let shape = b.shape(x)?;
    let dropped = if named.is_empty() {
        let one = b.int(1);
        b.equal(shape, one)?
    } else {
        let (named, rank) = (b.int_vector(named), b.size(shape, 0)?);
        let axes = b.floor_mod(named, rank)?;
        let each = b.emit(Op::OneHot(DType::Bool), &[axes, rank])?;
        b.reduce(Reduce::Max, each, &[0], false)?
    };
    let kept = b.not(dropped)?;
    let kept = b.emit(Op::Where, &[kept])?;
    let shape = b.emit(Op::GatherNd, &[shape, kept])?;
    b.reshape(x, shape)
}

fn transpose(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let permutation = vector_input(cx, 1)?;
    ensure!(cx.op() == "Transpose" || cx.complex(0).is_none(), "conjugating complex numbers is not supported");
    rearrange(cx, |cx, x| {
        let x = ranked_by(cx, x, permutation)?;
        let Some(named) = cx.ints(permutation) else { return transpose_dynamic(cx, x, permutation) };
        let axes: Vec<_> = named.iter().map(|&at| axis(at, named.len())).try_collect()?;
        cx.transpose(x, &axes)
    })
}

/// Gathers each element from the flat position that the permuted strides give it.
fn transpose_dynamic(b: &mut Builder, x: Value, permutation: Value) -> Result<Value> {
    let [y] = super::formula::formula(b, [x, permutation], |[x, permutation]| {
        let products = Op::Cumulative { reduce: Reduce::Prod, axis: 0, exclusive: true, reverse: true };
        let sizes = x.shape().gather(permutation, 0);
        let [from, to] = [x.shape(), sizes].map(|shape| shape.max(1).op(products.clone(), &[]));
        let coordinates = x.shape().product().iota().trailing(1) / to % sizes.max(1);
        [x.flatten().gather(coordinates.matmul(from.gather(permutation, 0).trailing(1)), 0).reshape(&[sizes])]
    })?;
    Ok(y)
}

/// `parts`, all with the rank that any of them is known to have.
fn with_common_rank(b: &mut Builder, parts: &[Value]) -> Result<(Vec<Value>, usize)> {
    let Some(&first) = parts.first() else { bail!("there is nothing to join") };
    let rank = parts.iter().find_map(|&part| b.ty(part).rank()).map_or_else(|| b.rank(first), Ok)?;
    Ok((parts.iter().map(|&part| b.with_rank(part, rank)).try_collect()?, rank))
}

fn pack(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let parts = cx.all_inputs()?;
    let (parts, rank) = with_common_rank(cx, &parts)?;
    let position = axis(cx.attr_or("axis", 0)?, rank + 1)?;
    Ok(cx.stack(&parts, position)?.into())
}

fn concat(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let mut parts = cx.all_inputs()?;
    ensure!(parts.len() > 1, "there is nothing to join");
    let named = parts.remove(if cx.op() == "Concat" { 0 } else { parts.len() - 1 });
    let (parts, rank) = with_common_rank(cx, &parts)?;
    cx.on_axis(named, rank, &mut |b, axis| Ok(vec![b.concat(&parts, axis)?]))
}

fn tile(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let repeats = vector_input(cx, 1)?;
    rearrange(cx, |cx, x| {
        let x = ranked_by(cx, x, repeats)?;
        cx.emit(Op::Tile, &[x, repeats])
    })
}

fn unravel_index(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands = [cx.input(0)?, vector_input(cx, 1)?];
    super::formula::outputs(cx, operands, |[positions, shape]| {
        let flat = positions.cast(DType::I64);
        (shape.greater(0)).require("the sizes must be positive");
        flat.shape().greater(0).require("there are no indices");
        (!flat.less(0)).require("an index is negative");
        flat.less(shape.product()).require("an index is outside the shape");
        let strides = shape.op(Op::Cumulative { reduce: Reduce::Prod, axis: 0, exclusive: true, reverse: true }, &[]);
        let [outer, inner] = [strides * shape, strides].map(|stride| stride.trailing(flat.rank()));
        [(flat % outer / inner).cast(positions.dtype())]
    })
}

fn broadcast_to(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let shape = vector_input(cx, 1)?;
    rearrange(cx, |cx, x| cx.broadcast(x, shape))
}

fn broadcast_args(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [a, b] = cx.inputs()?;
    let lengths = [cx.size(a, 0)?, cx.size(b, 0)?];
    let (rank, one) = (cx.max(lengths[0], lengths[1])?, cx.scalar_like(a, 1)?);
    let mut padded = [a, b];
    for (shape, length) in padded.iter_mut().zip(lengths) {
        let missing = cx.sub(rank, length).and_then(|missing| cx.flatten(missing))?;
        let ones = cx.broadcast(one, missing)?;
        *shape = cx.concat(&[ones, *shape], 0)?;
    }
    let stretches = cx.equal(padded[0], one)?;
    let shape = cx.select(stretches, padded[1], padded[0])?;
    let is_one = cx.equal(padded[1], one)?;
    let fits = cx.equal(padded[1], shape).and_then(|same| cx.or(same, is_one))?;
    require(cx, fits, "the shapes do not broadcast")?;
    Ok(shape.into())
}

fn fill(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (shape, value) = (vector_input(cx, 0)?, cx.input(1)?);
    let value = cx.reshape_to(value, &[])?;
    Ok(cx.broadcast(value, shape)?.into())
}

fn empty(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["init"]);
    let (shape, dtype) = (vector_input(cx, 0)?, cx.attr("dtype")?);
    let zero = cx.zero(dtype)?;
    Ok(cx.broadcast(zero, shape)?.into())
}

fn filled_like(cx: &mut Lowering<'_>) -> Result<Outputs> {
    ensure!(!matches!(cx.operand(0)?, Val::Bundle(..)), "{} of a variant or complex number is not supported", cx.op());
    let [x] = cx.inputs()?;
    let dtype = cx.dtype(x);
    let value = if cx.op() == "OnesLike" { cx.scalar(dtype, 1.0) } else { cx.zero(dtype) }?;
    Ok(cx.broadcast_like(value, x)?.into())
}

fn range(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let bounds: Vec<_> = cx.inputs::<3>()?.into_iter().map(|bound| cx.reshape_to(bound, &[])).try_collect()?;
    Ok(cx.emit(Op::Range, &bounds)?.into())
}

fn lin_space(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [start, stop, count] = cx.inputs()?;
    cx.scalar_like(count, 1).and_then(|one| require_at_most(cx, one, count, "there must be at least one point"))?;
    let (dtype, steps, one) = (cx.dtype(start), cx.iota(count)?, cx.scalar_like(start, 1)?);
    let (steps, count, span) = (cx.cast(steps, dtype)?, cx.cast(count, dtype)?, cx.sub(stop, start)?);
    let gaps = cx.sub(count, one).and_then(|gaps| cx.max(gaps, one))?;
    let offsets = cx.div(span, gaps).and_then(|step| cx.mul(steps, step))?;
    // The last point is `stop` exactly.
    let (points, is_last) = (cx.add(start, offsets)?, cx.equal(steps, gaps)?);
    Ok(cx.select(is_last, stop, points)?.into())
}

fn one_hot(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [indices, depth, on, off] = cx.inputs()?;
    let indices = if cx.dtype(indices) == DType::I32 { indices } else { cx.to_i64(indices)? };
    let depth = cx.to_i64(depth).and_then(|depth| cx.reshape_to(depth, &[]))?;
    let plain = cx.number(on) == Some(1.0) && cx.number(off) == Some(0.0);
    let op = Op::OneHot(if plain { cx.dtype(on) } else { DType::Bool });
    let mut hot = cx.emit(op, &[indices, depth])?;
    let named = cx.attr_or("axis", -1)?;
    if named != -1 {
        let rank = cx.rank(hot)?;
        hot = cx.move_axis(hot, rank - 1, axis(named, rank)?)?;
    }
    Ok(if plain { hot } else { cx.select(hot, on, off)? }.into())
}

fn pad(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (x, amounts) = (cx.input(0)?, cx.input(1)?);
    let amounts = cx.to_i64(amounts).and_then(|amounts| cx.with_rank(amounts, 2))?;
    let (x, dtype) = (ranked_by(cx, x, amounts)?, cx.dtype(x));
    let filler = if cx.op() == "PadV2" { cx.input(2) } else { cx.zero(dtype) }?;
    Ok(cx.emit(Op::Pad, &[x, amounts, filler])?.into())
}

fn mirror_pad(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x, amounts] = cx.inputs()?;

    let repeats_edge = match cx.attr("mode")? {
        "SYMMETRIC" => 1,
        "REFLECT" => 0,
        other => bail!("the mode {other} is not supported"),
    };
    let (mut x, amounts) = (ranked_by(cx, x, amounts)?, cx.to_i64(amounts)?);
    for axis in 0..cx.rank(x)? {
        let both = cx.element(amounts, axis)?;
        let (size, before, after) = (cx.size(x, axis)?, cx.element(both, 0)?, cx.element(both, 1)?);
        let most = cx.with_number(Binary::Sub, size, 1 - repeats_edge)?;
        for amount in [before, after] {
            require_not_negative(cx, amount, "a padding is negative")?;
            require_at_most(cx, amount, most, "a padding is larger than what there is to mirror")?;
        }
        if cx.ty(both).contents.as_deref() == Some(&[Dim::Known(0), Dim::Known(0)]) {
            continue;
        }
        let bounds = [cx.unary(Unary::Neg, before)?, cx.add(size, after)?, cx.int(1)];
        let (positions, zero) = (cx.emit(Op::Range, &bounds)?, cx.int(0));
        // Position -1 mirrors to 1, or to 0 if the edge repeats; likewise at the far end.
        let low = cx.unary(Unary::Neg, positions).and_then(|p| cx.with_number(Binary::Sub, p, repeats_edge))?;
        let far = cx.add(size, size).and_then(|twice| cx.with_number(Binary::Sub, twice, 2 - repeats_edge))?;
        let (high, is_low, is_high) =
            (cx.sub(far, positions)?, cx.less(positions, zero)?, cx.less_equal(size, positions)?);
        let mirrored = cx.select(is_high, high, positions).and_then(|rest| cx.select(is_low, low, rest))?;
        x = cx.gather(x, mirrored, axis)?;
    }
    Ok(x.into())
}

/// The numbers follow TensorFlow's distribution, not its sequence.
fn random(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["seed", "seed2"]);
    let (shape, dtype, normal) = (vector_input(cx, 0)?, cx.attr("dtype")?, cx.op() != "RandomUniform");
    Ok(cx.emit(Op::Random { dtype, normal }, &[shape])?.into())
}
