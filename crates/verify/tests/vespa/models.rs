//! Whole models, against TensorFlow's recorded answers.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tfport::{Conversion, Feed, Manifest, Model, Options, Outputs, VespaOptions};
use tfport_verify::vespa::{VespaModel, deploy};
use tfport_verify::{Settings, Tolerance, compare, verify, verify_on_samples};

fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/models").join(name)
}

fn feed(name: &str) -> Feed {
    Feed::read(case(name).join("feed.json")).unwrap()
}

fn convert(name: &str, loading: &Options, options: &VespaOptions) -> (TempDir, Conversion) {
    let package = TempDir::with_prefix("tfport").unwrap();
    let model = Model::load_with(case(name).join("model"), loading).unwrap();
    let conversion = model.to_vespa(package.path(), options).unwrap();
    (package, conversion)
}

fn assert_recorded(name: &str, outputs: &Outputs) {
    let answers = Feed::read(case(name).join("answers.json")).unwrap();
    assert_eq!(answers.names().count(), outputs.iter().len());
    for (key, actual) in outputs.iter() {
        let expected = answers.tensor(key, actual.dtype()).unwrap();
        assert_eq!(compare(actual, &expected, Tolerance::default()).difference, None, "{name}: {key}");
    }
}

fn assert_converts(name: &str, loading: &Options, options: &VespaOptions) -> TempDir {
    let (package, conversion) = convert(name, loading, options);
    let vespa = VespaModel::open(conversion.manifest()).unwrap();
    assert_recorded(name, &vespa.outputs(&vespa.examples(&feed(name)).unwrap()).unwrap());
    package
}

fn native() -> VespaOptions {
    VespaOptions::new("m", "doc")
}

fn bound() -> VespaOptions {
    ["item_id", "item_topic", "item_price"]
        .iter()
        .fold(native(), |all, port| all.bind(*port, format!("attribute({port})")))
}

#[test]
fn tables_bags_and_attention_give_tensorflows_answers() {
    for name in ["sharded", "bags", "pitfalls", "histories", "cross_encoder"] {
        assert_converts(name, &Options::new(), &native());
    }
    assert_converts(
        "cross_encoder",
        &Options::new().shape("input_ids", "?,6").shape("attention_mask", "?,6"),
        &native(),
    );
}

#[test]
fn a_model_that_is_cut_after_its_parser_verifies() {
    let loading = Options::new().signature("examples");
    let (_package, conversion) = convert("bags", &loading, &native().cut(true));
    let model = Model::load_with(case("bags/model"), &loading).unwrap();
    assert_eq!(verify_on_samples(&model, conversion.manifest(), &Settings::default()).unwrap().failure(), None);
}

