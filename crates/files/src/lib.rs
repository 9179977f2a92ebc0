//! Reads the files that users give: text however it was saved, YAML, and stored tensors, which stay in their files.
//!
//! This crate knows no graph and no op, so that every kind of model, and feeds too, can read through it.

mod checkpoint;
mod compression;
mod foreign;
mod index;
mod literal;
mod mapping;
mod open;
mod slices;
mod stamp;
#[cfg(test)]
mod tests;
pub mod tfrecord;
pub mod yaml;

use std::borrow::Cow;
use std::path::{Component, Path, PathBuf};

use tfport_ir::{Diagnostic, ErrorKind, Result};

pub use checkpoint::Checkpoint;
pub use compression::Compression;
pub use foreign::{refuse_foreign, refuse_pointer, refuse_pointer_at};
pub use literal::{constant, dtype, type_number};
pub use open::OpenFiles;

/// The folder that holds `file`, which is `.` for a bare name.
pub fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A checkpoint's file, from its prefix.
pub fn suffixed(prefix: &Path, suffix: &str) -> PathBuf {
    let mut name = prefix.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Whether `path` ends in `extension`, in any case.
pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|actual| actual.eq_ignore_ascii_case(extension))
}

/// The file that a model calls `name`, inside `folder`. The check is on the name, so the user's links are followed.
pub fn asset_path(folder: &Path, name: &[u8]) -> Result<PathBuf> {
    let name = String::from_utf8_lossy(name);
    let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if name.is_empty() || !Path::new(&*name).components().all(stays_inside) {
        let message = format!("the model names the file {name:?}, which is not inside {}", folder.display());
        return Err(Diagnostic::new(message).with_help("a model may read only its own files; save it with its assets"));
    }
    Ok(folder.join(&*name))
}

/// The whole of a file that is needed only once, such as a feed. A Git LFS pointer is refused.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let content = std::fs::read(path).map_err(cannot_read(path))?;
    refuse_pointer(path, &content).map(|()| content)
}

/// As [`read`], for a file of [`text()`].
pub fn read_text(path: &Path) -> Result<String> {
    text(&read(path)?).map(Cow::into_owned).map_err(|error| error.context(path.display()))
}

/// UTF-8, or UTF-16 with a byte-order mark, which is what PowerShell redirects into a file. The mark is dropped.
pub fn text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (unit, rest): (fn([u8; 2]) -> u16, _) = match bytes {
        [0xff, 0xfe, rest @ ..] => (u16::from_le_bytes, rest),
        [0xfe, 0xff, rest @ ..] => (u16::from_be_bytes, rest),
        _ => {
            let invalid = |error| Diagnostic::new(format_args!("the file is not UTF-8 text ({error})"));
            return Ok(str::from_utf8(bytes).map_err(invalid)?.trim_start_matches('\u{feff}').into());
        }
    };
    let units: Vec<_> = rest.as_chunks().0.iter().map(|&pair| unit(pair)).collect();
    Ok(String::from_utf16(&units).map_err(Diagnostic::new)?.into())
}

/// The error for a failure to read `path`.
pub fn cannot_read(path: &Path) -> impl Fn(std::io::Error) -> Diagnostic {
    move |error| Diagnostic::new(format!("cannot read {}: {error}", path.display())).with_kind(ErrorKind::File)
}

/// The error for a model's file that does not hold what it should.
pub fn damaged(path: &Path, problem: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(format!("cannot use {}: {problem}", path.display()))
        .with_kind(ErrorKind::File)
        .with_help("the file is damaged, cut short or of another kind; copy or export the model again")
}
