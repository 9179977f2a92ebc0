//! Elementary functions without branches, so that loops over them vectorise. Each is within a few units in the last
//! place, keeps NaN, and has the right limits at the infinities.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use crate::vectorized;

/// A function that a product can apply to its results while they are in the cache.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Activation {
    #[default]
    None,
    Relu,
    Relu6,
    Exp,
    Erf,
    Sigmoid,
    Tanh,
    Swish,
    Gelu,
    /// GELU's approximation by `tanh`.
    GeluTanh,
}

impl Activation {
    /// The interval, if the function only clamps to one.
    pub(crate) fn bounds(self) -> Option<[f32; 2]> {
        match self {
            Self::None => Some([f32::NEG_INFINITY, f32::INFINITY]),
            Self::Relu => Some([0.0, f32::INFINITY]),
            Self::Relu6 => Some([0.0, 6.0]),
            _ => None,
        }
    }

    /// Applies the function in place.
    pub fn apply(self, values: &mut [f32]) {
        macro_rules! map {
            (|$x:ident| $result:expr) => {
                vectorized(
                    #[inline(always)]
                    || {
                        for value in values {
                            let $x = *value;
                            *value = $result;
                        }
                    },
                )
            };
        }
        match self {
            Self::None => {}
            Self::Relu => map!(|x| clamp(x, 0.0, f32::INFINITY)),
            Self::Relu6 => map!(|x| clamp(x, 0.0, 6.0)),
            Self::Exp => map!(|x| exp(x)),
            Self::Erf => map!(|x| erf(x)),
            Self::Sigmoid => map!(|x| sigmoid(x)),
            Self::Tanh => map!(|x| tanh(x)),
            Self::Swish => map!(|x| x * sigmoid(x)),
            Self::Gelu => map!(|x| 0.5 * x * erfc(-x * FRAC_1_SQRT_2)),
            Self::GeluTanh => map!(|x| x * sigmoid(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x))),
        }
    }
}

#[inline(always)]
pub(crate) fn clamp(x: f32, low: f32, high: f32) -> f32 {
    let x = if x < low { low } else { x };
    if x > high { high } else { x }
}

/// Coefficients run from the highest power down.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for coefficient in &coefficients[1..] {
        sum = sum * x + coefficient;
    }
    sum
}

/// Results too small to be normal are 0, as in TensorFlow, whose threads flush them. They would be very slow too.
#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    /// Adding this rounds to an integer, which is left in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    const SMALLEST: f32 = -87.336_54;
    let bounded = clamp(x, SMALLEST, 89.0);
    let shifted = bounded * LOG2_E + ROUNDER;
    let power = shifted - ROUNDER;
    // ln 2 in two parts, of which the first multiplies exactly.
    let rest = bounded - power * (355.0 / 512.0) + power * 2.121_944_4e-4;
    let series = polynomial(rest, [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
    // Adding to the exponent's bits cannot make a subnormal on the way; the last doubling overflows where it should.
    let power = shifted.to_bits().wrapping_sub(ROUNDER.to_bits()).wrapping_sub(u32::from(x > 1.0));
    let result = f32::from_bits(series.to_bits().wrapping_add(power << 23));
    if x < SMALLEST {
        0.0
    } else if x <= 1.0 {
        result
    } else if x > 1.0 {
        result * 2.0
    } else {
        x
    }
}

#[inline(always)]
fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
fn tanh(x: f32) -> f32 {
    let near_zero =
        x * polynomial(x * x, [-1382.0 / 155_925.0, 62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0]);
    let elsewhere = (1.0 - 2.0 / (exp(2.0 * x.abs()) + 1.0)).copysign(x);
    if x.abs() < 0.35 { near_zero } else { elsewhere }
}

/// `exp(-x²) · t · P(t)` with `t = 1 / (1 + |x| / 2)`, where `P` is a least-squares fit on `|x|` up to 10.
#[inline(always)]
fn erfc(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.5 * x.abs());
    let tail = exp(-x * x)
        * t
        * polynomial(
            t,
            [
                0.013534022,
                -0.12961006,
                0.44280052,
                -0.6870302,
                0.43413785,
                -0.104520515,
                0.22744267,
                0.23828885,
                0.28289393,
                0.2820629,
            ],
        );
    if x < 0.0 { 2.0 - tail } else { tail }
}

#[inline(always)]
fn erf(x: f32) -> f32 {
    let series = polynomial(x * x, [-1.0 / 1320.0, 1.0 / 216.0, -1.0 / 42.0, 0.1, -1.0 / 3.0, 1.0]);
    if x.abs() < 0.5 { FRAC_2_SQRT_PI * x * series } else { (1.0 - erfc(x.abs())).copysign(x) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_are_close_to_their_double_precision_values() {
        type Exact = fn(f64) -> f64;
        let cases: [(Activation, Exact); 3] = [
            (Activation::Exp, f64::exp),
            (Activation::Tanh, f64::tanh),
            (Activation::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
        ];
        let inputs: Vec<f32> = (-8700..8870).map(|i| i as f32 / 100.0).chain([1e-20, -1e-6]).collect();
        for (function, exact) in cases {
            let mut got = inputs.clone();
            function.apply(&mut got);
            for (&x, got) in inputs.iter().zip(got) {
                let want = exact(x.into());
                assert!((f64::from(got) - want).abs() <= 6e-7 * want.abs(), "{function:?}({x}) = {got}, not {want}");
            }
        }
    }

    #[test]
    fn erf_has_its_tabulated_values() {
        for (x, want) in [(0.1, 0.112_462_92), (0.5, 0.520_499_9), (-1.0, -0.842_700_8), (2.0, 0.995_322_3), (9.0, 1.0)]
        {
            assert!((erf(x) - want).abs() < 3e-7, "erf({x}) = {}", erf(x));
        }
    }

    #[test]
    fn limits_and_nan_are_kept() {
        let infinity = f32::INFINITY;
        assert_eq!([exp(-infinity), exp(88.73), exp(infinity), exp(0.0)], [0.0, infinity, infinity, 1.0]);
        assert_eq!([sigmoid(-infinity), sigmoid(infinity), tanh(-infinity), erf(infinity)], [0.0, 1.0, -1.0, 1.0]);
        assert!([exp, sigmoid, tanh, erf].iter().all(|function| function(f32::NAN).is_nan()));
    }
}
