//! Windows that treat each channel alone.

use crate::simd::{Level, Simd, Vectorized};
use crate::{Epilogue, Window, threads, vectorized};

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
        // Windows that touch no padding have the terms of the one before, moved along the line.
        let mut shift = 0;
        for (x, out) in std::mem::take(&mut self.out).chunks_exact_mut(channels).enumerate() {
            if x > 0 && inside(x - 1) && inside(x) {
                shift += across.stride * channels;
            } else {
                shift = 0;
                terms.clear();
                self.window.for_each_inside(self.lines, x, |tap, pixel| {
                    let line_end = (pixel / across.input + 1) * across.input;
                    let rest_of_line = &self.input[pixel * channels..line_end * channels];
                    terms.push((rest_of_line.as_ptr(), self.filter[tap * channels..].as_ptr()));
                });
            }
            // SAFETY: each shifted pixel lies in the rest of its line, which was sliced above.
            unsafe {
                let done = self.sum::<S, 4>(&terms, shift, 0, out);
                let done = self.sum::<S, 2>(&terms, shift, done, out);
                for channel in self.sum::<S, 1>(&terms, shift, done, out)..channels {
                    let products =
                        terms.iter().map(|(pixel, weights)| *pixel.add(shift + channel) * *weights.add(channel));
                    let sum = products.fold(self.bias.map_or(0.0, |bias| bias[channel]), |sum, term| sum + term);
                    out[channel] = crate::math::clamp(sum, self.bounds[0], self.bounds[1]);
                }
            }
        }
    }
}

impl Line<'_> {
    /// Sums `N` registers of channels at a time from `channel` on, and says where it stopped.
    #[inline(always)]
    unsafe fn sum<S: Simd, const N: usize>(
        &self,
        terms: &Terms,
        shift: usize,
        mut channel: usize,
        out: &mut [f32],
    ) -> usize {
        while channel + N * S::SHAPE.lanes <= out.len() {
            // SAFETY: the terms, the bias and `out` all hold `channels` floats.
            unsafe {
                let mut sums = [S::splat(0.0); N];
                if let Some(bias) = self.bias {
                    for (index, sum) in sums.iter_mut().enumerate() {
                        *sum = S::load(bias.as_ptr().add(channel + index * S::SHAPE.lanes));
                    }
                }
                for (pixel, weights) in terms {
                    for (index, sum) in sums.iter_mut().enumerate() {
                        let at = channel + index * S::SHAPE.lanes;
                        *sum = sum.add_product(S::load(pixel.add(shift + at)), S::load(weights.add(at)));
                    }
                }
                for (index, sum) in sums.into_iter().enumerate() {
                    let clamped = sum.clamp(S::splat(self.bounds[0]), S::splat(self.bounds[1]));
                    clamped.store(out.as_mut_ptr().add(channel + index * S::SHAPE.lanes));
                }
            }
            channel += N * S::SHAPE.lanes;
        }
        channel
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
