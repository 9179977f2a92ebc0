//! Colour spaces and adjustments. The last axis holds the three channels.

use tfport_ir::op::{Reduce, Unary};
use tfport_ir::{Result, ensure};

use super::formula::{Term, outputs};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("RGBToHSV", rgb_to_hsv),
    ("HSVToRGB", hsv_to_rgb),
    ("AdjustHue AdjustSaturation", adjust),
    ("AdjustContrastv2", adjust_contrast),
];

fn channels(x: Term<'_>) -> [Term<'_>; 3] {
    let last = x.rank().saturating_sub(1);
    x.size(last).equals(3).require("the last axis must hold 3 channels");
    [0, 1, 2].map(|channel| x.widened().pick(last, channel))
}

/// A colour as its hue in sixths of a turn, its largest channel, and that minus its least.
struct Colour<'a> {
    hue: Term<'a>,
    value: Term<'a>,
    chroma: Term<'a>,
}

impl<'a> Colour<'a> {
    fn from_rgb(x: Term<'a>) -> Self {
        let [red, green, blue] = channels(x);
        let value = red.max(green).max(blue);
        let chroma = value - red.min(green).min(blue);
        let hue =
            ((red - green).div_no_nan(chroma) + 4).unless(green.equals(value), (blue - red).div_no_nan(chroma) + 2);
        let hue = hue.unless(red.equals(value), (green - blue).div_no_nan(chroma));
        Self { hue: hue.unless(hue.less(0), hue + 6), value, chroma }
    }

    fn saturation(&self) -> Term<'a> {
        self.value.zero().unless(self.value.greater(0), self.chroma / self.value)
    }

    fn rgb(&self) -> Term<'a> {
        let distance = |centre| (self.hue - centre).apply(Unary::Abs);
        let shares = [distance(3) - 1, -distance(2) + 2, -distance(4) + 2];
        let [red, green, blue] = shares.map(|share| self.value - self.chroma + self.chroma * share.max(0).min(1));
        red.stack(&[green, blue], red.rank())
    }
}

fn rgb_to_hsv(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands = cx.inputs()?;
    outputs(cx, operands, |[x]| {
        let colour = Colour::from_rgb(x);
        [(colour.hue / 6).stack(&[colour.saturation(), colour.value], colour.hue.rank()).cast(x.dtype())]
    })
}

fn hsv_to_rgb(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands = cx.inputs()?;
    outputs(cx, operands, |[x]| {
        let [hue, saturation, value] = channels(x);
        [Colour { hue: hue * 6, value, chroma: saturation * value }.rgb().cast(x.dtype())]
    })
}

fn adjust(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (operands, turns) = (cx.inputs()?, cx.op() == "AdjustHue");
    outputs(cx, operands, |[x, amount]| {
        let old = Colour::from_rgb(x);
        let new = match turns {
            true => Colour { hue: (old.hue + amount * 6) % 6, ..old },
            false => Colour { chroma: (old.saturation() * amount).max(0).min(1) * old.value, ..old },
        };
        [new.rgb().cast(x.dtype())]
    })
}

fn adjust_contrast(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands @ [x, _] = cx.inputs()?;
    let rank = cx.rank(x)?;
    ensure!(rank >= 3, "{} is no image", cx.ty(x));
    outputs(cx, operands, |[x, factor]| {
        let mean = x.widened().reduce(Reduce::Mean, &[rank - 3, rank - 2], true);
        [((x.widened() - mean) * factor + mean).cast(x.dtype())]
    })
}
