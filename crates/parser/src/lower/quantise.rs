//! Ops that round floats as if they had been quantised, and that read quantised weights.

use itertools::Itertools;
use tfport_ir::op::{Binary, Reduce, Unary};
use tfport_ir::{Op, Result, bail, ensure};
use tfport_tensor::{DType, Tensor};

use super::formula::{Term, outputs};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel", fake_quant),
    ("QuantizeAndDequantize QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4", round_trip),
    ("Dequantize", dequantize),
];

fn round_half_up(x: Term<'_>) -> Term<'_> {
    (x + 0.5).apply(Unary::Floor)
}

/// The operand and its range, which the oldest ops have in these attributes.
fn with_range(cx: &mut Lowering<'_>, attributes: [(&str, f32); 2]) -> Result<[tfport_ir::Value; 3]> {
    let x = cx.input(0)?;
    if cx.input_count() > 1 {
        return Ok([x, cx.input(1)?, cx.input(2)?]);
    }
    let [low, high] = attributes.map(|(name, default)| cx.attr_or(name, default));
    Ok([x, cx.scalar_like(x, low?)?, cx.scalar_like(x, high?)?])
}

/// The range is nudged such that 0 is one of its steps.
fn fake_quant(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (operands, bits) = (with_range(cx, [("min", -6.0), ("max", 6.0)])?, cx.attr_or("num_bits", 8i64)?);
    ensure!((2..=16).contains(&bits), "num_bits must be from 2 to 16, not {bits}");
    // The kernels round a tie differently.
    let divides = cx.op() == "FakeQuantWithMinMaxVars";
    let (first, last) = (i32::from(cx.attr_or("narrow_range", false)?), (1i32 << bits) - 1);
    outputs(cx, operands, |[x, low, high]| {
        let (step, inverse) = ((high - low) / (last - first), x.number(last - first) / (high - low));
        let zero = round_half_up(x.number(first) - low / step).max(first).min(last);
        let [least, most] = [first, last].map(|end| (x.number(end) - zero) * step);
        let shifted = x.min(most).max(least) - least;
        let steps =
            round_half_up(if divides { shifted / step } else { shifted * inverse } - round_half_up(-least * inverse));
        [(steps * step).unless(low.equals(0) & high.equals(0), 0)]
    })
}

/// The range is widened on one side, such that 0 stays 0.
fn round_trip(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([x, low, high], is_v3) = (with_range(cx, [("input_min", 0.0), ("input_max", 0.0)])?, cx.op().ends_with("V3"));
    let bits = if is_v3 {
        cx.input(3)?
    } else {
        cx.attr_or("num_bits", 8i64).map(|bits| cx.constant(Tensor::scalar(bits)))?
    };
    let (signed, narrow, given) =
        (cx.attr_or("signed_input", true)?, cx.attr_or("narrow_range", false)?, cx.attr_or("range_given", is_v3)?);
    let round: fn(Term<'_>) -> Term<'_> = match cx.attr_or("round_mode", "HALF_TO_EVEN")? {
        "HALF_TO_EVEN" => |x| x.apply(Unary::Round),
        "HALF_UP" => round_half_up,
        other => bail!("the round_mode {other} is not supported"),
    };
    let channel = match cx.attr_or("axis", -1i64)? {
        -1 => None,
        named => Some(super::axis(named, cx.rank(x)?)?),
    };
    outputs(cx, [x, low, high, bits], |[x, low, high, bits]| {
        let [low, high] = [(low, Reduce::Min), (high, Reduce::Max)].map(|(end, reduce)| match (given, channel) {
            (true, None) => end,
            (true, Some(axis)) => end.trailing(x.rank().saturating_sub(axis + 1)),
            (false, None) => x.map(|b, x| b.reduce_all_axes(reduce, x)),
            (false, Some(axis)) => x.reduce(reduce, &(0..x.rank()).filter(|&other| other != axis).collect_vec(), true),
        });
        if given {
            (!high.less(low)).require("the range ends before it starts");
        }
        let levels = x.int(1).op(Op::Binary(Binary::ShiftLeft), &[x.int(0) + bits - i32::from(signed)]);
        let (first, last) =
            (x.number(if signed { -levels + i32::from(narrow) } else { x.int(0) }), x.number(levels - 1));
        let [from_low, from_high] = [(first, low), (last, high)]
            .map(|(level, end)| x.number(f32::MAX).unless((level * end).greater(0), level / end));
        let low_decides = from_low.less(from_high);
        let (scale, step) = (from_high.unless(low_decides, from_low), (high / last).unless(low_decides, low / first));
        let clamped = if given {
            x.min(high.unless(low_decides, last * step)).max((first * step).unless(low_decides, low))
        } else {
            x
        };
        [round(clamped * scale) * step]
    })
}

fn dequantize(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([x, low, high], mode) = (cx.inputs()?, cx.attr_or("mode", "MIN_COMBINED")?);
    ensure!(matches!(mode, "MIN_COMBINED" | "MIN_FIRST" | "SCALED"), "the mode {mode} is not supported");
    let (first, last): (i32, i32) = match cx.dtype(x) {
        DType::U8 => (0, u8::MAX.into()),
        DType::I8 => (i8::MIN.into(), i8::MAX.into()),
        DType::U16 => (0, u16::MAX.into()),
        DType::I16 => (i16::MIN.into(), i16::MAX.into()),
        other => bail!("Dequantize is not supported on {other}"),
    };
    let (narrow, dtype) = (cx.attr_or("narrow_range", false)?, cx.attr_or("dtype", DType::F32)?);
    let after_channels = match cx.attr_or("axis", -1i64)? {
        -1 => None,
        named => Some(cx.rank(x).and_then(|rank| Ok(rank - 1 - super::axis(named, rank)?))?),
    };
    outputs(cx, [x, low, high], |[x, low, high]| {
        let [low, high] =
            [low, high].map(|end| after_channels.map_or_else(|| end.reshape(&[]), |axes| end.trailing(axes)));
        let (x, step) = (x.cast(DType::F32), (high - low) / (last - first));
        let y = match mode {
            "MIN_COMBINED" => (x - first) * step + low,
            "MIN_FIRST" => (x - first) * step + low.unless(!step.equals(0), round_half_away(low / step) * step),
            _ if first == 0 => x * (high / last),
            _ => x * (high / last).max(low / (first + i32::from(narrow))),
        };
        [y.cast(dtype)]
    })
}

fn round_half_away(x: Term<'_>) -> Term<'_> {
    round_half_up(x.apply(Unary::Abs)) * x.apply(Unary::Sign)
}
