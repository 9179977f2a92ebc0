//! Feed and result files: NumPy archives, JSON, JSON Lines, YAML and TFRecord.
//!
//! A [`Feed`] stays untyped until it meets a model's ports. This crate knows ports and tensors, and no graph.

mod bind;
mod column;
mod data;
mod feed;
mod format;
mod npy;
mod npz;
mod parts;
mod request;
mod text;
mod tfrecord;
mod typed;

pub use bind::bare;
pub use column::{Column, Padding};
pub use data::Data;
pub use feed::{Feed, UNNAMED};
pub use format::{Format, write};
pub use npz::write as write_npz;
pub use tfrecord::is_request;
