//! The interface that every target has, and the one path on which models are converted and checked.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tfport_ir::ErrorKind;
use tfport_model::{Error, Model, Result};

use crate::{Conversion, OnnxOptions, Target, TritonOptions, VespaOptions};

/// Stands in for a profile's, a schema's or a model's name, where nothing is written.
pub const ANY_NAME: &str = "model";

/// A target with its options.
pub trait Driver: fmt::Debug + Send + Sync {
    /// Takes every step in which a model can be refused. `output` is only a name so far: nothing there is touched.
    fn prepare<'a>(&'a self, model: &'a Model, output: &'a Path) -> Result<Box<dyn Prepared + 'a>>;
}

/// A conversion that the target has accepted.
pub trait Prepared {
    /// Compares the weights with their checksums, and publishes all the files or none.
    fn write(self: Box<Self>) -> Result<Conversion>;
}

/// Converts `model` into the file or folder `output`.
pub fn convert(model: &Model, driver: &dyn Driver, output: &Path) -> Result<Conversion> {
    model.guarded(|| driver.prepare(model, output)).and_then(Prepared::write).map_err(of_conversion)
}

/// Fails where [`convert`] would refuse the model.
pub fn rehearse(model: &Model, driver: &dyn Driver) -> Result<()> {
    model.guarded(|| driver.prepare(model, Path::new(ANY_NAME)).map(drop)).map_err(of_conversion)
}

fn of_conversion(error: Error) -> Error {
    error.or_kind(ErrorKind::Conversion)
}

/// What a user may ask a conversion for. Front ends match on it, so none compiles that lacks a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    /// An ONNX file.
    Onnx,
    /// A Triton repository.
    Triton,
    /// A Vespa application package.
    Vespa,
}

impl Destination {
    /// In the order in which they are offered.
    pub const ALL: [Self; 3] = [Self::Onnx, Self::Triton, Self::Vespa];

    /// As users spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Onnx => "onnx",
            Self::Triton => "triton",
            Self::Vespa => "vespa",
        }
    }

    /// The one of this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|destination| destination.name() == name)
    }

    /// The one that the output's extension stands for.
    pub fn implied_by(output: &Path) -> Option<Self> {
        tfport_files::has_extension(output, "onnx").then_some(Self::Onnx)
    }

    /// Its driver with the default options, but for `cut`.
    pub fn default_driver(self, cut: bool) -> Arc<dyn Driver> {
        match self {
            Self::Onnx => Arc::new(OnnxOptions::new().cut(cut)),
            Self::Triton => Arc::new(TritonOptions::new(ANY_NAME).onnx(OnnxOptions::new().cut(cut))),
            Self::Vespa => Arc::new(VespaOptions::new(ANY_NAME, ANY_NAME).cut(cut)),
        }
    }
}

impl From<Target> for Destination {
    fn from(target: Target) -> Self {
        match target {
            Target::Onnx => Self::Onnx,
            Target::Vespa => Self::Vespa,
            Target::Triton => Self::Triton,
        }
    }
}
