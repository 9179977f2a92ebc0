//! Converts a model to ONNX, to a Triton repository or to a Vespa package, and describes the result in a manifest.
//!
//! Each target's options are a [`Driver`].

mod division;
mod driver;
mod file_set;
pub mod manifest;
mod onnx;
mod ports;
mod target;
mod triton;
mod vespa;

pub use driver::{ANY_NAME, Destination, Driver, Prepared, convert, rehearse};
pub use manifest::{Conversion, Manifest};
pub use onnx::{OnnxOptions, onnx_graph};
pub use ports::channels_last;
pub use target::{Target, Verdict, verdict};
pub use tfport_vespa::Cost;
pub use triton::{TritonEngine, TritonOptions};
pub use vespa::{Rows, VespaOptions, is_collection};
