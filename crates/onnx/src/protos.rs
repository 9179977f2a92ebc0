//! From the net to ONNX's messages.

use bytes::Bytes;
use protobuf::Message;
use tfport_ir::Dim;
use tfport_proto::onnx::attribute_proto::AttributeType;
use tfport_proto::onnx::tensor_proto::DataType;
use tfport_proto::onnx::tensor_shape_proto::Dimension;
use tfport_proto::onnx::{AttributeProto, GraphProto, NodeProto, TensorProto, TypeProto, ValueInfoProto};
use tfport_tensor::{DType, Strings, Tensor};

use crate::Preprocess;
use crate::names::Names;
use crate::net::{Attribute, Body, Declared, Parts, Step};

/// The domain of `LabelEncoder`, and the first version of it that takes tensors.
pub const ML_DOMAIN: (&str, i64) = ("ai.onnx.ml", 4);

/// The number of the field `AttributeProto.t`.
const ATTRIBUTE_TENSOR: u32 = 5;
/// What opens an element of `TensorProto.string_data`: its number, and the wire type that has a length.
const STRING_DATA_TAG: u8 = 6 << 3 | 2;

pub fn element_type(dtype: DType) -> i32 {
    (match dtype {
        DType::F16 => DataType::FLOAT16,
        DType::BF16 => DataType::BFLOAT16,
        DType::F32 => DataType::FLOAT,
        DType::F64 => DataType::DOUBLE,
        DType::I8 => DataType::INT8,
        DType::I16 => DataType::INT16,
        DType::I32 => DataType::INT32,
        DType::I64 => DataType::INT64,
        DType::U8 => DataType::UINT8,
        DType::U16 => DataType::UINT16,
        DType::U32 => DataType::UINT32,
        DType::U64 => DataType::UINT64,
        DType::Bool => DataType::BOOL,
        DType::String => DataType::STRING,
    }) as i32
}

/// The type that ONNX gives this number.
pub fn dtype_of(number: i32) -> Option<DType> {
    DType::ALL.into_iter().find(|&dtype| element_type(dtype) == number)
}

/// A tensor without its elements.
pub fn header(dtype: DType, shape: &[usize]) -> TensorProto {
    let dims = shape.iter().map(|&size| size as i64).collect();
    TensorProto { dims, data_type: Some(element_type(dtype)), ..TensorProto::default() }
}

/// Lends a tensor's bytes to a message.
struct Raw(Tensor);

impl AsRef<[u8]> for Raw {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

pub fn tensor(tensor: &Tensor) -> TensorProto {
    let mut proto = header(tensor.dtype(), tensor.shape());
    match tensor.as_strings() {
        Ok(strings) => {
            let mut all = Bytes::from(strings.iter().flatten().copied().collect::<Vec<_>>());
            proto.string_data = strings.iter().map(|string| all.split_to(string.len())).collect();
        }
        Err(_) => proto.raw_data = Some(Bytes::from_owner(Raw(tensor.clone()))),
    }
    proto
}

/// A string tensor's message as bytes, which spares a vocabulary a handle per key.
fn encoded_strings(shape: &[usize], strings: &Strings) -> Vec<u8> {
    let mut encoded = header(DType::String, shape).write_to_bytes().expect("memory takes any write");
    // A short string's tag and length take two bytes.
    encoded.reserve(strings.byte_len() + 2 * strings.len());
    for string in strings.iter() {
        encoded.push(STRING_DATA_TAG);
        match string.len() {
            length @ ..0x80 => encoded.push(length as u8),
            length => tfport_proto::encoding::encode_varint(length as u64, &mut encoded),
        }
        encoded.extend_from_slice(string);
    }
    encoded
}

pub struct Protos<'a> {
    pub parts: &'a Parts,
    pub names: &'a Names,
    pub uses_ml: bool,
}

