//! What the targets share. A target passes if nothing panics, hangs or runs out of memory.

mod recorded;

use std::path::PathBuf;
use std::sync::LazyLock;

pub use recorded::Recorded;

static SCRATCH: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

/// Writes a scratch file. It is a new file each time, since the last one may still be mapped.
pub fn file(name: &str, content: &[u8]) -> PathBuf {
    let path = SCRATCH.path().join(name);
    let _ = std::fs::remove_file(&path);
    std::fs::write(&path, content).unwrap();
    path
}

/// TensorFlow's checksum. A fuzzer cannot guess one, so targets add them to get past the first check.
pub fn masked_crc(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}
