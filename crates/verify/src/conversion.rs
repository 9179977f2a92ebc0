//! Runs a converted model in its real engine, beside tfport's runtime or TensorFlow's recorded outputs.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;
use tfport_convert::{Manifest, Target};
use tfport_ir::bail;
use tfport_logs::{Cuts, Portion, Progress, Stream, Threads, Traffic, Wants};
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
    /// The type that some weights were rounded to, if they were.
    fn narrow_cells(&self) -> Option<String> {
        None
    }
    /// What the answers are held to, given what the user asked for.
    fn tolerance(&self, asked: Tolerance) -> Tolerance {
        if self.narrow_cells().is_some() { asked.for_bfloat16() } else { asked }
    }
    /// Whichever of `outputs` the converted model has, under those names.
    fn run(&mut self, feed: &Feed, outputs: &[&str]) -> Result<Outputs>;
    /// The answers to several feeds. `None` is for a feed that tfport refuses to pass on, since the engine cannot hold it.
    fn run_each(&mut self, feeds: &[Feed], outputs: &[&str]) -> Result<Vec<Option<Result<Outputs>>>> {
        Ok(feeds.iter().map(|feed| Some(self.run(feed, outputs))).collect())
    }
    /// As [`Converted::run_each`], where a refusal is an error.
    fn run_all(&mut self, feeds: &[Feed], outputs: &[&str]) -> Result<Vec<Outputs>> {
        let answers = self.run_each(feeds, outputs)?.into_iter().zip(feeds);
        answers.map(|(answer, feed)| answer.unwrap_or_else(|| self.run(feed, outputs))).collect()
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
    /// How many rows of a log were compared. The first portion that differs is the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    /// Where that portion is in the log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    pub reference: String,
    pub tolerance: Tolerance,
    /// The type that some weights were rounded to. The outputs' errors are then what that costs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cells: Option<String>,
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
    fn differs(&self) -> bool {
        self.outputs.iter().any(OutputCheck::differs)
    }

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
        let error = self.place.iter().fold(error, |error, place| error.context(place.as_str()));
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
    verify_on(model, &mut *open(Some(model), converted, settings.onnxruntime.as_deref())?, feed, settings)
}

/// As [`verify`], on a feed or on a log of any length. `pads` says by column what to pad its lists with.
pub fn verify_traffic(
    model: &Model,
    converted: &Path,
    traffic: Traffic,
    pads: &[(String, String)],
    settings: &Settings,
    progress: &dyn Progress,
) -> Result<Verification> {
    if let Traffic::Feed(feed) = &traffic {
        return verify(model, converted, feed, settings);
    }
    let mut converted = open(Some(model), converted, settings.onnxruntime.as_deref())?;
    let mut wants = Wants::of_model(model);
    if settings.expected.is_some() {
        wants.cuts = Cuts::Nowhere(Error::new("the expected outputs are one batch"));
    }
    let stream = Stream { wants: vec![&wants], extra: Vec::new(), pads, progress };
    let session = |threads| if threads == Threads::One { model.session_on_one_thread() } else { model.session() };
    let answer = |session: &mut tfport_model::Session, portion: Portion| {
        let ours: Vec<_> = portion.groups[0].iter().map(|group| session.run(&group.feed)).try_collect()?;
        Ok((portion, ours))
    };
    let mut report = None;
    let streamed = stream.run(traffic, session, answer, |(portion, ours)| {
        let checked = check_portion(model, &mut *converted, &portion, &ours, settings, &mut report);
        checked.map_err(|error| portion.place.iter().fold(error, |error, place| error.context(place.as_str())))?;
        // The report has the rest to say.
        report.as_ref().filter(|report| report.differs()).map_or(Ok(()), |_| Err(Error::new("an output differs")))
    });
    match report {
        Some(report) if streamed.is_ok() || report.differs() => Ok(report),
        _ => Err(streamed.expect_err("there is at least one portion")),
    }
}

fn check_portion(
    model: &Model,
    converted: &mut dyn Converted,
    portion: &Portion,
    ours: &[Outputs],
    settings: &Settings,
    report: &mut Option<Verification>,
) -> Result<()> {
    let feeds = portion.groups[0].iter().map(|group| group.feed.clone()).collect_vec();
    let theirs = converted.run_all(&feeds, &model.output_names())?;
    let rows = report.as_ref().and_then(|report| report.rows).unwrap_or(0) + portion.rows.unwrap_or(0) as u64;
    for (feed, ours, theirs) in itertools::izip!(&feeds, ours, &theirs) {
        let mut next = judge(model, converted, feed, ours, theirs, settings)?;
        next.rows = Some(rows);
        if next.differs() {
            *report = Some(Verification { place: portion.place.clone(), ..next });
            break;
        }
        if let Some(earlier) = report {
            next.inconclusive = next.inconclusive.and(earlier.inconclusive.take());
            for (output, earlier) in next.outputs.iter_mut().zip(&earlier.outputs) {
                output.comparison.worst_error = output.comparison.worst_error.max(earlier.comparison.worst_error);
            }
        }
        *report = Some(next);
    }
    // Rows that ran one at a time may differ from each other.
    if let Some(report) = report.as_mut().filter(|report| report.inconclusive.is_some() && ours.len() > 1) {
        let joined = |(name, _): (&str, _)| {
            let parts: Vec<_> = ours.iter().map(|outputs| outputs.get(name).cloned()).try_collect().ok()?;
            Some((name.to_owned(), tfport_tensor::Tensor::concat_rows(&parts).ok()?))
        };
        if let Some(all) = ours[0].iter().map(joined).collect::<Option<Outputs>>() {
            report.inconclusive = evidence::lacking(model, &feeds[0], &all, settings.tolerance);
        }
    }
    Ok(())
}

