//! The names and layouts that the user asks for the ports of an ONNX file.

use itertools::{Itertools, iproduct};
use tfport_ir::{Graph, Label, Value, ensure, listed};
use tfport_model::{Error, Model, Result};
use tfport_onnx::{Options, PortChanges};
use tfport_source::is_traced_name;
use tfport_tensor::Tensor;

/// What was asked for the inputs, or for the outputs, as the user spelt it.
#[derive(Debug, Clone, Default)]
pub(crate) struct PortRequest {
    /// `OLD=NEW`, or a new name for the port at the same position.
    pub names: Vec<String>,
    pub nchw: Vec<String>,
}

/// The inputs or the outputs of a model.
struct Side<'a> {
    /// `input` or `output`.
    word: &'static str,
    original: Vec<Port<'a>>,
    /// Those of the graph that is converted, which after a cut are others.
    converted: &'a [(String, Value)],
    graph: &'a Graph,
}

struct Port<'a> {
    key: &'a str,
    tensor: &'a str,
}

/// `options`, with the changes that were asked for. `graph` is the part of `model` that is converted.
pub(crate) fn with_changes(
    options: Options,
    model: &Model,
    graph: &Graph,
    inputs: &PortRequest,
    outputs: &PortRequest,
) -> Result<Options> {
    let interface = model.interface();
    let fed = interface.inputs.iter().filter(|input| model.ports().iter().any(|port| port.name == input.port.name));
    let original = fed.map(|input| Port { key: &input.port.name, tensor: &input.tensor }).collect();
    let inputs = Side { word: "input", original, converted: graph.inputs(), graph }.changes(inputs)?;
    let original = interface.outputs.iter().map(|output| Port { key: &output.name, tensor: &output.tensor }).collect();
    let outputs = Side { word: "output", original, converted: graph.outputs(), graph }.changes(outputs)?;

    let input_names = graph.inputs().iter().map(|(key, _)| inputs.name(key));
    let output_names = graph.outputs().iter().map(|(key, _)| outputs.name(key));
    let is_chosen = |name: &&String| inputs.names.values().chain(outputs.names.values()).contains(*name);
    if let Some(twice) = input_names.chain(output_names).duplicates().find(is_chosen) {
        return Err(Error::new(format_args!("two ports would be named `{twice}`"))
            .with_help("ONNX has one name space for inputs and outputs, so give each its own name"));
    }
    Ok(Options { inputs, outputs, ..options })
}

impl Side<'_> {
    fn changes(&self, request: &PortRequest) -> Result<PortChanges> {
        let word = self.word;
        let mut changes = PortChanges::default();
        for (position, spelling) in request.names.iter().enumerate() {
            let (key, name) = match spelling.split_once('=') {
                Some((old, new)) => (self.find(old.trim())?, new.trim()),
                None => (self.at(position, spelling)?, spelling.trim()),
            };
            ensure!(!name.is_empty(), "the new name of the {word} `{key}` is empty");
            ensure!(changes.names.insert(key.into(), name.into()).is_none(), "the {word} `{key}` is renamed twice");
        }
        // An input that only the preprocessing reads is not in the file, and takes no name there.
        changes.names.retain(|key, _| self.converted.iter().any(|(name, _)| name == key));
        for name in request.nchw.iter().map(|name| name.trim()) {
            let renamed = changes.names.iter().find(|(_, new)| *new == name).map(|(key, _)| key.as_str());
            let key = self.find(name).or_else(|unknown| renamed.ok_or(unknown))?;
            let Some((_, value)) = self.converted.iter().find(|(name, _)| name == key) else {
                return Err(Error::new(format_args!("the {word} `{key}` is cut off, so its layout cannot change")));
            };
            let ty = self.graph.ty(*value);
            let has_four_axes = ty.shape.as_ref().is_some_and(|sizes| sizes.len() == 4);
            ensure!(has_four_axes, "only four axes can be ordered as NCHW, and the {word} `{key}` is {ty}");
            changes.nchw.push(key.into());
        }
        Ok(changes)
    }

    fn at(&self, position: usize, name: &str) -> Result<&str> {
        let port = self.original.get(position);
        port.map(|port| port.key).ok_or_else(|| self.lacks(format!("is left to be named `{name}`")))
    }

    /// The key of the port that `name` means.
    fn find(&self, name: &str) -> Result<&str> {
        let ports = || self.original.iter();
        let by_key = ports().find(|port| port.key == name);
        let by_tensor = || ports().find(|port| Label::split(port.tensor) == Label::split(name));
        let as_traced = || ports().find(|port| is_traced_name(name, port.key, port.tensor));
        let port = by_key.or_else(by_tensor).or_else(as_traced);
        port.map(|port| port.key).ok_or_else(|| self.lacks(format!("is named `{name}`")))
    }

    fn lacks(&self, what: String) -> Error {
        let keys = listed(self.original.iter().map(|port| port.key));
        Error::new(format_args!("no {} {what}", self.word)).with_help(format_args!("the model's are {keys}"))
    }
}

/// `[b, c, space..]` as `[b, space.., c]`.
pub fn channels_last(tensor: &Tensor) -> Result<Tensor> {
    let [batch, channels, space @ ..] = tensor.shape() else { return Ok(tensor.clone()) };
    swapped(tensor, *channels, space.iter().product(), &[&[*batch], space, &[*channels]].concat())
}

/// `[b, space.., c]` as `[b, c, space..]`.
pub(crate) fn channels_first(tensor: &Tensor) -> Result<Tensor> {
    let [batch, space @ .., channels] = tensor.shape() else { return Ok(tensor.clone()) };
    swapped(tensor, space.iter().product(), *channels, &[&[*batch, *channels], space].concat())
}

/// Transposes each example, taken as a matrix, and gives the result this shape.
fn swapped(tensor: &Tensor, rows: usize, columns: usize, shape: &[usize]) -> Result<Tensor> {
    let cells = iproduct!(0..shape[0], 0..columns, 0..rows);
    let order = cells.map(|(example, column, row)| (example * rows + row) * columns + column).collect_vec();
    Ok(tensor.reshape(&[tensor.len()])?.take_rows(&order)?.reshape(shape)?)
}
