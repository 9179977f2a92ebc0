//! Reshaping, joining and padding, and the detour by which every copying kernel also serves strings.

use itertools::Itertools;
use tfport_compute::threads;
use tfport_tensor::{DType, Sizes, Tensor};

use super::broadcast::{Walk, strides};
use super::{around, joined, product, strided, to_size};
use crate::error::{Result, bail, ensure};
use crate::memory::Memory;
use crate::source::copy_bytes;

/// Runs a kernel that only moves the elements of `data` about. Strings are replaced by their int64 positions among
/// all of them, where 0 is the empty string.
#[inline]
pub(super) fn as_positions(
    memory: &mut Memory,
    data: &[&Tensor],
    kernel: &mut dyn FnMut(&mut Memory, &[&Tensor]) -> Result<Tensor>,
) -> Result<Tensor> {
    if let Some(other) = data.iter().find(|tensor| tensor.dtype() != data[0].dtype()) {
        bail!("operands of {} and {} cannot be combined", data[0].dtype(), other.dtype());
    }
    if data[0].dtype() != DType::String {
        return kernel(memory, data);
    }
    let (mut strings, mut positions) = (vec![&b""[..]], Vec::new());
    for tensor in data {
        positions.push(memory.collect(tensor.shape(), strings.len() as i64..)?);
        strings.extend(tensor.as_strings()?.iter());
    }
    let moved = kernel(memory, &positions.iter().collect_vec())?;
    let result = memory.strings(moved.shape(), moved.as_slice::<i64>()?.iter().map(|&at| strings[at as usize]));
    positions.into_iter().chain([moved]).for_each(|tensor| memory.recycle(tensor));
    result
}

pub(crate) fn zeros(memory: &mut Memory, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    strided::broadcast(memory, &Tensor::zeros(dtype, &[])?, shape)
}

/// Fills in a size of -1.
pub(crate) fn resolve_shape(old: &[usize], new: &[i64]) -> Result<Sizes> {
    let mut shape: Sizes =
        new.iter().map(|&size| if size == -1 { Ok(1) } else { to_size(size) }).collect::<Result<_>>()?;
    let count =
        |sizes: &[usize], least| sizes.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(least)));
    ensure!(new.iter().filter(|&&size| size == -1).count() <= 1, "only one size of shape {new:?} may be -1");
    if let Some(open) = new.iter().position(|&size| size == -1) {
        let least = usize::from(shape.contains(&0));
        shape[open] = count(old, least).zip(count(&shape, 1)).map_or(0, |(all, known)| all / known);
    }
    ensure!(
        count(old, 0).is_some_and(|all| Some(all) == count(&shape, 0)),
        "shape {old:?} cannot be reshaped to {new:?}"
    );
    Ok(shape)
}

pub(super) fn unsqueeze(x: &Tensor, axis: usize) -> Result<Tensor> {
    let Some((before, after)) = x.shape().split_at_checked(axis) else {
        bail!("shape {:?} has no axis {axis}", x.shape())
    };
    Ok(x.reshape(&joined(&[before, &[1], after]))?)
}

pub(super) fn squeeze(x: &Tensor, axis: usize) -> Result<Tensor> {
    ensure!(x.shape().get(axis) == Some(&1), "axis {axis} of shape {:?} cannot be squeezed", x.shape());
    Ok(x.reshape(&joined(&[&x.shape()[..axis], &x.shape()[axis + 1..]]))?)
}

/// The shape of parts that are joined on `axis`.
pub(super) fn joined_shape<'a>(mut shapes: impl Iterator<Item = &'a [usize]>, axis: usize) -> Result<Sizes> {
    let first = shapes.next().unwrap_or_default();
    around(first, axis)?;
    let mut shape = Sizes::from_slice(first);
    for other in shapes {
        let fits = other.len() == first.len() && (0..first.len()).all(|a| a == axis || other[a] == first[a]);
        ensure!(fits, "shapes {first:?} and {other:?} cannot be joined on axis {axis}");
        shape[axis] = shape[axis].saturating_add(other[axis]);
    }
    Ok(shape)
}

pub(crate) fn concat(memory: &mut Memory, parts: &[&Tensor], axis: usize) -> Result<Tensor> {
    let shape = joined_shape(parts.iter().map(|part| part.shape()), axis)?;
    interleave(memory, parts, product(&shape[..axis]), &shape)
}

/// Joins tensors on a new first axis.
pub(crate) fn stack(memory: &mut Memory, parts: &[&Tensor]) -> Result<Tensor> {
    if let Some(other) = parts.iter().find(|part| part.shape() != parts[0].shape()) {
        bail!("shapes {:?} and {:?} cannot be stacked", parts[0].shape(), other.shape());
    }
    interleave(memory, parts, 1, &joined(&[&[parts.len()], parts[0].shape()]))
}

/// Each of `rows` rows of the result is that row of every part.
fn interleave(memory: &mut Memory, parts: &[&Tensor], rows: usize, shape: &[usize]) -> Result<Tensor> {
    as_positions(memory, parts, &mut |memory, parts| {
        let mut buffer = memory.buffer(parts[0].dtype(), shape)?;
        let out = buffer.slice::<u8>();
        let width = out.len() / rows.max(1);
        threads::for_rows(out, width, out.len() / 16, &|first, out| {
            let mut column = 0;
            for bytes in parts.iter().map(|part| part.bytes()).filter(|bytes| !bytes.is_empty()) {
                let length = bytes.len() / rows;
                for (out, row) in out.chunks_exact_mut(width).zip(bytes[first * length..].chunks_exact(length)) {
                    copy_bytes(row, &mut out[column..][..length]);
                }
                column += length;
            }
        });
        Ok(buffer.finish())
    })
}

/// Repeats `pattern` through `out`, whose length is a multiple of it.
pub(super) fn fill(out: &mut [u8], pattern: &[u8]) {
    if pattern.iter().all(|&byte| byte == 0) {
        return out.fill(0);
    }
    out.chunks_exact_mut(pattern.len()).for_each(|out| copy_bytes(pattern, out));
}

pub(super) fn pad(memory: &mut Memory, x: &Tensor, amounts: &[usize], filler: &Tensor) -> Result<Tensor> {
    ensure!(
        amounts.len() == 2 * x.rank() && filler.len() == 1,
        "shape {:?} cannot be padded by {amounts:?}",
        x.shape()
    );
    let pairs = amounts.as_chunks::<2>().0;
    let shape: Sizes =
        x.shape().iter().zip(pairs).map(|(size, [a, b])| size.saturating_add(*a).saturating_add(*b)).collect();
    as_positions(memory, &[x, filler], &mut |memory, data| {
        let mut buffer = memory.buffer(data[0].dtype(), &shape)?;
        let (out, width) = (buffer.slice::<u8>(), data[1].bytes().len());
        fill(out, data[1].bytes());
        let start: usize = (0..shape.len()).map(|axis| pairs[axis][0] * product(&shape[axis + 1..])).sum();
        let walk = Walk::new(x.shape(), [&strides(&shape, shape.len())]);
        let [step] = walk.steps();
        walk.lines(0, x.len(), |done, length, [at]| {
            let (from, out) =
                (&data[0].bytes()[done * width..][..length * width], &mut out[(start + at as usize) * width..]);
            if step <= 1 {
                return out[..from.len()].copy_from_slice(from);
            }
            from.chunks(width)
                .zip(out.chunks_mut(step as usize * width))
                .for_each(|(from, out)| out[..width].copy_from_slice(from));
        });
        Ok(buffer.finish())
    })
}
