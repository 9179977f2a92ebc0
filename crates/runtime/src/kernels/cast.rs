//! Conversions. They pass through short runs of `f64` or `i64`, so there is a loop per type and not per pair.
//! Only the commonest pairs have their own.

use half::slice::HalfFloatSliceExt;
use tfport_tensor::{DType, Element, Tensor, f16, with_element};

use super::unary::map;
use crate::error::{KernelError, Result, bail};
use crate::memory::Memory;

const RUN: usize = 128;

fn read<T: Element, Via>(bytes: &[u8], run: &mut [Via], convert: impl Fn(T) -> Via) {
    run.iter_mut().zip(T::view(bytes)).for_each(|(out, &value)| *out = convert(value));
}

fn write<T: Element, Via: Copy>(run: &[Via], bytes: &mut [u8], convert: impl Fn(Via) -> T) {
    for (out, &value) in bytes.chunks_exact_mut(size_of::<T>()).zip(run) {
        out.copy_from_slice(bytemuck::bytes_of(&convert(value)));
    }
}

/// What does not fit gives the lowest integer, as the x86 instructions behind TensorFlow's casts do.
#[inline(always)]
fn from_float<T: Element>(value: f64) -> T {
    let bits = if matches!(T::DTYPE, DType::I64 | DType::U32 | DType::U64) { 63 } else { 31 };
    match T::DTYPE {
        DType::U64 if value >= 0.0 => T::from_f64(value),
        dtype if dtype.is_integer() => {
            T::from_i64(if value.abs() < (1u64 << bits) as f64 { value as i64 } else { -1 << bits })
        }
        _ => T::from_f64(value),
    }
}

/// [`from_float`] for the commonest pair, in a form that vectorises. Rust's own `as` saturates, and does not.
#[inline(always)]
fn truncated(value: f32) -> i32 {
    /// Adding this to a whole number leaves it in the low bits.
    const SHIFTER: f64 = 6_755_399_441_055_744.0;
    if value.abs() < 2_147_483_648.0 { (f64::from(value.trunc()) + SHIFTER).to_bits() as i32 } else { i32::MIN }
}

pub(super) fn cast(memory: &mut Memory, x: &Tensor, to: DType) -> Result<Tensor> {
    let from = x.dtype();
    match (from, to) {
        _ if from == to => return Ok(x.clone()),
        (DType::I64, DType::I32) => return map(memory, x, |value: i64| value as i32),
        (DType::I32, DType::I64) => return map(memory, x, |value: i32| i64::from(value)),
        (DType::Bool, DType::F32) => return map(memory, x, |value: bool| f32::from(value)),
        (DType::Bool, DType::I32) => return map(memory, x, |value: bool| i32::from(value)),
        (DType::I32, DType::F32) => return map(memory, x, |value: i32| value as f32),
        (DType::I64, DType::F32) => return map(memory, x, |value: i64| value as f32),
        (DType::F32, DType::I32) => return map(memory, x, truncated),
        (DType::F32, DType::F16) => {
            return memory.filled(x.shape(), |out: &mut [f16]| {
                out.convert_from_f32_slice(x.as_slice()?);
                Ok(())
            });
        }
        (DType::F16, DType::F32) => {
            return memory.filled(x.shape(), |out| {
                x.as_slice::<f16>()?.convert_to_f32_slice(out);
                Ok(())
            });
        }
        _ => {}
    }
    let (from_width, to_width) = from.width().zip(to.width()).ok_or(KernelError::WrongType(DType::String))?;
    let mut buffer = memory.buffer(to, x.shape())?;
    let runs = x.bytes().chunks(RUN * from_width).zip(buffer.slice::<u8>().chunks_mut(RUN * to_width));
    if from.is_float() || from == DType::U64 && to.is_float() {
        let mut run = [0f64; RUN];
        for (input, out) in runs {
            with_element!(from, T => read(input, &mut run, T::as_f64), ());
            with_element!(to, T => write(&run, out, from_float::<T>), ());
        }
    } else {
        let mut run = [0i64; RUN];
        for (input, out) in runs {
            with_element!(from, T => read(input, &mut run, T::as_i64), ());
            with_element!(to, T => write(&run, out, T::from_i64), ());
        }
    }
    Ok(buffer.finish())
}

pub(super) fn bitcast(memory: &mut Memory, x: &Tensor, to: DType) -> Result<Tensor> {
    let Some(numbers) = x.retyped(if to == DType::Bool { DType::U8 } else { to }) else {
        bail!("{} and {to} differ in width", x.dtype());
    };
    cast(memory, &numbers, to)
}
