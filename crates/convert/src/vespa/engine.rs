//! The ONNX engine: Vespa passes only numbers of fixed sizes to an ONNX model, so tables and lists stay native.

mod harmless;

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::{Builder, Fold, Graph, Node, NodeId, Op, Setting, Type, Value, phrase};
use tfport_model::{Error, Result};
use tfport_passes::partition::Partition;
use tfport_runtime::{Limits, Plan, Session};
use tfport_tensor::{DType, Tensor};
use tfport_vespa::{OnnxModel, RawIds, identifier};

/// Vespa names an ONNX tensor's axes `d0` to `d9`.
const MAX_RANK: usize = 10;

pub(super) struct Engine {
    /// Has the model's inputs. Its outputs feed the ONNX model.
    pub native: Graph,
    pub emitted: tfport_onnx::Emitted,
    pub model: OnnxModel,
}

fn is_fixed(ty: &Type) -> bool {
    ty.is_tensor()
        && ty.dtype != DType::String
        && ty.sizes().is_some_and(|sizes| sizes.len() <= MAX_RANK && !sizes.contains(&0))
}

/// The native part comes first. It hands on the inputs that can pass as they are, and the first floats after the others.
fn divide<'a>(graph: &'a Graph, ids: &RawIds) -> Partition<'a> {
    let is_native =
        |id: NodeId, node: &Node| matches!(node.op, Op::Input(_) | Op::TableLookup) || ids.needs_digits[id.index()];
    let can_pass = |value: Value, _| {
        let is_input = matches!(graph.node(value.node).op, Op::Input(_));
        is_fixed(graph.ty(value)) && (is_input || graph.ty(value).dtype.is_float())
    };
    Partition::by_rule(graph, is_native, can_pass)
}

pub(super) fn split(graph: &Graph, folder: &Arc<dyn Fold>, file: &str) -> Result<Engine> {
    let ids = RawIds::of(graph);
    if let Some(((key, value), _)) = graph.outputs().iter().zip(&ids.is_rounded).find(|(_, is_rounded)| **is_rounded) {
        let problem = Error::new(format_args!("output `{key}` can pass 2^53, where Vespa's numbers are not exact"));
        return Err(problem
            .at(&graph.node(value.node).origin)
            .with_help(phrase!("leave it out with {}", Setting::Outputs)));
    }
    let partition = divide(graph, &ids);
    let boundary = partition.crossing();
    let varying = graph.inputs().iter().find(|(_, value)| graph.ty(*value).sizes().is_none());
    let unfit = graph
        .outputs()
        .iter()
        .find(|(_, value)| !is_fixed(graph.ty(*value)) || varying.is_some() && boundary.contains(value));
    if let Some((key, value)) = unfit {
        let problem = Error::new(format_args!(
            "an ONNX model in Vespa has numbers of fixed sizes, which output `{key}` cannot come from"
        ));
        let help = varying.map_or(phrase!("leave it out with {}", Setting::Outputs), |(name, _)| {
            phrase!("fix the sizes, as in {}", Setting::Shape.with([name, "?,128"]))
        });
        return Err(problem.at(&graph.node(value.node).origin).with_help(help));
    }
    let name =
        |index: usize, value: Value| match graph.node(value.node).op.as_input().map(|input| &graph.inputs()[input].0) {
            Some(name) if identifier(name) == *name => name.clone(),
            _ => format!("native_{index}"),
        };
    let names = boundary.iter().enumerate().map(|(index, &value)| name(index, value)).collect_vec();
    let network = network(graph, folder, &boundary, &names)?;
    try_on_zeros(&network)?;
    let emitted = tfport_onnx::emit(&network, &tfport_onnx::Options::default())?;
    tfport_ir::ensure!(emitted.data_len().is_none(), "the ONNX file would pass 2 GB");
    let outputs = graph.outputs().iter().zip(&emitted.outputs);
    let outputs = outputs.map(|((key, value), name)| (key.clone(), name.clone(), graph.ty(*value).rank().unwrap_or(0)));
    let model = OnnxModel {
        file: file.into(),
        inputs: emitted.inputs.clone(),
        outputs: outputs.collect(),
        finished: emitted.outputs.get(graph.outputs().len()).cloned(),
        limits: ids.limits,
    };
    Ok(Engine { native: partition.first_graph(folder, &names, as_floats)?, emitted, model })
}

