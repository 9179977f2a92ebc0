//! A mapped file that survives being cut short.
//!
//! Reading a page past a file's end raises `SIGBUS`, which would end the whole process. Here the map turns into zeros
//! instead and is marked, so that the work finishes and its result is thrown away.

use std::fs::File;
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// The place of one live map. Slots form a list that only grows, since a signal handler can take no lock.
struct Slot {
    taken: AtomicBool,
    start: AtomicUsize,
    /// 0 while the slot is free or being filled.
    length: AtomicUsize,
    faulted: AtomicBool,
    next: OnceLock<Box<Slot>>,
}

static FIRST: Slot = Slot::free();

impl Slot {
    const fn free() -> Self {
        Self {
            taken: AtomicBool::new(false),
            start: AtomicUsize::new(0),
            length: AtomicUsize::new(0),
            faulted: AtomicBool::new(false),
            next: OnceLock::new(),
        }
    }

    fn take() -> &'static Self {
        let mut slot = &FIRST;
        while slot.taken.swap(true, SeqCst) {
            slot = slot.next.get_or_init(|| Box::new(Self::free()));
        }
        slot
    }
}

pub(super) struct Mapping {
    map: memmap2::Mmap,
    slot: &'static Slot,
}

impl Mapping {
    pub fn new(file: &File) -> io::Result<Self> {
        #[cfg(unix)]
        faults::catch();
        // SAFETY: the map is read-only, and only plain bytes are read from it. Whatever was computed while the file
        // changed is discarded: see `OpenFiles::guarded`.
        let map = unsafe { memmap2::Mmap::map(file) }?;
        let slot = Slot::take();
        slot.faulted.store(false, SeqCst);
        slot.start.store(map.as_ptr().expose_provenance(), SeqCst);
        slot.length.store(map.len(), SeqCst);
        Ok(Self { map, slot })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// Whether a page could not be read, so that the map now holds zeros.
    pub fn has_faulted(&self) -> bool {
        self.slot.faulted.load(SeqCst)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.slot.length.store(0, SeqCst);
        self.slot.taken.store(false, SeqCst);
    }
}

/// Windows lets nobody shorten a mapped file.
#[cfg(unix)]
mod faults {
    use std::ffi::{c_int, c_void};
    use std::ptr::{null_mut, with_exposed_provenance_mut};

    use super::{FIRST, OnceLock, SeqCst, Slot};

    static EARLIER: OnceLock<libc::sigaction> = OnceLock::new();

    pub fn catch() {
        // SAFETY: zeros are a valid `sigaction`, and `on_fault` has the signature that `SA_SIGINFO` asks for.
        EARLIER.get_or_init(|| unsafe {
            let mut ours: libc::sigaction = std::mem::zeroed();
            let mut earlier = ours;
            ours.sa_sigaction = on_fault as *const () as usize;
            ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGBUS, &raw const ours, &raw mut earlier);
            earlier
        });
    }

    extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: the system passes a valid `siginfo_t`.
        let address = unsafe { (*info).si_addr() }.addr();
        let mut slots = std::iter::successors(Some(&FIRST), |slot| slot.next.get().map(Box::as_ref));
        let holds = |slot: &&Slot| slot.length.load(SeqCst) > address.wrapping_sub(slot.start.load(SeqCst));
        if slots.find(holds).is_some_and(fill_with_zeros) {
            return;
        }
        // The fault is someone else's, so it goes to whoever would have had it.
        if let Some(earlier) = EARLIER.get() {
            // SAFETY: `earlier` came from the system, and both calls may be made in a handler.
            unsafe {
                libc::sigaction(signal, earlier, null_mut());
                libc::raise(signal);
            }
        }
    }

    fn fill_with_zeros(slot: &Slot) -> bool {
        slot.faulted.store(true, SeqCst);
        let start = with_exposed_provenance_mut(slot.start.load(SeqCst));
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the range is exactly one of our maps, which the faulting thread is reading and so keeps alive.
        unsafe { libc::mmap(start, slot.length.load(SeqCst), libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED }
    }
}
