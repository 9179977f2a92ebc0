//! Converted models in real onnxruntime. `cargo xtask onnx-tests` installs it and runs these.

mod fixtures;
#[path = "../random/generator.rs"]
mod generator;
mod keras;
#[path = "../random/primitives.rs"]
mod primitives;
mod random;
mod shape;
mod verification;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use tfport_ir::{Graph, Result};
use tfport_onnx::{Emitted, Options};
use tfport_runtime::{Limits, Plan, Session};
use tfport_tensor::{DType, Tensor};
use tfport_verify::onnxruntime::Engine;

fn engine() -> &'static Engine {
    Engine::load(None).unwrap()
}

fn run(graph: &Graph, feed: &[Tensor]) -> Result<Vec<Tensor>> {
    Session::new(Arc::new(Plan::new(graph, Limits::default())?)).run(feed)
}

fn write(graph: &Graph, options: &Options, path: &Path) -> Result<Emitted> {
    let emitted = tfport_onnx::emit(graph, options)?;
    emitted.write_model(&mut File::create(path).unwrap()).unwrap();
    if emitted.data_len().is_some() {
        emitted.write_data(&mut File::create(path.with_file_name(&options.data_file)).unwrap()).unwrap();
    }
    Ok(emitted)
}

/// Converts `graph` and runs it. The file must load, whatever then becomes of the run.
fn run_converted(graph: &Graph, options: &Options, feed: &[Tensor]) -> Result<Result<Vec<Tensor>>> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    let emitted = write(graph, options, &path)?;
    if let Some(kept) = std::env::var_os("TFPORT_KEEP_ONNX") {
        // The task then hands these to ONNX's own checker.
        let (_, copy) = tempfile::Builder::new().suffix(".onnx").tempfile_in(kept).unwrap().keep().unwrap();
        write(graph, &Options { largest_file: u64::MAX, ..options.clone() }, &copy)?;
    }
    let feed: Vec<_> = emitted.inputs.into_iter().zip(feed.iter().cloned()).collect();
    let outputs = engine().open(&path)?.run(&feed);
    Ok(outputs.map(|outputs| outputs.into_iter().map(|(_, tensor)| tensor).collect()))
}

/// What is wrong with `got`, if anything.
fn difference(got: &Tensor, want: &Tensor, tolerance: Option<f64>) -> Option<String> {
    let tolerance = tolerance.unwrap_or(match want.dtype() {
        DType::BF16 => 3e-2,
        DType::F16 => 4e-3,
        _ => 2e-5,
    });
    let close = |(a, b): (f64, f64)| {
        a == b || a.is_nan() && b.is_nan() || b.is_finite() && (a - b).abs() <= tolerance * (1.0 + b.abs())
    };
    let same = (got.dtype(), got.shape()) == (want.dtype(), want.shape())
        && match want.dtype().is_float() {
            true => got.to_f64s().unwrap().into_iter().zip(want.to_f64s().unwrap()).all(close),
            false => got == want,
        };
    (!same).then(|| format!("got {got:?}, want {want:?}"))
}
