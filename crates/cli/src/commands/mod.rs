//! One file per command: its arguments, and what it prints.

pub mod bench;
pub mod check;
pub mod completions;
pub mod convert;
pub mod diff;
pub mod encode;
pub mod inspect;
pub mod run;
pub mod sample;
pub mod test;
pub mod verify;

use std::io::Write;
use std::path::{Path, PathBuf};

use tfport::{Format, Outputs};
use tfport_logs::{Kept, Layout};

use crate::{Outcome, terminal};

/// Saves tensors to `path` unless it is one of `inputs`, or prints them as JSON.
fn deliver(tensors: &Outputs, path: Option<&Path>, inputs: &[PathBuf]) -> Outcome {
    match path {
        Some(path) => Ok(tensors.save_sparing(path, inputs)?),
        None => terminal::print_with(|out| tensors.write(Format::Json, out)),
    }
}

/// Writes the file at `path`, whole or not at all and unless it is one of `inputs`, or else stdout.
fn write_to(
    path: Option<&Path>,
    inputs: &[PathBuf],
    write: impl FnOnce(&mut (dyn Write + Send)) -> tfport::Result<()>,
) -> Outcome {
    match path {
        Some(path) => Ok(tfport_staging::write_file(path, inputs, |file| write(file))?),
        None => terminal::print_with(write),
    }
}

/// The layout of the results at `path`. A pipe whose name has no extension gets JSON, as stdout does.
fn layout(path: Option<&Path>, kept: Vec<Kept>) -> tfport::Result<Layout> {
    Layout::of(path, kept.clone())
        .or_else(|error| if path.is_some_and(tfport_staging::is_stream) { Layout::of(None, kept) } else { Err(error) })
}

fn fail_with(problem: Option<tfport::Error>) -> Outcome {
    problem.map_or(Ok(()), |problem| Err(problem.into()))
}

/// Parses a tolerance or a threshold. NaN or infinity would pass every comparison.
fn not_negative(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|number| (0.0..f64::INFINITY).contains(number))
        .ok_or_else(|| "expected a finite number that is not negative".into())
}
