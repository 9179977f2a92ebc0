//! Reads TensorFlow models without TensorFlow, checks and evaluates them, and converts them to ONNX and to Vespa.
//!
//! Every function gives TensorFlow's answers, or an [`Error`] that names the node and the way out.
//!
//! ```
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/models")).unwrap();
//! let model = tfport::Model::load("ranker/model")?;
//! let outputs = model.session().run(&tfport::Feed::read("ranker/feed.json")?)?;
//! let scores: &[f32] = outputs.get("score")?.as_slice()?;
//! assert_eq!(scores.len(), 3);
//! # Ok::<(), tfport::Error>(())
//! ```
#![warn(missing_docs)]

mod check;
mod cut;
mod file_set;
mod fingerprint;
mod inspect;
mod manifest;
mod model;
mod onnx;
mod options;
mod pipeline;
mod port;
mod sample;
mod session;
mod signatures;
mod staging;
mod trace;
mod triton;
mod verdict;
mod vespa;

pub use check::{Checks, check};
pub use manifest::{Conversion, Manifest};
pub use model::Model;
pub use onnx::OnnxOptions;
pub use options::Options;
pub use port::{Port, Size};
pub use session::{Outputs, Session};
pub use tfport_feed::{Feed, Format};
pub use tfport_ir::{Diagnostic as Error, Origin};
pub use tfport_runtime::{
    Channel, Embedded, Executor, Feature, FixedEmbeddings, OneThread, Pool, RaggedTensor, RunError, ShardExport,
    ShardedTable, Slot, TableOptions, set_threads, with_executor,
};
pub use tfport_tensor::{DType, Element, Strings, Tensor, TensorError, bf16, f16};
pub use triton::TritonOptions;
pub use verdict::{Target, Verdict};
pub use vespa::VespaOptions;

/// A result with tfport's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// For tfport's own crates. Anything here may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use tfport_runtime::Profile;

    pub use crate::inspect::{Inspection, PortSummary, Problem, inspect};
    pub use crate::manifest::{Document, Entry, Source};
    pub use crate::sample::EdgeSample;
    pub use crate::signatures::{DeclaredPorts, signature_names};
    pub use crate::staging::{Digest, Sink, Staging, abandon_outputs, is_stream, write_file};
    pub use crate::trace::Misses;
}
