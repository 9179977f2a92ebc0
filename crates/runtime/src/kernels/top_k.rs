//! The largest values of each row, and sorting, which TensorFlow spells as taking them all.

use std::sync::{Mutex, PoisonError};

use tfport_compute::{COLUMN_STEP, PackedMatrix, matmul_columns, threads, vectorized};
use tfport_tensor::{DType, Tensor};

use super::indexing::take_rows;
use super::linear::Layout;
use super::number::{Number, widen, with_wide};
use super::{Call, joined, linear, size};
use crate::error::{Result, bail, ensure};
use crate::memory::Memory;
use crate::source::Source;

/// A value and its position as one integer, so that the smallest stands for the largest value, at its first position.
trait Rank: Copy + Ord + Send {
    fn new(order: u64, position: usize) -> Self;
    fn position(self) -> usize;
}

/// For values of 32 bits, in a row of less than 2^32.
impl Rank for u64 {
    #[inline(always)]
    fn new(order: u64, position: usize) -> Self {
        !order << 32 | position as u64
    }

    fn position(self) -> usize {
        self as u32 as usize
    }
}

impl Rank for u128 {
    #[inline(always)]
    fn new(order: u64, position: usize) -> Self {
        u128::from(!order) << 64 | position as u128
    }

    fn position(self) -> usize {
        self as u64 as usize
    }
}

/// An unsigned integer as wide as `value` that is ordered as the values are. NaN is the largest, and the zeros are equal.
#[inline(always)]
fn order<T: Number>(value: T) -> u64 {
    let sign = 1u64 << (8 * size_of::<T>() - 1);
    let all = sign | (sign - 1);
    let bits = |value: T| match size_of::<T>() {
        4 => u64::from(bytemuck::cast::<T, u32>(value)),
        _ => bytemuck::cast::<T, u64>(value),
    };
    match T::DTYPE {
        DType::U64 => bits(value),
        DType::I32 | DType::I64 => bits(value) ^ sign,
        _ if value.is_nan() => all,
        _ => {
            let bits = bits(value.plus(T::default()));
            bits ^ if bits & sign == 0 { sign } else { all }
        }
    }
}

/// The best `k` of the values that it has been offered, and perhaps some more.
struct Best<T, R> {
    k: usize,
    kept: Vec<(R, T)>,
    /// The worst of `k` values that came earlier. Few later ones beat it, so most are passed over in bulk.
    bar: Option<T>,
}

impl<T: Number, R: Rank> Best<T, R> {
    fn new(k: usize) -> Self {
        Self { k, kept: Vec::new(), bar: None }
    }

    /// `values` stand from `first` on, after all that were offered before.
    fn offer(&mut self, values: &[T], first: usize) {
        const RUN: usize = 32;
        vectorized(
            #[inline(always)]
            || {
                for (run, start) in values.chunks(RUN).zip((first..).step_by(RUN)) {
                    let bar = self.bar;
                    #[allow(clippy::neg_cmp_op_on_partial_ord, reason = "a NaN must get through")]
                    let may_beat = |value: T| bar.is_none_or(|bar| !(value <= bar));
                    if <&[T; RUN]>::try_from(run).is_ok_and(|run| !run.iter().fold(false, |any, &v| any | may_beat(v)))
                    {
                        continue;
                    }
                    for (&value, position) in run.iter().zip(start..).filter(|(value, _)| may_beat(**value)) {
                        self.kept.push((R::new(order(value), position), value));
                    }
                    if self.kept.len() >= 2 * self.k + RUN {
                        self.trim();
                    }
                }
            },
        );
    }

    #[inline(never)]
    fn trim(&mut self) {
        if self.kept.len() > self.k {
            self.bar = Some(self.kept.select_nth_unstable_by_key(self.k - 1, |(rank, _)| *rank).1.1);
            self.kept.truncate(self.k);
        }
    }

    /// The best first.
    fn sorted(&mut self) -> &[(R, T)] {
        self.trim();
        self.kept.sort_unstable_by_key(|(rank, _)| *rank);
        &self.kept
    }
}

pub(super) fn top_k(memory: &mut Memory, x: &Tensor, k: usize) -> Result<[Tensor; 2]> {
    let Some((&length, outer)) = x.shape().split_last() else { bail!("a scalar has no top k") };
    ensure!(k <= length, "cannot take the top {k} of {length} values");
    let (shape, wide) = (joined(&[outer, &[k]]), widen(memory, x)?);
    let is_narrow = wide.dtype().width() == Some(4) && u32::try_from(length).is_ok();
    let positions = memory.filled(&shape, |out| {
        with_wide!(x.dtype(), T => {
            let rank_rows = if is_narrow { rank_rows::<T, u64> } else { rank_rows::<T, u128> };
            rank_rows(wide.as_slice()?, length, k, out);
            Ok(())
        })
    })?;
    let chosen = positions.as_slice::<i64>()?;
    Ok([take_rows(memory, Source::Tensor(x), 1, &shape, |at| at / k * length + chosen[at] as usize)?, positions])
}

