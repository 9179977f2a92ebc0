//! Random draws. They have TensorFlow's distributions, but not its sequences.

use tfport_ir::op::{Reduce, Unary};
use tfport_ir::{Op, Result};
use tfport_tensor::DType::{self, F64, I64};

use super::formula::{Term, outputs};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops =
    &[("RandomUniformInt", uniform_int), ("RandomShuffle", shuffle), ("Multinomial", multinomial)];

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
