//! The innermost loops of a product: a few rows by a few panels, summed in registers.
//!
//! The left-hand side is never packed. A row is read through one pointer per *tap*: a matrix has a single tap, and a
//! convolution one per position of its window.

use std::ops::Range;

use crate::simd::{Simd, Vectorized, prefetch};

/// The most rows that a tile has under any instruction set.
pub(crate) const MOST_ROWS: usize = 8;
/// The widest panel under any instruction set.
const MOST_COLUMNS: usize = 32;
/// How far ahead, in floats, weights are requested. They often come straight from memory.
const LOOKAHEAD: usize = 512;

/// Where each row of one tile continues at one tap.
pub(crate) type Tap = [*const f32; MOST_ROWS];

/// A block of the result. Pointers to rows of the result stand at the block's first row and the matrix's first column.
pub(crate) struct Tiles<'a> {
    /// `taps` entries per tile; each pointer has `depth` floats.
    pub(crate) sources: &'a [Tap],
    pub(crate) taps: usize,
    pub(crate) depth: usize,
    pub(crate) rows: usize,
    pub(crate) columns: Range<usize>,
    pub(crate) panels: *const f32,
    pub(crate) bias: Option<*const f32>,
    pub(crate) residual: Option<*const f32>,
    pub(crate) bounds: [f32; 2],
    pub(crate) out: *mut f32,
    pub(crate) stride: usize,
}

impl Vectorized for Tiles<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(self) {
        let width = 2 * S::LANES;
        let mut column = self.columns.start;
        // SAFETY: every tile lies inside the block, which the caller vouches for.
        unsafe {
            // One or two rows have too few sums to keep the multipliers busy, so they take several panels at once.
            while self.rows == 1 && column + 4 * width <= self.columns.end {
                self.tile::<S, 1, 4>(0, column);
                column += 4 * width;
            }
            while self.rows == 2 && column + 2 * width <= self.columns.end {
                self.tile::<S, 2, 2>(0, column);
                column += 2 * width;
            }
            for column in (column..self.columns.end).step_by(width) {
                for row in (0..self.rows).step_by(S::ROWS) {
                    match (self.rows - row).min(S::ROWS) {
                        1 => self.tile::<S, 1, 1>(row, column),
                        2 => self.tile::<S, 2, 1>(row, column),
                        3 => self.tile::<S, 3, 1>(row, column),
                        4 => self.tile::<S, 4, 1>(row, column),
                        5 => self.tile::<S, 5, 1>(row, column),
                        6 => self.tile::<S, 6, 1>(row, column),
                        7 => self.tile::<S, 7, 1>(row, column),
                        _ => self.tile::<S, 8, 1>(row, column),
                    }
                }
            }
        }
    }
}

#[allow(clippy::needless_range_loop, reason = "constant bounds unroll into registers")]
impl Tiles<'_> {
    #[inline(always)]
    unsafe fn tile<S: Simd, const ROWS: usize, const PANELS: usize>(&self, row: usize, column: usize) {
        let width = 2 * S::LANES;
        let panel_length = self.taps * self.depth * width;
        // SAFETY: a panel holds `taps * depth` rows of `width`, and each source pointer `depth` floats.
        unsafe {
            let mut sums = [[[S::splat(0.0); 2]; PANELS]; ROWS];
            let mut weights = self.panels.wrapping_add(column / width * panel_length);
            for sources in &self.sources[row / S::ROWS * self.taps..][..self.taps] {
                for k in 0..self.depth {
                    for panel in 0..PANELS {
                        let at = weights.add(panel * panel_length);
                        if PANELS == 1 {
                            prefetch(at.wrapping_add(LOOKAHEAD));
                        }
                        let (left, right) = (S::load(at), S::load(at.add(S::LANES)));
                        for r in 0..ROWS {
                            let factor = S::splat(*sources[r].add(k));
                            sums[r][panel][0] = sums[r][panel][0].add_product(factor, left);
                            sums[r][panel][1] = sums[r][panel][1].add_product(factor, right);
                        }
                    }
                    weights = weights.add(width);
                }
            }
            if PANELS == 1 && column + width > self.columns.end {
                let mut spilled = [[0.0; MOST_COLUMNS]; ROWS];
                for r in 0..ROWS {
                    sums[r][0][0].store(spilled[r].as_mut_ptr());
                    sums[r][0][1].store(spilled[r].as_mut_ptr().add(S::LANES));
                }
                return self.finish_edge(&spilled, row, column);
            }
            for r in 0..ROWS {
                for panel in 0..PANELS {
                    self.finish(sums[r][panel][0], row + r, column + panel * width);
                    self.finish(sums[r][panel][1], row + r, column + panel * width + S::LANES);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn finish<S: Simd>(&self, mut sum: S, row: usize, column: usize) {
        // SAFETY: a whole register from `column` on lies inside the block.
        unsafe {
            if let Some(bias) = self.bias {
                sum = sum.add(S::load(bias.add(column)));
            }
            if let Some(residual) = self.residual {
                sum = sum.add(S::load(residual.add(row * self.stride + column)));
            }
            sum.clamp(S::splat(self.bounds[0]), S::splat(self.bounds[1]))
                .store(self.out.add(row * self.stride + column));
        }
    }

    /// Finishes a tile that is narrower than its panel.
    #[inline(never)]
    unsafe fn finish_edge(&self, sums: &[[f32; MOST_COLUMNS]], row: usize, column: usize) {
        let count = self.columns.end - column;
        for (sums, row) in sums.iter().zip(row..) {
            let at = row * self.stride + column;
            let mut sums = *sums;
            let terms = [self.bias.map(|bias| bias.wrapping_add(column)), self.residual.map(|r| r.wrapping_add(at))];
            for term in terms.into_iter().flatten() {
                // SAFETY: `count` columns lie inside the block.
                let term = unsafe { std::slice::from_raw_parts(term, count) };
                sums.iter_mut().zip(term).for_each(|(sum, term)| *sum += term);
            }
            // SAFETY: as above, and no other task writes this block.
            let out = unsafe { std::slice::from_raw_parts_mut(self.out.add(at), count) };
            for (out, sum) in out.iter_mut().zip(sums) {
                *out = crate::math::clamp(sum, self.bounds[0], self.bounds[1]);
            }
        }
    }
}
