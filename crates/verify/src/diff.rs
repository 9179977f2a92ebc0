//! What changes for the callers of a model when another takes its place.

use itertools::Itertools;
use serde::Serialize;
use tfport_analyse::Misses;
use tfport_feed::bare;
use tfport_ir::Mention;
use tfport_logs::{Progress, Traffic};
use tfport_model::{Error, Feed, Model, Outputs, Port, Result, Size};

use crate::compare::Tolerance;
use crate::contender::Contender;
use crate::drift::{OutputDrift, drift};
use crate::evidence;
use crate::tally::{OutputTally, Tally};

/// The examples that are made up for a signature which the feed does not suit.
const SAMPLE_BATCH: usize = 64;

/// Which signatures are compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signatures {
    /// Only what was loaded, since the user chose it.
    Loaded,
    All,
}

/// How far the new model's answers may be from the old one's.
#[derive(Debug, Clone, Copy)]
pub struct Thresholds {
    pub max_drift: f64,
    pub top_k: usize,
    pub min_overlap: f64,
    /// How much a rate of unknown keys may rise.
    pub max_unknown: f64,
}

/// A column of labels.
#[derive(Debug, Clone)]
pub struct Label {
    /// Without one, the labels are for each output that has a score per row and no labels of its own.
    pub output: Option<String>,
    pub column: String,
}

impl Label {
    /// Which of `labels` are for this output.
    pub(crate) fn of_output(labels: &[Self], name: &str) -> Option<usize> {
        let own = labels.iter().position(|label| label.output.as_deref().map(bare) == Some(bare(name)));
        own.or_else(|| labels.iter().position(|label| label.output.is_none()))
    }
}

/// What to compare, and what passes.
#[derive(Debug, Clone)]
pub struct Question {
    pub signatures: Signatures,
    pub thresholds: Thresholds,
    /// For the outputs that labels judge, which may change freely if they get no worse.
    pub labelled_thresholds: Thresholds,
    pub labels: Vec<Label>,
    /// The column that says which rows are ranked together.
    pub group: Option<String>,
    /// The share of a figure that may be lost, however significantly.
    pub max_loss: f64,
    /// By column, what to pad its lists with.
    pub pads: Vec<(String, String)>,
}

#[derive(Debug, Default, Serialize)]
pub struct Diff {
    /// How many rows the log had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    /// Changes that break a caller, or pass a threshold.
    pub problems: Vec<String>,
    /// Changes that do not.
    pub notes: Vec<String>,
    pub outputs: Vec<OutputDrift>,
    pub tables: Vec<UnknownKeys>,
}

#[derive(Debug, Serialize)]
pub struct UnknownKeys {
    /// Unless it is the loaded one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    /// The inputs that the keys come from.
    pub source: String,
    pub old_rate: Option<f64>,
    pub new_rate: f64,
}

