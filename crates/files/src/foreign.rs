//! Recognises files that are often mistaken for TensorFlow graphs.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use tfport_ir::{Diagnostic, Result};

const FROM_KERAS_3: &str = "export a SavedModel from it, with KERAS_BACKEND=tensorflow: \
    `import keras; keras.models.load_model(path, compile=False).export(\"saved_model\")`";
/// Keras 3 cannot load most of Keras 2's files.
const FROM_KERAS_2: &str = "it is from Keras 2, so install tf-keras and export a SavedModel from it: \
    `import tf_keras; tf_keras.models.load_model(path, compile=False).export(\"saved_model\")`";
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

/// Both kinds of file open with their layers as plain JSON, in which only Keras 2 has this key.
fn keras_advice(bytes: &[u8]) -> &'static str {
    const KEY: &[u8] = b"\"batch_input_shape\"";
    let opening = &bytes[..bytes.len().min(1 << 20)];
    let has = |text: &[u8]| opening.windows(text.len()).any(|window| window == text);
    if has(KEY) || has(b"\"keras_version\": \"2.") { FROM_KERAS_2 } else { FROM_KERAS_3 }
}

fn identify(bytes: &[u8]) -> Option<(&'static str, &'static str)> {
    let at = |offset: usize, magic: &[u8]| bytes.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    let opens_with = |name: &[u8]| bytes[..bytes.len().min(4096)].windows(name.len()).any(|window| window == name);
    let compressed: [&[u8]; 6] = [b"PK\x03\x04", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"];
    Some(if bytes.is_empty() {
        ("empty", "copy or export the model again")
    } else if is_lfs_pointer(bytes) {
        ("a Git LFS pointer, not the file itself", "fetch the real file with `git lfs pull`")
    } else if at(0, b"\x89HDF\r\n\x1a\n") {
        ("a Keras HDF5 file, which holds no TensorFlow graph", keras_advice(bytes))
    } else if at(0, b"PK\x03\x04") && (opens_with(b"config.json") || opens_with(b"metadata.json")) {
        ("a Keras archive, which holds no TensorFlow graph", keras_advice(bytes))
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
