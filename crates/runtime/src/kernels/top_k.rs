//! The largest values of each row, and sorting, which TensorFlow spells as taking them all.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use tfport_compute::{
    COLUMN_STEP, PackedMatrix, RoughMatrix, RoughRow, exact_product, matmul_columns, threads, vectorized,
};
use tfport_tensor::{DType, Tensor};

use super::indexing::take_rows;
use super::linear::Layout;
use super::number::{Number, widen, with_wide};
use super::{Call, joined, linear, size};
use crate::error::{Result, bail, ensure};
use crate::memory::Memory;
use crate::source::{Rows, Source};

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
                    if let Ok(run) = <&[T; RUN]>::try_from(run) {
                        let mut any = false;
                        for &value in run {
                            any |= may_beat(value);
                        }
                        if !any {
                            continue;
                        }
                    }
                    // Few beat the bar, at random, so they are found without a branch on each.
                    let mut hits = 0u32;
                    for (at, &value) in run.iter().enumerate() {
                        hits |= u32::from(may_beat(value)) << at;
                    }
                    while hits != 0 {
                        let at = hits.trailing_zeros() as usize;
                        self.kept.push((R::new(order(run[at]), start + at), run[at]));
                        hits &= hits - 1;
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

/// With so few rows and so large a matrix, a product waits for memory.
const FEW_ROWS: usize = 16;
const MANY_FLOATS: usize = 4 << 20;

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
        memory.admit(rows * (2 * k + 64), 32 * threads::limit())?;
        let task = Search { left, rows, depth, columns };
        let is_memory_bound = transposed && rows <= FEW_ROWS && depth * columns >= MANY_FLOATS;
        let items = call.source(1).0;
        let mut pack = || RoughMatrix::new(linear::load(memory, items).ok()?.as_slice().ok()?, depth).map(Box::new);
        let rough = (is_memory_bound && k < columns / 64).then(|| call.cache.rough.get_or_init(&mut pack).as_deref());
        let mut found = rough.flatten().and_then(|rough| task.by_way_of(rough, items, k));
        if found.is_none() {
            linear::Packing { shape, strides, groups: 1 }.with(memory, call, &mut |packed| {
                found = Some(task.exactly(&packed[0], k));
            })?;
        }
        let outputs = values.slice::<f32>().chunks_exact_mut(k).zip(positions.slice::<i64>().chunks_exact_mut(k));
        for ((values, positions), mut best) in outputs.zip(found.into_iter().flatten()) {
            for ((value, position), (rank, score)) in values.iter_mut().zip(positions).zip(best.sorted()) {
                (*value, *position) = (*score, rank.position() as i64);
            }
        }
    }
    Ok([values.finish(), positions.finish()])
}

/// The rows whose best columns are sought, and the sizes of the product.
struct Search<'a> {
    left: &'a [f32],
    rows: usize,
    depth: usize,
    columns: usize,
}

/// Writes the products of the rows from this one on with some columns.
type Scorer<'a> = &'a (dyn Fn(usize, Range<usize>, &mut [f32]) + Sync);

