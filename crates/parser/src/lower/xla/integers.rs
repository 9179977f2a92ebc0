//! Where XLA gives integers an answer that TensorFlow's kernels refuse, or leave open.

use tfport_ir::facts::ranges::Range;
use tfport_ir::op::{Binary, Unary};
use tfport_ir::{Builder, Op, Result, Value};
use tfport_tensor::DType;

use super::constants::{bits, integer, integer_like};
use crate::lower::formula::{Term, formula};

fn is_constant_where(b: &Builder, x: Value, test: impl Fn(i64) -> bool) -> bool {
    b.ints(x).is_some_and(|all| all.into_iter().all(test))
}

/// Dividing by 0 sets every bit, and leaves the dividend as the remainder.
pub(super) fn divide(b: &mut Builder, binary: Binary, dividend: Value, divisor: Value) -> Result<Value> {
    if is_constant_where(b, divisor, |divisor| divisor != 0 && divisor != -1) {
        return b.binary(binary, dividend, divisor);
    }
    let dtype = b.dtype(dividend);
    let ones = integer(b, dtype, -1)?;
    let [result] = formula(b, [dividend, divisor, ones], |[dividend, divisor, ones]| {
        let by_zero = divisor.equals(0);
        // A processor traps on the least integer divided by -1, so that is no division either.
        let is_odd_case = if dtype.is_unsigned() { by_zero } else { by_zero | divisor.equals(ones) };
        let plain = dividend.op(Op::Binary(binary), &[divisor.unless(is_odd_case, 1)]);
        [match binary {
            Binary::Div => plain.unless(is_odd_case, dividend.zero() - dividend).unless(by_zero, ones),
            _ => plain.unless(by_zero, dividend),
        }]
    })?;
    Ok(result)
}

/// A negative power is rounded towards 0.
pub(super) fn power(b: &mut Builder, base: Value, exponent: Value) -> Result<Value> {
    if b.dtype(base).is_unsigned() || is_constant_where(b, exponent, |exponent| exponent >= 0) {
        return b.binary(Binary::Pow, base, exponent);
    }
    let [result] = formula(b, [base, exponent], |[base, exponent]| {
        let is_negative = exponent.less(0);
        let power = base.op(Op::Binary(Binary::Pow), &[exponent.unless(is_negative, exponent % 2)]);
        [power.unless(is_negative & !base.apply(Unary::Abs).equals(1), 0)]
    })?;
    Ok(result)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shift {
    Left,
    Arithmetic,
    Logical,
}

/// An amount that is negative, or as large as the type is wide, shifts every bit out.
pub(super) fn shift(b: &mut Builder, shift: Shift, x: Value, amount: Value) -> Result<Value> {
    let dtype = b.dtype(x);
    let width = bits(dtype);
    let is_small = is_constant_where(b, amount, |amount| (0..width as i64).contains(&amount));
    let (binary, working) = match shift {
        Shift::Left => (Binary::ShiftLeft, dtype),
        Shift::Arithmetic => (Binary::ShiftRight, integer_like(dtype, false)),
        Shift::Logical => (Binary::ShiftRight, integer_like(dtype, true)),
    };
    let [result] = formula(b, [x, amount], |[x, amount]| {
        let by = |amount| x.cast(working).op(Op::Binary(binary), &[Term::cast(amount, working)]).cast(dtype);
        if is_small {
            return [by(amount)];
        }
        let is_outside = amount.less(0) | !amount.less(width);
        let shifted = by(amount.unless(is_outside, width - 1));
        [if shift == Shift::Arithmetic { shifted } else { shifted.unless(is_outside, 0) }]
    })?;
    Ok(result)
}

/// Sums what `count` makes of `x` shifted right by each number of bits.
pub(super) fn count_bits<'a>(x: Term<'a>, count: impl Fn(Term<'a>) -> Term<'a>) -> Term<'a> {
    let unsigned = x.cast(integer_like(x.dtype(), true));
    let shifted = |bit: usize| unsigned.op(Op::Binary(Binary::ShiftRight), &[unsigned.number(bit)]);
    (0..bits(x.dtype())).fold(x.zero(), |total, bit| total + count(shifted(bit)))
}

/// A float that does not fit becomes the nearest integer that does, and NaN becomes 0.
pub(super) fn saturate(b: &mut Builder, x: Value, to: DType) -> Result<Value> {
    let range = Range::of_type(to);
    let highest = integer(b, to, range.high)?;
    let [result] = formula(b, [x, highest], |[x, highest]| {
        let x = x.widened();
        // Unlike the highest integer, the next one is a power of two, which a float holds exactly.
        let fits = x.less((range.high + 1) as f64);
        let inside = x.zero().unless(fits, x.max(range.low as f64));
        [inside.cast(to).unless(!fits & !x.apply(Unary::IsNan), highest)]
    })?;
    Ok(result)
}
