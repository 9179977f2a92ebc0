//! Random draws. They have TensorFlow's distributions, but not its sequences.

use tfport_ir::op::{Reduce, Unary};
use tfport_ir::{Op, Result};
use tfport_tensor::DType::{self, F64, I64};

use super::formula::{Term, outputs};
use super::special::normal_quantile;
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("RandomUniformInt", uniform_int),
    ("RandomShuffle", shuffle),
    ("Multinomial", multinomial),
    ("TruncatedNormal", truncated_normal),
];

const SEEDS: &[&str] = &["seed", "seed2"];

fn uniform(shape: Term<'_>) -> Term<'_> {
    shape.cast(I64).op(Op::Random { dtype: F64, normal: false }, &[])
}

fn uniform_int(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(SEEDS);
    let operands = cx.inputs()?;
    outputs(cx, operands, |[shape, low, high]| {
        low.less(high).require("the range of the random integers is empty");
        [(low + uniform(shape) * (high.cast(F64) - low)).min(high - 1)]
    })
}

/// TensorFlow draws again beyond two deviations. The quantile of a uniform draw has that distribution with no loop.
fn truncated_normal(cx: &mut Lowering<'_>) -> Result<Outputs> {
    const WITHIN_TWO_DEVIATIONS: f64 = 0.954_499_736_103_641_6;
    cx.ignore(SEEDS);
    let operands = cx.inputs()?;
    let dtype: DType = cx.attr("dtype")?;
    outputs(cx, operands, |[shape]| {
        let offset = (uniform(shape) - 0.5) * WITHIN_TWO_DEVIATIONS;
        [normal_quantile(offset, -offset.apply(Unary::Abs) + 0.5).cast(dtype)]
    })
}

fn shuffle(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(SEEDS);
    let [x] = cx.inputs()?;
    if cx.ty(x).rank() == Some(0) {
        return Ok(x.into());
    }
    outputs(cx, [x], |[x]| {
        let [_, order] = uniform(x.size(0).flatten()).op_many(Op::TopK, &[x.size(0)]);
        [x.gather(order, 0)]
    })
}

fn multinomial(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(SEEDS);
    let (operands, dtype) = (cx.inputs()?, cx.attr_or("output_dtype", DType::I64)?);
    outputs(cx, operands, |[logits, count]| {
        let logits = logits.with_rank(2).cast(F64);
        let odds = (logits - logits.reduce(Reduce::Max, &[1], true)).apply(Unary::Exp);
        let bounds = odds.map(|b, odds| b.cumsum(odds, 1, false));
        let draws =
            uniform(logits.size(0).stack(&[count.cast(I64)], 0)) * bounds.slice(1, count.int(-1), count.int(i64::MAX));
        [bounds.op(Op::SearchSorted { right: true }, &[draws]).cast(dtype)]
    })
}
