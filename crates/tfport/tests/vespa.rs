//! What can be said of a Vespa package without Vespa. `cargo xtask vespa-tests` evaluates such packages.

use std::fs;
use std::path::{Path, PathBuf};

use tfport::{Conversion, Feed, Manifest, Model, Options, Result, VespaOptions};

fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/models").join(name)
}

fn convert(name: &str, package: &Path, options: &VespaOptions) -> Result<Conversion> {
    Model::load(case(name).join("model"))?.to_vespa(package, options)
}

fn native() -> VespaOptions {
    VespaOptions::new("m", "doc")
}

fn bound() -> VespaOptions {
    native()
        .bind("item_id", "attribute(sku)")
        .bind("item_topic", "attribute(topic)")
        .bind("item_price", "attribute(price)")
}

fn profile(package: &Path) -> String {
    fs::read_to_string(package.join("schemas/doc/m.profile")).unwrap()
}

#[test]
fn every_way_of_mixing_examples_is_refused() {
    let package = tempfile::tempdir().unwrap();
    let convert = |key| {
        Model::load_with(case("slate/model"), &Options::new().outputs([key]))?.to_vespa(package.path(), &native())
    };
    for key in "softmax centred scaled ranked reversed running similar scrambled first scanned until stepped branched"
        .split(' ')
    {
        let error = convert(key).unwrap_err();
        assert!(error.message().contains("mixes the examples") && error.node().is_some(), "{key}: {error}");
    }
    assert_eq!(package.path().read_dir().unwrap().count(), 0);
    convert("own").unwrap();
}

#[test]
fn a_loop_over_time_is_sent_to_the_onnx_engine() {
    let package = tempfile::tempdir().unwrap();
    let refusal = convert("recurrent", package.path(), &native()).unwrap_err();
    assert_eq!(refusal.help(), Some("use `VespaOptions::onnx_engine(true)`"));
    convert("recurrent", package.path(), &native().onnx_engine(true)).unwrap();
}

#[test]
fn a_ranker_needs_no_lambda_and_keeps_its_vocabulary_in_files() {
    let package = tempfile::tempdir().unwrap();
    convert("ranker", package.path(), &native()).unwrap();
    let text = profile(package.path());
    let expressions: String = text.lines().filter(|line| line.contains("expression:")).collect();
    assert!(text.contains("function m_hidden()") && !text.contains("drama"), "{text}");
    assert!(!expressions.contains("rename") && !expressions.contains("tensor"), "{text}");
}

#[test]
fn converting_again_replaces_only_the_models_own_files() {
    let package = tempfile::tempdir().unwrap();
    let parsing = Model::load_with(case("bags/model"), &Options::new().signature("examples")).unwrap();
    let refusal = parsing.to_vespa(package.path(), &native()).unwrap_err();
    assert_eq!(refusal.kind(), tfport::ErrorKind::NeedsCut, "{refusal}");
    parsing.to_vespa(package.path(), &native().cut(true)).unwrap();
    let other = convert("ranker", package.path(), &VespaOptions::new("other", "doc")).unwrap();
    fs::write(package.path().join("schemas/doc.sd"), "edited").unwrap();
    let again = convert("ranker", package.path(), &native()).unwrap();
    let left: Vec<_> = package.path().join("tfport/m").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(left.iter().all(|file| again.files().contains(file)) && other.files().iter().all(|file| file.exists()));
    assert_eq!(fs::read_to_string(package.path().join("schemas/doc.sd")).unwrap(), "edited");
    for (name, schema) in [("../m", "doc"), ("m", "doc {"), ("m", "misspelt")] {
        assert!(convert("ranker", package.path(), &VespaOptions::new(name, schema)).is_err());
    }
}

#[test]
fn keys_in_documents_are_read_as_labels() {
    let package = tempfile::tempdir().unwrap();
    let mut fields = convert("two_tower", package.path(), &bound()).unwrap().fields().to_vec();
    fields.sort();
    let declared: Vec<_> = fields.iter().map(|field| field.lines().next().unwrap()).collect();
    assert_eq!(declared, ["field price type float {", "field sku type long {", "field topic type string {"]);
    let text = profile(package.path());
    assert!(text.contains("count) == 0, constant(m_empty_string)"), "an empty string reads as unset: {text}");
    assert!(text.contains("tensorFromLabels(attribute(sku)") && text.contains("function m_user()"), "{text}");
}

#[test]
fn precomputing_leaves_no_item_weights_and_streams_updates_in_order() {
    let package = tempfile::tempdir().unwrap();
    let conversion = convert("two_tower", package.path(), &bound().precompute(true)).unwrap();
    assert!(
        !profile(package.path()).contains("m_item") && conversion.fields().len() == 1,
        "{}",
        profile(package.path())
    );
    let manifest = Manifest::read(conversion.manifest()).unwrap();
    let line = |id| format!("{{\"id\": {id}, \"item_id\": 5, \"item_topic\": \"news\", \"item_price\": 1}}\r\n");
    let (lines, mut updates) = (format!("\u{feff}\r\n{}", (0..9000).map(line).collect::<String>()), Vec::new());
    assert_eq!(manifest.encode_documents(&mut lines.as_bytes(), &mut updates).unwrap(), 9000);
    let mut updates = str::from_utf8(&updates).unwrap().lines().enumerate();
    assert!(updates.all(|(id, update)| update.starts_with(&format!("{{\"update\":\"id:doc:doc::{id}\""))));
    let error = manifest.encode_documents(&mut (lines + "{\"id\": 1}").as_bytes(), &mut Vec::new()).unwrap_err();
    assert!(error.message().starts_with("line 9002: "), "{error}");
    let error =
        manifest.with_original(case("ranker/model")).encode_documents(&mut &b""[..], &mut Vec::new()).unwrap_err();
    assert!(error.help().unwrap().contains("Manifest::with_original"), "{error}");
}

#[test]
fn a_package_that_has_moved_takes_the_model_at_hand() {
    let folder = tempfile::tempdir().unwrap();
    let options = native().bind("item_id", "attribute(sku)").precompute(true);
    convert("two_tower", &folder.path().join("app"), &options).unwrap();
    // Far enough down for the recorded way up to end inside this folder.
    let moved = folder.path().join("deeper/".repeat(folder.path().iter().count()));
    std::fs::create_dir_all(&moved).unwrap();
    std::fs::rename(folder.path().join("app"), moved.join("app")).unwrap();
    let manifest = Manifest::read(moved.join("app/tfport/m/manifest.json")).unwrap();
    let feed = Feed::read(case("two_tower/feed.json")).unwrap();
    assert!(manifest.encode_examples(&feed).unwrap_err().help().unwrap().contains("Manifest::with_original"));
    let model = tfport::Model::load(case("two_tower/model")).unwrap();
    assert_eq!(manifest.or_original(&model).encode_examples(&feed).unwrap().len(), 4);
}

#[test]
fn broken_splits_and_indices_are_errors() {
    let package = tempfile::tempdir().unwrap();
    let manifest = Manifest::read(convert("bags", package.path(), &native()).unwrap().manifest()).unwrap();
    let encode = |change: &str| {
        let mut feed = Feed::read(case("bags/feed.json"))?;
        feed.merge(Feed::from_json(change)?);
        manifest.encode_examples(&feed)
    };
    assert_eq!(encode("{}").unwrap().len(), 3);
    for change in
        [r#"{"splits": [0, 3, 1, 4]}"#, r#"{"splits": [0, 1, 2, 9]}"#, r#"{"indices": [[0, 0], [-1, 0], [7, 0]]}"#]
    {
        assert!(encode(change).is_err(), "{change}");
    }
}
