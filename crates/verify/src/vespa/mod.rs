//! Runs a package in Vespa's own Java code: its config model, its evaluator and its document parser.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tempfile::TempDir;
use tfport_convert::manifest::Entry;
use tfport_convert::{Manifest, is_collection};
use tfport_ir::{bail, ensure};
use tfport_model::{Error, Feed, Outputs, Result, Size};
use tfport_tensor::{DType, Tensor};

use crate::conversion::Converted;

/// Inherits the converted profile, and takes as query inputs what only Vespa's C++ can compute.
const HEIR: &str = "tfport_verify";

/// One example: from feature to tensor literal.
pub type Example = BTreeMap<String, String>;

fn ask<T: DeserializeOwned>(request: &serde_json::Value) -> Result<T> {
    #[derive(Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Answer<T> {
        Results(T),
        Error(Vec<String>),
    }
    let scratch = TempDir::with_prefix("tfport").map_err(Error::new)?;
    let files = ["Driver.java", "request.json", "answer.json"].map(|name| scratch.path().join(name));
    write(&files[0], include_str!("Driver.java"))?;
    write(&files[1], &request.to_string())?;
    let mut java = Command::new("java");
    java.args(["-Xss16m", "-XX:TieredStopAtLevel=1", "-cp"]).arg(class_path()?).args(&files).stdin(Stdio::null());
    let ended = java.output().map_err(|error| {
        Error::new(format_args!("cannot start java: {error}")).with_help("install a JDK, 17 or later")
    })?;
    let Ok(answer) = fs::read(&files[2]) else {
        let messages = String::from_utf8_lossy(&ended.stderr).lines().take(3).join(" ");
        return Err(Error::new(format_args!("Java failed: {messages}")).with_help("check the jars in VESPA_CLASSPATH"));
    };
    match serde_json::from_slice(&answer).map_err(Error::new)? {
        Answer::Results(results) => Ok(results),
        Answer::Error(causes) => bail!("Vespa: {}", causes.join("; ")),
    }
}

fn class_path() -> Result<OsString> {
    std::env::var_os("VESPA_CLASSPATH").filter(|path| !path.is_empty()).ok_or_else(|| {
        Error::new("Vespa's jars are needed, and VESPA_CLASSPATH is not set")
            .with_help("in tfport's source tree, with Maven: export VESPA_CLASSPATH=$(cargo xtask vespa-classpath)")
    })
}

fn write(path: &Path, text: &str) -> Result<()> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
    written.map_err(|error| Error::file(path, error))
}

/// Validates a whole package as a config server does, and parses JSON Lines of updates against its schemas.
/// Gives the fields that each update assigns.
pub fn deploy(package: &Path, updates: &str) -> Result<Vec<BTreeMap<String, String>>> {
    let updates: Vec<serde_json::Value> =
        updates.lines().map(serde_json::from_str).try_collect().map_err(Error::new)?;
    ask(&json!({"package": package, "updates": updates}))
}

/// Functions of one profile, and the examples to evaluate them on.
#[derive(Serialize)]
pub struct Job {
    pub profile: String,
    pub functions: Vec<String>,
    pub examples: Vec<Example>,
}

/// A function's cells for each example.
pub type Values = Vec<Vec<Cell>>;

/// For each job, the values of each of its functions.
pub fn evaluate(package: &Path, jobs: &[Job]) -> Result<Vec<Vec<Values>>> {
    ask(&json!({"package": package, "jobs": jobs}))
}

/// A converted profile, in a package of its own, so that nothing else in the user's has to load.
/// Vespa names the application after its folder, whose name therefore has no dot.
pub struct VespaModel {
    manifest: Manifest,
    package: TempDir,
}

#[derive(Deserialize)]
pub struct Cell {
    /// By sorted dimension.
    address: Vec<usize>,
    value: String,
}

