//! Builds the Python package into an environment under target/, and tests it.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::shell;

pub const TOOLS: [&str; 3] = ["maturin>=1.9.4,<2", "numpy", "pytest"];

pub fn run() -> Result<()> {
    let python = shell::python("package", &TOOLS)?;
    shell::run(Command::new(&python).args(["crates/python/packaging/backend.py", "dev"]))?;
    build_and_test(&python, "crates/python/tests")
}

/// Installs the package for an interpreter that has the [`TOOLS`], and runs pytest on `tests`.
pub fn build_and_test(python: &Path, tests: &str) -> Result<()> {
    let environment = python.ancestors().nth(2).expect("an interpreter is two levels inside its environment");
    let module =
        |arguments: &[&str]| shell::run(Command::new(python).arg("-m").args(arguments).env("VIRTUAL_ENV", environment));
    module(&["maturin", "develop", "--quiet"])?;
    module(&["pytest", "--quiet", tests])
}
