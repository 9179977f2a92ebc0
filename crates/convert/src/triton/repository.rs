//! What a model's folder in a repository already holds, and which of its versions Triton serves.

use std::path::Path;

use itertools::Itertools;
use tfport_model::{Error, Result};
use tfport_staging::Digest;

use super::{CONFIG, MODEL};
use crate::manifest::Document;
use crate::onnx::OnnxNames;

pub(super) fn names(version: u64) -> OnnxNames {
    OnnxNames::new(format!("{version}/{MODEL}"), &format!("{version}/model"))
}

pub(super) struct Versions<'a> {
    folder: &'a Path,
    /// Highest first.
    numbers: Vec<u64>,
    /// The words of `config.pbtxt`, without its comments and punctuation.
    config: Vec<String>,
}

impl<'a> Versions<'a> {
    pub fn of(folder: &'a Path) -> Self {
        let entries = folder.read_dir().into_iter().flatten().flatten().filter(|entry| entry.path().is_dir());
        let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).sorted().rev().collect();
        let config = std::fs::read(folder.join(CONFIG)).unwrap_or_default();
        Self { folder, numbers, config: words(&String::from_utf8_lossy(&config)) }
    }

    fn manifest(&self, version: u64) -> Option<Document> {
        Document::read_sealed(&self.folder.join(names(version).manifest))
    }

    /// The version to write: the highest if a conversion wrote it there or it is empty, and otherwise the next.
    pub fn target(&self) -> Result<u64> {
        let Some(&highest) = self.numbers.first() else { return Ok(1) };
        // A copy of a version has a manifest too, which names the folder that it was copied from.
        let is_ours = self.manifest(highest).is_some_and(|manifest| {
            manifest.files.contains_key(&format!("{highest}/{MODEL}")) || manifest.files.is_empty() && highest == 1
        });
        let is_empty = self.folder.join(highest.to_string()).read_dir().is_ok_and(|mut files| files.next().is_none());
        let next = highest.checked_add(1).ok_or_else(|| Error::file(self.folder, "no version can follow its highest"));
        if is_ours || is_empty { Ok(highest) } else { next }
    }

    /// Fails if Triton would serve something else than the model that goes to `version`.
    pub fn check_served(&self, version: u64) -> Result<()> {
        if self.numbers.first().is_some_and(|&highest| highest > version) {
            return Err(
                Error::file(self.folder, "a higher version appeared during the conversion").with_help("convert again")
            );
        }
        let config = self.folder.join(CONFIG);
        let is_pinned =
            self.config.iter().tuple_windows().any(|(key, kind)| key == "version_policy" && kind == "specific");
        if is_pinned && !self.values_of("versions").any(|word| word.parse() == Ok(version)) {
            return Err(Error::file(&config, format_args!("its version_policy leaves out the new version, {version}"))
                .with_help(format_args!("add {version} to its `versions`, or remove the policy")));
        }
        match self.config.iter().tuple_windows().find(|(key, file)| *key == "default_model_filename" && *file != MODEL)
        {
            Some((key, file)) => Err(Error::file(&config, format_args!("it has Triton load {file}, not {MODEL}"))
                .with_help(format_args!("remove its `{key}`"))),
            None => Ok(()),
        }
    }

    /// The numbers that follow each `key`.
    fn values_of(&self, key: &str) -> impl Iterator<Item = &String> {
        let places = self.config.iter().positions(move |word| word == key);
        places.flat_map(|at| self.config[at + 1..].iter().take_while(|word| word.parse::<u64>().is_ok()))
    }

    /// The digest of `config.pbtxt` as the last conversion wrote it.
    pub fn config_digest(&self, name: &str) -> Option<String> {
        let mut last = self.numbers.iter().find_map(|&version| self.manifest(version))?;
        if !last.files.is_empty() {
            return last.files.swap_remove(CONFIG);
        }
        // A manifest without digests still has all that the file was made from, but for one number.
        let max_batch_size = self.values_of("max_batch_size").next()?.parse().ok()?;
        Some(Digest::of(super::config(name, max_batch_size, &last).ok()?.as_bytes()).to_string())
    }
}

fn words(config: &str) -> Vec<String> {
    let code = config.lines().filter_map(|line| line.split('#').next());
    let words = code.flat_map(|line| line.split(|c: char| c.is_whitespace() || ":,;[]{}<>\"'".contains(c)));
    words.filter(|word| !word.is_empty()).map(Into::into).collect()
}
