//! Runs a converted model in its real engine, beside tfport's runtime or TensorFlow's recorded outputs.

use std::path::{Path, PathBuf};

use serde::Serialize;
use tfport_convert::{Manifest, Target};
use tfport_ir::bail;
use tfport_model::{Error, Feed, Model, Outputs, Result};

use crate::compare::{Comparison, Tolerance, compare};
use crate::evidence;
use crate::onnx_model::OnnxModel;
use crate::triton_model::TritonModel;
use crate::vespa::VespaModel;

/// The examples in each made-up feed.
const SAMPLE_BATCH: usize = 32;
/// How much more rounding may change an answer where the inputs are far larger than usual.
const LARGE_INPUT_ROUNDING: f64 = 100.0;

/// A converted model that an engine has loaded.
pub(crate) trait Converted {
    /// The engine, and where it came from.
    fn engine(&self) -> String;
    /// Whichever of `outputs` the converted model has, under those names.
    fn run(&mut self, feed: &Feed, outputs: &[&str]) -> Result<Outputs>;
    /// The answers to several feeds. `None` is for a feed that tfport refuses to pass on, since the engine cannot hold it.
    fn run_each(&mut self, feeds: &[Feed], outputs: &[&str]) -> Result<Vec<Option<Result<Outputs>>>> {
        Ok(feeds.iter().map(|feed| Some(self.run(feed, outputs))).collect())
    }
    /// Its inner tensors that stand for one of the original's, by that tensor's name.
    fn trace(&mut self, feed: &Feed) -> Result<Outputs>;
}

#[derive(Debug, Clone)]
pub struct Settings {
    pub tolerance: Tolerance,
    /// The reference, if it is not tfport's runtime.
    pub expected: Option<PathBuf>,
    pub onnxruntime: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { tolerance: Tolerance::stated(None, None), expected: None, onnxruntime: None }
    }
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
    /// The kinds of edge values that were tried. If an output differs, it does so on the last of them.
    pub edges: Vec<&'static str>,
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

impl OutputCheck {
    pub fn differs(&self) -> bool {
        self.comparison.difference.is_some()
    }
}

impl Verification {
    /// What failed, as an error that names the node.
    pub fn failure(&self) -> Option<Error> {
        let mut differing =
            self.outputs.iter().filter_map(|output| Some((&output.name, output.comparison.difference.as_ref()?)));
        let Some((name, difference)) = differing.next() else {
            return self.inconclusive.as_ref().map(|why| {
                Error::new(why).with_help("give a feed of real examples with --feed, or a tighter --rtol and --atol")
            });
        };
        let error = Error::new(format_args!("the output `{name}` {difference}"));
        let error = self.edges.last().into_iter().fold(error, |error, edge| error.context(format_args!("on {edge}")));
        Some(match &self.first_difference {
            Some(first) => error
                .at(&tfport_ir::Origin::new(first.node.as_str(), first.op.as_str()))
                .with_help(format_args!("this is the first node that differs: its result {}", first.difference)),
            None => error,
        })
    }
}

/// `converted` is a manifest, or any ONNX file.
pub fn verify(model: &Model, converted: &Path, feed: &Feed, settings: &Settings) -> Result<Verification> {
    verify_on(model, &mut *open(model, converted, settings)?, feed, settings)
}

