//! Cuts a product into blocks that fit the cache, and shares them between threads.

use std::cell::Cell;
use std::ops::Range;

use crate::dots::dots;
use crate::simd::Shape;
use crate::threads::{self, SharedOutput};
use crate::tile::{MOST_ROWS, Tap, Terms, Tiles};
use crate::{Activation, PackedMatrix};

/// How much of the left-hand side should stay in the second-level cache while the weights stream past.
pub(crate) const BLOCK_FLOATS: usize = 48 << 10;
/// Multiplications per nanosecond on one core, roughly.
const RATE: usize = 32;

/// A multiple of every tile's width.
pub const COLUMN_STEP: usize = 384;

thread_local!(static SOURCES: Cell<Vec<Tap>> = const { Cell::new(Vec::new()) });

/// What happens to each sum before it is stored, in this order.
#[derive(Debug, Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// One term per column.
    pub bias: Option<&'a [f32]>,
    /// One term per element of the result. With fewer rows, each serves as many of the result's in turn.
    pub residual: Option<&'a [f32]>,
    /// The last step.
    pub activation: Activation,
}

/// Where the rows of a left-hand side lie.
pub(crate) trait Rows: Sync {
    /// How many runs of floats make up a row, and how long each is.
    fn taps_and_depth(&self) -> (usize, usize);
    /// Hands `found` each run of one row, in order.
    fn locate<'a>(&'a self, row: usize, found: impl FnMut(&'a [f32]));
    /// The rows from this one on that need no locating of their own.
    fn stretch(&self, row: usize) -> Stretch;
}

/// Some rows in succession, each of whose runs lies `step` floats after that of the row before.
pub(crate) struct Stretch {
    pub(crate) rows: usize,
    pub(crate) step: usize,
}

struct DenseRows<'a>(&'a [f32], usize);

impl Rows for DenseRows<'_> {
    fn taps_and_depth(&self) -> (usize, usize) {
        (1, self.1)
    }

    fn locate<'a>(&'a self, row: usize, mut found: impl FnMut(&'a [f32])) {
        found(&self.0[row * self.1..]);
    }

    fn stretch(&self, _: usize) -> Stretch {
        Stretch { rows: usize::MAX, step: self.1 }
    }
}

/// `out = epilogue(left × right)`, all stored by rows. `out` says how many rows there are.
pub fn matmul(left: &[f32], right: &PackedMatrix, epilogue: Epilogue<'_>, out: &mut [f32]) {
    if right.column.is_empty() || epilogue.residual.is_some() {
        return multiply(&DenseRows(left, right.depth), right, epilogue, out, right.columns, 0);
    }
    threads::for_rows(out, 1, out.len() * (2 + right.depth / 16), &|first, out| {
        dots(&left[first * right.depth..], &right.column, out);
        if let Some(&[bias]) = epilogue.bias {
            out.iter_mut().for_each(|sum| *sum += bias);
        }
        epilogue.activation.apply(out);
    });
}

/// Some `columns` of `left × right`, on the caller's thread. `out` has just those, and says how many rows there are.
/// They start at a multiple of [`COLUMN_STEP`].
pub fn matmul_columns(left: &[f32], right: &PackedMatrix, columns: Range<usize>, out: &mut [f32]) {
    assert!(columns.start.is_multiple_of(COLUMN_STEP) && columns.start < columns.end && columns.end <= right.columns);
    let (rows, stride) = (out.len() / columns.len(), columns.len());
    // SAFETY: the columns exist and start a panel, and `out` has those rows.
    unsafe { fill_columns(left, right, columns, rows, out.as_mut_ptr(), stride) };
}

/// # Safety
/// `right` has the `columns`, which start a panel. `out` has `rows` of as many floats, `stride` apart.
pub(crate) unsafe fn fill_columns(
    left: &[f32],
    right: &PackedMatrix,
    columns: Range<usize>,
    rows: usize,
    out: *mut f32,
    stride: usize,
) {
    let mut sources = SOURCES.take();
    locate_block(&DenseRows(left, right.depth), 0..rows, right.level.shape().rows, &mut sources);
    let tiles = Tiles {
        sources: &sources,
        taps: 1,
        depth: right.depth,
        rows,
        columns: 0..columns.len(),
        panels: right.panels().wrapping_add(columns.start * right.depth),
        bias: None,
        residual: None,
        bounds: [f32::NEG_INFINITY, f32::INFINITY],
        out,
        stride,
    };
    // SAFETY: every source has `depth` floats, and the rest is passed on from the caller.
    unsafe { tiles.run(right.level) };
    SOURCES.set(sources);
}

