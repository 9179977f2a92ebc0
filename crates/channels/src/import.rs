//! A spec's nodes: for each channel three vectors of features, and the channel that reads them.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use tfport_ir::{
    Builder, Diagnostic, Dim, Fold, Graph, Input, Interface, Label, Origin, Port, Result, Setting, Type, Value, ensure,
    phrase,
};
use tfport_source::{Declared, Import, NodeKind, Outline, OutlineNode, Prefix, no_such_tensor, with_symbols};
use tfport_tensor::DType;

use crate::spec::Channel;

/// What is fed for each feature.
const PARTS: [(&str, DType); 3] = [("indices", DType::I32), ("ids", DType::I64), ("weights", DType::F32)];

impl Channel {
    pub fn inputs(&self) -> [Declared; 3] {
        PARTS.map(|(part, dtype)| Declared {
            key: format!("{}/{part}", self.name),
            tensor: format!("{}/{part}:0", self.node),
            dtype: Some(dtype),
            shape: None,
        })
    }

    pub fn output(&self) -> Declared {
        Declared { key: self.name.clone(), tensor: format!("{}:0", self.node), dtype: Some(self.dtype()), shape: None }
    }

    fn dtype(&self) -> DType {
        if self.embedding.is_some() { DType::F32 } else { DType::I32 }
    }

    fn shape(&self) -> Vec<i64> {
        let columns = self.embedding.as_ref().map(|embedding| embedding.matrix.shape()[1] as i64);
        [self.slots].into_iter().chain(columns).collect()
    }
}

#[derive(Clone, Copy)]
enum Node<'s> {
    Features(&'s Channel, DType),
    Channel(&'s Channel),
}

pub(crate) struct Importer<'s> {
    channels: &'s [Channel],
    nodes: HashMap<String, Node<'s>>,
    folder: Arc<dyn Fold>,
}

/// A graph under construction, and its outline.
struct Draft {
    builder: Builder,
    outline: Outline,
    /// The value of each node of the outline.
    values: Vec<Value>,
    /// Each node's position in the outline, by name.
    positions: HashMap<Arc<str>, usize>,
}

impl Draft {
    /// Records that `value` is the result of the node that the builder is at, and gives that node's position.
    fn add(&mut self, value: Value, kind: NodeKind, inputs: Vec<usize>) -> usize {
        let origin = self.builder.origin().clone();
        let position = self.values.len();
        self.builder.label(value, Label { node: origin.name.clone(), port: 0 });
        self.values.push(value);
        self.positions.insert(origin.name.clone(), position);
        let types = vec![Some(self.builder.ty(value).clone())];
        let plain_name = origin.name.to_string();
        self.outline.nodes.push(OutlineNode { origin, plain_name, kind, inputs, types, supported: true });
        position
    }
}

impl<'s> Importer<'s> {
    pub fn new(channels: &'s [Channel], folder: Arc<dyn Fold>) -> Self {
        let mut nodes = HashMap::new();
        for channel in channels {
            nodes.insert(channel.node.clone(), Node::Channel(channel));
            nodes.extend(
                PARTS.map(|(part, dtype)| (format!("{}/{part}", channel.node), Node::Features(channel, dtype))),
            );
        }
        Self { channels, nodes, folder }
    }

    fn find(&self, tensor: &str) -> Result<(Origin, Node<'s>)> {
        match Label::split(tensor) {
            (name, 0) => match self.nodes.get(name) {
                Some(&node @ Node::Features(..)) => Ok((Origin::new(name, "Features"), node)),
                Some(&node @ Node::Channel(_)) => Ok((Origin::new(name, "Channel"), node)),
                None => Err(no_such_tensor(tensor)),
            },
            _ => Err(no_such_tensor(tensor)),
        }
    }

    fn feed(&self, draft: &mut Draft, input: &Input) -> Result<usize> {
        let (origin, _) = self.find(&input.tensor)?;
        ensure!(!draft.positions.contains_key(&origin.name), "`{}` is an input twice", input.tensor);
        draft.builder.set_origin(origin);
        let Port { name, dtype, shape } = &input.port;
        let value = match &input.fixed {
            Some(fixed) => draft.builder.constant(fixed.clone()),
            None => draft.builder.input(name, Type::maybe_ranked(*dtype, shape.clone())),
        };
        Ok(draft.add(value, NodeKind::Other, Vec::new()))
    }

