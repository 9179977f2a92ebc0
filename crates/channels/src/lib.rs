//! A channel spec as a [`Source`]: fixed embeddings, described in YAML, with their matrices in a checkpoint.
//!
//! This crate knows no TensorFlow op and no target.

mod embed;
mod import;
mod spec;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use tfport_files::{OpenFiles, folder_of, has_extension, refuse_foreign, suffixed};
use tfport_ir::{Fold, Origin, Result};
use tfport_source::{Description, Identity, Import, Signature, Source};

use crate::import::Importer;
use crate::spec::{Channel, Component};

/// A spec that has been read.
pub struct ChannelSpec {
    path: PathBuf,
    files: Arc<OpenFiles>,
    component: Component,
}

impl ChannelSpec {
    /// Whether `path` is meant as a spec.
    pub fn recognises(path: &Path) -> bool {
        (has_extension(path, "yaml") || has_extension(path, "yml")) && path.exists() && !path.is_dir()
    }

    /// Reads a spec, and checks it against its checkpoint.
    pub fn open(path: &Path) -> Result<Self> {
        let files = Arc::new(OpenFiles::default());
        let bytes = files.read(path)?;
        refuse_foreign(path, &bytes)?;
        let component = spec::read(&bytes, folder_of(path), &files).map_err(|error| error.context(path.display()))?;
        Ok(Self { path: path.to_owned(), files, component })
    }
}

impl Source for ChannelSpec {
    fn description(&self) -> Description {
        Description { kind: "channel spec", ..Description::default() }
    }

    fn entrance(&self) -> PathBuf {
        self.path.clone()
    }

    fn files(&self) -> &Arc<OpenFiles> {
        &self.files
    }

    fn signatures(&self) -> Vec<Signature> {
        let channels = &self.component.channels;
        vec![Signature {
            name: "serving_default".into(),
            inputs: channels.iter().flat_map(Channel::inputs).sorted_by(|a, b| a.key.cmp(&b.key)).collect(),
            outputs: channels.iter().map(Channel::output).sorted_by(|a, b| a.key.cmp(&b.key)).collect(),
            composites: Vec::new(),
        }]
    }

    fn identity(&self) -> Result<Identity> {
        let index = self.component.checkpoint.iter().map(|prefix| suffixed(prefix, ".index"));
        let contents = [self.path.clone()].into_iter().chain(index).map(|path| self.files.read(&path));
        Ok(Identity { contents: contents.try_collect()?, ..Identity::default() })
    }

    /// A channel's node holds its sizes as well as its matrix.
    fn is_variable(&self, _: &Origin) -> bool {
        false
    }

    fn load(&self, _: Option<&Path>, folder: Arc<dyn Fold>) -> Result<Box<dyn Import + '_>> {
        Ok(Box::new(Importer::new(&self.component.channels, folder)))
    }
}
