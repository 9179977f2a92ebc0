//! Keras files: the recorded cases of testdata/keras, and what becomes of them when they are changed or damaged.

use std::fs;
use std::io::{Cursor, Read, Write};

use itertools::Itertools;
use serde_json::{Value as Json, json};
use tfport::{Feed, Model, OnnxOptions, Options, Result, Tensor};
use tfport_fixtures::{Case, check_each, keras_cases};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

fn feed(case: &Case) -> Feed {
    case.inputs.iter().map(|input| (&input.name, input.tensor.clone())).collect()
}

fn run(case: &Case, model: &Model) -> Result<Vec<Tensor>> {
    Ok(model.session().run(&feed(case))?.iter().map(|(_, tensor)| tensor.clone()).collect())
}

fn case(file: &str) -> Case {
    keras_cases().into_iter().find(|case| case.graph.ends_with(file)).unwrap()
}

/// The members of a `.keras` file.
#[derive(Clone)]
struct Archive(Vec<(String, Vec<u8>)>);

impl Archive {
    fn of(file: &str) -> Self {
        let mut archive = ZipArchive::new(fs::File::open(case(file).graph).unwrap()).unwrap();
        let count = archive.len();
        let member = |index| {
            let mut member = archive.by_index(index).unwrap();
            let mut content = Vec::new();
            member.read_to_end(&mut content).unwrap();
            (String::from_utf8_lossy(member.name_raw()).into_owned(), content)
        };
        Self((0..count).map(member).collect())
    }

    fn member(&mut self, name: &str) -> &mut Vec<u8> {
        &mut self.0.iter_mut().find(|(own, _)| own == name).unwrap().1
    }

    fn edited(mut self, name: &str, edit: impl FnOnce(&mut Json)) -> Self {
        let mut value = serde_json::from_slice(self.member(name)).unwrap();
        edit(&mut value);
        *self.member(name) = value.to_string().into_bytes();
        self
    }

    /// Changes the first layer of a class.
    fn with_layer(self, class: &str, edit: impl FnOnce(&mut Json)) -> Self {
        self.edited("config.json", |model| {
            let layers = model["config"]["layers"].as_array_mut().unwrap();
            edit(layers.iter_mut().find(|layer| layer["class_name"] == class).unwrap());
        })
    }

    fn packed(&self, method: CompressionMethod) -> Vec<u8> {
        let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
        for (name, content) in &self.0 {
            writer.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
            writer.write_all(content).unwrap();
        }
        writer.finish().unwrap().into_inner()
    }

    fn load(&self) -> Result<Model> {
        load(&self.packed(CompressionMethod::Stored))
    }
}

fn load(content: &[u8]) -> Result<Model> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model");
    fs::write(&path, content).unwrap();
    Model::load_with(&path, &Options::new().memory_limit(1 << 24))
}

