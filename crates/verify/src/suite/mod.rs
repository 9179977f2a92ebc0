//! Test suites: YAML files of models, feeds, and the outputs, shapes or errors that they should give.

mod bless;
mod file;
mod junit;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use itertools::Itertools;
use serde::Serialize;
use tfport::{Error, Model, Outputs, Result};
use tfport_ir::{bail, ensure};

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

/// Runs every case, each on the model as it was saved. With `bless`, a case whose outputs are missing or differ gets
/// the present ones. Fails only if the suite itself cannot be read or written.
pub fn run_suite(path: &Path, bless: bool) -> Result<SuiteResult> {
    let suite = SuiteFile::read(path)?;
    let (mut models, mut cases, mut recordings) = (HashMap::new(), Vec::new(), Vec::new());
    for (index, case) in suite.cases.iter().enumerate() {
        let started = Instant::now();
        let loading = case.loading.or(&suite.loading);
        let model = models.entry(loading.clone()).or_insert_with(|| load(&suite, &loading)).clone();
        // A feed file that is missing is the suite's fault, and never the error that a case expects.
        let outcome = case.feed(&suite.folder).map(|feed| model.and_then(|model| model.session().run(&feed)));
        let mut failure = outcome.clone().and_then(|outcome| judge(&suite, case, outcome)).err();
        let mut blessed = false;
        if let (true, Ok(Ok(outputs)), None) = (bless && failure.is_some(), outcome, &case.error)
            && check_shapes(case, &outputs).is_ok()
        {
            recordings.push((index, outputs));
            (failure, blessed) = (None, true);
        }
        let name = case.name.clone().unwrap_or_else(|| format!("case {}", index + 1));
        let failure = failure.map(|error| error.to_string());
        cases.push(CaseResult { name, failure, blessed, seconds: started.elapsed().as_secs_f64() });
    }
    bless::record(path, &suite, &recordings)?;
    Ok(SuiteResult { suite: path.into(), cases })
}

fn load(suite: &SuiteFile, loading: &Loading) -> Result<Model> {
    let Some(model) = &loading.model else { bail!("neither the case nor the suite names a `model`") };
    Model::load_with(suite.folder.join(model), &loading.options(&suite.folder))
}

fn judge(suite: &SuiteFile, case: &Case, outcome: Result<Outputs>) -> Result<()> {
    let outputs = match (outcome, &case.error) {
        (Ok(outputs), None) => outputs,
        (Err(error), Some(text)) if error.to_string().contains(text) => return Ok(()),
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
        differences
            .extend(compare(actual, &wanted, suite.tolerance(case)).difference.map(|how| format!("`{name}` {how}")));
    }
    ensure!(differences.is_empty(), "{}", differences.join("; "));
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
