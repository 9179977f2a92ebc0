//! Ragged tensors, and gathering their rows.

use std::ops::Range;

use tfport_compute::{prefetch, threads};
use tfport_tensor::{DType, Sizes, Tensor};

use crate::error::{KernelError, Result, RunError, ensure};
use crate::memory::Memory;
use crate::source::{Source, describe_position, first_outside, integers};

/// How many rows ahead splits are asked for.
const AHEAD: usize = 32;

/// Rows of varying length: dense values, and one vector of row splits per ragged dimension, outermost first.
///
/// ```
/// use tfport_runtime::{RaggedTensor, Tensor};
///
/// // [[1, 2, 3], [], [4, 5, 6, 7], [8, 9]]
/// let rows = RaggedTensor::new(vec![Tensor::vector(vec![0i64, 3, 3, 7, 9])], Tensor::vector((1..=9).collect()))?;
/// let chosen = rows.gather(&Tensor::vector(vec![2, 1, 0, 3]))?;
/// assert_eq!(chosen.splits()[0].as_slice::<i64>()?, [0, 4, 4, 7, 9]);
/// assert_eq!(chosen.values().as_slice::<i32>()?, [4, 5, 6, 7, 1, 2, 3, 8, 9]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RaggedTensor {
    splits: Vec<Tensor>,
    values: Tensor,
}

impl RaggedTensor {
    /// Checks the splits, once. They are vectors of one type, int32 or int64, and `values` has rank 1 or more.
    pub fn new(splits: Vec<Tensor>, values: Tensor) -> Result<Self, RunError> {
        validate(&splits.iter().collect::<Vec<_>>(), values.shape())?;
        Ok(Self { splits, values })
    }

    /// The row splits of each ragged dimension. A scalar index into a single ragged dimension leaves none.
    pub fn splits(&self) -> &[Tensor] {
        &self.splits
    }

    /// The innermost values.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// The rows at `indices`, which are int32 or int64 and of any rank.
    ///
    /// The result starts with one splits vector for each axis of `indices` but the first. A scalar index drops the
    /// outermost ragged dimension.
    pub fn gather(&self, indices: &Tensor) -> Result<Self, RunError> {
        let splits: Vec<_> = self.splits.iter().collect();
        let (splits, values) = gather(&mut Memory::new(usize::MAX), &splits, Source::Tensor(&self.values), indices)?;
        Ok(Self { splits, values })
    }
}

/// Checks that each level's splits are sorted, and point into the next level.
pub(crate) fn validate(splits: &[&Tensor], values: &[usize]) -> Result<()> {
    ensure!(!values.is_empty(), "ragged values must have rank 1 or more");
    for (level, tensor) in splits.iter().enumerate() {
        let is_index = matches!(tensor.dtype(), DType::I32 | DType::I64) && tensor.dtype() == splits[0].dtype();
        ensure!(is_index && tensor.rank() == 1, "ragged splits must be vectors of one type, int32 or int64");
        ensure!(!tensor.is_empty(), "ragged splits may not be empty, but splits[{level}] is");
    }
    for (level, tensor) in splits.iter().enumerate() {
        let points = integers(tensor)?;
        let (first, last) = (points[0], points[points.len() - 1]);
        ensure!(first >= 0, "ragged splits must be non-negative, but splits[{level}] starts at {first}");
        if let Some(at) = points.windows(2).position(|pair| pair[0] > pair[1]) {
            let (before, after) = (points[at], points[at + 1]);
            return Err(KernelError::Invalid(format!(
                "ragged splits must be sorted, but splits[{level}] falls from {before} to {after} at position {}",
                at + 1
            )));
        }
        let (rows, what) =
            splits.get(level + 1).map_or((values[0], "values"), |next| (next.len() - 1, "the next level"));
        ensure!(
            last as u64 <= rows as u64,
            "ragged splits[{level}] ends at {last} and so points past {what} ({rows} rows)"
        );
    }
    Ok(())
}

