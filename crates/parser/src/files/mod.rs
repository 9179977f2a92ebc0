//! Finds a TensorFlow model's files and decodes them. Files are mapped, and weights stay in them.

mod companions;
mod gpu_twins;
mod locate;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use tfport_files::{damaged, folder_of, has_extension, refuse_foreign};
use tfport_ir::{Diagnostic, Result, Setting, phrase};
use tfport_proto::tensorflow::{GraphDef, MetaGraphDef, SavedModel};
use tfport_proto::text::{self, TextMessage};

pub(crate) use companions::{Companions, Vocabulary};

/// The kinds of TensorFlow model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// `saved_model.pb` or `.pbtxt`, with its variables and assets.
    SavedModel,
    /// A bare graph.
    GraphDef,
    /// A `.meta` file, with the checkpoint beside it.
    Checkpoint,
    /// A `.keras` or `.h5` file, whose layers have been said in TensorFlow's ops.
    Keras,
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
    /// The folder of that file, if there is one.
    pub folder: Option<PathBuf>,
    /// Where the checkpoint belongs. It may be missing, which matters only if a variable is needed.
    pub checkpoint: Option<PathBuf>,
    /// The tags of each graph in a SavedModel.
    pub tag_sets: Vec<Vec<String>>,
    /// The files that have been opened for it.
    pub(crate) companions: Arc<Companions>,
}

impl ModelFile {
    /// The chosen graph's nodes and functions.
    pub fn graph(&self) -> &GraphDef {
        self.meta.graph_def.as_ref().expect("a model without a graph does not open")
    }
}

/// Reads the model at `path`. Without `tags`, a SavedModel gives its only graph or the one tagged `serve`.
pub fn open(path: &Path, tags: Option<&[String]>) -> Result<ModelFile> {
    let locate::Located { graph: path, weights } = locate::model(path)?;
    let folder = folder_of(&path).to_owned();
    let companions = Arc::new(Companions::default());
    let bytes = companions.files().read(&path)?;
    refuse_foreign(&path, &bytes)?;
    let kind = kind_of(&path, &bytes);
    let (mut meta, checkpoint, tag_sets) = match kind {
        Kind::GraphDef | Kind::Keras => {
            let graph: GraphDef = decode(&path, bytes, "GraphDef")?;
            (MetaGraphDef { graph_def: Some(graph), ..MetaGraphDef::default() }, None, Vec::new())
        }
        Kind::Checkpoint => {
            let prefix = weights.unwrap_or_else(|| path.with_extension(""));
            (decode(&path, bytes, "MetaGraphDef")?, Some(prefix), Vec::new())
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
    meta.graph_def.iter_mut().for_each(gpu_twins::replace_in);
    crate::saved_functions::add_signatures(&mut meta);
    Ok(ModelFile { kind, meta, path, folder: Some(folder), checkpoint, tag_sets, companions })
}

/// A binary GraphDef that has no file, and so may read none.
pub fn of_graph_def(bytes: Bytes) -> Result<ModelFile> {
    let path = PathBuf::from("the graph");
    let meta = MetaGraphDef { graph_def: Some(decode(&path, bytes, "GraphDef")?), ..MetaGraphDef::default() };
    let companions = Arc::default();
    Ok(ModelFile { kind: Kind::GraphDef, meta, path, folder: None, checkpoint: None, tag_sets: Vec::new(), companions })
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
        _ if has_extension(path, "meta") => Kind::Checkpoint,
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
        Diagnostic::new(format!("{} has no graph with the tags `{wanted}`", path.display())).with_help(phrase!(
            "give {} one of {}",
            Setting::Tags,
            offered.join(", ")
        ))
    })
}
