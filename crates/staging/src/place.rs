//! Where a path really leads.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use super::switch;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

pub(super) enum Destination {
    /// A pipe, a device, or a file that the process was started with. It cannot be replaced, only written to.
    Stream,
    File(Place),
}

/// A file that may not exist yet.
pub(super) struct Place {
    /// The innermost folder that exists, without links.
    pub folder: PathBuf,
    /// The folders that are missing, and the file's name.
    pub rest: PathBuf,
}

enum Step {
    Arrived(Destination),
    Link(PathBuf),
}

impl Place {
    /// What appears in the folder: the file, or the outermost of the missing folders.
    pub fn entry(&self) -> &OsStr {
        self.rest.iter().next().expect("a place has a name")
    }
}

impl Destination {
    /// Follows the user's links, even to a file that is not there yet.
    pub fn of(path: &Path) -> io::Result<Self> {
        if fs::metadata(path).is_ok_and(|about| !about.is_file() && !about.is_dir()) {
            return Ok(Self::Stream);
        }
        let mut path = std::path::absolute(path)?;
        for _ in 0..MOST_LINKS {
            match walk(&path)? {
                Step::Arrived(destination) => return Ok(destination),
                Step::Link(target) => path = target,
            }
        }
        Err(io::Error::other("its symbolic links form a circle"))
    }
}

/// Goes down an absolute path as far as the first link, or the first part that is no folder.
fn walk(path: &Path) -> io::Result<Step> {
    let mut folder = PathBuf::new();
    let mut parts = path.components();
    while let Some(part) = parts.next() {
        if part == Component::ParentDir {
            folder.pop();
            continue;
        }
        let entry = folder.join(part);
        let is_last = parts.clone().next().is_none();
        if is_last && lists_descriptors(&folder) {
            return Ok(Step::Arrived(Destination::Stream));
        }
        match fs::read_link(&entry) {
            Ok(target) if !switch::leads_through_switch(&target) => {
                return Ok(Step::Link(folder.join(target).components().chain(parts).collect()));
            }
            Err(_) if entry.is_dir() => folder = entry,
            _ if !is_last && entry.is_file() => return Err(ErrorKind::NotADirectory.into()),
            _ if parts.clone().any(|part| part == Component::ParentDir) => return Err(ErrorKind::NotFound.into()),
            _ => {
                let rest = [part].into_iter().chain(parts).collect();
                return Ok(Step::Arrived(Destination::File(Place { folder, rest })));
            }
        }
    }
    Err(ErrorKind::IsADirectory.into())
}

/// `/dev/stdout` leads here. Replacing the file behind it would cut it off from the shell that opened it.
fn lists_descriptors(folder: &Path) -> bool {
    folder == Path::new("/dev/fd") || folder.starts_with("/proc") && folder.ends_with("fd")
}

/// The way to `target` from the folder of `file`, which need not exist yet. `None` if there is none, or it is not text.
pub fn relative_path(file: &Path, target: &Path) -> Option<String> {
    let Destination::File(place) = Destination::of(file).ok()? else { return None };
    let way = pathdiff::diff_paths(fs::canonicalize(target).ok()?, place.folder.join(place.rest).parent()?)?;
    let parts: Option<Vec<_>> = way.iter().map(OsStr::to_str).collect();
    parts.filter(|_| way.is_relative()).map(|parts| if parts.is_empty() { ".".into() } else { parts.join("/") })
}
