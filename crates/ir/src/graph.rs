use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use petgraph::graph::{DiGraph, NodeIndex};
use smallvec::SmallVec;
use tfport_tensor::Constant;

use crate::{Dim, Op, Origin, Port, Table, Type};

/// Ids are dense, and a node's id is above those of its operands.
pub type NodeId = NodeIndex;
pub type Values = SmallVec<[Value; 2]>;

/// One result of a node.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value {
    pub node: NodeId,
    port: u32,
    /// Which of a builder's open graphs the node is in. Always 0 in a finished graph.
    pub(crate) depth: u8,
}

impl Value {
    pub fn new(node: NodeId, port: usize) -> Self {
        Self { node, port: port as u32, depth: 0 }
    }

    /// Which of the node's results this is.
    pub fn port(self) -> usize {
        self.port as usize
    }

    /// Another result of the same node.
    #[must_use]
    pub fn sibling(self, port: usize) -> Self {
        Self { port: port as u32, ..self }
    }
}

/// A tensor of the user's model.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Label {
    pub node: Arc<str>,
    pub port: usize,
}

#[derive(Debug, Clone)]
pub struct Node {
    pub op: Op,
    pub inputs: Values,
    pub types: SmallVec<[Type; 1]>,
    /// The user's node that this one was made for.
    pub origin: Origin,
    /// Per result, the first tensor of the user's model that it equals.
    pub labels: SmallVec<[Option<Label>; 1]>,
}

/// A finished graph: typed, in topological order, and free of dead nodes.
#[derive(Debug, Clone, Default)]
pub struct Graph {
    pub(crate) nodes: DiGraph<Node, ()>,
    pub(crate) inputs: Vec<(String, Value)>,
    pub(crate) outputs: Vec<(String, Value)>,
    /// Input sizes that some node needs to be equal to another size.
    pub(crate) equalities: Vec<(Dim, Dim)>,
    has_effects: bool,
    is_random: bool,
}

