//! TensorFlow's ops, each as a function that adds primitives. A family of ops is a file with a table of them.

mod arrays;
mod blocks;
mod checks;
mod colour;
mod complex;
mod components;
mod context;
mod convolution;
mod counting;
mod crosses;
mod csv;
mod cudnn;
mod datasets;
mod dynamic_embeddings;
mod einsum;
mod elementwise;
mod examples;
mod forests;
mod formula;
mod fourier;
mod gather;
mod lists;
mod matrices;
mod normalisation;
mod plumbing;
mod pooling;
mod protos;
mod quantiles;
mod quantise;
mod ragged;
mod reductions;
mod resize;
mod sampling;
mod scatter;
mod searching;
mod segments;
mod sentence_pieces;
mod sequences;
mod sets;
mod slices;
mod solve;
mod sparse;
mod sparse_math;
mod special;
mod strings;
mod suppression;
mod tables;
mod tokenizers;
mod trimming;
mod unicode_forms;
mod variables;
mod variants;
mod vocabulary;
mod windows;
mod xla;

use std::sync::LazyLock;

pub(crate) use context::{Failure, Lowering, Outputs, axis, dynamic_axes};
pub(crate) use dynamic_embeddings::plain_spelling;
pub(crate) use plumbing::truth;
use rustc_hash::FxHashMap;
use tfport_ir::{Diagnostic, Result, Setting, phrase};
pub(crate) use variants::reserve_like;

pub(crate) type Lower = fn(&mut Lowering<'_>) -> Result<Outputs>;
/// Op types, separated by spaces, and their lowering.
pub(crate) type Ops = &'static [(&'static str, Lower)];

const FAMILIES: &[Ops] = &[
    arrays::OPS,
    blocks::OPS,
    colour::OPS,
    complex::OPS,
    convolution::OPS,
    counting::OPS,
    crosses::OPS,
    csv::OPS,
    cudnn::OPS,
    datasets::OPS,
    dynamic_embeddings::OPS,
    einsum::OPS,
    elementwise::OPS,
    examples::OPS,
    forests::OPS,
    fourier::OPS,
    gather::OPS,
    lists::OPS,
    matrices::OPS,
    normalisation::OPS,
    plumbing::OPS,
    pooling::OPS,
    protos::OPS,
    quantiles::OPS,
    quantise::OPS,
    ragged::OPS,
    reductions::OPS,
    resize::OPS,
    sampling::OPS,
    scatter::OPS,
    searching::OPS,
    segments::OPS,
    sentence_pieces::OPS,
    sequences::OPS,
    sets::OPS,
    slices::OPS,
    solve::OPS,
    sparse::OPS,
    sparse_math::OPS,
    special::OPS,
    strings::OPS,
    suppression::OPS,
    tables::OPS,
    tokenizers::OPS,
    trimming::OPS,
    unicode_forms::OPS,
    variables::OPS,
    variants::OPS,
    xla::OPS,
];

/// The ops that change the variable or table in their first operand.
const WRITING_FAMILIES: &[Ops] =
    &[dynamic_embeddings::WRITES, forests::LOADS, tables::FILLS, tables::WRITES, variables::WRITES];

/// These are structure, which the importer handles itself.
const CONTROL_FLOW: &str = "BatchFunction Case Enter Exit If LoopCond Merge NextIteration PartitionedCall RefEnter RefExit RefMerge \
    RefNextIteration RefSwitch StatefulPartitionedCall StatelessCase StatelessIf StatelessWhile Switch While \
    FlatMapDataset MapDataset ParallelMapDataset ParallelMapDatasetV2";

fn members(families: &'static [Ops]) -> impl Iterator<Item = (&'static str, Lower)> {
    families.iter().copied().flatten().flat_map(|(names, lower)| names.split_whitespace().map(|name| (name, *lower)))
}

/// Each op's lowering, and whether it writes.
static REGISTRY: LazyLock<FxHashMap<&str, (Lower, bool)>> = LazyLock::new(|| {
    let all = |families, writes| members(families).map(move |(name, lower)| (name, (lower, writes)));
    all(FAMILIES, false).chain(all(WRITING_FAMILIES, true)).collect()
});

