use std::path::PathBuf;

use tfport::{Error, Feed};
use tfport_model::signature_names;
use tfport_verify::{Diff, Signatures, Thresholds};

use super::not_negative;
use crate::model_args::{FeedFiles, ModelFlags};
use crate::{Outcome, progress, terminal};

/// Reports what would break a model's callers if another took its place
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tfport diff ranker/1 ranker/2 --feed requests.jsonl --max-drift 0.2")]
pub struct Args {
    /// The model in use
    old: PathBuf,
    /// The model that is to replace it
    new: PathBuf,
    #[command(flatten)]
    feed: FeedFiles,
    /// The most drift: the RMS change of an output over its old standard deviation, or the share of labels that change
    #[arg(long, default_value_t = 0.5, value_name = "X", value_parser = not_negative)]
    max_drift: f64,
    /// How many of the highest scores to compare; at most half of them
    #[arg(long, default_value_t = 10, value_name = "K")]
    top_k: usize,
    /// The least share of the old top k that must be in the new one
    #[arg(long, default_value_t = 0.5, value_name = "SHARE", value_parser = not_negative)]
    min_overlap: f64,
    /// The most that an input's rate of unknown keys may rise
    #[arg(long, default_value_t = 0.05, value_name = "SHARE", value_parser = not_negative)]
    max_unknown: f64,
    #[command(flatten)]
    flags: ModelFlags,
}

impl Args {
    pub fn run(self) -> Outcome {
        let Self { max_drift, top_k, min_overlap, max_unknown, .. } = self;
        let feed = self.feed.read()?;
        let signatures = if self.flags.choose_a_part() { Signatures::Loaded } else { Signatures::All };
        let flags = self.first_signature(feed.as_ref());
        let old = flags.load_for(&self.old, feed.as_ref()).map_err(|error| error.context("the old model"))?;
        let new = flags.load_for(&self.new, feed.as_ref()).map_err(|error| error.context("the new model"))?;
        let thresholds = Thresholds { max_drift, top_k, min_overlap, max_unknown };
        let diff =
            progress::show("comparing", |_| tfport_verify::diff(&old, &new, feed.as_ref(), signatures, thresholds))?;
        if self.flags.json {
            terminal::print_json(&diff)
        } else {
            terminal::print_lines(lines(&diff, feed.is_some()))
        }?;
        super::fail_with(Error::all(diff.problems.iter().map(Error::new)))
    }

    /// The flags, with a signature to begin with where the old model has no default one.
    fn first_signature(&self, feed: Option<&Feed>) -> ModelFlags {
        let mut flags = self.flags.clone();
        if !flags.choose_a_part() && feed.and_then(Feed::signature_name).is_none() {
            let names = signature_names(&self.old, &flags.options()).unwrap_or_default();
            let has_default = names.len() < 2 || names.iter().any(|name| name == "serving_default");
            flags.signature = names.into_iter().next().filter(|_| !has_default);
        }
        flags
    }
}

fn lines(diff: &Diff, has_feed: bool) -> Vec<String> {
    let figure = |title: &str, value: Option<f64>| {
        value.map_or(String::new(), |value| {
            if value < 1e9 { format!("{title} {value:.3}") } else { format!("{title} {value:.1e}") }
        })
    };
    let placed = |signature: &Option<String>, name: &str| {
        signature.as_ref().map_or(name.into(), |signature| format!("{signature}: {name}"))
    };
    let outputs = diff.outputs.iter().map(|output| {
        let (change, overlap) =
            (figure("largest change", output.largest_change), figure("top-k overlap", output.top_k_overlap));
        [
            placed(&output.signature, &output.name),
            figure("drift", Some(output.drift)),
            figure("rank drift", output.rank_drift),
            change,
            overlap,
        ]
    });
    let tables = diff.tables.iter().map(|keys| {
        [placed(&keys.signature, &keys.source), figure("old", keys.old_rate), figure("new", Some(keys.new_rate))]
    });
    let mut lines: Vec<_> = diff.notes.iter().map(|note| format!("note: {note}")).collect();
    lines.extend(terminal::section("outputs", terminal::columns(outputs)));
    lines.extend(terminal::section("unknown keys", terminal::columns(tables)));
    if diff.problems.is_empty() {
        lines.push(
            if has_feed { "nothing breaks" } else { "the interface holds; give --feed to compare the answers too" }
                .into(),
        );
    }
    lines
}
