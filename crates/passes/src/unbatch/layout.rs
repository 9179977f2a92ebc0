//! The rules of the primitives that move elements without changing them.

use itertools::Itertools;
use tfport_ir::{Dim, Op};

use super::Relation::{self, Offsets, Positions, Rows, Shared, Splits};
use super::relation::Column;
use super::require;
use super::rules::Site;
use super::sizes::Lengths;

impl Site<'_> {
    /// Each example's cells stay together if as many cells come before the batched axis as did, and if each example
    /// has the same fraction of the new axis as of the old one.
    pub fn reshape(&self) -> Option<Relation> {
        let from = self.dims(0)?;
        let to = self.result(0)?;
        let find = |axis: usize, fits: &dyn Fn(&Dim) -> bool| {
            (0..to.len()).find(|&new| Dim::product(&to[..new]) == Dim::product(&from[..axis]) && fits(&to[new]))
        };
        match &self.x[0] {
            _ if self.x.len() > 1 && !self.is_size(1) => None,
            Shared => to.iter().all(|dim| self.sizes.is_fixed(dim) || self.sizes.is_padded(dim)).then_some(Shared),
            Splits { .. } => (to == from).then(|| self.x[0].clone()),
            rows => rows.moved(|axis| match Some(axis) == rows.axis() {
                true => find(axis, &|dim| self.sizes.are_in_proportion(dim, &from[axis])),
                false => find(axis, &|dim| *dim == from[axis]),
            }),
        }
    }

    pub fn repeat(&self) -> Option<Relation> {
        let from = self.dims(0)?;
        let to = self.result(0).filter(|_| self.is_size(1))?;
        let added = to.len() - from.len();
        let is_broadcast = self.node.op == Op::Broadcast;
        if self.x[0] == Shared {
            let Some(axis) = to.iter().position(|dim| self.sizes.is_summed(dim)) else {
                return to.iter().all(|dim| self.sizes.is_fixed(dim) || self.sizes.is_padded(dim)).then_some(Shared);
            };
            let is_repeated = !is_broadcast || axis < added || from[axis - added] == Dim::Known(1);
            return is_repeated.then_some(Rows(axis));
        }
        // Tiling a batched axis puts the copies of an example apart, and repeating a column makes two of it.
        self.x[0].moved(|axis| {
            let new = &to[axis + added];
            (from[axis] == *new || is_broadcast && self.sizes.can_pair(&from[axis], new)).then_some(axis + added)
        })
    }

    pub fn concat(&self, along: usize) -> Option<Relation> {
        if let [Shared, Offsets { into, .. }] = self.x {
            let are_ends = matches!(self.source(self.node.inputs[1]).op, Op::Cumulative { exclusive: false, .. });
            return (are_ends && self.contents(0)? == [Dim::Known(0)]).then(|| Splits { into: into.clone() });
        }
        let axis = self.x.iter().map(Relation::axis).dedup().exactly_one().ok()?.filter(|&axis| axis != along)?;
        self.paired(0..self.x.len())?;
        let special = self.x.iter().positions(|part| *part != Rows(axis)).at_most_one().ok()?;
        let Some(operand) = special else { return Some(Rows(axis)) };
        let Positions { into, column, .. } = &self.x[operand] else { return None };
        let before: usize = (0..operand).map(|earlier| self.dims(earlier)?[along].size()).sum::<Option<_>>()?;
        let index = match column {
            None if self.dims(operand)?[along].known() == Some(1) => 0,
            Some(column) if column.axis == along => column.index,
            _ => return None,
        };
        Some(Positions { axis, into: into.clone(), column: Some(Column { axis: along, index: before + index }) })
    }

    /// What is left of the first operand where only `kept` remain of an axis that is not batched.
    fn keeping(&self, along: usize, kept: impl FnOnce() -> Option<Vec<i64>>) -> Option<Relation> {
        match &self.x[0] {
            other if other.axis()? == along => None,
            Positions { axis, into, column: Some(column) } if column.axis == along => {
                let kept = kept()?;
                let Some(index) = kept.iter().positions(|&i| i == column.index as i64).at_most_one().ok()? else {
                    return Some(Rows(*axis));
                };
                let column = (kept.len() > 1).then_some(Column { axis: along, index });
                Some(Positions { axis: *axis, into: into.clone(), column })
            }
            other => Some(other.clone()),
        }
    }

    pub fn slice(&mut self, axis: usize, step: i64) -> Option<Relation> {
        let size = &self.dims(0)?[axis];
        let length = &self.result(0)?[axis];
        if let Some(lengths) = self.longest_of(2).filter(|_| self.sizes.is_fixed(size)) {
            self.sizes.mark_longest(length, &lengths);
            if matches!(lengths, Lengths::Given(_)) {
                self.sizes.cut_rows.push((lengths, size.clone()));
            }
            return matches!(self.x, [Shared | Rows(_), Shared, _]).then(|| self.x[0].clone());
        }
        require(self.shared([1, 2]))?;
        if let Splits { into } = &self.x[0] {
            if step > 1 && (self.int(1)?, self.int(2)?) == (0, i64::MAX) {
                let rows = [size, length].map(|splits| splits - &Dim::Known(1));
                return self.same(&rows[0], &(&rows[1] * &Dim::Known(step))).map(|()| self.x[0].clone());
            }
            let is_one_end = matches!((self.int(1)?, self.int(2)?, step), (0, -1, 1) | (1, i64::MAX, 1));
            return is_one_end.then(|| Offsets { axis: 0, into: into.clone() });
        }
        self.keeping(axis, || {
            let start = self.int(1)?;
            let start = if start < 0 { (start + size.known()?).max(0) } else { start.min(size.known()? - 1) };
            Some((0..length.known()?).map(|index| start + index * step).collect())
        })
    }

    pub fn gather(&self, along: usize, batch_dims: usize) -> Option<Relation> {
        let added = self.dims(1)?.len() - batch_dims;
        let size = &self.dims(0)?[along];
        let shifted = |axis: usize| if axis > along { axis + added - 1 } else { axis };
        match (&self.x[0], &self.x[1]) {
            (Rows(a), Rows(b)) if a == b && *a < batch_dims => self.paired(0..2).map(|()| Rows(*a)),
            _ if batch_dims > 0 => None,
            (Shared, Rows(axis)) => Some(Rows(along + axis)),
            (Splits { into }, Splits { into: rows }) => {
                self.same(rows, &(size - &Dim::Known(1))).map(|()| Splits { into: into.clone() })
            }
            (Splits { into }, Positions { axis, into: rows, column: None }) => {
                self.same(rows, &(size - &Dim::Known(1))).map(|()| Offsets { axis: *axis, into: into.clone() })
            }
            (_, Shared) => {
                let kept = self.keeping(along, || self.graph.ty(self.node.inputs[1]).known_contents())?;
                kept.moved(|axis| (axis != along || added == 1).then(|| shifted(axis)))
            }
            (rows, Positions { axis, into, column: None }) if rows.axis() == Some(along) => {
                self.same(into, size)?;
                rows.moved(|own| Some(if own == along { along + axis } else { shifted(own) }))
            }
            _ => None,
        }
    }

    pub fn gather_nd(&self) -> Option<Relation> {
        let (width, outer) = self.dims(1)?.split_last()?;
        let axis = self.x[1].axis().filter(|&axis| axis < outer.len())?;
        match (&self.x[0], &self.x[1]) {
            (Shared, Rows(_)) => Some(Rows(axis)),
            (source @ (Rows(_) | Positions { .. }), Positions { into, column, .. }) => {
                let rows = source.axis()?;
                let only_column = (width.known() == Some(1)).then_some(Column { axis: outer.len(), index: 0 });
                require(column.or(only_column)? == Column { axis: outer.len(), index: rows })?;
                self.same(into, self.length(0)?)?;
                let width = width.size()?;
                source.moved(|own| if own == rows { Some(axis) } else { Some(own.checked_sub(width)? + outer.len()) })
            }
            _ => None,
        }
    }
}
