//! The `tfport` command: arguments and printing. Only this crate prints.

mod commands;
mod conversion_args;
#[cfg(unix)]
mod interrupts;
mod model_args;
mod picture;
mod progress;
mod terminal;
mod tf2onnx;
mod vespa_args;

use std::ffi::OsString;

use clap::{Parser, Subcommand};

/// Checks, runs and converts TensorFlow models without TensorFlow.
#[derive(Parser)]
#[command(name = "tfport", version, after_help = "Example:\n  tfport convert ranker/ -o ranker.onnx")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The most threads to use [default: one per core]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<std::num::NonZeroUsize>,
}

#[derive(Subcommand)]
enum Command {
    Inspect(commands::inspect::Args),
    Check(commands::check::Args),
    Diff(commands::diff::Args),
    Run(commands::run::Args),
    Convert(commands::convert::Args),
    Encode(commands::encode::Args),
    Verify(commands::verify::Args),
    Sample(commands::sample::Args),
    Test(commands::test::Args),
    Bench(commands::bench::Args),
    Completions(commands::completions::Args),
}

/// Runs a command line, and returns its exit status: 0 for done, 1 for a problem, 2 for bad usage.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    #[cfg(unix)]
    interrupts::tidy_up_first();
    // For developers. Inside Python this may run again, and then the first logger stays.
    let _ = env_logger::try_init_from_env(env_logger::Env::new().filter_or("TFPORT_LOG", "off"));
    let result = Cli::try_parse_from(arguments).map_err(tf2onnx::advise).and_then(Cli::run);
    result.map_or_else(|failure| terminal::report(&failure), |()| 0)
}

impl Cli {
    fn run(self) -> Outcome {
        self.threads.into_iter().for_each(|threads| tfport::set_threads(threads.get()));
        match self.command {
            Command::Inspect(args) => args.run(),
            Command::Check(args) => args.run(),
            Command::Diff(args) => args.run(),
            Command::Verify(args) => args.run(),
            Command::Sample(args) => args.run(),
            Command::Test(args) => args.run(),
            Command::Run(args) => args.run(),
            Command::Convert(args) => args.run(),
            Command::Encode(args) => args.run(),
            Command::Bench(args) => args.run(),
            Command::Completions(args) => args.run(),
        }
    }
}

enum Failure {
    Problem(tfport::Error),
    Usage(clap::Error),
}

impl Failure {
    fn usage(message: impl std::fmt::Display) -> Self {
        Self::Usage(clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{message}\n")))
    }
}

impl From<tfport::Error> for Failure {
    fn from(problem: tfport::Error) -> Self {
        Self::Problem(problem)
    }
}

type Outcome = Result<(), Failure>;
