//! Where the digits that a double has beyond a float32 would change an answer.

use rustc_hash::FxHashSet;
use tfport_ir::op::{Binary, Unary};
use tfport_ir::{Graph, Op, Value};

/// The floats that go on to a step function, so that their last bit can matter.
pub(super) fn decisive_values(graph: &Graph) -> FxHashSet<Value> {
    let mut decisive = FxHashSet::default();
    for (id, node) in graph.nodes().rev() {
        let is_step = match node.op {
            Op::Unary(unary) => {
                matches!(unary, Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign | Unary::IsInf)
            }
            Op::Binary(binary) => matches!(binary, Binary::FloorDiv | Binary::FloorMod | Binary::TruncMod),
            Op::Cast(dtype) => !dtype.is_float(),
            Op::Compare(_) | Op::Bucketize | Op::SearchSorted { .. } => true,
            _ => false,
        };
        // Sums come out a little differently in any case, so nothing before one is worth rounding.
        let sums = matches!(node.op, Op::MatMul { .. } | Op::Dense { .. } | Op::EmbeddingBag(_) | Op::Softmax { .. });
        if is_step || !sums && decisive.contains(&Value::new(id, 0)) {
            decisive.extend(&node.inputs);
        }
    }
    decisive
}
