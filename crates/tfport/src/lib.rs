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

mod model;

pub use model::Model;
pub use tfport_analyse::{Checks, check};
pub use tfport_convert::{
    Conversion, Cost, Manifest, OnnxOptions, Target, TritonEngine, TritonOptions, Verdict, VespaOptions,
};
pub use tfport_feed::{Feed, Format};
pub use tfport_ir::{Diagnostic as Error, ErrorKind, Mention, Origin, Setting, Wording};
pub use tfport_model::{Options, Outputs, Port, Session, Size};
pub use tfport_runtime::{
    Channel, Embedded, Executor, Feature, FixedEmbeddings, OneThread, Pool, RaggedTensor, RunError, ShardExport,
    ShardedTable, Slot, TableOptions, set_threads, with_executor,
};
pub use tfport_tensor::{DType, Element, Strings, Tensor, TensorError, bf16, f16};

/// A result with tfport's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;
