//! How well two models' scores fit the labels of the same rows, and whether the new one is significantly worse.

mod groups;
mod histogram;
mod interval;

use std::hash::{DefaultHasher, Hasher};

use serde::Serialize;
use tfport_feed::{Column, Data};
use tfport_ir::{bail, ensure};
use tfport_logs::{Answer, Cells};
use tfport_model::{Error, Result};
use tfport_tensor::Strings;

use groups::Groups;
pub use groups::MovedGroup;
pub use histogram::CalibrationPoint;
use histogram::Histogram;
use interval::{BUCKETS, Ratio};
pub use interval::{Metric, Share};

/// Log loss counts a probability as at least this far from 0 and 1, as Keras does.
const SUREST: f64 = 1e-7;

/// One output against its labels. A figure is absent where it has no meaning.
#[derive(Debug, Clone, Serialize)]
pub struct Quality {
    /// The column of labels.
    pub label: String,
    pub rows: u64,
    pub groups: Option<u64>,
    pub auc: Option<Metric>,
    pub log_loss: Option<Metric>,
    /// The mean score over the mean label.
    pub calibration: Option<Metric>,
    pub ndcg: Option<Metric>,
    /// The share of groups in which both models put the same row first.
    pub top_agreement: Option<Share>,
    /// Of the old and the new model.
    pub calibration_curves: Option<[Vec<CalibrationPoint>; 2]>,
    pub moved_groups: Vec<MovedGroup>,
}

#[derive(Clone, Copy)]
struct Row {
    label: f64,
    /// The old and the new model's.
    scores: [f64; 2],
}

fn hash(name: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(name);
    hasher.finish()
}

/// Scatters consecutive numbers, so that no period in a log lines up with what is chosen by them.
pub(crate) fn scattered(number: u64) -> u64 {
    hash(&number.to_le_bytes())
}

/// The labels of some rows: a number or a list of numbers for each.
pub(crate) fn read_labels(cells: &Cells) -> Result<Column> {
    let labels = cells.numbers()?;
    ensure!(!labels.has_nulls(), "the label is null");
    ensure!(labels.values().as_slice::<f64>()?.iter().all(|label| label.is_finite()), "the label is not finite");
    Ok(labels)
}

/// The group of each of some rows.
pub(crate) struct GroupNames {
    names: Strings,
    hashes: Vec<u64>,
}

impl GroupNames {
    pub fn read(cells: &Cells) -> Result<Self> {
        let mut names = Strings::new();
        let mut json = String::new();
        for value in cells.to_data()? {
            match value {
                Data::Null => bail!("the group is null"),
                Data::Text(text) => names.push(&text),
                other => {
                    json.clear();
                    other.write_json(&mut json);
                    names.push(json.as_bytes());
                }
            }
        }
        Ok(Self { hashes: names.iter().map(hash).collect(), names })
    }

    pub fn rows(&self) -> usize {
        self.names.len()
    }
}

/// An output's score for each label, if it has those: one number, or the second of two probabilities.
pub(crate) fn scores(answer: &Answer, labels: &Column) -> Option<Vec<f64>> {
    let tensor = answer.tensor();
    let values = tensor.dtype().is_float().then(|| tensor.to_f64s().ok())??;
    let count = labels.values().len();
    let is_distribution = |pair: &[f64]| (pair[0] + pair[1] - 1.0).abs() < 1e-2 || pair[1].is_nan();
    match answer {
        Answer::Shared(_) => None,
        Answer::Lists(lists) if lists.levels().first() != labels.levels().first() => None,
        _ if values.len() == count => Some(values),
        _ if tensor.shape() == [count, 2] && values.chunks(2).all(is_distribution) => {
            Some(values.chunks(2).map(|pair| pair[1]).collect())
        }
        _ => None,
    }
}

/// Gathers the figures of one output.
pub(crate) struct Judge {
    label: String,
    /// The rows of the log, and the scores that were counted.
    seen: u64,
    counted: u64,
    sides: [Side; 2],
    groups: Option<Groups>,
    has_graded_labels: bool,
    /// How many scores are NaN in the new model only.
    lost: u64,
}

#[derive(Default)]
struct Side {
    histogram: Histogram,
    log_loss: Ratio,
    calibration: Ratio,
    is_no_probability: bool,
}

impl Side {
    fn add(&mut self, bucket: usize, score: f64, label: f64) {
        let label = label.max(0.0);
        self.histogram.add(bucket, score, label);
        self.is_no_probability |= !(0.0..=1.0).contains(&score);
        let chance = score.clamp(SUREST, 1.0 - SUREST);
        self.log_loss.add(bucket, -(label * chance.ln() + (1.0 - label) * (1.0 - chance).ln()), 1.0);
        self.calibration.add(bucket, score, label);
    }
}

impl Judge {
    pub fn new(label: &str) -> Self {
        let sides = Default::default();
        Self { label: label.into(), seen: 0, counted: 0, sides, groups: None, has_graded_labels: false, lost: 0 }
    }

