//! How far one output has moved. Each column is judged by itself, and an output's figures are those of its worst.

use itertools::Itertools;
use serde::Serialize;
use tfport_model::Result;
use tfport_tensor::Tensor;

use crate::columns::Columns;
use crate::diff::Thresholds;
use crate::quality::Quality;
use crate::sample::Totals;

/// Fewer scores than this have no order worth measuring.
const ENOUGH_SCORES: usize = 8;
/// A change up to this share of a score is rounding.
const ROUNDING: f64 = 4.0 * f32::EPSILON as f64;
/// A score this many times as large as every other is a mask, even if it is used once.
const MASK_RATIO: f64 = 1000.0;
const DISTRIBUTION_BINS: usize = 40;

#[derive(Debug, Serialize)]
pub struct OutputDrift {
    /// Unless it is the loaded one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    pub name: String,
    /// For floats, the root mean square of the changes, over the standard deviation of the old values: near 0 for the
    /// same scores, and 1.4 for shuffled ones. For other types, the share of elements that changed.
    pub drift: f64,
    /// The drift of the scores' ranks, which a few large scores cannot dominate. A reversed order gives 2.
    pub rank_drift: Option<f64>,
    pub largest_change: Option<f64>,
    /// The share of the old top k that is in the new one.
    pub top_k_overlap: Option<f64>,
    /// If it was judged by labels.
    #[serde(flatten)]
    pub quality: Option<Quality>,
    #[serde(skip)]
    pub distribution: Option<Distribution>,
}

/// How the scores spread over even bins. The outermost thousandths count in the first and the last.
#[derive(Debug)]
pub struct Distribution {
    pub low: f64,
    pub high: f64,
    /// The old and the new model's.
    pub shares: [Vec<f64>; 2],
}

