//! Detours through which examples meet without affecting each other. Each is replaced by the direct way.

use smallvec::smallvec;
use tfport_ir::facts::Axes;
use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::{Binary, Reduce};
use tfport_ir::{Builder, Dim, Kind, Node, Op, Result, Site, Value, Values};
use tfport_tensor::DType;

use super::{batch_size, broadcasts};
use crate::pattern::{Attempt, Pattern, apply, gathers_rows, slices_rows};

/// How many row-by-row steps may lie between the two ends of a detour.
const LONGEST: usize = 16;

const SLICES_COLUMNS: Op = Op::Slice { axis: 1, step: 1 };

const DETOURS: &[Pattern] = &[
    Pattern { name: "gather_in_order", ends_at: gathers_rows, rewrite: broadcasts::gather_in_order },
    Pattern { name: "repeat", ends_at: gathers_rows, rewrite: crate::lift::repeat },
    Pattern { name: "own_rows", ends_at: gathers_rows, rewrite: broadcasts::own_rows },
    Pattern { name: "bag_in_order", ends_at: is_bag, rewrite: broadcasts::bag_in_order },
    Pattern { name: "own_splits", ends_at: |op| *op == Op::Concat(0), rewrite: broadcasts::own_splits },
    Pattern { name: "unpadded", ends_at: slices_rows, rewrite: unpadded },
    Pattern { name: "padded_then_cut", ends_at: |op| *op == SLICES_COLUMNS, rewrite: padded_then_cut },
    Pattern { name: "cut_then_padded", ends_at: |op| *op == Op::Pad, rewrite: cut_then_padded },
    Pattern { name: "of_distinct", ends_at: gathers_rows, rewrite: repeated },
    Pattern { name: "bag_of_distinct", ends_at: is_bag, rewrite: bag_of_repeated },
    Pattern { name: "indicator", ends_at: |op| matches!(op, Op::Reduce { .. }), rewrite: indicator },
    Pattern { name: "positions", ends_at: |op| matches!(op, Op::Binary(_)), rewrite: with_positions },
    Pattern { name: "dense_cross", ends_at: |op| matches!(op, Op::SparseToDense { .. }), rewrite: dense_cross },
    Pattern { name: "not_empty", ends_at: |op| matches!(op, Op::Compare(_)), rewrite: batch_size::not_empty },
    Pattern { name: "extreme_of_copies", ends_at: is_extreme, rewrite: batch_size::extreme_of_copies },
    Pattern { name: "longest_row", ends_at: is_extreme, rewrite: batch_size::longest_row },
    Pattern { name: "squeeze", ends_at: |op| *op == Op::Reshape, rewrite: batch_size::squeeze },
    Pattern { name: "rows_or_first", ends_at: |op| *op == Op::Select, rewrite: batch_size::rows_or_first },
    Pattern { name: "only_broadcast", ends_at: has_neutral, rewrite: batch_size::only_broadcast },
    Pattern { name: "same_if_empty", ends_at: |op| matches!(op, Op::Case(_)), rewrite: batch_size::same_if_empty },
];

/// Those that end at a node with several results.
const WIDE_DETOURS: &[Pattern<Values>] = &[
    Pattern { name: "general_branch", ends_at: |op| matches!(op, Op::Case(_)), rewrite: broadcasts::general_branch },
    Pattern { name: "same_matrix", ends_at: |op| *op == Op::SparseReshape, rewrite: same_matrix },
];

pub(super) fn rule(builder: &mut Builder, site: &Site<'_>) -> Result<Option<Values>> {
    // A check changes no answer, though it looks at the whole batch.
    if matches!(site.node.op, Op::Assert(_) | Op::Keep) {
        return Ok(Some(Values::new()));
    }
    match apply(DETOURS, builder, site)? {
        Some(direct) => Ok(Some(smallvec![direct])),
        None => apply(WIDE_DETOURS, builder, site),
    }
}

fn is_extreme(op: &Op) -> bool {
    matches!(op, Op::Reduce { reduce: Reduce::Min | Reduce::Max, .. })
}

fn has_neutral(op: &Op) -> bool {
    matches!(op, Op::Binary(Binary::Add | Binary::Sub | Binary::Mul))
}

fn is_bag(op: &Op) -> bool {
    matches!(op, Op::EmbeddingBag(_))
}

