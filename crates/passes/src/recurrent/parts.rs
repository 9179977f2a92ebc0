//! What can be told of a loop from its condition and its body.

use tfport_ir::op::Binary;
use tfport_ir::{Graph, NodeId, Op, Value};

/// The parts of a `While`.
#[derive(Clone, Copy)]
pub struct Loop<'a> {
    /// The graph that has the node.
    pub outer: &'a Graph,
    pub id: NodeId,
    pub condition: &'a Graph,
    pub body: &'a Graph,
}

impl Loop<'_> {
    /// The operand for an input that no turn changes.
    pub(super) fn fixed(&self, op: &Op) -> Option<usize> {
        op.as_input().filter(|&index| index >= self.body.outputs().len() || self.input(index) == self.output(index))
    }

    fn operand(&self, index: usize) -> Value {
        self.outer.node(self.id).inputs[index]
    }

    pub fn input(&self, index: usize) -> Value {
        self.body.inputs()[index].1
    }

    pub fn output(&self, index: usize) -> Value {
        self.body.outputs()[index].1
    }

    /// Whether `value` is the number of the turn, in `graph`, which is the condition or the body.
    pub fn is_turn(&self, graph: &Graph, value: Value) -> bool {
        let node = graph.node(value.node);
        if matches!(node.op, Op::Cast(dtype) if dtype.is_integer() && dtype.width() >= Some(4)) {
            return self.is_turn(graph, node.inputs[0]);
        }
        let Some(index) = node.op.as_input().filter(|&index| index < self.body.outputs().len()) else { return false };
        let next = self.body.node(self.output(index).node);
        self.outer.ty(self.operand(index)).known_contents() == Some(vec![0])
            && next.op == Op::Binary(Binary::Add)
            && next.inputs[0] == self.input(index)
            && self.body.ty(next.inputs[1]).known_contents() == Some(vec![1])
    }

    /// Whether a list, which each turn gives from a `ListSet`, starts empty and is not read in the loop. After it, the
    /// list must only be stacked, which needs elements of one shape.
    pub fn fills_new_list(&self, index: usize) -> bool {
        let (outer, output) = (self.outer, self.output(index));
        let result = Value::new(self.id, index);
        let mut readers =
            outer.users(self.id).map(|user| outer.node(user)).filter(|user| user.inputs.contains(&result));
        matches!(outer.node(self.operand(index).node).op, Op::ListReserve(_))
            && self.body.node(output.node).inputs[0] == self.input(index)
            && self.body.is_used_once(self.input(index).node)
            && self.body.users(output.node).next().is_none()
            && self.body.outputs().iter().filter(|(_, value)| *value == output).count() == 1
            && !self.condition.is_used(self.condition.inputs()[index].1.node)
            && readers.all(|reader| matches!(reader.op, Op::ListStack | Op::ListLength))
            && !outer.output_values().contains(&result)
    }
}
