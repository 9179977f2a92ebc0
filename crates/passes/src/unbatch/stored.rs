//! Rows of any length that are stored with the model, picked by id, and then pooled. What follows from the id alone is
//! worked out here for every id, so that each lookup is of one row of a table and does not pay for the longest.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::smallvec;
use tfport_ir::matcher::{Matcher, require};
use tfport_ir::op::{Combiner, Reduce};
use tfport_ir::{Builder, Composites, Dim, Fold, Graph, NodeId, Op, Result, Site, Type, Value, Values};
use tfport_tensor::{Constant, Tensor};

use super::Joined;
use crate::pattern::{Attempt, Pattern, apply};

/// The ids that are worked out at a time.
const CHUNK: usize = 4096;
/// No table gets more cells than this.
const LARGEST: usize = 1 << 28;

const NORMAL_FORMS: &[Pattern<Values>] = &[
    Pattern { name: "flat_ids", ends_at: |op| matches!(op, Op::RaggedGather { .. }), rewrite: flat_ids },
    Pattern {
        name: "merged_rows",
        ends_at: |op| matches!(op, Op::Segment(Reduce::Sum) | Op::EmbeddingBag(Combiner::Sum)),
        rewrite: level_by_level,
    },
];

/// A copy of a lifted graph in which what depends only on the id of a stored row is a row of a table.
pub fn pool_stored_rows(graph: &Graph, folder: &Arc<dyn Fold>) -> Result<Graph> {
    if !graph.nodes().any(|(id, _)| stored_rows(graph, id).is_some()) {
        return Ok(graph.clone());
    }
    let graph = graph.rewrite(folder, &mut |b, site| apply(NORMAL_FORMS, b, site))?;
    let mut tables = FxHashMap::default();
    let mut is_covered = vec![false; graph.len()];
    for (id, _) in graph.nodes() {
        let Some((ids, count)) = stored_rows(&graph, id).filter(|_| !is_covered[id.index()]) else { continue };
        let region = Region::of(&graph, ids, id);
        let Some(found) = region.tables(count, folder) else { continue };
        is_covered.iter_mut().zip(&region.members).for_each(|(covered, member)| *covered |= member);
        tables.extend(found.into_iter().map(|(value, table)| (value.node, (ids, table))));
    }
    // The ids in the new graph, which a gather of their rows shows before anything that is made from those.
    let mut copies = FxHashMap::default();
    graph.rewrite(folder, &mut |b, site| {
        if !std::ptr::eq(site.graph, &graph) {
            return Ok(None);
        }
        copies.extend(site.node.inputs.iter().copied().zip(site.inputs.iter().copied()));
        let Some((ids, table)) = tables.get(&site.id) else { return Ok(None) };
        let table = b.constant(table.clone());
        Ok(Some(smallvec![b.gather(table, copies[ids], 0)?]))
    })
}

/// The vector of ids and the number of rows, if the node gathers rows of a ragged constant.
fn stored_rows(graph: &Graph, id: NodeId) -> Option<(Value, usize)> {
    let node = graph.node(id);
    let (&ids, stored) = node.inputs.split_last().filter(|_| matches!(node.op, Op::RaggedGather { .. }))?;
    let constants: Vec<_> = stored.iter().map(|&part| graph.constant(part)).collect::<Option<_>>()?;
    Some((ids, constants[0].len().checked_sub(1)?))
}

/// Ids of higher rank are gathered as one vector, under splits that only spell their shape.
fn flat_ids(b: &mut Builder, site: &Site<'_>) -> Attempt<Values> {
    let (&ids, stored) = site.inputs.split_last().ok_or("there are no ids")?;
    require(b.rank(ids)? > 1 && stored.iter().all(|&part| b.as_constant(part).is_some()), "the ids are flat")?;
    let sizes = b.sizes(ids)?;
    let mut rows = sizes[0];
    let mut results = Values::new();
    for &size in &sizes[1..] {
        let starts = b.with_number(tfport_ir::op::Binary::Add, rows, 1).and_then(|count| b.iota(count))?;
        results.push(b.mul(starts, size).and_then(|splits| b.cast(splits, b.dtype(stored[0])))?);
        rows = b.mul(rows, size)?;
    }
    let flat = b.flatten(ids)?;
    results.extend(b.emit_many(site.node.op.clone(), &[stored, &[flat]].concat())?);
    Ok(results)
}

