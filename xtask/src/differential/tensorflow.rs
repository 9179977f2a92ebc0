//! Asks xtask/differential/serve.py, and keeps its answers for as long as the Python side stays the same.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::case::{Case, Program};
use super::child::Child;
use super::judge::Slack;
use crate::{shell, tensorflow_tests};

const MODULES: [&str; 2] = ["xtask/differential", "testdata/record"];

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Request<'a> {
    Generate { seed: u64, families: &'a [String], feeds: u64 },
    Answer(&'a Program),
    Slack(&'a Program),
    Shrink(&'a Program),
}

/// Each method gives nothing if TensorFlow aborts.
pub struct TensorFlow {
    cache: PathBuf,
    /// Started by the first request that the cache cannot answer.
    server: Option<Child>,
}

impl TensorFlow {
    pub fn new(caches: &Path) -> Result<Self> {
        let cache = caches.join(hash(&sources()?));
        fs::create_dir_all(&cache)?;
        Ok(Self { cache, server: None })
    }

    pub fn generate(&mut self, seed: u64, families: &[String], feeds: u64) -> Result<Option<Case>> {
        self.ask(&Request::Generate { seed, families, feeds }).with_context(|| format!("seed {seed}"))
    }

    pub fn answer(&mut self, program: &Program) -> Result<Option<Case>> {
        self.ask(&Request::Answer(program))
    }

    /// For a program with one feed. This gives nothing too if any outcome is right.
    pub fn slack(&mut self, program: &Program) -> Result<Option<Slack>> {
        self.ask(&Request::Slack(program))
    }

    /// The programs that are a little smaller than one with one feed.
    pub fn smaller(&mut self, program: &Program) -> Result<Vec<Program>> {
        Ok(self.ask(&Request::Shrink(program))?.unwrap_or_default())
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request<'_>) -> Result<Option<T>> {
        let path = self.cache.join(hash(&serde_json::to_vec(request)?));
        // A run that was interrupted may have left half a file.
        if let Some(kept) = fs::read(&path).ok().and_then(|kept| serde_json::from_slice(&kept).ok()) {
            return Ok(kept);
        }
        let server = match &mut self.server {
            Some(server) => server,
            absent => absent.insert(start()?),
        };
        let answer = server.ask(request).context("the Python side failed")?;
        fs::write(path, &answer)?;
        Ok(serde_json::from_str(&answer)?)
    }
}

fn start() -> Result<Child> {
    let mut python = Command::new(tensorflow_tests::python_with(&["jax==0.10.2", tensorflow_tests::KERAS_2])?);
    python.args(["-B", "-m", "serve"]).current_dir(shell::root()).env("PYTHONPATH", std::env::join_paths(MODULES)?);
    // testdata/record/record.py says why oneDNN is off.
    Child::start(python.env("TF_ENABLE_ONEDNN_OPTS", "0").env("TF_CPP_MIN_LOG_LEVEL", "3"))
}

/// Everything that decides the answers.
fn sources() -> Result<Vec<u8>> {
    let mut paths = vec![shell::root().join("xtask/src/tensorflow_tests.rs")];
    for folder in MODULES.into_iter().chain(["xtask/differential/rules"]) {
        for entry in fs::read_dir(shell::root().join(folder))? {
            paths.push(entry?.path());
        }
    }
    paths.sort();
    let contents = paths.iter().filter(|path| path.is_file()).map(fs::read);
    Ok(contents.collect::<Result<Vec<_>, _>>()?.concat())
}

fn hash(bytes: &[u8]) -> String {
    format!("{:016x}", farmhash2::fingerprint64(bytes))
}
