//! Where TensorFlow fails a run, a profile gives NaN.
//!
//! A NaN in the place of the bad element could be lost in a comparison, or be filled in by the model itself. So each
//! check counts its faults apart from the values, and an output is replaced unless all that it depends on count none.

use itertools::Itertools;
use tfport_ir::facts::ranges::Range;
use tfport_ir::op::Binary;
use tfport_ir::{Dim, Node, NodeId, Op, Origin, Result, Symbol, Value};

use super::value::{Allowed, Lookup};
use super::{Lowering, Val};
use crate::plan::{Extent, Formula, Id, Size, Term};

/// A scalar that is 0 unless TensorFlow would reject the example.
pub(super) struct Fault {
    pub count: Term,
    pub scope: Scope,
    /// The scalar and the range that it must lie in, if that is the check.
    pub bounds: Option<(Id, Range)>,
}

impl Fault {
    /// Whether `other` is a fault wherever this is, and in more places.
    fn is_covered_by(&self, other: &Self) -> bool {
        let (Some((x, wide)), Some((same, narrow))) = (self.bounds, other.bounds) else { return false };
        x == same && wide != narrow && wide.contains(narrow.low) && wide.contains(narrow.high)
    }
}

/// Which outputs a fault spoils.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    /// Those that depend on this node of the graph.
    Node(NodeId),
    /// Those that read this feature anyway. The check alone must not make the caller send it.
    Feature(Id),
}

fn is_outside(x: &Formula, range: Range) -> Formula {
    // NaN fails both comparisons.
    x.with(">=", range.low as f64).choose(x.with("<=", range.high as f64).choose(0.0, 1.0), 1.0)
}

