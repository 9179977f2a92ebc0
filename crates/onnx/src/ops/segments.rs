//! Segments, bags and counts.

use tfport_ir::op::{Combiner, Reduce};
use tfport_tensor::DType::{self, I64};
use tfport_tensor::{bf16, f16};

use super::ragged::places_in_runs;
use super::{Site, form, indexing, scatter};
use crate::net::{Net, Wire};

/// Bags are padded to one length if that makes at most this many times as many entries.
const MOST_PADDING: i64 = 4;

/// The largest or the lowest finite number of a type.
pub fn extreme(net: &Net, dtype: DType, largest: bool) -> Wire<'_> {
    let limit = match dtype {
        DType::F16 => f16::MAX.into(),
        DType::BF16 => bf16::MAX.into(),
        DType::F32 => f32::MAX.into(),
        // Integers saturate.
        _ => f64::MAX,
    };
    net.number(dtype, if largest { limit } else { -limit })
}

/// Negative segments go to a spare first row.
pub fn segment<'n>(x: Wire<'n>, rank: usize, segments: Wire<'n>, count: Wire<'n>, reduce: Reduce) -> Wire<'n> {
    let identity = match reduce {
        Reduce::Sum | Reduce::Mean => x.like(0),
        Reduce::Prod => x.like(1),
        Reduce::Min | Reduce::Max => extreme(x.net, x.dtype, reduce == Reduce::Min),
    };
    let base = identity.expand(x.net.join(&[count + 1, x.shape_from(1)]));
    scatter::rows(base, rank, segments.cast(I64).max(-1) + 1, x, Some(reduce)).slice(0, 1, i64::MAX)
}

/// Where an element of a vector is less than the one before it, or the first one less than 0.
pub fn descents(x: Wire<'_>) -> Wire<'_> {
    x.less(x.net.join(&[x.like(0), x]).slice(0, 0, -1))
}

pub fn segment_count(segments: Wire<'_>) -> Wire<'_> {
    let last = segments.net.join(&[segments.like(-1), segments]).at(-1);
    (last.cast(I64) + 1).failing_if(descents(segments))
}

pub fn embedding_bag<'n>(site: &Site<'_, 'n>, combiner: Combiner) -> Wire<'n> {
    let (net, rank) = (site.net, site.rank(0));
    let (table, ids) = (site.wire(0), indexing::checked(site, 1).cast(I64));
    let (segments, count) = (site.wire(2).cast(I64), site.wire(3));
    let weights = site.optional(4).unwrap_or_else(|| ids.filled(1).cast(table.dtype));
    let operands = [1, 4].into_iter().filter(|&operand| site.optional(operand).is_some());
    let uneven = operands.filter(|&operand| site.dims(operand) != site.dims(2));
    let differ = uneven.map(|operand| !site.wire(operand).size(0).equals(segments.size(0))).reduce(|a, b| a | b);
    let scattered = || {
        let rows = table.gather(ids, 0);
        let terms = site.optional(4).map_or(rows, |weights| rows * weights.as_column(rank));
        if differ.is_some() {
            net.fail_if(!terms.size(0).equals(segments.size(0)), "there must be one segment id for each id");
        }
        segment(terms, rank, segments, count, Reduce::Sum)
    };
    let sums = if rank == 2 && site.ty(0).count().is_some_and(|count| count > 0) {
        let bags = Bags::new(segments, count);
        // Padding reads row 0 with a weight of 0, which needs that row to be finite.
        let unfit = descents(segments).any() | (table.at(0) * 0.0).is_nan().any() | bags.are_uneven();
        let unfit = differ.map_or(unfit, |differ| unfit | differ);
        net.branch(unfit, &[form(site.result())], &|unfit| {
            vec![if unfit { scattered() } else { bags.sums(table, ids, weights) }]
        })[0]
    } else {
        scattered()
    };
    let total = |weights: Wire<'n>| {
        segment(
            if differ.is_some() { weights.broadcast(segments.shape()) } else { weights },
            1,
            segments,
            count,
            Reduce::Sum,
        )
        .as_column(rank)
    };
    let divisor = match combiner {
        Combiner::Sum => return sums,
        Combiner::Mean => total(weights),
        Combiner::SqrtN => total(weights * weights).apply("Sqrt"),
    };
    (sums / divisor).unless(divisor.equals(0), 0)
}

/// Sorted segments as a padded matrix. Their sums are then one batched product, which is several times faster in
/// onnxruntime than scattering every number.
struct Bags<'n> {
    segments: Wire<'n>,
    count: Wire<'n>,
    places: Wire<'n>,
    width: Wire<'n>,
}

impl<'n> Bags<'n> {
    fn new(segments: Wire<'n>, count: Wire<'n>) -> Self {
        let places = places_in_runs(segments);
        Self { segments, count, places, width: places.reduce("ReduceMax", &[0], false).max(0) + 1 }
    }

    /// Also if there are none, or if the last is past the count, which must fail.
    fn are_uneven(&self) -> Wire<'n> {
        let last = self.count.net.join(&[self.count, self.segments]).at(-1);
        (self.count * self.width).greater(self.segments.size(0) * MOST_PADDING) | self.count.less_equal(last)
    }

    fn sums(&self, table: Wire<'n>, ids: Wire<'n>, weights: Wire<'n>) -> Wire<'n> {
        let (cells, shape) = (self.segments * self.width + self.places, table.net.join(&[self.count, self.width]));
        let padded = |x: Wire<'n>| scatter::placed(x.like(0), self.count * self.width, cells, x).reshape(shape);
        padded(weights).unsqueeze(1).matmul(table.gather(padded(ids), 0)).squeeze(1)
    }
}

/// Indices from the size on go to a spare last bin.
pub fn bincount<'n>(site: &Site<'_, 'n>, dtype: DType, binary: bool) -> Wire<'n> {
    let (net, indices, size) = (site.net, site.wire(0).cast(I64), site.wire(1));
    let (rows, bins) = (indices.size(0), size + 1);
    let cells = (indices.min(size) + (rows.iota() * bins).unsqueeze(1)).spoilt(|| indices.less(0)).flatten();
    let ones = net.number(dtype, 1.0).expand(cells.shape());
    let amounts = site.optional(2).filter(|_| !binary).map_or(ones, Wire::flatten);
    let zeros = net.zero(dtype).expand((rows * bins).flatten());
    let counts = scatter::rows(zeros, 1, cells, amounts, (!binary).then_some(Reduce::Sum));
    counts.reshape(net.join(&[rows, bins])).slice(1, 0, -1)
}
