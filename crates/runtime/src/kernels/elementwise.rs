//! Functions of two or three elements.

use bytemuck::Pod;
use itertools::izip;
use tfport_compute::math::Math;
use tfport_compute::pairs::{self, Arithmetic, Lines, fill_line};
use tfport_compute::{doubles, threads, with_math};
use tfport_ir::op::{Binary, Compare};
use tfport_tensor::{DType, Element, Tensor};

use super::broadcast::{Walk, common_shape};
use super::layout::as_positions;
use super::number::{Number, narrow, widen, with_wide};
use super::strided;
use super::unary::mend;
use crate::error::{KernelError, Result, ensure};
use crate::memory::Memory;

/// Fills a line of results. An operand that is shorter than the line is one element, which repeats.
type Line<'a, T, U> = &'a (dyn Fn(&[T], &[T], &mut [U]) + Sync);

#[inline(always)]
fn line<T: Copy, U>(function: impl Fn(T, T) -> U + Sync) -> impl Fn(&[T], &[T], &mut [U]) + Sync {
    move |a, b, out| fill_line(a, b, out, &function)
}

fn zip<T: Element, U: Pod + Send>(
    memory: &mut Memory,
    a: &Tensor,
    b: &Tensor,
    dtype: DType,
    line: Line<'_, T, U>,
) -> Result<Tensor> {
    zip_at(memory, a, b, dtype, Cost::Low, line)
}

/// How long a function takes, in quarters of a nanosecond.
#[derive(Clone, Copy)]
enum Cost {
    Low = 1,
    High = 8,
}

fn zip_at<T: Element, U: Pod + Send>(
    memory: &mut Memory,
    a: &Tensor,
    b: &Tensor,
    dtype: DType,
    cost: Cost,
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
    let ([left_step, right_step], nanoseconds) = (walk.steps(), out.len() / 4 * cost as usize);
    threads::for_rows(out, 64, nanoseconds, &|first, out| {
        walk.lines(first * 64, out.len(), |done, length, [i, j]| {
            line(&left[span(i, left_step, length)], &right[span(j, right_step, length)], &mut out[done..][..length]);
        });
    });
    Ok(buffer.finish())
}

/// What `binary` is on float32, if it is one of the commonest functions.
pub(crate) fn arithmetic_of(binary: Binary) -> Option<Arithmetic> {
    Some(match binary {
        Binary::Add => Arithmetic::Add,
        Binary::Sub => Arithmetic::Sub,
        Binary::Mul => Arithmetic::Mul,
        Binary::Div => Arithmetic::Div,
        Binary::Min => Arithmetic::Min,
        Binary::Max => Arithmetic::Max,
        _ => return None,
    })
}

/// The commonest case of [`zip`], which takes many lines in one call.
fn arithmetic(memory: &mut Memory, arithmetic: Arithmetic, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let shape = common_shape(a.shape(), b.shape())?;
    let operands = [a.as_slice::<f32>()?, b.as_slice()?];
    let walk = Walk::broadcasting(&shape, [a.shape(), b.shape()]);
    memory.filled(&shape, |out| {
        let (length, steps) = walk.axes[0];
        // Operands that are read in order are one long line, which threads can share anywhere.
        let planes = walk.without_lines();
        let unit = if planes.is_some() { length } else { 64 };
        threads::for_rows(out, unit, out.len() / 8, &|first, out| {
            let combine = |at: [isize; 2], strides: [isize; 2], length, out: &mut [f32]| {
                let [a, b] = [0, 1].map(|side| Lines {
                    floats: &operands[side][at[side] as usize..],
                    repeats: steps[side] == 0,
                    stride: strides[side] as usize,
                });
                pairs::combine(arithmetic, a, b, length, out);
            };
            match &planes {
                Some(planes) => planes.lines(first, out.len() / length, |done, lines, at| {
                    combine(at, planes.steps(), length, &mut out[done * length..][..lines * length]);
                }),
                None => combine(steps.map(|step| step * (first * unit) as isize), [0; 2], out.len(), out),
            }
        });
        Ok(())
    })
}

/// Products are faster for these.
fn is_square_or_cube(power: &Tensor) -> bool {
    matches!(power.as_slice::<f32>(), Ok([2.0] | [3.0]))
}

/// A function of float32 by its `fast` form, and by its `exact` one wherever that gives NaN.
fn mended(
    memory: &mut Memory,
    a: &Tensor,
    b: &Tensor,
    fast: impl Fn(Math, f32, f32) -> f32 + Sync,
    exact: fn(f64, f64) -> f64,
) -> Result<Tensor> {
    let both = |a: &[f32], b: &[f32], out: &mut [f32]| {
        with_math(
            #[inline(always)]
            |math| {
                fill_line(
                    a,
                    b,
                    out,
                    #[inline(always)]
                    |a, b| fast(math, a, b),
                )
            },
        );
        let operand = |line: &[f32], at: usize| f64::from(line[at.min(line.len() - 1)]);
        mend(out, |at| exact(operand(a, at), operand(b, at)) as f32);
    };
    zip_at(memory, a, b, DType::F32, Cost::High, &both)
}

