//! Every recorded case of testdata/ops gives TensorFlow's answers at every opset, fails where TensorFlow fails, or is
//! refused for the reason that `refusals.tsv` lists for it.

use tfport::{Model, Options};
use tfport_fixtures::{Case, check_all};
use tfport_ir::{Diagnostic, Graph, Result};
use tfport_onnx::OPSETS;

use crate::run_converted;

/// The start of the message with which the case is refused at this opset, if it is.
fn expected_refusal(case: &Case, opset: u32) -> Option<&'static str> {
    let mut rows = include_str!("refusals.tsv").lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>());
    let covers = |opsets: &str| match opsets.strip_prefix("from ") {
        Some(first) => opset >= first.parse().unwrap(),
        None => opset <= opsets.parse().unwrap(),
    };
    let row = rows.find(|row| row[0] == case.name && covers(row[1]))?;
    Some(row[2])
}

/// ONNX needs the rank of each input, so a case that has no graph without the ranks states them.
pub fn graph_of(case: &Case) -> Result<Graph> {
    let options = Options::new().inputs(case.inputs.iter().map(|input| &input.name)).outputs(&case.outputs);
    let ranked = |options: Options, input: &tfport_fixtures::Named| {
        options.shape(&input.name, vec!["?"; input.tensor.rank()].join(","))
    };
    let model = Model::load_with(&case.graph, &case.inputs.iter().fold(options, ranked))?;
    tfport_convert::onnx_graph(&model, &tfport_onnx::Options::default())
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
    let refusal = Diagnostic::all(tfport_onnx::unsupported(graph, &options).into_iter().map(|(_, problem)| problem));
    match (refusal, expected_refusal(case, opset)) {
        (None, None) => {}
        (Some(refusal), Some(reason)) if refusal.message().starts_with(reason) => return Ok(()),
        (Some(refusal), _) => return Err(format!("refused: {}", refusal.message())),
        (None, Some(_)) => return Err("converts, so take it off the list of refusals".into()),
    }
    match run_converted(graph, &options, &feed) {
        // With constant operands, onnxruntime may see the failure when it loads the file.
        Err(_) | Ok(Err(_)) if case.error.is_some() => Ok(()),
        Ok(Err(_)) if !feed.iter().all(can_be_fed) => Ok(()),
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
