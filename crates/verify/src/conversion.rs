//! Runs a converted model in its real engine, beside tfport's runtime or TensorFlow's recorded outputs.

use std::path::{Path, PathBuf};

use serde::Serialize;
use tfport::{Error, Feed, Manifest, Model, Outputs, Result, Tensor};
use tfport_ir::bail;

use crate::compare::{Comparison, Tolerance, compare};
use crate::onnx_model::OnnxModel;
use crate::vespa::VespaModel;

/// A converted model that an engine has loaded.
pub(crate) trait Converted {
    /// The engine, and where it came from.
    fn engine(&self) -> String;
    /// Whichever of `outputs` the converted model has, under those names.
    fn run(&mut self, feed: &Feed, outputs: &[&str]) -> Result<Outputs>;
    /// Its inner tensors that stand for one of the original's, by that tensor's name.
    fn trace(&mut self, feed: &Feed) -> Result<Outputs>;
}

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub tolerance: Tolerance,
    /// The reference, if it is not tfport's runtime.
    pub expected: Option<PathBuf>,
    pub onnxruntime: Option<PathBuf>,
}

#[derive(Debug, Serialize)]
pub struct Verification {
    pub engine: String,
    pub reference: String,
    pub tolerance: Tolerance,
    pub outputs: Vec<OutputCheck>,
    /// Where the engine first departs from tfport's runtime, if an output differs.
    pub first_difference: Option<NodeDifference>,
    /// Why agreement on this feed would prove nothing.
    pub inconclusive: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct OutputCheck {
    pub name: String,
    #[serde(flatten)]
    pub comparison: Comparison,
}

#[derive(Debug, Serialize)]
pub struct NodeDifference {
    pub node: String,
    pub op: String,
    pub difference: String,
}

impl Verification {
    /// What failed, as an error that names the node.
    pub fn failure(&self) -> Option<Error> {
        let mut differing =
            self.outputs.iter().filter_map(|output| Some((&output.name, output.comparison.difference.as_ref()?)));
        let Some((name, difference)) = differing.next() else {
            return self
                .inconclusive
                .as_ref()
                .map(|why| Error::new(why).with_help("give a feed of real examples with --feed"));
        };
        let error = Error::new(format_args!("the output `{name}` {difference}"));
        Some(match &self.first_difference {
            Some(first) => error
                .at(&tfport::Origin::new(first.node.as_str(), first.op.as_str()))
                .with_help(format_args!("this is the first node that differs: its result {}", first.difference)),
            None => error,
        })
    }
}

/// `converted` is a manifest, or any ONNX file.
pub fn verify(model: &Model, converted: &Path, feed: &Feed, settings: &Settings) -> Result<Verification> {
    let mut converted = open(model, converted, settings)?;
    let ours = model.session().run(feed)?;
    let names: Vec<_> = ours.iter().map(|(name, _)| name).collect();
    let theirs = converted.run(feed, &names)?;
    let reference = match &settings.expected {
        Some(path) => recorded(path, &ours)?,
        None => ours.iter().map(|(name, tensor)| (name.to_owned(), tensor.clone())).collect(),
    };
    let mut outputs = Vec::new();
    for (name, expected) in reference.iter() {
        let actual = theirs.get(name).map_err(|error| {
            error
                .context("the converted model")
                .with_help("give the --signature and --outputs that it was converted with")
        })?;
        outputs.push(OutputCheck { name: name.into(), comparison: compare(actual, expected, settings.tolerance) });
    }
    let differs = outputs.iter().any(|output| output.comparison.difference.is_some());
    let is_live =
        |name: &str| names.iter().zip(model.outputs_depend_on_feed()).any(|(known, live)| *known == name && live);
    Ok(Verification {
        engine: converted.engine(),
        reference: settings.expected.as_ref().map_or("tfport's runtime".into(), |path| path.display().to_string()),
        tolerance: settings.tolerance,
        outputs,
        first_difference: if differs {
            first_difference(model, &mut *converted, feed, settings.tolerance)?
        } else {
            None
        },
        inconclusive: inconclusive(&reference, &is_live),
    })
}

fn open(model: &Model, path: &Path, settings: &Settings) -> Result<Box<dyn Converted>> {
    let library = settings.onnxruntime.as_deref();
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        // A file that was cut cannot be fed without the manifest beside it.
        let beside = Manifest::read(path.with_extension("manifest.json")).ok();
        let describes_it =
            |manifest: &Manifest| manifest.document().model.as_deref().map(AsRef::as_ref) == path.file_name();
        return Ok(Box::new(OnnxModel::open(model, path, beside.filter(describes_it), library)?));
    }
    let manifest = Manifest::read(path)?;
    match &manifest.document().model {
        Some(file) if manifest.target() == "onnx" => {
            Ok(Box::new(OnnxModel::open(model, &manifest.file(file)?, Some(manifest), library)?))
        }
        _ if manifest.target() == "vespa" => Ok(Box::new(VespaModel::open(path)?.or_original(model))),
        _ => bail!("{}: the target `{}` is not known", path.display(), manifest.target()),
    }
}

