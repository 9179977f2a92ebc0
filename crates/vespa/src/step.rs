//! What `encode` does to the elements of a list before they become labels. Vespa cannot make a label of a number.

use serde::{Deserialize, Serialize};
use tfport_ir::Result;
use tfport_tensor::Tensor;

/// One such step. Each gives integers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// A float loses its fraction.
    Truncate,
    /// A number becomes the count of these boundaries that are no greater than it.
    Buckets(Vec<f32>),
    /// An integer becomes its remainder by this positive one, which is never negative.
    Modulo(i64),
    /// An integer outside these bounds becomes the nearer of them.
    Clamp([i64; 2]),
    /// This is added to a negative integer if the sum is positive.
    FromEnd(i64),
    /// A row loses the copies of this at its end.
    Trim(i64),
}

impl Step {
    pub(crate) fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let of_integers = |step: &dyn Fn(i64) -> i64| x.to_i64s().map(|all| all.into_iter().map(step).collect());
        let results: Vec<i64> = match *self {
            // NaN is no id, as in TensorFlow.
            Self::Truncate => x.to_f64s()?.into_iter().map(|x| if x.is_nan() { i64::MIN } else { x as i64 }).collect(),
            Self::Buckets(ref boundaries) => {
                let bucket = |x: f32| boundaries.partition_point(|&boundary| x.is_nan() || boundary <= x) as i64;
                x.to_f64s()?.into_iter().map(|x| bucket(x as f32)).collect()
            }
            Self::Modulo(divisor) => of_integers(&|x| x.rem_euclid(divisor.max(1)))?,
            Self::Clamp([low, high]) => of_integers(&|x| x.max(low).min(high))?,
            Self::FromEnd(count) => of_integers(&|x| if x < 0 && x.saturating_add(count) > 0 { x + count } else { x })?,
            Self::Trim(padding) => {
                let mut row = x.to_i64s()?;
                row.truncate(row.iter().rposition(|&x| x != padding).map_or(0, |last| last + 1));
                let mut shape = vec![1; x.shape().len().saturating_sub(1)];
                shape.push(row.len());
                return Ok(Tensor::new(&shape, row)?);
            }
        };
        Ok(Tensor::new(x.shape(), results)?)
    }
}
