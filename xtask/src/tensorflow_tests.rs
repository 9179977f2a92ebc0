//! Installs TensorFlow under target/, and has it run the graphs that `--cut` writes and save live models.

use std::process::Command;

use anyhow::Result;

use crate::{python_tests, shell};

pub const KERAS_2: &str = "tf-keras==2.22.0";

/// Models in testdata/models that need a cut, and their signatures.
const CASES: [(&str, &str); 2] = [("hashed", "serving_default"), ("bags", "examples")];

/// A Python that has TensorFlow.
pub fn python() -> Result<std::path::PathBuf> {
    python_with(&[])
}

/// A Python that has TensorFlow, and these packages too.
pub fn python_with(packages: &[&str]) -> Result<std::path::PathBuf> {
    shell::python("tensorflow", &[&["tensorflow-cpu==2.22.0"], packages].concat())
}

pub fn run() -> Result<()> {
    let (python, scratch) = (python()?, tempfile::tempdir()?);
    for (name, signature) in CASES {
        let model = [&format!("testdata/models/{name}/model"), "--signature", signature];
        let [onnx, manifest, feed, encoded] = ["onnx", "manifest.json", "feed.npz", "encoded.npz"]
            .map(|ending| scratch.path().join(format!("{name}.{ending}")));
        shell::run(tfport("convert").args(model).args(["--cut", "-o"]).arg(onnx))?;
        shell::run(tfport("sample").args(model).arg("-o").arg(&feed))?;
        shell::run(tfport("encode").arg(&manifest).arg("--feed").arg(&feed).arg("-o").arg(&encoded))?;
        let mut check = Command::new(&python);
        shell::run(
            check.arg("xtask/check_cut_graph.py").args([manifest, feed, encoded]).env("TF_CPP_MIN_LOG_LEVEL", "3"),
        )?;
    }
    live_models()
}

/// Tests the Python package on Keras models and functions in memory.
fn live_models() -> Result<()> {
    let packages = [&python_tests::TOOLS[..], &[KERAS_2, "onnxruntime==1.32.0"]].concat();
    python_tests::build_and_test(&python_with(&packages)?, "xtask/check_live_models.py")
}

fn tfport(command: &str) -> Command {
    let mut cargo = shell::cargo();
    cargo.args(["run", "--quiet", "--bin=tfport", "--", command]);
    cargo
}
