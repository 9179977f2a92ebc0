//! Resolves one version of Vespa's jars with Maven, and runs the tests that need them.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

const VERSION: &str = "8.700.24";
const ARTIFACTS: [&str; 9] = [
    "config-model",
    "config-model-api",
    "config-provisioning",
    "config-bundle",
    "container-dev",
    "model-evaluation",
    "model-integration",
    "searchlib",
    "container-onnxruntime",
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Runs only the tests whose names contain this
    filter: Option<String>,
}

pub fn class_path() -> Result<String> {
    let folder = shell::root().join("target/vespa").join(VERSION);
    let (pom, list) = (folder.join("pom.xml"), folder.join("classpath.txt"));
    if let Ok(known) = fs::read_to_string(&list)
        && std::env::split_paths(&known).all(|jar| jar.exists())
    {
        return Ok(known);
    }
    let dependencies = ARTIFACTS.map(|artifact| {
        format!("<dependency><groupId>com.yahoo.vespa</groupId><artifactId>{artifact}</artifactId><version>{VERSION}</version></dependency>")
    });
    let project =
        "<modelVersion>4.0.0</modelVersion><groupId>tfport</groupId><artifactId>vespa</artifactId><version>1</version>";
    fs::create_dir_all(&folder)?;
    fs::write(&pom, format!("<project>{project}<dependencies>{}</dependencies></project>", dependencies.concat()))?;
    let mut maven = Command::new("mvn");
    maven.args(["--batch-mode", "--quiet", "dependency:build-classpath", "-Dmdep.outputFile=classpath.txt"]);
    // Only the class path may reach stdout.
    shell::run(maven.current_dir(&folder).stdout(std::io::stderr())).context("Vespa's jars need Maven and a JDK")?;
    Ok(fs::read_to_string(list)?)
}

pub fn test(arguments: &Arguments) -> Result<()> {
    let mut tests = shell::cargo();
    tests.args(["test", "--package=tfport-verify", "--package=tfport-cli", "--features=vespa-tests"]);
    tests.args(["--test=vespa", "--test=vespa_guides"]).args(&arguments.filter);
    shell::run(tests.env("VESPA_CLASSPATH", class_path()?))
}
