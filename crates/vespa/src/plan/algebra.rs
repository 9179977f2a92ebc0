//! Arithmetic and reductions on terms, with NumPy's broadcasting.

use itertools::Itertools;
use tfport_ir::{Result, bail};
use tfport_ordered_type::CellType;

use super::term::align;
use super::{Aggregator, Axis, Extent, Formula, Id, Kind, Node, Plan, Size, Term};
use crate::constant::Data;

impl Plan {
    /// `formula` of each operand's cell. At most two operands are tensors, or else all are scalars.
    fn cellwise(&mut self, operands: &[&Term], formula: impl FnOnce(&[Formula]) -> Formula) -> Result<Term> {
        let (terms, extents) = align(operands)?;
        let mut variables: Vec<Term> = Vec::new();
        let cells = terms.into_iter().map(|term| match self.as_number(&term) {
            Some(number) => number.into(),
            None => Formula::Cell(variables.iter().position(|known| *known == term).unwrap_or_else(|| {
                variables.push(term);
                variables.len() - 1
            })),
        });
        let formula = formula(&cells.collect_vec()).simplified().without_zero_factors();
        let same = match (&formula, &variables[..]) {
            (Formula::Number(number), []) => Some(self.number(number.0).at(0, extents.len())),
            (Formula::Cell(_), [only]) => Some(only.clone()),
            _ => None,
        };
        if let Some(same) = same {
            return Ok(extents.iter().enumerate().fold(same, |same, (axis, &extent)| same.with_extent(axis, extent)));
        }
        self.joining(Kind::Cellwise(formula), &variables, &extents, &[])
    }

    /// Java's evaluator loses cells when it joins a dense tensor with a larger one that has mapped dimensions, if they
    /// share only some of the dense one's. So that gets a mapped dimension too, of one label, which is summed away.
    fn joining(&mut self, kind: Kind, terms: &[Term], extents: &[Extent], hidden: &[usize]) -> Result<Term> {
        let is_at_risk = |dense: &Term, other: &Term| {
            let shared = dense.axes.iter().zip(&other.axes).filter(|(own, _)| own.dim.is_some());
            dense.is_dense() && !other.is_dense() && !shared.map(|(_, other)| other.dim.is_some()).all_equal()
        };
        let Some((dense, _)) =
            (0..terms.len()).cartesian_product(terms).find(|&(at, other)| is_at_risk(&terms[at], other))
        else {
            return Ok(self.operation(kind, terms, extents, hidden));
        };
        let (rank, label) = (extents.len(), self.constant(Data::one_label(), &[Extent::LABELS]));
        let mut terms = terms.iter().map(|term| term.at(0, rank + 1)).collect_vec();
        terms[dense] = self.binary(&terms[dense], "*", &label)?;
        let extents = [extents, &[Extent::LABELS]].concat();
        let result = if kind == Kind::Dot {
            self.operation(kind, &terms, &extents, &[hidden, &[rank]].concat())
        } else {
            let cells = self.operation(kind, &terms, &extents, hidden);
            self.aggregate(Aggregator::Sum, &cells, &[rank])
        };
        Ok(result.with_axes(0..rank))
    }

    pub fn map(&mut self, x: &Term, formula: impl FnOnce(&Formula) -> Formula) -> Term {
        self.cellwise(&[x], |cells| formula(&cells[0])).expect("one operand lines up with itself")
    }

    pub fn join(&mut self, a: &Term, b: &Term, formula: impl FnOnce(&Formula, &Formula) -> Formula) -> Result<Term> {
        self.cellwise(&[a, b], |cells| formula(&cells[0], &cells[1]))
    }

    pub fn binary(&mut self, a: &Term, operator: &'static str, b: &Term) -> Result<Term> {
        self.join(a, b, |a, b| a.with(operator, b))
    }

