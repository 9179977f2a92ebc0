//! Reading and writing by index. As in TensorFlow on CPU, an index that is negative or too large is an error.

use itertools::Itertools;
use tfport_compute::{threads, vectorized};
use tfport_ir::op::Reduce;
use tfport_tensor::{DType, Tensor};

use super::layout::as_positions;
use super::number::{Number, narrow, widen, with_combine, with_wide};
use super::{around, dims, joined, product};
use crate::error::{KernelError, Result, bail, ensure};
use crate::memory::Memory;
use crate::source::{Source, copy_bytes, first_outside, integers};

pub(super) fn check_ids(ids: &[i64], rows: usize) -> Result<()> {
    first_outside(ids, rows)
        .map_or(Ok(()), |position| Err(KernelError::IdOutOfRange { position, id: ids[position], rows }))
}

/// A tensor of `shape` made of rows of `length` elements, which must exist.
#[inline]
pub(crate) fn take_rows(
    memory: &mut Memory,
    x: Source<'_>,
    length: usize,
    shape: &[usize],
    row_at: impl Fn(usize) -> usize + Sync,
) -> Result<Tensor> {
    let count = memory.admit_shape(shape, 0)?.checked_div(length).unwrap_or(0);
    if let Some(strings) = x.strings() {
        return memory
            .strings(shape, (0..count * length).map(|at| &strings[row_at(at / length) * length + at % length]));
    }
    let (mut buffer, rows) = (memory.buffer(x.dtype(), shape)?, x.rows(length));
    let far = x.is_far();
    threads::for_rows(
        buffer.slice::<u8>(),
        rows.width,
        count * (rows.width / 16 + if far { 48 } else { 1 }),
        &|first, out| {
            let count = out.len() / rows.width;
            match (rows.elements::<4>(), rows.elements::<8>()) {
                (Some(elements), _) if !far => return pick(elements, out, |index| row_at(first + index)),
                (_, Some(elements)) if !far => return pick(elements, out, |index| row_at(first + index)),
                _ => {}
            }
            for (index, out) in out.chunks_exact_mut(rows.width).enumerate() {
                if far && count > 1 {
                    rows.look_ahead(index, count, |later| row_at(first + later)..row_at(first + later) + 1);
                }
                rows.copy(row_at(first + index), out);
            }
        },
    );
    Ok(buffer.finish())
}

#[inline(always)]
fn pick<const WIDTH: usize>(elements: &[[u8; WIDTH]], out: &mut [u8], position: impl Fn(usize) -> usize) {
    out.as_chunks_mut().0.iter_mut().enumerate().for_each(|(index, out)| *out = elements[position(index)]);
}

pub(super) fn gather(
    memory: &mut Memory,
    x: Source<'_>,
    indices: &Tensor,
    axis: usize,
    batch_dims: usize,
) -> Result<Tensor> {
    let ([outer, rows, length], sizes, ids) = (around(x.shape(), axis)?, x.shape(), integers(indices)?);
    let batch = indices.shape().get(..batch_dims);
    ensure!(batch == sizes.get(..batch_dims), "the batches of shapes {sizes:?} and {:?} differ", indices.shape());
    let shape = joined(&[&sizes[..axis], &indices.shape()[batch_dims..], &sizes[axis + 1..]]);
    if !shape.contains(&0) {
        check_ids(&ids, rows)?;
    }
    let (per_batch, blocks_per_batch) = (product(&indices.shape()[batch_dims..]), product(&sizes[batch_dims..axis]));
    // A mask that drops nothing, as those of `safe_embedding_lookup_sparse` mostly do, picks every row in turn.
    if let Source::Tensor(x) = x
        && batch_dims == 0
        && ids.len() == rows
        && ids.iter().zip(0..).all(|(&id, position)| id == position)
    {
        return Ok(x.reshape(&shape)?);
    }
    if let (Source::Tensor(x), 2.., 0, Some(width)) = (x, outer, batch_dims, x.dtype().width()) {
        let mut buffer = memory.buffer(x.dtype(), &shape)?;
        let (from, out) = (x.bytes(), buffer.slice());
        match length * width {
            4 => pick_columns::<4>(from, rows, &ids, out),
            8 => pick_columns::<8>(from, rows, &ids, out),
            width => pick_from_blocks(from, [rows, width], &ids, out),
        }
        return Ok(buffer.finish());
    }
    match ids[..] {
        _ if outer == 1 => take_rows(memory, x, length, &shape, |at| ids[at] as usize),
        [id] => take_rows(memory, x, length, &shape, |block| block * rows + id as usize),
        _ => take_rows(memory, x, length, &shape, |at| {
            let block = at / per_batch;
            block * rows + ids[block / blocks_per_batch * per_batch + at % per_batch] as usize
        }),
    }
}

