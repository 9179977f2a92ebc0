use std::io::Write;
use std::path::PathBuf;

use tfport::{Error, Result};
use tfport_logs::Traffic;
use tfport_model::signature_names;
use tfport_verify::{Contender, Diff, Label, Quality, Question, Signatures, Thresholds};

use super::not_negative;
use crate::model_args::{FeedFiles, ModelFlags};
use crate::{Outcome, progress, terminal};

const MAX_DRIFT: f64 = 0.5;
const MIN_OVERLAP: f64 = 0.5;

/// Reports what would break a model's callers if another took its place, and with labels whether it is worse
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tfport diff ranker/1 ranker/2 --feed requests.jsonl --max-drift 0.2
  tfport diff ranker/1 ranker/2 --feed logs/ --label click --group query --report gate.html")]
pub struct Args {
    /// The model in use, or a converted model's manifest
    old: PathBuf,
    /// The model that is to replace it, or a converted model's manifest
    new: PathBuf,
    #[command(flatten)]
    feed: FeedFiles,
    /// The column of labels, for every output with a score per row or for one
    #[arg(long, value_name = "[OUTPUT=]COLUMN", requires = "feed", value_parser = label)]
    label: Vec<Label>,
    /// The column that says which rows are ranked together, such as a query's id
    #[arg(long, value_name = "COLUMN", requires = "label")]
    group: Option<String>,
    /// The share by which AUC, log loss or NDCG may get worse, even if that is significant
    #[arg(long, default_value_t = 1e-4, value_name = "SHARE", value_parser = not_negative)]
    max_loss: f64,
    /// The most drift: the RMS change of an output over its old standard deviation, or the share of labels that change
    /// [default: 0.5, and no limit for an output that --label judges]
    #[arg(long, value_name = "X", value_parser = not_negative)]
    max_drift: Option<f64>,
    /// How many of the highest scores to compare, at most half of them; and where NDCG stops
    #[arg(long, default_value_t = 10, value_name = "K")]
    top_k: usize,
    /// The least share of the old top k that must be in the new one [default: 0.5, and 0 for an output that --label judges]
    #[arg(long, value_name = "SHARE", value_parser = not_negative)]
    min_overlap: Option<f64>,
    /// The most that an input's rate of unknown keys may rise
    #[arg(long, default_value_t = 0.05, value_name = "SHARE", value_parser = not_negative)]
    max_unknown: f64,
    /// Also writes the comparison as one self-contained page
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// onnxruntime's library, for a converted model [default: ORT_DYLIB_PATH, or the active Python environment's]
    #[arg(long, value_name = "FILE")]
    onnxruntime: Option<PathBuf>,
    #[command(flatten)]
    flags: ModelFlags,
}

fn label(text: &str) -> Result<Label, String> {
    let (output, column) = text.split_once('=').map_or((None, text), |(output, column)| (Some(output), column));
    Ok(Label { output: output.map(Into::into), column: column.into() })
}

impl Args {
    pub fn run(self) -> Outcome {
        let traffic = self.feed.open_if_given()?;
        let has_feed = traffic.is_some();
        let [mut old, mut new] = self.contenders(traffic.as_ref().and_then(Traffic::signature_name))?;
        let models = [&old, &new].into_iter().filter_map(Contender::model).flat_map(|model| model.files());
        let inputs: Vec<_> = models.chain([self.old.clone(), self.new.clone()]).chain(self.feed.files()).collect();
        let question = self.question();
        let compare = || {
            progress::show_rows("comparing", |progress| {
                tfport_verify::diff(&mut old, &mut new, traffic, &question, progress)
            })
        };
        let mut diff = Diff::default();
        match &self.report {
            // The file is opened first, so that a run does not end at a folder that is not there.
            Some(path) => tfport_staging::write_file(path, &inputs, |file| {
                diff = compare()?;
                let page = tfport_verify::html(&diff, &self.old.to_string_lossy(), &self.new.to_string_lossy());
                file.write_all(page.as_bytes()).map_err(Error::new)
            })?,
            None => diff = compare()?,
        }
        if self.flags.json { terminal::print_json(&diff) } else { terminal::print_lines(lines(&diff, has_feed)) }?;
        super::fail_with(Error::all(diff.problems.iter().map(Error::new)))
    }

    fn contenders(&self, asked: Option<&str>) -> Result<[Contender; 2]> {
        let flags = self.first_signature(asked);
        let sides = [(&self.old, "the old model"), (&self.new, "the new model")];
        let [old, new] = sides.map(|(path, side)| {
            let model = (!Contender::is_converted(path)).then(|| flags.load_for(path, asked));
            model.transpose().map_err(|error| error.context(side))
        });
        let models = [old?, new?];
        let [old, new] = [0, 1].map(|side| match &models[side] {
            Some(model) => Ok(Contender::Model((**model).clone())),
            None => Contender::converted(sides[side].0, models[1 - side].as_deref(), self.onnxruntime.as_deref())
                .map_err(|error| error.context(sides[side].1)),
        });
        Ok([old?, new?])
    }

    fn question(&self) -> Question {
        let thresholds = |max_drift, min_overlap| Thresholds {
            max_drift: self.max_drift.unwrap_or(max_drift),
            top_k: self.top_k,
            min_overlap: self.min_overlap.unwrap_or(min_overlap),
            max_unknown: self.max_unknown,
        };
        Question {
            signatures: if self.flags.choose_a_part() { Signatures::Loaded } else { Signatures::All },
            thresholds: thresholds(MAX_DRIFT, MIN_OVERLAP),
            labelled_thresholds: thresholds(f64::INFINITY, 0.0),
            labels: self.label.clone(),
            group: self.group.clone(),
            max_loss: self.max_loss,
            pads: self.feed.pad.clone(),
        }
    }

    /// The flags, with a signature to begin with where the old model has no default one.
    fn first_signature(&self, asked: Option<&str>) -> ModelFlags {
        let mut flags = self.flags.clone();
        if !flags.choose_a_part() && asked.is_none() {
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
    for (name, quality) in diff.outputs.iter().filter_map(|output| Some((&output.name, output.quality.as_ref()?))) {
        let title = format!("{name} against {}, on {} rows, with 99% intervals", quality.label, quality.rows);
        lines.extend(terminal::section(&title, quality_lines(quality)));
    }
    lines.extend(terminal::section("unknown keys", terminal::columns(tables)));
    if diff.problems.is_empty() {
        lines.push(
            if has_feed { "nothing breaks" } else { "the interface holds; give --feed to compare the answers too" }
                .into(),
        );
    }
    lines
}

fn quality_lines(quality: &Quality) -> Vec<String> {
    let margin = |interval: Option<[f64; 2]>| {
        interval.map_or(String::new(), |[low, high]| format!(" ± {:.4}", (high - low) / 2.0))
    };
    let of_both = quality.metrics().map(|(title, metric)| {
        [
            title.into(),
            format!("old {:.4}{}", metric.old, margin(metric.old_interval)),
            format!("new {:.4}{}", metric.new, margin(metric.new_interval)),
            format!("change {:+.4}{}", metric.new - metric.old, margin(metric.change_interval)),
        ]
    });
    let agreement = quality.top_agreement.iter().map(|share| {
        ["same top item".into(), format!("{:.4}{}", share.value, margin(share.interval)), String::new(), String::new()]
    });
    terminal::columns(of_both.chain(agreement))
}
