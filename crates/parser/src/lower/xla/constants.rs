//! Scalars that depend on their type.

use tfport_ir::facts::ranges::Range;
use tfport_ir::op::Reduce;
use tfport_ir::{Builder, Result, Value};
use tfport_tensor::{DType, Tensor};

/// An integer of any type, wrapped around if need be.
pub(super) fn integer(b: &mut Builder, dtype: DType, value: i128) -> Result<Value> {
    Ok(b.constant(Tensor::from_i64s(dtype, &[], &[value as i64])?))
}

/// What a reduction gives for no elements.
pub(super) fn identity(b: &mut Builder, reduce: Reduce, dtype: DType) -> Result<Value> {
    match reduce {
        Reduce::Sum | Reduce::Mean => b.zero(dtype),
        Reduce::Prod => b.scalar(dtype, 1.0),
        Reduce::Min if dtype.is_float() => b.scalar(dtype, f64::INFINITY),
        Reduce::Max if dtype.is_float() => b.scalar(dtype, f64::NEG_INFINITY),
        Reduce::Min => integer(b, dtype, Range::of_type(dtype).high),
        Reduce::Max => integer(b, dtype, Range::of_type(dtype).low),
    }
}

pub(super) fn is_identity(b: &mut Builder, reduce: Reduce, x: Value) -> Result<bool> {
    let identity = identity(b, reduce, b.dtype(x))?;
    Ok(b.as_tensor(x) == b.as_tensor(identity))
}

pub(super) fn bits(dtype: DType) -> usize {
    8 * dtype.width().unwrap_or(0)
}

/// The integer type that is as wide as `dtype`.
pub(super) fn integer_like(dtype: DType, is_unsigned: bool) -> DType {
    let fits =
        |other: &DType| other.is_integer() && other.is_unsigned() == is_unsigned && other.width() == dtype.width();
    DType::ALL.into_iter().find(fits).unwrap_or(dtype)
}
