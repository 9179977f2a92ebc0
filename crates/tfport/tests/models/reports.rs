use tfport::{Checks, Feed, Model, Options, Target, Verdict, check};

use crate::text_graph::{FLOAT, GraphFile, dims, floats, node, placeholder};
use crate::{load, testdata};

fn problems(name: &str, checks: Checks) -> Vec<String> {
    check(testdata(name).join("model"), &Options::new(), &checks)
        .iter()
        .map(|problem| problem.message().into())
        .collect()
}

#[test]
fn sound_models_have_no_problems() {
    for name in ["ranker", "hashed", "counter", "sharded", "bags"] {
        assert_eq!(problems(name, Checks::new().weights(true)), [""; 0], "{name}");
    }
}

#[test]
fn ids_past_an_embedding_are_found_without_the_weights_and_nan_with_them() {
    let found = problems("ranker_broken", Checks::new());
    assert!(
        matches!(&found[..], [only] if only.contains("ids up to 6, but the embedding has only 4 rows")),
        "{found:?}"
    );
    assert_eq!(
        problems("ranker_broken", Checks::new().weights(true))[1],
        "of 200 weights, 1 are NaN and 0 are infinite"
    );
}

#[test]
fn all_shape_problems_are_reported_at_once() {
    let recorded = format!("list {{ shape {{ {} }} }}", dims(&[-1, 37]));
    let nodes = [
        placeholder("x", FLOAT, &[-1, 2]),
        floats("w", &[3, 3], &[1.0]),
        node("relu", "Relu", &["x"], &[("_output_shapes", &recorded)]),
        node("product", "MatMul", &["relu", "w"], &[]),
        node("sum", "AddV2", &["x", "w"], &[]),
    ];
    let file = GraphFile::new(&nodes, &[]);
    let found = check(&file.path, &Options::new(), &Checks::new());
    let names: Vec<_> = found.iter().map(|problem| &*problem.node().unwrap().name).collect();
    assert_eq!(names, ["product", "sum", "relu"]);
}

#[test]
fn a_verdict_says_whether_a_cut_would_help() {
    assert!(matches!(load("ranker").verdict(Target::Onnx), Verdict::Whole));
    assert!(matches!(load("hashed").verdict(Target::Onnx), Verdict::NeedsCut(_)));
    assert!(matches!(load("counter").verdict(Target::Onnx), Verdict::Blocked(_)));
    assert!(!problems("hashed", Checks::new().target(Target::Onnx)).is_empty());
    assert!(problems("hashed", Checks::new().target(Target::Onnx).cut(true)).is_empty());
}

#[test]
fn a_sample_runs_at_any_batch_size() {
    let examples = Model::load_with(testdata("bags/model"), &Options::new().signature("examples")).unwrap();
    for (model, batch) in itertools::iproduct!([load("ranker"), load("sharded"), load("bags"), examples], [1, 6, 16]) {
        let outputs = model.session().run(&Feed::from(&model.sample(batch).unwrap())).unwrap();
        assert!(outputs.iter().all(|(_, tensor)| tensor.shape()[0] == batch), "{outputs:?}");
    }
}

#[test]
fn a_sample_has_known_and_unknown_keys() {
    let model = load("ranker");
    let misses =
        tfport_analyse::misses(&model, &Feed::from(&tfport_analyse::ordinary_sample(&model, 20).unwrap())).unwrap();
    assert_eq!((&*misses[0].source, misses[0].lookups, misses[0].unknown), ("genre", 20, 4));
}

#[test]
fn sampled_examples_fit_in_a_numpy_archive() {
    let model = Model::load_with(testdata("bags/model"), &Options::new().signature("examples")).unwrap();
    assert_eq!(model.sample(16).unwrap().write(tfport::Format::Npz, &mut Vec::new()), Ok(()));
}
