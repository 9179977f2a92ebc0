//! Convolution over channels-last images, as a product whose rows are read where they lie.

use std::cell::Cell;

use crate::gemm::{Rows, Stretch, multiply};
use crate::{Epilogue, PackedMatrix};

/// Below this, a single pixel is too short a run to be worth a pointer.
const FEW_CHANNELS: usize = 16;
const MOST_PADDING: usize = 256;
static ZEROS: [f32; FEW_CHANNELS * MOST_PADDING] = [0.0; _];

thread_local!(static PADDED: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });

/// How a window slides along one axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct WindowAxis {
    pub input: usize,
    pub output: usize,
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The padding in front.
    pub before: usize,
}

impl WindowAxis {
    /// An axis that an image of lower rank does not have.
    pub const UNIT: Self = Self { input: 1, output: 1, size: 1, stride: 1, dilation: 1, before: 0 };

    /// The input position under `tap` of the window at `output`, unless that is padding.
    #[inline(always)]
    pub(crate) fn source(&self, output: usize, tap: usize) -> Option<usize> {
        Some((output * self.stride + tap * self.dilation).wrapping_sub(self.before)).filter(|&at| at < self.input)
    }
}

/// A window over three axes. Pixels are numbered through the whole batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window(pub [WindowAxis; 3]);

impl Window {
    /// The positions in the window.
    pub fn taps(&self) -> usize {
        self.0.iter().map(|axis| axis.size).product()
    }

    /// Hands `visit` the input pixel under each position of the window at output `pixel`; `None` is padding.
    #[inline(always)]
    pub fn for_each_tap(&self, pixel: usize, mut visit: impl FnMut(Option<usize>)) {
        let across = &self.0[2];
        self.for_each_line(pixel / across.output, |line| {
            for tap in 0..across.size {
                visit(line.zip(across.source(pixel % across.output, tap)).map(|(line, x)| line * across.input + x));
            }
        });
    }

    /// The same for whole lines along the last axis.
    #[inline(always)]
    pub(crate) fn for_each_line(&self, line: usize, mut visit: impl FnMut(Option<usize>)) {
        let [deep, down, _] = &self.0;
        let (plane, y) = (line / down.output, line % down.output);
        let (image, z) = (plane / deep.output, plane % deep.output);
        for deep_tap in 0..deep.size {
            let plane = deep.source(z, deep_tap).map(|z| image * deep.input + z);
            for tap in 0..down.size {
                visit(plane.zip(down.source(y, tap)).map(|(plane, y)| plane * down.input + y));
            }
        }
    }
}

struct Patches<'a> {
    window: &'a Window,
    /// Starts at the group's first channel.
    input: &'a [f32],
    channels: usize,
    /// As long as a group is wide.
    zeros: &'a [f32],
}

impl Rows for Patches<'_> {
    fn taps_and_depth(&self) -> (usize, usize) {
        (self.window.taps(), self.zeros.len())
    }

    fn locate<'a>(&'a self, row: usize, mut found: impl FnMut(&'a [f32])) {
        self.window.for_each_tap(row, |pixel| found(pixel.map_or(self.zeros, |at| &self.input[at * self.channels..])));
    }

    fn stretch(&self, _: usize) -> Stretch {
        Stretch { rows: 1, step: 0 }
    }
}

/// Lines that hold their own padding, so that a whole row of the window is one run. A line of zeros comes first.
struct PaddedLines<'a> {
    window: &'a Window,
    lines: &'a [f32],
    length: usize,
    channels: usize,
}

impl Rows for PaddedLines<'_> {
    fn taps_and_depth(&self) -> (usize, usize) {
        (self.window.0[0].size * self.window.0[1].size, self.window.0[2].size * self.channels)
    }

    fn locate<'a>(&'a self, row: usize, mut found: impl FnMut(&'a [f32])) {
        let across = &self.window.0[2];
        let start = row % across.output * across.stride * self.channels;
        self.window.for_each_line(row / across.output, |line| {
            found(&self.lines[line.map_or(0, |at| at + 1) * self.length + start..]);
        });
    }

    fn stretch(&self, row: usize) -> Stretch {
        let across = &self.window.0[2];
        Stretch { rows: across.output - row % across.output, step: across.stride * self.channels }
    }
}

