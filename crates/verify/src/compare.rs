//! Comparing a tensor with the one that it should be.

use itertools::Itertools;
use serde::Serialize;
use tfport_tensor::Tensor;

use crate::columns::Columns;

/// The share of a column's typical size that the default `atol` may be.
const SHARE_OF_TYPICAL: f64 = 0.01;

/// Floats agree if `|actual - expected| <= atol + rtol * |expected|`. All else must be equal.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
    #[serde(skip)]
    scale: Scale,
}

/// What a tolerance is measured against.
#[derive(Debug, Clone, Copy)]
enum Scale {
    /// Each element by itself.
    Element,
    /// `atol` shrinks in a column of small numbers, all of which it would otherwise let pass.
    Column,
    /// `rtol` counts from the largest number of each example, since large terms may have cancelled in the others.
    Example,
    /// `rtol` counts from the largest number of all, since each may be a sum of terms that were rounded.
    Whole,
}

impl Default for Tolerance {
    fn default() -> Self {
        Self { rtol: 1e-4, atol: 1e-5, scale: Scale::Element }
    }
}

impl Tolerance {
    /// What a user states holds as it is. Without an `atol`, the default one is fitted to each column.
    pub fn stated(rtol: Option<f64>, atol: Option<f64>) -> Self {
        let default = Self::default();
        let scale = if atol.is_some() { Scale::Element } else { Scale::Column };
        Self { rtol: rtol.unwrap_or(default.rtol), atol: atol.unwrap_or(default.atol), scale }
    }

    /// For weights that were rounded to 8 bits, unless the user stated a tolerance.
    pub(crate) fn for_bfloat16(self) -> Self {
        let is_stated = self.rtol != Self::default().rtol || !matches!(self.scale, Scale::Column);
        if is_stated { self } else { Self { rtol: 1.0 / 32.0, scale: Scale::Whole, ..self } }
    }

    /// For made-up inputs that magnify rounding errors by `factor`.
    pub(crate) fn magnified(self, factor: f64) -> Self {
        if matches!(self.scale, Scale::Whole) {
            return self;
        }
        Self { rtol: self.rtol * factor, atol: self.atol * factor, scale: Scale::Example }
    }

    /// The error that is allowed in each element of `expected`.
    pub(crate) fn allowances(self, expected: &[f64], shape: &[usize]) -> Vec<f64> {
        let allowance = |atol: f64, size: f64| atol + self.rtol * size.abs();
        match self.scale {
            Scale::Element => expected.iter().map(|&value| allowance(self.atol, value)).collect(),
            Scale::Whole => {
                let largest =
                    expected.iter().map(|value| value.abs()).filter(|size| size.is_finite()).fold(0.0, f64::max);
                vec![allowance(self.atol, largest); expected.len()]
            }
            Scale::Column => {
                let columns = Columns::of(shape);
                let fitted = |column| {
                    let typical = typical_size(columns.positions(column).map(|at| expected[at]));
                    typical.map_or(self.atol, |size| self.atol.min(size * SHARE_OF_TYPICAL))
                };
                let atols = (0..columns.count).map(fitted).collect_vec();
                expected.iter().zip(atols.iter().cycle()).map(|(&value, &atol)| allowance(atol, value)).collect()
            }
            Scale::Example => {
                let width = shape.iter().skip(1).product::<usize>().max(1);
                let of_example = |example: &[f64]| {
                    let sizes = example.iter().map(|value| value.abs()).filter(|size| size.is_finite());
                    vec![allowance(self.atol, sizes.fold(0.0, f64::max)); example.len()]
                };
                expected.chunks(width).flat_map(of_example).collect()
            }
        }
    }
}

