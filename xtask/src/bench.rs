//! Prints the tables of docs/performance.md, from a release build.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use crate::{serving, shell};

/// tf2onnx needs this TensorFlow.
const PEERS: &[&str] = &["tensorflow-cpu==2.21.0", "tf2onnx==1.17.0", "onnxruntime==1.32.0", "openvino", "pyarrow"];
const LIBRARIES: &[&str] = &["tensorflow-decision-forests==1.12.0", "tensorflow-text==2.19.0", "ydf==0.13.0"];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Table {
    /// Whole requests, beside TensorFlow, XLA, OpenVINO and onnxruntime
    Run,
    /// Each primitive, beside TensorFlow's kernel
    Primitives,
    /// A forest beside YDF, and WordPiece beside TensorFlow Text
    Libraries,
    /// Parquet to Parquet, beside tf.data
    Logs,
    /// The operator library in onnxruntime, and the backend in Triton
    Serving,
    /// Converted files in onnxruntime, beside tf2onnx's
    Engine,
    /// Converting, beside copying the model
    Convert,
    /// Converting with tf2onnx
    Tf2onnx,
    /// Models of one and ten times the size
    Scaling,
}

#[derive(clap::Args)]
pub struct Arguments {
    table: Table,
    /// The rows to time [default: all]
    rows: Vec<String>,
    /// A Python that has the peers [default: one that is installed under target/]
    #[arg(long)]
    python: Option<PathBuf>,
}

pub fn run(Arguments { table, rows, python }: &Arguments) -> Result<()> {
    let python = match (python, table) {
        (Some(python), _) => python.clone(),
        (None, Table::Libraries) => shell::python("libraries", LIBRARIES)?,
        (None, _) => shell::python("peers", PEERS)?,
    };
    shell::run(shell::cargo().args(["build", "--release"]))?;

    let name = table.to_possible_value().expect("no table is hidden").get_name().to_owned();
    let mut command = Command::new(python);
    match table {
        Table::Primitives | Table::Libraries | Table::Logs => command.arg(format!("xtask/benchmarks/{name}.py")),
        _ => command.arg("xtask/benchmarks/tables.py").arg(name),
    };
    if *table == Table::Serving {
        // The server's helper would load the debug build of the backend.
        command.env("TFPORT_BUILT", shell::root().join("target/release"));
        command.env("TRITON_SERVER", serving::triton_server()?);
    }
    shell::run(command.args(rows).env("PYTHONPATH", "xtask/serving").env("TF_CPP_MIN_LOG_LEVEL", "3"))
}
