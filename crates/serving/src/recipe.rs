//! The file that tells the Triton backend what to load from a version's folder.

use std::path::Path;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tfport_ir::ensure;
use tfport_model::{Error, Model, Options, Result, StoredOptions};

/// Paths count from the version's folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Recipe {
    /// Keys may be added without a new number; nothing may change its meaning.
    pub format: u32,
    pub model: String,
    pub assets: Option<String>,
    pub options: StoredOptions,
    /// That of the model when it was converted, if these are its files.
    pub fingerprint: Option<String>,
    /// For each of the server's inputs, the model's. The model needs no others that the server has.
    pub inputs: IndexMap<String, String>,
    /// For each of the server's outputs, the model's.
    pub outputs: IndexMap<String, String>,
}

impl Recipe {
    pub const FILE: &str = "backend.json";
    pub const FORMAT: u32 = 1;

    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(Self::FILE);
        let recipe: Self =
            serde_json::from_str(&tfport_files::read_text(&path)?).map_err(|error| Error::file(&path, error))?;
        ensure!(
            recipe.format <= Self::FORMAT,
            "{} has format {}, which only a later tfport reads",
            path.display(),
            recipe.format
        );
        Ok(recipe)
    }

    pub fn to_json(&self) -> Vec<u8> {
        let text = serde_json::to_string_pretty(self).expect("all keys are strings");
        (text + "\n").into_bytes()
    }

    /// `host` adds what the server decides, such as the threads.
    pub(crate) fn load(&self, folder: &Path, host: impl FnOnce(Options) -> Options) -> Result<Model> {
        let inside = |name: &String| tfport_files::asset_path(folder, name.as_bytes());
        let assets = self.assets.as_ref().map(inside).transpose()?;
        let options = assets.into_iter().fold(self.options.restore()?, Options::assets);
        let model = Model::load_with(inside(&self.model)?, &host(options))?;
        if let Some(fingerprint) = &self.fingerprint
            && *fingerprint != model.fingerprint()?
        {
            return Err(Error::file(folder, "these are not the files of the model that was converted")
                .with_help("convert the model again, and copy the repository whole"));
        }
        Ok(model)
    }
}