impl Distribution {
    fn of<'a>(scores: impl Iterator<Item = &'a Score> + Clone) -> Option<Self> {
        let mut all = scores.clone().flat_map(|score| [score.old, score.new]).filter(|x| x.is_finite()).collect_vec();
        let last = all.len().checked_sub(1)?;
        let [low, high] =
            [last / 1000, last - last / 1000].map(|rank| *all.select_nth_unstable_by(rank, f64::total_cmp).1);
        let mut shares = [vec![0.0; DISTRIBUTION_BINS], vec![0.0; DISTRIBUTION_BINS]];
        for score in scores {
            for (shares, value) in shares.iter_mut().zip([score.old, score.new]).filter(|(_, value)| value.is_finite())
            {
                let bin = (value - low) / (high - low) * DISTRIBUTION_BINS as f64;
                shares[(bin as usize).min(DISTRIBUTION_BINS - 1)] += 2.0 / all.len() as f64;
            }
        }
        Some(Self { low, high, shares })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Score {
    pub old: f64,
    pub new: f64,
}

impl Score {
    /// Infinite if only one side is a number.
    pub fn change(self) -> f64 {
        let is_same = self.old == self.new || self.old.is_nan() && self.new.is_nan();
        if is_same { 0.0 } else { (self.old - self.new).abs().min(f64::INFINITY) }
    }
}

/// The worst value of a figure, and what has it.
struct Worst {
    value: f64,
    subject: String,
}

/// Measures two tensors of one type and shape, and adds the figures that pass a threshold to `problems`. If they are
/// only a sample of a log's rows, `totals` has figures of all.
pub(crate) fn drift(
    name: &str,
    old: &Tensor,
    new: &Tensor,
    totals: Option<&Totals>,
    limits: Thresholds,
    problems: &mut Vec<String>,
) -> Result<OutputDrift> {
    let columns = Columns::of(old.shape());
    let per_column = |figure: &dyn Fn(usize) -> Option<f64>| {
        let measured =
            |column| Some(Worst { value: figure(column)?.min(f64::MAX), subject: columns.describe(name, column) });
        (0..columns.count).filter_map(measured).collect_vec()
    };
    let mut highest = |prefix: &str, figures: Vec<Worst>| {
        let Worst { value, subject } = figures.into_iter().max_by(|a, b| a.value.total_cmp(&b.value))?;
        if value > limits.max_drift {
            let size = if value < 1e6 { format!("by {value:.3}") } else { "without bound".into() };
            problems.push(format!("{prefix}{subject} drifts {size}, past --max-drift {}", limits.max_drift));
        }
        Some(value)
    };
    let mut output = OutputDrift {
        signature: None,
        name: name.into(),
        drift: 0.0,
        rank_drift: None,
        largest_change: None,
        top_k_overlap: None,
        quality: None,
        distribution: None,
    };
    if !old.dtype().is_float() {
        let shares = per_column(&|column| changed_labels(old, new, &columns.positions(column).collect_vec()));
        output.drift = highest("", shares).unwrap_or(0.0);
        return Ok(output);
    }
    let scores = old.to_f64s()?.into_iter().zip(new.to_f64s()?).map(|(old, new)| Score { old, new }).collect_vec();
    let live = |column| unmasked(columns.positions(column).map(|at| scores[at]).collect());
    let live = (0..columns.count).map(live).collect_vec();
    let changes = scores.iter().map(|score| score.change()).chain(totals.map(|totals| totals.largest_change));
    output.largest_change = changes.map(|change| change.min(f64::MAX)).reduce(f64::max);
    output.distribution = Distribution::of(live.iter().flatten());
    let squares = |column| totals.map(|totals| totals.squares(columns, column));
    output.drift =
        highest("", per_column(&|column| Some(relative_change(&live[column], squares(column))))).unwrap_or(0.0);
    output.rank_drift = highest("the order of ", per_column(&|column| rank_drift(&live[column])));

    let ranks_examples = old.rank() < 2 || columns.count > 1 || old.shape()[0] == old.len();
    let of_all = |column| totals?.overlap(columns, column).filter(|_| !is_only_rounded(&live[column]));
    let of_column = |column| of_all(column).or_else(|| overlap(&live[column], limits.top_k));
    let mut overlaps = per_column(&|column| of_column(column).filter(|_| ranks_examples));
    let within_rows = overlap_within_rows(&scores, old.shape(), limits.top_k);
    overlaps.extend(within_rows.map(|value| Worst { value, subject: format!("`{name}`") }));
    if let Some(Worst { value, subject }) = overlaps.into_iter().min_by(|a, b| a.value.total_cmp(&b.value)) {
        if value < limits.min_overlap {
            problems.push(format!(
                "the top of {subject} overlaps by {value:.2}, below --min-overlap {}",
                limits.min_overlap
            ));
        }
        output.top_k_overlap = Some(value);
    }
    Ok(output)
}

/// The share that changed. Where one label is nearly all, as "no click" is, only the other examples count.
fn changed_labels(old: &Tensor, new: &Tensor, positions: &[usize]) -> Option<f64> {
    let counts = positions.iter().map(|&at| old.element_bytes(at)).counts();
    let usual = counts.into_iter().find(|&(_, count)| count * 4 > positions.len() * 3).map(|(label, _)| label);
    let is_same = |at: usize| old.element_bytes(at) == new.element_bytes(at);
    let counted = positions.iter().filter(|&&at| !is_same(at) || Some(old.element_bytes(at)) != usual).count();
    let changed = positions.iter().filter(|&&at| !is_same(at)).count();
    (counted > 0).then(|| changed as f64 / counted as f64)
}

/// Leaves out what both models give in the place of a score: NaN, infinities, `-1e9`, or a filler such as 0.
fn unmasked(mut scores: Vec<Score>) -> Vec<Score> {
    scores.retain(|score| score.old.is_finite() || score.change() > 0.0);
    let sizes = scores.iter().map(|score| score.old.abs()).sorted_by(|a, b| b.total_cmp(a)).dedup();
    let mask =
        sizes.tuple_windows().find(|(size, next)| *next > 0.0 && *size > next * MASK_RATIO && *size >= MASK_RATIO);
    if let Some((mask, _)) = mask {
        scores.retain(|score| score.old.abs() < mask || score.change() > score.old.abs() * ROUNDING);
    }
    let unchanged = scores.iter().filter(|score| score.change() == 0.0).map(|score| score.old.to_bits()).counts();
    let filler = unchanged.into_iter().max_by_key(|&(bits, count)| (count, bits));
    if let Some((bits, count)) = filler
        && count > 1
        && scores.len() - count >= ENOUGH_SCORES
    {
        scores.retain(|score| score.old.to_bits() != bits || score.change() > 0.0);
    }
    scores
}

/// A column that is nearly constant has no spread and no order but those of its rounding errors.
fn is_only_rounded(scores: &[Score]) -> bool {
    scores.iter().all(|score| score.change().is_finite() && score.change() <= score.old.abs() * ROUNDING)
}

/// `squares` stands in for the sum of the squared changes.
fn relative_change(scores: &[Score], squares: Option<f64>) -> f64 {
    let squares = squares.unwrap_or_else(|| scores.iter().map(|score| score.change().powi(2)).sum());
    if squares == 0.0 || squares.is_infinite() {
        return squares.abs();
    }
    let mean_of = |term: &dyn Fn(&Score) -> f64| scores.iter().map(term).sum::<f64>() / scores.len() as f64;
    let mean = mean_of(&|score| score.old);
    let spread = mean_of(&|score| (score.old - mean).powi(2)).sqrt();
    // One value has no spread, so its own size stands in.
    let has_spread = !scores.iter().map(|score| score.old).all_equal() && !is_only_rounded(scores);
    (squares / scores.len() as f64).sqrt() / if has_spread { spread } else { mean.abs() }
}

fn rank_drift(scores: &[Score]) -> Option<f64> {
    if scores.len() < ENOUGH_SCORES || scores.iter().map(|score| score.old).all_equal() {
        return None;
    }
    if is_only_rounded(scores) {
        return Some(0.0);
    }
    let old = ranks(scores.iter().map(|score| score.old).collect());
    let new = ranks(scores.iter().map(|score| score.new).collect());
    Some(relative_change(&old.into_iter().zip(new).map(|(old, new)| Score { old, new }).collect_vec(), None))
}

/// Equal values share the mean of their ranks.
fn ranks(values: Vec<f64>) -> Vec<f64> {
    let order = (0..values.len()).sorted_by(|&a, &b| values[a].total_cmp(&values[b])).collect_vec();
    let mut ranks = vec![0.0; values.len()];
    let mut below = 0;
    for tied in order.chunk_by(|&a, &b| values[a] == values[b]) {
        tied.iter().for_each(|&at| ranks[at] = below as f64 + tied.len() as f64 / 2.0);
        below += tied.len();
    }
    ranks
}

fn overlap(scores: &[Score], top_k: usize) -> Option<f64> {
    let k = Some(top_k.min(scores.len() / 2)).filter(|&k| k > 0)?;
    if is_only_rounded(scores) {
        return Some(1.0);
    }
    let top = |side: fn(&Score) -> f64| {
        (0..scores.len()).k_smallest_by(k, move |&a, &b| side(&scores[b]).total_cmp(&side(&scores[a])).then(a.cmp(&b)))
    };
    let shared = top(|score| score.old).chain(top(|score| score.new)).duplicates().count();
    Some(shared as f64 / k as f64)
}

/// Several scores per example may rank its candidates. This is the mean over the examples.
fn overlap_within_rows(scores: &[Score], shape: &[usize], top_k: usize) -> Option<f64> {
    let width = *shape.iter().skip(1).rfind(|&&size| size != 1).filter(|&&size| size > 0)?;
    let overlaps = scores.chunks(width).filter_map(|row| overlap(&unmasked(row.to_vec()), top_k)).collect_vec();
    (!overlaps.is_empty()).then(|| overlaps.iter().sum::<f64>() / overlaps.len() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: usize = 200;

    fn problems(old: &Tensor, new: &Tensor) -> String {
        let limits = Thresholds { max_drift: 0.5, top_k: 10, min_overlap: 0.5, max_unknown: 0.05 };
        let mut problems = Vec::new();
        drift("y", old, new, None, limits, &mut problems).unwrap();
        problems.join("; ")
    }

    /// The answers of a model that gives `row` for each of some numbers from -1 to 1, after `change` has changed it.
    fn answers(row: fn(usize, f32) -> Vec<f32>, change: fn(f32) -> f32) -> Tensor {
        let values = (0..ROWS).flat_map(|at| row(at, change((at * 77 % ROWS) as f32 / 100.0 - 1.0))).collect_vec();
        Tensor::new(&[ROWS, values.len() / ROWS], values).unwrap()
    }

    #[test]
    fn nothing_hides_a_reversed_ranking_and_a_small_change_passes() {
        let rows: [fn(usize, f32) -> Vec<f32>; 7] = [
            |_, x| vec![0.98 - x / 100.0, 0.02 + x / 100.0],
            |at, x| vec![at as f32 * 100.0, 0.5 + x / 10.0],
            |_, x| vec![1e-9 * x.exp()],
            |at, x| vec![if at % 20 > 0 { -1e9 } else { x }],
            |at, x| vec![if at % 10 > 0 { 0.0 } else { 5.0 + x }],
            |at, x| vec![if at % 2 > 0 { f32::NAN } else { x }],
            |at, x| vec![if at < 12 { 0.5 + at as f32 / 50.0 } else { 1e-4 * x.exp() }],
        ];
        for (case, row) in rows.into_iter().enumerate() {
            let old = answers(row, |x| x);
            assert!(problems(&old, &answers(row, |x| -x)).contains("drifts"), "{case}");
            assert_eq!(problems(&old, &answers(row, |x| x * 1.01 + 0.01)), "", "{case}");
        }
    }

    #[test]
    fn a_mask_does_not_hide_a_change_of_scale() {
        let row = |at, x| vec![if at == 0 { -1e9 } else { x }];
        assert!(problems(&answers(row, |x| x), &answers(row, |x| x * 3.0)).contains("`y` drifts by 2.0"));
    }

    #[test]
    fn losing_a_rare_label_is_drift() {
        let clicks = Tensor::vector((0..ROWS).map(|at| at % 50 == 0).collect());
        assert!(problems(&clicks, &Tensor::vector(vec![false; ROWS])).contains("drifts by 1.000"));
        assert_eq!(problems(&clicks, &clicks), "");
    }
}
