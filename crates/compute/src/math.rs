//! Elementary functions without branches, so that loops over them vectorise. Each is within a few units in the last
//! place, keeps NaN, and has the right limits at the infinities.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2, LN_2, LOG2_E, PI};

use crate::with_math;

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
            ($function:ident) => {
                with_math(
                    #[inline(always)]
                    |math| {
                        for value in values {
                            *value = math.$function(*value);
                        }
                    },
                )
            };
        }
        match self {
            Self::None => {}
            Self::Relu => map!(relu),
            Self::Relu6 => map!(relu6),
            Self::Exp => map!(exp),
            Self::Erf => map!(erf),
            Self::Sigmoid => map!(sigmoid),
            Self::Tanh => map!(tanh),
            Self::Gelu => map!(gelu),
            Self::GeluTanh => map!(gelu_tanh),
        }
    }
}

#[inline(always)]
pub(crate) fn clamp(x: f32, low: f32, high: f32) -> f32 {
    let x = if x < low { low } else { x };
    if x > high { high } else { x }
}

struct ExpParts {
    excess: f32,
    /// A power of two.
    scale: f32,
}

/// The functions, for the instruction set that [`with_math`] compiles a loop for.
///
/// The coefficients that are not plain fractions were fitted for the least relative error.
#[derive(Clone, Copy)]
pub struct Math {
    /// Without an instruction for it, a fused multiply-add would be a slow call.
    pub(crate) fuses: bool,
}

#[allow(missing_docs)]
impl Math {
    #[inline(always)]
    pub(crate) fn mul_add(self, a: f32, b: f32, term: f32) -> f32 {
        if self.fuses { a.mul_add(b, term) } else { a * b + term }
    }

    /// Coefficients run from the highest power down.
    #[inline(always)]
    fn polynomial<const N: usize>(self, x: f32, coefficients: [f32; N]) -> f32 {
        let mut sum = coefficients[0];
        for &coefficient in &coefficients[1..] {
            sum = self.mul_add(sum, x, coefficient);
        }
        sum
    }

    #[inline(always)]
    pub fn relu(self, x: f32) -> f32 {
        clamp(x, 0.0, f32::INFINITY)
    }

    #[inline(always)]
    pub fn relu6(self, x: f32) -> f32 {
        clamp(x, 0.0, 6.0)
    }

    /// `exp(x)` as `(1 + excess) · scale`, for `x` from -88 to 88. At -88 the scale is 0.
    #[inline(always)]
    fn exp_parts(self, x: f32) -> ExpParts {
        /// Adding this rounds to an integer, and leaves in the low bits the exponent of that power of two.
        const ROUNDER: f32 = 12_582_912.0 + 127.0;
        /// Of `(exp(x) - 1) / x`.
        const FIT: [f32; 6] = [0.0013882518, 0.008366538, 0.0416672, 0.16666543, 0.49999997, 1.0];
        let shifted = self.mul_add(x, LOG2_E, ROUNDER);
        let power = shifted - ROUNDER;
        // ln 2 in two parts, of which the first multiplies exactly.
        let rest = self.mul_add(power, 2.121_944_4e-4, self.mul_add(power, -355.0 / 512.0, x));
        ExpParts { excess: rest * self.polynomial(rest, FIT), scale: f32::from_bits(shifted.to_bits() << 23) }
    }

    /// For `x` up to 88. Results too small to be normal are 0, as in TensorFlow, whose threads flush them. They would be
    /// very slow too.
    #[inline(always)]
    pub(crate) fn bounded_exp(self, x: f32) -> f32 {
        const SMALLEST: f32 = -87.336_54;
        let ExpParts { excess, scale } = self.exp_parts(if x < SMALLEST { -88.0 } else { x });
        self.mul_add(excess, scale, scale)
    }

    #[inline(always)]
    pub fn exp(self, x: f32) -> f32 {
        const EXP_OF_8: f32 = 2980.958;
        // The largest results have a power of two that is no float, so they get one factor afterwards.
        let [taken, factor] = if x > 80.0 { [8.0, EXP_OF_8] } else { [0.0, 1.0] };
        self.bounded_exp(clamp(x, f32::NEG_INFINITY, 89.0) - taken) * factor
    }

    #[inline(always)]
    pub fn elu(self, x: f32) -> f32 {
        let ExpParts { excess, scale } = self.exp_parts(clamp(x, -20.0, 0.0));
        if x < 0.0 { self.mul_add(excess, scale, scale - 1.0) } else { x }
    }

