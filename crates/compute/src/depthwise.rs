//! Windows that treat each channel alone.

use crate::simd::{Level, Simd, Vectorized};
use crate::{Epilogue, Window, threads, vectorized};

/// So many windows share each load of their weights.
const SIDE_BY_SIDE: usize = 4;

type LineKernel<'a> = &'a (dyn Fn(usize, &[Option<usize>], &mut [f32]) + Sync);

/// Calls `line` with each output line's number, the input lines under it, and the line itself.
fn for_lines(window: &Window, channels: usize, out: &mut [f32], line: LineKernel<'_>) {
    let length = window.0[2].output * channels;
    threads::for_rows(out, length, out.len().saturating_mul(window.taps()) / 8, &|first, out| {
        let mut lines = Vec::new();
        for (out, index) in out.chunks_exact_mut(length).zip(first..) {
            lines.clear();
            window.for_each_line(index, |line| lines.push(line));
            line(index, &lines, out);
        }
    });
}

/// Convolves each channel with its own column of `filter`, which is `[taps, channels]`.
pub fn convolve_depthwise(
    window: &Window,
    input: &[f32],
    channels: usize,
    filter: &[f32],
    epilogue: Epilogue<'_>,
    out: &mut [f32],
) {
    assert!(filter.len() == window.taps() * channels && epilogue.bias.is_none_or(|bias| bias.len() == channels));
    let in_registers = epilogue.activation.bounds().filter(|_| epilogue.residual.is_none());
    let bounds = in_registers.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
    for_lines(window, channels, out, &|index, lines, out| {
        let line = Line { window, lines, input, channels, filter, bias: epilogue.bias, bounds, out };
        // SAFETY: a line checks its own bounds, given the sizes asserted above.
        unsafe { Level::best().run(line) };
        if let Some(residual) = epilogue.residual {
            let residual = &residual[index * out.len()..];
            out.iter_mut().zip(residual).for_each(|(out, term)| *out += term);
        }
        if in_registers.is_none() {
            epilogue.activation.apply(out);
        }
    });
}

struct Line<'a> {
    window: &'a Window,
    lines: &'a [Option<usize>],
    input: &'a [f32],
    channels: usize,
    filter: &'a [f32],
    bias: Option<&'a [f32]>,
    bounds: [f32; 2],
    out: &'a mut [f32],
}

/// Pixels and their weights, `channels` floats each.
type Terms = [(*const f32, *const f32)];

impl Vectorized for Line<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(mut self) {
        let channels = self.channels;
        let across = self.window.0[2];
        let span = (across.size - 1) * across.dilation + 1;
        let inside =
            |x: usize| x * across.stride >= across.before && x * across.stride + span <= across.input + across.before;
        let mut terms = Vec::with_capacity(self.window.taps());
        let mut rest = std::mem::take(&mut self.out);
        let mut x = 0;
        while x < across.output {
            // Windows that touch no padding have the terms of the first of them, moved along the line.
            let run = (x..across.output).take_while(|&x| inside(x)).count().max(1);
            terms.clear();
            self.window.for_each_inside(self.lines, x, |tap, pixel| {
                let pixels = &self.input[pixel * channels..][..((run - 1) * across.stride + 1) * channels];
                terms.push((pixels.as_ptr(), self.filter[tap * channels..].as_ptr()));
            });
            let out = rest.split_off_mut(..run * channels).expect("the line has that many pixels");
            // SAFETY: each term's pixels were sliced above, as far as the run moves them.
            unsafe {
                let together = run / SIDE_BY_SIDE * SIDE_BY_SIDE;
                for first in (0..together).step_by(SIDE_BY_SIDE) {
                    let done = self.sum::<S, SIDE_BY_SIDE, 2>(&terms, first, 0, out);
                    self.finish::<S, SIDE_BY_SIDE>(&terms, first, done, out);
                }
                for first in together..run {
                    let done = self.sum::<S, 1, 4>(&terms, first, 0, out);
                    self.finish::<S, 1>(&terms, first, done, out);
                }
            }
            x += run;
        }
    }
}

