//! `tf.io.decode_proto`, with which TensorFlow Ranking opens its example lists.

use tfport_ir::op::{ProtoEncoding, ProtoField, Reduce, Text};
use tfport_ir::{Diagnostic, Op, Result, bail, ensure};
use tfport_proto::descriptor::field_descriptor_proto::{Label, Type};
use tfport_proto::descriptor::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorSet};
use tfport_tensor::{DType, Tensor};

use super::formula::formula;
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[("DecodeProtoV2", decode_proto)];

/// Each field's values are padded with its default to the longest row, and to one value at least.
fn decode_proto(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [messages] = cx.inputs()?;
    ensure!(cx.attr_or("message_format", "binary")? == "binary", "only binary messages are supported, not text");
    ensure!(!cx.attr_or("sanitize", false)?, "`sanitize` is not supported: it rewrites a message before reading it");
    let files = descriptors(cx.attr_or("descriptor_source", b"local://".as_slice())?)?;
    let schema = Schema::of(&files);
    let message: &str = cx.attr("message_type")?;
    let names: Vec<&str> = cx.attr("field_names")?;
    let dtypes: Vec<DType> = cx.attr("output_types")?;
    ensure!(!names.is_empty() && names.len() == dtypes.len(), "there must be fields, and an output type for each");

    let mut counts = Vec::new();
    let mut columns = Vec::new();
    for (name, dtype) in names.into_iter().zip(dtypes) {
        let in_field = |error: Diagnostic| error.context(format_args!("the field `{name}`"));
        let declared = schema.field(message, name)?;
        let field = layout(declared, dtype).map_err(in_field)?;
        let default = cx.constant(schema.default_value(declared, field.dtype).map_err(in_field)?);
        let [count, column] = formula(cx, [messages, default], |[messages, default]| {
            let flat = messages.flatten();
            let rows = flat.size(0);
            rows.greater(0).require("there must be at least one message");
            let [cells, values, shape] = flat.op_many(Op::Text(Text::ProtoField(field)), &[]);
            let width = if field.repeated { shape.at(1).max(1) } else { rows.int(1) };
            let dense = cells.op(Op::SparseToDense { validate: false }, &[rows.stack(&[width], 0), values, default]);
            let ones = rows.int(1).cast(DType::I32).broadcast(&[cells.size(0)]);
            let count = ones.op(Op::Segment(Reduce::Sum), &[cells.pick(1, 0), rows]);
            [count.reshape(&[messages.shape()]), dense.cast(dtype).reshape(&[messages.shape(), width])]
        })?;
        counts.push(count);
        columns.push(column);
    }
    let last = cx.rank(messages)?;
    let sizes = cx.stack(&counts, last)?;
    Ok([sizes].into_iter().chain(columns).collect())
}

fn descriptors(source: &[u8]) -> Result<FileDescriptorSet> {
    let Some(bytes) = source.strip_prefix(b"bytes://") else {
        return Err(Diagnostic::new("the model does not hold the definition of the message")
            .with_help("export it with descriptor_source=b\"bytes://\" + a serialised FileDescriptorSet"));
    };
    tfport_proto::descriptor_set(bytes).map_err(|error| Diagnostic::new(error).context("the definition of the message"))
}

/// How a field is read. `wanted` is its own type, or the wider one of the same kind.
fn layout(declared: &FieldDescriptorProto, wanted: DType) -> Result<ProtoField> {
    use ProtoEncoding::{Delimited, Fixed, Varint, ZigZag};
    let (encoding, dtype) = match declared.type_.and_then(|kind| kind.enum_value().ok()) {
        Some(Type::TYPE_DOUBLE) => (Fixed, DType::F64),
        Some(Type::TYPE_FLOAT) => (Fixed, DType::F32),
        Some(Type::TYPE_INT64) => (Varint, DType::I64),
        Some(Type::TYPE_UINT64) => (Varint, DType::U64),
        Some(Type::TYPE_INT32 | Type::TYPE_ENUM) => (Varint, DType::I32),
        Some(Type::TYPE_UINT32) => (Varint, DType::U32),
        Some(Type::TYPE_BOOL) => (Varint, DType::Bool),
        Some(Type::TYPE_FIXED64) => (Fixed, DType::U64),
        Some(Type::TYPE_FIXED32) => (Fixed, DType::U32),
        Some(Type::TYPE_SFIXED64) => (Fixed, DType::I64),
        Some(Type::TYPE_SFIXED32) => (Fixed, DType::I32),
        Some(Type::TYPE_SINT64) => (ZigZag, DType::I64),
        Some(Type::TYPE_SINT32) => (ZigZag, DType::I32),
        Some(Type::TYPE_STRING | Type::TYPE_BYTES | Type::TYPE_MESSAGE) => (Delimited, DType::String),
        Some(Type::TYPE_GROUP) => bail!("groups are not supported"),
        None => bail!("its definition states no type"),
    };
    let widens =
        matches!((dtype, wanted), (DType::F32, DType::F64) | (DType::I32, DType::I64) | (DType::U32, DType::U64));
    ensure!(dtype == wanted || widens, "it is {dtype}, and cannot be read as {wanted}");
    ensure!((1..1 << 29).contains(&declared.number()), "its number is out of range");
    let number = declared.number().unsigned_abs();
    Ok(ProtoField { number, encoding, dtype, repeated: declared.label() == Label::LABEL_REPEATED })
}

