//! Takes an image through several convolutions a band of lines at a time. What passes between them is often several times
//! as large as what goes in and comes out, and this way it never leaves the cache.

use std::cell::Cell;
use std::ops::Range;

use crate::{Epilogue, PackedMatrix, Window, WindowAxis, convolve, convolve_depthwise, threads};

/// How much the bands of all layers should hold together.
const BAND_FLOATS: usize = 56 << 10;
/// Smaller images stay in the cache anyway, and their layers have more weights to read for each band.
const LARGE_FLOATS: usize = 128 << 10;

thread_local!(static BANDS: Cell<Vec<Band>> = const { Cell::new(Vec::new()) });

/// The weights of a convolution.
#[derive(Clone, Copy)]
pub enum Filter<'a> {
    /// As [`convolve`] takes them.
    Packed(&'a [PackedMatrix]),
    /// As [`convolve_depthwise`] does.
    Depthwise(&'a [f32]),
}

/// A convolution over two axes. No size is 0.
#[allow(missing_docs)]
pub struct Layer<'a> {
    pub window: Window,
    pub channels: usize,
    pub outputs: usize,
    pub filter: Filter<'a>,
    /// Only the last layer may have a residual, which is as large as its result.
    pub epilogue: Epilogue<'a>,
}

impl Layer<'_> {
    fn down(&self) -> WindowAxis {
        self.window.0[1]
    }

    fn input_line(&self) -> usize {
        self.window.0[2].input * self.channels
    }

    fn output_line(&self) -> usize {
        self.window.0[2].output * self.outputs
    }

    /// The lines of the input under these of the result.
    fn lines_under(&self, lines: &Range<usize>) -> Range<usize> {
        let WindowAxis { input, size, stride, dilation, before, .. } = self.down();
        let inside = |padded: usize| padded.saturating_sub(before).min(input);
        inside(lines.start * stride)..inside((lines.end - 1) * stride + (size - 1) * dilation + 1)
    }

    /// Writes `lines` of the result for `image`, from those under them.
    fn apply(&self, image: usize, lines: Range<usize>, input: &[f32], out: &mut [f32]) {
        let down = self.down();
        let under = self.lines_under(&lines);
        let before = (under.start + down.before).saturating_sub(lines.start * down.stride);
        let mut window = self.window;
        window.0[1] = WindowAxis { input: under.len(), output: lines.len(), before, ..down };
        let first = (image * down.output + lines.start) * self.output_line();
        let residual = self.epilogue.residual.map(|all| &all[first..][..out.len()]);
        let epilogue = Epilogue { residual, ..self.epilogue };
        match self.filter {
            Filter::Packed(groups) => convolve(&window, input, self.channels, groups, epilogue, out),
            Filter::Depthwise(filter) => convolve_depthwise(&window, input, self.channels, filter, epilogue, out),
        }
    }
}

/// Some lines of a layer's result.
#[derive(Default)]
struct Band {
    lines: Range<usize>,
    floats: Vec<f32>,
}

/// Whether bands pay for a layer whose result has this many floats for each image.
pub fn is_worth_bands(floats: usize) -> bool {
    floats > LARGE_FLOATS
}

