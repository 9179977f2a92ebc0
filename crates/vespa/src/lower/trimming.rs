//! Lists that lose the padding at their end, as in `RaggedTensor.from_tensor(x, padding=…)`. A bag cannot tell that from
//! the same key further in, so `encode` drops it.

use itertools::Itertools;
use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::{Binary, Compare, Reduce, Unary};
use tfport_ir::{Graph, Op, Result, Value};

use super::Lowering;
use crate::plan::Extent;
use crate::step::Step;

/// The list and its padding, if `mask` is true up to the list's last element that is no padding.
fn trimmed_list(graph: &Graph, mask: Value) -> Match<(Value, i64)> {
    let [positions, length] = graph.operands(graph.unshaped(mask), &Op::Compare(Compare::Less))?;
    let (length, floor) = graph.with_int(graph.uncast(graph.unshaped(length)), Binary::Max)?;
    let [length, ceiling] = graph.sides_of(length, Binary::Min)?;
    let [marks] = graph
        .operands(length, &Op::Reduce { reduce: Reduce::Max, axes: [1].into_iter().collect(), keep_dims: false })?;
    let [is_kept, counts] = graph.sides_of(marks, Binary::Mul)?;
    let [is_kept] = graph.operands(is_kept, &Op::Cast(graph.ty(is_kept).dtype))?;
    let [padding, list] = graph.operands(graph.operand_of(is_kept, Unary::Not)?, &Op::Compare(Compare::Equal))?;
    let (list, padding) = if graph.int_of(padding).is_some() { (list, padding) } else { (padding, list) };
    let dims = graph.shape_of(list)?;
    let [rows, size] = dims else { return Err("the list is no row".into()) };
    let counts_from_one = match graph.operands(graph.unshaped(counts), &Op::Range) {
        Ok([start, _, step]) => graph.int_of(start) == Some(1) && graph.int_of(step) == Some(1),
        Err(_) => graph.ints_of(counts).is_some_and(|all| all.iter().copied().eq(1..=all.len() as i64)),
    };
    let is_whole = graph.first_size(positions)? == size && graph.symbolic(ceiling)? == size && floor == 0;
    require(rows.known() == Some(1) && graph.shape_of(counts)? == dims, "the list is no single row")?;
    require(counts_from_one && graph.is_iota(positions) && is_whole, "the positions are not the list's")?;
    Ok((list, graph.int_of(padding).ok_or("the padding is no integer")?))
}

impl Lowering<'_> {
    /// Offers bags without the padding, if `entries` are the positions of a list before that.
    pub(super) fn note_trimming(&mut self, mask: Value, entries: Extent) -> Result<()> {
        let (Ok((list, padding)), Some(mask)) = (trimmed_list(self.graph, mask), entries.mask) else { return Ok(()) };
        if !self.is_encoded(list) {
            return Ok(());
        }
        let is_whole = |steps: &[Step]| !matches!(steps.first(), Some(Step::Trim(_)));
        let sources = self.sources.iter().positions(|source| source.value == list && is_whole(&source.steps));
        let mut counts = Vec::new();
        for source in sources.collect_vec() {
            let trimmed = self.add_source(list, [&[Step::Trim(padding)], &self.sources[source].steps[..]].concat());
            self.trimmed.insert((mask, source), trimmed);
            let bag = self.bag_of(trimmed);
            counts.push(self.plan.total(&bag));
        }
        counts.push(self.plan.count(entries)?);
        let count = self.plan.either(&counts);
        self.plan.know_count(mask, &count);
        Ok(())
    }
}
