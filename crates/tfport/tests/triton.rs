//! When Triton may join requests, and what its repository holds.

use std::fs;
use std::path::{Path, PathBuf};

use tfport::{Feed, Manifest, Model, OnnxOptions, Options, Result, TritonEngine, TritonOptions};

/// The `config.pbtxt` for one op on a matrix of this shape.
fn config(op: &str, shape: &str, name: &str) -> Result<String> {
    let folder = tempfile::tempdir().unwrap();
    let graph = format!(
        "node {{ name: 'x' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }} }}
         node {{ name: 'first' op: 'Const' attr {{ key: 'value' value {{ tensor {{ dtype: DT_INT32 }} }} }} }}
         node {{ name: 'y' {op} }}"
    );
    fs::write(folder.path().join("graph.pbtxt"), graph).unwrap();
    let model = Model::load_with(folder.path().join("graph.pbtxt"), &Options::new().outputs(["y"]).shape("x", shape))?;
    let conversion = model.to_triton(folder.path(), &TritonOptions::new(name))?;
    let files = ["m/1/model.onnx", "m/config.pbtxt", "m/1/model.manifest.json"].map(|file| folder.path().join(file));
    assert_eq!(conversion.files(), files);
    Ok(fs::read_to_string(&files[1]).unwrap())
}

const PER_EXAMPLE: &str = "op: 'Softmax' input: 'x'";

#[test]
fn independent_examples_are_batched() {
    let config = config(PER_EXAMPLE, "?,3", "m").unwrap();
    assert!(
        ["max_batch_size: 1024", "dims: [3]", "dynamic_batching"].iter().all(|part| config.contains(part)),
        "{config}"
    );
}

#[test]
fn mixed_examples_and_fixed_batches_are_not() {
    for (op, shape, dims) in [("op: 'Cumsum' input: ['x', 'first']", "?,3", "[-1, 3]"), (PER_EXAMPLE, "2,3", "[2, 3]")]
    {
        let config = config(op, shape, "m").unwrap();
        assert!(
            config.contains("max_batch_size: 0") && config.contains(dims) && !config.contains("dynamic"),
            "{config}"
        );
    }
}

#[test]
fn a_name_cannot_lead_out_of_the_repository() {
    for name in ["../m", "..", "", "a/b"] {
        assert!(config(PER_EXAMPLE, "?,3", name).unwrap_err().message().contains("cannot name"), "{name}");
    }
}

fn testdata(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/models").join(path)
}

#[test]
fn one_user_with_many_items_is_not_rejected_by_default() {
    let folder = tempfile::tempdir().unwrap();
    let placeholder = |name| {
        format!("node {{ name: '{name}' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }} }}")
    };
    let graph = placeholder("user") + &placeholder("item") + "node { name: 'y' op: 'Mul' input: ['user', 'item'] }";
    fs::write(folder.path().join("graph.pbtxt"), graph).unwrap();
    let options = Options::new().outputs(["y"]).shape("user", "?,3").shape("item", "?,3");
    let model = Model::load_with(folder.path().join("graph.pbtxt"), &options).unwrap();
    let batches = |options: TritonOptions| {
        model.to_triton(folder.path(), &options).unwrap();
        fs::read_to_string(folder.path().join("m/config.pbtxt")).unwrap().contains("dynamic_batching")
    };
    assert!(!batches(TritonOptions::new("m")));
    assert!(batches(TritonOptions::new("m").max_batch_size(64)));
}

#[test]
fn what_the_onnxruntime_backend_cannot_load_is_refused() {
    let to_bfloat16 = "op: 'Cast' input: 'x' attr { key: 'DstT' value { type: DT_BFLOAT16 } }";
    for (op, shape, reason) in [(to_bfloat16, "?,3", "is bfloat16"), ("op: 'Neg' input: 'x'", "?,0", "size of 0")] {
        let error = config(op, shape, "m").unwrap_err();
        assert!(error.message().contains(reason) && error.help().unwrap().contains("tfport"), "{error}");
    }
}

#[test]
fn encoding_gives_the_shapes_of_a_request() {
    let folder = tempfile::tempdir().unwrap();
    let conversion = Model::load(testdata("ranker/model")).unwrap().to_triton(folder.path(), &TritonOptions::new("m"));
    let manifest = Manifest::read(conversion.unwrap().manifest()).unwrap();
    let encoded = manifest.encode(&Feed::read(testdata("ranker/feed.json")).unwrap()).unwrap();
    assert!(encoded.iter().all(|(_, tensor)| tensor.shape() == [3, 1]), "{encoded:?}");
}

#[test]
fn another_engine_replaces_all_the_files_of_the_last() {
    let folder = tempfile::tempdir().unwrap();
    let model = Model::load_with(testdata("shop/model"), &Options::new().outputs(["score"])).unwrap();
    let mut earlier = Vec::new();
    for engine in [TritonEngine::Ensemble, TritonEngine::Tfport, TritonEngine::Onnx, TritonEngine::Ensemble] {
        let options = TritonOptions::new("m").engine(engine).onnx(OnnxOptions::new().cut(true));
        let conversion = model.to_triton(folder.path(), &options).unwrap();
        assert_eq!(conversion.manifest(), folder.path().join("m/1/model.manifest.json"));
        assert!(earlier.iter().all(|file: &PathBuf| conversion.files().contains(file) || !file.exists()));
        earlier = conversion.files().to_vec();
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
}

#[test]
fn vocabularies_from_another_folder_are_copied_too() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("genres.txt"), "polka\n").unwrap();
    let model = Model::load_with(testdata("ranker/model"), &Options::new().assets(folder.path())).unwrap();
    let repository = folder.path().join("repository");
    model.to_triton(&repository, &TritonOptions::new("m").engine(TritonEngine::Tfport)).unwrap();
    assert_eq!(fs::read_to_string(repository.join("m/1/assets/genres.txt")).unwrap(), "polka\n");
    assert!(fs::read_to_string(repository.join("m/1/backend.json")).unwrap().contains(r#""assets": "assets""#));
}