impl VespaModel {
    /// `path` is that of the manifest, inside its package.
    pub fn open(path: &Path) -> Result<Self> {
        class_path()?;
        let (manifest, package) = (Manifest::read(path)?, TempDir::with_prefix("tfport").map_err(Error::new)?);
        let document = manifest.document();
        let is_name = |name: &&String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let Some((name, schema)) =
            document.profile.as_ref().filter(is_name).zip(document.schema.as_ref().filter(is_name))
        else {
            return Err(Error::file(path, "the manifest names no profile"));
        };
        let home = std::path::absolute(path).map_err(Error::new)?.with_file_name("");
        let (own, profile) = (package.path(), PathBuf::from(format!("schemas/{schema}/{name}.profile")));
        let source = home.join("../..").join(&profile);
        write(&own.join(&profile), &fs::read_to_string(&source).map_err(|error| Error::file(&source, error))?)?;
        write(&own.join(format!("schemas/{schema}/{HEIR}.profile")), &heir(name, document.inputs.iter()))?;
        let fields = document.inputs.values().filter_map(|entry| entry.vespa.field.as_ref()).unique();
        let fields =
            fields.map(|(field, ty)| format!("field {field} type {ty} {{\nindexing: attribute\n}}\n")).join("");
        write(
            &own.join(format!("schemas/{schema}.sd")),
            &format!("schema {schema} {{\ndocument {schema} {{\n{fields}}}\n}}\n"),
        )?;
        share_files(&home, &own.join("tfport").join(name)).map_err(|error| Error::file(&home, error))?;
        Ok(Self { manifest, package })
    }

    /// See [`Manifest::or_original`].
    #[must_use]
    pub fn or_original(self, model: &tfport_model::Model) -> Self {
        Self { manifest: self.manifest.or_original(model), ..self }
    }

    /// The features for each example of a feed for the original.
    pub fn examples(&self, feed: &Feed) -> Result<Vec<Example>> {
        Ok(self.manifest.encode_examples(feed)?.into_iter().map(Example::from_iter).collect())
    }

    /// Every output, for the examples as one batch.
    pub fn outputs(&self, examples: &[Example]) -> Result<Outputs> {
        self.joined(self.evaluate_outputs(examples)?)
    }

    fn evaluate_outputs(&self, examples: &[Example]) -> Result<Vec<Values>> {
        let outputs = self.manifest.document().outputs.values();
        self.evaluate(outputs.filter_map(|entry| entry.vespa.function.as_deref()), examples)
    }

    fn joined(&self, results: Vec<Values>) -> Result<Outputs> {
        let outputs = &self.manifest.document().outputs;
        let tensors = outputs.iter().zip(results).map(|((key, entry), values)| {
            // The examples follow each other on the first axis whose size is neither fixed nor common to them all.
            let grows = |size: &Size| !matches!(size, Size::Fixed(_)) && !self.is_shared(size);
            let along = entry.shape.as_ref().map_or(Some(0), |sizes| sizes.iter().position(grows));
            let tensor = assemble(&values, entry.vespa.dimensions.as_deref().unwrap_or_default(), along, entry.dtype);
            Ok((key.clone(), tensor.map_err(|error| error.context(format_args!("output `{key}`")))?))
        });
        tensors.collect()
    }

    /// Whether this is a size only of inputs that are the same for all examples.
    fn is_shared(&self, size: &Size) -> bool {
        let inputs = self.manifest.document().source.inputs.values();
        let having = inputs.filter(|entry| entry.shape.iter().flatten().contains(size)).collect_vec();
        matches!(size, Size::Named(_)) && !having.is_empty() && having.iter().all(|entry| entry.vespa.rows.is_none())
    }

    fn evaluate<'a>(&self, functions: impl Iterator<Item = &'a str>, examples: &[Example]) -> Result<Vec<Values>> {
        let inputs = &self.manifest.document().inputs;
        let renamed = |(feature, literal): (&String, &String)| {
            (
                inputs.get(feature).and_then(|entry| stand_in(feature, entry)).unwrap_or_else(|| feature.clone()),
                literal.clone(),
            )
        };
        let examples = examples.iter().map(|example| example.iter().map(renamed).collect()).collect();
        let job = Job { profile: HEIR.into(), functions: functions.map(Into::into).collect(), examples };
        Ok(evaluate(self.package.path(), &[job])?.into_iter().flatten().collect())
    }
}

fn share_files(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in from.read_dir()? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        if path.is_file() {
            fs::hard_link(&path, to.join(&name)).or_else(|_| fs::copy(&path, to.join(&name)).map(drop))?;
        }
    }
    Ok(())
}