/// Compares the interfaces, and then, if `traffic` suits both, the answers.
pub fn diff(
    old: &mut Contender,
    new: &mut Contender,
    traffic: Option<Traffic>,
    question: &Question,
    progress: &dyn Progress,
) -> Result<Diff> {
    let mut diff = Diff::default();
    let models = old.model().cloned().zip(new.model().cloned());
    let takes_the_same_feed = match &models {
        Some((old, new)) => {
            diff.compare_signatures(old, new);
            diff.compare_interfaces(old, new)
        }
        None => diff.compare_names(old, new),
    };
    let outputs = old.output_names();
    let named = question.labels.iter().flat_map(|label| &label.output);
    if let Some(name) = named.into_iter().find(|name| !outputs.iter().any(|output| bare(output) == bare(name))) {
        return Err(Error::new(format_args!("there is no output `{name}` to judge"))
            .with_help(format_args!("the outputs are {}", tfport_ir::listed(outputs))));
    }
    let mut feed = if let Some(Traffic::Feed(feed)) = &traffic { Some(feed.clone()) } else { None };
    if let (true, Some(traffic)) = (takes_the_same_feed, traffic) {
        let mut tally = Tally::of([old, new], traffic, question, progress)?;
        feed = feed.or(tally.first_feed.take());
        let lack = diff.compare_answers(old, tally, question)?;
        diff.problems.extend(lack.map(|lack| format!("{lack}; give a feed of real examples")));
    }
    let Some((old, new)) = &models else { return Ok(diff) };
    let in_new = new.signatures();
    let is_left = |name: &String| {
        let was_compared = old.signature() == Some(name) && new.signature() == Some(name);
        question.signatures == Signatures::All && in_new.contains(name) && !was_compared
    };
    // A better model's other signatures move too, and have no labels to show that.
    let thresholds = if question.labels.is_empty() { question.thresholds } else { question.labelled_thresholds };
    let without_labels = Question { labels: Vec::new(), group: None, thresholds, ..question.clone() };
    for name in old.signatures().into_iter().filter(is_left) {
        let mut part = Diff::default();
        if let Err(error) = part.compare_signature(old, new, &name, feed.as_ref(), &without_labels) {
            part.problems.push(error.worded(Mention::as_flag).message().into());
        }
        diff.add_signature(&name, part);
    }
    Ok(diff)
}

