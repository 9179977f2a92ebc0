//! Intervals by the jackknife. Rows fall into a few buckets, whole groups at a time, and a figure's spread shows in how
//! much it moves when one bucket is left out. That needs constant memory, and allows for alike rows within a group.

use serde::Serialize;

pub(super) const BUCKETS: usize = 20;
/// With fewer buckets that have data, there is no interval.
const ENOUGH_BUCKETS: usize = 10;
/// Student's t for a two-sided 99% interval, from `ENOUGH_BUCKETS` buckets up.
const T_99: [f64; 11] = [3.250, 3.169, 3.106, 3.055, 3.012, 2.977, 2.947, 2.921, 2.898, 2.878, 2.861];

/// A figure of both models, with 99% intervals if there is enough data for them.
#[derive(Debug, Clone, Serialize)]
pub struct Metric {
    pub old: f64,
    pub new: f64,
    pub old_interval: Option<[f64; 2]>,
    pub new_interval: Option<[f64; 2]>,
    /// Of `new - old`. Both saw the same rows, so this is far narrower than the other two.
    pub change_interval: Option<[f64; 2]>,
}

/// A figure of the two models together.
#[derive(Debug, Clone, Serialize)]
pub struct Share {
    pub value: f64,
    pub interval: Option<[f64; 2]>,
}

/// A quotient of two sums.
#[derive(Debug, Clone, Default)]
pub(super) struct Ratio {
    above: [f64; BUCKETS],
    below: [f64; BUCKETS],
}

/// A figure on all the data, and without each bucket that has any.
pub(super) struct Estimate {
    pub value: f64,
    pub without_each: Vec<f64>,
}

impl Ratio {
    pub fn add(&mut self, bucket: usize, above: f64, below: f64) {
        self.above[bucket] += above;
        self.below[bucket] += below;
    }

    pub fn estimate(&self) -> Option<Estimate> {
        let above: f64 = self.above.iter().sum();
        let below: f64 = self.below.iter().sum();
        let filled = (0..BUCKETS).filter(|&bucket| self.below[bucket] != 0.0);
        let without_each = filled.map(|bucket| (above - self.above[bucket]) / (below - self.below[bucket])).collect();
        (below != 0.0).then(|| Estimate { value: above / below, without_each })
    }
}

impl Estimate {
    fn interval(&self) -> Option<[f64; 2]> {
        let t = T_99.get(self.without_each.len().checked_sub(ENOUGH_BUCKETS)?)?;
        let count = self.without_each.len() as f64;
        let mean = self.without_each.iter().sum::<f64>() / count;
        let squares: f64 = self.without_each.iter().map(|value| (value - mean).powi(2)).sum();
        let margin = t * (squares * (count - 1.0) / count).sqrt();
        margin.is_finite().then_some([self.value - margin, self.value + margin])
    }

    pub fn into_share(self) -> Share {
        Share { value: self.value, interval: self.interval() }
    }
}

impl Metric {
    /// The old and the new model's estimates, from the same rows.
    pub(super) fn of(estimates: [Option<Estimate>; 2]) -> Option<Self> {
        let [Some(old), Some(new)] = estimates else { return None };
        let changes = old.without_each.iter().zip(&new.without_each).map(|(old, new)| new - old);
        let change = Estimate { value: new.value - old.value, without_each: changes.collect() };
        Some(Self {
            old: old.value,
            new: new.value,
            old_interval: old.interval(),
            new_interval: new.interval(),
            change_interval: change.interval(),
        })
    }
}
