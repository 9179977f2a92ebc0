//! A dense layer over all pairwise products `x · xᵀ`, as in DLRM, reads each pair twice. Adding the two rows of weights
//! for a pair halves its work. That rewrites the weights, so it is for the runtime and not for the emitters.

use std::sync::Arc;

use tfport_ir::matcher::{Matcher, require};
use tfport_ir::op::{Reduce, Unary};
use tfport_ir::{Builder, Fold, Graph, Op, Result, Site, Value, Values};

use crate::pattern::{Attempt, Pattern, apply};

/// Beyond this many features the list of pairs would itself be a large constant.
const MOST_FEATURES: usize = 1024;

/// Lets each dense layer read only one triangle of the symmetric matrices among its inputs.
pub fn fold_symmetry(graph: Graph, folder: &Arc<dyn Fold>) -> Result<Graph> {
    if !graph.all_nodes().iter().any(|node| is_gram(&node.op, &node.inputs)) {
        return Ok(graph);
    }
    let pattern = [Pattern { name: "symmetry", ends_at: |op| matches!(op, Op::Dense { .. }), rewrite }];
    graph.rewrite(folder, &mut |b, site| apply(&pattern, b, site))
}

fn rewrite(b: &mut Builder, site: &Site<'_>) -> Attempt<Values> {
    b.constant_of(site.inputs[1])?;
    let folded = fold(b, site.inputs[0])?;
    Ok(unless_infinite(b, site, folded)?)
}

/// An infinity times two weights of opposite signs sums to NaN, but times their sum it does not.
fn unless_infinite(b: &mut Builder, site: &Site<'_>, folded: Folded) -> Result<Values> {
    let total = b.reduce_all_axes(Reduce::Sum, folded.x).and_then(|total| b.unary(Unary::Abs, total))?;
    let infinity = b.scalar_like(total, f64::INFINITY)?;
    let is_finite = b.less(total, infinity)?;
    b.case(is_finite, 2, &mut |b, is_finite| {
        if is_finite == 1 {
            // The runtime packs weights once only if it sees in their own branch that they are constant.
            let weights = b.emit(Op::Segment(Reduce::Sum), &[site.inputs[1], folded.columns, folded.count])?;
            return Ok(vec![b.emit(site.node.op.clone(), &[&[folded.x, weights], &site.inputs[2..]].concat())?]);
        }
        let x = rebuilt(b, site.inputs[0])?;
        Ok(vec![b.emit(site.node.op.clone(), &[&[x], &site.inputs[1..]].concat())?])
    })
}

/// `x` again in the open branch, if it is a concatenation, so that the other branch does not pay for it.
fn rebuilt(b: &mut Builder, x: Value) -> Result<Value> {
    let node = b.node(x).clone();
    if matches!(node.op, Op::Concat(_)) { b.emit(node.op, &node.inputs) } else { Ok(x) }
}

fn is_gram(op: &Op, inputs: &[Value]) -> bool {
    matches!(op, Op::MatMul { transpose_a, transpose_b } if transpose_a != transpose_b) && inputs[0] == inputs[1]
}

fn width(b: &Builder, x: Value) -> Option<usize> {
    b.ty(x).shape.as_ref()?.last()?.size()
}

/// The side of the symmetric matrix that each row of `x` is.
fn side(b: &Builder, x: Value) -> Option<usize> {
    let [square, _] = b.operands(x, &Op::Reshape).ok()?;
    let side = width(b, square).filter(|side| (2..=MOST_FEATURES).contains(side))?;
    (is_gram(&b.node(square).op, &b.node(square).inputs) && width(b, x)? == side * side).then_some(side)
}

/// A layer's input without its repeated columns.
#[derive(Clone, Copy)]
struct Folded {
    x: Value,
    /// For each old column, the new one that stands for it.
    columns: Value,
    count: Value,
}

fn fold(b: &mut Builder, x: Value) -> Attempt<Folded> {
    let last = b.rank(x)? - 1;
    let mut parts = if b.node(x).op == Op::Concat(last) { b.node(x).inputs.to_vec() } else { vec![x] };
    let widths = parts.iter().map(|&part| width(b, part).filter(|&width| width <= MOST_FEATURES.pow(2)));
    let widths: Vec<_> = widths.collect::<Option<_>>().ok_or("a part's width is unknown or huge")?;
    require(parts.iter().any(|&part| side(b, part).is_some()), "no part is a matrix of pairwise products")?;
    let (mut columns, mut count) = (Vec::new(), 0);
    for (part, width) in parts.iter_mut().zip(widths) {
        let Some(side) = side(b, *part).map(|side| side as i64) else {
            columns.extend(count..count + width as i64);
            count += width as i64;
            continue;
        };
        let lower: Vec<_> = (0..side).flat_map(|row| (0..=row).map(move |column| row * side + column)).collect();
        let place = |row: i64, column: i64| count + row.max(column) * (row.max(column) + 1) / 2 + row.min(column);
        columns.extend((0..side * side).map(|at| place(at / side, at % side)));
        count += lower.len() as i64;
        let lower = b.int_vector(&lower);
        *part = b.gather(*part, lower, last)?;
    }
    Ok(Folded { x: b.concat(&parts, last)?, columns: b.int_vector(&columns), count: b.int(count) })
}
