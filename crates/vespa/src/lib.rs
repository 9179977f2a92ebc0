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
mod step;

use tfport_ir::facts::ranges::Range;
use tfport_ir::{Diagnostic, Fold, Graph, NodeId, Op, Result, Value};
use tfport_passes::partition::Partition;

pub use constant::{ConstantFile, ConstantFormat};
pub use feature::{Encoder, Encoding, Form};
pub use profile::{Cost, Function, Input, Profile, argument_of, identifier};
pub use step::Step;

/// How a profile is written.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The profile's name, and the prefix of every name in it.
    pub name: String,
    pub format: ConstantFormat,
    /// The Vespa expression for some of the values that Vespa is given. The others are query inputs.
    pub bindings: Vec<(Value, String)>,
    /// For those of them whose field is an array or a weighted set already, its type.
    pub collections: Vec<(Value, String)>,
    /// Inputs that are vectors which tfport stores.
    pub vectors: Vec<Value>,
    /// Whether tables and stored vectors have cells of bfloat16.
    pub bfloat16: bool,
    /// The output, by its number, that documents are ranked by. It is one number.
    pub first_phase: Option<usize>,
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
    /// An output that is 1 in every run. Vespa's C++ makes all outputs zeros when a run fails.
    pub finished: Option<String>,
    /// The limits of the graph's inputs, by their numbers, as [`RawIds`] has them.
    pub limits: Vec<(usize, Range)>,
}

/// What follows for an ONNX model from its integers' passing through doubles.
pub struct RawIds {
    /// Per node, whether it needs every digit of a 64-bit input, and so cannot be in the model.
    pub needs_digits: Vec<bool>,
    /// The inputs, by their numbers, that the model computes with, and the range in which they arrive exactly.
    pub limits: Vec<(usize, Range)>,
    /// Per output, whether it may have more digits than it can take back to Vespa.
    pub is_rounded: Vec<bool>,
}

impl RawIds {
    pub fn of(graph: &Graph) -> Self {
        let undivided = Partition::undivided(graph);
        let integers = lower::Integers::of(&undivided);
        let reads_input = |node| integers.sources(node).iter().any(|x| matches!(graph.node(x.node).op, Op::Input(_)));
        let needs_digits = |(id, node)| integers.check(id, node).is_err() && reads_input(node);
        let limit = |(index, (_, value)): (usize, &(String, Value))| Some((index, integers.limit(*value)?));
        Self {
            needs_digits: graph.nodes().map(needs_digits).collect(),
            limits: graph.inputs().iter().enumerate().filter_map(limit).collect(),
            is_rounded: graph.output_values().into_iter().map(|value| integers.is_rounded(value)).collect(),
        }
    }
}

/// The nodes that Vespa cannot express, though it has their operands. It is given the results of the first part.
pub fn unsupported(partition: &Partition<'_>, folder: &dyn Fold, options: &Options) -> Vec<(NodeId, Diagnostic)> {
    lower::lower(partition, folder, &given(partition.graph(), options)).failures
}

/// The profile for a second part in which nothing is [`unsupported`]. No weights are read until its constants are written.
pub fn emit(partition: &Partition<'_>, folder: &dyn Fold, options: &Options) -> Result<Profile> {
    let graph = partition.graph();
    let lowered = lower::lower(partition, folder, &given(graph, options));
    match Diagnostic::all(lowered.failures.iter().map(|(_, problem)| problem.clone())) {
        Some(problems) => Err(problems),
        None => profile::write(graph, &lowered, options),
    }
}

fn given(graph: &Graph, options: &Options) -> lower::Given {
    let limits = options.onnx.iter().flat_map(|model| &model.limits);
    let mut given = lower::Given {
        collections: options.collections.iter().map(|(value, _)| *value).collect(),
        vectors: options.vectors.clone(),
        bfloat16: options.bfloat16,
        limits: limits.map(|&(input, limit)| (graph.inputs()[input].1, limit)).collect(),
        feeds_onnx: options.onnx.is_some(),
        ..lower::Given::default()
    };
    for (value, expression) in &options.bindings {
        if argument_of("attribute", expression).is_some() {
            given.fields.push(*value);
        } else if argument_of("query", expression).is_none() {
            given.expressions.push(*value);
        }
    }
    given
}
