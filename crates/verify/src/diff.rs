//! What changes for the callers of a model when another takes its place.

use itertools::Itertools;
use serde::Serialize;
use tfport::{Feed, Model, Port, Result, Size, Tensor};

/// How far the new model's answers may be from the old one's.
#[derive(Debug, Clone, Copy)]
pub struct Thresholds {
    pub max_drift: f64,
    pub top_k: usize,
    pub min_overlap: f64,
    /// How much a rate of unknown keys may rise.
    pub max_unknown: f64,
}

#[derive(Debug, Default, Serialize)]
pub struct Diff {
    /// Changes that break a caller, or pass a threshold.
    pub problems: Vec<String>,
    /// Changes that do not.
    pub notes: Vec<String>,
    pub outputs: Vec<OutputDrift>,
    pub tables: Vec<UnknownKeys>,
}

#[derive(Debug, Serialize)]
pub struct OutputDrift {
    pub name: String,
    /// For floats, the root mean square of the changes, over the standard deviation of the old values: near 0 for the
    /// same scores, and 1.4 for shuffled ones. For other types, the share of elements that changed.
    pub drift: f64,
    pub largest_change: Option<f64>,
    /// The share of the old top k that is in the new one.
    pub top_k_overlap: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct UnknownKeys {
    /// The inputs that the keys come from.
    pub source: String,
    pub old_rate: Option<f64>,
    pub new_rate: f64,
}

/// Compares the interfaces, and then, if `feed` suits both, the answers.
pub fn diff(old: &Model, new: &Model, feed: Option<&Feed>, thresholds: Thresholds) -> Result<Diff> {
    let mut diff = Diff::default();
    diff.compare_signatures(old, new);
    let sound = diff.problems.len();
    diff.compare_ports("input", old.inputs(), new.inputs());
    let takes_the_same_feed = diff.problems.len() == sound;
    diff.compare_ports("output", old.outputs(), new.outputs());
    if let Some(feed) = feed.filter(|_| takes_the_same_feed) {
        diff.compare_answers(old, new, feed, thresholds)?;
        diff.compare_tables(old, new, feed, thresholds)?;
    }
    Ok(diff)
}

/// Whether every tensor that fits `inner` fits `outer`.
fn covers(outer: &Port, inner: &Port) -> bool {
    let size_covers = |(outer, inner): (&Size, &Size)| !matches!(outer, Size::Fixed(_)) || outer == inner;
    let shape_covers = |outer: &[Size]| {
        inner.shape().is_some_and(|inner| outer.len() == inner.len() && outer.iter().zip(inner).all(size_covers))
    };
    outer.dtype() == inner.dtype() && outer.shape().is_none_or(shape_covers)
}

impl Diff {
    fn compare_signatures(&mut self, old: &Model, new: &Model) {
        let (old, new) = (old.signatures(), new.signatures());
        self.problems.extend(
            old.iter().filter(|name| !new.contains(name)).map(|name| format!("the signature `{name}` is gone")),
        );
        self.notes
            .extend(new.iter().filter(|name| !old.contains(name)).map(|name| format!("the signature `{name}` is new")));
    }

    fn compare_ports(&mut self, side: &str, old: &[Port], new: &[Port]) {
        let named = |ports: &'_ [Port], name: &str| ports.iter().find(|port| port.name() == name).cloned();
        let mut added = new.iter().filter(|port| named(old, port.name()).is_none()).collect_vec();
        for before in old {
            let name = before.name();
            let Some(after) = named(new, name) else {
                let twin = added.iter().position(|port| covers(port, before) && covers(before, port));
                self.problems.push(match twin.map(|at| added.remove(at).name()) {
                    Some(twin) => format!("the {side} `{name}` is gone; it seems to be `{twin}` now"),
                    None => format!("the {side} `{name}` is gone"),
                });
                continue;
            };
            // Callers must still be able to send what they sent, and get nothing that they could not get before.
            let (widened, narrowed) = (covers(&after, before), covers(before, &after));
            let change =
                format!("the {side} `{name}` was {}, and is {} now", before.describe_type(), after.describe_type());
            match if side == "input" { widened } else { narrowed } {
                true if widened && narrowed => {}
                true => self.notes.push(change),
                false => self.problems.push(change),
            }
        }
        let news = added.iter().map(|port| format!("the {side} `{}` is new", port.name()));
        if side == "input" { self.problems.extend(news) } else { self.notes.extend(news) }
    }

