//! Elementwise primitives, reductions, products and convolutions.

use tfport_tensor::DType;

use super::operands::{Operands, at_least, broadcast_all, broadcast_dims, common_dtype, expect, ranked};
use crate::op::{Binary, Compare, Padding, Reduce, Unary, Window};
use crate::{Dim, Result, Type, bail, ensure};

pub(super) fn unary(x: &Operands<'_>, unary: Unary) -> Result<Type> {
    let [a] = x.tensors()?;
    ensure!(unary.accepts(a.dtype), "{unary:?} does not take {}", a.dtype);
    Ok(a.with_dtype(if matches!(unary, Unary::IsNan | Unary::IsInf) { DType::Bool } else { a.dtype }))
}

pub(super) fn binary(x: &Operands<'_>, binary: Binary) -> Result<Type> {
    let both: [_; 2] = x.tensors()?;
    let dtype = common_dtype(&both)?;
    ensure!(binary.accepts(dtype), "{binary:?} does not take {dtype}");
    Ok(Type::maybe_ranked(dtype, broadcast_all(&both)?))
}

pub(super) fn compare(x: &Operands<'_>, compare: Compare) -> Result<Type> {
    let both: [_; 2] = x.tensors()?;
    let dtype = common_dtype(&both)?;
    ensure!(compare == Compare::Equal || dtype.is_number(), "{dtype} has no order");
    Ok(Type::maybe_ranked(DType::Bool, broadcast_all(&both)?))
}

pub(super) fn select(x: &Operands<'_>) -> Result<Type> {
    let all: [_; 3] = x.tensors()?;
    ensure!(all[0].dtype == DType::Bool, "the condition must be bool, not {}", all[0]);
    Ok(Type::maybe_ranked(common_dtype(&all[1..])?, broadcast_all(&all)?))
}

pub(super) fn cast(x: &Operands<'_>, to: DType, bits: bool) -> Result<Type> {
    let [a] = x.tensors()?;
    let possible = match bits {
        true => a.dtype.is_number() && to.is_number() && a.dtype.width() == to.width(),
        false => a.dtype != DType::String && to != DType::String,
    };
    ensure!(possible || a.dtype == to, "{} cannot be cast to {to}", a.dtype);
    Ok(a.with_dtype(to))
}

pub(super) fn reduce(x: &Operands<'_>, reduce: Reduce, axes: &[usize], keep_dims: bool) -> Result<Type> {
    let [a] = x.tensors()?;
    ensure!(reduce.accepts(a.dtype), "{reduce:?} does not take {}", a.dtype);
    ensure!(axes.is_sorted_by(|a, b| a < b), "the axes {axes:?} must be sorted and distinct");
    let dims = at_least(a, axes.last().map_or(0, |last| last + 1))?.iter().enumerate();
    let kept = dims.filter_map(|(axis, dim)| match axes.contains(&axis) {
        true => keep_dims.then_some(Dim::Known(1)),
        false => Some(dim.clone()),
    });
    Ok(Type::tensor(a.dtype, kept))
}

pub(super) fn cumulative(x: &Operands<'_>, reduce: Reduce, axis: usize) -> Result<Type> {
    let [a] = x.tensors()?;
    ensure!(matches!(reduce, Reduce::Sum | Reduce::Prod) && a.dtype.is_number(), "no running {reduce:?} of {a}");
    Ok(Type::tensor(a.dtype, at_least(a, axis + 1)?.to_vec()))
}

fn floats(x: &Operands<'_>) -> Result<DType> {
    let dtype = common_dtype(&x.all_tensors()?)?;
    ensure!(dtype.is_float(), "expected floats, not {dtype}");
    Ok(dtype)
}

pub(super) fn softmax(x: &Operands<'_>) -> Result<Type> {
    Ok(Type::tensor(floats(x)?, at_least(x.exactly::<1>()?[0], 1)?.to_vec()))
}

pub(super) fn matmul(x: &mut Operands<'_>, transpose_a: bool, transpose_b: bool) -> Result<Type> {
    let [a, b] = x.tensors()?;
    let dtype = common_dtype(&[a, b])?;
    ensure!(dtype.is_number(), "{dtype} cannot be multiplied");
    let split = |ty, transposed: bool| {
        let dims = at_least(ty, 2)?;
        let (batch, matrix) = dims.split_at(dims.len() - 2);
        Result::<_>::Ok((batch, &matrix[usize::from(transposed)], &matrix[usize::from(!transposed)]))
    };
    let ((batch_a, rows, inner_a), (batch_b, inner_b, columns)) = (split(a, transpose_a)?, split(b, transpose_b)?);
    if x.unify(inner_a, inner_b).is_none() {
        bail!("{a} and {b} cannot be multiplied: the inner sizes are {inner_a} and {inner_b}");
    }
    Ok(Type::tensor(dtype, broadcast_dims(batch_a, batch_b)?.into_iter().chain([rows.clone(), columns.clone()])))
}