/// Writes the columns from `first_column` on of a result whose rows hold `stride` elements.
pub(crate) fn multiply(
    left: &impl Rows,
    right: &PackedMatrix,
    epilogue: Epilogue<'_>,
    out: &mut [f32],
    stride: usize,
    first_column: usize,
) {
    if out.is_empty() || right.columns == 0 {
        return;
    }
    let (rows, (taps, depth)) = (out.len() / stride, left.taps_and_depth());
    assert!(taps * depth == right.depth && first_column + right.columns <= stride);
    assert!(epilogue.bias.is_none_or(|bias| bias.len() == stride));
    let group = epilogue.residual.map_or(1, |residual| out.len() / residual.len());
    assert!(epilogue.residual.is_none_or(|residual| residual.len() * group == out.len() && rows.is_multiple_of(group)));
    let tile_rows = right.level.shape().rows;
    let blocks = Blocks::new(rows, depth * taps.min(2), right);
    let shared = SharedOutput::new(out);
    let run_block = |block: usize| {
        let (rows, columns) = blocks.get(block);
        let mut sources = SOURCES.take();
        locate_block(left, rows.clone(), tile_rows, &mut sources);
        let offset = rows.start * stride + first_column;
        let tiles = Tiles {
            sources: &sources,
            taps,
            depth,
            rows: rows.len(),
            columns: columns.clone(),
            panels: right.panels(),
            bias: epilogue.bias.map(|bias| bias[first_column..].as_ptr()),
            residual: epilogue.residual.map(|all| Terms {
                start: all[first_column..].as_ptr(),
                group,
                first_row: rows.start,
            }),
            bounds: epilogue.activation.bounds().unwrap_or([f32::NEG_INFINITY, f32::INFINITY]),
            out: shared.at(offset),
            stride,
        };
        // SAFETY: the sizes were checked above, every source has `depth` floats, and blocks do not overlap.
        unsafe { tiles.run(right.level) };
        SOURCES.set(sources);
        for row in (0..rows.len()).filter(|_| epilogue.activation.bounds().is_none()) {
            let start = shared.at(offset + row * stride + columns.start);
            // SAFETY: a row of this task's own block.
            epilogue.activation.apply(unsafe { std::slice::from_raw_parts_mut(start, columns.len()) });
        }
    };
    if blocks.shared { threads::for_each(blocks.count(), &run_block) } else { (0..blocks.count()).for_each(run_block) }
}

fn locate_block(left: &impl Rows, rows: Range<usize>, tile_rows: usize, sources: &mut Vec<Tap>) {
    let (taps, depth) = left.taps_and_depth();
    sources.resize(rows.len().div_ceil(tile_rows) * taps, [std::ptr::null(); MOST_ROWS]);
    let mut row = rows.start;
    // Where that row stands.
    let (mut tile, mut lane) = (0, 0);
    while row < rows.end {
        let Stretch { rows: count, step } = left.stretch(row);
        let count = count.min(rows.end - row);
        let mut tap = 0;
        let mut next = (tile, lane);
        left.locate(row, |run| {
            let run = &run[..(count - 1) * step + depth];
            next = (tile, lane);
            for index in 0..count {
                sources[next.0 * taps + tap][next.1] = run.as_ptr().wrapping_add(index * step);
                next = if next.1 + 1 == tile_rows { (next.0 + 1, 0) } else { (next.0, next.1 + 1) };
            }
            tap += 1;
        });
        assert_eq!(tap, taps);
        row += count;
        (tile, lane) = next;
    }
}

/// A grid over the result.
struct Blocks {
    size: [usize; 2],
    whole: [usize; 2],
    shared: bool,
}

