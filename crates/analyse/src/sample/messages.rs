//! Serialised protocol buffers that have the fields which a graph reads, such as lists of Examples.

use tfport_ir::op::{ProtoField, Text};
use tfport_ir::{NodeId, Op, Value};
use tfport_model::Result;
use tfport_proto::encoding::{WireType, encode_key, encode_varint};
use tfport_tensor::{DType, Tensor};

use super::edges::EdgeRow;
use super::recipe::Inputs;
use super::values::{Sampler, row_lengths};
use super::{csv, examples};

/// Messages that all of the `parsers` can read. Edge values go only into Examples that are not inside another message.
pub(super) fn serialised(
    inputs: &Inputs<'_>,
    parsers: &[NodeId],
    shape: &[usize],
    sampler: &mut Sampler<'_>,
    edges: &[EdgeRow],
) -> Result<Tensor> {
    if let Some(graph) = inputs.graph {
        for &parser in parsers {
            if let Op::Text(Text::Fields(format)) = &graph.node(parser).op {
                return csv::lines(graph, &inputs.inner_uses, parser, format, shape, sampler);
            }
        }
    }
    let field_of = |&parser: &NodeId| {
        let Op::Text(Text::ProtoField(field)) = inputs.graph?.node(parser).op else { return None };
        Some((parser, field))
    };
    let fields: Vec<(NodeId, ProtoField)> = parsers.iter().filter_map(field_of).collect();
    if fields.is_empty() {
        return examples::serialised(inputs, parsers, shape, sampler, edges);
    }
    let count = shape.iter().product();
    let mut messages = vec![Vec::new(); count];
    // Numbers are left out, and so have their defaults.
    for (parser, field) in fields.into_iter().filter(|(_, field)| field.dtype == DType::String) {
        let uses = inputs.inner_uses.get(Value::new(parser, 1));
        for (message, length) in messages.iter_mut().zip(row_lengths(count)) {
            let length = if field.repeated { sampler.recipe.list_length.unwrap_or(length + 1) } else { 1 };
            let values = if uses.parsers.is_empty() {
                sampler.tensor(DType::String, &[length], &uses)?
            } else {
                serialised(inputs, &uses.parsers, &[length], sampler, &[])?
            };
            for value in values.as_strings()?.iter().filter(|value| !value.is_empty()) {
                encode_key(field.number, WireType::LengthDelimited, message);
                encode_varint(value.len() as u64, message);
                message.extend(value);
            }
        }
    }
    Ok(Tensor::strings(shape, messages)?)
}
