//! Reads TensorFlow's files and lowers their ops to primitives.
//!
//! No other crate knows TensorFlow's op names. This one knows no kernel and no target.

mod attrs;
pub mod files;
mod flat;
mod import;
mod interface;
mod lower;
mod prefix;

pub use import::{Importer, Outline, OutlineNode};
pub use interface::{Declared, Input, Interface, Output, Request, Signature, signatures, with_symbols};
pub use lower::supported_ops;
pub use prefix::Prefix;
