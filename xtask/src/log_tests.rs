//! The tests of logs that need more than Python: a real Spark, and a real browser.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::{python_tests, shell};

pub fn spark() -> Result<()> {
    let packages = [&python_tests::TOOLS[..], &["pyspark[sql]>=4,<5"]].concat();
    python_tests::build_and_test(&shell::python("spark", &packages)?, "xtask/check_spark.py")
}

pub fn report() -> Result<()> {
    let python = shell::python("browser", &["playwright", "pytest"])?;
    install_chromium(&python)?;
    shell::run(shell::cargo().args(["build", "--locked"]))?;
    shell::run(Command::new(python).args(["-m", "pytest", "--quiet", "xtask/check_report.py"]))
}

/// Unless it is on the PATH: from Debian's packages for root, as in a CI container, and else as Playwright's download.
fn install_chromium(python: &Path) -> Result<()> {
    let prints = |program: &str, flag: &str, start: &str| {
        Command::new(program).arg(flag).output().is_ok_and(|output| output.stdout.starts_with(start.as_bytes()))
    };
    if prints("chromium", "--version", "Chromium") {
        return Ok(());
    }
    let system = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    let is_debian = system.lines().any(|line| line == "ID=debian");
    if prints("id", "-u", "0\n") && is_debian {
        shell::run(Command::new("apt-get").args(["update", "-qq"]))?;
        let packages = ["chromium", "fonts-dejavu-core"];
        return shell::run(Command::new("apt-get").args(["install", "-qq", "--no-install-recommends"]).args(packages));
    }
    shell::run(Command::new(python).args(["-m", "playwright", "install", "chromium"]))
}
