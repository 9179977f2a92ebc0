//! Reading and writing one block of a tensor.

use itertools::{Itertools, izip};
use tfport_ir::{Dim, Op, Result, Value, bail, ensure};
use tfport_stablehlo::Operation;
use tfport_tensor::Tensor;

use super::array::{Array, UNIT};
use super::idioms;
use super::interpreter::{Interpreter, Item, Items, Rules};
use super::sizes::is_data;
use crate::lower::formula::formula;

pub(super) const RULES: Rules =
    &[("slice real_dynamic_slice", slice), ("dynamic_slice", dynamic_slice), ("dynamic_update_slice", update_slice)];

fn slice(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let operands = cx.all_arrays(op)?;
    let [x, computed @ ..] = &operands[..] else { bail!("it has no operand") };
    let bounds: Vec<Vec<Value>> = match computed {
        [] => {
            let names = ["start_indices", "limit_indices", "strides"];
            names.into_iter().map(|name| cx.sizes_named(op, name, x.rank())).try_collect()?
        }
        _ => computed.iter().map(|vector| cx.scalars_in(vector, x.rank())).try_collect()?,
    };
    let [starts, limits, strides] = &bounds[..] else { bail!("it has {} operands", operands.len()) };
    let sizes = cx.sizes_of(x)?;
    let mut x = x.clone();
    for (axis, (&start, &limit, &stride)) in izip!(starts, limits, strides).enumerate() {
        let span = cx.sub(limit, start)?;
        let length = cx.as_size(span)?;
        let start = if is_data(&cx.dim(start)) { cx.fitted(start, length, sizes[axis])? } else { start };
        x = window(cx, &x, axis, start, length)?;
        let step = cx.step(stride)? as i64;
        if step > 1 {
            let operands = [cx.solid(&x)?, cx.int(0), cx.int(i64::MAX)];
            let thinned = cx.emit(Op::Slice { axis, step }, &operands)?;
            x = cx.whole(thinned)?;
        }
    }
    Ok(x.one())
}

/// `length` cells of an axis, which must all exist.
pub(super) fn window(cx: &mut Interpreter<'_>, x: &Array, axis: usize, start: Value, length: Value) -> Result<Array> {
    let size = cx.dims_of(x).swap_remove(axis);
    let wanted = cx.dim(length);
    let mut result = x.clone();
    if wanted == size {
        return Ok(result);
    }
    if x.stretched[axis].is_some() {
        result.stretched[axis] = Some(length).filter(|_| wanted != UNIT);
        return Ok(result);
    }
    // A slice clamps its bounds, so its size is known only if they all are. That of a gather always is.
    let is_fixed = size.known().is_some() && cx.dim(start).known().is_some();
    [result.value] = formula(cx, [x.value, start, length], |[x, start, length]| {
        [match wanted.known() {
            Some(1) if !is_fixed => x.gather(start, axis).unsqueeze(axis),
            Some(_) if !is_fixed => x.gather(length.iota() + start, axis),
            _ => x.slice(axis, start, length + start),
        }]
    })?;
    Ok(result)
}

/// Where a block of these lengths starts in `x`, once it is moved to fit.
fn fitted_starts(cx: &mut Interpreter<'_>, x: &Array, starts: &[Array], lengths: &[Value]) -> Result<Vec<Value>> {
    ensure!(starts.len() == x.rank() && lengths.len() == x.rank(), "the block does not have the tensor's axes");
    ensure!(starts.iter().all(|start| start.rank() == 0), "a start is no scalar");
    let sizes = cx.sizes_of(x)?;
    izip!(starts, lengths, sizes).map(|(start, &length, size)| cx.fitted(start.value, length, size)).collect()
}

fn dynamic_slice(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let operands = cx.all_arrays(op)?;
    let [x, starts @ ..] = &operands[..] else { bail!("it has no operand") };
    let lengths = cx.sizes_named(op, "slice_sizes", x.rank())?;
    let starts = fitted_starts(cx, x, starts, &lengths)?;
    let cut = |x: Array, axis: usize| window(cx, &x, axis, starts[axis], lengths[axis]);
    Ok((0..x.rank()).try_fold(x.clone(), cut)?.one())
}

fn update_slice(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let operands = cx.items(&op.operands);
    let [target, update, starts @ ..] = &operands[..] else { bail!("it has no update") };
    let update = update.array()?;
    let starts: Vec<Array> = starts.iter().map(|start| start.array().cloned()).try_collect()?;
    if let (Item::Rows(rows), Some(position)) = (target, starts.first()) {
        return Ok(vec![Item::Rows(rows.with_row(cx, position.value, update)?)]);
    }
    let x = target.array()?;
    let lengths = cx.sizes_of(update)?;
    let starts = fitted_starts(cx, x, &starts, &lengths)?;
    let Placed { cells, is_inside } = placed(cx, x, update, &starts)?;
    Ok(cx.across(&[is_inside, cells, x.clone()], |cx, operands| idioms::select(cx, operands))?.one())
}

/// A block at its place in a larger tensor. Both parts broadcast to that.
pub(super) struct Placed {
    /// Outside the block, these mean nothing.
    pub cells: Array,
    pub is_inside: Array,
}

/// The block has the axes of `x`, and fits into it at `starts`.
pub(super) fn placed(cx: &mut Interpreter<'_>, x: &Array, block: &Array, starts: &[Value]) -> Result<Placed> {
    let sizes = cx.sizes_of(x)?;
    let lengths = cx.sizes_of(block)?;
    let mut cells = block.clone();
    let mut is_inside = cx.constant(Tensor::scalar(true));
    for (axis, (&size, &length, &start)) in izip!(&sizes, &lengths, starts).enumerate() {
        if cx.dim(size) == cx.dim(length) {
            continue;
        }
        let own = cx.dims(cells.value)?.swap_remove(axis);
        let may_be_empty = matches!(own, Dim::Symbolic(_) | Dim::Known(0));
        let operands = [cells.value, is_inside, size, length, start];
        [cells.value, is_inside] = formula(cx, operands, |[cells, is_inside, size, length, start]| {
            let offsets = size.iota() - start;
            let is_covered = (!offsets.less(0) & offsets.less(length)).trailing(x.rank() - 1 - axis);
            let moved = if own == UNIT {
                cells
            } else if may_be_empty {
                cells.pad(axis, size.int(0), size.int(1), cells.zero()).gather(offsets.min(length).max(0), axis)
            } else {
                cells.gather(offsets.min(length - 1).max(0), axis)
            };
            [moved, is_inside & is_covered]
        })?;
        cells.stretched[axis] = None;
    }
    Ok(Placed { cells, is_inside: cx.whole(is_inside)? })
}
