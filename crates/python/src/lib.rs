//! `tfport._native`: tensors, models and the core types for Python. The package in `python/` gives them their NumPy face.
//!
//! This crate knows no model format and no graph. Every call that can take long releases the GIL.
#![cfg(feature = "bindings")]

mod arrow;
mod commands;
mod model;
mod options;
mod parts;
mod signals;
mod tensor;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Turns a problem into a `tfport.Error`, with its node and its help.
fn exception(error: impl Into<tfport::Error>) -> PyErr {
    let problems: Vec<_> = error.into().split().into_iter().map(problem_fields).collect();
    Python::attach(|py| {
        let made = py.import("tfport._error").and_then(|module| module.call_method1("from_native", (problems,)));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// What a `tfport.Error` is made from.
#[derive(IntoPyObject)]
struct ProblemFields {
    text: String,
    kind: &'static str,
    message: String,
    node: Option<String>,
    op: Option<String>,
    help: Option<String>,
}

fn problem_fields(problem: tfport::Error) -> ProblemFields {
    let problem = problem.worded(options::as_keyword);
    ProblemFields {
        text: problem.to_string(),
        kind: problem.kind().name(),
        message: problem.message().into(),
        node: problem.node().map(|node| node.name.to_string()),
        op: problem.node().map(|node| node.op.to_string()),
        help: problem.help().map(Into::into),
    }
}

/// Runs the `tfport` command, and gives its exit status. Nothing else here goes through the command line.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| tfport_cli::main(arguments))
}

#[pyfunction]
fn set_threads(threads: usize) {
    tfport::set_threads(threads);
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::arrow::Batches;
    #[pymodule_export]
    use super::commands::{check, convert};
    #[pymodule_export]
    use super::model::{Manifest, Model};
    #[pymodule_export]
    use super::parts::{Embeddings, Table, ragged_gather};
    #[pymodule_export]
    use super::tensor::Array;
    #[pymodule_export]
    use super::{main, set_threads};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
