//! Exports what `keras.ops` and `keras.layers` have, and holds the runtime and ONNX to TensorFlow's answers.

use std::process::Command;

use anyhow::Result;

use crate::{shell, tensorflow_tests};

#[derive(clap::Args)]
pub struct Arguments {
    /// The cases of xtask/keras_sweep/cases.txt to try [default: all]
    names: Vec<String>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let python = tensorflow_tests::python_with(&["keras==3.16.0", "onnxruntime==1.32.0", "scipy"])?;
    shell::run(shell::cargo().args(["build", "--quiet", "--bin=tfport"]))?;
    // The task itself was built with the same profile, into the same folder.
    let binary = std::env::current_exe()?.with_file_name("tfport");
    let mut sweep = Command::new(python);
    sweep
        .args(["xtask/keras_sweep/sweep.py", "--exports=target/keras-sweep", "--bin"])
        .arg(binary)
        .args(&arguments.names);
    shell::run(sweep.env("TF_CPP_MIN_LOG_LEVEL", "3"))
}
