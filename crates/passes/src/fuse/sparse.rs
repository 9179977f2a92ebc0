//! `safe_embedding_lookup_sparse`, which is also behind every embedding column. It reshapes its ids, drops the negative
//! ones, puts an id in each empty row, and at last clears those rows again. Often only the bag in the middle is needed.

use std::sync::Arc;

use tfport_ir::facts::ranges::{Assumptions, Ranges};
use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::{Compare, FeatureKind, Reduce};
use tfport_ir::{Builder, Dim, Fold, Graph, Op, Result, Site, Value, Values};

use crate::pattern::{Attempt, Pattern, apply, filled_behind, gathers_rows, report};

const RESHAPES: &[Pattern<Values>] =
    &[Pattern { name: "same_sparse_shape", ends_at: |op| *op == Op::SparseReshape, rewrite: same_shape }];

const PATTERNS: &[Pattern] = &[
    Pattern { name: "filled_row_count", ends_at: |op| *op == Op::SegmentCount, rewrite: row_count },
    Pattern { name: "cleared_rows", ends_at: |op| *op == Op::Select, rewrite: cleared_rows },
];

/// Drops the steps around a bag that change nothing.
pub(super) fn trim_safe_lookups(graph: &Graph, folder: &Arc<dyn Fold>) -> Result<Option<Graph>> {
    if !graph.nodes().any(|(_, node)| node.op == Op::SparseFillEmptyRows) {
        return Ok(None);
    }
    let ranges = Ranges::new(graph, &Assumptions::default());
    let trimmed = graph.rewrite(folder, &mut |b, site| {
        if gathers_rows(&site.node.op)
            && std::ptr::eq(site.graph, graph)
            && report("idle_filter", &site.node.origin, graph, keeps_all(site, &ranges)).is_some()
        {
            return Ok(Some(Values::from_slice(&site.inputs[..1])));
        }
        match apply(PATTERNS, b, site)? {
            Some(value) => Ok(Some(Values::from_slice(&[value]))),
            None => apply(RESHAPES, b, site),
        }
    });
    trimmed.map(Some)
}

/// Holds for `x[where(low <= ids)]` if no id can be lower, as none of a hash can.
fn keeps_all(site: &Site<'_>, ranges: &Ranges<'_>) -> Match<()> {
    let graph = site.graph;
    let [x, positions] = graph.gathered_rows(Value::new(site.id, 0))?;
    let [mask] = graph.operands(graph.unshaped(positions), &Op::Where)?;
    let [low, ids] = graph.operands(mask, &Op::Compare(Compare::LessEqual))?;
    require(graph.ty(positions).rank() == Some(1), "the positions are no vector")?;
    require(graph.shape_of(mask)? == [graph.first_size(x)?.clone()], "the mask may have another length")?;
    require(graph.ty(low).rank() == Some(0), "the bound is no scalar")?;
    require(graph.ty(ids).dtype.is_integer() && ranges.of(low).high <= ranges.of(ids).low, "an id may be lower")
}

fn same_shape(b: &mut Builder, site: &Site<'_>) -> Attempt<Values> {
    let [indices, from, to] = site.operands()?;
    let sizes = b.ty(from).contents.as_ref().ok_or("the shape is not known")?;
    require(Some(sizes) == b.ty(to).contents.as_ref(), "the shapes may differ")?;
    require(sizes.iter().all(Dim::is_size), "a size may be negative")?;
    require(b.shape_of(indices)?.last() == Some(&sizes.len().into()), "the indices may have another rank")?;
    Ok(Values::from_slice(&[indices, from]))
}

/// Filled rows are sorted, and none is missing.
fn row_count(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [_, _, shape, _] = b.operands(filled_behind(b, site.inputs[0])?, &Op::SparseFillEmptyRows)?;
    let has_sole_reader = site.graph.users(site.id).all(|user| matches!(site.graph.node(user).op, Op::EmbeddingBag(_)));
    require(has_sole_reader && !site.graph.is_output(site.id), "the entries may go unchecked")?;
    Ok(b.element(shape, 0)?)
}

/// A bag gives zeros for an empty row by itself.
fn cleared_rows(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [mask, zeros, bag] = site.operands()?;
    let op = b.producer(bag).op.clone();
    require(matches!(op, Op::EmbeddingBag(_)), "the other choice is no bag")?;
    let [table, ids, rows, count] = b.operands(bag, &op)?;
    let filled = filled_behind(b, rows)?;
    let [indices, values, shape, filler] = b.operands(filled, &Op::SparseFillEmptyRows)?;
    require(ids == filled.sibling(1), "the ids are not the filled ones")?;
    let height = b.first_size(table)?.known().unwrap_or(0);
    require(b.int_of(filler).is_some_and(|id| (0..height).contains(&id)), "the filler may be outside the table")?;

    let zero = b.operands(zeros, &Op::Broadcast).map_or(zeros, |[zero, _]| zero);
    require(b.number_of(zero) == Some(0.0), "empty rows do not become 0")?;
    let column = b.operands(mask, &Op::Tile).map_or(mask, |[column, _]| column);
    require(b.unshaped(column) == filled.sibling(2), "the mask is not that of the empty rows")?;
    let sizes = b.shape_of(bag)?;
    let is_column = matches!(b.shape_of(column)?, [length, Dim::Known(1)] if *length == sizes[0]);
    let fits = |x: Value| b.shape_of(x).is_ok_and(|own| own == sizes || own.is_empty());
    require(is_column && sizes.len() == 2 && (mask == column || fits(mask)) && fits(zeros), "the sizes may differ")?;
    let height = b.element(shape, 0)?;
    require(b.symbolic(height)? == b.symbolic(count)?, "the bag has another number of rows")?;

    let first = b.int(0);
    let rows = b.gather(indices, first, 1)?;
    // The bag rejects a row that is too large, but would leave out a negative one.
    if !are_parsed_indices(b, indices) {
        let is_inside = b.less_equal(first, rows).and_then(|each| b.reduce_all_axes(Reduce::Min, each))?;
        b.assert(is_inside, "a sparse index is outside the rows")?;
    }
    Ok(b.emit(op, &[table, values, rows, count])?)
}

/// Whether `x` is the indices of a sparse feature of parsed Examples, which are in order and inside their shape.
pub(super) fn are_parsed_indices(b: &Builder, x: Value) -> bool {
    let Op::ParseExample(features) = &b.producer(x).op else { return false };
    let mut first_port = 0;
    features.iter().any(|feature| {
        let is_it = first_port == x.port() && feature.kind == FeatureKind::Sparse;
        first_port += feature.kind.parts().len();
        is_it
    })
}
