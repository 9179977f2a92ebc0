//! A matrix times one vector, without packing either.

use crate::simd::{Level, Simd, Vectorized};

/// One running sum would wait for itself, so several rows go at once.
const ROWS: usize = 4;

/// The sum of products of each row of `matrix` with `vector`. `out` says how many rows there are.
pub(crate) fn dots(matrix: &[f32], vector: &[f32], out: &mut [f32]) {
    let matrix = &matrix[..out.len() * vector.len()];
    // SAFETY: the matrix has a row for each result.
    unsafe { Level::best().run(Dots { matrix, vector, out }) }
}

struct Dots<'a> {
    matrix: &'a [f32],
    vector: &'a [f32],
    out: &'a mut [f32],
}

impl Vectorized for Dots<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(self) {
        let (groups, rest) = self.out.as_chunks_mut::<ROWS>();
        let mut rows = self.matrix.as_ptr();
        // SAFETY: `rows` stands at the row of each result in turn.
        unsafe {
            for out in groups {
                *out = some_dots::<S, ROWS>(rows, self.vector);
                rows = rows.add(ROWS * self.vector.len());
            }
            for out in rest {
                [*out] = some_dots::<S, 1>(rows, self.vector);
                rows = rows.add(self.vector.len());
            }
        }
    }
}

/// # Safety
/// `rows` has `COUNT` rows as long as `vector`.
#[inline(always)]
unsafe fn some_dots<S: Simd, const COUNT: usize>(rows: *const f32, vector: &[f32]) -> [f32; COUNT] {
    let (depth, lanes) = (vector.len(), S::SHAPE.lanes);
    let whole = depth / lanes * lanes;
    // SAFETY: only the floats below `depth` are read from each row.
    unsafe {
        let mut sums = [S::splat(0.0); COUNT];
        for k in (0..whole).step_by(lanes) {
            let factor = S::load(vector.as_ptr().add(k));
            for (row, sum) in sums.iter_mut().enumerate() {
                *sum = sum.add_product(factor, S::load(rows.add(row * depth + k)));
            }
        }
        if whole < depth {
            let factor = S::load_first(vector.as_ptr().add(whole), depth - whole);
            for (row, sum) in sums.iter_mut().enumerate() {
                *sum = sum.add_product(factor, S::load_first(rows.add(row * depth + whole), depth - whole));
            }
        }
        let mut totals = [0.0; COUNT];
        for (total, sum) in totals.iter_mut().zip(sums) {
            *total = sum.total();
        }
        totals
    }
}
