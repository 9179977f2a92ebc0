//! One head of attention, a few rows at a time, so that its scores never leave the first caches.

use crate::rows::softmax_in_place;
use crate::{Epilogue, Matrix, PackedMatrix, matmul, with_math};

/// How many scores are worked on at a time, in whole tiles of rows.
const SCORES: usize = 4096;
const ROW_STEP: usize = 24;

/// `softmax(queries × keys · scale + bias + mask) × values`. No size is 0.
pub struct Head<'a> {
    /// By rows.
    pub queries: &'a [f32],
    /// A column for each key.
    pub keys: Matrix<'a>,
    /// A row for each key.
    pub values: Matrix<'a>,
    /// The factor of every score.
    pub scale: f32,
    /// What is added to the scaled scores, such as a term for the distance between two positions.
    pub bias: Option<Terms<'a>>,
    /// What is done to them after that.
    pub mask: Option<Terms<'a>>,
    /// Whether a term of the mask, unless it is 0, takes its score's place. Otherwise it is added.
    pub replaces: bool,
}

/// A number for each query and key.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    /// By queries.
    pub floats: &'a [f32],
    /// How far it is from one query's terms to the next one's.
    pub stride: usize,
}

/// The memory that one head after another uses.
#[derive(Default)]
pub struct HeadScratch {
    keys: PackedMatrix,
    values: PackedMatrix,
    scores: Vec<f32>,
}

impl Head<'_> {
    /// `out` says how many queries there are. `None` if there is no memory to pack the keys and the values.
    pub fn attend(&self, scratch: &mut HeadScratch, out: &mut [f32]) -> Option<()> {
        let HeadScratch { keys, values, scores } = scratch;
        let [depth, count] = self.keys.shape;
        let width = self.values.shape[1];
        keys.repack(self.keys)?;
        values.repack(self.values)?;
        let rows = (SCORES / count).max(1).next_multiple_of(ROW_STEP);
        for (out, first) in out.chunks_mut(rows * width).zip((0..).step_by(rows)) {
            scores.resize(out.len() / width * count, 0.0);
            matmul(&self.queries[first * depth..], keys, Epilogue::default(), scores);
            with_math(
                #[inline(always)]
                |math| {
                    self.scale_and_mask(first, count, scores);
                    softmax_in_place(math, scores, count);
                },
            );
            matmul(scores, values, Epilogue::default(), out);
        }
        Some(())
    }

    #[inline(always)]
    fn scale_and_mask(&self, first_query: usize, count: usize, scores: &mut [f32]) {
        let mut scale = self.scale;
        for (terms, replaces) in [(self.bias, false), (self.mask, self.replaces)] {
            let Some(Terms { floats, stride }) = terms else { continue };
            for (scores, query) in scores.chunks_exact_mut(count).zip(first_query..) {
                for (score, &term) in scores.iter_mut().zip(&floats[query * stride..]) {
                    *score = if replaces & (term != 0.0) { term } else { *score * scale + term };
                }
            }
            scale = 1.0;
        }
        if scale != 1.0 {
            for score in scores {
                *score *= scale;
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
    fn a_head_equals_the_naive_one_with_either_kind_of_mask() {
        let mut random = fastrand::Rng::with_seed(6);
        under_every_level(|| {
            for replaces in [false, true].repeat(10) {
                let [count, keys, depth, width] = [60, 300, 20, 40].map(|end| random.usize(1..end));
                let [queries, all_keys, values, terms] =
                    [count * depth, keys * depth, keys * width, count * keys].map(|size| integers(&mut random, size));
                let head = Head {
                    queries: &queries,
                    keys: Matrix::dense(&all_keys, [depth, keys], true),
                    values: Matrix::dense(&values, [keys, width], false),
                    scale: 0.125,
                    bias: Some(Terms { floats: &terms, stride: 0 }),
                    mask: Some(Terms { floats: &terms, stride: keys }),
                    replaces,
                };
                let mut out = vec![f32::NAN; count * width];
                head.attend(&mut HeadScratch::default(), &mut out).unwrap();
                for (query, out) in out.chunks_exact(width).enumerate() {
                    let weight = |key: usize| {
                        let score: f32 =
                            (0..depth).map(|k| queries[query * depth + k] * all_keys[key * depth + k]).sum();
                        let term = terms[query * keys + key];
                        f64::from(if replaces && term != 0.0 { term } else { 0.125 * score + terms[key] + term }).exp()
                    };
                    let weights: Vec<f64> = (0..keys).map(weight).collect();
                    for (column, &got) in out.iter().enumerate() {
                        let sum: f64 =
                            (0..keys).map(|key| weights[key] * f64::from(values[key * width + column])).sum();
                        assert!((f64::from(got) - sum / weights.iter().sum::<f64>()).abs() < 2e-5);
                    }
                }
            }
        });
    }
}
