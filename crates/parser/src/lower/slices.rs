//! Ops that take contiguous or strided parts of a tensor.

use itertools::Itertools;
use tfport_ir::op::{Binary, Reduce};
use tfport_ir::{Builder, Diagnostic, Op, Result, Value, bail, ensure};
use tfport_tensor::DType;

use super::arrays::{ranked_by, rearrange, vector_input};
use super::checks::{require_at_most, require_below, require_equal, require_not_negative};
use super::{Lowering, Ops, Outputs, axis, dynamic_axes};

pub(super) const OPS: Ops = &[
    ("Slice", slice),
    ("StridedSlice", |cx| rearrange(cx, strided)),
    ("TensorStridedSliceUpdate", strided_update),
    ("Split", split),
    ("SplitV", split_by_sizes),
    ("Unpack", unpack),
    ("ReverseV2", reverse),
    ("ReverseSequence", reverse_sequence),
    ("Roll", roll),
];

/// More results than this are a damaged attribute.
const MAX_PARTS: usize = 1 << 20;

fn slice(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (starts, lengths) = (vector_input(cx, 1)?, vector_input(cx, 2)?);
    rearrange(cx, |cx, x| {
        let mut x = ranked_by(cx, x, starts)?;
        for axis in 0..cx.rank(x)? {
            let (start, length, size) = (cx.element(starts, axis)?, cx.element(lengths, axis)?, cx.size(x, axis)?);
            let (rest, zero, open, sum) = (cx.int(-1), cx.int(0), cx.int(i64::MAX), cx.add(start, length)?);
            let to_the_end = cx.equal(length, rest)?;
            let (end, last) = match cx.ints(to_the_end).as_deref() {
                Some([1]) => (open, size),
                Some(_) => (sum, sum),
                None => cx.select(to_the_end, size, sum).map(|end| (end, end))?,
            };
            // Unlike a strided slice, this one fails where it would leave the tensor.
            for (low, high) in [(zero, start), (start, last), (last, size)] {
                let inside = cx.less_equal(low, high)?;
                ensure!(cx.ints(inside) != Some(vec![0]), "the slice leaves axis {axis} of {}", cx.ty(x));
                cx.assert(inside, "the slice leaves the tensor")?;
            }
            x = cx.slice(x, axis, start, end)?;
        }
        Ok(x)
    })
}

/// Applies the node's slice, given by its operands 1 to 3 and its masks, to `x`.
fn strided(cx: &mut Lowering<'_>, mut x: Value) -> Result<Value> {
    let bounds = [vector_input(cx, 1)?, vector_input(cx, 2)?, vector_input(cx, 3)?];
    let Some(count) = bounds.iter().find_map(|&bound| cx.ty(bound).count()).filter(|&count| count < 64) else {
        return Err(Diagnostic::needing_sizes("the number of sliced axes"));
    };
    let mask = |name| cx.attr_or(name, 0i64).map(|bits| move |entry: usize| bits >> entry & 1 == 1);
    let (open_start, open_end, shrinks) = (mask("begin_mask")?, mask("end_mask")?, mask("shrink_axis_mask")?);
    let (is_ellipsis, is_new) = (mask("ellipsis_mask")?, mask("new_axis_mask")?);
    ensure!((0..count).filter(|&entry| is_ellipsis(entry)).count() <= 1, "a slice can have only one ellipsis");
    let consumed = (0..count).filter(|&entry| !is_ellipsis(entry) && !is_new(entry)).count();
    let Some(skipped) = cx.rank(x)?.checked_sub(consumed) else {
        bail!("{} has no {consumed} axes to slice", cx.ty(x))
    };
    let mut axis = 0;
    for entry in 0..count {
        let [start, end, step] = bounds.map(|bound| cx.element(bound, entry));
        if is_ellipsis(entry) {
            axis += skipped;
        } else if is_new(entry) {
            x = cx.unsqueeze(x, axis)?;
            axis += 1;
        } else if shrinks(entry) {
            let size = cx.size(x, axis)?;
            let index = from_the_end(cx, start?, size)?;
            // A gather would let this pass if there is nothing to take. An assertion in a loop would keep it from being fused.
            if cx.depth() == 0 && cx.rank(x)? > 1 {
                require_below(cx, index, size, "the index is outside the axis")?;
            }
            x = cx.gather(x, index, axis)?;
        } else {
            let (start, end) = (Some(start?).filter(|_| !open_start(entry)), Some(end?).filter(|_| !open_end(entry)));
            x = stepped(cx, x, axis, start, end, step?)?;
            axis += 1;
        }
    }
    Ok(x)
}

