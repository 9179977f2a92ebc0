//! GELU: `x / 2` times `1 + erf(x / √2)`, `erfc(-x / √2)`, or `1 + tanh(√(2/π) · (x + 0.044715 x³))`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tfport_ir::op::Unary;
use tfport_ir::{Builder, Value};

use super::algebra::{Product, cubic, is_near, operand_of, plus_number};

/// The kind of GELU that `value` is, and its operand.
pub(super) fn recognise(b: &Builder, value: Value) -> Option<(Unary, Value)> {
    let (unary, argument, expected) = Product::of(b, value, None).take(|factor| gate(b, factor))?;
    // The operand may itself be a product, so each value on the way down to the gate's own operand is tried.
    let is_operand = |x: &Value| {
        let mut product = Product::of(b, value, Some(*x));
        product.take(|factor| gate(b, factor).filter(|found| found.1 == argument && factor != *x));
        let fits = |found: [f64; 4]| found.into_iter().zip(expected).all(|(found, exact)| is_near(found, exact));
        (&product.factors[..], product.coefficient) == (&[*x], 0.5)
            && product.divisors.is_empty()
            && cubic(b, argument, *x).is_some_and(fits)
    };
    let operands = |value: Value| b.node(value).inputs.iter().copied();
    let candidates = operands(value).chain(operands(value).flat_map(operands));
    candidates.into_iter().find(is_operand).map(|x| (unary, x))
}

/// For a factor that could be a GELU's gate: which GELU, the gate's argument, and the polynomial that this must be.
fn gate(b: &Builder, factor: Value) -> Option<(Unary, Value, [f64; 4])> {
    const SLOPE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    if let Some(argument) = operand_of(b, factor, Unary::Erfc) {
        return Some((Unary::Gelu, argument, [0.0, -FRAC_1_SQRT_2, 0.0, 0.0]));
    }
    let (_, rest) = plus_number(b, factor).filter(|(number, _)| *number == 1.0)?;
    match operand_of(b, rest, Unary::Erf) {
        Some(argument) => Some((Unary::Gelu, argument, [0.0, FRAC_1_SQRT_2, 0.0, 0.0])),
        None => Some((Unary::GeluTanh, operand_of(b, rest, Unary::Tanh)?, [0.0, SLOPE, 0.0, SLOPE * 0.044715])),
    }
}
