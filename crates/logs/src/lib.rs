//! Logs of traffic, streamed through a model in constant memory.
//!
//! ```text
//! files ─▶ Chunk ─▶ Batch of Cells ─▶ Portion, with feeds ─▶ Answers ─▶ Writer
//!   one thread │            any thread, side by side               │ in order
//! ```
//!
//! Only the front ends use this crate, since Arrow and Parquet are slow to compile.

mod answers;
mod arrow;
mod batch;
mod binder;
mod cells;
mod documents;
mod encode;
mod files;
mod kept;
mod log;
mod pipeline;
mod read;
mod score;
mod serialise;
mod stream;
mod wants;
mod write;

pub use answers::{Answer, Answers};
pub use cells::Cells;
pub use documents::{document_columns, encode_arrow_documents, encode_documents};
pub use encode::{encode_examples, encode_tensors};
pub use kept::Kept;
pub use log::{Log, Traffic};
pub use score::{Scorer, score_arrow};
pub use stream::{Group, Portion, Progress, Stream, Threads};
pub use wants::{Cuts, Wants};
pub use write::{Layout, Writer};
