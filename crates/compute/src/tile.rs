//! The innermost loops of a product: a few rows by a few panels, summed in registers.
//!
//! The left-hand side is never packed. A row is read through one pointer per *tap*: a matrix has a single tap, and a
//! convolution one per position of its window.

use std::ops::Range;

use crate::simd::{Level, Simd, Vectorized, prefetch};

/// The most rows that a tile has under any instruction set.
pub(crate) const MOST_ROWS: usize = 8;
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

impl Tiles<'_> {
    /// # Safety
    /// The pointers are as the fields describe them, with panels and sources that were laid out for `level`.
    pub(crate) unsafe fn run(&self, level: Level) {
        let (lanes, tile_rows) = level.lanes_and_rows();
        let (width, whole) = (2 * lanes, self.rows / tile_rows * tile_rows);
        let mut column = self.columns.start;
        macro_rules! run {
            ($height:literal x $panels:literal, $rows:expr) => {{
                // SAFETY: the strip lies inside the block.
                unsafe { level.run(Strip::<$height, $panels> { block: self, rows: $rows, column }) }
            }};
        }
        // One or two rows have too few sums to keep the multipliers busy, so they take several panels at once.
        while self.rows == 1 && column + 4 * width <= self.columns.end {
            run!(1 x 4, 0..1);
            column += 4 * width;
        }
        while self.rows == 2 && column + 2 * width <= self.columns.end {
            run!(2 x 2, 0..2);
            column += 2 * width;
        }
        while column < self.columns.end {
            for rows in [0..whole, whole..self.rows] {
                match rows.len().min(tile_rows) {
                    0 => {}
                    1 => run!(1 x 1, rows),
                    2 => run!(2 x 1, rows),
                    3 => run!(3 x 1, rows),
                    4 => run!(4 x 1, rows),
                    5 => run!(5 x 1, rows),
                    6 => run!(6 x 1, rows),
                    7 => run!(7 x 1, rows),
                    _ => run!(8 x 1, rows),
                }
            }
            column += width;
        }
    }
}

/// Tiles of one shape, one below the other. Each shape is a function of its own, which leaves it all the registers.
struct Strip<'a, const ROWS: usize, const PANELS: usize> {
    block: &'a Tiles<'a>,
    rows: Range<usize>,
    column: usize,
}

impl<const ROWS: usize, const PANELS: usize> Vectorized for Strip<'_, ROWS, PANELS> {
    #[inline(always)]
    unsafe fn run<S: Simd>(self) {
        let mut row = self.rows.start;
        while ROWS <= S::ROWS && row < self.rows.end {
            // SAFETY: passed on from the caller.
            unsafe { self.block.tile::<S, ROWS, PANELS>(row, self.column) };
            row += ROWS;
        }
    }
}

/// A loop over `0..$count`, at most 8, that is unrolled for certain. One that is not would put the sums in memory.
macro_rules! unrolled {
    ($index:ident in $count:ident => $body:block) => {
        unrolled!(@copies $index, $count, $body, 0 1 2 3 4 5 6 7)
    };
    (@copies $index:ident, $count:ident, $body:block, $($value:literal)*) => {
        $(if $value < $count {
            let $index: usize = $value % $count;
            $body
        })*
    };
}

impl Tiles<'_> {
    #[inline(always)]
    unsafe fn tile<S: Simd, const ROWS: usize, const PANELS: usize>(&self, row: usize, column: usize) {
        let Self { taps, depth, bias, residual, out, stride, bounds: [low, high], .. } = *self;
        let width = 2 * S::LANES;
        let panel_length = taps * depth * width;
        // SAFETY: a panel holds `taps * depth` rows of `width`, and each source pointer `depth` floats. Only the
        // columns that the block has are read from the bias and the residual, and written.
        unsafe {
            let mut sums = [[[S::splat(0.0); 2]; PANELS]; ROWS];
            let mut weights = self.panels.wrapping_add(column / width * panel_length);
            for &sources in &self.sources[row / S::ROWS * taps..][..taps] {
                for k in 0..depth {
                    if PANELS == 1 {
                        prefetch(weights.wrapping_add(LOOKAHEAD));
                    }
                    unrolled!(panel in PANELS => {
                        let at = weights.add(panel * panel_length);
                        let (left, right) = (S::load(at), S::load(at.add(S::LANES)));
                        unrolled!(r in ROWS => {
                            let factor = S::splat(*sources[r].add(k));
                            sums[r][panel] = [sums[r][panel][0].add_product(factor, left), sums[r][panel][1].add_product(factor, right)];
                        });
                    });
                    weights = weights.add(width);
                }
            }
            let (low, high) = (S::splat(low), S::splat(high));
            unrolled!(panel in PANELS => {
                let column = column + panel * width;
                let count = self.columns.end - column;
                let bias = match bias {
                    Some(bias) => load_pair(bias.add(column), count),
                    None => [S::splat(0.0); 2],
                };
                unrolled!(r in ROWS => {
                    let at = (row + r) * stride + column;
                    let mut pair = add_pairs(sums[r][panel], bias);
                    if let Some(residual) = residual {
                        pair = add_pairs(pair, load_pair(residual.add(at), count));
                    }
                    store_pair([pair[0].clamp(low, high), pair[1].clamp(low, high)], out.add(at), count);
                });
            });
        }
    }
}

#[inline(always)]
unsafe fn add_pairs<S: Simd>(a: [S; 2], b: [S; 2]) -> [S; 2] {
    // SAFETY: passed on from the caller.
    unsafe { [a[0].add(b[0]), a[1].add(b[1])] }
}

/// Two registers, of which only the first `count` floats need exist.
#[inline(always)]
unsafe fn load_pair<S: Simd>(from: *const f32, count: usize) -> [S; 2] {
    // SAFETY: passed on from the caller.
    unsafe {
        if count >= 2 * S::LANES {
            return [S::load(from), S::load(from.add(S::LANES))];
        }
        [S::load_first(from, count), S::load_first(from.wrapping_add(S::LANES), count.saturating_sub(S::LANES))]
    }
}

#[inline(always)]
unsafe fn store_pair<S: Simd>([left, right]: [S; 2], to: *mut f32, count: usize) {
    // SAFETY: passed on from the caller.
    unsafe {
        if count < S::LANES {
            return left.store_first(to, count);
        }
        left.store(to);
        if count >= 2 * S::LANES {
            right.store(to.add(S::LANES));
        } else if count > S::LANES {
            right.store_first(to.add(S::LANES), count - S::LANES);
        }
    }
}