    /// The cells that are not chosen never reach the result, even if they are NaN.
    pub fn select(&mut self, condition: &Term, a: &Term, b: &Term) -> Result<Term> {
        let all = [condition, a, b];
        if all.iter().all(|term| term.is_scalar()) || all.iter().any(|term| self.as_number(term).is_some()) {
            return self.cellwise(&all, |cells| cells[0].choose(&cells[1], &cells[2]));
        }
        let chosen = self.join(condition, a, |condition, a| condition.choose(a, 0.0))?;
        let others = self.join(condition, b, |condition, b| condition.choose(0.0, b))?;
        self.binary(&chosen, "+", &others)
    }

    pub fn with_cell(&mut self, x: &Term, cell: CellType) -> Term {
        let node = self.node(x.node);
        if node.dims.is_empty() || node.cell == cell {
            return x.clone();
        }
        let operands = vec![super::Operand { node: x.node, slots: (0..node.dims.len()).collect() }];
        let cast = Node { kind: Kind::CellCast, dims: node.dims.clone(), hidden: 0, operands, cell };
        Term { node: self.add(cast), axes: x.axes.clone() }
    }

    /// `x` rounded to float32. A scalar is always a double, so it passes through a tensor of one cell.
    pub fn rounded(&mut self, x: &Term) -> Term {
        if !x.is_dense() {
            // Java keeps doubles in a mapped tensor whatever its type, so arithmetic drops the digits too, by Veltkamp's split.
            let cast = self.with_cell(x, CellType::Float);
            return self.map(&cast, |x| {
                let scaled = x * f64::from((1 << 29) + 1);
                x.call("fabs").with("<", f64::from(f32::MAX)).choose(&scaled - (&scaled - x), x)
            });
        }
        if !x.is_scalar() {
            return self.with_cell(x, CellType::Float);
        }
        let operands = vec![x.operand(|_| 0)];
        let kind = Kind::Lambda(Formula::Peek(0, Vec::new()));
        let node = self.add(Node { kind, dims: vec![Size::Fixed(1)], hidden: 0, operands, cell: CellType::Float });
        let operands = vec![super::Operand { node, slots: vec![0] }];
        let sum =
            Node { kind: Kind::Reduce(Aggregator::Sum), dims: Vec::new(), hidden: 1, operands, cell: CellType::Double };
        Term { node: self.add(sum), axes: x.axes.clone() }
    }

    /// A vector that has a cell, of 1, at every position of `extent`.
    pub fn ones(&mut self, extent: Extent) -> Result<Term> {
        match (extent.size, extent.members) {
            (Size::Fixed(_), _) => Ok(self.generate(&[extent], CellType::Float, |_| 1.0.into())),
            (Size::Mapped, Some([ones, _])) => Ok(Term::along(ones, extent)),
            (Size::Mapped, None) => bail!("Vespa cannot list the labels of this axis"),
        }
    }

    /// `x` with a real dimension for each of these axes that is longer than 1.
    pub fn solid(&mut self, x: &Term, axes: impl IntoIterator<Item = usize>) -> Result<Term> {
        let mut x = x.clone();
        for axis in axes {
            let extent = x.axes[axis].extent;
            if x.axes[axis].dim.is_none() && extent.size != Size::Fixed(1) {
                let ones = self.ones(extent)?.at(axis, x.rank());
                // Floats would round a scalar, which is a double.
                let ones = if x.is_scalar() && self.as_number(&x) != Some(0.0) {
                    self.with_cell(&ones, CellType::Double)
                } else {
                    ones
                };
                x = self.join(&x, &ones, |x, one| x * one)?;
            }
        }
        Ok(x)
    }

    /// `x` with zeros at the positions of mapped axes where a lookup has left no cell.
    pub fn complete(&mut self, x: &Term) -> Result<Term> {
        if x.is_dense() {
            return Ok(x.clone());
        }
        let zero = Term { node: self.number(0.0).node, axes: x.extents().into_iter().map(Into::into).collect() };
        let zeros = self.solid(&zero, (0..x.rank()).filter(|&axis| x.axes[axis].dim.is_some()))?;
        Ok(self.merge(x, &zeros))
    }

