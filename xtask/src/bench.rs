//! Times a release build on generated models of one and ten times the size, and prints a Markdown table.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::{shell, tensorflow_tests};

const WORKLOADS: [&str; 7] =
    ["sharded_table", "vocabulary", "ragged_gather", "bag", "perceptron", "convolution", "chain"];
const SCALES: [&str; 2] = ["1", "10"];

#[derive(clap::Args)]
pub struct Arguments {
    /// The workloads to time [default: all]
    #[arg(value_parser = WORKLOADS)]
    workloads: Vec<String>,
    /// A Python that has TensorFlow, which writes the models once [default: one that is installed under target/]
    #[arg(long)]
    python: Option<PathBuf>,
    /// Time a forest beside YDF and WordPiece beside TensorFlow Text instead. `--python` then needs those
    #[arg(long, conflicts_with = "workloads")]
    libraries: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let folder = shell::root().join("target/bench");
    if arguments.libraries {
        return beside_libraries(arguments, &folder.join("libraries"));
    }
    let chosen = WORKLOADS
        .into_iter()
        .filter(|name| arguments.workloads.is_empty() || arguments.workloads.iter().any(|w| w == name));
    let cases: Vec<_> =
        chosen.flat_map(|name| SCALES.map(|scale| (name, scale, folder.join(format!("{name}-{scale}"))))).collect();
    let missing: Vec<_> = cases.iter().map(|(.., case)| case).filter(|case| !case.join("feed.npz").exists()).collect();
    if !missing.is_empty() {
        shell::run(
            Command::new(arguments.python.clone().map_or_else(tensorflow_tests::python, Ok)?)
                .arg("xtask/workloads.py")
                .args(missing),
        )?;
    }
    shell::run(shell::cargo().args(["build", "--release", "--package=tfport-cli"]))?;
    let tfport = shell::root().join("target/release/tfport");
    println!(
        "| Workload | Scale | Load, ms | First run, ms | Run, ms | Convert, ms |\n| --- | --: | --: | --: | --: | --: |"
    );
    for (name, scale, case) in &cases {
        let ([load, first, median], convert) = (latency(&tfport, case)?, conversion(&tfport, case)?);
        println!("| {name} | {scale} | {load:.1} | {first:.1} | {median:.3} | {convert:.0} |");
    }
    Ok(())
}

fn beside_libraries(arguments: &Arguments, folder: &Path) -> Result<()> {
    let packages = ["tensorflow-decision-forests==1.12.0", "tensorflow-text==2.19.0", "ydf==0.13.0"];
    let python = arguments.python.clone().map_or_else(|| shell::python("libraries", &packages), Ok)?;
    shell::run(shell::cargo().args(["build", "--release", "--package=tfport-cli"]))?;
    let tfport = shell::root().join("target/release/tfport");
    shell::run(Command::new(python).arg("xtask/library_benchmarks.py").arg(tfport).arg(folder))
}

fn latency(tfport: &Path, case: &Path) -> Result<[f64; 3]> {
    let output =
        Command::new(tfport).args(["bench", "model", "--feed=feed.npz", "--json"]).current_dir(case).output()?;
    ensure!(output.status.success(), "{}: {}", case.display(), String::from_utf8_lossy(&output.stderr));
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let figure = |key: &str| report[key].as_f64().with_context(|| format!("the report has no {key}"));
    Ok([figure("load_ms")?, figure("first_run_ms")?, figure("median_ms")?])
}

/// The best of three, since writing files is noisy.
fn conversion(tfport: &Path, case: &Path) -> Result<f64> {
    (0..3).try_fold(f64::INFINITY, |best, _| {
        let (out, start) = (case.join("converted"), Instant::now());
        fs::create_dir_all(&out)?;
        shell::run(
            Command::new(tfport).args(["convert", "../model", "-o", "m.onnx"]).current_dir(&out).stdout(Stdio::null()),
        )?;
        let elapsed = start.elapsed().as_secs_f64() * 1e3;
        fs::remove_dir_all(out)?;
        Ok(best.min(elapsed))
    })
}