impl Lowering<'_> {
    /// Records a fault wherever `is_bad` is 1, at the positions that count.
    fn record(&mut self, is_bad: &Term, scope: Scope) -> Result<()> {
        let varying = is_bad.with_axes(is_bad.axes.iter().positions(|a| a.dim.is_some() || a.extent.mask.is_some()));
        let count = self.plan.sum(&varying, &(0..varying.rank()).collect_vec())?.with_axes([]);
        self.faults.push(Fault { count, scope, bounds: None });
        Ok(())
    }

    fn record_outside(&mut self, x: &Term, range: Range, scope: Scope) -> Result<()> {
        let is_bad = self.plan.map(x, |x| is_outside(x, range));
        if x.axes.iter().any(|axis| axis.extent != Extent::UNIT) {
            return self.record(&is_bad, scope);
        }
        self.faults.push(Fault { count: is_bad.with_axes([]), scope, bounds: Some((x.node, range)) });
        Ok(())
    }

    pub(super) fn fail_where(&mut self, is_bad: &Term) -> Result<()> {
        self.record(is_bad, Scope::Node(self.current))
    }

    pub(super) fn require_within(&mut self, x: &Term, range: Range) -> Result<()> {
        if self.plan.as_number(x).is_some_and(|number| range.contains(number as i128)) {
            return Ok(());
        }
        self.record_outside(x, range, Scope::Node(self.current))
    }

    /// An integer field that is unset reads as NaN, which no range holds.
    pub(super) fn require_feature_within(&mut self, numbers: &Term, range: Range) -> Result<()> {
        self.record_outside(numbers, range, Scope::Feature(numbers.node))
    }

    /// An array field may have any length, where the model takes one.
    pub(super) fn require_size(&mut self, list: &Term, size: usize) -> Result<()> {
        let total = self.plan.total(list);
        let is_bad = self.plan.map(&total, |total| total.with("==", size as f64).choose(0.0, 1.0));
        self.record(&is_bad, Scope::Feature(list.node))
    }

    /// A dense field that is unset reads as zeros. Where a stored vector is all zeros too, the first is negative.
    pub(super) fn require_stored(&mut self, vector: &Term) -> Result<()> {
        // The check is no part of the layer whose result is stored, and does not take its name.
        self.plan.origin = Origin::new("unset", self.plan.origin.op.clone());
        let axes = (0..vector.rank()).collect_vec();
        let stored = self.plan.node(vector.node).operands.first().map_or(vector.node, |narrow| narrow.node);
        let squares = self.plan.dot(vector, vector, &axes)?.with_axes([]);
        let origin = vec![self.plan.number(0.0); vector.rank()];
        let first = self.plan.pick(vector, &origin)?;
        let inverse = self.plan.map(&first, |first| first.with("pow", -1.0));
        let is_unset = self.plan.join(&squares, &inverse, |squares, inverse| {
            squares.with("==", 0.0).choose(inverse.with(">", f64::MAX), 0.0)
        })?;
        self.record(&is_unset, Scope::Feature(stored))
    }

    /// Requires that `indices`, whose numbers lie in `range`, are positions on an axis.
    pub(super) fn require_positions(&mut self, indices: &Val, range: Range, axis: Extent) -> Result<()> {
        let is_own = matches!(indices, Val::Positions { of, .. } if (of.size, of.mask) == (axis.size, axis.mask));
        if is_own || axis.length().is_some_and(|length| range.indexes(length)) {
            return Ok(());
        }
        let indices = self.number(indices)?;
        if let Some(length) = axis.length() {
            return self.require_within(&indices, Range::new(0, length as i128 - 1));
        }
        let count = self.plan.count(axis)?;
        let is_bad = self.plan.join(&indices, &count, |index, count| {
            index.with(">=", 0.0).choose(index.with("<", count).choose(0.0, 1.0), 1.0)
        })?;
        self.fail_where(&is_bad)
    }

    /// Requires that an axis has at least this many positions.
    pub(super) fn require_length(&mut self, axis: Extent, least: usize) -> Result<()> {
        let count = self.plan.count(axis)?;
        self.require_within(&count, Range::new(least as i128, i32::MAX.into()))
    }

    /// The failures of elementwise primitives.
    pub(super) fn require_operands(&mut self, node: &Node, x: &[Term]) -> Result<()> {
        if let Op::Binary(binary) = node.op
            && node.types[0].dtype.is_integer()
        {
            let right = self.integers.range(node.inputs[1]);
            let divides = matches!(binary, Binary::Div | Binary::FloorDiv | Binary::FloorMod | Binary::TruncMod);
            if divides && right.contains(0) {
                let is_zero = self.plan.map(&x[1], |divisor| divisor.with("==", 0.0));
                self.fail_where(&is_zero)?;
            } else if binary == Binary::Pow && right.low < 0 {
                self.require_within(&x[1], Range::new(0, right.high))?;
            }
        }
        self.require_equal_lengths(node, x)
    }

    /// Vespa joins two lists at the positions that both have, whatever their lengths are.
    fn require_equal_lengths(&mut self, node: &Node, x: &[Term]) -> Result<()> {
        let stretches = |dim: &Dim| matches!(dim.symbol(), Some(Symbol::Broadcast(..)));
        for from_end in node.types[0].dims()?.iter().rev().positions(stretches) {
            let lists = x.iter().filter_map(|term| Some((term, term.rank().checked_sub(from_end + 1)?)));
            let lists = lists.filter(|(term, axis)| term.axes[*axis].dim.is_some());
            let lists = lists.filter(|(term, axis)| term.axes[*axis].extent.size == Size::Mapped);
            let lists = lists.unique_by(|(term, axis)| term.axes[*axis].extent.members).collect_vec();
            let lengths: Vec<_> = lists.into_iter().map(|(term, axis)| self.plan.cells_along(term, axis)).collect();
            for (a, b) in lengths.iter().tuple_windows() {
                self.notes.insert("Lists that are combined must be equally long, or the result is NaN.");
                let differ = self.plan.join(a, b, |a, b| a.with("==", b).choose(0.0, 1.0))?;
                self.fail_where(&differ)?;
            }
        }
        Ok(())
    }

    /// Requires that the labels in a `bag` of a lookup's keys are allowed. Each takes one more probe of a hash table.
    pub(super) fn require_allowed(&mut self, lookup: &Lookup, bag: &Term) -> Result<()> {
        for allowed in &lookup.allowed {
            let listed = self.count_among(bag, allowed.labels())?;
            if matches!(allowed, Allowed::AllBut(_)) {
                self.fail_where(&listed)?;
                continue;
            }
            // A key that is unset has no label at all, so keys are counted by their positions where those are fixed.
            let fixed: Option<usize> = lookup.positions().iter().map(Extent::length).product();
            let total = match fixed {
                Some(count) => self.plan.number(count as f64),
                None => self.plan.total(bag),
            };
            let is_bad = self.plan.join(&listed, &total, |listed, total| listed.with("==", total).choose(0.0, 1.0))?;
            self.fail_where(&is_bad)?;
        }
        Ok(())
    }

    /// The sum of the faults that spoil these values, which `terms` compute; `None` if there can be none.
    pub(super) fn faults_of(&mut self, values: &[Value], terms: &[Term]) -> Result<Option<Term>> {
        let needed = self.elements_needed_by(values);
        let of_nodes = |fault: &&Fault| matches!(fault.scope, Scope::Node(id) if needed[id.index()]);
        let mut faults = self.faults.iter().filter(of_nodes).collect_vec();
        let read = terms.iter().chain(faults.iter().map(|fault| &fault.count));
        let read = self.plan.needed_by(read.map(|term| term.node));
        let of_features = |fault: &&Fault| matches!(fault.scope, Scope::Feature(id) if read[id.0]);
        let of_inputs = self.faults.iter().filter(of_features);
        let of_inputs = of_inputs.filter(|own| !faults.iter().any(|other| own.is_covered_by(other))).collect_vec();
        faults.extend(of_inputs);
        let counts = faults.into_iter().map(|fault| fault.count.clone()).unique_by(|count| count.node);
        let counts = counts.filter(|count| self.plan.as_number(count) != Some(0.0)).collect_vec();
        counts.into_iter().map(Ok).tree_reduce(|a: Result<Term>, b| self.plan.binary(&a?, "+", &b?)).transpose()
    }

    /// Per node, whether `values` need its elements. One that gives only its shape may reach across the examples of
    /// a batch, so that what fails for one example is no failure of TensorFlow's.
    fn elements_needed_by(&self, values: &[Value]) -> Vec<bool> {
        let mut needed = vec![false; self.graph.len()];
        values.iter().for_each(|value| needed[value.node.index()] = true);
        for (id, node) in self.graph.nodes().rev() {
            if needed[id.index()] && node.op != Op::Shape {
                node.inputs.iter().for_each(|input| needed[input.node.index()] = true);
            }
        }
        needed
    }

    /// `x`, or NaN in each of its cells unless `faults` is 0.
    pub(super) fn spoiled(&mut self, x: &Term, faults: &Term) -> Result<Term> {
        self.plan.join(x, faults, |x, faults| faults.with("==", 0.0).choose(x, f64::NAN))
    }
}
