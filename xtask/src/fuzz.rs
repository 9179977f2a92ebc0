//! Runs the targets in fuzz/ with libFuzzer, on stable Rust. Building libFuzzer needs a C++ compiler.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::shell;

/// Coverage counters for libFuzzer, and checked arithmetic.
const FLAGS: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares --cfg fuzzing -Cdebug-assertions";

const TARGETS: [&str; 12] = [
    "text",
    "checkpoint",
    "tfrecord",
    "example",
    "import",
    "csv",
    "proto",
    "table_files",
    "forest",
    "tokenizer",
    "keras",
    "stablehlo",
];

#[derive(clap::Args)]
pub struct Arguments {
    /// The one target to run [default: each in turn]
    #[arg(value_parser = TARGETS)]
    target: Option<String>,
    /// How long each target runs
    #[arg(long, default_value_t = 600)]
    seconds: u32,
    /// Folders of files to start from, such as small GraphDefs for `import`
    #[arg(long)]
    seeds: Vec<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let folder = shell::root().join("fuzz");
    let seeds = arguments.seeds.iter().map(fs::canonicalize).collect::<Result<Vec<_>, _>>()?;
    for name in TARGETS.into_iter().filter(|name| arguments.target.as_ref().is_none_or(|only| only == name)) {
        let [corpus, artifacts] = ["corpus", "artifacts"].map(|kind| folder.join(kind).join(name));
        [&corpus, &artifacts].into_iter().try_for_each(fs::create_dir_all)?;
        // Naming the target keeps the flags away from build scripts.
        let mut fuzzer = shell::cargo();
        fuzzer.current_dir(&folder).env("RUSTFLAGS", FLAGS).args([
            "run",
            "--release",
            "--target=host-tuple",
            "--bin",
            name,
            "--",
        ]);
        fuzzer.args([
            format!("-max_total_time={}", arguments.seconds),
            format!("-artifact_prefix={}/", artifacts.display()),
        ]);
        shell::run(fuzzer.args(["-timeout=20", "-max_len=8192"]).arg(corpus).args(&seeds))?;
    }
    Ok(())
}
