//! Models made with add-on libraries. Those in testdata/addons have the answers of Recommenders Addons itself.

use std::fs;
use std::path::Path;

use tfport::{Model, Options};

use crate::text_graph::{FLOAT, GraphFile, floats, node, placeholder};
use crate::{assert_recorded_answers, feed, load, recorded_feed, testdata};

fn copy_folder(from: &Path, to: &Path) {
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
    for name in ["sharded", "written", "in_files", "merged"].map(|name| format!("../addons/{name}")) {
        assert_recorded_answers(&name, &load(&name).session().run(&recorded_feed(&name)).unwrap());
    }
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
