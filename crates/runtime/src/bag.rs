//! Weighted sums of a matrix's rows, for embedding bags and fixed embeddings alike.

use tfport_compute::rows::add_scaled;
use tfport_compute::vectorized;

use crate::source::Rows;

/// The row of the sums that a row of the matrix goes to, and its weight.
pub(crate) struct Term {
    pub(crate) bag: usize,
    pub(crate) weight: f32,
}

/// Adds `count` terms, each of which has a `row` that exists, to `sums`. `None` is a term to leave out.
#[inline]
pub(crate) fn accumulate(
    matrix: Rows<'_>,
    count: usize,
    row: impl Fn(usize) -> usize,
    term: impl Fn(usize) -> Option<Term>,
    sums: &mut [f32],
) {
    // A short row of a length that the compiler knows needs no loop.
    match matrix.width / size_of::<f32>() {
        8 => accumulate_rows(matrix, || 8, count, row, term, sums),
        16 => accumulate_rows(matrix, || 16, count, row, term, sums),
        32 => accumulate_rows(matrix, || 32, count, row, term, sums),
        length => accumulate_rows(matrix, || length, count, row, term, sums),
    }
}

#[inline(always)]
fn accumulate_rows(
    matrix: Rows<'_>,
    length: impl Fn() -> usize,
    count: usize,
    row: impl Fn(usize) -> usize,
    term: impl Fn(usize) -> Option<Term>,
    sums: &mut [f32],
) {
    vectorized(
        #[inline(always)]
        || {
            let mut matrix = matrix;
            matrix.width = length() * size_of::<f32>();
            for index in 0..count {
                matrix.look_ahead(
                    index,
                    count,
                    #[inline(always)]
                    |later| row(later)..row(later) + 1,
                );
                if let Some(Term { bag, weight }) = term(index) {
                    add_scaled(
                        &mut sums[bag * length()..][..length()],
                        &matrix.get(row(index))[..matrix.width],
                        weight,
                    );
                }
            }
        },
    );
}
