//! What JAX spells out in several ops, and is one primitive. The passes then find the layers that are made of those.

use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::{Binary, Compare, Reduce, Unary};
use tfport_ir::{Builder, Dim, Op, Result, Value};
use tfport_tensor::DType;

use super::sorting::is_negative_zero;
use crate::lower::formula::{Term, formula};

enum Idiom {
    /// The op changes nothing of this operand.
    Same(Value),
    /// A primitive of one operand.
    Applied(Op, Value),
    Softmax {
        x: Value,
        axis: usize,
        log: bool,
    },
    NegativeZero(Value),
}

pub(super) fn binary(b: &mut Builder, binary: Binary, left: Value, right: Value) -> Result<Value> {
    let commutes = matches!(binary, Binary::Add | Binary::Mul | Binary::Min | Binary::Max | Binary::And);
    let swapped = |miss| if commutes { recognise(b, binary, right, left) } else { Err(miss) };
    let found = recognise(b, binary, left, right).or_else(swapped);
    match found {
        Ok(Idiom::Same(x)) => Ok(x),
        Ok(Idiom::Applied(op, x)) => b.emit(op, &[x]),
        Ok(Idiom::Softmax { x, axis, log }) => {
            let last = b.rank(x)? - 1;
            let rows = b.move_axis(x, axis, last)?;
            let result = b.emit(Op::Softmax { log }, &[rows])?;
            b.move_axis(result, last, axis)
        }
        Ok(Idiom::NegativeZero(x)) => Ok(formula(b, [x], |[x]| [is_negative_zero(x)])?[0]),
        Err(_) => b.binary(binary, left, right),
    }
}

fn recognise(b: &Builder, binary: Binary, left: Value, right: Value) -> Match<Idiom> {
    let is_float = b.dtype(left).is_float();
    let is = |number: f64| b.scalar_of(right) == Some(number);
    let unary = |unary: Unary, x: Value| Idiom::Applied(Op::Unary(unary), x);
    match binary {
        Binary::Add if !is_float && is(0.0) => Ok(Idiom::Same(left)),
        Binary::Mul if is(1.0) => Ok(Idiom::Same(left)),
        Binary::And if b.dtype(left) == DType::Bool && is(1.0) => Ok(Idiom::Same(left)),
        Binary::And => negative_zero(b, left, right),
        Binary::Max if is(f64::NEG_INFINITY) => Ok(Idiom::Same(left)),
        Binary::Max if is_float && is(0.0) => Ok(unary(Unary::Relu, left)),
        Binary::Min if is(6.0) => Ok(unary(Unary::Relu6, b.operand_of(left, Unary::Relu)?)),
        Binary::Div if b.scalar_of(left) == Some(1.0) => Ok(unary(Unary::Sigmoid, logit(b, right)?)),
        Binary::Div => mean(b, left, right).or_else(|_| softmax(b, left, right, false)),
        Binary::Sub => {
            let total = b.operand_of(right, Unary::Log)?;
            let (powers, _) = reduced(b, total, Reduce::Sum)?;
            require(b.operand_of(powers, Unary::Exp)? == left, "other powers are summed")?;
            softmax(b, powers, total, true)
        }
        _ => Err("no idiom ends in this op".into()),
    }
}

/// The `x` of `1 + exp(-x)`.
fn logit(b: &Builder, divisor: Value) -> Match<Value> {
    b.either_way(divisor, Binary::Add, |one, power| {
        require(b.scalar_of(one) == Some(1.0), "another number than 1 is added")?;
        b.operand_of(b.operand_of(power, Unary::Exp)?, Unary::Neg)
    })
}

fn mean(b: &Builder, total: Value, count: Value) -> Match<Idiom> {
    let node = b.node(total);
    let Op::Reduce { reduce: Reduce::Sum, axes, keep_dims } = &node.op else { return Err("no sum is divided".into()) };
    let dims = b.shape_of(node.inputs[0])?;
    let summed = Dim::product(axes.iter().map(|&axis| &dims[axis])).size().ok_or("the count is not known")?;
    require(b.scalar_of(count) == Some(summed as f64), "the divisor is not the count")?;
    Ok(Idiom::Applied(Op::Reduce { reduce: Reduce::Mean, axes: axes.clone(), keep_dims: *keep_dims }, node.inputs[0]))
}

/// What `value` is a reduction of, and over which one axis, if it keeps that.
fn reduced(b: &Builder, value: Value, wanted: Reduce) -> Match<(Value, usize)> {
    let node = b.node(value);
    let Op::Reduce { reduce, axes, keep_dims: true } = &node.op else { return Err("no axis is kept".into()) };
    require(*reduce == wanted && axes.len() == 1, "the reduction is another")?;
    Ok((node.inputs[0], axes[0]))
}

/// `powers` are `exp(x - max(x))`, and `total` is their sum.
fn softmax(b: &Builder, powers: Value, total: Value, log: bool) -> Match<Idiom> {
    let (summed, axis) = reduced(b, total, Reduce::Sum)?;
    let [x, largest] = b.sides_of(b.operand_of(powers, Unary::Exp)?, Binary::Sub)?;
    require(summed == powers && reduced(b, largest, Reduce::Max)? == (x, axis), "the reductions are of other values")?;
    Ok(Idiom::Softmax { x, axis, log })
}

