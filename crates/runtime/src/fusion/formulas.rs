//! Gathers neighbouring functions of float32 elements, all of one shape, into a [`Formula`].

use std::collections::BTreeSet;

use itertools::Itertools;
use tfport_ir::matcher::Matcher;
use tfport_ir::{Graph, NodeId, Op, Value, Values};
use tfport_tensor::DType;

use super::{Fused, Fusion, Fusions};
use crate::kernels::elementwise::arithmetic_of;
use crate::kernels::formula::{Argument, Columns, Formula, Function, Instruction, Operand};
use crate::kernels::unary::float_kernel;

/// Beyond this many, their operands and results would no longer fit the first cache.
const MOST_NODES: usize = 32;

impl Fusions {
    /// For the nodes that no other step has taken.
    pub(super) fn formulas(&mut self, graph: &Graph) {
        // What is computed from weights alone is computed once, and not in a step.
        let mut varies = Vec::with_capacity(graph.len());
        for (_, node) in graph.nodes() {
            let is_source = node.inputs.is_empty() && !matches!(node.op, Op::Const(_));
            varies.push(is_source || node.inputs.iter().any(|input| varies[input.node.index()]));
        }
        for last in graph.nodes().map(|(id, _)| id).collect_vec().into_iter().rev() {
            let is_free =
                |id: NodeId| varies[id.index()] && !self.absorbed.contains(&id) && !self.fused.contains_key(&id);
            if !is_function(graph, last) || !is_free(last) {
                continue;
            }
            let group = Group::ending_at(graph, last, is_free);
            if group.functions.len() + group.slices.len() > 1 {
                self.absorbed.extend(group.functions.iter().chain(&group.slices).filter(|&&id| id != last));
                self.fused.insert(last, group.compile(graph));
            }
        }
    }
}

fn is_function(graph: &Graph, id: NodeId) -> bool {
    let node = graph.node(id);
    #[expect(clippy::wildcard_enum_match_arm, reason = "a step of its own is only slower")]
    let has_kernel = match node.op {
        Op::Unary(unary) => float_kernel(unary).is_some(),
        Op::Binary(binary) => arithmetic_of(binary).is_some(),
        _ => false,
    };
    has_kernel && node.types[0].dtype == DType::F32 && node.types[0].shape.is_some()
}

/// The columns that a node takes, if it is a slice of a last axis of known size, such as a gate of a recurrent cell.
fn columns(graph: &Graph, id: NodeId) -> Option<Columns> {
    let node = graph.node(id);
    let Op::Slice { axis, step: 1 } = node.op else { return None };
    let sizes = graph.shape_of(node.inputs[0]).ok().filter(|sizes| sizes.len() == axis + 1)?;
    let first = usize::try_from(graph.int_of(node.inputs[1])?).ok()?;
    let count = node.types[0].shape.as_ref()?.last()?.size().filter(|&count| count > 0)?;
    (first.checked_add(count)? <= sizes[axis].size()?).then_some(Columns { first, count })
}

struct Group {
    /// In the graph's order.
    functions: Vec<NodeId>,
    /// Those that only the functions read.
    slices: Vec<NodeId>,
}

impl Group {
    /// The step runs where `last` stands, so a node belongs only if nothing before that needs its result.
    fn ending_at(graph: &Graph, last: NodeId, is_free: impl Fn(NodeId) -> bool) -> Self {
        let mut functions = Vec::new();
        let mut slices = Vec::new();
        let mut pending = BTreeSet::from([last]);
        while let Some(id) = pending.pop_last().filter(|_| functions.len() < MOST_NODES) {
            let node = graph.node(id);
            if !is_free(id) {
                continue;
            }
            let is_alike = is_function(graph, id) && node.types[0].shape == graph.node(last).types[0].shape;
            if is_alike && graph.users(id).all(|user| user > last || functions.contains(&user)) {
                functions.push(id);
                pending.extend(node.inputs.iter().map(|input| input.node));
            } else if columns(graph, id).is_some() && !is_needed_outside(graph, id, &functions) {
                slices.push(id);
            }
        }
        functions.reverse();
        Self { functions, slices }
    }

    fn compile(&self, graph: &Graph) -> Fused {
        let last = self.functions[self.functions.len() - 1];
        let is_result = |&id: &NodeId| id == last || is_needed_outside(graph, id, &self.functions);
        let results = self.functions.iter().copied().filter(is_result).collect_vec();
        let mut formula = Formula { operands: Vec::new(), instructions: Vec::new(), results: results.len(), places: 0 };
        let mut operands = Values::new();
        // The node whose elements each place holds, or held last.
        let mut holders = results.clone();
        for &id in &self.functions {
            let node = graph.node(id);
            let mut argument = |x: Value| {
                if let Some(place) = holders.iter().position(|&holder| holder == x.node) {
                    return Argument::Place(place);
                }
                let columns = self.slices.contains(&x.node).then(|| columns(graph, x.node)).flatten();
                let whole = if columns.is_some() { graph.producer(x).inputs[0] } else { x };
                let is_it = |(value, operand): (&Value, &Operand)| *value == whole && operand.columns == columns;
                Argument::Operand(operands.iter().zip(&formula.operands).position(is_it).unwrap_or_else(|| {
                    operands.push(whole);
                    formula.operands.push(Operand { columns, reader: node.origin.clone() });
                    operands.len() - 1
                }))
            };
            #[expect(clippy::wildcard_enum_match_arm, reason = "only functions belong")]
            let function = match node.op {
                Op::Unary(unary) if let Some(kernel) = float_kernel(unary) => {
                    Function::Unary(unary, kernel, argument(node.inputs[0]))
                }
                Op::Binary(binary) if let Some(arithmetic) = arithmetic_of(binary) => {
                    Function::Binary(arithmetic, [node.inputs[0], node.inputs[1]].map(argument))
                }
                _ => unreachable!("only functions belong"),
            };
            let is_spent = |&place: &usize| graph.users(holders[place]).all(|user| user < id);
            let place = results.iter().position(|&result| result == id);
            let place = place.or_else(|| (results.len()..holders.len()).find(is_spent)).unwrap_or(holders.len());
            holders.resize(holders.len().max(place + 1), id);
            holders[place] = id;
            formula.instructions.push(Instruction { function, place });
        }
        formula.places = holders.len();
        Fused { op: graph.node(last).op.clone(), operands, fusion: Fusion::Formula { formula, results } }
    }
}

fn is_needed_outside(graph: &Graph, id: NodeId, functions: &[NodeId]) -> bool {
    graph.is_output(id) || graph.users(id).any(|user| !functions.contains(&user))
}
