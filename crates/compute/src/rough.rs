//! A matrix at half the size, for products that only have to show which columns are worth an exact one. A product of a
//! few rows with a huge matrix takes as long as reading that matrix from memory.

use std::ops::Range;

use tfport_tensor::{Block, bf16};

use crate::simd::{Level, Simd, Vectorized, prefetch};
use crate::with_math;

/// The size of a tile.
const ROWS: usize = 4;
const REGISTERS: usize = 2;
/// How far ahead, in words, the matrix is requested.
const LOOKAHEAD: usize = 1024;

/// Panels of one tile's columns in bfloat16. A word holds two rows of one column.
pub struct RoughMatrix {
    level: Level,
    depth: usize,
    columns: usize,
    words: Block,
    /// The largest length of a column, and of what a rough sum over one can be off by, for a row of length 1.
    longest: f64,
    error: f64,
}

fn length(vector: impl Iterator<Item = f32>) -> f64 {
    vector.map(|x| f64::from(x) * f64::from(x)).sum::<f64>().sqrt()
}

impl RoughMatrix {
    /// `vectors` are the columns, each of `depth` floats. `None` if one is not finite, or there is no memory.
    pub fn new(vectors: &[f32], depth: usize) -> Option<Self> {
        Self::for_level(Level::best(), vectors, depth)
    }

    fn for_level(level: Level, vectors: &[f32], depth: usize) -> Option<Self> {
        let columns = vectors.len().checked_div(depth)?;
        let width = REGISTERS * level.shape().lanes;
        let pairs = depth.div_ceil(2);
        let count = pairs * columns.next_multiple_of(width);
        let mut words = Block::zeroed(count * size_of::<u32>())?;
        let all = words.slice_mut::<u32>(count);
        let mut longest = 0f64;
        let mut error = 0f64;
        for (column, vector) in vectors.chunks_exact(depth).enumerate() {
            let first = column / width * pairs * width + column % width;
            for (k, &x) in vector.iter().enumerate() {
                all[first + k / 2 * width] |= u32::from(bf16::from_f32(x).to_bits()) << (k % 2 * 16);
            }
            let lost = length(vector.iter().map(|&x| x - bf16::from_f32(x).to_f32()));
            if !lost.is_finite() {
                return None;
            }
            longest = longest.max(length(vector.iter().copied()));
            error = error.max(lost);
        }
        // The rough sum and the exact one both round at each step.
        error += 4.0 * depth as f64 * f64::from(f32::EPSILON) * longest;
        Some(Self { level, depth, columns, words, longest, error })
    }

    /// How far a rough product with `row` can be from [`exact_product`]. Infinite or NaN if a sum may overflow.
    pub fn error_for(&self, row: &[f32]) -> f64 {
        /// What subnormal numbers can lose.
        const UNDERFLOW: f64 = 1e-30;
        let length = length(row.iter().copied());
        if length * self.longest > 1e37 { f64::INFINITY } else { length * (self.error + UNDERFLOW) + UNDERFLOW }
    }

    /// As [`crate::matmul_columns`].
    pub fn multiply(&self, left: &[f32], columns: Range<usize>, out: &mut [f32]) {
        assert!(columns.start.is_multiple_of(crate::COLUMN_STEP) && columns.start < columns.end);
        assert!(columns.end <= self.columns && left.len() >= out.len() / columns.len() * self.depth);
        // SAFETY: the columns exist and start a panel, and `left` has as many rows as `out`.
        unsafe { self.level.run(Product { matrix: self, left, columns, out }) }
    }
}

/// The product of a row with a column of little-endian floats, to the bit as [`crate::matmul`] has it.
pub fn exact_product(row: &[f32], column: &[u8]) -> f32 {
    let mut sum = 0.0;
    with_math(
        #[inline(always)]
        |math| {
            for (&factor, bytes) in row.iter().zip(column.as_chunks().0) {
                sum = math.mul_add(factor, f32::from_le_bytes(*bytes), sum);
            }
        },
    );
    sum
}

