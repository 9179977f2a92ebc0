//! Runs converted models in one long-lived JVM, since starting one takes seconds.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;
use tfport::{Feed, Manifest, Model, Outputs, Size, Tensor, VespaOptions};
use tfport_convert::manifest::Entry;
use tfport_verify::vespa::{Cell, Example, Job, Values, assemble};

use super::child::Child;
use super::engines::Engine;
use super::judge::{Fault, Outcome};
use crate::shell;

const PROFILE: &str = "trial";

#[derive(Default)]
pub struct Vespa {
    java: Option<Child>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Answer {
    /// For the only job, the values of each function.
    Results([Vec<Values>; 1]),
    Error(String),
}

impl Vespa {
    pub fn run(&mut self, model: &Model, package: &Path, engine: Engine, feeds: &[Outputs]) -> Result<Vec<Outcome>> {
        let options = VespaOptions::new(PROFILE, "doc").cut(true).onnx_engine(engine == Engine::VespaOnnx);
        let Ok(conversion) = model.to_vespa(package, &options) else {
            return Ok(vec![Outcome::Refused; feeds.len()]);
        };
        let manifest = Manifest::read(conversion.manifest())?;
        let outputs = Output::all(model, &manifest)?;
        let encode = |feed| Some(manifest.encode_examples(&Feed::from(feed)).ok()?.into_iter().map(Example::from_iter));
        let batches: Vec<Option<Vec<_>>> = feeds.iter().map(|feed| encode(feed).map(Iterator::collect)).collect();
        let all = batches.iter().flatten().flatten().cloned().collect();
        match self.evaluate(package, &outputs, all)? {
            Answer::Results([mut values]) => {
                Ok(batches.iter().map(|batch| take_outcome(batch.as_deref(), &outputs, &mut values)).collect())
            }
            Answer::Error(_) => batches.into_iter().map(|batch| self.run_alone(package, &outputs, batch)).collect(),
        }
    }

    /// One failure spoils a whole request, so this tells which feed it belongs to, if to any.
    fn run_alone(&mut self, package: &Path, outputs: &[Output<'_>], batch: Option<Vec<Example>>) -> Result<Outcome> {
        let examples = batch.clone().unwrap_or_default();
        let has_examples = !examples.is_empty();
        Ok(match self.evaluate(package, outputs, examples)? {
            Answer::Results([mut values]) => take_outcome(batch.as_deref(), outputs, &mut values),
            Answer::Error(message) if has_examples => match self.evaluate(package, outputs, Vec::new())? {
                Answer::Results(_) => Outcome::NotScored(message),
                Answer::Error(message) => Outcome::Broke(Fault::DoesNotLoad.with(message)),
            },
            Answer::Error(message) => Outcome::Broke(Fault::DoesNotLoad.with(message)),
        })
    }

    fn evaluate(&mut self, package: &Path, outputs: &[Output<'_>], examples: Vec<Example>) -> Result<Answer> {
        let java = match &mut self.java {
            Some(java) => java,
            absent => absent.insert(start()?),
        };
        let functions = outputs.iter().filter_map(|output| output.entry.vespa.function.clone()).collect();
        let job = Job { profile: PROFILE.into(), functions, examples };
        Ok(serde_json::from_str(&java.ask(&json!({"package": package, "jobs": [job]}))?)?)
    }
}

fn start() -> Result<Child> {
    let jars = crate::vespa::class_path()?;
    let classes = shell::root().join("target/differential/classes");
    let sources = ["crates/verify/src/vespa/Driver.java", "xtask/differential/Server.java"];
    shell::run(Command::new("javac").args(["-proc:none", "-cp", &jars, "-d"]).arg(&classes).args(sources))?;
    let class_path = std::env::join_paths(std::env::split_paths(&jars).chain([classes]))?;
    let mut java = Command::new("java");
    java.args(["-Xss16m", "-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp"]).arg(class_path);
    Child::start(java.arg("Server"))
}

/// Takes the values of one feed's examples from the front of each function's.
fn take_outcome(batch: Option<&[Example]>, outputs: &[Output<'_>], values: &mut [Values]) -> Outcome {
    let count = match batch {
        None => return Outcome::NotEncoded,
        Some([]) => return Outcome::Unfeedable,
        Some(examples) => examples.len(),
    };
    let own: Vec<Values> = values.iter_mut().map(|all| all.drain(..count).collect()).collect();
    match outputs.iter().zip(own).map(|(output, examples)| output.tensor(&examples)).collect() {
        Ok(tensors) => Outcome::Scored(tensors),
        Err(error) => Outcome::NotScored(error.to_string()),
    }
}

struct Output<'a> {
    entry: &'a Entry,
    /// The axis on which the examples follow each other, unless they all have the same value.
    along: Option<usize>,
}

impl<'a> Output<'a> {
    /// The manifest does not say which outputs are the same for all examples, so this asks the graph.
    fn all(model: &Model, manifest: &'a Manifest) -> Result<Vec<Self>> {
        let graph = model.graph()?;
        let sources = &manifest.document().source.inputs;
        let shared_inputs = sources.values().filter(|input| input.vespa.rows.is_none());
        let shared_sizes: Vec<_> = shared_inputs.flat_map(|input| input.shape.iter().flatten()).collect();
        let counts_examples = |size: &Size| !matches!(size, Size::Fixed(_)) && !shared_sizes.contains(&size);
        let is_shared = |name: &str| sources.get(name).is_some_and(|input| input.vespa.rows.is_none());
        let outputs = manifest.document().outputs.values().zip(graph.outputs()).map(|(entry, (_, value))| {
            let needed = graph.ancestors([value.node]);
            let varies = graph.inputs().iter().any(|(name, input)| needed[input.node.index()] && !is_shared(name));
            let along = entry.shape.as_ref().map_or(Some(0), |sizes| sizes.iter().position(counts_examples));
            Self { entry, along: along.filter(|_| varies) }
        });
        Ok(outputs.collect())
    }

    fn tensor(&self, examples: &[Vec<Cell>]) -> tfport::Result<Tensor> {
        assemble(examples, self.entry.vespa.dimensions.as_deref().unwrap_or_default(), self.along, self.entry.dtype)
    }
}
