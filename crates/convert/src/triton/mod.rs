//! Conversion to a model in a Triton repository. Each engine has a file, and they share `config` and `repository`.

mod backend;
mod config;
mod ensemble;
mod onnxruntime;
mod repository;

use std::path::Path;

use tfport_ir::{Setting, ensure, phrase};
use tfport_model::{Error, Model, Result};

use self::repository::Repository;
use crate::{Driver, OnnxOptions, Prepared};

pub(crate) const CONFIG: &str = "config.pbtxt";
const DEFAULT_BATCH_SIZE: u32 = 1024;

/// What runs a model in Triton.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum TritonEngine {
    /// An ONNX file, on Triton's own onnxruntime backend.
    #[default]
    Onnx,
    /// A copy of the model, on `libtriton_tfport.so`.
    Tfport,
    /// The feature preprocessing on `libtriton_tfport.so`, and then the layers as ONNX.
    Ensemble,
}

/// How a model is put into a Triton repository.
#[derive(Debug, Clone)]
#[must_use]
pub struct TritonOptions {
    name: String,
    engine: TritonEngine,
    max_batch_size: Option<u32>,
    onnx: OnnxOptions,
}

impl TritonOptions {
    /// For the model of this name, as ONNX, with batches of up to 1,024 examples.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), engine: TritonEngine::Onnx, max_batch_size: None, onnx: OnnxOptions::new() }
    }

    /// What runs the model.
    pub fn engine(mut self, engine: TritonEngine) -> Self {
        self.engine = engine;
        self
    }

    /// The most examples in the batch that is made of several requests, and as ONNX in one request too.
    /// 0 turns batching off.
    pub fn max_batch_size(mut self, examples: u32) -> Self {
        self.max_batch_size = Some(examples);
        self
    }

    /// How the ONNX file is written.
    pub fn onnx(mut self, options: OnnxOptions) -> Self {
        self.onnx = options;
        self
    }

    fn batch_size(&self) -> u32 {
        self.max_batch_size.unwrap_or(DEFAULT_BATCH_SIZE)
    }

    fn check(&self) -> Result<()> {
        let name = &self.name;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        if name.is_empty() || name.starts_with('.') || !name.chars().all(is_plain) {
            return Err(Error::new(format_args!("{name:?} cannot name a model in Triton"))
                .with_help("use letters, digits, `_`, `-` and `.`, and do not start with `.`"));
        }
        ensure!(i32::try_from(self.batch_size()).is_ok(), "Triton cannot batch {} examples", self.batch_size());
        if self.onnx.uses_ops_library() {
            let problem = phrase!(
                "{} is not for Triton, whose onnxruntime backend ends a string at a zero byte",
                Setting::OpsLibrary
            );
            return Err(Error::new(problem).with_help(phrase!("give {}", Setting::TritonEngine.with(["ensemble"]))));
        }
        if self.engine != TritonEngine::Onnx && self.onnx.changes_ports() {
            return Err(Error::new("on tfport's backend a model keeps its ports' names and layouts"));
        }
        Ok(())
    }
}

impl Driver for TritonOptions {
    fn prepare<'a>(&'a self, model: &'a Model, root: &'a Path) -> Result<Box<dyn Prepared + 'a>> {
        self.check()?;
        let repository = Repository { root, name: &self.name };
        Ok(match self.engine {
            TritonEngine::Onnx => Box::new(onnxruntime::OnnxModel::new(model, repository, self)?),
            TritonEngine::Tfport => Box::new(backend::WholeModel::new(model, repository, self)?),
            TritonEngine::Ensemble => Box::new(ensemble::Ensemble::new(model, repository, self)?),
        })
    }
}

/// The way out of what only Triton's onnxruntime backend cannot do.
fn use_own_backend() -> tfport_ir::Phrase {
    phrase!("give {}", Setting::TritonEngine.with(["tfport"]))
}
