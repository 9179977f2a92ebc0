//! Embedding bags. Scattering every number is slow in onnxruntime, so sorted bags are padded to one length and summed.

use tfport_ir::matcher::Matcher;
use tfport_ir::op::{Combiner, Reduce};
use tfport_tensor::Constant;
use tfport_tensor::DType::I64;

use super::ragged::opens_run;
use super::segments::{descents, segment};
use super::{Site, form, indexing, scatter};
use crate::net::Wire;

/// Bags are padded if that makes at most this many times as many entries.
const MOST_PADDING: i64 = 4;
/// From this width on, a batched product of weights and rows is the faster sum.
const WIDE: usize = 32;

#[derive(Clone, Copy)]
struct Bag<'n> {
    table: Wire<'n>,
    rank: usize,
    /// `None` if the table has one row for each entry.
    ids: Option<Wire<'n>>,
    segments: Wire<'n>,
    count: Wire<'n>,
    weights: Option<Wire<'n>>,
    combiner: Combiner,
}

pub fn embedding_bag<'n>(site: &Site<'_, 'n>, combiner: Combiner) -> Wire<'n> {
    let is_in_order = site.scope.graph.is_iota(site.node.inputs[1]) && site.dims(0)[..1] == *site.dims(1);
    let bag = Bag {
        table: site.wire(0),
        rank: site.rank(0),
        ids: (!is_in_order).then(|| indexing::checked(site, 1).cast(I64)),
        segments: site.wire(2).cast(I64),
        count: site.wire(3),
        weights: site.optional(4),
        combiner,
    };
    let operands = [1, 4].into_iter().filter(|&operand| site.optional(operand).is_some());
    let uneven = operands.filter(|&operand| site.dims(operand) != site.dims(2));
    let differ = uneven.map(|operand| !site.wire(operand).size(0).equals(bag.segments.size(0))).reduce(|a, b| a | b);
    let width = if let [_, width] = site.dims(0) { width.size().filter(|&width| width > 0) } else { None };
    let Some(width) = width else { return bag.scattered(differ.is_some()) };

    let runs = Runs::of(bag.segments);
    let mut is_unfit = differ.into_iter().fold(runs.are_unfit(&bag), |a, b| a | b);
    let padding = Padding::of(site, &bag, width);
    if padding == Padding::ZeroWeights {
        is_unfit = is_unfit | (bag.table.at(0) * 0.0).is_nan().any();
    }
    site.net.branch(is_unfit, &[form(site.result())], &|is_unfit| {
        vec![if is_unfit { bag.scattered(differ.is_some()) } else { bag.padded(&runs, width, padding) }]
    })[0]
}

/// How the places that a short bag leaves open come to add nothing.
#[derive(Clone, Copy, PartialEq)]
enum Padding {
    /// They read row 0 with a weight of 0, which needs that row to be finite. A product then takes the sums.
    ZeroWeights,
    /// They read the table's last row, which holds zeros.
    LastRow,
    /// The entries' rows are gathered first, and zeros put beside them.
    ZeroTerm,
}

impl Padding {
    fn of(site: &Site<'_, '_>, bag: &Bag<'_>, width: usize) -> Self {
        let ends_with_zeros = |table: &Constant| {
            let last_row = table.picked(vec![table.shape()[0] - 1].into()).load();
            last_row.is_ok_and(|row| row.bytes().iter().all(|&byte| byte == 0))
        };
        if bag.ids.is_none() || site.ty(0).count().is_none_or(|count| count == 0) {
            Self::ZeroTerm
        } else if width >= WIDE {
            Self::ZeroWeights
        } else if bag.weights.is_none() && site.scope.graph.constant(site.node.inputs[0]).is_some_and(ends_with_zeros) {
            Self::LastRow
        } else {
            Self::ZeroTerm
        }
    }
}

/// The runs of equal segments.
struct Runs<'n> {
    segments: Wire<'n>,
    starts: Wire<'n>,
    lengths: Wire<'n>,
    longest: Wire<'n>,
}

impl<'n> Runs<'n> {
    fn of(segments: Wire<'n>) -> Self {
        let (net, entries) = (segments.net, segments.size(0));
        let opens = opens_run(segments);
        let starts = entries.iota().compress(opens);
        let lengths = net.join(&[starts, entries]).slice(0, 1, i64::MAX) - starts;
        Self {
            segments: segments.take(1, starts),
            starts,
            lengths,
            longest: lengths.reduce("ReduceMax", &[0], false).max(1),
        }
    }

