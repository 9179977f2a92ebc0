//! The primitives that move elements without changing them.

use itertools::Itertools;
use tfport_ir::{Node, Result, Type, bail, ensure};
use tfport_ordered_type::CellType;
use tfport_tensor::DType;

use super::runs::Runs;
use super::{Lowering, Val};
use crate::plan::{Extent, Formula, Term};

fn with_labels(extents: &[Extent], labels: usize) -> Vec<Extent> {
    extents.iter().copied().chain(std::iter::repeat_n(Extent::LABELS, labels)).collect()
}

/// The sizes of the fewest last axes that hold so many cells.
fn trailing_sizes(extents: &[Extent], cells: usize) -> Option<Vec<usize>> {
    let mut suffixes =
        (0..extents.len()).rev().map_while(|first| extents[first..].iter().map(Extent::length).collect());
    suffixes.find(|sizes: &Vec<usize>| sizes.iter().product::<usize>() == cells)
}

/// So many constant indices are written as a formula, for which Vespa works out the addresses once.
const SPELLED_INDICES: usize = 2048;

impl Lowering<'_> {
    pub(super) fn reshape(&mut self, node: &Node, x: &Val) -> Result<Val> {
        let dims = node.types[0].dims()?;
        // A size that was left to be worked out is the one axis of varying length that there is.
        let varying = x.extents().into_iter().filter(|extent| {
            extent.length().is_none() && !dims.iter().any(|dim| self.extents.get(dim) == Some(extent))
        });
        let open = dims.iter().filter(|dim| dim.known().is_none() && !self.extents.contains_key(dim));
        if let (Ok(extent), Ok(dim)) = (varying.exactly_one().map_err(drop), open.exactly_one().map_err(drop))
            && dim.symbol().is_some()
        {
            self.extents.insert(dim.clone(), extent);
        }
        let extents = self.extents_of(&node.types[0])?;
        match (x, extents.split_last()) {
            (Val::Columns(columns), Some((last, rest))) if last.length() == Some(columns.len()) => {
                let extents = [rest, &[Extent::UNIT]].concat();
                columns.iter().map(|column| self.reshaped(column, &extents)).try_collect().map(Val::Columns)
            }
            _ => self.reshaped(x, &extents),
        }
    }

    pub(super) fn reshaped(&mut self, x: &Val, extents: &[Extent]) -> Result<Val> {
        // A lookup's vectors may take any shape that leaves them whole.
        if let Val::Lookup(lookup) = x
            && !lookup.has_scalars()
            && let Some(row) = trailing_sizes(extents, lookup.default.len())
        {
            let positions = &extents[..extents.len() - row.len()];
            let moved =
                self.with_keys_moved(lookup, &mut |own, term, labels| own.reshaped_term(term, positions, labels))?;
            return moved.with_row(&row).map(Val::Lookup);
        }
        self.rearrange(x, &mut |own, term, labels| own.reshaped_term(term, extents, labels))
    }

    fn reshaped_term(&mut self, x: &Term, extents: &[Extent], labels: usize) -> Result<Term> {
        let reshaped = self.plan.reshape(x, &with_labels(extents, labels))?;
        let is_whole = x.axes.iter().all(|axis| axis.dim.is_some() || axis.extent == Extent::UNIT);
        if labels > 0 && is_whole {
            self.reshaped_keys.insert(reshaped.node, self.reshaped_keys.get(&x.node).copied().unwrap_or(x.node));
        }
        Ok(reshaped)
    }

    pub(super) fn transpose(&mut self, x: &Val, order: &[usize]) -> Result<Val> {
        self.rearrange(x, &mut |_, term, _| Ok(term.with_axes(order.iter().copied().chain(order.len()..term.rank()))))
    }

    pub(super) fn repeat(&mut self, node: &Node, x: &Val) -> Result<Val> {
        let extents = self.extents_of(&node.types[0])?;
        self.rearrange(x, &mut |own, term, labels| {
            let rank = extents.len() + labels;
            let mut term = term.at(rank - term.rank(), rank);
            for (axis, &extent) in extents.iter().enumerate() {
                let old = term.axes[axis];
                term = match (old.extent.length(), extent.length()) {
                    (Some(_), _) if old.dim.is_none() => term.with_extent(axis, extent),
                    (Some(period), Some(length)) if period != length => {
                        let indices = own.plan.generate(&[extent], CellType::Double, |index| &index[0] % period as f64);
                        own.plan.gather(&term, axis, &indices, 0)?
                    }
                    _ => term.with_extent(axis, old.extent.join(extent)?),
                };
            }
            Ok(term)
        })
    }

    pub(super) fn concat(&mut self, parts: &[Val], axis: usize) -> Result<Val> {
        let parts =
            parts.iter().filter(|part| part.as_known().is_none_or(|known| !known.is_empty())).cloned().collect_vec();
        // Vector keys and sparse indices are taken apart again, and lose their meaning as numbers.
        let is_column = |part: &Val| part.extents().len() == axis + 1 && part.extents()[axis] == Extent::UNIT;
        let has_meaning = |part: &Val| matches!(part, Val::Keys { .. } | Val::Positions { .. });
        if parts.iter().any(has_meaning) && parts.iter().all(|part| is_column(part) && !matches!(part, Val::Lookup(_)))
        {
            return Ok(Val::Columns(parts));
        }
        let terms = self.numbers(&parts)?;
        self.plan.concat(&terms, axis).map(Val::Number)
    }

    pub(super) fn slice(&mut self, node: &Node, x: &[Val], axis: usize, step: i64) -> Result<Val> {
        let from = self.extents_of(self.graph.ty(node.inputs[0]))?;
        let (start, extent) = (x[1].ints()?[0], from[axis]);
        let (Some(size), Some(length)) = (extent.length(), node.types[0].dims()?[axis].size()) else {
            return self.slice_of_varying(x, axis, extent, step);
        };
        ensure!(length > 0, "Vespa has no empty dimensions");
        let start = if start < 0 { (start + size as i64).max(0) } else { start.min(size as i64 - 1) };
        if let Val::Columns(columns) = &x[0]
            && axis + 1 == from.len()
        {
            return Ok(Val::Columns(
                (0..length as i64).map(|i| columns[(start + i * step) as usize].clone()).collect(),
            ));
        }
        self.rearrange(&x[0], &mut |own, term, _| own.plan.slice(term, axis, start, step, length))
    }

    /// The positions that are left out stay, behind a mask.
    fn slice_of_varying(&mut self, x: &[Val], axis: usize, extent: Extent, step: i64) -> Result<Val> {
        ensure!(step == 1, "Vespa cannot take a stride along an axis whose length varies");
        let (positions, count) = (self.plan.iota(extent)?, self.plan.count(extent)?);
        let mut bounds = Vec::new();
        for (bound, order) in self.numbers(&x[1..])?.iter().zip([">=", "<"]) {
            let bound =
                self.plan.join(bound, &count, |bound, count| bound.with("<", 0.0).choose(bound + count, bound))?;
            bounds.push(self.plan.binary(&positions, order, &bound)?);
        }
        let kept = self.plan.binary(&bounds[0], "*", &bounds[1])?;
        let extent = self.filtered(&kept)?;
        self.rearrange(&x[0], &mut |_, term, _| Ok(term.with_extent(axis, extent)))
    }

    pub(super) fn pad(&mut self, x: &[Val]) -> Result<Val> {
        let (mut term, filler) = (self.number(&x[0])?, self.number(&x[2])?);
        for (axis, amounts) in x[1].ints()?.chunks(2).enumerate() {
            term = self.padded(&term, axis, [amounts[0] as usize, amounts[1] as usize], &filler)?;
        }
        Ok(Val::Number(term))
    }

    /// `x` with so many cells of `filler` before it and after it on one axis.
    pub(super) fn padded(&mut self, x: &Term, axis: usize, amounts: [usize; 2], filler: &Term) -> Result<Term> {
        let [before, after] = amounts.map(|amount| {
            let axes = x.with_extent(axis, Extent::fixed(amount)).extents().into_iter().map(Into::into);
            (amount > 0).then(|| Term { node: filler.node, axes: axes.collect() })
        });
        self.plan.concat(&[before, Some(x.clone()), after].into_iter().flatten().collect_vec(), axis)
    }

    pub(super) fn range(&mut self, node: &Node, x: &[Val]) -> Result<Val> {
        let of = self.extents_of(&node.types[0])?[0];
        let positions = self.plan.iota(of)?;
        match (x[0].ints()?[0], x[2].ints()?[0]) {
            (0, 1) => Ok(Val::Positions { numbers: positions, of }),
            (start, step) => Ok(Val::Number(self.plan.map(&positions, |at| at * step as f64 + start as f64))),
        }
    }

    pub(super) fn gather(&mut self, node: &Node, x: &[Val], axis: usize, batch_dims: usize) -> Result<Val> {
        let is_last = axis + 1 == self.graph.ty(node.inputs[0]).dims()?.len();
        match (&x[0], &x[1]) {
            (Val::Columns(columns), Val::Known(chosen)) if is_last && chosen.shape().len() <= 1 => {
                let picked = x[1]
                    .ints()?
                    .into_iter()
                    .map(|index| columns.get(index as usize).cloned())
                    .collect::<Option<Vec<_>>>();
                let Some(picked) = picked.filter(|picked| !picked.is_empty()) else {
                    bail!("an index is out of range")
                };
                self.reshape(node, &Val::Columns(picked))
            }
            (Val::Known(table), indices) if axis == 0 && batch_dims == 0 => self.rows(table, indices, node.inputs[1]),
            (from, indices) => {
                self.require_index(node, indices, axis)?;
                self.take(from, axis, indices, batch_dims)
            }
        }
    }

    /// Requires that `indices`, which come from the node's second operand, lie on this axis of its first.
    pub(super) fn require_index(&mut self, node: &Node, indices: &Val, axis: usize) -> Result<()> {
        let size = self.graph.ty(node.inputs[0]).dims()?[axis].clone();
        let extent = self.extents_of(&Type::tensor(DType::Bool, [size]))?[0];
        self.require_positions(indices, self.integers.range(node.inputs[1]), extent)
    }

    /// `x` at `indices` along one axis.
    pub(super) fn take(&mut self, x: &Val, axis: usize, indices: &Val, batch_dims: usize) -> Result<Val> {
        let own = x.extents().get(axis).copied();
        match (x, indices) {
            (Val::Columns(columns), _) if own.is_some() => columns
                .iter()
                .map(|column| self.take(column, axis, indices, batch_dims))
                .try_collect()
                .map(Val::Columns),
            (_, Val::Columns(only)) if only.len() == 1 => self.take(x, axis, &only[0], batch_dims),
            // The entries stay where they are: only the mask is new.
            (_, Val::Positions { numbers, of })
                if own.is_some_and(|own| (own.size, own.mask) == (of.size, of.mask)) && numbers.rank() == 1 =>
            {
                let mut filter = |_: &mut Self, term: &Term, _| Ok(term.with_extent(axis, numbers.axes[0].extent));
                match x {
                    Val::Lookup(lookup) if axis < lookup.positions().len() => {
                        self.with_keys_moved(lookup, &mut filter).map(Val::Lookup)
                    }
                    _ => self.rearrange(x, &mut filter),
                }
            }
            _ => {
                let indices = match indices {
                    Val::Known(known) if (2..=SPELLED_INDICES).contains(&known.len()) => self.spelled(indices)?,
                    _ => self.number(indices)?,
                };
                self.rearrange(x, &mut |own, term, _| own.plan.gather(term, axis, &indices, batch_dims))
            }
        }
    }

    /// Constant integers as a formula of their indices.
    fn spelled(&mut self, numbers: &Val) -> Result<Term> {
        let runs = Runs::of((0..).zip(numbers.ints()?.into_iter().map(|number| number as f64)));
        let extents = numbers.extents();
        Ok(self.plan.generate(&extents, CellType::Double, |index| {
            let sizes = extents.iter().map(|extent| extent.length().unwrap_or(1) as f64);
            let flat = index.iter().zip(sizes).fold(Formula::from(0.0), |flat, (index, size)| flat * size + index);
            runs.formula(&flat, None)
        }))
    }

    /// The last axis of `x`, one element at a time, each still with that axis.
    pub(super) fn columns(&mut self, x: &Val) -> Result<Vec<Val>> {
        let x = match x {
            Val::Columns(columns) => return Ok(columns.clone()),
            Val::Keys { .. } => x.clone(),
            Val::Known(strings) if strings.dtype() == DType::String => bail!("Vespa has no strings"),
            _ => Val::Number(self.number(x)?),
        };
        let extents = x.extents();
        let Some(width) = extents.last().and_then(Extent::length) else { bail!("the length of an index varies") };
        let column =
            |index| self.rearrange(&x, &mut |own, term, _| own.plan.slice(term, extents.len() - 1, index, 1, 1));
        (0..width as i64).map(column).collect()
    }

    pub(super) fn gather_nd(&mut self, node: &Node, x: &Val, indices: &Val) -> Result<Val> {
        let (columns, own) = (self.columns(indices)?, x.extents());
        for (axis, column) in columns.iter().enumerate() {
            self.require_index(node, column, axis)?;
        }
        let longer = own.iter().take(columns.len()).positions(|extent| *extent != Extent::UNIT).at_most_one();
        // Where the other axes have length 1, this is a gather along one axis.
        if let (Ok(axis), [entries, _], true) = (longer, &columns[0].extents()[..], own.len() >= columns.len()) {
            let axis = axis.unwrap_or(columns.len() - 1);
            let column = self.reshaped(&columns[axis], &[*entries])?;
            let taken = self.take(x, axis, &column, 0)?;
            return self.rearrange(&taken, &mut |_, term, _| {
                Ok(term.with_axes([axis].into_iter().chain(columns.len()..term.rank())))
            });
        }
        let indices = self.numbers(&columns)?;
        let (added, width) = (indices[0].rank() - 1, indices.len());
        self.rearrange(x, &mut |own, term, _| {
            let rank = added + term.rank() - width;
            let indices = indices.iter().map(|index| index.with_axes(0..added).at(0, rank)).collect_vec();
            own.plan.pick(&term.placed((rank..rank + width).chain(added..), rank + width), &indices)
        })
    }
}
