//! Functions of one element.

use bytemuck::Pod;
use tfport_compute::{Activation, doubles, threads, vectorized, with_math};
use tfport_ir::op::Unary;
use tfport_tensor::{DType, Element, Tensor};

use super::number::{Number, narrow, widen, with_wide};
use crate::error::Result;
use crate::memory::Memory;

/// The function as a float32 product applies it, if it can.
pub(crate) fn activation(unary: Unary) -> Option<Activation> {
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

pub(super) fn map<T: Element, U: Element + Pod>(
    memory: &mut Memory,
    x: &Tensor,
    function: impl Fn(T) -> U + Copy,
) -> Result<Tensor> {
    map_to(memory, x, U::DTYPE, function)
}

fn test<T: Element>(memory: &mut Memory, x: &Tensor, holds: impl Fn(T) -> bool + Copy) -> Result<Tensor> {
    map_to(memory, x, DType::Bool, move |value| u8::from(holds(value)))
}

fn map_to<T: Element, U: Pod>(
    memory: &mut Memory,
    x: &Tensor,
    dtype: DType,
    function: impl Fn(T) -> U + Copy,
) -> Result<Tensor> {
    let input = x.as_slice::<T>()?;
    let mut buffer = memory.buffer(dtype, x.shape())?;
    let out = buffer.slice::<U>();
    vectorized(
        #[inline(always)]
        move || {
            // A copy of its own shows the compiler that no result overwrites what the function holds.
            let own = function;
            for (out, &value) in out.iter_mut().zip(input) {
                *out = own(value);
            }
        },
    );
    Ok(buffer.finish())
}

pub(super) fn unary(memory: &mut Memory, unary: Unary, x: &Tensor) -> Result<Tensor> {
    let dtype = x.dtype();
    if dtype == DType::Bool {
        return test(memory, x, |value: bool| !value);
    }
    let x = &*widen(memory, x)?;
    let result = match (unary, float_kernel(unary).filter(|_| x.dtype() == DType::F32)) {
        (Unary::IsNan, _) => return with_wide!(dtype, T => test(memory, x, T::is_nan)),
        (Unary::IsInf, _) => return with_wide!(dtype, T => test(memory, x, |value: T| value.as_f64().is_infinite())),
        (_, Some(kernel)) => of_floats(memory, x, kernel),
        (_, None) => with_wide!(dtype, T => any_unary::<T>(memory, unary, x)),
    };
    narrow(memory, result?, dtype)
}

fn of_floats(memory: &mut Memory, x: &Tensor, kernel: FloatKernel) -> Result<Tensor> {
    let input = x.as_slice::<f32>()?;
    memory.filled(x.shape(), |out| {
        threads::for_rows(out, 16, input.len() / kernel.per_nanosecond(), &|first, out| {
            kernel.apply(&input[first * 16..][..out.len()], out);
        });
        Ok(())
    })
}

/// Replaces each NaN by what `exact` gives for its position.
pub(super) fn mend(results: &mut [f32], exact: impl Fn(usize) -> f32) {
    if results.iter().fold(false, |any, result| any | result.is_nan()) {
        results
            .iter_mut()
            .enumerate()
            .filter(|(_, result)| result.is_nan())
            .for_each(|(at, result)| *result = exact(at));
    }
}

/// A vectorised function of float32.
#[derive(Clone, Copy)]
pub(crate) enum FloatKernel {
    /// It takes about as long as a copy.
    Quick(fn(&[f32], &mut [f32])),
    Total(fn(&[f32], &mut [f32])),
    /// It leaves NaN where its method does not hold.
    Partial(fn(&[f32], &mut [f32]), Unary),
}

impl FloatKernel {
    /// Roughly, in elements.
    pub(super) fn per_nanosecond(self) -> usize {
        if matches!(self, Self::Quick(_)) { 16 } else { 2 }
    }

    #[inline]
    pub(super) fn apply(self, input: &[f32], out: &mut [f32]) {
        match self {
            Self::Quick(kernel) | Self::Total(kernel) => kernel(input, out),
            Self::Partial(kernel, unary) => {
                kernel(input, out);
                mend(out, |at| exact(unary)(input[at].into()) as f32);
            }
        }
    }
}

pub(crate) fn float_kernel(unary: Unary) -> Option<FloatKernel> {
    macro_rules! each {
        (|$math:pat_param, $x:ident| $result:expr) => {
            |input, out| {
                with_math(
                    #[inline(always)]
                    |$math| {
                        for (out, &$x) in out.iter_mut().zip(input) {
                            *out = $result;
                        }
                    },
                )
            }
        };
    }
    macro_rules! single {
        ($method:ident) => {
            FloatKernel::Total(each!(|math, x| math.$method(x)))
        };
    }
    macro_rules! double {
        ($function:ident) => {
            FloatKernel::Partial(each!(|_, x| doubles::$function(x.into()) as f32), unary)
        };
    }
    Some(match unary {
        Unary::Floor => FloatKernel::Total(each!(|_, x| x.floor())),
        Unary::Ceil => FloatKernel::Total(each!(|_, x| x.ceil())),
        Unary::Round => FloatKernel::Total(each!(|_, x| x.round_ties_even())),
        Unary::Sqrt => FloatKernel::Total(each!(|_, x| x.sqrt())),
        Unary::Rsqrt => FloatKernel::Total(each!(|_, x| x.sqrt().recip())),
        Unary::Reciprocal => FloatKernel::Total(each!(|_, x| x.recip())),
        Unary::Abs => FloatKernel::Quick(each!(|_, x| x.abs())),
        Unary::Neg => FloatKernel::Quick(each!(|_, x| -x)),
        Unary::Sign => FloatKernel::Quick(each!(|_, x| if x.abs() > 0.0 { 1f32.copysign(x) } else { x })),
        Unary::Relu => FloatKernel::Quick(each!(|math, x| math.relu(x))),
        Unary::Relu6 => FloatKernel::Quick(each!(|math, x| math.relu6(x))),
        Unary::Exp => single!(exp),
        Unary::Sigmoid => single!(sigmoid),
        Unary::Tanh => single!(tanh),
        Unary::Erf => single!(erf),
        Unary::Erfc => single!(erfc),
        Unary::Gelu => single!(gelu),
        Unary::GeluTanh => single!(gelu_tanh),
        Unary::Asin => single!(asin),
        Unary::Acos => single!(acos),
        Unary::Atan => single!(atan),
        Unary::Expm1 => double!(exp_m1),
        Unary::Log => double!(ln),
        Unary::Log1p => FloatKernel::Partial(each!(|math, x| math.ln_1p(x)), unary),
        Unary::Sin => double!(sin),
        Unary::Cos => double!(cos),
        Unary::Tan => double!(tan),
        Unary::Sinh => double!(sinh),
        Unary::Cosh => double!(cosh),
        Unary::Asinh => double!(asinh),
        Unary::Acosh => double!(acosh),
        Unary::Atanh => FloatKernel::Partial(each!(|math, x| math.atanh(x)), unary),
        Unary::Softplus => single!(softplus),
        Unary::Elu => single!(elu),
        _ => return None,
    })
}

fn any_unary<T: Number>(memory: &mut Memory, unary: Unary, x: &Tensor) -> Result<Tensor> {
    let [zero, one, six, minus_one] = [0, 1, 6, -1].map(T::from_i64);
    let sign_unless_positive = move |x: T| if x < zero { minus_one } else { x };
    match unary {
        Unary::Abs => map(memory, x, move |x: T| if x <= zero { zero.minus(x) } else { x }),
        Unary::Neg => map(memory, x, move |x: T| x.times(minus_one)),
        Unary::Sign => map(memory, x, move |x: T| if x > zero { one } else { sign_unless_positive(x) }),
        Unary::Relu => map(memory, x, move |x: T| x.most(zero)),
        Unary::Relu6 => map(memory, x, move |x: T| x.most(zero).least(six)),
        Unary::Not => map(memory, x, move |x: T| minus_one.minus(x)),
        Unary::Reciprocal => map(memory, x, move |x: T| one.over(x)),
        _ => {
            let function = exact(unary);
            map(memory, x, move |x: T| T::from_f64(function(x.as_f64())))
        }
    }
}

/// The C library's form of a function of floats.
fn exact(unary: Unary) -> fn(f64) -> f64 {
    use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
    match unary {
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
        Unary::Abs | Unary::Neg | Unary::Sign | Unary::Relu | Unary::Relu6 | Unary::Not | Unary::Reciprocal => {
            unreachable!("these are computed in their own type")
        }
        Unary::IsNan | Unary::IsInf => unreachable!("these give booleans"),
    }
}