/// As [`verify`], on made-up feeds: an ordinary one, and then one for each kind of edge value that the model takes.
pub fn verify_on_samples(model: &Model, converted: &Path, settings: &Settings) -> Result<Verification> {
    let mut converted = open(Some(model), converted, settings.onnxruntime.as_deref())?;
    let mut report = verify_on(
        model,
        &mut *converted,
        &Feed::from(&tfport_analyse::ordinary_sample(model, SAMPLE_BATCH)?),
        settings,
    )?;
    if report.differs() {
        return Ok(report);
    }
    let samples = tfport_analyse::edge_samples(model, SAMPLE_BATCH)?;
    let feeds: Vec<_> = samples.iter().map(|sample| Feed::from(&sample.inputs)).collect();
    let answers = converted.run_each(&feeds, &model.output_names())?;
    for (sample, feed, theirs) in itertools::izip!(&samples, &feeds, answers) {
        let Some(theirs) = theirs else { continue };
        let failed = format!("on {}, which the original takes, the converted model fails", sample.holds);
        let theirs = theirs.map_err(|error| error.context(failed))?;
        let tolerance = report.tolerance.magnified(if sample.is_large { LARGE_INPUT_ROUNDING } else { 1.0 });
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
    judge(model, converted, feed, &ours, &theirs, settings)
}

fn judge(
    model: &Model,
    converted: &mut dyn Converted,
    feed: &Feed,
    ours: &Outputs,
    theirs: &Outputs,
    settings: &Settings,
) -> Result<Verification> {
    let reference = match &settings.expected {
        Some(path) => recorded(path, ours)?,
        None => ours.clone(),
    };
    let tolerance = converted.tolerance(settings.tolerance);
    let mut outputs = check_outputs(theirs, &reference, tolerance)?;
    // What the file leaves out must not go unchecked.
    let unrecorded = ours.to_vec().into_iter().filter(|(name, _)| reference.get(name).is_err());
    outputs.extend(check_outputs(
        theirs,
        &unrecorded.filter(|(name, _)| theirs.get(name).is_ok()).collect(),
        tolerance,
    )?);
    let differs = outputs.iter().any(OutputCheck::differs);
    Ok(Verification {
        engine: converted.engine(),
        rows: None,
        place: None,
        reference: settings.expected.as_ref().map_or("tfport's runtime".into(), |path| path.display().to_string()),
        tolerance,
        cells: converted.narrow_cells(),
        outputs,
        first_difference: if differs { first_difference(model, converted, feed, tolerance)? } else { None },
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

/// The manifest at `path`, or the one beside an ONNX file, without which a file that was cut cannot be fed.
pub(crate) fn manifest_of(path: &Path) -> Result<Option<Manifest>> {
    if path.is_dir() {
        return Err(Error::file(path, "this is a folder, and neither a manifest nor an ONNX file")
            .with_help("give the conversion's manifest; in a Vespa package that is tfport/NAME/manifest.json"));
    }
    if tfport_files::has_extension(path, "json") {
        return Manifest::read(path).map(Some);
    }
    let describes_it =
        |manifest: &Manifest| manifest.document().model.as_deref().map(AsRef::as_ref) == path.file_name();
    Ok(Manifest::read(path.with_extension("manifest.json")).ok().filter(describes_it))
}

pub(crate) fn open(original: Option<&Model>, path: &Path, library: Option<&Path>) -> Result<Box<dyn Converted>> {
    let Some(manifest) = manifest_of(path)? else {
        return Ok(Box::new(OnnxModel::open(original, path, None, library)?));
    };
    match (manifest.document().target, &manifest.document().model) {
        (Target::Onnx, Some(file)) => {
            Ok(Box::new(OnnxModel::open(original, &manifest.file(file)?, Some(manifest), library)?))
        }
        (Target::Triton, _) => Ok(Box::new(TritonModel::open(manifest, library)?)),
        (Target::Vespa, _) => Ok(Box::new(original.into_iter().fold(VespaModel::open(path)?, VespaModel::or_original))),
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
