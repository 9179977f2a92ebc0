//! Self-attention without the positions whose keys the mask hides from every query.

use std::sync::OnceLock;

use tfport_compute::{Head, Mask, Matrix, threads};
use tfport_tensor::Tensor;

use super::partial::{Kept, Partial};
use super::{Bound, Result, give_up, require};
use crate::kernels::attention::{Form, Masking, attend};
use crate::kernels::broadcast::{Walk, common_shape};
use crate::memory::Memory;

/// A term this low is taken to hide a key. Models use -10,000 or less.
const HIDING: f32 = -1000.0;
/// A score this far below its row's best has a share of exactly 0 in float32.
const VANISHING: f64 = 110.0;
/// For the rounding of the scores and of their bounds.
const SLACK: f64 = 1.01;

/// One `[queries or 1, keys]` matrix of a mask.
struct Plane {
    /// For each position, whether some query sees its key.
    is_kept: Vec<bool>,
    count: usize,
    /// The terms of the kept queries for the kept keys.
    terms: Vec<f32>,
    /// By how much each kept query's highest term passes all terms of the other keys.
    gap: f64,
}

impl Plane {
    fn of(terms: &[f32], length: usize) -> Result<Self> {
        let rows = terms.chunks_exact(length);
        let highest = |row: &[f32]| row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        // A query that is left out must not have given NaN.
        require(rows.clone().all(|row| highest(row).is_finite() && !row.iter().any(|term| term.is_nan())))?;
        let mut by_key = vec![f32::NEG_INFINITY; length];
        for row in rows.clone() {
            by_key.iter_mut().zip(row).for_each(|(best, &term)| *best = best.max(term));
        }
        // An example that is all padding weighs its keys alike, or by their scores.
        let hides_all = highest(&by_key) <= HIDING;
        let is_kept: Vec<bool> = by_key.iter().map(|&term| term > HIDING || hides_all).collect();
        let hidden = by_key.iter().zip(&is_kept).filter_map(|(&term, is_kept)| (!is_kept).then_some(term));
        let best_hidden = hidden.fold(f32::NEG_INFINITY, f32::max);

        let has_one_row = terms.len() == length;
        let mut plane = Self { count: 0, terms: Vec::new(), gap: f64::INFINITY, is_kept };
        for (row, _) in rows.zip(&plane.is_kept).filter(|(_, is_kept)| **is_kept || has_one_row) {
            plane.terms.extend(row.iter().zip(&plane.is_kept).filter(|(_, is_kept)| **is_kept).map(|(term, _)| term));
            // Next to a huge term, a score is lost to rounding.
            require(hides_all || highest(row).abs() < -HIDING)?;
            plane.gap = plane.gap.min(f64::from(highest(row)) - f64::from(best_hidden));
        }
        plane.count = plane.is_kept.iter().filter(|&&is_kept| is_kept).count();
        Ok(plane)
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
        let scores = [outer, &[length]].concat();
        require(*common_shape(&scores, terms.shape())? == *scores && !outer.contains(&0))?;
        let (mask_heads, rows) = match terms.shape() {
            [heads @ .., rows, keys] if *keys == length => (heads, *rows),
            _ => return give_up(),
        };
        let planes = terms.as_slice::<f32>()?.chunks_exact(rows * length).map(|terms| Plane::of(terms, length));
        let planes = planes.collect::<Result<Vec<_>>>()?;
        let walk = Walk::broadcasting(heads, [mask_heads]);
        let mut plane_of_head = vec![0; heads.iter().product()];
        for (head, plane) in plane_of_head.iter_mut().enumerate() {
            walk.lines(head, 1, |_, _, [at]| *plane = at as usize);
        }
        let flags: Vec<&[bool]> = plane_of_head.iter().map(|&plane| &planes[plane].is_kept[..]).collect();
        Ok(Self { kept: Kept { outer: outer.into(), flags: flags.concat().into() }, planes, plane_of_head })
    }

    /// The share of the positions that are left out.
    pub fn share(&self) -> f64 {
        let kept: usize = self.planes.iter().map(|plane| plane.count).sum();
        1.0 - kept as f64 / (self.planes.len() * self.planes[0].is_kept.len()) as f64
    }

    /// Gives up unless the missing keys are proven to have no share.
    pub fn attend(&self, memory: &mut Memory, form: Form, [queries, keys, values]: [&Partial; 3]) -> Result<Partial> {
        let (depth, width) = (queries.width(), values.width());
        require(keys.width() == depth)?;
        let scale = f64::from(form.scale.abs());
        let [query, key] = [queries.measure()?, keys.measure()?];
        let spread = scale * query.length * (key.length + keys.missing.length);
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
        let head = |index: usize| {
            let Plane { count, terms, .. } = &self.planes[self.plane_of_head[index]];
            let stride = if terms.len() == *count { 0 } else { *count };
            Head {
                queries: &all_queries[starts[index] * depth..],
                keys: Matrix::dense(&all_keys[starts[index] * depth..], [depth, *count], true),
                values: Matrix::dense(&all_values[starts[index] * width..], [*count, width], false),
                scale: form.scale,
                mask: Some(Mask { terms, stride, replaces: form.masking != Masking::Adds }),
            }
        };
        let failed = OnceLock::new();
        let rows = memory.filled(values.rows.shape(), |out| {
            threads::for_parts(out, starts.len() - 1, &|index| starts[index] * width, &|index, out| {
                if let Err(error) = attend(&head(index), out) {
                    _ = failed.set(error);
                }
            });
            Ok(())
        })?;
        failed.into_inner().map_or(Ok(Partial { kept: self.kept.clone(), rows, missing }), Err)
    }
}