/// For the first layer of an image model, whose pixels have only a few channels.
fn convolve_lines(
    window: &Window,
    input: &[f32],
    channels: usize,
    filter: &PackedMatrix,
    epilogue: Epilogue<'_>,
    out: &mut [f32],
) {
    let across = &window.0[2];
    let length =
        (across.before + across.input).max(across.output.saturating_sub(1) * across.stride + across.size) * channels;
    let mut lines = PADDED.take();
    lines.clear();
    lines.resize(length, 0.0);
    for line in input.chunks_exact(across.input * channels) {
        let start = lines.len();
        lines.resize(start + across.before * channels, 0.0);
        lines.extend_from_slice(line);
        lines.resize(start + length, 0.0);
    }
    multiply(&PaddedLines { window, lines: &lines, length, channels }, filter, epilogue, out, filter.columns, 0);
    PADDED.set(lines);
}

/// Convolves `input`, whose pixels have `channels`. Each group's filter is `[taps × its channels, its outputs]`.
pub fn convolve(
    window: &Window,
    input: &[f32],
    channels: usize,
    groups: &[PackedMatrix],
    epilogue: Epilogue<'_>,
    out: &mut [f32],
) {
    let pointwise = |axis: &WindowAxis| (axis.size, axis.stride, axis.before, axis.input) == (1, 1, 0, axis.output);
    if let ([filter], true) = (groups, window.0.iter().all(pointwise)) {
        return crate::matmul(input, filter, epilogue, out);
    }
    let WindowAxis { input: pixels, output, size, stride, dilation, before } = window.0[2];
    let little_padding = size.max(before) <= pixels.min(MOST_PADDING) && output.saturating_mul(stride) <= 2 * pixels;
    if let ([filter], 1, 1..FEW_CHANNELS, true) = (groups, dilation, channels, little_padding) {
        return convolve_lines(window, input, channels, filter, epilogue, out);
    }
    let depth = channels / groups.len();
    let more_zeros = vec![0.0; if depth > ZEROS.len() { depth } else { 0 }];
    let zeros = ZEROS.get(..depth).unwrap_or(&more_zeros);
    for (index, filter) in groups.iter().enumerate() {
        let patches = Patches { window, input: input.get(index * depth..).unwrap_or_default(), channels, zeros };
        multiply(&patches, filter, epilogue, out, groups.len() * filter.columns, index * filter.columns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gemm::tests::integers;
    use crate::simd::under_every_level;
    use crate::{Matrix, convolve_depthwise};

    fn random_axis(random: &mut fastrand::Rng) -> WindowAxis {
        let [size, stride, dilation] = [4, 3, 3].map(|end| random.usize(1..end));
        let (before, span) = (random.usize(0..3), (size - 1) * dilation + 1);
        let input = random.usize(span..span + 9);
        WindowAxis { input, output: (input + 2 * before - span) / stride + 1, size, stride, dilation, before }
    }

    #[test]
    fn convolutions_equal_the_naive_ones() {
        under_every_level(|| {
            let mut random = fastrand::Rng::with_seed(2);
            for round in 0..80 {
                let [down, across] = [(); 2].map(|()| random_axis(&mut random));
                let window = Window([WindowAxis::UNIT, down, across]);
                let depthwise = round % 2 == 0;
                let [groups, depth, width] =
                    if depthwise { [random.usize(1..90), 1, 1] } else { [3, 5, 20].map(|end| random.usize(1..end)) };
                let (channels, outputs) = (groups * depth, groups * width);
                let input = integers(&mut random, 2 * down.input * across.input * channels);
                let filter = integers(&mut random, window.taps() * depth * outputs);
                let bias = integers(&mut random, outputs);
                let mut out = vec![f32::NAN; 2 * down.output * across.output * outputs];
                let epilogue = Epilogue { bias: Some(&bias), ..Epilogue::default() };
                if depthwise {
                    convolve_depthwise(&window, &input, channels, &filter, epilogue, &mut out);
                } else {
                    let (shape, strides) = ([window.taps() * depth, width], [outputs, 1]);
                    let pack =
                        |group| PackedMatrix::new(Matrix { data: &filter[group * width..], shape, strides }).unwrap();
                    convolve(&window, &input, channels, &(0..groups).map(pack).collect::<Vec<_>>(), epilogue, &mut out);
                }
                for (at, &got) in out.iter().enumerate() {
                    let (pixel, output) = (at / outputs, at % outputs);
                    let (line, x) = (pixel / across.output, pixel % across.output);
                    let mut sum = bias[output];
                    for k in 0..window.taps() * depth {
                        let (tap, channel) = (k / depth, output / width * depth + k % depth);
                        let y = down.source(line % down.output, tap / across.size);
                        if let Some((y, x)) = y.zip(across.source(x, tap % across.size)) {
                            let pixel = (line / down.output * down.input + y) * across.input + x;
                            sum += input[pixel * channels + channel] * filter[k * outputs + output];
                        }
                    }
                    assert_eq!(got, sum, "round {round}");
                }
            }
        });
    }
}
