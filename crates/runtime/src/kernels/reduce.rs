//! Reductions, scans and normalisations along axes.

use itertools::Itertools;
use tfport_compute::{rows, threads, vectorized};
use tfport_ir::op::Reduce;
use tfport_tensor::{DType, Element, Sizes, Tensor};

use super::cast::cast;
use super::number::{Number, identity, narrow, widen, with_combine, with_wide};
use super::{around, joined, product, strided};
use crate::error::{Result, bail, ensure};
use crate::memory::Memory;

pub(super) fn reduce(
    memory: &mut Memory,
    x: &Tensor,
    reduce: Reduce,
    axes: &[usize],
    keep_dims: bool,
) -> Result<Tensor> {
    ensure!(axes.iter().all(|&axis| axis < x.rank()), "shape {:?} does not have axes {axes:?}", x.shape());
    // TensorFlow sums in 64 bits for the mean of narrower integers.
    if reduce == Reduce::Mean && x.dtype().is_integer() && x.dtype().width() < Some(8) {
        let wide = cast(memory, x, DType::I64)?;
        let mean = self::reduce(memory, &wide, reduce, axes, keep_dims)?;
        return cast(memory, &mean, x.dtype());
    }
    let kept = |(axis, &size): (usize, &usize)| if axes.contains(&axis) { keep_dims.then_some(1) } else { Some(size) };
    let shape: Sizes = x.shape().iter().enumerate().filter_map(kept).collect();
    let count: usize = axes.iter().map(|&axis| x.shape()[axis]).product();
    let is_of_rows = count > 0 && axes.iter().copied().eq(x.rank() - axes.len()..x.rank());
    if let (Ok(flags), Reduce::Min | Reduce::Max, true) = (x.as_slice::<bool>(), reduce, is_of_rows) {
        let decisive = reduce == Reduce::Max;
        let has_decisive = |row: &[bool]| row.iter().fold(false, |any, &flag| any | (flag == decisive));
        return memory.collect(&shape, flags.chunks_exact(count).map(|row| has_decisive(row) == decisive));
    }
    let (mut wide, mut inner) = (widen(memory, x)?, axes.last().map_or(1, |&last| product(&x.shape()[last + 1..])));
    if axes.windows(2).any(|pair| pair[0] + 1 != pair[1]) {
        let order = (0..x.rank()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect_vec();
        (wide, inner) = (std::borrow::Cow::Owned(strided::transpose(memory, &wide, &order)?), 1);
    }
    let result = with_wide!(x.dtype(), T => memory.filled::<T>(&shape, |out| {
        let (input, start) = (wide.as_slice::<T>()?, identity(reduce, x.dtype(), false));
        threads::for_rows(out, inner, input.len() / 4, &|first, out| {
            out.fill(start);
            reduce_blocks(reduce, &input[first * count * inner..], count, inner, out);
        });
        if reduce == Reduce::Mean {
            out.iter_mut().for_each(|sum| *sum = sum.over(T::from_i64(count as i64)));
        }
        Ok(())
    }))?;
    narrow(memory, result, x.dtype())
}

/// Combines the middle axis of `[_, count, inner]` into `out`.
fn reduce_blocks<T: Number>(reduce: Reduce, input: &[T], count: usize, inner: usize, out: &mut [T]) {
    /// Summing long columns in parts keeps the rounding error near that of TensorFlow's tree.
    const PART: usize = 1024;
    let sums = matches!(reduce, Reduce::Sum | Reduce::Mean);
    if inner == 1 && (1..=PART).contains(&count) {
        return with_combine!(reduce, T, combine => fold_rows(input, count, out, combine));
    }
    for (out, block) in out.chunks_exact_mut(inner).zip(input.chunks_exact((count * inner).max(1))) {
        if sums && inner == 1 && T::DTYPE == DType::F32 {
            out[0] = T::from_f64(rows::sum(bytemuck::cast_slice(block)).into());
        } else if sums && count > PART && T::DTYPE.is_float() {
            let mut partial = vec![T::default(); inner];
            for part in block.chunks(PART * inner) {
                partial.fill(T::default());
                reduce_blocks(reduce, part, part.len() / inner, inner, &mut partial);
                out.iter_mut().zip(&partial).for_each(|(out, &sum)| *out = out.plus(sum));
            }
        } else {
            with_combine!(reduce, T, combine => match out {
                [out] => *out = fold_in_lanes(block, *out, combine),
                _ => fold_columns(block, out, combine),
            });
        }
    }
}

/// Combines each row of `count` elements into its own element of `out`, which starts as the identity.
#[inline(always)]
fn fold_rows<T: Number>(input: &[T], count: usize, out: &mut [T], combine: impl Fn(T, T) -> T + Copy) {
    vectorized(
        #[inline(always)]
        || {
            for (out, row) in out.iter_mut().zip(input.chunks_exact(count)) {
                *out = if count < 8 {
                    row.iter().copied().fold(*out, combine)
                } else {
                    rows::fold(row, *out, |value| value, combine)
                };
            }
        },
    );
}

/// Combines each row of `block` into `out`.
#[inline(always)]
fn fold_columns<T: Number>(block: &[T], out: &mut [T], combine: impl Fn(T, T) -> T) {
    vectorized(
        #[inline(always)]
        || match out.len() {
            4..8 => fold_narrow::<T, 4>(block, out, combine),
            8..16 => fold_narrow::<T, 8>(block, out, combine),
            16..=64 => fold_narrow::<T, 16>(block, out, combine),
            // Wider rows are better read one after the other.
            width => {
                for row in block.chunks_exact(width) {
                    for (out, &value) in out.iter_mut().zip(row) {
                        *out = combine(*out, value);
                    }
                }
            }
        },
    );
}

/// `LANES` columns at a time stay in registers. The last of them may overlap those before.
#[inline(always)]
fn fold_narrow<T: Number, const LANES: usize>(block: &[T], out: &mut [T], combine: impl Fn(T, T) -> T) {
    let width = out.len();
    let last = width - LANES;
    let last_start: [T; LANES] = *out.last_chunk().expect("a row fills the lanes");
    for first in (0..width).step_by(LANES).map(|first| first.min(last)) {
        let mut lanes =
            if first == last { last_start } else { *out[first..].first_chunk().expect("it is not the last") };
        for row in block.chunks_exact(width) {
            for (lane, &value) in lanes.iter_mut().zip(&row[first..][..LANES]) {
                *lane = combine(*lane, value);
            }
        }
        out[first..][..LANES].copy_from_slice(&lanes);
    }
}

/// [`rows::fold`] in the widest registers, unless the values are too few to fill its lanes.
#[inline(always)]
fn fold_in_lanes<T: Number>(values: &[T], identity: T, combine: impl Fn(T, T) -> T) -> T {
    if values.len() < rows::LANES {
        return values.iter().copied().fold(identity, combine);
    }
    let mut total = identity;
    vectorized(
        #[inline(always)]
        || total = rows::fold(values, identity, |value| value, combine),
    );
    total
}

/// A NaN is never chosen, unless nothing else is there.
pub(super) fn arg_reduce(memory: &mut Memory, x: &Tensor, largest: bool, axis: usize) -> Result<Tensor> {
    let [_, count, inner] = around(x.shape(), axis)?;
    ensure!(count > 0, "axis {axis} of shape {:?} is empty, so it has no extreme", x.shape());
    let (shape, wide) = (joined(&[&x.shape()[..axis], &x.shape()[axis + 1..]]), widen(memory, x)?);
    with_wide!(x.dtype(), T => {
        let (input, start) = (wide.as_slice::<T>()?, identity::<T>(if largest { Reduce::Max } else { Reduce::Min }, x.dtype(), true));
        if inner == 1 && count >= rows::LANES {
            return memory.filled(&shape, |out| {
                threads::for_rows(out, 1, input.len() / 4, &|first, out| match largest {
                    true => first_extremes(&input[first * count..], count, start, |a, b| a > b, out),
                    false => first_extremes(&input[first * count..], count, start, |a, b| a < b, out),
                });
                Ok(())
            });
        }
        memory.collect(&shape, (0..product(&shape)).map(|at| {
            let line = input[at / inner * count * inner + at % inner..].iter().step_by(inner).zip(0..count as i64);
            line.fold((start, 0), |best, (&v, k)| if (largest && v > best.0) || (!largest && v < best.0) { (v, k) } else { best }).1
        }))
    })
}

/// For each row of `count`, where the first element is that `beats` `start` and all the others, or else 0. Finding that
/// element and then its position are two loops that vectorise.
fn first_extremes<T: Number>(input: &[T], count: usize, start: T, beats: impl Fn(T, T) -> bool, out: &mut [i64]) {
    vectorized(
        #[inline(always)]
        || {
            for (out, row) in out.iter_mut().zip(input.chunks_exact(count)) {
                let best =
                    rows::fold(row, start, |value| value, |best, value| if beats(value, best) { value } else { best });
                let has_best = |part: &[T; rows::LANES]| part.iter().fold(false, |any, &value| any | (value == best));
                let parts = row.as_chunks().0;
                let first = parts.iter().position(has_best).unwrap_or(parts.len()) * rows::LANES;
                let position = row[first..].iter().position(|&value| value == best).filter(|_| beats(best, start));
                *out = position.map_or(0, |at| (first + at) as i64);
            }
        },
    );
}

pub(super) fn cumulative(
    memory: &mut Memory,
    x: &Tensor,
    reduce: Reduce,
    axis: usize,
    exclusive: bool,
    reverse: bool,
) -> Result<Tensor> {
    let ([_, count, inner], wide) = (around(x.shape(), axis)?, widen(memory, x)?);
    let result = with_wide!(x.dtype(), T => memory.filled::<T>(x.shape(), |out| {
        let (input, combine) = (wide.as_slice::<T>()?, with_combine!(reduce, T, combine => combine as fn(T, T) -> T));
        for line in 0..out.len().checked_div(count).unwrap_or(0) {
            let (first, mut total) = (line / inner * count * inner + line % inner, identity(reduce, x.dtype(), false));
            for at in (0..count).map(|k| first + inner * if reverse { count - 1 - k } else { k }) {
                let before = total;
                total = combine(before, input[at]);
                out[at] = if exclusive { before } else { total };
            }
        }
        Ok(())
    }))?;
    narrow(memory, result, x.dtype())
}

/// From the input and the length of its rows to the output.
type RowKernel<'a> = &'a dyn Fn(&[f32], usize, &mut [f32]) -> Result<()>;

/// Maps rows with the vectorised `single`, or with `double` for float64.
fn map_rows(
    memory: &mut Memory,
    x: &Tensor,
    single: RowKernel<'_>,
    double: &dyn Fn(&mut [f64]) -> Result<()>,
) -> Result<Tensor> {
    let Some(&width) = x.shape().last() else { bail!("a scalar has no axis to normalise") };
    if let Ok(input) = x.as_slice::<f64>() {
        return memory.filled(x.shape(), |out| {
            out.copy_from_slice(input);
            out.chunks_exact_mut(width.max(1)).try_for_each(double)
        });
    }
    let wide = widen(memory, x)?;
    let result = memory.filled(x.shape(), |out| single(wide.as_slice()?, width, out))?;
    narrow(memory, result, x.dtype())
}

pub(super) fn softmax(memory: &mut Memory, x: &Tensor, log: bool) -> Result<Tensor> {
    let single = |input: &[f32], width, out: &mut [f32]| {
        rows::softmax(input, width, log, out);
        Ok(())
    };
    map_rows(memory, x, &single, &|row| {
        let most = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = row.iter().map(|value| (value - most).exp()).sum();
        row.iter_mut()
            .for_each(|value| *value = if log { *value - most - total.ln() } else { (*value - most).exp() / total });
        Ok(())
    })
}

pub(super) fn layer_norm(memory: &mut Memory, [x, scale, offset]: [&Tensor; 3], epsilon: f32) -> Result<Tensor> {
    let fits = x.shape().last() == Some(&scale.len()) && scale.len() == offset.len();
    ensure!(
        fits,
        "a scale of {:?} and an offset of {:?} do not fit shape {:?}",
        scale.shape(),
        offset.shape(),
        x.shape()
    );
    let (scale, offset) = (widen(memory, scale)?, widen(memory, offset)?);
    let single = |input: &[f32], _, out: &mut [f32]| {
        rows::layer_norm(input, scale.as_slice()?, offset.as_slice()?, epsilon, out);
        Ok(())
    };
    map_rows(memory, x, &single, &|row| {
        let mean = row.iter().sum::<f64>() / row.len() as f64;
        let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / row.len() as f64;
        for ((value, scale), offset) in row.iter_mut().zip(scale.as_slice::<f64>()?).zip(offset.as_slice::<f64>()?) {
            *value = (*value - mean) / (variance + f64::from(epsilon)).sqrt() * scale + offset;
        }
        Ok(())
    })
}
