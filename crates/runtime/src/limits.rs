/// What one run may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// Bytes of computed tensors. Weights are mapped, and do not count.
    pub memory: usize,
    /// Iterations of one loop.
    pub iterations: u64,
}

/// Half of the machine's memory, and 10 million iterations.
impl Default for Limits {
    fn default() -> Self {
        const ASSUMED: u64 = 16 << 30;
        Self {
            memory: usize::try_from(physical_memory().unwrap_or(ASSUMED) / 2).unwrap_or(usize::MAX),
            iterations: 10_000_000,
        }
    }
}

#[cfg(unix)]
fn physical_memory() -> Option<u64> {
    // SAFETY: `sysconf` only reads a number.
    let read = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok();
    read(libc::_SC_PHYS_PAGES)?.checked_mul(read(libc::_SC_PAGESIZE)?)
}

#[cfg(not(unix))]
fn physical_memory() -> Option<u64> {
    None
}