#[track_caller]
fn assert_refused(outcome: Result<Model>, words: &[&str]) {
    let message = outcome.map(drop).expect_err("the model was accepted").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[test]
fn every_layer_and_op_gives_the_answer_of_keras() {
    check_each(&keras_cases(), |case| {
        let model = Model::load_with(&case.graph, &Options::new().outputs(&case.outputs));
        case.check(model.and_then(|model| run(case, &model)).map_err(|error| error.to_string()))
    });
}

#[test]
fn a_layer_can_be_an_output() {
    let case = case("nesting_3.keras");
    let twice = case.answers.iter().find(|answer| answer.name == "twice_1_0").unwrap();
    let once = Model::load_with(&case.graph, &Options::new().inputs(["row"]).outputs(["dense"])).unwrap();
    let row = case.inputs.iter().find(|input| input.name == "row").unwrap();
    let step = |x: Tensor| once.session().run(&Feed::from_iter([("row", x)])).unwrap().iter().next().unwrap().1.clone();
    let mut expected = case.clone();
    expected.answers = vec![twice.clone()];
    expected.check(Ok(vec![step(step(row.tensor.clone()))])).unwrap();
}

#[test]
fn text_is_cut_off_for_onnx() {
    let folder = tempfile::tempdir().unwrap();
    let model = Model::load(case("vocabularies_3.keras").graph).unwrap();
    let path = folder.path().join("model.onnx");
    assert!(model.to_onnx(&path, &OnnxOptions::new()).unwrap_err().to_string().contains("text_vectorization"));
    model.to_onnx(&path, &OnnxOptions::new().cut(true)).unwrap();
}

/// Until Keras 3.16, a recurrent layer passed its mask on, as it does in Keras 2.
#[test]
fn a_model_is_read_as_the_release_that_saved_it_ran_it() {
    let case = case("nesting_3.keras");
    let saved_by = |version: &str| {
        let archive =
            Archive::of("nesting_3.keras").edited("metadata.json", |all| all["keras_version"] = version.into());
        let outputs = archive.load().unwrap().session().run(&feed(&case)).unwrap();
        outputs.iter().find(|(name, _)| *name == "keras_2_0").unwrap().1.to_f64s().unwrap()
    };
    let [earlier, later] = ["3.15.0", "3.16.0"].map(saved_by);
    // Only the last example has no padding.
    assert!(earlier[..2] != later[..2] && earlier[4..].iter().zip(&later[4..]).all(|(a, b)| (a - b).abs() < 1e-6));
}

#[test]
fn python_code_is_refused_by_name() {
    let archive = Archive::of("core_3.keras");
    let lambda = archive.clone().with_layer("Flatten", |layer| layer["class_name"] = "Lambda".into());
    let both = lambda.with_layer("Permute", |layer| layer["module"] = "my_layers".into());
    assert_refused(both.load(), &["Lambda layer", "flatten", "`Permute` is a custom class", "tfport.convert"]);
    let function = json!({"module": "builtins", "class_name": "function", "config": "relu"});
    let own_activation = archive.with_layer("Dense", |layer| layer["config"]["activation"] = function);
    assert_refused(own_activation.load(), &["`activation`", "tfport.convert"]);
}

#[test]
fn what_may_change_the_answer_is_refused() {
    let with = |file, class, pointer: &str, key: &str, value: Json| {
        Archive::of(file).with_layer(class, |layer| layer.pointer_mut(pointer).unwrap()[key] = value).load()
    };
    assert_refused(with("core_2.keras", "Dense", "/config", "gain", json!(2)), &["`gain`", "(Dense)"]);
    assert_refused(with("core_3.keras", "Dense", "/config", "dtype", json!("int8_from_float32")), &["`dtype`"]);
    assert_refused(with("core_3.keras", "Dense", "/config", "units", json!(9)), &["the config says"]);
    assert_refused(
        with("core_3.keras", "Dropout", "/inbound_nodes/0/kwargs", "training", json!(true)),
        &["`training`"],
    );
    assert_refused(with("core_3.keras", "Dense", "/inbound_nodes/0/kwargs", "gain", json!(2)), &["`gain`"]);
    assert_refused(with("sequences_2.keras", "GRU", "/config", "stateful", json!(true)), &["`stateful`"]);
    assert_refused(with("features_2.keras", "InputLayer", "/config", "ragged", json!(true)), &["`ragged`"]);
    assert_refused(with("features_2.keras", "StringLookup", "/config", "vocabulary", json!("/a/b")), &["outside"]);
}

#[test]
fn damaged_files_are_refused() {
    let mut archive = Archive::of("nesting_3.keras");
    let mut whole = archive.packed(CompressionMethod::Stored);
    assert_refused(load(&whole[..whole.len() / 2]), &["model", "damaged"]);
    let middle = whole.len() - 10_000;
    whole[middle] ^= 1;
    assert_refused(load(&whole), &["checksum"]);
    assert_refused(load(archive.member("model.weights.h5")), &["only its weights"]);
    let h5 = fs::read(case("nesting_2.h5").graph).unwrap();
    assert_refused(load(&h5[..h5.len() / 2]), &["HDF5"]);

    let in_a_circle = archive.clone().with_layer("Dense", |layer| {
        layer["inbound_nodes"][0]["args"][0]["config"]["keras_history"] = json!([layer["name"], 0, 0]);
    });
    assert_refused(in_a_circle.load(), &["its own result"]);
    *archive.member("config.json") = vec![b' '; 70 << 20];
    assert_refused(load(&archive.packed(CompressionMethod::Deflated)), &["past the limit"]);
}

#[test]
fn the_spellings_of_early_releases_are_read() {
    let case = case("core_2.keras");
    let archive = Archive::of(&case.name).edited("config.json", |model| {
        let layers = model["config"]["layers"].as_array_mut().unwrap();
        for layer in layers.iter_mut().filter(|layer| layer["config"]["max_value"] == 6.0) {
            layer["config"]["max_value"] = json!({"type": "ndarray", "value": 6.0});
        }
        layers
            .push(json!({"class_name": "AddLoss", "config": {"name": "loss"}, "inbound_nodes": [[["row", 0, 0, {}]]]}));
    });
    let outputs = archive.load().unwrap().session().run(&feed(&case)).unwrap();
    let by_name = |name: &String| outputs.iter().find(|(own, _)| own == name).unwrap().1.clone();
    case.check(Ok(case.outputs.iter().map(by_name).collect())).unwrap();
}

fn pointers(value: &Json, at: &str) -> Vec<String> {
    let inside = match value {
        Json::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
        Json::Object(fields) => fields.iter().map(|(key, field)| (key.clone(), field)).collect(),
        _ => Vec::new(),
    };
    let read =
        inside.into_iter().filter(|(key, _)| !key.ends_with("izer") && !["build_config", "dtype"].contains(&&**key));
    read.flat_map(|(key, item)| pointers(item, &format!("{at}/{key}"))).chain([at.to_owned()]).collect()
}

/// `TFPORT_MUTATIONS` asks for more than a few for each file.
#[test]
fn a_changed_config_never_panics() {
    let count = std::env::var("TFPORT_MUTATIONS").map_or(4, |count| count.parse().unwrap());
    let values =
        json!([null, 0, -1, 3, 1e30, i64::MAX, i64::MIN, 1 << 30, true, "", "same", [], [0], [-1, 9], [[1]], {}]);
    let values = values.as_array().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for case in keras_cases().iter().filter(|case| case.name.ends_with(".keras")).collect_vec() {
        let mut archive = Archive::of(&case.name);
        let places = pointers(&serde_json::from_slice(archive.member("config.json")).unwrap(), "");
        for _ in 0..count {
            let place = random.choice(&places).unwrap();
            let value = random.choice(values).unwrap();
            let changed = archive.clone().edited("config.json", |all| *all.pointer_mut(place).unwrap() = value.clone());
            let outcome = std::panic::catch_unwind(|| changed.load().is_err());
            refused += usize::from(outcome.unwrap_or_else(|_| panic!("{} with {place} = {value}", case.name)));
        }
    }
    assert!(refused > 0);
}
