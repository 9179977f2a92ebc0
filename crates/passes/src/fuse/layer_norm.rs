//! Layer normalisation: `(x - mean) · r · scale`, or `x · r · scale - mean · r · scale + offset` as
//! `tf.nn.batch_normalization` has it, where `r` is the reciprocal root of the variance plus epsilon.

use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::{Binary, Float, Reduce, Unary};
use tfport_ir::{Builder, Dim, Op, Result, Site, Value};
use tfport_tensor::DType;

use super::absorb::as_vector;
use super::algebra::{Product, is_per_channel, plus_number, terms};
use crate::pattern::Attempt;

#[derive(Debug, Clone, Copy, PartialEq)]
struct LayerNorm {
    x: Value,
    mean: Value,
    centred: Value,
    epsilon: f64,
    scale: Option<Value>,
    offset: Option<Value>,
}

/// `coefficient · subject · r · scale`, where the scale may be absent.
struct Normalised {
    norm: LayerNorm,
    coefficient: f64,
    subject: Value,
}

pub(super) fn rewrite(b: &mut Builder, site: &Site<'_>) -> Attempt {
    require(site.node.types[0].dtype.is_float(), "the result is no float")?;
    let value = b.emit(site.node.op.clone(), site.inputs)?;
    let norm = recognise(b, value)?;
    Ok(emit(b, norm.x, [norm.scale, norm.offset], norm.epsilon)?)
}

fn emit(b: &mut Builder, x: Value, [scale, offset]: [Option<Value>; 2], epsilon: f64) -> Result<Value> {
    let mut vector = |given: Option<Value>, neutral: i32| {
        let constant = given.map_or_else(|| b.scalar_like(x, neutral), Ok)?;
        as_vector(b, constant, x)
    };
    let operands = [x, vector(scale, 1)?, vector(offset, 0)?];
    b.emit(Op::LayerNorm { epsilon: Float(epsilon as f32) }, &operands)
}

/// Keras 2 by default makes each row a channel of one image, and has `FusedBatchNorm` normalise those.
pub(super) fn rows_as_channels(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [normalised] = b.operands(site.inputs[0], &Op::Transpose(vec![0, 3, 1, 2]))?;
    let [scaled, zeros] = b.sides_of(normalised, Binary::Add)?;
    let [centred, factor] = b.sides_of(scaled, Binary::Mul)?;
    let [inverse, ones] = b.sides_of(factor, Binary::Mul)?;
    let (epsilon, variance) = plus_number(b, b.operand_of(inverse, Unary::Rsqrt)?)?;
    let of_each_channel = Op::Reduce { reduce: Reduce::Mean, axes: vec![0, 1, 2], keep_dims: false };
    let [squares] = b.operands(variance, &of_each_channel)?;
    let [image, mean] = b.sides_of(centred, Binary::Sub)?;
    let are_own = b.sides_of(squares, Binary::Mul)? == [centred; 2] && b.operands(mean, &of_each_channel)? == [image];
    require(are_own, "the statistics are of another tensor")?;
    let repeats = |x: Value, number: f64| {
        let filler = b.operands(x, &Op::Broadcast).map_or(x, |[filler, _]| filler);
        b.number_of(filler) == Some(number) && b.shape_of(x).ok() == b.shape_of(mean).ok()
    };
    require(repeats(ones, 1.0) && repeats(zeros, 0.0), "the rows have scales or offsets of their own")?;

    let [rows] = b.operands(image, &Op::Transpose(vec![0, 2, 3, 1]))?;
    let [x, _] = b.operands(rows, &Op::Reshape)?;
    let [Dim::Known(1), _, width @ Dim::Known(1..), Dim::Known(1)] = b.shape_of(rows)? else {
        return Err("the image is not one row in each channel".into());
    };
    require(b.shape_of(x)?.last() == Some(width) && b.dtype(x) == DType::F32, "the rows are no last axis of float32")?;
    let result = emit(b, x, [None, None], epsilon)?;
    Ok(b.emit(Op::Reshape, &[result, site.inputs[1]])?)
}

