//! Recognises files that are often mistaken for TensorFlow graphs.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use tfport_ir::{Diagnostic, Result};

const UNPACK: &str = "unpack it, and give the folder that holds saved_model.pb";

/// Fails, saying what the file is and what to do, if it is of a known other kind.
pub fn refuse_foreign(path: &Path, bytes: &[u8]) -> Result<()> {
    match identify(bytes) {
        Some((what, help)) => Err(Diagnostic::new(format!("{} is {what}", path.display())).with_help(help)),
        None => Ok(()),
    }
}

/// Fails if the file, which opens with `bytes`, only stands for one that Git LFS has not fetched.
pub fn refuse_pointer(path: &Path, bytes: &[u8]) -> Result<()> {
    if is_lfs_pointer(bytes) { refuse_foreign(path, bytes) } else { Ok(()) }
}

/// As [`refuse_pointer`], for a file that something else will read, and will report if it cannot.
pub fn refuse_pointer_at(path: &Path) -> Result<()> {
    let mut opening = Vec::new();
    if path.is_file() {
        _ = File::open(path).and_then(|file| file.take(64).read_to_end(&mut opening));
    }
    refuse_pointer(path, &opening)
}

fn is_lfs_pointer(bytes: &[u8]) -> bool {
    bytes.starts_with(b"version https://git-lfs")
}

fn identify(bytes: &[u8]) -> Option<(&'static str, &'static str)> {
    let at = |offset: usize, magic: &[u8]| bytes.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    let compressed: [&[u8]; 6] = [b"PK\x03\x04", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"];
    Some(if bytes.is_empty() {
        ("empty", "copy or export the model again")
    } else if is_lfs_pointer(bytes) {
        ("a Git LFS pointer, not the file itself", "fetch the real file with `git lfs pull`")
    } else if at(4, b"TFL3") {
        ("a TensorFlow Lite model", "give the SavedModel that it was made from")
    } else if compressed.iter().any(|magic| at(0, magic)) || at(257, b"ustar") {
        ("an archive", UNPACK)
    } else if matches!(bytes, [0x08, 2..=127, ..]) {
        // Both open with a version number, and a SavedModel's is 1.
        ("an ONNX model already", "to compare it with its source, use `tfport verify SAVED_MODEL FILE`")
    } else {
        return None;
    })
}