/// `f(pad(x))[:len(x)]` is `f(x)`.
fn unpadded(builder: &mut Builder, site: &Site<'_>) -> Attempt {
    let [rows, start, end] = site.operands()?;
    require(builder.int_of(start) == Some(0), "the slice does not start at 0")?;
    let end = builder.symbolic(end)?.clone();
    with_other_rows(builder, rows, LONGEST, &|builder, value| {
        let [x, amounts, _] = builder.operands(value, &Op::Pad).ok()?;
        let amounts = builder.ty(amounts).contents.as_ref()?;
        let only_after = amounts.iter().enumerate().all(|(index, amount)| index == 1 || amount.known() == Some(0));
        (only_after && builder.first_size(x) == Ok(&end)).then_some(x)
    })
}

/// `pad(rows.to_tensor())[:, :width]`, with at least that much padding.
fn padded_then_cut(builder: &mut Builder, site: &Site<'_>) -> Attempt {
    let [padded, start, end] = site.operands()?;
    let [dense, amounts, filler] = builder.operands(padded, &Op::Pad)?;
    let width = builder.int_of(end).filter(|_| builder.int_of(start) == Some(0)).ok_or("the slice is no start")?;
    require(added_columns(builder, amounts)?.known() >= Some(width), "the padding may fall short")?;
    with_width(builder, dense, filler, width)
}

/// `rows.to_tensor()[:, :width]`, padded to that width.
fn cut_then_padded(builder: &mut Builder, site: &Site<'_>) -> Attempt {
    let [cut, amounts, filler] = site.operands()?;
    let [dense, start, end] = builder.operands(cut, &SLICES_COLUMNS)?;
    let width = builder.int_of(end).filter(|_| builder.int_of(start) == Some(0)).ok_or("the slice is no start")?;
    added_columns(builder, amounts)?;
    let [total, columns] = builder.sides_of(last_element(builder, amounts), Binary::Sub)?;
    let [shape, axis] = builder.gathered_rows(builder.uncast(columns))?;
    let are_own = builder.operands(builder.uncast(shape), &Op::Shape)? == [cut] && builder.int_of(axis) == Some(1);
    require(are_own && builder.shape_of(cut)?.len() == 2, "the padding is not worked out from a matrix's columns")?;
    require(builder.int_of(total) == Some(width), "the padding does not make up the width")?;
    with_width(builder, dense, filler, width)
}

/// What the last of some small integers was stacked from.
fn last_element(builder: &Builder, x: Value) -> Value {
    let node = builder.node(x);
    let is_stacked = matches!(node.op, Op::Concat(_) | Op::Cast(DType::I64)) || node.op.only_reshapes();
    let part = if matches!(node.op, Op::Concat(_)) { node.inputs.last() } else { node.inputs.first() };
    match part.filter(|&&part| is_stacked && builder.ty(part).count() > Some(0)) {
        Some(&part) => last_element(builder, part),
        None => x,
    }
}

/// How many columns these amounts of padding add after the last, if they add nothing else.
fn added_columns(builder: &Builder, amounts: Value) -> Match<&Dim> {
    let amounts = builder.ty(amounts).contents.as_ref().ok_or("the amounts are not known")?;
    let adds_no_other = amounts.iter().enumerate().all(|(index, amount)| index == 3 || amount.known() == Some(0));
    Ok(amounts.get(3).filter(|_| adds_no_other).ok_or("more than the columns are padded")?)
}

/// The rows that `dense` pads to the longest with `filler`, at a fixed width instead.
fn with_width(builder: &mut Builder, dense: Value, filler: Value, width: i64) -> Attempt {
    let [values, ids, rows, longest, own_filler] = builder.operands(dense, &Op::RaggedToDense)?;
    let lengths = builder.either_way(longest, Binary::Max, |zero, longest| {
        require(builder.int_of(zero) == Some(0), "the width is not kept from 0")?;
        builder.operands::<1>(longest, &Op::Reduce { reduce: Reduce::Max, axes: vec![0], keep_dims: false })
    });
    let splits = crate::lift::splits_behind(builder, lengths?[0])?;
    require(builder.operands(builder.uncast(ids), &Op::SegmentIds)? == [splits], "the rows may be cut short")?;
    require(own_filler == filler && width > 0, "the fillers differ, or nothing is kept")?;
    let width = builder.int(width);
    Ok(builder.emit(Op::RaggedToDense, &[values, ids, rows, width, filler])?)
}

