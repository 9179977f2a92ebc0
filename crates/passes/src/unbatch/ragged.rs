//! Ragged rows that are counted out, cut short or joined end to end, as tokens are on their way to an encoder.

use tfport_ir::matcher::Matcher;
use tfport_ir::op::Binary;
use tfport_ir::{Dim, Graph, Op, Value};

use super::Relation::{self, Offsets, Rows, Splits};
use super::require;
use super::rules::Site;
use super::sizes::Division;

/// The bounds of the slices that give the starts of rows, and their ends.
const STARTS: [i64; 2] = [0, -1];
const ENDS: [i64; 2] = [1, i64::MAX];

impl Site<'_> {
    pub fn ragged_range(&mut self) -> Option<Vec<Relation>> {
        if self.x != [Rows(0), Rows(0), Rows(0)] {
            return self.parts_of_rows();
        }
        self.paired(0..3)?;
        let count = self.result(1)?.first()?;
        let lengths = counted_lengths(self.graph, &self.node.inputs);
        if let Some(entries) = lengths.and_then(|lengths| self.entries_with_lengths(lengths)) {
            self.sizes.equate(count, &entries);
        }
        self.sizes.introduce(count, Division::Computed);
        Some(vec![Splits { into: count.clone() }, Rows(0)])
    }

    /// Runs of positions, each within its own row, as a slice of a ragged tensor takes them.
    fn parts_of_rows(&mut self) -> Option<Vec<Relation>> {
        let [Offsets { into, .. }, Offsets { .. }, _] = self.x else { return None };
        sliced_splits(self.graph, &self.node.inputs)?;
        let count = self.new_entries(1, Division::Computed)?;
        Some(vec![Splits { into: count.clone() }, Relation::pointing(into)])
    }

    /// A concatenation of ragged tensors within each row. TensorFlow puts the whole tensors end to end, and then
    /// gathers the first row of each, the second of each, and so on.
    pub fn rows_in_turn(&mut self) -> Option<Vec<Relation>> {
        let graph = self.graph;
        require(self.node.op == Op::RaggedGather { ragged_rank: 1 })?;
        let [all_splits, all_values] = [0, 1].map(|operand| self.source(self.node.inputs[operand]));
        require(all_splits.op == Op::Concat(0) && all_values.op == Op::Concat(0))?;
        require(all_splits.inputs.len() == all_values.inputs.len())?;
        let splits = unshifted(graph, &all_splits.inputs)?;
        let rows = graph.first_size(splits[0]).ok()? - &Dim::Known(1);
        for (&splits, &values) in splits.iter().zip(&all_values.inputs) {
            let (Splits { into }, Rows(0)) = (self.relation(splits), self.relation(values)) else { return None };
            self.same(into, graph.first_size(values).ok()?)?;
            self.same(&rows, &(graph.first_size(splits).ok()? - &Dim::Known(1)))?;
        }
        let order = self.node.inputs[2];
        let [matrix] = graph.operands(graph.unshaped(order), &Op::Transpose(vec![1, 0])).ok()?;
        let [parts, width] = graph.shape_of(matrix).ok()? else { return None };
        require(parts.size() == Some(splits.len()) && graph.is_iota(graph.unshaped(matrix)))?;
        require(graph.ty(order).rank() == Some(1))?;
        self.same(width, &rows)?;
        let count = self.new_entries(1, Division::Computed)?;
        Some(vec![Splits { into: count.clone() }, Rows(0)])
    }
}

fn filler_of(graph: &Graph, x: Value) -> Option<i64> {
    match graph.operands(x, &Op::Broadcast) {
        Ok([filler, _]) => graph.int_of(filler),
        Err(_) => graph.ints_of(x).filter(|all| all.len() == 1)?.pop(),
    }
}

/// The lengths, if a ragged range with these operands numbers the entries of each row from 0.
pub(super) fn counted_lengths(graph: &Graph, operands: &[Value]) -> Option<Value> {
    let &[starts, limits, steps] = operands else { return None };
    (filler_of(graph, starts)? == 0 && filler_of(graph, steps)? == 1).then_some(limits)
}

/// The splits, if a ragged range with these operands gives neighbouring positions in each of their rows.
pub(super) fn sliced_splits(graph: &Graph, operands: &[Value]) -> Option<Value> {
    let &[starts, limits, steps] = operands else { return None };
    let splits = bounding_splits(graph, starts, Binary::Max, STARTS)?;
    require(filler_of(graph, steps)? == 1 && bounding_splits(graph, limits, Binary::Min, ENDS)? == splits)?;
    Some(splits)
}

/// What `x` is a slice of, if that is between these `bounds`.
fn whole_of(graph: &Graph, x: Value, bounds: [i64; 2]) -> Option<Value> {
    let [whole, start, end] = graph.operands(x, &Op::Slice { axis: 0, step: 1 }).ok()?;
    ([graph.int_of(start), graph.int_of(end)] == bounds.map(Some)).then_some(whole)
}

/// The splits, if `x` is their slice between `bounds`, or is kept on one side of that by `limit`.
fn bounding_splits(graph: &Graph, x: Value, limit: Binary, bounds: [i64; 2]) -> Option<Value> {
    let sliced = |x: Value| whole_of(graph, x, bounds);
    sliced(x).or_else(|| graph.sides_of(x, limit).ok()?.into_iter().find_map(sliced))
}

/// The splits of each tensor, if these `parts` are their ends, each shifted by the entries of all earlier tensors.
fn unshifted(graph: &Graph, parts: &[Value]) -> Option<Vec<Value>> {
    let mut splits = vec![*parts.first()?];
    for &part in &parts[1..] {
        let [a, b] = graph.sides_of(part, Binary::Add).ok()?;
        let own = |ends, shift| whole_of(graph, ends, ENDS).filter(|_| is_total(graph, shift, &splits));
        splits.push(own(a, b).or_else(|| own(b, a))?);
    }
    Some(splits)
}

/// Whether `x` is the sum of the last elements of all these `splits`.
fn is_total(graph: &Graph, x: Value, splits: &[Value]) -> bool {
    let Some((&last, earlier)) = splits.split_last() else { return false };
    let is_end = |x: Value| {
        let Ok(([whole, at], size)) = graph.gathered_rows(x).and_then(|found| Ok((found, graph.first_size(last)?)))
        else {
            return false;
        };
        whole == last && graph.symbolic(at) == Ok(&(size - &Dim::Known(1)))
    };
    if earlier.is_empty() {
        return is_end(x);
    }
    let adds_up = |sum: Value, end: Value| is_end(end) && is_total(graph, sum, earlier);
    graph.sides_of(x, Binary::Add).is_ok_and(|[a, b]| adds_up(a, b) || adds_up(b, a))
}
