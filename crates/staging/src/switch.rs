//! Changes many files in one step, which no single rename can.
//!
//! Each file is first replaced by a link to itself that leads through one more link, the switch. One rename then turns
//! the switch from the old files to the new ones. At last each link is replaced by what it leads to. So wherever the
//! writer dies, readers find all the old files or all the new ones, and the next writer only has the last step to do.
//!
//! ```text
//! m.onnx ─▶ .tfport-X/switch/0/m.onnx      switch ─▶ sides/old, then sides/new
//!                                          sides/old/0 ─▶ the `old` folder of workshop 0
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::place::Place;
use super::workshop::{PREFIX, Workshops, uninterrupted};

const OLD: &str = "old";
const NEW: &str = "new";
const SIDES: &str = "sides";
const SWITCH: &str = "switch";

/// What is to change. A new entry waits in its workshop's `new` folder; one that is not there is removed.
#[derive(Default)]
pub(super) struct Changes {
    /// By workshop.
    entries: BTreeMap<PathBuf, BTreeSet<OsString>>,
    made_folders: BTreeSet<PathBuf>,
}

/// One name in one folder.
struct Entry {
    public: PathBuf,
    old: PathBuf,
    new: PathBuf,
    /// Where its link is made, before it is moved over it.
    spare: PathBuf,
    /// From its folder.
    through_switch: PathBuf,
}

pub(super) fn leads_through_switch(target: &Path) -> bool {
    let is_workshop = |part: &std::ffi::OsStr| part.as_encoded_bytes().starts_with(PREFIX.as_bytes());
    target.iter().tuple_windows().any(|(folder, name)| is_workshop(folder) && name == SWITCH)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().expect("the path is absolute, and ends in a name")
}

fn way(from: &Path, to: &Path) -> PathBuf {
    pathdiff::diff_paths(to, from).unwrap_or_else(|| to.to_owned())
}

impl Changes {
    pub fn replace(&mut self, workshops: &mut Workshops, place: &Place, content: &Path) -> io::Result<()> {
        let workshop = self.add(workshops, place)?;
        let waiting = workshop.join(NEW).join(&place.rest);
        if waiting.exists() {
            return Err(io::Error::other("another of the outputs is the same file"));
        }
        let folders = waiting.ancestors().skip(1).take_while(|folder| folder.starts_with(&workshop));
        self.made_folders.extend(folders.map(Path::to_owned));
        uninterrupted(|| fs::create_dir_all(folder_of(&waiting)).and_then(|()| fs::rename(content, &waiting)))
    }

    pub fn remove(&mut self, workshops: &mut Workshops, place: &Place) -> io::Result<()> {
        self.add(workshops, place).map(drop)
    }

    fn add(&mut self, workshops: &mut Workshops, place: &Place) -> io::Result<PathBuf> {
        let workshop = workshops.beside(&place.folder)?.to_owned();
        self.entries.entry(workshop.clone()).or_default().insert(place.entry().to_owned());
        Ok(workshop)
    }

