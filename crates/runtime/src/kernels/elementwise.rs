//! Functions of one, two or three elements.

use bytemuck::Pod;
use tfport_compute::{Activation, threads};
use tfport_ir::op::{Binary, Compare, Unary};
use tfport_tensor::{DType, Element, Tensor};

use super::broadcast::{Walk, common_shape};
use super::layout::as_positions;
use super::number::{Number, narrow, widen, with_wide};
use super::strided;
use crate::error::{KernelError, Result, ensure};
use crate::memory::Memory;

/// The vectorised float32 form of a function, if it has one.
pub(super) fn activation(unary: Unary) -> Option<Activation> {
    Some(match unary {
        Unary::Relu => Activation::Relu,
        Unary::Relu6 => Activation::Relu6,
        Unary::Exp => Activation::Exp,
        Unary::Erf => Activation::Erf,
        Unary::Sigmoid => Activation::Sigmoid,
        Unary::Tanh => Activation::Tanh,
        Unary::Gelu => Activation::Gelu,
        Unary::GeluTanh => Activation::GeluTanh,
        _ => return None,
    })
}

pub(super) fn map<T: Element, U: Element>(
    memory: &mut Memory,
    x: &Tensor,
    function: impl Fn(T) -> U,
) -> Result<Tensor> {
    memory.collect(x.shape(), x.as_slice::<T>()?.iter().map(|&value| function(value)))
}

pub(super) fn unary(memory: &mut Memory, unary: Unary, x: &Tensor) -> Result<Tensor> {
    let dtype = x.dtype();
    if dtype == DType::Bool {
        return map(memory, x, |value: bool| !value);
    }
    let x = &*widen(memory, x)?;
    let result = match (unary, x.dtype(), activation(unary)) {
        (Unary::IsNan, ..) => return with_wide!(dtype, T => map(memory, x, T::is_nan)),
        (Unary::IsInf, ..) => return with_wide!(dtype, T => map(memory, x, |value: T| value.as_f64().is_infinite())),
        (_, DType::F32, Some(activation)) => activate(memory, x, activation),
        (Unary::Sqrt, DType::F32, _) => map(memory, x, f32::sqrt),
        (Unary::Rsqrt, DType::F32, _) => map(memory, x, |value: f32| value.sqrt().recip()),
        _ => with_wide!(dtype, T => any_unary::<T>(memory, unary, x)),
    };
    narrow(memory, result?, dtype)
}

fn activate(memory: &mut Memory, x: &Tensor, activation: Activation) -> Result<Tensor> {
    /// A run that stays in the first-level cache between the copy and the function.
    const RUN: usize = 2048;
    let input = x.as_slice::<f32>()?;
    memory.filled(x.shape(), |out| {
        threads::for_rows(out, 16, input.len() / 2, &|first, out| {
            for (out, input) in out.chunks_mut(RUN).zip(input[first * 16..].chunks(RUN)) {
                out.copy_from_slice(&input[..out.len()]);
                activation.apply(out);
            }
        });
        Ok(())
    })
}

fn any_unary<T: Number>(memory: &mut Memory, unary: Unary, x: &Tensor) -> Result<Tensor> {
    use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
    let [zero, one, six, minus_one] = [0, 1, 6, -1].map(T::from_i64);
    let function: fn(f64) -> f64 = match unary {
        Unary::Abs => return map(memory, x, |x: T| if x <= zero { zero.minus(x) } else { x }),
        Unary::Neg => return map(memory, x, |x: T| x.times(minus_one)),
        Unary::Sign => {
            return map(memory, x, |x: T| {
                if x > zero {
                    one
                } else if x < zero {
                    minus_one
                } else {
                    x
                }
            });
        }
        Unary::Relu => return map(memory, x, |x: T| x.most(zero)),
        Unary::Relu6 => return map(memory, x, |x: T| x.most(zero).least(six)),
        Unary::Not => return map(memory, x, |x: T| minus_one.minus(x)),
        Unary::Reciprocal => return map(memory, x, |x: T| one.over(x)),
        Unary::Floor => f64::floor,
        Unary::Ceil => f64::ceil,
        Unary::Round => f64::round_ties_even,
        Unary::Sqrt => f64::sqrt,
        Unary::Rsqrt => |x| x.sqrt().recip(),
        Unary::Exp => f64::exp,
        Unary::Expm1 => f64::exp_m1,
        Unary::Log => f64::ln,
        Unary::Log1p => f64::ln_1p,
        Unary::Sin => f64::sin,
        Unary::Cos => f64::cos,
        Unary::Tan => f64::tan,
        Unary::Asin => f64::asin,
        Unary::Acos => f64::acos,
        Unary::Atan => f64::atan,
        Unary::Sinh => f64::sinh,
        Unary::Cosh => f64::cosh,
        Unary::Tanh => f64::tanh,
        Unary::Asinh => libm::asinh,
        Unary::Acosh => |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        Unary::Atanh => libm::atanh,
        Unary::Erf => libm::erf,
        Unary::Erfc => libm::erfc,
        Unary::Sigmoid => |x| 1.0 / (1.0 + (-x).exp()),
        Unary::Softplus => |x| x.max(0.0) + (-x.abs()).exp().ln_1p(),
        Unary::Elu => |x| if x < 0.0 { x.exp_m1() } else { x },
        Unary::Gelu => |x| 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        Unary::GeluTanh => |x| 0.5 * x * (1.0 + (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x)).tanh()),
        Unary::IsNan | Unary::IsInf => unreachable!("these give booleans"),
    };
    map(memory, x, |x: T| T::from_f64(function(x.as_f64())))
}