    /// `ln(1 + x)` for `x` from -1/2 to 1, as `2 · atanh(x / (2 + x))`.
    #[inline(always)]
    fn short_ln_1p(self, x: f32) -> f32 {
        const FIT: [f32; 5] = [0.00054710923, 0.0021876409, 0.012506727, 0.08333302, 1.0];
        let ratio = x / self.mul_add(0.5, x, 1.0);
        ratio * self.polynomial(ratio * ratio, FIT)
    }

    /// NaN also unless `1 + x` is positive and below 10³⁷.
    #[inline(always)]
    pub fn ln_1p(self, x: f32) -> f32 {
        // `1 + x` is a power of two times about 1. Dividing both its terms by that power loses none of `x`.
        let exponent = ((1.0 + x).to_bits().wrapping_sub(0.75f32.to_bits())).cast_signed() >> 23;
        let inverse = f32::from_bits(1f32.to_bits().wrapping_sub(exponent.cast_unsigned() << 23));
        let result = self.mul_add(exponent as f32, LN_2, self.short_ln_1p(self.mul_add(x, inverse, inverse - 1.0)));
        if x > -1.0 && x < 1e37 { result.copysign(x) } else { f32::NAN }
    }

    /// NaN also at -1 and 1.
    #[inline(always)]
    pub fn atanh(self, x: f32) -> f32 {
        (0.5 * self.ln_1p(2.0 * x.abs() / (1.0 - x.abs()))).copysign(x)
    }

    #[inline(always)]
    pub fn softplus(self, x: f32) -> f32 {
        self.relu(x) + self.short_ln_1p(self.bounded_exp(-x.abs()))
    }

    #[inline(always)]
    pub fn sigmoid(self, x: f32) -> f32 {
        1.0 / (1.0 + self.exp(-x))
    }

    /// An odd function that rises to 1 at `end`, as `x · P(x²) / Q(x²)`.
    #[inline(always)]
    fn saturating<const N: usize>(self, x: f32, end: f32, above: [f32; N], below: [f32; N]) -> f32 {
        let square = x * x;
        let ratio = clamp(x * self.polynomial(square, above) / self.polynomial(square, below), -1.0, 1.0);
        if x.abs() >= end { 1f32.copysign(x) } else { ratio }
    }

    #[inline(always)]
    pub fn tanh(self, x: f32) -> f32 {
        let above = [1.335_469_25e-8, 2.060_910_6e-5, 0.003_495_589_8, 0.133_810_27, 1.0];
        let below = [7.776_571_4e-7, 0.000_328_563_74, 0.025_876_988, 0.467_143_42, 1.0];
        self.saturating(x, 9.0, above, below)
    }

    #[inline(always)]
    pub fn erf(self, x: f32) -> f32 {
        let above = [1.986_782_8e-6, 0.000_284_566_7, 0.003_883_364_4, 0.053_101_808, 0.193_545_49, FRAC_2_SQRT_PI];
        let below = [3.742_022e-5, 0.001_185_576_8, 0.015_207_292, 0.115_350_19, 0.504_857_8, 1.0];
        self.saturating(x, 3.9, above, below)
    }

    /// `exp(-x²) · t · P(t)` with `t = 1 / (1 + |x| / 2)`, where `P` holds for `|x|` up to 10.
    #[inline(always)]
    pub fn erfc(self, x: f32) -> f32 {
        const FIT: [f32; 10] = [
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
        ];
        let t = 1.0 / self.mul_add(0.5, x.abs(), 1.0);
        let tail = self.bounded_exp(-x * x) * t * self.polynomial(t, FIT);
        if x < 0.0 { 2.0 - tail } else { tail }
    }

    #[inline(always)]
    pub fn gelu(self, x: f32) -> f32 {
        0.5 * x * self.erfc(-x * FRAC_1_SQRT_2)
    }