/// A sum over two levels of rows that were merged is the sum of the inner rows' sums.
fn level_by_level(b: &mut Builder, site: &Site<'_>) -> Attempt<Values> {
    let at = site.node.op.facts().entries.ok_or("there are no segments")?;
    let [merged] = b.operands(b.uncast(site.inputs[at.rows]), &Op::SegmentIds)?;
    let [inner, outer] = b.gathered_rows(b.uncast(merged))?;
    let gather = b.node(inner);
    require(matches!(gather.op, Op::RaggedGather { .. }) && inner.port() == 0, "the inner rows are not gathered")?;
    require(b.ty(outer).rank() == Some(1), "the outer splits are no vector")?;
    let ids = gather.inputs[gather.inputs.len() - 1];
    let mut operands = site.inputs.to_vec();
    operands[at.rows] = b.emit(Op::SegmentIds, &[inner])?;
    operands[at.shape] = b.size(ids, 0)?;
    let sums = b.emit(site.node.op.clone(), &operands)?;
    let owners = b.emit(Op::SegmentIds, &[outer])?;
    Ok(smallvec![b.emit(Op::Segment(Reduce::Sum), &[sums, owners, site.inputs[at.shape]])?])
}

/// The nodes that depend on nothing but constants and `ids`.
struct Region<'a> {
    graph: &'a Graph,
    ids: Value,
    members: Vec<bool>,
    /// The first values after the gather that have a row of fixed size per id.
    pooled: Vec<Value>,
}

impl<'a> Region<'a> {
    fn of(graph: &'a Graph, ids: Value, gather: NodeId) -> Self {
        let mut members = vec![false; graph.len()];
        let mut is_ragged = vec![false; graph.len()];
        let mut pooled = Vec::new();
        for (id, node) in graph.nodes() {
            let is_member = |input: &Value| *input == ids || members[input.node.index()];
            let is_source = matches!(node.op, Op::Input(_)) || id == ids.node;
            members[id.index()] = !is_source && node.op.is_deterministic() && node.inputs.iter().all(is_member);
            let reads_rows = id == gather || node.inputs.iter().any(|input| is_ragged[input.node.index()]);
            // As a mean is a sum over a count.
            let joins_pooled = matches!(node.op, Op::Binary(_)) && node.inputs.iter().all(|x| pooled.contains(x));
            if !members[id.index()] || !reads_rows && !joins_pooled {
                continue;
            }
            let has_fixed_rows = |ty: &Type| {
                let dims = ty.shape.as_deref().unwrap_or_default();
                let has_row_per_id = dims.first().is_some_and(|rows| Ok(rows) == graph.first_size(ids));
                has_row_per_id && ty.dtype.is_float() && dims[1..].iter().all(|dim| dim.known().is_some())
            };
            match &node.types[..] {
                [ty] if has_fixed_rows(ty) => pooled.push(Value::new(id, 0)),
                _ => is_ragged[id.index()] = true,
            }
        }
        Self { graph, ids, members, pooled }
    }

    /// Each pooled value for the ids below `count`, unless ids affect each other or some id makes the model fail.
    fn tables(&self, count: usize, folder: &Arc<dyn Fold>) -> Option<Vec<(Value, Constant)>> {
        let row_len = |value: &Value| Dim::product(&self.graph.shape_of(*value).ok()?[1..]).size();
        let cells = self.pooled.iter().map(row_len).sum::<Option<usize>>()?.checked_mul(count)?;
        super::require(self.graph.ty(self.ids).rank() == Some(1) && cells > 0 && cells <= LARGEST)?;
        let part = self.as_graph(folder).ok()?;
        super::require(Joined::of(&part, &Composites::default(), folder)?.is_plain())?;
        let chunks = (0..count as i64).chunks(CHUNK);
        let chunks = chunks.into_iter().map(|ids| self.evaluate(&part, &ids.collect_vec(), folder));
        let chunks: Vec<_> = chunks.try_collect().ok()?;
        let table =
            |output: usize| Constant::stacked(&chunks.iter().map(|rows| rows[output].clone()).collect_vec()).ok();
        self.pooled.iter().enumerate().map(|(output, &value)| Some((value, table(output)?))).collect()
    }

    fn as_graph(&self, folder: &Arc<dyn Fold>) -> Result<Graph> {
        let mut b = Builder::new(folder.clone());
        let ids = b.input("ids", Type::tensor(self.graph.ty(self.ids).dtype, [Dim::named("ids")]));
        let outputs = b.copy(self.graph, &[(self.ids, ids)].into_iter().collect(), &self.pooled, &mut |_, site| {
            Ok(matches!(site.node.op, Op::Assert(_) | Op::Keep).then(Values::new))
        })?;
        Ok(b.finish(outputs.into_iter().map(|output| (String::new(), output)).collect()))
    }

    fn evaluate(&self, part: &Graph, ids: &[i64], folder: &Arc<dyn Fold>) -> Result<Vec<Constant>> {
        let mut b = Builder::eager(folder.clone());
        let ids = b.constant(Tensor::from_i64s(self.graph.ty(self.ids).dtype, &[ids.len()], ids)?);
        let results = b.inline(part, &[ids], &mut |_, _| Ok(None))?;
        let rows = results.into_iter().map(|result| b.as_constant(result).cloned()).collect::<Option<_>>();
        rows.ok_or_else(|| tfport_ir::Diagnostic::new("the rows are not constant"))
    }
}
