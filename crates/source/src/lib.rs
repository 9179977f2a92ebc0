//! What tfport needs from a kind of model file. Each kind implements [`Source`] and [`Import`] in a crate of its own.
//!
//! This crate knows no file format, no op name and no target.

mod outline;
mod request;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use tfport_files::OpenFiles;
use tfport_ir::{Composite, Diagnostic, Fold, Graph, Input, Interface, Label, Origin, Result};

pub use outline::{NodeKind, Outline, OutlineNode};
pub use request::{Declared, Request, Signature, is_traced_name, narrow, with_symbols};

/// A model whose files have been found and decoded.
pub trait Source: Send + Sync {
    fn description(&self) -> Description;

    /// The path that loads this model again.
    fn entrance(&self) -> PathBuf;

    /// The files that have been read for it.
    fn files(&self) -> &Arc<OpenFiles>;

    /// The signatures that can be called, by name.
    fn signatures(&self) -> Vec<Signature>;

    /// What a fingerprint is made from.
    fn identity(&self) -> Result<Identity>;

    /// Whether the node holds a trained value, however small that is.
    fn is_variable(&self, node: &Origin) -> bool;

    /// Gives the variables and tables their first values. Vocabularies are looked for in `assets`, if that is given.
    fn load(&self, assets: Option<&Path>, folder: Arc<dyn Fold>) -> Result<Box<dyn Import + '_>>;
}

/// A loaded model, of which any part can be imported. [`Request::settle`] chooses the part.
pub trait Import {
    /// The tensors that are fed where no signature names them.
    fn loose_inputs(&self) -> Vec<String>;

    /// The tensors that are the results where no signature names them.
    fn loose_outputs(&self) -> Result<Vec<String>>;

    /// The input that takes the place of a tensor, with its type, which its uses on the way to `outputs` may show.
    fn input(&mut self, declared: &Declared, outputs: &[Declared]) -> Result<Input>;

    /// The features that the outputs need, of the Examples among the interface's inputs.
    fn parsed_features(&mut self, _interface: &Interface) -> ParsedFeatures {
        ParsedFeatures::default()
    }

    /// The graph between the interface's inputs and outputs. The error lists every problem that the outputs reach.
    fn import(&mut self, interface: &mut Interface) -> Result<Graph>;

    /// As [`Import::import`], and the outline, which is there even if the import fails.
    fn import_with_outline(&mut self, interface: &mut Interface) -> (Result<Graph>, Outline);

    /// The cut-off graph, which computes `tensors` from the interface's inputs, and runs the nodes that `checks` names.
    fn prefix(&mut self, interface: &Interface, tensors: &[Label], checks: &[Arc<str>]) -> Result<Prefix>;
}

/// The results of parsing Examples, as inputs that can take the place of those.
#[derive(Debug, Default)]
pub struct ParsedFeatures {
    /// One for each dense feature, and one for each part of a sparse or ragged one.
    pub inputs: Vec<Input>,
    pub composites: Vec<Composite>,
}

/// What `inspect` says about a model's files.
#[derive(Debug, Default)]
pub struct Description {
    /// Such as `SavedModel`.
    pub kind: &'static str,
    /// The version of the framework that wrote it.
    pub saved_by: Option<String>,
    /// The tags of each graph in the file.
    pub tag_sets: Vec<Vec<String>>,
}

/// Everything on disk that a model's values depend on. Stored manifests hold hashes of it, so its order must stay.
#[derive(Debug, Default)]
pub struct Identity {
    /// The graph, then the weights or something that has a checksum of each.
    pub contents: Vec<Bytes>,
    /// What chose this graph among the file's, sorted.
    pub tags: Vec<String>,
    /// Each vocabulary that has been read, by the model's name for it.
    pub vocabularies: Vec<(String, Bytes)>,
}

/// A binary GraphDef, and how to feed it. Every source gives this form, since users store it and run it elsewhere.
pub struct Prefix {
    pub graph_def: Vec<u8>,
    /// The key of each input that it needs, and the placeholder that takes it.
    pub placeholders: Vec<(String, String)>,
    /// A tensor to fetch with the others, if there are checks that none of those needs.
    pub checks: Option<String>,
}

/// The error for a name that the user gave, and the model lacks.
pub fn no_such_tensor(name: &str) -> Diagnostic {
    Diagnostic::new(format_args!("the model has no tensor or signature key `{name}`"))
        .with_help("`tfport inspect --nodes` lists the names")
}
