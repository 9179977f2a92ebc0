//! Test suites: YAML files of models, feeds, and the outputs, shapes or errors that they should give.

mod bless;
mod edit;
mod file;
mod junit;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use itertools::Itertools;
use serde::Serialize;
use tfport_ir::{Mention, bail, ensure};
use tfport_model::{Error, Model, Outputs, Result};
use tfport_tensor::Tensor;

use self::bless::Recordings;
use self::file::{Case, Loading, SuiteFile};
pub use self::junit::junit;
use crate::compare::compare;

#[derive(Debug, Serialize)]
pub struct SuiteResult {
    pub suite: PathBuf,
    pub cases: Vec<CaseResult>,
}

#[derive(Debug, Serialize)]
pub struct CaseResult {
    pub name: String,
    /// Why the case failed.
    pub failure: Option<String>,
    /// Whether its outputs were just recorded.
    pub blessed: bool,
    pub seconds: f64,
}

impl SuiteResult {
    /// The result of a suite that could not be read or written, so that a report shows it as failed.
    pub fn broken(suite: &Path, problem: &Error) -> Self {
        let name = suite.display().to_string();
        let case = CaseResult { name, failure: Some(as_printed(problem)), blessed: false, seconds: 0.0 };
        Self { suite: suite.into(), cases: vec![case] }
    }
}

/// Runs every case, each on the model as it was saved. With `bless`, a case whose outputs are missing or differ gets
/// the present ones. Fails only if the suite itself cannot be read or written.
pub fn run_suite(path: &Path, bless: bool) -> Result<SuiteResult> {
    let suite = SuiteFile::read(path)?;
    let mut models = HashMap::new();
    let mut cases = Vec::new();
    let mut recordings = Recordings::new();
    for (index, case) in suite.cases.iter().enumerate() {
        let started = Instant::now();
        let outcome = attempt(&suite, case, &mut models);
        let failure = outcome.clone().and_then(|outcome| judge(&suite, case, outcome)).err();
        if let (true, Ok(Ok(outputs)), None) = (bless && failure.is_some(), outcome, &case.error)
            && check_shapes(case, &outputs).is_ok()
        {
            recordings.insert(index, outputs);
        }
        let name = case.name.clone().unwrap_or_else(|| format!("case {}", index + 1));
        let failure = failure.map(|error| as_printed(&error));
        cases.push(CaseResult { name, failure, blessed: false, seconds: started.elapsed().as_secs_f64() });
    }
    for (index, conflict) in bless::conflicts(&suite, &recordings) {
        recordings.remove(&index);
        cases[index].failure = Some(conflict.to_string());
    }
    bless::record(path, &suite, &recordings, models.values().flatten().flat_map(Model::files))?;
    for &index in recordings.keys() {
        cases[index].failure = None;
        cases[index].blessed = true;
    }
    Ok(SuiteResult { suite: path.into(), cases })
}

/// What the model makes of the case. The outer error is the suite's own fault, and never the one that a case expects.
fn attempt(suite: &SuiteFile, case: &Case, models: &mut HashMap<Loading, Result<Model>>) -> Result<Result<Outputs>> {
    case.check_can_fail(suite.tolerance(case))?;
    let feed = case.feed(&suite.folder)?;
    let loading = case.loading.or(&suite.loading);
    let Some(path) = loading.model.as_ref().map(|model| suite.folder.join(model)) else {
        bail!("neither the case nor the suite names a `model`")
    };
    let options = loading.options(&suite.folder);
    match models.entry(loading).or_insert_with(|| Model::load_with(&path, &options)) {
        Ok(model) => Ok(model.session().run(&feed)),
        Err(error) if is_about_the_model(error, &path, case) => Ok(Err(error.clone())),
        Err(error) => Err(error.clone()),
    }
}

/// Suites are run by the command line, so they expect and report errors in its words.
fn as_printed(error: &Error) -> String {
    error.clone().worded(Mention::as_flag).to_string()
}

/// A model that is not there shows nothing about the model, and nor does a word in its path.
fn is_about_the_model(error: &Error, path: &Path, case: &Case) -> bool {
    let is_there = path.is_file()
        || path.read_dir().is_ok_and(|mut entries| entries.next().is_some())
        || path.with_added_extension("index").exists();
    let whole = as_printed(error);
    let without_path = whole.replace(&*path.to_string_lossy(), "");
    let is_only_in_path =
        |text: &String| whole.contains(text) && !without_path.contains(text) && error.node().is_none();
    is_there && !case.error.as_ref().is_some_and(is_only_in_path)
}

fn judge(suite: &SuiteFile, case: &Case, outcome: Result<Outputs>) -> Result<()> {
    let outputs = match (outcome, &case.error) {
        (Ok(outputs), None) => outputs,
        (Err(error), Some(text)) if as_printed(&error).contains(text) => return Ok(()),
        (Err(error), Some(text)) => return Err(error.context(format_args!("expected an error with {text:?}, but got"))),
        (Err(error), None) => return Err(error),
        (Ok(_), Some(text)) => bail!("expected an error with {text:?}, but the model ran"),
    };
    check_shapes(case, &outputs)?;
    let Some(expected) = case.expected(&suite.folder)?.filter(|expected| expected.names().next().is_some()) else {
        let nothing = || {
            Error::new("the case expects nothing")
                .with_help("give it `expect`, `shapes` or `error`, or run with --bless")
        };
        return if case.shapes.is_empty() { Err(nothing()) } else { Ok(()) };
    };
    let mut differences = Vec::new();
    for name in expected.names() {
        let actual = outputs.get(name)?;
        let mut wanted = expected
            .tensor(name, actual.dtype())
            .map_err(|error| error.context(format_args!("the expected `{name}`")))?;
        // Nested lists cannot spell the sizes that follow a zero.
        if wanted.is_empty() && actual.shape().starts_with(wanted.shape()) {
            wanted = wanted.reshape(actual.shape())?;
        }
        check_atol(&wanted, suite.tolerance(case).atol)?;
        differences
            .extend(compare(actual, &wanted, suite.tolerance(case)).difference.map(|how| format!("`{name}` {how}")));
    }
    ensure!(differences.is_empty(), "{}", differences.join("; "));
    Ok(())
}

/// `1e3` for `1e-3` would let anything pass.
fn check_atol(expected: &Tensor, atol: f64) -> Result<()> {
    const FAR_LARGER: f64 = 100.0;
    let sizes = expected.to_f64s().unwrap_or_default().into_iter().map(f64::abs).filter(|size| size.is_finite());
    let is_too_wide = expected.dtype().is_float() && atol >= FAR_LARGER * sizes.fold(1.0, f64::max);
    ensure!(!is_too_wide, "`atol` is {atol}, far more than any expected value, so the case cannot fail");
    Ok(())
}

fn check_shapes(case: &Case, outputs: &Outputs) -> Result<()> {
    for (name, sizes) in &case.shapes {
        let actual = outputs.get(name)?.shape();
        let fits = actual.len() == sizes.len() && actual.iter().zip(sizes).all(|(&size, wanted)| wanted.admits(size));
        ensure!(fits, "`{name}` has the shape {actual:?}, but should have [{}]", sizes.iter().join(", "));
    }
    Ok(())
}
