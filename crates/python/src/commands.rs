//! Checking and converting models.

use std::path::PathBuf;

use pyo3::prelude::*;
use tfport::{Checks, Error, Model, Result};
use tfport_convert::Destination;

use crate::options::{ModelOptions, TargetOptions, invalid};
use crate::{ProblemFields, exception, problem_fields};

/// The fields of `tfport.Conversion`.
#[derive(IntoPyObject)]
pub struct Written {
    files: Vec<PathBuf>,
    manifest: PathBuf,
    notes: Vec<String>,
    fields: Vec<String>,
    cost: Option<(u64, u64)>,
}

fn destination(name: &str) -> Result<Destination> {
    let [others @ .., last] = Destination::ALL.map(|known| format!("{:?}", known.name()));
    Destination::named(name).ok_or_else(|| invalid("to", name, &format!("{} or {last}", others.join(", "))))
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
        let implied =
            || Destination::implied_by(&output).ok_or_else(|| Error::new("give `to`, or an output that ends in .onnx"));
        // The target's options come first, since a model may take long to load.
        let driver = target_options.driver(to.map_or_else(implied, destination)?)?;
        let model = Model::load_with(model, &model_options.build()?)?;
        tfport_convert::convert(&model, &*driver, &output)
    });
    let conversion = conversion.map_err(exception)?;
    Ok(Written {
        files: conversion.files().to_vec(),
        manifest: conversion.manifest().to_owned(),
        notes: conversion.notes().to_vec(),
        fields: conversion.fields().to_vec(),
        cost: conversion.cost().map(|cost| (cost.cells_per_query, cost.cells_per_document)),
    })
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
    let checks = Checks::new().weights(weights);
    let checks = match to {
        None if cut => return Err(exception(Error::new("`cut` needs `to`"))),
        None => checks,
        Some(name) => checks.driver(destination(name).map_err(exception)?.default_driver(cut)),
    };
    let options = options.build().map_err(exception)?;
    let problems = py.detach(|| tfport::check(model, &options, &checks));
    Ok(problems.into_iter().flat_map(Error::split).map(problem_fields).collect())
}
