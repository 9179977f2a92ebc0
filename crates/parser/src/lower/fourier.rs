//! Fourier transforms, one axis at a time.

use tfport_ir::{Op, Result, ensure};
use tfport_tensor::DType::I64;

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

/// A transform along one axis.
#[derive(Clone, Copy)]
struct Pass<'a> {
    axis: usize,
    period: Term<'a>,
    /// How many results are kept.
    count: Term<'a>,
    inverse: bool,
}

impl<'a> Pass<'a> {
    fn apply(self, real: Term<'a>, imaginary: Option<Term<'a>>) -> [Term<'a>; 2] {
        let last = real.rank().saturating_sub(1);
        let imaginary = imaginary.map(|part| part.move_axis(self.axis, last));
        let operands: Vec<_> = [self.period, self.count].into_iter().chain(imaginary).collect();
        let parts = real.move_axis(self.axis, last).op_many(Op::Fourier { inverse: self.inverse }, &operands);
        parts.map(|part| if self.inverse { part / self.period.max(1) } else { part }.move_axis(last, self.axis))
    }
}

fn one_axis<'a>([real, imaginary]: [Term<'a>; 2], axis: usize, inverse: bool) -> [Term<'a>; 2] {
    let size = real.size(axis);
    Pass { axis, period: size, count: size, inverse }.apply(real, Some(imaginary))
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
        let period = length(last);
        let half = Pass { axis: last, period, count: (period / 2 + 1).min(period), inverse: false }.apply(x, None);
        (axes.start..last).fold(half, |parts, axis| one_axis(parts, axis, false))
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
        let weights = bins.int(2) - (bins.iota() * 2 % period.max(1)).equals(0);
        let pass = Pass { axis: last, period, count: period, inverse: true };
        let [signal, _] = pass.apply(real * weights, Some(imaginary * weights));
        [signal]
    })
}
