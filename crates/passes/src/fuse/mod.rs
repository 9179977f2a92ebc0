//! Fuses layers that TensorFlow spells out into the primitives that engines run fastest.

mod absorb;
mod algebra;
mod fields;
mod gelu;
mod layer_norm;
mod symmetry;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use symmetry::fold_symmetry;
use tfport_ir::op::Binary;
use tfport_ir::{Builder, Fold, Graph, Op, Result, Site, Value};

/// Joins a lifted graph's layers into the nodes that engines have kernels for.
///
/// This first finds the functions, and then lets each product take in what follows it. That needs two rounds, since a
/// function's operand has several users until the function is one node.
pub fn fuse(graph: &Graph, folder: &Arc<dyn Fold>) -> Result<Graph> {
    let round = |graph: &Graph, rule: fn(&mut Builder, &Site<'_>) -> Result<Option<Value>>| {
        graph.rewrite(folder, &mut |b, site| Ok(rule(b, site)?.map(|value| [value].into_iter().collect())))
    };
    round(&round(graph, recognise)?, absorb::absorb)
}

fn recognise(b: &mut Builder, site: &Site<'_>) -> Result<Option<Value>> {
    if let Some(embedded) = fields::keep_axis(b, site) {
        return embedded.map(Some);
    }
    // A shift changes no softmax. Hugging Face's models add a tiny one, which would hide their attention from engines.
    if let Op::Softmax { .. } = site.node.op
        && let Some((shift, x)) = algebra::plus_number(b, site.inputs[0])
        && shift.abs() < 1e-6
        && b.ty(x) == b.ty(site.inputs[0])
    {
        return b.emit(site.node.op.clone(), &[x]).map(Some);
    }
    let Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div) = site.node.op else { return Ok(None) };
    if !site.node.types[0].dtype.is_float() {
        return Ok(None);
    }
    let value = b.emit(site.node.op.clone(), site.inputs)?;
    if let Some((unary, x)) = gelu::recognise(b, value) {
        return b.unary(unary, x).map(Some);
    }
    layer_norm::recognise(b, value).map_or(Ok(value), |found| found.emit(b)).map(Some)
}
