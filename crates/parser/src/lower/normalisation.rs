//! Batch and response normalisation, and cross entropies.

use itertools::Itertools;
use tfport_ir::op::{Binary, Reduce, Unary};
use tfport_ir::{Op, Result, ensure};

use super::formula::{Term, outputs};
use super::windows::Format;
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", fused_batch_norm),
    ("BatchNormWithGlobalNormalization", global_batch_norm),
    ("LRN", local_response),
    ("SoftmaxCrossEntropyWithLogits", cross_entropy),
    ("SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy),
];

/// With weights, this is one product and one sum on `x`, which engines fold into a convolution before it. A factor that
/// may be infinite must meet the centred value, as it does in TensorFlow.
fn normalised<'a>(x: Term<'a>, [mean, variance, scale, offset]: [Term<'a>; 4], epsilon: f32) -> Term<'a> {
    let factor = (variance + epsilon).apply(Unary::Rsqrt) * scale;
    if factor.is_finite_constant() {
        x.widened() * factor + (offset - mean * factor)
    } else {
        (x.widened() - mean) * factor + offset
    }
    .cast(x.dtype())
}

fn fused_batch_norm(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x, scale, offset, mean, variance] = cx.inputs()?;
    let rank = cx.attr_or("data_format", "NHWC")?.len().max(4);
    let (format, epsilon) = (Format::of(cx, rank - 2)?, cx.attr_or("epsilon", 1e-4f32)?);
    let (training, rate) = (cx.attr_or("is_training", true)?, cx.attr_or("exponential_avg_factor", 1f32)?);
    let x = format.enter(cx, x)?;
    outputs(cx, [x, scale, offset, mean, variance], |[x, scale, offset, old_mean, old_variance]| {
        let result = |mean, variance| {
            normalised(x, [mean, variance, scale, offset].map(|v: Term<'_>| v.with_rank(1)), epsilon)
                .map(|b, y| format.leave(b, y))
        };
        if !training {
            return [result(old_mean, old_variance), old_mean, old_variance, old_mean, old_variance];
        }
        let average = |x| Term::reduce(x, Reduce::Mean, &(0..rank - 1).collect_vec(), false);
        let mean = average(x.widened());
        let variance = average((x.widened() - mean) * (x.widened() - mean));
        let count = mean.number(x.shape().part(0, -1).product());
        let unbiased = variance * (count / (count - 1).max(1));
        let blended =
            |new, old| if rate == 1.0 { new } else { mean.number(1.0 - rate) * old + mean.number(rate) * new };
        [result(mean, variance), blended(mean, old_mean), blended(unbiased, old_variance), mean, variance]
    })
}

fn global_batch_norm(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (operands, epsilon, scales) =
        (cx.inputs()?, cx.attr("variance_epsilon")?, cx.attr("scale_after_normalization")?);
    outputs(cx, operands, |[x, mean, variance, offset, scale]| {
        [normalised(x, [mean, variance, if scales { scale } else { scale.number(1) }, offset], epsilon)]
    })
}

fn local_response(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([x], radius) = (cx.inputs()?, cx.attr_or("depth_radius", 5usize)?);
    let [bias, alpha, beta] = [cx.attr_or("bias", 1f32)?, cx.attr_or("alpha", 1f32)?, cx.attr_or("beta", 0.5f32)?];
    ensure!(radius <= 1024, "a depth_radius of {radius} is not supported");
    outputs(cx, [x], |[narrow]| {
        let (x, reach) = (narrow.with_rank(4).widened(), narrow.int(radius as i64));
        let squares = (x * x).pad(3, reach, reach, x.zero());
        let shifted = |start: usize| squares.slice(3, x.int(start as i64), x.size(3) + start);
        let sum = (1..=2 * radius).fold(shifted(0), |sum, start| sum + shifted(start));
        [(x * (sum * alpha + bias).op(Op::Binary(Binary::Pow), &[x.number(-beta)])).cast(narrow.dtype())]
    })
}

/// The second output is the gradient.
fn cross_entropy(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands = cx.inputs()?;
    outputs(cx, operands, |[logits, labels]| {
        let logs = logits.broadcast(&[(logits + labels).with_rank(2).shape()]).op(Op::Softmax { log: true }, &[]);
        [(-logs * labels).reduce(Reduce::Sum, &[1], false), logs.apply(Unary::Exp) - labels]
    })
}

fn sparse_cross_entropy(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands = cx.inputs()?;
    outputs(cx, operands, |[logits, labels]| {
        let (logs, labels) = (logits.with_rank(2).op(Op::Softmax { log: true }, &[]), labels.with_rank(1));
        [-logs.gather_each(labels, 1), logs.apply(Unary::Exp) - labels.op(Op::OneHot(logs.dtype()), &[logs.size(1)])]
    })
}
