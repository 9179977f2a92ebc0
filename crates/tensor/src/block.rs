use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytemuck::{Pod, Zeroable};

const LINE: usize = 64;

/// Writable memory that starts on a cache line. The runtime reuses blocks from one tensor to the next.
pub struct Block {
    /// Words, so that the allocator can hand out untouched zero pages; a spare line allows the alignment.
    words: Vec<u64>,
    start: usize,
    meter: Option<Arc<AtomicUsize>>,
}

impl Block {
    /// At least `bytes` zero bytes, or `None` if there is no memory for them.
    pub fn zeroed(bytes: usize) -> Option<Self> {
        let words: Vec<u64> = bytemuck::try_zeroed_vec(bytes.checked_add(LINE)?.div_ceil(8)).ok()?;
        let start = words.as_ptr().addr().wrapping_neg() % LINE / 8;
        prefer_huge_pages(bytemuck::cast_slice(&words));
        Some(Self { words, start, meter: None })
    }

    /// Like [`Block::zeroed`], and `meter` includes the block's capacity for as long as it lives.
    pub fn metered(bytes: usize, meter: &Arc<AtomicUsize>) -> Option<Self> {
        let mut block = Self::zeroed(bytes)?;
        meter.fetch_add(block.capacity(), Ordering::Relaxed);
        block.meter = Some(meter.clone());
        Some(block)
    }

    /// Whether the block came from [`Block::metered`] with this meter.
    #[inline]
    pub fn is_metered_by(&self, meter: &Arc<AtomicUsize>) -> bool {
        self.meter.as_ref().is_some_and(|own| Arc::ptr_eq(own, meter))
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

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(meter) = &self.meter {
            meter.fetch_sub(self.capacity(), Ordering::Relaxed);
        }
    }
}

/// Random reads of a large table spend most of their time on page walks unless its pages are huge.
#[cfg(target_os = "linux")]
fn prefer_huge_pages(bytes: &[u8]) {
    const HUGE: usize = 2 << 20;
    let skipped = bytes.as_ptr().addr().wrapping_neg() % HUGE;
    let length = bytes.len().saturating_sub(skipped) / HUGE * HUGE;
    if length > 0 {
        // SAFETY: the range lies inside `bytes`, and this advice changes no contents. A refusal does no harm.
        unsafe { libc::madvise(bytes[skipped..].as_ptr().cast_mut().cast(), length, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages(_: &[u8]) {}
