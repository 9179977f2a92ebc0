//! `libtfport_c.so`: tfport for C, and for the languages that call C.
//!
//! `cargo xtask codegen` makes `include/tfport.h` from this crate, comments included. Its opening comment states what
//! every function asks of its pointers.
#![allow(non_camel_case_types, reason = "the names are C's")]
#![allow(clippy::missing_safety_doc, reason = "the header's opening comment holds for all")]

mod error;
mod manifest;
mod model;
mod pointers;
mod tensors;

pub use error::*;
pub use manifest::*;
pub use model::*;
pub use tensors::*;