/// `x == 0 and signbit(x)`, which Keras's `argmax` asks. Few targets can read the bits of a float.
fn negative_zero(b: &Builder, is_zero: Value, has_sign: Value) -> Match<Idiom> {
    let equals = Op::Compare(Compare::Equal);
    let [x, zero] = b.operands(is_zero, &equals)?;
    let [sign, no_sign] = b.operands(b.operand_of(has_sign, Unary::Not)?, &equals)?;
    let (all_bits, amount) = b.with_int(sign, Binary::ShiftRight)?;
    let are_zeros = b.scalar_of(zero) == Some(0.0) && b.scalar_of(no_sign) == Some(0.0);
    require(are_zeros && amount == 31 && b.dtype(x) == DType::F32, "another bit than the sign is tested")?;
    require(b.operands(all_bits, &Op::Bitcast(DType::I32))? == [x], "the bits are of another float")?;
    Ok(Idiom::NegativeZero(x))
}

/// A reduction that gets its axis back keeps it.
pub(super) fn unsqueeze(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let node = b.node(x);
    if let Op::Reduce { reduce, axes, keep_dims: false } = &node.op
        && axes[..] == [axis]
    {
        let (reduce, operand) = (*reduce, node.inputs[0]);
        return b.reduce(reduce, operand, &[axis], true);
    }
    b.unsqueeze(x, axis)
}

/// The long idioms are spelt out again here. Equal nodes merge, so that gives the same value only if they match.
pub(super) fn select(b: &mut Builder, [condition, if_true, if_false]: [Value; 3]) -> Result<Value> {
    if let Some(truth) = b.number(condition) {
        return Ok(if truth == 0.0 { if_false } else { if_true });
    }
    let chosen = b.select(condition, if_true, if_false)?;
    if let Ok(x) = within_one(b, condition)
        && formula(b, [x], |[x]| [spelt_erfc(x)])? == [chosen]
    {
        return b.unary(Unary::Erfc, x);
    }
    if let Ok(sides @ [dividend, divisor]) = b.sides_of(if_false, Binary::Div)
        && b.int_of(divisor).is_some_and(|divisor| divisor > 0)
        && formula(b, sides, |[dividend, divisor]| [spelt_floor_division(dividend, divisor)])? == [chosen]
    {
        return b.floor_div(dividend, divisor);
    }
    Ok(chosen)
}

/// The float32 `x` of `|x| < 1`.
fn within_one(b: &Builder, condition: Value) -> Match<Value> {
    let [magnitude, bound] = b.operands(condition, &Op::Compare(Compare::Less))?;
    require(b.scalar_of(bound) == Some(1.0) && b.dtype(bound) == DType::F32, "the bound is another")?;
    b.operand_of(magnitude, Unary::Abs)
}

/// XLA's approximation, which the exact GELU is made of.
fn spelt_erfc(x: Term<'_>) -> Term<'_> {
    #[expect(clippy::approx_constant, reason = "XLA's last digit is another")]
    const CENTRE: [f32; 7] =
        [7.853_861_5e-5, -8.010_193_7e-4, 0.005_188_327_8, -0.026_853_813, 0.112_835_854, -0.376_126_26, 1.128_379_1];
    const NEAR: [f32; 9] = [
        0.023_268_2,
        -0.138_703_94,
        0.368_742_47,
        -0.582_473_3,
        0.621_000_47,
        -0.494_451_52,
        0.340_488,
        -0.274_112_7,
        0.563_825_96,
    ];
    const FAR: [f32; 8] =
        [-10.477_664, 12.9772, -7.495_518_7, 2.921_019, -1.015_265_2, 0.421_846_33, -0.282_076_75, 0.564_189_5];
    const UNDERFLOW: f32 = -88.722_84;
    let one = x.number(1);
    let square = x * x;
    let magnitude = x.apply(Unary::Abs);
    let series = polynomial(one / square, &FAR).unless(magnitude.less(2), polynomial(one / square, &NEAR));
    let tail = ((-square).apply(Unary::Exp) * (one / magnitude) * series).unless((-square).less(UNDERFLOW), 0);
    tail.unless(x.less(0), x.number(2) - tail).unless(magnitude.less(1), one - x * polynomial(square, &CENTRE))
}

/// The highest power comes first.
fn polynomial<'a>(x: Term<'a>, coefficients: &[f32]) -> Term<'a> {
    coefficients[1..].iter().fold(x.number(coefficients[0]), |sum, &coefficient| sum * x + coefficient)
}

fn spelt_floor_division<'a>(dividend: Term<'a>, divisor: Term<'a>) -> Term<'a> {
    let quotient = dividend / divisor;
    let signs_differ = !dividend.apply(Unary::Sign).equals(divisor.apply(Unary::Sign));
    let is_inexact = !dividend.op(Op::Binary(Binary::TruncMod), &[divisor]).equals(0);
    quotient.unless(signs_differ & is_inexact, quotient - 1)
}
