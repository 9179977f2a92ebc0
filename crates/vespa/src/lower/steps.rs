//! Where the digits that a double has beyond a float32 would change an answer.

use rustc_hash::FxHashSet;
use tfport_ir::facts::Role;
use tfport_ir::op::{Binary, Unary};
use tfport_ir::{Graph, Node, Op, Value};

/// The floats that go on to a step function or may cancel out, so that their last bit can matter.
pub(super) fn decisive_values(graph: &Graph) -> FxHashSet<Value> {
    let mut decisive = FxHashSet::default();
    for (id, node) in graph.nodes().rev() {
        if is_sum(node) {
            decisive.extend(node.inputs.iter().filter(|&&term| shifts_by_constant(graph, term)));
        }
        // Sums come out a little differently in any case, so nothing before one is worth rounding.
        let sums = node.op.facts().role == Role::Layer || matches!(node.op, Op::Softmax { .. });
        let passes_digits = !sums && node.op != Op::Shape;
        if is_step(&node.op) || passes_digits && decisive.contains(&Value::new(id, 0)) {
            decisive.extend(&node.inputs);
        }
    }
    decisive
}

/// Whether the result jumps at some value of an operand.
fn is_step(op: &Op) -> bool {
    matches!(op, Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign | Unary::IsInf))
        || matches!(op, Op::Binary(Binary::FloorDiv | Binary::FloorMod | Binary::TruncMod))
        || matches!(op, Op::Cast(dtype) if !dtype.is_float())
        || matches!(op, Op::Compare(_) | Op::Bucketize | Op::SearchSorted { .. } | Op::Forest(_))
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
