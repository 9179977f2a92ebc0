//! Lays out the model's files, and streams the weights into them from wherever they are mapped.

use std::io::{self, Write};

use protobuf::rt::{WireType, compute_raw_varint64_size};
use protobuf::{CodedOutputStream, Message};
use tfport_ir::{Diagnostic, Graph, Result, Setting, phrase};
use tfport_proto::onnx::tensor_proto::DataLocation;
use tfport_proto::onnx::{GraphProto, ModelProto, OperatorSetIdProto, StringStringEntryProto, TensorProto};
use tfport_tensor::DType;

use crate::names::Names;
use crate::net::{Body, Declared, Parts, Source, Weight};
use crate::protos::{self, ML_DOMAIN, Protos};
use crate::{Options, Preprocess};

pub const PROTOBUF_LIMIT: u64 = i32::MAX as u64;
/// The version of the file format that came with [`ML_DOMAIN`].
const ML_IR_VERSION: i64 = 9;
/// Protobuf reads 100 levels of messages, and each body takes three.
const DEEPEST_BODY: usize = 30;
/// Smaller weights stay in the model, where shape inference can read them.
const SMALLEST_EXTERNAL: u64 = 1024;
/// onnxruntime maps external data that starts on a page.
const PAGE: u64 = 4096;

/// The fields whose content is streamed: `ModelProto.graph`, `GraphProto.initializer` and `TensorProto.raw_data`.
const GRAPH: u32 = 7;
const INITIALIZER: u32 = 5;
const RAW_DATA: u32 = 9;

/// A model that is ready to be written.
pub struct Emitted {
    /// Known differences from TensorFlow.
    pub notes: Vec<String>,
    /// The ONNX name of each input, in the graph's order.
    pub inputs: Vec<String>,
    /// The ONNX name of each output. It differs from the graph's only if another port has that name.
    pub outputs: Vec<String>,
    /// Without its graph.
    model: ModelProto,
    /// Without the weights that are streamed.
    graph: GraphProto,
    inline: Vec<(TensorProto, Weight)>,
    /// Each with its offset in the data file.
    external: Vec<(u64, Weight)>,
}

impl Emitted {
    pub(crate) fn new(parts: Parts, source: &Graph, options: &Options) -> Result<Self> {
        let names = Names::new(&parts, source, options);
        if nesting(&parts, &parts.main) > DEEPEST_BODY {
            return Err(Diagnostic::new(format_args!(
                "branches and loops nest deeper than the {DEEPEST_BODY} levels that ONNX can load"
            ))
            .with_help(phrase!("fix the inputs that choose between the branches with {}", Setting::Set)));
        }
        let mut protos = Protos { parts: &parts, names: &names, uses_ml: false };
        let (mut graph, mut inline) = (protos.main(), Vec::new());
        for (id, tensor) in parts.tensors.iter().enumerate().filter(|(id, _)| names.is_live(*id)) {
            let (Source::Weight(weight), name) = (&tensor.source, Some(names.of(id))) else { continue };
            match weight.constant.dtype() {
                DType::String => {
                    graph.initializer.push(TensorProto { name, ..protos::tensor(&weight.constant.load()?) })
                }
                dtype => inline.push((TensorProto { name, ..protos::header(dtype, &weight.shape()) }, weight.clone())),
            }
        }
        let ports = |ports: &[Declared]| ports.iter().map(|port| names.of(port.id)).collect();
        let (inputs, outputs) = (ports(&parts.main.inputs), ports(&parts.main.outputs));
        let mut model = model(options.opset, protos.uses_ml);
        model.opset_import.extend(options.preprocess.iter().map(|_| import((Preprocess::DOMAIN, 1))));
        let mut emitted = Self { notes: parts.notes, inputs, outputs, model, graph, inline, external: Vec::new() };
        if emitted.model_len() > options.largest_file.min(PROTOBUF_LIMIT) {
            emitted.move_weights_out(&options.data_file);
        }
        if emitted.model_len() > PROTOBUF_LIMIT {
            return Err(Diagnostic::new(
                "the model's tables and strings pass 2 GB, and ONNX cannot keep them in a data file",
            )
            .with_help(phrase!(
                "look the keys up before the model, and make the ids its inputs with {}",
                Setting::Inputs
            )));
        }
        Ok(emitted)
    }

    fn move_weights_out(&mut self, file: &str) {
        let mut end = 0u64;
        for (mut proto, weight) in self.inline.extract_if(.., |(_, weight)| len(weight) >= SMALLEST_EXTERNAL) {
            let offset = end.div_ceil(PAGE).saturating_mul(PAGE);
            end = offset.saturating_add(len(&weight));
            let entries =
                [("location", file.into()), ("offset", offset.to_string()), ("length", len(&weight).to_string())];
            let entry = |(key, value): (&str, String)| StringStringEntryProto {
                key: Some(key.into()),
                value: Some(value),
                ..Default::default()
            };
            proto.external_data = entries.map(entry).into();
            proto.set_data_location(DataLocation::EXTERNAL);
            self.graph.initializer.push(proto);
            self.external.push((offset, weight));
        }
    }

