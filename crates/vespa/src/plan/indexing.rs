//! Moving cells about: gathers, slices, reshapes and concatenation.

use itertools::Itertools;
use tfport_ir::{Diagnostic, Result, bail, ensure};
use tfport_ordered_type::CellType;

use super::product::Joined;
use super::term::{align, lay_out};
use super::{Aggregator, Axis, Extent, Formula, Kind, Node, Operand, Plan, Size, Term};

/// A row of at least so many cells is sliced faster than it is copied by a lambda, and so many slices are written out.
const LONG_ROW: usize = 8;
const MOST_SLICES: usize = 512;

impl Plan {
    /// A dense tensor that is a formula of its indices. Vespa computes it once, at start-up.
    pub fn generate(
        &mut self,
        extents: &[Extent],
        cell: CellType,
        formula: impl FnOnce(&[Formula]) -> Formula,
    ) -> Term {
        let (axes, dims) = lay_out(extents, |axis| extents[axis].size != Size::Fixed(1));
        let formula =
            formula(&axes.iter().map(|axis| axis.dim.map_or(0.0.into(), Formula::Index)).collect_vec()).simplified();
        let kind = match formula {
            Formula::Number(number) if dims.is_empty() => Kind::Number(number),
            _ if dims.is_empty() => Kind::Cellwise(formula),
            _ => Kind::Lambda(formula),
        };
        self.leaf(kind, extents, cell)
    }

    /// The number of each position, counting those that a mask rules out.
    pub(super) fn grid_index(&mut self, extent: Extent) -> Result<Term> {
        match (extent.size, extent.members) {
            (Size::Fixed(_), _) => Ok(self.generate(&[extent], CellType::Double, |index| index[0].clone())),
            (Size::Mapped, Some([_, numbers])) => Ok(Term::along(numbers, extent)),
            (Size::Mapped, None) => bail!("Vespa cannot number the labels of this axis"),
        }
    }

    /// The number of each position among those that count.
    pub fn iota(&mut self, extent: Extent) -> Result<Term> {
        match extent.mask {
            Some(mask) => self.cumulative(Aggregator::Sum, &Term::along(mask, extent), 0, "<"),
            None => self.grid_index(extent),
        }
    }

    /// Indexes the last axes of `x`, one for each of `indices`. Its other axes broadcast with those of the indices,
    /// which all have that rank. An index out of range gives zeros. An axis of labels is indexed by their numbers.
    pub fn pick(&mut self, x: &Term, indices: &[Term]) -> Result<Term> {
        let rank = x.rank() - indices.len();
        let kept = Term { node: x.node, axes: x.axes[..rank].to_vec() };
        let (_, extents) = align(&[&kept].into_iter().chain(indices).collect_vec())?;
        let is_needed = |axis: &Axis| axis.dim.is_some();
        let picked = (rank..).zip(indices).filter(|(axis, _)| is_needed(&x.axes[*axis])).collect_vec();
        let spread = |term: Term| Term {
            axes: term.axes.iter().zip(&extents).map(|(axis, &extent)| Axis { extent, dim: axis.dim }).collect(),
            ..term
        };
        let is_numbered = |extent: Extent| extent.length().is_some() || extent == Extent::LABELS;
        let is_fixed = picked.iter().all(|(axis, _)| is_numbered(x.axes[*axis].extent));
        Ok(spread(match () {
            () if picked.is_empty() => kept,
            () if is_fixed && picked.iter().all(|(_, index)| index.is_scalar()) => self.peek(x, &picked),
            () if is_fixed && kept.is_dense() && picked.iter().all(|(_, index)| index.is_dense()) => {
                match self.row_by_row(x, &picked)? {
                    Some(rows) => rows,
                    None => self.peek_each(x, &extents, &picked),
                }
            }
            () => self.pick_by_comparing(x, rank, &picked)?,
        }))
    }

    fn peek(&mut self, x: &Term, picked: &[(usize, &Term)]) -> Term {
        let mut terms = vec![x.clone()];
        terms.extend(picked.iter().map(|(_, index)| index.with_axes([]).at(0, x.rank())));
        let slice =
            self.operation(Kind::Peek, &terms, &x.extents(), &picked.iter().map(|(axis, _)| *axis).collect_vec());
        if self.node(x.node).cell != CellType::BFloat16 {
            return slice;
        }
        // A slice keeps the cells of its tensor, and the kernels need floats.
        let narrow = self.add(Node { cell: CellType::BFloat16, ..self.node(slice.node).clone() });
        self.with_cell(&Term { node: narrow, ..slice }, CellType::Float)
    }

