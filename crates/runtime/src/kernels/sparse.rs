//! Sparse and ragged tensors, as their component tensors.

use tfport_compute::threads;
use tfport_tensor::{DType, Tensor};

use super::indexing::{flat_positions, place_rows};
use super::layout::{as_positions, fill, resolve_shape};
use super::segment::is_sorted;
use super::{around, dims, joined, strided};
use crate::error::{Result, bail, ensure};
use crate::memory::Memory;
use crate::source::{copy_bytes, first_outside, integers};

pub(super) fn ragged_to_dense(
    memory: &mut Memory,
    values: &Tensor,
    rows: &Tensor,
    [height, width]: [usize; 2],
    filler: &Tensor,
) -> Result<Tensor> {
    let ([_, count, _], rows) = (around(values.shape(), 0)?, integers(rows)?);
    ensure!(rows.len() == count, "the rows hold {} values, but there are {count}", rows.len());
    ensure!(is_sorted(&rows), "the row ids are not sorted");
    let (shape, filler) =
        (joined(&[&[height, width], &values.shape()[1..]]), strided::broadcast(memory, filler, &values.shape()[1..])?);
    memory.admit_shape(&shape, 0)?;
    as_positions(memory, &[values, &filler], &mut |memory, data| {
        let mut buffer = memory.buffer(data[0].dtype(), &shape)?;
        let (from, bytes, out) = (data[0].bytes(), data[1].bytes().len(), buffer.slice::<u8>());
        fill(out, data[1].bytes());
        let mut first = 0;
        for run in rows.chunk_by(i64::eq) {
            if (run[0] as u64) < height as u64 {
                let length = run.len().min(width) * bytes;
                out[run[0] as usize * width * bytes..][..length].copy_from_slice(&from[first * bytes..][..length]);
            }
            first += run.len();
        }
        Ok(buffer.finish())
    })
}

/// The number of entries of a sparse tensor of `rank`.
fn entries(indices: &Tensor, rank: usize, values: Option<&Tensor>) -> Result<usize> {
    let [count, width] = dims(indices)?;
    ensure!(width == rank, "sparse indices of shape {:?} do not fit a dense shape of rank {rank}", indices.shape());
    ensure!(
        values.is_none_or(|values| values.shape() == [count]),
        "there must be one value for each of {count} sparse indices"
    );
    Ok(count)
}

pub(super) fn to_dense(
    memory: &mut Memory,
    indices: &Tensor,
    shape: &[usize],
    values: &Tensor,
    filler: &Tensor,
    validate: bool,
) -> Result<Tensor> {
    memory.admit_shape(shape, 0)?;
    ensure!(filler.len() == 1, "the default value must be a scalar");
    let positions = flat_positions(indices, entries(indices, shape.len(), Some(values))?, shape)?;
    if let Some(at) = positions.windows(2).position(|pair| validate && pair[0] >= pair[1]) {
        let problem = if positions[at] == positions[at + 1] { "repeated" } else { "out of order" };
        bail!("the sparse index at position {} is {problem}", at + 1);
    }
    as_positions(memory, &[values, filler], &mut |memory, data| {
        let mut buffer = memory.buffer(data[0].dtype(), shape)?;
        fill(buffer.slice(), data[1].bytes());
        place_rows(data[0].bytes(), positions.iter().copied().map(Some), buffer.slice());
        Ok(buffer.finish())
    })
}

/// Like TensorFlow, this does not check that the indices lie inside the shape.
pub(super) fn reshape(memory: &mut Memory, indices: &Tensor, old: &[usize], new: &Tensor) -> Result<[Tensor; 2]> {
    let (count, new, all) =
        (entries(indices, old.len(), None)?, resolve_shape(old, &integers(new)?)?, integers(indices)?);
    let shape = memory.collect(&[new.len()], new.iter().map(|&size| size as i64))?;
    if new[..] == *old {
        return Ok([indices.clone(), shape]);
    }
    ensure!(count == 0 || !new.contains(&0), "a sparse tensor of shape {old:?} cannot have {count} entries");
    let moved = memory.filled(&[count, new.len()], |out: &mut [i64]| {
        threads::for_rows(out, new.len(), 3 * out.len(), &|first, out| {
            for (out, row) in out.chunks_exact_mut(new.len()).zip(first..) {
                let index = all[row * old.len()..].iter().zip(old);
                let mut flat = index.fold(0i64, |flat, (&at, &size)| flat.wrapping_mul(size as i64).wrapping_add(at));
                for (out, &size) in out[1..].iter_mut().zip(&new[1..]).rev() {
                    let outer = flat.wrapping_div(size as i64);
                    *out = flat - outer * size as i64;
                    flat = outer;
                }
                out[0] = flat;
            }
        });
        Ok(())
    })?;
    Ok([moved, shape])
}

