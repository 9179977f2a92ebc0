//! Short tables of integers as formulas.

use itertools::Itertools;

use crate::plan::Formula;

/// A function of integers, as the stretches in which it is constant or goes up in steps of 1.
pub(super) struct Runs(Vec<Run>);

struct Run {
    first: f64,
    last: f64,
    /// The value at `first`.
    start: f64,
    is_rising: bool,
}

impl Runs {
    /// From pairs of an argument and its value.
    pub fn of(points: impl IntoIterator<Item = (i64, f64)>) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        for (argument, value) in points.into_iter().sorted_by_key(|(argument, _)| *argument) {
            let x = argument as f64;
            let rises = |run: &Run| value.fract() == 0.0 && value == run.start + (x - run.first);
            match runs.last_mut().filter(|run| run.last + 1.0 == x) {
                Some(run) if !run.is_rising && value == run.start => run.last = x,
                Some(run) if (run.is_rising || run.first == run.last) && rises(run) => {
                    run.last = x;
                    run.is_rising = true;
                }
                _ => runs.push(Run { first: x, last: x, start: value, is_rising: false }),
            }
        }
        Self(runs)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The function of `x`. If any other argument can occur, `otherwise` is the value for it, and for NaN.
    pub fn formula(&self, x: &Formula, otherwise: Option<f64>) -> Formula {
        let mut pieces = otherwise.iter().map(|&value| (f64::NEG_INFINITY, value.into())).collect_vec();
        for (index, run) in self.0.iter().enumerate() {
            pieces.push((run.first, if run.is_rising { x + (run.start - run.first) } else { run.start.into() }));
            if self.0.get(index + 1).is_none_or(|next| next.first != run.last + 1.0) {
                pieces.extend(otherwise.map(|value| (run.last + 1.0, value.into())));
            }
        }
        piecewise(x, &pieces)
    }
}

/// The formula of the last piece that starts no later than `x`, or of the first, found by halving. NaN takes the last.
pub(super) fn piecewise(x: &Formula, pieces: &[(f64, Formula)]) -> Formula {
    if let [(_, only)] = pieces {
        return only.clone();
    }
    let (earlier, later) = pieces.split_at(pieces.len() / 2);
    x.with("<", later[0].0).choose(piecewise(x, earlier), piecewise(x, later))
}
