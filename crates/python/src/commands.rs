//! Checking and converting models.

use std::path::{Path, PathBuf};

use pyo3::prelude::*;
use tfport::{Checks, Error, Model, Result, Target};

use crate::options::{ModelOptions, TargetOptions, invalid};
use crate::{ProblemFields, exception, problem_fields};

/// The fields of `tfport.Conversion`.
#[derive(IntoPyObject)]
pub struct Written {
    files: Vec<PathBuf>,
    manifest: PathBuf,
    notes: Vec<String>,
    fields: Vec<String>,
}

fn unknown_target(name: &str) -> Error {
    invalid("to", name, r#""onnx", "triton" or "vespa""#)
}

#[pyfunction]
pub fn convert(
    py: Python<'_>,
    model: PathBuf,
    output: PathBuf,
    to: Option<&str>,
    options: Bound<'_, PyAny>,
) -> PyResult<Written> {
    let model_options: ModelOptions = options.extract()?;
    let target_options: TargetOptions = options.extract()?;
    let conversion = py.detach(|| {
        let load = || Model::load_with(model, &model_options.build()?);
        // The target's options come first, since a model may take long to load.
        match to.map_or_else(|| implied_target(&output), Ok)? {
            "onnx" => target_options.onnx().and_then(|options| load()?.to_onnx(&output, &options)),
            "triton" => target_options.triton().and_then(|options| load()?.to_triton(&output, &options)),
            "vespa" => target_options.vespa().and_then(|options| load()?.to_vespa(&output, &options)),
            other => Err(unknown_target(other)),
        }
    });
    let conversion = conversion.map_err(exception)?;
    Ok(Written {
        files: conversion.files().to_vec(),
        manifest: conversion.manifest().to_owned(),
        notes: conversion.notes().to_vec(),
        fields: conversion.fields().to_vec(),
    })
}

fn implied_target(output: &Path) -> Result<&'static str> {
    let ends_in_onnx = output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"));
    ends_in_onnx.then_some("onnx").ok_or_else(|| Error::new("give `to`, or an output that ends in .onnx"))
}

#[pyfunction]
pub fn check(
    py: Python<'_>,
    model: PathBuf,
    to: Option<&str>,
    cut: bool,
    weights: bool,
    options: ModelOptions,
) -> PyResult<Vec<ProblemFields>> {
    let checks = Checks::new().cut(cut).weights(weights);
    let checks = match to {
        None if cut => return Err(exception(Error::new("`cut` needs `to`"))),
        None => checks,
        Some("onnx" | "triton") => checks.target(Target::Onnx),
        Some("vespa") => checks.target(Target::Vespa),
        Some(other) => return Err(exception(unknown_target(other))),
    };
    let options = options.build().map_err(exception)?;
    let problems = py.detach(|| tfport::check(model, &options, &checks));
    Ok(problems.into_iter().flat_map(Error::split).map(problem_fields).collect())
}
