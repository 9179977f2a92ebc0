//! Three models: `NAME_features` on tfport's backend, `NAME_layers` as ONNX, and the ensemble `NAME` that joins them.

use std::path::Path;

use indexmap::IndexMap;
use itertools::Itertools;
use tfport_model::{Error, Model, Options, Result};
use tfport_serving::Recipe;
use tfport_tensor::DType;

use super::config::{Config, Need, quoted};
use super::repository::{MODEL, PREPROCESS, Repository};
use super::{TritonOptions, backend, onnxruntime, use_own_backend};
use crate::file_set::Claim;
use crate::manifest::Document;
use crate::onnx::{OnnxNames, Translation};
use crate::{Conversion, Prepared};

/// What follows an ensemble's name in those of its parts.
pub(super) const FEATURES: &str = "_features";
pub(super) const LAYERS: &str = "_layers";

pub(super) struct Ensemble<'a> {
    repository: Repository<'a>,
    translation: Translation<'a>,
    /// The models that run in turn. There is no step for features if ONNX can do it all.
    steps: Vec<Step>,
    /// That of the ensemble, up to its steps.
    config: Config,
    recipe: Option<Recipe>,
    document: Document,
}

/// A tensor has the same name in the ensemble as in its steps.
struct Step {
    name: String,
    inputs: Vec<String>,
    outputs: Vec<String>,
    config: String,
}

impl<'a> Ensemble<'a> {
    pub fn new(model: &'a Model, repository: Repository<'a>, options: &TritonOptions) -> Result<Self> {
        let onnx = options.onnx.clone().for_triton().without_fed_strings();
        let (translation, _) = Translation::new(model, &OnnxNames::of(Path::new(MODEL))?, &onnx)?;
        let layers = &translation.document;
        onnxruntime::refuse_unloadable(layers)?;
        refuse_strings(layers)?;

        let mut document = backend::describe(model, &[])?;
        document.notes.clone_from(&layers.notes);
        for (entry, converted) in document.outputs.values_mut().zip(layers.outputs.values()) {
            entry.onnx.name.clone_from(&converted.onnx.name);
        }
        let outputs = layers.outputs.values().filter_map(|entry| entry.onnx.name.clone()).collect_vec();
        let mut config = Config::for_ensemble(repository.name);
        for (name, entry) in &document.inputs {
            config.input(name, entry, need(name, layers))?;
        }
        for (name, entry) in outputs.iter().zip(layers.outputs.values()) {
            config.output(name, entry)?;
        }

        let recipe = layers.preprocess.is_some().then(|| recipe(layers));
        let features = recipe.as_ref().map(|_| features_step(repository.name, &document, layers, options));
        let name = format!("{}{LAYERS}", repository.name);
        // Triton's own batcher would fail all of a batch for one bad request.
        let config_of_layers = onnxruntime::config(&name, 0, layers)?;
        let last = Step { name, inputs: layers.inputs.keys().cloned().collect(), outputs, config: config_of_layers };
        let steps: Vec<Step> = features.into_iter().chain([Ok(last)]).try_collect()?;
        document.steps = steps.iter().map(|step| step.name.clone()).collect();
        document.retain_inputs(|name| need(name, layers) == Need::Required);
        Ok(Self { repository, translation, steps, config, recipe, document })
    }
}

fn need(input: &str, layers: &Document) -> Need {
    if layers.source.inputs.contains_key(input) { Need::Required } else { Need::Optional }
}

/// Triton's onnxruntime backend ends a string at its first zero byte.
fn refuse_strings(layers: &Document) -> Result<()> {
    let Some((name, _)) = layers.inputs.iter().find(|(_, entry)| entry.dtype == DType::String) else { return Ok(()) };
    let problem =
        format!("the strings `{name}` reach the layers or an output, and ONNX in Triton would cut them short");
    Err(Error::new(problem).with_help(use_own_backend()))
}

fn recipe(layers: &Document) -> Recipe {
    let tensors = |entries: &IndexMap<String, crate::manifest::Entry>| -> IndexMap<String, String> {
        entries.iter().filter_map(|(name, entry)| Some((name.clone(), entry.tensor.clone()?))).collect()
    };
    let inputs = tensors(&layers.source.inputs);
    let outputs = tensors(&layers.inputs);
    let options = Options::new().inputs(inputs.values()).outputs(outputs.values().chain(&layers.checks).unique());
    Recipe {
        format: Recipe::FORMAT,
        model: PREPROCESS.into(),
        assets: None,
        options: options.stored(),
        fingerprint: None,
        inputs,
        outputs,
    }
}

/// Triton wants each of an ensemble's inputs to go somewhere, so this step also takes those that nothing needs.
fn features_step(ensemble: &str, whole: &Document, layers: &Document, options: &TritonOptions) -> Result<Step> {
    let name = format!("{ensemble}{FEATURES}");
    let mut config = backend::new_config(&name, options.batch_size());
    let is_read = |input: &String| layers.source.inputs.get(input).is_none_or(|entry| entry.tensor.is_some());
    let inputs = whole.inputs.iter().filter(|(input, _)| is_read(input)).collect_vec();
    let outputs = layers.inputs.iter().filter(|(_, entry)| entry.tensor.is_some()).collect_vec();
    if inputs.is_empty() || outputs.is_empty() {
        let problem = "the preprocessing takes nothing from a request or gives nothing to the layers, as a step must";
        return Err(Error::new(problem).with_help(use_own_backend()));
    }
    inputs.iter().try_for_each(|(input, entry)| config.input(input, entry, need(input, layers)))?;
    outputs.iter().try_for_each(|(output, entry)| config.output(output, entry))?;
    let names = |ports: Vec<(&String, _)>| ports.into_iter().map(|(name, _)| name.clone()).collect();
    Ok(Step { name, inputs: names(inputs), outputs: names(outputs), config: config.finish() })
}

impl Step {
    fn add_to(&self, config: &mut Config, version: u64) {
        config.line(&format!("  step {{\n    model_name: {}\n    model_version: {version}", quoted(&self.name)));
        for (side, names) in [("input", &self.inputs), ("output", &self.outputs)] {
            names
                .iter()
                .for_each(|name| config.line(&format!("    {side}_map {{ key: {0} value: {0} }}", quoted(name))));
        }
        config.line("  }");
    }
}

impl Prepared for Ensemble<'_> {
    fn write(self: Box<Self>) -> Result<Conversion> {
        let Self { repository, translation, steps, mut config, recipe, document } = *self;
        let version = repository.next_version()?;
        config.line("ensemble_scheduling {");
        steps.iter().for_each(|step| step.add_to(&mut config, version.number));
        config.line("}");

        let features = &steps[0].name;
        let mut names = version.onnx_names(&steps[steps.len() - 1].name);
        names.preprocess = version.path(features, PREPROCESS);
        let mut files = translation.stage(repository.root, &names, Claim::Generated)?;
        if let Some(recipe) = recipe {
            files.write_bytes(&version.path(features, Recipe::FILE), Claim::Generated, &recipe.to_json())?;
        }
        let config = config.finish();
        let configs = steps.iter().map(|step| (&*step.name, &*step.config)).chain([(repository.name, &*config)]);
        version.publish(files, &configs.collect_vec(), document)
    }
}
