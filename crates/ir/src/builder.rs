use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};
use tfport_tensor::{Constant, Tensor};

use crate::op::Compare;
use crate::{Diagnostic, Dim, Graph, Label, Node, NodeId, Op, Origin, Result, Type, Value, Values, ensure, rules};

/// How deep calls, branches and loops may nest.
pub const MAX_DEPTH: usize = 100;
/// How many nodes a model may have after inlining.
pub const MAX_NODES: usize = 5_000_000;

/// Computes a node whose operands are constants. The runtime supplies it, so that this crate needs no kernels.
pub trait Fold: Send + Sync {
    /// Evaluates a primitive whose operands and results are all tensors. It may be a `Case` or a `While`.
    fn fold(&self, op: &Op, inputs: &[Tensor]) -> Result<Vec<Tensor>>;
}

/// Builds a graph. Each node is typed as it is added; small constants are folded, and equal nodes are merged.
///
/// Bodies of branches and loops are built in place: a value from outside becomes an input of the body when used.
pub struct Builder {
    pub(crate) scopes: Vec<Scope>,
    pub(crate) folder: Arc<dyn Fold>,
    pub(crate) eager: bool,
    origin: Origin,
    added: usize,
}

/// A graph under construction.
#[derive(Default)]
pub(crate) struct Scope {
    pub graph: Graph,
    merged: FxHashMap<(Op, Values), NodeId>,
    /// Values of the enclosing scope, and the inputs that stand for them here.
    pub captures: Vec<(Value, Value)>,
    captured: FxHashMap<Value, Value>,
    /// Expressions that a node has required not to be negative.
    pub sizes: FxHashSet<Dim>,
}

impl Builder {
    pub fn new(folder: Arc<dyn Fold>) -> Self {
        Self { scopes: vec![Scope::default()], folder, eager: false, origin: Origin::default(), added: 0 }
    }

    /// A builder that folds constants of any size, and reports a failure to.
    pub fn eager(folder: Arc<dyn Fold>) -> Self {
        Self { eager: true, ..Self::new(folder) }
    }

    /// What computes this builder's constants.
    pub fn folder(&self) -> Arc<dyn Fold> {
        self.folder.clone()
    }

    /// Sets the user's node that the next nodes are made for, and returns the last one.
    pub fn set_origin(&mut self, origin: Origin) -> Origin {
        std::mem::replace(&mut self.origin, origin)
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// How many bodies are open.
    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    pub(crate) fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the outermost scope is never closed")
    }

    /// Adds an input to the innermost graph.
    pub fn input(&mut self, name: &str, ty: Type) -> Value {
        self.input_at(self.depth(), name, rules::with_contents(ty))
    }

    fn input_at(&mut self, depth: usize, name: &str, ty: Type) -> Value {
        let op = Op::Input(self.scopes[depth].graph.inputs.len());
        let value = self.push(depth, op, Values::new(), smallvec![ty]);
        self.scopes[depth].graph.inputs.push((name.into(), value));
        value
    }

    pub fn constant(&mut self, constant: impl Into<Constant>) -> Value {
        let constant = constant.into();
        let ty = rules::constant_type(&constant);
        self.source(self.depth(), Op::Const(constant), ty)
    }

    fn source(&mut self, depth: usize, op: Op, ty: Type) -> Value {
        let key = (op, Values::new());
        if let Some(&node) = self.scopes[depth].merged.get(&key) {
            return Value::new(node, 0).at_depth(depth);
        }
        let value = self.push(depth, key.0.clone(), Values::new(), smallvec![ty]);
        self.scopes[depth].merged.insert(key, value.node);
        value
    }

    /// Adds a primitive that has one result.
    pub fn emit(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        let results = self.emit_many(op, inputs)?;
        ensure!(results.len() == 1, "expected one result, not {}", results.len());
        Ok(results[0])
    }

    /// Adds a primitive. `Case` and `While` have methods of their own.
    pub fn emit_many(&mut self, op: Op, inputs: &[Value]) -> Result<Values> {
        self.emit_with(op, inputs, rules::infer).map_err(|error| error.at(&self.origin))
    }

