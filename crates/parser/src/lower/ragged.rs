//! Ops on ragged tensors, which are values and row splits.

use itertools::Itertools;
use tfport_ir::op::Binary;
use tfport_ir::{Builder, Op, Result, Value, bail, ensure};
use tfport_tensor::DType;

use super::checks::{require_rising_from_zero, require_splits};
use super::components::{Sparse, emit, index_scalar, index_vector, longest, occurrences, row_count, row_lengths};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("RaggedGather", gather),
    ("RaggedRange", range),
    ("RaggedTensorToTensor", to_tensor),
    ("RaggedTensorToSparse", to_sparse),
    ("RaggedFillEmptyRows", fill_empty_rows),
];

fn gather(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["PARAMS_RAGGED_RANK"]);
    let mut operands = cx.all_inputs()?;
    let [splits @ .., _, indices] = &mut operands[..] else { bail!("expected splits, values and indices") };
    let (ragged_rank, output_rank) = (splits.len(), cx.attr::<usize>("OUTPUT_RAGGED_RANK")?);
    for level in splits {
        *level = cx.with_rank(*level, 1)?;
    }
    *indices = cx.with_rank(*indices, (output_rank + 1).saturating_sub(ragged_rank))?;
    Ok(cx.emit_many(Op::RaggedGather { ragged_rank }, &operands)?.into())
}

fn range(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let mut bounds = cx.inputs::<3>()?;
    let ranks: Vec<_> = bounds.iter().map(|&bound| cx.rank(bound)).try_collect()?;
    let shape = match ranks.iter().position(|&rank| rank > 0) {
        Some(vector) => cx.shape(bounds[vector])?,
        None => cx.int_vector(&[1]),
    };
    for (bound, _) in bounds.iter_mut().zip(ranks).filter(|(_, rank)| *rank == 0) {
        *bound = cx.broadcast(*bound, shape)?;
    }
    let [splits, values] = emit(cx, Op::RaggedRange, &bounds)?;
    Ok([cx.cast_to_attr(splits, "Tsplits", DType::I64)?, values].into())
}

/// One ragged dimension.
struct Level {
    /// The row of each item.
    rows: Value,
    count: Value,
    lengths: Value,
}

fn levels(b: &mut Builder, kinds: &[&str], tensors: &[Value]) -> Result<Vec<Level>> {
    ensure!(kinds.len() == tensors.len(), "there are {} row partitions of {} kinds", tensors.len(), kinds.len());
    let (mut levels, mut count) = (Vec::new(), None);
    for (&kind, &tensor) in kinds.iter().zip(tensors) {
        let level = match (kind, count) {
            ("FIRST_DIM_SIZE", None) => {
                count = Some(index_scalar(b, tensor)?);
                continue;
            }
            ("ROW_SPLITS", _) => {
                let splits = index_vector(b, tensor)?;
                require_rising_from_zero(b, splits)?;
                Level {
                    rows: b.emit(Op::SegmentIds, &[splits])?,
                    count: row_count(b, splits)?,
                    lengths: row_lengths(b, splits)?,
                }
            }
            ("VALUE_ROWIDS", Some(count)) => {
                let rows = index_vector(b, tensor)?;
                let used = b.emit(Op::SegmentCount, &[rows])?;
                Level { rows, count, lengths: occurrences(b, rows, used)? }
            }
            _ => bail!("the row partitions {kinds:?} are not supported"),
        };
        count = Some(b.size(level.rows, 0)?);
        levels.push(level);
    }
    ensure!(!levels.is_empty(), "there is no row partition");
    Ok(levels)
}

/// The size that `shape` asks for on an axis, or `actual` where it has -1 or is a scalar.
fn wanted_size(b: &mut Builder, shape: Value, axis: usize, actual: Value) -> Result<Value> {
    if b.rank(shape)? == 0 {
        return Ok(actual);
    }
    let (wanted, zero) = (b.element(shape, axis)?, b.int(0));
    let open = b.less(wanted, zero)?;
    match b.ints(open).as_deref() {
        Some([0]) => Ok(wanted),
        Some(_) => Ok(actual),
        None => b.select(open, actual, wanted),
    }
}

/// Pads or cuts one dimension at a time, from the innermost.
fn to_tensor(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["num_row_partition_tensors"]);
    let [shape, values, filler, ref partitions @ ..] = cx.all_inputs()?[..] else {
        bail!("expected at least 4 operands")
    };
    let (kinds, shape): (Vec<&str>, _) = (cx.attr("row_partition_types")?, cx.to_i64(shape)?);
    let dense = levels(cx, &kinds, partitions)?.iter().enumerate().try_rfold(values, |values, (depth, level)| {
        let height = if depth == 0 { wanted_size(cx, shape, 0, level.count)? } else { level.count };
        let width = longest(cx, level.lengths).and_then(|actual| wanted_size(cx, shape, depth + 1, actual))?;
        cx.emit(Op::RaggedToDense, &[values, level.rows, height, width, filler])
    });
    Ok(dense?.into())
}

fn to_sparse(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["RAGGED_RANK"]);
    let [ref splits @ .., values] = cx.all_inputs()?[..] else { bail!("expected splits and values") };
    ensure!(!splits.is_empty(), "expected splits and values");
    let mut splits: Vec<_> = splits.iter().map(|&level| index_vector(cx, level)).try_collect()?;
    // Each further axis of the values is one more level, whose rows are all as long.
    let sizes = cx.sizes(values)?;
    let Some((&(mut rows), inner)) = sizes.split_first() else { bail!("ragged values cannot be a scalar") };
    for (depth, &level) in splits.iter().enumerate() {
        let items = splits.get(depth + 1).map_or(Ok(rows), |&next| row_count(cx, next))?;
        require_splits(cx, level, items)?;
    }
    for &size in inner {
        let starts = cx.with_number(Binary::Add, rows, 1).and_then(|count| cx.iota(count))?;
        splits.push(cx.mul(starts, size)?);
        rows = cx.mul(rows, size)?;
    }
    let sparse = cx.flatten(values).and_then(|flat| Sparse::from_ragged(cx, &splits, flat))?;
    let ragged_sizes = cx.slice_at(sparse.shape, 0, 0, (splits.len() + 1 - inner.len()) as i64)?;
    Ok([sparse.indices, sparse.values, cx.shape_from(&[&[ragged_sizes], inner].concat())?].into())
}

fn fill_empty_rows(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [rows, values, count, filler] = cx.inputs()?;
    let indices = index_vector(cx, rows).and_then(|rows| cx.unsqueeze(rows, 1))?;
    let operands = [indices, cx.with_rank(values, 1)?, cx.shape_from(&[count])?, cx.with_rank(filler, 0)?];
    let [indices, values, empty, moves] = emit(cx, Op::SparseFillEmptyRows, &operands)?;
    Ok([cx.squeeze(indices, 1)?, values, empty, moves].into())
}
