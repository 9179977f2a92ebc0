//! Primitives that move elements without looking at them.

use itertools::Itertools;
use tfport_tensor::DType;

use super::operands::{Operands, at_least, common_dtype, expect, ranked, vector_value};
use crate::{Dim, Result, Type, bail, describe_shape, ensure};

pub(super) fn reshape(x: &mut Operands<'_>) -> Result<Type> {
    let [a, shape] = x.tensors()?;
    let Some(wanted) = vector_value(shape)? else { return Ok(Type::maybe_ranked(a.dtype, None)) };
    match reshaped(x, a.shape.as_deref(), &wanted) {
        Some(dims) => Ok(Type::tensor(a.dtype, dims)),
        None => bail!("{a} cannot be reshaped to {}", describe_shape(Some(&wanted))),
    }
}

/// `wanted` with its -1 worked out; `None` if it cannot hold the elements of `from`.
pub(super) fn reshaped(x: &Operands<'_>, from: Option<&[Dim]>, wanted: &[Dim]) -> Option<Vec<Dim>> {
    let is_gap = |dim: &Dim| dim.known() == Some(-1);
    if wanted.iter().filter(|dim| is_gap(dim)).count() > 1 || wanted.iter().any(|d| d.known().is_some_and(|d| d < -1)) {
        return None;
    }
    // A size that may be negative may be the gap too, unless the gap is elsewhere, or it is a size of the operand.
    let is_operand_size = |dim: &Dim| from.is_some_and(|from| from.contains(dim));
    let open = match wanted.iter().position(is_gap) {
        Some(gap) => vec![gap],
        None => wanted.iter().positions(|dim| !x.is_size(dim) && !is_operand_size(dim)).collect(),
    };
    let mut dims = wanted.to_vec();
    open.iter().for_each(|&axis| dims[axis] = Dim::fresh());
    let Some(from) = from else { return Some(dims) };
    let total = Dim::product(from);
    let [gap] = open[..] else {
        let differ = matches!((total.known(), Dim::product(&dims).known()), (Some(a), Some(b)) if a != b);
        return (!differ).then_some(dims);
    };
    let mut others = wanted.iter().enumerate().filter(|(axis, _)| *axis != gap).map(|(_, dim)| dim).collect_vec();
    // Beside a size that may be 0, the count of elements says nothing if it is 0 too, or if this may not be the gap.
    if (!is_gap(&wanted[gap]) || total == Dim::Known(0)) && others.iter().any(|dim| dim.known().is_none()) {
        return Some(dims);
    }
    let mut remaining = from.iter().collect_vec();
    if others.contains(&&Dim::Known(0)) {
        if total.known().is_some_and(|total| total != 0) {
            return None;
        }
        if !is_gap(&wanted[gap]) || from.iter().any(|dim| dim.known().is_none()) {
            return Some(dims);
        }
        [&mut others, &mut remaining].into_iter().for_each(|side| side.retain(|dim| dim.known() != Some(0)));
    }
    // Equal sizes cancel first, so that sums and other compound ones do too.
    others.retain(|dim| remaining.iter().position(|other| other == dim).map(|at| remaining.remove(at)).is_none());
    let (total, divisor) = (Dim::product(remaining), Dim::product(others));
    if let (Some(total), Some(divisor)) = (total.known(), divisor.known())
        && total.checked_rem(divisor) != Some(0)
    {
        return None;
    }
    dims[gap] = total.floor_div(&divisor);
    Some(dims)
}

pub(super) fn unsqueeze(x: &Operands<'_>, axis: usize) -> Result<Type> {
    let [a] = x.tensors()?;
    let mut dims = at_least(a, axis)?.to_vec();
    dims.insert(axis, Dim::Known(1));
    Ok(Type::tensor(a.dtype, dims))
}

pub(super) fn squeeze(x: &mut Operands<'_>, axis: usize) -> Result<Type> {
    let [a] = x.tensors()?;
    let mut dims = at_least(a, axis + 1)?.to_vec();
    ensure!(x.unify(&dims.remove(axis), &Dim::Known(1)).is_some(), "axis {axis} of {a} does not have size 1");
    Ok(Type::tensor(a.dtype, dims))
}

pub(super) fn transpose(x: &Operands<'_>, permutation: &[usize]) -> Result<Type> {
    let [a] = x.tensors()?;
    let dims = a.dims()?;
    ensure!(permutation.iter().copied().sorted().eq(0..dims.len()), "{permutation:?} does not permute the axes of {a}");
    Ok(Type::tensor(a.dtype, permutation.iter().map(|&axis| dims[axis].clone())))
}

