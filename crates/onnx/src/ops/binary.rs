//! Functions of two elements.

use std::f64::consts::PI;

use tfport_ir::op::{Binary, Compare};
use tfport_tensor::DType::{self, Bool, I64, U64};
use tfport_tensor::Tensor;

use super::text;
use crate::net::Wire;

const BITWISE_OPSET: u32 = 18;

pub fn compare<'n>(compare: Compare, a: Wire<'n>, b: Wire<'n>) -> Wire<'n> {
    match compare {
        Compare::Equal if a.dtype == DType::String => text::equal(a, b),
        Compare::Equal => a.equals(b),
        Compare::Less => a.less(b),
        Compare::LessEqual => a.less_equal(b),
    }
}

pub fn binary<'n>(binary: Binary, a: Wire<'n>, b: Wire<'n>) -> Wire<'n> {
    let float = a.dtype.is_float();
    match binary {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::Div if float => a / b,
        Binary::Div => (a / harmless(b)).unless_minus_one(b, -a),
        Binary::FloorDiv if float => (a / b).apply("Floor"),
        Binary::FloorDiv => floor_div(a, b),
        Binary::FloorMod if float => {
            let remainder = float_remainder(a, b);
            remainder.unless(has_other_sign(remainder, b), remainder + b)
        }
        Binary::FloorMod => a % harmless(b),
        Binary::TruncMod if float => float_remainder(a, b),
        // onnxruntime computes `fmod` in doubles, even for integers.
        Binary::TruncMod => a - a / harmless(b) * harmless(b),
        Binary::Pow if float => a.call("Pow").data(b).done(),
        Binary::Pow => integer_power(a, b),
        Binary::Atan2 => a.widened(|y| atan2(y, y.like(b))),
        Binary::And => bitwise(("And", "BitwiseAnd"), a, b),
        Binary::Or => bitwise(("Or", "BitwiseOr"), a, b),
        Binary::Xor => xor(a, b),
        Binary::ShiftLeft => shift(a.cast(U64), amount(b), "LEFT").cast(a.dtype),
        Binary::ShiftRight if a.dtype.is_unsigned() => shift(a.cast(U64), amount(b), "RIGHT").cast(a.dtype),
        Binary::ShiftRight => {
            let flipped = |x: Wire<'n>| x.unless(a.less(0), x.like(-1) - x);
            flipped(shift(flipped(a).cast(U64), amount(b), "RIGHT").cast(a.dtype))
        }
    }
}

/// The elements of a small constant.
fn known(x: Wire<'_>) -> Option<Vec<i64>> {
    x.as_constant().filter(|constant| constant.len() <= 1024)?.load().ok()?.to_i64s().ok()
}

fn may_be_minus_one(divisor: Wire<'_>) -> bool {
    !divisor.dtype.is_unsigned() && known(divisor).is_none_or(|values| values.contains(&-1))
}

/// Dividing the least integer by -1 kills onnxruntime's process, so 1 stands in for -1.
fn harmless(divisor: Wire<'_>) -> Wire<'_> {
    if may_be_minus_one(divisor) { divisor.unless(divisor.equals(-1), 1) } else { divisor }
}

impl Wire<'_> {
    fn unless_minus_one(self, divisor: Self, other: Self) -> Self {
        if may_be_minus_one(divisor) { self.unless(divisor.equals(-1), other) } else { self }
    }
}

pub fn floor_div<'n>(a: Wire<'n>, b: Wire<'n>) -> Wire<'n> {
    let quotient = binary(Binary::Div, a, b);
    if a.dtype.is_unsigned() { quotient } else { quotient - has_other_sign(a - quotient * b, b) }
}

fn has_other_sign<'n>(remainder: Wire<'n>, divisor: Wire<'n>) -> Wire<'n> {
    (remainder * divisor.apply("Sign")).less(0)
}

fn float_remainder<'n>(a: Wire<'n>, b: Wire<'n>) -> Wire<'n> {
    a.call("Mod").data(b).set("fmod", true).done()
}

/// By squaring, since onnxruntime's `Pow` goes through doubles and does not wrap.
fn integer_power<'n>(base: Wire<'n>, exponent: Wire<'n>) -> Wire<'n> {
    let ones = (base + exponent).filled(1);
    let initial = [ones, base * ones, exponent.failing_if(exponent.less(0)) * ones];
    let step = |[power, square, left]: [Wire<'n>; 3]| {
        [power.unless((left % 2).equals(1), power * square), square * square, left / 2]
    };
    match known(exponent).and_then(|values| values.into_iter().map(i64::cast_unsigned).max()) {
        Some(largest) => (largest.leading_zeros()..u64::BITS).fold(initial, |state, _| step(state))[0],
        None => base.net.repeat(base.net.int(bits(base.dtype)), initial, None, |_, state| step(state))[0],
    }
}

fn atan2<'n>(y: Wire<'n>, x: Wire<'n>) -> Wire<'n> {
    // The reciprocal tells -0 from 0.
    let is_negative = |x: Wire<'n>| x.less(0) | x.apply("Reciprocal").less(0);
    let (height, width) = (y.apply("Abs"), x.apply("Abs"));
    let slope = (height / width).unless(height.equals(width), height.apply("Sign"));
    let angle = super::unary::atan(slope);
    angle.unless(is_negative(x), angle.like(PI) - angle) * y.like(1).unless(is_negative(y), -1)
}

fn bits(dtype: DType) -> i64 {
    dtype.width().map_or(0, |width| 8 * width as i64)
}

fn amount(amount: Wire<'_>) -> Wire<'_> {
    amount.max(0).min(bits(amount.dtype) - 1).cast(U64)
}

pub fn shift<'n>(x: Wire<'n>, amount: Wire<'n>, direction: &str) -> Wire<'n> {
    x.call("BitShift").data(amount).set("direction", direction).done()
}

pub fn xor<'n>(a: Wire<'n>, b: Wire<'n>) -> Wire<'n> {
    bitwise(("Xor", "BitwiseXor"), a, b)
}

fn bitwise<'n>((logical, integer): (&'static str, &'static str), a: Wire<'n>, b: Wire<'n>) -> Wire<'n> {
    if a.dtype == Bool || a.net.opset >= BITWISE_OPSET {
        return a.call(if a.dtype == Bool { logical } else { integer }).data(b).done();
    }
    // Each bit gets a place on a new axis.
    let places = a.net.constant(Tensor::vector((0..bits(a.dtype)).map(|bit| 1u64 << bit).collect()));
    let [x, y] = [a, b].map(|x| (x.cast(U64).unsqueeze_last() / places % 2).cast(Bool));
    x.call(logical).data(y).done().cast(I64).matmul(places).cast(a.dtype)
}
