//! Resizing and cropping images. Coordinates are computed in float32 as TensorFlow does, to pick the same pixels.

use tfport_ir::op::{Reduce, Unary};
use tfport_ir::{Result, bail, ensure};
use tfport_tensor::DType::{F32, I64};

use super::formula::{Term, outputs};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("ResizeNearestNeighbor", |cx| resize(cx, nearest)),
    ("ResizeBilinear", |cx| resize(cx, bilinear)),
    ("ResizeBicubic", |cx| resize(cx, bicubic)),
    ("ResizeArea", |cx| resize(cx, area)),
    ("CropAndResize", crop_and_resize),
];

/// TensorFlow looks its cubic weights up in a table of this many steps.
const CUBIC_STEPS: i32 = 1024;

/// What a kernel does with a pixel whose weight is 0. That shows if the pixel is infinite or NaN.
#[derive(PartialEq)]
enum Zeros {
    Skipped,
    Multiplied,
}

/// One axis of a resize.
struct Axis<'a> {
    axis: usize,
    /// The last position in the input.
    last: Term<'a>,
    /// Input pixels per output pixel.
    scale: Term<'a>,
    /// The output's positions, as floats.
    positions: Term<'a>,
    align_corners: bool,
    half_pixel: bool,
}

impl<'a> Axis<'a> {
    fn sources(&self) -> Term<'a> {
        if self.half_pixel { (self.positions + 0.5) * self.scale - 0.5 } else { self.positions * self.scale }
    }

    fn take(&self, x: Term<'a>, places: Term<'a>) -> Term<'a> {
        x.gather(places.cast(I64).min(self.last).max(0), self.axis)
    }

    /// The sum of the pixels at `places [size, taps]`, by `weights` of the same shape.
    fn blend(&self, x: Term<'a>, places: Term<'a>, weights: Term<'a>, zeros: Zeros) -> Term<'a> {
        let weights = weights.trailing(3 - self.axis);
        let terms = self.take(x.cast(F32), places) * weights;
        let terms = if zeros == Zeros::Skipped { terms.unless(weights.equals(0), 0) } else { terms };
        terms.reduce(Reduce::Sum, &[self.axis + 1], false)
    }
}

fn resize(cx: &mut Lowering<'_>, along: for<'a> fn(Term<'a>, &Axis<'a>) -> Term<'a>) -> Result<Outputs> {
    let (align_corners, half_pixel) = (cx.attr_or("align_corners", false)?, cx.attr_or("half_pixel_centers", false)?);
    ensure!(!(align_corners && half_pixel), "align_corners and half_pixel_centers exclude each other");
    let operands = cx.inputs()?;
    outputs(cx, operands, |[x, sizes]| {
        sizes.greater(0).require("the new sizes must be positive");
        x.shape().part(1, 3).greater(0).require("the image has no pixels");
        [[2, 1].into_iter().fold(x.with_rank(4), |x, axis| {
            let (from, to) = (x.size(axis).cast(F32), sizes.at(axis - 1).cast(F32));
            let scale = if align_corners {
                (from / to).unless(to.greater(1) & from.greater(1), (from - 1) / (to - 1))
            } else {
                from / to
            };
            let positions = sizes.at(axis - 1).iota().cast(F32);
            along(x, &Axis { axis, last: x.size(axis) - 1, scale, positions, align_corners, half_pixel })
        })]
    })
}

/// C's `roundf`, for numbers that are not negative.
fn round_up_halves(x: Term<'_>) -> Term<'_> {
    let floor = x.apply(Unary::Floor);
    floor + !(x - floor).less(0.5)
}

fn nearest<'a>(x: Term<'a>, axis: &Axis<'a>) -> Term<'a> {
    let sources = if axis.half_pixel { axis.positions + 0.5 } else { axis.positions } * axis.scale;
    axis.take(x, if axis.align_corners { round_up_halves(sources) } else { sources })
}

fn lerp<'a>(low: Term<'a>, high: Term<'a>, share: Term<'a>) -> Term<'a> {
    low + (high - low) * share
}

