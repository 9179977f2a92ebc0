//! Runs the SIMD kernels' tests for 64-bit Arm, in an emulator.

use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

/// Rust brings all that is needed to link for this target.
const TARGET: &str = "aarch64-unknown-linux-musl";
const EMULATOR: &str = "qemu-aarch64-static";

pub fn run() -> Result<()> {
    shell::run(Command::new(EMULATOR).arg("--version")).context("on Debian, install qemu-user-static")?;
    shell::run(Command::new("rustup").args(["target", "add", TARGET]))?;
    shell::run(
        shell::cargo()
            .args(["test", "--locked", "--lib", "--package=tfport-compute", "--target", TARGET])
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_LINKER", "rust-lld")
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_RUNNER", EMULATOR),
    )
}
