//! Whether agreement on a feed would prove anything.

use itertools::Itertools;
use tfport_model::{Feed, Model, Outputs};
use tfport_tensor::Tensor;

use crate::columns::Columns;
use crate::compare::Tolerance;

/// Why `outputs`, which `model` gives for `feed`, could be matched by a model that is wrong.
pub(crate) fn lacking(model: &Model, feed: &Feed, outputs: &Outputs, tolerance: Tolerance) -> Option<String> {
    lacking_in(outputs, &model.outputs_that_depend_on_feed(), is_blank(model, feed), tolerance)
}

/// As [`lacking`]. The `live` outputs are those that depend on the feed.
pub(crate) fn lacking_in(outputs: &Outputs, live: &[&str], is_blank: bool, tolerance: Tolerance) -> Option<String> {
    let blank = || is_blank.then(|| "the feed is empty or all NaN".into());
    let reason = nan_column(outputs).or_else(blank).or_else(|| flat(live, outputs, tolerance))?;
    Some(format!("{reason}, which proves nothing"))
}

fn floats(tensor: &Tensor) -> Option<Vec<f64>> {
    tensor.dtype().is_float().then(|| tensor.to_f64s().ok())?
}

fn nan_column(outputs: &Outputs) -> Option<String> {
    outputs.iter().filter(|(_, tensor)| !tensor.is_empty()).find_map(|(name, tensor)| {
        let values = floats(tensor)?;
        let columns = Columns::of(tensor.shape());
        let column = (0..columns.count).find(|&column| columns.positions(column).all(|at| values[at].is_nan()))?;
        Some(format!("{} is all NaN", columns.describe(name, column)))
    })
}

/// A model may fill in what is missing, or sum over no rows, and so hide such a feed behind a plausible answer.
pub(crate) fn is_blank(model: &Model, feed: &Feed) -> bool {
    let Ok(inputs) = model.typed(feed) else { return false };
    let batched = inputs.iter().map(|(_, tensor)| tensor).filter(|tensor| tensor.rank() > 0).collect_vec();
    let is_blank = |tensor: &&Tensor| {
        tensor.is_empty() || floats(tensor).is_some_and(|values| values.iter().all(|value| value.is_nan()))
    };
    !batched.is_empty() && batched.iter().all(is_blank)
}

/// Labels and counts may well be the same for every example, but scores must not be.
fn flat(live: &[&str], outputs: &Outputs, tolerance: Tolerance) -> Option<String> {
    let flat = outputs.iter().filter(|(_, tensor)| never_varies(tensor, tolerance)).collect_vec();
    let flat_score = flat.iter().find(|(name, tensor)| tensor.dtype().is_float() && live.contains(name));
    let (name, tensor) = flat_score.or(flat.first().filter(|_| flat.len() == outputs.iter().len()))?;
    Some(match tensor.is_empty() {
        true => format!("the output `{name}` is empty"),
        false => format!("the output `{name}` never varies beyond the tolerance"),
    })
}

/// Whether the first example's answer would pass for that of every other.
fn never_varies(tensor: &Tensor, tolerance: Tolerance) -> bool {
    if tensor.len() <= 1 {
        return tensor.is_empty();
    }
    let examples = tensor.shape()[0];
    let period = if examples > 1 { tensor.len() / examples } else { 1 };
    let Some(values) = floats(tensor) else {
        return (period..tensor.len()).all(|at| tensor.element_bytes(at) == tensor.element_bytes(at % period));
    };
    let allowed = tolerance.allowances(&values, tensor.shape());
    (0..period).all(|offset| {
        let finite = (offset..values.len()).step_by(period).filter(|&at| values[at].is_finite()).collect_vec();
        finite.iter().all(|&at| (values[at] - values[finite[0]]).abs() <= allowed[at])
    })
}
