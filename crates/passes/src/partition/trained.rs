//! Tells a network from the preparation of its features.

use tfport_ir::facts::Role;
use tfport_ir::{Graph, Node, Op, Value};

use super::NodeSet;

/// A float constant with more elements than this is a trained weight, not a default or a threshold.
const SMALL: usize = 16;

/// The nodes whose results depend on trained weights.
pub fn trained(graph: &Graph) -> NodeSet {
    NodeSet::descendants(graph, |_, node| holds_weights(graph, node))
}

fn holds_weights(graph: &Graph, node: &Node) -> bool {
    if let Op::Table(table) = &node.op {
        return table.spec.value.is_float() && table.constants().any(|constant| constant.len() > SMALL);
    }
    let is_weight = |&operand: &Value| graph.constant(operand).is_some_and(|c| c.dtype().is_float() && c.len() > SMALL);
    let has_weights = |body: &Graph| body.nodes().any(|(_, node)| holds_weights(body, node));
    match node.op.facts().role {
        Role::Layer => true,
        Role::Binning => false,
        Role::Arithmetic | Role::Other => {
            node.inputs.iter().any(is_weight) || node.op.bodies().into_iter().any(has_weights)
        }
    }
}