/// Single elements from each line of `length`, which are read in order and so need no prefetching.
fn pick_columns<const WIDTH: usize>(from: &[u8], length: usize, ids: &[i64], out: &mut [u8]) {
    let (from, out) = (from.as_chunks::<WIDTH>().0, out.as_chunks_mut::<WIDTH>().0);
    threads::for_rows(out, ids.len(), out.len() / 2, &|first, out| {
        let lines = from[first * length..].chunks_exact(length);
        if let &[id] = ids {
            return out.iter_mut().zip(lines).for_each(|(out, line)| *out = line[id as usize]);
        }
        for (out, line) in out.chunks_exact_mut(ids.len()).zip(lines) {
            out.iter_mut().zip(ids).for_each(|(out, &id)| *out = line[id as usize]);
        }
    });
}

/// The same rows of `width` bytes from each block of so many `rows`.
fn pick_from_blocks(from: &[u8], [rows, width]: [usize; 2], ids: &[i64], out: &mut [u8]) {
    threads::for_rows(out, ids.len() * width, out.len() / 16, &|first, out| {
        for (out, block) in
            out.chunks_exact_mut(ids.len() * width).zip(from[first * rows * width..].chunks(rows * width))
        {
            for (out, &id) in out.chunks_exact_mut(width).zip(ids) {
                copy_bytes(&block[id as usize * width..][..width], out);
            }
        }
    });
}

/// The row-major position in `sizes` of each of `count` rows of `indices`.
pub(super) fn flat_positions(indices: &Tensor, count: usize, sizes: &[usize]) -> Result<Vec<usize>> {
    let all = integers(indices)?;
    let index = |row: usize| &all[row * sizes.len()..][..sizes.len()];
    let mut positions = vec![0usize; count];
    let mut all_inside = true;
    for (axis, &size) in sizes.iter().enumerate() {
        for (position, index) in positions.iter_mut().zip(all.chunks_exact(sizes.len())) {
            all_inside &= (index[axis] as u64) < size as u64;
            *position = position.wrapping_mul(size).wrapping_add(index[axis] as usize);
        }
    }
    let is_outside = |&row: &usize| index(row).iter().zip(sizes).any(|(&at, &size)| at as u64 >= size as u64);
    match (0..if all_inside { 0 } else { count }).find(is_outside) {
        Some(row) => bail!("index {:?} at position {row} is outside shape {sizes:?}", index(row)),
        None => Ok(positions),
    }
}

/// The shape of the indexed part of `x`, and of what each index selects.
fn split_shape<'a>(x: &'a [usize], indices: &Tensor) -> Result<(&'a [usize], &'a [usize])> {
    match indices.shape().last().and_then(|&depth| x.split_at_checked(depth)) {
        Some(parts) => Ok(parts),
        None => bail!("indices of shape {:?} cannot index shape {x:?}", indices.shape()),
    }
}

pub(super) fn gather_nd(memory: &mut Memory, x: Source<'_>, indices: &Tensor) -> Result<Tensor> {
    let ((indexed, rest), outer) = (split_shape(x.shape(), indices)?, &indices.shape()[..indices.rank() - 1]);
    let positions = flat_positions(indices, memory.admit_shape(outer, size_of::<usize>())?, indexed)?;
    take_rows(memory, x, product(rest), &joined(&[outer, rest]), |at| positions[at])
}

/// Copies each row of `from` to the row of `out` that `targets` names, if any.
pub(super) fn place_rows(from: &[u8], targets: impl ExactSizeIterator<Item = Option<usize>>, out: &mut [u8]) {
    /// Inlined, so that a width that the compiler knows needs no call to copy.
    #[inline(always)]
    fn place(from: &[u8], targets: impl Iterator<Item = Option<usize>>, width: usize, out: &mut [u8]) {
        for (row, target) in from.chunks_exact(width).zip(targets) {
            if let Some(target) = target {
                copy_bytes(row, &mut out[target * width..][..width]);
            }
        }
    }
    match from.len().checked_div(targets.len()) {
        None | Some(0) => {}
        Some(4) => place(from, targets, 4, out),
        Some(8) => place(from, targets, 8, out),
        Some(32) => place(from, targets, 32, out),
        Some(width) => place(from, targets, width, out),
    }
}

/// Combines each row of `from` into the row of `out` that `targets` names, unless that is negative.
pub(super) fn combine_rows<T: Number>(reduce: Reduce, from: &[T], targets: &[i64], out: &mut [T]) {
    let length = from.len().checked_div(targets.len()).unwrap_or(0);
    with_combine!(reduce, T, combine => {
        for (row, &target) in from.chunks_exact(length.max(1)).zip(targets).filter(|(_, target)| **target >= 0) {
            out[target as usize * length..].iter_mut().zip(row).for_each(|(out, &value)| *out = combine(*out, value));
        }
    });
}

