//! Printing. Text from a model never reaches the terminal as control characters.

use std::io::{self, IsTerminal, Write};

use itertools::Itertools;
use serde::Serialize;
use tfport::{Error, ErrorKind, Mention};
use tfport_ir::printable;

use crate::{Failure, Outcome};

/// Prints a failure, and returns its exit status.
pub fn report(failure: &Failure) -> u8 {
    match failure {
        Failure::Usage(usage) => usage.print().map_or(1, |()| usage.exit_code() as u8),
        Failure::Problem(problem) => {
            let plain =
                std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) || !io::stderr().is_terminal();
            let title = if plain { "error:" } else { "\x1b[1;31merror:\x1b[0m" };
            for problem in problem.clone().split().into_iter().map(for_command_line) {
                // If stderr is gone, the status is all that can be said.
                let _ = writeln!(io::stderr(), "{title} {problem}");
            }
            1
        }
    }
}

/// Names options as flags, and adds the ways out that only commands have.
fn for_command_line(problem: Error) -> Error {
    let problem = problem.worded(Mention::as_flag);
    match (problem.kind(), problem.help()) {
        (ErrorKind::NoSample, Some(help)) => {
            let help = format!("{help}; `verify` and `bench` also take a --feed");
            problem.with_help(help)
        }
        _ => problem,
    }
}

/// Writes to stdout. A reader that has left, such as `head`, is no error.
pub fn print_with(write: impl FnOnce(&mut (dyn Write + Send)) -> tfport::Result<()>) -> Outcome {
    struct Stdout(io::Stdout);
    impl Write for Stdout {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0
                .write(bytes)
                .or_else(|error| (error.kind() == io::ErrorKind::BrokenPipe).then_some(bytes.len()).ok_or(error))
        }

        fn flush(&mut self) -> io::Result<()> {
            self.0.flush().or_else(|error| (error.kind() == io::ErrorKind::BrokenPipe).then_some(()).ok_or(error))
        }
    }
    let mut out = io::BufWriter::new(Stdout(io::stdout()));
    write(&mut out)?;
    Ok(out.flush().map_err(Error::new)?)
}

/// Prints each line, with escapes for any control characters in it.
pub fn print_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Outcome {
    print_with(|out| {
        lines.into_iter().try_for_each(|line| writeln!(out, "{}", printable(line.as_ref()))).map_err(Error::new)
    })
}

pub fn print_json(value: &impl Serialize) -> Outcome {
    print_with(|out| {
        serde_json::to_writer_pretty(&mut *out, value)
            .map_err(io::Error::from)
            .and_then(|()| writeln!(out))
            .map_err(Error::new)
    })
}

/// Indented lines whose cells stand in columns.
pub fn columns<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned())).collect_vec();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}")).join("");
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect()
}

/// `lines` under a title; nothing if there are none.
pub fn section(title: &str, lines: Vec<String>) -> Vec<String> {
    if lines.is_empty() { lines } else { [title.to_owned()].into_iter().chain(lines).collect() }
}
