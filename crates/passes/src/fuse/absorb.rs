//! A product takes in the padding and reshapes around it, and the bias, batch norm and activation after it.

use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::{Binary, Padding, Unary};
use tfport_ir::{Builder, Dim, Node, Op, Result, Site, Value};
use tfport_tensor::DType;

use super::algebra::is_per_channel;
use crate::pattern::Attempt;

/// The half types round at each step, which one node would not.
fn require_wide_floats(site: &Site<'_>) -> Match<()> {
    require(matches!(site.node.types[0].dtype, DType::F32 | DType::F64), "the result is neither float32 nor float64")
}

pub(super) fn dense(b: &mut Builder, site: &Site<'_>) -> Attempt {
    require_wide_floats(site)?;
    require(site.node.op == Op::MatMul { transpose_a: false, transpose_b: false }, "an operand is transposed")?;
    require(b.constant_of(site.inputs[1])?.shape().len() == 2, "the weights are no matrix")?;
    Ok(b.emit(Op::Dense { activation: None }, site.inputs)?)
}

/// A per-channel constant as a vector as long as the last axis of `like`.
pub(super) fn as_vector(b: &mut Builder, constant: Value, like: Value) -> Result<Value> {
    let flat = b.flatten(constant)?;
    let channels = b.size(like, b.rank(like)? - 1)?;
    let shape = b.shape_from(&[channels])?;
    b.broadcast(flat, shape)
}

/// The product `op`, with the function `after` as its activation.
fn activated(op: &Op, after: &Op) -> Match<Op> {
    use Unary::{Gelu, GeluTanh, Relu, Relu6, Sigmoid, Tanh};
    let Op::Unary(unary @ (Relu | Relu6 | Sigmoid | Tanh | Gelu | GeluTanh)) = *after else {
        return Err("no product applies this function".into());
    };
    Ok(op.with_activation(unary).ok_or("the operand is no product without an activation")?)
}

pub(super) fn activation(b: &mut Builder, site: &Site<'_>) -> Attempt {
    require_wide_floats(site)?;
    let product = b.node(site.inputs[0]).clone();
    let op = activated(&product.op, &site.node.op)?;
    site.require_sole_use(0)?;
    Ok(b.emit(op, &product.inputs)?)
}

