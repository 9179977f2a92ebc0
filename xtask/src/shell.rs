//! What the tasks share: the workspace's place, running commands, and keeping generated files current.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The top of the workspace.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace").to_owned()
}

/// Runs a command in the workspace, and fails if it does.
pub fn run(command: &mut Command) -> Result<()> {
    if command.get_current_dir().is_none() {
        command.current_dir(root());
    }
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// The cargo that is running this task.
pub fn cargo() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// The interpreter of a Python environment under target/ that has `packages`.
pub fn python(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let python = interpreter(&root().join(format!("target/{name}-venv")))?;
    run(Command::new(&python).args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]).args(packages))?;
    Ok(python)
}

/// The interpreter of a Python environment, which is made if need be.
pub fn interpreter(environment: &Path) -> Result<PathBuf> {
    let python = environment.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    if !python.exists() {
        run(Command::new("python3").args(["-m", "venv"]).arg(environment))?;
    }
    Ok(python)
}

/// Writes a generated file or, under `check`, fails unless it is current.
pub fn update(path: &Path, content: &str, check: bool, task: &str) -> Result<()> {
    if fs::read_to_string(path).is_ok_and(|current| current.replace("\r\n", "\n") == content) {
        return Ok(());
    }
    ensure!(!check, "{} is out of date: run `cargo xtask {task}`", path.display());
    fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))
}
