//! The recorded Keras files of testdata/keras give Keras's answers in onnxruntime.

use tfport::{Model, Options};
use tfport_fixtures::{Case, check_each, keras_cases};
use tfport_ir::Diagnostic;

use crate::fixtures::feed_of;
use crate::run_converted;

/// How the outputs start that come from hashing or taking apart strings, which only `--cut` converts.
const NEED_A_CUT: &str =
    "cut HashedCrossing Hashing_1 Hashing_3 StringLookup_2 adapted_3 adapted_4 adapted_5 TextVectorization";

fn check(case: &Case) -> Result<(), String> {
    let mut case = case.clone();
    case.answers.retain(|answer| !NEED_A_CUT.split(' ').any(|start| answer.name.starts_with(start)));
    let outputs = Options::new().outputs(case.answers.iter().map(|answer| &answer.name));
    let model = Model::load_with(&case.graph, &outputs).map_err(|error| error.to_string())?;
    let options = tfport_onnx::Options { opset: 20, ..Default::default() };
    let graph = tfport_convert::onnx_graph(&model, &options).map_err(|error| error.to_string())?;
    if let Some(refusal) = Diagnostic::all(tfport_onnx::unsupported(&graph, &options).into_iter().map(|(_, why)| why)) {
        return Err(refusal.to_string());
    }
    case.check(run_converted(&graph, &options, &feed_of(&case, &graph)).flatten().map_err(|error| error.to_string()))
}

#[test]
fn keras_files_give_the_answers_of_keras() {
    check_each(&keras_cases(), check);
}
