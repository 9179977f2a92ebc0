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
    assert!(refusal.help().is_some_and(|help| help.starts_with("use `VespaOptions::onnx_engine(true)`")), "{refusal}");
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

fn retriever(output: &str, package: &Path, options: &VespaOptions) -> Result<Manifest> {
    let model = Model::load_with(case("retriever/model"), &Options::new().outputs([output]))?;
    Manifest::read(model.to_vespa(package, options)?.manifest())
}

fn towers() -> VespaOptions {
    native().bind("item", "attribute(item)").bind("tag_ids", "attribute(tags)")
}

fn json_lines<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<serde_json::Value> {
    lines.into_iter().map(|line| line.parse().unwrap()).collect()
}

fn updates(manifest: &Manifest) -> Vec<serde_json::Value> {
    let mut text = Vec::new();
    manifest.encode_documents(&mut &fs::read(case("retriever/items.jsonl")).unwrap()[..], &mut text).unwrap();
    json_lines(str::from_utf8(&text).unwrap().lines())
}

fn dot(a: &serde_json::Value, b: &serde_json::Value) -> f64 {
    let numbers = |list: &serde_json::Value| serde_json::from_value::<Vec<f64>>(list.clone()).unwrap();
    numbers(a).into_iter().zip(numbers(b)).map(|(a, b)| a * b).sum()
}

fn recorded(output: &str) -> Vec<f64> {
    let answers = Feed::read(case("retriever/answers.json")).unwrap();
    answers.tensor(output, tfport::DType::F64).unwrap().to_f64s().unwrap()
}

