//! The ops that Recommenders Addons writes on a GPU, as the ops that it writes on a CPU for the same work.

use tfport_proto::tensorflow::{GraphDef, NodeDef};

/// Attributes that say how a HierarchicalKV table grows and evicts, which reading it never makes it do.
const EVICTION: [&str; 6] =
    ["init_capacity", "max_capacity", "max_hbm_for_vectors", "reserved_key_start_bit", "step_per_epoch", "strategy"];

/// A write to a HierarchicalKV table may evict other keys, so it has no twin.
fn twin(op: &str) -> Option<&'static str> {
    Some(match op.strip_prefix("TFRA>")? {
        "HkvHashTableOfTensors" => "TFRA>CuckooHashTableOfTensors",
        "HkvHashTableFind" => "TFRA>CuckooHashTableFind",
        "HkvHashTableFindWithExists" => "TFRA>CuckooHashTableFindWithExists",
        "HkvHashTableSize" => "TFRA>CuckooHashTableSize",
        "HkvHashTableImport" => "TFRA>CuckooHashTableImport",
        "HkvHashTableLoadFromFileSystem" => "TFRA>CuckooHashTableLoadFromFileSystem",
        "DynamicPartition" => "DynamicPartition",
        "DynamicStitch" | "DynamicStitchFast" | "ParallelDynamicStitch" => "DynamicStitch",
        "SparseSegmentSum" => "SparseSegmentSum",
        "SparseSegmentSumWithNumSegments" => "SparseSegmentSumWithNumSegments",
        _ => return None,
    })
}

pub(super) fn replace_in(graph: &mut GraphDef) {
    let functions = graph.library.iter_mut().flat_map(|library| &mut library.function);
    graph.node.iter_mut().chain(functions.flat_map(|function| &mut function.node_def)).for_each(replace);
}

fn replace(node: &mut NodeDef) {
    let Some(twin) = twin(&node.op) else { return };
    let repeats_types = twin.ends_with("Size");
    node.attr.retain(|key, _| !(EVICTION.contains(&key.as_str()) || repeats_types && key.ends_with("_dtype")));
    node.op = twin.into();
}
