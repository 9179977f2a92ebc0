//! `embedding_lookup_sparse` and its kin: rows are gathered once per distinct id, weighted, and summed by segment.

use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::{Binary, Combiner};
use tfport_ir::{Builder, Dim, Op, Site, Value};

use crate::pattern::Attempt;

/// The table and the ids, if `x[positions]` reads the table's rows by way of the distinct ids.
fn through_unique(b: &Builder, x: Value, positions: Value) -> Match<[Value; 2]> {
    let [table, distinct] = b.gathered_rows(x)?;
    let [ids] = b.operands(distinct, &Op::Unique)?;
    require(
        distinct.port() == 0 && b.uncast(positions) == distinct.sibling(1),
        "the positions are not those of the ids",
    )?;
    Ok([table, ids])
}

pub fn gather(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [table, ids] = through_unique(b, site.inputs[0], site.inputs[1])?;
    Ok(b.gather(table, ids, 0)?)
}

pub fn bag(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let direct = through_unique(b, site.inputs[0], site.inputs[1])?;
    Ok(b.emit(site.node.op.clone(), &[&direct, &site.inputs[2..]].concat())?)
}

pub fn segment_sum(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [x, segments, count] = site.operands()?;
    let (gathered, column) = match b.sides_of(x, Binary::Mul) {
        Ok([left, right]) if b.gathered_rows(left).is_ok() && is_column_for(b, right, left) => (left, Some(right)),
        Ok([left, right]) if is_column_for(b, left, right) => (right, Some(left)),
        _ => (x, None),
    };
    let [table, ids] = b.gathered_rows(gathered)?;
    require(b.dtype(table).is_float() && b.ty(table).rank() >= Some(2), "the table has no rows of floats")?;
    require(b.ty(ids).rank() == Some(1), "the ids are no vector")?;
    let mut inputs = vec![table, ids, segments, count];
    if let Some(column) = column {
        let vector = Some(b.unshaped(column)).filter(|&vector| b.ty(vector).rank() == Some(1));
        inputs.push(vector.map_or_else(|| b.flatten(column), Ok).or(Err("the weights make no vector"))?);
    }
    Ok(b.emit(Op::EmbeddingBag(Combiner::Sum), &inputs)?)
}

/// Whether `column` has weights for the rows of `rows`, and neither is known to have a single one that broadcasts.
fn is_column_for(b: &Builder, column: Value, rows: Value) -> bool {
    let one = Dim::Known(1);
    let sizes = [column, rows].map(|x| b.first_size(x).ok());
    let is_column = b.shape_of(column).is_ok_and(|dims| dims.iter().skip(1).all(|dim| *dim == one));
    is_column && b.ty(column).rank() == b.ty(rows).rank() && (sizes[0] == sizes[1] || !sizes.contains(&Some(&one)))
}
