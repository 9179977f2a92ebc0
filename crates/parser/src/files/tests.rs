use std::fs;

use tfport_proto::Message;
use tfport_proto::tensorflow::TensorProto;
use tfport_tensor::Tensor;

use super::*;

const GRAPH: &str = "node { name: 'x' op: 'Placeholder' }";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/checkpoint").join(name)
}

fn write(folder: &Path, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path
}

fn saved_model(tag_sets: &[&str]) -> String {
    tag_sets
        .iter()
        .map(|tags| format!("meta_graphs {{ meta_info_def {{ tags: [{tags}] }} graph_def {{ {GRAPH} }} }}"))
        .collect()
}

fn refusal<T: std::fmt::Debug>(result: Result<T>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn text_and_binary_graphs_read_alike_under_any_name() {
    let folder = tempfile::tempdir().unwrap();
    let text = open(&write(folder.path(), "a.PB", format!("\u{feff}# note\r\n{GRAPH}")), None).unwrap();
    let binary = text.meta.graph_def.as_ref().unwrap().encode_to_vec();
    let binary = open(&write(folder.path(), "b.pbtxt", binary), None).unwrap();
    assert_eq!((text.kind, text.meta), (Kind::GraphDef, binary.meta));
}

#[test]
fn a_serving_folder_gives_its_highest_version() {
    let folder = tempfile::tempdir().unwrap();
    for version in ["9", "10", "temp"] {
        write(folder.path(), &format!("{version}/saved_model.pbtxt"), saved_model(&["'serve'"]));
    }
    assert_eq!(open(folder.path(), None).unwrap().folder, folder.path().join("10"));
}

#[test]
fn tags_choose_a_graph() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "saved_model.pbtxt", saved_model(&["'serve', 'gpu'", "'serve'"]));
    let tags =
        |chosen: Option<&[String]>| open(folder.path(), chosen).map(|file| file.meta.meta_info_def.unwrap().tags);
    assert_eq!(tags(None).unwrap(), ["serve"]);
    assert_eq!(tags(Some(&["gpu".into(), "serve".into()])).unwrap(), ["serve", "gpu"]);
    assert!(refusal(tags(Some(&["train".into()]))).contains("`train`"));
}

#[test]
fn a_checkpoint_is_found_by_meta_prefix_index_or_folder() {
    let folder = tempfile::tempdir().unwrap();
    let [_, meta] =
        ["m.ckpt-1.meta", "m.ckpt-2.meta"].map(|name| write(folder.path(), name, format!("graph_def {{ {GRAPH} }}")));
    write(folder.path(), "checkpoint", "model_checkpoint_path: '/elsewhere/m.ckpt-2'");
    let prefix = folder.path().join("m.ckpt-2");
    for path in [&meta, &prefix, &meta.with_extension("index"), folder.path()] {
        assert_eq!(open(path, None).unwrap().checkpoint.as_ref(), Some(&prefix));
    }
}

#[test]
fn a_folder_gives_the_step_that_it_names_or_none() {
    let folder = tempfile::tempdir().unwrap();
    let meta = write(folder.path(), "m.ckpt-100.meta", format!("graph_def {{ {GRAPH} }}"));
    write(folder.path(), "m.ckpt-100.index", "");
    write(folder.path(), "checkpoint", "\u{feff}model_checkpoint_path: 'm.ckpt-9000'\r\n");
    assert!(refusal(open(folder.path(), None)).contains("m.ckpt-9000"));

    let index = write(folder.path(), "m.ckpt-9000.index", "");
    for path in [folder.path(), &index] {
        let file = open(path, None).unwrap();
        assert_eq!((&file.path, file.checkpoint), (&meta, Some(index.with_extension(""))));
    }
    fs::remove_file(folder.path().join("checkpoint")).unwrap();
    assert!(refusal(open(folder.path(), None)).contains("2 checkpoints"));
}

#[test]
fn a_file_that_is_swapped_during_loading_is_noticed() {
    let folder = tempfile::tempdir().unwrap();
    let path = write(folder.path(), "m.pbtxt", GRAPH);
    let file = open(&path, None).unwrap();
    file.companions.sources().check_in_place().unwrap();
    fs::rename(write(folder.path(), "new", format!("{GRAPH} ")), &path).unwrap();
    assert!(refusal(file.companions.sources().check_in_place()).contains("has changed"));
}

