//! The files that a model was loaded from. Each is opened once, so a later import sees what the first one saw.
//!
//! A small file is copied. A large one is mapped, which keeps it when it is renamed or deleted, but shows any writing
//! to it. So work on a model is [guarded](OpenFiles::guarded).

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use bytes::Bytes;
use tfport_ir::{Diagnostic, ErrorKind, Result};

use super::mapping::Mapping;
use super::stamp::Stamp;
use super::{cannot_read, foreign};

/// Files up to this size are copied.
const MOST_COPIED: u64 = 1 << 20;
/// How many mapped files the process keeps open, to follow them through a rename. Others are watched by their paths.
const MOST_HANDLES: usize = 32;

static HANDLES: AtomicUsize = AtomicUsize::new(0);

/// The files of one loaded model.
#[derive(Default)]
pub struct OpenFiles {
    opened: Mutex<BTreeMap<PathBuf, Result<Opened>>>,
    mapped: RwLock<Vec<Arc<Watched>>>,
}

struct Opened {
    content: Bytes,
    /// Without links, and still right if the process changes its folder.
    real_path: PathBuf,
    /// A pipe has none.
    stamp: Option<Stamp>,
}

struct Watched {
    path: PathBuf,
    mapping: Mapping,
    handle: Option<Handle>,
    /// `None` once the file has changed.
    stamp: Mutex<Option<Stamp>>,
}

struct Shared(Arc<Watched>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        self.0.mapping.bytes()
    }
}

struct Handle(File);

impl Handle {
    fn keep(file: File) -> Option<Self> {
        let is_allowed = HANDLES.fetch_add(1, Ordering::Relaxed) < MOST_HANDLES;
        Some(Self(file)).filter(|_| is_allowed)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        HANDLES.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl OpenFiles {
    /// A file's content, or the reason why there is none, as at the first call.
    pub fn read(&self, path: &Path) -> Result<Bytes> {
        let mut opened = locked(&self.opened);
        let open = || {
            let opened = self.open(path).map_err(cannot_read(path))?;
            foreign::refuse_pointer(path, &opened.content).map(|()| opened)
        };
        let file = opened.entry(path.to_owned()).or_insert_with(open);
        file.as_ref().map(|file| file.content.clone()).map_err(Clone::clone)
    }

    fn open(&self, path: &Path) -> io::Result<Opened> {
        let file = File::open(path)?;
        let about = file.metadata()?;
        let real_path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let stamp = about.is_file().then(|| Stamp::of(&about));
        if stamp.is_none() || about.len() <= MOST_COPIED {
            // A pipe has no length. Protobuf's own limit bounds an endless one.
            let mut content = Vec::with_capacity(about.len().min(MOST_COPIED) as usize);
            file.take(i32::MAX as u64).read_to_end(&mut content)?;
            return Ok(Opened { content: content.into(), real_path, stamp });
        }
        let mapping = Mapping::new(&file)?;
        let watched = Watched { path: real_path.clone(), mapping, handle: Handle::keep(file), stamp: stamp.into() };
        let watched = Arc::new(watched);
        self.mapped.write().unwrap_or_else(PoisonError::into_inner).push(watched.clone());
        Ok(Opened { content: Bytes::from_owner(Shared(watched)), real_path, stamp })
    }

    /// The files that have been read.
    pub fn paths(&self) -> Vec<PathBuf> {
        locked(&self.opened).values().flatten().map(|file| file.real_path.clone()).collect()
    }

    /// The files that have been read, by the paths that they were asked for under.
    pub fn contents(&self) -> Vec<(PathBuf, Bytes)> {
        let opened = locked(&self.opened);
        opened.iter().filter_map(|(path, file)| Some((path.clone(), file.as_ref().ok()?.content.clone()))).collect()
    }

    /// Fails unless every path still leads to the file that was read. After loading, this shows that the files were
    /// all there at one time, and are not some from before a swap and some from after it.
    pub fn check_in_place(&self) -> Result<()> {
        for (path, file) in &*locked(&self.opened) {
            let Ok(Opened { stamp: Some(stamp), .. }) = file else { continue };
            if !fs::metadata(path).is_ok_and(|now| stamp.has_content_of(&Stamp::of(&now))) {
                return Err(changed(path));
            }
        }
        Ok(())
    }

    /// Does `work`, and gives its result only if no mapped file has changed up to its end.
    pub fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_unchanged()?;
        // Weights that change under a kernel can break what it has checked about them.
        let result = catch_unwind(AssertUnwindSafe(work));
        self.check_unchanged()?;
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    fn check_unchanged(&self) -> Result<()> {
        let mapped = self.mapped.read().unwrap_or_else(PoisonError::into_inner);
        mapped.iter().find(|file| file.has_changed()).map_or(Ok(()), |file| Err(changed(&file.path)))
    }

    /// Whether `bytes` lie in a mapped file, and so would change with it.
    pub fn maps(&self, bytes: &[u8]) -> bool {
        let mapped = self.mapped.read().unwrap_or_else(PoisonError::into_inner);
        mapped.iter().any(|file| file.mapping.bytes().as_ptr_range().contains(&bytes.as_ptr()))
    }
}

impl std::fmt::Debug for OpenFiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.paths()).finish()
    }
}

impl Watched {
    fn has_changed(&self) -> bool {
        let Some(before) = *locked(&self.stamp) else { return true };
        let at_path = || fs::metadata(&self.path).ok().map(|now| Stamp::of(&now)).filter(|now| now.is_file_of(&before));
        let now = match &self.handle {
            Some(Handle(file)) => file.metadata().ok().map(|now| Stamp::of(&now)),
            None => at_path().or(Some(before)),
        };
        if now == Some(before) && !self.mapping.has_faulted() {
            return false;
        }
        // A copy can put the time of writing back, but not the time of the last change of any kind. So that must be
        // explained by something harmless: a rename, a new or lost link, or other access rights.
        let is_harmless =
            |now: &Stamp| before.has_content_of(now) && (!before.has_access_of(now) || at_path().is_none());
        let mut stamp = locked(&self.stamp);
        *stamp = stamp.and(now).filter(|now| is_harmless(now) && !self.mapping.has_faulted());
        stamp.is_none()
    }
}

fn changed(path: &Path) -> Diagnostic {
    Diagnostic::new(format_args!("{} has changed since the model was loaded", path.display()))
        .with_kind(ErrorKind::File)
        .with_help("load the model again; to replace one that is in use, write the new files elsewhere and rename them")
}
