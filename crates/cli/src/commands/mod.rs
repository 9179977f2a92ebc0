//! One file per command: its arguments, and what it prints.

pub mod bench;
pub mod completions;
pub mod convert;
pub mod encode;
pub mod run;

use std::path::Path;

use tfport::{Format, Outputs};

use crate::{Outcome, terminal};

/// Saves tensors to `path`, or prints them as JSON.
fn deliver(tensors: &Outputs, path: Option<&Path>) -> Outcome {
    match path {
        Some(path) => Ok(tensors.save(path)?),
        None => terminal::print_with(|out| tensors.write(Format::Json, out)),
    }
}
