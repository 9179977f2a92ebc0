//! 3 × 3 convolutions by Winograd's minimal filtering, which takes 16 products for a *tile* of 2 × 2 outputs, and not 36.
//!
//! The filter and the 4 × 4 pixels under each tile are turned into 16 *terms*. Each term is one matrix product over the
//! channels, and sums of those products are the outputs. Larger tiles would save more, but lose digits.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::threads::{self, SharedOutput};
use crate::{Epilogue, Matrix, PackedMatrix, Window, WindowAxis, matmul, vectorized};

const TERMS: usize = 16;
/// Channels are taken so many at a time.
const STEP: usize = 8;
/// With fewer channels the sums cost more than the products save. With fewer tiles, reading the larger filter does.
pub const WINOGRAD_CHANNELS: usize = 32;
const FEWEST_TILES: usize = 16;
/// The terms of a block of tiles should stay in the second-level cache.
const TILES_PER_BLOCK: usize = 48;
/// Left between two terms' matrices, so that they do not fall in the same sets of the cache.
const GAP: usize = 16;

type Lanes = [f32; STEP];

thread_local!(static SCRATCH: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });

/// A 3 × 3 filter, as its terms.
pub struct WinogradFilter {
    terms: Vec<PackedMatrix>,
    channels: usize,
    outputs: usize,
}

impl WinogradFilter {
    /// Whether this way is faster. The batch has no say, so that an image gets the same digits in any company.
    pub fn suits(window: &Window, channels: usize, outputs: usize) -> bool {
        let [deep, down, across] = &window.0;
        let is_plain = |axis: &WindowAxis| (axis.size, axis.stride, axis.dilation) == (3, 1, 1);
        let is_wide = |count: usize| count >= WINOGRAD_CHANNELS && count.is_multiple_of(STEP);
        let tiles = down.output.div_ceil(2).saturating_mul(across.output.div_ceil(2));
        *deep == WindowAxis::UNIT
            && is_plain(down)
            && is_plain(across)
            && is_wide(channels)
            && is_wide(outputs)
            && tiles >= FEWEST_TILES
    }

    /// `filter` is `[3, 3, channels, outputs]`. `None` if there is no memory.
    pub fn new(filter: &[f32], channels: usize, outputs: usize) -> Option<Self> {
        const SHARES: [[f32; 3]; 4] = [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]];
        let mut sums = vec![0.0; channels * outputs];
        let term = |term: usize| {
            sums.fill(0.0);
            for (tap, weights) in filter.chunks_exact(sums.len()).enumerate() {
                let share = SHARES[term / 4][tap / 3] * SHARES[term % 4][tap % 3];
                if share != 0.0 {
                    sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += share * weight);
                }
            }
            PackedMatrix::new(Matrix::dense(&sums, [channels, outputs], false))
        };
        Some(Self { terms: (0..TERMS).map(term).collect::<Option<_>>()?, channels, outputs })
    }

    /// Convolves `input` under a window that [`Self::suits`]. False if a sum is not finite: an infinity is subtracted from
    /// itself here, so `out` must then be computed in the plain way.
    #[must_use]
    pub fn convolve(&self, window: &Window, input: &[f32], epilogue: Epilogue<'_>, out: &mut [f32]) -> bool {
        assert!(Self::suits(window, self.channels, self.outputs));
        let [_, down, across] = window.0;
        let images = out.len() / (down.output * across.output * self.outputs);
        let tiles = images * down.output.div_ceil(2) * across.output.div_ceil(2);
        let blocks = match tiles.div_ceil(TILES_PER_BLOCK) {
            // The products of a single block are shared between threads in its place.
            few @ 0..=1 => few,
            many => many.next_multiple_of(threads::limit().min(many)),
        };
        let job = Job { filter: self, down, across, input, epilogue, out: SharedOutput::new(out) };
        let is_finite = AtomicBool::new(true);
        threads::for_each(blocks, &|block| {
            let own = block * tiles / blocks..(block + 1) * tiles / blocks;
            is_finite.fetch_and(job.run(own), Relaxed);
        });
        is_finite.into_inner()
    }
}