/// As [`verify`], on made-up feeds: an ordinary one, and then one for each kind of edge value that the model takes.
pub fn verify_on_samples(model: &Model, converted: &Path, settings: &Settings) -> Result<Verification> {
    let mut converted = open(model, converted, settings)?;
    let mut report = verify_on(
        model,
        &mut *converted,
        &Feed::from(&tfport_analyse::ordinary_sample(model, SAMPLE_BATCH)?),
        settings,
    )?;
    if report.outputs.iter().any(OutputCheck::differs) {
        return Ok(report);
    }
    let samples = tfport_analyse::edge_samples(model, SAMPLE_BATCH)?;
    let feeds: Vec<_> = samples.iter().map(|sample| Feed::from(&sample.inputs)).collect();
    let answers = converted.run_each(&feeds, &model.output_names())?;
    for (sample, feed, theirs) in itertools::izip!(&samples, &feeds, answers) {
        let Some(theirs) = theirs else { continue };
        let failed = format!("on {}, which the original takes, the converted model fails", sample.holds);
        let theirs = theirs.map_err(|error| error.context(failed))?;
        let tolerance = settings.tolerance.magnified(if sample.is_large { LARGE_INPUT_ROUNDING } else { 1.0 });
        let ours = model.session().run(feed)?;
        let outputs = check_outputs(&theirs, &ours, tolerance)?;
        if report.edges.last() != Some(&sample.holds) {
            report.edges.push(sample.holds);
        }
        let is_evidence = || {
            ours.iter().any(|(_, answer)| answer.len() > 1)
                && evidence::lacking(model, feed, &ours, settings.tolerance).is_none()
        };
        report.inconclusive = report.inconclusive.filter(|_| !is_evidence());
        if outputs.iter().any(OutputCheck::differs) {
            let first_difference = first_difference(model, &mut *converted, feed, tolerance)?;
            return Ok(Verification { outputs, first_difference, ..report });
        }
    }
    Ok(report)
}

fn verify_on(model: &Model, converted: &mut dyn Converted, feed: &Feed, settings: &Settings) -> Result<Verification> {
    let names = model.output_names();
    let ours = model.session().run(feed).map_err(|rejection| match converted.run(feed, &names) {
        Ok(_) => rejection.context("the converted model answers a feed that the original rejects"),
        Err(_) => rejection.context("both models reject the feed, so there are no answers to compare"),
    })?;
    let theirs = converted.run(feed, &names)?;
    let reference = match &settings.expected {
        Some(path) => recorded(path, &ours)?,
        None => ours.clone(),
    };
    let mut outputs = check_outputs(&theirs, &reference, settings.tolerance)?;
    // What the file leaves out must not go unchecked.
    let unrecorded = ours.to_vec().into_iter().filter(|(name, _)| reference.get(name).is_err());
    outputs.extend(check_outputs(
        &theirs,
        &unrecorded.filter(|(name, _)| theirs.get(name).is_ok()).collect(),
        settings.tolerance,
    )?);
    let differs = outputs.iter().any(OutputCheck::differs);
    Ok(Verification {
        engine: converted.engine(),
        reference: settings.expected.as_ref().map_or("tfport's runtime".into(), |path| path.display().to_string()),
        tolerance: settings.tolerance,
        outputs,
        first_difference: if differs { first_difference(model, converted, feed, settings.tolerance)? } else { None },
        inconclusive: evidence::lacking(model, feed, &reference, settings.tolerance),
        edges: Vec::new(),
    })
}

fn check_outputs(theirs: &Outputs, reference: &Outputs, tolerance: Tolerance) -> Result<Vec<OutputCheck>> {
    let check = |(name, expected)| {
        let actual = theirs.get(name).map_err(|error| {
            error
                .context("the converted model")
                .with_help("give the --signature and --outputs that it was converted with")
        })?;
        Ok(OutputCheck { name: name.into(), comparison: compare(actual, expected, tolerance) })
    };
    reference.iter().map(check).collect()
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
    match (manifest.document().target, &manifest.document().model) {
        (Target::Onnx, Some(file)) => {
            Ok(Box::new(OnnxModel::open(model, &manifest.file(file)?, Some(manifest), library)?))
        }
        (Target::Triton, _) => Ok(Box::new(TritonModel::open(manifest, library)?)),
        (Target::Vespa, _) => Ok(Box::new(VespaModel::open(path)?.or_original(model))),
        _ => bail!("{}: the manifest names no model that can be run", path.display()),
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
    let ours = tfport_analyse::trace(model, feed, &|label| theirs.contains_key(&*label.to_string()))?;
    Ok(ours.into_iter().find_map(|(label, origin, expected)| {
        // An engine may hold a tensor in another type or layout, which says nothing about its values.
        let actual = theirs
            .get(&*label.to_string())
            .filter(|t| (t.dtype(), t.shape()) == (expected.dtype(), expected.shape()))?;
        let difference = compare(actual, &expected, tolerance).difference?;
        Some(NodeDifference { node: label.node.to_string(), op: origin.op.to_string(), difference })
    }))
}
