//! Divides a graph into a first part, and a second that reads some of its values. The caller says where a node belongs.

mod trained;

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::{Builder, Fold, Graph, Node, NodeId, Result, Type, Value, Values};

pub use trained::trained;

/// Some of one graph's nodes.
#[derive(Debug, Clone)]
pub struct NodeSet(Vec<bool>);

impl NodeSet {
    /// The nodes that satisfy `is_source`, and those that need them.
    pub fn descendants(graph: &Graph, is_source: impl FnMut(NodeId, &Node) -> bool) -> Self {
        Self(graph.descendants(is_source))
    }

    /// The `roots`, and the nodes that they need.
    pub fn ancestors(graph: &Graph, roots: impl IntoIterator<Item = NodeId>) -> Self {
        Self(graph.ancestors(roots))
    }

    pub fn contains(&self, id: NodeId) -> bool {
        self.0[id.index()]
    }

    fn empty(graph: &Graph) -> Self {
        Self(vec![false; graph.len()])
    }

    /// Whether the node is new.
    fn insert(&mut self, id: NodeId) -> bool {
        !std::mem::replace(&mut self.0[id.index()], true)
    }
}

/// Which of a graph's nodes are computed first, and which values they hand to the rest.
#[derive(Debug, Clone)]
pub struct Partition<'a> {
    graph: &'a Graph,
    first: NodeSet,
    /// What the second part runs besides its outputs.
    effects: Vec<NodeId>,
}

/// What the second part needs.
struct Needs {
    own: NodeSet,
    crossing: Vec<Value>,
}

impl<'a> Partition<'a> {
    /// The first part has each node that `goes_first`, and each that reads a value of that part which cannot cross to
    /// it. So the parts meet as early as they can.
    pub fn by_rule(
        graph: &'a Graph,
        goes_first: impl Fn(NodeId, &Node) -> bool,
        can_cross_to: impl Fn(Value, NodeId) -> bool,
    ) -> Self {
        let mut first = NodeSet::empty(graph);
        for (id, node) in graph.nodes() {
            let holds_back = |&operand: &Value| first.contains(operand.node) && !can_cross_to(operand, id);
            if goes_first(id, node) || node.inputs.iter().any(holds_back) {
                first.insert(id);
            }
        }
        Self { graph, first, effects: Vec::new() }
    }

    /// The first part has the `roots` and all that they need.
    pub fn up_to(graph: &'a Graph, roots: impl IntoIterator<Item = NodeId>) -> Self {
        Self { graph, first: NodeSet::ancestors(graph, roots), effects: Vec::new() }
    }

    /// The first part is empty.
    pub fn undivided(graph: &'a Graph) -> Self {
        Self::up_to(graph, [])
    }

    /// The second part also runs these nodes of its own, though no output needs them.
    #[must_use]
    pub fn with_effects(self, effects: Vec<NodeId>) -> Self {
        Self { effects, ..self }
    }

    /// The graph that is divided.
    pub fn graph(&self) -> &'a Graph {
        self.graph
    }

    pub fn is_first(&self, id: NodeId) -> bool {
        self.first.contains(id)
    }

    /// The first part's values that the second reads or gives as outputs, in the graph's order.
    pub fn crossing(&self) -> Vec<Value> {
        self.needs().crossing
    }

    fn needs(&self) -> Needs {
        let mut own = NodeSet::empty(self.graph);
        let mut pending = self.graph.output_values();
        for &effect in &self.effects {
            own.insert(effect);
            pending.extend(&self.graph.node(effect).inputs);
        }
        let mut crossing = Vec::new();
        while let Some(value) = pending.pop() {
            if self.is_first(value.node) {
                crossing.push(value);
            } else if own.insert(value.node) {
                pending.extend(&self.graph.node(value.node).inputs);
            }
        }
        Needs { own, crossing: crossing.into_iter().sorted().dedup().collect() }
    }

    /// The graph from all the inputs to the values that cross, with all the assertions. Each such value gets one of
    /// `names`, and `send` gives what travels in its place.
    pub fn first_graph(
        &self,
        folder: &Arc<dyn Fold>,
        names: &[String],
        send: impl Fn(&mut Builder, Value) -> Result<Value>,
    ) -> Result<Graph> {
        let mut builder = Builder::new(folder.clone());
        let mut given = FxHashMap::default();
        for (name, value) in self.graph.inputs() {
            builder.set_origin(self.graph.node(value.node).origin.clone());
            given.insert(*value, builder.input(name, self.graph.ty(*value).clone()));
        }
        let results = builder.copy(self.graph, &given, &self.crossing(), &mut |_, _| Ok(None))?;
        let sent: Vec<Value> = results.into_iter().map(|result| send(&mut builder, result)).try_collect()?;
        Ok(builder.finish(names.iter().cloned().zip_eq(sent).collect()))
    }

    /// The graph that gives the outputs. It takes the inputs that it still needs, and then one of `ports`, a name and a
    /// type, for each value that crosses.
    pub fn second_graph(&self, folder: &Arc<dyn Fold>, ports: &[(String, Type)]) -> Result<Graph> {
        let graph = self.graph;
        let Needs { own, crossing } = self.needs();
        let own_inputs = graph.inputs().iter().filter(|(_, value)| own.contains(value.node));
        let own_inputs = own_inputs
            .map(|(name, value)| (*value, (name.clone(), Type { contents: None, ..graph.ty(*value).clone() })));

        let mut builder = Builder::new(folder.clone());
        let mut given = FxHashMap::default();
        for (value, (name, ty)) in own_inputs.chain(crossing.into_iter().zip_eq(ports.iter().cloned())) {
            builder.set_origin(graph.node(value.node).origin.clone());
            given.insert(value, builder.input(&name, ty));
        }
        let outputs = builder.copy(graph, &given, &graph.output_values(), &mut |_, site| {
            let is_left_out = std::ptr::eq(site.graph, graph) && !own.contains(site.id);
            Ok(is_left_out.then(Values::new))
        })?;
        Ok(builder.finish(graph.outputs().iter().map(|(name, _)| name.clone()).zip(outputs).collect()))
    }
}
