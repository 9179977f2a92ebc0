//! Conversion to a model in a Triton repository.

mod repository;

use std::fmt::Write;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tfport_ir::{Graph, Setting, ensure, phrase};
use tfport_model::{Error, Model, Result, Size};
use tfport_passes::unbatch::Batching;
use tfport_tensor::DType;

use self::repository::Versions;
use crate::file_set::Claim;
use crate::manifest::{Document, Entry};
use crate::onnx::{OnnxNames, Translation};
use crate::{Conversion, Driver, OnnxOptions, Prepared};

pub(crate) const CONFIG: &str = "config.pbtxt";
const MODEL: &str = "model.onnx";

/// How a model is put into a Triton repository.
#[derive(Debug, Clone)]
#[must_use]
pub struct TritonOptions {
    name: String,
    max_batch_size: u32,
    onnx: OnnxOptions,
}

impl TritonOptions {
    /// For the model of this name, with batches of up to 1,024 examples.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), max_batch_size: 1024, onnx: OnnxOptions::new() }
    }

    /// The most examples in a request, and in the batch that Triton makes of several. 0 turns batching off.
    pub fn max_batch_size(mut self, examples: u32) -> Self {
        self.max_batch_size = examples;
        self
    }

    /// How the ONNX file is written.
    pub fn onnx(mut self, options: OnnxOptions) -> Self {
        self.onnx = options;
        self
    }

    fn check(&self) -> Result<()> {
        let name = &self.name;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        if name.is_empty() || name.starts_with('.') || !name.chars().all(is_plain) {
            return Err(Error::new(format_args!("{name:?} cannot name a model in Triton"))
                .with_help("use letters, digits, `_`, `-` and `.`, and do not start with `.`"));
        }
        ensure!(i32::try_from(self.max_batch_size).is_ok(), "Triton cannot batch {} examples", self.max_batch_size);
        Ok(())
    }
}

impl Driver for TritonOptions {
    fn prepare<'a>(&'a self, model: &'a Model, repository: &'a Path) -> Result<Box<dyn Prepared + 'a>> {
        self.check()?;
        let (mut translation, graph) = Translation::new(model, &OnnxNames::of(Path::new(MODEL))?, &self.onnx)?;
        let mut max_batch_size = self.max_batch_size;
        if max_batch_size > 0 && !allows_batching(model, &graph, &translation.document) {
            max_batch_size = 0;
            let note = "Triton's batching is off: joining requests could change this model's answers or shapes.";
            translation.document.notes.push(note.into());
        }
        let config = config(&self.name, max_batch_size, &translation.document)?;
        Ok(Box::new(TritonModel { name: &self.name, folder: repository.join(&self.name), translation, config }))
    }
}

struct TritonModel<'a> {
    name: &'a str,
    folder: PathBuf,
    translation: Translation<'a>,
    config: String,
}

impl Prepared for TritonModel<'_> {
    fn write(self: Box<Self>) -> Result<Conversion> {
        let Self { name, folder, translation, config } = *self;
        let version = Versions::of(&folder).target()?;
        let names = repository::names(version);
        let mut files = translation.stage(&folder, &names, Claim::Generated)?;
        files.write_bytes(CONFIG, Claim::Editable, config.as_bytes())?;
        files.publish(&names.manifest, translation.document, |earlier| {
            let versions = Versions::of(&folder);
            versions.check_served(version)?;
            let mut ledger = earlier.map(|earlier| names.ledger(&folder, earlier)).unwrap_or_default();
            ledger.extend(versions.config_digest(name).map(|digest| (CONFIG.into(), digest)));
            Ok(ledger)
        })
    }
}

fn allows_batching(model: &Model, graph: &Graph, document: &Document) -> bool {
    let is_open = |entry: &Entry| matches!(entry.shape.as_deref(), Some([Size::Named(_) | Size::Unknown, ..]));
    document.inputs.values().chain(document.outputs.values()).all(is_open)
        && Batching::of(graph, &model.interface().composites, &model.pipeline().folder)
            .is_ok_and(|batching| batching.allows_joining_requests())
}

fn config(name: &str, max_batch_size: u32, document: &Document) -> Result<String> {
    let mut text = format!("name: {}\nbackend: \"onnxruntime\"\nmax_batch_size: {max_batch_size}\n", quoted(name));
    for (side, ports) in [("input", &document.inputs), ("output", &document.outputs)] {
        for (key, entry) in ports {
            let Some(sizes) = &entry.shape else {
                return Err(Error::new(format_args!(
                    "Triton needs the rank of {side} `{key}`, which depends on the feed"
                ))
                .with_help(phrase!(
                    "fix the inputs that it depends on with {} or {}",
                    Setting::Set,
                    Setting::Shape
                )));
            };
            let (name, dims) = (quoted(entry.onnx.name.as_ref().unwrap_or(key)), dims(sizes, max_batch_size > 0));
            _ = writeln!(text, "{side} {{\n  name: {name}\n  data_type: {}\n  {dims}\n}}", data_type(entry.dtype));
        }
    }
    Ok(if max_batch_size > 0 { text + "dynamic_batching { }\n" } else { text })
}

/// Triton leaves the batch axis unsaid, and has no tensor without an axis: one of size 1 stands in.
fn dims(sizes: &[Size], batched: bool) -> String {
    let size = |size: &Size| if let Size::Fixed(size) = size { size.to_string() } else { "-1".into() };
    match &sizes[usize::from(batched)..] {
        [] if batched => "dims: [1]\n  reshape { shape: [] }".into(),
        [] => "dims: [1]".into(),
        sizes => format!("dims: [{}]", sizes.iter().map(size).join(", ")),
    }
}

fn data_type(dtype: DType) -> String {
    match dtype {
        DType::BF16 => "TYPE_BF16".into(),
        other => format!("TYPE_{}", other.name().replace("float", "fp").to_uppercase()),
    }
}

fn quoted(text: &str) -> String {
    let escaped = |byte: u8| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.bytes().map(escaped).join(""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text() {
        assert_eq!(quoted("a\"} é\n"), r#""a\042} \303\251\012""#);
    }

    #[test]
    fn a_tensor_without_an_axis_gets_one() {
        assert_eq!(dims(&[Size::Unknown], true), "dims: [1]\n  reshape { shape: [] }");
        assert_eq!(dims(&[], false), "dims: [1]");
        assert_eq!(dims(&[Size::Unknown, Size::Fixed(3)], false), "dims: [-1, 3]");
    }
}
