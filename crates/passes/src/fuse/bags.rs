//! A ranker concatenates a bag for each of its features. ONNX needs some fifty operators to spell one, and an engine pays
//! for each however small its tensors are. So narrow bags that stand side by side become one, with a run of rows for each.

use itertools::Itertools;
use tfport_ir::facts::ranges::{Assumptions, Ranges};
use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::{Binary, Combiner};
use tfport_ir::{Builder, Dim, Op, Result, Site, Value};
use tfport_tensor::{Constant, DType, Tensor};

use super::sparse::are_parsed_indices;
use crate::pattern::Attempt;

/// Wider rows cost more to copy together than the operators do.
const WIDEST: i64 = 31;
const FEWEST: usize = 3;

#[derive(Clone, Copy)]
struct Bag {
    /// Its place among the parts of the concatenation.
    part: usize,
    table: Value,
    ids: Value,
    segments: Value,
    count: Value,
}

/// What bags must share to be joined.
#[derive(PartialEq)]
struct Kind {
    combiner: Combiner,
    width: i64,
    count: Dim,
}

fn bag_at(b: &Builder, site: &Site<'_>, part: usize) -> Match<(Kind, Bag)> {
    let result = site.inputs[part];
    let Op::EmbeddingBag(combiner) = b.producer(result).op else { return Err("a part is no bag".into()) };
    let [table, ids, segments, count] = b.operands(result, &Op::EmbeddingBag(combiner))?;
    site.require_sole_use(part)?;
    let [_, Dim::Known(width @ 1..=WIDEST)] = *b.shape_of(table)? else { return Err("the rows are wide".into()) };
    require(b.dtype(table) == DType::F32, "the table is not float32")?;
    require(b.shape_of(ids)? == b.shape_of(segments)?, "the ids and the segments may differ in number")?;
    Ok((Kind { combiner, width, count: b.symbolic(count)?.clone() }, Bag { part, table, ids, segments, count }))
}

pub(super) fn join(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let mut groups: Vec<(Kind, Vec<Bag>)> = Vec::new();
    for (kind, bag) in (0..site.inputs.len()).filter_map(|part| bag_at(b, site, part).ok()) {
        match groups.iter_mut().find(|(other, _)| *other == kind) {
            Some((_, bags)) => bags.push(bag),
            None => groups.push((kind, vec![bag])),
        }
    }
    groups.retain(|(_, bags)| bags.len() >= FEWEST);
    require(!groups.is_empty(), "too few parts are narrow bags of one kind")?;
    let ranges = Ranges::new(site.graph, &Assumptions::default());
    let mut parts = site.inputs.to_vec();
    for (kind, bags) in groups {
        let stacked = stacked(b, site, &ranges, &kind, &bags)?;
        for (bag, index) in bags.iter().zip(0..) {
            let index = b.int(index);
            parts[bag.part] = b.gather(stacked, index, 0)?;
        }
    }
    Ok(b.emit(site.node.op.clone(), &parts)?)
}

/// The results of `bags`, as `[bag, count, width]`.
fn stacked(b: &mut Builder, site: &Site<'_>, ranges: &Ranges, kind: &Kind, bags: &[Bag]) -> Result<Value> {
    let count = b.to_i64(bags[0].count)?;
    let mut own_segments = Vec::new();
    let mut moved_segments = Vec::new();
    for (bag, index) in bags.iter().zip(0..) {
        let segments = b.to_i64(bag.segments)?;
        let first = b.with_number(Binary::Mul, count, index)?;
        own_segments.push(segments);
        moved_segments.push(b.add(segments, first)?);
    }
    let how_many = b.int(bags.len() as i64);
    let total = b.mul(count, how_many)?;
    let mut segments = b.concat(&moved_segments, 0)?;
    if !bags.iter().all(|bag| are_examples(b, bag.segments, &kind.count)) {
        // A segment outside its own run must be outside the whole, on the same side.
        let own = b.concat(&own_segments, 0)?;
        let zero = b.int(0);
        let [is_before, is_inside] = [b.less(own, zero)?, b.less(own, count)?];
        segments = b.select(is_inside, segments, total)?;
        segments = b.select(is_before, own, segments)?;
    }
    let Lookup { table, ids } = if can_share_a_table(site, ranges, bags) {
        in_one_table(b, kind, bags)?
    } else {
        gathered_apart(b, site, bags)?
    };
    let sums = b.emit(Op::EmbeddingBag(kind.combiner), &[table, ids, segments, total])?;
    let width = b.int(kind.width);
    b.reshape_from(sums, &[how_many, count, width])
}

/// Where the joined bag finds its rows.
struct Lookup {
    table: Value,
    ids: Value,
}

/// Whether the tables are weights that nothing else reads, and no id can point past its own into a neighbour.
fn can_share_a_table(site: &Site<'_>, ranges: &Ranges, bags: &[Bag]) -> bool {
    let graph = site.graph;
    let nodes = bags.iter().map(|bag| site.node.inputs[bag.part].node).collect_vec();
    nodes.iter().map(|&id| graph.node(id)).all(|node| {
        let (Op::EmbeddingBag(_), &[table, ids, ..]) = (&node.op, &node.inputs[..]) else { return false };
        let holds_all_ids = graph.constant(table).is_some_and(|rows| ranges.of(ids).indexes(rows.shape()[0]));
        holds_all_ids && !graph.is_output(table.node) && graph.users(table.node).all(|user| nodes.contains(&user))
    })
}

/// The tables one below the other. A last row of zeros lets a target pad the bags without copying their rows first.
fn in_one_table(b: &mut Builder, kind: &Kind, bags: &[Bag]) -> Result<Lookup> {
    let tables = bags.iter().map(|bag| bag.table).unique().collect_vec();
    let mut parts: Vec<Constant> =
        tables.iter().map(|&table| b.constant_of(table).expect("a weight").clone()).collect();
    let mut moved = Vec::new();
    for bag in bags {
        let before = tables.iter().zip(&parts).take_while(|(table, _)| **table != bag.table);
        let first_row: usize = before.map(|(_, part)| part.shape()[0]).sum();
        let ids = b.to_i64(bag.ids)?;
        let first_row = b.int(first_row as i64);
        moved.push(b.add(ids, first_row)?);
    }
    parts.push(Tensor::zeros(DType::F32, &[1, kind.width as usize])?.into());
    Ok(Lookup { table: b.constant(Constant::stacked(&parts)?), ids: b.concat(&moved, 0)? })
}

/// A row for each entry. A bad id is still blamed on its own lookup.
fn gathered_apart(b: &mut Builder, site: &Site<'_>, bags: &[Bag]) -> Result<Lookup> {
    let mut rows = Vec::new();
    for bag in bags {
        b.set_origin(b.producer(site.inputs[bag.part]).origin.clone());
        rows.push(b.gather(bag.table, bag.ids, 0)?);
    }
    b.set_origin(site.node.origin.clone());
    let table = b.concat(&rows, 0)?;
    Ok(Lookup { table, ids: b.size(table, 0).and_then(|entries| b.iota(entries))? })
}

/// Whether `segments` say which of `count` parsed Examples each entry is from.
fn are_examples(b: &Builder, segments: Value, count: &Dim) -> bool {
    b.operands(segments, &Op::Gather { axis: 1, batch_dims: 0 }).is_ok_and(|[indices, column]| {
        let has_that_many = |examples: Value| b.first_size(examples).is_ok_and(|size| size == count);
        are_parsed_indices(b, indices) && b.int_of(column) == Some(0) && has_that_many(b.producer(indices).inputs[0])
    })
}
