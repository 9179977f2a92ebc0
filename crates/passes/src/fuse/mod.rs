//! Fuses layers that TensorFlow spells out into the primitives that engines run fastest.

mod absorb;
mod algebra;
mod bags;
mod fields;
mod gelu;
mod layer_norm;
mod position;
mod repeated;
mod scores;
mod shapes;
mod sparse;
mod symmetry;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use tfport_ir::matcher::{Matcher, require};
use tfport_ir::op::Binary;
use tfport_ir::{Builder, Fold, Graph, Op, Result, Site, Value, Values};

use crate::pattern::{Attempt, Pattern, apply};

const FUNCTIONS: &[Pattern] = &[
    Pattern { name: "field_axis", ends_at: |op| matches!(op, Op::Unsqueeze(_)), rewrite: fields::keep_axis },
    Pattern { name: "broadcast_operand", ends_at: is_sum_or_product, rewrite: repeated::broadcast_operand },
    Pattern { name: "shifted_softmax", ends_at: |op| matches!(op, Op::Softmax { .. }), rewrite: unshifted_softmax },
    Pattern { name: "mask_of_ones", ends_at: |op| *op == Op::Select, rewrite: scores::mask_of_ones },
    Pattern { name: "gelu", ends_at: is_sum_or_product, rewrite: gelu::rewrite },
    Pattern { name: "layer_norm", ends_at: is_sum_or_product, rewrite: layer_norm::rewrite },
    Pattern { name: "rows_as_channels", ends_at: |op| *op == Op::Reshape, rewrite: layer_norm::rows_as_channels },
];

const PRODUCTS: &[Pattern] = &[
    Pattern { name: "dense", ends_at: |op| matches!(op, Op::MatMul { .. }), rewrite: absorb::dense },
    Pattern { name: "padded_conv", ends_at: |op| matches!(op, Op::Conv { .. }), rewrite: absorb::padding },
    Pattern { name: "tensordot", ends_at: |op| *op == Op::Reshape, rewrite: absorb::tensordot },
    Pattern { name: "activation", ends_at: |op| matches!(op, Op::Unary(_)), rewrite: absorb::activation },
    Pattern { name: "bias_or_scale", ends_at: is_sum_or_product, rewrite: absorb::affine },
    Pattern {
        name: "behind_reshape",
        ends_at: |op| matches!(op, Op::Unary(_) | Op::Binary(Binary::Add)),
        rewrite: absorb::behind_reshape,
    },
    Pattern { name: "bias_of_sum", ends_at: |op| *op == Op::Binary(Binary::Add), rewrite: absorb::bias_of_sum },
    Pattern { name: "transposed_product", ends_at: |op| matches!(op, Op::Transpose(_)), rewrite: absorb::transposed },
];

const SPLITS: &[Pattern] = &[Pattern { name: "split_layer", ends_at: is_dense, rewrite: repeated::split_layer }];
const DIFFERENCES: &[Pattern] =
    &[Pattern { name: "fold_difference", ends_at: is_dense, rewrite: repeated::fold_difference }];

const BAGS: &[Pattern] =
    &[Pattern { name: "joined_bags", ends_at: |op| matches!(op, Op::Concat(_)), rewrite: bags::join }];

const SCORES: &[Pattern] =
    &[Pattern { name: "shape_of_scores", ends_at: |op| *op == Op::Shape, rewrite: scores::shape_of_scores }];

/// Joins a lifted graph's layers into the nodes that ONNX's engines run fastest.
pub fn fuse(graph: &Graph, folder: &Arc<dyn Fold>) -> Result<Graph> {
    let graph = layers(graph, folder)?;
    let has_bags = graph.nodes().any(|(_, node)| matches!(node.op, Op::EmbeddingBag(_)));
    if has_bags { round(&graph, BAGS, folder) } else { Ok(graph) }
}

/// As [`fuse`], for tfport's own runtime.
pub fn fuse_for_runtime(graph: &Graph, folder: &Arc<dyn Fold>) -> Result<Graph> {
    let mut narrowed = position::keep_one_position(layers(graph, folder)?, folder)?;
    if narrowed.nodes().any(|(_, node)| matches!(node.op, Op::Softmax { .. })) {
        narrowed = round(&narrowed, SCORES, folder)?;
    }
    crate::recurrent::fuse_loops(symmetry::fold_symmetry(narrowed, folder)?, folder)
}

/// What pays everywhere.
///
/// This first finds the functions, and then lets each product take in what follows it. That needs two rounds, since a
/// function's operand has several users until the function is one node.
fn layers(graph: &Graph, folder: &Arc<dyn Fold>) -> Result<Graph> {
    let trimmed = sparse::trim_safe_lookups(graph, folder)?;
    let layers = round(&round(trimmed.as_ref().unwrap_or(graph), FUNCTIONS, folder)?, PRODUCTS, folder)?;
    over_joined_parts(over_joined_parts(layers, DIFFERENCES, folder)?, SPLITS, folder)
}

fn round(graph: &Graph, patterns: &[Pattern], folder: &Arc<dyn Fold>) -> Result<Graph> {
    graph.rewrite(folder, &mut |b, site| Ok(apply(patterns, b, site)?.map(|value| Values::from_slice(&[value]))))
}

/// A round for dense layers on a concatenation with a repeat or a difference in it. Most graphs have none, and skip it.
fn over_joined_parts(graph: Graph, patterns: &[Pattern], folder: &Arc<dyn Fold>) -> Result<Graph> {
    let is_of_interest =
        |part: &Value| matches!(graph.producer(*part).op, Op::Tile | Op::Broadcast | Op::Binary(Binary::Sub));
    let has_such =
        graph.nodes().any(|(_, node)| matches!(node.op, Op::Concat(_)) && node.inputs.iter().any(is_of_interest));
    if has_such { round(&graph, patterns, folder) } else { Ok(graph) }
}

fn is_dense(op: &Op) -> bool {
    matches!(op, Op::Dense { .. })
}

fn is_sum_or_product(op: &Op) -> bool {
    matches!(op, Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div))
}

/// A shift changes no softmax. Hugging Face's models add a tiny one, which would hide their attention from engines.
fn unshifted_softmax(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [shifted] = site.operands()?;
    let (shift, x) = algebra::plus_number(b, shifted)?;
    require(shift.abs() < 1e-6 && b.type_of(x) == b.type_of(shifted), "the shift is large enough to round")?;
    Ok(b.emit(site.node.op.clone(), &[x])?)
}
