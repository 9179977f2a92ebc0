//! Development tasks, one per file: `cargo xtask --help` lists them.

mod codegen;
mod shell;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Generates crates/proto/src/generated from proto/
    Codegen(codegen::Arguments),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Codegen(arguments) => codegen::run(&arguments),
    }
}
