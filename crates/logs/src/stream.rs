//! Takes traffic to one or more models, a portion at a time.

use std::ops::Range;

use itertools::Itertools;
use tfport_feed::{Feed, bare};
use tfport_ir::{Diagnostic, Result, listed};

use crate::batch::Batch;
use crate::binder::{Binder, Offer};
use crate::cells::Cells;
use crate::log::{Log, Piece, Traffic};
use crate::pipeline::in_order;
use crate::read::Request;
use crate::wants::{Cuts, Wants};

/// Hears how a stream goes.
pub trait Progress {
    /// `share` is how much of the log that is, if its length is known.
    fn reached(&self, rows: u64, share: Option<f64>);
    /// Something that the user should know.
    fn note(&self, text: &str);
}

/// For callers that show nothing.
impl Progress for () {
    fn reached(&self, _: u64, _: Option<f64>) {}
    fn note(&self, _: &str) {}
}

/// Some rows of a portion that run together.
pub struct Group {
    /// Their positions in the portion; `None` for all.
    pub rows: Option<Vec<usize>>,
    /// The model's inputs.
    pub feed: Feed,
}

/// Consecutive rows of the traffic.
pub struct Portion {
    /// Unless it is a plain feed.
    pub rows: Option<usize>,
    /// The feeds for each model.
    pub groups: Vec<Vec<Group>>,
    /// Each of [`Stream::extra`].
    pub extra: Vec<Cells>,
    /// Where the rows are in a log.
    pub place: Option<String>,
}

/// How many threads a worker's model may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Threads {
    /// Each core has a worker.
    One,
    /// There is only one portion.
    All,
}

/// What to take from the traffic.
pub struct Stream<'a> {
    /// Each model that is fed.
    pub wants: Vec<&'a Wants>,
    /// Columns that the caller reads itself, such as labels.
    pub extra: Vec<String>,
    /// By column, what to pad its lists with.
    pub pads: &'a [(String, String)],
    /// Who hears how it goes.
    pub progress: &'a dyn Progress,
}

/// Makes portions from batches.
pub(crate) struct Plan<'a> {
    binders: Vec<Binder<'a>>,
    extra: &'a [String],
    /// All that are read.
    pub columns: Vec<String>,
    is_whole: bool,
}

impl Plan<'_> {
    pub fn portion(&self, batch: &Batch, place: Option<String>) -> Result<Portion> {
        Ok(Portion {
            rows: Some(batch.rows),
            groups: self.binders.iter().map(|binder| binder.bind(batch, self.is_whole)).try_collect()?,
            extra: self.extra.iter().map(|name| batch.cells(name)).collect(),
            place,
        })
    }

    fn portion_of(&self, piece: &Piece, rows: Range<usize>) -> Result<Portion> {
        self.portion(&piece.decode(rows.clone(), &self.columns)?, Some(piece.place(rows)))
    }
}