/// `f(distinct(x))[positions]` is `f(x)`.
fn repeated(builder: &mut Builder, site: &Site<'_>) -> Attempt {
    let positions = builder.uncast(site.inputs[1]);
    let [all] = builder.operands(positions, &Op::Unique)?;
    require(positions.port() == 1, "the indices are the distinct values, and not their positions")?;
    with_other_rows(builder, site.inputs[0], LONGEST, &|_, value| (value == positions.sibling(0)).then_some(all))
}

fn bag_of_repeated(builder: &mut Builder, site: &Site<'_>) -> Attempt {
    let rows = repeated(builder, site)?;
    let count = builder.size(rows, 0)?;
    let operands = [&[rows, builder.iota(count)?], &site.inputs[2..]].concat();
    Ok(builder.emit(site.node.op.clone(), &operands)?)
}

/// `value` computed from other rows, if it comes row by row from something that `replace` knows.
fn with_other_rows(
    builder: &mut Builder,
    value: Value,
    steps: usize,
    replace: &dyn Fn(&Builder, Value) -> Option<Value>,
) -> Attempt {
    if let Some(other) = replace(builder, value) {
        return Ok(other);
    }
    let node = builder.node(value).clone();
    let steps = steps.checked_sub(1).ok_or("the start of the detour is not in reach")?;
    let dims = node.types[0].shape.as_ref().ok_or("a rank is not known")?;
    let shape = |input: &Value| builder.ty(*input).shape.as_deref();
    let has_rows =
        |input: &Value| shape(input).is_none_or(|own| own.len() == dims.len() && own.first() != Some(&Dim::Known(1)));
    if node.op == Op::Broadcast && builder.node(node.inputs[1]).op == Op::Shape && shape(&node.inputs[0]) == Some(&[]) {
        let like = with_other_rows(builder, builder.node(node.inputs[1]).inputs[0], steps, replace)?;
        return Ok(builder.broadcast_like(node.inputs[0], like)?);
    }
    if node.op == Op::Reshape && shape(&node.inputs[0]).is_some_and(|own| own.get(1..) == dims.get(1..)) {
        return with_other_rows(builder, node.inputs[0], steps, replace);
    }
    let with_rows: Vec<usize> = match node.op.facts().axes {
        Axes::Elementwise => (0..node.inputs.len()).filter(|&operand| has_rows(&node.inputs[operand])).collect(),
        Axes::OfIndices if node.op != Op::TableLookup || looks_up_rows(builder, &node) => vec![1],
        Axes::Leading(1..) => vec![0],
        Axes::OfIndices | Axes::Leading(0) | Axes::Other => Vec::new(),
    };
    require(!with_rows.is_empty(), "a node does not treat each row on its own")?;
    let mut operands = node.inputs.to_vec();
    for operand in with_rows {
        operands[operand] = with_other_rows(builder, operands[operand], steps, replace)?;
    }
    Ok(builder.emit(node.op, &operands)?)
}

/// Whether the keys' first axis is no part of a key, and one default serves all of them.
fn looks_up_rows(builder: &Builder, lookup: &Node) -> bool {
    let Kind::Table(spec) = &builder.ty(lookup.inputs[0]).kind else { return false };
    let rank = |operand: usize| builder.ty(lookup.inputs[operand]).rank();
    rank(1) > Some(spec.key_shape.len()) && rank(2).is_some_and(|rank| rank <= spec.value_shape.len())
}

/// `x + table[:length]`, where `x` has that length: the slice is not cut short, and so is a gather of every position.
fn with_positions(builder: &mut Builder, site: &Site<'_>) -> Attempt {
    for side in 0..2 {
        let sliced = site.inputs[side];
        let other = site.inputs[1 - side];
        let inner = builder.operands(sliced, &Op::Unsqueeze(0)).map_or(sliced, |[inner]| inner);
        let Ok([table, start, end]) = builder.operands(inner, &Op::Slice { axis: 0, step: 1 }) else { continue };
        let Ok(length) = builder.symbolic(end) else { continue };
        let rank = builder.shape_of(inner)?.len();
        let aligned = builder.shape_of(other)?.iter().nth_back(rank - 1);
        let is_long = builder.as_constant(table).is_some_and(|table| table.shape()[0] > 1);
        if is_long && builder.int_of(start) == Some(0) && length.known().is_none() && aligned == Some(length) {
            let positions = builder.iota(end)?;
            let rows = builder.gather(table, positions, 0)?;
            let mut operands = [other; 2];
            operands[side] = if inner == sliced { rows } else { builder.unsqueeze(rows, 0)? };
            return Ok(builder.emit(site.node.op.clone(), &operands)?);
        }
    }
    Err("neither operand is a table cut to the other's length".into())
}

