//! The innermost loops of a product: a few rows by a few registers of columns, summed in registers.
//!
//! The left-hand side is never packed. A row is read through one pointer per *tap*: a matrix has a single tap, and a
//! convolution one per position of its window.

use std::ops::Range;

use crate::simd::{Level, Shape, Simd, Vectorized, prefetch};

/// The most rows that a tile has under any instruction set.
pub(crate) const MOST_ROWS: usize = 8;
/// How far ahead, in floats, weights are requested. They often come straight from memory.
const LOOKAHEAD: usize = 256;
/// The floats in a line of the cache.
const LINE: usize = 16;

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
    pub(crate) residual: Option<Terms>,
    pub(crate) bounds: [f32; 2],
    pub(crate) out: *mut f32,
    pub(crate) stride: usize,
}

/// The rows of a residual. Each serves `group` rows of the result.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    /// At the matrix's first column.
    pub(crate) start: *const f32,
    pub(crate) group: usize,
    /// The number of the block's first row in the whole result.
    pub(crate) first_row: usize,
}

impl Terms {
    #[inline(always)]
    fn row(self, in_block: usize, stride: usize) -> *const f32 {
        let row = self.first_row + in_block;
        self.start.wrapping_add(if self.group == 1 { row } else { row / self.group } * stride)
    }
}

impl Tiles<'_> {
    /// # Safety
    /// The pointers are as the fields describe them, with panels and sources that were laid out for `level`.
    pub(crate) unsafe fn run(&self, level: Level) {
        let Shape { lanes, rows: tile_rows, registers: widest } = level.shape();
        let whole = self.rows / tile_rows * tile_rows;
        let mut column = self.columns.start;
        macro_rules! run {
            ($height:literal x $registers:literal, $rows:expr) => {{
                // SAFETY: the strip lies inside the block.
                unsafe { level.run(Strip::<$height, $registers> { block: self, rows: $rows, column }) }
            }};
            (any x $registers:literal) => {
                for rows in [0..whole, whole..self.rows] {
                    match rows.len().min(tile_rows) {
                        0 => {}
                        1 => run!(1 x $registers, rows),
                        2 => run!(2 x $registers, rows),
                        3 => run!(3 x $registers, rows),
                        4 => run!(4 x $registers, rows),
                        5 => run!(5 x $registers, rows),
                        6 => run!(6 x $registers, rows),
                        7 => run!(7 x $registers, rows),
                        _ => run!(8 x $registers, rows),
                    }
                }
            };
        }
        // One or two rows have too few sums to keep the multipliers busy, so they take more columns at once.
        while self.rows == 1 && column + 8 * lanes <= self.columns.end {
            run!(1 x 8, 0..1);
            column += 8 * lanes;
        }
        while self.rows == 2 && column + 4 * lanes <= self.columns.end {
            run!(2 x 4, 0..2);
            column += 4 * lanes;
        }
        while column < self.columns.end {
            // A strip of one register is the least efficient, so four are taken as two and two.
            let left = (self.columns.end - column).div_ceil(lanes);
            let registers = if left == 4 { 2 } else { left.min(widest) };
            match registers {
                1 => run!(any x 1),
                2 => run!(any x 2),
                _ => run!(any x 3),
            }
            column += registers * lanes;
        }
    }
}

/// Tiles of one shape, one below the other. Each shape is a function of its own, which leaves it all the registers.
struct Strip<'a, const ROWS: usize, const REGISTERS: usize> {
    block: &'a Tiles<'a>,
    rows: Range<usize>,
    column: usize,
}

impl<const ROWS: usize, const REGISTERS: usize> Vectorized for Strip<'_, ROWS, REGISTERS> {
    #[inline(always)]
    unsafe fn run<S: Simd>(self) {
        // The shapes that an instruction set never gets are not compiled for it.
        if const { ROWS > S::SHAPE.rows || REGISTERS == 3 && S::SHAPE.registers < 3 } {
            return;
        }
        let mut row = self.rows.start;
        while row < self.rows.end {
            // SAFETY: passed on from the caller.
            unsafe { self.block.tile::<S, ROWS, REGISTERS>(row, self.column) };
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
    unsafe fn tile<S: Simd, const ROWS: usize, const REGISTERS: usize>(&self, row: usize, column: usize) {
        let Self { taps, depth, bias, residual, out, stride, bounds: [low, high], .. } = *self;
        let lanes = S::SHAPE.lanes;
        // SAFETY: each register's panel holds `taps * depth` rows of `lanes`, and each source pointer `depth` floats.
        // Only the columns that the block has are read from the bias and the residual, and written.
        unsafe {
            let mut sums = [[S::splat(0.0); REGISTERS]; ROWS];
            // The processor does not foresee two walks down a strip, so the lines of the next strip are asked for now.
            if let Some(residual) = residual.filter(|residual| residual.group == 1) {
                let end = column + 2 * REGISTERS * lanes - 1;
                unrolled!(r in ROWS => {
                    for at in (0..REGISTERS * lanes).step_by(LINE).map(|back| end - back) {
                        prefetch(out.wrapping_add((row + r) * stride + at));
                        prefetch(residual.row(row + r, stride).wrapping_add(at));
                    }
                });
            }
            let panel_length = taps * depth * lanes;
            let mut weights = self.panels.wrapping_add(column / lanes * panel_length);
            for &sources in &self.sources[row / S::SHAPE.rows * taps..][..taps] {
                for k in 0..depth {
                    let mut factors = [S::splat(0.0); REGISTERS];
                    unrolled!(register in REGISTERS => {
                        let at = weights.add(register * panel_length);
                        if REGISTERS <= 3 {
                            prefetch(at.wrapping_add(LOOKAHEAD));
                        }
                        factors[register] = S::load(at);
                    });
                    unrolled!(r in ROWS => {
                        let value = S::splat(*sources[r].add(k));
                        unrolled!(register in REGISTERS => {
                            sums[r][register] = sums[r][register].add_product(value, factors[register]);
                        });
                    });
                    weights = weights.add(lanes);
                }
            }

            let (low, high) = (S::splat(low), S::splat(high));
            let count = |register: usize| self.columns.end - column - register * lanes;
            let mut biases = [S::splat(0.0); REGISTERS];
            if let Some(bias) = bias {
                unrolled!(register in REGISTERS => {
                    biases[register] = load(bias.add(column + register * lanes), count(register));
                });
            }
            unrolled!(r in ROWS => {
                let terms = residual.map(|residual| residual.row(row + r, stride));
                unrolled!(register in REGISTERS => {
                    let at = column + register * lanes;
                    let mut sum = sums[r][register].add(biases[register]);
                    if let Some(terms) = terms {
                        sum = sum.add(load(terms.add(at), count(register)));
                    }
                    store(sum.clamp(low, high), out.add((row + r) * stride + at), count(register));
                });
            });
        }
    }
}

/// A register, of which only the first `count` floats need exist.
#[inline(always)]
unsafe fn load<S: Simd>(from: *const f32, count: usize) -> S {
    // SAFETY: passed on from the caller.
    unsafe { if count >= S::SHAPE.lanes { S::load(from) } else { S::load_first(from, count) } }
}

#[inline(always)]
pub(crate) unsafe fn store<S: Simd>(register: S, to: *mut f32, count: usize) {
    // SAFETY: passed on from the caller.
    unsafe { if count >= S::SHAPE.lanes { register.store(to) } else { register.store_first(to, count) } }
}
