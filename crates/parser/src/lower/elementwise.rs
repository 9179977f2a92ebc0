//! Arithmetic, comparisons, casts and activations.

use tfport_ir::op::{Binary, Compare, Unary};
use tfport_ir::{Builder, Op, Result, Value, bail, ensure};
use tfport_tensor::{DType, Tensor};

use super::checks::{require_equal, require_same_length, require_same_shape, require_scalar_or_same_shape};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("Abs", |cx| unary(cx, Unary::Abs)),
    ("Neg", |cx| unary(cx, Unary::Neg)),
    ("Sign", |cx| unary(cx, Unary::Sign)),
    ("Floor", |cx| rounding(cx, Unary::Floor)),
    ("Ceil", |cx| rounding(cx, Unary::Ceil)),
    ("Round Rint", |cx| rounding(cx, Unary::Round)),
    ("Reciprocal Inv", |cx| unary(cx, Unary::Reciprocal)),
    ("Sqrt", |cx| unary(cx, Unary::Sqrt)),
    ("Rsqrt", |cx| unary(cx, Unary::Rsqrt)),
    ("Exp", |cx| unary(cx, Unary::Exp)),
    ("Expm1", |cx| unary(cx, Unary::Expm1)),
    ("Log", |cx| unary(cx, Unary::Log)),
    ("Log1p", |cx| unary(cx, Unary::Log1p)),
    ("Sin", |cx| unary(cx, Unary::Sin)),
    ("Cos", |cx| unary(cx, Unary::Cos)),
    ("Tan", |cx| unary(cx, Unary::Tan)),
    ("Asin", |cx| unary(cx, Unary::Asin)),
    ("Acos", |cx| unary(cx, Unary::Acos)),
    ("Atan", |cx| unary(cx, Unary::Atan)),
    ("Sinh", |cx| unary(cx, Unary::Sinh)),
    ("Cosh", |cx| unary(cx, Unary::Cosh)),
    ("Tanh", |cx| unary(cx, Unary::Tanh)),
    ("Asinh", |cx| unary(cx, Unary::Asinh)),
    ("Acosh", |cx| unary(cx, Unary::Acosh)),
    ("Atanh", |cx| unary(cx, Unary::Atanh)),
    ("Erf", |cx| unary(cx, Unary::Erf)),
    ("Erfc", |cx| unary(cx, Unary::Erfc)),
    ("Sigmoid", |cx| unary(cx, Unary::Sigmoid)),
    ("Softplus", |cx| unary(cx, Unary::Softplus)),
    ("Relu", |cx| unary(cx, Unary::Relu)),
    ("Relu6", |cx| unary(cx, Unary::Relu6)),
    ("Elu", |cx| unary(cx, Unary::Elu)),
    ("LogicalNot Invert", |cx| unary(cx, Unary::Not)),
    ("IsNan", |cx| unary(cx, Unary::IsNan)),
    ("IsInf", |cx| unary(cx, Unary::IsInf)),
    ("IsFinite", is_finite),
    ("Square", square),
    ("Softsign", softsign),
    ("Selu", selu),
    ("LeakyRelu", leaky_relu),
    ("Add AddV2", add),
    ("Sub", |cx| binary(cx, Binary::Sub)),
    ("Mul", |cx| binary(cx, Binary::Mul)),
    ("Div RealDiv", |cx| binary(cx, Binary::Div)),
    ("TruncateDiv", truncate_div),
    ("FloorDiv", |cx| binary(cx, Binary::FloorDiv)),
    ("FloorMod", |cx| binary(cx, Binary::FloorMod)),
    ("Mod TruncateMod", |cx| binary(cx, Binary::TruncMod)),
    ("Pow", |cx| binary(cx, Binary::Pow)),
    ("Minimum", |cx| binary(cx, Binary::Min)),
    ("Maximum", |cx| binary(cx, Binary::Max)),
    ("Atan2", |cx| binary(cx, Binary::Atan2)),
    ("LogicalAnd BitwiseAnd", |cx| binary(cx, Binary::And)),
    ("LogicalOr BitwiseOr", |cx| binary(cx, Binary::Or)),
    ("BitwiseXor", |cx| binary(cx, Binary::Xor)),
    ("LeftShift", |cx| binary(cx, Binary::ShiftLeft)),
    ("RightShift", |cx| binary(cx, Binary::ShiftRight)),
    ("PopulationCount", population_count),
    ("AddN AccumulateNV2", add_n),
    ("BiasAdd BiasAddV1", bias_add),
    ("SquaredDifference", squared_difference),
    ("DivNoNan", div_no_nan),
    ("MulNoNan Xdivy Xlogy Xlog1py", zero_preserving),
    ("ClipByValue", clip),
    ("Equal NotEqual", equality),
    ("Less", |cx| order(cx, Compare::Less, false)),
    ("LessEqual", |cx| order(cx, Compare::LessEqual, false)),
    ("Greater", |cx| order(cx, Compare::Less, true)),
    ("GreaterEqual", |cx| order(cx, Compare::LessEqual, true)),
    ("ApproximateEqual", approximate_equal),
    ("Select SelectV2", select),
    ("Cast", cast),
    ("Bitcast", bitcast),
];

