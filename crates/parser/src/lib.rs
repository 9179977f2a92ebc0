//! Reads TensorFlow's files and lowers their ops to primitives. [`files::open`] gives a [`tfport_source::Source`].
//!
//! No other crate knows what TensorFlow's ops do. This one knows no kernel and no target.

mod attrs;
pub mod files;
mod flat;
mod import;
mod interface;
pub mod keras;
mod lower;
mod prefix;
mod result_types;
mod saved_functions;
mod source;

pub use lower::supported_ops;

pub use saved_functions::concrete_function_name;
