//! Detours through which examples meet without affecting each other. Each is replaced by the direct way.

use smallvec::smallvec;
use tfport_ir::facts::Axes;
use tfport_ir::op::{Binary, Compare, Reduce};
use tfport_ir::{Builder, Dim, Kind, Node, Op, Result, Site, Value, Values};
use tfport_tensor::DType;

use crate::lift::pattern::{self, is_iota, operands, uncast};

/// How many row-by-row steps may lie between the two ends of a detour.
const LONGEST: usize = 16;

pub(super) fn rule(builder: &mut Builder, site: &Site<'_>) -> Result<Option<Values>> {
    if let Some(direct) = super::broadcasts::rule(builder, site)? {
        return Ok(Some(direct));
    }
    let x = site.inputs;
    let direct = match &site.node.op {
        // A check changes no answer, though it looks at the whole batch.
        Op::Assert(_) | Op::Keep => return Ok(Some(Values::new())),
        Op::Slice { axis: 0, step: 1 } => unpadded(builder, x)?,
        Op::Gather { axis: 0, batch_dims: 0 } => repeated(builder, x[0], x[1])?,
        Op::EmbeddingBag(_) => bag_of_repeated(builder, site)?,
        Op::Reduce { reduce: reduce @ (Reduce::Sum | Reduce::Max), axes, keep_dims: false } if axes == &[1] => {
            indicator(builder, *reduce, x[0])?
        }
        Op::Binary(_) => with_positions(builder, site)?,
        Op::SparseToDense { .. } => dense_cross(builder, x)?,
        &Op::Bincount { dtype, binary } => count_by_row(builder, x, dtype, binary)?,
        Op::SparseReshape => return Ok(keeps_matrix(builder, x).then(|| smallvec![x[0], x[1]])),
        _ => None,
    };
    Ok(direct.map(|value| smallvec![value]))
}

/// `f(pad(x))[:len(x)]` is `f(x)`.
fn unpadded(builder: &mut Builder, slice: &[Value]) -> Result<Option<Value>> {
    let (Some([end]), Some([0])) = (builder.ty(slice[2]).contents.as_deref(), builder.ints(slice[1]).as_deref()) else {
        return Ok(None);
    };
    let end = end.clone();
    with_other_rows(builder, slice[0], LONGEST, &|builder, value| {
        let node = builder.node(value);
        let amounts = builder.ty(*node.inputs.get(1).filter(|_| node.op == Op::Pad)?).contents.as_ref()?;
        let only_after = amounts.iter().enumerate().all(|(index, amount)| index == 1 || amount.known() == Some(0));
        (only_after && builder.ty(node.inputs[0]).shape.as_ref()?.first() == Some(&end)).then(|| node.inputs[0])
    })
}

/// `f(distinct(x))[positions]` is `f(x)`.
fn repeated(builder: &mut Builder, rows: Value, positions: Value) -> Result<Option<Value>> {
    let positions = uncast(builder, positions);
    if builder.node(positions).op != Op::Unique || positions.port() != 1 {
        return Ok(None);
    }
    let all = builder.node(positions).inputs[0];
    with_other_rows(builder, rows, LONGEST, &|_, value| (value == positions.sibling(0)).then_some(all))
}

fn bag_of_repeated(builder: &mut Builder, site: &Site<'_>) -> Result<Option<Value>> {
    let Some(rows) = repeated(builder, site.inputs[0], site.inputs[1])? else { return Ok(None) };
    let count = builder.size(rows, 0)?;
    let operands = [&[rows, builder.iota(count)?], &site.inputs[2..]].concat();
    builder.emit(site.node.op.clone(), &operands).map(Some)
}

