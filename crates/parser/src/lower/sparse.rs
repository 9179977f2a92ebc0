//! Ops that rearrange sparse tensors.

use itertools::Itertools;
use tfport_ir::op::{Binary, Reduce};
use tfport_ir::{Builder, Op, Result, Value, ensure};

use super::checks::{require_at_most, require_below, require_equal, require_not_negative};
use super::components::{Sparse, index_vector};
use super::{Lowering, Ops, Outputs, axis};

pub(super) const OPS: Ops = &[
    ("SparseToDense", to_dense),
    ("SparseReshape", reshape),
    ("SparseFillEmptyRows", fill_empty_rows),
    ("SparseReorder", |cx| Ok(sparse_input(cx, 0)?.ordered(cx)?.parts().into())),
    ("SparseConcat", concat),
    ("SparseSlice", slice),
    ("SparseSplit", split),
];

/// The sparse tensor in three operands from `first` on.
pub(super) fn sparse_input(cx: &mut Lowering<'_>, first: usize) -> Result<Sparse> {
    let parts = [cx.input(first)?, cx.input(first + 1)?, cx.input(first + 2)?];
    Sparse::new(cx, parts)
}

/// The indices may also be a vector or a scalar, and the values one scalar for all.
fn to_dense(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [indices, shape, values, filler] = cx.inputs()?;
    let mut indices = cx.to_i64(indices)?;
    indices = if cx.ty(indices).rank().is_some_and(|rank| rank < 2) {
        cx.reshape_to(indices, &[-1, 1])
    } else {
        cx.with_rank(indices, 2)
    }?;
    let count = cx.size(indices, 0).and_then(|count| cx.shape_from(&[count]))?;
    let values = if cx.ty(values).rank() == Some(1) { values } else { cx.broadcast(values, count)? };
    let (validate, operands) =
        (cx.attr_or("validate_indices", true)?, [indices, index_vector(cx, shape)?, values, cx.with_rank(filler, 0)?]);
    Ok(cx.emit(Op::SparseToDense { validate }, &operands)?.into())
}

fn reshape(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [indices, old, new] = cx.inputs()?;
    let operands = [cx.with_rank(indices, 2)?, index_vector(cx, old)?, index_vector(cx, new)?];
    Ok(cx.emit_many(Op::SparseReshape, &operands)?.into())
}

fn fill_empty_rows(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (Sparse { indices, values, shape }, filler) = (sparse_input(cx, 0)?, cx.input(3)?);
    let filler = cx.with_rank(filler, 0)?;
    Ok(cx.emit_many(Op::SparseFillEmptyRows, &[indices, values, shape, filler])?.into())
}

/// A vector of `rank` zeros, but for a 1 at `axis`.
fn unit_vector(b: &mut Builder, rank: usize, axis: usize) -> Value {
    b.int_vector(&(0..rank).map(|other| i64::from(other == axis)).collect_vec())
}

fn concat(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let all = cx.all_inputs()?;
    let count = all.len() / 3;
    ensure!(count > 0 && all.len() == 3 * count, "expected three operands per sparse tensor");
    let parts: Vec<_> =
        (0..count).map(|at| Sparse::new(cx, [all[at], all[count + at], all[2 * count + at]])).try_collect()?;
    let rank = parts[0].rank(cx)?;
    let along = axis(cx.attr("concat_dim")?, rank).map(|along| unit_vector(cx, rank, along))?;
    let (mut offset, mut indices, mut others) = (cx.int_vector(&vec![0; rank]), Vec::new(), Vec::new());
    for part in &parts {
        // Sizes are at least 1 if there is any entry.
        let least = cx.size(part.values, 0).and_then(|entries| cx.with_number(Binary::Min, entries, 1))?;
        require_at_most(cx, least, part.shape, "a sparse tensor's shape has no room for its entries")?;
        let length = cx.mul(part.shape, along)?;
        others.push(cx.sub(part.shape, length)?);
        require_equal(cx, others[0], others[others.len() - 1], "the shapes to join differ on another axis")?;
        indices.push(cx.add(part.indices, offset)?);
        offset = cx.add(offset, length)?;
    }
    let values = cx.concat(&parts.iter().map(|part| part.values).collect_vec(), 0)?;
    let joined = Sparse { indices: cx.concat(&indices, 0)?, values, shape: cx.add(others[0], offset)? };
    Ok(joined.ordered(cx)?.parts().into())
}

/// The part of `x` from `start` on, of `size` or as much of it as there is.
fn window(b: &mut Builder, x: Sparse, start: Value, size: Value) -> Result<Sparse> {
    let room = b.sub(x.shape, start).and_then(|room| b.with_number(Binary::Max, room, 0))?;
    let (moved, zero) = (Sparse { indices: b.sub(x.indices, start)?, shape: b.min(size, room)?, ..x }, b.int(0));
    let (after, before) = (b.less_equal(zero, moved.indices)?, b.less(moved.indices, size)?);
    let inside = b.and(after, before).and_then(|inside| b.reduce(Reduce::Min, inside, &[1], false))?;
    moved.filter(b, inside)
}

fn slice(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (x, [.., start, size]) = (sparse_input(cx, 0)?, cx.inputs::<5>()?);
    let (start, size) = (index_vector(cx, start)?, index_vector(cx, size)?);

    require_not_negative(cx, start, "a slice cannot start before 0")?;
    require_not_negative(cx, size, "a slice cannot have a negative size")?;
    Ok(window(cx, x, start, size)?.parts().into())
}

/// The first parts are one longer than the others, if the size does not divide.
fn split(cx: &mut Lowering<'_>) -> Result<Outputs> {
    const MOST_PARTS: usize = 1 << 16;
    let (named, x, count) = (cx.input(0)?, sparse_input(cx, 1)?, cx.attr::<usize>("num_split")?);
    ensure!((1..=MOST_PARTS).contains(&count), "a sparse tensor cannot be split into {count} parts");
    require_below(cx, x.indices, x.shape, "a sparse index is out of bounds")?;
    let (rank, parts) = (x.rank(cx)?, cx.int(count as i64));
    cx.on_axis(named, rank, &mut |b, along| {
        let (unit, length) = (unit_vector(b, rank, along), b.element(x.shape, along)?);
        b.less_equal(parts, length)
            .and_then(|enough| b.assert(enough, "there are more parts than positions to split"))?;
        let others = b.mul(x.shape, unit).and_then(|own| b.sub(x.shape, own))?;
        let (mut start, mut results) = (b.int_vector(&vec![0; rank]), Vec::new());
        for part in 0..count {
            let share = b
                .with_number(Binary::Add, length, (count - 1 - part) as u32)
                .and_then(|sum| b.floor_div(sum, parts))?;
            let step = b.mul(unit, share)?;
            results.push(b.add(others, step).and_then(|size| window(b, x, start, size))?.parts());
            start = b.add(start, step)?;
        }
        Ok((0..3).flat_map(|component| results.iter().map(move |parts| parts[component])).collect())
    })
}
