//! Runs converted models in their real engines.

pub mod onnxruntime;
