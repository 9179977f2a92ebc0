//! Self-attention without the positions whose keys the mask hides from every query.

use std::sync::OnceLock;

use tfport_compute::{Head, Matrix, Terms, rows, threads};
use tfport_tensor::Tensor;

use super::partial::{Kept, Partial};
use super::{Bound, Result, give_up, require};
use crate::kernels::attention::{Form, HeadTerms, attend};
use crate::memory::Memory;

/// A term this low is taken to hide a key. Models use -10,000 or less.
const HIDING: f32 = -1000.0;
/// A score this far below its row's best has a share of exactly 0 in float32.
const VANISHING: f64 = 110.0;
/// With a smaller share of padding, picking out the rows costs more than it saves.
const LEAST_SHARE: f64 = 0.1;
/// For the rounding of the scores and of their bounds.
const SLACK: f64 = 1.01;

/// One `[queries or 1, keys]` matrix of a mask.
struct Plane {
    /// For each position, whether some query sees its key.
    is_kept: Vec<bool>,
    count: usize,
    /// Its own terms, as [`Plane::pick`] gives them.
    terms: Vec<f32>,
    /// By how much each kept query's highest term passes all terms of the other keys.
    gap: f64,
}

/// A NaN wins.
fn highest(terms: &[f32]) -> f32 {
    rows::fold(terms, f32::NEG_INFINITY, |term| term, |a, b| if (b > a) | b.is_nan() { b } else { a })
}

impl Plane {
    fn of(terms: &[f32], length: usize) -> Result<Self> {
        let rows = terms.chunks_exact(length);
        let row_highs: Vec<f32> = rows.clone().map(highest).collect();
        // A query that is left out must not have given NaN.
        require(row_highs.iter().all(|term| term.is_finite()))?;
        let mut by_key = vec![f32::NEG_INFINITY; length];
        for row in rows {
            by_key.iter_mut().zip(row).for_each(|(best, &term)| *best = if term > *best { term } else { *best });
        }
        // An example that is all padding weighs its keys alike, or by their scores.
        let hides_all = highest(&by_key) <= HIDING;
        let is_kept: Vec<bool> = by_key.iter().map(|&term| term > HIDING || hides_all).collect();
        let hidden = by_key.iter().zip(&is_kept).filter_map(|(&term, is_kept)| (!is_kept).then_some(term));
        let best_hidden = hidden.fold(f32::NEG_INFINITY, f32::max);

        let has_one_row = terms.len() == length;
        let mut gap = f64::INFINITY;
        for (high, _) in row_highs.into_iter().zip(&is_kept).filter(|(_, is_kept)| **is_kept || has_one_row) {
            // Next to a huge term, a score is lost to rounding.
            require(hides_all || high.abs() < -HIDING)?;
            gap = gap.min(f64::from(high) - f64::from(best_hidden));
        }
        let count = is_kept.iter().filter(|&&is_kept| is_kept).count();
        let mut plane = Self { is_kept, count, terms: Vec::new(), gap };
        plane.terms = plane.pick(Terms { floats: terms, stride: if has_one_row { 0 } else { length } });
        Ok(plane)
    }

    /// The terms of the kept queries for the kept keys. One row for all queries stays one.
    fn pick(&self, Terms { floats, stride }: Terms<'_>) -> Vec<f32> {
        let kept: Vec<usize> = (0..self.is_kept.len()).filter(|&position| self.is_kept[position]).collect();
        let queries = &kept[..if stride == 0 { 1 } else { self.count }];
        let mut picked = Vec::with_capacity(queries.len() * kept.len());
        queries.iter().for_each(|query| picked.extend(kept.iter().map(|key| floats[query * stride + key])));
        picked
    }

    fn as_terms<'a>(&self, picked: &'a [f32]) -> Terms<'a> {
        Terms { floats: picked, stride: if picked.len() == self.count { 0 } else { self.count } }
    }
}

/// What a mask says of the positions of each head.
pub(super) struct Padding {
    /// The same for the queries, the keys, the values and the result.
    pub kept: Kept,
    planes: Vec<Plane>,
    plane_of_head: Vec<usize>,
}

