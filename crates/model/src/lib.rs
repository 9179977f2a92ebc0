//! Loads a model from any source, takes it through the [`pipeline`], and runs it in sessions.

pub mod batches;
pub mod cut;
mod cut_names;
pub mod fingerprint;
mod model;
mod options;
pub mod pipeline;
pub mod port;
mod session;
mod signatures;
mod stored_options;

pub use model::Model;
pub use options::Options;
pub use port::{Port, Size};
pub use session::{Outputs, Session};
pub use signatures::{DeclaredPorts, signature_names};
pub use stored_options::StoredOptions;
pub use tfport_feed::Feed;
pub use tfport_ir::{Diagnostic as Error, Result};
