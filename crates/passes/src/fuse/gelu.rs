//! GELU: `x / 2` times `1 + erf(x / √2)`, `erfc(-x / √2)`, or `1 + tanh(√(2/π) · (x + 0.044715 x³))`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tfport_ir::matcher::{Matcher, require};
use tfport_ir::op::Unary;
use tfport_ir::{Builder, Site, Value};
use tfport_tensor::DType;

use super::algebra::{Product, cubic, is_near, plus_number};
use crate::pattern::Attempt;

/// The factor that `x / 2` is multiplied with.
struct Gate {
    /// Which GELU it belongs to.
    unary: Unary,
    argument: Value,
    /// The polynomial in `x` that the argument must be.
    expected: [f64; 4],
}

pub(super) fn rewrite(b: &mut Builder, site: &Site<'_>) -> Attempt {
    require(site.node.types[0].dtype.is_float(), "the result is no float")?;
    // Its constants are matched to float32's precision, and in float64 their other digits would show.
    require(site.node.types[0].dtype != DType::F64, "the result is float64")?;
    let value = b.emit(site.node.op.clone(), site.inputs)?;
    let gate = Product::of(b, value, None).take(|factor| Gate::of(b, factor)).ok_or("no factor is a gate")?;
    // The operand may itself be a product, so each value on the way down to the gate's own operand is tried.
    let operands = |value: Value| b.node(value).inputs.iter().copied();
    let mut candidates = operands(value).chain(operands(value).flat_map(operands));
    let x = candidates.find(|&x| gate.makes_gelu(b, value, x)).ok_or("the gate's argument or the half is another")?;
    Ok(b.unary(gate.unary, x)?)
}

impl Gate {
    fn of(b: &Builder, factor: Value) -> Option<Self> {
        const SLOPE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        if let Ok(argument) = b.operand_of(factor, Unary::Erfc) {
            return Some(Self { unary: Unary::Gelu, argument, expected: [0.0, -FRAC_1_SQRT_2, 0.0, 0.0] });
        }
        let (_, rest) = plus_number(b, factor).ok().filter(|(number, _)| *number == 1.0)?;
        if let Ok(argument) = b.operand_of(rest, Unary::Erf) {
            return Some(Self { unary: Unary::Gelu, argument, expected: [0.0, FRAC_1_SQRT_2, 0.0, 0.0] });
        }
        let argument = b.operand_of(rest, Unary::Tanh).ok()?;
        Some(Self { unary: Unary::GeluTanh, argument, expected: [0.0, SLOPE, 0.0, SLOPE * 0.044715] })
    }

    /// Whether `value` is this gate times `x / 2`, and the gate opens by `x`.
    fn makes_gelu(&self, b: &Builder, value: Value, x: Value) -> bool {
        let mut rest = Product::of(b, value, Some(x));
        rest.take(|factor| Self::of(b, factor).filter(|gate| gate.argument == self.argument && factor != x));
        let is_half = rest.factors[..] == [x] && rest.coefficient == 0.5 && rest.divisors.is_empty();
        let fits = |found: [f64; 4]| found.into_iter().zip(self.expected).all(|(found, exact)| is_near(found, exact));
        is_half && cubic(b, self.argument, x).is_some_and(fits)
    }
}
