//! Every recorded case of testdata/ops gives TensorFlow's answers at every opset, or is refused for a reason.

use tfport::{Model, Options};
use tfport_fixtures::{Case, check_all};
use tfport_ir::{Graph, Result};
use tfport_onnx::OPSETS;

use crate::{run, run_converted};

/// Whether the case fails a check that a converted model is documented not to make. Without its assertions, `graph`
/// does not fail in the runtime either.
fn is_unchecked(case: &Case, graph: &Graph) -> bool {
    case.tags.iter().any(|tag| tag.starts_with("broken_"))
        || case.name.contains("parse_wrong")
        || run(graph, &feed_of(case, graph)).is_ok()
}

/// ONNX needs the rank of each input, so a case that has no graph without the ranks states them.
pub fn graph_of(case: &Case) -> Result<Graph> {
    let options = Options::new().inputs(case.inputs.iter().map(|input| &input.name)).outputs(&case.outputs);
    let ranked = |options: Options, input: &tfport_fixtures::Named| {
        options.shape(&input.name, vec!["?"; input.tensor.rank()].join(","))
    };
    Model::load_with(&case.graph, &case.inputs.iter().fold(options, ranked))?.target_graph(true, &mut Vec::new())
}

pub fn feed_of(case: &Case, graph: &Graph) -> Vec<tfport::Tensor> {
    let value = |name: &String| case.inputs.iter().find(|input| input.name == *name).unwrap().tensor.clone();
    graph.inputs().iter().map(|(name, _)| value(name)).collect()
}

/// The driver passes strings as C does.
fn can_be_fed(tensor: &tfport::Tensor) -> bool {
    tensor
        .as_strings()
        .map_or(true, |strings| strings.iter().all(|text| !text.contains(&0) && str::from_utf8(text).is_ok()))
}

fn check(case: &Case, graph: &Graph, opset: u32) -> Result<(), String> {
    let (options, feed) = (tfport_onnx::Options { opset, ..Default::default() }, feed_of(case, graph));
    if !tfport_onnx::unsupported(graph, &options).is_empty() {
        let is_numeric =
            graph.all_nodes().iter().flat_map(|node| &node.types).all(|ty| ty.dtype != tfport::DType::String);
        let is_expected = !is_numeric || graph.has_effects() || case.name.contains("bitcast");
        return if is_expected { Ok(()) } else { Err("refused".into()) };
    }
    match run_converted(graph, &options, &feed) {
        // With constant operands, onnxruntime may see the failure when it loads the file.
        Err(_) | Ok(Err(_)) if case.error.is_some() || !feed.iter().all(can_be_fed) => Ok(()),
        Ok(_) if case.error.is_some() && is_unchecked(case, graph) => Ok(()),
        outcome => case.check(outcome.flatten().map_err(|error| error.to_string())),
    }
}

#[test]
fn fixtures_give_the_answers_of_tensorflow_at_every_opset() {
    check_all(|case| match graph_of(case) {
        Ok(graph) => OPSETS
            .into_iter()
            .try_for_each(|opset| check(case, &graph, opset).map_err(|problem| format!("opset {opset}: {problem}"))),
        Err(error) => case.check(Err(error.to_string())),
    });
}
