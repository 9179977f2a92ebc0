//! Index arithmetic that the ragged, sparse and segment ops share. Everything here is int64.

use super::checks::{require, require_below, require_not_negative, require_same_length, require_splits};
use itertools::Itertools;
use tfport_ir::op::{Binary, Reduce, Unary};
use tfport_ir::{Builder, Diagnostic, Op, Result, Setting, Value, ensure, phrase};

/// Adds a primitive of `N` results.
pub(super) fn emit<const N: usize>(b: &mut Builder, op: Op, inputs: &[Value]) -> Result<[Value; N]> {
    b.emit_many(op, inputs)?[..].try_into().map_err(Diagnostic::new)
}

/// Integers of rank 1, as int64.
pub(super) fn index_vector(b: &mut Builder, x: Value) -> Result<Value> {
    b.with_rank(x, 1).and_then(|x| b.to_i64(x))
}

/// One integer, as an int64 scalar.
pub(super) fn index_scalar(b: &mut Builder, x: Value) -> Result<Value> {
    b.reshape_to(x, &[]).and_then(|x| b.to_i64(x))
}

/// `0..len(x)`
pub(super) fn positions(b: &mut Builder, x: Value) -> Result<Value> {
    b.size(x, 0).and_then(|count| b.iota(count))
}

/// Where a vector of booleans is true.
pub(super) fn true_positions(b: &mut Builder, mask: Value) -> Result<Value> {
    b.emit(Op::Where, &[mask]).and_then(|coordinates| b.squeeze(coordinates, 1))
}

/// The largest of some counts, or 0 if there are none.
pub(super) fn longest(b: &mut Builder, lengths: Value) -> Result<Value> {
    let zero = b.int_vector(&[0]);
    b.concat(&[zero, lengths], 0).and_then(|all| b.reduce(Reduce::Max, all, &[0], false))
}

/// How often each of `0..count` occurs among `ids`.
pub(super) fn occurrences(b: &mut Builder, ids: Value, count: Value) -> Result<Value> {
    let one = b.int(1);
    let ones = b.broadcast_like(one, ids)?;
    b.emit(Op::Segment(Reduce::Sum), &[ones, ids, count])
}

/// The positions that sort integers, stably.
pub(super) fn sorting_order(b: &mut Builder, keys: Value) -> Result<Value> {
    let minus_one = b.int(-1);
    let operands = [b.sub(minus_one, keys)?, b.size(keys, 0)?];
    emit(b, Op::TopK, &operands).map(|[_, order]| order)
}

/// How many of the `sorted` are less than each of `keys`.
pub(super) fn count_below(b: &mut Builder, sorted: Value, keys: Value) -> Result<Value> {
    let operands = [b.unsqueeze(sorted, 0)?, b.unsqueeze(keys, 0)?];
    b.emit(Op::SearchSorted { right: false }, &operands).and_then(|found| b.squeeze(found, 0))
}

/// The distinct integers in rising order, and each key's position among them.
pub(super) fn sorted_distinct(b: &mut Builder, keys: Value) -> Result<[Value; 2]> {
    let [distinct, _] = emit(b, Op::Unique, &[keys])?;
    let sorted = sorting_order(b, distinct).and_then(|order| b.gather(distinct, order, 0))?;
    Ok([sorted, count_below(b, sorted, keys)?])
}

pub(super) fn row_count(b: &mut Builder, splits: Value) -> Result<Value> {
    b.size(splits, 0).and_then(|count| b.with_number(Binary::Sub, count, 1))
}

pub(super) fn row_lengths(b: &mut Builder, splits: Value) -> Result<Value> {
    let (ends, starts) = (b.slice_at(splits, 0, 1, i64::MAX)?, b.slice_at(splits, 0, 0, -1)?);
    b.sub(ends, starts)
}

/// The splits of `count` rows, from each value's row.
pub(super) fn row_splits(b: &mut Builder, rows: Value, count: Value) -> Result<Value> {
    let (zero, lengths) = (b.int_vector(&[0]), occurrences(b, rows, count)?);
    let ends = b.cumsum(lengths, 0, false)?;
    b.concat(&[zero, ends], 0)
}

/// The row of each of `count` values, from splits that come from outside and may be broken.
pub(super) fn checked_rows(b: &mut Builder, splits: Value, count: Value) -> Result<Value> {
    require_splits(b, splits, count)?;
    b.emit(Op::SegmentIds, &[splits])
}

/// Each value's row, and its position in that row.
pub(super) fn rows_and_columns(b: &mut Builder, splits: Value) -> Result<[Value; 2]> {
    let rows = b.emit(Op::SegmentIds, &[splits])?;
    let (all, starts) = (positions(b, rows)?, b.gather(splits, rows, 0)?);
    Ok([rows, b.sub(all, starts)?])
}

/// A sparse tensor: indices `[n, rank]`, values `[n]`, and the dense shape.
#[derive(Clone, Copy)]
pub(super) struct Sparse {
    pub indices: Value,
    pub values: Value,
    pub shape: Value,
}

impl Sparse {
    pub fn new(b: &mut Builder, [indices, values, shape]: [Value; 3]) -> Result<Self> {
        let indices = b.with_rank(indices, 2).and_then(|indices| b.to_i64(indices))?;
        let sparse = Self { indices, values: b.with_rank(values, 1)?, shape: index_vector(b, shape)? };
        require_same_length(b, indices, sparse.values, "a sparse tensor needs one value for each of its indices")?;
        require_not_negative(b, sparse.shape, "a size of a sparse tensor is negative")?;
        Ok(sparse)
    }

