use bytemuck::{Pod, Zeroable};

const LINE: usize = 64;

/// Writable memory that starts on a cache line. The runtime reuses blocks from one tensor to the next.
pub struct Block {
    /// Words, so that the allocator can hand out untouched zero pages; a spare line allows the alignment.
    words: Vec<u64>,
    start: usize,
}

impl Block {
    /// At least `bytes` zero bytes, or `None` if there is no memory for them.
    pub fn zeroed(bytes: usize) -> Option<Self> {
        let words: Vec<u64> = bytemuck::try_zeroed_vec(bytes.checked_add(LINE)?.div_ceil(8)).ok()?;
        let start = words.as_ptr().addr().wrapping_neg() % LINE / 8;
        Some(Self { words, start })
    }

    /// How many bytes the block holds.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.words.len() * 8 - LINE
    }

    /// The block's bytes.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words[self.start..])[..self.capacity()]
    }

    /// The first `count` elements, which must fit.
    #[inline]
    pub fn slice_mut<T: Pod + Zeroable>(&mut self, count: usize) -> &mut [T] {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.words[self.start..]);
        bytemuck::cast_slice_mut(&mut bytes[..count * size_of::<T>()])
    }
}
