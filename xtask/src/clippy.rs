//! Runs clippy with warnings denied, and with wildcard arms denied in matches over `Op`.
//!
//! Clippy cannot be told which enum to watch. So it reports the wildcards over all of them, and this keeps `Op`'s.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::shell;

const WILDCARD_LINTS: [&str; 2] = ["clippy::wildcard_enum_match_arm", "clippy::match_wildcard_for_single_variants"];

/// The files in which `Self` is `Op`.
const OWN_FILES: [&str; 2] = ["crates/ir/src/op/mod.rs", "crates/ir/src/facts/mod.rs"];

/// One line of what cargo prints.
#[derive(Deserialize)]
struct Event {
    message: Option<Message>,
}

#[derive(Deserialize)]
struct Message {
    code: Option<Code>,
    rendered: Option<String>,
    spans: Vec<Span>,
    children: Vec<Message>,
}

#[derive(Deserialize)]
struct Code {
    code: String,
}

#[derive(Deserialize)]
struct Span {
    file_name: String,
    /// For a wildcard, the variants that it stands for.
    suggested_replacement: Option<String>,
}

impl Message {
    fn is_denied(&self) -> bool {
        let is_wildcard = self.code.as_ref().is_some_and(|code| WILDCARD_LINTS.contains(&code.code.as_str()));
        !is_wildcard || self.children.iter().flat_map(|help| &help.spans).any(Span::suggests_ops)
    }
}

impl Span {
    fn suggests_ops(&self) -> bool {
        let is_own = OWN_FILES.contains(&self.file_name.replace('\\', "/").as_str());
        let mut words = self.suggested_replacement.iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric()));
        words.any(|word| word == "Op" || word == "Self" && is_own)
    }
}

pub fn run() -> Result<()> {
    let mut clippy = shell::cargo()
        .args(["clippy", "--workspace", "--all-targets", "--all-features", "--locked", "--message-format=json", "--"])
        .args(WILDCARD_LINTS.map(|lint| format!("--warn={lint}")))
        .current_dir(shell::root())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start clippy")?;
    let mut is_clean = true;
    for line in BufReader::new(clippy.stdout.take().context("clippy has no output")?).lines() {
        let event: Event = serde_json::from_str(&line?)?;
        if let Some(message) = event.message.filter(Message::is_denied) {
            eprint!("{}", message.rendered.unwrap_or_default());
            is_clean = false;
        }
    }
    ensure!(clippy.wait()?.success() && is_clean, "clippy objects; for a wildcard over `Op`, see docs/adding-an-op.md");
    Ok(())
}