struct Job<'a> {
    filter: &'a WinogradFilter,
    down: WindowAxis,
    across: WindowAxis,
    input: &'a [f32],
    epilogue: Epilogue<'a>,
    out: SharedOutput<f32>,
}

/// A tile's first output.
struct Corner {
    image: usize,
    y: usize,
    x: usize,
}

#[inline(always)]
fn plus(a: Lanes, b: Lanes) -> Lanes {
    std::array::from_fn(|lane| a[lane] + b[lane])
}

#[inline(always)]
fn minus(a: Lanes, b: Lanes) -> Lanes {
    std::array::from_fn(|lane| a[lane] - b[lane])
}

#[inline(always)]
fn lanes_at(values: &[f32], at: usize) -> Lanes {
    *values[at..].first_chunk().expect("the channels are whole steps")
}

/// The terms of four pixels in a line.
#[inline(always)]
fn spread([a, b, c, d]: [Lanes; 4]) -> [Lanes; 4] {
    [minus(a, c), plus(b, c), minus(c, b), minus(b, d)]
}

/// The two outputs of four terms in a line.
#[inline(always)]
fn combine([a, b, c, d]: [Lanes; 4]) -> [Lanes; 2] {
    [plus(plus(a, b), c), minus(minus(b, c), d)]
}

