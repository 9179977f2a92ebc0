//! The three spellings of a tensor: in a graph, in a function, and on the command line.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tfport_ir::{Diagnostic, Label, Result, bail};
use tfport_proto::tensorflow::NodeDef;
use tfport_proto::tensorflow::attr_value::Value as Attr;

use super::{Flat, Id, Operands, Ref, Role};

/// The output arguments of the ops that have several, as `testdata/op_outputs.py` lists them.
static OUTPUT_ARGUMENTS: LazyLock<FxHashMap<&str, &str>> = LazyLock::new(|| {
    include_str!("outputs.tsv").lines().chain(ADDED_OPS.lines()).filter_map(|line| line.split_once('\t')).collect()
});

/// The same for the ops of libraries, which TensorFlow does not know.
const ADDED_OPS: &str = include_str!("library_outputs.tsv");

fn missing(name: &str) -> Diagnostic {
    Diagnostic::new(format_args!("the input `{name}` names no node of the graph"))
}

impl Flat<'_> {
    /// A node by its full name, which may lead into calls.
    pub fn find(&mut self, mut name: &str) -> Option<Id> {
        let mut instance = 0;
        loop {
            if let Some(id) = self.member(instance, name) {
                return Some(id);
            }
            let (call, rest) = name.match_indices('/').find_map(|(slash, _)| {
                let call = self.member(instance, &name[..slash]).filter(|&id| self.node(id).role == Role::Call)?;
                Some((call, &name[slash + 1..]))
            })?;
            (instance, name) = (self.callee(call).ok()?, rest);
        }
    }

    /// A tensor by its full name.
    pub fn tensor(&mut self, name: &str) -> Option<Ref> {
        let (node, port) = Label::split(name);
        self.find(node).map(|node| self.output(node, port))
    }

    /// A control input. One that names an argument orders nothing.
    pub(super) fn control(&mut self, instance: usize, name: &str) -> Result<Option<Id>> {
        match self.member(instance, name) {
            None if !self.instances[instance].function.argument_positions.contains_key(name) => Err(missing(name)),
            found => Ok(found),
        }
    }

    /// A data input, as the nodes of `instance` spell it.
    pub(super) fn operand(&mut self, instance: usize, name: &str) -> Result<Ref> {
        if instance == 0 {
            let (node, port) = Label::split(name);
            return self.member(0, node).map(|node| self.output(node, port)).ok_or_else(|| missing(name));
        }
        let (head, index) = Label::split(name);
        if let Some((node, argument)) = head.rsplit_once(':') {
            let node = self.member(instance, node).ok_or_else(|| missing(name))?;
            let port = self.first_port(node, argument).ok_or_else(|| missing(name))?;
            return Ok(self.output(node, port.saturating_add(index)));
        }
        let position = *self.instances[instance].function.argument_positions.get(head).ok_or_else(|| missing(name))?;
        match &self.instances[instance].operands {
            Operands::Bound(arguments) => Ok(Ref { node: arguments[position], port: 0 }),
            &Operands::OfCall(call) => match self.node(call).def.input.get(position) {
                Some(input) if !input.starts_with('^') => self.operand(self.node(call).instance, input),
                _ => bail!("the call `{}` has no operand for the argument `{head}`", self.node(call).name),
            },
        }
    }

    /// Where the tensors of one output argument start among all of a node's outputs.
    fn first_port(&self, node: Id, argument: &str) -> Option<usize> {
        let def = self.node(node).def;
        if let Some(signature) = self.library.signature(&def.op) {
            return signature.output_arg.iter().position(|output| output.name == argument);
        }
        let Some(arguments) = OUTPUT_ARGUMENTS.get(def.op.as_str()) else { return Some(0) };
        let mut port = 0usize;
        for spelled in arguments.split('\t') {
            let (name, count) = spelled.split_once('*').map_or((spelled, 1), |(name, attr)| (name, count(def, attr)));
            if name == argument {
                return Some(port);
            }
            port = port.saturating_add(count);
        }
        None
    }
}

/// The number that an attribute states, or the number of types that it lists. The default is none.
fn count(def: &NodeDef, attr: &str) -> usize {
    match def.attr.get(attr).and_then(|attr| attr.value.as_ref()) {
        Some(Attr::I(number)) => usize::try_from(*number).unwrap_or(0),
        Some(Attr::List(list)) => list.r#type.len(),
        _ => 0,
    }
}
