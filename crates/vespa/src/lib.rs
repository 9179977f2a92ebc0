//! Writes the graph for one example as a Vespa rank profile, and says what Vespa cannot express.
//!
//! ```text
//! graph ─ lower ─▶ plan ─ name dimensions, choose functions ─▶ expressions ─ check ─▶ text, constants
//! ```
//!
//! Only what Vespa's Java and C++ evaluate alike is written. This crate knows no TensorFlow op name and no batch.

mod constant;
mod feature;
pub mod label;
mod lower;
mod plan;
mod profile;

use tfport_ir::{Diagnostic, Fold, Graph, NodeId, Result, Value};

pub use constant::{ConstantFile, ConstantFormat};
pub use feature::{Encoder, Encoding, Form};
pub use profile::{Function, Input, Profile, argument_of, identifier};

/// How a profile is written.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The profile's name, and the prefix of every name in it.
    pub name: String,
    pub format: ConstantFormat,
    /// The Vespa expression for some of the values that Vespa is given. The others are query inputs.
    pub bindings: Vec<(Value, String)>,
    /// With this, the graph's outputs feed an ONNX model, whose outputs are the profile's.
    pub onnx: Option<OnnxModel>,
}

/// An ONNX file of fixed sizes.
#[derive(Debug, Clone)]
pub struct OnnxModel {
    /// From the package's root.
    pub file: String,
    /// For each output of the graph, the input that it feeds.
    pub inputs: Vec<String>,
    /// Each output's key, its name in the file, and its rank.
    pub outputs: Vec<(String, String, usize)>,
}

/// The nodes that Vespa cannot express, though it has their operands. It is given the results of those `outside`.
pub fn unsupported(graph: &Graph, folder: &dyn Fold, outside: &[bool]) -> Vec<(NodeId, Diagnostic)> {
    lower::lower(graph, folder, outside).failures
}

/// The profile for a graph in which nothing is [`unsupported`]. No weights are read until its constants are written.
pub fn emit(graph: &Graph, folder: &dyn Fold, outside: &[bool], options: &Options) -> Result<Profile> {
    let lowered = lower::lower(graph, folder, outside);
    match Diagnostic::all(lowered.failures.iter().map(|(_, problem)| problem.clone())) {
        Some(problems) => Err(problems),
        None => profile::write(graph, &lowered, options),
    }
}
