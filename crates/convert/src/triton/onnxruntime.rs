//! A model as ONNX, on Triton's onnxruntime backend.

use std::path::Path;

use itertools::Itertools;
use tfport_ir::Graph;
use tfport_model::{Error, Model, Result, Size};
use tfport_passes::unbatch::Joined;
use tfport_tensor::DType;

use super::config::{Config, Need, gains_an_axis};
use super::repository::{MODEL, Repository};
use super::{TritonOptions, use_own_backend};
use crate::file_set::Claim;
use crate::manifest::{Document, Entry};
use crate::onnx::{OnnxNames, Translation};
use crate::{Conversion, Prepared};

pub(super) struct OnnxModel<'a> {
    repository: Repository<'a>,
    translation: Translation<'a>,
    config: String,
}

impl<'a> OnnxModel<'a> {
    pub fn new(model: &'a Model, repository: Repository<'a>, options: &TritonOptions) -> Result<Self> {
        let names = OnnxNames::of(Path::new(MODEL))?;
        let (mut translation, graph) = Translation::new(model, &names, &options.onnx.clone().for_triton())?;
        let document = &mut translation.document;
        refuse_unloadable(document)?;
        let mut max_batch_size = options.batch_size();
        if let Some(reason) = reason_not_to_batch(model, &graph, document, options).filter(|_| max_batch_size > 0) {
            max_batch_size = 0;
            document.notes.push(format!("Triton's batching is off: {reason}."));
        }
        for entry in document.inputs.values_mut().chain(document.outputs.values_mut()) {
            entry.extra_axis = gains_an_axis(entry, max_batch_size > 0);
        }
        let config = config(repository.name, max_batch_size, document)?;
        Ok(Self { repository, translation, config })
    }
}

impl Prepared for OnnxModel<'_> {
    fn write(self: Box<Self>) -> Result<Conversion> {
        let Self { repository, translation, config } = *self;
        let version = repository.next_version()?;
        let files = translation.stage(repository.root, &version.onnx_names(repository.name), Claim::Generated)?;
        version.publish(files, &[(repository.name, &config)], translation.document)
    }
}

fn reason_not_to_batch(
    model: &Model,
    graph: &Graph,
    document: &Document,
    options: &TritonOptions,
) -> Option<&'static str> {
    let is_open = |entry: &Entry| matches!(entry.shape.as_deref(), Some([Size::Named(_) | Size::Unknown, ..]));
    let is_proven = document.inputs.values().chain(document.outputs.values()).all(is_open)
        && Joined::of(graph, &model.interface().composites, &model.pipeline().folder)
            .is_some_and(|joined| joined.is_plain());
    if !is_proven {
        return Some("joining requests could change this model's answers or shapes");
    }
    // Sizes that the model needs to be equal have one name.
    let has_one_batch = document.inputs.values().map(|entry| entry.shape.as_ref().map(|sizes| &sizes[0])).all_equal();
    let reason = "it would reject a request whose inputs differ in their rows, such as one user with many items";
    (!has_one_batch && options.max_batch_size.is_none()).then_some(reason)
}

/// The backend has no bfloat16, and compares an output's sizes with those of the config, where 0 is not allowed.
pub(super) fn refuse_unloadable(document: &Document) -> Result<()> {
    let problem = |(name, entry): (&String, &Entry)| {
        let is_empty = entry.shape.iter().flatten().any(|size| *size == Size::Fixed(0));
        let what =
            if entry.dtype == DType::BF16 { Some("is bfloat16") } else { is_empty.then_some("has a size of 0") }?;
        let problem =
            Error::new(format_args!("Triton's onnxruntime backend cannot load the port `{name}`, which {what}"));
        Some(problem.with_help(use_own_backend()))
    };
    Error::all(document.inputs.iter().chain(&document.outputs).filter_map(problem)).map_or(Ok(()), Err)
}

/// The config of the ONNX file that `document` describes.
pub(super) fn config(name: &str, max_batch_size: u32, document: &Document) -> Result<String> {
    let mut config = Config::for_backend(name, "onnxruntime", max_batch_size);
    for (name, entry) in &document.inputs {
        config.input(name, entry, Need::Required)?;
    }
    for (key, entry) in &document.outputs {
        config.output(entry.onnx.name.as_ref().unwrap_or(key), entry)?;
    }
    Ok(config.finish())
}
