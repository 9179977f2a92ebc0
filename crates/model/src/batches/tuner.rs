//! Finds out, by timing the runs that are asked for anyway, into how many shares a batch is best divided.
//!
//! No rule could say. Small shares keep their values in the cache, but each reads all the weights and pays for every step.

use std::time::Duration;

/// How often each number of shares is timed. The best time counts, as a first run has its buffers to allocate.
const TRIES: u32 = 3;
/// The machine's load changes, so the search starts again after this many runs.
const RUNS_BETWEEN_SEARCHES: u32 = 2000;
/// A shorter run is over before another thread would have begun.
const WORTH_DIVIDING: Duration = Duration::from_micros(60);
/// More shares must be this much faster, since fewer are the safer choice.
const GAIN: f64 = 0.97;

/// For batches of about one size.
#[derive(Debug, Clone)]
pub(super) struct Tuner {
    /// The best number of shares so far, and its seconds per example.
    best: (usize, f64),
    /// The number that is being timed, with its tries so far and their best. `None` once the search has ended.
    trial: Option<Trial>,
    runs: u32,
    /// How many numbers in a row were no better than the best.
    misses: u32,
}

#[derive(Debug, Clone, Copy)]
struct Trial {
    shares: usize,
    tries: u32,
    seconds: f64,
}

impl Trial {
    fn of(shares: usize) -> Self {
        Self { shares, tries: 0, seconds: f64::INFINITY }
    }
}

impl Default for Tuner {
    fn default() -> Self {
        Self { best: (1, f64::INFINITY), trial: Some(Trial::of(1)), runs: 0, misses: 0 }
    }
}

impl Tuner {
    pub fn shares(&self) -> usize {
        self.trial.map_or(self.best.0, |trial| trial.shares)
    }

    /// Hears how long a run in [`Tuner::shares`] took.
    pub fn record(&mut self, time: Duration, examples: usize, threads: usize) {
        self.runs += 1;
        let Some(trial) = &mut self.trial else {
            if self.runs > RUNS_BETWEEN_SEARCHES {
                *self = Self::default();
            }
            return;
        };
        trial.tries += 1;
        trial.seconds = trial.seconds.min(time.as_secs_f64() / examples as f64);
        if trial.tries < TRIES {
            return;
        }
        let Trial { shares, seconds, .. } = *trial;
        self.misses += 1;
        if seconds < GAIN * self.best.1 {
            self.best = (shares, seconds);
            self.misses = 0;
        }
        // Shares that are still too large for the cache gain nothing, so one near miss does not end the search.
        let has_hope = self.misses == 0 || self.misses == 1 && GAIN.powi(3) * seconds < self.best.1;
        let next = if shares == 1 && threads > 1 { threads } else { 4 * shares }.min(examples);
        let is_long = seconds * examples as f64 > WORTH_DIVIDING.as_secs_f64();
        self.trial = (has_hope && is_long && next > shares).then(|| Trial::of(next));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled(microseconds: impl Fn(usize) -> u64) -> usize {
        let mut tuner = Tuner::default();
        (0..100).for_each(|_| tuner.record(Duration::from_micros(microseconds(tuner.shares())), 200, 2));
        tuner.shares()
    }

    #[test]
    fn the_search_ends_at_the_fastest() {
        assert_eq!(settled(|shares| 1000 * shares as u64), 1);
        assert_eq!(settled(|shares| 1000 + 100 * shares.abs_diff(8) as u64), 8);
        assert_eq!(settled(|shares| if shares < 8 { 1000 } else { 500 + shares as u64 }), 8);
        assert_eq!(settled(|shares| 100_000 / shares as u64), 200);
        assert_eq!(settled(|shares| 50 / shares as u64), 1);
    }
}
