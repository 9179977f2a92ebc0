//! Installs tfport in each of the four ways, from the last commit and outside the checkout, and uses what it got.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell;

const PROGRAM: &str = r#"
#[test]
fn the_ranker_scores() -> Result<(), tfport::Error> {
    let model = tfport::Model::load("ranker/model")?;
    let outputs = model.session().run(&tfport::Feed::read("ranker/feed.json")?)?;
    let scores: &[f32] = outputs.get("score")?.as_slice()?;
    assert!(!scores.is_empty() && scores.iter().all(|score| (0.0..1.0).contains(score)));
    Ok(())
}
"#;

pub fn run() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (outside, url) = (scratch.path(), format!("file://{}", shell::root().display()));
    // The builds share one folder, so that what they have in common is compiled once.
    let run = |command: &mut Command| {
        shell::run(command.current_dir(outside).env("CARGO_TARGET_DIR", outside.join("target")))
    };

    run(shell::cargo().args(["install", "--locked", "--root=cargo", "--git", &url, "tfport-cli"]))?;
    converts(&outside.join("cargo/bin/tfport"), "cargo install --git")?;

    let python = shell::interpreter(&outside.join("wheel"))?;
    run(Command::new(&python)
        .args(["-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir=wheels"])
        .arg(shell::root()))?;
    let wheel = fs::read_dir(outside.join("wheels"))?.next().context("no wheel was built")??.path();
    run(Command::new(&python).args(["-m", "pip", "install", "--quiet"]).arg(wheel))?;
    converts(&python.with_file_name("tfport"), "pip install of the wheel")?;
    run(Command::new(&python).args(["-c", "import ctypes, tfport.libraries as paths; ctypes.CDLL(paths.OPS)"]))?;

    let python = shell::interpreter(&outside.join("git"))?;
    run(Command::new(&python).args(["-m", "pip", "install", "--quiet", &format!("git+{url}")]))?;
    converts(&python.with_file_name("tfport"), "pip install git+file://")?;

    let package =
        format!("[package]\nname = \"user\"\nedition = \"2024\"\n\n[dependencies]\ntfport = {{ git = {url:?} }}\n");
    fs::create_dir(outside.join("src"))?;
    fs::write(outside.join("Cargo.toml"), package)?;
    fs::write(outside.join("src/lib.rs"), PROGRAM.replace("\"ranker/", &format!("r\"{}/", ranker().display())))?;
    run(shell::cargo().args(["test", "--quiet"]))?;
    println!("works: a Rust dependency");
    Ok(())
}

fn ranker() -> PathBuf {
    shell::root().join("testdata/models/ranker")
}

fn converts(tfport: &Path, how: &str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    shell::run(
        Command::new(tfport)
            .arg("convert")
            .arg(ranker().join("model"))
            .args(["-o", "ranker.onnx"])
            .current_dir(&folder),
    )?;
    ensure!(fs::metadata(folder.path().join("ranker.onnx"))?.len() > 0, "{how} wrote an empty file");
    println!("works: {how}");
    Ok(())
}