fn recognise(b: &Builder, value: Value) -> Match<LayerNorm> {
    if !matches!(b.node(value).op, Op::Binary(Binary::Add | Binary::Sub)) {
        let Normalised { norm, coefficient, subject } = normalised(b, value)?;
        require(coefficient == 1.0 && subject == norm.centred, "what is normalised is not the centred operand")?;
        return Ok(norm);
    }
    let (offsets, products): (Vec<_>, Vec<_>) =
        terms(b, value).into_iter().partition(|&(_, term)| b.as_constant(term).is_some());
    let [(first_sign, first), (second_sign, second)] = products[..] else {
        return Err("the sum has not two products".into());
    };
    let first = normalised(b, first)?;
    let second = normalised(b, second)?;
    let norm = first.norm;
    require(norm == second.norm, "the products have different statistics or scales")?;
    let parts = [(first_sign * first.coefficient, first.subject), (second_sign * second.coefficient, second.subject)];
    require(parts.contains(&(1.0, norm.x)) && parts.contains(&(-1.0, norm.mean)), "the mean is not taken away")?;
    // An infinite scale makes the two products cancel to NaN.
    require(norm.scale.is_none_or(|scale| b.is_finite_constant(scale)), "the scale is not finite")?;
    match offsets[..] {
        [] => Ok(norm),
        [(1.0, offset)] if is_per_channel(b, offset, norm.x) => Ok(LayerNorm { offset: Some(offset), ..norm }),
        _ => Err("the offset is not one constant per channel".into()),
    }
}

fn normalised(b: &Builder, value: Value) -> Match<Normalised> {
    // Once `x` is known, the product is read again without looking into it.
    let x = take_deviation(b, &mut Product::of(b, value, None))?.x;
    let mut product = Product::of(b, value, Some(x));
    let norm = take_deviation(b, &mut product)?;
    require(norm.x == x, "the statistics are of another tensor")?;
    let scale = product.take(|factor| (factor != x && is_per_channel(b, factor, x)).then_some(factor));
    let (&[subject], []) = (&product.factors[..], &product.divisors[..]) else {
        return Err("the product has further factors".into());
    };
    Ok(Normalised { norm: LayerNorm { scale, ..norm }, coefficient: product.coefficient, subject })
}

/// Removes `r` from a product, where it is a divisor's root or a factor.
fn take_deviation(b: &Builder, product: &mut Product) -> Match<LayerNorm> {
    if let Some(divisor) = product.divisors.pop() {
        return statistics(b, b.operand_of(divisor, Unary::Sqrt)?);
    }
    let mut miss = "no factor is a reciprocal root".into();
    let found =
        product.take(|factor| statistics(b, b.operand_of(factor, Unary::Rsqrt).ok()?).map_err(|why| miss = why).ok());
    found.ok_or(miss)
}

/// Reads `mean((x - mean(x))²) + epsilon`, over a last axis of known size.
fn statistics(b: &Builder, value: Value) -> Match<LayerNorm> {
    let (epsilon, variance) = plus_number(b, value)?;
    let square = mean_of(b, uncorrected(b, variance).unwrap_or(variance))?;
    let centred = match (b.sides_of(square, Binary::Mul), b.sides_of(square, Binary::Pow)) {
        (Ok([left, right]), _) if left == right => left,
        (_, Ok([base, power])) if b.scalar_of(power) == Some(2.0) => base,
        _ => return Err("the variance is no mean of squares".into()),
    };
    let [x, mean] = b.sides_of(centred, Binary::Sub)?;
    require(b.shape_of(x)?.last().and_then(Dim::size) > Some(0), "the last axis is empty, or of unknown size")?;
    require(mean_of(b, mean)? == x, "the mean is of another tensor")?;
    // The attribute is a float32, and the half types round at each step, which one node would not.
    require(b.dtype(x) == DType::F32, "the operand is not float32")?;
    Ok(LayerNorm { x, mean, centred, epsilon, scale: None, offset: None })
}

/// Keras 2 takes `max(mean(c²) - mean(c)², 0)`, though `c` is centred already, so that its mean is only rounding.
fn uncorrected(b: &Builder, variance: Value) -> Match<Value> {
    let [difference, floor] = b.sides_of(variance, Binary::Max)?;
    let [squares, correction] = b.sides_of(difference, Binary::Sub)?;
    let [residue, again] = b.sides_of(correction, Binary::Mul)?;
    let is_centred = b.sides_of(mean_of(b, squares)?, Binary::Mul)? == [mean_of(b, residue)?; 2];
    require(b.scalar_of(floor) == Some(0.0) && residue == again && is_centred, "the variance is corrected otherwise")?;
    Ok(squares)
}

/// What `value` is the mean of, over the last axis.
fn mean_of(b: &Builder, value: Value) -> Match<Value> {
    let last = b.shape_of(value)?.len().checked_sub(1).ok_or("a mean is a scalar")?;
    let [x] = b.operands(value, &Op::Reduce { reduce: Reduce::Mean, axes: vec![last], keep_dims: true })?;
    Ok(x)
}
