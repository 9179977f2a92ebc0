//! Fourier transforms, as products with tables of cosines and sines. Their cost grows with the square of the length.

use std::f64::consts::TAU;

use tfport_ir::op::Unary;
use tfport_ir::{Result, ensure};
use tfport_tensor::DType::{F64, I64};

use super::formula::{Term, formula, outputs};
use super::{Lowering, Ops, Outputs, complex};

pub(super) const OPS: Ops = &[
    ("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", transform),
    ("RFFT RFFT2D RFFT3D", from_real),
    ("IRFFT IRFFT2D IRFFT3D", to_real),
];

/// The last axes of the first operand, as many as the op transforms.
fn axes(cx: &Lowering<'_>, rank: usize) -> Result<std::ops::Range<usize>> {
    let count =
        [("2D", 2), ("3D", 3)].into_iter().find(|(suffix, _)| cx.op().ends_with(suffix)).map_or(1, |(_, count)| count);
    ensure!(count <= rank, "a transform over {count} axes needs more than rank {rank}");
    Ok(rank - count..rank)
}

/// The cosines and sines of `2π jk / period`, for `j` below `rows` and `k` below `columns`.
fn waves<'a>(rows: Term<'a>, columns: Term<'a>, period: Term<'a>) -> [Term<'a>; 2] {
    let turns = (rows.iota().trailing(1) * columns.iota() % period.max(1)).cast(F64) / period;
    [Unary::Cos, Unary::Sin].map(|wave| (turns * TAU).apply(wave))
}

/// `x` times `table`, along one of its axes.
fn along<'a>(x: Term<'a>, axis: usize, table: Term<'a>) -> Term<'a> {
    let last = x.rank().saturating_sub(1);
    let product = x.move_axis(axis, last).unsqueeze(0).matmul(table);
    product.op(tfport_ir::Op::Squeeze(0), &[]).move_axis(last, axis)
}

fn one_axis<'a>([real, imaginary]: [Term<'a>; 2], axis: usize, inverse: bool) -> [Term<'a>; 2] {
    let size = real.size(axis);
    let [cos, sin] = waves(size, size, size);
    let [cos, sin] = if inverse { [cos / size, sin / size] } else { [cos, -sin] };
    [along(real, axis, cos) - along(imaginary, axis, sin), along(real, axis, sin) + along(imaginary, axis, cos)]
}

fn transform(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (parts, inverse) = (complex::parts(cx, 0)?, cx.op().starts_with('I'));
    let axes = axes(cx, cx.rank(parts[0])?)?;
    formula(cx, parts, |parts| axes.fold(parts, |parts, axis| one_axis(parts, axis, inverse))).map(Outputs::complex)
}

/// The first `size` elements of an axis, which must have as many.
fn cropped<'a>(x: Term<'a>, axis: usize, size: Term<'a>) -> Term<'a> {
    (!x.size(axis).less(size)).require("the input is shorter than the fft_length");
    x.slice(axis, x.int(0), size)
}

fn from_real(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands @ [x, _] = cx.inputs()?;
    let axes = axes(cx, cx.rank(x)?)?;
    let result = formula(cx, operands, |[x, lengths]| {
        let length = |axis: usize| lengths.at(axis - axes.start).cast(I64);
        let (x, last) = (axes.clone().fold(x, |x, axis| cropped(x, axis, length(axis))), axes.end - 1);
        let [cos, sin] = waves(length(last), (length(last) / 2 + 1).min(length(last)), length(last));
        (axes.start..last).fold([along(x, last, cos), along(x, last, -sin)], |parts, axis| one_axis(parts, axis, false))
    });
    result.map(Outputs::complex)
}

fn to_real(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([real, imaginary], lengths) = (complex::parts(cx, 0)?, cx.input(1)?);
    let axes = axes(cx, cx.rank(real)?)?;
    outputs(cx, [real, imaginary, lengths], |[real, imaginary, lengths]| {
        let (length, last) = (|axis: usize| lengths.at(axis - axes.start).cast(I64), axes.end - 1);
        let (period, bins) = (length(last), length(last) / 2 + 1);
        let [real, imaginary] = (axes.start..last)
            .fold([real, imaginary].map(|x| cropped(x, last, bins)), |parts, axis| {
                one_axis(parts.map(|x| cropped(x, axis, length(axis))), axis, true)
            });
        // A bin stands for its mirror image too, unless it is its own.
        let weights = (bins.int(2) - (bins.iota() * 2 % period.max(1)).equals(0)).cast(F64).trailing(1) / period;
        let [cos, sin] = waves(bins, period, period);
        [along(real, last, cos * weights) - along(imaginary, last, sin * weights)]
    })
}
