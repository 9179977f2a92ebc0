//! Embedding bags. Scattering every number is slow in onnxruntime, so sorted bags are padded to one length and summed.

use tfport_ir::matcher::Matcher;
use tfport_ir::op::{Combiner, Reduce};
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
    let multiplies = width >= WIDE && bag.ids.is_some() && site.ty(0).count().is_some_and(|count| count > 0);
    if multiplies {
        // Padding then reads row 0 with a weight of 0, which needs that row to be finite.
        is_unfit = is_unfit | (bag.table.at(0) * 0.0).is_nan().any();
    }
    site.net.branch(is_unfit, &[form(site.result())], &|is_unfit| {
        vec![if is_unfit { bag.scattered(differ.is_some()) } else { bag.padded(&runs, width, multiplies) }]
    })[0]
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
            segments: segments.compress(opens),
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
        }
        .as_column(self.rank);
        // Without weights, only an empty bag has nothing to divide by, and its sums are 0 already.
        if self.weights.is_some() { (sums / divisor).unless(divisor.equals(0), 0) } else { sums / divisor.max(1) }
    }

    /// For runs that fit, and a table of `width` columns.
    fn padded(&self, runs: &Runs<'n>, width: usize, multiplies: bool) -> Wire<'n> {
        let net = self.table.net;
        let of_each_bag = |x: Wire<'n>| scatter::placed(net.int(0), self.count, runs.segments, x);
        let lengths = of_each_bag(runs.lengths);
        // Bags lie along the rows for a product, and along the columns for a sum.
        let along = usize::from(multiplies);
        let places = runs.longest.iota().unsqueeze(1 - along);
        let is_padding = lengths.unsqueeze(along).less_equal(places);
        let entries = (of_each_bag(runs.starts).unsqueeze(along) + places).unless(is_padding, -1);
        // Padding reads a last entry of zeros.
        let padded =
            |x: Wire<'n>, sizes: &[usize]| net.concat(&[x, x.like(0).expand(net.sizes(sizes))], 0).gather(entries, 0);

        let sums = match self.ids.filter(|_| multiplies) {
            Some(ids) => {
                let factors = self.weights.map_or_else(|| (!is_padding).cast(self.table.dtype), |x| padded(x, &[1]));
                factors.unsqueeze(1).matmul(self.table.gather(padded(ids, &[1]), 0)).squeeze(1)
            }
            None => padded(self.terms(), &[1, width]).reduce("ReduceSum", &[0], false),
        };
        match self.weights {
            Some(weights) => self.divided(sums, weights, |x| padded(x, &[1]).reduce("ReduceSum", &[along], false)),
            None => self.divided(sums, self.table.like(1), |_| lengths.cast(self.table.dtype)),
        }
    }
}
