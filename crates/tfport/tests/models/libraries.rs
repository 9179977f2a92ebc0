//! Models made with add-on libraries. Those in testdata/addons have the answers of the libraries themselves.

use std::fs;
use std::path::Path;

use tfport::{Feed, Model, Options};
use tfport_proto::Message;
use tfport_proto::tensorflow::{AttrValue, SavedModel, attr_value};

use crate::text_graph::{FLOAT, GraphFile, floats, node, placeholder};
use crate::{assert_recorded_answers, feed, load, recorded_feed, testdata};

/// A model of TensorFlow Ranking for each way of writing a list.
pub const LIST_FORMATS: [&str; 3] =
    ["../addons/list_with_context", "../addons/example_in_example", "../addons/sequence_example"];

pub fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &target);
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}

#[test]
fn cuckoo_tables_give_the_answers_of_their_library() {
    for name in ["sharded", "written", "in_files", "merged", "bags", "layer"].map(|name| format!("../addons/{name}")) {
        assert_recorded_answers(&name, &load(&name).session().run(&recorded_feed(&name)).unwrap());
    }
}

const FORESTS: &str = "../addons/forests";

/// A copy of the model with two forests, and the file of nodes of one of them.
fn copy_of_forests() -> (tempfile::TempDir, std::path::PathBuf) {
    let copy = tempfile::tempdir().unwrap();
    copy_folder(&testdata(FORESTS).join("model"), copy.path());
    let assets = fs::read_dir(copy.path().join("assets")).unwrap().map(|entry| entry.unwrap().path());
    let nodes = assets.filter(|path| path.to_string_lossy().ends_with("nodes-00000-of-00001")).min().unwrap();
    (copy, nodes)
}

#[test]
fn forests_give_the_answers_of_their_libraries() {
    assert_recorded_answers(FORESTS, &load(FORESTS).session().run(&recorded_feed(FORESTS)).unwrap());
}

#[test]
fn a_forest_counts_in_the_fingerprint() {
    let (copy, nodes) = copy_of_forests();
    let fingerprint = || Model::load(copy.path()).unwrap().fingerprint().unwrap();
    let before = fingerprint();
    let mut content = fs::read(&nodes).unwrap();
    // This byte of the file's header is spare.
    content[7] = 1;
    fs::write(&nodes, content).unwrap();
    assert_ne!(fingerprint(), before);
}

#[test]
fn a_forest_whose_nodes_are_lost_or_damaged_is_refused() {
    let (copy, nodes) = copy_of_forests();
    let refusal = || Model::load(copy.path()).map(drop).unwrap_err().to_string();
    fs::write(&nodes, b"BS\0\0\0\0\0\0\x09").unwrap();
    assert!(refusal().contains("nodes-00000-of-00001 is damaged"), "{}", refusal());
    fs::remove_file(&nodes).unwrap();
    assert!(refusal().contains("nodes-00000-of-00001 is missing"), "{}", refusal());
}

