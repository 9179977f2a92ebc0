//! The YAML of a spec, and the matrices that it names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use serde::Deserialize;
use tfport_files::{Checkpoint, OpenFiles, asset_path, yaml};
use tfport_ir::{Diagnostic, Result, bail, ensure};
use tfport_tensor::{Constant, DType};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Spec {
    component: String,
    checkpoint: Option<String>,
    channels: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    size: i32,
    vocabulary_size: Option<usize>,
    /// A negative one passes ids through.
    embedding_dim: i64,
}

/// A spec that has been checked against its checkpoint.
pub(crate) struct Component {
    pub channels: Vec<Channel>,
    /// The checkpoint's prefix.
    pub checkpoint: Option<PathBuf>,
}

pub(crate) struct Channel {
    pub name: String,
    /// The name of its node, in which nothing can be mistaken for a port's number.
    pub node: String,
    /// How messages refer to it.
    pub place: String,
    pub slots: i64,
    /// Without one, ids are passed through.
    pub embedding: Option<Embedding>,
}

pub(crate) struct Embedding {
    /// A training checkpoint's has a spare last row.
    pub matrix: Constant,
    pub vocabulary_size: usize,
}

/// Reads a spec that lies in `folder`.
pub(crate) fn read(bytes: &[u8], folder: &Path, files: &Arc<OpenFiles>) -> Result<Component> {
    let spec: Spec = yaml::parse(&tfport_files::text(bytes)?).map_err(|error| {
        Diagnostic::new(format_args!("this is not a channel spec: {error}"))
            .with_help("a spec has `component`, `checkpoint` and `channels`; see docs/library.md")
    })?;
    ensure!(!spec.channels.is_empty(), "the spec has no channels");
    if let Some(name) = spec.channels.iter().map(|channel| &channel.name).duplicates().next() {
        bail!("the spec has two channels called `{name}`");
    }
    let prefix = spec.checkpoint.as_ref().map(|name| asset_path(folder, name.as_bytes())).transpose()?;
    let checkpoint = prefix.as_ref().map(|prefix| Checkpoint::open_among(prefix, files.clone())).transpose()?;
    let mut channels = Vec::new();
    for (index, entry) in spec.channels.iter().enumerate() {
        let place = format!("channel `{}` of component `{}`", entry.name, spec.component);
        ensure!(entry.size >= 1, "{place}: its size must be 1 or more, not {}", entry.size);
        let key = format!("{}/fixed_embedding_matrix_{index}", spec.component);
        channels.push(Channel {
            name: entry.name.clone(),
            node: format!("{}_{index}", entry.name.replace([':', '^'], "_")),
            slots: entry.size.into(),
            embedding: entry.embedding(&key, checkpoint.as_ref()).map_err(|error| error.context(&place))?,
            place,
        });
    }
    Ok(Component { channels, checkpoint: prefix })
}

impl Entry {
    /// `training` is the matrix's key in a training checkpoint.
    fn embedding(&self, training: &str, checkpoint: Option<&Checkpoint>) -> Result<Option<Embedding>> {
        let Ok(columns) = usize::try_from(self.embedding_dim) else { return Ok(None) };
        let (Some(vocabulary_size), Some(checkpoint)) = (self.vocabulary_size, checkpoint) else {
            bail!("it is embedded, so it needs a `vocabulary_size`, and the spec a `checkpoint`");
        };
        let trimmed = format!("{training}/trimmed");
        let candidates = [(&*trimmed, vocabulary_size), (training, vocabulary_size.saturating_add(1))];
        let Some((key, rows)) = candidates.into_iter().find(|(key, _)| checkpoint.keys().contains(key.as_bytes()))
        else {
            bail!("the checkpoint has neither `{trimmed}` nor `{training}`");
        };
        let matrix = checkpoint.read(key.as_bytes(), "")?;
        let fits = matrix.dtype() == DType::F32 && matrix.shape() == [rows, columns];
        ensure!(fits, "`{key}` must be float32[{rows}, {columns}], not {}{:?}", matrix.dtype(), matrix.shape());
        Ok(Some(Embedding { matrix, vocabulary_size }))
    }
}