/// The query input that takes the place of a feature, unless Java can be given that as it is.
fn stand_in(feature: &str, entry: &Entry) -> Option<String> {
    let is_label = entry.vespa.encoding.as_ref()?.labels.is_some();
    let is_direct = feature.starts_with("query(")
        || entry
            .vespa
            .field
            .as_ref()
            .is_some_and(|(_, ty)| !is_label && !is_collection(ty) || ty.starts_with("tensor"));
    entry.vespa.function.as_ref().filter(|_| !is_direct).map(|function| format!("query({function})"))
}

fn heir<'a>(profile: &str, inputs: impl Iterator<Item = (&'a String, &'a Entry)>) -> String {
    let replaced = inputs.filter_map(|(feature, entry)| {
        Some((stand_in(feature, entry)?, entry.vespa.function.as_ref()?, &entry.vespa.encoding.as_ref()?.vespa_type))
    });
    let (inputs, functions): (String, String) = replaced
        .map(|(query, function, ty)| {
            (format!("{query} {ty}\n"), format!("function {function}() {{\nexpression: {query}\n}}\n"))
        })
        .unzip();
    format!("rank-profile {HEIR} inherits {profile} {{\ninputs {{\n{inputs}}}\n{functions}}}\n")
}

/// The examples' cells in TensorFlow's layout, end to end `along` an axis. With none, the first stands for all.
pub fn assemble(
    examples: &[Vec<Cell>],
    dimensions: &[Option<String>],
    along: Option<usize>,
    dtype: DType,
) -> Result<Tensor> {
    let sorted = dimensions.iter().flatten().sorted().collect_vec();
    let index = |cell: &Cell, axis: usize| {
        sorted
            .iter()
            .position(|name| Some(*name) == dimensions[axis].as_ref())
            .and_then(|at| cell.address.get(at).copied())
            .unwrap_or(0)
    };
    let length = |cells: &[Cell], axis: usize| cells.iter().map(|cell| index(cell, axis) + 1).max().unwrap_or(0);
    let (mut placed, mut shape) = (BTreeMap::new(), vec![0; dimensions.len()]);
    for cells in examples.iter().take(if along.is_some() { usize::MAX } else { 1 }) {
        let starts = (0..shape.len()).map(|axis| if Some(axis) == along { shape[axis] } else { 0 }).collect_vec();
        for cell in cells {
            let address = starts.iter().enumerate().map(|(axis, start)| start + index(cell, axis)).collect_vec();
            placed.insert(address, cell.value.parse::<f64>().map_err(Error::new)?);
        }
        (0..shape.len()).for_each(|axis| shape[axis] = shape[axis].max(starts[axis] + length(cells, axis)));
    }
    let values = placed.into_values().collect_vec();
    let tensor = Tensor::from_f64s(dtype, &shape, &values)?;
    ensure!(dtype.is_float() || tensor.to_f64s()? == values, "Vespa gives numbers that are not {dtype}");
    Ok(tensor)
}

impl Converted for VespaModel {
    fn engine(&self) -> String {
        "Vespa's Java evaluator, from VESPA_CLASSPATH".into()
    }

    fn narrow_cells(&self) -> Option<String> {
        self.manifest.document().vespa.cells.clone()
    }

    fn run(&mut self, feed: &Feed, _: &[&str]) -> Result<Outputs> {
        self.outputs(&self.examples(feed)?)
    }

    /// Starts Java only once.
    fn run_each(&mut self, feeds: &[Feed], _: &[&str]) -> Result<Vec<Option<Result<Outputs>>>> {
        let batches = feeds.iter().map(|feed| self.examples(feed).ok()).collect_vec();
        let mut results = self.evaluate_outputs(&batches.iter().flatten().flatten().cloned().collect_vec())?;
        let mut next = |count: usize| results.iter_mut().map(|values| values.drain(..count).collect()).collect();
        Ok(batches.iter().map(|batch| Some(self.joined(next(batch.as_ref()?.len())))).collect())
    }

    fn trace(&mut self, feed: &Feed) -> Result<Outputs> {
        let functions = &self.manifest.document().functions;
        let results =
            self.evaluate(functions.values().map(|(function, _)| function.as_str()), &self.examples(feed)?)?;
        let tensors = functions.iter().zip(results).map(|((label, (_, dimensions)), values)| {
            Ok((label.clone(), assemble(&values, dimensions, dimensions.first().map(|_| 0), DType::F32)?))
        });
        tensors.collect()
    }
}
