//! From what the user typed to the file that holds the graph.

use std::fs;
use std::path::{Path, PathBuf};

use tfport_ir::{Diagnostic, Result};
use tfport_proto::tensorflow::CheckpointState;
use tfport_proto::text;

const KINDS: &str = "give a SavedModel's folder, a GraphDef (.pb or .pbtxt), or a checkpoint's .meta file";

pub(super) fn graph_file(path: &Path) -> Result<PathBuf> {
    if path.is_dir() {
        return in_folder(path);
    }
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let in_checkpoint = extension == "index" || extension.starts_with("data-");
    if path.exists() && !in_checkpoint {
        return Ok(path.to_owned());
    }
    let prefix = if in_checkpoint { path.with_extension("") } else { path.to_owned() };
    match (suffixed(&prefix, ".meta"), suffixed(&prefix, ".index")) {
        (meta, _) if meta.is_file() => Ok(meta),
        (_, index) if index.is_file() => Err(weights_only(&index)),
        _ => Err(Diagnostic::new(format!("there is no model at {}", path.display())).with_help(KINDS)),
    }
}

pub(super) fn suffixed(prefix: &Path, suffix: &str) -> PathBuf {
    let mut name = prefix.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(super) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|actual| actual.eq_ignore_ascii_case(extension))
}

fn in_folder(folder: &Path) -> Result<PathBuf> {
    if let Some(file) = saved_model_in(folder) {
        return Ok(file);
    }
    let listing =
        fs::read_dir(folder).map_err(|error| Diagnostic::new(format!("cannot read {}: {error}", folder.display())))?;
    let mut entries: Vec<PathBuf> = listing.filter_map(|entry| Some(entry.ok()?.path())).collect();
    entries.sort();

    // As in TF Serving, the highest version counts even if it is broken: an older one would give other answers.
    let version = |entry: &PathBuf| entry.file_name()?.to_str()?.parse::<u64>().ok().filter(|_| entry.is_dir());
    if let Some(latest) = entries.iter().filter(|entry| version(entry).is_some()).max_by_key(|entry| version(entry)) {
        return saved_model_in(latest).ok_or_else(|| nothing_in(latest));
    }
    let metas: Vec<_> = entries.iter().filter(|entry| has_extension(entry, "meta")).collect();
    match (latest_checkpoint(folder), metas.as_slice()) {
        (Some(meta), _) => Ok(meta),
        (None, [only]) => Ok(only.to_path_buf()),
        (None, [first, ..]) => Err(Diagnostic::new(format!("{} holds {} checkpoints", folder.display(), metas.len()))
            .with_help(format!("name one of them, such as {}", first.display()))),
        (None, []) => {
            let index = entries.iter().find(|entry| has_extension(entry, "index"));
            Err(index.map_or_else(|| nothing_in(folder), |index| weights_only(index)))
        }
    }
}

fn saved_model_in(folder: &Path) -> Option<PathBuf> {
    ["saved_model.pb", "saved_model.pbtxt"].into_iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

/// The `checkpoint` file often holds a stale absolute path, so only the last part of it is used.
fn latest_checkpoint(folder: &Path) -> Option<PathBuf> {
    let state: CheckpointState = text::parse(&fs::read(folder.join("checkpoint")).ok()?).ok()?;
    let name = state.model_checkpoint_path.rsplit(['/', '\\']).next()?;
    Some(folder.join(format!("{name}.meta"))).filter(|meta| meta.is_file())
}

fn nothing_in(folder: &Path) -> Diagnostic {
    Diagnostic::new(format!("{} holds no saved_model.pb, numbered version or checkpoint", folder.display()))
        .with_help(KINDS)
}

fn weights_only(index: &Path) -> Diagnostic {
    Diagnostic::new(format!("{} is a checkpoint with no .meta file, so it has weights and no graph", index.display()))
        .with_help("restore it in the program that trained it, and save that with `tf.saved_model.save`")
}
