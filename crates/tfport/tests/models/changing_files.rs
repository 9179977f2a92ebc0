//! A model's files change while it is loaded.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use tfport::{Manifest, Model, OnnxOptions, Options, Outputs, Result, Tensor};
use tfport_proto::Message;
use tfport_proto::tensorflow::GraphDef;
use tfport_proto::tensorflow::attr_value::Value;

use crate::text_graph::{floats, node, placeholder};
use crate::{feed, load, recorded_feed};

/// Enough for the file to be mapped.
const ROWS: usize = 400_000;

/// Writes a graph in which `y` gathers from a table that is full of `weight`.
fn write_graph(path: &Path, weight: f32) {
    let nodes = [
        floats("table", &[ROWS as i64], &[]),
        placeholder("x", "type: DT_INT64", &[-1]),
        node("y", "Gather", &["table", "x"], &[]),
    ];
    let text: String = nodes.iter().map(|node| format!("node {{ {node} }}")).collect();
    let mut graph: GraphDef = tfport_proto::text::parse(text.as_bytes()).unwrap();
    let Some(Value::Tensor(table)) = &mut graph.node[0].attr.get_mut("value").unwrap().value else { panic!() };
    table.fields.tensor_content = weight.to_le_bytes().repeat(ROWS).into();
    fs::write(path, graph.encode_to_vec()).unwrap();
}

struct Live {
    folder: tempfile::TempDir,
    path: PathBuf,
    model: Model,
}

impl Live {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("m.pb");
        write_graph(&path, 1.0);
        // Some file systems' clocks tick too slowly to tell this write from the test's next one.
        File::options().write(true).open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        let model = Model::load_with(&path, &Options::new().outputs(["y", "table"])).unwrap();
        Self { folder, path, model }
    }

    fn run(&self) -> Result<Outputs> {
        self.model.session().run(&feed(r#"{"x": [399999]}"#))
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T>) {
    assert!(result.err().unwrap().message().contains("has changed since the model was loaded"));
}

#[test]
fn writing_over_a_mapped_file_is_an_error_and_earlier_answers_stay() {
    let live = Live::new();
    let earlier = live.run().unwrap();
    write_graph(&live.path, 2.0);
    assert_refused(live.run());
    assert_refused(live.model.to_onnx(live.folder.path().join("m.onnx"), &OnnxOptions::new()));
    assert_eq!(earlier.get("table").unwrap().as_slice::<f32>().unwrap()[ROWS - 1], 1.0);
}

#[cfg(unix)]
#[test]
fn a_copy_that_keeps_the_time_is_noticed() {
    let live = Live::new();
    std::thread::sleep(std::time::Duration::from_millis(20));
    write_graph(&live.path, 2.0);
    File::options().write(true).open(&live.path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_refused(live.run());
}

#[cfg(unix)]
#[test]
fn a_file_that_is_emptied_in_the_middle_of_a_run_raises_no_signal() {
    let live = Live::new();
    let graph = live.model.graph().unwrap();
    let table = graph.constants().into_iter().map(|(_, constant)| constant).find(|constant| constant.len() == ROWS);
    assert_refused(live.model.guarded(|| {
        File::create(&live.path).unwrap();
        Ok(std::hint::black_box(table.unwrap().contiguous().unwrap()[4 * ROWS - 1]))
    }));
}

#[cfg(unix)]
#[test]
fn renaming_and_deleting_change_nothing() {
    let live = Live::new();
    let aside = live.folder.path().join("aside.pb");
    fs::rename(&live.path, &aside).unwrap();
    write_graph(&live.path, 2.0);
    assert_eq!(*live.run().unwrap().get("y").unwrap(), Tensor::vector(vec![1f32]));
    fs::remove_file(aside).unwrap();
    assert_eq!(*live.run().unwrap().get("y").unwrap(), Tensor::vector(vec![1f32]));
}

#[test]
fn a_model_that_is_imported_per_feed_keeps_its_vocabulary() {
    let folder = tempfile::tempdir().unwrap();
    let text = |name: &str, value: &str| {
        node(name, "Const", &[], &[("value", &format!("tensor {{ dtype: DT_STRING string_val: '{value}' }}"))])
    };
    let nodes = [
        node("key", "Placeholder", &[], &[("dtype", "type: DT_STRING")]),
        node("table", "HashTableV2", &[], &[("key_dtype", "type: DT_STRING"), ("value_dtype", "type: DT_INT64")]),
        text("file", "words.txt"),
        node(
            "fill",
            "InitializeTableFromTextFileV2",
            &["table", "file"],
            &[("key_index", "i: -2"), ("value_index", "i: -1")],
        ),
        crate::text_graph::ints("last", &[], &[-1]),
        node("id", "LookupTableFindV2", &["table", "key", "last"], &[]),
        node("y", "Cumsum", &["id", "last"], &[]),
    ];
    fs::write(folder.path().join("m.pbtxt"), nodes.map(|node| format!("node {{ {node} }}")).concat()).unwrap();
    fs::write(folder.path().join("words.txt"), "a\nb\n").unwrap();
    let model = Model::load_with(folder.path().join("m.pbtxt"), &Options::new().outputs(["y"])).unwrap();
    assert!(model.graph().is_err());
    fs::write(folder.path().join("words.txt"), "b\na\n").unwrap();
    let outputs = model.session().run(&feed(r#"{"key": ["b"]}"#)).unwrap();
    assert_eq!(*outputs.get("y").unwrap(), Tensor::vector(vec![1i64]));
}

#[test]
fn a_manifest_runs_no_preprocessing_but_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let conversion = load("hashed").to_onnx(folder.path().join("m.onnx"), &OnnxOptions::new().cut(true)).unwrap();
    let manifest = Manifest::read(conversion.manifest()).unwrap();
    write_graph(&folder.path().join("m.preprocess.pb"), 1.0);
    assert!(manifest.encode(&recorded_feed("hashed")).unwrap_err().message().contains("written with the manifest"));
}
