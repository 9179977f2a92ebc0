use std::fs;

use tfport_proto::Message;

use tfport_source::Source;

use super::*;

const GRAPH: &str = "node { name: 'x' op: 'Placeholder' }";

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
    assert_eq!(open(folder.path(), None).unwrap().folder.unwrap(), folder.path().join("10"));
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
    file.files().check_in_place().unwrap();
    fs::rename(write(folder.path(), "new", format!("{GRAPH} ")), &path).unwrap();
    assert!(refusal(file.files().check_in_place()).contains("has changed"));
}

#[test]
fn other_kinds_of_file_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let kinds: [(&[u8], &str); 6] = [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1", "LFS"),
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
