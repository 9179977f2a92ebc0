//! A file that is being written, and the digest by which it is known again.

use std::fmt;
use std::fs::{File, Metadata};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

/// Small enough to be still in the processor's cache when it is written, after it was summed.
const STEP: usize = 256 << 10;
/// How much is written before the disk is asked to start on it.
const FLUSH_STEP: u64 = 4 << 20;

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
    flusher: Option<Flusher>,
}

impl Sink {
    pub(super) fn new(file: File) -> Self {
        Self(BufWriter::with_capacity(
            64 << 10,
            Summed { file, digest: Digest::default(), failure: None, flusher: None },
        ))
    }

    /// Fails if any write did.
    pub(super) fn finish(self) -> io::Result<Digest> {
        let Summed { digest, failure, flusher, .. } = self.0.into_inner()?;
        let flushed = flusher.map_or(Ok(()), Flusher::finish);
        failure.map_or(flushed.map(|()| digest), Err)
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
        if before / FLUSH_STEP != self.digest.length / FLUSH_STEP {
            self.flusher = self.flusher.take().or_else(|| Flusher::start(&self.file));
            self.flusher.iter().for_each(Flusher::wake);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Syncs a file while it is being written, so that little is left for the sync at the end.
struct Flusher {
    wakes: SyncSender<()>,
    thread: JoinHandle<io::Result<()>>,
}

impl Flusher {
    /// `None` for a pipe or a device, or if there is no thread to be had.
    fn start(file: &File) -> Option<Self> {
        let file = file.try_clone().ok().filter(|file| file.metadata().is_ok_and(|about| about.is_file()))?;
        let (wakes, woken) = mpsc::sync_channel(1);
        let thread = thread::Builder::new().spawn(move || woken.iter().try_for_each(|()| file.sync_data())).ok()?;
        Some(Self { wakes, thread })
    }

    /// One that is busy goes on with all that has been written meanwhile.
    fn wake(&self) {
        _ = self.wakes.try_send(());
    }

    /// The system may report a failed write only once, so the sync at the end cannot stand in for this.
    fn finish(self) -> io::Result<()> {
        drop(self.wakes);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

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
