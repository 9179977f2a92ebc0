use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use tfport::Error;
use tfport_staging::write_file;
use tfport_verify::{CaseResult, SuiteResult};

use crate::{Outcome, progress, terminal};

/// Runs suites of models, feeds and expected results
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tfport test tests/ranker.yaml --junit results.xml")]
pub struct Args {
    /// YAML files of cases
    #[arg(required = true, value_name = "SUITE")]
    suites: Vec<PathBuf>,
    /// Records the present outputs where the expected ones are missing or differ
    #[arg(long)]
    bless: bool,
    /// Also writes the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Prints the result as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Outcome {
        self.junit.as_deref().map(check_is_for_reports).transpose()?;
        let mut problems = Vec::new();
        let results: Vec<_> = progress::show("testing", |bar| {
            bar.set_length(self.suites.len() as u64);
            bar.wrap_iter(self.suites.iter())
                .map(|suite| {
                    tfport_verify::run_suite(suite, self.bless).unwrap_or_else(|problem| {
                        let result = SuiteResult::broken(suite, &problem);
                        problems.push(problem);
                        result
                    })
                })
                .collect()
        });
        if let Some(path) = &self.junit {
            let xml = tfport_verify::junit(&results)?;
            write_file(path, &self.suites, |file| {
                file.write_all(xml.as_bytes()).map_err(|error| Error::file(path, error))
            })?;
        }
        let cases = || results.iter().flat_map(|suite| &suite.cases);
        let failed: Vec<_> =
            cases().filter(|case| case.failure.is_some()).map(|case| format!("`{}`", case.name)).collect();
        let summary = format!("{} passed, {} failed", cases().count() - failed.len(), failed.len());
        match self.json {
            true => terminal::print_json(&results)?,
            false => terminal::print_lines(results.iter().flat_map(lines).chain([summary]))?,
        }
        problems.extend(
            (!failed.is_empty()).then(|| Error::new(format_args!("these cases failed: {}", failed.join(", ")))),
        );
        super::fail_with(Error::all(problems))
    }
}

/// After `--junit *.yaml`, the first suite would be the report. So a report only replaces XML.
fn check_is_for_reports(path: &Path) -> tfport::Result<()> {
    let mut opening = Vec::new();
    if path.is_file() {
        let read = File::open(path).and_then(|file| file.take(256).read_to_end(&mut opening));
        read.map_err(|error| Error::file(path, error))?;
    }
    let is_xml = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("xml"));
    if is_xml || opening.trim_ascii_start().first().is_none_or(|&first| first == b'<') {
        return Ok(());
    }
    Err(Error::file(path, "this is no JUnit report, so it is not written over")
        .with_help("name the report right after --junit, as in --junit results.xml"))
}

fn lines(suite: &SuiteResult) -> Vec<String> {
    let case_lines = |case: &CaseResult| {
        let verdict = if case.blessed {
            "blessed"
        } else if case.failure.is_some() {
            "FAILED"
        } else {
            "ok"
        };
        let reasons = case.failure.iter().flat_map(|failure| failure.lines()).map(|line| format!("          {line}"));
        [format!("  {verdict:7} {}", case.name)].into_iter().chain(reasons).collect::<Vec<_>>()
    };
    terminal::section(&suite.suite.to_string_lossy(), suite.cases.iter().flat_map(case_lines).collect())
}
