//! `embedding_lookup_sparse` and its kin: rows are gathered once per distinct id, weighted, and summed by segment.

use tfport_ir::op::{Binary, Combiner};
use tfport_ir::{Builder, Dim, Op, Result, Value};

use super::pattern::{binary, first_size, operands, require, rows, uncast, unshaped};

/// The table and the ids, if `x[positions]` reads the table's rows by way of the distinct ids.
fn through_unique(b: &Builder, x: Value, positions: Value) -> Option<[Value; 2]> {
    let [table, distinct] = rows(b, x)?;
    let [ids] = operands(b, distinct, &Op::Unique)?;
    (distinct.port() == 0 && uncast(b, positions) == distinct.sibling(1)).then_some([table, ids])
}

pub fn gather(b: &mut Builder, x: Value, positions: Value) -> Option<Result<Value>> {
    let [table, ids] = through_unique(b, x, positions)?;
    Some(b.gather(table, ids, 0))
}

pub fn bag(b: &mut Builder, combiner: Combiner, inputs: &[Value]) -> Option<Result<Value>> {
    let direct = through_unique(b, inputs[0], inputs[1])?;
    Some(b.emit(Op::EmbeddingBag(combiner), &[&direct, &inputs[2..]].concat()))
}

pub fn segment_sum(b: &mut Builder, x: Value, segments: Value, count: Value) -> Option<Result<Value>> {
    let (gathered, column) = match binary(b, x, Binary::Mul) {
        Some([left, right]) if rows(b, left).is_some() && is_column_for(b, right, left) => (left, Some(right)),
        Some([left, right]) if is_column_for(b, left, right) => (right, Some(left)),
        _ => (x, None),
    };
    let [table, ids] = rows(b, gathered)?;
    require(b.dtype(table).is_float() && b.ty(table).rank() >= Some(2) && b.ty(ids).rank() == Some(1))?;
    let mut inputs = vec![table, ids, segments, count];
    if let Some(column) = column {
        let vector = Some(unshaped(b, column)).filter(|&vector| b.ty(vector).rank() == Some(1));
        inputs.push(vector.map_or_else(|| b.flatten(column), Ok).ok()?);
    }
    Some(b.emit(Op::EmbeddingBag(Combiner::Sum), &inputs))
}

/// Whether `column` has weights for the rows of `rows`, and neither is known to have a single one that broadcasts.
fn is_column_for(b: &Builder, column: Value, rows: Value) -> bool {
    let (one, sizes) = (Dim::Known(1), [first_size(b, column), first_size(b, rows)]);
    let is_column = b.ty(column).shape.as_ref().is_some_and(|dims| dims.iter().skip(1).all(|dim| *dim == one));
    is_column && b.ty(column).rank() == b.ty(rows).rank() && (sizes[0] == sizes[1] || !sizes.contains(&Some(&one)))
}
