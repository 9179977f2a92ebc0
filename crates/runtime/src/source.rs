//! Operands that are read in place.

use std::borrow::Cow;
use std::ops::Range;

use tfport_compute::prefetch;
use tfport_tensor::{Constant, DType, Tensor};

use crate::error::{KernelError, Result};

/// How many page walks are started together, and how many items ahead whole rows are asked for.
const BURST: usize = 32;
const AHEAD: usize = 12;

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

    /// Whether its rows are worth asking for ahead of time. Those of a small table are in the cache already.
    pub(crate) fn is_far(self) -> bool {
        self.shape().iter().product::<usize>() > 1 << 18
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

    /// All rows, if they have this width and lie in one run.
    #[inline(always)]
    pub(crate) fn elements<const WIDTH: usize>(&self) -> Option<&'a [[u8; WIDTH]]> {
        (self.width == WIDTH && self.pieces.is_none()).then_some(self.bytes.as_chunks().0)
    }

    /// One row, which is copied only if a cut runs through it.
    #[inline(always)]
    pub(crate) fn get(&self, row: usize) -> Cow<'a, [u8]> {
        let Some(constant) = self.pieces else { return self.bytes[row * self.width..][..self.width].into() };
        self.assembled(constant, row)
    }

    fn assembled(&self, constant: &'a Constant, row: usize) -> Cow<'a, [u8]> {
        constant.run(row * self.length, self.length).map(Cow::Borrowed).unwrap_or_else(|| {
            let mut bytes = vec![0; self.width];
            self.copy(row, &mut bytes);
            bytes.into()
        })
    }

    #[inline(always)]
    fn address(&self, row: usize) -> *const u8 {
        match self.pieces {
            None => self.bytes.as_ptr().wrapping_add(row * self.width),
            Some(constant) if row * self.length >= constant.len() => std::ptr::null(),
            Some(constant) => constant.run(row * self.length, 1).unwrap_or_default().as_ptr(),
        }
    }

    /// Asks for the memory that the items after `index` will need. Call it for each of `0..count` in turn; `item` gives
    /// an item's rows.
    #[inline(always)]
    pub(crate) fn look_ahead(&self, index: usize, count: usize, item: impl Fn(usize) -> Range<usize>) {
        // A mapped file has small pages, so most rows start with a page walk. The processor overlaps those only if the
        // requests come back to back, so they go out in bursts, well before the rest of each row is asked for.
        if index.is_multiple_of(BURST) {
            let mut first = if index == 0 { 0 } else { index + BURST };
            while first < count.min(index + 2 * BURST) {
                let mut addresses = [self.bytes.as_ptr(); BURST];
                for (address, later) in addresses.iter_mut().zip(first..count) {
                    *address = self.address(item(later).start);
                }
                for address in addresses {
                    prefetch(address);
                }
                first += BURST;
            }
        }
        if index + AHEAD < count {
            let rows = item(index + AHEAD);
            prefetch_bytes(self.address(rows.start), rows.len() * self.width);
        }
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
        16 => to[..16].copy_from_slice(&from[..16]),
        32 => to[..32].copy_from_slice(&from[..32]),
        128 => to[..128].copy_from_slice(&from[..128]),
        64 => to[..64].copy_from_slice(&from[..64]),
        9..16 => copy_ends::<8>(from, to),
        17..32 => copy_ends::<16>(from, to),
        33..64 => copy_ends::<32>(from, to),
        _ => to.copy_from_slice(from),
    }
}

/// Copies from `N` to twice as many bytes.
#[inline(always)]
fn copy_ends<const N: usize>(from: &[u8], to: &mut [u8]) {
    let last = to.len() - N;
    to[..N].copy_from_slice(&from[..N]);
    to[last..].copy_from_slice(&from[last..][..N]);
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