/// `value` computed from other rows, if it comes row by row from something that `replace` knows.
fn with_other_rows(
    builder: &mut Builder,
    value: Value,
    steps: usize,
    replace: &dyn Fn(&Builder, Value) -> Option<Value>,
) -> Result<Option<Value>> {
    if let Some(other) = replace(builder, value) {
        return Ok(Some(other));
    }
    let node = builder.node(value).clone();
    let (Some(steps), Some(dims)) = (steps.checked_sub(1), node.types[0].shape.as_ref()) else { return Ok(None) };
    let shape = |input: &Value| builder.ty(*input).shape.as_deref();
    let has_rows =
        |input: &Value| shape(input).is_none_or(|own| own.len() == dims.len() && own.first() != Some(&Dim::Known(1)));
    if node.op == Op::Broadcast && builder.node(node.inputs[1]).op == Op::Shape && shape(&node.inputs[0]) == Some(&[]) {
        let like = with_other_rows(builder, builder.node(node.inputs[1]).inputs[0], steps, replace)?;
        return like.map(|like| builder.broadcast_like(node.inputs[0], like)).transpose();
    }
    if node.op == Op::Reshape && shape(&node.inputs[0]).is_some_and(|own| own.get(1..) == dims.get(1..)) {
        return with_other_rows(builder, node.inputs[0], steps, replace);
    }
    let with_rows: Vec<usize> = match node.op.facts().axes {
        Axes::Elementwise => (0..node.inputs.len()).filter(|&operand| has_rows(&node.inputs[operand])).collect(),
        Axes::OfIndices if node.op != Op::TableLookup || looks_up_rows(builder, &node) => vec![1],
        Axes::Leading(1..) => vec![0],
        Axes::OfIndices | Axes::Leading(0) | Axes::Other => return Ok(None),
    };
    let mut operands = node.inputs.to_vec();
    for &operand in &with_rows {
        let Some(other) = with_other_rows(builder, operands[operand], steps, replace)? else { return Ok(None) };
        operands[operand] = other;
    }
    if with_rows.is_empty() { Ok(None) } else { builder.emit(node.op, &operands).map(Some) }
}

/// Whether the keys' first axis is no part of a key, and one default serves all of them.
fn looks_up_rows(builder: &Builder, lookup: &Node) -> bool {
    let Kind::Table(spec) = &builder.ty(lookup.inputs[0]).kind else { return false };
    let rank = |operand: usize| builder.ty(lookup.inputs[operand]).rank();
    rank(1) > Some(spec.key_shape.len()) && rank(2).is_some_and(|rank| rank <= spec.value_shape.len())
}

/// `x + table[:length]`, where `x` has that length: the slice is not cut short, and so is a gather of every position.
fn with_positions(builder: &mut Builder, site: &Site<'_>) -> Result<Option<Value>> {
    for side in 0..2 {
        let (sliced, other) = (site.inputs[side], site.inputs[1 - side]);
        let inner = operands(builder, sliced, &Op::Unsqueeze(0)).map_or(sliced, |[inner]| inner);
        let Some([table, start, end]) = operands(builder, inner, &Op::Slice { axis: 0, step: 1 }) else { continue };
        let aligned = builder
            .ty(inner)
            .rank()
            .zip(builder.ty(other).shape.as_ref())
            .and_then(|(rank, dims)| dims.iter().nth_back(rank - 1));
        let length = builder.ty(end).contents.as_ref().and_then(|contents| contents.first());
        let is_long = builder.as_constant(table).is_some_and(|table| table.shape()[0] > 1);
        if is_long
            && builder.ints(start) == Some(vec![0])
            && length.is_some_and(|length| length.known().is_none())
            && aligned == length
        {
            let rows = builder.iota(end).and_then(|positions| builder.gather(table, positions, 0))?;
            let mut operands = [other; 2];
            operands[side] = if inner == sliced { rows } else { builder.unsqueeze(rows, 0)? };
            return builder.emit(site.node.op.clone(), &operands).map(Some);
        }
    }
    Ok(None)
}

/// An indicator column pads its ids with -1 to the batch's longest row, and then counts them.
fn indicator(builder: &mut Builder, reduce: Reduce, one_hot: Value) -> Result<Option<Value>> {
    let one_hot = builder.node(one_hot).clone();
    let Op::OneHot(dtype) = one_hot.op else { return Ok(None) };
    let mut casts = Vec::new();
    let mut dense = builder.node(one_hot.inputs[0]);
    while let Op::Cast(to) = dense.op {
        casts.push(to);
        dense = builder.node(dense.inputs[0]);
    }
    // Without validation an index may be repeated, and then only its last id counts.
    let (Op::SparseToDense { validate: true }, &[indices, shape, mut ids, mut filler]) = (&dense.op, &dense.inputs[..])
    else {
        return Ok(None);
    };
    if dense.types[0].rank() != Some(2) || !dtype.is_number() {
        return Ok(None);
    }
    // A cast may wrap an id around, or make an id of the filler.
    for &to in casts.iter().rev() {
        ids = builder.cast(ids, to)?;
        filler = builder.cast(filler, to)?;
    }
    if builder.number(filler).is_none_or(|id| id >= 0.0) {
        return Ok(None);
    }
    let first = builder.int(0);
    let count = builder.element(shape, 0)?;
    let rows = builder.gather(indices, first, 1)?;
    let each = builder.emit(one_hot.op, &[ids, one_hot.inputs[1]])?;
    let counts = builder.emit(Op::Segment(Reduce::Sum), &[each, rows, count])?;
    if reduce == Reduce::Sum { Ok(counts) } else { builder.with_number(Binary::Min, counts, 1) }.map(Some)
}

