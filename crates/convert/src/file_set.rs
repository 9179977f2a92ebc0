//! The files of one conversion. Its manifest records them, so that the next one replaces only what is tfport's own.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use tfport_model::{Error, Model, Result};
use tfport_staging::{Digest, Sink, Staging};

use crate::Conversion;
use crate::manifest::Document;

/// What a file of the set may replace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claim {
    /// Any file, since the user named it.
    Named,
    /// Only what the last conversion wrote.
    Generated,
    /// As `Generated`, but an edited file stays if the conversion has nothing new to say in it.
    Editable,
    /// Nothing. It is the user's from the start, and is not recorded.
    Starter,
}

/// Files by their paths from the set's root, each with the digest that it was written with.
pub(crate) type Ledger = IndexMap<String, String>;

/// The entry of a file that was written before manifests had digests, so that an edit cannot be seen.
pub(crate) const UNRECORDED: &str = "";

pub(crate) struct FileSet {
    root: PathBuf,
    staging: Staging,
    files: IndexMap<String, Written>,
}

struct Written {
    claim: Claim,
    digest: Digest,
}

impl FileSet {
    pub fn new(root: &Path, model: &Model) -> Self {
        Self { root: root.to_owned(), staging: Staging::sparing(model.files()), files: IndexMap::new() }
    }

    pub fn write(&mut self, name: &str, claim: Claim, write: impl FnOnce(&mut Sink) -> io::Result<()>) -> Result<()> {
        let digest = self.staging.write(&self.root.join(name), write)?;
        self.files.insert(name.into(), Written { claim, digest });
        Ok(())
    }

    pub fn write_bytes(&mut self, name: &str, claim: Claim, content: &[u8]) -> Result<()> {
        self.write(name, claim, |sink| sink.write_all(content))
    }

    /// Adds the manifest, and puts the set in the place of the earlier one.
    ///
    /// `earlier` is given the manifest that is being replaced, and says which files are that conversion's. No other
    /// writer can come between that and the change.
    pub fn publish(
        mut self,
        manifest: &str,
        mut document: Document,
        earlier: impl FnOnce(Option<Document>) -> Result<Ledger>,
    ) -> Result<Conversion> {
        let recorded = self.files.iter().filter(|(_, file)| file.claim != Claim::Starter);
        document.files = recorded.map(|(name, file)| (name.clone(), file.digest.to_string())).collect();
        let manifest = self.root.join(manifest);
        self.staging.write_bytes(&manifest, &document.to_sealed_json())?;

        let mut locked = self.staging.lock()?;
        let replaced = manifest.exists().then(|| Document::read_sealed(&manifest).ok_or_else(|| not_ours(&manifest)));
        let earlier = earlier(replaced.transpose()?)?;
        let mut notes = document.notes;
        for (name, Written { claim, digest }) in &self.files {
            let path = self.root.join(name);
            let digest = digest.to_string();
            let recorded = earlier.get(name);
            if *claim == Claim::Named || !path.is_file() || holds_any(&path, recorded.into_iter().chain([&digest])) {
                continue;
            }
            if *claim != Claim::Editable || recorded != Some(&digest) {
                return Err(not_ours(&path));
            }
            locked.keep(&path);
            notes.push(format!("{name} was edited and still fits the model, so it is kept as it is."));
        }
        for (name, digest) in earlier.iter().filter(|(name, _)| !self.files.contains_key(*name)) {
            let path = tfport_files::asset_path(&self.root, name.as_bytes()).ok();
            path.filter(|path| path.is_file() && holds_any(path, [digest]))
                .into_iter()
                .for_each(|path| locked.remove(path));
        }
        Ok(Conversion { files: locked.commit()?, manifest, notes, fields: Vec::new(), cost: None })
    }
}

/// Whether the file has one of these digests. Git may have changed the line ends of text, which is no edit.
pub(crate) fn holds_any<'a>(path: &Path, digests: impl IntoIterator<Item = &'a String>) -> bool {
    let digests: Vec<_> = digests.into_iter().collect();
    let is_listed = |digest: Digest| digests.contains(&&digest.to_string());
    let is_text = path.extension().is_some_and(|extension| extension == "pbtxt" || extension == "profile");
    digests.iter().any(|digest| *digest == UNRECORDED)
        || Digest::of_file(path).is_ok_and(is_listed)
        || is_text
            && fs::read_to_string(path).is_ok_and(|text| is_listed(Digest::of(text.replace("\r\n", "\n").as_bytes())))
}

fn not_ours(path: &Path) -> Error {
    Error::file(path, "tfport did not write this file, or it has been edited since, so it is not replaced")
        .with_help("move it away and convert again, then carry over what you need from it; or choose another output")
}
