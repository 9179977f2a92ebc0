use std::ops::Deref;
use std::path::{Path, PathBuf};

use crate::{
    Conversion, OnnxOptions, Options, Outputs, Port, Result, Session, Target, TritonOptions, Verdict, VespaOptions,
};

/// A loaded model. Its weights stay in their files, and are compared with their checksums before the first answer.
/// The files may be renamed or deleted. If they are written to, the model gives its own answers or an error.
///
/// Clones share everything, and a model can be used from many threads; each makes its own [`Session`].
#[derive(Clone)]
pub struct Model(tfport_model::Model);

impl Model {
    /// Loads the default signature of a SavedModel, a Keras file, a GraphDef, a checkpoint or a channel spec.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        tfport_model::Model::load(path).map(Self)
    }

    /// Loads the part of a model that `options` choose. The error lists every op that is needed and not supported.
    pub fn load_with(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        tfport_model::Model::load_with(path, options).map(Self)
    }

    /// The name of the signature, if the model has any.
    pub fn signature(&self) -> Option<&str> {
        self.0.signature()
    }

    /// The names of all the signatures in the model's file.
    pub fn signatures(&self) -> Vec<String> {
        self.0.signatures()
    }

    /// What the model is fed.
    pub fn inputs(&self) -> &[Port] {
        self.0.inputs()
    }

    /// What the model gives. This is empty if their types cannot be inferred until [`Options::shape`] states more.
    pub fn outputs(&self) -> &[Port] {
        self.0.outputs()
    }

    /// The files that the model was read from.
    pub fn files(&self) -> Vec<PathBuf> {
        self.0.files()
    }

    /// A new session, whose variables and tables are as they were saved.
    pub fn session(&self) -> Session {
        self.0.session()
    }

    /// A feed of `batch` examples on which the model runs: ids within their tables, known and unknown keys, row splits
    /// that fit their values, and Examples that parse. Up to half of the examples, at the end, hold the edge values that
    /// the model takes, such as NaN, zeros and the last id. It is the same every time.
    pub fn sample(&self, batch: usize) -> Result<Outputs> {
        tfport_analyse::sample(&self.0, batch)
    }

    /// Whether the model converts with the target's default options. Nothing is written, and no weight is read.
    pub fn verdict(&self, target: Target) -> Verdict {
        tfport_convert::verdict(&self.0, target)
    }

    /// Writes `path` and its manifest. For `m.onnx` that is `m.manifest.json`; weights past 2 GB go to `m.onnx.data`,
    /// and what is cut off to `m.preprocess.pb`. A failure leaves earlier files as they were.
    ///
    /// Apart from `path` itself, only what an earlier conversion wrote and nobody has edited is replaced or removed.
    pub fn to_onnx(&self, path: impl AsRef<Path>, options: &OnnxOptions) -> Result<Conversion> {
        tfport_convert::convert(&self.0, options, path.as_ref())
    }

    /// Writes `NAME/config.pbtxt`, and `NAME/1/model.onnx` with the files of [`Model::to_onnx`], into `repository`.
    /// If the highest version there is not one that tfport wrote, the model becomes the next, which Triton then serves.
    /// Requests are joined only if that provably changes no answer. [`TritonOptions::engine`] chooses other forms.
    pub fn to_triton(&self, repository: impl AsRef<Path>, options: &TritonOptions) -> Result<Conversion> {
        tfport_convert::convert(&self.0, options, repository.as_ref())
    }

    /// Adds the rank profile `schemas/SCHEMA/NAME.profile` and the folder `tfport/NAME/` to an application package, or
    /// makes a minimal one. Converting again replaces what nobody has edited, and a failure leaves earlier files as
    /// they were.
    ///
    /// ```no_run
    /// let options = tfport::VespaOptions::new("ranker", "item").bind("price", "attribute(price)");
    /// let conversion = tfport::Model::load("ranker/")?.to_vespa("app/", &options)?;
    /// println!("the schema needs:\n{}", conversion.fields().join("\n"));
    /// # Ok::<(), tfport::Error>(())
    /// ```
    pub fn to_vespa(&self, application: impl AsRef<Path>, options: &VespaOptions) -> Result<Conversion> {
        tfport_convert::convert(&self.0, options, application.as_ref())
    }
}

/// The model as tfport's other crates take it. What it has beyond the methods above may change in any release.
impl Deref for Model {
    type Target = tfport_model::Model;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
