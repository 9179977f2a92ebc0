//! Tests the shared libraries in their hosts: onnxruntime from Python and Java, a real Triton on loopback, and C.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{onnx_tests, shell, vespa};

/// This wheel holds Triton 2.51. Only its files are needed, and none of its dependencies.
const TRITON: &str = "nvidia-pytriton==0.7.0";

#[derive(clap::Args)]
pub struct Arguments {
    /// Runs only the tests whose names contain this
    filter: Option<String>,
}

/// The server's program, which is installed under target/ if need be.
pub fn triton_server() -> Result<PathBuf> {
    let folder = shell::root().join("target/triton");
    let server = folder.join("pytriton/tritonserver/bin/tritonserver");
    if !server.exists() {
        let python = shell::interpreter(&onnx_tests::environment()?)?;
        let install =
            ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps", TRITON, "--target"];
        shell::run(Command::new(python).args(install).arg(folder).stdout(std::io::stderr()))?;
    }
    Ok(server)
}

pub fn test(arguments: &Arguments) -> Result<()> {
    shell::run(shell::cargo().arg("build"))?;
    let environment = onnx_tests::environment()?;
    let mut pytest = Command::new(shell::python("onnx", &["pytest"])?);
    pytest
        .args(["-m", "pytest", "--quiet", "xtask/serving"])
        .args(arguments.filter.iter().flat_map(|name| ["-k", name]));
    pytest.env("VIRTUAL_ENV", environment).env("TRITON_SERVER", triton_server()?);
    // onnxruntime's jar is among Vespa's.
    shell::run(pytest.env("ONNXRUNTIME_CLASSPATH", vespa::class_path()?))
}