impl Padding {
    /// For queries whose sizes but the last are `outer`, and as many keys.
    pub fn of(terms: &Tensor, outer: &[usize]) -> Result<Self> {
        let Some((&length, heads)) = outer.split_last() else { return give_up() };
        let terms = Self::terms(terms, outer)?;
        let planes = terms.floats.chunks_exact(terms.length).map(|terms| Plane::of(terms, length));
        let planes = planes.collect::<Result<Vec<_>>>()?;
        let plane_of_head: Vec<usize> = (0..heads.iter().product()).map(|head| terms.position(head)).collect();
        let flags: Vec<&[bool]> = plane_of_head.iter().map(|&plane| &planes[plane].is_kept[..]).collect();
        Ok(Self { kept: Kept { outer: outer.into(), flags: flags.concat().into() }, planes, plane_of_head })
    }

    /// As [`Padding::of`], if enough is left out to pay.
    pub fn worth_leaving_out(terms: &Tensor, outer: &[usize]) -> Option<Self> {
        // A batch without padding is told by the last query alone, from which a causal mask hides nothing.
        let length = *outer.last()?;
        let all = Self::terms(terms, outer).ok()?;
        let last_rows = all.floats.chunks_exact(all.length).flat_map(|plane| &plane[all.length - length..]);
        let hidden = last_rows.clone().filter(|&&term| term <= HIDING).count();
        if (hidden as f64) < LEAST_SHARE * last_rows.count() as f64 {
            return None;
        }
        Self::of(terms, outer).ok().filter(|padding| padding.share() >= LEAST_SHARE)
    }

    fn terms<'a>(terms: &'a Tensor, outer: &[usize]) -> Result<HeadTerms<'a>> {
        let (heads, length) = outer.split_at(outer.len() - 1);
        require(!outer.contains(&0) && HeadTerms::fit(terms, &[outer, length].concat()))?;
        HeadTerms::new(terms, heads)
    }

    /// The share of the positions that are left out.
    fn share(&self) -> f64 {
        let kept: usize = self.planes.iter().map(|plane| plane.count).sum();
        1.0 - kept as f64 / (self.planes.len() * self.planes[0].is_kept.len()) as f64
    }

    /// Gives up unless the missing keys are proven to have no share.
    pub fn attend(
        &self,
        memory: &mut Memory,
        form: Form,
        [queries, keys, values]: [&Partial; 3],
        bias: Option<&Tensor>,
    ) -> Result<Partial> {
        let (depth, width) = (queries.width(), values.width());
        require(keys.width() == depth)?;
        let scale = f64::from(form.scale.abs());
        let [query, key] = [queries.measure()?, keys.measure()?];
        let bias = bias.map(|bias| Self::terms(bias, &self.kept.outer)).transpose()?;
        let largest_bias = Bound::of(bias.iter().map(|bias| bias.floats))?.element;
        let spread = scale * query.length * (key.length + keys.missing.length) + 2.0 * largest_bias;
        require(self.planes.iter().all(|plane| plane.gap > SLACK * spread + VANISHING))?;
        // A missing query's scores are finite, so its result is an average of the values.
        require(scale * queries.missing.length * key.or(keys.missing).length < 1e30)?;
        let missing: Bound = values.measure()?.or(values.missing);

        let mut starts = vec![0];
        for &plane in &self.plane_of_head {
            starts.push(starts[starts.len() - 1] + self.planes[plane].count);
        }
        let [all_queries, all_keys, all_values] = [queries, keys, values].map(|x| x.rows.as_slice::<f32>());
        let (all_queries, all_keys, all_values) = (all_queries?, all_keys?, all_values?);
        let run_head = |index: usize, out: &mut [f32]| {
            let plane = &self.planes[self.plane_of_head[index]];
            let own_bias = bias.as_ref().map(|bias| plane.pick(bias.of(index)));
            let head = Head {
                queries: &all_queries[starts[index] * depth..],
                keys: Matrix::dense(&all_keys[starts[index] * depth..], [depth, plane.count], true),
                values: Matrix::dense(&all_values[starts[index] * width..], [plane.count, width], false),
                scale: form.scale,
                bias: own_bias.as_deref().map(|floats| plane.as_terms(floats)),
                mask: Some(plane.as_terms(&plane.terms)),
                replaces: form.masking.replaces(),
            };
            attend(&head, out)
        };
        let failed = OnceLock::new();
        let rows = memory.filled(values.rows.shape(), |out| {
            threads::for_parts(out, starts.len() - 1, &|index| starts[index] * width, &|index, out| {
                if let Err(error) = run_head(index, out) {
                    _ = failed.set(error);
                }
            });
            Ok(())
        })?;
        failed.into_inner().map_or(Ok(Partial { kept: self.kept.clone(), rows, missing }), Err)
    }
}