/// What `feed` holds of the model's inputs, if that is all that it needs.
fn part_for(model: &Model, feed: &Feed) -> Option<Feed> {
    let mut part = Feed::new();
    for port in model.inputs() {
        part.insert(port.name(), feed.tensor(port.name(), port.dtype()).ok()?);
    }
    model.session().run(&part).is_ok().then_some(part)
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

    /// Gives whether the new model takes every feed that the old one does.
    fn compare_interfaces(&mut self, old: &Model, new: &Model) -> bool {
        let sound = self.problems.len();
        self.compare_ports("input", old.inputs(), new.inputs());
        let takes_the_same_feed = self.problems.len() == sound;
        if old.outputs().is_empty() || new.outputs().is_empty() {
            // Their types depend on the feed.
            let kept = new.output_names();
            let gone = old.output_names().into_iter().filter(|name| !kept.contains(name));
            self.problems.extend(gone.map(|name| format!("the output `{name}` is gone")));
        } else {
            self.compare_ports("output", old.outputs(), new.outputs());
        }
        takes_the_same_feed
    }

    /// As [`Diff::compare_interfaces`], where a side is a converted model. Types and shapes then show in the run.
    fn compare_names(&mut self, old: &Contender, new: &Contender) -> bool {
        let lacks = |all: &[&str], name: &str| !all.iter().any(|known| bare(known) == bare(name));
        let sound = self.problems.len();
        if let (Some(taken), Some([needed, _])) = (old.input_names(), new.input_names()) {
            let added = needed.into_iter().filter(|name| lacks(&taken.concat(), name));
            self.problems.extend(added.map(|name| format!("the input `{name}` is new")));
        }
        let takes_the_same_feed = self.problems.len() == sound;
        let gone = old.output_names().into_iter().filter(|name| lacks(&new.output_names(), name));
        self.problems.extend(gone.map(|name| format!("the output `{name}` is gone")));
        takes_the_same_feed
    }

    /// Compares a signature other than the loaded one, for which the feed may not be meant.
    fn compare_signature(
        &mut self,
        old: &Model,
        new: &Model,
        name: &str,
        feed: Option<&Feed>,
        question: &Question,
    ) -> Result<()> {
        let Ok(before) = old.with_signature(name) else {
            let before = old.declared_ports(name);
            let after = new.declared_ports(name);
            self.compare_ports("input", &before.inputs, &after.inputs);
            self.compare_ports("output", &before.outputs, &after.outputs);
            self.notes.push("it does not load, so only the ports that it declares are compared".into());
            if feed.is_some() {
                self.problems.push("its answers cannot be compared; choose the signatures with --signature".into());
            }
            return Ok(());
        };
        let after = new.with_signature(name).map_err(|error| error.context("the new model"))?;
        let (true, Some(feed)) = (self.compare_interfaces(&before, &after), feed) else { return Ok(()) };
        let feed = match part_for(&before, feed) {
            Some(part) => part,
            None => {
                self.notes.push("the feed does not suit it, so it is compared on made-up examples".into());
                let context = "give it a feed of its own with --signature";
                Feed::from(
                    &tfport_analyse::ordinary_sample(&before, SAMPLE_BATCH).map_err(|error| error.context(context))?,
                )
            }
        };
        let [mut before, mut after] = [before, after].map(Contender::Model);
        let tally = Tally::of([&mut before, &mut after], Traffic::Feed(feed), question, &())?;
        let lack = self.compare_answers(&before, tally, question)?;
        self.notes.extend(lack);
        Ok(())
    }

    fn add_signature(&mut self, name: &str, part: Self) {
        let placed = |text: String| format!("in the signature `{name}`, {text}");
        self.problems.extend(part.problems.into_iter().map(placed));
        self.notes.extend(part.notes.into_iter().map(placed));
        let signature = || Some(name.to_owned());
        self.outputs.extend(part.outputs.into_iter().map(|output| OutputDrift { signature: signature(), ..output }));
        self.tables.extend(part.tables.into_iter().map(|keys| UnknownKeys { signature: signature(), ..keys }));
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

    /// Gives the reason, if the feed is no evidence.
    fn compare_answers(&mut self, old: &Contender, tally: Tally, question: &Question) -> Result<Option<String>> {
        self.rows = tally.rows;
        let has_judge = tally.outputs.iter().any(|output| output.judge.is_some());
        let mut before = Vec::new();
        for OutputTally { name, sample, judge, mismatch } in tally.outputs {
            if let Some(mismatch) = mismatch {
                self.problems.push(mismatch);
                continue;
            }
            let [old, new] = sample.values()?;
            let limits = if judge.is_some() { question.labelled_thresholds } else { question.thresholds };
            let totals = sample.is_thinned().then_some(&sample.totals);
            let mut output = drift(&name, &old, &new, totals, limits, &mut self.problems)?;
            let quality = judge.map(|judge| judge.finish(&name, limits.top_k, question.max_loss, &mut self.problems));
            output.quality = quality.transpose()?;
            let label = Label::of_output(&question.labels, &name).map(|label| &question.labels[label]);
            if let Some(label) =
                label.filter(|label| output.quality.is_none() && (label.output.is_some() || !has_judge))
            {
                self.problems.push(format!(
                    "`{name}` cannot be judged by `{}`: it has no float score for each label",
                    label.column
                ));
            }
            self.outputs.push(output);
            before.push((name, old));
        }
        self.compare_tables(tally.misses, question.thresholds);
        let live = old.model().map_or_else(|| old.output_names(), Model::outputs_that_depend_on_feed);
        let exactly = Tolerance::stated(Some(0.0), Some(0.0));
        Ok(evidence::lacking_in(&Outputs::from_iter(before), &live, !tally.has_values, exactly))
    }

    fn compare_tables(&mut self, [before, after]: [Vec<Misses>; 2], thresholds: Thresholds) {
        let rate = |misses: &Misses| misses.unknown as f64 / misses.lookups.max(1) as f64;
        for after in after {
            let (old_rate, new_rate) =
                (before.iter().find(|other| other.source == after.source).map(rate), rate(&after));
            if let Some(old_rate) = old_rate.filter(|old_rate| new_rate - old_rate > thresholds.max_unknown) {
                let rise =
                    format!("from {old_rate:.3} to {new_rate:.3}, past --max-unknown {}", thresholds.max_unknown);
                self.problems.push(format!("the rate of unknown keys in `{}` rises {rise}", after.source));
            }
            self.tables.push(UnknownKeys { signature: None, source: after.source, old_rate, new_rate });
        }
    }
}
