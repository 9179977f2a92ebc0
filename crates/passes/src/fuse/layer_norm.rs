//! Layer normalisation: `(x - mean) · r · scale`, or `x · r · scale - mean · r · scale + offset` as
//! `tf.nn.batch_normalization` has it, where `r` is the reciprocal root of the variance plus epsilon.

use tfport_ir::op::{Binary, Float, Reduce, Unary};
use tfport_ir::{Builder, Op, Result, Value};
use tfport_tensor::DType;

use super::absorb::as_vector;
use super::algebra::{Product, is_per_channel, operand_of, plus_number, scalar, terms};
use crate::lift::pattern;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct LayerNorm {
    x: Value,
    mean: Value,
    centred: Value,
    epsilon: f64,
    scale: Option<Value>,
    offset: Option<Value>,
}

impl LayerNorm {
    pub(super) fn emit(self, b: &mut Builder) -> Result<Value> {
        let mut vector = |given: Option<Value>, neutral: i32| {
            let constant = given.map_or_else(|| b.scalar_like(self.x, neutral), Ok)?;
            as_vector(b, constant, self.x)
        };
        let operands = [self.x, vector(self.scale, 1)?, vector(self.offset, 0)?];
        b.emit(Op::LayerNorm { epsilon: Float(self.epsilon as f32) }, &operands)
    }
}

pub(super) fn recognise(b: &Builder, value: Value) -> Option<LayerNorm> {
    if let Some((found, 1.0, subject)) = normalised(b, value) {
        return (subject == found.centred).then_some(found);
    }
    let (offsets, products): (Vec<_>, Vec<_>) =
        terms(b, value).into_iter().partition(|&(_, term)| b.as_constant(term).is_some());
    let [(first_sign, first), (second_sign, second)] = products[..] else { return None };
    let ((found, first_factor, first), (other, second_factor, second)) =
        (normalised(b, first)?, normalised(b, second)?);
    let parts = [(first_sign * first_factor, first), (second_sign * second_factor, second)];
    let offset = match offsets[..] {
        [] => None,
        [(1.0, offset)] if is_per_channel(b, offset, found.x) => Some(offset),
        _ => return None,
    };
    // An infinite scale makes the two products cancel to NaN.
    let is_tame = found.scale.is_none_or(|scale| b.is_finite_constant(scale));
    (is_tame && found == other && parts.contains(&(1.0, found.x)) && parts.contains(&(-1.0, found.mean)))
        .then_some(LayerNorm { offset, ..found })
}

/// Reads `number · subject · r · scale`, where the scale may be absent.
fn normalised(b: &Builder, value: Value) -> Option<(LayerNorm, f64, Value)> {
    let inverse = |product: &mut Product| match product.divisors.pop() {
        Some(divisor) => statistics(b, operand_of(b, divisor, Unary::Sqrt)?),
        None => product.take(|factor| statistics(b, operand_of(b, factor, Unary::Rsqrt)?)),
    };
    // Now that `x` is known, read again without looking into it.
    let x = inverse(&mut Product::of(b, value, None))?.x;
    let mut product = Product::of(b, value, Some(x));
    let found = inverse(&mut product).filter(|found| found.x == x)?;
    let scale = product.take(|factor| (factor != x && is_per_channel(b, factor, x)).then_some(factor));
    let ([subject], []) = (&product.factors[..], &product.divisors[..]) else { return None };
    Some((LayerNorm { scale, ..found }, product.coefficient, *subject))
}

/// Reads `mean((x - mean(x))²) + epsilon`, over a last axis of known size.
fn statistics(b: &Builder, value: Value) -> Option<LayerNorm> {
    let (epsilon, variance) = plus_number(b, value)?;
    let square = mean_of(b, uncorrected(b, variance).unwrap_or(variance))?;
    let centred = match (pattern::binary(b, square, Binary::Mul), pattern::binary(b, square, Binary::Pow)) {
        (Some([left, right]), _) if left == right => left,
        (_, Some([base, power])) if scalar(b, power) == Some(2.0) => base,
        _ => return None,
    };
    let [x, mean] = pattern::binary(b, centred, Binary::Sub)?;
    b.ty(x).shape.as_ref()?.last()?.size().filter(|&size| size > 0)?;
    // The attribute is a float32, and the half types round at each step, which one node would not.
    (mean_of(b, mean)? == x && b.dtype(x) == DType::F32).then_some(LayerNorm {
        x,
        mean,
        centred,
        epsilon,
        scale: None,
        offset: None,
    })
}

/// Keras 2 takes `max(mean(c²) - mean(c)², 0)`, though `c` is centred already, so that its mean is only rounding.
fn uncorrected(b: &Builder, variance: Value) -> Option<Value> {
    let [difference, floor] = pattern::binary(b, variance, Binary::Max)?;
    let [squares, correction] = pattern::binary(b, difference, Binary::Sub)?;
    let [residue, again] = pattern::binary(b, correction, Binary::Mul)?;
    let is_centred = pattern::binary(b, mean_of(b, squares)?, Binary::Mul)? == [mean_of(b, residue)?; 2];
    (scalar(b, floor) == Some(0.0) && residue == again && is_centred).then_some(squares)
}

fn mean_of(b: &Builder, value: Value) -> Option<Value> {
    let Op::Reduce { reduce: Reduce::Mean, axes, keep_dims: true } = &b.node(value).op else { return None };
    (axes[..] == [b.ty(value).rank()?.checked_sub(1)?]).then(|| b.node(value).inputs[0])
}