/// The median of the distinct sizes, so that a mask counts once however often it is used. Subnormals count as zero.
fn typical_size(values: impl Iterator<Item = f64>) -> Option<f64> {
    let sizes =
        values.map(f64::abs).filter(|&size| size.is_finite() && size * SHARE_OF_TYPICAL >= f32::MIN_POSITIVE.into());
    let sizes = sizes.sorted_by(f64::total_cmp).dedup().collect_vec();
    sizes.get(sizes.len().checked_sub(1)? / 2).copied()
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Comparison {
    /// The largest absolute difference between two finite floats.
    pub worst_error: f64,
    /// How the tensors differ, if that is by more than the tolerance.
    pub difference: Option<String>,
}

pub fn compare(actual: &Tensor, expected: &Tensor, tolerance: Tolerance) -> Comparison {
    if (actual.dtype(), actual.shape()) != (expected.dtype(), expected.shape()) {
        let describe = |tensor: &Tensor| format!("{}{:?}", tensor.dtype(), tensor.shape());
        let difference = format!("is {}, but should be {}", describe(actual), describe(expected));
        return Comparison { worst_error: 0.0, difference: Some(difference) };
    }
    let floats = actual.to_f64s().ok().zip(expected.to_f64s().ok()).filter(|_| actual.dtype().is_float());
    let allowed = floats.as_ref().map(|(_, values)| tolerance.allowances(values, expected.shape())).unwrap_or_default();
    let (mut worst_error, mut count, mut worst) = (0.0f64, 0, (0, f64::NEG_INFINITY));
    for index in 0..actual.len() {
        let excess = match &floats {
            Some((a, b)) if a[index].is_finite() && b[index].is_finite() => {
                let error = (a[index] - b[index]).abs();
                worst_error = worst_error.max(error);
                error - allowed[index]
            }
            Some((a, b)) if a[index].is_nan() && b[index].is_nan() => 0.0,
            _ if actual.element_bytes(index) == expected.element_bytes(index) => 0.0,
            _ => f64::INFINITY,
        };
        count += usize::from(excess > 0.0);
        if excess > worst.1 {
            worst = (index, excess);
        }
    }
    let difference = (count > 0).then(|| {
        let (place, got, want) = (
            coordinates(worst.0, actual.shape()),
            actual.describe_element(worst.0),
            expected.describe_element(worst.0),
        );
        format!("differs in {count} of {} elements; at {place:?} it is {got}, but should be {want}", actual.len())
    });
    Comparison { worst_error, difference }
}

fn coordinates(mut index: usize, shape: &[usize]) -> Vec<usize> {
    let mut place = shape.to_vec();
    for size in place.iter_mut().rev() {
        (*size, index) = (index % *size, index / *size);
    }
    place
}

#[cfg(test)]
mod tests {
    use super::*;

    fn difference(actual: Vec<f32>, expected: Vec<f32>) -> Option<String> {
        compare(&Tensor::vector(actual), &Tensor::vector(expected), Tolerance::default()).difference
    }

    #[test]
    fn nan_and_infinity_agree_only_with_themselves() {
        assert_eq!(difference(vec![f32::NAN, f32::INFINITY], vec![f32::NAN, f32::INFINITY]), None);
        assert!(difference(vec![1.0, f32::NAN], vec![1.0, 2.0]).unwrap().contains("at [1] it is NaN"));
        assert!(difference(vec![f32::INFINITY], vec![f32::NEG_INFINITY]).is_some());
    }

    #[test]
    fn tiny_scores_are_compared_beside_large_and_masked_ones() {
        let scores = |click: f32| Tensor::new(&[3, 2], vec![900.0, click, 800.0, 2e-6, 700.0, -1e9]).unwrap();
        let differs = |click, atol| compare(&scores(click), &scores(1e-6), Tolerance::stated(None, atol)).difference;
        assert!(differs(3e-6, None).is_some());
        assert_eq!(differs(1.0001e-6, None), None);
        assert_eq!(differs(3e-6, Some(1e-5)), None);
    }

    #[test]
    fn large_integers_are_compared_exactly() {
        let [a, b] = [1 << 60, (1 << 60) + 1].map(Tensor::scalar::<i64>);
        assert!(compare(&a, &b, Tolerance::default()).difference.is_some());
    }
}
