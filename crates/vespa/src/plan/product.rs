//! Matrix products in the shapes that Vespa has kernels for, with what only the query decides kept apart.

use itertools::Itertools;
use tfport_ir::Result;

use super::term::align;
use super::{Axis, Extent, Id, Plan, Term};

/// What a concatenation was made of.
#[derive(Clone)]
pub(super) struct Joined {
    /// The axes of the whole, and the one along which the parts follow each other.
    pub axes: Vec<Axis>,
    pub along: usize,
    pub parts: Vec<Term>,
}

/// Some of the parts of a concatenation, end to end, and the positions that they have in the whole.
pub(crate) struct Share {
    pub cells: Term,
    pub positions: Vec<usize>,
}

impl Plan {
    /// The sum of `a * b` over one axis. A stack of matrices that meets one matrix is taken as one taller matrix.
    pub fn product(&mut self, a: &Term, b: &Term, summed: usize) -> Result<Term> {
        let (terms, extents) = align(&[a, b])?;
        let has = |side: usize, axis: usize| terms[side].axes[axis].dim.is_some();
        let own =
            |side: usize| (0..extents.len()).filter(|&axis| has(side, axis) && !has(1 - side, axis)).collect_vec();
        let is_plain = extents.iter().all(|extent| extent.length().is_some()) && has(0, summed) && has(1, summed);
        let Some(side) = (0..2).find(|&side| is_plain && own(side).len() > 1) else { return self.dot(a, b, &[summed]) };
        let stacked = own(side);
        let order =
            stacked.iter().copied().chain((0..extents.len()).filter(|axis| !stacked.contains(axis))).collect_vec();
        let ordered = order.iter().map(|&axis| extents[axis]).collect_vec();
        let height = Extent::fixed(stacked.iter().filter_map(|&axis| extents[axis].length()).product());
        let tall = terms[side].with_axes(order.iter().copied());
        let tall = self.reshape(&tall, &[&[height], &tall.extents()[stacked.len()..]].concat())?;
        let other = terms[1 - side].with_axes(order[stacked.len()..].iter().copied());
        let place = |axis: usize| order.iter().position(|&own| own == axis).expect("every axis has a place");
        let product = self.product(&tall, &other, place(summed) + 1 - stacked.len())?;
        let whole = self.reshape(&product, &[&ordered[..stacked.len()], &product.extents()[1..]].concat())?;
        Ok(whole.with_axes((0..extents.len()).map(place)))
    }

    /// If `x` is a concatenation along `axis`: its parts in groups, of which each changes only as often as all its
    /// members do, from one document to the next and along the other axes.
    pub fn shares(&mut self, x: &Term, axis: usize) -> Result<Vec<Share>> {
        let mut groups: Vec<(Vec<Term>, Vec<usize>)> = Vec::new();
        let mut start = 0;
        for part in self.parts(x, axis) {
            let end = start + part.axes[axis].extent.length().expect("a part has a length");
            let kind = |term: &Term| {
                let varies = term.axes.iter().enumerate().map(|(at, own)| at != axis && own.dim.is_some());
                (self.reads_document(term.node), varies.collect_vec())
            };
            let at = groups.iter().position(|(members, _)| kind(&members[0]) == kind(&part)).unwrap_or(groups.len());
            groups.resize_with(groups.len().max(at + 1), Default::default);
            groups[at].0.push(part);
            groups[at].1.extend(start..end);
            start = end;
        }
        if groups.len() == 1 {
            return Ok(vec![Share { cells: x.clone(), positions: (0..start).collect() }]);
        }
        // The query's come first, so that they are added up before any document's.
        groups.sort_by_key(|(members, _)| self.reads_document(members[0].node));
        let share = |(members, positions): (Vec<Term>, _)| Ok(Share { cells: self.concat(&members, axis)?, positions });
        groups.into_iter().map(share).collect()
    }

    /// The terms that `x` is made of along `axis`, with its axes.
    pub fn parts(&self, x: &Term, axis: usize) -> Vec<Term> {
        let joined = self.joined.get(&x.node).filter(|joined| joined.axes[joined.along].dim == x.axes[axis].dim);
        let Some(joined) = joined.filter(|_| x.axes[axis].extent.length().is_some()) else { return vec![x.clone()] };
        let seen_as_x = |part: &Term| {
            let axis_of = |(at, own): (usize, &Axis)| {
                let place = joined.axes.iter().position(|whole| whole.dim.is_some() && whole.dim == own.dim);
                let found = place.map(|place| part.axes[place]);
                found.map_or(*own, |found| if at == axis { found } else { Axis { dim: found.dim, ..*own } })
            };
            Term { node: part.node, axes: x.axes.iter().enumerate().map(axis_of).collect() }
        };
        joined.parts.iter().flat_map(|part| self.parts(&seen_as_x(part), axis)).collect()
    }

    /// Whether the node's value differs from one document to the next.
    pub fn reads_document(&self, id: Id) -> bool {
        self.per_document[id.0]
    }
}