impl Stream<'_> {
    /// Why the log must be one batch.
    pub(crate) fn forbids_cuts(&self) -> Option<&Diagnostic> {
        self.wants.iter().find_map(|wants| if let Cuts::Nowhere(reason) = &wants.cuts { Some(reason) } else { None })
    }

    pub(crate) fn plan(&self, columns: &[String], has_loose_rows: bool) -> Result<Plan<'_>> {
        let offer = Offer::new(columns, has_loose_rows, self.pads);
        let mut named = self.extra.iter().chain(self.pads.iter().map(|(name, _)| name));
        if let Some(name) = named.find(|name| !columns.contains(name)) {
            return Err(offer.lacks(format_args!("`{name}`")));
        }
        let binders: Vec<_> = self.wants.iter().map(|wants| Binder::new(wants, &offer)).try_collect()?;
        let defaulted = binders.iter().flat_map(|binder| &binder.defaulted).unique().collect_vec();
        if !defaulted.is_empty() {
            self.progress.note(&format!("no column gives {}, so every Example lacks that", listed(defaulted)));
        }
        let columns = binders.iter().flat_map(Binder::columns).chain(&self.extra).unique().cloned().collect();
        Ok(Plan { binders, extra: &self.extra, columns, is_whole: self.forbids_cuts().is_some() })
    }

    /// Those of a table's `columns` that would be read. Fails if one is lacking.
    pub fn columns_read(&self, columns: &[String]) -> Result<Vec<String>> {
        Ok(self.plan(columns, false)?.columns)
    }

    /// Does `work` on each portion, on any thread and with a `state` for each, and hands the results to `consume` in
    /// order. There is at least one portion, even if it has no rows.
    ///
    /// After a failure, `work` is tried on fewer and fewer of the same rows, to find the one to name.
    pub fn run<S, T: Send>(
        &self,
        traffic: Traffic,
        state: impl Fn(Threads) -> S + Sync,
        work: impl Fn(&mut S, Portion) -> Result<T> + Sync,
        mut consume: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let log = match traffic {
            Traffic::Feed(feed) => return consume(work(&mut state(Threads::All), self.of_feed(feed)?)?),
            Traffic::Log(log) => log,
        };
        let plan = self.plan(&log.columns(), log.has_loose_rows()).map_err(|error| in_log(error, &log))?;
        let rows = self.wants.iter().map(|wants| wants.batch_rows).min().unwrap_or(1);
        let mut meter = Meter::new(&log, self.progress);
        let mut pieces = log.into_pieces(Request { columns: plan.columns.clone().into(), rows });
        let opening: Vec<_> = pieces.by_ref().take(2).try_collect()?;
        let is_short = opening.len() < 2;
        if opening.is_empty() || plan.is_whole {
            if let Some(reason) = self.forbids_cuts().filter(|_| !is_short) {
                let node = reason.node().map_or(String::new(), |node| format!(" (node {}, {})", node.name, node.op));
                self.progress
                    .note(&format!("the whole log is run as one batch, in memory: {}{node}", reason.message()));
            }
            let portion = whole(&plan, opening.into_iter().map(Ok).chain(pieces).try_collect()?)?;
            return consume(work(&mut state(Threads::All), portion)?);
        }
        let located = |state: &mut S, piece: Piece| {
            let mut attempt = |rows| work(state, plan.portion_of(&piece, rows)?);
            let result =
                attempt(0..piece.rows()).map_err(|error| piece.locate(error, |rows| attempt(rows).map(drop)))?;
            Ok((result, piece.rows(), piece.position))
        };
        in_order(
            opening.into_iter().map(Ok).chain(pieces),
            if is_short { 1 } else { tfport_runtime::thread_limit() },
            || state(if is_short { Threads::All } else { Threads::One }),
            located,
            |(result, rows, position)| consume(result).map(|()| meter.advance(rows, position)),
        )
    }

    /// A plain feed goes to the models as it is, without the extra columns that are no inputs.
    fn of_feed(&self, mut feed: Feed) -> Result<Portion> {
        let extra = self.extra.iter().map(|name| feed.rows_of(name).map(Cells::parsed)).try_collect()?;
        let inputs = |wants: &&'_ Wants| {
            wants
                .inputs
                .iter()
                .map(|input| &input.port.name)
                .chain(&wants.unused)
                .map(|name| bare(name).to_owned())
                .collect_vec()
        };
        let inputs = self.wants.iter().flat_map(inputs).collect_vec();
        self.extra
            .iter()
            .filter(|name| !inputs.iter().any(|input| input == bare(name)))
            .for_each(|name| feed.remove(name));
        let groups = self.wants.iter().map(|_| vec![Group { rows: None, feed: feed.clone() }]).collect();
        Ok(Portion { rows: None, groups, extra, place: None })
    }
}

fn in_log(error: Diagnostic, log: &Log) -> Diagnostic {
    let each = error.split().into_iter().map(|problem| problem.context(log.name()));
    Diagnostic::all(each).expect("there was a problem")
}

fn whole(plan: &Plan<'_>, pieces: Vec<Piece>) -> Result<Portion> {
    let decode = |piece: &Piece| {
        let attempt = |rows| piece.decode(rows, &plan.columns);
        attempt(0..piece.rows()).map_err(|error| piece.locate(error, |rows| attempt(rows).map(drop)))
    };
    let batches: Vec<_> = pieces.iter().map(decode).try_collect()?;
    plan.portion(&Batch::concat(&batches), None).map_err(|error| {
        let fails_alike = |piece: &Piece, rows| match plan.portion_of(piece, rows) {
            Err(own) if own.message() == error.message() => Err(own),
            _ => Ok(()),
        };
        let culprit = pieces.iter().find(|piece| fails_alike(piece, 0..piece.rows()).is_err());
        culprit.map_or(error.clone(), |piece| piece.locate(error.clone(), |rows| fails_alike(piece, rows)))
    })
}

/// Counts what has been consumed.
pub(crate) struct Meter<'a> {
    progress: &'a dyn Progress,
    length: Option<u64>,
    rows: u64,
}

impl<'a> Meter<'a> {
    pub fn new(log: &Log, progress: &'a dyn Progress) -> Self {
        Self { progress, length: log.length(), rows: 0 }
    }

    pub fn advance(&mut self, rows: usize, position: u64) {
        self.rows += rows as u64;
        self.progress.reached(self.rows, self.length.map(|length| position as f64 / length.max(1) as f64));
    }
}