impl Line<'_> {
    /// Sums `PIXELS` windows of a run from its `first` on, `N` registers of channels at a time from `channel` on, and says
    /// where it stopped.
    #[inline(always)]
    unsafe fn sum<S: Simd, const PIXELS: usize, const N: usize>(
        &self,
        terms: &Terms,
        first: usize,
        mut channel: usize,
        out: &mut [f32],
    ) -> usize {
        let (channels, lanes) = (self.channels, S::SHAPE.lanes);
        let step = self.window.0[2].stride * channels;
        let out = &mut out[first * channels..][..PIXELS * channels];
        while channel + N * lanes <= channels {
            // SAFETY: the bias, and each pixel of the terms and of `out`, hold `channels` floats.
            unsafe {
                let mut biases = [S::splat(0.0); N];
                if let Some(bias) = self.bias {
                    for (index, sum) in biases.iter_mut().enumerate() {
                        *sum = S::load(bias.as_ptr().add(channel + index * lanes));
                    }
                }
                let mut sums = [biases; PIXELS];
                for (pixels, weights) in terms {
                    for index in 0..N {
                        let at = channel + index * lanes;
                        let weights = S::load(weights.add(at));
                        for (pixel, sums) in sums.iter_mut().enumerate() {
                            let values = S::load(pixels.add((first + pixel) * step + at));
                            sums[index] = sums[index].add_product(values, weights);
                        }
                    }
                }
                for (pixel, sums) in sums.iter().enumerate() {
                    for (index, sum) in sums.iter().enumerate() {
                        let clamped = sum.clamp(S::splat(self.bounds[0]), S::splat(self.bounds[1]));
                        clamped.store(out.as_mut_ptr().add(pixel * channels + channel + index * lanes));
                    }
                }
            }
            channel += N * lanes;
        }
        channel
    }

    /// Sums the channels that [`Self::sum`] has left.
    #[inline(always)]
    unsafe fn finish<S: Simd, const PIXELS: usize>(&self, terms: &Terms, first: usize, done: usize, out: &mut [f32]) {
        // SAFETY: as in `sum`.
        unsafe {
            for channel in self.sum::<S, PIXELS, 1>(terms, first, done, out)..self.channels {
                for pixel in first..first + PIXELS {
                    let at = pixel * self.window.0[2].stride * self.channels + channel;
                    let products = terms.iter().map(|(pixels, weights)| *pixels.add(at) * *weights.add(channel));
                    let sum = products.fold(self.bias.map_or(0.0, |bias| bias[channel]), |sum, term| sum + term);
                    out[pixel * self.channels + channel] = crate::math::clamp(sum, self.bounds[0], self.bounds[1]);
                }
            }
        }
    }
}

/// The largest value of each channel under each window. Padding does not count, and a NaN wins.
pub fn max_pool(window: &Window, input: &[f32], channels: usize, out: &mut [f32]) {
    for_lines(window, channels, out, &|_, lines, out| {
        vectorized(
            #[inline(always)]
            || {
                out.fill(f32::MIN);
                for (x, out) in out.chunks_exact_mut(channels).enumerate() {
                    window.for_each_inside(
                        lines,
                        x,
                        #[inline(always)]
                        |_, pixel| {
                            for (most, &value) in out.iter_mut().zip(&input[pixel * channels..]) {
                                *most = if value > *most || value.is_nan() { value } else { *most };
                            }
                        },
                    );
                }
            },
        );
    });
}

/// The mean of each channel under each window. Padding does not count.
pub fn average_pool(window: &Window, input: &[f32], channels: usize, out: &mut [f32]) {
    for_lines(window, channels, out, &|_, lines, out| {
        vectorized(
            #[inline(always)]
            || {
                out.fill(0.0);
                for (x, out) in out.chunks_exact_mut(channels).enumerate() {
                    let mut count = 0.0;
                    window.for_each_inside(
                        lines,
                        x,
                        #[inline(always)]
                        |_, pixel| {
                            count += 1.0;
                            for (sum, &value) in out.iter_mut().zip(&input[pixel * channels..]) {
                                *sum += value;
                            }
                        },
                    );
                    for sum in out {
                        *sum /= count;
                    }
                }
            },
        );
    });
}