/// Every op type that can be imported, sorted.
pub fn supported_ops() -> Vec<&'static str> {
    let mut ops: Vec<_> = REGISTRY.keys().copied().chain(CONTROL_FLOW.split_whitespace()).collect();
    ops.sort_unstable();
    ops
}

pub(crate) fn is_supported(op: &str) -> bool {
    REGISTRY.contains_key(op) || CONTROL_FLOW.split_whitespace().any(|name| name == op)
}

pub(crate) fn writes_state(op: &str) -> bool {
    REGISTRY.get(op).is_some_and(|(_, writes)| *writes)
}

/// Whether the op is there only to reject a feed.
pub(crate) fn is_check(op: &str) -> bool {
    matches!(op, "Assert" | "CheckNumerics" | "CheckNumericsV2" | "EnsureShape")
}

/// Whether the op's results follow from its operands' shapes alone.
pub(crate) fn reads_only_shape(op: &str) -> bool {
    matches!(op, "Shape" | "ShapeN" | "Size" | "Rank" | "ZerosLike" | "OnesLike")
}

pub(crate) fn parses_examples(op: &str) -> bool {
    examples::OPS.iter().any(|(names, _)| names.split(' ').any(|name| name == op))
}

/// Whether the op gives only floats, and yet can fail or change its shape with the floats that it takes.
pub(crate) fn checks_floats(op: &str) -> bool {
    matches!(
        op,
        "CheckNumerics"
            | "CheckNumericsV2"
            | "Range"
            | "MatrixInverse"
            | "MatrixSolve"
            | "MatrixTriangularSolve"
            | "QuantizeAndDequantizeV2"
            | "QuantizeAndDequantizeV3"
            | "QuantizeAndDequantizeV4"
    )
}

pub(crate) fn fills_table(op: &str) -> bool {
    writes_state(op) && members(&[tables::FILLS]).any(|(name, _)| name == op)
}

/// The operands that a lowering does not need, so that their failure is not its own.
pub(crate) fn ignored_operands(op: &str) -> std::ops::Range<usize> {
    match op {
        // The checkpoint's path, and what would be printed.
        "RestoreV2" => 0..1,
        "Assert" | "Print" => 1..usize::MAX,
        // Each passes on its own.
        "IdentityN" => 0..usize::MAX,
        _ => 0..0,
    }
}

pub(crate) fn find(op: &str) -> Result<Lower> {
    REGISTRY.get(op).map(|(lower, _)| *lower).ok_or_else(|| {
        let help = match op {
            "PyFunc" | "PyFuncStateless" | "EagerPyFunc" => {
                phrase!(
                    "it runs Python code; feed its results with {}, or write it with TensorFlow's own ops",
                    Setting::Inputs
                )
            }
            _ if op.starts_with("TFRA>Redis") => {
                phrase!(
                    "the table is in a Redis server, and not in the model; export it with CuckooHashTableCreator, or \
                     feed the vectors with {}",
                    Setting::Inputs
                )
            }
            _ if op.starts_with("TFRA>Hkv") => {
                phrase!("such a table can only be read; choose a signature that does no more")
            }
            _ if op.contains("Scann") => phrase!(
                "ScaNN's answers are approximate, so they cannot be reproduced. Export a brute-force index, such as \
                 tfrs.layers.factorized_top_k.BruteForce, or the query tower alone, which {} can also choose",
                Setting::Outputs
            ),
            _ if op.contains("Iterator") || op.contains("Queue") => {
                phrase!("feed the tensors that it gives with {}", Setting::Inputs)
            }
            _ => {
                phrase!(
                    "feed its results with {}, beside the inputs that are still needed, or choose {} that come before \
                     it; docs/ops.md lists the ops",
                    Setting::Inputs,
                    Setting::Outputs
                )
            }
        };
        Diagnostic::new(format_args!("the op {op} is not supported")).with_help(help)
    })
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn scann_is_refused_with_the_way_out() {
        let refusal = find("Scann>ScannSearchBatched").unwrap_err().to_string();
        assert!(refusal.contains("brute-force index") && refusal.contains("query tower"), "{refusal}");
    }

    #[test]
    fn no_op_has_two_lowerings() {
        let names = members(FAMILIES).chain(members(WRITING_FAMILIES)).map(|(name, _)| name);
        assert_eq!(names.duplicates().collect_vec(), [""; 0]);
    }
}
