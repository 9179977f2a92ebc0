//! Kernels that compare elements with each other: unique and binary search.

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use tfport_compute::vectorized;
use tfport_tensor::{DType, Tensor};

use super::cast::cast;
use super::dims;
use super::indexing::take_rows;
use super::number::{Number, widen, with_wide};
use crate::error::{Result, ensure};
use crate::memory::Memory;
use crate::source::Source;

/// Numbers each key by its first occurrence, and returns those occurrences. `None` equals nothing.
fn number_keys<K: Hash + Eq>(key_at: impl Fn(usize) -> Option<K>, numbers: &mut [i64]) -> Vec<usize> {
    const VACANT: usize = usize::MAX;
    // The keys stay where they are: a slot holds the position of a first occurrence. With so many, few keys collide.
    let mut slots = vec![VACANT; (3 * numbers.len()).next_power_of_two()];
    let mask = slots.len() - 1;
    let hasher = RandomState::default();
    let mut firsts = vec![0; numbers.len()];
    let mut count = 0;
    // Whether a key is new cannot be predicted, so nothing branches on it: a vacant slot reads as the key itself.
    for index in 0..numbers.len() {
        let key = key_at(index);
        let mut first = index;
        if key.is_some() {
            let mut at = hasher.hash_one(&key) as usize & mask;
            while key_at(slots[at].min(index)) != key {
                at = (at + 1) & mask;
            }
            first = slots[at].min(index);
            slots[at] = first;
        }
        numbers[index] = count as i64;
        numbers[index] = numbers[first];
        firsts[count] = index;
        count += usize::from(first == index);
    }
    firsts.truncate(count);
    firsts
}

pub(super) fn unique(memory: &mut Memory, x: &Tensor) -> Result<[Tensor; 2]> {
    let [count] = dims(x)?;
    let mut numbers = memory.buffer(DType::I64, &[count])?;
    let firsts = match x.as_strings() {
        Ok(strings) => number_keys(|at| Some(&strings[at]), numbers.slice()),
        _ if x.dtype().is_float() => {
            let floats = x.to_f64s()?;
            // Adding 0 makes the two zeros one key.
            number_keys(|at| (!floats[at].is_nan()).then(|| (floats[at] + 0.0).to_bits()), numbers.slice())
        }
        _ => {
            let integers = x.to_i64s()?;
            number_keys(|at| Some(integers[at]), numbers.slice())
        }
    };
    Ok([take_rows(memory, Source::Tensor(x), 1, &[firsts.len()], |at| firsts[at])?, numbers.finish()])
}

/// The first position at which `goes_after` fails, by the very probes of C++'s binary searches, so that the answer is
/// TensorFlow's even around NaN.
fn bisect<T: Copy>(sorted: &[T], goes_after: impl Fn(T) -> bool) -> usize {
    let (mut first, mut count) = (0, sorted.len());
    while count > 0 {
        let half = count / 2;
        let is_after = goes_after(sorted[first + half]);
        (first, count) = std::hint::select_unpredictable(is_after, (first + half + 1, count - half - 1), (first, half));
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
    /// Up to here, comparing many values with every boundary beats a search for each.
    const FEW_BOUNDARIES: usize = 64;
    let shape = x.shape();
    let dtype = if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let (x, boundaries) = (cast(memory, x, dtype)?, cast(memory, boundaries, dtype)?);
    with_wide!(dtype, T => {
        let boundaries = boundaries.as_slice::<T>()?;
        let x = x.as_slice::<T>()?;
        memory.filled(shape, |out: &mut [i32]| {
            if boundaries.len() > FEW_BOUNDARIES || !boundaries.is_sorted() {
                out.iter_mut().zip(x).for_each(|(out, &value)| *out = upper_bound(boundaries, value) as i32);
                return Ok(());
            }
            out.fill(boundaries.len() as i32);
            vectorized(#[inline(always)] || {
                for (out, x) in out.chunks_mut(1024).zip(x.chunks(1024)) {
                    for &boundary in boundaries {
                        out.iter_mut().zip(x).for_each(|(out, &value)| *out -= i32::from(value < boundary));
                    }
                }
            });
            Ok(())
        })
    })
}
