//! Keys and values of every type as byte strings, which is all that a shard knows.

use std::borrow::Cow;

use tfport_tensor::{DType, Strings, Tensor};

use crate::error::Result;
use crate::memory::Memory;

/// A tensor's elements, taken `length` at a time.
pub(super) enum Records<'a> {
    Fixed {
        bytes: &'a [u8],
        width: usize,
    },
    /// A record of several strings has each one's length in front of it.
    Varying(Cow<'a, Strings>),
}

impl<'a> Records<'a> {
    pub(super) fn new(tensor: &'a Tensor, length: usize, count: usize) -> Self {
        let Ok(strings) = tensor.as_strings() else {
            return Self::Fixed { bytes: tensor.bytes(), width: length * tensor.dtype().width().unwrap_or(0) };
        };
        let joined = |record: usize| -> Vec<u8> {
            let parts = (record * length..(record + 1) * length).map(|index| &strings[index]);
            parts.flat_map(|part| part.len().to_le_bytes().into_iter().chain(part.iter().copied())).collect()
        };
        Self::Varying(if length == 1 { Cow::Borrowed(strings) } else { Cow::Owned((0..count).map(joined).collect()) })
    }

    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> &[u8] {
        match self {
            Self::Fixed { bytes, width } => &bytes[index * width..][..*width],
            Self::Varying(strings) => &strings[index],
        }
    }
}

/// The inverse of [`Records::new`].
pub(super) fn assemble(
    memory: &mut Memory,
    dtype: DType,
    shape: &[usize],
    length: usize,
    records: &[&[u8]],
) -> Result<Tensor> {
    if dtype != DType::String {
        let mut buffer = memory.buffer(dtype, shape)?;
        let width = records.first().map_or(1, |record| record.len().max(1));
        buffer.slice::<u8>().chunks_exact_mut(width).zip(records).for_each(|(out, record)| out.copy_from_slice(record));
        return Ok(buffer.finish());
    }
    if length == 1 {
        return memory.strings(shape, records.iter().copied());
    }
    let parts = records.iter().flat_map(|&(mut rest)| {
        std::iter::from_fn(move || {
            let (size, tail) = rest.split_first_chunk()?;
            rest = tail;
            rest.split_off(..usize::from_le_bytes(*size))
        })
    });
    memory.strings(shape, parts)
}