/// Gathers from splits that passed [`validate`].
pub(crate) fn gather(
    memory: &mut Memory,
    splits: &[&Tensor],
    values: Source<'_>,
    indices: &Tensor,
) -> Result<(Vec<Tensor>, Tensor)> {
    ensure!(!splits.is_empty(), "a ragged gather needs a ragged dimension");
    let (ids, rows, dtype) = (integers(indices)?, splits[0].len() - 1, splits[0].dtype());
    if let Some(position) = first_outside(&ids, rows) {
        let at = describe_position(indices.shape(), position);
        return Err(KernelError::Invalid(format!("indices{at} = {} is not in [0, {rows})", ids[position])));
    }
    let mut results = Vec::new();
    let mut outer = 1;
    for sizes in indices.shape().windows(2) {
        outer *= sizes[0];
        results.push(splits_tensor(memory, dtype, outer, (0..outer).map(|_| sizes[1]))?);
    }
    memory.admit(ids.len(), size_of::<Range<usize>>())?;
    let mut runs: Vec<Range<usize>> = ids.iter().map(|&id| id as usize..id as usize + 1).collect();
    for (level, points) in splits.iter().enumerate() {
        let level_splits = match points.as_slice::<i64>() {
            Ok(points) => descend(memory, dtype, points, &mut runs),
            Err(_) => descend(memory, dtype, points.as_slice::<i32>()?, &mut runs),
        }?;
        if level > 0 || indices.rank() > 0 {
            results.push(level_splits);
        }
    }
    Ok((results, copy_runs(memory, values, runs)?))
}

/// The running sums of `count` row lengths.
fn splits_tensor(
    memory: &mut Memory,
    dtype: DType,
    count: usize,
    lengths: impl Iterator<Item = usize>,
) -> Result<Tensor> {
    let mut total = 0i64;
    let ends = lengths.map(|length| {
        total = total.saturating_add(length as i64);
        total
    });
    let points = std::iter::once(0).chain(ends);
    let tensor = match dtype {
        DType::I64 => memory.collect(&[count + 1], points),
        _ => memory.collect(&[count + 1], points.map(|point| point as i32)),
    };
    ensure!(dtype == DType::I64 || total <= i32::MAX.into(), "{total} gathered values are too many for int32 splits");
    tensor
}

/// The splits of the rows in `runs`, which then become runs of the next level.
fn descend<T: Copy + Into<i64>>(
    memory: &mut Memory,
    dtype: DType,
    points: &[T],
    runs: &mut [Range<usize>],
) -> Result<Tensor> {
    let point = |row: usize| points[row].into() as usize;
    let lengths = runs.iter().enumerate().flat_map(|(index, run)| {
        if let Some(later) = runs.get(index + AHEAD) {
            prefetch(&points[later.start]);
            prefetch(&points[later.end]);
        }
        run.clone().map(|row| point(row + 1) - point(row))
    });
    let splits = splits_tensor(memory, dtype, total_length(runs), lengths)?;
    runs.iter_mut().for_each(|run| *run = point(run.start)..point(run.end));
    Ok(splits)
}

fn total_length(runs: &[Range<usize>]) -> usize {
    runs.iter().fold(0, |total: usize, run| total.saturating_add(run.len())).min(usize::MAX - 1)
}

fn copy_runs(memory: &mut Memory, values: Source<'_>, mut runs: Vec<Range<usize>>) -> Result<Tensor> {
    runs.dedup_by(|next, run| {
        let adjacent = run.end == next.start;
        run.end = if adjacent { next.end } else { run.end };
        adjacent
    });
    let mut shape = Sizes::from_slice(values.shape());
    shape[0] = total_length(&runs);
    let length: usize = shape[1..].iter().product();
    if let Some(strings) = values.strings() {
        let chosen = runs.iter().flat_map(|run| run.start * length..run.end * length);
        return memory.strings(&shape, chosen.map(|index| &strings[index]));
    }
    let (mut buffer, rows) = (memory.buffer(values.dtype(), &shape)?, values.rows(length));
    let out = buffer.slice::<u8>();
    let share = runs.len().div_ceil(threads::tasks_for(runs.len() * 20 + out.len() / 16)).max(1);
    let mut starts = smallvec::SmallVec::<[usize; 32]>::from_slice(&[0]);
    runs.chunks(share).for_each(|part| starts.push(starts[starts.len() - 1] + total_length(part) * rows.width));
    threads::for_parts(out, starts.len() - 1, &|part| starts[part], &|part, mut out| {
        let runs = &runs[part * share..runs.len().min((part + 1) * share)];
        for (index, run) in runs.iter().enumerate() {
            rows.look_ahead(index, runs.len(), |later| runs[later].clone());
            rows.copy(run.start, out.split_off_mut(..run.len() * rows.width).unwrap_or_default());
        }
    });
    Ok(buffer.finish())
}
