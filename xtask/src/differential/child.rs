//! A long-lived process that answers each line of JSON with one of its own.

use std::io::{BufRead, BufReader, Write};
use std::process::{self, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use tempfile::NamedTempFile;

const PATIENCE: Duration = Duration::from_secs(180);

pub struct Child {
    process: process::Child,
    requests: ChildStdin,
    answers: Receiver<String>,
    log: NamedTempFile,
}

impl Child {
    pub fn start(command: &mut Command) -> Result<Self> {
        let log = NamedTempFile::new()?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.reopen()?);
        let mut process = command.spawn().with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let requests = process.stdin.take().expect("it was piped");
        let lines = BufReader::new(process.stdout.take().expect("it was piped")).lines();
        let (sender, answers) = channel();
        thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Ok(Self { process, requests, answers, log })
    }

    /// The answer's line. An error means that the process has ended or hangs, and holds its last words.
    pub fn ask(&mut self, request: &impl Serialize) -> Result<String> {
        let logged = self.log.as_file().metadata()?.len() as usize;
        // If the write fails, the process has ended, which the lack of an answer reports better.
        let _ = self.requests.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes());
        match self.answers.recv_timeout(PATIENCE) {
            Ok(line) => Ok(line),
            Err(RecvTimeoutError::Timeout) => bail!("no answer in {} seconds", PATIENCE.as_secs()),
            Err(RecvTimeoutError::Disconnected) => {
                let status = self.process.wait()?;
                bail!("{status}: {}", String::from_utf8_lossy(&fs::read(self.log.path())?[logged..]).trim())
            }
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
