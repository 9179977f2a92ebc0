//! Reductions over sliding windows, which is how JAX writes both pools and running totals.

use itertools::{Itertools, izip};
use tfport_ir::op::{Padding, Pool, Reduce, Unary, Window};
use tfport_ir::{Dim, Op, Result, Value, bail};
use tfport_stablehlo::Operation;

use super::array::{Array, UNIT};
use super::constants::{identity, is_identity};
use super::interpreter::{Interpreter, Item, Items, Rules, only_region};
use super::layout::{Margins, padded};
use super::reductions::Reducer;
use crate::lower::formula::formula;

pub(super) const RULES: Rules = &[("reduce_window", reduce_window)];

/// The lists that describe the windows, in the order in which the dynamic op takes them. The padding follows them.
const LISTS: [&str; 4] = ["window_dimensions", "window_strides", "base_dilations", "window_dilations"];
const NONE: Dim = Dim::Known(0);

/// How windows move over one axis.
struct Sweep {
    cells: Value,
    stride: usize,
    dilation: usize,
    margins: Margins,
}

impl Sweep {
    /// From the [`LISTS`], and the amounts before and after each axis.
    fn all(cx: &mut Interpreter<'_>, lists: &[Vec<Value>], padding: &[Value]) -> Result<Vec<Self>> {
        let mut sweeps = Vec::new();
        for (&cells, &stride, &spacing, &dilation, ends) in
            izip!(&lists[0], &lists[1], &lists[2], &lists[3], padding.chunks(2))
        {
            let between = cx.step(spacing)? as i64 - 1;
            let margins = Margins { before: ends[0], after: ends[1], between: cx.int(between) };
            sweeps.push(Self { cells, stride: cx.step(stride)?, dilation: cx.step(dilation)?, margins });
        }
        Ok(sweeps)
    }

    fn is_dense(&self, cx: &Interpreter<'_>) -> bool {
        self.dilation == 1 && cx.dim(self.margins.between) == NONE
    }

    fn ends(&self, cx: &Interpreter<'_>) -> [Dim; 2] {
        [cx.dim(self.margins.before), cx.dim(self.margins.after)]
    }

    /// Whether it leaves its axis as it is.
    fn is_idle(&self, cx: &Interpreter<'_>) -> bool {
        cx.dim(self.cells) == UNIT && self.stride == 1 && self.is_dense(cx) && self.ends(cx) == [NONE, NONE]
    }

    /// If each window reaches from one end of an axis of `size` to its own position: whether that is the far end.
    fn accumulates(&self, cx: &Interpreter<'_>, size: &Dim) -> Option<bool> {
        let ends = self.ends(cx);
        let is_reversed = ends == [NONE, size - &UNIT];
        let is_whole = cx.dim(self.cells) == *size && self.stride == 1 && self.is_dense(cx);
        (is_whole && (is_reversed || ends == [size - &UNIT, NONE])).then_some(is_reversed)
    }
}

fn reduce_window(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let operands = cx.all_arrays(op)?;
    let (reducer, inputs) = Reducer::with_inputs(cx, only_region(op)?, &operands)?;
    let rank = inputs[0].rank();
    let lists: Vec<_> = LISTS.into_iter().map(|name| cx.sizes_named(op, name, rank)).try_collect()?;
    let padding = cx.sizes_named(op, "padding", 2 * rank)?;
    let sweeps = Sweep::all(cx, &lists, &padding)?;
    sweep(cx, &reducer, &inputs, &sweeps)
}

pub(super) fn dynamic_reduce_window(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let operands = cx.all_arrays(op)?;
    let Some((operands, [lists @ .., padding])) = operands.split_last_chunk::<5>() else { bail!("it has no windows") };
    let region = cx.callee(op)?;
    let (reducer, inputs) = Reducer::with_inputs(cx, region, operands)?;
    let rank = inputs[0].rank();
    let lists: Vec<_> = lists.iter().map(|list| cx.sizes_in(list, rank)).try_collect()?;
    let padding = cx.sizes_in(padding, 2 * rank)?;
    let sweeps = Sweep::all(cx, &lists, &padding)?;
    sweep(cx, &reducer, &inputs, &sweeps)
}

fn sweep(cx: &mut Interpreter<'_>, reducer: &Reducer<'_>, inputs: &[Array], sweeps: &[Sweep]) -> Result<Items> {
    let dims = cx.dims_of(&inputs[0]);
    let values = cx.all_solid(inputs)?;
    let moving = sweeps.iter().positions(|sweep| !sweep.is_idle(cx)).collect_vec();
    let starts_plainly = match reducer.plain() {
        Some(reduce) => is_identity(cx, reduce, reducer.initial[0])?,
        // XLA requires that of every initial value. JAX lets others through only with the plain functions.
        None => true,
    };
    let results = if let [axis] = moving[..]
        && let Some(is_reversed) = sweeps[axis].accumulates(cx, &dims[axis])
        && starts_plainly
    {
        let totals = running(cx, reducer, values, axis, is_reversed)?;
        cx.all_whole(&totals)?
    } else if let Some(reduce) = reducer.plain().filter(|_| starts_plainly)
        && let Some(result) = pool(cx, reduce, values[0], sweeps)?
    {
        vec![cx.whole(result)?]
    } else {
        gathered(cx, reducer, &values, sweeps)?
    };
    Ok(results.into_iter().map(Item::Array).collect())
}