pub(super) fn binary(memory: &mut Memory, binary: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let dtype = a.dtype();
    match (dtype, binary) {
        (DType::F32, _) if let Some(kind) = arithmetic_of(binary) => return arithmetic(memory, kind, a, b),
        (DType::F32, Binary::Pow) if !is_square_or_cube(b) => {
            return mended(
                memory,
                a,
                b,
                #[inline(always)]
                |_, a, b| doubles::pow(a.into(), b.into()) as f32,
                f64::powf,
            );
        }
        (DType::F32, Binary::Atan2) => return mended(memory, a, b, Math::atan2, f64::atan2),
        (DType::Bool, Binary::And) => return zip(memory, a, b, dtype, &line(|a: bool, b| u8::from(a & b))),
        (DType::Bool, Binary::Or) => return zip(memory, a, b, dtype, &line(|a: bool, b| u8::from(a | b))),
        _ => {}
    }
    let (a, b) = (widen(memory, a)?, widen(memory, b)?);
    let result = with_wide!(dtype, T => any_binary::<T>(memory, binary, &a, &b, dtype))?;
    narrow(memory, result, dtype)
}

/// `dtype` is the operands' type before they were widened.
fn any_binary<T: Number>(memory: &mut Memory, binary: Binary, a: &Tensor, b: &Tensor, dtype: DType) -> Result<Tensor> {
    let (zero, is_float) = (T::default(), T::DTYPE.is_float());
    let divides = matches!(binary, Binary::Div | Binary::FloorDiv | Binary::FloorMod | Binary::TruncMod);
    if !is_float && !a.is_empty() {
        ensure!(!divides || !b.as_slice::<T>()?.contains(&zero), "integer division by zero");
        let negative_power = binary == Binary::Pow && b.as_slice::<T>()?.iter().any(|&power| power < zero);
        ensure!(!negative_power, "integers cannot be raised to negative powers");
    }
    let cost = if divides { Cost::High } else { Cost::Low };
    let mut run = |line: Line<'_, T, T>| zip_at(memory, a, b, T::DTYPE, cost, line);
    let on_floats =
        |function: fn(f64, f64) -> f64| line(move |a: T, b: T| T::from_f64(function(a.as_f64(), b.as_f64())));
    let rounds_up = move |rest: T, divisor: T| (rest != zero) & ((rest < zero) != (divisor < zero));
    let longest_shift = T::from_i64(8 * dtype.width().unwrap_or(8) as i64 - 1);
    let amount = move |b: T| b.most(zero).least(longest_shift).as_i64();
    match binary {
        Binary::Add => run(&line(T::plus)),
        Binary::Sub => run(&line(T::minus)),
        Binary::Mul => run(&line(T::times)),
        Binary::Div => run(&line(T::over)),
        Binary::Min => run(&line(T::least)),
        Binary::Max => run(&line(T::most)),
        Binary::TruncMod => run(&line(T::remainder)),
        Binary::FloorDiv if is_float => run(&line(|a: T, b| T::from_f64(a.over(b).as_f64().floor()))),
        Binary::FloorDiv => run(&line(|a: T, b| {
            let quotient = a.over(b);
            quotient.minus(T::from_i64(rounds_up(a.minus(quotient.times(b)), b).into()))
        })),
        Binary::FloorMod => run(&line(|a: T, b| {
            let rest = a.remainder(b);
            if rounds_up(rest, b) { rest.plus(b) } else { rest }
        })),
        Binary::Pow => match b.as_slice::<T>()? {
            [power] if power.as_f64() == 2.0 => run(&line(|a: T, _| a.times(a))),
            [power] if power.as_f64() == 3.0 => run(&line(|a: T, _| a.times(a).times(a))),
            _ if is_float => run(&on_floats(f64::powf)),
            _ => run(&line(|a: T, b| T::from_i64(wrapping_power(a.as_i64(), b.as_i64())))),
        },
        Binary::Atan2 => run(&on_floats(f64::atan2)),
        Binary::And => run(&line(|a: T, b| T::from_i64(a.as_i64() & b.as_i64()))),
        Binary::Or => run(&line(|a: T, b| T::from_i64(a.as_i64() | b.as_i64()))),
        Binary::Xor => run(&line(|a: T, b| T::from_i64(a.as_i64() ^ b.as_i64()))),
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
    // A choice between a value and what stands in for a missing one mostly falls the same way throughout.
    if let [first, ..] = *condition.as_slice::<bool>()?
        && !condition.bytes().contains(&u8::from(!first))
    {
        return strided::broadcast(memory, if first { if_true } else { if_false }, &shape);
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
        let out = &mut out[done..][..length];
        let [c, t, f] = at.map(|at| at as usize);
        let flags = || condition[c..].iter().map(|&flag| flag != 0);
        let pick = std::hint::select_unpredictable;
        match steps {
            [1, 1, 1] => {
                return izip!(out, flags(), &sides[1][t..], &sides[0][f..])
                    .for_each(|(out, flag, t, f)| *out = pick(flag, *t, *f));
            }
            [1, 1, 0] => {
                return izip!(out, flags(), &sides[1][t..])
                    .for_each(|(out, flag, t)| *out = pick(flag, *t, sides[0][f]));
            }
            [1, 0, 1] => {
                return izip!(out, flags(), &sides[0][f..])
                    .for_each(|(out, flag, f)| *out = pick(flag, sides[1][t], *f));
            }
            [0, ..] => {
                let (side, at, step) =
                    if condition[c] != 0 { (sides[1], t, steps[1]) } else { (sides[0], f, steps[2]) };
                return if step == 0 { out.fill(side[at]) } else { out.copy_from_slice(&side[at..][..length]) };
            }
            _ => {}
        }
        for (out, k) in out.iter_mut().zip(0..) {
            let [c, t, f] = [0, 1, 2].map(|operand| (at[operand] + k * steps[operand]) as usize);
            *out = *std::hint::select_unpredictable(condition[c] != 0, &sides[1][t], &sides[0][f]);
        }
    });
}
