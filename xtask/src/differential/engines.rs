//! The process that runs cases in the engines, through the library's public interface as a user would.

use std::path::Path;
use std::{fmt, fs, io};

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use tfport::{Feed, Manifest, Model, OnnxOptions, Options, Outputs};
use tfport_verify::onnxruntime;

use super::case::{Case, Tensors};
use super::judge::{Fault, Outcome, Slack, Verdict, judge};
use super::vespa::Vespa;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub enum Engine {
    /// tfport's runtime
    Run,
    /// onnxruntime
    Onnx,
    /// Vespa's Java evaluator
    Vespa,
    /// The same, with `--engine onnx`
    VespaOnnx,
}

impl Engine {
    pub fn is_vespa(self) -> bool {
        matches!(self, Self::Vespa | Self::VespaOnnx)
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("no engine is hidden").get_name())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub engine: Engine,
    pub case: Case,
    pub slack: Slack,
}

/// Answers each [`Request`] with a verdict for each feed, or with what kept it from trying.
pub fn serve() -> Result<()> {
    tfport::set_threads(1);
    let mut vespa = Vespa::default();
    for line in io::stdin().lines() {
        let verdicts = verdicts(&serde_json::from_str(&line?)?, &mut vespa);
        println!("{}", serde_json::to_string(&verdicts.map_err(|error| format!("{error:#}")))?);
    }
    Ok(())
}

fn verdicts(Request { engine, case, slack }: &Request, vespa: &mut Vespa) -> Result<Vec<Verdict>> {
    let folder = tempfile::TempDir::with_prefix("tfport")?;
    let graph = folder.path().join("graph.pb");
    fs::write(&graph, case.graph()?)?;
    let feeds = case.program.feeds.iter().map(Tensors::decode).collect::<Result<Vec<_>>>()?;
    let options = Options::new().inputs(case.program.inputs.iter().map(|input| &input.name)).outputs(&case.outputs);
    let outcomes = match (Model::load_with(&graph, &options), engine) {
        (Err(_), _) => vec![Outcome::Refused; feeds.len()],
        (Ok(model), Engine::Run) => feeds.iter().map(|feed| run(&model, feed)).collect(),
        (Ok(model), Engine::Onnx) => run_onnx(&model, &folder.path().join("model.onnx"), opset(case), &feeds)?,
        (Ok(model), Engine::Vespa | Engine::VespaOnnx) => {
            vespa.run(&model, &folder.path().join("app"), *engine, &feeds)?
        }
    };
    outcomes.into_iter().zip(&case.answers).map(|(outcome, answer)| judge(outcome, answer, slack)).collect()
}

/// Any of the opsets, chosen by something that shrinking the feed does not change.
pub fn opset(case: &Case) -> u32 {
    let opsets: Vec<_> = tfport_onnx::OPSETS.collect();
    opsets[case.program.steps.last().map_or(0, |step| step.code.len()) % opsets.len()]
}

fn run(model: &Model, feed: &Outputs) -> Outcome {
    match model.session().run(&Feed::from(feed)) {
        Ok(outputs) => Outcome::Answered(outputs.iter().map(|(_, tensor)| tensor.clone()).collect()),
        Err(error) => Outcome::Raised(error.to_string()),
    }
}

fn run_onnx(model: &Model, path: &Path, opset: u32, feeds: &[Outputs]) -> Result<Vec<Outcome>> {
    let Ok(conversion) = model.to_onnx(path, &OnnxOptions::new().cut(true).opset(opset)) else {
        return Ok(vec![Outcome::Refused; feeds.len()]);
    };
    let manifest = Manifest::read(conversion.manifest())?;
    let mut session = match onnxruntime::Engine::load(None)?.open(path) {
        Ok(session) => session,
        Err(error) => return Ok(vec![Outcome::Broke(Fault::DoesNotLoad.with(error)); feeds.len()]),
    };
    let outcome =
        |feed| run_session(&mut session, &manifest, feed).unwrap_or_else(|error| Outcome::Raised(error.to_string()));
    Ok(feeds.iter().map(outcome).collect())
}

fn run_session(session: &mut onnxruntime::Session, manifest: &Manifest, feed: &Outputs) -> tfport::Result<Outcome> {
    let encoded = manifest.encode(&Feed::from(feed))?;
    // ONNX's strings are UTF-8, so only a cut that makes other bytes out of text, and that no output needs, is at fault. The driver passes strings
    // as C does.
    let is_binary = |text: &[u8]| str::from_utf8(text).is_err();
    let gives_strings = manifest.document().outputs.values().any(|output| output.dtype == tfport::DType::String);
    let is_unavoidable = gives_strings || has_string(feed, is_binary);
    if has_string(&encoded, |text| text.contains(&0)) || has_string(&encoded, is_binary) && is_unavoidable {
        return Ok(Outcome::Unfeedable);
    }
    let results: Outputs = session.run(&encoded.to_vec())?.into_iter().collect();
    let entries = manifest.document().outputs.iter();
    let tensors = entries.map(|(key, entry)| results.get(entry.onnx.name.as_ref().unwrap_or(key)).cloned());
    tensors.collect::<Result<_, _>>().map(Outcome::Answered)
}

fn has_string(tensors: &Outputs, is_wanted: impl Fn(&[u8]) -> bool) -> bool {
    tensors.iter().flat_map(|(_, tensor)| tensor.as_strings()).flat_map(|all| all.iter()).any(is_wanted)
}