/// Fills a line of results. An operand that is shorter than the line is one element, which repeats.
type Line<'a, T, U> = &'a (dyn Fn(&[T], &[T], &mut [U]) + Sync);

#[inline(always)]
fn line<T: Copy, U>(function: impl Fn(T, T) -> U + Sync) -> impl Fn(&[T], &[T], &mut [U]) + Sync {
    move |a, b, out| match (a, b) {
        (_, &[b]) if a.len() == out.len() => out.iter_mut().zip(a).for_each(|(out, &a)| *out = function(a, b)),
        (&[a], _) => out.iter_mut().zip(b).for_each(|(out, &b)| *out = function(a, b)),
        _ => out.iter_mut().zip(a.iter().zip(b)).for_each(|(out, (&a, &b))| *out = function(a, b)),
    }
}

fn zip<T: Element, U: Pod + Send>(
    memory: &mut Memory,
    a: &Tensor,
    b: &Tensor,
    dtype: DType,
    line: Line<'_, T, U>,
) -> Result<Tensor> {
    const SHORT: usize = 4096;
    let shape = common_shape(a.shape(), b.shape())?;
    let mut buffer = memory.buffer(dtype, &shape)?;
    let (left, right, out) = (a.as_slice::<T>()?, b.as_slice::<T>()?, buffer.slice::<U>());
    if out.len() < SHORT && [left.len(), right.len()].iter().all(|&length| length == 1 || length == out.len()) {
        line(left, right, out);
        return Ok(buffer.finish());
    }
    let walk = Walk::broadcasting(&shape, [a.shape(), b.shape()]);
    let span = |at: isize, step: isize, length: usize| at as usize..at as usize + if step == 0 { 1 } else { length };
    let ([left_step, right_step], nanoseconds) = (walk.steps(), out.len() / 4);
    threads::for_rows(out, 64, nanoseconds, &|first, out| {
        walk.lines(first * 64, out.len(), |done, length, [i, j]| {
            line(&left[span(i, left_step, length)], &right[span(j, right_step, length)], &mut out[done..][..length]);
        });
    });
    Ok(buffer.finish())
}

pub(super) fn binary(memory: &mut Memory, binary: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let dtype = a.dtype();
    let (a, b) = (widen(memory, a)?, widen(memory, b)?);
    let result = with_wide!(dtype, T => any_binary::<T>(memory, binary, &a, &b, dtype))?;
    narrow(memory, result, dtype)
}

/// `dtype` is the operands' type before they were widened.
fn any_binary<T: Number>(memory: &mut Memory, binary: Binary, a: &Tensor, b: &Tensor, dtype: DType) -> Result<Tensor> {
    let (zero, is_float) = (T::default(), T::DTYPE.is_float());
    if !is_float && !a.is_empty() {
        let divides = matches!(binary, Binary::Div | Binary::FloorDiv | Binary::FloorMod | Binary::TruncMod);
        ensure!(!divides || !b.as_slice::<T>()?.contains(&zero), "integer division by zero");
        let negative_power = binary == Binary::Pow && b.as_slice::<T>()?.iter().any(|&power| power < zero);
        ensure!(!negative_power, "integers cannot be raised to negative powers");
    }
    let mut run = |line: Line<'_, T, T>| zip(memory, a, b, T::DTYPE, line);
    let on_floats =
        |function: fn(f64, f64) -> f64| line(move |a: T, b: T| T::from_f64(function(a.as_f64(), b.as_f64())));
    let on_bits = |function: fn(i64, i64) -> i64| line(move |a: T, b: T| T::from_i64(function(a.as_i64(), b.as_i64())));
    let rounds_up = move |rest: T, divisor: T| rest != zero && (rest < zero) != (divisor < zero);
    let amount = |b: T| b.as_f64().clamp(0.0, (8 * dtype.width().unwrap_or(8) - 1) as f64) as u32;
    match binary {
        Binary::Add => run(&line(T::plus)),
        Binary::Sub => run(&line(T::minus)),
        Binary::Mul => run(&line(T::times)),
        Binary::Div => run(&line(T::over)),
        Binary::Min => run(&line(T::least)),
        Binary::Max => run(&line(T::most)),
        Binary::TruncMod => run(&line(T::remainder)),
        Binary::FloorDiv if is_float => run(&line(|a: T, b| T::from_f64(a.over(b).as_f64().floor()))),
        Binary::FloorDiv => run(&line(|a: T, b| a.over(b).minus(T::from_i64(rounds_up(a.remainder(b), b).into())))),
        Binary::FloorMod => run(&line(|a: T, b| {
            let rest = a.remainder(b);
            if rounds_up(rest, b) { rest.plus(b) } else { rest }
        })),
        Binary::Pow => match b.as_slice::<T>()? {
            [power] if power.as_f64() == 2.0 => run(&line(|a: T, _| a.times(a))),
            [power] if power.as_f64() == 3.0 => run(&line(|a: T, _| a.times(a).times(a))),
            _ if is_float => run(&on_floats(f64::powf)),
            _ => run(&on_bits(wrapping_power)),
        },
        Binary::Atan2 => run(&on_floats(f64::atan2)),
        Binary::And => run(&on_bits(|a, b| a & b)),
        Binary::Or => run(&on_bits(|a, b| a | b)),
        Binary::Xor => run(&on_bits(|a, b| a ^ b)),
        Binary::ShiftLeft => run(&line(|a: T, b| T::from_i64(a.as_i64() << amount(b)))),
        Binary::ShiftRight if dtype == DType::U64 => {
            run(&line(|a: T, b| T::from_i64((a.as_i64().cast_unsigned() >> amount(b)).cast_signed())))
        }
        Binary::ShiftRight => run(&line(|a: T, b| T::from_i64(a.as_i64() >> amount(b)))),
    }
}

