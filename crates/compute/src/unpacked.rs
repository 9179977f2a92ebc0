//! Products whose right-hand side is new in each run, so that packing it is part of the cost.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::dots::dots;
use crate::gemm::{BLOCK_FLOATS, fill_columns};
use crate::simd::{Level, Simd, Vectorized};
use crate::threads::{self, SharedOutput};
use crate::tile::{load, store};
use crate::{Epilogue, Matrix, PackedMatrix, matmul};

/// Up to this many rows are quicker to multiply than their right-hand side is to pack.
const FEW_ROWS: usize = 4;
/// A shorter sum of products would be mostly the adding up of its lanes.
const SHORTEST_DOT: usize = 8;
/// A multiple of every tile's width.
const COLUMN_STEP: usize = 48;

thread_local!(static SCRATCH: RefCell<PackedMatrix> = RefCell::default());

/// Calls `work` with `matrix` packed in this thread's scratch space. `None` if there is no memory for it.
pub fn with_packed<T>(matrix: Matrix<'_>, work: impl FnOnce(&PackedMatrix) -> T) -> Option<T> {
    let mut packed = SCRATCH.take();
    packed.repack(matrix)?;
    let result = work(&packed);
    SCRATCH.set(packed);
    Some(result)
}

/// `out = left × right`, where `left` and `out` are stored by rows. `None` if there is no memory to pack `right`.
pub fn matmul_unpacked(left: &[f32], right: Matrix<'_>, out: &mut [f32]) -> Option<()> {
    let [depth, columns] = right.shape;
    let rows = out.len().checked_div(columns).unwrap_or(0);
    let width = (BLOCK_FLOATS / 4 / depth.max(1)).max(1).next_multiple_of(COLUMN_STEP);
    let is_by_rows = right.strides[1] == 1 && columns > 1;
    let is_by_columns = right.strides == [1, depth] || columns == 1 && right.strides[0] == 1;
    let is_direct = (1..=FEW_ROWS).contains(&rows) && (is_by_rows || is_by_columns && depth >= SHORTEST_DOT);
    let is_wide = columns > 2 * width && rows * depth <= BLOCK_FLOATS;
    if depth == 0 || !is_direct && !is_wide {
        return with_packed(right, |packed| matmul(left, packed, Epilogue::default(), out));
    }
    let left = &left[..rows * depth];
    let shared = SharedOutput::new(out);
    let has_failed = AtomicBool::new(false);
    // A wide matrix goes a block at a time, which is still in the cache when it has been packed.
    let run_block = |block: usize| {
        let own = block * width..columns.min((block + 1) * width);
        let data = &right.data[own.start * right.strides[1]..];
        let part = Matrix { data, shape: [depth, own.len()], strides: right.strides };
        let out = shared.at(own.start);
        // SAFETY: the result has these columns in each of its rows, and no other block writes them.
        unsafe {
            if !is_direct {
                let done = with_packed(part, |packed| fill_columns(left, packed, 0..own.len(), rows, out, columns));
                has_failed.fetch_or(done.is_none(), Relaxed);
            } else if is_by_rows {
                assert!(data.len() >= (depth - 1) * right.strides[0] + own.len());
                Level::best().run(FewRows { left, right: part, out, stride: columns });
            } else {
                for (row, at) in left.chunks_exact(depth).zip(0..) {
                    dots(data, row, std::slice::from_raw_parts_mut(out.add(at * columns), own.len()));
                }
            }
        }
    };
    let blocks = columns.div_ceil(width);
    if blocks > 1 && threads::tasks_for(columns * depth * rows.max(8) / 32) > 1 {
        threads::for_each(blocks, &run_block);
    } else {
        (0..blocks).for_each(run_block);
    }
    (!has_failed.into_inner()).then_some(())
}

/// At most [`FEW_ROWS`] rows times a matrix that is stored by rows. `out` has as many rows, `stride` apart.
struct FewRows<'a> {
    left: &'a [f32],
    right: Matrix<'a>,
    out: *mut f32,
    stride: usize,
}

impl Vectorized for FewRows<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(self) {
        // SAFETY: passed on from the caller.
        unsafe {
            match self.left.len() / self.right.shape[0] {
                1 => self.strips::<S, 1, 4>(),
                2 => self.strips::<S, 2, 4>(),
                3 => self.strips::<S, 3, 2>(),
                _ => self.strips::<S, 4, 2>(),
            }
        }
    }
}

impl FewRows<'_> {
    #[inline(always)]
    unsafe fn strips<S: Simd, const ROWS: usize, const REGISTERS: usize>(&self) {
        let (columns, lanes) = (self.right.shape[1], S::SHAPE.lanes);
        let mut column = 0;
        // SAFETY: each strip lies inside the matrix.
        unsafe {
            while column + REGISTERS * lanes <= columns {
                self.strip::<S, ROWS, REGISTERS>(column..column + REGISTERS * lanes);
                column += REGISTERS * lanes;
            }
            for column in (column..columns).step_by(lanes) {
                self.strip::<S, ROWS, 1>(column..columns.min(column + lanes));
            }
        }
    }

    /// Only the last register can be cut short.
    #[inline(always)]
    unsafe fn strip<S: Simd, const ROWS: usize, const REGISTERS: usize>(&self, columns: Range<usize>) {
        let (depth, lanes) = (self.right.shape[0], S::SHAPE.lanes);
        let count = if REGISTERS == 1 { columns.len() } else { lanes };
        // SAFETY: both sides have `depth` terms for each of these sums, and `out` has a place for it.
        unsafe {
            let mut sums = [[S::splat(0.0); REGISTERS]; ROWS];
            for k in 0..depth {
                let weights = self.right.data.as_ptr().add(k * self.right.strides[0] + columns.start);
                for (row, sums) in sums.iter_mut().enumerate() {
                    let value = S::splat(*self.left.get_unchecked(row * depth + k));
                    for (register, sum) in sums.iter_mut().enumerate() {
                        *sum = sum.add_product(value, load(weights.add(register * lanes), count));
                    }
                }
            }
            for (row, sums) in sums.into_iter().enumerate() {
                for (register, sum) in sums.into_iter().enumerate() {
                    store(sum, self.out.add(row * self.stride + columns.start + register * lanes), count);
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
    fn products_of_every_form_equal_the_naive_ones() {
        let mut random = fastrand::Rng::with_seed(2);
        under_every_level(|| {
            for round in 0..120 {
                let (rows, depth) = (random.usize(0..9), random.usize(0..150));
                let columns = [1, random.usize(0..80), random.usize(0..80), random.usize(300..700)][round % 4];
                let [left, right] = [rows * depth, depth * columns].map(|count| integers(&mut random, count));
                let matrix = Matrix::dense(&right, [depth, columns], random.bool());
                let mut out = vec![f32::NAN; rows * columns];
                matmul_unpacked(&left, matrix, &mut out).unwrap();
                for (at, &sum) in out.iter().enumerate() {
                    let weight = |k: usize| right[k * matrix.strides[0] + at % columns * matrix.strides[1]];
                    let expected: f32 = (0..depth).map(|k| left[at / columns * depth + k] * weight(k)).sum();
                    assert_eq!(sum, expected, "{rows}x{depth}x{columns} with {:?}", matrix.strides);
                }
            }
        });
    }
}
