//! Replaces what TensorFlow spells out with the primitive for it.
//!
//! A lift gives the same answer wherever the original gives one, and fails wherever the original fails.

mod bags;
mod padding;
mod partitions;
pub(crate) mod pattern;
mod repeats;
mod tidy;

use std::sync::Arc;

pub(crate) use repeats::splits_behind;
use tfport_ir::{Builder, Fold, Graph, Op, Result, Site, Value, Values};

/// Finds sharded tables, partitioned embeddings, bags and row ids. Unused loop variables go too.
pub fn lift(graph: &Graph, folder: &Arc<dyn Fold>) -> Result<Graph> {
    graph.rewrite(folder, &mut |builder, site| match lifted(builder, site).transpose()? {
        Some(value) => Ok(Some(Values::from_slice(&[value]))),
        None => crate::trim::trim_node(builder, site),
    })
}

/// `None` if no pattern ends at this node.
fn lifted(b: &mut Builder, site: &Site<'_>) -> Option<Result<Value>> {
    match (&site.node.op, site.inputs) {
        (Op::Stitch, inputs) => partitions::stitch(b, inputs),
        (Op::Gather { axis: 0, batch_dims: 0 }, &[x, indices]) => {
            bags::gather(b, x, indices).or_else(|| repeats::repeat(b, x, indices))
        }
        (Op::EmbeddingBag(combiner), inputs) => bags::bag(b, *combiner, inputs),
        (Op::Segment(tfport_ir::op::Reduce::Sum), &[x, segments, count]) => bags::segment_sum(b, x, segments, count),
        (Op::Slice { axis: 0, step: 1 }, &[x, start, end]) => padding::slice(b, x, start, end),
        (op, inputs) => tidy::simplify(b, op, inputs),
    }
}