    /// Makes the new files the visible ones. Whether it fails or not, the workshops must then be [`settle`]d.
    pub fn publish(&self) -> io::Result<()> {
        self.made_folders.iter().try_for_each(|folder| sync_folder(folder))?;
        uninterrupted(|| {
            if self.entries().count() == 1 {
                return self.rename_each();
            }
            match self.divert() {
                Ok(()) => self.turn(NEW),
                // The file system has no links, as on FAT and many network shares.
                Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::PermissionDenied) => {
                    self.rename_each()
                }
                Err(error) => Err(error),
            }
        })
    }

    /// The workshop that holds the switch.
    fn leader(&self) -> &Path {
        self.entries.keys().next().expect("there is something to publish")
    }

    fn entries(&self) -> impl Iterator<Item = Entry> {
        self.entries.iter().enumerate().flat_map(move |(number, (workshop, names))| {
            let side = way(folder_of(workshop), self.leader()).join(SWITCH).join(number.to_string());
            names.iter().map(move |name| Entry {
                public: folder_of(workshop).join(name),
                old: workshop.join(OLD).join(name),
                new: workshop.join(NEW).join(name),
                spare: workshop.join("link"),
                through_switch: side.join(name),
            })
        })
    }

    /// Leads every entry through the switch, to what it holds now.
    pub(super) fn divert(&self) -> io::Result<()> {
        let sides = self.leader().join(SIDES);
        for side in [OLD, NEW] {
            let links = sides.join(side);
            fs::create_dir_all(&links)?;
            for (number, workshop) in self.entries.keys().enumerate() {
                fs::create_dir_all(workshop.join(side))?;
                symlink(&way(&links, &workshop.join(side)), &links.join(number.to_string()))?;
            }
            sync_folder(&links)?;
        }
        for entry in self.entries().filter(|entry| entry.public.exists()) {
            fs::hard_link(&entry.public, &entry.old)?;
        }
        for workshop in self.entries.keys() {
            [&workshop.join(OLD), workshop, folder_of(workshop)].into_iter().try_for_each(sync_folder)?;
        }
        sync_folder(&sides)?;
        self.turn(OLD)?;
        for entry in self.entries() {
            symlink(&entry.through_switch, &entry.spare)?;
            fs::rename(&entry.spare, &entry.public)?;
        }
        self.sync_public_folders()
    }

    pub(super) fn turn(&self, side: &str) -> io::Result<()> {
        let turned = self.leader().join("turned");
        symlink(&Path::new(SIDES).join(side), &turned)?;
        fs::rename(turned, self.leader().join(SWITCH))?;
        sync_folder(self.leader())
    }

    fn rename_each(&self) -> io::Result<()> {
        for Entry { public, new, .. } in self.entries() {
            if new.exists() { fs::rename(new, public) } else { fs::remove_file(public) }?;
        }
        self.sync_public_folders()
    }

    fn sync_public_folders(&self) -> io::Result<()> {
        self.entries.keys().try_for_each(|workshop| sync_folder(folder_of(workshop)))
    }
}

/// Replaces each link that depends on `workshop` by what it leads to. Readers see no change.
pub(super) fn settle(workshop: &Path) -> io::Result<()> {
    let led = listing(&workshop.join(SIDES).join(OLD)).filter_map(|link| fs::canonicalize(link).ok());
    let led = led.filter_map(|old| Some(old.parent()?.to_owned()));
    led.chain([workshop.to_owned()]).unique().try_for_each(|workshop| settle_folder(&workshop))
}

fn settle_folder(workshop: &Path) -> io::Result<()> {
    let Some(folder) = workshop.parent() else { return Ok(()) };
    let held = listing(&workshop.join(OLD)).chain(listing(&workshop.join(NEW)));
    let public = held.filter_map(|held| Some(folder.join(held.file_name()?))).unique();
    let links =
        public.filter(|path| fs::read_link(path).is_ok_and(|target| leads_through_switch(&target))).collect_vec();
    for link in &links {
        match fs::canonicalize(link) {
            Ok(real) if real.starts_with(workshop) => move_over_link(&real, link)?,
            // It leads to the files of another writer.
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => fs::remove_file(link)?,
            Err(error) => return Err(error),
        }
    }
    if links.is_empty() { Ok(()) } else { sync_folder(folder) }
}

/// A folder cannot be renamed over a link. It changes places with it, where the file system can do that.
fn move_over_link(real: &Path, link: &Path) -> io::Result<()> {
    if real.is_dir() {
        #[cfg(any(target_os = "linux", target_os = "macos"))]
        {
            use rustix::fs::{CWD, RenameFlags, renameat_with};
            if renameat_with(CWD, real, CWD, link, RenameFlags::EXCHANGE).is_ok() {
                return Ok(());
            }
        }
        fs::remove_file(link)?;
    }
    fs::rename(real, link)
}

fn listing(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Makes a folder's names outlast a power cut, where the system can.
fn sync_folder(folder: &Path) -> io::Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => Ok(()),
        synced => synced,
    }
}

#[cfg(unix)]
fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

#[cfg(not(unix))]
fn symlink(_: &Path, _: &Path) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}
