//! Writes a graph as an ONNX model, in standard operators unless told otherwise, and says what ONNX cannot express.
//!
//! `ops` spells each primitive on a `net`, which knows onnxruntime's kernels; `file` names the result and streams it.
//! This crate knows no TensorFlow op and opens no file.

mod file;
mod names;
mod net;
mod ops;
mod ports;
mod preprocess;
mod protos;
mod support;

use std::ops::RangeInclusive;

use tfport_ir::{Diagnostic, Graph, Result, Setting, phrase};

pub use file::Emitted;
pub use names::CHANNELS_FIRST;
pub use ports::{PortChanges, sizes_as_nchw};
pub use preprocess::{Link, Preprocess};
pub use protos::dtype_of;
pub use support::{STRING_OPSET, unsupported, unsupported_ports};

/// The opsets that can be written.
pub const OPSETS: RangeInclusive<u32> = 13..=28;

/// How a model is written.
#[derive(Debug, Clone)]
pub struct Options {
    /// One of [`OPSETS`].
    pub opset: u32,
    /// Drops the guards that fail a feed which TensorFlow rejects: the model's assertions, and the checks on ids and sizes.
    pub unchecked_ids: bool,
    /// The inputs that have another name or layout in the file.
    pub inputs: PortChanges,
    /// The outputs that do.
    pub outputs: PortChanges,
    /// Computes some of the graph's inputs inside the file.
    pub preprocess: Option<Preprocess>,
    /// Keeps onnxruntime from working out a size of an output that the file leaves open. Triton needs them to agree.
    pub hides_computed_sizes: bool,
    /// The name of the file beside the model that takes the weights, if they need one.
    pub data_file: String,
    /// The size past which they do. Protobuf allows no more than the default.
    pub largest_file: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            opset: 18,
            unchecked_ids: false,
            inputs: PortChanges::default(),
            outputs: PortChanges::default(),
            preprocess: None,
            hides_computed_sizes: false,
            data_file: "model.onnx.data".into(),
            largest_file: file::PROTOBUF_LIMIT,
        }
    }
}

/// Translates `graph`, or reports all that is [`unsupported`]. Weights are not read until they are written.
pub fn emit(graph: &Graph, options: &Options) -> Result<Emitted> {
    if !OPSETS.contains(&options.opset) {
        return Err(Diagnostic::new(format_args!("opset {} cannot be written", options.opset)).with_help(phrase!(
            "give {} {} to {}",
            Setting::Opset,
            OPSETS.start(),
            OPSETS.end()
        )));
    }
    let nodes = unsupported(graph, options).into_iter().map(|(_, problem)| problem);
    if let Some(problems) = Diagnostic::all(nodes.chain(support::unsupported_ports(graph))) {
        return Err(problems);
    }
    let net = net::Net::new(options.opset, !options.unchecked_ids);
    let main = ops::translate(&net, graph, options)?;
    Emitted::new(net.finish(main), graph, options)
}