    fn compare_answers(&mut self, old: &Model, new: &Model, feed: &Feed, thresholds: Thresholds) -> Result<()> {
        let before = old.session().run(feed).map_err(|error| error.context("the old model"))?;
        let after = new.session().run(feed).map_err(|error| error.context("the new model"))?;
        for (name, before) in before.iter() {
            let Ok(after) = after.get(name) else { continue };
            if (before.dtype(), before.shape()) != (after.dtype(), after.shape()) {
                self.problems.push(format!(
                    "on this feed, `{name}` was {:?}, and is {:?} now",
                    before.shape(),
                    after.shape()
                ));
                continue;
            }
            let output = drift(name, before, after, thresholds.top_k)?;
            if output.drift > thresholds.max_drift {
                self.problems
                    .push(format!("`{name}` drifts by {:.3}, past --max-drift {}", output.drift, thresholds.max_drift));
            }
            if let Some(overlap) = output.top_k_overlap.filter(|&overlap| overlap < thresholds.min_overlap) {
                self.problems.push(format!(
                    "the top of `{name}` overlaps by {overlap:.2}, below --min-overlap {}",
                    thresholds.min_overlap
                ));
            }
            self.outputs.push(output);
        }
        Ok(())
    }

    fn compare_tables(&mut self, old: &Model, new: &Model, feed: &Feed, thresholds: Thresholds) -> Result<()> {
        let rate = |misses: &tfport::internal::Misses| misses.unknown as f64 / misses.lookups.max(1) as f64;
        let before = old.misses(feed)?;
        for after in new.misses(feed)? {
            let (old_rate, new_rate) =
                (before.iter().find(|other| other.source == after.source).map(rate), rate(&after));
            if let Some(old_rate) = old_rate.filter(|old_rate| new_rate - old_rate > thresholds.max_unknown) {
                let rise =
                    format!("from {old_rate:.3} to {new_rate:.3}, past --max-unknown {}", thresholds.max_unknown);
                self.problems.push(format!("the rate of unknown keys in `{}` rises {rise}", after.source));
            }
            self.tables.push(UnknownKeys { source: after.source, old_rate, new_rate });
        }
        Ok(())
    }
}

fn drift(name: &str, old: &Tensor, new: &Tensor, top_k: usize) -> Result<OutputDrift> {
    let count = old.len().max(1) as f64;
    if !old.dtype().is_float() {
        let changed = (0..old.len()).filter(|&at| old.element_bytes(at) != new.element_bytes(at)).count();
        return Ok(OutputDrift {
            name: name.into(),
            drift: changed as f64 / count,
            largest_change: None,
            top_k_overlap: None,
        });
    }
    let (before, after) = (old.to_f64s()?, new.to_f64s()?);
    let change = |(&a, &b): (&f64, &f64)| match (a - b).abs() {
        _ if a == b || a.is_nan() && b.is_nan() => 0.0,
        change => change.min(f64::MAX),
    };
    let changes = before.iter().zip(&after).map(change).collect_vec();
    let finite = before.iter().copied().filter(|value| value.is_finite()).collect_vec();
    let mean = finite.iter().sum::<f64>() / count;
    let root_mean_square =
        |values: &mut dyn Iterator<Item = f64>| (values.map(|value| value * value).sum::<f64>() / count).sqrt();
    // One value has no spread, so its own size stands in.
    let spread = Some(root_mean_square(&mut finite.iter().map(|value| value - mean))).filter(|&spread| spread > 0.0);
    let drift = root_mean_square(&mut changes.iter().copied()) / spread.unwrap_or(mean.abs()).max(f64::MIN_POSITIVE);
    Ok(OutputDrift {
        name: name.into(),
        drift: drift.min(f64::MAX),
        largest_change: changes.into_iter().reduce(f64::max),
        top_k_overlap: overlap(&before, &after, old.shape(), top_k),
    })
}

/// One score per example ranks the examples. Several per example rank the candidates on the last axis.
fn overlap(old: &[f64], new: &[f64], shape: &[usize], top_k: usize) -> Option<f64> {
    let ranked = *shape.iter().rfind(|&&size| size != 1)?;
    let k = Some(top_k.min(ranked / 2)).filter(|&k| k > 0 && !old.is_empty())?;
    let top = |scores: &[f64]| {
        (0..ranked).k_smallest_by(k, |&a, &b| scores[b].total_cmp(&scores[a]).then(a.cmp(&b))).collect_vec()
    };
    let lists = old.chunks(ranked).zip(new.chunks(ranked)).map(|(old, new)| (top(old), top(new)));
    let shared: usize = lists.map(|(old, new)| old.iter().filter(|at| new.contains(at)).count()).sum();
    Some(shared as f64 / (k * old.len() / ranked) as f64)
}
