//! Buckets whose boundaries are an operand, as tf.Transform's earlier versions wrote its quantiles.

use tfport_ir::op::Reduce;
use tfport_ir::{Builder, Dim, Op, Result, Value, ensure};
use tfport_tensor::DType;

use super::checks::require_sorted;
use super::formula::{formula, outputs};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops =
    &[("BoostedTreesBucketize", boosted_trees), ("BucketizeWithInputBoundaries", with_input_boundaries)];

const UNSORTED: &str = "the boundaries are not sorted";

fn boosted_trees(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let count: usize = cx.attr("num_features")?;
    let operands = cx.all_inputs()?;
    ensure!(count.checked_mul(2) == Some(operands.len()), "expected {count} features, each with its boundaries");
    let (features, boundaries) = operands.split_at(count);
    features.iter().zip(boundaries).map(|(&x, &boundaries)| buckets_closed_above(cx, x, boundaries)).collect()
}

/// Each boundary is the top of its bucket, and the last bucket takes what is larger too. NaN is in the first.
fn buckets_closed_above(b: &mut Builder, x: Value, boundaries: Value) -> Result<Value> {
    let x = match b.dims(x)?[..] {
        [_] => x,
        [_, Dim::Known(1)] => b.squeeze(x, 1)?,
        // TensorFlow takes as many elements as there are rows, whatever the shape.
        _ => formula(b, [x], |[x]| [x.flatten().slice(0, x.int(0), x.size(0))])?[0],
    };
    let boundaries = b.with_rank(boundaries, 1)?;
    require_sorted(b, boundaries, UNSORTED)?;
    // The primitive's buckets are closed below, so this counts them from the other end.
    let [buckets] = formula(b, [x, boundaries], |[x, boundaries]| {
        let mirrored = -boundaries.part(0, -1).map(|b, inner| b.reverse(inner, 0));
        [mirrored.size(0).cast(DType::I32) - (-x).op(Op::Bucketize, &[mirrored])]
    })?;
    Ok(buckets)
}

/// Unlike `Bucketize`, this truncates the boundaries to compare integers with them.
fn with_input_boundaries(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x, boundaries] = cx.inputs()?;
    let dtype = cx.dtype(x);
    let boundaries = cx.flatten(boundaries)?;
    let compared = cx.cast(boundaries, dtype)?;
    require_sorted(cx, compared, UNSORTED)?;
    if dtype.is_float() {
        return Ok(cx.emit(Op::Bucketize, &[x, boundaries])?.into());
    }
    outputs(cx, [x, compared], |[x, boundaries]| {
        let is_reached = !x.trailing(1).less(boundaries);
        [is_reached.cast(DType::I32).reduce(Reduce::Sum, &[x.rank()], false)]
    })
}
