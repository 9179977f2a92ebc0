//! Replaces what TensorFlow spells out with the primitive for it.
//!
//! A lift gives the same answer wherever the original gives one, and fails wherever the original fails.

mod bags;
mod padding;
mod partitions;
mod repeats;
mod signs;
mod strings;
mod tidy;

use std::sync::Arc;

pub(crate) use repeats::{repeat, splits_behind};
use tfport_ir::op::{Binary, Reduce};
use tfport_ir::{Fold, Graph, Op, Result, Values};

use crate::pattern::{Pattern, apply, gathers_rows, slices_rows};

const PATTERNS: &[Pattern] = &[
    Pattern { name: "sharded_table", ends_at: |op| *op == Op::Stitch, rewrite: partitions::sharded_table },
    Pattern { name: "partitioned_embedding", ends_at: |op| *op == Op::Stitch, rewrite: partitions::embedding },
    Pattern { name: "gather_by_unique", ends_at: gathers_rows, rewrite: bags::gather },
    Pattern { name: "repeat", ends_at: gathers_rows, rewrite: repeats::repeat },
    Pattern { name: "bag_by_unique", ends_at: |op| matches!(op, Op::EmbeddingBag(_)), rewrite: bags::bag },
    Pattern { name: "bag", ends_at: |op| *op == Op::Segment(Reduce::Sum), rewrite: bags::segment_sum },
    Pattern { name: "padded_batch", ends_at: slices_rows, rewrite: padding::slice },
    Pattern { name: "negative_zero", ends_at: |op| *op == Op::Binary(Binary::And), rewrite: signs::negative_zero },
    Pattern { name: "cast_back", ends_at: |op| matches!(op, Op::Cast(_)), rewrite: tidy::cast_back },
    Pattern { name: "clamp_to_one_number", ends_at: |op| *op == Op::Binary(Binary::Min), rewrite: tidy::clamp },
    Pattern { name: "times_ones", ends_at: |op| *op == Op::Binary(Binary::Mul), rewrite: tidy::times_ones },
    Pattern { name: "one_bucket", ends_at: strings::hashes, rewrite: strings::one_bucket },
    Pattern { name: "move_before_printing", ends_at: strings::reads_no_text, rewrite: strings::move_before_printing },
    Pattern { name: "whole_variable", ends_at: |op| *op == Op::Concat(0), rewrite: tidy::whole_variable },
];

/// Finds sharded tables, partitioned embeddings, bags and row ids. Unused loop variables go too.
pub fn lift(graph: &Graph, folder: &Arc<dyn Fold>) -> Result<Graph> {
    graph.rewrite(folder, &mut |builder, site| match apply(PATTERNS, builder, site)? {
        Some(value) => Ok(Some(Values::from_slice(&[value]))),
        None => crate::trim::trim_node(builder, site),
    })
}