    /// Without `names`, a row with a list of labels is a group of its own. A negative label in a list is padding.
    pub fn add(&mut self, scores: &[Vec<f64>; 2], labels: &Column, names: Option<&GroupNames>) -> Result<()> {
        let values = labels.values().as_slice::<f64>()?;
        for row in 0..labels.rows() {
            self.seen += 1;
            let span = labels.span(row);
            let is_list = span.len() > 1;
            let own_name = (is_list && names.is_none()).then(|| format!("row {}", self.seen));
            let group = match (names, &own_name) {
                (Some(names), _) => Some((&names.names[row], names.hashes[row])),
                (None, name) => name.as_ref().map(|name| (name.as_bytes(), hash(name.as_bytes()))),
            };
            let bucket = group.map_or_else(|| scattered(self.seen), |(_, hash)| hash) as usize % BUCKETS;
            for at in span.filter(|&at| !is_list || values[at] >= 0.0) {
                let item = Row { label: values[at], scores: [scores[0][at], scores[1][at]] };
                self.lost += u64::from(!item.scores[0].is_nan() && item.scores[1].is_nan());
                if item.scores.iter().any(|score| score.is_nan()) {
                    continue;
                }
                self.counted += 1;
                self.has_graded_labels |= item.label > 1.0;
                self.sides.iter_mut().zip(item.scores).for_each(|(side, score)| side.add(bucket, score, item.label));
                if let Some((name, hash)) = group {
                    self.groups.get_or_insert_with(Groups::new).add(name, hash, item).map_err(no_room)?;
                }
            }
        }
        Ok(())
    }

    /// Adds what fails the new model to `problems`. It may lose up to `max_loss` of a figure.
    pub fn finish(self, name: &str, top_k: usize, max_loss: f64, problems: &mut Vec<String>) -> Result<Quality> {
        let rankings = self.groups.map(|groups| groups.rank(top_k)).transpose().map_err(no_room)?;
        let [old, new] = &self.sides;
        let has_chances = !self.has_graded_labels && !old.is_no_probability && !new.is_no_probability;
        let of_chances = |ratio: fn(&Side) -> &Ratio| {
            Metric::of([old, new].map(|side| ratio(side).estimate())).filter(|_| has_chances)
        };
        let quality = Quality {
            label: self.label,
            rows: self.counted,
            groups: rankings.as_ref().map(|rankings| rankings.groups),
            auc: Metric::of([old, new].map(|side| side.histogram.auc())),
            log_loss: of_chances(|side| &side.log_loss),
            calibration: of_chances(|side| &side.calibration),
            ndcg: rankings.as_ref().and_then(|rankings| Metric::of(rankings.ndcg.each_ref().map(Ratio::estimate))),
            top_agreement: rankings.as_ref().and_then(|rankings| Some(rankings.top_agreement.estimate()?.into_share())),
            calibration_curves: has_chances.then(|| [old, new].map(|side| side.histogram.calibration())),
            moved_groups: rankings.map(|rankings| rankings.moved).unwrap_or_default(),
        };
        if self.lost > 0 {
            problems.push(format!("`{name}` is NaN in {} rows where it was a number", self.lost));
        }
        if !old.is_no_probability && new.is_no_probability {
            problems.push(format!("`{name}` was between 0 and 1, and is not now"));
        }
        quality.add_losses(name, max_loss, problems);
        Ok(quality)
    }
}

fn no_room(error: std::io::Error) -> Error {
    Error::new(format_args!("cannot keep the groups in a temporary file: {error}"))
        .with_help("set TMPDIR to a folder with room")
}

impl Quality {
    /// The figures that both models have, by title.
    pub fn metrics(&self) -> impl Iterator<Item = (&'static str, &Metric)> {
        let all = [
            ("AUC", &self.auc),
            ("log loss", &self.log_loss),
            ("calibration", &self.calibration),
            ("NDCG", &self.ndcg),
        ];
        all.into_iter().filter_map(|(title, metric)| Some((title, metric.as_ref()?)))
    }

    fn add_losses(&self, name: &str, max_loss: f64, problems: &mut Vec<String>) {
        let mut has_interval = false;
        // The sign is that of a change for the worse.
        for (title, metric, worse) in
            [("AUC", &self.auc, -1.0), ("log loss", &self.log_loss, 1.0), ("NDCG", &self.ndcg, -1.0)]
        {
            let Some(Metric { old, new, change_interval: Some([low, high]), .. }) = *metric else { continue };
            has_interval |= title != "log loss" || self.auc.is_some();
            if low * worse > 0.0 && high * worse > 0.0 && (new - old) * worse > max_loss * old {
                problems.push(format!(
                    "the {title} of `{name}` is significantly worse: from {old:.4} to {new:.4}, a change of \
                     {low:+.4} to {high:+.4} with 99% confidence"
                ));
            }
        }
        if !has_interval {
            problems.push(format!(
                "`{name}` cannot be judged by `{}`: that needs positive and other labels, in a few dozen rows and groups",
                self.label
            ));
        }
    }
}