fn unary(cx: &mut Lowering<'_>, unary: Unary) -> Result<Outputs> {
    let [x] = cx.inputs()?;
    Ok(cx.unary(unary, x)?.into())
}

fn rounding(cx: &mut Lowering<'_>, member: Unary) -> Result<Outputs> {
    let [x] = cx.inputs()?;
    if cx.dtype(x).is_integer() { Ok(x.into()) } else { unary(cx, member) }
}

fn binary(cx: &mut Lowering<'_>, binary: Binary) -> Result<Outputs> {
    let [a, b] = cx.inputs()?;
    Ok(cx.binary(binary, a, b)?.into())
}

fn is_finite(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x] = cx.inputs()?;
    let (magnitude, infinity) = (cx.unary(Unary::Abs, x)?, cx.scalar_like(x, f64::INFINITY)?);
    Ok(cx.less(magnitude, infinity)?.into())
}

fn square(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x] = cx.inputs()?;
    Ok(cx.mul(x, x)?.into())
}

fn softsign(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x] = cx.inputs()?;
    let magnitude = cx.unary(Unary::Abs, x)?;
    let divisor = cx.with_number(Binary::Add, magnitude, 1)?;
    Ok(cx.div(x, divisor)?.into())
}

fn where_positive(cx: &mut Lowering<'_>, x: Value, otherwise: Value) -> Result<Value> {
    let zero = cx.scalar_like(x, 0)?;
    let positive = cx.less(zero, x)?;
    cx.select(positive, x, otherwise)
}

fn selu(cx: &mut Lowering<'_>) -> Result<Outputs> {
    const ALPHA: f64 = 1.673_263_242_354_377_3;
    const SCALE: f64 = 1.050_700_987_355_480_5;
    let [x] = cx.inputs()?;
    let elu = cx.unary(Unary::Elu, x)?;
    let negative = cx.with_number(Binary::Mul, elu, ALPHA)?;
    let unscaled = where_positive(cx, x, negative)?;
    Ok(cx.with_number(Binary::Mul, unscaled, SCALE)?.into())
}

fn leaky_relu(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([x], alpha) = (cx.inputs()?, cx.attr_or("alpha", 0.2f32)?);
    let leaked = cx.with_number(Binary::Mul, x, alpha)?;
    Ok(where_positive(cx, x, leaked)?.into())
}

fn add(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [a, b] = cx.inputs()?;
    if cx.dtype(a) == DType::String {
        return Ok(cx.emit(Op::Text(tfport_ir::op::Text::Join(Vec::new())), &[a, b])?.into());
    }
    Ok(cx.add(a, b)?.into())
}

fn truncate_div(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [a, b] = cx.inputs()?;
    let quotient = cx.div(a, b)?;
    if cx.dtype(a).is_integer() {
        return Ok(quotient.into());
    }
    let (zero, up, down) = (cx.scalar_like(a, 0)?, cx.unary(Unary::Ceil, quotient)?, cx.unary(Unary::Floor, quotient)?);
    let negative = cx.less(quotient, zero)?;
    Ok(cx.select(negative, up, down)?.into())
}

