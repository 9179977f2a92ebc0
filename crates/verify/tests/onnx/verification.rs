//! `verify` on whole models: sound conversions pass, and a planted fault is traced to its node.

use std::path::{Path, PathBuf};

use tfport::{Feed, Model, OnnxOptions, Options};
use tfport_verify::{Settings, verify, verify_on_samples};

const ADDONS: [&str; 5] = [
    "../addons/bags",
    "../addons/layer",
    "../addons/list_with_context",
    "../addons/example_in_example",
    "../addons/sequence_example",
];

fn testdata(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/models").join(path)
}

fn converted(name: &str, options: Options) -> (Model, tempfile::TempDir, PathBuf) {
    let (model, folder) =
        (Model::load_with(testdata(name).join("model"), &options).unwrap(), tempfile::tempdir().unwrap());
    let path = folder.path().join("m.onnx");
    model.to_onnx(&path, &OnnxOptions::new().cut(true)).unwrap();
    (model, folder, path)
}

fn failure(model: &Model, path: &Path, feed: &Feed, settings: &Settings) -> Option<tfport::Error> {
    verify(model, path, feed, settings).unwrap().failure()
}

fn sample(model: &Model) -> Feed {
    Feed::from(&model.sample(8).unwrap())
}

#[test]
fn conversions_give_the_answers_of_tensorflow_and_of_the_runtime() {
    for name in ["ranker", "hashed", "sharded", "bags", "histories", "recurrent", "dropout"].iter().chain(&ADDONS) {
        let (model, _folder, path) = converted(name, Options::new());
        let recorded = Settings { expected: Some(testdata(name).join("answers.json")), ..Settings::default() };
        let feed = Feed::read(testdata(name).join("feed.json")).unwrap();
        assert_eq!(failure(&model, &path.with_extension("manifest.json"), &feed, &recorded), None, "{name}");
        assert_eq!(verify_on_samples(&model, &path, &Settings::default()).unwrap().failure(), None, "{name}");
    }
    let (model, _folder, path) = converted("bags", Options::new().signature("examples"));
    assert_eq!(failure(&model, &path, &sample(&model), &Settings::default()), None);
}

#[test]
fn a_planted_fault_is_traced_to_its_node() {
    for (shape, node) in [(&[50, 4][..], "user_embedding/Gather"), (&[9, 8], "hidden/Relu")] {
        let (model, _folder, path) = converted("ranker", Options::new());
        std::fs::remove_file(path.with_extension("manifest.json")).unwrap();
        let (_, weights) = model.graph().unwrap().constants().into_iter().find(|(_, c)| c.shape() == shape).unwrap();
        let (mut file, weights) = (std::fs::read(&path).unwrap(), weights.contiguous().unwrap());
        let start = file.windows(weights.len()).position(|window| window == weights).unwrap();
        file[start..][..weights.len()].rotate_left(4);
        std::fs::write(&path, file).unwrap();
        let error = failure(&model, &path, &sample(&model), &Settings::default()).unwrap();
        assert!(error.node().unwrap().name.ends_with(node), "{error}");
    }
}

#[test]
fn outputs_that_never_vary_or_are_all_nan_prove_nothing() {
    let (model, _folder, path) = converted("ranker", Options::new());
    for (prices, reason) in [("[[1], [1]]", "never varies"), ("[[NaN], [NaN]]", "all NaN")] {
        let feed = Feed::from_json(&format!(r#"{{"user": [1, 1], "genre": ["a", "a"], "price": {prices}}}"#)).unwrap();
        let report = verify(&model, &path, &feed, &Settings::default()).unwrap();
        assert!(report.inconclusive.as_ref().unwrap().contains(reason) && report.failure().is_some());
    }
}

/// A model that gives `op` of its input, and its conversion.
fn unary(folder: &Path, op: &str) -> (Model, PathBuf) {
    let attributes =
        "attr { key: 'dtype' value { type: DT_FLOAT } } attr { key: 'shape' value { shape { dim { size: -1 } } } }";
    let message = if op == "CheckNumerics" { "attr { key: 'message' value { s: 'x' } }" } else { "" };
    let text = format!(
        "node {{ name: 'x' op: 'Placeholder' {attributes} }} node {{ name: 'y' op: '{op}' input: 'x' {message} }}"
    );
    let path = folder.join(op).with_extension("pbtxt");
    std::fs::write(&path, text).unwrap();
    let model = Model::load(&path).unwrap();
    model.to_onnx(path.with_extension("onnx"), &OnnxOptions::new()).unwrap();
    (model, path.with_extension("onnx"))
}

#[test]
fn a_fault_that_only_edge_values_show_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let (model, _) = unary(folder.path(), "Identity");
    let (_, other) = unary(folder.path(), "Abs");
    let error = verify_on_samples(&model, &other, &Settings::default()).unwrap().failure().unwrap();
    assert!(error.message().starts_with("on infinities"), "{error}");
}

#[test]
fn an_answer_to_a_feed_that_the_original_rejects_is_a_fault() {
    let folder = tempfile::tempdir().unwrap();
    let (model, _) = unary(folder.path(), "CheckNumerics");
    let (_, unchecked) = unary(folder.path(), "Identity");
    let feed = Feed::from_json(r#"{"x": [1, NaN]}"#).unwrap();
    let error = verify(&model, &unchecked, &feed, &Settings::default()).unwrap_err();
    assert!(error.message().contains("answers a feed that the original rejects"), "{error}");
}

#[test]
fn ports_with_other_names_and_layouts_are_verified() {
    let folder = tempfile::tempdir().unwrap();
    let sizes = "dim { size: -1 } dim { size: 4 } dim { size: 5 } dim { size: 3 }";
    let graph = format!(
        "node {{ name: 'x' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }}
                 attr {{ key: 'shape' value {{ shape {{ {sizes} }} }} }} }}
         node {{ name: 'y' op: 'Softmax' input: 'x' }}"
    );
    let path = folder.path().join("m.onnx");
    std::fs::write(path.with_extension("pbtxt"), graph).unwrap();
    let model = Model::load(path.with_extension("pbtxt")).unwrap();
    let renamed = OnnxOptions::new().rename_inputs(["image"]).rename_outputs(["y=map"]).opset(13);
    for options in [renamed.clone().inputs_as_nchw(["x:0"]), renamed.outputs_as_nchw(["map"])] {
        model.to_onnx(&path, &options).unwrap();
        assert_eq!(verify_on_samples(&model, &path, &Settings::default()).unwrap().failure(), None);
    }
}
