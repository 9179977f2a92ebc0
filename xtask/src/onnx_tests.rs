//! Installs onnxruntime under target/, and runs the tests that need it.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::shell;

const PACKAGES: [&str; 3] = ["onnxruntime==1.32.0", "onnx>=1.17", "tritonclient[grpc]>=2.50"];

#[derive(clap::Args)]
pub struct Arguments {
    /// Runs only the tests whose names contain this
    filter: Option<String>,
}

/// A Python environment that has onnxruntime.
pub fn environment() -> Result<PathBuf> {
    let python = shell::python("onnx", &PACKAGES)?;
    Ok(python.ancestors().nth(2).expect("an interpreter is two levels inside its environment").to_owned())
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let environment = environment()?;
    let python = shell::interpreter(&environment)?;
    // The guides use the library of operators.
    shell::run(shell::cargo().arg("build"))?;
    let kept = tempfile::tempdir()?;
    let mut tests = shell::cargo();
    tests.args(["test", "--package=tfport-verify", "--package=tfport-cli", "--features=onnx-tests"]);
    tests.args(["--test=onnx", "--test=onnx_guides", "--no-fail-fast"]).args(&arguments.filter);
    shell::run(
        tests.env_remove("ORT_DYLIB_PATH").env("VIRTUAL_ENV", environment).env("TFPORT_KEEP_ONNX", kept.path()),
    )?;
    shell::run(Command::new(&python).arg("xtask/check_onnx_files.py").arg(kept.path()))
}