impl Graph {
    pub fn len(&self) -> usize {
        self.nodes.node_count()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Operands come before their users.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> + ExactSizeIterator {
        self.nodes.node_indices().map(|id| (id, &self.nodes[id]))
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }

    pub fn ty(&self, value: Value) -> &Type {
        &self.nodes[value.node].types[value.port()]
    }

    pub fn label(&self, value: Value) -> Option<&Label> {
        self.nodes[value.node].labels[value.port()].as_ref()
    }

    /// A copy in which the chosen nodes stand for no tensor of the user's model.
    #[must_use]
    pub fn without_labels(&self, is_chosen: impl Fn(NodeId) -> bool) -> Self {
        let mut copy = self.clone();
        for id in self.nodes.node_indices().filter(|&id| is_chosen(id)) {
            copy.nodes[id].labels.fill(None);
        }
        copy
    }

    pub fn constant(&self, value: Value) -> Option<&Constant> {
        self.nodes[value.node].op.as_constant()
    }

    /// Names and values, in the order of [`Op::Input`]'s numbers. Some may be unused.
    pub fn inputs(&self) -> &[(String, Value)] {
        &self.inputs
    }

    /// Names and values. Those of a body have empty names.
    pub fn outputs(&self) -> &[(String, Value)] {
        &self.outputs
    }

    pub fn input_ports(&self) -> Vec<Port> {
        self.ports(&self.inputs)
    }

    pub fn output_ports(&self) -> Vec<Port> {
        self.ports(&self.outputs)
    }

    fn ports(&self, side: &[(String, Value)]) -> Vec<Port> {
        let port = |name: &String, ty: &Type| Port { name: name.clone(), dtype: ty.dtype, shape: ty.shape.clone() };
        side.iter().map(|(name, value)| port(name, self.ty(*value))).collect()
    }

    /// The nodes that use any result of `id`, once per use, newest first.
    pub fn users(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.nodes.neighbors(id)
    }

    pub fn is_output(&self, id: NodeId) -> bool {
        self.outputs.iter().any(|(_, value)| value.node == id)
    }

    pub fn is_used(&self, id: NodeId) -> bool {
        self.users(id).next().is_some() || self.is_output(id)
    }

    /// Whether one operand of one node is all that uses `id`, so that fusing it there repeats no work.
    pub fn is_used_once(&self, id: NodeId) -> bool {
        self.users(id).take(2).count() == 1 && !self.is_output(id)
    }

    pub fn has_effects(&self) -> bool {
        self.has_effects
    }

    /// The nodes that must run though nothing may use them.
    pub fn effects(&self) -> impl Iterator<Item = NodeId> {
        self.nodes().filter(|(_, node)| node.op.has_effect()).map(|(id, _)| id)
    }

    pub fn is_deterministic(&self) -> bool {
        !self.is_random
    }

    /// Per node, whether it is one of `roots` or is needed by one.
    pub fn ancestors(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<bool> {
        let mut needed = vec![false; self.len()];
        roots.into_iter().for_each(|root| needed[root.index()] = true);
        for (id, node) in self.nodes().rev() {
            if needed[id.index()] {
                node.inputs.iter().for_each(|input| needed[input.node.index()] = true);
            }
        }
        needed
    }

    /// Per node, whether it satisfies `is_source` or needs one that does.
    pub fn descendants(&self, mut is_source: impl FnMut(NodeId, &Node) -> bool) -> Vec<bool> {
        let mut reached = Vec::with_capacity(self.len());
        for (id, node) in self.nodes() {
            reached.push(node.inputs.iter().any(|input| reached[input.node.index()]) || is_source(id, node));
        }
        reached
    }

    /// Every node, those inside bodies too.
    pub fn all_nodes(&self) -> Vec<&Node> {
        let inner = self.nodes().flat_map(|(_, node)| node.op.bodies()).flat_map(Self::all_nodes);
        self.nodes().map(|(_, node)| node).chain(inner).collect()
    }

    /// Every table, once.
    pub fn tables(&self) -> Vec<&Table> {
        let tables = self.all_nodes().into_iter().filter_map(|node| node.op.as_table());
        tables.unique().map(|table| &**table).collect()
    }

    /// Every constant outside the tables, once.
    pub fn constants(&self) -> Vec<(&Origin, &Constant)> {
        let constants = self.all_nodes().into_iter().filter_map(|node| Some((&node.origin, node.op.as_constant()?)));
        constants.unique_by(|(_, constant)| *constant).collect()
    }

    pub(crate) fn push(&mut self, node: Node) -> NodeId {
        self.nodes.add_node(node)
    }

    /// Drops what neither an input, an output nor an effect needs, and draws the edges.
    pub(crate) fn seal(self) -> Self {
        let ports = self.inputs.iter().chain(&self.outputs).map(|(_, value)| value.node);
        let live = self.ancestors(ports.chain(self.effects()));
        let mut sealed = Self { equalities: self.equalities, ..Self::default() };
        let mut moved = vec![NodeId::end(); live.len()];
        let relocate = |moved: &[NodeId], value: Value| Value::new(moved[value.node.index()], value.port());
        for (old, node) in self.nodes.into_nodes_edges().0.into_iter().enumerate().filter(|(old, _)| live[*old]) {
            let inputs: Values = node.weight.inputs.iter().map(|&input| relocate(&moved, input)).collect();
            sealed.has_effects |= node.weight.op.has_effect();
            sealed.is_random |= !node.weight.op.is_deterministic();
            moved[old] = sealed.push(Node { inputs: inputs.clone(), ..node.weight });
            for input in inputs {
                sealed.nodes.add_edge(input.node, moved[old], ());
            }
        }
        let side = |ports: Vec<(String, Value)>| ports.into_iter().map(|(n, v)| (n, relocate(&moved, v))).collect();
        Self { inputs: side(self.inputs), outputs: side(self.outputs), ..sealed }
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.node.index())?;
        if self.port > 0 { write!(f, ".{}", self.port) } else { Ok(()) }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.node, self.port)
    }
}

/// A listing for developers, a node a line.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, Node { op, inputs, types, origin, .. }) in self.nodes() {
            let types =
                types.iter().map(|ty| ty.shape.as_ref().map_or(ty.to_string(), |s| format!("{}{s:?}", ty.dtype)));
            writeln!(f, "%{} = {op:?} {inputs:?} -> {}  # {}", id.index(), types.format(", "), origin.name)?;
            for body in op.bodies() {
                body.to_string().lines().try_for_each(|line| writeln!(f, "    {line}"))?;
            }
        }
        writeln!(f, "return {:?}", self.outputs)
    }
}
