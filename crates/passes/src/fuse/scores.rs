//! Attention's scores are never stored if only the next node reads them. Keras also reads their shape: for a mask of ones,
//! and in the checks of its `einsum`.

use tfport_ir::matcher::{Matcher, require};
use tfport_ir::op::Binary;
use tfport_ir::{Builder, Op, Result, Site, Value};

use super::shapes::Broadcasting;
use crate::pattern::Attempt;

/// As many as lie between a product and its softmax, with room to spare.
const MOST_STEPS: usize = 6;

/// `select(ones_like(x) and mask, x, y)` is `select(mask, x, y)`.
pub(super) fn mask_of_ones(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [condition, x, y] = site.operands()?;
    let mask = b.either_way(condition, Binary::And, |ones, mask| {
        let filler = b.operands(ones, &Op::Broadcast).map_or(ones, |[filler, _]| filler);
        require(b.number_of(filler) == Some(1.0), "the other condition is not always true")?;
        require(b.shape_of(ones)? == b.shape_of(x)?, "the ones have a shape of their own").map(|()| mask)
    })?;
    Ok(b.select(mask, x, y)?)
}

/// Works out the shape of scores from those of their operands.
pub(super) fn shape_of_scores(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [scores] = site.operands()?;
    require(follows_product(b, scores, MOST_STEPS), "the operand comes from no batch of products")?;
    // Then the scores are still computed, and fail wherever their operands' shapes do not fit.
    let mut users = site.graph.users(site.node.inputs[0].node);
    require(users.any(|user| site.graph.node(user).op != Op::Shape), "only the shape is needed")?;
    Ok(shape_within(b, scores, MOST_STEPS)?)
}

/// The operands of `x`, if its shape is what theirs broadcast to, and all their ranks are known.
fn alike_operands(b: &Builder, x: Value) -> &[Value] {
    let node = b.node(x);
    let is_alike = matches!(node.op, Op::Softmax { .. } | Op::Binary(_) | Op::Select);
    if is_alike && node.inputs.iter().all(|&operand| b.shape_of(operand).is_ok()) { &node.inputs } else { &[] }
}

fn is_product(b: &Builder, x: Value) -> bool {
    let is_batch = |&operand: &Value| b.shape_of(operand).is_ok_and(|sizes| sizes.len() > 2);
    matches!(b.node(x).op, Op::MatMul { transpose_a: false, .. }) && b.node(x).inputs.iter().all(is_batch)
}

fn follows_product(b: &Builder, x: Value, steps: usize) -> bool {
    is_product(b, x) || steps > 0 && alike_operands(b, x).iter().any(|&operand| follows_product(b, operand, steps - 1))
}

fn shape_within(b: &mut Builder, x: Value, steps: usize) -> Result<Value> {
    if is_product(b, x) {
        return shape_of_product(b, x);
    }
    if !follows_product(b, x, steps) {
        return b.shape(x);
    }
    let mut shape = b.int_vector(&[]);
    for operand in alike_operands(b, x).to_vec() {
        let own = shape_within(b, operand, steps - 1)?;
        shape = Broadcasting::of(b, shape, own)?.sizes;
    }
    Ok(shape)
}

fn shape_of_product(b: &mut Builder, product: Value) -> Result<Value> {
    let node = b.node(product).clone();
    let [left, right] = [node.inputs[0], node.inputs[1]];
    let left_batch = b.shape(left).and_then(|shape| b.slice_at(shape, 0, 0, -2))?;
    let right_batch = b.shape(right).and_then(|shape| b.slice_at(shape, 0, 0, -2))?;
    let batch = Broadcasting::of(b, left_batch, right_batch)?.sizes;
    let rows = b.size(left, b.rank(left)? - 2)?;
    let is_transposed = matches!(node.op, Op::MatMul { transpose_b: true, .. });
    let columns = b.size(right, b.rank(right)? - if is_transposed { 2 } else { 1 })?;
    b.shape_from(&[batch, rows, columns])
}
