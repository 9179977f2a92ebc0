//! What changes for the callers of a model when another takes its place.

use itertools::Itertools;
use serde::Serialize;
use tfport_ir::Mention;
use tfport_model::{Feed, Model, Port, Result, Size};

use crate::compare::Tolerance;
use crate::drift::{OutputDrift, drift};
use crate::evidence;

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
pub struct UnknownKeys {
    /// Unless it is the loaded one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    /// The inputs that the keys come from.
    pub source: String,
    pub old_rate: Option<f64>,
    pub new_rate: f64,
}

/// Compares the interfaces, and then, if `feed` suits both, the answers.
pub fn diff(
    old: &Model,
    new: &Model,
    feed: Option<&Feed>,
    signatures: Signatures,
    thresholds: Thresholds,
) -> Result<Diff> {
    let mut diff = Diff::default();
    diff.compare_signatures(old, new);
    if let (true, Some(feed)) = (diff.compare_interfaces(old, new), feed)
        && let Some(lack) = diff.compare_answers(old, new, feed, thresholds)?
    {
        diff.problems.push(format!("{lack}; give a feed of real examples"));
    }
    let in_new = new.signatures();
    let is_left = |name: &String| {
        let was_compared = old.signature() == Some(name) && new.signature() == Some(name);
        signatures == Signatures::All && in_new.contains(name) && !was_compared
    };
    for name in old.signatures().into_iter().filter(is_left) {
        let mut part = Diff::default();
        if let Err(error) = part.compare_signature(old, new, &name, feed, thresholds) {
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

    /// Compares a signature other than the loaded one, for which the feed may not be meant.
    fn compare_signature(
        &mut self,
        old: &Model,
        new: &Model,
        name: &str,
        feed: Option<&Feed>,
        thresholds: Thresholds,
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
        let lack = self.compare_answers(&before, &after, &feed, thresholds)?;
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
    fn compare_answers(
        &mut self,
        old: &Model,
        new: &Model,
        feed: &Feed,
        thresholds: Thresholds,
    ) -> Result<Option<String>> {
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
            self.outputs.push(drift(name, before, after, thresholds, &mut self.problems)?);
        }
        self.compare_tables(old, new, feed, thresholds)?;
        Ok(evidence::lacking(old, feed, &before, Tolerance::stated(Some(0.0), Some(0.0))))
    }

    fn compare_tables(&mut self, old: &Model, new: &Model, feed: &Feed, thresholds: Thresholds) -> Result<()> {
        let rate = |misses: &tfport_analyse::Misses| misses.unknown as f64 / misses.lookups.max(1) as f64;
        let before = tfport_analyse::misses(old, feed)?;
        for after in tfport_analyse::misses(new, feed)? {
            let (old_rate, new_rate) =
                (before.iter().find(|other| other.source == after.source).map(rate), rate(&after));
            if let Some(old_rate) = old_rate.filter(|old_rate| new_rate - old_rate > thresholds.max_unknown) {
                let rise =
                    format!("from {old_rate:.3} to {new_rate:.3}, past --max-unknown {}", thresholds.max_unknown);
                self.problems.push(format!("the rate of unknown keys in `{}` rises {rise}", after.source));
            }
            self.tables.push(UnknownKeys { signature: None, source: after.source, old_rate, new_rate });
        }
        Ok(())
    }
}
