//! Windows that treat each channel alone: depthwise convolutions and pools.
//!
//! A few neighbouring results are made together, so that a pixel that lies under several of their windows is read once.

use std::marker::PhantomData;

use crate::simd::{Level, Simd, Vectorized, prefetch};
use crate::tile::{LINE, load, store};
use crate::{Epilogue, Window, WindowAxis, threads};

/// How many results are made together. The sides of the usual image models are multiples of this.
const PIXELS: usize = 7;
/// A smaller input is likely to be in a cache.
const CACHED_FLOATS: usize = 1 << 19;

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
    let zeros = vec![0.0; channels];
    let sliding = Sliding {
        window,
        input,
        padding: &zeros,
        start: epilogue.bias.unwrap_or(&zeros),
        filter,
        bounds: in_registers.unwrap_or(UNBOUNDED),
    };
    sliding.run::<Weighted>(out, &|index, out| {
        if let Some(residual) = epilogue.residual {
            let residual = &residual[index * out.len()..];
            out.iter_mut().zip(residual).for_each(|(out, term)| *out += term);
        }
        if in_registers.is_none() {
            epilogue.activation.apply(out);
        }
    });
}

/// The largest value of each channel under each window. Padding does not count, and a NaN wins.
pub fn max_pool(window: &Window, input: &[f32], channels: usize, out: &mut [f32]) {
    Sliding::pool(window, input, &vec![f32::MIN; channels]).run::<Largest>(out, &|_, _| {});
}

/// The mean of each channel under each window. Padding does not count.
pub fn average_pool(window: &Window, input: &[f32], channels: usize, out: &mut [f32]) {
    let across = &window.0[2];
    let taps_inside = |x| (0..across.size).filter_map(|tap| across.source(x, tap)).count();
    Sliding::pool(window, input, &vec![0.0; channels]).run::<Sum>(out, &|index, out| {
        let mut lines_inside = 0;
        window.for_each_line(index, |line| lines_inside += usize::from(line.is_some()));
        for (x, sums) in out.chunks_exact_mut(channels).enumerate() {
            let count = (lines_inside * taps_inside(x)) as f32;
            sums.iter_mut().for_each(|sum| *sum /= count);
        }
    });
}

const UNBOUNDED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];

/// How a value under the window joins a result.
trait Combine {
    const HAS_FILTER: bool = false;
    /// # Safety
    /// The processor has `S`.
    unsafe fn combine<S: Simd>(result: S, value: S, weight: S) -> S;
}

struct Weighted;
struct Sum;
struct Largest;

impl Combine for Weighted {
    const HAS_FILTER: bool = true;
    #[inline(always)]
    unsafe fn combine<S: Simd>(result: S, value: S, weight: S) -> S {
        // SAFETY: passed on from the caller.
        unsafe { result.add_product(value, weight) }
    }
}

impl Combine for Sum {
    #[inline(always)]
    unsafe fn combine<S: Simd>(result: S, value: S, _: S) -> S {
        // SAFETY: passed on from the caller.
        unsafe { result.add(value) }
    }
}

impl Combine for Largest {
    #[inline(always)]
    unsafe fn combine<S: Simd>(result: S, value: S, _: S) -> S {
        // SAFETY: passed on from the caller.
        unsafe { result.max(value) }
    }
}

struct Sliding<'a> {
    window: &'a Window,
    input: &'a [f32],
    /// One pixel each: what lies outside the image, and what each result starts from.
    padding: &'a [f32],
    start: &'a [f32],
    filter: &'a [f32],
    bounds: [f32; 2],
}

impl<'a> Sliding<'a> {
    /// `neutral` is a pixel that changes no result.
    fn pool(window: &'a Window, input: &'a [f32], neutral: &'a [f32]) -> Self {
        Self { window, input, padding: neutral, start: neutral, filter: &[], bounds: UNBOUNDED }
    }

