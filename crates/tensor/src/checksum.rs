//! Comparing weights with the checksums that they were saved with, once.

use std::collections::HashSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

use crate::{Constant, TensorError};

/// What one thread sums at a time. A model's weights are often nearly all in one tensor.
const SHARE: usize = 8 << 20;

/// The CRC-32C that mapped bytes had when they were saved.
#[derive(Debug, Clone)]
pub struct Checksum {
    /// The plain, unmasked value.
    pub crc32c: u32,
    /// The tensor and its file, for the message.
    pub what: String,
}

/// Bytes with their checksum.
pub(crate) struct Summed {
    bytes: Bytes,
    expected: Checksum,
    actual: OnceLock<u32>,
}

impl Summed {
    pub fn new(bytes: Bytes, expected: Checksum) -> Self {
        Self { bytes, expected, actual: OnceLock::new() }
    }

    pub fn verify(&self) -> Result<(), TensorError> {
        if *self.actual.get_or_init(|| crc32c::crc32c(&self.bytes)) == self.expected.crc32c {
            Ok(())
        } else {
            Err(TensorError::Damaged(self.expected.what.clone()))
        }
    }
}

/// Reads `constants` with up to `threads` threads, so that [`Constant::verify`] answers at once for each.
pub fn sum_in_parallel<'a>(constants: impl IntoIterator<Item = &'a Constant>, threads: usize) {
    let mut seen = HashSet::new();
    let all = constants.into_iter().flat_map(Constant::summed);
    let pending: Vec<_> =
        all.filter(|run| run.actual.get().is_none() && seen.insert(std::ptr::from_ref(*run))).collect();
    let shares: Vec<_> = pending.iter().flat_map(|run| run.bytes.chunks(SHARE)).collect();
    let sums: Vec<_> = shares.iter().map(|_| AtomicU32::new(0)).collect();
    let next = AtomicUsize::new(0);
    let work = || {
        let claimed = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&at| at < shares.len());
        claimed.for_each(|at| sums[at].store(crc32c::crc32c(shares[at]), Relaxed));
    };
    let total: usize = shares.iter().map(|share| share.len()).sum();
    std::thread::scope(|scope| {
        for _ in 1..threads.min(total.div_ceil(SHARE)) {
            // Without the thread, the others do its part.
            _ = std::thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    let mut sums = sums.into_iter().map(AtomicU32::into_inner);
    for run in pending {
        let mut own = run.bytes.chunks(SHARE).zip(sums.by_ref());
        let first = own.next().map_or(0, |(_, sum)| sum);
        let whole = own.fold(first, |before, (share, sum)| crc32c::crc32c_combine(before, sum, share.len()));
        run.actual.get_or_init(|| whole);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;

    #[test]
    fn shares_add_up_to_the_sum_of_the_whole() {
        let constant = |length: usize, flipped: Option<usize>| {
            let mut bytes = vec![7; length];
            let sum = Checksum { crc32c: crc32c::crc32c(&bytes), what: "w".into() };
            flipped.into_iter().for_each(|at| bytes[at] ^= 1);
            Constant::mapped(DType::U8, &[length], bytes.into(), Some(sum)).unwrap()
        };
        let all = [constant(SHARE + 5, None), constant(0, None), constant(SHARE + 5, Some(SHARE)), constant(3, None)];
        sum_in_parallel(all.iter().chain(&all), 3);
        assert!(all.iter().flat_map(Constant::summed).all(|run| run.actual.get().is_some()));
        assert_eq!(all.map(|constant| constant.verify().is_ok()), [true, true, false, true]);
    }
}
