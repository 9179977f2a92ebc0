//! Converts a model to ONNX, to a Triton repository or to a Vespa package, and describes the result in a manifest.

mod file_set;
pub mod manifest;
mod onnx;
mod triton;
mod verdict;
mod vespa;

pub use manifest::{Conversion, Manifest};
pub use onnx::{OnnxOptions, onnx_graph, to_onnx};
pub use triton::{TritonOptions, to_triton};
pub use verdict::{Planned, Target, Verdict, rehearse, verdict};
pub use vespa::{VespaOptions, to_vespa};
