//! `--engine onnx`: Vespa passes only numbers of fixed sizes to an ONNX model, so tables and lists stay native.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::{Builder, Fold, Graph, Op, Type, Value, Values};
use tfport_tensor::DType;
use tfport_vespa::{OnnxModel, identifier};

use crate::{Error, Result};

/// Vespa names an ONNX tensor's axes `d0` to `d9`.
const MAX_RANK: usize = 10;

pub(super) struct Engine {
    /// Has the model's inputs. Its outputs feed the ONNX model.
    pub native: Graph,
    pub emitted: tfport_onnx::Emitted,
    pub model: OnnxModel,
}

fn is_fixed(ty: &Type) -> bool {
    ty.is_tensor() && ty.dtype != DType::String && ty.sizes().is_some_and(|sizes| sizes.len() <= MAX_RANK)
}

/// The values at which the native part ends: inputs that can pass as they are, and the first floats after the others.
fn boundary(graph: &Graph) -> Vec<Value> {
    let mut stays = vec![false; graph.len()];
    for (id, node) in graph.nodes() {
        let must_stay = |input: &Value| {
            stays[input.node.index()] && !(is_fixed(graph.ty(*input)) && graph.ty(*input).dtype.is_float())
        };
        stays[id.index()] = match node.op {
            Op::Input(_) => !is_fixed(&node.types[0]),
            Op::TableLookup => true,
            _ => node.inputs.iter().any(must_stay),
        };
    }
    let is_given = |value: &Value| stays[value.node.index()] || matches!(graph.node(value.node).op, Op::Input(_));
    let (mut reached, mut pending, mut found) = (vec![false; graph.len()], graph.output_values(), Vec::new());
    while let Some(value) = pending.pop() {
        if is_given(&value) {
            found.push(value);
        } else if !std::mem::replace(&mut reached[value.node.index()], true) {
            pending.extend(&graph.node(value.node).inputs);
        }
    }
    found.into_iter().sorted().dedup().collect()
}

pub(super) fn split(graph: &Graph, folder: &Arc<dyn Fold>, file: &str) -> Result<Engine> {
    let boundary = boundary(graph);
    let varying = graph.inputs().iter().find(|(_, value)| graph.ty(*value).sizes().is_none());
    let unfit = graph
        .outputs()
        .iter()
        .find(|(_, value)| !is_fixed(graph.ty(*value)) || varying.is_some() && boundary.contains(value));
    if let Some((key, value)) = unfit {
        let problem = Error::new(format_args!(
            "an ONNX model in Vespa has numbers of fixed sizes, which output `{key}` cannot come from"
        ));
        let help = varying.map_or("leave it out with --outputs".into(), |(name, _)| {
            format!("fix the sizes, as in --shape {name}=?,128")
        });
        return Err(problem.at(&graph.node(value.node).origin).with_help(help));
    }
    let name = |index: usize, value: Value| match graph.node(value.node).op {
        Op::Input(input) if identifier(&graph.inputs()[input].0) == graph.inputs()[input].0 => {
            graph.inputs()[input].0.clone()
        }
        _ => format!("native_{index}"),
    };
    let names = boundary.iter().enumerate().map(|(index, &value)| name(index, value)).collect_vec();
    let network = network(graph, folder, &boundary, &names)?;
    let emitted = tfport_onnx::emit(&network, &tfport_onnx::Options::default())?;
    tfport_ir::ensure!(emitted.data_len().is_none(), "the ONNX file would pass 2 GB");
    let outputs = graph.outputs().iter().zip(&emitted.outputs);
    let outputs = outputs.map(|((key, value), name)| (key.clone(), name.clone(), graph.ty(*value).rank().unwrap_or(0)));
    let model = OnnxModel { file: file.into(), inputs: emitted.inputs.clone(), outputs: outputs.collect() };
    Ok(Engine { native: native(graph, folder, &boundary, names)?, emitted, model })
}

/// The other types travel as floats that hold them, since Vespa's evaluators do not both pass them.
fn passed(dtype: DType) -> DType {
    match dtype {
        DType::F32 | DType::F64 | DType::I32 | DType::I64 => dtype,
        DType::U32 | DType::U64 => DType::F64,
        _ => DType::F32,
    }
}

fn network(graph: &Graph, folder: &Arc<dyn Fold>, boundary: &[Value], names: &[String]) -> Result<Graph> {
    let (mut builder, mut given) = (Builder::new(folder.clone()), FxHashMap::default());
    for (&value, name) in boundary.iter().zip(names) {
        let input = builder.input(name, graph.ty(value).with_dtype(passed(graph.ty(value).dtype)));
        given.insert(value, builder.cast(input, graph.ty(value).dtype)?);
    }
    let results = builder.copy(graph, &given, &graph.output_values(), &mut |_, site| {
        Ok(site.node.op.has_effect().then(Values::new).filter(|_| site.node.types.is_empty()))
    })?;
    let results = results
        .into_iter()
        .enumerate()
        .map(|(index, result)| Ok((format!("output_{index}"), builder.cast(result, passed(builder.dtype(result)))?)));
    let results = results.collect::<Result<_>>()?;
    Ok(builder.finish(results))
}

fn native(graph: &Graph, folder: &Arc<dyn Fold>, boundary: &[Value], names: Vec<String>) -> Result<Graph> {
    let (mut builder, mut given) = (Builder::new(folder.clone()), FxHashMap::default());
    for (name, value) in graph.inputs() {
        builder.set_origin(graph.node(value.node).origin.clone());
        given.insert(*value, builder.input(name, graph.ty(*value).clone()));
    }
    let mut results = builder.copy(graph, &given, boundary, &mut |_, _| Ok(None))?;
    // Vespa's cells are doubles at best, and it converts them to the model's integers itself.
    for result in &mut results {
        let dtype = passed(builder.dtype(*result));
        *result = builder.cast(*result, if dtype.is_integer() { DType::F64 } else { dtype })?;
    }
    Ok(builder.finish(names.into_iter().zip(results).collect()))
}
