//! Running one model on portions, and on Arrow batches that are in memory.

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use itertools::Itertools;
use tfport_ir::{Diagnostic, Result};
use tfport_model::{Feed, Model, Outputs, Session};

use crate::answers::{Answer, Answers};
use crate::batch::Batch;
use crate::kept::Kept;
use crate::log::{Traffic, locate};
use crate::read::cells_of;
use crate::stream::{Group, Stream, Threads};
use crate::wants::{Cuts, Wants};
use crate::write::Layout;

/// One worker's hold on a model.
pub struct Scorer<'a> {
    wants: &'a Wants,
    session: Session,
}

impl<'a> Scorer<'a> {
    /// `wants` are those of `model`.
    pub fn new(model: &Model, wants: &'a Wants, threads: Threads) -> Self {
        let session = match threads {
            Threads::One => model.session_on_one_thread(),
            Threads::All => model.session(),
        };
        Self { wants, session }
    }

    /// The answers for one portion.
    pub fn score(&mut self, groups: &[Group]) -> Result<Answers> {
        let outputs: Vec<_> = groups.iter().map(|group| self.session.run(&group.feed)).try_collect()?;
        Answer::gather(self.wants, groups, &outputs)
    }
}

impl Traffic {
    /// All of it as one feed for `model`.
    pub fn into_feed(self, model: &Model, pads: &[(String, String)]) -> Result<Feed> {
        let wants =
            Wants { cuts: Cuts::Nowhere(Diagnostic::new("it is one feed")), ..Wants::for_traffic(model, &self) };
        let mut whole = Feed::new();
        let stream = Stream { wants: vec![&wants], extra: Vec::new(), pads, progress: &() };
        stream.run(
            self,
            |_| (),
            |(), portion| Ok(portion),
            |mut portion| {
                whole = portion.groups.remove(0).remove(0).feed;
                Ok(())
            },
        )?;
        Ok(whole)
    }
}

/// A batch of answers for each of `batches`, or one for all if the model mixes its examples. `run` evaluates the model.
pub fn score_arrow(
    model: &Model,
    stream: &Stream<'_>,
    schema: &Schema,
    batches: &[RecordBatch],
    run: &mut dyn FnMut(&Feed) -> Result<Outputs>,
) -> Result<Vec<RecordBatch>> {
    let plan = stream.plan(&schema.fields().iter().map(|field| field.name().clone()).collect_vec(), false)?;
    let layout =
        Layout::arrow(model, stream.extra.iter().map(|name| Kept { name: name.clone(), dtype: None }).collect())?;
    let batch_of = |batch: &RecordBatch| Batch { rows: batch.num_rows(), columns: cells_of(batch) };
    let mut score = |batch: &Batch| {
        let portion = plan.portion(batch, None)?;
        let outputs: Vec<_> = portion.groups[0].iter().map(|group| run(&group.feed)).try_collect()?;
        layout.record_batch(&portion, &Answer::gather(stream.wants[0], &portion.groups[0], &outputs)?)
    };
    if batches.is_empty() {
        return Ok(vec![score(&batch_of(&RecordBatch::new_empty(schema.clone().into())))?]);
    }
    if stream.forbids_cuts().is_some() {
        return Ok(vec![score(&Batch::concat(&batches.iter().map(batch_of).collect_vec()))?]);
    }
    let mut before = 0;
    let located = |batch: &RecordBatch| {
        let first = before;
        before += batch.num_rows();
        score(&batch_of(batch)).map_err(|error| {
            let attempt =
                |rows: std::ops::Range<usize>| score(&batch_of(&batch.slice(rows.start, rows.len()))).map(drop);
            match locate(batch.num_rows(), error, attempt) {
                (rows, error) if rows.len() == 1 => {
                    error.context(format_args!("the row at index {}", first + rows.start))
                }
                (_, error) => error,
            }
        })
    };
    batches.iter().map(located).collect()
}
