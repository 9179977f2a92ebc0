//! Names the tensors in a function's nested arguments and results.

use std::collections::BTreeMap;

use itertools::Itertools;
use tfport_proto::tensorflow::op_def::ArgDef;
use tfport_proto::tensorflow::structured_value::Kind;
use tfport_proto::tensorflow::tensor_info::{CompositeTensor, Encoding};
use tfport_proto::tensorflow::{StructuredValue, TensorInfo, TensorShapeProto, TypeSpecProto};

use super::objects::Trace;

/// A tensor, or a ragged or sparse one, among the arguments or the results.
#[derive(Default)]
pub(super) struct Port<'m> {
    key: String,
    /// The keys and positions that lead to it.
    path: Vec<String>,
    /// The name in its `TensorSpec`, which may be empty.
    spec_name: &'m str,
    composite: Option<&'m TypeSpecProto>,
    pub shape: Option<&'m TensorShapeProto>,
    /// How many tensors it is passed as.
    pub tensors: usize,
}

/// What a list, a tuple or a dictionary holds, by position or key, in the order of `tf.nest.flatten`.
pub(super) fn members(value: &StructuredValue) -> Vec<(String, &StructuredValue)> {
    match &value.kind {
        Some(Kind::ListValue(list) | Kind::TupleValue(list)) => {
            list.values.iter().enumerate().map(|(position, member)| (position.to_string(), member)).collect()
        }
        Some(Kind::DictValue(dict)) => dict.fields.iter().map(|(key, member)| (key.clone(), member)).collect(),
        Some(Kind::NamedTupleValue(tuple)) => {
            tuple.values.iter().filter_map(|pair| Some((pair.key.clone(), pair.value.as_ref()?))).collect()
        }
        _ => Vec::new(),
    }
}

/// Python's own values are part of the trace, and no ports.
fn flatten<'m>(value: &'m StructuredValue, path: Vec<String>) -> Vec<Port<'m>> {
    match &value.kind {
        Some(Kind::TensorSpecValue(spec)) => {
            vec![Port { path, spec_name: &spec.name, shape: spec.shape.as_ref(), tensors: 1, ..Port::default() }]
        }
        Some(Kind::TypeSpecValue(spec)) => {
            let tensors = spec.num_flat_components.try_into().unwrap_or(0);
            vec![Port { path, composite: Some(spec), tensors, ..Port::default() }]
        }
        _ => {
            members(value).into_iter().flat_map(|(key, member)| flatten(member, [&path[..], &[key]].concat())).collect()
        }
    }
}

/// Each is called what its `TensorSpec` is, or else, and wherever those names clash, by its path.
pub(super) fn inputs<'m>(trace: &Trace<'m>) -> Vec<Port<'m>> {
    let mut ports = trace.arguments.iter().flat_map(|(name, value)| flatten(value, vec![name.clone()])).collect_vec();
    for port in &mut ports {
        port.key = if port.spec_name.is_empty() { port.path.join("_") } else { port.spec_name.into() };
    }
    with_distinct_keys(ports)
}

/// As in a signature, a dictionary's are called by their keys, and the others `output_0` and so on.
pub(super) fn outputs<'m>(trace: &Trace<'m>) -> Vec<Port<'m>> {
    let Some(results) = &trace.saved.output_signature else { return Vec::new() };
    let has_keys = matches!(results.kind, Some(Kind::DictValue(_) | Kind::NamedTupleValue(_)));
    let mut ports = flatten(results, Vec::new());
    for (position, port) in ports.iter_mut().enumerate() {
        port.key = if has_keys { port.path.join("_") } else { format!("output_{position}") };
    }
    with_distinct_keys(ports)
}

fn with_distinct_keys(mut ports: Vec<Port<'_>>) -> Vec<Port<'_>> {
    if !ports.iter().map(|port| &port.key).all_unique() {
        ports.iter_mut().for_each(|port| port.key = port.path.join("_"));
    }
    if !ports.iter().map(|port| &port.key).all_unique() {
        ports.iter_mut().enumerate().for_each(|(position, port)| port.key = format!("{}_{position}", port.key));
    }
    ports
}

pub(super) fn tensor_count(ports: &[Port<'_>]) -> usize {
    ports.iter().map(|port| port.tensors).fold(0, usize::saturating_add)
}

/// One side of a signature. There is a name and an argument for each of the ports' tensors.
pub(super) fn infos(ports: &[Port<'_>], names: &[String], arguments: &[ArgDef]) -> BTreeMap<String, TensorInfo> {
    let mut tensors = names.iter().zip(arguments).map(|(name, argument)| TensorInfo {
        encoding: Some(Encoding::Name(name.clone())),
        dtype: argument.r#type,
        tensor_shape: None,
    });
    let info = |port: &Port<'_>| {
        let info = if let Some(spec) = port.composite {
            let components = tensors.by_ref().take(port.tensors).collect();
            let composite = CompositeTensor { type_spec: Some(spec.clone()), components };
            TensorInfo { encoding: Some(Encoding::CompositeTensor(composite)), ..TensorInfo::default() }
        } else {
            TensorInfo { tensor_shape: port.shape.cloned(), ..tensors.next()? }
        };
        Some((port.key.clone(), info))
    };
    ports.iter().filter_map(info).collect()
}
