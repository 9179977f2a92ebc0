//! XLA's scatter, which updates a window of its operand for each vector of indices, and drops those that jut out.

use itertools::Itertools;
use tfport_ir::op::Reduce;
use tfport_ir::{Dim, Op, Result, Value, bail, ensure};
use tfport_stablehlo::{Operation, Region};
use tfport_tensor::{DType, Tensor};

use super::array::{Array, UNIT, apart, others, picked};
use super::combiners::{combine, reduction, spelling};
use super::constants::identity;
use super::idioms;
use super::indices::{Indices, Names};
use super::interpreter::{Interpreter, Items, Rules, only_region, unsupported};
use super::slices::{Placed, placed};
use crate::lower::formula::formula;

pub(super) const RULES: Rules = &[("scatter", scatter)];

const NAMES: Names = Names {
    indexed: "scatter_dims_to_operand_dims",
    dropped: "inserted_window_dims",
    paired: ["input_batching_dims", "scatter_indices_batching_dims"],
};

/// The most pairs of an update and a place that are compared for each example.
const MOST_COMPARED: usize = 1 << 14;

struct Scatter {
    x: Array,
    indices: Indices,
    /// With the axes of the batch, and then all those of `x`.
    updates: Array,
    /// Of a window, on each axis of `x`.
    lengths: Vec<Value>,
    /// Whether each window lies inside `x`. It broadcasts to the batch.
    fits: Value,
}

fn scatter(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    if op.results.len() > 1 {
        return Err(unsupported("scattering into several tensors at once is"));
    }
    let scatter = Scatter::read(cx, op)?;
    let is_single = scatter.indices.sizes.iter().all(|&size| cx.dim(size) == UNIT);
    let result = if cx.dims_of(&scatter.updates).contains(&Dim::Known(0)) {
        scatter.x
    } else if is_single {
        scatter.one_window(cx, only_region(op)?)?
    } else {
        scatter.many_windows(cx, only_region(op)?)?
    };
    Ok(result.one())
}

impl Scatter {
    fn read(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Self> {
        let [x, given, updates] = cx.arrays(op)?;
        let indices = Indices::read(cx, op, &NAMES, &x, &given)?;
        let within_windows = op.axes("update_window_dims", updates.rank())?;
        let batch = others(updates.rank(), &[&within_windows]);
        let are_counted =
            batch.len() == indices.sizes.len() && within_windows.len() + indices.dropped.len() == x.rank();
        ensure!(are_counted && indices.dropped.iter().all_unique(), "the updates do not fit the indices");
        let mut updates = cx.transposed(&updates, &[&batch[..], &within_windows].concat())?;
        for axis in indices.dropped.iter().sorted() {
            updates = cx.unsqueezed(&updates, batch.len() + axis)?;
        }
        let lengths = cx.sizes_of(&updates)?.split_off(batch.len());
        let sizes = cx.sizes_of(&x)?;
        let mut fits = cx.constant(Tensor::scalar(true));
        for (axis, start) in indices.starts.iter().enumerate() {
            let Some(start) = start else { continue };
            let start = cx.as_index(start.value)?;
            [fits] = formula(cx, [fits, start, lengths[axis], sizes[axis]], |[fits, start, length, size]| {
                [fits & !start.less(0) & !(size - length).less(start)]
            })?;
        }
        Ok(Self { x, indices, updates, lengths, fits })
    }

    fn one_window(self, cx: &mut Interpreter<'_>, combiner: &Region) -> Result<Array> {
        let sizes = cx.sizes_of(&self.x)?;
        let mut starts = Vec::new();
        for (axis, &size) in sizes.iter().enumerate() {
            let Some(start) = self.indices.only_start(cx, axis)? else { bail!("the starts do not fit the indices") };
            starts.push(cx.fitted(start, self.lengths[axis], size)?);
        }
        let block = cx.reshaped(&self.updates, &self.lengths)?;
        let Placed { cells, is_inside } = placed(cx, &self.x, &block, &starts)?;
        let Some(combined) = cx.map(combiner, &[self.x.clone(), cells])?.pop() else { bail!("nothing is combined") };
        let fits = cx.reshape_to(self.fits, &[])?;
        let is_updated = cx.across(&[is_inside], |cx, [is_inside]| cx.and(is_inside, fits))?;
        cx.across(&[is_updated, combined, self.x], |cx, operands| idioms::select(cx, operands))
    }

    fn many_windows(mut self, cx: &mut Interpreter<'_>, combiner: &Region) -> Result<Array> {
        let reduce = match spelling(combiner).as_str() {
            "1" => None,
            "subtract(0,1)" => {
                [self.updates.value] = formula(cx, [self.updates.value], |[updates]| [-updates])?;
                Some(Reduce::Sum)
            }
            _ => Some(reduction(combiner).ok_or_else(|| unsupported("scattering with this function is"))?),
        };
        let sizes = cx.sizes_of(&self.x)?;
        let paired = &self.indices.paired_in_operand;
        let is_whole =
            |axis: &usize| self.indices.starts[*axis].is_none() && cx.dim(self.lengths[*axis]) == cx.dim(sizes[*axis]);
        let (whole, scattered): (Vec<_>, Vec<_>) = others(self.x.rank(), &[paired]).into_iter().partition(is_whole);
        let groups = [apart(paired), vec![scattered.clone()], apart(&whole)].concat();
        let rows = self.as_rows(cx, &groups, &scattered, &whole)?;
        let updated = if rows.are_few(cx)? { rows.by_comparing(cx, reduce)? } else { rows.by_index(cx, reduce)? };
        let updated = cx.whole(updated)?;
        let ungrouped = cx.reshaped(&updated, &picked(&sizes, &groups.concat()))?;
        cx.untransposed(&ungrouped, &groups.concat())
    }

    /// `groups` are the paired axes of `x`, its `scattered` ones as one, and those that each window covers `whole`.
    fn as_rows(
        &self,
        cx: &mut Interpreter<'_>,
        groups: &[Vec<usize>],
        scattered: &[usize],
        whole: &[usize],
    ) -> Result<RowUpdates> {
        let paired = &self.indices.paired_in_batch;
        let batch_rank = self.indices.sizes.len();
        let sizes = cx.sizes_of(&self.x)?;
        let count = cx.product(&picked(&sizes, scattered))?;
        let inside = self.indices.places(cx, scattered, &self.lengths, &sizes)?;
        let [places] = formula(cx, [inside.value, self.fits, count], |[places, fits, count]| {
            [count.unless(fits.trailing(inside.rank() - batch_rank), places.cast(DType::I64))]
        })?;
        let place_sizes = cx.sizes_of(&inside)?;
        let places = cx.stretch(places, &place_sizes)?;
        let places = cx.grouped(&places, &[apart(paired), vec![others(places.rank(), &[paired])]].concat())?;
        let row = whole.iter().map(|axis| batch_rank + axis).collect_vec();
        let listed = others(self.updates.rank(), &[paired, &row]);
        let updates = cx.grouped(&self.updates, &[apart(paired), vec![listed], apart(&row)].concat())?;
        Ok(RowUpdates { table: cx.grouped(&self.x, groups)?, places, updates, axis: paired.len() })
    }
}

/// A scatter of whole rows, for each position on the leading axes.
struct RowUpdates {
    /// `[leading.., n, row..]`
    table: Value,
    /// `[leading.., k]`, where `n` means nowhere.
    places: Value,
    /// `[leading.., k, row..]`
    updates: Value,
    /// The number of leading axes.
    axis: usize,
}

impl RowUpdates {
    /// Whether each example has a few updates of its own. Comparing shows that those stay apart, which Vespa needs.
    fn are_few(&self, cx: &Interpreter<'_>) -> Result<bool> {
        let dims = cx.dims(self.table)?;
        let pairs = &dims[self.axis] * &cx.dims(self.places)?[self.axis];
        Ok(pairs.size().is_some_and(|pairs| pairs <= MOST_COMPARED) && dims.iter().any(|dim| dim.known().is_none()))
    }