    fn graph_len(&self) -> u64 {
        let weights = self.inline.iter().map(|(header, weight)| field_len(tensor_len(header, weight)));
        weights.fold(self.graph.compute_size(), u64::saturating_add)
    }

    /// How many bytes [`Emitted::write_model`] writes.
    pub fn model_len(&self) -> u64 {
        field_len(self.graph_len()).saturating_add(self.model.compute_size())
    }

    /// How many bytes [`Emitted::write_data`] writes; `None` if the model needs no data file.
    pub fn data_len(&self) -> Option<u64> {
        self.external.last().map(|(offset, weight)| offset.saturating_add(len(weight)))
    }

    /// Writes the `.onnx` file. It buffers by itself, and hands large weights over whole.
    pub fn write_model(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut stream = CodedOutputStream::new(out);
        self.model.write_to(&mut stream)?;
        open_field(&mut stream, GRAPH, self.graph_len())?;
        self.graph.write_to(&mut stream)?;
        for (header, weight) in &self.inline {
            open_field(&mut stream, INITIALIZER, tensor_len(header, weight))?;
            header.write_to(&mut stream)?;
            open_field(&mut stream, RAW_DATA, len(weight))?;
            write_weight(weight, &mut |bytes| Ok(stream.write_raw_bytes(bytes)?))?;
        }
        Ok(stream.flush()?)
    }

    /// Writes the file that [`Options::data_file`] names.
    pub fn write_data(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut end = 0;
        for (offset, weight) in &self.external {
            out.write_all(&[0; PAGE as usize][..(offset - end) as usize])?;
            write_weight(weight, &mut |bytes| out.write_all(bytes))?;
            end = offset + len(weight);
        }
        Ok(())
    }
}

fn nesting(parts: &Parts, body: &Body) -> usize {
    let inner = body.steps.iter().flat_map(|&step| parts.steps[step].operation.bodies());
    inner.map(|body| 1 + nesting(parts, body)).max().unwrap_or(0)
}

fn import((domain, version): (&str, i64)) -> OperatorSetIdProto {
    OperatorSetIdProto { domain: Some(domain.into()), version: Some(version), ..Default::default() }
}

fn model(opset: u32, uses_ml: bool) -> ModelProto {
    ModelProto {
        // The oldest that has these opsets, so that older runtimes load the file too.
        ir_version: Some(ir_version(opset).max(if uses_ml { ML_IR_VERSION } else { 0 })),
        producer_name: Some("tfport".into()),
        producer_version: Some(env!("CARGO_PKG_VERSION").into()),
        opset_import: [("", opset.into())].into_iter().chain(uses_ml.then_some(ML_DOMAIN)).map(import).collect(),
        ..ModelProto::default()
    }
}

/// The version of the file format that came with an opset.
fn ir_version(opset: u32) -> i64 {
    match opset {
        ..=14 => 7,
        15..=18 => 8,
        19..=20 => 9,
        21..=22 => 10,
        23 => 11,
        24 => 12,
        25..=27 => 13,
        28.. => 14,
    }
}

fn len(weight: &Weight) -> u64 {
    weight.constant.byte_len() as u64
}

/// With its tag, which is one byte for every field here, and its length.
fn field_len(content: u64) -> u64 {
    content.saturating_add(1 + compute_raw_varint64_size(content))
}

fn tensor_len(header: &TensorProto, weight: &Weight) -> u64 {
    field_len(len(weight)).saturating_add(header.compute_size())
}

fn open_field(stream: &mut CodedOutputStream<'_>, field: u32, length: u64) -> protobuf::Result<()> {
    stream.write_tag(field, WireType::LengthDelimited)?;
    stream.write_raw_varint64(length)
}

fn write_weight(weight: &Weight, sink: &mut dyn FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let Some(permutation) = weight.permutation.as_ref().filter(|_| !weight.constant.is_empty()) else {
        return weight.constant.stream(sink);
    };
    let tensor = weight.constant.load().map_err(io::Error::other)?;
    let stride = |axis: usize| tensor.shape()[axis + 1..].iter().product::<usize>();
    // Where each element of the first row of the result lies. Other rows are a fixed distance from it.
    let mut offsets = vec![0];
    for &axis in &permutation[1..] {
        let (size, stride) = (tensor.shape()[axis], stride(axis));
        offsets = offsets.iter().flat_map(|offset| (0..size).map(move |at| offset + at * stride)).collect();
    }
    let (width, mut row) = (tensor.bytes().len() / tensor.len(), Vec::new());
    for index in 0..tensor.shape()[permutation[0]] {
        let bytes = &tensor.bytes()[index * stride(permutation[0]) * width..];
        row.clear();
        match width {
            4 => row.extend(offsets.iter().flat_map(|&offset| bytes.as_chunks::<4>().0[offset])),
            _ => row.extend(offsets.iter().flat_map(|&offset| &bytes[offset * width..][..width])),
        }
        sink(&row)?;
    }
    Ok(())
}