/// What some `.proto` files declare, by full name.
#[derive(Default)]
struct Schema<'a> {
    messages: Vec<(String, &'a DescriptorProto)>,
    enums: Vec<(String, &'a EnumDescriptorProto)>,
    extensions: Vec<(String, &'a FieldDescriptorProto)>,
}

fn named<'a, T>(declared: &[(String, &'a T)], name: &str) -> Option<&'a T> {
    declared.iter().find(|(known, _)| known == name.trim_start_matches('.')).map(|(_, found)| *found)
}

impl<'a> Schema<'a> {
    fn of(files: &'a FileDescriptorSet) -> Self {
        let mut schema = Self::default();
        for file in &files.file {
            schema.add(file.package(), &file.message_type, &file.enum_type, &file.extension);
        }
        schema
    }

    fn add(
        &mut self,
        scope: &str,
        messages: &'a [DescriptorProto],
        enums: &'a [EnumDescriptorProto],
        extensions: &'a [FieldDescriptorProto],
    ) {
        let full = |name: &str| if scope.is_empty() { name.to_owned() } else { format!("{scope}.{name}") };
        self.enums.extend(enums.iter().map(|declared| (full(declared.name()), declared)));
        self.extensions.extend(extensions.iter().map(|declared| (full(declared.name()), declared)));
        for message in messages {
            self.messages.push((full(message.name()), message));
            self.add(&full(message.name()), &message.nested_type, &message.enum_type, &message.extension);
        }
    }

    fn field(&self, message: &str, name: &str) -> Result<&'a FieldDescriptorProto> {
        let Some(declared) = named(&self.messages, message) else { bail!("the message `{message}` is not defined") };
        let extension =
            named(&self.extensions, name).filter(|field| field.extendee().trim_start_matches('.') == message);
        let field = declared.field.iter().find(|field| field.name() == name).or(extension);
        field.ok_or_else(|| Diagnostic::new(format_args!("the message `{message}` has no field `{name}`")))
    }

    /// What stands for a missing value. For an enum without a stated default that is its first member, not 0.
    fn default_value(&self, field: &FieldDescriptorProto, dtype: DType) -> Result<Tensor> {
        let stated = field.default_value.as_deref();
        let unreadable = || Diagnostic::new(format_args!("its default `{}` is not supported", field.default_value()));
        if field.type_() == Type::TYPE_ENUM {
            let Some(declared) = named(&self.enums, field.type_name()) else {
                bail!("the enum `{}` is not defined", field.type_name())
            };
            let member = declared.value.iter().find(|member| stated.is_none_or(|name| name == member.name()));
            return member.map(|member| Tensor::scalar(member.number())).ok_or_else(unreadable);
        }
        let Some(text) = stated else { return Ok(Tensor::zeros(dtype, &[])?) };
        let value = match dtype {
            // The default of a field of bytes is written with C's escapes.
            DType::String if field.type_() == Type::TYPE_BYTES && text.contains('\\') => None,
            DType::String => Some(Tensor::strings(&[], [text])?),
            DType::Bool => text.parse::<bool>().ok().map(Tensor::scalar),
            DType::I32 => text.parse::<i32>().ok().map(Tensor::scalar),
            DType::I64 => text.parse::<i64>().ok().map(Tensor::scalar),
            DType::U32 => text.parse::<u32>().ok().map(Tensor::scalar),
            DType::U64 => text.parse::<u64>().ok().map(Tensor::scalar),
            DType::F32 => text.parse::<f32>().ok().map(Tensor::scalar),
            DType::F64 => text.parse::<f64>().ok().map(Tensor::scalar),
            _ => None,
        };
        value.ok_or_else(unreadable)
    }
}
