//! Passes build a new graph from an old one, node by node.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::matcher::{Match, require};
use crate::{Builder, Dim, Fold, Graph, Node, NodeId, Op, Result, Type, Value, Values};

/// A node of the old graph that is about to be rebuilt.
pub struct Site<'a> {
    /// The old graph, which knows who uses what.
    pub graph: &'a Graph,
    pub id: NodeId,
    pub node: &'a Node,
    /// The node's operands in the new graph. Match on these, through the builder.
    pub inputs: &'a [Value],
}

impl Site<'_> {
    /// The node's operands in the new graph, if it has `N`.
    pub fn operands<const N: usize>(&self) -> Match<[Value; N]> {
        self.inputs.try_into().or(Err("the node has another number of operands".into()))
    }

    /// Misses if this operand has another user, for whom it would be computed again.
    pub fn require_sole_use(&self, operand: usize) -> Match<()> {
        require(self.graph.is_used_once(self.node.inputs[operand].node), "the operand has another user")
    }
}

/// Gives a node's results in the new graph, or `None` to keep the node. Nodes that end up unused are dropped.
pub type Rule<'a> = dyn FnMut(&mut Builder, &Site<'_>) -> Result<Option<Values>> + 'a;

impl Graph {
    /// A copy in which `rule` has had its say on every node, those in bodies too.
    pub fn rewrite(&self, folder: &Arc<dyn Fold>, rule: &mut Rule<'_>) -> Result<Self> {
        self.rewrite_with_inputs(folder, &mut |_, ty| Some(ty.clone()), rule)
    }

    /// As [`Graph::rewrite`], with a new type for each input. `None` removes an input, which must be unused.
    pub fn rewrite_with_inputs(
        &self,
        folder: &Arc<dyn Fold>,
        retype: &mut dyn FnMut(usize, &Type) -> Option<Type>,
        rule: &mut Rule<'_>,
    ) -> Result<Self> {
        let mut builder = Builder::new(folder.clone());
        let mut given = FxHashMap::default();
        for (index, (name, value)) in self.inputs.iter().enumerate() {
            if let Some(ty) = retype(index, self.ty(*value)) {
                builder.set_origin(self.node(value.node).origin.clone());
                given.insert(*value, builder.input(name, Type { contents: None, ..ty }));
            }
        }
        let outputs = builder.copy(self, &given, &self.output_values(), rule)?;
        Ok(builder.finish(self.outputs.iter().map(|(name, _)| name.clone()).zip(outputs).collect()))
    }

    pub fn output_values(&self) -> Vec<Value> {
        self.outputs.iter().map(|(_, value)| *value).collect()
    }

    /// A copy with no `Assert` and no `Keep`, and nothing that only they needed.
    pub fn without_asserts(&self, folder: &Arc<dyn Fold>) -> Result<Self> {
        self.rewrite(folder, &mut |_, site| Ok(matches!(site.node.op, Op::Assert(_) | Op::Keep).then(Values::new)))
    }

    /// A copy in which input sizes that must be equal are one symbol, or a number; `None` if they already are.
    /// Of two names, the one that satisfies `preferred` stays, or else the earlier input's.
    pub fn with_unified_sizes(&self, folder: &Arc<dyn Fold>, preferred: &dyn Fn(&str) -> bool) -> Result<Option<Self>> {
        let mut order = FxHashMap::default();
        for dim in self.inputs.iter().flat_map(|(_, value)| self.ty(*value).shape.iter().flatten()) {
            let position = order.len();
            order.entry(dim).or_insert(position);
        }
        let mut parents: FxHashMap<&Dim, &Dim> = FxHashMap::default();
        fn root<'a>(parents: &FxHashMap<&'a Dim, &'a Dim>, dim: &'a Dim) -> &'a Dim {
            std::iter::successors(Some(dim), |dim| parents.get(dim).copied()).last().unwrap_or(dim)
        }
        for (a, b) in &self.equalities {
            let mut roots = [root(&parents, a), root(&parents, b)];
            roots.sort_by_key(|dim| dim.name().map(|name| (!preferred(name), order.get(dim).copied())));
            if roots[0] != roots[1] && roots[1].name().is_some() {
                parents.insert(roots[1], roots[0]);
            }
        }
        if parents.is_empty() {
            return Ok(None);
        }
        let mut retype = |_, ty: &Type| {
            let shape = ty.shape.as_ref().map(|dims| dims.iter().map(|dim| root(&parents, dim).clone()).collect());
            Some(Type::maybe_ranked(ty.dtype, shape))
        };
        self.rewrite_with_inputs(folder, &mut retype, &mut |_, _| Ok(None)).map(Some)
    }
}

impl Builder {
    /// Adds the nodes of `graph` to this one, reading `inputs`, and returns its outputs.
    pub fn inline(&mut self, graph: &Graph, inputs: &[Value], rule: &mut Rule<'_>) -> Result<Vec<Value>> {
        let given = graph.inputs.iter().map(|(_, value)| *value).zip(inputs.iter().copied()).collect();
        self.copy(graph, &given, &graph.output_values(), rule)
    }

    /// Copies the part of `graph` between the values that are `given` and those `wanted`, and the effects that
    /// need nothing more.
    pub fn copy(
        &mut self,
        graph: &Graph,
        given: &FxHashMap<Value, Value>,
        wanted: &[Value],
        rule: &mut Rule<'_>,
    ) -> Result<Vec<Value>> {
        let outer_origin = self.origin().clone();
        let mut copies: Vec<Option<Values>> = Vec::with_capacity(graph.len());
        let find = |copies: &[Option<Values>], value: Value| {
            given.get(&value).or_else(|| copies[value.node.index()].as_ref()?.get(value.port())).copied()
        };
        for (id, node) in graph.nodes() {
            self.set_origin(node.origin.clone());
            let inputs: Option<Values> = node.inputs.iter().map(|&input| find(&copies, input)).collect();
            copies.push(match inputs.filter(|_| !matches!(node.op, Op::Input(_))) {
                Some(inputs) => {
                    let site = Site { graph, id, node, inputs: &inputs };
                    Some(self.copy_node(&site, rule).map_err(|error| error.at(&node.origin))?)
                }
                None => None,
            });
            for (port, label) in node.labels.iter().enumerate() {
                if let (Some(label), Some(value)) = (label, find(&copies, Value::new(id, port))) {
                    self.label(value, label.clone());
                }
            }
        }
        self.set_origin(outer_origin);
        Ok(wanted.iter().map(|&value| find(&copies, value).expect("a wanted value needs only given ones")).collect())
    }

    /// Adds the node at `site` as it is, unless `rule` has something else for it, or for a node in its bodies.
    pub fn copy_node(&mut self, site: &Site<'_>, rule: &mut Rule<'_>) -> Result<Values> {
        if let Some(results) = rule(self, site)? {
            return Ok(results);
        }
        if let Op::Case(branches) = &site.node.op {
            return self.case(site.inputs[0], branches.len(), &mut |builder, index| {
                builder.inline(&branches[index], &site.inputs[1..], rule)
            });
        }
        let Op::While { condition, body } = &site.node.op else {
            return self.emit_many(site.node.op.clone(), site.inputs);
        };
        let (initial, fixed) = site.inputs.split_at(body.outputs.len());
        let rule = std::cell::RefCell::new(rule);
        let run = |builder: &mut Self, graph: &Graph, carried: &[Value]| {
            builder.inline(graph, &[carried, fixed].concat(), *rule.borrow_mut())
        };
        self.while_loop(initial, &mut |b, v| Ok(run(b, condition, v)?[0]), &mut |b, v| run(b, body, v))
    }
}