impl Protos<'_> {
    /// The main graph, without its weights.
    pub fn main(&mut self) -> GraphProto {
        let stated = self.parts.stated.iter().filter(|tensor| self.names.is_live(tensor.id));
        let value_info = stated.map(|tensor| value_info(self.names, tensor, true)).collect();
        GraphProto { value_info, ..self.graph("main", &self.parts.main, true) }
    }

    fn graph(&mut self, name: &str, body: &Body, is_main: bool) -> GraphProto {
        let (parts, names) = (self.parts, self.names);
        let steps = body.steps.iter().map(|&step| &parts.steps[step]).filter(|step| names.is_live(step.outputs.start));
        let ports = |ports: &[Declared]| ports.iter().map(|port| value_info(names, port, is_main)).collect();
        GraphProto {
            name: Some(name.into()),
            node: steps.map(|step| self.node(step)).collect(),
            input: ports(&body.inputs),
            output: ports(&body.outputs),
            ..GraphProto::default()
        }
    }

    fn node(&mut self, Step { operation, outputs }: &Step) -> NodeProto {
        let is_ml = matches!(operation.op, "LabelEncoder" | "TreeEnsembleRegressor");
        self.uses_ml |= is_ml;
        let is_own = operation.op == Preprocess::op_type();
        NodeProto {
            name: Some(self.names.of(outputs.start)),
            op_type: Some(operation.op.into()),
            domain: is_ml.then_some(ML_DOMAIN.0).or(is_own.then_some(Preprocess::DOMAIN)).map(Into::into),
            input: operation.inputs.iter().map(|id| id.map(|id| self.names.of(id)).unwrap_or_default()).collect(),
            output: outputs.clone().map(|id| self.names.of(id)).collect(),
            attribute: operation.attributes.iter().map(|(name, value)| self.attribute(name, value)).collect(),
            ..NodeProto::default()
        }
    }

    fn attribute(&mut self, name: &str, value: &Attribute) -> AttributeProto {
        let base = |kind: AttributeType| AttributeProto {
            name: Some(name.into()),
            type_: Some(kind.into()),
            ..Default::default()
        };
        match value {
            Attribute::Int(value) => AttributeProto { i: Some(*value), ..base(AttributeType::INT) },
            Attribute::Ints(values) => AttributeProto { ints: values.clone(), ..base(AttributeType::INTS) },
            Attribute::Float(value) => AttributeProto { f: Some(value.0), ..base(AttributeType::FLOAT) },
            Attribute::Floats(values) => {
                AttributeProto { floats: values.iter().map(|value| value.0).collect(), ..base(AttributeType::FLOATS) }
            }
            Attribute::Words(words) => AttributeProto {
                strings: words.iter().map(|&word| word.into()).collect(),
                ..base(AttributeType::STRINGS)
            },
            Attribute::Text(text) => AttributeProto { s: Some(text.clone().into()), ..base(AttributeType::STRING) },
            Attribute::Tensor(value) if let Ok(strings) = value.as_strings() => {
                let mut proto = base(AttributeType::TENSOR);
                proto
                    .special_fields
                    .mut_unknown_fields()
                    .add_length_delimited(ATTRIBUTE_TENSOR, encoded_strings(value.shape(), strings));
                proto
            }
            Attribute::Tensor(value) => AttributeProto { t: Some(tensor(value)).into(), ..base(AttributeType::TENSOR) },
            Attribute::Body(body) => {
                AttributeProto { g: Some(self.graph(name, body, false)).into(), ..base(AttributeType::GRAPH) }
            }
        }
    }
}

fn value_info(names: &Names, Declared { id, form }: &Declared, name_sizes: bool) -> ValueInfoProto {
    let dimension = |dim: &Dim| {
        let mut dimension = Dimension::new();
        match (dim.known(), dim.name()) {
            (Some(size), _) => dimension.set_dim_value(size),
            (None, Some(name)) if name_sizes => dimension.set_dim_param(name.into()),
            (None, _) => {}
        }
        dimension
    };
    let mut ty = TypeProto::new();
    let element = if form.is_sequence { ty.mut_sequence_type().elem_type.mut_or_insert_default() } else { &mut ty };
    let element = element.mut_tensor_type();
    element.elem_type = Some(element_type(form.dtype));
    if let Some(dims) = &form.shape {
        element.shape.mut_or_insert_default().dim = dims.iter().map(dimension).collect();
    }
    ValueInfoProto { name: Some(names.of(*id)), type_: Some(ty).into(), ..ValueInfoProto::default() }
}
