//! Sharded tables and partitioned embeddings: keys are dealt out, looked up in their parts, and stitched back.

use itertools::Itertools;
use tfport_ir::op::{Binary, Compare, Unary};
use tfport_ir::{Builder, Op, Result, Table, Value};
use tfport_tensor::{Constant, DType};

use super::pattern::{binary, first_size, int, is_iota, operands, require, rows, uncast, unshaped, with_int};

pub fn stitch(b: &mut Builder, inputs: &[Value]) -> Option<Result<Value>> {
    let (positions, parts) = inputs.split_at(inputs.len() / 2);
    let [counter, owners] = dealt(b, positions.iter().map(|&position| uncast(b, position)))?;
    require(is_iota(b, counter))?;
    sharded_table(b, parts, owners).or_else(|| partitioned_embedding(b, parts, owners))
}

/// What was partitioned and by what, if `parts` are all the results of one `Partition`, in order.
fn dealt(b: &Builder, parts: impl ExactSizeIterator<Item = Value>) -> Option<[Value; 2]> {
    let parts = parts.collect_vec();
    require(parts.iter().enumerate().all(|(port, part)| *part == parts[0].sibling(port)))?;
    operands(b, parts[0], &Op::Partition(parts.len()))
}

fn sharded_table(b: &mut Builder, parts: &[Value], owners: Value) -> Option<Result<Value>> {
    let lookups: Vec<[Value; 3]> =
        parts.iter().map(|&part| operands(b, part, &Op::TableLookup)).collect::<Option<_>>()?;
    let [keys, dealt_by] = dealt(b, lookups.iter().map(|[_, keys, _]| *keys))?;
    let default = lookups.iter().map(|[.., default]| *default).all_equal_value().ok()?;
    let tables =
        lookups.iter().map(|[table, ..]| b.node(*table).op.as_table().filter(|table| table.shards.len() == 1).cloned());
    let tables: Vec<_> = tables.collect::<Option<_>>()?;
    let spec = tables.iter().map(|table| &table.spec).all_equal_value().ok()?;
    let strict = tables.iter().map(|table| table.strict).all_equal_value().ok()?;

    let (magnitude, count) = with_int(b, uncast(b, owners), Binary::FloorMod)?;
    let [routed] = operands(b, magnitude, &Op::Unary(Unary::Abs))?;
    require(dealt_by == owners && count == parts.len() as i64 && spec.key == DType::I64)?;
    require(
        b.ty(keys).rank() == Some(1 + spec.key_shape.len()) && b.ty(default).rank() == Some(spec.value_shape.len()),
    )?;
    require(if spec.key_shape.is_empty() { routed == keys } else { first_column(b, routed) == Some(keys) })?;

    let shards = tables.iter().map(|table| table.shards[0].clone()).collect();
    let table = Table::new(tables[0].origin.clone(), spec.clone(), shards, strict);
    Some(
        table
            .and_then(|table| b.emit(Op::Table(table.into()), &[]))
            .and_then(|table| b.emit(Op::TableLookup, &[table, keys, default])),
    )
}

/// The matrix whose first column `x` is.
fn first_column(b: &Builder, x: Value) -> Option<Value> {
    let column = unshaped(b, x);
    if let Some([matrix, index]) = operands(b, column, &Op::Gather { axis: 1, batch_dims: 0 }) {
        return (int(b, index) == Some(0)).then_some(matrix);
    }
    match operands(b, column, &Op::Slice { axis: 1, step: 1 }) {
        Some([matrix, start, end]) => ((int(b, start), int(b, end)) == (Some(0), Some(1))).then_some(matrix),
        None => (b.ty(column).shape.as_ref()?.get(1)?.known() == Some(1)).then_some(column),
    }
}

fn partitioned_embedding(b: &mut Builder, parts: &[Value], owners: Value) -> Option<Result<Value>> {
    let gathers: Vec<_> = parts.iter().map(|&part| rows(b, part)).collect::<Option<_>>()?;
    let [local_rows, dealt_by] = dealt(b, gathers.iter().map(|[_, rows]| *rows))?;
    let matrices: Vec<_> = gathers.iter().map(|[matrix, _]| b.as_constant(*matrix).cloned()).collect::<Option<_>>()?;
    require(dealt_by == owners && b.ty(local_rows).rank() == Some(1) && first_size(b, local_rows).is_some())?;
    let owners = uncast(b, owners);
    let (ids, whole) = match by_remainder(b, owners, local_rows, parts.len()) {
        Some(ids) => (ids, Constant::interleaved(&matrices).ok()?),
        None => (by_range(b, owners, local_rows, &matrices)?, Constant::stacked(&matrices).ok()?),
    };
    // The whole is named after its first part.
    let reader = b.set_origin(b.node(gathers[0][0]).origin.clone());
    let whole = b.constant(whole);
    b.set_origin(reader);
    Some(b.gather(whole, ids, 0))
}

/// The ids, if their part is `id % count` and their row there `id // count`.
fn by_remainder(b: &Builder, owners: Value, local_rows: Value, count: usize) -> Option<Value> {
    let (ids, modulus) = with_int(b, owners, Binary::FloorMod)?;
    (modulus == count as i64 && with_int(b, local_rows, Binary::FloorDiv)? == (ids, modulus)).then_some(ids)
}

/// The ids, if each part holds a run of them: `short + 1` for the first `extra` parts, and `short` for the others.
fn by_range(b: &Builder, owners: Value, local_rows: Value, matrices: &[Constant]) -> Option<Value> {
    let [among_long, among_short] = binary(b, owners, Binary::Max)?;
    let ((ids, long), (shifted, short)) =
        (with_int(b, among_long, Binary::FloorDiv)?, with_int(b, among_short, Binary::FloorDiv)?);
    let (unshifted, extra) = with_int(b, shifted, Binary::Sub)?;
    let [is_long, long_row, short_row] = operands(b, local_rows, &Op::Select)?;
    let [owner, threshold] = operands(b, is_long, &Op::Compare(Compare::Less))?;
    let sizes = (0..).map(|part| if part < extra { long } else { short });
    require(unshifted == ids && short > 0 && long - 1 == short && (0..matrices.len() as i64).contains(&extra))?;
    require(uncast(b, owner) == owners && int(b, threshold) == Some(extra))?;
    require(with_int(b, long_row, Binary::FloorMod)? == (ids, long))?;
    require(with_int(b, short_row, Binary::FloorMod)? == (shifted, short))?;
    matrices.iter().zip(sizes).all(|(matrix, size)| matrix.shape()[0] as i64 == size).then_some(ids)
}