/// The outputs in a file, each with the type that the model gives it.
fn recorded(path: &Path, like: &Outputs) -> Result<Outputs> {
    let file = Feed::read(path)?;
    let typed = file.names().map(|name| {
        let (key, tensor) = like.get(name).map(|ours| (like.iter().find(|(_, t)| std::ptr::eq(*t, ours)), ours))?;
        Ok((key.map_or(name, |(key, _)| key).to_owned(), file.tensor(name, tensor.dtype())?))
    });
    let outputs = typed.collect::<Result<Outputs>>().map_err(|error| error.context(path.display()))?;
    tfport_ir::ensure!(outputs.iter().len() > 0, "{}: it holds no outputs", path.display());
    Ok(outputs)
}

fn first_difference(
    model: &Model,
    converted: &mut dyn Converted,
    feed: &Feed,
    tolerance: Tolerance,
) -> Result<Option<NodeDifference>> {
    let traced = converted.trace(feed)?;
    let theirs: std::collections::HashMap<_, _> = traced.iter().collect();
    let ours = model.trace(feed, &|label| theirs.contains_key(&*label.to_string()))?;
    Ok(ours.into_iter().find_map(|(label, origin, expected)| {
        // An engine may hold a tensor in another type or layout, which says nothing about its values.
        let actual = theirs
            .get(&*label.to_string())
            .filter(|t| (t.dtype(), t.shape()) == (expected.dtype(), expected.shape()))?;
        let difference = compare(actual, &expected, tolerance).difference?;
        Some(NodeDifference { node: label.node.to_string(), op: origin.op.to_string(), difference })
    }))
}

/// Labels and counts may well be the same for every example, but scores must not be.
fn inconclusive(outputs: &Outputs, is_live: &dyn Fn(&str) -> bool) -> Option<String> {
    let all_nan = |tensor: &Tensor| {
        !tensor.is_empty() && tensor.to_f64s().is_ok_and(|all| all.iter().all(|value| value.is_nan()))
    };
    if let Some((name, _)) = outputs.iter().find(|(_, tensor)| all_nan(tensor)) {
        return Some(format!("the output `{name}` is all NaN, which proves nothing"));
    }
    let never_varies = |tensor: &Tensor| {
        let examples = tensor.shape().first().copied().unwrap_or(1);
        let period = if examples > 1 { tensor.len() / examples } else { 1 };
        tensor.len() != 1
            && (period..tensor.len()).all(|at| tensor.element_bytes(at) == tensor.element_bytes(at - period))
    };
    let live: Vec<_> = outputs.iter().filter(|(name, _)| is_live(name)).collect();
    let flat_score = live.iter().find(|(_, tensor)| tensor.dtype().is_float() && never_varies(tensor));
    let all_flat = || outputs.iter().next().filter(|_| outputs.iter().all(|(_, tensor)| never_varies(tensor)));
    let (name, _) = flat_score.copied().or_else(all_flat)?;
    Some(format!("the output `{name}` never varies, which proves nothing"))
}
