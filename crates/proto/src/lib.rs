//! The messages generated from proto/, and a reader for protobuf's text format.
//!
//! This crate knows what the files look like, and nothing of what they mean.

mod literal;
pub mod text;

pub use prost::{Message, encoding};
pub use protobuf::descriptor;

/// Decodes the compiled `.proto` files that a model carries for messages of its own.
pub fn descriptor_set(bytes: &[u8]) -> protobuf::Result<descriptor::FileDescriptorSet> {
    protobuf::Message::parse_from_bytes(bytes)
}

/// TensorFlow's messages. Decoded from [`bytes::Bytes`], their payloads share the input, but for
/// a tensor's strings.
#[allow(missing_docs, clippy::all)]
pub mod tensorflow {
    pub use crate::literal::TensorProto;

    include!("generated/tensorflow.rs");
}

/// ONNX's messages, which can be written as a stream.
#[path = "generated/onnx.rs"]
pub mod onnx;
