//! Ragged tensors, without loops: a value per row is spread over the row by a scatter and a running sum.

use itertools::Itertools;
use tfport_ir::op::{Cross, StringHash};
use tfport_tensor::DType::{self, I64, U64};
use tfport_tensor::Tensor;

use super::{Site, binary, hashes, indexing, scatter, text};
use crate::net::Wire;

/// Rows of differing lengths, end to end.
pub struct Rows<'n> {
    splits: Wire<'n>,
    lengths: Wire<'n>,
}

impl<'n> Rows<'n> {
    pub fn from_splits(splits: Wire<'n>) -> Self {
        let splits = splits.cast(I64);
        Self::from_lengths((splits.slice(0, 1, i64::MAX) - splits.slice(0, 0, -1)).max(0))
    }

    fn from_lengths(lengths: Wire<'n>) -> Self {
        Self { splits: lengths.net.join(&[lengths.like(0), lengths]).cumsum(0), lengths }
    }

    /// For each element, its row's number in `firsts`, plus `step` for each element before it in that row.
    fn spread(&self, firsts: Wire<'n>, step: i64) -> Wire<'n> {
        let (net, filled) = (firsts.net, self.lengths.greater(0));
        let starts = self.splits.slice(0, 0, -1).compress(filled);
        let levels = firsts.compress(filled) - (starts + 1) * step;
        let jumps = levels - net.join(&[net.int(0), levels]).slice(0, 0, -1) + step;
        scatter::placed(net.int(step), self.splits.at(-1), starts, jumps).cumsum(0)
    }

    /// The row of each element.
    pub fn owners(&self) -> Wire<'n> {
        self.spread(self.lengths.size(0).iota(), 0)
    }

    /// The position of each element within its row.
    fn places(&self) -> Wire<'n> {
        self.spread(self.lengths.filled(0), 1)
    }
}

/// Whether each element of a vector is the first of a run of equal ones.
pub fn opens_run(x: Wire<'_>) -> Wire<'_> {
    !x.equals(x.net.join(&[x.slice(0, 0, 1) - 1, x]).slice(0, 0, -1))
}

/// The position of each element of a vector within its run of equal ones.
pub fn places_in_runs(x: Wire<'_>) -> Wire<'_> {
    let positions = x.size(0).iota();
    let opens = opens_run(x);
    positions - positions.compress(opens).take(1, opens.cast(I64).cumsum(0) - 1)
}

pub fn gather<'n>(site: &Site<'_, 'n>, ragged_rank: usize) -> Vec<Wire<'n>> {
    let (net, dtype, indices) = (site.net, site.wire(0).dtype, site.wire(ragged_rank + 1));
    let mut results = Vec::new();
    let mut count = net.int(1);
    for axis in 1..site.rank(ragged_rank + 1) {
        count = count * indices.size(axis - 1);
        results.push(((count + 1).iota() * indices.size(axis)).cast(dtype));
    }
    let mut picked = indexing::checked(site, ragged_rank + 1).cast(I64).flatten();
    for level in 0..ragged_rank {
        let [starts, ends] = [picked, picked + 1].map(|rows| site.wire(level).take(1, rows).cast(I64));
        let lengths = ends - starts;
        let rows = Rows::from_lengths(lengths.max(0));
        results.push(rows.splits.cast(dtype));
        picked = rows.spread(starts, 1);
    }
    results.push(site.wire(ragged_rank).take(site.rank(ragged_rank), picked));
    // A scalar index drops the outermost splits.
    results.split_off(usize::from(site.rank(ragged_rank + 1) == 0))
}

pub fn range<'n>(site: &Site<'_, 'n>) -> [Wire<'n>; 2] {
    let [starts, limits, deltas] = site.wires();
    let lengths = match starts.dtype.is_float() {
        true => ((limits - starts) / deltas).apply("Ceil").cast(I64).failing_if(deltas.equals(0)),
        false => -binary::floor_div(starts.cast(I64) - limits, deltas.cast(I64)),
    };
    let rows = Rows::from_lengths(lengths.max(0));
    [rows.splits, starts.take(1, rows.owners()) + deltas.take(1, rows.owners()) * rows.places()]
}

/// Each cell gathers its value, or the filler that follows the values. What is left out goes to a spare last cell.
pub fn to_dense<'n>(site: &Site<'_, 'n>) -> Wire<'n> {
    let (net, [values, owners, rows, width, filler]) = (site.net, site.wires());
    let (owners, count, spare) = (owners.cast(I64), values.size(0), rows * width);
    let places = places_in_runs(owners);
    let left_out = owners.less(0) | rows.less_equal(owners) | width.less_equal(places);
    let sources = scatter::placed(count, spare + 1, (owners * width + places).unless(left_out, spare), count.iota());
    let filler = filler.broadcast(net.join(&[net.int(1), values.shape_from(1)]));
    net.concat(&[values, filler], 0).gather(sources.slice(0, 0, -1).reshape(net.join(&[rows, width])), 0)
}

pub fn cross<'n>(site: &Site<'_, 'n>, cross: &Cross) -> [Wire<'n>; 2] {
    let values = |operand: usize| match (cross, site.printed_integers(operand)) {
        (Cross::Hashed { .. }, Some(integers)) => hashes::of_decimals(integers, StringHash::Fast).cast(I64),
        _ => site.wire(operand),
    };
    let columns = (0..site.node.inputs.len()).step_by(2);
    let columns = columns.map(|operand| (values(operand), Rows::from_splits(site.wire(operand + 1)))).collect_vec();
    let rows =
        Rows::from_lengths(columns[1..].iter().fold(columns[0].1.lengths, |count, (_, rows)| count * rows.lengths));
    // A result's place in its row is a number whose digits choose from the columns.
    let (owners, mut number, mut chosen) = (rows.owners(), rows.places(), Vec::new());
    for (values, column) in columns.iter().rev() {
        let choices = column.lengths.take(1, owners);
        chosen.insert(0, values.take(1, column.splits.take(1, owners) + number % choices));
        number = number / choices;
    }
    let values = match cross {
        Cross::Hashed { key, buckets } => {
            let hash = chosen
                .iter()
                .fold(site.net.constant(Tensor::scalar(*key)), |hash, value| hashes::chain(hash, value.cast(U64)));
            (hash % if *buckets == 0 { i64::MAX } else { buckets.cast_signed() }).cast(I64)
        }
        Cross::Joined(separator) => {
            text::join(&chosen.iter().map(|value| value.cast(DType::String)).collect_vec(), separator)
        }
    };
    [values, rows.splits]
}
