//! Feature crosses of dense, sparse and ragged columns.

use itertools::Itertools;
use tfport_ir::op::{Binary, Cross};
use tfport_ir::{Builder, Op, Result, Value, bail, ensure};
use tfport_tensor::DType;

use super::checks::{require_not_negative, require_sorted, require_splits};
use super::components::{Sparse, emit, index_vector, row_splits};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[("SparseCross SparseCrossV2", sparse_cross), ("RaggedCross", ragged_cross)];

/// Values and row splits.
type Column = [Value; 2];

fn dense_column(b: &mut Builder, x: Value) -> Result<Column> {
    let x = b.with_rank(x, 2)?;
    let (rows, width) = (b.size(x, 0)?, b.size(x, 1)?);
    let starts = b.with_number(Binary::Add, rows, 1).and_then(|count| b.iota(count))?;
    Ok([b.flatten(x)?, b.mul(starts, width)?])
}

/// `operands` are the indices of every column, then their values, then their shapes.
fn sparse_columns(b: &mut Builder, operands: &[Value]) -> Result<Vec<Column>> {
    let count = operands.len() / 3;
    let column = |at: usize| {
        let x = Sparse::new(b, [operands[at], operands[count + at], operands[2 * count + at]])?;
        let (rows, height) = (x.column(b, 0)?, b.element(x.shape, 0)?);
        require_sorted(b, rows, "the entries of a crossed sparse column must be in the order of their rows")?;
        require_not_negative(b, rows, "a crossed sparse column has an entry in a negative row")?;
        Ok([x.values, row_splits(b, rows, height)?])
    };
    (0..count).map(column).collect()
}

fn kind(cx: &Lowering<'_>) -> Result<Cross> {
    let (key, buckets) = (cx.attr::<i64>("hash_key")?.cast_unsigned(), cx.attr::<usize>("num_buckets")? as u64);
    Ok(if cx.attr("hashed_output")? { Cross::Hashed { key, buckets } } else { Cross::Joined(b"_X_".to_vec()) })
}

fn cross(b: &mut Builder, kind: Cross, columns: &[Column]) -> Result<Column> {
    ensure!(!columns.is_empty(), "there are no columns to cross");
    emit(b, Op::Cross(kind), columns.as_flattened())
}

fn sparse_cross(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let mut operands = cx.all_inputs()?;
    let kind = match operands.pop_if(|_| cx.op() == "SparseCrossV2") {
        Some(separator) => Cross::Joined(super::strings::known_bytes(cx, separator, "separator")?),
        None => kind(cx)?,
    };
    let Some((sparse, dense)) = operands.split_at_checked(cx.attr::<usize>("N")?.saturating_mul(3)) else {
        bail!("expected three operands per sparse column");
    };
    let mut columns = sparse_columns(cx, sparse)?;
    dense.iter().try_for_each(|&x| dense_column(cx, x).map(|column| columns.push(column)))?;
    let [values, splits] = cross(cx, kind, &columns)?;
    Ok(Sparse::from_ragged(cx, &[splits], values)?.parts().into())
}

/// `input_order` spells the kind of each column, and the operands are grouped by kind.
fn ragged_cross(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["Nsparse"]);
    let (operands, order) = (cx.all_inputs()?, cx.attr::<&str>("input_order")?);
    let [ragged, sparse, dense] = ['R', 'S', 'D'].map(|kind| order.matches(kind).count());
    let fits = order.len() == ragged + sparse + dense && operands.len() == 2 * ragged + 3 * sparse + dense;
    ensure!(fits, "{} operands do not fit the columns {order:?}", operands.len());
    let (ragged_parts, rest) = operands.split_at(2 * ragged);
    let ragged_column = |at: usize| {
        let values = cx.with_rank(ragged_parts[at], 1)?;
        let splits = index_vector(cx, ragged_parts[ragged + at])?;
        cx.size(values, 0).and_then(|count| require_splits(cx, splits, count))?;
        Ok([values, splits])
    };
    let by_kind: [Vec<Column>; 3] = [
        (0..ragged).map(ragged_column).collect::<Result<_>>()?,
        sparse_columns(cx, &rest[..3 * sparse])?,
        rest[3 * sparse..].iter().map(|&x| dense_column(cx, x)).try_collect()?,
    ];
    let mut by_kind = by_kind.map(Vec::into_iter);
    let columns = order.chars().filter_map(|kind| by_kind["RSD".find(kind)?].next()).collect_vec();
    let [values, splits] = kind(cx).and_then(|kind| cross(cx, kind, &columns))?;
    Ok([values, cx.cast_to_attr(splits, "out_row_splits_type", DType::I64)?].into())
}
