//! What a TensorFlow graph offers as inputs and outputs.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tfport_ir::{Composite, Diagnostic, Dim, Input, Interface, Label, Output, Port, Result, Setting, listed, phrase};
use tfport_proto::tensorflow::tensor_info::Encoding;
use tfport_proto::tensorflow::{GraphDef, MetaGraphDef, NodeDef, SignatureDef, TensorInfo};
use tfport_source::{Declared, Signature, narrow, with_symbols};
use tfport_tensor::DType;

use crate::attrs::{Attrs, PartialShape, recorded_shapes};
use crate::flat::Ref;
use crate::import::Importer;
use crate::import::val::Val;
use crate::result_types::result_type;

pub(crate) const INIT_SIGNATURE: &str = "__saved_model_init_op";

pub(crate) fn tensor_name(info: &TensorInfo) -> Option<&str> {
    if let Some(Encoding::Name(name)) = &info.encoding { Some(name) } else { None }
}

/// The signatures that can be called, by name.
pub(crate) fn signatures(meta: &MetaGraphDef) -> Vec<Signature> {
    let side = |ports: &std::collections::BTreeMap<String, TensorInfo>| {
        ports.iter().flat_map(|(key, info)| components(key, info)).collect()
    };
    let signature = |(name, def): (&String, &SignatureDef)| Signature {
        name: name.clone(),
        inputs: side(&def.inputs),
        outputs: side(&def.outputs),
        composites: def.inputs.iter().filter_map(|(key, info)| composite(key, info)).collect(),
    };
    meta.signature_def.iter().filter(|(name, _)| !name.starts_with("__saved_model_")).map(signature).collect()
}

/// A sparse or ragged port is one port per component.
fn components(key: &str, info: &TensorInfo) -> Vec<Declared> {
    let part = |key: String, tensor: &String| Declared { key, tensor: tensor.clone(), dtype: None, shape: None };
    match &info.encoding {
        Some(Encoding::Name(tensor)) => {
            let shape = info.tensor_shape.as_ref().and_then(|shape| PartialShape::from(shape).0);
            vec![Declared { dtype: tfport_files::dtype(info.dtype).ok(), shape, ..part(key.into(), tensor) }]
        }
        Some(Encoding::CooSparse(sparse)) => vec![
            part(format!("{key}/indices"), &sparse.indices_tensor_name),
            part(format!("{key}/values"), &sparse.values_tensor_name),
            part(format!("{key}/dense_shape"), &sparse.dense_shape_tensor_name),
        ],
        Some(Encoding::CompositeTensor(composite)) => composite
            .components
            .iter()
            .enumerate()
            .flat_map(|(at, info)| components(&format!("{key}/{at}"), info))
            .collect(),
        None => Vec::new(),
    }
}

/// How the components of a port belong together, if it is sparse or has one ragged axis.
fn composite(key: &str, info: &TensorInfo) -> Option<Composite> {
    let class = match info.encoding.as_ref()? {
        Encoding::Name(_) => return None,
        Encoding::CooSparse(_) => "SparseTensorSpec",
        Encoding::CompositeTensor(composite) => &composite.type_spec.as_ref()?.type_spec_class_name,
    };
    let keys = components(key, info).into_iter().map(|part| part.key);
    match class {
        "SparseTensorSpec" => {
            keys.collect_tuple().map(|(indices, values, shape)| Composite::Sparse { indices, values, shape })
        }
        "RaggedTensorSpec" => keys.collect_tuple().map(|(values, splits)| Composite::Ragged { values, splits }),
        _ => None,
    }
}

fn is_placeholder(def: &NodeDef) -> bool {
    matches!(def.op.as_str(), "Placeholder" | "PlaceholderV2")
}

/// The tensors of the placeholders whose type is supported.
pub(crate) fn placeholders(graph: &GraphDef) -> Vec<String> {
    let can_be_fed = |def: &&NodeDef| is_placeholder(def) && Attrs::new(def).required::<DType>("dtype").is_ok();
    graph.node.iter().filter(can_be_fed).map(|def| format!("{}:0", def.name)).collect()
}

/// The nodes of a bare graph that nothing uses and that give a tensor worth having.
pub(crate) fn sinks(graph: &GraphDef) -> Result<Vec<String>> {
    let inputs = graph.node.iter().flat_map(|def| &def.input);
    let used: FxHashSet<_> = inputs.map(|input| Label::split(input.trim_start_matches('^')).0).collect();
    let gives_a_tensor = |def: &&NodeDef| {
        let silent =
            matches!(def.op.as_str(), "NoOp" | "Const" | "Assert" | "PlaceholderWithDefault" | "VarIsInitializedOp");
        !(silent || is_placeholder(def) || crate::lower::writes_state(&def.op) || def.name.starts_with("save/"))
    };
    let sinks = graph.node.iter().filter(|def| !used.contains(def.name.as_str())).filter(gives_a_tensor).collect_vec();
    let trains = graph.node.iter().any(|def| def.op.contains("Apply") || def.op.starts_with("Save"));
    if sinks.is_empty() || trains && sinks.len() > 1 {
        return Err(Diagnostic::new("the graph does not say which tensors are its outputs").with_help(phrase!(
            "choose them with {}; nothing uses {}",
            Setting::Outputs,
            listed(sinks.iter().map(|d| &d.name))
        )));
    }
    Ok(sinks.into_iter().map(|def| format!("{}:0", def.name)).collect())
}

