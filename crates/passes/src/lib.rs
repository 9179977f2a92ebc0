//! Rewrites and analyses of a graph of primitives. Each pass builds a new graph, with the same answers.
//!
//! This crate knows no TensorFlow op name and no target's syntax.

mod fourier;
mod fuse;
pub mod idioms;
mod lift;
pub mod partition;
mod pattern;
pub mod recurrent;
mod trim;
pub mod unbatch;
mod unread_state;
mod unroll;

pub use fourier::spell_out_fourier;
pub use fuse::{fuse, fuse_for_runtime};
pub use lift::lift;
pub use trim::{Unused, settle_inputs};
pub use unroll::{Unrolling, unroll};
