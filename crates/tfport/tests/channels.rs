//! A channel spec as a model.

use std::fs;
use std::path::{Path, PathBuf};

use tfport::{Feed, Model, OnnxOptions, Options, Tensor};

fn testdata(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/channels").join(name)
}

fn run(changes: &str) -> tfport::Result<tfport::Outputs> {
    let mut feed = Feed::read(testdata("feed.yaml"))?;
    feed.merge(Feed::from_json(changes)?);
    Model::load(testdata("tagger.yaml"))?.session().run(&feed)
}

#[test]
fn each_channel_is_an_output() {
    let outputs = run(r#"{"tags/ids": [2]}"#).unwrap();
    assert_eq!(outputs.get("words").unwrap(), &Tensor::new(&[3, 2], vec![2f32, 3.0, 0.0, 0.0, 4.0, 6.5]).unwrap());
    assert_eq!(outputs.get("labels").unwrap(), &Tensor::vector(vec![9, 7]));
    assert_eq!(outputs.get("tags").unwrap(), &Tensor::new(&[1, 3], vec![3f32, 3.5, 4.0]).unwrap());
}

#[test]
fn errors_name_the_component_the_channel_and_the_slot() {
    let cases = [
        (r#"{"words/indices": [2, -1, 2]}"#, "words", "no slot -1"),
        (r#"{"words/indices": [2, 3, 2]}"#, "words", "no slot 3"),
        (r#"{"words/ids": [4, 1, 5]}"#, "words", "an id outside its vocabulary in slot 2"),
        (r#"{"tags/ids": [3]}"#, "tags", "an id outside its vocabulary in slot 0"),
        (r#"{"labels/ids": [-1, 0]}"#, "labels", "an id below 0 or above 2^31 - 1 in slot 1"),
        (r#"{"labels/ids": [0, 2147483648]}"#, "labels", "an id below 0 or above 2^31 - 1 in slot 0"),
        (r#"{"labels/weights": [0.5, 1]}"#, "labels", "a weight other than 1 in slot 1"),
        (r#"{"labels/indices": [1, 1]}"#, "labels", "two ids in slot 1"),
        (r#"{"labels/indices": [0], "labels/ids": [1], "labels/weights": [1]}"#, "labels", "no id in slot 1"),
    ];
    for (changes, channel, problem) in cases {
        assert_eq!(
            run(changes).unwrap_err().message(),
            format!("channel `{channel}` of component `tagger` has {problem}")
        );
    }
}

#[test]
fn a_spec_is_checked_against_its_checkpoint_and_converts() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["model.ckpt.index", "model.ckpt.data-00000-of-00001"] {
        fs::copy(testdata(name), folder.path().join(name)).unwrap();
    }
    let load = |old: &str, new: &str| {
        let text = fs::read_to_string(testdata("tagger.yaml")).unwrap().replace(old, new);
        fs::write(folder.path().join("SPEC.YML"), format!("\u{feff}{text}")).unwrap();
        Model::load(folder.path().join("SPEC.YML"))
    };
    let cases = [
        ("vocabulary_size: 5", "vocabulary_size: 6", "must be float32[6, 2]"),
        ("embedding_dim: 3", "embedding_dim: 2", "must be float32[4, 2]"),
        ("size: 2,", "size: 0,", "size must be 1 or more"),
        ("component: tagger", "component: parser", "has neither"),
        ("name: tags", "name: words", "two channels"),
        ("model.ckpt", "../model.ckpt", "not inside"),
        ("channels:", "chanels:", "not a channel spec"),
    ];
    for (old, new, problem) in cases {
        let error = load(old, new).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
    let conversion =
        load("\n", "\r\n").unwrap().to_onnx(folder.path().join("tagger.onnx"), &OnnxOptions::new()).unwrap();
    assert!(conversion.files().iter().all(|file| file.is_file()));
}

#[test]
fn options_choose_a_part_of_a_spec() {
    let load = |options: Options| Model::load_with(testdata("tagger.yaml"), &options);
    let labels = load(Options::new().outputs(["labels"]).set("labels/weights", "[1, 1]")).unwrap();
    let feed = Feed::from_json(r#"{"labels/indices": [1, 0], "labels/ids": [7, 9]}"#).unwrap();
    assert_eq!(labels.session().run(&feed).unwrap().get("labels").unwrap(), &Tensor::vector(vec![9, 7]));

    let unfed = load(Options::new().inputs(["words/ids"]).outputs(["words"])).unwrap_err().split();
    let nodes: Vec<_> = unfed.iter().map(|problem| &*problem.node().unwrap().name).collect();
    assert_eq!(nodes, ["words_0/indices", "words_0/weights"]);
    assert!(load(Options::new().outputs(["words_0:1"])).unwrap_err().message().contains("no tensor"));
}

#[test]
fn one_weight_does_not_serve_several_ids() {
    assert!(run(r#"{"words/weights": [0.5]}"#).unwrap_err().message().contains("words/weights"));
    let options = Options::new().set("words/weights", "[0.5]");
    let model = Model::load_with(testdata("tagger.yaml"), &options.outputs(["words"])).unwrap();
    let feed = Feed::from_json(r#"{"words/indices": [2, 0], "words/ids": [4, 1]}"#).unwrap();
    assert!(model.session().run(&feed).unwrap_err().message().contains("must be int32[1]"));
}
