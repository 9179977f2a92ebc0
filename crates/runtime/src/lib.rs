//! Evaluates a graph of primitives: a [`Plan`] is compiled once and shared, and each [`Session`] has its own buffers and
//! state. The sharded table, ragged gather and fixed embeddings are public here, and are what the kernels run on.
//!
//! This crate knows no TensorFlow op name, no model file and no target.

mod bag;
mod embeddings;
mod error;
mod fusion;
mod interrupt;
mod kernels;
mod limits;
mod list;
mod machine;
mod memory;
mod padding;
mod plan;
mod ragged;
mod session;
mod source;
mod table;
mod weight;

pub use embeddings::{Channel, Embedded, Feature, FixedEmbeddings, Slot};
pub use error::RunError;
pub use interrupt::interruptible;
pub use limits::Limits;
pub use plan::Plan;
pub use ragged::RaggedTensor;
pub use session::{Folder, Profile, Session, StepTime};
pub use table::{ShardExport, ShardedTable, TableOptions};
pub use tfport_compute::Pool;
pub use tfport_compute::threads::{
    Executor, OneThread, for_each as for_each_task, limit as thread_limit, set_limit as set_threads, with_executor,
};
pub use tfport_tensor::Tensor;