impl Blocks {
    fn new(rows: usize, floats_per_row: usize, right: &PackedMatrix) -> Self {
        let Shape { lanes, rows: tile_rows, registers } = right.level.shape();
        let width = lanes * if rows <= 2 { 8 } else { registers };
        // With few rows the time goes into reading the weights.
        let tasks = threads::tasks_for(rows.max(4).saturating_mul(right.depth * right.columns.max(lanes)) / RATE);
        let fitting = (BLOCK_FLOATS / floats_per_row.max(1)).clamp(8 * tile_rows, 32 * tile_rows);
        let panels = right.columns.div_ceil(width);
        let mut down = rows.div_ceil(fitting).max(tasks.div_ceil(panels));
        if down > 1 && tasks > 1 {
            down = down.next_multiple_of(2);
        }
        let across = if tasks > 1 { (2 * tasks).div_ceil(down).min(panels) } else { 1 };
        let size = [rows.div_ceil(down).next_multiple_of(tile_rows), panels.div_ceil(across) * width];
        Self { size, whole: [rows, right.columns], shared: tasks > 1 }
    }

    fn across(&self) -> usize {
        self.whole[1].div_ceil(self.size[1])
    }

    fn count(&self) -> usize {
        self.whole[0].div_ceil(self.size[0]) * self.across()
    }

    fn get(&self, block: usize) -> (Range<usize>, Range<usize>) {
        let span = |axis: usize, at: usize| at * self.size[axis]..self.whole[axis].min((at + 1) * self.size[axis]);
        (span(0, block / self.across()), span(1, block % self.across()))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::Matrix;
    use crate::simd::Level;

    /// Small integers, so that every order of summing gives the same bits.
    pub(crate) fn integers(random: &mut fastrand::Rng, count: usize) -> Vec<f32> {
        (0..count).map(|_| f32::from(random.i8(-4..5))).collect()
    }

    #[test]
    fn products_equal_the_naive_ones_under_every_instruction_set() {
        let mut random = fastrand::Rng::with_seed(1);
        for (level, round) in Level::available().into_iter().flat_map(|level| (0..80).map(move |r| (level, r))) {
            let rows = if round % 4 == 0 { random.usize(1..3) } else { random.usize(0..120) };
            let (depth, columns, transposed) = (random.usize(0..70), random.usize(0..170), random.bool());
            let group = if rows.is_multiple_of(3) { 3 } else { 1 };
            let [left, right, bias, residual] = [rows * depth, depth * columns, columns, rows / group * columns]
                .map(|count| integers(&mut random, count));
            let matrix = Matrix::dense(&right, [depth, columns], transposed);
            let mut packed = PackedMatrix::empty(level);
            packed.repack(matrix).unwrap();
            let activation = [Activation::None, Activation::Relu6, Activation::Tanh][round % 3];
            let mut out = vec![f32::NAN; rows * columns];
            matmul(&left, &packed, Epilogue { bias: Some(&bias), residual: Some(&residual), activation }, &mut out);
            let cell = |at: usize| {
                let (row, column) = (at / columns, at % columns);
                let term = |k| left[row * depth + k] * right[k * matrix.strides[0] + column * matrix.strides[1]];
                (0..depth).map(term).sum::<f32>() + bias[column] + residual[row / group * columns + column]
            };
            let mut expected: Vec<f32> = (0..out.len()).map(cell).collect();
            activation.apply(&mut expected);
            assert_eq!(out, expected, "{level:?} {rows}x{depth}x{columns}");
        }
    }

    #[test]
    fn so_do_those_with_a_single_column() {
        let mut random = fastrand::Rng::with_seed(5);
        for depth in 0..40 {
            let [left, column] = [7 * depth, depth].map(|count| integers(&mut random, count));
            let packed = PackedMatrix::new(Matrix::dense(&column, [depth, 1], depth % 2 == 0)).unwrap();
            let mut out = [f32::NAN; 7];
            let epilogue = Epilogue { bias: Some(&[3.0]), residual: None, activation: Activation::Relu };
            matmul(&left, &packed, epilogue, &mut out);
            let sum = |row: usize| (0..depth).map(|k| left[row * depth + k] * column[k]).sum::<f32>();
            assert_eq!(out, std::array::from_fn(|row| (sum(row) + 3.0).max(0.0)), "depth {depth}");
        }
    }

    #[test]
    fn a_nan_survives_a_fused_relu() {
        let packed = PackedMatrix::new(Matrix::dense(&[1.0; 40], [1, 40], false)).unwrap();
        let mut out = [0.0; 40];
        matmul(&[f32::NAN], &packed, Epilogue { activation: Activation::Relu, ..Epilogue::default() }, &mut out);
        assert!(out.iter().all(|value| value.is_nan()));
    }
}
