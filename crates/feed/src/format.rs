use std::io::Write;
use std::path::Path;

use tfport_ir::{Diagnostic, Result};
use tfport_tensor::Tensor;

use crate::{npz, text};

/// A format that tensors can be written in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A NumPy archive.
    Npz,
    /// One object, from name to nested lists.
    Json,
    /// One object per example.
    JsonLines,
    /// As [`Format::Json`], in YAML.
    Yaml,
}

impl Format {
    /// The format that a file's extension stands for, in either case.
    pub fn of(path: &Path) -> Result<Self> {
        match extension(path).as_str() {
            "npz" => Ok(Self::Npz),
            "json" => Ok(Self::Json),
            "jsonl" | "ndjson" => Ok(Self::JsonLines),
            "yaml" | "yml" => Ok(Self::Yaml),
            _ => Err(Diagnostic::file(path, "the name does not say which format to write")
                .with_help("end it in .npz, .json, .jsonl or .yaml")),
        }
    }
}

pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// Writes named tensors so that [`Feed::read`](crate::Feed::read) gives them back.
pub fn write(format: Format, tensors: &[(String, Tensor)], writer: &mut dyn Write) -> Result<()> {
    let text = match format {
        Format::Npz => return npz::write(tensors, &[], writer),
        Format::Json => text::json(tensors),
        Format::JsonLines => text::json_lines(tensors)?,
        Format::Yaml => text::yaml(tensors),
    };
    writer.write_all(text.as_bytes()).map_err(Diagnostic::new)
}
