//! Gives a SavedModel that has no signature one for each function that was saved with it.
//!
//! Such a file holds the functions, but nothing that calls them. This adds what exporting a signature would have:
//! a placeholder per argument, and a call that also gets the variables, tables and constants that were captured.

mod captures;
mod objects;
mod ports;

use itertools::Itertools;
use tfport_ir::{Diagnostic, Label, Result, Setting, bail, phrase};
use tfport_proto::tensorflow::attr_value::{ListValue, Value as Attr};
use tfport_proto::tensorflow::op_def::ArgDef;
use tfport_proto::tensorflow::{
    AttrValue, FunctionDef, GraphDef, MetaGraphDef, NameAttrList, NodeDef, SignatureDef, TensorShapeProto,
};
use tfport_source::Signature;

use self::captures::Captures;
use self::objects::Trace;
use crate::attrs::Attrs;
use crate::files::ModelFile;
use crate::interface::signatures;

/// Does nothing to a model that has signatures of its own.
pub(crate) fn add_signatures(meta: &mut MetaGraphDef) {
    let Some(objects) = meta.object_graph_def.as_ref().filter(|_| signatures(meta).is_empty()) else { return };
    let captures = Captures::new(meta, objects);
    let entries = objects::traces(objects).iter().filter_map(|trace| entry(meta, &captures, trace)).collect_vec();
    entries.into_iter().for_each(|entry| entry.add_to(meta));
}

/// The signature that calls a trace of the root object's `__call__`, which any SavedModel has on request.
pub fn concrete_function_name(index: usize) -> String {
    format!("__call__[{index}]")
}

fn concrete_function_index(signature: &str) -> Option<usize> {
    signature.strip_prefix("__call__[")?.strip_suffix(']')?.parse().ok()
}

impl ModelFile {
    /// Adds the signature, if it is a [`concrete_function_name`].
    pub fn offer_concrete_function(&mut self, signature: &str) -> Result<()> {
        let Some(index) = concrete_function_index(signature) else { return Ok(()) };
        let meta = &self.meta;
        let traces = meta.object_graph_def.iter().flat_map(objects::traces_of_call).collect_vec();
        let (Some(objects), Some(trace)) = (&meta.object_graph_def, traces.get(index)) else {
            let problem = format!("there is no concrete function {index}: the model's `__call__` has {}", traces.len());
            return Err(Diagnostic::new(problem).with_help(phrase!("count from 0, or give {}", Setting::Signature)));
        };
        let Some(entry) = entry(meta, &Captures::new(meta, objects), trace) else {
            bail!("concrete function {index} does not take and give tensors as was recorded for it");
        };
        entry.add_to(&mut self.meta);
        Ok(())
    }
}

/// Puts the ports of a concrete function in the order of its arguments and results, by which they are renamed.
pub(crate) fn order_as_called(graph: &GraphDef, signature: &mut Signature) {
    if concrete_function_index(&signature.name).is_some() {
        let position = |tensor: &str| graph.node.iter().position(|node| node.name == Label::split(tensor).0);
        signature.inputs.sort_by_cached_key(|input| position(&input.tensor));
        signature.outputs.sort_by_key(|output| Label::split(&output.tensor).1);
    }
}

/// A signature, and the nodes that the graph needs for it.
struct Entry {
    name: String,
    nodes: Vec<NodeDef>,
    signature: SignatureDef,
}

impl Entry {
    fn add_to(self, meta: &mut MetaGraphDef) {
        meta.graph_def.get_or_insert_default().node.extend(self.nodes);
        meta.signature_def.insert(self.name, self.signature);
    }
}

