//! A matrix in bytes, whose products are upper bounds that show which columns are worth an exact one. A product of a few
//! rows with a huge matrix takes as long as reading that matrix from memory.

use std::ops::Range;

use tfport_tensor::Block;

use crate::simd::{Level, Simd, Vectorized, prefetch, word_of};
use crate::with_math;

/// The size of a tile.
const ROWS: usize = 4;
const REGISTERS: usize = 2;
/// How far ahead, in pairs, the matrix is requested.
const LOOKAHEAD: usize = 2048;
/// With these bounds on the depth and on the sum of a rounded row's magnitudes, a product fits 32 bits.
const DEEPEST: usize = 1 << 14;
const LARGEST_ROW_SUM: f64 = 4e6;
/// Products of numbers that are this large do not overflow, and units that are this small do not underflow.
const LARGEST: f32 = 1e12;
const SMALLEST: f32 = 1e-12;

/// Panels of one tile's columns, with two rows of a column side by side.
pub struct RoughMatrix {
    level: Level,
    depth: usize,
    columns: usize,
    pairs: Block,
    /// What a 1 stands for in each column, padded as the panels are.
    units: Vec<f32>,
}

/// A left-hand row in 16-bit integers.
pub struct RoughRow {
    words: Vec<u32>,
    unit: f32,
    /// The most that rounding can take from its product with a column, in the units of both.
    slack: u32,
}

/// The largest magnitude, or at least [`SMALLEST`]. `None` if one is huge or not finite.
fn extent(vector: &[f32]) -> Option<f32> {
    // As bits, magnitudes keep their order, and NaN is the largest.
    let largest = f32::from_bits(vector.iter().fold(SMALLEST.to_bits(), |most, x| most.max(x.abs().to_bits())));
    (largest <= LARGEST).then_some(largest)
}

/// The nearest multiples of `unit`, in pairs. The last is filled up with 0.
fn rounded(vector: &[f32], unit: f32) -> impl Iterator<Item = [i16; 2]> {
    let per_unit = f64::from(unit).recip();
    let round = move |x: f32| (f64::from(x) * per_unit + 0.5f64.copysign(x.into())) as i16;
    vector.chunks(2).map(move |pair| [round(pair[0]), pair.get(1).copied().map_or(0, round)])
}

impl RoughRow {
    /// `None` if a number is huge or not finite.
    pub fn new(row: &[f32]) -> Option<Self> {
        let sum: f64 = row.iter().map(|x| f64::from(x.abs())).sum();
        let unit = (extent(row)? / f32::from(i16::MAX)).max((sum / LARGEST_ROW_SUM) as f32);
        let (depth, largest_byte) = (row.len() as f64, f64::from(i8::MAX));
        // Each element of the column is off by up to a half, and so is each of the row. Floats also round at each step.
        let in_floats = (depth + 4.0) * f64::from(f32::EPSILON) * largest_byte;
        let slack = sum / f64::from(unit) * (0.501 + in_floats) + depth * 0.501 * largest_byte;
        Some(Self { words: rounded(row, unit).map(word_of).collect(), unit, slack: slack.ceil() as u32 })
    }
}

impl RoughMatrix {
    /// `vectors` are the columns, each of `depth` floats. `None` if one is huge or not finite, or there is no memory.
    pub fn new(vectors: &[f32], depth: usize) -> Option<Self> {
        Self::for_level(Level::best(), vectors, depth)
    }

    fn for_level(level: Level, vectors: &[f32], depth: usize) -> Option<Self> {
        let columns = vectors.len().checked_div(depth).filter(|_| depth <= DEEPEST)?;
        let width = REGISTERS * level.shape().lanes;
        let mut units = vec![0.0; columns.next_multiple_of(width)];
        let height = depth.div_ceil(2);
        let mut pairs = Block::zeroed(2 * height * units.len())?;
        let all = pairs.slice_mut::<i8>(2 * height * units.len()).as_chunks_mut::<2>().0;
        for (column, vector) in vectors.chunks_exact(depth).enumerate() {
            units[column] = extent(vector)? / f32::from(i8::MAX);
            let places = all[column / width * height * width + column % width..].iter_mut().step_by(width);
            rounded(vector, units[column]).zip(places).for_each(|(pair, place)| *place = pair.map(|x| x as i8));
        }
        Some(Self { level, depth, columns, pairs, units })
    }