/// `channels`, checked against a vector that has one entry for each.
fn per_channel(x: &mut Operands<'_>, vector: Option<&Type>, channels: &Dim) -> Result<Dim> {
    match vector {
        Some(vector) => x.same(channels, &ranked(vector, 1)?[0], "the channels and the length of their vector"),
        None => Ok(channels.clone()),
    }
}

pub(super) fn dense(x: &mut Operands<'_>) -> Result<Type> {
    let (dtype, ([a, weights], bias)) = (floats(x)?, x.with_optional()?);
    let (mut dims, weights) = (at_least(a, 1)?.to_vec(), ranked(weights, 2)?);
    let last = dims.len() - 1;
    x.same(&dims[last], &weights[0], "the inner sizes")?;
    dims[last] = per_channel(x, bias, &weights[1])?;
    Ok(Type::tensor(dtype, dims))
}

pub(super) fn layer_norm(x: &mut Operands<'_>) -> Result<Type> {
    let (dtype, [a, scale, offset]) = (floats(x)?, x.exactly()?);
    let dims = at_least(a, 1)?;
    for vector in [scale, offset] {
        per_channel(x, Some(vector), &dims[dims.len() - 1])?;
    }
    Ok(Type::tensor(dtype, dims.to_vec()))
}

/// The number of spatial axes.
fn check_window(window: &Window) -> Result<usize> {
    let axes = window.strides.len();
    let pads: &[[usize; 2]] = if let Padding::Explicit(pads) = &window.padding { pads } else { &[] };
    let sane = |step: &usize| (1..=i32::MAX as usize).contains(step);
    ensure!(
        (1..=3).contains(&axes)
            && window.dilations.len() == axes
            && (window.padding == Padding::Same || pads.len() == axes)
            && window.strides.iter().chain(&window.dilations).all(sane)
            && pads.iter().flatten().all(|&pad| pad <= i32::MAX as usize),
        "strides {:?}, dilations {:?} and padding {:?} do not make a window",
        window.strides,
        window.dilations,
        window.padding
    );
    Ok(axes)
}

fn windowed(dtype: DType, dims: &[Dim], filter: &[Dim], window: &Window, channels: Dim) -> Type {
    let space = filter.iter().enumerate().map(|(axis, cells)| window.positions(axis, &dims[axis + 1], cells));
    Type::tensor(dtype, [dims[0].clone()].into_iter().chain(space).chain([channels]))
}

pub(super) fn conv(x: &mut Operands<'_>, window: &Window, groups: usize) -> Result<Type> {
    let (dtype, axes, ([a, filter], bias)) = (floats(x)?, check_window(window)?, x.with_optional()?);
    let (dims, filter) = (ranked(a, axes + 2)?, ranked(filter, axes + 2)?);
    x.same(&dims[axes + 1], &(&filter[axes] * &groups.into()), "the channels of the input and of the filter")?;
    let channels = per_channel(x, bias, &filter[axes + 1])?;
    ensure!(groups > 0 && channels.size().is_none_or(|n| n % groups == 0), "{channels} filters in {groups} groups");
    Ok(windowed(dtype, dims, &filter[..axes], window, channels))
}

pub(super) fn conv_transpose(x: &mut Operands<'_>, window: &Window) -> Result<Type> {
    let (axes, [a, filter, sizes]) = (check_window(window)?, x.tensors()?);
    let dtype = common_dtype(&[a, filter])?;
    ensure!(dtype.is_float(), "expected floats, not {dtype}");
    let (dims, filter) = (ranked(a, axes + 2)?, ranked(filter, axes + 2)?);
    x.same(&dims[axes + 1], &filter[axes + 1], "the channels of the input and of the filter")?;
    x.same(&expect(sizes, DType::I64, 1)?[0], &axes.into(), "the numbers of sizes and of spatial axes")?;
    let space = x.shape_value(sizes)?.unwrap_or_else(|| (0..axes).map(|_| Dim::fresh()).collect());
    for (axis, size) in space.iter().enumerate() {
        x.same(&window.positions(axis, size, &filter[axis]), &dims[axis + 1], "the window's positions and the input")?;
    }
    Ok(Type::tensor(dtype, [dims[0].clone()].into_iter().chain(space).chain([filter[axes].clone()])))
}

pub(super) fn pool(x: &Operands<'_>, sizes: &[usize], window: &Window) -> Result<Type> {
    let (axes, [a]) = (check_window(window)?, x.tensors()?);
    ensure!(a.dtype.is_number(), "{} cannot be pooled", a.dtype);
    let sane = sizes.len() == axes && sizes.iter().all(|size| (1..=i32::MAX as usize).contains(size));
    ensure!(sane, "{sizes:?} is no window over {axes} axes");
    let (dims, sizes): (_, Vec<Dim>) = (ranked(a, axes + 2)?, sizes.iter().map(|&size| size.into()).collect());
    Ok(windowed(a.dtype, dims, &sizes, window, dims[axes + 1].clone()))
}