/// Folds `x ∘ constant` into the weights and the bias that `x` comes from.
pub(super) fn affine(b: &mut Builder, site: &Site<'_>) -> Attempt {
    require_wide_floats(site)?;
    let Op::Binary(binary) = site.node.op else { return Err("the node is no arithmetic".into()) };
    let in_order = |side: usize| -> Match<[Value; 2]> {
        let [x, constant] = [site.inputs[side], site.inputs[1 - side]];
        require(is_per_channel(b, constant, x), "the other operand is no constant per channel")?;
        site.require_sole_use(side).map(|()| [x, constant])
    };
    let commutes = matches!(binary, Binary::Add | Binary::Mul);
    let [x, constant] = in_order(0).or_else(|miss| if commutes { in_order(1).or(Err(miss)) } else { Err(miss) })?;

    let Node { op, inputs: mut operands, .. } = b.node(x).clone();
    let takes_scale = matches!(op, Op::Conv { activation: None, .. } | Op::LayerNorm { .. });
    require(takes_scale || op == Op::Dense { activation: None }, "the operand is no product without an activation")?;
    require(b.dims(x)?.last().and_then(Dim::size).is_some(), "the number of channels is unknown")?;
    require(operands.get(2).is_none_or(|&bias| b.as_constant(bias).is_some()), "the bias is not constant")?;
    let scales = !matches!(binary, Binary::Add | Binary::Sub);
    if scales {
        // A dense layer's weights stay as they are in their file, which is what every target streams fastest.
        require(binary == Binary::Mul && takes_scale, "the weights would have to be rewritten")?;
        // An infinity would meet the zeros of the weights, and make NaNs that the model does not have.
        require(b.is_finite_constant(constant), "the scale is not finite")?;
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
    Ok(b.emit(op, &operands)?)
}

/// The bias of a sum of two products, as a recurrent cell has it, goes into the second, which can then add the first too.
pub(super) fn bias_of_sum(b: &mut Builder, site: &Site<'_>) -> Attempt {
    const PLAIN: Op = Op::Dense { activation: None };
    require_wide_floats(site)?;
    let [sum, bias] = site.operands()?;
    let [first, second] = b.sides_of(sum, Binary::Add)?;
    let [x, weights] = b.operands(second, &PLAIN)?;
    require(
        b.node(first).op == PLAIN && b.shape_of(second)?.last() == b.shape_of(sum)?.last(),
        "the terms are unlike",
    )?;
    require(is_per_channel(b, bias, second), "the other operand is no constant per channel")?;
    site.require_sole_use(0)?;
    let original = site.graph.producer(site.node.inputs[0]);
    require(original.inputs.iter().all(|term| site.graph.is_used_once(term.node)), "a product has another user")?;
    let bias = as_vector(b, bias, second)?;
    let biased = b.emit(PLAIN, &[x, weights, bias])?;
    Ok(b.add(first, biased)?)
}

/// A bias or an activation goes before the reshape that follows a product, as it does in Keras's `Conv1D` and `EinsumDense`.
pub(super) fn behind_reshape(b: &mut Builder, site: &Site<'_>) -> Attempt {
    require_wide_floats(site)?;
    let is_reshape = |op: &Op| matches!(op, Op::Reshape | Op::Squeeze(_));
    let side = site.inputs.iter().position(|&x| is_reshape(&b.node(x).op)).ok_or("no operand is reshaped")?;
    site.require_sole_use(side)?;
    let original = site.graph.producer(site.node.inputs[side]);
    require(!is_reshape(&original.op) || site.graph.is_used_once(original.inputs[0].node), "the product is shared")?;
    let mut reshape = b.node(site.inputs[side]).clone();
    let Node { mut op, inputs: mut operands, .. } = b.node(reshape.inputs[0]).clone();
    let is_open = matches!(op, Op::Dense { activation: None } | Op::Conv { activation: None, .. });
    require(is_open, "the operand is no product without an activation")?;
    if let Op::Unary(_) = site.node.op {
        op = activated(&op, &site.node.op)?;
    } else {
        require(site.node.op == Op::Binary(Binary::Add) && operands.len() == 2, "it adds no first bias")?;
        let bias = site.inputs[1 - side];
        let count = b.constant_of(bias)?.len();
        let spans_a_row = b.shape_of(reshape.inputs[0])?.last() == Some(&count.into());
        require(spans_a_row && b.shape_of(site.inputs[side])?.ends_with(b.shape_of(bias)?), "the term is no bias")?;
        operands.push(b.flatten(bias)?);
    }
    reshape.inputs[0] = b.emit(op, &operands)?;
    Ok(b.emit(reshape.op, &reshape.inputs)?)
}

/// `(a × bᵀ)ᵀ` is `b × aᵀ`. The `einsum` in Keras's attention has the first form.
pub(super) fn transposed(b: &mut Builder, site: &Site<'_>) -> Attempt {
    const PRODUCT: Op = Op::MatMul { transpose_a: false, transpose_b: true };
    let Op::Transpose(order) = &site.node.op else { return Err("the node is no transpose".into()) };
    let [left, right] = b.operands(site.inputs[0], &PRODUCT)?;
    let rank = order.len();
    require(rank > 2 && order.iter().copied().eq((0..rank - 2).chain([rank - 1, rank - 2])), "other axes move")?;
    require(b.as_constant(right).is_none(), "weights are read fastest on the right")?;
    site.require_sole_use(0)?;
    Ok(b.emit(PRODUCT, &[right, left])?)
}

/// `tf.tensordot` flattens all but the last axis before its product, and restores them after it.
pub(super) fn tensordot(b: &mut Builder, site: &Site<'_>) -> Attempt {
    require_wide_floats(site)?;
    site.require_sole_use(0)?;
    let reshaped = b.emit(Op::Reshape, site.inputs)?;
    let Node { op, inputs: mut operands, .. } = b.node(site.inputs[0]).clone();
    require(matches!(op, Op::Dense { .. }), "the operand is no dense layer")?;
    let [source, _] = b.operands(operands[0], &Op::Reshape)?;
    let (depth, outer) = b.shape_of(source)?.split_last().ok_or("a scalar is flattened")?;
    let (width, restored) = b.shape_of(reshaped)?.split_last().ok_or("the result is a scalar")?;
    require(outer == restored, "the leading axes are not restored")?;
    require(b.shape_of(operands[1])? == [depth.clone(), width.clone()], "the product is not over the last axis")?;
    operands[0] = source;
    Ok(b.emit(op, &operands)?)
}

/// Zeros around the spatial axes become the convolution's own padding.
pub(super) fn padding(b: &mut Builder, site: &Site<'_>) -> Attempt {
    require_wide_floats(site)?;
    let [x, amounts, filler] = b.operands(site.inputs[0], &Op::Pad)?;
    require(b.scalar_of(filler) == Some(0.0), "the filler is not 0")?;
    let amounts = b.ints(amounts).ok_or("the amounts are not constant")?;
    let [0, 0, spatial @ .., 0, 0] = &amounts[..] else { return Err("the batch or the channels are padded".into()) };
    let mut op = site.node.op.clone();
    let Op::Conv { window, .. } = &mut op else { return Err("the node is no convolution".into()) };
    let Padding::Explicit(pads) = &mut window.padding else { return Err("its own padding depends on sizes".into()) };
    for (pad, &amount) in pads.as_flattened_mut().iter_mut().zip(spatial) {
        *pad += usize::from(u16::try_from(amount).or(Err("an amount is negative or huge"))?);
    }
    Ok(b.emit(op, &[&[x], &site.inputs[1..]].concat())?)
}