fn requests(manifest: &Manifest) -> Vec<serde_json::Value> {
    let bodies = manifest.encode_queries(&Feed::from_json(r#"{"user": [1, 4, 0]}"#).unwrap()).unwrap();
    json_lines(bodies.iter().map(String::as_str))
}

#[test]
fn a_retrieved_score_has_one_indexed_field_with_its_metric() {
    for (output, metric) in [("click", "dotproduct"), ("cosine", "angular"), ("unit", "prenormalized-angular")] {
        let package = tempfile::tempdir().unwrap();
        retriever(output, package.path(), &towers().retrieve(output)).unwrap();
        let schema = fs::read_to_string(package.path().join("schemas/doc.sd")).unwrap();
        assert!(schema.contains(&format!("distance-metric: {metric}\n")) && schema.contains("hnsw"), "{schema}");
        assert_eq!(schema.matches("field ").count(), 1, "{schema}");
    }
    let package = tempfile::tempdir().unwrap();
    let error = retriever("distance", package.path(), &towers().retrieve("distance")).unwrap_err();
    assert!(error.message().contains("no dot product or cosine"), "{error}");
}

#[test]
fn a_query_and_a_ragged_document_give_the_vectors_of_tensorflows_score() {
    let package = tempfile::tempdir().unwrap();
    let manifest = retriever("unit", package.path(), &towers().retrieve("unit")).unwrap();
    for ((request, update), score) in requests(&manifest).iter().zip(updates(&manifest)).zip(recorded("unit")) {
        let (field, stored) = update["fields"].as_object().unwrap().iter().next().unwrap();
        assert!(request["yql"].as_str().unwrap().ends_with(&format!("nearestNeighbor({field}, m_query_vector)")));
        assert!((dot(&request["input.query(m_query_vector)"], &stored["assign"]["values"]) - score).abs() < 1e-5);
    }
    assert!(manifest.encode_queries(&Feed::from_json(r#"{"user": [5]}"#).unwrap()).is_err());
}

#[test]
fn an_index_inside_a_model_becomes_documents() {
    let package = tempfile::tempdir().unwrap();
    let manifest = retriever("best_items", package.path(), &native().retrieve("best_items")).unwrap();
    assert!(!profile(package.path()).contains("constant"));
    let documents = json_lines(fs::read_to_string(package.path().join("tfport/m/documents.jsonl")).unwrap().lines());
    for (request, best) in requests(&manifest).iter().zip(recorded("best_items").chunks(2)) {
        let score = |document: &serde_json::Value| {
            let vector = document["fields"].as_object().unwrap().values().next().unwrap();
            dot(&request["input.query(m_query_vector)"], &vector["values"])
        };
        let nearest = documents.iter().max_by(|a, b| score(a).total_cmp(&score(b))).unwrap();
        assert_eq!(nearest["put"], format!("id:doc:doc::{}", best[0]));
        assert_eq!(request["hits"], 2);
    }
}

#[test]
fn updates_store_documents_only_where_nothing_else_feeds() {
    let package = tempfile::tempdir().unwrap();
    let creates = || updates(&retriever("click", package.path(), &towers()).unwrap())[0]["create"] == true;
    assert!(creates() && creates());
    let path = package.path().join("schemas/doc.sd");
    let schema = fs::read_to_string(&path).unwrap();
    fs::write(&path, schema.replacen("field ", "field title type string {}\nfield ", 1)).unwrap();
    assert!(!creates());
}

#[test]
fn arrays_and_weighted_sets_of_a_schema_are_read_as_they_are() {
    let convert = |ty: &str| {
        let package = tempfile::tempdir().unwrap();
        fs::create_dir(package.path().join("schemas")).unwrap();
        let schema = format!("schema doc {{ document doc {{ field tags type {ty} {{ indexing: attribute }} }} }}");
        fs::write(package.path().join("schemas/doc.sd"), schema).unwrap();
        let manifest = retriever("click", package.path(), &towers())?;
        let update = updates(&manifest).remove(0);
        assert!(update.get("create").is_none());
        Result::<_>::Ok((profile(package.path()), update["fields"]["tags"]["assign"].to_string()))
    };
    let (text, value) = convert("array<long>").unwrap();
    assert!(text.contains("tensorFromLabelsWithOffset(attribute(tags)") && value == "[3,3,6]", "{value} {text}");
    let (text, value) = convert("weightedset<int>").unwrap();
    assert!(text.contains("tensorFromWeightedSet(attribute(tags)") && value == r#"{"3":2,"6":1}"#, "{value} {text}");
    assert!(convert("array<float>").unwrap_err().message().contains("cannot give a list of int64"));
}

/// Each case of the family `lists`, with its last input in a field: its cost, and the forms and constants that it has.
/// `TFPORT_BLESS=1` writes the list anew.
#[test]
fn lists_and_layers_keep_their_costs() {
    let mut lines = String::new();
    let cases = tfport_fixtures::cases();
    for case in cases.iter().filter(|case| case.name.starts_with("lists/") && case.error.is_none()) {
        let package = tempfile::tempdir().unwrap();
        let loading = Options::new().inputs(case.inputs.iter().map(|input| &input.name)).outputs(&case.outputs);
        let options = native().bind(&case.inputs.last().unwrap().name, "attribute(own)");
        let conversion = Model::load_with(&case.graph, &loading).unwrap().to_vespa(package.path(), &options).unwrap();
        let manifest = Manifest::read(conversion.manifest()).unwrap();
        let fields = manifest.document().inputs.values().filter(|entry| entry.vespa.field.is_some());
        let forms: Vec<_> = fields.map(|entry| entry.vespa.encoding.as_ref().unwrap().form).collect();
        let tables =
            profile(package.path()).lines().filter(|line| line.contains("[8]") && line.contains("file:")).count();
        let cost = conversion.cost().unwrap();
        lines +=
            &format!("{}\t{}\t{}\t{forms:?}\t{tables}\n", case.name, cost.cells_per_query, cost.cells_per_document);
    }
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/vespa_costs.tsv");
    let text = format!("case\tper query\tper document\tfields\tconstants of width 8\n{lines}");
    if std::env::var_os("TFPORT_BLESS").is_some() {
        fs::write(&path, &text).unwrap();
    }
    let known = fs::read_to_string(path).unwrap();
    text.lines().for_each(|line| assert!(known.lines().any(|own| own == line), "the list lacks {line}"));
    assert_eq!(text.lines().count(), known.lines().count());
}
