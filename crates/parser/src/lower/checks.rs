//! The checks that TensorFlow's kernels make on their operands, where the primitives would be more lenient.
//!
//! Each becomes an assertion, unless the sizes prove it. One that the sizes disprove fails the import.

use tfport_ir::{Builder, Result, Value, ensure};

pub(super) fn require(b: &mut Builder, holds: Value, message: &str) -> Result<()> {
    // A branch that no feed can take must not stop the others from being imported.
    ensure!(b.depth() > 0 || b.ints(holds).is_none_or(|known| !known.contains(&0)), "{message}");
    b.assert(holds, message)
}

pub(super) fn require_equal(b: &mut Builder, x: Value, y: Value, message: &str) -> Result<()> {
    b.equal(x, y).and_then(|same| require(b, same, message))
}

pub(super) fn require_at_most(b: &mut Builder, low: Value, high: Value, message: &str) -> Result<()> {
    b.less_equal(low, high).and_then(|holds| require(b, holds, message))
}

pub(super) fn require_not_negative(b: &mut Builder, x: Value, message: &str) -> Result<()> {
    b.scalar_like(x, 0).and_then(|zero| require_at_most(b, zero, x, message))
}

/// Every index is from 0 to below `end`, which broadcasts to them.
pub(super) fn require_below(b: &mut Builder, indices: Value, end: Value, message: &str) -> Result<()> {
    require_not_negative(b, indices, message)?;
    b.less(indices, end).and_then(|inside| require(b, inside, message))
}

pub(super) fn require_sorted(b: &mut Builder, x: Value, message: &str) -> Result<()> {
    let earlier = b.slice_at(x, 0, 0, -1)?;
    let later = b.slice_at(x, 0, 1, i64::MAX)?;
    require_at_most(b, earlier, later, message)
}

/// The two have equally many rows.
pub(super) fn require_same_length(b: &mut Builder, x: Value, y: Value, message: &str) -> Result<()> {
    let of_x = b.size(x, 0)?;
    let of_y = b.size(y, 0)?;
    require_equal(b, of_x, of_y, message)
}

/// Two int64 vectors of sizes are the same.
pub(super) fn require_same_sizes(b: &mut Builder, x: Value, y: Value, message: &str) -> Result<()> {
    require_same_length(b, x, y, message)?;
    match (b.ty(x).count(), b.ty(y).count()) {
        // One by one, so that those which are known to be equal cost nothing.
        (Some(rank), Some(other)) if rank == other => (0..rank).try_for_each(|axis| {
            let of_x = b.element(x, axis)?;
            let of_y = b.element(y, axis)?;
            require_equal(b, of_x, of_y, message)
        }),
        (Some(_), Some(_)) => Ok(()),
        (None, _) | (_, None) => require_equal(b, x, y, message),
    }
}

/// For the ops that do not broadcast.
pub(super) fn require_same_shape(b: &mut Builder, x: Value, y: Value, message: &str) -> Result<()> {
    let of_x = b.shape(x)?;
    let of_y = b.shape(y)?;
    require_same_sizes(b, of_x, of_y, message)
}

/// For the ops that broadcast nothing but a scalar. With an unknown rank there is no telling, and no check.
pub(super) fn require_scalar_or_same_shape(b: &mut Builder, x: Value, like: Value, message: &str) -> Result<()> {
    if b.ty(x).rank().is_some_and(|rank| rank > 0) { require_same_shape(b, x, like, message) } else { Ok(()) }
}

/// The shape of `x` starts with that of `first`.
pub(super) fn require_leading_shape(b: &mut Builder, x: Value, first: Value, message: &str) -> Result<()> {
    let wanted = b.shape(first)?;
    let bounds = [b.int(0), b.size(wanted, 0)?];
    let leading = b.shape(x).and_then(|shape| b.slice(shape, 0, bounds[0], bounds[1]))?;
    require_same_sizes(b, leading, wanted, message)
}

pub(super) fn require_rising_from_zero(b: &mut Builder, splits: Value) -> Result<()> {
    let first = b.element(splits, 0)?;
    let zero = b.scalar_like(splits, 0)?;
    require_equal(b, first, zero, "row splits must start at 0")?;
    require_sorted(b, splits, "row splits must be sorted")
}

/// The int64 `splits` divide `count` values into rows.
pub(super) fn require_splits(b: &mut Builder, splits: Value, count: Value) -> Result<()> {
    require_rising_from_zero(b, splits)?;
    let last = b.slice_at(splits, 0, -1, i64::MAX)?;
    require_equal(b, last, count, "row splits must end at the number of values")
}
