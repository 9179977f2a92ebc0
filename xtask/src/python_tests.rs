//! Builds the Python package's wheel, installs it into an environment under target/, and tests it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

pub const TOOLS: [&str; 3] = ["numpy", "pyarrow", "pytest"];

pub fn run() -> Result<()> {
    build_and_test(&shell::python("package", &TOOLS)?, "crates/python/tests")
}

/// Installs the package for an interpreter that has the [`TOOLS`], and runs pytest on `tests`.
pub fn build_and_test(python: &Path, tests: &str) -> Result<()> {
    shell::run(pip(python, "install").arg("--force-reinstall").arg(wheel()?))?;
    shell::run(Command::new(python).args(["-m", "pytest", "--quiet", tests]))
}

/// Builds the wheel as `pip install .` does, but unoptimised. One interpreter builds it for all the tasks, since
/// another would make cargo compile the bindings again.
fn wheel() -> Result<PathBuf> {
    let python = shell::python("wheel", &["maturin>=1.9.4,<2"])?;
    let folder = shell::root().join("target/test-wheel");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    // The build backend looks for `maturin` on the PATH.
    let scripts = python.parent().map(Path::to_owned);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths(scripts.into_iter().chain(std::env::split_paths(&path)))?;
    let mut build = pip(&python, "wheel");
    build.args(["--no-build-isolation", "--wheel-dir"]).arg(&folder).arg(".");
    shell::run(build.env("PATH", path).env("MATURIN_PEP517_ARGS", "--profile=dev --compression-method=stored"))?;
    Ok(fs::read_dir(folder)?.next().context("no wheel was built")??.path())
}

fn pip(python: &Path, action: &str) -> Command {
    let mut pip = Command::new(python);
    pip.args(["-m", "pip", action, "--quiet", "--disable-pip-version-check", "--no-deps"]);
    pip
}
