//! Development tasks, one per file: `cargo xtask --help` lists them.

mod bench;
mod clippy;
mod codegen;
mod differential;
mod fuzz;
mod installs;
mod keras_sweep;
mod layers;
mod log_tests;
mod neon_tests;
mod onnx_tests;
mod op_table;
mod python_tests;
mod serving;
mod shell;
mod tensorflow_tests;
mod vespa;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Times a release build beside its peers, and prints a table of docs/performance.md
    Bench(bench::Arguments),
    /// Tries each way of installing tfport, outside the checkout
    Installs,
    /// Runs clippy, denying warnings and wildcard arms over `Op`
    Clippy,
    /// Checks the direction of the dependencies between crates
    Layers,
    /// Builds the Python package, and runs pytest on it
    PythonTests,
    /// Installs Spark under target/, and runs tfport.spark on two executors
    SparkTests,
    /// Opens the page of `diff --report` in Chromium
    ReportTests,
    /// Runs the SIMD kernels' tests for 64-bit Arm, under qemu
    NeonTests,
    /// Generates crates/proto/src/generated from proto/, and the C header
    Codegen(codegen::Arguments),
    /// Installs onnxruntime under target/, and runs converted models in it
    OnnxTests(onnx_tests::Arguments),
    /// Tests the shared libraries in onnxruntime, in a real Triton, and from Java and C
    ServingTests(serving::Arguments),
    /// Installs a Triton server under target/, and prints its path
    TritonServer,
    /// Resolves Vespa's jars with Maven, and prints their class path
    VespaClasspath,
    /// Runs converted models in Vespa's Java code
    VespaTests(vespa::Arguments),
    /// Installs TensorFlow under target/, and has it run the graphs that --cut writes and save live models
    TensorflowTests,
    /// Exports each of keras.ops and keras.layers, and compares the runtime and ONNX with TensorFlow
    KerasSweep(keras_sweep::Arguments),
    /// Compares the runtime and the converted models with TensorFlow, on random graphs and edge values
    Differential(differential::Arguments),
    /// The process in which `differential` runs the engines
    #[command(hide = true)]
    DifferentialEngines,
    /// Feeds the parsers and the importer mutated files
    Fuzz(fuzz::Arguments),
    /// Generates docs/ops.md from the recorded cases
    OpTable(op_table::Arguments),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Bench(arguments) => bench::run(&arguments),
        Task::Installs => installs::run(),
        Task::Clippy => clippy::run(),
        Task::KerasSweep(arguments) => keras_sweep::run(&arguments),
        Task::Layers => layers::run(),
        Task::SparkTests => log_tests::spark(),
        Task::ReportTests => log_tests::report(),
        Task::PythonTests => python_tests::run(),
        Task::Codegen(arguments) => codegen::run(&arguments),
        Task::TensorflowTests => tensorflow_tests::run(),
        Task::Differential(arguments) => differential::run(&arguments),
        Task::DifferentialEngines => differential::serve(),
        Task::Fuzz(arguments) => fuzz::run(&arguments),
        Task::OpTable(arguments) => op_table::run(&arguments),
        Task::NeonTests => neon_tests::run(),
        Task::OnnxTests(arguments) => onnx_tests::run(&arguments),
        Task::ServingTests(arguments) => serving::test(&arguments),
        Task::TritonServer => serving::triton_server().map(|path| println!("{}", path.display())),
        Task::VespaClasspath => vespa::class_path().map(|path| println!("{path}")),
        Task::VespaTests(arguments) => vespa::test(&arguments),
    }
}