    /// Long rows at a vector of indices, as one slice each. A lambda would be interpreted for each of their cells.
    fn row_by_row(&mut self, x: &Term, picked: &[(usize, &Term)]) -> Result<Option<Term>> {
        let &[(axis, index)] = picked else { return Ok(None) };
        let Ok(along) = index.axes.iter().positions(|own| own.dim.is_some()).exactly_one() else { return Ok(None) };
        let Size::Fixed(count) = index.axes[along].extent.size else { return Ok(None) };
        let row = x.axes[..index.rank()].iter().filter(|own| own.dim.is_some());
        let row_len: usize = row.filter_map(|own| own.extent.length()).product();
        let formula = &self.node(index.node).kind;
        let is_iota = *formula == Kind::Lambda(Formula::Index(0));
        let is_precomputed = x.is_dense() && matches!(formula, Kind::Lambda(formula) if formula.is_plain());
        if is_precomputed || row_len < LONG_ROW || count > MOST_SLICES || x.axes[along].dim.is_some() {
            return Ok(None);
        }
        let indices = self.not_negative(&Term::along(index.node, Extent::fixed(count)), x.axes[axis].extent);
        let mut rows = Vec::new();
        for at in 0..count {
            let at = self.number(at as f64);
            let own = if is_iota { at } else { self.peek(&indices, &[(0, &at)]) };
            rows.push(self.peek(x, &[(axis, &own)]).with_axes(0..index.rank()).with_extent(along, Extent::UNIT));
        }
        self.concat(&rows, along).map(Some)
    }

    /// Java may throw on a negative index, and gives zeros past the end.
    pub fn not_negative(&mut self, index: &Term, extent: Extent) -> Term {
        let past = extent.length().map_or(f64::from(i32::MAX), |length| length as f64);
        self.map(index, |index| index.with(">=", 0.0).choose(index, past))
    }

    /// `x` over these fixed extents of its first axes, where it has the positions' numbers as labels.
    pub fn gathered_in(&mut self, x: &Term, extents: &[Extent]) -> Result<Term> {
        let rank = x.rank();
        let mapped = (0..extents.len()).filter(|&axis| x.axes[axis].extent == Extent::LABELS).collect_vec();
        let places = (0..rank).map(|axis| mapped.iter().position(|&own| own == axis).map_or(axis, |at| rank + at));
        let indices: Vec<_> = mapped
            .iter()
            .map(|&axis| Ok::<_, Diagnostic>(self.grid_index(extents[axis])?.at(axis, rank)))
            .try_collect()?;
        self.pick(&x.placed(places, rank + mapped.len()), &indices)
    }

    fn peek_each(&mut self, x: &Term, extents: &[Extent], picked: &[(usize, &Term)]) -> Term {
        let is_used =
            |axis: usize| x.axes[axis].dim.is_some() || picked.iter().any(|(_, i)| i.axes[axis].dim.is_some());
        let (axes, dims) = lay_out(extents, is_used);
        let slot = |axis: usize| axes[axis].dim.unwrap_or(0);
        let mut operands = vec![Operand { node: x.node, slots: Vec::new() }];
        let mut address = (0..axes.len()).map(|axis| (x.axes[axis].dim, Formula::Index(slot(axis)))).collect_vec();
        for &(axis, index) in picked {
            let own = index.operand(slot).slots.into_iter().map(Formula::Index).collect_vec();
            let formula = match self.node(index.node) {
                Node { kind: Kind::Number(number), .. } => Formula::Number(*number),
                // Vespa precomputes a lambda whose addresses come from its own indices alone.
                Node { kind: Kind::Lambda(formula), operands, .. } if operands.is_empty() => {
                    formula.substitute(&|leaf| {
                        if let Formula::Index(dim) = leaf { own[*dim].clone() } else { leaf.clone() }
                    })
                }
                _ => {
                    let node = self.not_negative(index, x.axes[axis].extent);
                    let own = node.operand(slot).slots.into_iter().map(Formula::Index).collect();
                    operands.push(Operand { node: node.node, slots: Vec::new() });
                    Formula::Peek(operands.len() - 1, own)
                }
            };
            address.push((x.axes[axis].dim, formula));
        }
        let address = address.into_iter().filter(|(dim, _)| dim.is_some()).sorted_by_key(|(dim, _)| *dim);
        let kind = Kind::Lambda(Formula::Peek(0, address.map(|(_, formula)| formula).collect()));
        let cell = self.common_cell(std::slice::from_ref(x));
        Term { node: self.add(Node { kind, dims, hidden: 0, operands, cell }), axes }
    }

    /// A lambda cannot make a mapped dimension, so each index is compared with every position.
    fn pick_by_comparing(&mut self, x: &Term, rank: usize, picked: &[(usize, &Term)]) -> Result<Term> {
        let (mut x, cell) = (x.clone(), self.common_cell(std::slice::from_ref(x)));
        for &(axis, index) in picked {
            let positions = self.iota(x.axes[axis].extent)?.at(axis, x.rank());
            let is_picked = self.binary(&index.at(0, x.rank()), "==", &positions)?;
            let is_picked = self.with_cell(&is_picked, cell);
            let cells = self.join(&is_picked, &x, |is_picked, cell| is_picked.choose(cell, 0.0))?;
            x = self.sum(&cells, &[axis])?;
        }
        Ok(x.with_axes(0..rank))
    }

    /// `x` with `indices` in place of one axis. The first `shared` axes of both are the same.
    pub fn gather(&mut self, x: &Term, axis: usize, indices: &Term, shared: usize) -> Result<Term> {
        let added = indices.rank() - shared;
        let rank = x.rank() + added - 1;
        let places = (0..axis).chain([rank]).chain(axis + added..);
        self.pick(&x.placed(places, rank + 1), &[indices.placed((0..shared).chain(axis..), rank)])
    }

