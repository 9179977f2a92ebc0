//! The integers, lists and sections that MLIR's bytecode is made of.

use tfport_ir::Result;

use crate::damaged;

/// The unread rest of some part of the file.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cursor<'a> {
    rest: &'a [u8],
    /// Where that starts in the file, which alignment is counted from.
    offset: usize,
}

/// A number whose lowest bit says something else.
pub(crate) struct Flagged {
    pub number: usize,
    pub flag: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { rest: file, offset: 0 }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn take(&mut self, length: usize) -> Result<Self> {
        let (taken, rest) = self.rest.split_at_checked(length).ok_or_else(|| damaged("it ends too soon"))?;
        let part = Self { rest: taken, offset: self.offset };
        *self = Self { rest, offset: self.offset + length };
        Ok(part)
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.rest[0])
    }

    /// The trailing zeros of the first byte count the bytes that follow it.
    fn unsigned(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros();
        let high = self.take(more as usize)?.rest.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte));
        Ok(if first == 0 { high } else { (high << 8 | u64::from(first)) >> (more + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        let zigzag = self.unsigned()?;
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    pub fn number(&mut self) -> Result<usize> {
        usize::try_from(self.unsigned()?).map_err(damaged)
    }

    pub fn flagged(&mut self) -> Result<Flagged> {
        let both = self.number()?;
        Ok(Flagged { number: both >> 1, flag: both & 1 == 1 })
    }

    /// A count, and then as many items. Each must take some bytes, so that a false count soon fails.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count = self.number()?;
        (0..count).map(|_| item(self)).collect()
    }

    /// A length, and then as many bytes.
    pub fn blob(&mut self) -> Result<Self> {
        let length = self.number()?;
        self.take(length)
    }

    /// A section's id and its content.
    pub fn section(&mut self) -> Result<(u8, Self)> {
        const IS_ALIGNED: u8 = 0x80;
        let head = self.byte()?;
        let length = self.number()?;
        if head & IS_ALIGNED != 0 {
            let alignment = self.number()?;
            let start = self.offset.checked_next_multiple_of(alignment).ok_or_else(|| damaged("a false alignment"))?;
            self.take(start - self.offset)?;
        }
        Ok((head & !IS_ALIGNED, self.take(length)?))
    }
}

/// What an index in the file points at.
pub(crate) fn entry<T>(table: &[T], index: usize) -> Result<&T> {
    table.get(index).ok_or_else(|| damaged(format_args!("it names entry {index} of {}", table.len())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_of_every_length_are_read() {
        for more in 0..8 {
            let number = (1u64 << (7 * more + 7)) - 3;
            let encoded = ((number << 1 | 1) << more).to_le_bytes();
            assert_eq!(Cursor::new(&encoded[..=more]).unsigned(), Ok(number));
            assert!(Cursor::new(&encoded[..more]).unsigned().is_err());
        }
        assert_eq!(Cursor::new(&[0, 255, 255, 255, 255, 255, 255, 255, 255]).signed(), Ok(i64::MIN));
    }
}
