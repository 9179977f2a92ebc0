//! What the file system tells of a file, by which a change shows without reading it.

use std::fs::Metadata;
use std::time::SystemTime;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Stamp {
    length: u64,
    written: Option<SystemTime>,
    /// The device and the inode.
    identity: [u64; 2],
    /// The links, the mode, the owner and the group.
    access: [u64; 4],
    /// The time of the last change of any kind, in seconds and nanoseconds.
    touched: [i64; 2],
}

impl Stamp {
    pub fn of(about: &Metadata) -> Self {
        let stamp = Self { length: about.len(), written: about.modified().ok(), ..Self::default() };
        #[cfg(unix)]
        let stamp = {
            use std::os::unix::fs::MetadataExt;
            Self {
                identity: [about.dev(), about.ino()],
                access: [about.nlink(), about.mode().into(), about.uid().into(), about.gid().into()],
                touched: [about.ctime(), about.ctime_nsec()],
                ..stamp
            }
        };
        stamp
    }

    pub fn is_file_of(&self, other: &Self) -> bool {
        self.identity == other.identity
    }

    pub fn has_content_of(&self, other: &Self) -> bool {
        self.is_file_of(other) && self.length == other.length && self.written == other.written
    }

    pub fn has_access_of(&self, other: &Self) -> bool {
        self.access == other.access
    }
}
