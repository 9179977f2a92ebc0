//! The checkpoint and the vocabularies that go with a graph. They are found once, however often it is imported.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use bytes::Bytes;
use itertools::Itertools;
use tfport_files::{Checkpoint, OpenFiles, asset_path};
use tfport_ir::{Diagnostic, Result, Setting, bail, phrase};

/// What has been opened for one model.
#[derive(Debug, Default)]
pub(crate) struct Companions {
    files: Arc<OpenFiles>,
    checkpoint: OnceLock<Result<Checkpoint>>,
    vocabularies: Mutex<Vocabularies>,
}

/// A name is the path that the model gives, with plain slashes.
#[derive(Debug, Default)]
struct Vocabularies {
    by_name: BTreeMap<String, Result<Found>>,
    /// The names that have led to each file, each with its agreement.
    claims: BTreeMap<PathBuf, BTreeMap<String, usize>>,
}

/// The file that a vocabulary's path is taken to mean.
#[derive(Debug, Clone)]
struct Found {
    path: PathBuf,
    /// In how many of their last parts the two paths agree.
    agreement: usize,
}

/// A vocabulary file.
pub(crate) struct Vocabulary {
    pub path: PathBuf,
    pub content: Bytes,
}

impl Companions {
    /// Every file of the model.
    pub fn files(&self) -> &Arc<OpenFiles> {
        &self.files
    }

    fn known(&self) -> MutexGuard<'_, Vocabularies> {
        self.vocabularies.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn checkpoint(&self, prefix: &Path) -> Result<&Checkpoint> {
        self.checkpoint
            .get_or_init(|| Checkpoint::open_among(prefix, self.files.clone()))
            .as_ref()
            .map_err(Clone::clone)
    }

    /// The file that the model means by `name`, which is often a path on the machine that trained it. It is never
    /// outside `folders`, and never one that another of the model's paths has as good a claim to.
    pub(crate) fn vocabulary(&self, folders: &[PathBuf], name: &[u8]) -> Result<Vocabulary> {
        let name = String::from_utf8_lossy(name).replace('\\', "/");
        let root = if name.starts_with('/') { "/" } else { "" };
        let name = root.to_owned() + &name.split('/').filter(|part| !matches!(*part, "" | ".")).join("/");
        let mut all = self.known();
        let found = all.by_name.entry(name.clone()).or_insert_with(|| find(folders, &name)).clone()?;
        let claims = all.claims.entry(found.path.clone()).or_default();
        claims.insert(name.clone(), found.agreement);
        if let Some((rival, _)) =
            claims.iter().find(|(other, agreement)| **other != name && **agreement >= found.agreement)
        {
            let message =
                format!("the model reads both {name} and {rival}, but there is only {}", found.path.display());
            return Err(Diagnostic::new(message).with_help(phrase!(
                "put each vocabulary below the folders that tell it apart, as in users/vocab.txt and \
                 items/vocab.txt, and name the folder above those with {}",
                Setting::Assets
            )));
        }
        Ok(Vocabulary { content: self.files.read(&found.path)?, path: found.path })
    }

    /// Whether two of the model's paths have led to one file.
    pub(crate) fn has_rival_vocabularies(&self) -> bool {
        self.known().claims.values().any(|names| names.len() > 1)
    }

    /// The content of each vocabulary that has been read, by the model's name for it.
    pub fn vocabularies(&self) -> Vec<(String, Bytes)> {
        let all = self.known();
        let content = |found: &Result<Found>| self.files.read(&found.as_ref().ok()?.path).ok();
        all.by_name.iter().filter_map(|(name, found)| Some((name.clone(), content(found)?))).collect()
    }
}

/// The file with the longest end of `name` for its path inside one of `folders`.
fn find(folders: &[PathBuf], name: &str) -> Result<Found> {
    let parts = name.split('/').collect_vec();
    let ends = (0..parts.len()).map(|start| parts[start..].join("/"));
    let mut candidates =
        ends.cartesian_product(folders).filter_map(|(end, folder)| asset_path(folder, end.as_bytes()).ok());
    let Some(path) = candidates.find(|path| path.is_file()) else {
        let Some(folder) = folders.first() else { bail!("a graph that has no file cannot read the file {name:?}") };
        let expected = asset_path(folder, parts[parts.len() - 1].as_bytes())?;
        return Err(Diagnostic::new(format_args!("the vocabulary file {} is missing", expected.display()))
            .with_help(phrase!("put it there, or name its folder with {}", Setting::Assets)));
    };
    let whole = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
    let agreement = whole.iter().rev().zip(parts.iter().rev()).take_while(|(own, part)| own == *part).count();
    Ok(Found { path, agreement })
}