    #[inline(always)]
    pub fn gelu_tanh(self, x: f32) -> f32 {
        x * self.sigmoid(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x))
    }

    /// NaN also if both are zero, or both infinite.
    #[inline(always)]
    pub fn atan2(self, y: f32, x: f32) -> f32 {
        const FIT: [f32; 9] =
            [0.0028499332, -0.016068816, 0.04269185, -0.07504325, 0.106409505, -0.1420365, 0.1999262, -0.33333072, 1.0];
        let is_steep = y.abs() > x.abs();
        let [rise, run] = if is_steep { [x, y] } else { [y, x] };
        let slope = (rise / run).abs();
        let from_axis = slope * self.polynomial(slope * slope, FIT);
        let angle = if is_steep { FRAC_PI_2 - from_axis } else { from_axis };
        (if x < 0.0 { PI - angle } else { angle }).copysign(y)
    }

    #[inline(always)]
    pub fn atan(self, x: f32) -> f32 {
        self.atan2(x, 1.0)
    }

    /// The arc sine of `|x|` up to a half, and from there on half its arc cosine.
    #[inline(always)]
    fn short_arc(self, x: f32) -> f32 {
        const FIT: [f32; 6] = [0.04263534, 0.02385838, 0.04555013, 0.074944355, 0.1666679, 1.0];
        let sine = if x.abs() <= 0.5 { x.abs() } else { (0.5 - 0.5 * x.abs()).sqrt() };
        sine * self.polynomial(sine * sine, FIT)
    }

    #[inline(always)]
    pub fn asin(self, x: f32) -> f32 {
        let arc = self.short_arc(x);
        (if x.abs() <= 0.5 { arc } else { FRAC_PI_2 - 2.0 * arc }).copysign(x)
    }

    #[inline(always)]
    pub fn acos(self, x: f32) -> f32 {
        let arc = self.short_arc(x);
        let of_size = if x.abs() <= 0.5 { FRAC_PI_2 - arc } else { 2.0 * arc };
        if x < 0.0 { PI - of_size } else { of_size }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOTH: [Math; 2] = [Math { fuses: false }, Math { fuses: true }];

    #[test]
    fn functions_are_close_to_their_double_precision_values() {
        type Pair = (fn(Math, f32) -> f32, fn(f64) -> f64);
        let pairs: [Pair; 11] = [
            (Math::atanh, |x| if x.abs() < 1.0 { x.atanh() } else { f64::NAN }),
            (Math::elu, |x| if x < 0.0 { x.exp_m1() } else { x }),
            (Math::softplus, |x| x.max(0.0) + (-x.abs()).exp().ln_1p()),
            (Math::ln_1p, |x| if x > -1.0 && (x as f32) < 1e37 { x.ln_1p() } else { f64::NAN }),
            (Math::exp, f64::exp),
            (Math::tanh, f64::tanh),
            (Math::sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
            (Math::atan, f64::atan),
            (Math::asin, f64::asin),
            (Math::acos, f64::acos),
            (|math, x| math.atan2(0.3 * x.signum(), x), |x| f64::from(0.3 * x.signum() as f32).atan2(x)),
        ];
        let ordinary = (-8700..8870).map(|i| i as f32 / 100.0);
        let of_every_size =
            (-370..380).flat_map(|tenths| [1.0, -1.0].map(|sign| sign * 10f32.powf(tenths as f32 / 10.0)));
        let inputs: Vec<f32> = ordinary.chain(of_every_size).collect();
        for (index, (own, exact)) in pairs.into_iter().enumerate() {
            for (&x, math) in inputs.iter().flat_map(|x| BOTH.map(|math| (x, math))) {
                let (got, want) = (f64::from(own(math, x)), exact(x.into()));
                // A subnormal result may be 0.
                let is_close = (got - want).abs() <= (6e-7 * want.abs()).max(f32::MIN_POSITIVE.into());
                let is_close = is_close || got == f64::from(want as f32) || got.is_nan() && want.is_nan();
                assert!(is_close, "function {index} of {x} is {got}, not {want}");
            }
        }
    }

    #[test]
    fn erf_has_its_tabulated_values() {
        let table = [(0.1, 0.112_462_92), (0.5, 0.520_499_9), (-1.0, -0.842_700_8), (2.0, 0.995_322_3), (9.0, 1.0)];
        for (x, want) in table {
            assert!(BOTH.iter().all(|math| (math.erf(x) - want).abs() < 3e-7), "erf({x})");
        }
    }

    #[test]
    fn limits_and_nan_are_kept() {
        let infinity = f32::INFINITY;
        for math in BOTH {
            assert_eq!([-infinity, 88.73, infinity, 0.0].map(|x| math.exp(x)), [0.0, infinity, infinity, 1.0]);
            assert_eq!([-infinity, infinity].map(|x| math.sigmoid(x)), [0.0, 1.0]);
            assert_eq!([math.tanh(-infinity), math.erf(infinity), math.atan(infinity)], [-1.0, 1.0, FRAC_PI_2]);
            let functions = [Math::exp, Math::sigmoid, Math::tanh, Math::erf, Math::atan, Math::asin, Math::acos];
            assert!([Math::elu, Math::softplus, Math::ln_1p].iter().all(|function| function(math, f32::NAN).is_nan()));
            assert_eq!([-infinity, infinity].map(|x| [math.elu(x), math.softplus(x)]), [[-1.0, 0.0], [infinity; 2]]);
            assert!((math.ln_1p(3e30) - 70.176_16).abs() < 2e-5);
            assert!(functions.iter().all(|function| function(math, f32::NAN).is_nan()));
        }
    }
}
