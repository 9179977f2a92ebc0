//! Comparing a tensor with the one that it should be.

use serde::Serialize;
use tfport::Tensor;

/// Floats agree if `|actual - expected| <= atol + rtol * |expected|`. All else must be equal.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
}

impl Default for Tolerance {
    fn default() -> Self {
        Self { rtol: 1e-4, atol: 1e-5 }
    }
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
    let (mut worst_error, mut count, mut worst) = (0.0f64, 0, (0, f64::NEG_INFINITY));
    for index in 0..actual.len() {
        let excess = match &floats {
            Some((a, b)) if a[index].is_finite() && b[index].is_finite() => {
                let error = (a[index] - b[index]).abs();
                worst_error = worst_error.max(error);
                error - tolerance.atol - tolerance.rtol * b[index].abs()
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
    fn large_integers_are_compared_exactly() {
        let [a, b] = [1 << 60, (1 << 60) + 1].map(Tensor::scalar::<i64>);
        assert!(compare(&a, &b, Tolerance::default()).difference.is_some());
    }
}