fn population_count(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x] = cx.inputs()?;
    let (bits, none) = (cx.dtype(x).width().unwrap_or(0) as i32 * 8, cx.zero(DType::U8)?);
    let count = (0..bits).try_fold(none, |count, bit| {
        let shifted = cx.with_number(Binary::ShiftRight, x, bit)?;
        let set = cx.with_number(Binary::And, shifted, 1).and_then(|set| cx.cast(set, DType::U8))?;
        cx.add(count, set)
    });
    Ok(count?.into())
}

fn add_n(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["shape"]);
    let first = cx.input(0)?;
    let sum = cx.all_inputs()?[1..].iter().try_fold(first, |sum, &term| {
        require_same_shape(cx, first, term, "the terms must have the same shape")?;
        cx.add(sum, term)
    });
    Ok(sum?.into())
}

fn bias_add(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x, bias] = cx.inputs()?;
    let mut bias = cx.with_rank(bias, 1)?;
    let after_channels =
        if cx.attr_or("data_format", "NHWC")?.starts_with("NC") { cx.rank(x)?.saturating_sub(2) } else { 0 };
    let channels = cx.ty(x).shape.as_ref().and_then(|dims| dims.iter().rev().nth(after_channels)?.known());
    let fits = channels.zip(cx.dims(bias)?[0].known()).is_none_or(|(channels, length)| channels == length);
    ensure!(fits, "the bias {} does not have one value for each channel of {}", cx.ty(bias), cx.ty(x));
    if let Some(axis) = cx.ty(x).rank().and_then(|rank| rank.checked_sub(after_channels + 1)) {
        let sizes = [cx.size(x, axis)?, cx.size(bias, 0)?];
        require_equal(cx, sizes[0], sizes[1], "the bias must have one value for each channel")?;
    }
    for _ in 0..after_channels {
        bias = cx.unsqueeze(bias, 1)?;
    }
    Ok(cx.add(x, bias)?.into())
}

fn squared_difference(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [a, b] = cx.inputs()?;
    let difference = cx.sub(a, b)?;
    Ok(cx.mul(difference, difference)?.into())
}

fn div_no_nan(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [numerator, divisor] = cx.inputs()?;
    Ok(cx.div_no_nan(numerator, divisor)?.into())
}

/// These give 0 wherever one operand is 0, whatever the other is.
fn zero_preserving(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x, y] = cx.inputs()?;
    let (decides, binary, y) = match cx.op() {
        "MulNoNan" => (y, Binary::Mul, y),
        "Xdivy" => (x, Binary::Div, y),
        "Xlogy" => (x, Binary::Mul, cx.unary(Unary::Log, y)?),
        _ => (x, Binary::Mul, cx.unary(Unary::Log1p, y)?),
    };
    let (zero, result) = (cx.scalar_like(x, 0)?, cx.binary(binary, x, y)?);
    let is_zero = cx.equal(decides, zero)?;
    Ok(cx.select(is_zero, zero, result)?.into())
}

fn clip(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x, low, high] = cx.inputs()?;
    for bound in [low, high] {
        require_scalar_or_same_shape(cx, bound, x, "a bound must be a scalar or have the shape of the tensor")?;
    }
    let capped = cx.min(x, high)?;
    Ok(cx.max(capped, low)?.into())
}

fn equality(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [a, b] = cx.inputs()?;
    let lenient = !cx.attr_or("incompatible_shape_error", true)? && cx.dtype(a) == cx.dtype(b);
    let equal = match cx.equal(a, b) {
        Err(_) if lenient => cx.constant(Tensor::scalar(false)),
        compared => compared?,
    };
    Ok(if cx.op() == "Equal" { equal } else { cx.not(equal)? }.into())
}

fn order(cx: &mut Lowering<'_>, compare: Compare, swapped: bool) -> Result<Outputs> {
    let [a, b] = cx.inputs()?;
    Ok(if swapped { cx.compare(compare, b, a) } else { cx.compare(compare, a, b) }?.into())
}

