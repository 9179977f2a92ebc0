//! TensorFlow Text's round-robin trimmer. Its other trimmers, and its combining and padding, are TensorFlow's own ops.

use itertools::Itertools;
use tfport_ir::{Op, Result, Value, ensure};
use tfport_tensor::DType;

use super::formula::formula;
use super::unicode_forms::running_sums;
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[("TFText>RoundRobinTrim", trim), ("TFText>RoundRobinGenerateMasks", masks)];

/// One of the ragged tensors that share a budget in each row.
struct Segment {
    values: Value,
    splits: Value,
    is_kept: Value,
}

/// The segments take an item each by turns. An item is kept if fewer than the budget are taken before it.
fn segments(cx: &mut Lowering<'_>) -> Result<Vec<Segment>> {
    let count: usize = cx.attr("N")?;
    let operands = cx.all_inputs()?;
    ensure!(operands.len() / 2 == count && operands.len() % 2 == 1, "expected a budget and {count} ragged tensors");
    let budget = cx.reshape_to(operands[0], &[])?;
    let (values, splits) = operands[1..].split_at(count);
    let splits: Vec<_> = splits.iter().map(|&splits| cx.with_rank(splits, 1)).try_collect()?;
    let mut segments = Vec::new();
    for own in 0..count {
        let [is_kept] = formula(cx, [budget], |[budget]| {
            let splits = splits.iter().map(|&splits| budget.term(splits).cast(DType::I64)).collect_vec();
            let row = splits[own].op(Op::SegmentIds, &[]);
            let turn = row.size(0).iota() - splits[own].gather(row, 0);
            let taken = splits.iter().enumerate().map(|(other, splits)| {
                let length = (splits.part(1, i64::MAX) - splits.part(0, -1)).gather(row, 0);
                length.min(turn + usize::from(other < own))
            });
            [taken.fold(turn.zero(), |sum, taken| sum + taken).less(budget)]
        })?;
        segments.push(Segment { values: values[own], splits: splits[own], is_kept });
    }
    Ok(segments)
}

fn masks(cx: &mut Lowering<'_>) -> Result<Outputs> {
    Ok(segments(cx)?.into_iter().map(|segment| segment.is_kept).collect())
}

fn trim(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let mut all_values = Vec::new();
    let mut all_splits = Vec::new();
    for Segment { values, splits, is_kept } in segments(cx)? {
        let [values, splits] = formula(cx, [values, splits, is_kept], |[values, splits, is_kept]| {
            let kept = is_kept.op(Op::Where, &[]).flatten();
            [
                values.with_rank(1).gather(kept, 0),
                running_sums(is_kept.cast(DType::I64)).gather(splits, 0).cast(splits.dtype()),
            ]
        })?;
        all_values.push(values);
        all_splits.push(splits);
    }
    Ok(all_values.into_iter().chain(all_splits).collect())
}
