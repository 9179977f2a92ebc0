//! The model as one graph of TensorFlow nodes. Calls are inlined as they are reached, so unused ones cost nothing.

mod library;
mod names;

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tfport_ir::{Diagnostic, Label, Origin, Result, bail, ensure};
use tfport_proto::tensorflow::{GraphDef, NodeDef};

pub(crate) use library::called_functions;
use library::{Function, Library};

pub(crate) type Id = usize;

/// One output of a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Ref {
    pub node: Id,
    pub port: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Op,
    /// A call, which has only control edges: to what must run in its function.
    Call,
    /// One result of a call.
    Result {
        call: Id,
        port: usize,
    },
    /// An argument of a branch or a loop's function.
    Argument,
    /// Has control edges to what must run in such a function.
    Done,
}

pub(crate) struct FlatNode<'m> {
    /// After the names of the calls that lead to it.
    pub name: Arc<str>,
    /// For a role other than `Op`, the node that calls the function.
    pub def: &'m NodeDef,
    pub role: Role,
    instance: usize,
    edges: Option<Rc<Edges>>,
}

#[derive(Default)]
pub(crate) struct Edges {
    pub inputs: SmallVec<[Ref; 2]>,
    pub controls: Vec<Id>,
}

/// A function as the body of an `If`, a `Case` or a `While`.
pub(crate) struct FunctionBody {
    pub arguments: Vec<Id>,
    pub results: Vec<Ref>,
    pub done: Id,
}

/// One use of a function, or the top graph.
struct Instance<'m> {
    function: Rc<Function<'m>>,
    prefix: String,
    operands: Operands,
    nodes: Vec<Option<Id>>,
}

enum Operands {
    OfCall(Id),
    Bound(Vec<Id>),
}

pub(crate) struct Flat<'m> {
    library: Library<'m>,
    instances: Vec<Instance<'m>>,
    nodes: Vec<FlatNode<'m>>,
    callees: FxHashMap<Id, usize>,
    results: FxHashMap<Ref, Id>,
    bodies: FxHashMap<(Id, usize), Rc<FunctionBody>>,
    has_gates: bool,
}

/// The nodes of a graph and of its functions.
pub(crate) fn all_defs(graph: &GraphDef) -> impl Iterator<Item = &NodeDef> {
    let functions = graph.library.iter().flat_map(|library| &library.function);
    graph.node.iter().chain(functions.flat_map(|function| &function.node_def))
}

impl<'m> Flat<'m> {
    pub fn new(graph: &'m GraphDef) -> Result<Self> {
        let top = Rc::new(Function::top(&graph.node)?);
        let mut flat = Self {
            library: Library::new(graph),
            instances: Vec::new(),
            nodes: Vec::new(),
            callees: FxHashMap::default(),
            results: FxHashMap::default(),
            bodies: FxHashMap::default(),
            has_gates: all_defs(graph).any(|def| def.op.ends_with("Switch")),
        };
        flat.instantiate(top, String::new(), Operands::Bound(Vec::new()));
        Ok(flat)
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether the graph has any of TensorFlow 1's control flow.
    pub fn has_gates(&self) -> bool {
        self.has_gates
    }

    pub fn node(&self, id: Id) -> &FlatNode<'m> {
        &self.nodes[id]
    }

