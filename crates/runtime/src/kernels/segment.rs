//! Kernels that combine rows by a segment number.

use tfport_compute::rows::map_in_place;
use tfport_compute::{threads, vectorized};
use tfport_ir::op::{Binary, Combiner, Reduce};
use tfport_tensor::{DType, Tensor};

use super::indexing::{check_ids, combine_rows, gather};
use super::number::{Number, identity, narrow, wide, widen, with_wide};
use super::{around, dims, elementwise, joined, size, strided};
use crate::bag::{Term, accumulate};
use crate::error::{Result, bail, ensure};
use crate::memory::Memory;
use crate::source::{Source, integers};

fn check_segments(segments: &[i64], rows: usize, count: usize) -> Result<()> {
    ensure!(segments.len() == rows, "there are {} segment ids for {rows} rows", segments.len());
    if is_sorted(segments) && segments.last().is_none_or(|&last| last < count as i64) {
        return Ok(());
    }
    match segments.iter().position(|&segment| segment >= count as i64) {
        Some(at) => bail!("segment id {} at position {at} is not in [0, {count})", segments[at]),
        None => Ok(()),
    }
}

pub(super) fn segment(
    memory: &mut Memory,
    x: &Tensor,
    segments: &Tensor,
    count: usize,
    reduce: Reduce,
) -> Result<Tensor> {
    let (segments, wide) = (integers(segments)?, widen(memory, x)?);
    check_segments(&segments, around(x.shape(), 0)?[1], count)?;
    let result = with_wide!(x.dtype(), T => memory.filled::<T>(&joined(&[&[count], &x.shape()[1..]]), |out| {
        out.fill(identity(reduce, x.dtype(), true));
        combine_rows(reduce, wide.as_slice()?, &segments, out);
        Ok(())
    }))?;
    narrow(memory, result, x.dtype())
}

/// Without a branch per element, so that it vectorises.
pub(super) fn is_sorted(values: &[i64]) -> bool {
    let mut falls = 0;
    vectorized(
        #[inline(always)]
        || {
            for (a, b) in values.iter().zip(values.get(1..).unwrap_or_default()) {
                falls |= i64::from(a > b);
            }
        },
    );
    falls == 0
}

pub(super) fn count(memory: &mut Memory, segments: &Tensor) -> Result<Tensor> {
    let segments = integers(segments)?;
    ensure!(is_sorted(&segments), "the segment ids are not sorted");
    ensure!(segments.first().is_none_or(|&first| first >= 0), "segment id {} is negative", segments[0]);
    memory.collect(&[], [segments.last().map_or(0, |last| last.saturating_add(1))])
}

pub(super) fn ids(memory: &mut Memory, splits: &Tensor) -> Result<Tensor> {
    let splits = integers(splits)?;
    let lengths = || splits.windows(2).map(|ends| ends[1].wrapping_sub(ends[0]).max(0) as usize);
    memory.filled(&[lengths().fold(0, usize::saturating_add)], |mut out: &mut [i64]| {
        for (length, row) in lengths().zip(0..) {
            out.split_off_mut(..length).expect("the lengths were added up").fill(row);
        }
        Ok(())
    })
}

