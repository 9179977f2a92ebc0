//! The command line as a function, so that the Python package has every flag without repeating one.

use std::ffi::OsString;

use clap::Parser;
use tfport::{Error, Options};

use crate::model_args::ModelFlags;
use crate::{Cli, Failure, terminal};

/// Only the first line: the rest is advice for a shell.
fn usage_error(usage: &clap::Error) -> Error {
    Error::new(usage.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
}

/// Runs a command line, and gives what it would print.
pub fn capture(arguments: Vec<OsString>) -> tfport::Result<String> {
    let cli = Cli::try_parse_from(arguments).map_err(|usage| usage_error(&usage))?;
    match terminal::capturing(|| cli.run()) {
        (Ok(()), printed) => Ok(String::from_utf8_lossy(&printed).into_owned()),
        (Err(Failure::Problem(problem)), _) => Err(problem),
        (Err(Failure::Usage(usage)), _) => Err(usage_error(&usage)),
    }
}

/// The options that model flags stand for.
pub fn model_options(flags: Vec<OsString>) -> tfport::Result<Options> {
    #[derive(Parser)]
    #[command(no_binary_name = true)]
    struct Flags {
        #[command(flatten)]
        model: ModelFlags,
    }
    Flags::try_parse_from(flags).map(|flags| flags.model.options()).map_err(|usage| usage_error(&usage))
}