    /// Whether they are out of order or uneven. Also if there are none, or if the last is past the count, which must fail.
    fn are_unfit(&self, bag: &Bag<'n>) -> Wire<'n> {
        let last = bag.count.net.join(&[bag.count, self.segments]).at(-1);
        let are_uneven = (bag.count * self.longest).greater(bag.segments.size(0) * MOST_PADDING);
        descents(self.segments).any() | are_uneven | bag.count.less_equal(last)
    }
}

impl<'n> Bag<'n> {
    fn terms(&self) -> Wire<'n> {
        let rows = self.ids.map_or(self.table, |ids| self.table.gather(ids, 0));
        self.weights.map_or(rows, |weights| rows * weights.as_column(self.rank))
    }

    /// For any segments.
    fn scattered(&self, may_differ: bool) -> Wire<'n> {
        let Self { segments, count, rank, .. } = *self;
        let terms = self.terms();
        if may_differ {
            let differs = !terms.size(0).equals(segments.size(0));
            segments.net.fail_if(differs, "there must be one segment id for each id");
        }
        let weights = self.weights.unwrap_or_else(|| self.table.like(1));
        let total = |x: Wire<'n>| segment(x.broadcast(segments.shape()), 1, segments, count, Reduce::Sum);
        self.divided(segment(terms, rank, segments, count, Reduce::Sum), weights, total)
    }

    /// `total` sums a number for each of `weights` over each bag.
    fn divided(&self, sums: Wire<'n>, weights: Wire<'n>, total: impl Fn(Wire<'n>) -> Wire<'n>) -> Wire<'n> {
        let divisor = match self.combiner {
            Combiner::Sum => return sums,
            Combiner::Mean => total(weights),
            Combiner::SqrtN => total(weights * weights).apply("Sqrt"),
        };
        // Without weights, only an empty bag has nothing to divide by, and its sums are 0 already.
        if self.weights.is_none() {
            return sums / divisor.max(1).as_column(self.rank);
        }
        let divisor = divisor.as_column(self.rank);
        (sums / divisor).unless(divisor.equals(0), 0)
    }

    /// For runs that fit, and a table of `width` columns.
    fn padded(&self, runs: &Runs<'n>, width: usize, padding: Padding) -> Wire<'n> {
        let net = self.table.net;
        let of_each_bag = |x: Wire<'n>| scatter::placed(net.int(0), self.count, runs.segments, x);
        let lengths = of_each_bag(runs.lengths);
        // Bags lie along the rows for a product, and along the columns for a sum.
        let along = usize::from(padding == Padding::ZeroWeights);
        let places = runs.longest.iota().unsqueeze(1 - along);
        let is_taken = places.less(lengths.unsqueeze(along));
        // Entries count from 1, and open places read an entry 0 that is put in front. `Where` would be slower.
        let entries = ((of_each_bag(runs.starts) + 1).unsqueeze(along) + places) * is_taken.cast(I64);
        let padded = |x: Wire<'n>, filler: i64| {
            net.join(&[x.like(filler), x]).take(1, entries.flatten()).reshape(entries.shape())
        };

        let sums = match (padding, self.ids) {
            (Padding::ZeroWeights, Some(ids)) => {
                let factors = self.weights.map_or_else(|| is_taken.cast(self.table.dtype), |x| padded(x, 0));
                factors.unsqueeze(1).matmul(self.table.gather(padded(ids, 0), 0)).squeeze(1)
            }
            (Padding::LastRow, Some(ids)) => self.table.gather(padded(ids, -1), 0).reduce("ReduceSum", &[0], false),
            _ => {
                let zeros = self.table.like(0).expand(net.sizes(&[1, width]));
                net.concat(&[zeros, self.terms()], 0).gather(entries, 0).reduce("ReduceSum", &[0], false)
            }
        };
        match self.weights {
            Some(weights) => self.divided(sums, weights, |x| padded(x, 0).reduce("ReduceSum", &[along], false)),
            None => self.divided(sums, self.table.like(1), |_| lengths.cast(self.table.dtype)),
        }
    }
}
