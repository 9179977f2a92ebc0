//! A graph's functions, and the limits on inlining them.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use tfport_ir::{Diagnostic, MAX_DEPTH, MAX_NODES, Result, bail, ensure};
use tfport_proto::tensorflow::attr_value::Value as Attr;
use tfport_proto::tensorflow::{FunctionDef, GraphDef, NodeDef, OpDef};

use crate::lower;

#[derive(Default)]
pub(super) struct Function<'m> {
    pub nodes: &'m [NodeDef],
    pub by_name: FxHashMap<&'m str, usize>,
    pub arguments: Vec<&'m str>,
    pub argument_positions: FxHashMap<&'m str, usize>,
    pub results: Vec<&'m str>,
    pub control_results: Vec<&'m str>,
}

impl<'m> Function<'m> {
    pub fn top(nodes: &'m [NodeDef]) -> Result<Self> {
        let mut by_name = FxHashMap::with_capacity_and_hasher(nodes.len(), Default::default());
        for (index, node) in nodes.iter().enumerate() {
            ensure!(by_name.insert(node.name.as_str(), index).is_none(), "two nodes are named `{}`", node.name);
        }
        Ok(Self { nodes, by_name, ..Self::default() })
    }

    fn new(def: &'m FunctionDef, signature: &'m OpDef) -> Result<Self> {
        let arguments: Vec<_> = signature.input_arg.iter().map(|argument| argument.name.as_str()).collect();
        let results = signature.output_arg.iter().map(|output| match def.ret.get(&output.name) {
            Some(tensor) => Ok(tensor.as_str()),
            None => bail!("the function `{}` does not set its result `{}`", signature.name, output.name),
        });
        Ok(Self {
            argument_positions: arguments.iter().copied().zip(0..).collect(),
            arguments,
            results: results.collect::<Result<_>>()?,
            control_results: def.control_ret.values().map(String::as_str).collect(),
            ..Self::top(&def.node_def)?
        })
    }
}

/// A function with everything that it calls.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    nodes: usize,
    depth: usize,
    pub writes: bool,
    pub checks: bool,
}

pub(super) struct Library<'m> {
    defs: FxHashMap<&'m str, (&'m FunctionDef, &'m OpDef)>,
    functions: FxHashMap<&'m str, Rc<Function<'m>>>,
    summaries: FxHashMap<&'m str, Summary>,
}

/// The functions that a node's attributes name.
pub(crate) fn called_functions(def: &NodeDef) -> impl Iterator<Item = &str> {
    let attrs = def.attr.iter().filter(|(key, _)| !key.starts_with('_'));
    let functions = attrs.flat_map(|(_, attr)| match &attr.value {
        Some(Attr::Func(function)) => std::slice::from_ref(function),
        Some(Attr::List(list)) => &list.func,
        _ => &[],
    });
    functions.map(|function| function.name.as_str())
}

impl<'m> Library<'m> {
    pub fn new(graph: &'m GraphDef) -> Self {
        let defs = graph.library.iter().flat_map(|library| &library.function);
        let defs = defs.filter_map(|def| def.signature.as_ref().map(|signature| (&*signature.name, (def, signature))));
        Self { defs: defs.collect(), functions: FxHashMap::default(), summaries: FxHashMap::default() }
    }

    pub fn signature(&self, name: &str) -> Option<&'m OpDef> {
        self.defs.get(name).map(|(_, signature)| *signature)
    }

    /// The function that a plain call runs. Old graphs use its name as the op type.
    pub fn callee(&self, def: &'m NodeDef) -> Option<&'m str> {
        match def.op.as_str() {
            // Joining requests into batches is the server's business.
            "PartitionedCall" | "StatefulPartitionedCall" | "BatchFunction" => called_functions(def).next(),
            op => self.defs.contains_key(op).then_some(op),
        }
    }

    pub fn function(&mut self, name: &str) -> Result<Rc<Function<'m>>> {
        if let Some(function) = self.functions.get(name) {
            return Ok(function.clone());
        }
        self.summary(name)?;
        let (def, signature) = self.defs[name];
        let function = Rc::new(Function::new(def, signature)?);
        self.functions.insert(&signature.name, function.clone());
        Ok(function)
    }

    /// Fails if inlining the function would pass a limit, before any of it is done.
    pub fn summary(&mut self, name: &str) -> Result<Summary> {
        self.summarise(name, 1)
    }

    fn summarise(&mut self, name: &str, level: usize) -> Result<Summary> {
        if let Some(&summary) = self.summaries.get(name) {
            return Ok(summary);
        }
        let Some(&(def, signature)) = self.defs.get(name) else { bail!("the graph has no function `{name}`") };
        let too_deep = || {
            Diagnostic::new(format_args!("calls are nested more than {MAX_DEPTH} deep at the function `{name}`"))
                .with_help("recursive functions are not supported; write the recursion as a loop")
        };
        if level > MAX_DEPTH {
            return Err(too_deep());
        }
        let mut summary = Summary { nodes: def.node_def.len(), depth: 1, writes: false, checks: false };
        for node in &def.node_def {
            summary.writes |= lower::writes_state(&node.op);
            summary.checks |= lower::is_check(&node.op);
            let direct = self.defs.contains_key(node.op.as_str()).then_some(node.op.as_str());
            for callee in called_functions(node).chain(direct) {
                let inner = self.summarise(callee, level + 1)?;
                summary.nodes = summary.nodes.saturating_add(inner.nodes);
                summary.depth = summary.depth.max(inner.depth + 1);
                summary.writes |= inner.writes;
                summary.checks |= inner.checks;
            }
        }
        if summary.depth > MAX_DEPTH {
            return Err(too_deep());
        }
        ensure!(summary.nodes <= MAX_NODES, "inlining the function `{name}` gives more than 5 million nodes");
        self.summaries.insert(&signature.name, summary);
        Ok(summary)
    }
}