fn approximate_equal(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([a, b], tolerance) = (cx.inputs()?, cx.attr_or("tolerance", 1e-5f32)?);
    require_same_shape(cx, a, b, "the operands must have the same shape")?;
    let difference = cx.sub(a, b)?;
    let (distance, tolerance) = (cx.unary(Unary::Abs, difference)?, cx.scalar_like(a, tolerance)?);
    Ok(cx.less_equal(distance, tolerance)?.into())
}

/// `Select` matches a vector condition to the first axis; `SelectV2` broadcasts from the last.
fn select(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [mut condition, a, b] = cx.inputs()?;
    if cx.op() == "Select" {
        require_same_shape(cx, a, b, "the two choices must have the same shape")?;
        if cx.ty(condition).rank() == Some(1) {
            require_same_length(cx, condition, a, "the condition must have one element for each row")?;
        } else {
            require_scalar_or_same_shape(cx, condition, a, "the condition must have the shape of the choices")?;
        }
        match (cx.ty(condition).rank(), cx.ty(a).rank().or(cx.ty(b).rank())) {
            (Some(1), Some(rank)) => condition = (1..rank).try_fold(condition, |c, axis| cx.unsqueeze(c, axis))?,
            (Some(_), Some(_)) | (Some(0 | 2..), None) => {}
            _ => {
                let (own, full) = (cx.shape(condition)?, cx.shape(a)?);
                let (one, start, own_rank) = (cx.int(1), cx.count(own)?, cx.count(full)?);
                let rest = cx.slice(full, 0, start, own_rank)?;
                let ones = cx.broadcast_like(one, rest)?;
                condition = cx.reshape_from(condition, &[own, ones])?;
            }
        }
    }
    Ok(cx.select(condition, a, b)?.into())
}

fn cast(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([x], to) = (cx.inputs()?, cx.attr::<DType>("DstT")?);
    let from = cx.dtype(x);
    if cx.attr_or("Truncate", false)? && from.is_float() && to.is_float() && to.width() <= from.width() && to != from {
        bail!("a Cast to a narrower float with Truncate is not supported");
    }
    Ok(cx.cast(x, to)?.into())
}

fn bitcast(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([x], to) = (cx.inputs()?, cx.attr::<DType>("type")?);
    Ok(reinterpret(cx, x, to)?.into())
}

/// A narrower type gains a last axis, and a wider one loses it. The lowest bytes come first.
pub(super) fn reinterpret(cx: &mut Builder, x: Value, to: DType) -> Result<Value> {
    let unsigned =
        |dtype: DType| [DType::U8, DType::U16, DType::U32, DType::U64].into_iter().find(|u| u.width() == dtype.width());
    let (Some(from_bits), Some(to_bits)) = (unsigned(cx.dtype(x)), unsigned(to)) else { bail!("strings have no bits") };
    if from_bits == to_bits {
        return cx.emit(Op::Bitcast(to), &[x]);
    }
    let (narrow, wide) = (Ord::min(from_bits, to_bits), Ord::max(from_bits, to_bits));
    let bits = |dtype: DType| dtype.width().unwrap_or(0) as i64 * 8;
    let shifts: Vec<_> = (0..bits(wide)).step_by(bits(narrow) as usize).collect();
    let (x, rank) = (cx.emit(Op::Bitcast(from_bits), &[x])?, cx.rank(x)?);
    let amounts = cx.constant(Tensor::from_i64s(wide, &[shifts.len()], &shifts)?);
    let result = if to_bits == narrow {
        let x = cx.unsqueeze(x, rank)?;
        let shifted = cx.binary(Binary::ShiftRight, x, amounts)?;
        cx.cast(shifted, narrow)?
    } else {
        ensure!(
            cx.dims(x)?.last() == Some(&shifts.len().into()),
            "the last size of {} must be {}",
            cx.ty(x),
            shifts.len()
        );
        let x = cx.cast(x, wide)?;
        let shifted = cx.binary(Binary::ShiftLeft, x, amounts)?;
        let zero = cx.zero(wide)?;
        (0..shifts.len() as i64).try_fold(zero, |joined, index| {
            let index = cx.int(index);
            let part = cx.gather(shifted, index, rank - 1)?;
            cx.or(joined, part)
        })?
    };
    cx.emit(Op::Bitcast(to), &[result])
}
