//! The little of FlatBuffers that the models of the fast tokenizers use. Every offset is checked.

use tfport_ir::{Diagnostic, Result};

/// A table, whose fields are numbered in the order of its schema.
#[derive(Clone, Copy)]
pub(crate) struct FlatTable<'a> {
    buffer: &'a [u8],
    start: usize,
}

fn outside() -> Diagnostic {
    Diagnostic::new("it points past its own end")
}

fn read<const N: usize>(buffer: &[u8], at: usize) -> Result<[u8; N]> {
    buffer.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or_else(outside)
}

/// Where the offset at `at` leads.
fn follow(buffer: &[u8], at: usize) -> Result<usize> {
    at.checked_add(u32::from_le_bytes(read(buffer, at)?) as usize).ok_or_else(outside)
}

/// Little-endian numbers of 32 bits.
pub(crate) fn words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

impl<'a> FlatTable<'a> {
    pub fn root(buffer: &'a [u8]) -> Result<Self> {
        Ok(Self { buffer, start: follow(buffer, 0)? })
    }

    /// Where a field is, unless it has its default.
    fn field(self, number: usize) -> Result<Option<usize>> {
        let back = i32::from_le_bytes(read(self.buffer, self.start)?);
        let index = self.start.checked_add_signed(-(back as isize)).ok_or_else(outside)?;
        let entry = |at: usize| read(self.buffer, index + at).map(|bytes| usize::from(u16::from_le_bytes(bytes)));
        let place = 4 + 2 * number;
        let offset = if place < entry(0)? { entry(place)? } else { 0 };
        Ok((offset > 0).then_some(self.start + offset))
    }

    pub fn byte(self, number: usize) -> Result<u8> {
        self.field(number)?.map_or(Ok(0), |at| read(self.buffer, at).map(u8::from_le_bytes))
    }

    pub fn word_or(self, number: usize, default: u32) -> Result<u32> {
        self.field(number)?.map_or(Ok(default), |at| read(self.buffer, at).map(u32::from_le_bytes))
    }

    pub fn word(self, number: usize) -> Result<u32> {
        self.word_or(number, 0)
    }

    /// The bytes of a string, or of a vector whose elements are `width` bytes long. An absent one is empty.
    pub fn vector(self, number: usize, width: usize) -> Result<&'a [u8]> {
        let Some(at) = self.field(number)? else { return Ok(&[]) };
        let start = follow(self.buffer, at)?;
        let length = u32::from_le_bytes(read(self.buffer, start)?) as usize;
        self.buffer[start + 4..].get(..length.saturating_mul(width)).ok_or_else(outside)
    }

    pub fn words(self, number: usize) -> Result<Vec<u32>> {
        self.vector(number, 4).map(words)
    }

    pub fn table(self, number: usize) -> Result<Option<Self>> {
        self.field(number)?.map(|at| Ok(Self { start: follow(self.buffer, at)?, ..self })).transpose()
    }
}