    /// Rows of `values` under nested `splits`, outermost first, as a sparse tensor.
    pub fn from_ragged(b: &mut Builder, splits: &[Value], values: Value) -> Result<Self> {
        let (mut columns, mut sizes) = (Vec::new(), vec![row_count(b, splits[0])?]);
        for &level in splits {
            let [rows, places] = rows_and_columns(b, level)?;
            columns = columns.into_iter().map(|column| b.gather(column, rows, 0)).try_collect()?;
            columns.extend(columns.is_empty().then_some(rows).into_iter().chain([places]));
            sizes.push(row_lengths(b, level).and_then(|lengths| longest(b, lengths))?);
        }
        Ok(Self { indices: b.stack(&columns, 1)?, values, shape: b.shape_from(&sizes)? })
    }

    /// The entries at row-major positions `keys`.
    pub fn from_keys(b: &mut Builder, mut keys: Value, values: Value, sizes: &[Value]) -> Result<Self> {
        let mut columns = Vec::new();
        for &size in sizes.iter().skip(1).rev() {
            let size = b.with_number(Binary::Max, size, 1)?;
            columns.push(b.floor_mod(keys, size)?);
            keys = b.floor_div(keys, size)?;
        }
        columns.push(keys);
        columns.reverse();
        let indices = b.stack(&columns, 1).and_then(|all| b.slice_at(all, 1, 0, sizes.len() as i64))?;
        Ok(Self { indices, values, shape: b.shape_from(sizes)? })
    }

    pub fn parts(self) -> [Value; 3] {
        [self.indices, self.values, self.shape]
    }

    pub fn rank(self, b: &Builder) -> Result<usize> {
        const MOST: usize = 254;
        let rank = b.dims(self.shape)?[0].size().or(b.dims(self.indices)?[1].size()).ok_or_else(|| {
            Diagnostic::needing_sizes("the rank of a sparse tensor")
                .with_help(phrase!("state the shape of its indices, such as {}", Setting::Shape.with(["NAME", "?,2"])))
        })?;
        ensure!(rank <= MOST, "a tensor has at most {MOST} axes, not {rank}");
        Ok(rank)
    }

    pub fn sizes(self, b: &mut Builder) -> Result<Vec<Value>> {
        (0..self.rank(b)?).map(|axis| b.element(self.shape, axis)).collect()
    }

    /// Each entry's coordinate on one axis.
    pub fn column(self, b: &mut Builder, axis: usize) -> Result<Value> {
        let axis = b.int(axis as i64);
        b.gather(self.indices, axis, 1)
    }

    /// Each entry's row-major position among `axes`, which keeps their order.
    pub fn keys(self, b: &mut Builder, axes: impl IntoIterator<Item = usize>) -> Result<Value> {
        let mut axes = axes.into_iter();
        let Some(first) = axes.next() else {
            let (zero, count) = (b.int(0), b.size(self.indices, 0)?);
            return b.shape_from(&[count]).and_then(|shape| b.broadcast(zero, shape));
        };
        axes.try_fold(self.column(b, first)?, |keys, axis| {
            let (size, column) = (b.element(self.shape, axis)?, self.column(b, axis)?);
            b.mul(keys, size).and_then(|scaled| b.add(scaled, column))
        })
    }

    /// The entries at `positions`.
    pub fn take(self, b: &mut Builder, positions: Value) -> Result<Self> {
        Ok(Self {
            indices: b.gather(self.indices, positions, 0)?,
            values: b.gather(self.values, positions, 0)?,
            ..self
        })
    }

    pub fn filter(self, b: &mut Builder, mask: Value) -> Result<Self> {
        true_positions(b, mask).and_then(|kept| self.take(b, kept))
    }

    /// The entries in row-major order. Sorting axis by axis cannot overflow, however large the shape.
    pub fn ordered(self, b: &mut Builder) -> Result<Self> {
        (0..self.rank(b)?).rev().try_fold(self, |sparse, axis| {
            let order = sparse.column(b, axis).and_then(|column| sorting_order(b, column))?;
            sparse.take(b, order)
        })
    }

    /// Fails the run unless the entries lie inside the shape, in row-major order and each once.
    pub fn require_canonical(self, b: &mut Builder) -> Result<()> {
        require_below(b, self.indices, self.shape, "a sparse index is out of bounds")?;
        let keys = self.rank(b).and_then(|rank| self.keys(b, 0..rank))?;
        let earlier = b.slice_at(keys, 0, 0, -1)?;
        let later = b.slice_at(keys, 0, 1, i64::MAX)?;
        b.less(earlier, later).and_then(|rising| require(b, rising, "a sparse index is repeated or out of order"))
    }

    /// Fails the run if the positions that [`Sparse::keys`] gives could overflow.
    pub fn assert_addressable(self, b: &mut Builder) -> Result<()> {
        let sizes = b.cast(self.shape, tfport_tensor::DType::F64).and_then(|sizes| b.unary(Unary::Abs, sizes))?;
        let (count, limit) = (b.reduce(Reduce::Prod, sizes, &[0], false)?, b.scalar_like(sizes, 2f64.powi(63))?);
        b.less_equal(count, limit)
            .and_then(|fits| b.assert(fits, "the sparse tensor's dense shape has more than 2^63 elements"))
    }
}
