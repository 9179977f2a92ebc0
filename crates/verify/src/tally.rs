//! Runs two models on the same traffic, and keeps what their comparison needs, in constant memory.

use itertools::Itertools;
use tfport_analyse::{MissCounter, Misses};
use tfport_feed::{Column, bare};
use tfport_logs::{Answer, Answers, Group, Portion, Progress, Scorer, Stream, Traffic, Wants};
use tfport_model::{Error, Feed, Model, Result};

use crate::contender::Contender;
use crate::diff::{Label, Question};
use crate::evidence;
use crate::quality::{self, GroupNames, Judge};
use crate::sample::Sample;

pub(crate) const SIDES: [&str; 2] = ["the old model", "the new model"];

#[derive(Default)]
pub(crate) struct Tally {
    pub rows: Option<u64>,
    pub outputs: Vec<OutputTally>,
    /// The old and the new model's.
    pub misses: [Vec<Misses>; 2],
    pub has_values: bool,
    /// The old model's inputs in the first portion.
    pub first_feed: Option<Feed>,
}

pub(crate) struct OutputTally {
    pub name: String,
    pub sample: Sample,
    pub judge: Option<Judge>,
    /// Why it cannot be compared.
    pub mismatch: Option<String>,
}

/// What any thread can make of a portion. A converted model's answers come later, from the thread that has its engine.
struct Scored {
    portion: Portion,
    answers: [Option<Answers>; 2],
    misses: [Vec<Misses>; 2],
    has_values: bool,
    labels: Vec<Column>,
    groups: Option<GroupNames>,
}

struct Side<'a> {
    model: &'a Model,
    wants: &'a Wants,
    counter: MissCounter,
}

impl Tally {
    pub fn of(
        mut sides: [&mut Contender; 2],
        traffic: Traffic,
        question: &Question,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let wants = Contender::wants([sides[0], sides[1]], &traffic)?;
        let models = sides.each_ref().map(|side| side.model().cloned());
        let in_runtime = models.iter().zip(&wants).map(|(model, wants)| {
            model.as_ref().map(|model| Ok(Side { model, wants, counter: MissCounter::new(model)? })).transpose()
        });
        let in_runtime: Vec<Option<Side<'_>>> = in_runtime.collect::<Result<_>>()?;
        let extra = question.labels.iter().map(|label| &label.column).chain(&question.group).cloned().collect();
        let stream = Stream { wants: wants.iter().collect(), extra, pads: &question.pads, progress };
        let scorers = |threads| {
            in_runtime
                .iter()
                .map(|side| side.as_ref().map(|side| Scorer::new(side.model, side.wants, threads)))
                .collect_vec()
        };
        let mut tally = Self::default();
        let consume = |mut scored: Scored| {
            for (side, contender) in sides.iter_mut().enumerate() {
                let Contender::Converted(converted) = contender else { continue };
                let place = &scored.portion.place;
                let answers = converted.score(&wants[side], &scored.portion.groups[side], place.is_some());
                let placed = |error: Error| {
                    place.iter().fold(error.context(SIDES[side]), |error, place| error.context(place.as_str()))
                };
                scored.answers[side] = Some(answers.map_err(placed)?);
            }
            tally.add(scored, question)
        };
        stream.run(traffic, scorers, |scorers, portion| score(&in_runtime, scorers, portion, question), consume)?;
        Ok(tally)
    }

    fn add(&mut self, scored: Scored, question: &Question) -> Result<()> {
        let Scored { portion, answers, misses, has_values, labels, groups } = scored;
        let [old, new] = answers.map(|answers| answers.expect("both sides have answered"));
        let pairs = old
            .iter()
            .filter_map(|(name, old)| Some((name, [old, &new.iter().find(|(own, _)| bare(own) == bare(name))?.1])));
        let is_first = self.first_feed.is_none();
        for (position, (name, pair)) in pairs.enumerate() {
            let label = Label::of_output(&question.labels, name);
            let scores = label.and_then(|label| {
                Some([quality::scores(pair[0], &labels[label])?, quality::scores(pair[1], &labels[label])?])
            });
            if is_first {
                let judge = label.filter(|_| scores.is_some()).map(|label| Judge::new(&question.labels[label].column));
                let sample = Sample::new(question.thresholds.top_k);
                self.outputs.push(OutputTally { name: name.clone(), sample, judge, mismatch: None });
            }
            let output = &mut self.outputs[position];
            let [old, new] = pair.map(|answer| answer.tensor().clone());
            if (old.dtype(), old.shape()) != (new.dtype(), new.shape()) {
                let shapes = format!("on this feed, `{name}` was {:?}, and is {:?} now", old.shape(), new.shape());
                output.mismatch.get_or_insert(shapes);
            } else if is_first || !matches!(pair[0], Answer::Shared(_)) {
                output.sample.add([old, new])?;
            }
            match (&mut output.judge, scores.zip(label)) {
                (Some(judge), Some((scores, label))) => judge.add(&scores, &labels[label], groups.as_ref())?,
                (Some(_), None) => {
                    _ = output.mismatch.get_or_insert(format!("`{name}` does not have a score for every label"))
                }
                (None, _) => {}
            }
        }
        for (all, more) in self.misses.iter_mut().zip(misses) {
            more.into_iter().for_each(|misses| misses.add_to(all));
        }
        self.has_values |= has_values;
        self.rows = portion.rows.map(|rows| self.rows.unwrap_or(0) + rows as u64);
        self.first_feed.get_or_insert_with(|| portion.groups[0][0].feed.clone());
        Ok(())
    }
}

fn score(
    sides: &[Option<Side<'_>>],
    scorers: &mut [Option<Scorer<'_>>],
    portion: Portion,
    question: &Question,
) -> Result<Scored> {
    let in_column = |name: &str| format!("column `{name}`");
    let labels = question
        .labels
        .iter()
        .zip(&portion.extra)
        .map(|(label, cells)| quality::read_labels(cells).map_err(|error| error.context(in_column(&label.column))));
    let labels: Vec<_> = labels.try_collect()?;
    let groups = question.group.iter().zip(portion.extra.last()).next();
    let groups = groups.map(|(name, cells)| GroupNames::read(cells).map_err(|error| error.context(in_column(name))));
    let groups = groups.transpose()?;
    if let Some(groups) = &groups {
        tfport_ir::ensure!(
            labels.iter().all(|labels| labels.rows() == groups.rows()),
            "there is not a group for each label"
        );
    }
    let mut scored =
        Scored { portion, answers: [None, None], misses: Default::default(), has_values: true, labels, groups };
    for (number, (side, scorer)) in sides.iter().zip(scorers).enumerate() {
        let Some((side, scorer)) = side.as_ref().zip(scorer.as_mut()) else { continue };
        let groups = &scored.portion.groups[number];
        scored.answers[number] = Some(scorer.score(groups).map_err(|error| error.context(SIDES[number]))?);
        for Group { feed, .. } in groups {
            side.counter.count(feed)?.into_iter().for_each(|misses| misses.add_to(&mut scored.misses[number]));
        }
        scored.has_values &= !groups.iter().all(|group| evidence::is_blank(side.model, &group.feed));
    }
    Ok(scored)
}