fn bilinear<'a>(x: Term<'a>, axis: &Axis<'a>) -> Term<'a> {
    let sources = axis.sources();
    let [low, high] = [Unary::Floor, Unary::Ceil].map(|rounding| axis.take(x.cast(F32), sources.apply(rounding)));
    lerp(low, high, (sources - sources.apply(Unary::Floor)).trailing(3 - axis.axis))
}

fn bicubic<'a>(x: Term<'a>, axis: &Axis<'a>) -> Term<'a> {
    let (sources, taps) = (axis.sources().trailing(1), x.ints(&[-1, 0, 1, 2]).cast(F32));
    let floor = sources.apply(Unary::Floor);
    let distance = (taps - ((sources - floor) * CUBIC_STEPS).apply(Unary::Round) / CUBIC_STEPS).apply(Unary::Abs);
    let a = if axis.half_pixel { -0.5 } else { -0.75 };
    let near = (distance * (a + 2.0) - (a + 3.0)) * distance * distance + 1;
    let far = ((distance * a - 5.0 * a) * distance + 8.0 * a) * distance - 4.0 * a;
    let (places, weights) = (floor + taps, near.unless(distance.greater(1), far));
    if !axis.half_pixel {
        return axis.blend(x, places, weights, Zeros::Multiplied);
    }
    let inside = weights.unless(places.less(0) | places.greater(axis.last), 0);
    axis.blend(x, places, inside.div_no_nan(inside.reduce(Reduce::Sum, &[1], true)), Zeros::Multiplied)
}

fn area<'a>(x: Term<'a>, axis: &Axis<'a>) -> Term<'a> {
    let [start, end] = [0, 1].map(|side| ((axis.positions + side) * axis.scale).trailing(1));
    let places = start.apply(Unary::Floor) + (axis.scale.apply(Unary::Ceil).cast(I64) + 1).iota();
    axis.blend(x, places, ((places + 1).min(end) - places.max(start)).max(0) / axis.scale, Zeros::Skipped)
}

fn crop_and_resize(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (operands, filler) = (cx.inputs()?, cx.attr_or("extrapolation_value", 0f32)?);
    let is_nearest = match cx.attr_or("method", "bilinear")? {
        "bilinear" => false,
        "nearest" => true,
        other => bail!("the method {other} is not supported"),
    };
    outputs(cx, operands, |[images, boxes, owners, sizes]| {
        let ([batch, height, width, depth], boxes) = (images.with_rank(4).sizes(), boxes.with_rank(2));
        let sources = |axis: usize| {
            let size = sizes.at(axis);
            let (last, count) = (boxes.number(images.size(axis + 1) - 1), size.cast(F32));
            let [start, end] = [axis, axis + 2].map(|column| boxes.pick(1, column).trailing(1));
            let spread = start * last + size.iota().cast(F32) * ((end - start) * last / (count - 1));
            let sources = spread.unless(count.equals(1), (start + end) * 0.5 * last);
            let outside = sources.less(0) | sources.greater(last);
            (sources.unless(outside, 0), outside)
        };
        let [(ys, above), (xs, beside)] = [0, 1].map(sources);
        let (ys, xs) = (ys.unsqueeze(2), xs.unsqueeze(1));
        let pixels = images.cast(F32).reshape(&[batch * height * width, depth]);
        let at = |y, x| pixels.gather((owners.with_rank(1).cast(I64).trailing(2) * height + y) * width + x, 0);
        let crops = if is_nearest {
            at(round_up_halves(ys), round_up_halves(xs))
        } else {
            let [[top, bottom], [left, right]] =
                [ys, xs].map(|x| [Unary::Floor, Unary::Ceil].map(|rounding| x.apply(rounding)));
            let row = |y| lerp(at(y, left), at(y, right), (xs - left).trailing(1));
            lerp(row(top), row(bottom), (ys - top).trailing(1))
        };
        [crops.unless((above.unsqueeze(2) | beside.unsqueeze(1)).trailing(1), filler)]
    })
}
