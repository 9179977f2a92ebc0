//! Special functions that neither target has, as formulas. They are computed in float64, since their terms cancel.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use tfport_ir::op::Unary;
use tfport_ir::{Result, ensure};
use tfport_tensor::DType;

use super::formula::{Term, outputs};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("Lgamma", |cx| in_float64(cx, log_gamma)),
    ("Digamma", |cx| in_float64(cx, digamma)),
    ("Ndtri", |cx| in_float64(cx, |p| normal_quantile(p - 0.5, p.min(-p + 1)))),
    ("Erfinv", |cx| in_float64(cx, |x| normal_quantile(x / 2, (-x.apply(Unary::Abs) + 1) / 2) * FRAC_1_SQRT_2)),
];

/// How far an argument is raised, by the functions' recurrences, to where their asymptotic series are exact.
const RAISE: i32 = 12;

fn in_float64(cx: &mut Lowering<'_>, function: for<'a> fn(Term<'a>) -> Term<'a>) -> Result<Outputs> {
    let [x] = cx.inputs()?;
    ensure!(cx.dtype(x).is_float(), "expected floats, not {}", cx.ty(x));
    outputs(cx, [x], |[x]| [function(x.cast(DType::F64)).cast(x.dtype())])
}

/// The lowest power comes first.
fn polynomial<'a>(x: Term<'a>, coefficients: &[f64]) -> Term<'a> {
    coefficients.iter().rev().fold(x.number(0), |sum, &coefficient| sum * x + coefficient)
}

/// The argument that the reflection formulas need, and the angle for them, which is exactly 0 at a pole.
fn reflected(x: Term<'_>) -> [Term<'_>; 2] {
    [x.unless(!x.greater(0), -x + 1), (x - x.apply(Unary::Round)) * PI]
}

fn log_gamma(x: Term<'_>) -> Term<'_> {
    const STIRLING: [f64; 6] = [1. / 12., -1. / 360., 1. / 1260., -1. / 1680., 1. / 1188., -691. / 360_360.];
    let [positive, angle] = reflected(x);
    let (small, raised) = (positive.less(RAISE), positive + RAISE);
    let steps = (1..RAISE).fold(positive, |product, step| product * (positive + step));
    let z = positive.unless(small, raised);
    let series =
        (z - 0.5) * z.apply(Unary::Log) - z + (2. * PI).ln() / 2. + polynomial(z.number(1) / (z * z), &STIRLING) / z;
    let direct = series.unless(small, series - steps.apply(Unary::Log));
    let mirrored = (x.number(PI) / angle.apply(Unary::Sin).apply(Unary::Abs)).apply(Unary::Log) - direct;
    direct
        .unless(!x.greater(0), mirrored)
        .unless(x.equals(1) | x.equals(2), 0)
        .unless(x.apply(Unary::IsInf), f64::INFINITY)
}

/// TensorFlow gives NaN at the poles, except at 0.
fn digamma(x: Term<'_>) -> Term<'_> {
    const SERIES: [f64; 7] = [0., 1. / 12., -1. / 120., 1. / 252., -1. / 240., 1. / 132., -691. / 32_760.];
    let ([positive, angle], one) = (reflected(x), x.number(1));
    let z = positive + RAISE;
    let series = z.apply(Unary::Log) - one / (z * 2) - polynomial(one / (z * z), &SERIES);
    let direct = (0..RAISE).fold(series, |sum, step| sum - one / (positive + step));
    let mirrored = direct - angle.apply(Unary::Cos) / angle.apply(Unary::Sin) * PI;
    direct.unless(!x.greater(0), mirrored.unless(angle.equals(0), f64::NAN)).unless(x.equals(0), -one / x)
}

/// Numerators and denominators of Wichura's algorithm AS 241: for the centre, the tails, and the far tails.
const QUANTILE: [[[f64; 8]; 2]; 3] = [
    [
        [
            3.3871328727963665,
            133.14166789178438,
            1971.5909503065513,
            13731.69376550946,
            45921.95393154987,
            67265.7709270087,
            33430.57558358813,
            2509.0809287301227,
        ],
        [
            1.0,
            42.31333070160091,
            687.1870074920579,
            5394.196021424751,
            21213.794301586597,
            39307.89580009271,
            28729.085735721943,
            5226.495278852854,
        ],
    ],
    [
        [
            1.4234371107496835,
            4.630337846156546,
            5.769497221460691,
            3.6478483247632045,
            1.2704582524523684,
            0.2417807251774506,
            0.022723844989269184,
            0.0007745450142783414,
        ],
        [
            1.0,
            2.053191626637759,
            1.6763848301838038,
            0.6897673349851,
            0.14810397642748008,
            0.015198666563616457,
            0.0005475938084995345,
            1.0507500716444169e-09,
        ],
    ],
    [
        [
            6.657904643501103,
            5.463784911164114,
            1.7848265399172913,
            0.29656057182850487,
            0.026532189526576124,
            0.0012426609473880784,
            2.7115555687434876e-05,
            2.0103343992922881e-07,
        ],
        [
            1.0,
            0.599832206555888,
            0.1369298809227358,
            0.014875361290850615,
            0.0007868691311456133,
            1.8463183175100548e-05,
            1.421511758316446e-07,
            2.0442631033899397e-15,
        ],
    ],
];

/// `offset` is the probability less a half, and `tail` the smaller of it and its complement.
pub(super) fn normal_quantile<'a>(offset: Term<'a>, tail: Term<'a>) -> Term<'a> {
    let ratio = |region: usize, x| polynomial(x, &QUANTILE[region][0]) / polynomial(x, &QUANTILE[region][1]);
    let depth = (-tail.apply(Unary::Log)).apply(Unary::Sqrt);

    let outer =
        ratio(1, depth - 1.6).unless(depth.greater(5), ratio(2, depth - 5)).unless(tail.equals(0), f64::INFINITY);
    (offset * ratio(0, -offset * offset + 0.180_625)).unless(tail.less(0.075), outer * offset.apply(Unary::Sign))
}