    /// `length` positions of one axis, from `start` in steps of `step`.
    pub fn slice(&mut self, x: &Term, axis: usize, start: i64, step: i64, length: usize) -> Result<Term> {
        let indices = self.generate(&[Extent::fixed(length)], CellType::Double, |index| match (length, step) {
            (1, _) => (start as f64).into(),
            (_, 1) if start == 0 => index[0].clone(),
            (_, 1) => &index[0] + start as f64,
            _ => &index[0] * step as f64 + start as f64,
        });
        self.gather(x, axis, &indices, 0)
    }

    /// The same cells in row-major order over other extents. Axes of varying length must stay as they are.
    pub fn reshape(&mut self, x: &Term, extents: &[Extent]) -> Result<Term> {
        let longer = |extents: &[Extent]| extents.iter().positions(|extent| *extent != Extent::UNIT).collect_vec();
        let (mut x, places) = (x.with_axes(longer(&x.extents())), longer(extents));
        let wanted = places.iter().map(|&axis| extents[axis]).collect_vec();
        let mut done = 0;
        while done < wanted.len().max(x.rank()) {
            let Some((old, new)) = matching_run(&x.extents()[done..], &wanted[done..]) else {
                bail!("Vespa cannot reshape across an axis whose length varies");
            };
            if (old, new) != (1, 1) {
                x = self.regroup(&x, done..done + old, &wanted[done..done + new])?;
            }
            done += new;
        }
        Ok(x.placed(places, extents.len()))
    }

    fn regroup(&mut self, x: &Term, old: std::ops::Range<usize>, new: &[Extent]) -> Result<Term> {
        let rank = x.rank() - old.len() + new.len();
        let length = |extent: &Extent| extent.length().unwrap_or(1) as f64;
        let mut indices = Vec::new();
        for axis in old.clone() {
            let stride: f64 = x.extents()[axis + 1..old.end].iter().map(length).product();
            let index = self.generate(new, CellType::Double, |index| {
                let steps = index.iter().zip(new).skip(1);
                let flat = steps.fold(index[0].clone(), |flat, (index, extent)| flat * length(extent) + index);
                let index = if stride == 1.0 { flat } else { (flat / stride).call("floor") };
                if axis == old.start { index } else { index % length(&x.axes[axis].extent) }
            });
            indices.push(index.at(old.start, rank));
        }
        let places = (0..old.start).chain(rank..rank + old.len()).chain(old.start + new.len()..);
        self.pick(&x.placed(places, rank + old.len()), &indices)
    }

    /// There is at least one part, and all have one rank.
    pub fn concat(&mut self, parts: &[Term], axis: usize) -> Result<Term> {
        let [a, b] = match parts {
            [only] => return Ok(only.clone()),
            // A balanced tree copies each cell a logarithmic number of times.
            _ => [self.concat(&parts[..parts.len() / 2], axis)?, self.concat(&parts[parts.len() / 2..], axis)?],
        };
        let lengths = a.axes[axis].extent.length().zip(b.axes[axis].extent.length());
        let Some((first, second)) = lengths else {
            bail!("Vespa cannot concatenate along an axis whose length varies")
        };
        let (_, mut extents) = align(&[&a.with_extent(axis, Extent::UNIT), &b.with_extent(axis, Extent::UNIT)])?;
        ensure!(first > 0 && second > 0, "Vespa has no empty dimensions");
        extents[axis] = Extent::fixed(first + second);
        let used =
            (0..a.rank()).filter(|&own| own == axis || a.axes[own].dim.or(b.axes[own].dim).is_some()).collect_vec();
        let terms = [self.solid(&a, used.clone())?, self.solid(&b, used.clone())?];
        let (axes, dims) = lay_out(&extents, |own| used.contains(&own));
        let slot = |own: usize| axes[own].dim.unwrap_or(0);
        let operands = terms.iter().map(|term| term.operand(slot)).collect();
        let node = Node { kind: Kind::Concat(slot(axis)), dims, hidden: 0, operands, cell: self.common_cell(&terms) };
        let node = self.add(node);
        self.joined.insert(node, Joined { axes: axes.clone(), along: axis, parts: vec![a, b] });
        Ok(Term { node, axes })
    }
}

/// The fewest leading extents of each list that hold the same cells.
fn matching_run(old: &[Extent], new: &[Extent]) -> Option<(usize, usize)> {
    let (first, other) = (old.first()?, new.first()?);
    if first.size == other.size && first.length().is_none() && other.length().is_none() {
        return Some((1, 1));
    }
    let (mut taken, mut cells) = ((1, 1), (first.length()?, other.length()?));
    while cells.0 != cells.1 {
        if cells.0 < cells.1 {
            (cells.0, taken.0) = (cells.0 * old.get(taken.0)?.length()?, taken.0 + 1);
        } else {
            (cells.1, taken.1) = (cells.1 * new.get(taken.1)?.length()?, taken.1 + 1);
        }
    }
    Some(taken)
}