    /// The position of the node that gives `tensor`, which is built if need be.
    fn reach(&self, draft: &mut Draft, tensor: &str) -> Result<usize> {
        let (origin, node) = self.find(tensor)?;
        if let Some(&position) = draft.positions.get(&origin.name) {
            return Ok(position);
        }
        let Node::Channel(channel) = node else {
            let problem = Diagnostic::new("the outputs need these features, but they are not among the inputs");
            return Err(problem.at(&origin).with_help(phrase!(
                "add them to {}, or fix them with {}",
                Setting::Inputs,
                Setting::Set
            )));
        };
        let inputs = self.reach_all(draft, channel.inputs().iter().map(|input| &input.tensor))?;
        draft.builder.set_origin(origin);
        let value = channel.build(&mut draft.builder, std::array::from_fn(|part| draft.values[inputs[part]]))?;
        Ok(draft.add(value, NodeKind::Layer, inputs))
    }

    /// The error lists every problem.
    fn reach_all<'t>(&self, draft: &mut Draft, tensors: impl Iterator<Item = &'t String>) -> Result<Vec<usize>> {
        let (positions, problems): (_, Vec<_>) = tensors.map(|tensor| self.reach(draft, tensor)).partition_result();
        Diagnostic::all(problems.into_iter().flat_map(Diagnostic::split)).map_or(Ok(positions), Err)
    }

    /// Builds all that `interface` needs, and gives its outputs.
    fn build(&self, draft: &mut Draft, interface: &Interface) -> Result<Vec<(String, Value)>> {
        for input in &interface.inputs {
            let position = self.feed(draft, input)?;
            draft.outline.ports.insert(input.tensor.clone(), position);
        }
        let positions = self.reach_all(draft, interface.outputs.iter().map(|output| &output.tensor))?;
        let mut outputs = Vec::new();
        for (output, position) in interface.outputs.iter().zip(positions) {
            draft.outline.ports.insert(output.tensor.clone(), position);
            outputs.push((output.name.clone(), draft.values[position]));
        }
        Ok(outputs)
    }
}

impl Import for Importer<'_> {
    fn loose_inputs(&self) -> Vec<String> {
        self.channels.iter().flat_map(Channel::inputs).map(|port| port.tensor).collect()
    }

    fn loose_outputs(&self) -> Result<Vec<String>> {
        Ok(self.channels.iter().map(|channel| channel.output().tensor).collect())
    }

    fn input(&mut self, declared: &Declared, _: &[Declared]) -> Result<Input> {
        let (dtype, shape) = match self.find(&declared.tensor)?.1 {
            // An embedded channel's vectors share their length, so that a feed whose lengths differ does not fit.
            Node::Features(channel, dtype) if channel.embedding.is_some() => {
                (dtype, with_symbols(&format!("{}/ids", channel.name), vec![None]))
            }
            Node::Features(_, dtype) => (dtype, with_symbols(&declared.key, vec![None])),
            Node::Channel(channel) => (channel.dtype(), channel.shape().into_iter().map(Dim::Known).collect()),
        };
        let port = Port { name: declared.key.clone(), dtype, shape: Some(shape) };
        Ok(Input { port, tensor: declared.tensor.clone(), fixed: None })
    }

    fn import(&mut self, interface: &mut Interface) -> Result<Graph> {
        self.import_with_outline(interface).0
    }

    fn import_with_outline(&mut self, interface: &mut Interface) -> (Result<Graph>, Outline) {
        let builder = Builder::new(self.folder.clone());
        let mut draft = Draft { builder, outline: Outline::default(), values: Vec::new(), positions: HashMap::new() };
        let outputs = self.build(&mut draft, interface);
        (outputs.map(|outputs| draft.builder.finish(outputs)), draft.outline)
    }

    fn prefix(&mut self, _: &Interface, _: &[Label], _: &[Arc<str>]) -> Result<Prefix> {
        Err(Diagnostic::new("a channel spec has no preprocessing that could be cut off")
            .with_help("convert it to ONNX, which takes it whole"))
    }
}