    fn by_comparing(&self, cx: &mut Interpreter<'_>, reduce: Option<Reduce>) -> Result<Value> {
        let axis = self.axis;
        let row_rank = cx.rank(self.table)? - 1 - axis;
        let [hits] = formula(cx, [self.table, self.places], |[table, places]| {
            [places.trailing(1).equals(table.size(axis).iota())]
        })?;
        let Some(reduce) = reduce else {
            let [result] = formula(cx, [self.table, self.updates, hits], |[table, updates, hits]| {
                let numbers = updates.size(axis).iota().trailing(1);
                let last = numbers.int(-1).unless(hits, numbers).reduce(Reduce::Max, &[axis], false);
                [updates.gather_each(last.max(0), axis).unless(last.less(0).trailing(row_rank), table)]
            })?;
            return Ok(result);
        };
        let dtype = cx.dtype(self.table);
        let neutral = identity(cx, reduce, dtype)?;
        let [totals] = formula(cx, [self.updates, hits, neutral], |[updates, hits, neutral]| {
            [neutral.unless(hits.trailing(row_rank), updates.unsqueeze(axis + 1)).reduce(reduce, &[axis], false)]
        })?;
        combine(cx, reduce, self.table, totals)
    }

    /// What is dropped goes to a spare row.
    fn by_index(&self, cx: &mut Interpreter<'_>, reduce: Option<Reduce>) -> Result<Value> {
        let axis = self.axis as i64;
        let [result] = formula(cx, [self.table, self.places, self.updates], |[table, places, updates]| {
            let leading = table.shape().part(0, axis);
            let row = table.shape().part(axis + 1, i64::MAX);
            let each = table.size(self.axis);
            let total = leading.product() * each;
            let firsts = (leading.product().iota() * each).reshape(&[leading, each.int(1)]);
            let places = total.unless(places.less(each), places + firsts).flatten();
            let rows = table.reshape(&[total, row]).pad(0, each.int(0), each.int(1), table.zero());
            let updated =
                rows.op(Op::ScatterNd(reduce), &[places.trailing(1), updates.reshape(&[places.size(0), row])]);
            [updated.slice(0, each.int(0), total).reshape(&[table.shape()])]
        })?;
        Ok(result)
    }
}
