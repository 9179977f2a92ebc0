//! Shrinks failures, groups them by kind, and leaves files that replay them.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::case::{Answer, Case};
use super::engines::{Engine, opset};
use super::judge::{Failure, Fault, Verdict, describe, describe_all};
use super::referee::Referee;

pub struct Finding {
    pub seed: u64,
    pub engine: Engine,
    /// It has one feed.
    pub case: Case,
    pub failure: Failure,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    engine: Engine,
    fault: Fault,
    ops: Vec<String>,
}

pub struct Findings {
    folder: PathBuf,
    examples: usize,
    /// The seeds of the graphs that fail in each way.
    kinds: BTreeMap<Kind, Vec<u64>>,
    /// The same for the differences that are known, by their reasons.
    known: BTreeMap<&'static str, Vec<u64>>,
}

impl Findings {
    /// Empties `folder`, which gets up to `examples` findings of each kind.
    pub fn new(folder: PathBuf, examples: usize) -> Result<Self> {
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        Ok(Self { folder, examples, kinds: BTreeMap::new(), known: BTreeMap::new() })
    }

    pub fn are_all_known(&self) -> bool {
        self.kinds.is_empty()
    }

    pub fn add(&mut self, referee: &mut Referee, finding: Finding) -> Result<()> {
        // Shrinking is slow. A graph that has all the ops of a familiar kind is taken to be of that kind.
        let own = finding.kind();
        let familiar =
            self.kinds.iter_mut().find(|(kind, seeds)| seeds.len() >= self.examples && kind.is_part_of(&own));
        if let Some((_, seeds)) = familiar {
            seeds.push(finding.seed);
            return Ok(());
        }
        let finding = finding.shrink(referee)?;
        let folder = self.folder.join(format!("{}-{}-{:?}", finding.engine, finding.seed, finding.failure.fault));
        let report = finding.report(&folder)?;
        if let Some(reason) = known_reason(finding.failure.fault, &report) {
            self.known.entry(reason).or_default().push(finding.seed);
            return Ok(());
        }
        self.kinds.entry(finding.kind()).or_default().push(finding.seed);
        finding.save(&folder)?;
        println!("{report}");
        Ok(())
    }
}

/// Why a difference with this report stands, if the list of known ones has it.
fn known_reason(fault: Fault, report: &str) -> Option<&'static str> {
    let lines = include_str!("known.tsv").lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| line.split('\t').collect::<Vec<_>>()).find_map(|cells| match cells[..] {
        [listed, reason, ref pieces @ ..] if listed == format!("{fault:?}") => {
            pieces.iter().all(|piece| report.contains(piece)).then_some(reason)
        }
        _ => None,
    })
}

impl Kind {
    fn is_part_of(&self, other: &Self) -> bool {
        self.engine == other.engine && self.fault == other.fault && self.ops.iter().all(|op| other.ops.contains(op))
    }
}

impl Finding {
    fn kind(&self) -> Kind {
        Kind { engine: self.engine, fault: self.failure.fault, ops: self.case.ops.clone() }
    }

    fn shrink(mut self, referee: &mut Referee) -> Result<Self> {
        while let Some(smaller) = self.smaller(referee)? {
            self = smaller;
        }
        Ok(self)
    }

    /// The first of the smaller programs that fails in the same way.
    fn smaller(&self, referee: &mut Referee) -> Result<Option<Self>> {
        for program in referee.tensorflow.smaller(&self.case.program)? {
            if let Some(case) = referee.tensorflow.answer(&program)?
                && let Some(Verdict::Failed(failure)) = referee.judge(self.engine, &case)?.pop()
                && failure.fault == self.failure.fault
            {
                return Ok(Some(Self { case, failure, ..*self }));
            }
        }
        Ok(None)
    }

    fn save(&self, folder: &Path) -> Result<()> {
        let mut program = serde_json::to_value(&self.case.program)?;
        if let Answer::Rejected(_) = self.case.answers[0] {
            // The part of tfport's message that the recorded case will ask for.
            program["error"] = "".into();
        }
        fs::create_dir_all(folder)?;
        fs::write(folder.join("program.json"), format!("{program}\n"))?;
        fs::write(folder.join("graph.pb"), self.case.graph()?)?;
        Ok(self.case.program.feeds[0].decode()?.save(folder.join("feed.json"))?)
    }

    fn report(&self, folder: &Path) -> Result<String> {
        let program = &self.case.program;
        let mut text = format!("{} (seed {})\n", self.kind(), self.seed);
        for (input, (_, value)) in program.inputs.iter().zip(program.feeds[0].decode()?.iter()) {
            let sizes: Vec<_> =
                input.shape.iter().map(|size| size.map_or("?".into(), |size| size.to_string())).collect();
            writeln!(text, "  {} [{}] = {}", input.name, sizes.join(","), describe(value))?;
        }
        for step in &program.steps {
            writeln!(text, "  {} = {}", step.names.join(", "), step.code)?;
        }
        let theirs = match &self.case.answers[0] {
            Answer::Values(values) => describe_all(values.decode()?.iter().map(|(_, tensor)| tensor)),
            Answer::Rejected(message) | Answer::Unable(message) => format!("raises {message}"),
        };
        let ours: String = self.failure.ours.replace('\n', " ").chars().take(500).collect();
        writeln!(text, "  TensorFlow's {}: {theirs}\n  ours: {ours}", program.outputs.join(", "))?;
        writeln!(text, "  in {}: {}", folder.display(), self.command())?;
        Ok(text)
    }

    fn command(&self) -> String {
        let model = format!("graph.pb --outputs {}", self.case.outputs.join(","));
        match self.engine {
            Engine::Run => format!("tfport run {model} --feed feed.json"),
            Engine::Onnx => format!("tfport convert {model} --cut --opset {} -o m.onnx", opset(&self.case)),
            Engine::Vespa => format!("tfport convert {model} --cut --to vespa --schema doc --name m -o app"),
            Engine::VespaOnnx => {
                format!("tfport convert {model} --cut --to vespa --engine onnx --schema doc --name m -o app")
            }
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.engine, self.fault, self.ops.join(" "))
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (reason, seeds) in &self.known {
            writeln!(f, "{:>5} graphs, from seed {}, known: {reason}", seeds.len(), seeds[0])?;
        }
        self.kinds
            .iter()
            .try_for_each(|(kind, seeds)| writeln!(f, "{:>5} graphs, from seed {}: {kind}", seeds.len(), seeds[0]))
    }
}
