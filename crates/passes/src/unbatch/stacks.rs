//! Several copies of the batch, one after the other on its own axis, as attention heads and shared towers often are.
//!
//! Between the node that stacks them and the one that takes them apart, the copies behave like a longer batch.

use itertools::Itertools;
use tfport_ir::facts::Axes;
use tfport_ir::{Dim, Op, Value};

use super::Relation::{self, Rows, Shared, Stacked};
use super::require;
use super::rules::Site;

/// A tensor's batched axis, and how many times the batch is on it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stack {
    axis: usize,
    count: usize,
}

impl Stack {
    fn of(relation: &Relation) -> Option<Self> {
        match *relation {
            Rows(axis) => Some(Self { axis, count: 1 }),
            Stacked { axis, count } => Some(Self { axis, count }),
            _ => None,
        }
    }

    fn relation(self) -> Relation {
        if self.count == 1 { Rows(self.axis) } else { Stacked { axis: self.axis, count: self.count } }
    }
}

impl Site<'_> {
    /// The rules of the nodes that stack copies or take them apart.
    #[expect(clippy::wildcard_enum_match_arm, reason = "any other primitive is taken to mix the copies")]
    pub fn restack(&self) -> Option<Relation> {
        let first = Stack::of(self.x.first()?)?;
        let stack = match self.node.op {
            Op::Concat(axis) if axis == first.axis => self.concatenated(axis)?,
            Op::Tile => self.tiled(first)?,
            Op::Slice { axis, step: 1 } if axis == first.axis => self.sliced(first)?,
            Op::Reshape => self.reshaped(first)?,
            _ => return None,
        };
        Some(stack.relation())
    }

    /// The length of one copy, if every example has as much of it.
    fn copy_length(&self, length: &Dim, count: usize) -> Option<Dim> {
        let copy = length.floor_div(&count.into());
        (&copy * &count.into() == *length && self.sizes.is_even(&copy)).then_some(copy)
    }

    fn concatenated(&self, axis: usize) -> Option<Stack> {
        let parts: Vec<_> =
            self.x.iter().map(|part| Stack::of(part).filter(|s| s.axis == axis)).collect::<Option<_>>()?;
        let copy = |operand: usize| self.copy_length(&self.dims(operand)?[axis], parts[operand].count);
        let copies: Vec<_> = (0..parts.len()).map(copy).collect::<Option<_>>()?;
        require(copies.iter().all_equal())?;
        Some(Stack { axis, count: parts.iter().map(|part| part.count).sum() })
    }

    fn tiled(&self, from: Stack) -> Option<Stack> {
        require(self.is_size(1))?;
        let repeats = self.contents(1)?.get(from.axis)?.size().filter(|&repeats| repeats > 0)?;
        self.copy_length(&self.dims(0)?[from.axis], from.count)?;
        Some(Stack { count: from.count.checked_mul(repeats)?, ..from })
    }

    fn sliced(&self, from: Stack) -> Option<Stack> {
        require(self.is_size(1) && self.is_size(2))?;
        let copy = self.copy_length(&self.dims(0)?[from.axis], from.count)?;
        let copies_before = |operand: usize| {
            let bound = self.contents(operand)?.first()?;
            let is_bound = |copies: &usize| &copy * &(*copies).into() == *bound;
            if bound.known() == Some(i64::MAX) { Some(from.count) } else { (0..=from.count).find(is_bound) }
        };
        let count = copies_before(2)?.checked_sub(copies_before(1)?).filter(|&count| count > 0)?;
        Some(Stack { count, ..from })
    }

    /// In row-major order, the cells before the batched axis are as many more copies.
    fn reshaped(&self, from: Stack) -> Option<Stack> {
        require(self.is_size(1))?;
        let old = self.dims(0)?;
        let new = self.result(0)?;
        self.copy_length(&old[from.axis], from.count)?;
        let copies = Dim::product(&old[..from.axis]).size()?.checked_mul(from.count)?;
        let axis = new.iter().position(|dim| self.sizes.is_summed(dim))?;
        let outer = Dim::product(&new[..axis]).size().filter(|&outer| outer > 0 && copies.is_multiple_of(outer))?;
        let count = Some(copies / outer).filter(|&count| count > 0)?;
        self.copy_length(&new[axis], count).map(|_| Stack { axis, count })
    }

    /// Any other node with a stacked operand is one on a longer batch, if its other operands are stacked alike.
    pub fn on_longer_batch(&mut self) -> Option<Vec<Relation>> {
        let counts = self.x.iter().filter_map(Stack::of).map(|stack| stack.count);
        let count = counts.filter(|&count| count > 1).all_equal_value().ok()?;
        let as_rows = |(operand, relation): (usize, &Relation)| match *relation {
            Stacked { axis, .. } => Some(Rows(axis)),
            Rows(_) if self.is_same_in_each_row(self.node.inputs[operand]) => Some(relation.clone()),
            Shared | Relation::Sizes => Some(relation.clone()),
            _ => None,
        };
        let x: Vec<_> = self.x.iter().enumerate().map(as_rows).collect::<Option<_>>()?;
        require(self.node.op.bodies().is_empty())?;
        let results = self.with_operands(&x).rule()?;
        let restacked = |(port, relation): (usize, Relation)| {
            let Rows(axis) = relation else { return None };
            self.copy_length(self.result(port)?.get(axis)?, count).map(|_| Stacked { axis, count })
        };
        results.into_iter().enumerate().map(restacked).collect()
    }

    /// Whether `value` is filled with one number, so that it fits any order of the rows.
    fn is_same_in_each_row(&self, value: Value) -> bool {
        let node = self.source(value);
        let is_scalar = |input: Value| *self.relation(input) == Shared && self.graph.ty(input).count() == Some(1);
        if node.op == Op::Broadcast {
            return is_scalar(node.inputs[0]);
        }
        let mut tensors = node.inputs.iter().filter(|&&input| !is_scalar(input));
        let is_pointwise = node.op.facts().axes == Axes::Elementwise;
        is_pointwise && tensors.next().is_some_and(|&only| tensors.next().is_none() && self.is_same_in_each_row(only))
    }
}
