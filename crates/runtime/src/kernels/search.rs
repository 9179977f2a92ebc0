//! Kernels that compare elements with each other: unique, binary search and top-k.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::hash::Hash;

use tfport_tensor::{DType, Tensor};

use super::cast::cast;
use super::indexing::take_rows;
use super::number::{Number, widen, with_wide};
use super::{dims, joined};
use crate::error::{Result, bail, ensure};
use crate::memory::Memory;
use crate::source::Source;

/// Numbers each key by its first occurrence, and returns those occurrences. `None` equals nothing.
fn number_keys<K: Hash + Eq>(keys: impl Iterator<Item = Option<K>>, numbers: &mut [i64]) -> Vec<usize> {
    let (mut firsts, mut seen) = (Vec::new(), HashMap::with_capacity(numbers.len()));
    for (index, (key, number)) in keys.zip(numbers).enumerate() {
        let next = firsts.len() as i64;
        *number = key.map_or(next, |key| *seen.entry(key).or_insert(next));
        firsts.extend((*number == next).then_some(index));
    }
    firsts
}

pub(super) fn unique(memory: &mut Memory, x: &Tensor) -> Result<[Tensor; 2]> {
    let [count] = dims(x)?;
    let mut numbers = memory.buffer(DType::I64, &[count])?;
    let firsts = match x.as_strings() {
        Ok(strings) => number_keys(strings.iter().map(Some), numbers.slice()),
        // Adding 0 makes the two zeros one key.
        _ if x.dtype().is_float() => number_keys(
            x.to_f64s()?.into_iter().map(|v| (!v.is_nan()).then(|| (v + 0.0).to_bits().cast_signed())),
            numbers.slice(),
        ),
        _ => number_keys(x.to_i64s()?.into_iter().map(Some), numbers.slice()),
    };
    Ok([take_rows(memory, Source::Tensor(x), 1, &[firsts.len()], |at| firsts[at])?, numbers.finish()])
}

/// The first position at which `goes_after` fails, by the very probes of C++'s binary searches, so that the answer is
/// TensorFlow's even around NaN.
fn bisect<T: Copy>(sorted: &[T], goes_after: impl Fn(T) -> bool) -> usize {
    let (mut first, mut count) = (0, sorted.len());
    while count > 0 {
        let half = count / 2;
        (first, count) =
            if goes_after(sorted[first + half]) { (first + half + 1, count - half - 1) } else { (first, half) };
    }
    first
}

fn upper_bound<T: Number>(sorted: &[T], value: T) -> usize {
    bisect(sorted, |probe| value.partial_cmp(&probe) != Some(Ordering::Less))
}

pub(super) fn search_sorted(memory: &mut Memory, sorted: &Tensor, values: &Tensor, right: bool) -> Result<Tensor> {
    let ([rows, length], [value_rows, width]) = (dims(sorted)?, dims(values)?);
    ensure!(rows == value_rows, "there are {rows} sorted rows for {value_rows} rows of values");
    let (sorted, values) = (widen(memory, sorted)?, widen(memory, values)?);
    with_wide!(values.dtype(), T => {
        let sorted = sorted.as_slice::<T>()?;
        memory.collect(values.shape(), values.as_slice::<T>()?.iter().enumerate().map(|(at, &value)| {
            let row = &sorted[at / width * length..][..length];
            (if right { upper_bound(row, value) } else { bisect(row, |probe| probe < value) }) as i64
        }))
    })
}

/// Integers are compared as float32, as C++ compares them with a float.
pub(super) fn bucketize(memory: &mut Memory, x: &Tensor, boundaries: &Tensor) -> Result<Tensor> {
    let dtype = if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let (x, boundaries) = (cast(memory, x, dtype)?, cast(memory, boundaries, dtype)?);
    with_wide!(dtype, T => {
        let boundaries = boundaries.as_slice::<T>()?;
        memory.collect(x.shape(), x.as_slice::<T>()?.iter().map(|&value| upper_bound(boundaries, value) as i32))
    })
}

pub(super) fn top_k(memory: &mut Memory, x: &Tensor, k: usize) -> Result<[Tensor; 2]> {
    let Some((&length, outer)) = x.shape().split_last() else { bail!("a scalar has no top k") };
    ensure!(k <= length, "cannot take the top {k} of {length} values");
    let (shape, wide) = (joined(&[outer, &[k]]), widen(memory, x)?);
    let positions = memory.filled(&shape, |out| with_wide!(x.dtype(), T => wide.as_slice::<T>().map(|x| rank_rows(x, length, k, out)).map_err(Into::into)))?;
    let chosen = positions.as_slice::<i64>()?;
    Ok([take_rows(memory, Source::Tensor(x), 1, &shape, |at| at / k * length + chosen[at] as usize)?, positions])
}

/// NaN counts as the largest value.
fn rank_rows<T: Number>(x: &[T], length: usize, k: usize, out: &mut [i64]) {
    let mut order: Vec<(T, i64)> = Vec::new();
    let before = |(a, i): &(T, i64), (b, j): &(T, i64)| {
        b.partial_cmp(a).unwrap_or_else(|| b.is_nan().cmp(&a.is_nan())).then(i.cmp(j))
    };
    for (out, row) in out.chunks_exact_mut(k.max(1)).zip(x.chunks_exact(length.max(1))) {
        order.clear();
        order.extend(row.iter().copied().zip(0..));
        order.select_nth_unstable_by(k - 1, before);
        order[..k].sort_unstable_by(before);
        out.iter_mut().zip(&order).for_each(|(out, (_, position))| *out = *position);
    }
}