fn running(
    cx: &mut Interpreter<'_>,
    reducer: &Reducer<'_>,
    rows: Vec<Value>,
    axis: usize,
    reverse: bool,
) -> Result<Vec<Value>> {
    if let Some(reduce @ (Reduce::Sum | Reduce::Prod)) = reducer.plain() {
        return Ok(vec![cx.emit(Op::Cumulative { reduce, axis, exclusive: false, reverse }, &rows)?]);
    }
    let flipped = |cx: &mut Interpreter<'_>, rows: Vec<Value>| -> Result<Vec<Value>> {
        rows.into_iter().map(|row| if reverse { cx.reverse(row, axis) } else { Ok(row) }).collect()
    };
    let rows = flipped(cx, rows)?;
    let totals = reducer.running(cx, rows, axis)?;
    flipped(cx, totals)
}

/// A `Pool`, if the windows are those of one: over floats with a batch first, and channels last or second.
fn pool(cx: &mut Interpreter<'_>, reduce: Reduce, x: Value, sweeps: &[Sweep]) -> Result<Option<Value>> {
    let is_pool = matches!(reduce, Reduce::Max | Reduce::Sum) && cx.dtype(x).is_float();
    if !is_pool || !(3..=5).contains(&sweeps.len()) || !sweeps[0].is_idle(cx) {
        return Ok(None);
    }
    let last = sweeps.len() - 1;
    let Some(channels) = [last, 1].into_iter().find(|&axis| sweeps[axis].is_idle(cx)) else { return Ok(None) };
    let mut sizes = Vec::new();
    let mut strides = Vec::new();
    let mut pads = Vec::new();
    for sweep in (1..=last).filter(|&axis| axis != channels).map(|axis| &sweeps[axis]) {
        let [Some(before), Some(after)] = sweep.ends(cx).map(|end| end.size()) else { return Ok(None) };
        // No window of a pool lies in the padding alone.
        let cells = cx.dim(sweep.cells).size().filter(|&cells| cells > before.max(after) && sweep.is_dense(cx));
        let Some(cells) = cells else { return Ok(None) };
        sizes.push(cells);
        strides.push(sweep.stride);
        pads.push([before, after]);
    }
    let mut x = x;
    if reduce == Reduce::Sum {
        // With zeros for padding, every average is over as many cells.
        let zero = cx.scalar_like(x, 0)?;
        x = padded(cx, x, zero, &sweeps.iter().map(|sweep| sweep.margins).collect_vec())?;
        pads.fill([0, 0]);
    }
    let count: f64 = sizes.iter().map(|&cells| cells as f64).product();
    let window = Window { dilations: vec![1; sizes.len()], strides, padding: Padding::Explicit(pads) };
    let pool = if reduce == Reduce::Max { Pool::Max } else { Pool::Average };
    let x = cx.move_axis(x, channels, last)?;
    let op = Op::Pool { pool, sizes, window };
    let is_bounded = matches!(cx.node(x).op, Op::Unary(Unary::Relu | Unary::Relu6 | Unary::Sigmoid | Unary::Tanh));
    let [result] = formula(cx, [x], |[x]| {
        let pooled = x.op(op.clone(), &[]);
        [match pool {
            Pool::Average => pooled * count,
            Pool::Max if is_bounded => pooled,
            // The primitive gives the lowest finite number for a window that has only minus infinity.
            Pool::Max => {
                let has_more = x.number(!x.equals(f64::NEG_INFINITY)).op(op, &[]);
                pooled.unless(has_more.equals(0), f64::NEG_INFINITY)
            }
        }]
    })?;
    cx.move_axis(result, last, channels).map(Some)
}

/// Gives the cells of the windows axes of their own, and reduces those.
fn gathered(cx: &mut Interpreter<'_>, reducer: &Reducer<'_>, inputs: &[Value], sweeps: &[Sweep]) -> Result<Vec<Array>> {
    let margins = sweeps.iter().map(|sweep| sweep.margins).collect_vec();
    let moving = sweeps.iter().positions(|sweep| !sweep.is_idle(cx)).collect_vec();
    let mut windows = Vec::new();
    for (&input, &initial) in inputs.iter().zip(&reducer.initial) {
        let dtype = cx.dtype(input);
        let filler = reducer.plain().map_or(Ok(initial), |reduce| identity(cx, reduce, dtype))?;
        let mut x = padded(cx, input, filler, &margins)?;
        for &axis in moving.iter().rev() {
            let Sweep { cells, stride, dilation, .. } = sweeps[axis];
            [x] = formula(cx, [x, cells], |[x, cells]| {
                let reach = (cells - 1) * dilation + 1;
                let count = (x.size(axis) - reach + stride).max(0) / stride;
                [x.gather((count.iota() * stride).trailing(1) + cells.iota() * dilation, axis)]
            })?;
        }
        windows.push(cx.whole(x)?);
    }
    let cell_axes = moving.iter().enumerate().map(|(earlier, axis)| axis + earlier + 1).collect_vec();
    reducer.over(cx, &windows, &cell_axes)
}