/// `position`, counted from `size` if it is negative.
fn from_the_end(b: &mut Builder, position: Value, size: Value) -> Result<Value> {
    let zero = b.int(0);
    let (negative, wrapped) = (b.less(position, zero)?, b.add(position, size)?);
    match b.known_branch(negative, 2) {
        Some(taken) => Ok([position, wrapped][taken]),
        None => b.select(negative, wrapped, position),
    }
}

fn stepped(
    b: &mut Builder,
    x: Value,
    axis: usize,
    start: Option<Value>,
    end: Option<Value>,
    step: Value,
) -> Result<Value> {
    let slice = |b: &mut Builder, step: i64| {
        let (first, last) = if step > 0 { (0, i64::MAX) } else { (-1, i64::MIN) };
        let operands = [x, start.unwrap_or_else(|| b.int(first)), end.unwrap_or_else(|| b.int(last))];
        b.emit(Op::Slice { axis, step }, &operands)
    };
    if let Some(&[step]) = b.ints(step).as_deref() {
        return slice(b, step);
    }
    // A step that only a run knows: take every element in its direction, then thin them out.
    let zero = b.int(0);
    let forwards = b.less(zero, step)?;
    let all = b.case(forwards, 2, &mut |b, forwards| Ok(vec![slice(b, [-1, 1][forwards])?]))?[0];
    let bounds = [zero, b.size(all, axis)?, b.unary(tfport_ir::op::Unary::Abs, step)?];
    let kept = b.emit(Op::Range, &bounds)?;
    b.gather(all, kept, axis)
}

/// Slices the elements' flat positions, and scatters the new values there.
fn strided_update(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (x, values) = (cx.input(0)?, cx.input(4)?);
    let (shape, count) = (cx.shape(x)?, cx.count(x)?);
    let positions = cx.iota(count).and_then(|flat| cx.reshape(flat, shape))?;
    let positions = strided(cx, positions)?;
    let values = cx.broadcast_like(values, positions)?;
    let operands = [cx.flatten(x)?, cx.reshape_to(positions, &[-1, 1])?, cx.flatten(values)?];
    let updated = cx.emit(Op::ScatterNd(None), &operands)?;
    Ok(cx.reshape(updated, shape)?.into())
}

fn part_count(cx: &Lowering<'_>, attribute: &str) -> Result<usize> {
    let count = cx.attr(attribute)?;
    ensure!(count <= MAX_PARTS, "`{attribute}` cannot be {count}");
    Ok(count)
}

/// Consecutive parts of these sizes, which must use up the axis.
fn parts(b: &mut Builder, x: Value, axis: usize, sizes: &[Value]) -> Result<Vec<Value>> {
    let mut start = b.int(0);
    let parts = sizes.iter().map(|&size| {
        require_not_negative(b, size, "the size of a part is negative")?;
        let end = b.add(start, size)?;
        b.slice(x, axis, std::mem::replace(&mut start, end), end)
    });
    let parts = parts.try_collect()?;
    let used_up = b.size(x, axis).and_then(|size| b.equal(start, size))?;
    ensure!(b.ints(used_up) != Some(vec![0]), "axis {axis} of {} cannot be split that way", b.ty(x));
    b.assert(used_up, "the parts do not add up to the axis")?;
    Ok(parts)
}

fn split(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([named, x], count) = (cx.inputs()?, part_count(cx, "num_split")?);
    ensure!(count > 0, "a tensor cannot be split into no parts");
    cx.on_axis(named, cx.rank(x)?, &mut |b, axis| {
        let size = b.size(x, axis).and_then(|size| b.with_number(Binary::FloorDiv, size, count as f64))?;
        parts(b, x, axis, &vec![size; count])
    })
}

