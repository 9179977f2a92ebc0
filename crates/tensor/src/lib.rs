//! Element types, immutable shared tensors, and constants that stay in their files.
//!
//! This crate knows no graph, no op and no file format.

#[cfg(target_endian = "big")]
compile_error!("weights are mapped in TensorFlow's byte order, which is little-endian");

mod block;
mod checksum;
mod constant;
mod dtype;
mod error;
mod strings;
mod tensor;

pub use block::Block;
pub use checksum::{Checksum, sum_in_parallel};
pub use constant::{Constant, Piece};
pub use dtype::{DType, Element};
pub use error::TensorError;
pub use half::{bf16, f16};
pub use strings::Strings;
pub use tensor::{Sizes, Tensor, element_count};
