//! What a repository already holds, and which of a model's versions Triton serves.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use tfport_model::{Error, Result};
use tfport_staging::Digest;

use super::ensemble::{FEATURES, LAYERS};
use super::{CONFIG, onnxruntime};
use crate::Conversion;
use crate::file_set::{Claim, FileSet, Ledger};
use crate::manifest::Document;
use crate::onnx::OnnxNames;

pub(super) const MODEL: &str = "model.onnx";
pub(super) const PREPROCESS: &str = "model.preprocess.pb";
const MANIFEST: &str = "model.manifest.json";

/// One model's place in a repository.
#[derive(Clone, Copy)]
pub(super) struct Repository<'a> {
    pub root: &'a Path,
    pub name: &'a str,
}

/// The version that a conversion writes. The parts of an ensemble have the same one.
pub(super) struct Version<'a> {
    repository: Repository<'a>,
    pub number: u64,
}

impl<'a> Repository<'a> {
    pub fn next_version(self) -> Result<Version<'a>> {
        Ok(Version { repository: self, number: Versions::of(self).target()? })
    }
}

impl Version<'_> {
    /// The path from the repository to a file in this version of `model`.
    pub fn path(&self, model: &str, file: &str) -> String {
        format!("{model}/{}/{file}", self.number)
    }

    pub fn onnx_names(&self, model: &str) -> OnnxNames {
        OnnxNames::new(self.path(model, MODEL), &self.path(model, "model"))
    }

    /// Adds the `configs`, each after its model's name, and the manifest, and puts it all in place.
    pub fn publish(&self, mut files: FileSet, configs: &[(&str, &str)], document: Document) -> Result<Conversion> {
        let Repository { root, name } = self.repository;
        for (model, config) in configs {
            files.write_bytes(&format!("{model}/{CONFIG}"), Claim::Editable, config.as_bytes())?;
        }
        files.publish(&self.path(name, MANIFEST), document, |earlier| {
            for (name, _) in configs {
                Versions::of(Repository { root, name }).check_served(self.number)?;
            }
            let mut ledger = match earlier {
                Some(earlier) if earlier.files.is_empty() => self.onnx_names(name).ledger(root, earlier),
                Some(earlier) => earlier.files,
                None => Ledger::new(),
            };
            let family = ["", FEATURES, LAYERS].map(|suffix| format!("{name}{suffix}"));
            ledger.retain(|path, _| family.iter().any(|model| path.starts_with(&self.path(model, ""))));
            let mut last_configs = Versions::of(self.repository).last_configs();
            last_configs.retain(|path, _| family.iter().any(|model| *path == format!("{model}/{CONFIG}")));
            ledger.extend(last_configs);
            Ok(ledger)
        })
    }
}

struct Versions<'a> {
    name: &'a str,
    folder: PathBuf,
    /// Highest first.
    numbers: Vec<u64>,
    /// The words of `config.pbtxt`, without its comments and punctuation.
    config: Vec<String>,
}

impl<'a> Versions<'a> {
    fn of(Repository { root, name }: Repository<'a>) -> Self {
        let folder = root.join(name);
        let entries = folder.read_dir().into_iter().flatten().flatten().filter(|entry| entry.path().is_dir());
        let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).sorted().rev().collect();
        let config = std::fs::read(folder.join(CONFIG)).unwrap_or_default();
        Self { name, folder, numbers, config: words(&String::from_utf8_lossy(&config)) }
    }

    fn manifest(&self, version: u64) -> Option<Document> {
        Document::read_sealed(&self.folder.join(version.to_string()).join(MANIFEST))
    }

    /// The version to write: the highest if a conversion wrote it there or it is empty, and otherwise the next.
    fn target(&self) -> Result<u64> {
        let Some(&highest) = self.numbers.first() else { return Ok(1) };
        // A copy of a version has a manifest too, which names the folder that it was copied from.
        let homes = ["", LAYERS].map(|suffix| format!("{}{suffix}/{highest}/", self.name));
        let is_at_home = |path: &String| homes.iter().any(|home| path.starts_with(home));
        let is_ours = self
            .manifest(highest)
            .is_some_and(|manifest| manifest.files.keys().any(is_at_home) || manifest.files.is_empty() && highest == 1);
        let is_empty = self.folder.join(highest.to_string()).read_dir().is_ok_and(|mut files| files.next().is_none());
        let next = highest.checked_add(1).ok_or_else(|| Error::file(&self.folder, "no version can follow its highest"));
        if is_ours || is_empty { Ok(highest) } else { next }
    }

    /// Fails if Triton would serve something else than the model that goes to `version`.
    fn check_served(&self, version: u64) -> Result<()> {
        if self.numbers.first().is_some_and(|&highest| highest > version) {
            return Err(
                Error::file(&self.folder, "a higher version appeared during the conversion").with_help("convert again")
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

    /// The files of the last conversion, among them each `config.pbtxt` as it was written.
    fn last_configs(&self) -> Ledger {
        let Some(last) = self.numbers.iter().find_map(|&version| self.manifest(version)) else { return Ledger::new() };
        if !last.files.is_empty() {
            return last.files;
        }
        // A manifest without digests still has all that the file was made from, but for one number.
        let max_batch_size = self.values_of("max_batch_size").next().and_then(|size| size.parse().ok());
        let config = max_batch_size.and_then(|size| onnxruntime::config(self.name, size, &last).ok());
        config
            .map(|text| (format!("{}/{CONFIG}", self.name), Digest::of(text.as_bytes()).to_string()))
            .into_iter()
            .collect()
    }
}

fn words(config: &str) -> Vec<String> {
    let code = config.lines().filter_map(|line| line.split('#').next());
    let words = code.flat_map(|line| line.split(|c: char| c.is_whitespace() || ":,;[]{}<>\"'".contains(c)));
    words.filter(|word| !word.is_empty()).map(Into::into).collect()
}
