//! Reductions and running totals, with any function.

use itertools::Itertools;
use tfport_ir::op::{Binary, Reduce, Unary};
use tfport_ir::{Result, Value, ensure};
use tfport_stablehlo::{Operation, Region};
use tfport_tensor::DType;

use super::array::{Array, UNIT, apart, others};
use super::combiners::{arg_reduction, combine, reduction};
use super::constants::is_identity;
use super::interpreter::{Interpreter, Item, Items, Rules, only_region};
use crate::lower::formula::formula;

pub(super) const RULES: Rules = &[("reduce", reduce)];

fn reduce(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let operands = cx.all_arrays(op)?;
    let (reducer, inputs) = Reducer::with_inputs(cx, only_region(op)?, &operands)?;
    let axes = op.axes("dimensions", inputs[0].rank())?;
    Ok(reducer.over(cx, &inputs, &axes)?.into_iter().map(Item::Array).collect())
}

/// A function that combines two elements of each of several tensors.
pub(super) struct Reducer<'a> {
    pub region: &'a Region,
    /// The scalar that each tensor starts from.
    pub initial: Vec<Value>,
}

impl<'a> Reducer<'a> {
    /// `operands` are one or more tensors of one rank, and then their initial values, whose types they are given.
    pub fn with_inputs(cx: &mut Interpreter<'_>, region: &'a Region, operands: &[Array]) -> Result<(Self, Vec<Array>)> {
        let (inputs, initial) = operands.split_at(operands.len() / 2);
        let are_scalars = initial.len() == inputs.len() && initial.iter().all(|scalar| scalar.rank() == 0);
        ensure!(!inputs.is_empty() && are_scalars, "each tensor needs a scalar to start from");
        ensure!(inputs.iter().map(Array::rank).all_equal(), "the tensors have different ranks");
        let initial = initial.iter().map(|scalar| scalar.value).collect_vec();
        let mut inputs = inputs.to_vec();
        for (input, &scalar) in inputs.iter_mut().zip(&initial) {
            let dtype = cx.dtype(scalar);
            input.value = cx.cast(input.value, dtype)?;
        }
        Ok((Self { region, initial }, inputs))
    }

    /// The primitive that it is, if any.
    pub fn plain(&self) -> Option<Reduce> {
        reduction(self.region).filter(|_| self.initial.len() == 1)
    }

    pub fn over(&self, cx: &mut Interpreter<'_>, inputs: &[Array], axes: &[usize]) -> Result<Vec<Array>> {
        if let Some(reduce) = self.plain() {
            return Ok(vec![self.plainly(cx, reduce, &inputs[0], axes)?]);
        }
        if let ([x, positions], &[axis]) = (inputs, axes)
            && let Some(reduce) = arg_reduction(self.region)
            && cx.counting_axis(positions.value) == Some(axis)
            && is_identity(cx, reduce, self.initial[0])?
            && cx.number(self.initial[1]) == Some(0.0)
        {
            let dtype = cx.dtype(positions.value);
            return with_position(cx, reduce, x, axis, dtype);
        }
        self.generally(cx, inputs, axes)
    }

    fn plainly(&self, cx: &mut Interpreter<'_>, reduce: Reduce, x: &Array, axes: &[usize]) -> Result<Array> {
        let dims = cx.dims_of(x);
        let mut result = if axes.iter().all(|&axis| dims[axis] == UNIT) {
            axes.iter().sorted().rev().try_fold(x.clone(), |x, &axis| cx.squeezed(&x, axis))?
        } else {
            let solid = cx.solid(x)?;
            let reduced = cx.reduce(reduce, solid, axes, false)?;
            cx.whole(reduced)?
        };
        if !is_identity(cx, reduce, self.initial[0])? {
            result.value = combine(cx, reduce, result.value, self.initial[0])?;
        }
        Ok(result)
    }

    /// The last of the running totals.
    fn generally(&self, cx: &mut Interpreter<'_>, inputs: &[Array], axes: &[usize]) -> Result<Vec<Array>> {
        let kept = others(inputs[0].rank(), &[axes]);
        let last = kept.len();
        let groups = [apart(&kept), vec![axes.to_vec()]].concat();
        let mut rows = Vec::new();
        for (input, &initial) in inputs.iter().zip(&self.initial) {
            let row = cx.grouped(input, &groups)?;
            // This gives an empty row a total too.
            rows.extend(formula(cx, [row, initial], |[row, initial]| {
                [row.pad(last, row.int(1), row.int(0), initial)]
            })?);
        }
        let mut totals = Vec::new();
        for running in self.running(cx, rows, last)? {
            totals.extend(formula(cx, [running], |[running]| [running.gather(running.size(last) - 1, last)])?);
        }
        cx.all_whole(&totals)
    }

    /// The totals up to each position of an axis. Each round doubles the span that an element covers.
    pub fn running(&self, cx: &mut Interpreter<'_>, rows: Vec<Value>, axis: usize) -> Result<Vec<Value>> {
        let length = cx.size(rows[0], axis)?;
        if let Some(length) = cx.dim(length).known() {
            let mut spans = (0..63).map(|round| 1 << round).take_while(|&span| span < length);
            return spans.try_fold(rows, |rows, span| {
                let span = cx.int(span);
                self.doubled(cx, &rows, axis, span)
            });
        }
        let initial = [vec![cx.int(1)], rows].concat();
        let mut results = cx.repeat(&initial, &mut |cx, carried| cx.less(carried[0], length), &mut |cx, carried| {
            let next_span = cx.with_number(Binary::Mul, carried[0], 2)?;
            Ok([vec![next_span], self.doubled(cx, &carried[1..], axis, carried[0])?].concat())
        })?;
        Ok(results.split_off(1))
    }

    /// Combines each element with the one `span` before it, if there is one.
    fn doubled(&self, cx: &mut Interpreter<'_>, rows: &[Value], axis: usize, span: Value) -> Result<Vec<Value>> {
        let [sources, has_source] = formula(cx, [rows[0], span], |[row, span]| {
            let sources = row.size(axis).iota() - span;
            [sources.max(0), (!sources.less(0)).trailing(row.rank().saturating_sub(axis + 1))]
        })?;
        let earlier: Vec<_> = rows.iter().map(|&row| cx.gather(row, sources, axis)).try_collect()?;
        let arguments = cx.all_whole(&[&earlier, rows].concat())?;
        let combined = cx.map(self.region, &arguments)?;
        ensure!(combined.len() == rows.len(), "the function gives {} values, not {}", combined.len(), rows.len());
        combined.iter().zip(rows).map(|(new, &old)| cx.select(has_source, new.value, old)).collect()
    }
}

/// The extreme, and where it first is. NaN wins, which it does not in TensorFlow's `ArgMax`.
fn with_position(cx: &mut Interpreter<'_>, reduce: Reduce, x: &Array, axis: usize, dtype: DType) -> Result<Vec<Array>> {
    let x = cx.solid(x)?;
    let results = formula(cx, [x], |[x]| {
        let is_extreme = x.equals(x.reduce(reduce, &[axis], true));
        let wins = if x.dtype().is_float() { is_extreme | x.apply(Unary::IsNan) } else { is_extreme };
        [x.reduce(reduce, &[axis], false), wins.cast(DType::I32).arg_max(axis).cast(dtype)]
    })?;
    cx.all_whole(&results)
}