pub(super) fn broadcast(x: &mut Operands<'_>) -> Result<Type> {
    let [a, shape] = x.tensors()?;
    let target = x.shape_value(shape)?;
    if let (Some(from), Some(to)) = (&a.shape, &target) {
        let clash =
            |(from, to): (&Dim, &Dim)| matches!((from.known(), to.known()), (Some(a), Some(b)) if a != 1 && a != b);
        let fits = from.len() <= to.len() && !from.iter().rev().zip(to.iter().rev()).any(clash);
        ensure!(fits, "{a} cannot be broadcast to {}", describe_shape(Some(to)));
    }
    Ok(Type::maybe_ranked(a.dtype, target))
}

pub(super) fn tile(x: &mut Operands<'_>) -> Result<Type> {
    let [a, repeats] = x.tensors()?;
    let dims = a.dims()?;
    x.same(&expect(repeats, DType::I64, 1)?[0], &dims.len().into(), "the number of repeats and the rank")?;
    let repeats = x.shape_value(repeats)?.unwrap_or_else(|| dims.iter().map(|_| Dim::fresh()).collect());
    Ok(Type::tensor(a.dtype, dims.iter().zip(&repeats).map(|(dim, times)| dim * times)))
}

pub(super) fn concat(x: &mut Operands<'_>, axis: usize) -> Result<Type> {
    let parts = x.all_tensors()?;
    let (dtype, mut dims) = (common_dtype(&parts)?, at_least(parts[0], axis + 1)?.to_vec());
    for part in &parts[1..] {
        let sizes = dims.iter().zip(part.dims()?).enumerate();
        let joined: Option<Vec<_>> =
            sizes.map(|(at, (a, b))| if at == axis { Some(a + b) } else { x.unify(a, b) }).collect();
        match joined.filter(|_| part.rank() == Some(dims.len())) {
            Some(joined) => dims = joined,
            None => bail!("{} and {part} cannot be joined on axis {axis}", parts[0]),
        }
    }
    Ok(Type::tensor(dtype, dims))
}

pub(super) fn slice(x: &Operands<'_>, axis: usize, step: i64) -> Result<Type> {
    let [a, start, end] = x.tensors()?;
    ensure!(step != 0 && step != i64::MIN, "a slice cannot have a step of {step}");
    let mut dims = at_least(a, axis + 1)?.to_vec();
    let (size, zero, one) = (&dims[axis], Dim::Known(0), Dim::Known(1));
    let clamped = |position: Dim| match () {
        () if x.is_size(&(size - &position)) => position,
        () => position.at_most(size),
    };
    // With a negative step, positions count from one before the start.
    let shift = if step > 0 { &zero } else { &one };
    let position = |bound: &Type| {
        expect(bound, DType::I64, 0)?;
        Result::<_>::Ok(bound.contents.as_ref().and_then(|contents| match &contents[0] {
            Dim::Known(i64::MAX) => Some(size.clone()),
            Dim::Known(i64::MIN) => Some(zero.clone()),
            at @ Dim::Known(..0) => Some(Dim::sum([size, at, shift]).as_size()),
            at => (x.is_size(at) || at == size).then(|| clamped(at + shift)),
        }))
    };
    dims[axis] = match (position(start)?, position(end)?) {
        (Some(start), Some(end)) => {
            let (low, high) = if step > 0 { (start, end) } else { (end, start) };
            let span = &high - &low;
            if low == zero { span } else { span.as_size() }.ceil_div(step.abs())
        }
        _ => Dim::fresh(),
    };
    Ok(Type::tensor(a.dtype, dims))
}

pub(super) fn pad(x: &mut Operands<'_>) -> Result<Type> {
    let [a, amounts, filler] = x.tensors()?;
    let dims = a.dims()?;
    expect(filler, a.dtype, 0)?;
    x.same_shape(expect(amounts, DType::I64, 2)?, &[dims.len().into(), Dim::Known(2)], "the paddings and [rank, 2]")?;
    let Some(amounts) = &amounts.contents else { return Ok(Type::tensor(a.dtype, dims.iter().map(|_| Dim::fresh()))) };
    amounts.iter().try_for_each(|amount| x.require_size(amount))?;
    Ok(Type::tensor(a.dtype, dims.iter().zip(amounts.chunks(2)).map(|(dim, pads)| dim + &Dim::sum(pads))))
}

pub(super) fn range(x: &mut Operands<'_>) -> Result<Type> {
    let bounds: [_; 3] = x.tensors()?;
    let dtype = common_dtype(&bounds)?;
    ensure!(dtype.is_number(), "a range cannot be of {dtype}");
    bounds.iter().try_for_each(|bound| ranked(bound, 0).map(drop))?;
    let len = match bounds.map(|bound| bound.contents.as_ref().map(|contents| &contents[0])) {
        [Some(start), Some(limit), Some(&Dim::Known(delta))] if delta != 0 && delta != i64::MIN => {
            let span = if delta > 0 { limit - start } else { start - limit };
            ensure!(span.known().is_none_or(|span| span >= 0), "no range leads from {start} to {limit} by {delta}");
            x.require_size(&span)?;
            span.ceil_div(delta.abs())
        }
        _ => Dim::fresh(),
    };
    Ok(Type::tensor(dtype, [len]))
}