fn split_by_sizes(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([x, _, named], count) = (cx.inputs()?, part_count(cx, "num_split")?);
    let stated = vector_input(cx, 1)?;
    let counts = [cx.size(stated, 0)?, cx.int(count as i64)];
    require_equal(cx, counts[0], counts[1], "there must be one size for each part")?;
    let gap = cx.int(-1);
    let gaps = cx.equal(stated, gap).and_then(|is_gap| cx.cast(is_gap, DType::I64))?;
    let bounds = [cx.reduce(Reduce::Sum, gaps, &[0], false)?, cx.int(1)];
    require_at_most(cx, bounds[0], bounds[1], "only one size can be -1")?;
    cx.on_axis(named, cx.rank(x)?, &mut |b, axis| {
        // A -1 stands for the rest; it is in the sum too.
        let (size, sum) = (b.size(x, axis)?, b.reduce(Reduce::Sum, stated, &[0], false)?);
        let rest = b.sub(size, sum).and_then(|rest| b.add(rest, gap))?;
        let sizes = (0..count).map(|index| {
            let size = b.element(stated, index)?;
            let is_gap = b.equal(size, gap)?;
            b.known_branch(is_gap, 2).map_or_else(|| b.select(is_gap, rest, size), |taken| Ok([size, rest][taken]))
        });
        let sizes: Vec<_> = sizes.try_collect()?;
        parts(b, x, axis, &sizes)
    })
}

fn unpack(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([x], count) = (cx.inputs()?, part_count(cx, "num")?);
    let axis = axis(cx.attr_or("axis", 0)?, cx.rank(x)?)?;
    let (size, expected) = (cx.size(x, axis)?, cx.int(count as i64));
    let fits = cx.equal(size, expected)?;
    ensure!(cx.ints(fits) != Some(vec![0]), "axis {axis} of {} does not have {count} elements", cx.ty(x));
    cx.assert(fits, &format!("the axis does not have {count} elements"))?;
    let parts = (0..count as i64).map(|index| {
        let index = cx.int(index);
        cx.gather(x, index, axis)
    });
    parts.collect()
}

fn reverse(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let named = vector_input(cx, 1)?;
    rearrange(cx, |cx, x| {
        let rank = cx.rank(x)?;
        let (axes, depth) = (dynamic_axes(cx, named, rank)?, cx.int(rank as i64));
        let each = cx.emit(Op::OneHot(DType::Bool), &[axes, depth])?;
        let reversed = cx.reduce(Reduce::Max, each, &[0], false)?;
        (0..rank).try_fold(x, |x, axis| {
            let selector = cx.element(reversed, axis)?;
            Ok(cx.case(selector, 2, &mut |b, taken| Ok(vec![if taken == 1 { b.reverse(x, axis)? } else { x }]))?[0])
        })
    })
}

fn reverse_sequence(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x, lengths] = cx.inputs()?;
    let rank = cx.rank(x)?;
    let (batch, time) = (axis(cx.attr_or("batch_dim", 0)?, rank)?, axis(cx.attr("seq_dim")?, rank)?);
    ensure!(batch != time, "the batch axis and the sequence axis must differ");
    let order = [batch, time].into_iter().chain((0..rank).filter(|&axis| axis != batch && axis != time)).collect_vec();
    let x = cx.transpose(x, &order)?;
    let steps = cx.size(x, 1).and_then(|size| cx.iota(size))?;
    let lengths = cx.to_i64(lengths).and_then(|lengths| cx.unsqueeze(lengths, 1))?;
    require_not_negative(cx, lengths, "a sequence length is negative")?;
    cx.size(x, 1).and_then(|most| require_at_most(cx, lengths, most, "a sequence length is past the axis"))?;
    let mirrored = cx.with_number(Binary::Sub, lengths, 1).and_then(|last| cx.sub(last, steps))?;
    let sources = cx.less(steps, lengths).and_then(|inside| cx.select(inside, mirrored, steps))?;
    let reversed = cx.emit(Op::Gather { axis: 1, batch_dims: 1 }, &[x, sources])?;
    let back = (0..rank).sorted_by_key(|&position| order[position]).collect_vec();
    Ok(cx.transpose(reversed, &back)?.into())
}

fn roll(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (shifts, named) = (vector_input(cx, 1)?, vector_input(cx, 2)?);
    rearrange(cx, |cx, x| {
        let rank = cx.rank(x)?;
        let (axes, depth) = (dynamic_axes(cx, named, rank)?, cx.int(rank as i64));
        let totals = cx.emit(Op::Segment(Reduce::Sum), &[shifts, axes, depth])?;
        (0..rank).try_fold(x, |x, axis| {
            let (shift, size) = (cx.element(totals, axis)?, cx.size(x, axis)?);
            if cx.number(shift) == Some(0.0) {
                return Ok(x);
            }
            let (positions, period) = (cx.iota(size)?, cx.with_number(Binary::Max, size, 1)?);
            let sources = cx.sub(positions, shift).and_then(|sources| cx.floor_mod(sources, period))?;
            cx.gather(x, sources, axis)
        })
    })
}
