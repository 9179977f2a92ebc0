//! One model's scores and their labels, in bins that are as fine as a fixed amount of memory allows.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::interval::{BUCKETS, Estimate};

/// Up to this many different scores, each has a bin of its own, and the AUC is exact.
const MAX_BINS: usize = 1 << 15;
const CURVE_POINTS: f64 = 10.0;

#[derive(Default)]
pub(super) struct Histogram {
    /// How many of a key's last bits are dropped.
    coarseness: u32,
    bins: FxHashMap<u128, Bin>,
}

#[derive(Default)]
struct Bin {
    positives: [u32; BUCKETS],
    negatives: [u32; BUCKETS],
    scores: f64,
    labels: f64,
}

/// A tenth of the rows, by score.
#[derive(Debug, Clone, Default, Serialize)]
pub struct CalibrationPoint {
    pub rows: f64,
    pub mean_score: f64,
    pub mean_label: f64,
}

/// Rises with the score. Floats crowd together near 0; these keys do so near 1 too, as probabilities do.
fn key(score: f64) -> u128 {
    let bits = |size: f64| u128::from(size.abs().to_bits());
    let zero = 1 << 64;
    match score {
        ..0.0 => zero - bits(score),
        0.0..0.5 => zero + bits(score),
        0.5..=1.0 => zero + 2 * bits(0.5) - bits(1.0 - score),
        _ => zero + 2 * bits(0.5) + bits(score),
    }
}

impl Histogram {
    pub fn add(&mut self, bucket: usize, score: f64, label: f64) {
        let bin = self.bins.entry(key(score) >> self.coarseness).or_default();
        (if label > 0.0 { &mut bin.positives } else { &mut bin.negatives })[bucket] += 1;
        bin.scores += score;
        bin.labels += label.max(0.0);
        if self.bins.len() > MAX_BINS {
            self.coarsen();
        }
    }

    fn coarsen(&mut self) {
        let keys = self.bins.keys().copied().sorted_unstable().collect_vec();
        let fits = |bits: &u32| keys.iter().map(|key| key >> bits).dedup().count() <= MAX_BINS * 3 / 4;
        let bits = (1..u128::BITS).find(fits).expect("at last one bin holds all");
        self.coarseness += bits;
        let mut finer = std::mem::take(&mut self.bins);
        for (key, bin) in keys.iter().filter_map(|key| finer.remove_entry(key)) {
            let merged = self.bins.entry(key >> bits).or_default();
            for bucket in 0..BUCKETS {
                merged.positives[bucket] += bin.positives[bucket];
                merged.negatives[bucket] += bin.negatives[bucket];
            }
            merged.scores += bin.scores;
            merged.labels += bin.labels;
        }
    }

    fn rising(&self) -> Vec<&Bin> {
        self.bins.iter().sorted_unstable_by_key(|(key, _)| **key).map(|(_, bin)| bin).collect()
    }

    /// The chance that a positive row outscores a negative one, where a tie counts half.
    pub fn auc(&self) -> Option<Estimate> {
        let bins = self.rising();
        let without = |bucket: Option<usize>| {
            let count = |counts: &[u32; BUCKETS]| total(counts) - bucket.map_or(0.0, |bucket| counts[bucket].into());
            let mut wins = 0.0;
            let mut positives = 0.0;
            let mut negatives = 0.0;
            for bin in &bins {
                wins += count(&bin.positives) * (negatives + count(&bin.negatives) / 2.0);
                positives += count(&bin.positives);
                negatives += count(&bin.negatives);
            }
            wins / (positives * negatives)
        };
        let is_filled = |&bucket: &usize| bins.iter().any(|bin| bin.positives[bucket] > 0 || bin.negatives[bucket] > 0);
        let value = Some(without(None)).filter(|auc| auc.is_finite())?;
        Some(Estimate { value, without_each: (0..BUCKETS).filter(is_filled).map(Some).map(without).collect() })
    }

    pub fn calibration(&self) -> Vec<CalibrationPoint> {
        let bins = self.rising();
        let rows = |bin: &Bin| total(&bin.positives) + total(&bin.negatives);
        let all: f64 = bins.iter().map(|bin| rows(bin)).sum();
        let mut points = vec![CalibrationPoint::default(); CURVE_POINTS as usize];
        let mut below = 0.0;
        for bin in bins {
            let point = &mut points[(below / all * CURVE_POINTS) as usize];
            point.mean_score += (bin.scores - point.mean_score * rows(bin)) / (point.rows + rows(bin));
            point.mean_label += (bin.labels - point.mean_label * rows(bin)) / (point.rows + rows(bin));
            point.rows += rows(bin);
            below += rows(bin);
        }
        points.retain(|point| point.rows > 0.0);
        points
    }
}

fn total(counts: &[u32; BUCKETS]) -> f64 {
    counts.iter().map(|&count| u64::from(count)).sum::<u64>() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_auc_of_many_scores_is_close_wherever_they_crowd() {
        let shapes: [fn(f64) -> f64; 4] = [|x| x, |x| 0.5 + x * 1e-6, |x| 1.0 - (-30.0 * x).exp(), |x| (x - 0.5) * 1e9];
        for shape in shapes {
            let mut random = fastrand::Rng::with_seed(1);
            let rows =
                (0..40_000).map(|rank| (f64::from(rank) / 4e4, random.f64() < f64::from(rank) / 4e4)).collect_vec();
            let mut histogram = Histogram::default();
            rows.iter().for_each(|&(x, is_positive)| histogram.add(0, shape(x), is_positive.into()));
            let ranks = rows.iter().positions(|row| row.1).collect_vec();
            let wins: usize = ranks.iter().enumerate().map(|(positives, rank)| rank - positives).sum();
            let exact = wins as f64 / (ranks.len() * (rows.len() - ranks.len())) as f64;
            assert!((histogram.auc().unwrap().value - exact).abs() < 1e-5);
        }
    }
}
