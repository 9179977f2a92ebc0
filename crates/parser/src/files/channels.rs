//! A channel spec: fixed embeddings, described in YAML. It is read as a graph of one node per channel.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Deserialize;
use tfport_ir::{Diagnostic, Result, bail, ensure};
use tfport_proto::tensorflow::attr_value::Value as Attr;
use tfport_proto::tensorflow::tensor_info::Encoding;
use tfport_proto::tensorflow::tensor_shape_proto::Dim;
use tfport_proto::tensorflow::{
    AttrValue, DataType, GraphDef, MetaGraphDef, NodeDef, SignatureDef, TensorInfo, TensorShapeProto,
};
use tfport_tensor::DType;

use super::{Checkpoint, Companions, yaml};

/// No op of TensorFlow's starts with an underscore and is ever saved.
pub(crate) const CHANNEL_OP: &str = "_FixedChannel";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Spec {
    component: String,
    checkpoint: Option<String>,
    channels: Vec<Channel>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Channel {
    name: String,
    size: i32,
    vocabulary_size: Option<usize>,
    /// A negative one passes ids through.
    embedding_dim: i64,
}

/// The graph, and the prefix of its checkpoint.
pub(super) fn read(bytes: &[u8], folder: &Path, companions: &Companions) -> Result<(MetaGraphDef, Option<PathBuf>)> {
    let spec: Spec = yaml::parse(&super::text(bytes)?).map_err(|error| {
        Diagnostic::new(format_args!("this is not a channel spec: {error}"))
            .with_help("a spec has `component`, `checkpoint` and `channels`; see docs/library.md")
    })?;
    ensure!(!spec.channels.is_empty(), "the spec has no channels");
    if let Some(name) = spec.channels.iter().map(|channel| &channel.name).duplicates().next() {
        bail!("the spec has two channels called `{name}`");
    }
    let prefix = spec.checkpoint.as_ref().map(|name| super::asset_path(folder, name.as_bytes())).transpose()?;
    let checkpoint = prefix.as_ref().map(|prefix| companions.checkpoint(prefix)).transpose()?;
    let (mut nodes, mut signature) = (Vec::new(), SignatureDef::default());
    for (index, channel) in spec.channels.iter().enumerate() {
        let place = format!("channel `{}` of component `{}`", channel.name, spec.component);
        let mut attrs = channel.attrs(&spec.component, index, checkpoint).map_err(|error| error.context(&place))?;
        attrs.push(("place", Attr::S(place.into())));
        // Names from the file are only keys, so that none can be mistaken for a port or a control input.
        let scope = channel.name.replace([':', '^'], "_") + &format!("_{index}");
        let mut inputs = Vec::new();
        for (part, dtype) in
            [("indices", DataType::DtInt32), ("ids", DataType::DtInt64), ("weights", DataType::DtFloat)]
        {
            let (name, shape) = (
                format!("{scope}/{part}"),
                TensorShapeProto { dim: vec![Dim { size: -1, ..Dim::default() }], unknown_rank: false },
            );
            nodes.push(node(
                &name,
                "Placeholder",
                Vec::new(),
                vec![("dtype", Attr::Type(dtype.into())), ("shape", Attr::Shape(shape))],
            ));
            signature.inputs.insert(format!("{}/{part}", channel.name), port(&name, dtype));
            inputs.push(name);
        }
        nodes.push(node(&scope, CHANNEL_OP, inputs, attrs));
        let dtype = if channel.embedding_dim < 0 { DataType::DtInt32 } else { DataType::DtFloat };
        signature.outputs.insert(channel.name.clone(), port(&scope, dtype));
    }
    let graph_def = Some(GraphDef { node: nodes, ..GraphDef::default() });
    Ok((
        MetaGraphDef {
            graph_def,
            signature_def: [("serving_default".into(), signature)].into(),
            ..MetaGraphDef::default()
        },
        prefix,
    ))
}

impl Channel {
    /// The size and, if the channel is embedded, where its matrix is. A training checkpoint's has a spare last row.
    fn attrs(
        &self,
        component: &str,
        index: usize,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<Vec<(&'static str, Attr)>> {
        ensure!(self.size >= 1, "its size must be 1 or more, not {}", self.size);
        let mut attrs = vec![("size", Attr::I(self.size.into()))];
        let Ok(columns) = usize::try_from(self.embedding_dim) else { return Ok(attrs) };
        let (Some(rows), Some(checkpoint)) = (self.vocabulary_size, checkpoint) else {
            bail!("it is embedded, so it needs a `vocabulary_size`, and the spec a `checkpoint`");
        };
        let training = format!("{component}/fixed_embedding_matrix_{index}");
        let candidates = [(format!("{training}/trimmed"), rows), (training.clone(), rows.saturating_add(1))];
        let Some((key, stored)) = candidates.into_iter().find(|(key, _)| checkpoint.keys().contains(key.as_bytes()))
        else {
            bail!("the checkpoint has neither `{training}/trimmed` nor `{training}`");
        };
        let matrix = checkpoint.read(key.as_bytes(), "")?;
        let fits = matrix.dtype() == DType::F32 && matrix.shape() == [stored, columns];
        ensure!(fits, "`{key}` must be float32[{stored}, {columns}], not {}{:?}", matrix.dtype(), matrix.shape());
        attrs.extend([("key", Attr::S(key.into())), ("rows", Attr::I(rows as i64))]);
        Ok(attrs)
    }
}

fn node(name: &str, op: &str, input: Vec<String>, attrs: Vec<(&str, Attr)>) -> NodeDef {
    let attr = attrs.into_iter().map(|(name, value)| (name.into(), AttrValue { value: Some(value) })).collect();
    NodeDef { name: name.into(), op: op.into(), input, attr }
}

fn port(node: &str, dtype: DataType) -> TensorInfo {
    TensorInfo { encoding: Some(Encoding::Name(format!("{node}:0"))), dtype: dtype.into(), ..TensorInfo::default() }
}
