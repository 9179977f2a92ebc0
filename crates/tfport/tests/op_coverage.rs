//! Every listed op has a recorded case. `cargo xtask op-table --check` keeps the counts in docs/ops.md true.

/// A case is a GraphDef, which has no checkpoint to read. The SavedModels in testdata/models load through this op.
const ONLY_IN_MODELS: [&str; 1] = ["RestoreV2"];

/// The TensorFlow that records the cases has none of these ops, or only its libraries use them. See models/libraries.rs.
fn is_of_a_library(op: &str) -> bool {
    op.starts_with("TFRA>") || matches!(op, "MatchingFiles" | "BucketizeWithInputBoundaries")
}

#[test]
fn every_listed_op_has_a_recorded_case() {
    let page = include_str!("../../../docs/ops.md");
    let count = |op: &str| {
        let row = page.lines().find_map(|line| line.strip_prefix(&format!("| `{op}` |")))?;
        row.split('|').next()?.trim().parse::<usize>().ok()
    };
    let mut lacking = tfport_parser::supported_ops();
    lacking.retain(|op| count(op).unwrap_or(0) == 0 && !ONLY_IN_MODELS.contains(op) && !is_of_a_library(op));
    assert!(lacking.is_empty(), "record a case for each of {lacking:?}, and run `cargo xtask op-table`");
}
