//! Two models' values of one output, through a log of any length: an even sample of the rows, and those figures of all
//! rows which a few of them can decide.

use itertools::Itertools;
use tfport_model::Result;
use tfport_tensor::Tensor;

use crate::columns::Columns;
use crate::drift::Score;
use crate::quality::scattered;

/// A log with up to this many values in an output is compared whole.
const MAX_ELEMENTS: usize = 1 << 18;
const MIN_ROWS: usize = 256;
/// The top of each column is followed only in outputs with at most this many.
const MAX_TOPS: usize = 64;

pub(crate) struct Sample {
    parts: Vec<Part>,
    /// One row in `2^thinning` is kept.
    thinning: u32,
    seen: u64,
    pub totals: Totals,
}

struct Part {
    /// Each row's lot, which decides how long it stays.
    lots: Vec<u32>,
    /// The old and the new model's.
    values: [Tensor; 2],
}

/// Figures of all the rows of a float output.
pub(crate) struct Totals {
    top_k: usize,
    elements: u64,
    pub largest_change: f64,
    /// For each column, the sum of the squared changes.
    squares: Vec<f64>,
    /// For each column and model, the highest scores and their positions, falling.
    tops: Vec<[Vec<(f64, u64)>; 2]>,
}

impl Sample {
    pub fn new(top_k: usize) -> Self {
        let totals = Totals { top_k, elements: 0, largest_change: 0.0, squares: Vec::new(), tops: Vec::new() };
        Self { parts: Vec::new(), thinning: 0, seen: 0, totals }
    }

    /// Takes two tensors of one type and shape.
    pub fn add(&mut self, values: [Tensor; 2]) -> Result<()> {
        let is_first = self.parts.is_empty();
        let fits =
            self.parts.first().is_none_or(|first| first.values[0].shape().get(1..) == values[0].shape().get(1..));
        let mut part = self.numbered(values);
        if !fits {
            self.flatten()?;
            part = part.flat()?;
        }
        self.totals.add(&part.values)?;
        self.parts.push(part.thinned(self.thinning)?);
        // A plain feed is one portion, and is never thinned.
        while !is_first && self.is_too_large() {
            self.thinning += 1;
            self.parts = vec![Part::concat(&self.parts)?.thinned(self.thinning)?];
        }
        Ok(())
    }

    fn numbered(&mut self, values: [Tensor; 2]) -> Part {
        let rows = values[0].shape().first().copied().unwrap_or(0) as u64;
        self.seen += rows;
        Part { lots: (self.seen - rows..self.seen).map(|row| scattered(row).leading_zeros()).collect(), values }
    }

    /// Rows of different shapes are compared as one long column.
    fn flatten(&mut self) -> Result<()> {
        self.parts = std::mem::take(&mut self.parts).into_iter().map(Part::flat).try_collect()?;
        self.totals.squares = vec![self.totals.squares.iter().sum()];
        self.totals.tops.clear();
        Ok(())
    }

    fn is_too_large(&self) -> bool {
        let sum = |size: fn(&Part) -> usize| self.parts.iter().map(size).sum::<usize>();
        sum(|part| part.values[0].len()) > MAX_ELEMENTS && sum(|part| part.lots.len()) > MIN_ROWS
    }

    pub fn is_thinned(&self) -> bool {
        self.thinning > 0
    }

    pub fn values(&self) -> Result<[Tensor; 2]> {
        match &self.parts[..] {
            [only] => Ok(only.values.clone()),
            parts => Ok(Part::concat(parts)?.values),
        }
    }
}

impl Part {
    fn each(values: impl Fn(usize) -> Result<Tensor, tfport_tensor::TensorError>) -> Result<[Tensor; 2]> {
        Ok([values(0)?, values(1)?])
    }

    fn concat(parts: &[Self]) -> Result<Self> {
        let values =
            Self::each(|side| Tensor::concat_rows(&parts.iter().map(|part| part.values[side].clone()).collect_vec()))?;
        Ok(Self { lots: parts.iter().flat_map(|part| &part.lots).copied().collect(), values })
    }

    fn thinned(self, thinning: u32) -> Result<Self> {
        if thinning == 0 {
            return Ok(self);
        }
        let rows = self.lots.iter().positions(|&lot| lot >= thinning).collect_vec();
        let values = Self::each(|side| self.values[side].take_rows(&rows))?;
        Ok(Self { lots: rows.iter().map(|&row| self.lots[row]).collect(), values })
    }

    fn flat(self) -> Result<Self> {
        let length = self.values[0].len();
        let width = length / self.lots.len().max(1);
        let lots = self.lots.iter().flat_map(|&lot| std::iter::repeat_n(lot, width)).collect();
        Ok(Self { lots, values: Self::each(|side| self.values[side].reshape(&[length]))? })
    }
}

impl Totals {
    fn add(&mut self, values: &[Tensor; 2]) -> Result<()> {
        if !values[0].dtype().is_float() {
            return Ok(());
        }
        if self.squares.is_empty() {
            self.squares = vec![0.0; Columns::width(values[0].shape())];
            self.tops.resize(if self.squares.len() <= MAX_TOPS { self.squares.len() } else { 0 }, Default::default());
        }
        let columns = (0..self.squares.len()).cycle();
        for (old, new, column) in itertools::izip!(values[0].to_f64s()?, values[1].to_f64s()?, columns) {
            let change = Score { old, new }.change();
            self.largest_change = self.largest_change.max(change);
            self.squares[column] += change * change;
            self.elements += 1;
            let tops = self.tops.get_mut(column).into_iter().flatten();
            for (top, score) in tops.zip([old, new]).filter(|(_, score)| score.is_finite()) {
                if top.len() < self.top_k || top.last().is_some_and(|(lowest, _)| score > *lowest) {
                    top.insert(top.partition_point(|(higher, _)| *higher >= score), (score, self.elements));
                    top.truncate(self.top_k);
                }
            }
        }
        Ok(())
    }

    /// The sum of one of `columns`' squared changes, scaled down to the size of the sample.
    pub fn squares(&self, columns: Columns, column: usize) -> f64 {
        let all = if columns.count == self.squares.len() { self.squares[column] } else { self.squares.iter().sum() };
        all * columns.elements as f64 / self.elements as f64
    }

    /// The share of the old top k that is in the new one.
    pub fn overlap(&self, columns: Columns, column: usize) -> Option<f64> {
        let [old, new] =
            self.tops.get(column).filter(|[old, _]| columns.count == self.tops.len() && !old.is_empty())?;
        Some(old.iter().chain(new).map(|(_, position)| position).duplicates().count() as f64 / old.len() as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Thresholds;
    use crate::drift::drift;

    #[test]
    fn one_bad_row_is_seen_in_a_log_too_long_to_hold() {
        let mut sample = Sample::new(10);
        for portion in 0..40 {
            let old = (0..8192).map(|row| (scattered(portion * 8192 + row) % 100_000) as f32).collect_vec();
            let mut new = old.clone();
            new[17] = if portion == 33 { f32::NAN } else { new[17] };
            sample.add([old, new].map(Tensor::vector)).unwrap();
        }
        let [old, new] = sample.values().unwrap();
        assert!(sample.is_thinned() && old.len() <= MAX_ELEMENTS);
        let limits = Thresholds { max_drift: 0.5, top_k: 10, min_overlap: 0.5, max_unknown: 0.05 };
        let mut problems = Vec::new();
        let output = drift("y", &old, &new, Some(&sample.totals), limits, &mut problems).unwrap();
        assert_eq!(output.top_k_overlap, Some(1.0));
        assert!(problems[0].contains("without bound"));
    }
}
