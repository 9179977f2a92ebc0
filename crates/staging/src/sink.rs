//! A file that is being written, and the digest by which it is known again.

use std::fmt;
use std::fs::{File, Metadata};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;

/// Small enough to be still in the processor's cache when it is written, after it was summed.
const STEP: usize = 256 << 10;
/// How much is written before the disk is asked to start on it, so that little is left for the sync at the end.
const WRITE_BACK: u64 = 8 << 20;

/// The length and the CRC-32C of a file. It shows an edit, and is no defence against a forgery.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Digest {
    length: u64,
    crc32c: u32,
}

impl Digest {
    pub fn of(content: &[u8]) -> Self {
        let mut digest = Self::default();
        digest.add(content);
        digest
    }

    pub fn of_file(path: &Path) -> io::Result<Self> {
        let mut digest = Self::default();
        io::copy(&mut BufReader::with_capacity(STEP, File::open(path)?), &mut digest)?;
        Ok(digest)
    }

    fn add(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        self.crc32c = crc32c::crc32c_append(self.crc32c, bytes);
    }
}

impl Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// As a manifest records it.
impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:08x}", self.length, self.crc32c)
    }
}

/// The buffered writer of one output file.
pub struct Sink(BufWriter<Summed>);

struct Summed {
    file: File,
    digest: Digest,
    failure: Option<io::Error>,
}

impl Sink {
    pub(super) fn new(file: File) -> Self {
        Self(BufWriter::with_capacity(64 << 10, Summed { file, digest: Digest::default(), failure: None }))
    }

    /// Fails if any write did.
    pub(super) fn finish(self) -> io::Result<Digest> {
        let Summed { file, digest, failure } = self.0.into_inner()?;
        start_write_back(&file);
        failure.map_or(Ok(digest), Err)
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Write for Summed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(STEP)];
        let before = self.digest.length;
        self.digest.add(bytes);
        if let Err(error) = self.file.write_all(bytes) {
            let kind = error.kind();
            self.failure.get_or_insert(error);
            return Err(kind.into());
        }
        if before / WRITE_BACK != self.digest.length / WRITE_BACK {
            start_write_back(&self.file);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(target_os = "linux")]
fn start_write_back(file: &File) {
    use std::os::fd::AsRawFd;
    // SAFETY: the descriptor is open, and no memory is passed. A refusal, as for a pipe, does no harm.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

#[cfg(not(target_os = "linux"))]
fn start_write_back(_: &File) {}

/// Gives `file` the mode of the one that it replaces, and its group and owner as far as this user may.
pub(super) fn inherit_access(file: &File, earlier: &Metadata) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        _ = fchown(file, None, Some(earlier.gid()));
        _ = fchown(file, Some(earlier.uid()), None);
    }
    if file.metadata()?.permissions() == earlier.permissions() {
        // Some file systems have one mode for all files, and refuse to set even that.
        return Ok(());
    }
    file.set_permissions(earlier.permissions())
}