#[test]
fn other_kinds_of_file_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let kinds: [(&[u8], &str); 8] = [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1", "LFS"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (b"PK\x03\x04 metadata.json", "Keras"),
        (b"\x1f\x8b", "archive"),
        (b"\x1c\0\0\0TFL3", "Lite"),
        (b"\x08\x08\x3a", "ONNX"),
        (b"\x0a\x7f", "no TensorFlow GraphDef"),
    ];
    for (content, what) in kinds {
        let message = refusal(open(&write(folder.path(), "ranker.pb", content), None));
        assert!(message.contains("ranker.pb") && message.contains(what), "{message}");
    }
}

#[test]
fn assets_stay_inside_their_folder() {
    assert_eq!(asset_path(Path::new("m"), b"a/words.txt").unwrap(), Path::new("m/a/words.txt"));
    for name in ["../words.txt", "/words.txt", "a/../../words.txt", ""] {
        assert!(asset_path(Path::new("m"), name.as_bytes()).is_err(), "{name}");
    }
}

#[test]
fn literals_repeat_their_last_value() {
    let read = |text: &str| constant(&text::parse::<TensorProto>(text.as_bytes()).unwrap()).map(|c| c.load().unwrap());
    let three = "tensor_shape { dim { size: 3 } }";
    assert_eq!(read(&format!("dtype: DT_INT8 {three} int_val: [1, -2]")).unwrap(), Tensor::vector(vec![1i8, -2, -2]));
    assert_eq!(read("dtype: DT_HALF half_val: 15360").unwrap().to_f64s().unwrap(), [1.0]);
    let packed = read(&format!(r"dtype: DT_STRING {three} tensor_content: '\001\000\002abc'"));
    assert_eq!(packed.unwrap(), Tensor::strings(&[3], ["a", "", "bc"]).unwrap());
    assert!(read(&format!("dtype: DT_FLOAT {three} tensor_content: 'abcd'")).is_err());
    assert!(read("dtype: DT_FLOAT tensor_shape { dim { size: -1 } }").is_err());
}

#[test]
fn slices_in_several_shards_make_any_region() {
    let checkpoint = Checkpoint::open(fixture("sliced")).unwrap();
    assert_eq!(checkpoint.keys().collect::<Vec<_>>(), [&b"grid"[..], b"scale", b"words"]);
    let grid = |spec| checkpoint.read(b"grid", spec).unwrap().load().unwrap().to_i64s().unwrap();
    assert_eq!(grid(""), Vec::from_iter(0..300));
    assert_eq!(grid("100 3 69,2:1,2"), [208, 209, 211, 212]);
    assert_eq!(
        checkpoint.read(b"words", "").unwrap().load().unwrap(),
        Tensor::strings(&[3], ["a", "", "été"]).unwrap()
    );
    let scale = checkpoint.read(b"scale", "").unwrap();
    assert_eq!((scale.verify(), scale.load().unwrap()), (Ok(()), Tensor::scalar(0.5f32)));
}

#[test]
fn a_damaged_checkpoint_never_gives_other_values() {
    let read_all = |prefix: PathBuf| -> Result<Vec<Tensor>> {
        let checkpoint = Checkpoint::open(prefix)?;
        let load =
            |key: &str| checkpoint.read(key.as_bytes(), "").and_then(|c| Ok(c.verify().and_then(|()| c.load())?));
        ["grid", "scale", "words"].into_iter().map(load).collect()
    };
    let sound = read_all(fixture("sliced")).unwrap();
    let names = ["sliced.index", "sliced.data-00000-of-00002", "sliced.data-00001-of-00002"];
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..200 {
        let folder = tempfile::tempdir().unwrap();
        let victim = random.choice(names).unwrap();
        for name in names {
            let mut content = fs::read(fixture(name)).unwrap();
            let at = random.usize(..content.len());
            match (name == victim, random.bool()) {
                (true, true) => content.truncate(at),
                (true, false) => content[at] ^= 1 << random.u8(..8),
                (false, _) => {}
            }
            write(folder.path(), name, content);
        }
        match read_all(folder.path().join("sliced")) {
            Ok(tensors) => assert_eq!(tensors, sound),
            Err(error) => assert!(error.to_string().contains(victim), "{error}"),
        }
    }
}