/// `None` if the function gives nothing, or if its arguments or results are not those that were recorded for it.
fn entry(meta: &MetaGraphDef, captures: &Captures<'_>, trace: &Trace<'_>) -> Option<Entry> {
    let def = function(meta, trace.function)?;
    let declared = def.signature.as_ref()?;
    let passed = declared.input_arg.len().checked_sub(trace.saved.bound_inputs.len())?;
    let (arguments, captured) = declared.input_arg.split_at(passed);
    let inputs = ports::inputs(trace);
    let outputs = ports::outputs(trace);
    if outputs.is_empty() || ports::tensor_count(&inputs) != passed {
        return None;
    }
    if ports::tensor_count(&outputs) != declared.output_arg.len() {
        return None;
    }

    // A node's name may not start with an underscore, as `__call__` does.
    let scope = format!("saved/{}", trace.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_"));
    let shapes = inputs.iter().flat_map(|port| std::iter::repeat_n(port.shape, port.tensors));
    let with_shape = |(position, (argument, shape)): (u32, (&ArgDef, Option<&TensorShapeProto>))| {
        placeholder(format!("{scope}/{}", argument.name), argument, shape.or_else(|| argument_shape(def, position)))
    };
    let mut nodes = (0..).zip(arguments.iter().zip(shapes)).map(with_shape).collect_vec();
    let mut operands = nodes.iter().map(|node| format!("{}:0", node.name)).collect_vec();
    let fed = operands.clone();
    for (argument, &object) in captured.iter().zip(&trace.saved.bound_inputs) {
        operands.push(captures.tensor(object).unwrap_or_else(|| {
            // Nothing feeds it, so the outputs that need it are refused under this name.
            let name = format!("{scope}/captured_but_not_found/{}", argument.name);
            nodes.push(placeholder(name.clone(), argument, None));
            name
        }));
    }
    let call = format!("{scope}/StatefulPartitionedCall");
    let results = (0..declared.output_arg.len()).map(|port| format!("{call}:{port}")).collect_vec();
    let signature = SignatureDef {
        inputs: ports::infos(&inputs, &fed, arguments),
        outputs: ports::infos(&outputs, &results, &declared.output_arg),
        ..SignatureDef::default()
    };
    let types = |arguments: &[ArgDef]| {
        let r#type = arguments.iter().map(|argument| argument.r#type).collect();
        Attr::List(ListValue { r#type, ..ListValue::default() }.into())
    };
    let attrs = [
        ("f", Attr::Func(NameAttrList { name: trace.function.into(), ..NameAttrList::default() })),
        ("Tin", types(&declared.input_arg)),
        ("Tout", types(&declared.output_arg)),
    ];
    nodes.push(node(call, "StatefulPartitionedCall", operands, attrs));
    Some(Entry { name: trace.name.clone(), nodes, signature })
}

fn function<'m>(meta: &'m MetaGraphDef, name: &str) -> Option<&'m FunctionDef> {
    let functions = &meta.graph_def.as_ref()?.library.as_ref()?.function;
    functions.iter().find(|def| def.signature.as_ref().is_some_and(|signature| signature.name == name))
}

/// The function that a call runs.
fn callee<'m>(meta: &'m MetaGraphDef, call: &NodeDef) -> Option<&'m FunctionDef> {
    function(meta, &Attrs::new(call).required::<&NameAttrList>("f").ok()?.name)
}

fn argument_shape(def: &FunctionDef, position: u32) -> Option<&TensorShapeProto> {
    let Attr::List(list) = def.arg_attr.get(&position)?.attr.get("_output_shapes")?.value.as_ref()? else {
        return None;
    };
    list.shape.first()
}

fn placeholder(name: String, argument: &ArgDef, shape: Option<&TensorShapeProto>) -> NodeDef {
    let shape = shape.cloned().unwrap_or(TensorShapeProto { unknown_rank: true, dim: Vec::new() });
    node(name, "Placeholder", Vec::new(), [("dtype", Attr::Type(argument.r#type)), ("shape", Attr::Shape(shape))])
}

fn node<const N: usize>(name: String, op: &str, input: Vec<String>, attrs: [(&str, Attr); N]) -> NodeDef {
    let attr = attrs.into_iter().map(|(key, value)| (key.to_owned(), AttrValue { value: Some(value) })).collect();
    NodeDef { name, op: op.into(), input, attr }
}
