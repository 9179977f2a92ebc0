//! Which tensors are a model's inputs and outputs, and under which names.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tfport_ir::{Diagnostic, Dim, Port, Result, bail, describe_shape, ensure};
use tfport_proto::tensorflow::tensor_info::Encoding;
use tfport_proto::tensorflow::{GraphDef, MetaGraphDef, NodeDef, SignatureDef, TensorInfo};
use tfport_tensor::{DType, Tensor};

use crate::attrs::{Attrs, PartialShape, recorded_shapes};
use crate::flat::{Ref, split_tensor_name};
use crate::import::val::Val;
use crate::{Importer, files};

pub(crate) const INIT_SIGNATURE: &str = "__saved_model_init_op";
const DEFAULT_SIGNATURE: &str = "serving_default";

/// What the user asked for. Empty lists mean the defaults.
#[derive(Debug, Clone, Default)]
pub struct Request {
    pub signature: Option<String>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// Per axis a number, a named size, or `None` for any.
    pub shapes: Vec<(String, Vec<Option<Dim>>)>,
    /// Tensors that will be given a fixed value. They need not be among the inputs.
    pub fixed: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Interface {
    pub signature: Option<String>,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    /// Whether a signature or the user named the inputs. Otherwise they are all placeholders, needed or not.
    pub declared: bool,
}

#[derive(Debug, Clone)]
pub struct Input {
    pub port: Port,
    pub tensor: String,
    /// With a value, this is a constant and no input of the graph.
    pub fixed: Option<Tensor>,
}

#[derive(Debug, Clone)]
pub struct Output {
    pub name: String,
    pub tensor: String,
    /// Set by the import. The graph then gives the real and the imaginary part on a last axis of size 2.
    pub is_complex: bool,
}

/// One port of a signature, as the file states it.
#[derive(Debug, Clone)]
pub struct Declared {
    pub key: String,
    pub tensor: String,
    pub dtype: Option<DType>,
    pub shape: Option<Vec<i64>>,
}

#[derive(Debug, Clone)]
pub struct Signature {
    pub name: String,
    pub inputs: Vec<Declared>,
    pub outputs: Vec<Declared>,
}

impl Interface {
    /// The input that the user means by `name`: its key, or its tensor.
    pub fn input_mut(&mut self, name: &str) -> Result<&mut Input> {
        let by_key = self.inputs.iter().position(|input| input.port.name == name);
        match by_key.or_else(|| self.inputs.iter().position(|input| same_tensor(&input.tensor, name))) {
            Some(position) => Ok(&mut self.inputs[position]),
            None => Err(Diagnostic::new(format_args!("the model has no input `{name}`")).with_help(format_args!(
                "its inputs are {}",
                listed(self.inputs.iter().map(|input| &input.port.name))
            ))),
        }
    }
}

fn same_tensor(a: &str, b: &str) -> bool {
    split_tensor_name(a) == split_tensor_name(b)
}

fn listed<S: std::fmt::Display>(names: impl IntoIterator<Item = S>) -> String {
    names.into_iter().take(40).map(|name| format!("`{name}`")).join(", ")
}

pub(crate) fn tensor_name(info: &TensorInfo) -> Option<&str> {
    if let Some(Encoding::Name(name)) = &info.encoding { Some(name) } else { None }
}

/// The signatures that can be called, by name.
pub fn signatures(meta: &MetaGraphDef) -> Vec<Signature> {
    let side = |ports: &std::collections::BTreeMap<String, TensorInfo>| {
        ports.iter().flat_map(|(key, info)| components(key, info)).collect()
    };
    let signature = |(name, def): (&String, &SignatureDef)| Signature {
        name: name.clone(),
        inputs: side(&def.inputs),
        outputs: side(&def.outputs),
    };
    meta.signature_def.iter().filter(|(name, _)| !name.starts_with("__saved_model_")).map(signature).collect()
}

/// A sparse or ragged port is one port per component.
fn components(key: &str, info: &TensorInfo) -> Vec<Declared> {
    let part = |key: String, tensor: &String| Declared { key, tensor: tensor.clone(), dtype: None, shape: None };
    match &info.encoding {
        Some(Encoding::Name(tensor)) => {
            let shape = info.tensor_shape.as_ref().and_then(|shape| PartialShape::from(shape).0);
            vec![Declared { dtype: files::dtype(info.dtype).ok(), shape, ..part(key.into(), tensor) }]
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

fn choose_signature(meta: &MetaGraphDef, request: &Request) -> Result<Option<Signature>> {
    let mut all = signatures(meta);
    let wanted = request.signature.as_deref().unwrap_or(DEFAULT_SIGNATURE);
    let problem = match all.iter().position(|signature| signature.name == wanted) {
        Some(position) => return Ok(Some(all.swap_remove(position))),
        None if request.signature.is_some() => format!("the model has no signature `{wanted}`"),
        None if all.len() <= 1 => return Ok(all.pop()),
        None if !request.outputs.is_empty() => return Ok(None),
        None => format!("the model has several signatures, and none is `{DEFAULT_SIGNATURE}`"),
    };
    Err(Diagnostic::new(problem).with_help(match all.is_empty() {
        true => "it has none; choose tensors with --inputs and --outputs".into(),
        false => format!("give --signature one of {}", listed(all.iter().map(|signature| &signature.name))),
    }))
}

/// The signature's port of this key, or else the tensor of this name.
fn resolve(ports: &[Declared], name: &str) -> Declared {
    let by_key = ports.iter().find(|port| port.key == name).cloned();
    by_key.unwrap_or_else(|| Declared { key: name.into(), tensor: name.into(), dtype: None, shape: None })
}

fn is_placeholder(def: &NodeDef) -> bool {
    matches!(def.op.as_str(), "Placeholder" | "PlaceholderV2")
}

/// The nodes of a bare graph that nothing uses and that give a tensor worth having.
fn sinks(graph: &GraphDef) -> Result<Vec<String>> {
    let inputs = graph.node.iter().flat_map(|def| &def.input);
    let used: FxHashSet<_> = inputs.map(|input| split_tensor_name(input.trim_start_matches('^')).0).collect();
    let gives_a_tensor = |def: &&NodeDef| {
        let silent =
            matches!(def.op.as_str(), "NoOp" | "Const" | "Assert" | "PlaceholderWithDefault" | "VarIsInitializedOp");
        !(silent || is_placeholder(def) || crate::lower::writes_state(&def.op) || def.name.starts_with("save/"))
    };
    let sinks = graph.node.iter().filter(|def| !used.contains(def.name.as_str())).filter(gives_a_tensor).collect_vec();
    let trains = graph.node.iter().any(|def| def.op.contains("Apply") || def.op.starts_with("Save"));
    if sinks.is_empty() || trains && sinks.len() > 1 {
        return Err(Diagnostic::new("the graph does not say which tensors are its outputs").with_help(format_args!(
            "choose them with --outputs; nothing uses {}",
            listed(sinks.iter().map(|d| &d.name))
        )));
    }
    Ok(sinks.into_iter().map(|def| format!("{}:0", def.name)).collect())
}

/// The more exact of two descriptions of one shape; `None` if they disagree.
fn narrow(a: Option<Vec<Option<Dim>>>, b: Vec<Option<Dim>>) -> Option<Vec<Option<Dim>>> {
    let Some(a) = a else { return Some(b) };
    let size = |(a, b): (&Option<Dim>, &Option<Dim>)| match (a, b) {
        (Some(Dim::Known(a)), Some(Dim::Known(b))) if a != b => None,
        (Some(known @ Dim::Known(_)), _) => Some(Some(known.clone())),
        _ => Some(b.clone().or(a.clone())),
    };
    (a.len() == b.len()).then(|| a.iter().zip(&b).map(size).collect())?
}

fn stated(sizes: Vec<i64>) -> Vec<Option<Dim>> {
    sizes.into_iter().map(|size| (size >= 0).then_some(Dim::Known(size))).collect()
}

impl Importer<'_> {
    /// Settles what `request` leaves open.
    pub fn interface(&mut self, request: &Request) -> Result<Interface> {
        let graph = self.file.meta.graph_def.as_ref().expect("a model without a graph does not load");
        let signature = choose_signature(&self.file.meta, request)?;
        let (offered_inputs, offered_outputs) =
            signature.as_ref().map_or((&[][..], &[][..]), |s| (&s.inputs, &s.outputs));
        let named = |offered, names: &[String]| names.iter().map(|name| resolve(offered, name)).collect_vec();
        let outputs = match (&request.outputs[..], &signature) {
            ([], Some(_)) => offered_outputs.to_vec(),
            ([], None) => named(&[], &sinks(graph)?),
            (names, _) => named(offered_outputs, names),
        };
        let placeholders = graph.node.iter().filter(|def| is_placeholder(def));
        let placeholders = placeholders.filter(|def| Attrs::new(def).required::<DType>("dtype").is_ok());
        let placeholders = named(&[], &placeholders.map(|def| format!("{}:0", def.name)).collect_vec());
        let mut inputs = match (&request.inputs[..], &signature) {
            ([], Some(_)) => offered_inputs.to_vec(),
            ([], None) => placeholders.clone(),
            (names, _) => named(offered_inputs, names),
        };
        for extra in named(offered_inputs, &request.fixed) {
            if !inputs.iter().any(|input| input.key == extra.key || same_tensor(&input.tensor, &extra.tensor)) {
                inputs.push(extra);
            }
        }
        for side in [&inputs, &outputs] {
            if let Some(twice) = side.iter().map(|port| &port.key).duplicates().next() {
                bail!("`{twice}` is named twice");
            }
        }
        let mut interface = Interface {
            declared: signature.is_some() || !request.inputs.is_empty(),
            signature: signature.as_ref().map(|signature| signature.name.clone()),
            inputs: inputs.iter().map(|input| self.input(input, &placeholders)).try_collect()?,
            outputs: outputs
                .into_iter()
                .map(|port| Output { name: port.key, tensor: port.tensor, is_complex: false })
                .collect(),
        };
        ensure!(!interface.outputs.is_empty(), "the signature has no outputs");
        for (name, shape) in &request.shapes {
            let port = &mut interface.input_mut(name)?.port;
            let known = port.shape.clone().map(|dims| dims.into_iter().map(Some).collect());
            let Some(shape) = narrow(known, shape.clone()) else {
                bail!("--shape does not fit the input `{name}`, which is {}", describe_shape(port.shape.as_deref()));
            };
            port.shape = Some(with_symbols(&port.name, shape));
        }
        Ok(interface)
    }

    fn input(&mut self, declared: &Declared, placeholders: &[Declared]) -> Result<Input> {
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
            let inferred = if declared.dtype.is_some() { None } else { self.infer(tensor, declared, placeholders) };
            let from_attr =
                || ["out_type", "DstT", "dtype", "T"].into_iter().find_map(|name| attrs.required(name).ok());
            let Some(dtype) = declared.dtype.or(inferred.as_ref().map(|(dtype, _)| *dtype)).or_else(from_attr) else {
                return Err(
                    Diagnostic::new("the type of this tensor is not known, so it cannot be an input").at(&origin)
                );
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
    fn infer(&mut self, tensor: Ref, port: &Declared, placeholders: &[Declared]) -> Option<(DType, Option<Vec<i64>>)> {
        let inputs = placeholders.iter().filter_map(|placeholder| self.input(placeholder, &[]).ok()).collect();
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

/// Names each open size after its port and axis.
pub fn with_symbols(port: &str, shape: Vec<Option<Dim>>) -> Vec<Dim> {
    let port = port.strip_suffix(":0").unwrap_or(port);
    shape
        .into_iter()
        .enumerate()
        .map(|(axis, dim)| dim.unwrap_or_else(|| Dim::named(&format!("{port}_dim{axis}"))))
        .collect()
}