    /// The op type, where the nodes that inlining adds count as `Identity` and `NoOp`.
    pub fn op(&self, id: Id) -> &'m str {
        match self.nodes[id].role {
            Role::Op => &self.nodes[id].def.op,
            Role::Result { .. } => "Identity",
            Role::Call | Role::Done => "NoOp",
            Role::Argument => "_Arg",
        }
    }

    pub fn origin(&self, id: Id) -> Origin {
        Origin::new(self.nodes[id].name.clone(), self.nodes[id].def.op.as_str())
    }

    /// The name by which [`Flat::tensor`] finds this again.
    pub fn label(&self, tensor: Ref) -> Label {
        let node = &self.nodes[tensor.node];
        let port = if let Role::Result { port, .. } = node.role { port } else { tensor.port };
        Label { node: node.name.clone(), port }
    }

    /// Whether the node runs a function that writes a variable or a table.
    pub fn runs_a_write(&mut self, id: Id) -> bool {
        let def = self.nodes[id].def;
        called_functions(def).any(|name| self.library.summary(name).is_ok_and(|summary| summary.writes))
    }

    /// Whether the node is an assertion, or runs a function that has one.
    pub fn checks_the_feed(&mut self, id: Id) -> bool {
        let def = self.nodes[id].def;
        crate::lower::is_check(&def.op)
            || called_functions(def).any(|name| self.library.summary(name).is_ok_and(|summary| summary.checks))
    }

    fn instantiate(&mut self, function: Rc<Function<'m>>, prefix: String, operands: Operands) -> usize {
        self.instances.push(Instance { nodes: vec![None; function.nodes.len()], function, prefix, operands });
        self.instances.len() - 1
    }

    fn push(&mut self, name: Arc<str>, def: &'m NodeDef, role: Role, instance: usize) -> Id {
        self.nodes.push(FlatNode { name, def, role, instance, edges: None });
        self.nodes.len() - 1
    }

    /// The node of this name in a function's instance.
    fn member(&mut self, instance: usize, name: &str) -> Option<Id> {
        let Instance { function, prefix, nodes, .. } = &self.instances[instance];
        let index = *function.by_name.get(name)?;
        if let Some(id) = nodes[index] {
            return Some(id);
        }
        let def = &function.nodes[index];
        let role = if self.library.callee(def).is_some() { Role::Call } else { Role::Op };
        let id = self.push([prefix, name].concat().into(), def, role, instance);
        self.instances[instance].nodes[index] = Some(id);
        Some(id)
    }

    fn callee(&mut self, call: Id) -> Result<usize> {
        if let Some(&instance) = self.callees.get(&call) {
            return Ok(instance);
        }
        let name = self.library.callee(self.nodes[call].def).unwrap_or_default();
        let function = self.library.function(name).map_err(|error| error.at(&self.origin(call)))?;
        let instance = self.instantiate(function, format!("{}/", self.nodes[call].name), Operands::OfCall(call));
        self.callees.insert(call, instance);
        Ok(instance)
    }

    /// An output of a node. Each result of a call is a node of its own, so that unused ones are never reached.
    pub fn output(&mut self, node: Id, port: usize) -> Ref {
        let tensor = Ref { node, port };
        let FlatNode { name, def, role: Role::Call, instance, .. } = &self.nodes[node] else { return tensor };
        if !self.results.contains_key(&tensor) {
            let id = self.push(name.clone(), def, Role::Result { call: node, port }, *instance);
            self.results.insert(tensor, id);
        }
        Ref { node: self.results[&tensor], port: 0 }
    }

    pub fn edges(&mut self, id: Id) -> Result<Rc<Edges>> {
        if let Some(edges) = &self.nodes[id].edges {
            return Ok(edges.clone());
        }
        let edges = Rc::new(self.find_edges(id).map_err(|error| error.at(&self.origin(id)))?);
        self.nodes[id].edges = Some(edges.clone());
        Ok(edges)
    }

    fn find_edges(&mut self, id: Id) -> Result<Edges> {
        let FlatNode { def, role, instance, .. } = self.nodes[id];
        let mut edges = Edges::default();
        match role {
            Role::Op | Role::Call => {
                for input in &def.input {
                    match input.strip_prefix('^') {
                        Some(name) => edges.controls.extend(self.control(instance, name)?),
                        None if role == Role::Op => edges.inputs.push(self.operand(instance, input)?),
                        None => {}
                    }
                }
                if role == Role::Call {
                    let callee = self.callee(id)?;
                    edges.controls.extend(self.control_results(callee)?);
                }
            }
            Role::Result { call, port } => {
                let callee = self.callee(call)?;
                edges.inputs.push(self.result(callee, port)?);
                edges.controls.push(call);
            }
            Role::Done => edges.controls = self.control_results(instance)?,
            Role::Argument => {}
        }
        Ok(edges)
    }

    fn control_results(&mut self, instance: usize) -> Result<Vec<Id>> {
        let names = self.instances[instance].function.control_results.clone();
        names.into_iter().filter_map(|name| self.control(instance, name).transpose()).collect()
    }

    fn result(&mut self, instance: usize, port: usize) -> Result<Ref> {
        match self.instances[instance].function.results.get(port) {
            Some(name) => self.operand(instance, name),
            None => bail!("the function has no result {port}"),
        }
    }

    /// The function `name` as the body number `which` of the node `id`.
    pub fn body(&mut self, id: Id, which: usize, name: &str) -> Result<Rc<FunctionBody>> {
        if let Some(body) = self.bodies.get(&(id, which)) {
            return Ok(body.clone());
        }
        let (function, def, next) = (self.library.function(name)?, self.nodes[id].def, self.instances.len());
        let prefix = format!("{}/{name}/", self.nodes[id].name);
        let argument = |name: &&str| self.push([&prefix, *name].concat().into(), def, Role::Argument, next);
        let arguments: Vec<_> = function.arguments.iter().map(argument).collect();
        let instance = self.instantiate(function.clone(), prefix, Operands::Bound(arguments.clone()));
        let results = (0..function.results.len()).map(|port| self.result(instance, port)).collect::<Result<_>>()?;
        let done = self.push(self.nodes[id].name.clone(), def, Role::Done, instance);
        let body = Rc::new(FunctionBody { arguments, results, done });
        self.bodies.insert((id, which), body.clone());
        Ok(body)
    }

    /// The first tensor before `tensor` that is not an `Identity`.
    pub fn skip_identities(&mut self, mut tensor: Ref) -> Result<Ref> {
        let mut steps = 0;
        while self.op(tensor.node) == "Identity" {
            steps += 1;
            ensure!(steps <= self.len(), "the graph has a cycle through {}", self.nodes[tensor.node].name);
            let lacking = || Diagnostic::new("an Identity has no operand");
            tensor = *self.edges(tensor.node)?.inputs.first().ok_or_else(lacking)?;
        }
        Ok(tensor)
    }
}
