//! The hidden folders in which files are written, and clearing away those of writers that died.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::switch;

pub(super) const PREFIX: &str = ".tfport-";
/// The file that a writer keeps locked for as long as it lives.
const ALIVE: &str = "alive";
/// Publishing takes moments, so a writer that holds a folder for longer has been stopped.
const PATIENCE: Duration = Duration::from_secs(30);

/// Every workshop of this process. It is held while one is changed, so that [`abandon_outputs`] comes before or after.
static OPEN: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn open_workshops() -> MutexGuard<'static, Vec<PathBuf>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    let _held = open_workshops();
    work()
}

/// Clears away all that this process has begun to write, and calls `exit` before any thread can write more.
pub fn abandon_outputs(exit: impl FnOnce()) {
    let open = open_workshops();
    // What cannot be cleared now is left for the next writer.
    _ = clear(&open);
    exit();
}

/// Workshops go only once no published file leads through any of them.
fn clear(workshops: &[PathBuf]) -> io::Result<()> {
    workshops.iter().try_for_each(|workshop| switch::settle(workshop))?;
    for workshop in workshops {
        // The mark goes last, so that a removal that is cut short is taken up again.
        for entry in fs::read_dir(workshop)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())?;
            } else if entry.file_name() != ALIVE {
                fs::remove_file(entry.path())?;
            }
        }
        fs::remove_dir_all(workshop)?;
    }
    Ok(())
}

/// One writer's workshops: one in each folder that it writes to, since a file is only renamed within its file system.
#[derive(Default)]
pub(super) struct Workshops(BTreeMap<PathBuf, Workshop>);

struct Workshop {
    path: PathBuf,
    _alive: File,
}

impl Workshops {
    /// The workshop in `folder`, which is made if it is the first use.
    pub fn beside(&mut self, folder: &Path) -> io::Result<&Path> {
        if !self.0.contains_key(folder) {
            // Leftovers may be what fills the disk, so they go before anything is written.
            drop(FolderLock::attempt(folder));
            self.0.insert(folder.to_owned(), Workshop::create(folder)?);
        }
        Ok(&self.0[folder].path)
    }

    pub fn close(&mut self) -> io::Result<()> {
        let workshops = std::mem::take(&mut self.0);
        let paths: Vec<_> = workshops.values().map(|workshop| workshop.path.clone()).collect();
        let mut open = open_workshops();
        open.retain(|path| !paths.contains(path));
        paths.iter().try_for_each(|path| switch::settle(path))?;
        // A network file system cannot remove a folder with an open file in it.
        drop(workshops);
        // The output is complete, and the next writer clears what is left.
        for path in paths {
            _ = clear(&[path]);
        }
        Ok(())
    }
}

impl Drop for Workshops {
    fn drop(&mut self) {
        // The failure that led here is the one to report.
        _ = self.close();
    }
}

impl Workshop {
    fn create(folder: &Path) -> io::Result<Self> {
        let mut open = open_workshops();
        let made = tempfile::Builder::new().prefix(PREFIX).rand_bytes(10).tempdir_in(folder);
        // The user knows nothing of the hidden folder that the error would name.
        let made = made.map_err(|error| io::Error::from(error.kind()))?;
        // The mark gets its name once it is locked, or another writer could take this one for dead.
        let unnamed = made.path().join("starting");
        let alive = File::create_new(&unnamed)?;
        // Where files cannot be locked, no other writer can lock it either, and so none clears it away.
        _ = alive.try_lock();
        fs::rename(unnamed, made.path().join(ALIVE))?;
        let path = made.keep();
        open.push(path.clone());
        Ok(Self { path, _alive: alive })
    }
}

/// The right to publish in a folder. The system takes it back from a writer that dies, and taking it tidies up after
/// that one.
pub(super) struct FolderLock {
    _handle: Option<File>,
}

impl FolderLock {
    pub fn wait_for(folder: &Path) -> io::Result<Self> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            if let Some(lock) = Self::attempt(folder) {
                return Ok(lock);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Err(io::Error::new(io::ErrorKind::WouldBlock, "another process is writing there; try again when it has ended"))
    }

    /// `None` if another writer has it. A folder that cannot be locked at all is written without.
    fn attempt(folder: &Path) -> Option<Self> {
        let handle = File::open(folder).ok();
        if let Some(Err(TryLockError::WouldBlock)) = handle.as_ref().map(File::try_lock) {
            return None;
        }
        sweep(folder);
        Some(Self { _handle: handle })
    }
}

/// Finishes or undoes what dead writers left in `folder`. Another user's leftovers may have to stay.
fn sweep(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_workshop = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_dir());
        let mark = || File::options().write(true).open(entry.path().join(ALIVE));
        if is_workshop && mark().is_ok_and(|mark| mark.try_lock().is_ok()) {
            _ = clear(&[entry.path()]);
        }
    }
}
