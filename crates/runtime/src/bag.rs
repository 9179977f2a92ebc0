//! Weighted sums of a matrix's rows, for embedding bags and fixed embeddings alike.

use tfport_compute::rows::add_scaled;
use tfport_compute::vectorized;

use crate::source::Rows;

/// A row of the matrix, the row of the sums that it goes to, and its weight.
pub(crate) struct Term {
    pub(crate) row: usize,
    pub(crate) bag: usize,
    pub(crate) weight: f32,
}

/// Adds `count` terms, whose rows exist, to `sums`. `None` is a term to leave out.
#[inline]
pub(crate) fn accumulate(matrix: Rows<'_>, count: usize, term: impl Fn(usize) -> Option<Term>, sums: &mut [f32]) {
    let length = matrix.width / size_of::<f32>();
    vectorized(
        #[inline(always)]
        || {
            for index in 0..count {
                matrix.look_ahead(
                    index,
                    count,
                    #[inline(always)]
                    |later| term(later).map_or(0..0, |term| term.row..term.row + 1),
                );
                if let Some(Term { row, bag, weight }) = term(index) {
                    add_scaled(&mut sums[bag * length..][..length], &matrix.get(row), weight);
                }
            }
        },
    );
}