fn rank_rows<T: Number, R: Rank>(x: &[T], length: usize, k: usize, out: &mut [i64]) {
    threads::for_rows(out, k, x.len() / 4 + out.len() * 16, &|first, out| {
        let mut best = Best::<T, R>::new(k);
        let mut ranks: Vec<R> = Vec::new();
        for (out, row) in out.chunks_exact_mut(k).zip(x[first * length..].chunks_exact(length)) {
            ranks.clear();
            if 4 * k < length {
                best.kept.clear();
                best.bar = None;
                best.offer(row, 0);
                ranks.extend(best.sorted().iter().map(|(rank, _)| *rank));
            } else {
                ranks.extend(row.iter().enumerate().map(|(position, &value)| R::new(order(value), position)));
                if k < length {
                    ranks.select_nth_unstable(k - 1);
                }
                ranks[..k].sort_unstable();
            }
            out.iter_mut().zip(&ranks).for_each(|(out, rank)| *out = rank.position() as i64);
        }
    });
}

/// The top `k` of `x` times a constant float32 matrix, whose scores are never stored. The operands are those three.
pub(crate) fn of_product(memory: &mut Memory, call: Call<'_>, transposed: bool) -> Result<[Tensor; 2]> {
    let (x, k) = (call.inputs[0], size(call.inputs[1])?);
    let Layout { outer, shape, strides } = linear::layout(x, call.source(1).0, transposed)?;
    let [depth, columns] = shape;
    ensure!(k <= columns, "cannot take the top {k} of {columns} values");
    let result = joined(&[&outer, &[k]]);
    let mut values = memory.buffer(DType::F32, &result)?;
    let mut positions = memory.buffer(DType::I64, &result)?;
    if !result.contains(&0) {
        let left = x.as_slice::<f32>()?;
        let rows = outer.iter().product::<usize>();
        let mut found = Vec::new();
        memory.admit(rows * (2 * k + 64), 16 * threads::limit())?;
        linear::with_packed(memory, call, (shape, strides, 1), &mut |packed| {
            found = search(left, [rows, depth], &packed[0], k)
        })?;
        let outputs = values.slice::<f32>().chunks_exact_mut(k).zip(positions.slice::<i64>().chunks_exact_mut(k));
        for ((values, positions), mut best) in outputs.zip(found) {
            for ((value, position), (rank, score)) in values.iter_mut().zip(positions).zip(best.sorted()) {
                (*value, *position) = (*score, rank.position() as i64);
            }
        }
    }
    Ok([values.finish(), positions.finish()])
}

/// The candidates of each row. Each task takes its own columns for all rows, so the matrix is read once.
fn search(left: &[f32], [rows, depth]: [usize; 2], right: &PackedMatrix, k: usize) -> Vec<Best<f32, u64>> {
    /// A block of scores stays in the second-level cache.
    const ROWS_AT_ONCE: usize = 48;
    let none = || (0..rows).map(|_| Best::new(k)).collect::<Vec<_>>();
    let blocks = right.columns().div_ceil(COLUMN_STEP);
    // Each task has to raise its own bars, so there are only a few.
    let tasks = threads::tasks_for(rows.max(8) * depth * right.columns() / 32).min(2 * threads::limit());
    let all = Mutex::new(none());
    threads::for_each(tasks, &|task| {
        let mut own = none();
        let mut scores = vec![0.0; rows.min(ROWS_AT_ONCE) * COLUMN_STEP];
        for block in task * blocks / tasks..(task + 1) * blocks / tasks {
            let columns = block * COLUMN_STEP..right.columns().min((block + 1) * COLUMN_STEP);
            for (bests, first) in own.chunks_mut(ROWS_AT_ONCE).zip((0..).step_by(ROWS_AT_ONCE)) {
                let scores = &mut scores[..bests.len() * columns.len()];
                matmul_columns(&left[first * depth..], right, columns.clone(), scores);
                bests
                    .iter_mut()
                    .zip(scores.chunks_exact(columns.len()))
                    .for_each(|(best, row)| best.offer(row, columns.start));
            }
        }
        for (all, own) in all.lock().unwrap_or_else(PoisonError::into_inner).iter_mut().zip(own) {
            all.kept.extend(own.kept);
            all.trim();
        }
    });
    all.into_inner().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_top_is_the_start_of_a_stable_sort() {
        let mut random = fastrand::Rng::with_seed(3);
        let special = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0];
        for _ in 0..300 {
            let length = random.usize(1..700);
            let k = if random.bool() { random.usize(0..=length) } else { random.usize(0..=length.min(5)) };
            let mut value = || if random.u8(..) < 3 { special[random.usize(..5)] } else { f32::from(random.i8(..)) };
            let values: Vec<f32> = (0..2 * length).map(|_| value()).collect();
            let mut expected = Vec::new();
            for row in values.chunks(length) {
                let mut positions: Vec<i64> = (0..length as i64).collect();
                let at = |position: &i64| row[*position as usize];
                positions.sort_by(|a, b| at(b).partial_cmp(&at(a)).unwrap_or(at(b).is_nan().cmp(&at(a).is_nan())));
                expected.extend(&positions[..k]);
            }
            let doubles = Tensor::new(&[2, length], values.iter().map(|&value| f64::from(value)).collect());
            for x in [Tensor::new(&[2, length], values), doubles] {
                let [_, positions] = top_k(&mut Memory::new(usize::MAX), &x.unwrap(), k).unwrap();
                assert_eq!(positions.as_slice::<i64>().unwrap(), expected);
            }
        }
    }
}
