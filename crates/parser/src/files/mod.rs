//! Finds a model's files and decodes them. Files are mapped, and weights stay in them.

mod channels;
mod checkpoint;
mod companions;
mod foreign;
mod index;
mod literal;
mod locate;
mod mapping;
mod slices;
mod sources;
mod stamp;
#[cfg(test)]
mod tests;
pub mod yaml;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use tfport_ir::{Diagnostic, Result};
use tfport_proto::tensorflow::{GraphDef, MetaGraphDef, SavedModel};
use tfport_proto::text::{self, TextMessage};

pub(crate) use channels::CHANNEL_OP;
pub use checkpoint::Checkpoint;
pub use companions::Companions;
pub(crate) use companions::Vocabulary;
pub use foreign::{refuse_pointer, refuse_pointer_at};
pub use literal::{constant, dtype};
pub use sources::Sources;

/// The kinds of TensorFlow model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// `saved_model.pb` or `.pbtxt`, with its variables and assets.
    SavedModel,
    /// A bare graph.
    GraphDef,
    /// A `.meta` file, with the checkpoint beside it.
    Checkpoint,
    /// Fixed embeddings, described in YAML.
    ChannelSpec,
}

/// A model's graph, and where the rest of it lies.
#[derive(Debug, Clone)]
pub struct ModelFile {
    /// What the file turned out to be.
    pub kind: Kind,
    /// The chosen graph. A bare GraphDef is wrapped in one.
    pub meta: MetaGraphDef,
    /// The file that holds the graph.
    pub path: PathBuf,
    /// The folder of that file.
    pub folder: PathBuf,
    /// Where the checkpoint belongs. It may be missing, which matters only if a variable is needed.
    pub checkpoint: Option<PathBuf>,
    /// The tags of each graph in a SavedModel.
    pub tag_sets: Vec<Vec<String>>,
    /// The files that have been opened for it.
    pub companions: Arc<Companions>,
}

/// Reads the model at `path`. Without `tags`, a SavedModel gives its only graph or the one tagged `serve`.
pub fn open(path: &Path, tags: Option<&[String]>) -> Result<ModelFile> {
    let locate::Located { graph: path, weights } = locate::model(path)?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new(".")).to_owned();
    let companions = Arc::new(Companions::default());
    let bytes = companions.sources().read(&path)?;
    foreign::refuse(&path, &bytes)?;
    let is_spec = ["yaml", "yml"].iter().any(|extension| locate::has_extension(&path, extension));
    let kind = if is_spec { Kind::ChannelSpec } else { kind_of(&path, &bytes) };
    let (meta, checkpoint, tag_sets) = match kind {
        Kind::GraphDef => {
            let graph: GraphDef = decode(&path, bytes, "GraphDef")?;
            (MetaGraphDef { graph_def: Some(graph), ..MetaGraphDef::default() }, None, Vec::new())
        }
        Kind::Checkpoint => {
            let prefix = weights.unwrap_or_else(|| path.with_extension(""));
            (decode(&path, bytes, "MetaGraphDef")?, Some(prefix), Vec::new())
        }
        Kind::ChannelSpec => {
            let (meta, checkpoint) =
                channels::read(&bytes, &folder, &companions).map_err(|error| error.context(path.display()))?;
            (meta, checkpoint, Vec::new())
        }
        Kind::SavedModel => {
            let mut graphs = decode::<SavedModel>(&path, bytes, "SavedModel")?.meta_graphs;
            let tags_of = |meta: &MetaGraphDef| meta.meta_info_def.clone().unwrap_or_default().tags;
            let tag_sets: Vec<_> = graphs.iter().map(tags_of).collect();
            let meta = graphs.swap_remove(choose_graph(&path, &tag_sets, tags)?);
            (meta, Some(folder.join("variables").join("variables")), tag_sets)
        }
    };
    if meta.graph_def.as_ref().is_none_or(|graph| graph.node.is_empty()) {
        return Err(damaged(&path, "it holds no graph"));
    }
    Ok(ModelFile { kind, meta, path, folder, checkpoint, tag_sets, companions })
}

/// The file that a model calls `name`, inside `folder`. The check is on the name, so the user's links are followed.
pub fn asset_path(folder: &Path, name: &[u8]) -> Result<PathBuf> {
    let name = String::from_utf8_lossy(name);
    let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if name.is_empty() || !Path::new(&*name).components().all(stays_inside) {
        let message = format!("the model names the file {name:?}, which is not inside {}", folder.display());
        return Err(Diagnostic::new(message).with_help("a model may read only its own files; save it with its assets"));
    }
    Ok(folder.join(&*name))
}