    /// Calls `finish` with each line of results, and its number.
    fn run<C: Combine>(&self, out: &mut [f32], finish: &(dyn Fn(usize, &mut [f32]) + Sync)) {
        let WindowAxis { size, stride, dilation, output, .. } = self.window.0[2];
        let line = match (size, stride, dilation) {
            (3, 1, 1) => Self::line::<C, 3, 1>,
            (3, 2, 1) => Self::line::<C, 3, 2>,
            (5, 1, 1) if C::HAS_FILTER => Self::line::<Weighted, 5, 1>,
            _ => Self::line::<C, 1, 1>,
        };
        let length = output * self.padding.len();
        // The runs hold a pointer for each tap of each result, so they cover only a stretch of a line at a time.
        let stretch = (32 * 9 / self.window.taps()).max(1) * PIXELS;
        threads::for_rows(out, length, out.len().saturating_mul(self.window.taps()) / 16, &|first, out| {
            let mut runs = Runs::default();
            for (out, index) in out.chunks_exact_mut(length).zip(first..) {
                for (out, x) in out.chunks_mut(stretch * self.padding.len()).zip((0..).step_by(stretch)) {
                    line(self, [index, x], &mut runs, out);
                }
                finish(index, out);
            }
        });
    }

    /// The results of line `index` from `first_x` on. With a `SIZE` of 1, each tap along the line is a run of its own,
    /// which serves any window.
    fn line<C: Combine, const SIZE: usize, const STRIDE: usize>(
        &self,
        [index, first_x]: [usize; 2],
        runs: &mut Runs,
        out: &mut [f32],
    ) {
        let across = self.window.0[2];
        let channels = self.padding.len();
        let length = ((out.len() / channels).next_multiple_of(PIXELS) - 1) * STRIDE + SIZE;
        let step = across.stride / STRIDE;
        let mut first_tap = 0;
        runs.pixels.clear();
        runs.first_taps.clear();
        self.window.for_each_line(index, |line| {
            let line = line.map(|line| &self.input[line * across.input * channels..][..across.input * channels]);
            for (tap, line) in (0..across.size).step_by(SIZE).zip(line.into_iter().cycle()) {
                let first = (first_x * across.stride + tap * across.dilation).wrapping_sub(across.before);
                let pixel = |at: usize| match first.wrapping_add(at * step) {
                    x if x < across.input => line.as_ptr().wrapping_add(x * channels),
                    _ => self.padding.as_ptr(),
                };
                // A pool's window may be far larger than the image.
                if C::HAS_FILTER || (0..length).any(|at| pixel(at) != self.padding.as_ptr()) {
                    runs.pixels.extend((0..length).map(pixel));
                    runs.first_taps.push(first_tap + tap);
                }
            }
            first_tap += across.size;
        });
        let line = Line::<C, SIZE, STRIDE> { sliding: self, runs, length, out, combine: PhantomData };
        // SAFETY: each run has `length` whole pixels, and the filter, if there is one, has every tap.
        unsafe { Level::best().run(line) };
    }
}

/// The pixels under one line of results, in runs of one length.
#[derive(Default)]
struct Runs {
    pixels: Vec<*const f32>,
    /// Where each run's weights start in the filter.
    first_taps: Vec<usize>,
}

/// Result `x` takes the `SIZE` pixels of each run from `x * STRIDE` on.
struct Line<'a, C, const SIZE: usize, const STRIDE: usize> {
    sliding: &'a Sliding<'a>,
    runs: &'a Runs,
    length: usize,
    out: &'a mut [f32],
    combine: PhantomData<C>,
}

impl<C: Combine, const SIZE: usize, const STRIDE: usize> Vectorized for Line<'_, C, SIZE, STRIDE> {
    #[inline(always)]
    unsafe fn run<S: Simd>(mut self) {
        let channels = self.sliding.padding.len();
        let whole = channels / S::SHAPE.lanes * S::SHAPE.lanes;
        for (out, x) in std::mem::take(&mut self.out).chunks_mut(PIXELS * channels).zip((0..).step_by(PIXELS)) {
            // SAFETY: passed on from the caller.
            unsafe {
                for channel in (0..whole).step_by(S::SHAPE.lanes) {
                    if self.sliding.input.len() > CACHED_FLOATS {
                        self.look_ahead(x, channel, S::SHAPE.lanes, out);
                    }
                    self.tile::<S>(x, channel, S::SHAPE.lanes, out);
                }
                if whole < channels {
                    self.tile::<S>(x, whole, channels - whole, out);
                }
            }
        }
    }
}

