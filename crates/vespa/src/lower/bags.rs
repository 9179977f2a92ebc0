//! Sums of a table's rows over a list of keys. They need only how often each key occurs, and Vespa has a kernel for that.

use itertools::Itertools;
use tfport_ir::op::{Binary, Reduce};
use tfport_ir::{Node, Op, Result};
use tfport_tensor::{DType, Tensor};

use super::value::Lookup;
use super::{Lowering, Val};
use crate::constant::{Data, Keys};
use crate::plan::{Extent, Term};

impl Lowering<'_> {
    /// A list's vectors times one weight for each, which may yet be summed.
    pub(super) fn weighted(&self, node: &Node, x: &[Val]) -> Option<Val> {
        if node.op != Op::Binary(Binary::Mul) || !node.types[0].dtype.is_float() {
            return None;
        }
        let pair = |side: usize| {
            let Val::Lookup(rows) = &x[side] else { return None };
            let own = self.graph.ty(node.inputs[side]).shape.as_ref()?;
            let weights = self.graph.ty(node.inputs[1 - side]).shape.as_ref()?;
            let positions = rows.positions().len();
            let is_one_each = weights.len() == own.len()
                && weights[..positions] == own[..positions]
                && weights[positions..].iter().all(|size| size.known() == Some(1));
            let is_kept = rows.is_list() && !rows.has_scalars() && is_one_each;
            is_kept.then(|| Val::Weighted { rows: rows.clone(), weights: x[1 - side].clone().into() })
        };
        pair(0).or_else(|| pair(1))
    }

    /// A sum or a mean over a whole list of keys, as one product of a bag and a table. It has all the axes of `x`.
    pub(super) fn pooled(&mut self, x: &Val, reduce: Reduce, axes: &[usize]) -> Result<Option<Term>> {
        let (lookup, weights) = match x {
            Val::Lookup(lookup) => (lookup, None),
            Val::Weighted { rows, weights } => (rows, Some(&**weights)),
            _ => return Ok(None),
        };
        let positions = lookup.positions();
        let is_whole =
            positions.iter().enumerate().all(|(axis, extent)| *extent == Extent::UNIT || axes.contains(&axis));
        let is_linear = reduce == Reduce::Sum || reduce == Reduce::Mean && lookup.values.dtype().is_float();
        if !is_whole || !is_linear || !lookup.is_list() || axes.iter().any(|&axis| axis >= positions.len()) {
            return Ok(None);
        }
        let Some(mut sum) = self.pool(lookup, weights)? else { return Ok(None) };
        if reduce == Reduce::Mean {
            for &extent in &positions {
                let count = self.plan.count(extent)?;
                sum = self.plan.binary(&sum, "/", &count)?;
            }
        }
        Ok(Some(sum.at(positions.len(), positions.len() + sum.rank())))
    }

    /// The weighted sum of a lookup's values, unless it is cheaper to fetch them one by one.
    pub(super) fn pool(&mut self, lookup: &Lookup, weights: Option<&Val>) -> Result<Option<Term>> {
        let positions = (0..lookup.positions().len()).collect_vec();
        let weights =
            weights.filter(|weights| !matches!(weights, Val::Number(w) if self.plan.as_number(w) == Some(1.0)));
        if let Some(bag) = self.bag(lookup)? {
            let weighted = match weights {
                None => Some(bag.clone()),
                Some(Val::Lookup(weights)) => self.weighed(&bag, lookup, weights)?,
                Some(_) => None,
            };
            if let Some(weighted) = weighted {
                self.require_allowed(lookup, &bag)?;
                return self.look_up_in(lookup, &weighted, true).map(Some);
            }
        }
        // The labels of a long list of fixed length would have a cell for each pair of its keys.
        let is_fixed = lookup.keys.with_axes(positions.iter().copied()).is_dense();
        if is_fixed && (lookup.numbers.is_some() || self.spread(&lookup.keys).is_some()) {
            return Ok(None);
        }
        let rank = lookup.keys.rank();
        let plain = self.plan.sum(&lookup.keys, &positions)?.with_axes(positions.len()..rank);
        self.require_allowed(lookup, &plain)?;
        let Some(weights) = weights else { return self.look_up_in(lookup, &plain, true).map(Some) };
        let weights = self.number(weights)?.with_axes(positions.iter().copied());
        let weights = weights.at(0, rank);
        let bag = if self.source_of(&lookup.keys).is_some() && !is_fixed {
            self.plan.dot(&lookup.keys, &weights, &positions)?
        } else {
            // Such keys may have a 0 at another position's label, and 0 times an infinite weight is NaN.
            let terms =
                self.plan.join(&lookup.keys, &weights, |key, weight| key.with("==", 0.0).choose(0.0, key * weight))?;
            self.plan.sum(&terms, &positions)?
        };
        self.look_up_in(lookup, &bag.with_axes(positions.len()..rank), true).map(Some)
    }

    /// How often each key occurs at the positions that count, if that needs no more than the bag which the caller gives.
    pub(super) fn bag(&mut self, lookup: &Lookup) -> Result<Option<Term>> {
        let keys = &lookup.keys;
        let original =
            Term { node: self.reshaped_keys.get(&keys.node).copied().unwrap_or(keys.node), axes: Vec::new() };
        let is_repeated = keys.axes.iter().any(|axis| axis.dim.is_none() && axis.extent != Extent::UNIT);
        let Some(source) = self.source_of(&original).filter(|_| lookup.is_list() && !is_repeated) else {
            return Ok(None);
        };
        let mut bag = self.bag_of(source);
        for mask in keys.axes.iter().filter_map(|axis| axis.extent.mask) {
            if let Some(&trimmed) = self.trimmed.get(&(mask, source)) {
                bag = self.bag_of(trimmed);
                continue;
            }
            let Some(filters) = self.key_masks.get(&mask).cloned() else { return Ok(None) };
            for filter in &filters {
                let Some(filtered) = self.scaled(&bag, keys, filter)? else { return Ok(None) };
                bag = filtered;
            }
        }
        Ok(Some(bag))
    }

    /// A bag of a lookup's keys, from their labels if those are needed anyway.
    pub(super) fn any_bag(&mut self, lookup: &Lookup) -> Result<Term> {
        let keys = self.spread(&lookup.keys).unwrap_or_else(|| lookup.keys.clone());
        let positions = (0..keys.rank() - lookup.width()).collect_vec();
        let summed = self.plan.sum(&keys, &positions)?.with_axes(positions.len()..keys.rank());
        Ok(match self.bag(lookup)? {
            Some(bag) => self.plan.either(&[bag, summed]),
            None => summed,
        })
    }

    fn weighed(&mut self, bag: &Term, lookup: &Lookup, weights: &Lookup) -> Result<Option<Term>> {
        let aligned = weights.with_positions(lookup.positions().len()).filter(|weights| weights.keys == lookup.keys);
        let Some(weights) = aligned else { return Ok(None) };
        self.require_allowed(&weights, bag)?;
        self.scaled(bag, &lookup.keys, &weights)
    }

    /// A bag of `keys`, with each count times that key's number in `factors`.
    fn scaled(&mut self, bag: &Term, keys: &Term, factors: &Lookup) -> Result<Option<Term>> {
        let numbers = factors.results()?.to_f64s()?;
        if factors.keys.node != keys.node
            || factors.values.dtype() == DType::F64
            || !numbers.iter().all(|n| n.is_finite())
        {
            return Ok(None);
        }
        let usual = numbers[factors.rows.len()];
        let others = self.plan.map(bag, |count| count * usual);
        let rows = numbers.iter().positions(|&number| number != usual).collect_vec();
        if rows.is_empty() {
            return Ok(Some(others));
        }
        let labels = factors.labels.take_rows(&rows)?.into();
        let values = Tensor::from_f64s(DType::F32, &[numbers.len()], &numbers)?;
        let table =
            self.plan.constant(Data::keyed(values.into(), Keys { labels, rows: rows.into() }), &[Extent::LABELS]);
        let listed = self.plan.binary(bag, "*", &table)?;
        Ok(Some(if usual == 0.0 { listed } else { self.plan.merge(&listed, &others) }))
    }

    /// Records that the positions of `entries` are those of `axis` whose keys satisfy `test`.
    pub(super) fn note_filter(&mut self, test: &Lookup, axis: usize, entries: Extent) -> Result<()> {
        let earlier =
            test.keys.axes[axis].extent.mask.map_or(Some(Vec::new()), |mask| self.key_masks.get(&mask).cloned());
        let (Some(earlier), Some(mask)) = (earlier, entries.mask) else { return Ok(()) };
        self.key_masks.insert(mask, [earlier, vec![test.clone()]].concat());
        let kept = Lookup { keys: test.keys.with_extent(axis, entries), ..test.clone() };
        if let Some(bag) = self.bag(&kept)? {
            let from_bag = self.plan.total(&bag);
            let from_mask = self.plan.count(entries)?;
            let count = self.plan.either(&[from_bag, from_mask]);
            self.plan.know_count(mask, &count);
        }
        Ok(())
    }
}
