//! Operands that are read in place.

use std::borrow::Cow;

use tfport_compute::prefetch;
use tfport_tensor::{Constant, DType, Tensor};

use crate::error::{KernelError, Result};

/// A tensor, or a fixed-width constant that stays in its file: unaligned, perhaps in pieces.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Tensor(&'a Tensor),
    Constant(&'a Constant),
}

impl<'a> Source<'a> {
    pub(crate) fn dtype(self) -> DType {
        match self {
            Self::Tensor(tensor) => tensor.dtype(),
            Self::Constant(constant) => constant.dtype(),
        }
    }

    pub(crate) fn shape(self) -> &'a [usize] {
        match self {
            Self::Tensor(tensor) => tensor.shape(),
            Self::Constant(constant) => constant.shape(),
        }
    }

    /// The tensor, if it holds strings, which have no [`Rows`].
    pub(crate) fn strings(self) -> Option<&'a tfport_tensor::Strings> {
        match self {
            Self::Tensor(tensor) => tensor.as_strings().ok(),
            Self::Constant(_) => None,
        }
    }

    /// The elements as rows of `length`.
    pub(crate) fn rows(self, length: usize) -> Rows<'a> {
        let (bytes, pieces) = match self {
            Self::Tensor(tensor) => (tensor.bytes(), None),
            Self::Constant(constant) => constant.contiguous().map_or((&[][..], Some(constant)), |bytes| (bytes, None)),
        };
        Rows { bytes, pieces, length, width: length * self.dtype().width().unwrap_or(0) }
    }
}

/// Rows of fixed-width elements.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    bytes: &'a [u8],
    pieces: Option<&'a Constant>,
    length: usize,
    /// Bytes per row.
    pub(crate) width: usize,
}

impl<'a> Rows<'a> {
    /// Copies rows from `first` on until `out` is full.
    #[inline(always)]
    pub(crate) fn copy(&self, first: usize, out: &mut [u8]) {
        match self.pieces {
            None => copy_bytes(&self.bytes[first * self.width..][..out.len()], out),
            Some(constant) => constant.read(first * self.length, out),
        }
    }

    /// One row, which is copied only if a cut runs through it.
    #[inline(always)]
    pub(crate) fn get(&self, row: usize) -> Cow<'a, [u8]> {
        let Some(constant) = self.pieces else { return self.bytes[row * self.width..][..self.width].into() };
        constant.run(row * self.length, self.length).map(Cow::Borrowed).unwrap_or_else(|| {
            let mut bytes = vec![0; self.width];
            self.copy(row, &mut bytes);
            bytes.into()
        })
    }

    /// Asks for the start of `count` rows from `first` on, which must exist.
    #[inline(always)]
    pub(crate) fn prefetch(&self, first: usize, count: usize) {
        let start = match self.pieces {
            None => self.bytes.as_ptr().wrapping_add(first * self.width),
            Some(_) if count * self.width == 0 => return,
            Some(constant) => constant.run(first * self.length, 1).unwrap_or_default().as_ptr(),
        };
        prefetch_bytes(start, count * self.width);
    }
}

/// Asks for the lines that hold the start of a run. The processor finds the rest of a long one itself.
#[inline(always)]
pub(crate) fn prefetch_bytes(start: *const u8, length: usize) {
    let skew = start.addr() % 64;
    let mut offset = 0;
    while offset < skew + length.min(512) {
        prefetch(start.wrapping_sub(skew).wrapping_add(offset));
        offset += 64;
    }
}

/// A copy that spares the commonest short lengths a call.
#[inline(always)]
pub(crate) fn copy_bytes(from: &[u8], to: &mut [u8]) {
    match to.len() {
        1 => to[0] = from[0],
        4 => to[..4].copy_from_slice(&from[..4]),
        8 => to[..8].copy_from_slice(&from[..8]),
        64 => to[..64].copy_from_slice(&from[..64]),
        _ => to.copy_from_slice(from),
    }
}

/// Integers of any type as `i64`s, which are borrowed.
pub(crate) fn integers(tensor: &Tensor) -> Result<Cow<'_, [i64]>> {
    match tensor.dtype() {
        DType::I64 => Ok(tensor.as_slice::<i64>()?.into()),
        dtype if dtype.is_integer() => Ok(tensor.to_i64s()?.into()),
        dtype => Err(KernelError::WrongType(dtype)),
    }
}

/// `[1,0]` for the flat `position` in `shape`, and nothing for a scalar.
pub(crate) fn describe_position(shape: &[usize], mut position: usize) -> String {
    let mut index = vec![String::new(); shape.len()];
    for (text, size) in index.iter_mut().zip(shape).rev() {
        (*text, position) = ((position % size).to_string(), position / size);
    }
    if shape.is_empty() { String::new() } else { format!("[{}]", index.join(",")) }
}

/// The position of the first id that is not in `0..rows`.
#[inline]
pub(crate) fn first_outside(ids: &[i64], rows: usize) -> Option<usize> {
    // Looking at all of them without a branch vectorises.
    let signs = ids.iter().fold(0, |signs, &id| signs | id | (rows as i64 - 1).wrapping_sub(id));
    if signs >= 0 { None } else { ids.iter().position(|&id| id as u64 >= rows as u64) }
}
