//! Gets verdicts from the engines' process, survives its crashes, and clears the differences that are allowed.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, anyhow};

use super::case::Case;
use super::child::Child;
use super::engines::{Engine, Request};
use super::judge::{Fault, Slack, Verdict};
use super::tensorflow::TensorFlow;
use crate::onnx_tests;

pub struct Referee {
    pub tensorflow: TensorFlow,
    /// The Python environment that has onnxruntime, if that is needed.
    onnx_environment: Option<PathBuf>,
    /// This program, as it was named before any rebuild replaced it.
    program: PathBuf,
    engines: Option<Child>,
}

impl Referee {
    pub fn new(tensorflow: TensorFlow, engines: &[Engine]) -> Result<Self> {
        let onnx_environment = engines.contains(&Engine::Onnx).then(onnx_tests::environment).transpose()?;
        Ok(Self { tensorflow, onnx_environment, program: std::env::current_exe()?, engines: None })
    }

    /// A verdict for each feed.
    pub fn judge(&mut self, engine: Engine, case: &Case) -> Result<Vec<Verdict>> {
        let mut verdicts = self.ask(engine, case, Slack::new())?;
        let mut confirmed = Vec::new();
        for (feed, verdict) in verdicts.iter_mut().enumerate() {
            let Verdict::Failed(failure) = verdict else { continue };
            // Asking for slack is slow, and a graph's first failure of a kind is the one that is reported.
            if !failure.fault.is_certain() && !confirmed.contains(&failure.fault) {
                *verdict = self.appeal(engine, &case.only(feed))?;
            }
            if let Verdict::Failed(failure) = verdict {
                confirmed.push(failure.fault);
            }
        }
        Ok(verdicts)
    }

    /// Judges a case with one feed again, with the slack that its rounding and its undefined results give.
    fn appeal(&mut self, engine: Engine, case: &Case) -> Result<Verdict> {
        match self.tensorflow.slack(&case.program)? {
            Some(slack) => self.ask(engine, case, slack)?.pop().context("no verdict"),
            None => Ok(Verdict::Undecided),
        }
    }

    fn ask(&mut self, engine: Engine, case: &Case, slack: Slack) -> Result<Vec<Verdict>> {
        let mut process = self.engines.take().map_or_else(|| self.start(), Ok)?;
        match process.ask(&Request { engine, case: case.clone(), slack }) {
            Ok(line) => {
                self.engines = Some(process);
                serde_json::from_str::<Result<_, String>>(&line)?.map_err(|problem| anyhow!("{engine}: {problem}"))
            }
            Err(crash) if case.answers.len() == 1 => Ok(vec![Verdict::Failed(Fault::Crashes.with(crash))]),
            Err(_) => {
                drop(process);
                let singly = (0..case.answers.len()).map(|feed| self.ask(engine, &case.only(feed), Slack::new()));
                Ok(singly.collect::<Result<Vec<_>>>()?.concat())
            }
        }
    }

    fn start(&self) -> Result<Child> {
        let mut command = Command::new(&self.program);
        command.arg("differential-engines").env_remove("ORT_DYLIB_PATH");
        Child::start(command.envs(self.onnx_environment.iter().map(|folder| ("VIRTUAL_ENV", folder))))
    }
}