    /// The cells of `first`, and those of `second` where it has none.
    pub fn merge(&mut self, first: &Term, second: &Term) -> Term {
        self.operation(Kind::Merge, &[first.clone(), second.clone()], &first.extents(), &[])
    }

    /// The sum of all the cells that `x` has, as a scalar.
    pub fn total(&mut self, x: &Term) -> Term {
        self.aggregate(Aggregator::Sum, x, &(0..x.rank()).collect_vec()).with_axes([])
    }

    /// Records the sum of a mask, or of the ones along a mapped axis.
    pub fn know_count(&mut self, ones: Id, count: &Term) {
        self.counts.insert(ones, count.node);
    }

    /// The number of positions that count, as a scalar.
    pub fn count(&mut self, extent: Extent) -> Result<Term> {
        if let Some(length) = extent.length() {
            return Ok(self.number(length as f64));
        }
        let ones = match extent.mask {
            Some(mask) => Term::along(mask, extent),
            None => self.ones(extent)?,
        };
        Ok(self
            .counts
            .get(&ones.node)
            .copied()
            .map_or_else(|| self.total(&ones), |node| Term { node, axes: Vec::new() }))
    }

    /// The number of positions at which `x` has cells on a mapped axis, whether or not a mask rules them out.
    pub fn cells_along(&mut self, x: &Term, axis: usize) -> Term {
        let others = (0..x.rank()).filter(|&other| other != axis).collect_vec();
        let cells = self.aggregate(Aggregator::Sum, x, &others);
        let ones = self.map(&cells, |_| 1.0.into());
        self.aggregate(Aggregator::Sum, &ones, &[axis]).with_axes([])
    }

    fn aggregate(&mut self, aggregator: Aggregator, x: &Term, axes: &[usize]) -> Term {
        if axes.iter().all(|&axis| x.axes[axis].dim.is_none()) {
            return axes.iter().fold(x.clone(), |x, &axis| x.with_extent(axis, Extent::UNIT));
        }
        self.operation(Kind::Reduce(aggregator), std::slice::from_ref(x), &x.extents(), axes)
    }

    /// What was reduced over an empty list has no cells, not even at the positions of its other lists.
    fn completed(&mut self, reduced: Term, over: &[Extent]) -> Result<Term> {
        let is_listed =
            |axis: &Axis| axis.dim.is_none() || axis.extent.size != Size::Mapped || axis.extent.members.is_some();
        let may_lack_cells = over.iter().any(|extent| extent.members.is_some()) && reduced.axes.iter().all(is_listed);
        if may_lack_cells { self.complete(&reduced) } else { Ok(reduced) }
    }

    /// `x` with `filler` wherever a mask on one of these axes rules the position out.
    fn masked(&mut self, x: &Term, axes: &[usize], filler: f64) -> Result<Term> {
        let mut x = x.clone();
        for &axis in axes {
            if let extent @ Extent { mask: Some(mask), .. } = x.axes[axis].extent {
                x = self.join(&Term::along(mask, extent).at(axis, x.rank()), &x, |mask, x| mask.choose(x, filler))?;
            }
        }
        self.solid(&x, axes.iter().copied())
    }

