//! Sharded tables and partitioned embeddings: keys are dealt out, looked up in their parts, and stitched back.

use itertools::Itertools;
use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::{Binary, Compare, Unary};
use tfport_ir::{Builder, Op, Site, Table, Value};
use tfport_tensor::{Constant, DType};

use crate::pattern::Attempt;

/// A `Stitch` that puts rows back in the order in which they were dealt out.
struct Stitched<'a> {
    parts: &'a [Value],
    /// The part that each row went to.
    owners: Value,
}

fn stitched<'a>(b: &Builder, site: &Site<'a>) -> Match<Stitched<'a>> {
    let (positions, parts) = site.inputs.split_at(site.inputs.len() / 2);
    let [counter, owners] = dealt(b, positions.iter().map(|&position| b.uncast(position)))?;
    require(b.is_iota(counter), "the positions do not count the rows")?;
    Ok(Stitched { parts, owners })
}

/// What was partitioned and by what, if `parts` are all the results of one `Partition`, in order.
fn dealt(b: &Builder, parts: impl Iterator<Item = Value>) -> Match<[Value; 2]> {
    let parts = parts.collect_vec();
    let are_in_order = parts.iter().enumerate().all(|(port, part)| *part == parts[0].sibling(port));
    require(are_in_order, "the parts are not those of one partition, in order")?;
    b.operands(parts[0], &Op::Partition(parts.len()))
}

pub fn sharded_table(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let Stitched { parts, owners } = stitched(b, site)?;
    let lookups: Vec<[Value; 3]> = parts.iter().map(|&part| b.operands(part, &Op::TableLookup)).try_collect()?;
    let [keys, dealt_by] = dealt(b, lookups.iter().map(|[_, keys, _]| *keys))?;
    require(dealt_by == owners, "the keys are dealt out otherwise than their positions")?;
    let default = lookups.iter().map(|[.., default]| *default).all_equal_value().or(Err("the defaults differ"))?;
    let whole_table = |&[table, ..]: &[Value; 3]| b.node(table).op.as_table().filter(|table| table.shards.len() == 1);
    let tables: Option<Vec<_>> = lookups.iter().map(|lookup| whole_table(lookup).cloned()).collect();
    let tables = tables.ok_or("a shard is written to, or is sharded itself")?;
    let spec = tables.iter().map(|table| &table.spec).all_equal_value().or(Err("the shards' types differ"))?;
    let strict = tables.iter().map(|table| table.strict).all_equal_value().or(Err("the shards' kinds differ"))?;

    let (magnitude, count) = b.with_int(b.uncast(owners), Binary::FloorMod)?;
    let routed = b.operand_of(magnitude, Unary::Abs)?;
    require(count == parts.len() as i64, "the modulus is not the number of shards")?;
    require(spec.key == DType::I64, "the keys are not int64")?;
    require(b.ty(keys).rank() == Some(1 + spec.key_shape.len()), "the keys have more than one batch axis")?;
    require(b.ty(default).rank() == Some(spec.value_shape.len()), "the default is more than one value")?;
    let is_by_key = if spec.key_shape.is_empty() { routed == keys } else { first_column(b, routed) == Some(keys) };
    require(is_by_key, "the shard is chosen by something other than the key")?;

    let shards = tables.iter().map(|table| table.shards[0].clone()).collect();
    let table = Table::new(tables[0].origin.clone(), spec.clone(), shards, strict)?;
    let table = b.emit(Op::Table(table.into()), &[])?;
    Ok(b.emit(Op::TableLookup, &[table, keys, default])?)
}

/// The matrix whose first column `x` is.
fn first_column(b: &Builder, x: Value) -> Option<Value> {
    let column = b.unshaped(x);
    if let Ok([matrix, index]) = b.operands(column, &Op::Gather { axis: 1, batch_dims: 0 }) {
        return (b.int_of(index) == Some(0)).then_some(matrix);
    }
    if let Ok([matrix, start, end]) = b.operands(column, &Op::Slice { axis: 1, step: 1 }) {
        return (b.int_of(start) == Some(0) && b.int_of(end) == Some(1)).then_some(matrix);
    }
    (b.ty(column).shape.as_ref()?.get(1)?.known() == Some(1)).then_some(column)
}

pub fn embedding(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let Stitched { parts, owners } = stitched(b, site)?;
    let gathers: Vec<_> = parts.iter().map(|&part| b.gathered_rows(part)).try_collect()?;
    let [local_rows, dealt_by] = dealt(b, gathers.iter().map(|[_, rows]| *rows))?;
    let matrices: Vec<_> = gathers.iter().map(|[matrix, _]| b.constant_of(*matrix).cloned()).try_collect()?;
    require(dealt_by == owners, "the ids are dealt out otherwise than their positions")?;
    require(b.ty(local_rows).rank() == Some(1), "the ids are no vector")?;
    let owners = b.uncast(owners);
    let (ids, whole) = if b.node(owners).op == Op::Binary(Binary::FloorMod) {
        (by_remainder(b, owners, local_rows, parts.len())?, Constant::interleaved(&matrices))
    } else {
        (by_range(b, owners, local_rows, &matrices)?, Constant::stacked(&matrices))
    };
    let whole = whole.or(Err("the parts do not make one matrix"))?;
    // The whole is named after its first part.
    let reader = b.set_origin(b.node(gathers[0][0]).origin.clone());
    let whole = b.constant(whole);
    b.set_origin(reader);
    Ok(b.gather(whole, ids, 0)?)
}

/// The ids, if their part is `id % count` and their row there `id // count`.
fn by_remainder(b: &Builder, owners: Value, local_rows: Value, count: usize) -> Match<Value> {
    let (ids, modulus) = b.with_int(owners, Binary::FloorMod)?;
    require(modulus == count as i64, "the modulus is not the number of parts")?;
    require(b.with_int(local_rows, Binary::FloorDiv)? == (ids, modulus), "the row is not the id's quotient")?;
    Ok(ids)
}

/// The ids, if each part holds a run of them: `short + 1` for the first `extra` parts, and `short` for the others.
fn by_range(b: &Builder, owners: Value, local_rows: Value, matrices: &[Constant]) -> Match<Value> {
    let [among_long, among_short] = b.sides_of(owners, Binary::Max)?;
    let (ids, long) = b.with_int(among_long, Binary::FloorDiv)?;
    let (shifted, short) = b.with_int(among_short, Binary::FloorDiv)?;
    let (unshifted, extra) = b.with_int(shifted, Binary::Sub)?;
    let are_runs = unshifted == ids && short > 0 && long - 1 == short && (0..matrices.len() as i64).contains(&extra);
    require(are_runs, "the ids are not dealt out in runs")?;

    let [is_long, long_row, short_row] = b.operands(local_rows, &Op::Select)?;
    let [owner, threshold] = b.operands(is_long, &Op::Compare(Compare::Less))?;
    let are_places = b.uncast(owner) == owners
        && b.int_of(threshold) == Some(extra)
        && b.with_int(long_row, Binary::FloorMod)? == (ids, long)
        && b.with_int(short_row, Binary::FloorMod)? == (shifted, short);
    require(are_places, "the row is not the id's place in its run")?;

    let sizes = (0..).map(|part| if part < extra { long } else { short });
    let fit = matrices.iter().zip(sizes).all(|(matrix, size)| matrix.shape()[0] as i64 == size);
    require(fit, "the parts are not as long as the runs")?;
    Ok(ids)
}