pub(super) fn fill_empty_rows(
    memory: &mut Memory,
    indices: &Tensor,
    values: &Tensor,
    shape: &[usize],
    filler: &Tensor,
) -> Result<[Tensor; 4]> {
    let (count, rank, all) = (entries(indices, shape.len(), Some(values))?, shape.len(), integers(indices)?);
    ensure!(
        rank > 0 && filler.len() == 1,
        "only a sparse tensor of rank 1 or more can be filled, and only with a scalar"
    );
    let (height, rows): (_, Vec<i64>) = (shape[0], all.iter().copied().step_by(rank).collect());
    if let Some(at) = first_outside(&rows, height) {
        bail!("the sparse index at position {at} has row {}, which is not in [0, {height})", rows[at]);
    }
    memory.admit(height, 2 * size_of::<usize>())?;
    let mut next = vec![0; height];
    // Counting one by one would wait for each count to be stored.
    rows.chunk_by(i64::eq).for_each(|run| next[run[0] as usize] += run.len());
    let empty = memory.collect(&[height], next.iter().map(|&length| length == 0))?;
    if !next.contains(&0) && is_sorted(&rows) {
        return Ok([indices.clone(), values.clone(), empty, memory.collect(&[count], 0i64..)?]);
    }
    let total = next.iter_mut().fold(0, |start, length| start + std::mem::replace(length, start).max(1));
    let mut filled = memory.buffer(DType::I64, &[total, rank])?;
    filled.slice::<i64>().fill(0);
    let out = filled.slice::<i64>();
    next.iter().zip(0..).for_each(|(start, row)| out[start * rank] = row);
    // The entries of a row move together, and so do all the rows between two empty ones.
    let mut runs: Vec<Move> = Vec::new();
    for run in rows.chunk_by(i64::eq) {
        let to = next[run[0] as usize];
        next[run[0] as usize] += run.len();
        match runs.last_mut() {
            Some(last) if last.to + last.count == to => last.count += run.len(),
            _ => runs.push(Move { to, count: run.len() }),
        }
    }
    Move::apply(&runs, bytemuck::cast_slice(&all), rank * size_of::<i64>(), filled.slice());
    let moved = as_positions(memory, &[values, filler], &mut |memory, data| {
        let mut buffer = memory.buffer(data[0].dtype(), &[total])?;
        fill(buffer.slice(), data[1].bytes());
        Move::apply(&runs, data[0].bytes(), data[1].bytes().len(), buffer.slice());
        Ok(buffer.finish())
    })?;
    let positions = memory.filled(&[count], |mut out: &mut [i64]| {
        for run in &runs {
            let own = out.split_off_mut(..run.count).expect("the runs hold every entry");
            own.iter_mut().zip(run.to as i64..).for_each(|(out, at)| *out = at);
        }
        Ok(())
    })?;
    Ok([filled.finish(), moved, empty, positions])
}

/// Where some entries go that follow each other.
struct Move {
    to: usize,
    count: usize,
}

impl Move {
    /// Copies the entries of `from`, of `width` bytes each, run by run.
    fn apply(runs: &[Self], mut from: &[u8], width: usize, out: &mut [u8]) {
        for run in runs {
            let own = from.split_off(..run.count * width).expect("the runs hold every entry");
            copy_bytes(own, &mut out[run.to * width..][..own.len()]);
        }
    }
}

/// The indices and the dense shape of left-aligned rows of these lengths.
pub(super) fn from_lengths(memory: &mut Memory, lengths: &[usize]) -> Result<[Tensor; 2]> {
    let indices = memory.filled(&[lengths.iter().sum(), 2], |out: &mut [i64]| {
        let mut pairs = out.as_chunks_mut().0;
        for (&length, row) in lengths.iter().zip(0..) {
            // A loop of a fixed length is never mispredicted. The next row overwrites what is too much.
            let number = |pairs: &mut [[i64; 2]]| pairs.iter_mut().zip(0..).for_each(|(pair, at)| *pair = [row, at]);
            match pairs.first_chunk_mut::<8>() {
                Some(fixed) if length <= 8 => number(fixed),
                _ => number(&mut pairs[..length]),
            }
            pairs = &mut pairs[length..];
        }
        Ok(())
    })?;
    let shape = [lengths.len(), lengths.iter().copied().max().unwrap_or(0)].map(|size| size as i64);
    Ok([indices, memory.collect(&[2], shape)?])
}
