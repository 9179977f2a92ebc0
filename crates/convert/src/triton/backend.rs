//! A whole model on tfport's backend. The repository gets a copy of the files that the model was read from.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use indexmap::IndexMap;
use itertools::Itertools;
use tfport_files::folder_of;
use tfport_model::{Error, Model, Result, Size};
use tfport_serving::Recipe;

use super::TritonOptions;
use super::config::{Config, Need, gains_an_axis};
use super::repository::Repository;
use crate::file_set::{Claim, FileSet};
use crate::manifest::{Document, Entry};
use crate::{Conversion, Prepared, Target};

pub(super) struct WholeModel<'a> {
    model: &'a Model,
    repository: Repository<'a>,
    copy: Copy,
    config: String,
    document: Document,
}

impl<'a> WholeModel<'a> {
    pub fn new(model: &'a Model, repository: Repository<'a>, options: &TritonOptions) -> Result<Self> {
        model.refuse_complex_outputs()?;
        let mut document = describe(model, &[repository.name])?;
        let mut max_batch_size = options.batch_size();
        if max_batch_size > 0 && model.batches().is_none() {
            max_batch_size = 0;
            document.notes.push("each request runs alone: joining them could change this model's answers.".into());
        }
        let mut config = new_config(repository.name, max_batch_size);
        for (name, entry) in &document.inputs {
            config.input(name, entry, if model.needs_input(name) { Need::Required } else { Need::Optional })?;
        }
        for (name, entry) in &document.outputs {
            // Triton only reports an output's sizes, and takes whatever this backend gives.
            let shape = entry.shape.clone().or(Some(vec![Size::Unknown]));
            config.output(name, &Entry { shape, ..entry.clone() })?;
        }
        document.retain_inputs(|name| model.needs_input(name));
        Ok(Self { model, repository, copy: Copy::of(model)?, config: config.finish(), document })
    }
}

/// The manifest of a model that keeps its own ports, and is run by these models of the repository in turn.
pub(super) fn describe(model: &Model, steps: &[&str]) -> Result<Document> {
    let mut document = Document::new(Target::Triton, model, model.graph()?, None)?;
    document.steps = steps.iter().map(|&step| step.to_owned()).collect();
    for entry in document.inputs.values_mut().chain(document.outputs.values_mut()) {
        entry.extra_axis = gains_an_axis(entry, false);
    }
    Ok(document)
}

/// Triton's own batcher stays off. The backend joins requests itself, up to the size that its parameter gives.
pub(super) fn new_config(name: &str, max_batch_size: u32) -> Config {
    let mut config = Config::for_backend(name, "tfport", 0);
    config.line("instance_group { kind: KIND_CPU count: 1 }");
    config.line(&format!("parameters {{ key: \"max_batch_size\" value {{ string_value: \"{max_batch_size}\" }} }}"));
    config
}

impl Prepared for WholeModel<'_> {
    fn write(self: Box<Self>) -> Result<Conversion> {
        let Self { model, repository, copy, config, document } = *self;
        let version = repository.next_version()?;
        let mut files = FileSet::new(repository.root, model);
        model.while_verifying(|| {
            copy.files.iter().try_for_each(|(name, content)| {
                files.write_bytes(&version.path(repository.name, name), Claim::Generated, content)
            })
        })?;
        let own_names = |names: Vec<&String>| names.into_iter().map(|name| (name.clone(), name.clone())).collect();
        let recipe = Recipe {
            format: Recipe::FORMAT,
            model: copy.entrance,
            assets: copy.assets,
            options: model.pipeline().options.stored(),
            fingerprint: Some(document.source.fingerprint.clone()),
            inputs: own_names(document.inputs.keys().collect()),
            outputs: own_names(document.outputs.keys().collect()),
        };
        files.write_bytes(&version.path(repository.name, Recipe::FILE), Claim::Generated, &recipe.to_json())?;
        version.publish(files, &[(repository.name, &config)], document)
    }
}

/// A model's files, by their paths from the version's folder.
struct Copy {
    files: IndexMap<String, Bytes>,
    entrance: String,
    assets: Option<String>,
}

impl Copy {
    /// The model's folder becomes `model`, and a folder of vocabularies beside it `assets`. If one of the two holds the
    /// other, they stay so.
    fn of(model: &Model) -> Result<Self> {
        let absolute = |path: &Path| std::path::absolute(path).map_err(|error| Error::file(path, error));
        let pipeline = model.pipeline();
        let entrance = absolute(&pipeline.source.entrance())?;
        let assets = pipeline.options.assets.as_deref().map(absolute).transpose()?;
        let mut roots: Vec<(PathBuf, &str)> = vec![(folder_of(&entrance).to_owned(), "model")];
        roots.extend(assets.clone().map(|folder| (folder, "assets")));
        roots.sort_by_key(|(folder, _)| folder.components().count());

        let moved = |path: &Path| {
            let inside = roots.iter().find_map(|(folder, name)| {
                let rest = path.strip_prefix(folder).ok()?;
                let parts: Vec<_> = rest.iter().map(|part| part.to_str()).collect::<Option<_>>()?;
                (!parts.contains(&"..")).then(|| [*name].into_iter().chain(parts).join("/"))
            });
            inside.ok_or_else(|| {
                Error::file(path, "this file of the model cannot be copied")
                    .with_help("put it inside the model's folder, under a name in UTF-8")
            })
        };
        let files = pipeline.source.files().contents().into_iter();
        Ok(Self {
            files: files.map(|(path, content)| Ok((moved(&absolute(&path)?)?, content))).collect::<Result<_>>()?,
            entrance: moved(&entrance)?,
            assets: assets.as_deref().map(moved).transpose()?,
        })
    }
}
