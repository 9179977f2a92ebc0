//! Copies whose source is a strided view: transposing, broadcasting, tiling and slicing.

use tfport_compute::{rows, threads};
use tfport_tensor::{Sizes, Tensor};

use super::around;
use super::broadcast::{Strides, Walk, common_shape, strides};
use super::layout::as_positions;
use crate::error::{Result, ensure};
use crate::memory::Memory;

/// The elements of `x` from `start` on with these strides. A run that is already in order is shared, not copied.
fn view(memory: &mut Memory, x: &Tensor, start: usize, shape: &[usize], strides: &[isize]) -> Result<Tensor> {
    let count = memory.admit_shape(shape, 0)?;
    if count == 0 {
        return Ok(x.window(0, shape));
    }
    let walk = Walk::new(shape, [strides]);
    if count == 1 || walk.axes[..] == [(count, [1])] {
        return Ok(if count == x.len() { x.reshape(shape)? } else { x.window(start, shape) });
    }
    as_positions(memory, &[x], &mut |memory, x| {
        let mut buffer = memory.buffer(x[0].dtype(), shape)?;
        let (from, out) = (x[0].bytes(), buffer.slice::<u8>());
        match (out.len() / count, &walk.axes[..]) {
            (4, &[(rows, [stride @ (4..)]), (columns @ 4.., [1]), ..]) if rows >= 4 => {
                transpose_blocks(
                    &walk,
                    &bytemuck::cast_slice(from)[start..],
                    [rows, columns],
                    stride as usize,
                    buffer.slice(),
                );
            }
            (1, _) => copy::<1>(&walk, from, start, out),
            (2, _) => copy::<2>(&walk, from, start, out),
            (4, _) => copy::<4>(&walk, from, start, out),
            _ => copy::<8>(&walk, from, start, out),
        }
        Ok(buffer.finish())
    })
}

fn copy<const WIDTH: usize>(walk: &Walk<1>, from: &[u8], start: usize, out: &mut [u8]) {
    let (from, out, [step]) = (from.as_chunks::<WIDTH>().0, out.as_chunks_mut::<WIDTH>().0, walk.steps());
    threads::for_rows(out, 64, out.len() / 4, &|first, out| {
        walk.lines(first * 64, out.len(), |done, length, [at]| {
            let (out, at) = (&mut out[done..][..length], start.wrapping_add_signed(at));
            match step {
                0 => out.fill(from[at]),
                1 => out.copy_from_slice(&from[at..][..length]),
                -1 => out.iter_mut().zip(from[at + 1 - length..=at].iter().rev()).for_each(|(out, from)| *out = *from),
                _ => out.iter_mut().zip(0..).for_each(|(out, k)| *out = from[at.wrapping_add_signed(k * step)]),
            }
        });
    });
}

/// For a walk whose two innermost axes are those of a transposed matrix of `shape`.
fn transpose_blocks(walk: &Walk<1>, from: &[f32], shape: [usize; 2], stride: usize, out: &mut [f32]) {
    let block = shape[0] * shape[1];
    threads::for_rows(out, block, out.len() / 2, &|first, out| {
        for (out, index) in out.chunks_exact_mut(block).zip(first..) {
            walk.lines(index * block, 1, |_, _, [at]| {
                rows::transpose(&from[at as usize..], stride, shape, out, shape[0])
            });
        }
    });
}

pub(super) fn transpose(memory: &mut Memory, x: &Tensor, permutation: &[usize]) -> Result<Tensor> {
    ensure!(permutation.len() == x.rank(), "shape {:?} cannot be permuted by {permutation:?}", x.shape());
    let all = strides(x.shape(), x.rank());
    let (shape, strides): (Sizes, Strides) = permutation.iter().map(|&axis| (x.shape()[axis], all[axis])).unzip();
    view(memory, x, 0, &shape, &strides)
}

pub(crate) fn broadcast(memory: &mut Memory, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let fits = common_shape(x.shape(), shape).is_ok_and(|common| common[..] == *shape);
    ensure!(fits, "shape {:?} does not broadcast to {shape:?}", x.shape());
    view(memory, x, 0, shape, &strides(x.shape(), shape.len()))
}

pub(super) fn tile(memory: &mut Memory, x: &Tensor, repeats: &[usize]) -> Result<Tensor> {
    ensure!(repeats.len() == x.rank(), "shape {:?} cannot be tiled by {repeats:?}", x.shape());
    let pairs = || repeats.iter().zip(x.shape());
    let split: Sizes = pairs().flat_map(|(&repeat, &size)| [repeat, size]).collect();
    let strides: Strides = strides(x.shape(), x.rank()).into_iter().flat_map(|stride| [0, stride]).collect();
    let tiled = view(memory, x, 0, &split, &strides)?;
    Ok(tiled.reshape(&pairs().map(|(repeat, size)| repeat * size).collect::<Sizes>())?)
}

pub(super) fn slice(memory: &mut Memory, x: &Tensor, axis: usize, [start, end, step]: [i64; 3]) -> Result<Tensor> {
    let [_, size, inner] = around(x.shape(), axis)?;
    ensure!(step != 0, "a slice's step cannot be 0");
    let (size, backwards) = (size as i64, i64::from(step < 0));
    let [start, end] = [start, end].map(|at| if at < 0 { at + size } else { at }.clamp(-backwards, size - backwards));
    let count = ((end - start) * step.signum()).max(0).cast_unsigned().div_ceil(step.unsigned_abs()) as usize;
    let (mut shape, mut strides) = (Sizes::from_slice(x.shape()), strides(x.shape(), x.rank()));
    (shape[axis], strides[axis]) = (count, if count > 1 { strides[axis] * step as isize } else { 0 });
    view(memory, x, start.max(0) as usize * inner, &shape, &strides)
}