/// `rest` is the row indices, the segments, their count, and perhaps weights.
pub(super) fn embedding_bag(
    memory: &mut Memory,
    table: Source<'_>,
    rest: &[&Tensor],
    combiner: Combiner,
) -> Result<Tensor> {
    if let &[ids, segments, count, weights] = rest
        && ids.len() != weights.len()
    {
        let shape = if ids.len() == 1 { weights.shape() } else { ids.shape() };
        let [ids, weights] = [strided::broadcast(memory, ids, shape)?, strided::broadcast(memory, weights, shape)?];
        return embedding_bag(memory, table, &[&ids, segments, count, &weights], combiner);
    }
    let ([_, rows, length], count, weights) = (around(table.shape(), 0)?, size(rest[2])?, rest.get(3).copied());
    let (ids, segments) = (integers(rest[0])?, integers(rest[1])?);
    check_ids(&ids, rows)?;
    check_segments(&segments, ids.len(), count)?;

    let (shape, dtype) = (joined(&[&[count], &table.shape()[1..]]), table.dtype());
    let weights = weights.map(|weights| widen(memory, weights)).transpose()?;
    let mut buffer = memory.buffer(wide(dtype), &shape)?;
    if dtype == DType::F32 {
        let weights = weights.as_deref().map(Tensor::as_slice::<f32>).transpose()?;
        let matrix = table.rows(length);
        // Sorted segments tell each thread where its own terms are.
        let nanoseconds = if is_sorted(&segments) { ids.len() * (8 + length / 4) } else { 0 };
        threads::for_rows(buffer.slice::<f32>(), length, nanoseconds, &|first, out| {
            out.fill(0.0);
            let bounds =
                [first, first + out.len() / length].map(|bag| segments.partition_point(|&other| other < bag as i64));
            let own = if nanoseconds > 0 { bounds[0]..bounds[1] } else { 0..ids.len() };
            let (ids, segments) = (&ids[own.clone()], &segments[own.clone()]);
            let weights = weights.map(|weights| &weights[own]);
            let term = |at: usize| {
                let bag = usize::try_from(segments[at]).ok()? - first;
                Some(Term { bag, weight: weights.map_or(1.0, |weights| weights[at]) })
            };
            accumulate(matrix, ids.len(), |at| ids[at] as usize, term, out);
            normalise(out, length, first, segments, weights, combiner);
        });
        return Ok(buffer.finish());
    }
    let terms = gather(memory, table, rest[0], 0, 0)?.reshape(&[ids.len(), length])?;
    let mut terms = widen(memory, &terms)?.into_owned();
    if let Some(weights) = &weights {
        terms = elementwise::binary(memory, Binary::Mul, &terms, &weights.reshape(&[ids.len(), 1])?)?;
    }
    with_wide!(dtype, T => {
        let out = buffer.slice::<T>();
        out.fill(T::default());
        combine_rows(Reduce::Sum, terms.as_slice()?, &segments, out);
        normalise(out, length, 0, &segments, weights.as_deref().map(Tensor::as_slice).transpose()?, combiner);
        Ok(())
    })?;
    narrow(memory, buffer.finish(), dtype)
}

/// Divides each bag by the sum of its weights, or the root of their summed squares. `sums` are rows of `length`, for the
/// bags from `first` on.
fn normalise<T: Number>(
    sums: &mut [T],
    length: usize,
    first: usize,
    segments: &[i64],
    weights: Option<&[T]>,
    combiner: Combiner,
) {
    if combiner == Combiner::Sum || sums.is_empty() {
        return;
    }
    let mut divisors = vec![T::default(); sums.len() / length];
    for (at, &segment) in segments.iter().enumerate() {
        let weight = weights.map_or(T::from_i64(1), |weights| weights[at]);
        if let Some(divisor) = divisors.get_mut((segment as usize).wrapping_sub(first)) {
            *divisor = divisor.plus(if combiner == Combiner::SqrtN { weight.times(weight) } else { weight });
        }
    }
    vectorized(
        #[inline(always)]
        || {
            for (sums, &total) in sums.chunks_exact_mut(length).zip(&divisors) {
                let divisor = if combiner == Combiner::SqrtN { T::from_f64(total.as_f64().sqrt()) } else { total };
                if divisor == T::default() {
                    sums.fill(divisor);
                } else {
                    map_in_place(
                        sums,
                        #[inline(always)]
                        |sum| sum.over(divisor),
                    );
                }
            }
        },
    );
}

pub(super) fn bincount(
    memory: &mut Memory,
    indices: &Tensor,
    size: usize,
    weights: Option<&Tensor>,
    dtype: DType,
    binary: bool,
) -> Result<Tensor> {
    let ([rows, width], ids) = (dims(indices)?, integers(indices)?);
    if let Some(at) = ids.iter().position(|&id| id < 0) {
        bail!("value {} at position {at} is negative, so it has no bin", ids[at]);
    }
    ensure!(
        weights.is_none_or(|weights| weights.shape() == indices.shape()),
        "the weights must have shape {:?}",
        indices.shape()
    );
    let weights = weights.map(|weights| widen(memory, weights)).transpose()?;
    let result = with_wide!(dtype, T => memory.filled::<T>(&[rows, size], |out| {
        let (weights, one) = (weights.as_ref().map(|weights| weights.as_slice::<T>()).transpose()?, identity::<T>(Reduce::Prod, dtype, true));
        out.fill(T::default());
        for (at, &id) in ids.iter().enumerate().filter(|(_, id)| (**id as usize) < size) {
            let bin = &mut out[at / width * size + id as usize];
            *bin = if binary { one } else { bin.plus(weights.map_or(one, |weights| weights[at])) };
        }
        Ok(())
    }))?;
    narrow(memory, result, dtype)
}