fn wrapping_power(base: i64, power: i64) -> i64 {
    let bits = (0..i64::BITS - power.leading_zeros()).rev();
    bits.fold(1i64, |result, bit| {
        result.wrapping_mul(result).wrapping_mul(if power >> bit & 1 == 1 { base } else { 1 })
    })
}

pub(super) fn compare(memory: &mut Memory, compare: Compare, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    if let (Ok(left), Ok(right)) = (a.as_strings(), b.as_strings()) {
        let shape = common_shape(a.shape(), b.shape())?;
        let (mut buffer, walk) =
            (memory.buffer(DType::Bool, &shape)?, Walk::broadcasting(&shape, [a.shape(), b.shape()]));
        let (out, [left_step, right_step]) = (buffer.slice::<u8>(), walk.steps());
        walk.lines(0, out.len(), |done, length, [i, j]| {
            for (out, k) in out[done..][..length].iter_mut().zip(0..) {
                *out = u8::from(left[(i + k * left_step) as usize] == right[(j + k * right_step) as usize]);
            }
        });
        return Ok(buffer.finish());
    }
    let (a, b) = (widen(memory, a)?, widen(memory, b)?);
    with_wide!(a.dtype(), T => match compare {
        Compare::Equal => zip(memory, &a, &b, DType::Bool, &line(|a: T, b| u8::from(a == b))),
        Compare::Less => zip(memory, &a, &b, DType::Bool, &line(|a: T, b| u8::from(a < b))),
        Compare::LessEqual => zip(memory, &a, &b, DType::Bool, &line(|a: T, b| u8::from(a <= b))),
    })
}

pub(super) fn select(memory: &mut Memory, condition: &Tensor, if_true: &Tensor, if_false: &Tensor) -> Result<Tensor> {
    let shape = common_shape(condition.shape(), &common_shape(if_true.shape(), if_false.shape())?)?;
    if let [condition] = condition.as_slice::<bool>()? {
        return strided::broadcast(memory, if *condition { if_true } else { if_false }, &shape);
    }
    as_positions(memory, &[if_true, if_false], &mut |memory, sides| {
        let mut buffer = memory.buffer(sides[0].dtype(), &shape)?;
        let walk = Walk::broadcasting(&shape, [condition.shape(), sides[0].shape(), sides[1].shape()]);
        let (operands, out) = ([condition.bytes(), sides[0].bytes(), sides[1].bytes()], buffer.slice::<u8>());
        match sides[0].dtype().width() {
            Some(1) => choose::<1>(&walk, operands, out),
            Some(2) => choose::<2>(&walk, operands, out),
            Some(4) => choose::<4>(&walk, operands, out),
            Some(8) => choose::<8>(&walk, operands, out),
            _ => return Err(KernelError::WrongType(sides[0].dtype())),
        }
        Ok(buffer.finish())
    })
}

fn choose<const WIDTH: usize>(walk: &Walk<3>, [condition, if_true, if_false]: [&[u8]; 3], out: &mut [u8]) {
    let (sides, out) = ([if_false, if_true].map(|side| side.as_chunks::<WIDTH>().0), out.as_chunks_mut::<WIDTH>().0);
    let steps = walk.steps();
    walk.lines(0, out.len(), |done, length, at| {
        for (out, k) in out[done..][..length].iter_mut().zip(0..) {
            let [c, t, f] = [0, 1, 2].map(|operand| (at[operand] + k * steps[operand]) as usize);
            *out = *std::hint::select_unpredictable(condition[c] != 0, &sides[1][t], &sides[0][f]);
        }
    });
}