    /// As [`crate::matmul_columns`], but each result is a little above [`exact_product`].
    pub fn multiply(&self, left: &[RoughRow], columns: Range<usize>, out: &mut [f32]) {
        assert!(columns.start.is_multiple_of(crate::COLUMN_STEP) && columns.start < columns.end);
        let left = &left[..out.len() / columns.len()];
        assert!(columns.end <= self.columns && left.iter().all(|row| row.words.len() == self.depth.div_ceil(2)));
        // SAFETY: the columns exist and start a panel, and `left` has as many rows as `out`, of the right depth.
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
    left: &'a [RoughRow],
    columns: Range<usize>,
    out: &'a mut [f32],
}

impl Vectorized for Product<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(self) {
        let Self { matrix, left, columns, out } = self;
        let lanes = S::SHAPE.lanes;
        let pairs = matrix.depth.div_ceil(2);
        for column in columns.clone().step_by(REGISTERS * lanes) {
            for first_row in (0..left.len()).step_by(ROWS) {
                let rows: [&RoughRow; ROWS] = std::array::from_fn(|row| &left[(first_row + row).min(left.len() - 1)]);
                let factors = rows.map(|row| row.words.as_ptr());
                // SAFETY: a panel has `pairs` rows of whole registers, and only the columns that `out` has are stored.
                unsafe {
                    let mut words = matrix.pairs.bytes().as_ptr().cast::<[i8; 2]>().add(column * pairs);
                    let mut sums = [[S::splat(0.0); REGISTERS]; ROWS];
                    for (sums, row) in sums.iter_mut().zip(rows) {
                        *sums = [S::splat(f32::from_bits(row.slack)); REGISTERS];
                    }
                    for pair in 0..pairs {
                        prefetch(words.wrapping_add(LOOKAHEAD));
                        let items = [S::load_pairs(words), S::load_pairs(words.add(lanes))];
                        for (sums, factors) in sums.iter_mut().zip(factors) {
                            let factor = S::splat(f32::from_bits(*factors.add(pair)));
                            sums[0] = sums[0].add_pair_products(factor, items[0]);
                            sums[1] = sums[1].add_pair_products(factor, items[1]);
                        }
                        words = words.add(REGISTERS * lanes);
                    }
                    let mut results = [[0f32; 16]; ROWS * REGISTERS];
                    for (result, sum) in results.iter_mut().zip(sums.as_flattened()) {
                        sum.integers_to_floats().store(result.as_mut_ptr());
                    }
                    for (index, result) in results.iter().enumerate() {
                        let row = first_row + index / REGISTERS;
                        let at = column + index % REGISTERS * lanes;
                        if row < left.len() && at < columns.end {
                            let zero = S::splat(0.0);
                            let units =
                                zero.add_product(S::load(matrix.units.as_ptr().add(at)), S::splat(left[row].unit));
                            let scores = zero.add_product(S::load(result.as_ptr()), units);
                            let to = out.as_mut_ptr().add(row * columns.len() + at - columns.start);
                            crate::tile::store(scores, to, columns.end - at);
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
    fn a_rough_product_is_a_close_upper_bound_under_every_instruction_set() {
        let mut random = fastrand::Rng::with_seed(8);
        for (round, level) in Level::available().repeat(12).into_iter().enumerate() {
            let [rows, depth, columns] = [10, 40, 500].map(|end| random.usize(1..end));
            let scale = [1.0, 1e-20, 1e9][round % 3];
            let [left, vectors] = [(rows, 1.0), (columns, scale)]
                .map(|(count, scale)| (0..count * depth).map(|_| scale * (random.f32() - 0.5)).collect::<Vec<_>>());
            let matrix = RoughMatrix::for_level(level, &vectors, depth).unwrap();
            let rounded: Vec<_> = left.chunks(depth).map(|row| RoughRow::new(row).unwrap()).collect();
            let taken = (columns - 1) / crate::COLUMN_STEP * crate::COLUMN_STEP..columns;
            let mut out = vec![f32::NAN; rows * taken.len()];
            matrix.multiply(&rounded, taken.clone(), &mut out);
            for (row, scores) in left.chunks(depth).zip(out.chunks(taken.len())) {
                for (vector, &score) in vectors.chunks(depth).skip(taken.start).zip(scores) {
                    let excess = score - exact_product(row, bytemuck::cast_slice(vector));
                    assert!((0.0..0.05 * scale.max(SMALLEST)).contains(&excess), "{level:?}: {excess} too much");
                }
            }
        }
    }

    #[test]
    fn extreme_vectors_are_not_rounded() {
        for x in [f32::NAN, f32::NEG_INFINITY, f32::MAX] {
            assert!(RoughMatrix::new(&[1.0, x], 1).is_none() && RoughRow::new(&[1.0, x]).is_none(), "{x}");
        }
    }
}
