//! Ops that combine, divide or merge rows by a number per row.

use itertools::Itertools;
use tfport_ir::op::{Binary, Combiner, Reduce};
use tfport_ir::{Builder, Op, Result, Value, ensure};

use tfport_tensor::DType;

use super::checks::{require_at_most, require_leading_shape};
use super::components::{index_scalar, occurrences};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("SegmentSum", |cx| sorted(cx, Reduce::Sum)),
    ("SegmentMean", |cx| sorted(cx, Reduce::Mean)),
    ("SegmentProd", |cx| sorted(cx, Reduce::Prod)),
    ("SegmentMin", |cx| sorted(cx, Reduce::Min)),
    ("SegmentMax", |cx| sorted(cx, Reduce::Max)),
    ("UnsortedSegmentSum", |cx| unsorted(cx, Reduce::Sum)),
    ("UnsortedSegmentProd", |cx| unsorted(cx, Reduce::Prod)),
    ("UnsortedSegmentMin", |cx| unsorted(cx, Reduce::Min)),
    ("UnsortedSegmentMax", |cx| unsorted(cx, Reduce::Max)),
    ("SparseSegmentSum SparseSegmentSumWithNumSegments", |cx| bag(cx, Combiner::Sum)),
    ("SparseSegmentMean SparseSegmentMeanWithNumSegments", |cx| bag(cx, Combiner::Mean)),
    ("SparseSegmentSqrtN SparseSegmentSqrtNWithNumSegments", |cx| bag(cx, Combiner::SqrtN)),
    ("DynamicPartition", partition),
    ("DynamicStitch ParallelDynamicStitch", stitch),
];

/// A tensor whose leading axes are one, and which has a known rank even if the original does not.
pub(super) struct Rows {
    pub data: Value,
    /// The shape of a row, if `data` had to be flattened to a matrix.
    lost: Option<Value>,
}

impl Rows {
    /// Merges the axes of `x` that `ids` has, or without `ids` keeps the first.
    pub fn new(b: &mut Builder, x: Value, ids: Option<Value>) -> Result<Self> {
        let is_vector = ids.is_none_or(|ids| b.ty(ids).rank() == Some(1));
        if is_vector && b.ty(x).rank().is_some() {
            return Ok(Self { data: x, lost: None });
        }
        if let Some(ids) = ids {
            require_leading_shape(b, x, ids, "the shape of the data must start with that of its ids")?;
        }
        let (shape, end) = (b.shape(x)?, b.int(i64::MAX));
        let (count, merged) = match ids {
            Some(ids) => (b.count(ids)?, b.shape(ids).and_then(|shape| b.size(shape, 0))?),
            None => (b.element(shape, 0)?, b.int(1)),
        };
        let row = b.slice(shape, 0, merged, end)?;
        let lost = b.dims(row)?[0].size().is_none().then_some(row);
        let row = if lost.is_some() { b.reduce(Reduce::Prod, row, &[0], false)? } else { row };
        Ok(Self { data: b.reshape_from(x, &[count, row])?, lost })
    }

    /// Gives the rows of a result the shape that the original's had.
    pub fn restore(&self, b: &mut Builder, result: Value) -> Result<Value> {
        let Some(row) = self.lost else { return Ok(result) };
        b.size(result, 0).and_then(|count| b.reshape_from(result, &[count, row]))
    }
}

/// Unlike in the unsorted ops, an empty segment's minimum and maximum are 0.
fn sorted(cx: &mut Lowering<'_>, reduce: Reduce) -> Result<Outputs> {
    let [x, ids] = cx.inputs()?;
    let (rows, ids) = (Rows::new(cx, x, None)?, cx.with_rank(ids, 1)?);
    let count = cx.emit(Op::SegmentCount, &[ids])?;
    let mut result =
        cx.emit(Op::Segment(if reduce == Reduce::Mean { Reduce::Sum } else { reduce }), &[rows.data, ids, count])?;
    if !matches!(reduce, Reduce::Sum | Reduce::Prod) {
        let lengths = occurrences(cx, ids, count)?;
        let lengths = (1..cx.rank(result)?).try_fold(lengths, |lengths, axis| cx.unsqueeze(lengths, axis))?;
        result = if reduce == Reduce::Mean {
            let dtype = cx.dtype(x);
            let divisors = cx.with_number(Binary::Max, lengths, 1).and_then(|lengths| cx.cast(lengths, dtype))?;
            cx.div(result, divisors)?
        } else {
            let result = keep_infinity(cx, reduce, result, [rows.data, ids, count])?;
            let (none, zero) = (cx.int(0), cx.scalar_like(x, 0)?);
            cx.equal(lengths, none).and_then(|empty| cx.select(empty, zero, result))?
        };
    }
    Ok(rows.restore(cx, result)?.into())
}