#[test]
fn a_table_whose_files_are_lost_or_damaged_is_refused() {
    let name = "../addons/in_files";
    let refusal_after = |damage: &dyn Fn(&Path)| {
        let copy = tempfile::tempdir().unwrap();
        copy_folder(&testdata(name).join("model"), copy.path());
        damage(&copy.path().join("variables/TFRADynamicEmbedding"));
        let outcome = Model::load(copy.path()).and_then(|model| model.session().run(&recorded_feed(name)).map(drop));
        outcome.unwrap_err().to_string()
    };
    let values = "in_files_mht_2of2_rank0_size1-values";
    for (refusal, expected) in [
        (refusal_after(&|folder| fs::remove_dir_all(folder).unwrap()), "are missing"),
        (refusal_after(&|folder| fs::remove_file(folder.join(values)).unwrap()), "cannot read"),
        (refusal_after(&|folder| fs::write(folder.join(values), [0; 9]).unwrap()), "not a multiple of 8 bytes"),
        (refusal_after(&|folder| fs::write(folder.join(values), [0; 8]).unwrap()), "one vector for each key"),
        (
            refusal_after(&|folder| fs::remove_file(folder.join(values.replace("values", "keys"))).unwrap()),
            "-keys is missing",
        ),
    ] {
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn a_table_in_a_server_is_refused_by_name() {
    let nodes = [
        placeholder("ids", "type: DT_INT64", &[-1]),
        floats("default", &[1], &[0.0]),
        node("table", "TFRA>RedisTableOfTensors", &[], &[]),
        node("vectors", "TFRA>RedisTableFind", &["table", "ids", "default"], &[]),
    ];
    let model = GraphFile::new(&nodes, &[]).load(&Options::new().outputs(["vectors"]));
    let refusal = model.and_then(|model| model.graph().map(drop)).unwrap_err().to_string();
    assert!(refusal.contains("in a Redis server"), "{refusal}");
}

#[test]
fn a_damaged_compressed_vocabulary_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let graph = folder.path().join("transform.pb");
    fs::copy(testdata("../ops/transform.pb"), &graph).unwrap();
    let whole = fs::read(testdata("../ops/words.tfrecord.gz")).unwrap();
    let options = Options::new().inputs(["dataset_gzip/in0"]).outputs(["dataset_gzip/out0"]);
    for length in [1, 10, whole.len() / 2, whole.len() - 1] {
        fs::write(folder.path().join("words.tfrecord.gz"), &whole[..length]).unwrap();
        let model = Model::load_with(&graph, &options);
        let refusal = model.and_then(|model| model.graph().map(drop)).unwrap_err().to_string();
        assert!(refusal.contains("words.tfrecord.gz: it cannot be unpacked"), "{refusal}");
    }
}

/// Only TensorFlow 1's contrib has this op, so the answers are worked out from its kernel, an upper bound.
#[test]
fn buckets_with_input_boundaries_truncate_them_for_integers() {
    for (dtype, expected) in [(FLOAT, [0, 1, 1, 3, 3]), ("type: DT_INT64", [0, 1, 2, 3, 3])] {
        let nodes = [
            placeholder("x", dtype, &[-1]),
            floats("boundaries", &[1, 3], &[0.0, 1.5, 3.0]),
            node("buckets", "BucketizeWithInputBoundaries", &["x", "boundaries"], &[]),
        ];
        let model = GraphFile::new(&nodes, &[]).load(&Options::new().outputs(["buckets"])).unwrap();
        let outputs = model.session().run(&feed(r#"{"x": [-1, 0, 1, 3, 9]}"#)).unwrap();
        assert_eq!(outputs.iter().next().unwrap().1.to_i64s().unwrap(), expected);
    }
}

#[test]
fn each_format_of_list_gives_the_answers_of_tensorflow_ranking() {
    for name in LIST_FORMATS {
        let model = load(name);
        assert_recorded_answers(name, &model.session().run(&recorded_feed(name)).unwrap());
        model.sample(4).unwrap();
    }
}

/// Only a GPU runs these ops, so a recorded model is given the names and attributes that the library writes there.
#[test]
fn a_table_from_a_gpu_can_be_read_but_not_written() {
    let as_from_gpu = |name: &str| {
        let copy = tempfile::tempdir().unwrap();
        copy_folder(&testdata(name).join("model"), copy.path());
        let path = copy.path().join("saved_model.pb");
        let mut saved = SavedModel::decode(&*fs::read(&path).unwrap()).unwrap();
        let graph = saved.meta_graphs[0].graph_def.as_mut().unwrap();
        let in_functions = graph.library.as_mut().unwrap().function.iter_mut().flat_map(|def| &mut def.node_def);
        for node in graph.node.iter_mut().chain(in_functions) {
            node.op = node.op.replace("Cuckoo", "Hkv").replace("DynamicPartition", "TFRA>DynamicPartition");
            if node.op.ends_with("OfTensors") {
                node.attr.insert("max_capacity".into(), AttrValue { value: Some(attr_value::Value::I(64)) });
            }
        }
        fs::write(&path, saved.encode_to_vec()).unwrap();
        Model::load(copy.path()).and_then(|model| model.session().run(&recorded_feed(name)))
    };
    for name in ["../addons/sharded", "../addons/in_files"] {
        assert_recorded_answers(name, &as_from_gpu(name).unwrap());
    }
    assert!(as_from_gpu("../addons/written").unwrap_err().to_string().contains("can only be read"));
}

/// Lowering the map for each entry would take minutes.
#[test]
fn a_long_vocabulary_with_frequencies_loads() {
    let folder = tempfile::tempdir().unwrap();
    let graph = folder.path().join("graph.pb");
    fs::copy(testdata("../ops/keras_exports.pb"), &graph).unwrap();
    let entries: String = (0..100_000).map(|count| format!("{count} word {count}\n")).collect();
    fs::write(folder.path().join("counted_words.txt"), &entries).unwrap();
    let options = Options::new().inputs(["counted_words/in0"]).outputs(["counted_words/out0"]);
    let keys = feed(r#"{"counted_words/in0": ["word 99999", "word", "word 7"]}"#);
    let counts = || Model::load_with(&graph, &options).and_then(|model| model.session().run(&keys));
    assert_eq!(counts().unwrap().iter().next().unwrap().1.to_f64s().unwrap(), [99999.0, -1.0, 7.0]);

    // As in TensorFlow, an entry with no word fails.
    fs::write(folder.path().join("counted_words.txt"), "1 tea\n2\n").unwrap();
    assert!(counts().is_err());
}

#[test]
fn a_sample_of_csv_suits_each_column() {
    let options = Options::new().inputs(["csv_scores/in0"]).outputs(["csv_scores/out0"]);
    let model = Model::load_with(testdata("../ops/keras_exports.pb"), &options).unwrap();
    let outputs = model.session().run(&Feed::from(&model.sample(16).unwrap())).unwrap();
    let scores = outputs.iter().next().unwrap().1.to_f64s().unwrap();
    assert!(scores.len() == 16 && scores.iter().any(|score| *score != scores[0]), "{scores:?}");
}
