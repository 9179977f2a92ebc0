//! The features of Examples as inputs, and as the names of a cut's ports.

use tfport::{Feed, Manifest, Model, OnnxOptions, Options};

use crate::testdata;

fn load(name: &str, options: &Options) -> tfport::Result<Model> {
    Model::load_with(testdata(&format!("{name}/model")), options)
}

#[test]
fn parsed_features_take_the_place_of_the_examples() {
    let model = load("examples", &Options::new().parsed(true).set("price", "[[1.0]]")).unwrap();
    let names: Vec<_> = model.inputs().iter().map(tfport::Port::name).collect();
    assert_eq!(names, ["words/indices", "words/values", "words/dense_shape", "city", "seen/values", "seen/row_splits"]);
    model.session().run(&Feed::from(&model.sample(4).unwrap())).unwrap();

    let error = load("ranker", &Options::new().parsed(true)).unwrap_err();
    assert!(error.message().contains("parsed as Examples"), "{error}");
}

#[test]
fn the_ports_of_a_cut_are_named_after_their_features() {
    let folder = tempfile::tempdir().unwrap();
    for parsed in [false, true] {
        let model = load("examples", &Options::new().parsed(parsed)).unwrap();
        let conversion = model.to_onnx(folder.path().join("m.onnx"), &OnnxOptions::new().cut(true)).unwrap();
        let encoded = Manifest::read(conversion.manifest()).unwrap().encode(&Feed::from(&model.sample(2).unwrap()));
        let mut names: Vec<_> = encoded.unwrap().iter().map(|(name, _)| name.to_owned()).collect();
        names.sort();
        let expected = [
            "city/hash",
            "price",
            "seen/row_splits",
            "seen/values",
            "words/dense_shape",
            "words/hash",
            "words/indices",
        ];
        assert_eq!(names, expected);
    }
}

#[test]
fn an_input_that_nothing_reads_may_be_left_out() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("graph.pbtxt");
    let placeholder = |name| {
        format!("node {{ name: '{name}' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }} }}")
    };
    std::fs::write(&path, placeholder("x") + &placeholder("idle") + "node { name: 'y' op: 'Neg' input: 'x' }").unwrap();
    let model = Model::load_with(&path, &Options::new().inputs(["x", "idle"]).shape("idle", "?,2")).unwrap();
    let outputs = model.session().run(&Feed::from_json(r#"{"x": [2.0]}"#).unwrap()).unwrap();
    assert_eq!(outputs.get("y").unwrap().as_slice::<f32>().unwrap(), [-2.0]);
}
