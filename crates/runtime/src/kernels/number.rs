//! Arithmetic is compiled for five wide types. Narrower ones are widened first, and their results narrowed again.

use std::borrow::Cow;

use bytemuck::Pod;
use tfport_ir::op::Reduce;
use tfport_tensor::{DType, Element, Tensor, bf16, f16};

use super::cast::cast;
use crate::error::Result;
use crate::memory::Memory;

/// Integers wrap around, and NaN wins a minimum or a maximum.
pub(super) trait Number: Element + Pod {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// Integers round towards zero, and give 0 for a divisor of 0.
    fn over(self, other: Self) -> Self;
    /// Has the dividend's sign.
    fn remainder(self, other: Self) -> Self;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    #[inline(always)]
    fn least(self, other: Self) -> Self {
        if other < self || other.is_nan() { other } else { self }
    }

    #[inline(always)]
    fn most(self, other: Self) -> Self {
        if other > self || other.is_nan() { other } else { self }
    }
}

macro_rules! number {
    ($($ty:ty),* => |$a:ident, $b:ident| $($method:ident: $body:expr),*) => {
        number!(@each [$($ty),*] { $(
            #[inline(always)]
            fn $method(self, $b: Self) -> Self {
                let $a = self;
                $body
            }
        )* });
    };
    (@each [$($ty:ty),*] $methods:tt) => { $(impl Number for $ty $methods)* };
}

number!(f32, f64 => |a, b| plus: a + b, minus: a - b, times: a * b, over: a / b, remainder: a % b);
number!(i32, i64, u64 => |a, b| plus: a.wrapping_add(b), minus: a.wrapping_sub(b), times: a.wrapping_mul(b),
    over: if b == 0 { 0 } else { a.wrapping_div(b) }, remainder: a.checked_rem(b).unwrap_or(0));

/// Evaluates `$body` with `$T` standing for the type that `$dtype` is widened to.
macro_rules! with_wide {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_wide!(@arms $dtype, $T, $body; F32 f32, F64 f64, I32 i32, I64 i64, U64 u64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr; $($name:ident $ty:ty),*) => {
        match $crate::kernels::number::wide($dtype) {
            $(tfport_tensor::DType::$name => {
                type $T = $ty;
                $body
            })*
            other => Err($crate::error::KernelError::WrongType(other)),
        }
    };
}

/// Evaluates `$body` with `$combine` standing for the function of a [`Reduce`] on `$T`.
macro_rules! with_combine {
    ($reduce:expr, $T:ident, $combine:ident => $body:expr) => {
        with_combine!(@arms $reduce, $T, $combine, $body; Sum | Mean: plus, Prod: times, Min: least, Max: most)
    };
    (@arms $reduce:expr, $T:ident, $combine:ident, $body:expr; $($($name:ident)|*: $method:ident),*) => {
        match $reduce {
            $($(tfport_ir::op::Reduce::$name)|* => {
                let $combine = <$T as $crate::kernels::number::Number>::$method;
                $body
            })*
        }
    };
}

pub(super) use {with_combine, with_wide};

#[inline]
pub(super) fn wide(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 => DType::F32,
        DType::Bool | DType::I8 | DType::I16 | DType::U8 | DType::U16 => DType::I32,
        DType::U32 => DType::I64,
        _ => dtype,
    }
}

#[inline]
pub(super) fn widen<'a>(memory: &mut Memory, x: &'a Tensor) -> Result<Cow<'a, Tensor>> {
    if wide(x.dtype()) == x.dtype() { Ok(Cow::Borrowed(x)) } else { cast(memory, x, wide(x.dtype())).map(Cow::Owned) }
}

#[inline]
pub(super) fn narrow(memory: &mut Memory, x: Tensor, dtype: DType) -> Result<Tensor> {
    if x.dtype() == dtype {
        return Ok(x);
    }
    let narrowed = cast(memory, &x, dtype);
    memory.recycle(x);
    narrowed
}

/// What reducing no elements of `dtype` gives, as its wide type. A float's extreme is infinite unless `finite`.
pub(super) fn identity<T: Number>(reduce: Reduce, dtype: DType, finite: bool) -> T {
    let lowest = match reduce {
        Reduce::Sum | Reduce::Mean => return T::default(),
        Reduce::Prod => return T::from_i64(1),
        Reduce::Min => false,
        Reduce::Max => true,
    };
    let spare_bits = 64 - 8 * dtype.width().unwrap_or(8);
    let highest = match dtype {
        DType::Bool => return T::from_i64((!lowest).into()),
        _ if dtype.is_unsigned() => {
            return T::from_i64(if lowest { 0 } else { (u64::MAX >> spare_bits).cast_signed() });
        }
        _ if dtype.is_integer() => return T::from_i64(if lowest { i64::MIN } else { i64::MAX } >> spare_bits),
        _ if !finite => f64::INFINITY,
        DType::F16 => f16::MAX.into(),
        DType::BF16 => bf16::MAX.into(),
        DType::F32 => f32::MAX.into(),
        _ => f64::MAX,
    };
    T::from_f64(if lowest { -highest } else { highest })
}