/// Applies each of `layers` to the result of the one before.
pub fn convolve_in_bands(layers: &[Layer<'_>], input: &[f32], out: &mut [f32]) {
    let (last, earlier) = layers.split_last().expect("there are layers");
    let height = last.down().output;
    let mut floats_per_line = 0;
    for (layer, next) in earlier.iter().zip(&layers[1..]) {
        floats_per_line = next.down().stride.saturating_mul(floats_per_line + layer.output_line()).min(BAND_FLOATS);
    }
    let step = BAND_FLOATS / floats_per_line.max(1);
    // Each cut through an image repeats a few lines of work, so there are no more parts than needed.
    let lines = out.len() / last.output_line();
    let parts = (threads::limit() * (lines / height).min(4)).min(lines);
    let first_line = |part: usize| part * lines / parts;
    threads::for_parts(out, parts, &|part| first_line(part) * last.output_line(), &|part, mut out| {
        let mut line = first_line(part);
        let mut bands = BANDS.take();
        bands.resize_with(earlier.len(), Band::default);
        while !out.is_empty() {
            let (image, first) = (line / height, line % height);
            let count = (out.len() / last.output_line()).min(height - first);
            bands.iter_mut().for_each(|band| band.lines = 0..0);
            for start in (first..first + count).step_by(step) {
                let lines = start..(start + step).min(first + count);
                let out = out.split_off_mut(..lines.len() * last.output_line()).expect("these lines are its own");
                fill(layers, &mut bands, input, image, lines, out);
            }
            line += count;
        }
        BANDS.set(bands);
    });
}

/// Writes `lines` of the last layer's result. There is a band for each layer before it, and they only move down.
fn fill(layers: &[Layer<'_>], bands: &mut [Band], input: &[f32], image: usize, lines: Range<usize>, out: &mut [f32]) {
    let (layer, earlier) = layers.split_last().expect("there are layers");
    let under = layer.lines_under(&lines);
    let length = layer.input_line();
    let Some((band, earlier_bands)) = bands.split_last_mut() else {
        let first = (image * layer.down().input + under.start) * length;
        return layer.apply(image, lines, &input[first..][..under.len() * length], out);
    };
    if band.floats.len() < under.len() * length {
        band.floats.resize(under.len() * length, 0.0);
    }
    let kept = band.lines.end.saturating_sub(under.start);
    band.floats.copy_within((band.lines.len() - kept) * length..band.lines.len() * length, 0);
    if kept < under.len() {
        let rest = &mut band.floats[kept * length..under.len() * length];
        fill(earlier, earlier_bands, input, image, under.start + kept..under.end, rest);
    }
    layer.apply(image, lines, &band.floats[..under.len() * length], out);
    band.lines = under;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gemm::tests::integers;
    use crate::simd::under_every_level;
    use crate::{Activation, Matrix};

    fn random_axis(random: &mut fastrand::Rng, input: usize) -> WindowAxis {
        let [size, stride, dilation] = [4, 3, 3].map(|end| random.usize(1..end));
        let before = random.usize(0..6);
        WindowAxis { input, output: (input + before).div_ceil(stride) + 2, size, stride, dilation, before }
    }

    #[test]
    fn bands_give_what_whole_layers_do() {
        under_every_level(|| {
            const IMAGES: usize = 3;
            let mut random = fastrand::Rng::with_seed(8);
            for _ in 0..12 {
                let widths = [random.usize(1..20), random.usize(100..300), 5];
                let mut sides = [random.usize(1..20), random.usize(20..50)];
                let input = integers(&mut random, IMAGES * sides[0] * sides[1] * widths[0]);
                let windows = [(); 3].map(|()| {
                    let [down, across] = sides.map(|side| random_axis(&mut random, side));
                    sides = [down.output, across.output];
                    Window([WindowAxis::UNIT, down, across])
                });
                let [first, last] =
                    [(0, [widths[0], widths[1]]), (2, [widths[1], widths[2]])].map(|(at, [from, to])| {
                        let depth = windows[at].taps() * from;
                        [PackedMatrix::new(Matrix::dense(&integers(&mut random, depth * to), [depth, to], false))
                            .unwrap()]
                    });
                let middle = integers(&mut random, windows[1].taps() * widths[1]);
                let residual = integers(&mut random, IMAGES * sides[0] * sides[1] * widths[2]);
                let clamped = Epilogue { activation: Activation::Relu6, ..Epilogue::default() };
                let added = Epilogue { residual: Some(&residual), ..Epilogue::default() };
                let layer = |at: usize, [channels, outputs]: [usize; 2], filter, epilogue| Layer {
                    window: windows[at],
                    channels,
                    outputs,
                    filter,
                    epilogue,
                };
                let layers = [
                    layer(0, [widths[0], widths[1]], Filter::Packed(&first), clamped),
                    layer(1, [widths[1], widths[1]], Filter::Depthwise(&middle), clamped),
                    layer(2, [widths[1], widths[2]], Filter::Packed(&last), added),
                ];
                let expected = layers.iter().fold(input.clone(), |x, layer| {
                    let Layer { window, channels, epilogue, .. } = layer;
                    let mut out = vec![f32::NAN; IMAGES * layer.down().output * layer.output_line()];
                    match layer.filter {
                        Filter::Packed(groups) => convolve(window, &x, *channels, groups, *epilogue, &mut out),
                        Filter::Depthwise(filter) => {
                            convolve_depthwise(window, &x, *channels, filter, *epilogue, &mut out)
                        }
                    }
                    out
                });
                let mut out = vec![f32::NAN; expected.len()];
                convolve_in_bands(&layers, &input, &mut out);
                assert!(out == expected, "{windows:?}");
            }
        });
    }
}
