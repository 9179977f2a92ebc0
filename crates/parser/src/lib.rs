//! Reads TensorFlow's files and lowers their ops. No other crate knows TensorFlow's op names.

pub mod files;
