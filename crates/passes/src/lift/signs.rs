//! Questions about the sign of a float that are asked of its bits, which few targets can read.

use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::{Binary, Compare};
use tfport_ir::{Builder, Op, Site, Value};
use tfport_tensor::DType;

use crate::pattern::Attempt;

/// `x == 0 and signbit(x)`, with which Keras's `argmax` and `argmin` rank -0 below 0. Only -0 has a reciprocal of
/// minus infinity. The sign bit alone has no such formula, since a NaN has one too.
pub fn negative_zero(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [left, right] = site.operands()?;
    let (is_zero, x) = match float_of_sign_bit(b, right) {
        Ok(x) => (left, x),
        Err(_) => (right, float_of_sign_bit(b, left)?),
    };
    let [compared, zero] = b.operands(is_zero, &Op::Compare(Compare::Equal))?;
    // The sign of a float64 is read from its float32.
    let is_same = compared == x || b.operands(x, &Op::Cast(DType::F32)).is_ok_and(|[wide]| wide == compared);
    require(is_same && b.number(zero) == Some(0.0), "the float is not compared with 0")?;
    let one = b.scalar_like(compared, 1.0)?;
    let reciprocal = b.binary(Binary::Div, one, compared)?;
    let is_negative = b.emit(Op::Compare(Compare::Less), &[reciprocal, zero])?;
    Ok(b.binary(Binary::And, is_zero, is_negative)?)
}

/// The `x` of `bitcast(x) & i32::MIN < 0`.
fn float_of_sign_bit(b: &Builder, is_set: Value) -> Match<Value> {
    let [masked, zero] = b.operands(is_set, &Op::Compare(Compare::Less))?;
    let [bits, mask] = b.operands(masked, &Op::Binary(Binary::And))?;
    let are_scalars = b.ty(zero).rank() == Some(0) && b.ty(mask).rank() == Some(0);
    let tests_the_sign = b.number(zero) == Some(0.0) && b.number(mask) == Some(i32::MIN.into());
    require(are_scalars && tests_the_sign, "another bit than the sign is tested")?;
    let [x] = b.operands(bits, &Op::Bitcast(DType::I32))?;
    require(b.dtype(x) == DType::F32, "the bits are not those of a float")?;
    Ok(x)
}