/// Ragged and sparse rows are counted in one histogram, in which each row has its own stretch of bins:
/// `bincount(id < 0 ? id : id < size ? row * size + id : total, total)`, where `total` is `rows * size`.
fn count_by_row(builder: &mut Builder, x: &[Value], dtype: DType, binary: bool) -> Result<Option<Value>> {
    let found = || {
        let [bins] = operands(builder, x[0], &Op::Unsqueeze(0))?;
        let [is_negative, if_negative, otherwise] = operands(builder, bins, &Op::Select)?;
        let [is_inside, moved, past] = operands(builder, otherwise, &Op::Select)?;
        let [start, ids] = pattern::binary(builder, moved, Binary::Add)?;
        let [rows, size] = pattern::binary(builder, start, Binary::Mul)?;
        let [count, width] = pattern::binary(builder, x[1], Binary::Mul)?;
        let is_guarded = operands(builder, is_inside, &Op::Compare(Compare::Less))? == [ids, size] && past == x[1];
        let [tested, zero] = operands(builder, is_negative, &Op::Compare(Compare::Less))?;
        let keeps_negatives = tested == ids && if_negative == ids && builder.number(zero) == Some(0.0);
        let ranks = [ids, rows, size].map(|value| builder.ty(value).rank());
        (is_guarded && keeps_negatives && width == size && ranks == [1, 1, 0].map(Some))
            .then_some((ids, size, rows, count))
    };
    let Some((ids, size, rows, count)) = found() else { return Ok(None) };
    let mut entries = vec![builder.unsqueeze(ids, 1)?, size];
    if let Some(&weights) = x.get(2).filter(|_| !binary) {
        entries.push(builder.reshape_to(weights, &[-1, 1])?);
    }
    let marks = builder.emit(Op::Bincount { dtype, binary }, &entries)?;
    let mut counts = builder.emit(Op::Segment(Reduce::Sum), &[marks, rows, count])?;
    if binary {
        counts = builder.with_number(Binary::Min, counts, 1)?;
    }
    builder.reshape_to(counts, &[1, -1]).map(Some)
}

/// A cross of dense columns has as many values for each example, though it is spelt as a sparse tensor.
fn dense_cross(builder: &mut Builder, operands: &[Value]) -> Result<Option<Value>> {
    let (values, cross) = (operands[2], builder.node(operands[2]));
    let first_operand = |value: Value| builder.node(value).inputs.first().copied();
    let rows = first_operand(operands[0]).and_then(first_operand).map(|rows| builder.node(rows));
    let is_own_shape =
        builder.ty(operands[1]).contents.as_ref().is_some_and(|sizes| sizes.len() == 2 && sizes[1].known().is_none());
    let are_own_rows = rows.is_some_and(|rows| rows.op == Op::SegmentIds && rows.inputs[0] == values.sibling(1));
    let is_unchanged = operands[..2].iter().all(|&part| builder.node(part).origin.name == cross.origin.name);
    if !(matches!(cross.op, Op::Cross(_)) && is_own_shape && are_own_rows && is_unchanged) {
        return Ok(None);
    }
    let width = |splits: &Value| match builder.node(*splits) {
        node if node.op == Op::Binary(Binary::Mul) && is_iota(builder, node.inputs[0]) => {
            builder.number(node.inputs[1])
        }
        _ => is_iota(builder, *splits).then_some(1.0),
    };
    let Some(width) = cross.inputs.iter().skip(1).step_by(2).map(width).product::<Option<f64>>() else {
        return Ok(None);
    };
    let sizes = [builder.element(operands[1], 0)?, builder.int(width as i64)];
    builder.reshape_from(values, &sizes).map(Some)
}

/// Whether a sparse reshape is from a matrix to a matrix that shares one size, and therefore both.
fn keeps_matrix(builder: &Builder, operands: &[Value]) -> bool {
    match [1, 2].map(|operand| builder.ty(operands[operand]).contents.as_deref()) {
        [Some(from @ [_, _]), Some(to @ [_, _])] => from[0] == to[0] || from[1] == to[1],
        _ => false,
    }
}
