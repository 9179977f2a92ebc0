//! The rarer functions of float32, computed in float64 without branches, so that loops over them vectorise. They are
//! right to about eleven digits, so nearly every result is the correctly rounded one.
//!
//! Each gives NaN wherever its method does not hold. The caller then falls back on the C library.

use std::f64::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LN_2, LOG2_E, PI};

/// Adding this rounds to an integer, which is left in the low bits.
const ROUNDER: f64 = 6_755_399_441_055_744.0;
const FRACTION_BITS: u32 = 52;

/// `Σ coefficient(n) · xⁿ` for `n` below `N`.
#[inline(always)]
fn series<const N: usize>(x: f64, coefficients: [f64; N]) -> f64 {
    let mut sum = coefficients[N - 1];
    for index in (0..N - 1).rev() {
        sum = sum * x + coefficients[index];
    }
    sum
}

/// `1 / first!`, `1 / (first + step)!` and so on.
const fn inverse_factorials<const N: usize>(first: usize, step: usize) -> [f64; N] {
    let mut all = [0.0; N];
    let mut inverse = 1.0;
    let mut number = 0;
    while number < first + N * step {
        if number >= first && (number - first).is_multiple_of(step) {
            all[(number - first) / step] = inverse;
        }
        number += 1;
        inverse /= number as f64;
    }
    all
}

/// 1, 1/3, 1/5 and so on.
const fn inverse_odd_numbers<const N: usize>() -> [f64; N] {
    let mut all = [0.0; N];
    let mut index = 0;
    while index < N {
        all[index] = 1.0 / (2 * index + 1) as f64;
        index += 1;
    }
    all
}

#[inline(always)]
fn only_if(holds: bool, value: f64) -> f64 {
    if holds { value } else { f64::NAN }
}

/// Far beyond the range of float32, the result stops growing.
#[inline(always)]
fn exp(x: f64) -> f64 {
    let bounded = x.clamp(-300.0, 300.0);
    let shifted = bounded * LOG2_E + ROUNDER;
    let rest = bounded - (shifted - ROUNDER) * LN_2;
    let power_of_two = f64::from_bits(1f64.to_bits().wrapping_add(shifted.to_bits() << FRACTION_BITS));
    series(rest, const { inverse_factorials::<10>(0, 1) }) * power_of_two
}

#[inline(always)]
pub fn exp_m1(x: f64) -> f64 {
    if x.abs() < 1e-4 { x * series(x, [1.0, 0.5, 1.0 / 6.0]) } else { exp(x) - 1.0 }
}

/// For positive, finite numbers.
#[inline(always)]
pub fn ln(x: f64) -> f64 {
    // Splits `x` into a power of two, and a factor between 1/√2 and √2.
    let shifted = x.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let factor = f64::from_bits((shifted & ((1 << FRACTION_BITS) - 1)) + FRAC_1_SQRT_2.to_bits());
    let power = f64::from_bits(ROUNDER.to_bits() | shifted >> FRACTION_BITS) - (ROUNDER + 1023.0);
    let ratio = (factor - 1.0) / (factor + 1.0);
    let of_factor = 2.0 * ratio * series(ratio * ratio, const { inverse_odd_numbers::<7>() });
    only_if(x > 0.0 && x < f64::INFINITY, power * LN_2 + of_factor)
}

#[inline(always)]
pub fn pow(base: f64, power: f64) -> f64 {
    exp(power * ln(base))
}

#[inline(always)]
pub fn sinh(x: f64) -> f64 {
    let growth = exp_m1(x.abs());
    (0.5 * (growth + growth / (growth + 1.0))).copysign(x)
}

#[inline(always)]
pub fn cosh(x: f64) -> f64 {
    let growth = exp(x.abs());
    0.5 * (growth + 1.0 / growth)
}

#[inline(always)]
pub fn asinh(x: f64) -> f64 {
    let size = x.abs();
    (if size < 1e-5 { size } else { ln(size + (size * size + 1.0).sqrt()) }).copysign(x)
}

#[inline(always)]
pub fn acosh(x: f64) -> f64 {
    ln(x + (x * x - 1.0).sqrt())
}

/// The sine of `x + phase · π`, for `x` up to a million.
#[inline(always)]
fn wave(x: f64, phase: f64) -> f64 {
    // π in two parts, of which the first multiplies exactly.
    const HIGH: f64 = f64::from_bits(PI.to_bits() >> 24 << 24);
    const LOW: f64 = (PI - HIGH) + 1.224_646_799_147_353_2e-16;
    let shifted = x * FRAC_1_PI + phase + ROUNDER;
    let half_turns = shifted - ROUNDER - phase;
    let rest = x - half_turns * HIGH - half_turns * LOW;
    let sine = rest * series(-rest * rest, const { inverse_factorials::<8>(1, 2) });
    only_if(x.abs() < 1e6, f64::from_bits(sine.to_bits() ^ shifted.to_bits() << 63))
}

#[inline(always)]
pub fn sin(x: f64) -> f64 {
    wave(x, 0.0)
}

#[inline(always)]
pub fn cos(x: f64) -> f64 {
    wave(x, 0.5)
}

#[inline(always)]
pub fn tan(x: f64) -> f64 {
    sin(x) / cos(x)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every size and sign, the usual range more densely, and the edges.
    fn inputs() -> Vec<f64> {
        let mut random = fastrand::Rng::with_seed(4);
        let mut all = vec![0.0, -0.0, 1.0, -1.0, 2.0, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::NAN];
        all.extend((0..3000).map(|_| f32::from_bits(random.u32(..))));
        all.extend((0..3000).map(|_| (random.f32() - 0.5) * [2.0, 20.0, 200.0][random.usize(..3)]));
        all.into_iter().map(f64::from).collect()
    }

    fn is_right_or_declined(got: f64, want: f64) -> bool {
        got.is_nan() || got as f32 == want as f32 || (got - want).abs() <= 1e-9 * want.abs()
    }

    #[test]
    fn each_function_is_right_wherever_it_answers() {
        type Function = fn(f64) -> f64;
        let pairs: [(Function, Function); 9] = [
            (exp_m1, f64::exp_m1),
            (ln, f64::ln),
            (sinh, f64::sinh),
            (cosh, f64::cosh),
            (asinh, f64::asinh),
            (acosh, f64::acosh),
            (sin, f64::sin),
            (cos, f64::cos),
            (tan, f64::tan),
        ];
        for (index, (own, exact)) in pairs.into_iter().enumerate() {
            assert!(!own(0.5).is_nan() || !own(1.5).is_nan(), "function {index} never answers");
            for x in inputs() {
                assert!(is_right_or_declined(own(x), exact(x)), "function {index} of {x} gave {}", own(x));
            }
        }
    }

    #[test]
    fn so_is_a_power() {
        let all = inputs();
        let edges = all[..9].iter().flat_map(|a| all[..9].iter().map(move |b| (a, b)));
        for (&a, &b) in all.iter().zip(&all[1..]).chain(edges) {
            assert!(is_right_or_declined(pow(a, b), a.powf(b)), "{a} to the power of {b} gave {}", pow(a, b));
        }
        assert_eq!(pow(2.0, 10.0) as f32, 1024.0);
    }
}