/// The whole of a file that is needed only once, such as a feed. A Git LFS pointer is refused.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let content = std::fs::read(path).map_err(cannot_read(path))?;
    refuse_pointer(path, &content).map(|()| content)
}

/// As [`read`], for a file of [`text()`].
pub fn read_text(path: &Path) -> Result<String> {
    text(&read(path)?).map(Cow::into_owned).map_err(|error| error.context(path.display()))
}

/// UTF-8, or UTF-16 with a byte-order mark, which is what PowerShell redirects into a file. The mark is dropped.
pub fn text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (unit, rest): (fn([u8; 2]) -> u16, _) = match bytes {
        [0xff, 0xfe, rest @ ..] => (u16::from_le_bytes, rest),
        [0xfe, 0xff, rest @ ..] => (u16::from_be_bytes, rest),
        _ => {
            let invalid = |error| Diagnostic::new(format_args!("the file is not UTF-8 text ({error})"));
            return Ok(str::from_utf8(bytes).map_err(invalid)?.trim_start_matches('\u{feff}').into());
        }
    };
    let units: Vec<_> = rest.as_chunks().0.iter().map(|&pair| unit(pair)).collect();
    Ok(String::from_utf16(&units).map_err(Diagnostic::new)?.into())
}

fn cannot_read(path: &Path) -> impl Fn(std::io::Error) -> Diagnostic {
    move |error| Diagnostic::new(format!("cannot read {}: {error}", path.display()))
}

fn damaged(path: &Path, problem: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(format!("cannot use {}: {problem}", path.display()))
        .with_help("the file is damaged, cut short or of another kind; copy or export the model again")
}

/// Text files hold no control characters, and every binary message does within its first few fields.
fn is_text(bytes: &[u8]) -> bool {
    text::first_field(bytes).is_some() && !bytes.iter().take(256).any(|byte| matches!(byte, 0..=8 | 14..=31))
}

/// Users rename files, so the content counts for more than the name.
fn kind_of(path: &Path, bytes: &[u8]) -> Kind {
    match text::first_field(bytes).filter(|_| is_text(bytes)) {
        Some("saved_model_schema_version" | "meta_graphs") => Kind::SavedModel,
        Some("meta_info_def" | "graph_def") => Kind::Checkpoint,
        Some("node" | "versions" | "library") => Kind::GraphDef,
        _ if locate::has_extension(path, "meta") => Kind::Checkpoint,
        // A SavedModel opens with its version number, and a GraphDef with a node.
        _ if bytes.first() == Some(&0x08) => Kind::SavedModel,
        _ if path.file_stem().is_some_and(|stem| stem == "saved_model") && bytes.first() != Some(&0x0a) => {
            Kind::SavedModel
        }
        _ => Kind::GraphDef,
    }
}

fn decode<M: TextMessage>(path: &Path, bytes: Bytes, what: &str) -> Result<M> {
    let decoded = if is_text(&bytes) { text::parse(&bytes) } else { M::decode(bytes).map_err(Into::into) };
    decoded.map_err(|error| {
        // prost lists every enclosing field before the problem.
        let problem = error.to_string();
        match error {
            _ if problem.ends_with("recursion limit reached") => {
                damaged(path, format!("messages nest deeper than the limit of {}", text::NESTING_LIMIT))
            }
            text::TextError::Syntax { .. } => damaged(path, problem),
            text::TextError::Decode(_) => damaged(
                path,
                format!("it is no TensorFlow {what} ({})", problem.split(": ").last().unwrap_or_default()),
            ),
        }
    })
}

fn choose_graph(path: &Path, tag_sets: &[Vec<String>], tags: Option<&[String]>) -> Result<usize> {
    let tagged =
        |tags: &[String]| tag_sets.iter().position(|set| BTreeSet::from_iter(set) == BTreeSet::from_iter(tags));
    let chosen = match (tags, tag_sets) {
        (_, []) => return Err(damaged(path, "it holds no graph")),
        (None, [_]) => Some(0),
        (None, _) => tagged(&["serve".to_owned()]),
        (Some(tags), _) => tagged(tags),
    };
    chosen.ok_or_else(|| {
        let wanted = tags.map_or("serve".to_owned(), |tags| tags.join(","));
        let offered: Vec<_> = tag_sets.iter().map(|set| format!("`{}`", set.join(","))).collect();
        Diagnostic::new(format!("{} has no graph with the tags `{wanted}`", path.display()))
            .with_help(format!("give --tags one of {}", offered.join(", ")))
    })
}
