//! The one way in which files are written: a set of them appears whole or not at all.
//!
//! Files are written into a hidden folder beside their places and synced. `switch` then shows all of them at once.

mod place;
mod sink;
mod switch;
mod workshop;

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tfport_ir::{Diagnostic as Error, ErrorKind, Result};

pub use self::place::relative_path;
use self::place::{Destination, Place};
pub use self::sink::{Digest, Sink};
pub use self::workshop::abandon_outputs;
use self::workshop::{FolderLock, Workshops};

/// Files that are written out of sight, and then published together. Dropping it undoes everything.
///
/// A symbolic link is followed, and a replaced file's mode is kept. A pipe or a device is written at once.
#[derive(Default)]
pub struct Staging {
    /// Without links.
    inputs: HashSet<PathBuf>,
    begun: usize,
    written: Vec<PathBuf>,
    drafts: Vec<Draft>,
    workshops: Workshops,
}

struct Draft {
    path: PathBuf,
    content: PathBuf,
}

/// A [`Staging`] whose folders no other writer can change, so what is found in them still holds at the commit.
pub struct Locked {
    staging: Staging,
    stale: Vec<PathBuf>,
    /// After `staging`, which must tidy up before others may go on.
    _locks: Vec<FolderLock>,
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(format_args!("cannot write {}: {error}", path.display())).with_kind(ErrorKind::File)
}

/// Whether `path` is a pipe, a device or one of the process's own streams.
pub fn is_stream(path: &Path) -> bool {
    matches!(Destination::of(path), Ok(Destination::Stream))
}

impl Staging {
    /// A staging that refuses to replace any of `inputs`, however its path is spelt.
    pub fn sparing(inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        Self { inputs: inputs.into_iter().filter_map(|path| fs::canonicalize(path).ok()).collect(), ..Self::default() }
    }

    /// Writes the file that will be `path`. The folders that it needs appear with it.
    pub fn write(&mut self, path: &Path, write: impl FnOnce(&mut Sink) -> io::Result<()>) -> Result<Digest> {
        self.write_with(path, |sink| write(sink).map_err(cannot_write(path)))
    }

    /// As [`Staging::write`], with the whole content.
    pub fn write_bytes(&mut self, path: &Path, content: &[u8]) -> Result<Digest> {
        self.write(path, |sink| sink.write_all(content))
    }

    /// As [`Staging::write`], for a writer that words its own errors.
    pub fn write_with(&mut self, path: &Path, write: impl FnOnce(&mut Sink) -> Result<()>) -> Result<Digest> {
        if self.is_input(path) {
            return Err(Error::file(path, "this is one of the inputs, so it is not written over")
                .with_help("give the output another name"));
        }
        let (file, draft) = self.create(path).map_err(cannot_write(path))?;
        let mut sink = Sink::new(file);
        let written = write(&mut sink);
        // A full disk is the cause, in whatever words the writer passed it on.
        let digest = sink.finish().map_err(cannot_write(path))?;
        written?;
        self.drafts.extend(draft);
        self.written.push(path.to_owned());
        Ok(digest)
    }

    fn is_input(&self, path: &Path) -> bool {
        path.is_file() && fs::canonicalize(path).is_ok_and(|real| self.inputs.contains(&real))
    }

    /// A stream has no draft.
    fn create(&mut self, path: &Path) -> io::Result<(File, Option<Draft>)> {
        let Destination::File(place) = Destination::of(path)? else {
            return Ok((File::options().append(true).open(path)?, None));
        };
        let earlier = fs::metadata(path).ok();
        if earlier.as_ref().is_some_and(|earlier| earlier.permissions().readonly()) {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is read-only"));
        }
        let content = self.workshops.beside(&place.folder)?.join(self.begun.to_string());
        self.begun += 1;
        let file = workshop::uninterrupted(|| File::create_new(&content))?;
        earlier.iter().try_for_each(|earlier| sink::inherit_access(&file, earlier))?;
        Ok((file, Some(Draft { path: path.to_owned(), content })))
    }

    /// Publishes the files, and returns their paths in the order in which they were written.
    pub fn commit(self) -> Result<Vec<PathBuf>> {
        self.lock()?.commit()
    }

    /// Syncs the files, and waits until no other writer is publishing in their folders.
    pub fn lock(self) -> Result<Locked> {
        for Draft { path, content } in &self.drafts {
            File::options().write(true).open(content).and_then(|file| file.sync_all()).map_err(cannot_write(path))?;
        }
        loop {
            let folders = self.folders()?;
            let locks = folders.iter().map(|folder| FolderLock::wait_for(folder).map_err(cannot_write(folder)));
            let locks = locks.collect::<Result<_>>()?;
            // The writer that was waited for may have made some of the folders.
            if self.folders()? == folders {
                return Ok(Locked { staging: self, stale: Vec::new(), _locks: locks });
            }
        }
    }

    /// In one order for all writers, so that none waits for another in a circle.
    fn folders(&self) -> Result<BTreeSet<PathBuf>> {
        self.drafts.iter().map(|draft| Ok(place_of(&draft.path)?.folder)).collect()
    }
}

fn place_of(path: &Path) -> Result<Place> {
    match Destination::of(path).map_err(cannot_write(path))? {
        Destination::File(place) => Ok(place),
        Destination::Stream => Err(Error::file(path, "it became a pipe or a device while it was being written")),
    }
}

impl Locked {
    /// Leaves the present file at `path` in place of the one that was written for it.
    pub fn keep(&mut self, path: &Path) {
        self.staging.drafts.retain(|draft| draft.path != path);
        self.staging.written.retain(|written| written != path);
    }

    /// Removes a file along with the commit, unless it is an input or someone has made it a link.
    pub fn remove(&mut self, path: PathBuf) {
        if path.is_file() && !path.is_symlink() && !self.staging.is_input(&path) {
            self.stale.push(path);
        }
    }

    pub fn commit(mut self) -> Result<Vec<PathBuf>> {
        let Staging { drafts, workshops, written, .. } = &mut self.staging;
        let mut changes = switch::Changes::default();
        for Draft { path, content } in &*drafts {
            changes.replace(workshops, &place_of(path)?, content).map_err(cannot_write(path))?;
        }
        for path in &self.stale {
            changes.remove(workshops, &place_of(path)?).map_err(cannot_write(path))?;
        }
        if let Some(first) = drafts.first() {
            changes.publish().and_then(|()| workshops.close()).map_err(cannot_write(&first.path))?;
        }
        Ok(std::mem::take(written))
    }
}

/// Writes one file, whole or not at all, unless it is one of `inputs`.
pub fn write_file(path: &Path, inputs: &[PathBuf], write: impl FnOnce(&mut Sink) -> Result<()>) -> Result<()> {
    let mut staging = Staging::sparing(inputs);
    staging.write_with(path, write)?;
    staging.commit().map(drop)
}

#[cfg(all(test, unix))]
mod tests;
