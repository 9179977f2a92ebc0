//! The system's allocator, with huge pages for large allocations. They save a third of converting a vocabulary.

use std::alloc::{GlobalAlloc, Layout, System};

const LARGE: usize = 4 << 20;
const PAGE: usize = 4 << 10;

pub struct HugePages;

/// The advice covers whole pages, since a mapping that it splits in two can no longer grow in place.
fn advised(memory: *mut u8, size: usize) -> *mut u8 {
    if size >= LARGE && !memory.is_null() {
        let before = memory.addr() % PAGE;
        // SAFETY: these pages are mapped, and the advice changes no contents. A refusal does no harm.
        unsafe { libc::madvise(memory.wrapping_sub(before).cast(), before + size, libc::MADV_HUGEPAGE) };
    }
    memory
}

// SAFETY: every call goes to `System` as it came.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        advised(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        advised(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        advised(unsafe { System.realloc(memory, layout, size) }, size)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}