/// The other types travel as floats that hold them, since Vespa's evaluators do not both pass them.
fn passed(dtype: DType) -> DType {
    match dtype {
        DType::F32 | DType::F64 | DType::I32 | DType::I64 => dtype,
        DType::U32 | DType::U64 => DType::F64,
        _ => DType::F32,
    }
}

/// Vespa's cells are doubles at best. It converts them to a model's integers itself, but Java would take integers back
/// as float32s.
fn as_floats(builder: &mut Builder, value: Value) -> Result<Value> {
    let dtype = passed(builder.dtype(value));
    builder.cast(value, if dtype.is_integer() { DType::F64 } else { dtype })
}

/// Every port has an axis, since Vespa's C++ loads no other. Every result is floats, which are NaN for a bad feed.
/// It is copied from the whole graph, where the ranges of the native part's values show which guards are needless.
fn network(graph: &Graph, folder: &Arc<dyn Fold>, boundary: &[Value], names: &[String]) -> Result<Graph> {
    let mut builder = Builder::new(folder.clone());
    let mut given = FxHashMap::default();
    for (&value, name) in boundary.iter().zip(names) {
        let ty = graph.ty(value);
        let input = if ty.rank() == Some(0) {
            let vector = builder.input(name, Type::fixed(passed(ty.dtype), &[1]));
            builder.squeeze(vector, 0)?
        } else {
            builder.input(name, ty.with_dtype(passed(ty.dtype)))
        };
        given.insert(value, builder.cast(input, ty.dtype)?);
    }
    let guarded = harmless::copy(&mut builder, graph, &given)?;
    let mut outputs = Vec::new();
    for result in guarded.results {
        let mut result = as_floats(&mut builder, result)?;
        if let Some(is_sound) = guarded.is_sound {
            let nan = builder.scalar_like(result, f64::NAN)?;
            result = builder.select(is_sound, result, nan)?;
        }
        if builder.rank(result)? == 0 {
            result = builder.unsqueeze(result, 0)?;
        }
        outputs.push((format!("output_{}", outputs.len()), result));
    }
    let network = builder.finish(outputs);
    if harmless::may_still_fail(&network) { with_finished_flag(&network, folder) } else { Ok(network) }
}

/// The network with one more output, of 1, by which the profile tells a result from the zeros of a failed run.
/// Java runs the file once for each output, so only a network that can fail has this one.
fn with_finished_flag(network: &Graph, folder: &Arc<dyn Fold>) -> Result<Graph> {
    let mut builder = Builder::new(folder.clone());
    let inputs = network.inputs().iter().map(|(name, value)| builder.input(name, network.ty(*value).clone()));
    let inputs = inputs.collect_vec();
    let results = builder.inline(network, &inputs, &mut |_, _| Ok(None))?;
    let flag = ("finished".into(), builder.constant(Tensor::vector(vec![1f32])));
    Ok(builder.finish(network.outputs().iter().map(|(name, _)| name.clone()).zip(results).chain([flag]).collect()))
}

/// What Vespa does with the file before it accepts a package.
fn try_on_zeros(network: &Graph) -> Result<()> {
    let zeros = |(_, value): &(String, Value)| {
        Tensor::zeros(network.ty(*value).dtype, &network.ty(*value).sizes().unwrap_or_default())
    };
    let feed: Vec<_> = network.inputs().iter().map(zeros).try_collect()?;
    let outcome = Session::new(Arc::new(Plan::new(network, Limits::default())?)).run(&feed);
    outcome.map(drop).map_err(|error| {
        let error = error.context("Vespa deploys only an ONNX model that runs on inputs of zeros");
        error.with_help(phrase!(
            "choose {} that come before this node, or leave out {}",
            Setting::Outputs,
            Setting::Engine.with(["onnx"])
        ))
    })
}
