//! `TensorFlowOpLayer`, which held one node of a graph as JSON until TensorFlow 2.4.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use itertools::Itertools;
use serde_json::Value as Json;
use tfport_ir::{Result, ensure};
use tfport_proto::tensorflow::DataType;
use tfport_proto::tensorflow::attr_value::{ListValue, Value as Attr};

use super::operands::{default_type, literal};
use crate::call::{Arg, Call};
use crate::{json, unsupported};

pub fn node<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let def: &Json = call.settings.get("node_def")?;
    let mut operands = call.first()?.tensors();
    let constants = call.settings.optional::<&Json>("constants")?.and_then(Json::as_object).into_iter().flatten();
    let constants = constants.map(|(position, value)| (position.parse().unwrap_or(usize::MAX), value));
    for (position, value) in constants.sorted_by_key(|(position, _)| *position) {
        ensure!(position <= operands.len(), "a constant has no place among the node's operands");
        operands.insert(position, literal(call.net, value, default_type(value))?);
    }
    let mut node = call.net.node_as_given(def["op"].as_str().unwrap_or_default(), &operands);
    for (name, value) in def["attr"].as_object().into_iter().flatten().filter(|(name, _)| !name.starts_with('_')) {
        node = node.attr(name, attr(value).ok_or_else(|| unsupported(format_args!("the attribute `{name}`")))?);
    }
    let results = node.all();
    Ok(if let [only] = results[..] { only.into() } else { results.into() })
}

/// Protocol buffers write their 64-bit integers as text.
fn integer(value: &Json) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

fn float(value: &Json) -> Option<f32> {
    json::number(value).map(|number| number as f32)
}

fn bytes(value: &Json) -> Option<Bytes> {
    BASE64_STANDARD.decode(value.as_str()?).ok().map(Bytes::from)
}

fn data_type(value: &Json) -> Option<i32> {
    DataType::from_str_name(value.as_str()?).map(i32::from)
}

fn attr(value: &Json) -> Option<Attr> {
    let (kind, value) = value.as_object()?.iter().exactly_one().ok()?;
    match kind.as_str() {
        "b" => value.as_bool().map(Attr::B),
        "i" => integer(value).map(Attr::I),
        "f" => float(value).map(Attr::F),
        "s" => bytes(value).map(Attr::S),
        "type" => data_type(value).map(Attr::Type),
        "list" => list(value).map(|list| Attr::List(list.into())),
        _ => None,
    }
}

fn list(value: &Json) -> Option<ListValue> {
    let mut list = ListValue::default();
    for (kind, items) in value.as_object()? {
        let items = items.as_array()?.iter();
        match kind.as_str() {
            "i" => list.i = items.map(integer).collect::<Option<_>>()?,
            "f" => list.f = items.map(float).collect::<Option<_>>()?,
            "s" => list.s = items.map(bytes).collect::<Option<_>>()?,
            "type" => list.r#type = items.map(data_type).collect::<Option<_>>()?,
            _ => return None,
        }
    }
    Some(list)
}
