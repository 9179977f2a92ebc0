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
pub(crate) const LINE: usize = 16;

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
        let tile_rows = level.shape().rows;
        // One or two rows that are left over from a few tiles are a large part of the work, and are better taken apart.
        let is_few = self.rows % tile_rows <= 2 && self.rows < 3 * tile_rows;
        let first_apart = if is_few { self.rows / tile_rows * tile_rows } else { self.rows };
        for rows in [0..first_apart, first_apart..self.rows].into_iter().filter(|rows| !rows.is_empty()) {
            // SAFETY: passed on from the caller.
            unsafe { self.run_rows(level, rows) };
        }
    }

    /// `rows` start a tile.
    unsafe fn run_rows(&self, level: Level, rows: Range<usize>) {
        let Shape { lanes, rows: tile_rows, registers: widest } = level.shape();
        let mut column = self.columns.start;
        macro_rules! run {
            ($height:literal x $registers:literal, $rows:expr) => {{
                // SAFETY: the strip lies inside the block.
                unsafe { level.run(Strip::<$height, $registers> { block: self, rows: $rows, column }) }
            }};
            (up to $height:expr, x $registers:literal) => {{
                let end_of_whole = rows.end - rows.len() % $height;
                for rows in [rows.start..end_of_whole, end_of_whole..rows.end] {
                    match rows.len().min($height) {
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
            }};
        }
        // One or two rows have too few sums to keep the multipliers busy, so they take more columns at once.
        while rows.len() == 1 && column + 8 * lanes <= self.columns.end {
            run!(1 x 8, rows.clone());
            column += 8 * lanes;
        }
        while rows.len() == 2 && column + 4 * lanes <= self.columns.end {
            run!(2 x 4, rows.clone());
            column += 4 * lanes;
        }
        while column < self.columns.end {
            // A strip of one register is the least efficient, so four are taken as two and two, and three at once.
            let left = (self.columns.end - column).div_ceil(lanes);
            let registers = match left {
                3 => 3,
                4 => 2,
                _ => left.min(widest),
            };
            match registers {
                1 => run!(up to tile_rows, x 1),
                2 => run!(up to tile_rows, x 2),
                _ => run!(up to level.shape().rows_of_three(), x 3),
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
        if const { ROWS > if REGISTERS == 3 { S::SHAPE.rows_of_three() } else { S::SHAPE.rows } } {
            return;
        }
        let Self { block, rows, column } = self;
        let steps = block.taps * block.depth;
        // Weights often come straight from memory. So each tile asks for its share of those of the next strip.
        let width = REGISTERS * S::SHAPE.lanes;
        let mut ahead = Ahead {
            next: block.panels.wrapping_add((column + width) * steps).cast(),
            step: (width * size_of::<f32>()).div_ceil(rows.len() / ROWS),
        };
        for row in rows.step_by(ROWS) {
            // SAFETY: passed on from the caller.
            unsafe { block.tile::<S, ROWS, REGISTERS>(row, column, &mut ahead) };
        }
    }
}

/// The weights to ask for next, and how many bytes further the request after that is.
struct Ahead {
    next: *const u8,
    step: usize,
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
    unsafe fn tile<S: Simd, const ROWS: usize, const REGISTERS: usize>(
        &self,
        row: usize,
        column: usize,
        ahead: &mut Ahead,
    ) {
        let Self { taps, depth, bias, residual, out, stride, bounds: [low, high], .. } = *self;
        let lanes = S::SHAPE.lanes;
        // SAFETY: each register's panel holds `taps * depth` rows of `lanes`, and each source pointer `depth` floats.
        // Only the columns that the block has are read from the bias and the residual, and written.
        unsafe {
            let count = |register: usize| self.columns.end - column - register * lanes;
            let mut biases = [S::splat(0.0); REGISTERS];
            if let Some(bias) = bias {
                unrolled!(register in REGISTERS => {
                    biases[register] = load(bias.add(column + register * lanes), count(register));
                });
            }
            let mut sums = [biases; ROWS];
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
            for tap in &self.sources[row / S::SHAPE.rows * taps..][..taps] {
                let sources: [_; ROWS] = std::array::from_fn(|r| tap[row % S::SHAPE.rows + r]);
                for k in 0..depth {
                    if REGISTERS <= 3 {
                        prefetch(ahead.next);
                        ahead.next = ahead.next.wrapping_add(ahead.step);
                    }
                    let mut factors = [S::splat(0.0); REGISTERS];
                    unrolled!(register in REGISTERS => {
                        let at = weights.add(register * panel_length);
                        // A lone tile of few rows has nobody before it to ask.
                        if REGISTERS <= 3 && const { ROWS < S::SHAPE.rows } {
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

            if let Some(residual) = residual {
                unrolled!(r in ROWS => {
                    let terms = residual.row(row + r, stride).add(column);
                    unrolled!(register in REGISTERS => {
                        sums[r][register] = sums[r][register].add(load(terms.add(register * lanes), count(register)));
                    });
                });
            }
            if low > f32::NEG_INFINITY {
                let (low, high) = (S::splat(low), S::splat(high));
                unrolled!(r in ROWS => {
                    unrolled!(register in REGISTERS => { sums[r][register] = sums[r][register].clamp(low, high) });
                });
            }
            // Only the last register can be cut short.
            let last = REGISTERS - 1;
            let out = out.add(row * stride + column);
            unrolled!(r in ROWS => {
                unrolled!(register in last => { sums[r][register].store(out.add(r * stride + register * lanes)) });
            });
            if count(last) >= lanes {
                unrolled!(r in ROWS => { sums[r][last].store(out.add(r * stride + last * lanes)) });
            } else {
                unrolled!(r in ROWS => { sums[r][last].store_first(out.add(r * stride + last * lanes), count(last)) });
            }
        }
    }
}

/// A register, of which only the first `count` floats need exist.
#[inline(always)]
pub(crate) unsafe fn load<S: Simd>(from: *const f32, count: usize) -> S {
    // SAFETY: passed on from the caller.
    unsafe { if count >= S::SHAPE.lanes { S::load(from) } else { S::load_first(from, count) } }
}

#[inline(always)]
pub(crate) unsafe fn store<S: Simd>(register: S, to: *mut f32, count: usize) {
    // SAFETY: passed on from the caller.
    unsafe { if count >= S::SHAPE.lanes { register.store(to) } else { register.store_first(to, count) } }
}