/// The primitive starts from the type's last finite number. A segment that has only the infinity beyond it gives that.
fn keep_infinity(b: &mut Builder, reduce: Reduce, extremes: Value, [x, ids, count]: [Value; 3]) -> Result<Value> {
    if !b.dtype(x).is_float() {
        return Ok(extremes);
    }
    let infinity = b.scalar_like(x, if reduce == Reduce::Max { f64::NEG_INFINITY } else { f64::INFINITY })?;
    let is_other = b.equal(x, infinity).and_then(|is_infinity| b.not(is_infinity))?;
    let marks = b.cast(is_other, DType::I32)?;
    let others = b.emit(Op::Segment(Reduce::Sum), &[marks, ids, count])?;
    let has_other = b.cast(others, DType::Bool)?;
    b.select(has_other, extremes, infinity)
}

fn unsorted(cx: &mut Lowering<'_>, reduce: Reduce) -> Result<Outputs> {
    let [x, ids, count] = cx.inputs()?;
    let rows = Rows::new(cx, x, Some(ids))?;
    let operands = [rows.data, cx.flatten(ids)?, index_scalar(cx, count)?];
    Ok(cx.emit(Op::Segment(reduce), &operands).and_then(|result| rows.restore(cx, result))?.into())
}

fn bag(cx: &mut Lowering<'_>, combiner: Combiner) -> Result<Outputs> {
    cx.ignore(&["sparse_gradient"]);
    let (table, ids, segments) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let (rows, ids, segments) = (Rows::new(cx, table, None)?, cx.with_rank(ids, 1)?, cx.with_rank(segments, 1)?);
    let mut count = cx.emit(Op::SegmentCount, &[segments])?;
    if cx.input_count() > 3 {
        let used = std::mem::replace(&mut count, cx.input(3).and_then(|count| index_scalar(cx, count))?);
        require_at_most(cx, used, count, "a segment id is not below the number of segments")?;
    }
    let result = if combiner == Combiner::Sum && !cx.dtype(table).is_float() {
        cx.gather(rows.data, ids, 0).and_then(|terms| cx.emit(Op::Segment(Reduce::Sum), &[terms, segments, count]))
    } else {
        cx.emit(Op::EmbeddingBag(combiner), &[rows.data, ids, segments, count])
    };
    Ok(rows.restore(cx, result?)?.into())
}

fn partition(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([x, ids], count) = (cx.inputs()?, cx.attr("num_partitions")?);
    let (rows, ids) = (Rows::new(cx, x, Some(ids))?, cx.flatten(ids)?);
    cx.emit_many(Op::Partition(count), &[rows.data, ids])?.into_iter().map(|part| rows.restore(cx, part)).collect()
}

fn stitch(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands = cx.all_inputs()?;
    let (ids, parts) = operands.split_at(operands.len() / 2);
    ensure!(!ids.is_empty() && ids.len() == parts.len(), "expected as many tensors as lists of indices");
    let rows: Vec<_> = ids.iter().zip(parts).map(|(&ids, &part)| Rows::new(cx, part, Some(ids))).try_collect()?;
    let mut operands: Vec<_> = ids.iter().map(|&ids| cx.flatten(ids)).try_collect()?;
    operands.extend(rows.iter().map(|rows| rows.data));
    Ok(cx.emit(Op::Stitch, &operands).and_then(|result| rows[0].restore(cx, result))?.into())
}
