//! Output that appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result};

/// Files that are written beside their places, and moved there together. Dropping it undoes everything.
#[derive(Default)]
pub struct Staging {
    files: Vec<(NamedTempFile, PathBuf)>,
    stale: Vec<PathBuf>,
    made_folders: Vec<PathBuf>,
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(format_args!("cannot write {}: {error}", path.display()))
}

impl Staging {
    /// Writes the file that will be `path`, making the folders that it needs.
    pub fn write(&mut self, path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
        self.write_with(path, |file| write(file).map_err(cannot_write(path)))
    }

    /// As [`Staging::write`], with the whole content.
    pub fn write_bytes(&mut self, path: &Path, content: &[u8]) -> Result<()> {
        self.write(path, |file| file.write_all(content))
    }

    /// As [`Staging::write`], for a writer that words its own errors.
    pub fn write_with(&mut self, path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
        let mut file = self.create(path).map_err(cannot_write(path))?;
        write(file.as_file_mut())?;
        self.files.push((file, path.to_owned()));
        Ok(())
    }

    fn create(&mut self, path: &Path) -> io::Result<NamedTempFile> {
        if path.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let missing: Vec<_> = folder.ancestors().take_while(|f| !f.as_os_str().is_empty() && !f.exists()).collect();
        self.made_folders.extend(missing.into_iter().rev().map(Path::to_owned));
        fs::create_dir_all(folder)?;
        // Opened by hand, so that the file gets the permissions of any other new file.
        tempfile::Builder::new().prefix(".tfport-").make_in(folder, |path| File::create_new(path))
    }

    /// Removes a file of an earlier conversion, once the new ones are in place.
    pub fn remove(&mut self, path: PathBuf) {
        self.stale.push(path);
    }

    /// Moves the files to their places, in the order in which they were written, and returns those.
    pub fn commit(mut self) -> Result<Vec<PathBuf>> {
        let mut written = Vec::new();
        for (file, path) in std::mem::take(&mut self.files) {
            file.persist(&path).map_err(|failure| cannot_write(&path)(failure.error))?;
            written.push(path);
        }
        self.made_folders.clear();
        for path in self.stale.iter().filter(|path| !written.contains(path) && path.is_file()) {
            fs::remove_file(path).map_err(cannot_write(path))?;
        }
        Ok(written)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.files.clear();
        for folder in self.made_folders.iter().rev() {
            // A folder that someone else has put a file in meanwhile stays.
            let _ = fs::remove_dir(folder);
        }
    }
}

/// Writes one file, whole or not at all.
pub fn write_file(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let mut staging = Staging::default();
    staging.write_with(path, write)?;
    staging.commit().map(drop)
}