pub(super) fn scatter_nd(
    memory: &mut Memory,
    x: &Tensor,
    indices: &Tensor,
    updates: &Tensor,
    reduce: Option<Reduce>,
) -> Result<Tensor> {
    let ([count, _], (indexed, rest)) = (dims(indices)?, split_shape(x.shape(), indices)?);
    let shape = joined(&[&[count], rest]);
    ensure!(updates.shape() == &shape[..], "the updates must have shape {shape:?}, not {:?}", updates.shape());
    let positions = flat_positions(indices, count, indexed)?;
    let Some(reduce) = reduce else {
        return as_positions(memory, &[x, updates], &mut |memory, data| {
            let mut buffer = memory.buffer(data[0].dtype(), x.shape())?;
            buffer.slice::<u8>().copy_from_slice(data[0].bytes());
            place_rows(data[1].bytes(), positions.iter().copied().map(Some), buffer.slice());
            Ok(buffer.finish())
        });
    };
    let (old, updates, targets) =
        (widen(memory, x)?, widen(memory, updates)?, positions.iter().map(|&at| at as i64).collect_vec());
    let result = with_wide!(x.dtype(), T => memory.filled::<T>(x.shape(), |out| {
        out.copy_from_slice(old.as_slice()?);
        combine_rows(reduce, updates.as_slice()?, &targets, out);
        Ok(())
    }))?;
    narrow(memory, result, x.dtype())
}

pub(super) fn coordinates(memory: &mut Memory, x: &Tensor) -> Result<Tensor> {
    let flags = x.as_slice::<bool>()?;
    memory.filled(&[flags.iter().filter(|&&flag| flag).count(), x.rank()], |out: &mut [i64]| {
        let Some((&length, outer)) = x.shape().split_last().filter(|_| !out.is_empty()) else { return Ok(()) };
        let mut line_index = vec![0; outer.len()];
        let mut next = 0;
        for line in flags.chunks_exact(length) {
            // Each position is written, and only a true one stays, which needs no branch that could go either way.
            let first = next;
            for (&flag, column) in line.iter().zip(0..) {
                if let Some(slot) = out.get_mut(next + outer.len()) {
                    *slot = column;
                }
                next += usize::from(flag) * x.rank();
            }
            for (axis, &at) in line_index.iter().enumerate() {
                out[first..next].chunks_exact_mut(x.rank()).for_each(|index| index[axis] = at);
            }
            for (at, &size) in line_index.iter_mut().zip(outer).rev() {
                *at = if *at + 1 == size as i64 { 0 } else { *at + 1 };
                if *at != 0 {
                    break;
                }
            }
        }
        Ok(())
    })
}

pub(super) fn one_hot(memory: &mut Memory, indices: &Tensor, depth: usize, dtype: DType) -> Result<Tensor> {
    let (mut buffer, one) =
        (memory.buffer(dtype, &joined(&[indices.shape(), &[depth]]))?, Tensor::from_i64s(dtype, &[], &[1])?);
    let (out, width) = (buffer.slice::<u8>(), one.bytes().len());
    out.fill(0);
    for (row, &id) in integers(indices)?.iter().enumerate().filter(|(_, id)| (**id as u64) < depth as u64) {
        out[(row * depth + id as usize) * width..][..width].copy_from_slice(one.bytes());
    }
    Ok(buffer.finish())
}

pub(super) fn partition(memory: &mut Memory, x: &Tensor, partitions: &Tensor, count: usize) -> Result<Vec<Tensor>> {
    let ([_, rows, length], ids) = (around(x.shape(), 0)?, integers(partitions)?);
    ensure!(ids.len() == rows, "there are {} partition numbers for {rows} rows", ids.len());
    if let Some(at) = first_outside(&ids, count) {
        bail!("partitions[{at}] = {} is not in [0, {count})", ids[at]);
    }
    let mut members = vec![Vec::new(); count];
    ids.iter().enumerate().for_each(|(row, &id)| members[id as usize].push(row));
    let take = |rows: &Vec<usize>| {
        take_rows(memory, Source::Tensor(x), length, &joined(&[&[rows.len()], &x.shape()[1..]]), |at| rows[at])
    };
    members.iter().map(take).collect()
}

pub(super) fn stitch(memory: &mut Memory, indices: &[&Tensor], parts: &[&Tensor]) -> Result<Tensor> {
    let ids: Vec<_> = indices.iter().map(|indices| integers(indices)).try_collect()?;
    let rest = parts[0].shape().get(1..).unwrap_or_default();
    let mut rows = 0;
    for (ids, part) in ids.iter().zip(parts) {
        ensure!(
            part.shape() == &joined(&[&[ids.len()], rest])[..],
            "{} indices do not fit shape {:?}",
            ids.len(),
            part.shape()
        );
        // As an unsigned number, a negative index is the largest.
        let mut last = 0;
        vectorized(
            #[inline(always)]
            || last = ids.iter().fold(0, |last, &id| last.max(id.cast_unsigned())),
        );
        ensure!(last.cast_signed() >= 0, "an index to stitch by is negative");
        rows = rows.max(if ids.is_empty() { 0 } else { last as usize + 1 });
    }
    as_positions(memory, parts, &mut |memory, parts| {
        let mut buffer = memory.buffer(parts[0].dtype(), &joined(&[&[rows], rest]))?;
        buffer.slice::<u8>().fill(0);
        for (ids, part) in ids.iter().zip(parts) {
            place_rows(part.bytes(), ids.iter().map(|&id| Some(id as usize)), buffer.slice());
        }
        Ok(buffer.finish())
    })
}
