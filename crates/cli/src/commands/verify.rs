use std::path::PathBuf;

use tfport::{Manifest, Model};
use tfport_logs::Traffic;
use tfport_verify::{Settings, Tolerance, Verification};

use crate::model_args::{FeedFiles, ModelFlags};
use crate::{Outcome, progress, terminal};

/// Runs a converted model in its real engine, and compares the answers
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tfport verify ranker/ ranker.onnx
  tfport verify ranker/ app/tfport/ranker/manifest.json --feed request.json --expect scores.npz

Vespa's evaluator needs Java, and its jars in VESPA_CLASSPATH.")]
pub struct Args {
    /// The original model
    model: PathBuf,
    /// A manifest, or any ONNX file
    converted: PathBuf,
    #[command(flatten)]
    feed: FeedFiles,
    /// TensorFlow's recorded outputs for the feed [default: compare with tfport's runtime]
    #[arg(long, value_name = "FILE", requires = "feed")]
    expect: Option<PathBuf>,
    /// The relative tolerance for floats
    #[arg(long, default_value_t = Tolerance::default().rtol, value_parser = super::not_negative)]
    rtol: f64,
    /// The absolute tolerance for floats [default: 1e-5, and less in a column of small numbers]
    #[arg(long, value_parser = super::not_negative)]
    atol: Option<f64>,
    /// onnxruntime's library [default: ORT_DYLIB_PATH, or the active Python environment's]
    #[arg(long, value_name = "FILE")]
    onnxruntime: Option<PathBuf>,
    #[command(flatten)]
    flags: ModelFlags,
}

impl Args {
    pub fn run(self) -> Outcome {
        let traffic = self.feed.open_if_given()?;
        let is_manifest = self.converted.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        let manifest = is_manifest.then(|| Manifest::read(&self.converted)).transpose()?;
        let model = match manifest.filter(Manifest::takes_examples) {
            Some(manifest) => {
                let options = manifest.as_converted(self.flags.options());
                progress::show("loading", |_| Model::load_with(&self.model, &options))?
            }
            None => self.flags.load_for(&self.model, traffic.as_ref().and_then(Traffic::signature_name))?,
        };
        let tolerance = Tolerance::stated(Some(self.rtol), self.atol);
        let settings = Settings { tolerance, expected: self.expect, onnxruntime: self.onnxruntime };
        let report = progress::show_rows("verifying", |progress| match traffic {
            Some(traffic) => {
                tfport_verify::verify_traffic(&model, &self.converted, traffic, &self.feed.pad, &settings, progress)
            }
            None => tfport_verify::verify_on_samples(&model, &self.converted, &settings),
        })?;
        if self.flags.json { terminal::print_json(&report) } else { terminal::print_lines(lines(&report)) }?;
        super::fail_with(report.failure())
    }
}

fn lines(report: &Verification) -> Vec<String> {
    let outputs = report.outputs.iter().map(|output| {
        let verdict = if output.differs() { "DIFFERS" } else { "agrees" };
        [output.name.clone(), verdict.into(), format!("worst error {:.1e}", output.comparison.worst_error)]
    });
    let heading = [format!("engine:    {}", report.engine), format!("reference: {}", report.reference)];
    let edges = (!report.edges.is_empty()).then(|| format!("also on:   {}", report.edges.join(", ")));
    let cells = report.cells.as_ref().map(|cells| format!("cells:     {cells}, which costs the errors below"));
    let rows = report.rows.map(|rows| format!("rows:      {rows}"));
    heading.into_iter().chain(cells).chain(rows).chain(edges).chain(terminal::columns(outputs)).collect()
}