impl<C: Combine, const SIZE: usize, const STRIDE: usize> Line<'_, C, SIZE, STRIDE> {
    /// The processor cannot foresee so many walks at once. So each tile asks for its share of what the next pixels
    /// need, in the runs that the line before has not read.
    #[inline(always)]
    fn look_ahead(&self, x: usize, channel: usize, count: usize, out: &[f32]) {
        let channels = self.sliding.padding.len();
        let ahead = |pixels: *const f32, pixel_count: usize| {
            let share = pixels.wrapping_add(pixel_count * (channels + channel));
            (0..pixel_count * count).step_by(LINE).for_each(|at| prefetch(share.wrapping_add(at)));
        };
        for run in self.runs.pixels.rchunks_exact(self.length).take(STRIDE) {
            ahead(run[x * STRIDE + SIZE - 1], PIXELS * STRIDE);
        }
        ahead(out.as_ptr(), PIXELS);
    }

    /// Writes `count` channels, at most a register, of the results from `x` on. `out` has those results.
    #[inline(always)]
    unsafe fn tile<S: Simd>(&self, x: usize, channel: usize, count: usize, out: &mut [f32]) {
        let Sliding { start, filter, bounds: [low, high], .. } = *self.sliding;
        let channels = start.len();
        // SAFETY: a run reaches past the last window of a whole tile, and every pixel has these channels.
        unsafe {
            let mut results = [load::<S>(start.as_ptr().add(channel), count); PIXELS];
            let mut pixels = self.runs.pixels.as_ptr().wrapping_add(x * STRIDE);
            for &first_tap in &self.runs.first_taps {
                let mut weights = [S::splat(0.0); SIZE];
                if C::HAS_FILTER {
                    for (tap, weight) in weights.iter_mut().enumerate() {
                        *weight = load(filter.as_ptr().add((first_tap + tap) * channels + channel), count);
                    }
                }
                // The compiler reads each pixel once.
                for (result, at) in results.iter_mut().zip(0..) {
                    for (tap, &weight) in weights.iter().enumerate() {
                        let pixel = *pixels.add(at * STRIDE + tap);
                        *result = C::combine(*result, load(pixel.add(channel), count), weight);
                    }
                }
                pixels = pixels.wrapping_add(self.length);
            }
            for (result, at) in results.into_iter().zip(0..) {
                if at * channels < out.len() {
                    let to = out.as_mut_ptr().add(at * channels + channel);
                    store(result.clamp(S::splat(low), S::splat(high)), to, count);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gemm::tests::integers;
    use crate::simd::under_every_level;

    #[test]
    fn every_kind_of_window_equals_the_naive_one_on_long_lines() {
        under_every_level(|| {
            let mut random = fastrand::Rng::with_seed(3);
            for (size, stride, dilation) in [(3, 1, 1), (3, 2, 1), (5, 1, 1), (2, 2, 1), (3, 1, 2), (40, 3, 1)] {
                let axis = |input: usize| WindowAxis {
                    input,
                    output: input.div_ceil(stride),
                    size,
                    stride,
                    dilation,
                    before: 1,
                };
                let window = Window([WindowAxis::UNIT, axis(3), axis(random.usize(230..500))]);
                let channels = random.usize(1..20);
                let mut input = integers(&mut random, 3 * window.0[2].input * channels);
                input[5 * channels] = f32::NAN;
                let filter = integers(&mut random, window.taps() * channels);
                let count = window.0[1].output * window.0[2].output * channels;
                let [mut sums, mut largest, mut means] = [(); 3].map(|()| vec![0.5; count]);
                convolve_depthwise(&window, &input, channels, &filter, Epilogue::default(), &mut sums);
                max_pool(&window, &input, channels, &mut largest);
                average_pool(&window, &input, channels, &mut means);
                for at in 0..count {
                    let mut taps = Vec::new();
                    window.for_each_tap(at / channels, |pixel| {
                        taps.push(pixel.map(|pixel| input[pixel * channels + at % channels]))
                    });
                    let values = || taps.iter().flatten().copied();
                    let weights = filter[at % channels..].iter().step_by(channels);
                    let expected = [
                        taps.iter().zip(weights).map(|(value, weight)| value.unwrap_or(0.0) * weight).sum(),
                        values().max_by(f32::total_cmp).unwrap(),
                        values().sum::<f32>() / values().count() as f32,
                    ];
                    let is_same = |(got, want): (f32, f32)| got == want || got.is_nan() && want.is_nan();
                    assert!(
                        [sums[at], largest[at], means[at]].into_iter().zip(expected).all(is_same),
                        "{window:?} at {at}"
                    );
                }
            }
        });
    }
}
