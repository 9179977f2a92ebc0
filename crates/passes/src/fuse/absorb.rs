//! A product takes in the padding and reshapes around it, and the bias, batch norm and activation after it.

use tfport_ir::op::{Binary, Padding, Unary};
use tfport_ir::{Builder, Dim, Op, Result, Site, Value};
use tfport_tensor::DType;

use super::algebra::{is_per_channel, scalar};

pub(super) fn absorb(b: &mut Builder, site: &Site<'_>) -> Result<Option<Value>> {
    if site.node.types.first().is_none_or(|ty| !matches!(ty.dtype, DType::F32 | DType::F64)) {
        return Ok(None);
    }
    // With another user, the product would be computed twice.
    let alone = |index: usize| site.graph.is_used_once(site.node.inputs[index].node);
    match (&site.node.op, site.inputs) {
        (Op::MatMul { transpose_a: false, transpose_b: false }, &[x, weights])
            if b.as_constant(weights).is_some_and(|w| w.shape().len() == 2) =>
        {
            b.emit(Op::Dense { activation: None }, &[x, weights]).map(Some)
        }
        (Op::Conv { .. }, _) => padding(b, site),
        (Op::Reshape, &[flat, _]) if alone(0) => {
            let reshaped = b.emit(Op::Reshape, site.inputs)?;
            tensordot(b, flat, reshaped)
        }
        (&Op::Unary(unary), &[x]) if alone(0) => activation(b, x, unary),
        (&Op::Binary(binary), &[x, constant]) if alone(0) && is_per_channel(b, constant, x) => {
            affine(b, x, binary, constant)
        }
        (&Op::Binary(binary @ (Binary::Add | Binary::Mul)), &[constant, x])
            if alone(1) && is_per_channel(b, constant, x) =>
        {
            affine(b, x, binary, constant)
        }
        _ => Ok(None),
    }
}

/// A per-channel constant as a vector as long as the last axis of `like`.
pub(super) fn as_vector(b: &mut Builder, constant: Value, like: Value) -> Result<Value> {
    let (flat, channels) = (b.flatten(constant)?, b.size(like, b.rank(like)? - 1)?);
    let shape = b.shape_from(&[channels])?;
    b.broadcast(flat, shape)
}

fn activation(b: &mut Builder, x: Value, unary: Unary) -> Result<Option<Value>> {
    let (mut op, operands) = (b.node(x).op.clone(), b.node(x).inputs.clone());
    let wanted =
        matches!(unary, Unary::Relu | Unary::Relu6 | Unary::Sigmoid | Unary::Tanh | Unary::Gelu | Unary::GeluTanh);
    match &mut op {
        Op::Dense { activation: slot @ None } | Op::Conv { activation: slot @ None, .. } if wanted => {
            *slot = Some(unary)
        }
        _ => return Ok(None),
    }
    b.emit(op, &operands).map(Some)
}

/// Folds `x ∘ constant` into the weights and the bias that `x` comes from.
fn affine(b: &mut Builder, x: Value, binary: Binary, constant: Value) -> Result<Option<Value>> {
    let (op, mut operands) = (b.node(x).op.clone(), b.node(x).inputs.clone());
    let takes_scale = match op {
        // A dense layer's weights stay as they are in their file, which is what every target streams fastest.
        Op::Dense { activation: None } => false,
        Op::Conv { activation: None, .. } | Op::LayerNorm { .. } => true,
        _ => return Ok(None),
    };
    // An infinity would meet the zeros of the weights, and make NaNs that the model does not have.
    let scales = binary == Binary::Mul && takes_scale && b.is_finite_constant(constant);
    let known_width = b.dims(x)?.last().and_then(Dim::size).is_some();
    let fixed_bias = operands.get(2).is_none_or(|&bias| b.as_constant(bias).is_some());
    if !(known_width && fixed_bias && (scales || matches!(binary, Binary::Add | Binary::Sub))) {
        return Ok(None);
    }
    let vector = as_vector(b, constant, x)?;
    if scales {
        operands[1] = b.mul(operands[1], vector)?;
    }
    match (operands.get(2), binary) {
        (Some(&bias), _) => operands[2] = b.binary(binary, bias, vector)?,
        (None, Binary::Add) => operands.push(vector),
        (None, Binary::Sub) => operands.push(b.unary(Unary::Neg, vector)?),
        (None, _) => {}
    }
    b.emit(op, &operands).map(Some)
}

/// `tf.tensordot` flattens all but the last axis before its product, and restores them after it.
fn tensordot(b: &mut Builder, flat: Value, reshaped: Value) -> Result<Option<Value>> {
    let (op, mut operands) = (b.node(flat).op.clone(), b.node(flat).inputs.clone());
    if !matches!(op, Op::Dense { .. }) || b.node(operands[0]).op != Op::Reshape {
        return Ok(None);
    }
    let source = b.node(operands[0]).inputs[0];
    let split = |value: Value| b.ty(value).shape.as_ref().and_then(|dims| dims.split_last());
    let (Some((depth, outer)), Some((width, restored))) = (split(source), split(reshaped)) else { return Ok(None) };
    if outer != restored || split(operands[1]) != Some((width, std::slice::from_ref(depth))) {
        return Ok(None);
    }
    operands[0] = source;
    b.emit(op, &operands).map(Some)
}

/// Zeros around the spatial axes become the convolution's own padding.
fn padding(b: &mut Builder, site: &Site<'_>) -> Result<Option<Value>> {
    let (mut op, source) = (site.node.op.clone(), b.node(site.inputs[0]));
    let (Op::Conv { window, .. }, Op::Pad, &[x, amounts, filler]) = (&mut op, &source.op, &source.inputs[..]) else {
        return Ok(None);
    };
    let (Padding::Explicit(pads), Some(amounts), Some(0.0)) = (&mut window.padding, b.ints(amounts), scalar(b, filler))
    else {
        return Ok(None);
    };
    let [0, 0, spatial @ .., 0, 0] = &amounts[..] else { return Ok(None) };
    for (pad, &amount) in pads.as_flattened_mut().iter_mut().zip(spatial) {
        let Ok(amount) = u16::try_from(amount) else { return Ok(None) };
        *pad += usize::from(amount);
    }
    b.emit(op, &[&[x], &site.inputs[1..]].concat()).map(Some)
}