    /// Reduces these axes to length 1. A minimum or maximum of nothing is `extreme`, or its negative.
    pub fn reduce(&mut self, aggregator: Aggregator, x: &Term, axes: &[usize], extreme: f64) -> Result<Term> {
        if aggregator == Aggregator::Sum && self.as_number(x).is_some_and(f64::is_finite) {
            let mut sum = axes.iter().fold(x.clone(), |x, &axis| x.with_extent(axis, Extent::UNIT));
            for &axis in axes {
                let count = self.count(x.axes[axis].extent)?;
                sum = self.binary(&count, "*", &sum)?;
            }
            return Ok(sum);
        }
        let identity = match aggregator {
            Aggregator::Sum | Aggregator::Average => 0.0,
            Aggregator::Product => 1.0,
            Aggregator::Min => extreme,
            Aggregator::Max => -extreme,
        };
        let (extents, cells) =
            (axes.iter().map(|&axis| x.axes[axis].extent).collect_vec(), self.masked(x, axes, identity)?);
        if aggregator == Aggregator::Sum || extents.iter().all(|extent| extent.length().is_some()) {
            let reduced = self.aggregate(aggregator, &cells, axes);
            return self.completed(reduced, &extents);
        }
        let counts: Vec<_> = extents.iter().map(|&extent| self.count(extent)).try_collect()?;
        let count = counts[1..].iter().try_fold(counts[0].clone(), |count, more| self.binary(&count, "*", more))?;
        if aggregator == Aggregator::Average {
            let sum = self.aggregate(Aggregator::Sum, &cells, axes);
            let sum = self.completed(sum, &extents)?;
            return self.binary(&sum, "/", &count);
        }
        // Every aggregator of Vespa's makes 0 of nothing.
        let reduced = self.aggregate(aggregator, &cells, axes);
        let reduced = self.completed(reduced, &extents)?;
        self.join(&count, &reduced, |count, reduced| count.with(">", 0.0).choose(reduced, identity))
    }

    /// As [`Plan::reduce`], for floats. Vespa's minimum and maximum pass over NaN, so a sum brings that back.
    pub fn reduce_floats(&mut self, aggregator: Aggregator, x: &Term, axes: &[usize], extreme: f64) -> Result<Term> {
        let reduced = self.reduce(aggregator, x, axes, extreme)?;
        if !matches!(aggregator, Aggregator::Min | Aggregator::Max) {
            return Ok(reduced);
        }
        let missing = self.map(x, |x| x.call("isNan").choose(x, 0.0));
        let missing = self.sum(&missing, axes)?;
        self.binary(&reduced, "+", &missing)
    }

    pub fn sum(&mut self, x: &Term, axes: &[usize]) -> Result<Term> {
        self.reduce(Aggregator::Sum, x, axes, 0.0)
    }

    /// The sum of `a * b` over these axes of the aligned operands, in the form that Vespa has kernels for.
    pub fn dot(&mut self, a: &Term, b: &Term, axes: &[usize]) -> Result<Term> {
        let (terms, extents) = align(&[a, b])?;
        let is_plain = |&axis: &usize| extents[axis].mask.is_none() && terms.iter().any(|t| t.axes[axis].dim.is_some());
        let longer = axes.iter().copied().filter(|&axis| extents[axis] != Extent::UNIT).collect_vec();
        if longer.is_empty() || !longer.iter().all(is_plain) || terms.iter().any(Term::is_scalar) {
            let product = self.binary(a, "*", b)?;
            return self.sum(&product, axes);
        }
        let sums = self.joining(Kind::Dot, &terms, &extents, axes)?;
        self.completed(sums, &axes.iter().map(|&axis| extents[axis]).collect_vec())
    }

    /// Running sums or products. Each position reduces those before it, so the cost is quadratic.
    pub fn cumulative(&mut self, aggregator: Aggregator, x: &Term, axis: usize, order: &'static str) -> Result<Term> {
        let (rank, index) = (x.rank(), self.grid_index(x.axes[axis].extent)?);
        let before = self.binary(&index.at(rank, rank + 1), order, &index.at(axis, rank + 1))?;
        let cells = x.placed((0..rank).map(|own| if own == axis { rank } else { own }), rank + 1);
        let identity = f64::from(aggregator == Aggregator::Product);
        let cells = self.join(&before, &cells, |before, cell| before.choose(cell, identity))?;
        Ok(self.reduce(aggregator, &cells, &[rank], 0.0)?.with_axes(0..rank))
    }

    /// The rank of each cell, largest first. Equal cells come in any order: C++ does not keep theirs.
    pub fn cell_order(&mut self, x: &Term) -> Term {
        self.operation(Kind::CellOrder, std::slice::from_ref(x), &x.extents(), &[])
    }
}
