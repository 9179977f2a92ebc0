//! Checks that the crates depend on each other only in the intended direction.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::shell;

/// Each crate without its `tfport-`, and the crates that it may use. Its tests may use any crate that comes before it.
const LAYERS: &[(&str, &[&str])] = &[
    ("tensor", &[]),
    ("proto", &["tensor"]),
    ("ordered-type", &[]),
    ("fixtures", &["tensor"]),
    ("ir", &["tensor"]),
    ("files", &["tensor", "proto", "ir"]),
    ("feed", &["tensor", "proto", "ir", "files"]),
    ("forest", &["ir", "files"]),
    ("stablehlo", &["tensor", "ir"]),
    ("text", &["tensor", "ir"]),
    ("keras", &["tensor", "proto", "ir", "files"]),
    // A source knows no other source, no kernel and no target.
    ("source", &["tensor", "ir", "files"]),
    ("parser", &["tensor", "proto", "ordered-type", "ir", "files", "forest", "stablehlo", "text", "keras", "source"]),
    ("channels", &["tensor", "ir", "files", "source"]),
    // The runtime, the passes and the targets know no source.
    ("compute", &["tensor"]),
    ("runtime", &["tensor", "proto", "ir", "text", "compute"]),
    ("passes", &["tensor", "ir"]),
    ("onnx", &["tensor", "proto", "ir", "passes"]),
    ("vespa", &["tensor", "ordered-type", "ir", "passes"]),
    ("staging", &["ir"]),
    // `model` is the only one that knows the sources, and `convert` the only one that knows the targets.
    ("model", &["tensor", "ir", "files", "feed", "source", "parser", "channels", "runtime", "passes", "staging"]),
    ("serving", &["tensor", "ir", "files", "runtime", "model"]),
    (
        "convert",
        &[
            "tensor", "ir", "files", "feed", "source", "runtime", "passes", "onnx", "vespa", "staging", "model",
            "serving",
        ],
    ),
    ("analyse", &["tensor", "proto", "ir", "source", "runtime", "passes", "model", "convert"]),
    ("tfport", &["tensor", "ir", "feed", "runtime", "model", "convert", "analyse"]),
    ("logs", &["tensor", "proto", "ir", "files", "feed", "runtime", "passes", "model", "convert"]),
    // The front ends know no source and no pass.
    (
        "verify",
        &[
            "tensor", "proto", "ir", "files", "feed", "onnx", "staging", "model", "serving", "convert", "analyse",
            "logs",
        ],
    ),
    (
        "cli",
        &["ir", "files", "source", "runtime", "staging", "model", "convert", "analyse", "tfport", "logs", "verify"],
    ),
    ("ops", &["tensor", "ir", "runtime", "onnx", "model", "serving"]),
    ("triton", &["tensor", "ir", "runtime", "model", "serving"]),
    ("c", &["model", "serving", "tfport"]),
    // `cli` is only for the wheel's `tfport` command.
    ("python", &["feed", "runtime", "convert", "tfport", "logs", "cli"]),
    ("xtask", &["proto", "fixtures", "parser", "onnx", "convert", "tfport", "verify"]),
];

/// What `cargo metadata` says of the workspace's own crates.
#[derive(Deserialize)]
struct Workspace {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    /// `dev`, `build`, or nothing for an ordinary one.
    kind: Option<String>,
    /// A crate from a registry has none.
    path: Option<String>,
}

pub fn run() -> Result<()> {
    let violations = violations(&Workspace::read()?);
    ensure!(violations.is_empty(), "{}\nThe table is in xtask/src/layers.rs.", violations.join("\n"));
    Ok(())
}

impl Workspace {
    fn read() -> Result<Self> {
        let mut cargo = shell::cargo();
        cargo.args(["metadata", "--no-deps", "--format-version=1"]).current_dir(shell::root());
        let output = cargo.output().context("cannot start cargo")?;
        ensure!(output.status.success(), "cargo metadata failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice(&output.stdout)?)
    }
}

fn short(name: &str) -> &str {
    name.strip_prefix("tfport-").unwrap_or(name)
}

fn row_of(name: &str) -> Option<usize> {
    LAYERS.iter().position(|(known, _)| *known == name)
}

fn violations(workspace: &Workspace) -> Vec<String> {
    let mut found = Vec::new();
    for package in &workspace.packages {
        let user = short(&package.name);
        let Some(row) = row_of(user) else {
            found.push(format!("`{user}` has no row in the table"));
            continue;
        };
        let (_, permitted) = LAYERS[row];
        for dependency in package.dependencies.iter().filter(|dependency| dependency.path.is_some()) {
            let used = short(&dependency.name);
            let comes_before = row_of(used).is_some_and(|other| other < row);
            let is_for_tests = dependency.kind.as_deref() == Some("dev");
            if !(comes_before && (is_for_tests || permitted.contains(&used))) {
                found.push(format!("`{user}` may not depend on `{used}`"));
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is found once the real workspace has one more edge.
    fn with_edge(user: &str, used: &str, kind: Option<&str>) -> Vec<String> {
        let mut workspace = Workspace::read().unwrap();
        let dependency = Dependency { name: used.into(), kind: kind.map(Into::into), path: Some("..".into()) };
        workspace.packages.push(Package { name: user.into(), dependencies: vec![dependency] });
        violations(&workspace)
    }

    #[test]
    fn a_wrong_edge_is_rejected() {
        assert_eq!(with_edge("tfport-feed", "tfport-ir", None), [""; 0]);
        assert_eq!(with_edge("tfport-feed", "tfport-parser", None), ["`feed` may not depend on `parser`"]);
        assert_eq!(with_edge("tfport-onnx", "tfport-parser", Some("build")), ["`onnx` may not depend on `parser`"]);
        assert_eq!(with_edge("tfport-new", "tfport-ir", None), ["`new` has no row in the table"]);
    }

    #[test]
    fn tests_may_use_only_what_comes_before() {
        assert_eq!(with_edge("tfport-onnx", "tfport-runtime", Some("dev")), [""; 0]);
        assert_eq!(with_edge("tfport-ir", "tfport", Some("dev")), ["`ir` may not depend on `tfport`"]);
    }
}