#[test]
fn an_output_that_the_examples_share_is_given_once() {
    let tanh = |name: &str, dims: &str| {
        let dtype = "attr { key: 'dtype' value { type: DT_FLOAT } }";
        let shape = format!("attr {{ key: 'shape' value {{ shape {{ {dims} }} }} }}");
        format!(
            "node {{ name: '{name}' op: 'Placeholder' {dtype} {shape} }} node {{ name: '{name}_out' op: 'Tanh' input: '{name}' }}"
        )
    };
    let folder = TempDir::with_prefix("tfport").unwrap();
    let path = folder.path().join("m.pbtxt");
    fs::write(&path, tanh("item", "dim { size: -1 }") + &tanh("query", "dim { size: 1 } dim { size: -1 }")).unwrap();
    let model = Model::load(path).unwrap();
    let conversion = model.to_vespa(folder.path().join("app"), &native()).unwrap();
    let feed = Feed::from_json(r#"{"item": [1, 2, 3], "query": [[0.5, 1]]}"#).unwrap();
    assert_eq!(verify(&model, conversion.manifest(), &feed, &Settings::default()).unwrap().failure(), None);
}

#[test]
fn json_constants_give_the_same_answers() {
    assert_converts("two_tower", &Options::new(), &native().json_constants(true));
}

#[test]
fn bound_attributes_pass_validation_with_the_printed_fields() {
    let package = assert_converts("two_tower", &Options::new(), &bound());
    deploy(package.path(), "").unwrap();
}

#[test]
fn stored_vectors_and_the_profile_give_tensorflows_scores() {
    let (package, conversion) = convert("two_tower", &Options::new(), &bound().precompute(true));
    let (manifest, mut updates) = (Manifest::read(conversion.manifest()).unwrap(), Vec::new());
    manifest.encode_documents(&mut &fs::read(case("two_tower/items.jsonl")).unwrap()[..], &mut updates).unwrap();
    let documents = deploy(package.path(), str::from_utf8(&updates).unwrap()).unwrap();

    let vespa = VespaModel::open(conversion.manifest()).unwrap();
    let mut examples = vespa.examples(&feed("two_tower")).unwrap();
    assert_eq!(documents.len(), examples.len());
    for (example, fields) in examples.iter_mut().zip(documents) {
        example.retain(|feature, _| feature.starts_with("query("));
        example.extend(fields.into_iter().map(|(field, value)| (format!("attribute({field})"), value)));
    }
    assert_recorded("two_tower", &vespa.outputs(&examples).unwrap());
}

#[test]
fn the_onnx_engine_passes_validation_and_gives_tensorflows_answers() {
    let fixed = Options::new().shape("input_ids", "?,6").shape("attention_mask", "?,6");
    let package = assert_converts("cross_encoder", &fixed, &native().onnx_engine(true));
    fs::copy(case("cross_encoder/rerank.profile"), package.path().join("schemas/doc/rerank.profile")).unwrap();
    fs::copy(case("cross_encoder/doc.sd"), package.path().join("schemas/doc.sd")).unwrap();
    deploy(package.path(), "").unwrap();
    for name in ["two_tower", "recurrent"] {
        assert_converts(name, &Options::new(), &native().onnx_engine(true));
    }
}

#[test]
fn verify_names_the_node_of_a_planted_fault() {
    let (package, conversion) = convert("ranker", &Options::new(), &native());
    let profile = package.path().join("schemas/doc/m.profile");
    fs::write(&profile, fs::read_to_string(&profile).unwrap().replace("relu(", "tanh(")).unwrap();
    let model = Model::load(case("ranker/model")).unwrap();
    let verification = verify(&model, conversion.manifest(), &feed("ranker"), &Settings::default()).unwrap();
    assert!(verification.first_difference.unwrap().node.ends_with("hidden/Relu"));
}

/// The scores of the first example of `two_tower`, with one of its document's fields as Vespa reads it when it is unset.
fn scores_without(options: &VespaOptions, is_unset: impl Fn(&str) -> bool, unset: impl Fn(&str) -> String) -> Vec<f64> {
    let (_package, conversion) = convert("two_tower", &Options::new(), options);
    let vespa = VespaModel::open(conversion.manifest()).unwrap();
    let mut example = vespa.examples(&feed("two_tower")).unwrap().remove(0);
    let (_, literal) = example.iter_mut().find(|(feature, _)| is_unset(feature)).unwrap();
    *literal = unset(literal);
    let outputs = vespa.outputs(&[example]).unwrap();
    outputs.iter().flat_map(|(_, scores)| scores.to_f64s().unwrap()).collect()
}

#[test]
fn a_document_without_a_number_or_a_stored_vector_scores_nan() {
    let scores = scores_without(&bound(), |feature| feature == "attribute(item_price)", |_| "tensor():{NaN}".into());
    assert!(scores.iter().any(|score| score.is_nan()), "{scores:?}");

    let zeros = |first: &str, literal: &str| {
        let (ty, cells) = literal.split_once(":[").unwrap();
        format!("{ty}:[{first}{}]", ",0.0".repeat(cells.matches(',').count()))
    };
    let stored = bound().precompute(true);
    let is_field = |feature: &str| feature.starts_with("attribute(");
    let scores = scores_without(&stored, is_field, |literal| zeros("0.0", literal));
    assert!(scores.iter().any(|score| score.is_nan()), "{scores:?}");
    let scores = scores_without(&stored, is_field, |literal| zeros("-0.0", literal));
    assert!(scores.iter().all(|score| score.is_finite()), "{scores:?}");
}

#[test]
fn an_indexed_field_of_narrow_cells_deploys_and_verify_tells_what_they_cost() {
    let loading = Options::new().outputs(["cosine"]);
    let model = Model::load_with(case("retriever/model"), &loading).unwrap();
    let towers = native().bind("item", "attribute(item)").bind("tag_ids", "attribute(tags)").bfloat16_cells(true);
    for options in [towers.clone(), towers.retrieve("cosine")] {
        let (package, conversion) = convert("retriever", &loading, &options);
        let mut updates = Vec::new();
        let items = fs::read(case("retriever/items.jsonl")).unwrap();
        Manifest::read(conversion.manifest()).unwrap().encode_documents(&mut &items[..], &mut updates).unwrap();
        assert_eq!(deploy(package.path(), str::from_utf8(&updates).unwrap()).unwrap().len(), 3);

        let report = verify(&model, conversion.manifest(), &feed("retriever"), &Settings::default()).unwrap();
        assert_eq!((report.failure(), report.cells.as_deref()), (None, Some("bfloat16")));
        assert!((1e-6..2e-2).contains(&report.outputs[0].comparison.worst_error));
    }
}
