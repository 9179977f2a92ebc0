//! Installs TensorFlow under target/, and has it run the graphs that `--cut` writes.

use std::process::Command;

use anyhow::Result;

use crate::shell;

/// Models in testdata/models that need a cut, and their signatures.
const CASES: [(&str, &str); 2] = [("hashed", "serving_default"), ("bags", "examples")];

/// A Python that has TensorFlow.
pub fn python() -> Result<std::path::PathBuf> {
    shell::python("tensorflow", &["tensorflow-cpu==2.22.0"])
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
    Ok(())
}

fn tfport(command: &str) -> Command {
    let mut cargo = shell::cargo();
    cargo.args(["run", "--quiet", "--bin=tfport", "--", command]);
    cargo
}
