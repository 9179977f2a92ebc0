//! Decides what of a model goes into an ONNX file, and in which opset.

use tfport_ir::{Builder, Graph, NodeId, Op, Value};
use tfport_model::cut::{Cut, frontier};
use tfport_model::{Error, Model, Result};
use tfport_onnx::{Link, Preprocess, STRING_OPSET, unsupported};
use tfport_passes::partition::{self, NodeSet};
use tfport_tensor::{DType, Tensor};

use crate::onnx_graph;

/// What becomes of feature preprocessing that ONNX cannot express.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Preprocessing {
    Refused,
    /// It is written beside the file.
    Cut,
    /// As `Cut`, and it takes in all that reads the request's strings.
    CutWithStrings,
    /// It goes into a node for tfport's library of operators.
    InNode,
}

pub(crate) struct Division {
    /// What is translated.
    pub graph: Graph,
    /// What is written beside the file. Its graph is the one above.
    pub cut: Option<Cut>,
    pub emitter: tfport_onnx::Options,
}

impl Division {
    /// Without an `opset`, that of `emitter` is raised only if the file can then do more with strings.
    pub fn of(
        model: &Model,
        mut emitter: tfport_onnx::Options,
        opset: Option<u32>,
        preprocessing: Preprocessing,
    ) -> Result<Self> {
        let usual = emitter.opset;
        emitter.opset = opset.unwrap_or(STRING_OPSET);
        let whole = onnx_graph(model, &emitter)?;
        let mut refused = unsupported(&whole, &emitter);
        if preprocessing == Preprocessing::CutWithStrings {
            refused.extend(string_readers(&whole));
        }
        let frontier = (!refused.is_empty()).then(|| frontier(&whole, &refused)).transpose()?;
        let frontier = frontier.filter(|_| preprocessing != Preprocessing::Refused);
        let mut cut = frontier.map(|frontier| model.cut(&frontier)).transpose()?;
        let mut graph = cut.as_ref().map_or(whole, |cut| cut.graph.clone());

        let older = tfport_onnx::Options { opset: usual, ..emitter.clone() };
        if opset.is_none() && unsupported(&graph, &older).is_empty() {
            emitter = older;
        }
        if let Some(cut) = cut.take_if(|_| preprocessing == Preprocessing::InNode) {
            graph = with_all_inputs(model, &cut)?;
            emitter.preprocess = Some(node_for(cut));
        }
        Ok(Self { graph, cut, emitter })
    }
}

/// The nodes before the trained weights that read strings which come from the request.
fn string_readers(graph: &Graph) -> Vec<(NodeId, Error)> {
    let is_string = |value: Value| graph.ty(value).dtype == DType::String;
    let fed = NodeSet::descendants(graph, |id, node| matches!(node.op, Op::Input(_)) && is_string(Value::new(id, 0)));
    let trained = partition::trained(graph);
    let readers = graph.nodes().filter(|(id, node)| {
        !trained.contains(*id) && node.inputs.iter().any(|&input| is_string(input) && fed.contains(input.node))
    });
    readers.map(|(id, node)| (id, Error::new("the node reads a request's strings").at(&node.origin))).collect()
}

/// The graph after the cut, which takes all of the original's inputs before the cut tensors.
fn with_all_inputs(model: &Model, cut: &Cut) -> Result<Graph> {
    let original = model.graph()?;
    let mut builder = Builder::new(model.pipeline().folder.clone());
    let computed = cut.graph.inputs().iter().filter(|(name, _)| cut.tensors.contains_key(name));
    let all = original.inputs().iter().map(|input| (original, input)).chain(computed.map(|input| (&cut.graph, input)));
    let mut by_name = rustc_hash::FxHashMap::default();
    for (graph, (name, value)) in all {
        builder.set_origin(graph.node(value.node).origin.clone());
        by_name.insert(name, builder.input(name, graph.ty(*value).clone()));
    }
    let inputs: Vec<_> = cut.graph.inputs().iter().map(|(name, _)| by_name[name]).collect();
    let outputs = builder.inline(&cut.graph, &inputs, &mut |_, _| Ok(None))?;
    Ok(builder.finish(cut.graph.outputs().iter().map(|(name, _)| name.clone()).zip(outputs).collect()))
}

fn node_for(Cut { graph, tensors, prefix }: Cut) -> Preprocess {
    let computed =
        |(input, _): &(String, Value)| Some(Link { input: input.clone(), tensor: tensors.get(input)?.to_string() });
    Preprocess {
        graph_def: Tensor::vector(prefix.graph_def),
        inputs: prefix.placeholders.into_iter().map(|(input, tensor)| Link { input, tensor }).collect(),
        outputs: graph.inputs().iter().filter_map(computed).collect(),
        checks: prefix.checks,
    }
}
