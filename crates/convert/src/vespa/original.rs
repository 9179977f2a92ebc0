//! The original model as the source of stored fields: what a manifest records of it, and finding it again.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use tfport_model::fingerprint::Fingerprint;
use tfport_model::{Error, Model, Options, Result};
use tfport_staging::relative_path;

use tfport_ir::{Setting, phrase};

use super::VespaOptions;
use crate::Manifest;
use crate::manifest::Document;

/// What computes the stored fields. Its weights are what should stay out of the package, so it is the original.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Documents {
    /// Where the original was when it was converted, from the manifest's folder. Only stored fields need it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// What [`Options::assets`] was, from the manifest's folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assets: Option<String>,
    /// The original's inputs that a document gives.
    pub inputs: Vec<String>,
    /// What [`Options::tags`] was.
    pub tags: Option<Vec<String>>,
    /// What [`Options::set`] was.
    pub set: Vec<(String, String)>,
    /// What [`Options::inputs`] was.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fed: Vec<String>,
    /// Whether the tables know a key with both kinds of quote as a string field holds it.
    #[serde(default)]
    pub aliases: bool,
    /// The hashes that the fingerprint is made of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ingredients: Vec<String>,
}

impl Documents {
    pub(super) fn describe(
        model: &Model,
        options: &VespaOptions,
        document: &Document,
        manifest: &Path,
    ) -> Result<Option<Self>> {
        let fields =
            options.bindings.iter().filter(|(_, feature)| tfport_vespa::argument_of("attribute", feature).is_some());
        let bound: FxHashSet<_> = fields.map(|(port, _)| port.as_str()).collect();
        let is_bound =
            |name: &&String| [Some(&name[..]), name.strip_suffix(":0")].iter().flatten().any(|n| bound.contains(n));
        let inputs = document.source.inputs.keys().filter(is_bound).cloned().collect_vec();
        if inputs.is_empty() {
            return Ok(None);
        }
        let loading = &model.pipeline().options;
        let is_needed = document.inputs.values().any(|entry| entry.vespa.stored.is_some());
        let from_manifest = |path: &Path| relative_path(manifest, path).filter(|_| is_needed);
        let entrance = model.pipeline().source.entrance();
        // The file itself may be a link into a store, away from the model's other files.
        let name = entrance.file_name().and_then(|name| name.to_str());
        Ok(Some(Self {
            model: from_manifest(tfport_files::folder_of(&entrance))
                .zip(name)
                .map(|(folder, name)| format!("{folder}/{name}")),
            assets: loading.assets.as_deref().and_then(from_manifest),
            inputs,
            tags: loading.tags.clone(),
            set: loading.values.clone(),
            fed: loading.inputs.clone(),
            aliases: true,
            ingredients: model.ingredients()?,
        }))
    }

    /// Whether `part` is a part of the model that has this `fingerprint`.
    fn includes(&self, part: &Model, fingerprint: &str) -> Result<bool> {
        if self.ingredients.is_empty() {
            return Ok(part.first_fingerprint()? == fingerprint);
        }
        let known: FxHashSet<_> = self.ingredients.iter().collect();
        Ok(Fingerprint::of(&self.ingredients) == fingerprint
            && part.ingredients()?.iter().all(|hash| known.contains(hash)))
    }
}

impl Manifest {
    /// Takes `model` for the original, if the package has moved away from the one that it was converted from.
    #[doc(hidden)]
    #[must_use]
    pub fn or_original(self, model: &Model) -> Self {
        let recorded = self.document.documents.as_ref().and_then(|documents| documents.model.as_ref());
        if recorded.is_some_and(|path| self.folder.join(path).exists()) {
            return self;
        }
        let pipeline = model.pipeline();
        pipeline.options.assets.iter().fold(self.with_original(pipeline.source.entrance()), Self::with_assets)
    }

    /// Says where the original model is now. Precomputed fields need it.
    #[must_use]
    pub fn with_original(mut self, model: impl Into<PathBuf>) -> Self {
        self.original = Some(model.into());
        self.item_model.take();
        self
    }

    /// Says where the vocabularies are now, if the original was converted with [`Options::assets`].
    #[must_use]
    pub fn with_assets(mut self, folder: impl Into<PathBuf>) -> Self {
        self.assets = Some(folder.into());
        self.item_model.take();
        self
    }

    /// Says whether the updates of [`Manifest::encode_documents`] store a document that Vespa does not have. By default
    /// they do so only in a package that tfport began, since elsewhere they would bring deleted documents back.
    #[must_use]
    pub fn creating_documents(mut self, create: bool) -> Self {
        self.document.vespa.create_documents = create;
        self
    }

    /// `options`, with the signature and the outputs of a Vespa conversion wherever they choose none.
    #[doc(hidden)]
    pub fn as_converted(&self, mut options: Options) -> Options {
        if !self.takes_examples() {
            return options;
        }
        if options.signature.is_none() {
            options.signature.clone_from(&self.document.source.signature);
        }
        options.parsed |= self.document.vespa.parsed;
        if options.outputs.is_empty() { options.outputs(self.document.outputs.keys()) } else { options }
    }

    /// The part of the original that computes the stored fields, if there are any.
    pub(crate) fn item_model(&self) -> Result<Option<Model>> {
        self.item_model.get_or_init(|| self.load_item_model()).clone()
    }

    fn load_item_model(&self) -> Result<Option<Model>> {
        let tensors =
            self.document.inputs.values().filter_map(|entry| entry.vespa.stored.as_ref()).unique().collect_vec();
        let Some(documents) = self.document.documents.as_ref().filter(|_| !tensors.is_empty()) else { return Ok(None) };
        let help = phrase!(
            "stored fields are computed by the model that was converted: say where it is with {}, and where \
             its vocabularies are with {}",
            Setting::OriginalModel,
            Setting::OriginalAssets
        );
        let recorded = |path: &Option<String>| Some(self.folder.join(path.as_ref()?));
        let Some(path) = self.original.clone().or_else(|| recorded(&documents.model)) else {
            return Err(Error::new("the manifest does not say where the original model is").with_help(help));
        };
        let mut options = Options::new().inputs(&documents.fed).outputs(tensors).parsed(self.document.vespa.parsed);
        options.signature.clone_from(&self.document.source.signature);
        options.tags.clone_from(&documents.tags);
        options.values.clone_from(&documents.set);
        options.assets = self.assets.clone().or_else(|| recorded(&documents.assets));
        let model = Model::load_with(&path, &options).map_err(|error| error.with_help(help.clone()))?;
        if !documents.includes(&model, &self.document.source.fingerprint)? {
            return Err(Error::file(&path, "this is not the model that was converted").with_help(help));
        }
        Ok(Some(model))
    }
}