impl Job<'_> {
    /// Whether all the sums of these tiles are finite.
    fn run(&self, tiles: std::ops::Range<usize>) -> bool {
        let WinogradFilter { terms, channels, outputs } = self.filter;
        let (term_length, product_length) = (tiles.len() * channels + GAP, tiles.len() * outputs + GAP);
        let mut scratch = SCRATCH.take();
        scratch.resize(scratch.len().max(TERMS * (term_length + product_length) + channels), 0.0);
        let (zeros, rest) = scratch.split_at_mut(*channels);
        let (pixel_terms, products) = rest.split_at_mut(TERMS * term_length);
        zeros.fill(0.0);

        for (row, tile) in tiles.clone().enumerate() {
            self.spread_pixels(&self.corner(tile), zeros, &mut pixel_terms[row * channels..], term_length);
        }
        for (index, weights) in terms.iter().enumerate() {
            let out = &mut products[index * product_length..][..tiles.len() * outputs];
            matmul(&pixel_terms[index * term_length..], weights, Epilogue::default(), out);
        }
        let mut is_finite = true;
        for (row, tile) in tiles.enumerate() {
            is_finite &= self.combine_products(&self.corner(tile), &products[row * outputs..], product_length);
        }
        SCRATCH.set(scratch);
        is_finite
    }

    fn corner(&self, tile: usize) -> Corner {
        let (high, wide) = (self.down.output.div_ceil(2), self.across.output.div_ceil(2));
        Corner { image: tile / wide / high, y: tile / wide % high * 2, x: tile % wide * 2 }
    }

    /// Writes a tile's terms, each `stride` after the one before.
    fn spread_pixels(&self, corner: &Corner, zeros: &[f32], terms: &mut [f32], stride: usize) {
        let pixels: [&[f32]; TERMS] = std::array::from_fn(|at| {
            let place = self.down.source(corner.y, at / 4).zip(self.across.source(corner.x, at % 4));
            let pixel = place.map(|(y, x)| (corner.image * self.down.input + y) * self.across.input + x);
            pixel.map_or(zeros, |pixel| &self.input[pixel * zeros.len()..][..zeros.len()])
        });
        vectorized(
            #[inline(always)]
            || {
                for channel in (0..zeros.len()).step_by(STEP) {
                    let mut lines = [[[0.0; STEP]; 4]; 4];
                    for (line, pixels) in lines.iter_mut().zip(pixels.as_chunks::<4>().0) {
                        let at = |x: usize| lanes_at(pixels[x], channel);
                        *line = spread([at(0), at(1), at(2), at(3)]);
                    }
                    for x in 0..4 {
                        let column = spread([lines[0][x], lines[1][x], lines[2][x], lines[3][x]]);
                        for (y, term) in column.iter().enumerate() {
                            terms[(4 * y + x) * stride + channel..][..STEP].copy_from_slice(term);
                        }
                    }
                }
            },
        );
    }

    /// Writes those of a tile's outputs that lie in the image, and says whether their sums are finite.
    fn combine_products(&self, corner: &Corner, products: &[f32], stride: usize) -> bool {
        let outputs = self.filter.outputs;
        let Epilogue { bias, residual, activation } = self.epilogue;
        let mut is_finite = true;
        for down in 0..2.min(self.down.output - corner.y) {
            let start = ((corner.image * self.down.output + corner.y + down) * self.across.output + corner.x) * outputs;
            let length = 2.min(self.across.output - corner.x) * outputs;
            // SAFETY: these pixels are inside the result, and belong to this tile alone.
            let out = unsafe { std::slice::from_raw_parts_mut(self.out.at(start), length) };
            vectorized(
                #[inline(always)]
                || {
                    let mut probe = [0.0; STEP];
                    for channel in (0..outputs).step_by(STEP) {
                        let term = |y: usize, x: usize| lanes_at(products, (4 * y + x) * stride + channel);
                        let mut line = [[0.0; STEP]; 4];
                        for (x, sum) in line.iter_mut().enumerate() {
                            *sum = combine([term(0, x), term(1, x), term(2, x), term(3, x)])[down];
                        }
                        for (sums, pixel) in combine(line).into_iter().zip(out.chunks_exact_mut(outputs)) {
                            probe = plus(probe, minus(sums, sums));
                            let sums = bias.map_or(sums, |bias| plus(sums, lanes_at(bias, channel)));
                            pixel[channel..][..STEP].copy_from_slice(&sums);
                        }
                    }
                    is_finite &= probe == [0.0; STEP];
                    if let Some(residual) = residual {
                        out.iter_mut().zip(&residual[start..]).for_each(|(out, term)| *out += term);
                    }
                },
            );
            activation.apply(out);
        }
        is_finite
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gemm::tests::integers;
    use crate::simd::under_every_level;
    use crate::{Activation, convolve};

    #[test]
    fn it_equals_the_plain_convolution_or_says_that_a_sum_is_not_finite() {
        under_every_level(|| {
            let mut random = fastrand::Rng::with_seed(4);
            for round in 0..12 {
                let [down, across] = [(); 2].map(|()| {
                    let (input, before, after) = (random.usize(9..16), random.usize(..3), random.usize(..3));
                    WindowAxis { input, output: input + before + after - 2, size: 3, stride: 1, dilation: 1, before }
                });
                let window = Window([WindowAxis::UNIT, down, across]);
                let [channels, outputs] = [(); 2].map(|()| STEP * random.usize(4..7));
                let images = round % 3;
                let count = images * down.output * across.output * outputs;
                let [mut input, weights, bias, residual] =
                    [images * down.input * across.input * channels, 9 * channels * outputs, outputs, count]
                        .map(|count| integers(&mut random, count));
                let epilogue = Epilogue { bias: Some(&bias), residual: Some(&residual), activation: Activation::Relu };
                let plain = PackedMatrix::new(Matrix::dense(&weights, [9 * channels, outputs], false)).unwrap();
                let [mut expected, mut got] = [(); 2].map(|()| vec![f32::NAN; count]);
                convolve(&window, &input, channels, &[plain], epilogue, &mut expected);

                let filter = WinogradFilter::new(&weights, channels, outputs).unwrap();
                assert!(filter.convolve(&window, &input, epilogue, &mut got));
                assert_eq!(got, expected, "round {round}");
                if images > 0 {
                    let at = random.usize(..input.len());
                    input[at] = f32::NEG_INFINITY;
                    assert!(!filter.convolve(&window, &input, epilogue, &mut got));
                }
            }
        });
    }
}
