//! Where the digits that a double has beyond a float32 would change an answer.

use rustc_hash::FxHashSet;
use tfport_ir::op::{Binary, Unary};
use tfport_ir::{Graph, Node, Op, Value};

/// The floats that go on to a step function or may cancel out, so that their last bit can matter.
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
        if is_sum(node) {
            decisive.extend(node.inputs.iter().filter(|&&term| shifts_by_constant(graph, term)));
        }
        // Sums come out a little differently in any case, so nothing before one is worth rounding.
        let sums = matches!(node.op, Op::MatMul { .. } | Op::Dense { .. } | Op::EmbeddingBag(_) | Op::Softmax { .. });
        if is_step || !sums && decisive.contains(&Value::new(id, 0)) {
            decisive.extend(&node.inputs);
        }
    }
    decisive
}

fn is_sum(node: &Node) -> bool {
    matches!(node.op, Op::Binary(Binary::Add | Binary::Sub))
}

/// Whether a constant is added to data. The one may swallow the other, which shows once the rest is taken away again.
fn shifts_by_constant(graph: &Graph, value: Value) -> bool {
    let node = graph.node(value.node);
    let is_layer = |input: &Value| matches!(graph.node(input.node).op, Op::MatMul { .. } | Op::Dense { .. });
    is_sum(node)
        && node.inputs.iter().any(|&input| graph.constant(input).is_some())
        && !node.inputs.iter().any(is_layer)
}