    pub(crate) fn emit_with(
        &mut self,
        op: Op,
        inputs: &[Value],
        infer: impl FnOnce(&Op, &mut rules::Operands<'_>) -> Result<SmallVec<[Type; 1]>>,
    ) -> Result<Values> {
        if let Op::Const(constant) = op {
            return Ok(smallvec![self.constant(constant)]);
        }
        if self.added > MAX_NODES * 4 {
            return Err(Diagnostic::new("the model needs more than 5 million nodes after inlining"));
        }
        let depth = self.depth();
        let key = (op, inputs.iter().map(|&input| self.local(input)).collect::<Values>());
        if let Some(&node) = self.scopes[depth].merged.get(&key) {
            return Ok(self.results(Value::new(node, 0).at_depth(depth)));
        }
        let (op, inputs) = &key;
        let mut operands = rules::Operands::new(inputs.iter().map(|&v| self.ty(v)).collect(), &self.scopes);
        let types = infer(op, &mut operands)?;
        if let Some([a, b]) = self.asserted_equal(op, inputs) {
            operands.unify(a, b);
        }
        let (equalities, sizes) = operands.into_facts();
        if depth == 0 {
            self.scopes[0].graph.equalities.extend(equalities);
        }
        self.scope().sizes.extend(sizes);
        if let Some(simpler) = self.simplify(op, inputs, &types)? {
            return Ok(simpler);
        }
        let first = self.push(depth, op.clone(), inputs.clone(), types.into_iter().map(rules::with_contents).collect());
        if op.is_deterministic() {
            self.scopes[depth].merged.insert(key, first.node);
        }
        Ok(self.results(first))
    }

    /// The two integers, if the node asserts that they are equal. Sizes of inputs can then share a name.
    fn asserted_equal(&self, op: &Op, inputs: &[Value]) -> Option<[&Dim; 2]> {
        let comparison = self.node(*inputs.first().filter(|_| matches!(op, Op::Assert(_)))?);
        let [a, b] = comparison.inputs[..] else { return None };
        let integer = |value: Value| self.ty(value).contents.as_ref()?.first();
        (comparison.op == Op::Compare(Compare::Equal)).then_some([integer(a)?, integer(b)?])
    }

    fn results(&self, first: Value) -> Values {
        (0..self.node(first).types.len()).map(|port| first.sibling(port)).collect()
    }

    fn push(&mut self, depth: usize, op: Op, inputs: Values, types: SmallVec<[Type; 1]>) -> Value {
        self.added += 1;
        let node = Node { op, inputs, labels: smallvec![None; types.len()], types, origin: self.origin.clone() };
        Value::new(self.scopes[depth].graph.push(node), 0).at_depth(depth)
    }

    /// `value` as the innermost graph sees it. Constants and tables are repeated there, not passed in.
    pub fn local(&mut self, mut value: Value) -> Value {
        for depth in usize::from(value.depth) + 1..self.scopes.len() {
            if let Some(&known) = self.scopes[depth].captured.get(&value) {
                value = known;
                continue;
            }
            let (node, ty) = (self.node(value), self.ty(value).clone());
            let (origin, source) = (node.origin.clone(), matches!(node.op, Op::Const(_) | Op::Table(_)));
            let source = source.then(|| node.op.clone());
            let current = self.set_origin(origin);
            let inner = if let Some(op) = source {
                self.source(depth, op, ty)
            } else {
                let inner = self.input_at(depth, "", ty);
                self.scopes[depth].captures.push((value, inner));
                inner
            };
            self.set_origin(current);
            self.scopes[depth].captured.insert(value, inner);
            value = inner;
        }
        value
    }

    /// The node that gives `value`.
    pub fn node(&self, value: Value) -> &Node {
        self.scopes[usize::from(value.depth)].graph.node(value.node)
    }

    pub fn ty(&self, value: Value) -> &Type {
        &self.node(value).types[value.port()]
    }

    /// Records that `value` equals a tensor of the user's model, unless it already stands for one.
    pub fn label(&mut self, value: Value, label: Label) {
        self.scopes[usize::from(value.depth)].graph.nodes[value.node].labels[value.port()].get_or_insert(label);
    }

    /// The graph with these outputs. Every body must be closed.
    pub fn finish(mut self, outputs: Vec<(String, Value)>) -> Graph {
        assert_eq!(self.depth(), 0, "a body was left open");
        let mut graph = self.scopes.remove(0).graph;
        graph.outputs = outputs;
        graph.seal()
    }
}

impl Value {
    fn at_depth(mut self, depth: usize) -> Self {
        self.depth = depth as u8;
        self
    }
}
