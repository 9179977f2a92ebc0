//! From what the user typed to the file that holds the graph.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tfport_files::{folder_of, has_extension, suffixed};
use tfport_ir::{Diagnostic, ErrorKind, Result};
use tfport_proto::tensorflow::CheckpointState;
use tfport_proto::text;

const KINDS: &str =
    "give a SavedModel's folder, a Keras file, a GraphDef (.pb or .pbtxt), or a checkpoint's .meta file";

pub(super) struct Located {
    pub graph: PathBuf,
    /// The checkpoint's prefix, if it is not the graph's own.
    pub weights: Option<PathBuf>,
}

impl From<PathBuf> for Located {
    fn from(graph: PathBuf) -> Self {
        Self { graph, weights: None }
    }
}

pub(super) fn model(path: &Path) -> Result<Located> {
    if path.is_dir() {
        return in_folder(path);
    }
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let in_checkpoint = extension == "index" || extension.starts_with("data-");
    if path.exists() && !in_checkpoint {
        return Ok(path.to_owned().into());
    }
    let prefix = if in_checkpoint { path.with_extension("") } else { path.to_owned() };
    match (suffixed(&prefix, ".meta"), suffixed(&prefix, ".index")) {
        (meta, _) if meta.is_file() => Ok(meta.into()),
        (_, index) if index.is_file() => with_graph_of_another_step(prefix),
        _ => Err(Diagnostic::new(format!("there is no model at {}", path.display()))
            .with_kind(ErrorKind::File)
            .with_help(KINDS)),
    }
}

fn in_folder(folder: &Path) -> Result<Located> {
    if let Some(file) = saved_model_in(folder) {
        return Ok(file.into());
    }
    let entries = listing(folder)?;

    // As in TF Serving, the highest version counts even if it is broken: an older one would give other answers.
    let version = |entry: &PathBuf| entry.file_name()?.to_str()?.parse::<u64>().ok().filter(|_| entry.is_dir());
    if let Some(latest) = entries.iter().filter(|entry| version(entry).is_some()).max_by_key(|entry| version(entry)) {
        return saved_model_in(latest).map(Located::from).ok_or_else(|| nothing_in(latest));
    }
    if let Some(prefix) = named_step(folder)? {
        let meta = suffixed(&prefix, ".meta");
        return if meta.is_file() { Ok(meta.into()) } else { with_graph_of_another_step(prefix) };
    }
    let metas: Vec<_> = entries.iter().filter(|entry| has_extension(entry, "meta")).collect();
    let indexes: Vec<_> = entries.iter().filter(|entry| has_extension(entry, "index")).collect();
    match (metas.as_slice(), indexes.as_slice()) {
        ([], []) => Err(nothing_in(folder)),
        ([], [index, ..]) => Err(weights_only(index)),
        ([only], [] | [_]) => Ok(only.to_path_buf().into()),
        ([first, ..], _) => {
            let count = metas.len().max(indexes.len());
            Err(Diagnostic::new(format!("{} holds {count} checkpoints", folder.display()))
                .with_help(format!("name one of them, such as {}", first.display())))
        }
    }
}

fn listing(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).map_err(tfport_files::cannot_read(folder))?;
    Ok(entries.filter_map(|entry| Some(entry.ok()?.path())).sorted().collect())
}

fn saved_model_in(folder: &Path) -> Option<PathBuf> {
    ["saved_model.pb", "saved_model.pbtxt"].into_iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

/// The prefix that a folder's `checkpoint` file names. An older step would give other answers, so it must be there.
fn named_step(folder: &Path) -> Result<Option<PathBuf>> {
    let file = folder.join("checkpoint");
    if !file.is_file() {
        return Ok(None);
    }
    let help = "name the step to load, by its .meta or .index file";
    let state: CheckpointState = text::parse(tfport_files::read_text(&file)?.as_bytes())
        .map_err(|error| Diagnostic::file(&file, error).with_help(help))?;
    // The path is often a stale absolute one, of which only the last part still holds.
    let path = state.model_checkpoint_path;
    let names = [&path[..], path.rsplit(['/', '\\']).next().unwrap_or_default()];
    let mut prefixes = names.into_iter().filter_map(|name| tfport_files::asset_path(folder, name.as_bytes()).ok());
    let prefix = prefixes.find(|prefix| [".index", ".meta"].iter().any(|end| suffixed(prefix, end).is_file()));
    let missing = || Diagnostic::file(&file, format_args!("it names the step {path:?}, which is not there"));
    prefix.map(Some).ok_or_else(|| missing().with_help(help))
}

/// `model.ckpt` and 9000, of `model.ckpt-9000`.
fn run_and_step(prefix: &Path) -> Option<(&str, Option<u64>)> {
    let name = prefix.file_name()?.to_str()?;
    let numbered = name.rsplit_once('-').and_then(|(run, step)| Some((run, Some(step.parse().ok()?))));
    numbered.or(Some((name, None)))
}

/// With `write_meta_graph=False`, a run saves its graph once, and after that only weights.
fn with_graph_of_another_step(prefix: PathBuf) -> Result<Located> {
    let folder = folder_of(&prefix);
    let wanted = run_and_step(&prefix);
    let earlier_step = |meta: &PathBuf| {
        let own = meta.with_extension("");
        let (run, step) = run_and_step(&own)?;
        wanted.is_some_and(|(wanted_run, last)| run == wanted_run && step <= last).then_some(step)
    };
    let metas = listing(folder)?.into_iter().filter(|entry| has_extension(entry, "meta"));
    match metas.filter(|meta| earlier_step(meta).is_some()).max_by_key(earlier_step) {
        Some(graph) => Ok(Located { graph, weights: Some(prefix) }),
        None => Err(weights_only(&suffixed(&prefix, ".index"))),
    }
}

fn nothing_in(folder: &Path) -> Diagnostic {
    Diagnostic::new(format!("{} holds no saved_model.pb, numbered version or checkpoint", folder.display()))
        .with_kind(ErrorKind::File)
        .with_help(KINDS)
}

fn weights_only(index: &Path) -> Diagnostic {
    Diagnostic::new(format!("{} is a checkpoint with no .meta file, so it has weights and no graph", index.display()))
        .with_help("restore it in the program that trained it, and save that with `tf.saved_model.save`")
}