struct Product<'a> {
    matrix: &'a RoughMatrix,
    left: &'a [f32],
    columns: Range<usize>,
    out: &'a mut [f32],
}

impl Vectorized for Product<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(self) {
        let Self { matrix, left, columns, out } = self;
        let depth = matrix.depth;
        let lanes = S::SHAPE.lanes;
        let pairs = depth.div_ceil(2);
        let rows = out.len() / columns.len();
        for column in columns.clone().step_by(REGISTERS * lanes) {
            for first_row in (0..rows).step_by(ROWS) {
                let factors: [&[f32]; ROWS] =
                    std::array::from_fn(|row| &left[(first_row + row).min(rows - 1) * depth..][..depth]);
                // SAFETY: a panel has `pairs` rows of whole registers, and only the columns that `out` has are stored.
                unsafe {
                    let mut words = matrix.words.bytes().as_ptr().cast::<u32>().add(column * pairs);
                    let mut sums = [[S::splat(0.0); REGISTERS]; ROWS];
                    for pair in 0..pairs {
                        prefetch(words.wrapping_add(LOOKAHEAD));
                        prefetch(words.wrapping_add(LOOKAHEAD + lanes));
                        let halves = [S::load_halves(words), S::load_halves(words.add(lanes))];
                        // Past an odd depth, the matrix has zeros.
                        for (half, k) in [2 * pair, (2 * pair + 1).min(depth - 1)].into_iter().enumerate() {
                            for row in 0..ROWS {
                                let factor = S::splat(*factors[row].as_ptr().add(k));
                                sums[row][0] = sums[row][0].add_product(factor, halves[0][half]);
                                sums[row][1] = sums[row][1].add_product(factor, halves[1][half]);
                            }
                        }
                        words = words.add(REGISTERS * lanes);
                    }
                    let mut results = [[0f32; 16]; ROWS * REGISTERS];
                    for (result, sum) in results.iter_mut().zip(sums.as_flattened()) {
                        sum.store(result.as_mut_ptr());
                    }
                    for (index, result) in results.iter().enumerate() {
                        let row = first_row + index / REGISTERS;
                        let at = column + index % REGISTERS * lanes;
                        if row < rows && at < columns.end {
                            let to = out.as_mut_ptr().add(row * columns.len() + at - columns.start);
                            crate::tile::store(S::load(result.as_ptr()), to, columns.end - at);
                        }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rough_product_is_within_its_error_under_every_instruction_set() {
        let mut random = fastrand::Rng::with_seed(8);
        for level in Level::available().repeat(12) {
            let [rows, depth, columns] = [10, 40, 500].map(|end| random.usize(1..end));
            let [left, vectors] =
                [rows, columns].map(|count| (0..count * depth).map(|_| random.f32() - 0.5).collect::<Vec<_>>());
            let matrix = RoughMatrix::for_level(level, &vectors, depth).unwrap();
            let taken = (columns - 1) / crate::COLUMN_STEP * crate::COLUMN_STEP..columns;
            let mut out = vec![f32::NAN; rows * taken.len()];
            matrix.multiply(&left, taken.clone(), &mut out);
            for (row, scores) in left.chunks(depth).zip(out.chunks(taken.len())) {
                assert!(matrix.error_for(row) < 0.02);
                for (vector, &score) in vectors.chunks(depth).skip(taken.start).zip(scores) {
                    let exact = exact_product(row, bytemuck::cast_slice(vector));
                    assert!(f64::from(score - exact).abs() <= matrix.error_for(row), "{level:?}: {score}, not {exact}");
                }
            }
        }
        assert!([f32::NAN, f32::INFINITY, f32::MAX].iter().all(|&x| RoughMatrix::new(&[1.0, x], 1).is_none()));
    }
}
