//! Weighted sums of a matrix's rows, for embedding bags and fixed embeddings alike.

use tfport_compute::rows::add_scaled;
use tfport_compute::vectorized;

use crate::source::Rows;

/// About how many bytes of rows are kept on their way from memory.
const IN_FLIGHT: usize = 4096;

/// A row of the matrix, the row of the sums that it goes to, and its weight.
pub(crate) struct Term {
    pub(crate) row: usize,
    pub(crate) bag: usize,
    pub(crate) weight: f32,
}

/// Adds `count` terms, whose rows exist, to `sums`. `None` is a term to leave out.
#[inline]
pub(crate) fn accumulate(matrix: Rows<'_>, count: usize, term: impl Fn(usize) -> Option<Term>, sums: &mut [f32]) {
    let (length, ahead) = (matrix.width / size_of::<f32>(), (IN_FLIGHT / matrix.width.max(1)).clamp(4, 32));
    vectorized(
        #[inline(always)]
        || {
            for index in 0..count {
                if let Some(later) = (index + ahead < count).then(|| term(index + ahead)).flatten() {
                    matrix.prefetch(later.row, 1);
                }
                if let Some(Term { row, bag, weight }) = term(index) {
                    add_scaled(&mut sums[bag * length..][..length], &matrix.get(row), weight);
                }
            }
        },
    );
}