fn stated(sizes: Vec<i64>) -> Vec<Option<Dim>> {
    sizes.into_iter().map(|size| (size >= 0).then_some(Dim::Known(size))).collect()
}

impl Importer<'_> {
    /// The input that takes the place of a tensor, which need not be a placeholder.
    pub fn input(&mut self, declared: &Declared, outputs: &[Declared]) -> Result<Input> {
        let tensor = self.find_tensor(&declared.tensor)?;
        let (def, origin) = (self.flat.node(tensor.node).def, self.flat.origin(tensor.node));
        let attrs = Attrs::new(def);
        let (dtype, shape) = if def.op.starts_with("Placeholder") {
            let producer =
                self.file.meta.graph_def.as_ref().and_then(|g| g.versions.as_ref()).map_or(0, |v| v.producer);
            // Before version 22, an empty shape meant an unknown one.
            let shape = attrs.optional::<PartialShape>("shape")?.unwrap_or_default().0;
            let shape = shape.filter(|sizes| !sizes.is_empty() || producer >= 22 || def.op != "Placeholder");
            (attrs.required("dtype").map_err(|error| error.at(&origin))?, shape)
        } else {
            let recorded = recorded_shapes(def).into_iter().nth(self.flat.label(tensor).port).unwrap_or_default().0;
            let inferred = if declared.dtype.is_some() { None } else { self.infer(tensor, declared) };
            let known = declared.dtype.or(inferred.as_ref().map(|(dtype, _)| *dtype));
            let Some(dtype) = known.or_else(|| result_type(&mut self.flat, tensor, outputs)) else {
                return Err(Diagnostic::new("the type of this tensor is not known, so it cannot be an input")
                    .at(&origin)
                    .with_help(phrase!(
                        "state its type, as in {}",
                        Setting::Inputs.with([&format!("{}=float32", declared.key)])
                    )));
            };
            (dtype, inferred.and_then(|(_, shape)| shape).or(recorded))
        };
        let shape = match (shape.map(stated), declared.shape.clone().map(stated)) {
            (from_node, Some(from_signature)) => narrow(from_node.clone(), from_signature).or(from_node),
            (from_node, None) => from_node,
        };
        let port = Port { name: declared.key.clone(), dtype, shape: shape.map(|s| with_symbols(&declared.key, s)) };
        Ok(Input { port, tensor: declared.tensor.clone(), fixed: None })
    }

    /// The type that a tensor in the middle of the graph has when it is computed from the placeholders.
    fn infer(&mut self, tensor: Ref, port: &Declared) -> Option<(DType, Option<Vec<i64>>)> {
        let placeholders = placeholders(self.file.graph());
        let inputs = placeholders.iter().filter_map(|name| self.input(&Declared::bare(name), &[]).ok()).collect();
        let outputs = vec![Output { name: port.key.clone(), tensor: port.tensor.clone(), is_complex: false }];
        let mut found = None;
        // Whatever else fails, only this tensor's type is wanted.
        let _ = self.import_observed(
            &mut Interface { inputs, outputs, ..Interface::default() },
            &mut |_, builder, id, vals| {
                if let (true, Some(Val::Value(value))) =
                    (id == tensor.node, vals.and_then(|vals| vals.get(tensor.port)))
                {
                    let ty = builder.ty(*value);
                    let sizes = |dims: &Vec<Dim>| dims.iter().map(|dim| dim.known().unwrap_or(-1)).collect();
                    found = Some((ty.dtype, ty.shape.as_ref().map(sizes)));
                }
            },
        );
        found
    }
}

#[cfg(test)]
mod tests {
    use tfport_proto::tensorflow::TypeSpecProto;
    use tfport_proto::tensorflow::tensor_info::{CompositeTensor, CooSparse};

    use super::*;

    fn port(encoding: Encoding) -> TensorInfo {
        TensorInfo { encoding: Some(encoding), ..TensorInfo::default() }
    }

    fn ragged(parts: usize) -> TensorInfo {
        port(Encoding::CompositeTensor(CompositeTensor {
            type_spec: Some(TypeSpecProto { type_spec_class_name: "RaggedTensorSpec".into(), num_flat_components: 0 }),
            components: vec![port(Encoding::Name("part:0".into())); parts],
        }))
    }

    #[test]
    fn a_port_keeps_its_structure() {
        let [indices, values, shape] = ["x/indices", "x/values", "x/dense_shape"].map(String::from);
        let sparse = port(Encoding::CooSparse(CooSparse::default()));
        assert_eq!(composite("x", &sparse), Some(Composite::Sparse { indices, values, shape }));
        assert_eq!(composite("x", &ragged(2)), Some(Composite::Ragged { values: "x/0".into(), splits: "x/1".into() }));
        assert_eq!(composite("x", &ragged(3)), None);
    }
}