/// An indicator column pads its ids with -1 to the batch's longest row, and then counts them.
fn indicator(builder: &mut Builder, site: &Site<'_>) -> Attempt {
    let reduces = |reduce| site.node.op == Op::Reduce { reduce, axes: vec![1], keep_dims: false };
    require(reduces(Reduce::Sum) || reduces(Reduce::Max), "it is no sum or maximum over the second axis")?;
    let dtype = builder.dtype(site.inputs[0]);
    let [mut dense, depth] = builder.operands(site.inputs[0], &Op::OneHot(dtype))?;
    let mut casts = Vec::new();
    while let Op::Cast(to) = builder.node(dense).op {
        casts.push(to);
        dense = builder.node(dense).inputs[0];
    }
    // Without validation an index may be repeated, and then only its last id counts.
    let [indices, shape, mut ids, mut filler] = builder.operands(dense, &Op::SparseToDense { validate: true })?;
    require(builder.ty(dense).rank() == Some(2) && dtype.is_number(), "the ids are no matrix, or give no numbers")?;
    // A cast may wrap an id around, or make an id of the filler.
    for &to in casts.iter().rev() {
        ids = builder.cast(ids, to)?;
        filler = builder.cast(filler, to)?;
    }
    if builder.number(filler).is_none_or(|id| id >= 0.0) {
        return Err("the filler may be an id".into());
    }
    let first = builder.int(0);
    let count = builder.element(shape, 0)?;
    let rows = builder.gather(indices, first, 1)?;
    let each = builder.emit(Op::OneHot(dtype), &[ids, depth])?;
    let counts = builder.emit(Op::Segment(Reduce::Sum), &[each, rows, count])?;
    Ok(if reduces(Reduce::Sum) { counts } else { builder.with_number(Binary::Min, counts, 1)? })
}

/// A cross of dense columns has as many values for each example, though it is spelt as a sparse tensor.
fn dense_cross(builder: &mut Builder, site: &Site<'_>) -> Attempt {
    let [indices, shape, values, _] = site.operands()?;
    let cross = builder.node(values);
    require(matches!(cross.op, Op::Cross(_)), "the values are no cross")?;
    let first_operand = |value: Value| builder.node(value).inputs.first().copied();
    let rows = first_operand(indices).and_then(first_operand).ok_or("the indices are given")?;
    let are_own_rows = builder.operands(rows, &Op::SegmentIds)? == [values.sibling(1)];
    let is_own_shape = matches!(builder.ty(shape).contents.as_deref(), Some([_, width]) if width.known().is_none());
    let is_unchanged = [indices, shape].iter().all(|&part| builder.node(part).origin.name == cross.origin.name);
    require(are_own_rows && is_own_shape && is_unchanged, "the indices or the shape are not those of the cross")?;

    let width_of = |&splits: &Value| match builder.sides_of(splits, Binary::Mul) {
        Ok([rows, width]) if builder.is_iota(rows) => builder.number(width),
        _ => builder.is_iota(splits).then_some(1.0),
    };
    let width: Option<f64> = cross.inputs.iter().skip(1).step_by(2).map(width_of).product();
    let width = width.ok_or("a column is not dense")?;
    let sizes = [builder.element(shape, 0)?, builder.int(width as i64)];
    Ok(builder.reshape_from(values, &sizes)?)
}

/// A sparse reshape from a matrix to a matrix that shares one size, and therefore both.
fn same_matrix(builder: &mut Builder, site: &Site<'_>) -> Attempt<Values> {
    let [indices, shape, new_shape] = site.operands()?;
    let [Some(from @ [_, _]), Some(to @ [_, _])] = [shape, new_shape].map(|x| builder.ty(x).contents.as_deref()) else {
        return Err("a shape is not that of a matrix".into());
    };
    require(from[0] == to[0] || from[1] == to[1], "the shapes may differ")?;
    Ok(smallvec![indices, shape])
}