impl Search<'_> {
    /// The candidates of each row. Each task takes its own columns for all rows, so the matrix is read once.
    fn best(&self, k: usize, score: Scorer<'_>) -> Vec<Best<f32, u64>> {
        /// A block of scores stays in the second-level cache.
        const ROWS_AT_ONCE: usize = 48;
        let none = || (0..self.rows).map(|_| Best::new(k)).collect::<Vec<_>>();
        let blocks = self.columns.div_ceil(COLUMN_STEP);
        // Each task has to raise its own bars, so a thread has only one, which takes stretches until none are left.
        let tasks = threads::tasks_for(self.rows.max(8) * self.depth * self.columns / 32).min(threads::limit());
        let stretch = blocks.div_ceil(16 * tasks);
        let next = AtomicUsize::new(0);
        let all = Mutex::new(none());
        threads::for_each(tasks, &|_| {
            let mut own = none();
            let mut scores = vec![0.0; self.rows.min(ROWS_AT_ONCE) * COLUMN_STEP];
            let starts =
                std::iter::repeat_with(|| next.fetch_add(stretch, Relaxed)).take_while(|&start| start < blocks);
            for block in starts.flat_map(|start| start..blocks.min(start + stretch)) {
                let columns = block * COLUMN_STEP..self.columns.min((block + 1) * COLUMN_STEP);
                for (bests, first) in own.chunks_mut(ROWS_AT_ONCE).zip((0..).step_by(ROWS_AT_ONCE)) {
                    let scores = &mut scores[..bests.len() * columns.len()];
                    score(first, columns.clone(), scores);
                    for (best, row) in bests.iter_mut().zip(scores.chunks_exact(columns.len())) {
                        best.offer(row, columns.start);
                    }
                }
            }
            for (all, own) in all.lock().unwrap_or_else(PoisonError::into_inner).iter_mut().zip(own) {
                all.kept.extend(own.kept);
                all.trim();
            }
        });
        all.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    fn exactly(&self, items: &PackedMatrix, k: usize) -> Vec<Best<f32, u64>> {
        self.best(k, &|first, columns, scores| matmul_columns(&self.left[first * self.depth..], items, columns, scores))
    }

    /// The same answer from a shortlist of the highest upper bounds, whose scores are then computed exactly from `items`.
    /// `None` unless `k` of those beat the bounds of all that is not listed.
    fn by_way_of(&self, rough: &RoughMatrix, items: Source<'_>, k: usize) -> Option<Vec<Best<f32, u64>>> {
        let vectors = items.rows(self.depth);
        let rounded: Vec<_> = self.left.chunks_exact(self.depth).map(RoughRow::new).collect::<Option<_>>()?;
        let length = 3 * k + 64;
        let mut lists = self.best(length, &|first, columns, scores| rough.multiply(&rounded[first..], columns, scores));
        threads::for_rows(&mut lists, 1, self.rows * length * self.depth, &|first, lists| {
            for (list, row) in lists.iter_mut().zip(self.left.chunks_exact(self.depth).skip(first)) {
                *list = Best { k, kept: proven(list.sorted(), row, vectors), bar: None };
            }
        });
        lists.iter().all(|list| list.kept.len() >= k).then_some(lists)
    }
}

/// The exact scores of a sorted shortlist, as far as they beat its lowest bound.
fn proven(listed: &[(u64, f32)], row: &[f32], vectors: Rows<'_>) -> Vec<(u64, f32)> {
    let lowest_bound = listed.last().map_or(f32::INFINITY, |(_, bound)| *bound);
    let position = |at: usize| listed[at].0.position();
    let scored = (0..listed.len()).map(|at| {
        vectors.look_ahead(at, listed.len(), |later| position(later)..position(later) + 1);
        let score = exact_product(row, &vectors.get(position(at)));
        (u64::new(order(score), position(at)), score)
    });
    scored.filter(|&(_, score)| score > lowest_bound).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortlist_gives_the_exact_top_or_gives_up() {
        let mut random = fastrand::Rng::with_seed(9);
        let [rows, depth, columns, k] = [3, 9, 2000, 5];
        // In the second round the items differ only past the digits of a byte.
        for (spread, is_proven) in [(1.0, true), (1e-4, false)] {
            let mut floats =
                |count: usize, spread: f32| (0..count * depth).map(|_| 0.7 + spread * random.f32()).collect();
            let (left, vectors): (Vec<f32>, Vec<f32>) = (floats(rows, 1.0), floats(columns, spread));
            let task = Search { left: &left, rows, depth, columns };
            let matrix = tfport_compute::Matrix::dense(&vectors, [depth, columns], true);
            let packed = PackedMatrix::new(matrix).unwrap();
            let tops =
                |all: Vec<Best<f32, u64>>| all.into_iter().map(|mut best| best.sorted().to_vec()).collect::<Vec<_>>();
            let expected = tops(task.exactly(&packed, k));
            let items = Tensor::new(&[columns, depth], vectors.clone()).unwrap();
            let found = task.by_way_of(&RoughMatrix::new(&vectors, depth).unwrap(), Source::Tensor(&items), k);
            assert_eq!(found.map(tops), is_proven.then_some(expected));
        }
    }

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
