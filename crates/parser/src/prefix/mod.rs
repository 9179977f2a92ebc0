//! Writes the first part of a model as a frozen GraphDef that stands alone.

mod hollow;

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tfport_files::type_number;
use tfport_ir::{Diagnostic, Input, Interface, Label, Op, Result, Table, bail};
use tfport_proto::Message;
use tfport_proto::tensorflow::attr_value::Value as Attr;
use tfport_proto::tensorflow::tensor_shape_proto::Dim as ProtoDim;
use tfport_proto::tensorflow::{
    AttrValue, FunctionDef, FunctionDefLibrary, GraphDef, NodeDef, TensorFields, TensorProto, TensorShapeProto,
};
use tfport_source::Prefix;
use tfport_tensor::{Constant, DType, Tensor};

use self::hollow::{Discrete, solid_nodes};
use crate::flat::{Id, Ref, Role, called_functions};
use crate::import::Importer;
use crate::import::optimiser::WAS_VARIABLE;
use crate::import::resources::ResourceId;
use crate::import::val::Val;

/// The node that waits for the checks.
const CHECKS: &str = "tfport/checks";

impl Importer<'_> {
    /// The graph that computes `tensors` from the interface's inputs, under the same names. Calls are inlined,
    /// variables become constants, and each table is filled through a control edge of the nodes that use it.
    /// The nodes that `checks` names are written too.
    pub fn prefix(&mut self, interface: &Interface, tensors: &[Label], checks: &[Arc<str>]) -> Result<Prefix> {
        let mut resources = FxHashMap::default();
        let mut discrete = Discrete::default();
        self.import_observed(&mut interface.clone(), &mut |_, builder, id, vals| {
            discrete.observe(builder, id, vals.unwrap_or_default());
            if let Some([Val::Resource(resource) | Val::Reference(resource), ..]) = vals {
                resources.insert(id, *resource);
            }
        })?;
        let fed: FxHashMap<_, _> = interface
            .inputs
            .iter()
            .map(|input| Ok((self.find_tensor(&input.tensor)?, input)))
            .collect::<Result<_>>()?;
        let roots: Vec<_> = tensors.iter().map(|label| self.find_tensor(&label.to_string())).try_collect()?;
        let checks: Vec<_> = checks.iter().unique().map(|name| self.find_tensor(name)).try_collect()?;
        let solid = solid_nodes(&mut self.flat, &discrete, &roots, &checks, &|tensor| fed.contains_key(tensor))?;
        let (nodes, pending, seen, placeholders) = Default::default();
        let mut writer = Writer { importer: self, resources, solid, fed, nodes, pending, seen, placeholders };
        for root in roots {
            writer.name_of(root)?;
        }
        let checks = writer.wait_for(&checks)?;
        while let Some(id) = writer.pending.pop() {
            writer.write(id).map_err(|error| error.at(&writer.importer.flat.origin(id)))?;
        }
        let Writer { nodes, placeholders, .. } = writer;
        let original = self.file.graph();
        let function = functions_of(&nodes, original);
        // Placeholders are written in today's form, whatever wrote the model.
        let mut versions = original.versions.clone().unwrap_or_default();
        versions.producer = versions.producer.max(22);
        let graph = GraphDef { node: nodes, library: Some(FunctionDefLibrary { function }), versions: Some(versions) };
        Ok(Prefix { graph_def: graph.encode_to_vec(), placeholders: placeholders.into_iter().collect(), checks })
    }
}

struct Writer<'a, 'm> {
    importer: &'a mut Importer<'m>,
    /// The nodes that give a variable or a table.
    resources: FxHashMap<Id, ResourceId>,
    /// The nodes whose floats matter. The weights of the others are written as zeros, which take no room.
    solid: FxHashSet<Id>,
    fed: FxHashMap<Ref, &'a Input>,
    nodes: Vec<NodeDef>,
    pending: Vec<Id>,
    seen: FxHashSet<String>,
    placeholders: BTreeMap<String, String>,
}

impl Writer<'_, '_> {
    /// The name of a tensor in the new graph, whose node is then written in its turn.
    fn name_of(&mut self, mut tensor: Ref) -> Result<String> {
        let flat = &mut self.importer.flat;
        while matches!(flat.node(tensor.node).role, Role::Result { .. }) && !self.fed.contains_key(&tensor) {
            tensor = flat.edges(tensor.node)?.inputs[0];
        }
        let label = flat.label(tensor);
        let Some(input) = self.fed.get(&tensor) else {
            if self.seen.insert(label.node.to_string()) {
                self.pending.push(tensor.node);
            }
            return Ok(label.to_string());
        };
        let is_placeholder = flat.op(tensor.node).starts_with("Placeholder");
        let name = if is_placeholder { label.node.to_string() } else { format!("{}/fed_{}", label.node, label.port) };
        if self.seen.insert(name.clone()) {
            self.nodes.push(match &input.fixed {
                Some(value) => constant(&name, value)?,
                None => {
                    self.placeholders.insert(input.port.name.clone(), format!("{name}:0"));
                    let sizes = input
                        .port
                        .shape
                        .as_ref()
                        .map(|dims| dims.iter().map(|dim| dim.known().unwrap_or(-1)).collect());
                    node(
                        &name,
                        "Placeholder",
                        &[],
                        [("dtype", type_attr(input.port.dtype)), ("shape", Attr::Shape(shape(sizes)))],
                    )
                }
            });
        }
        Ok(format!("{name}:0"))
    }

    /// A constant that comes after the nodes of `tensors`, if there are any.
    fn wait_for(&mut self, tensors: &[Ref]) -> Result<Option<String>> {
        if tensors.is_empty() {
            return Ok(None);
        }
        let mut waiting = constant(CHECKS, &Tensor::scalar(true))?;
        for &tensor in tensors {
            waiting.input.push(format!("^{}", Label::split(&self.name_of(tensor)?).0));
        }
        self.nodes.push(waiting);
        Ok(Some(format!("{CHECKS}:0")))
    }

    /// What the resource held when the model was loaded, if the node gives one.
    fn contents(&self, id: Id) -> Option<Op> {
        self.importer.world.resources[self.resources.get(&id)?.0].initial.clone()?.ok()
    }

    fn write(&mut self, id: Id) -> Result<()> {
        let flat = &mut self.importer.flat;
        let (name, def, edges) = (flat.node(id).name.to_string(), flat.node(id).def, flat.edges(id)?);
        let mut attr = def.attr.clone();
        attr.retain(|key, _| !key.starts_with('_') || key == WAS_VARIABLE);
        let op = crate::lower::plain_spelling(&def.op);
        if op != def.op {
            attr.remove("init_size");
        }
        let mut copy = NodeDef { name: name.clone(), op: op.into(), input: Vec::new(), attr };
        let variable = edges.inputs.first().map_or(id, |handle| handle.node);
        match (def.op.as_str(), self.contents(variable)) {
            ("ReadVariableOp" | "Variable" | "VariableV2", Some(Op::Const(value))) => {
                let mut frozen = self.weight(id, &name, &value)?;
                frozen.attr.insert(WAS_VARIABLE.into(), AttrValue { value: Some(Attr::B(true)) });
                self.nodes.push(frozen);
                return Ok(());
            }
            ("ResourceGather", Some(Op::Const(value))) => {
                let (params, axis) = (format!("{name}/params"), format!("{name}/axis"));
                let batch_dims: i64 = crate::attrs::Attrs::new(def).optional("batch_dims")?.unwrap_or(0);
                self.nodes.push(self.weight(id, &params, &value)?);
                self.nodes.push(constant(&axis, &Tensor::scalar(batch_dims))?);
                let attrs = [
                    ("Tparams", type_attr(value.dtype())),
                    ("Taxis", type_attr(DType::I64)),
                    ("batch_dims", Attr::I(batch_dims)),
                ];
                let mut gather = node(&name, "GatherV2", &[&params, &self.name_of(edges.inputs[1])?, &axis], attrs);
                gather.attr.extend(copy.attr.remove_entry("Tindices"));
                self.nodes.push(gather);
                return Ok(());
            }
            // A branch or a loop takes the handle, so the variable stays one.
            ("VarHandleOp", Some(Op::Const(value))) => {
                let contents = format!("{name}/value");
                self.nodes.push(self.weight(id, &contents, &value)?);
                self.nodes.push(node(
                    &format!("{name}/fill"),
                    "AssignVariableOp",
                    &[&name, &contents],
                    [("dtype", type_attr(value.dtype()))],
                ));
                // A variable without a name is the node's own.
                copy.attr.remove("shared_name");
            }
            ("VarHandleOp", _) => bail!("a variable that has no value cannot be cut off"),
            ("Const", _) if !self.solid.contains(&id) => {
                if let Some(Attr::Tensor(tensor)) = copy.attr.get_mut("value").and_then(|attr| attr.value.as_mut())
                    && let Ok(value) = tfport_files::constant(tensor)
                    && is_weight(&value)
                {
                    **tensor = zeros(&value);
                }
            }
            (op, _) if crate::lower::writes_state(op) => bail!("a node that writes state cannot be cut off"),
            _ => {}
        }
        let mut controls = Vec::new();
        for &input in &edges.inputs {
            copy.input.push(self.name_of(input)?);
            let source = self.importer.flat.skip_identities(input)?.node;
            let is_table = self.importer.flat.op(source).contains("HashTable") && self.resources.contains_key(&source);
            if is_table || self.importer.flat.op(source) == "VarHandleOp" {
                controls.push(format!("^{}/fill", self.importer.flat.node(source).name));
            }
        }
        // Of the control edges, only those matter that hold a node, or an assertion, in its branch or loop.
        for &control in &edges.controls {
            let source = self.importer.flat.skip_identities(Ref { node: control, port: 0 })?.node;
            let flat = &self.importer.flat;
            let is_held = flat.has_gates() && matches!(flat.op(source), "Assert");
            if is_held || matches!(flat.op(source), "Switch" | "Merge" | "Enter") {
                self.name_of(Ref { node: control, port: 0 })?;
                controls.push(format!("^{}", self.importer.flat.node(control).name));
            }
        }
        if let (true, Some(Op::Table(table))) = (def.op.contains("HashTable"), self.contents(id)) {
            // Each gets contents of its own, so it must not be shared with another graph in the process.
            copy.attr.remove("shared_name");
            copy.attr.remove("use_node_name_sharing");
            let is_hollow = !self.solid.contains(&id) && table.spec.value.is_float();
            self.fill(&name, op, &table, is_hollow)?;
        }
        copy.input.extend(controls);
        self.nodes.push(copy);
        Ok(())
    }

    /// The constant `name`, for the node `id`.
    fn weight(&self, id: Id, name: &str, value: &Constant) -> Result<NodeDef> {
        if self.solid.contains(&id) || !is_weight(value) {
            return constant(name, &value.verify().and_then(|()| value.load())?);
        }
        Ok(node(
            name,
            "Const",
            &[],
            [("dtype", type_attr(value.dtype())), ("value", Attr::Tensor(zeros(value).into()))],
        ))
    }

    fn fill(&mut self, name: &str, op: &str, table: &Table, is_hollow: bool) -> Result<()> {
        let spec = &table.spec;
        let none = |dtype: DType, row: &[usize]| Tensor::zeros(dtype, &[&[0], row].concat());
        let [all_keys, all_values] = if is_hollow {
            [none(spec.key, &spec.key_shape)?, none(spec.value, &spec.value_shape)?]
        } else {
            table.constants().try_for_each(|constant| constant.verify())?;
            [table.entries()?.keys.clone(), table.values()?.load()?]
        };
        let (keys, values) = (format!("{name}/keys"), format!("{name}/values"));
        self.nodes.extend([constant(&keys, &all_keys)?, constant(&values, &all_values)?]);
        // A dense table imports raw buckets, so its pairs are inserted.
        let verb = if op.contains("Dense") { "Insert" } else { "Import" };
        let version = if op.ends_with("V2") || op.starts_with("Anonymous") { "V2" } else { "" };
        let types = [("Tin", type_attr(table.spec.key)), ("Tout", type_attr(table.spec.value))];
        self.nodes.push(node(
            &format!("{name}/fill"),
            &format!("LookupTable{verb}{version}"),
            &[name, &keys, &values],
            types,
        ));
        Ok(())
    }
}

/// Whether leaving the constant out is worth it.
fn is_weight(value: &Constant) -> bool {
    value.dtype().is_float() && value.len() > 16
}

/// A tensor that lists no elements is all zeros.
fn zeros(like: &Constant) -> TensorProto {
    let sizes = like.shape().iter().map(|&size| size as i64).collect();
    TensorFields { dtype: type_number(like.dtype()), tensor_shape: Some(shape(Some(sizes))), ..Default::default() }
        .into()
}

fn functions_of(nodes: &[NodeDef], original: &GraphDef) -> Vec<FunctionDef> {
    let all = original.library.iter().flat_map(|library| &library.function);
    let mut all: FxHashMap<_, _> = all.filter_map(|def| Some((def.signature.as_ref()?.name.as_str(), def))).collect();
    let (mut pending, mut needed) = (nodes.iter().collect_vec(), Vec::new());
    while let Some(node) = pending.pop() {
        for function in called_functions(node).chain([node.op.as_str()]).filter_map(|name| all.remove(name)) {
            pending.extend(&function.node_def);
            needed.push(function.clone());
        }
    }
    needed
}

fn node<const N: usize>(name: &str, op: &str, inputs: &[&str], attrs: [(&str, Attr); N]) -> NodeDef {
    let attr = attrs.into_iter().map(|(key, value)| (key.into(), AttrValue { value: Some(value) })).collect();
    NodeDef { name: name.into(), op: op.into(), input: inputs.iter().map(|&input| input.into()).collect(), attr }
}

fn type_attr(dtype: DType) -> Attr {
    Attr::Type(type_number(dtype))
}

fn shape(sizes: Option<Vec<i64>>) -> TensorShapeProto {
    let dim = sizes.iter().flatten().map(|&size| ProtoDim { size, ..ProtoDim::default() }).collect();
    TensorShapeProto { dim, unknown_rank: sizes.is_none() }
}

fn constant(name: &str, value: &Tensor) -> Result<NodeDef> {
    if value.bytes().len() >= i32::MAX as usize {
        return Err(Diagnostic::new("a tensor of 2 GB or more cannot be cut off"));
    }
    let fields = TensorFields {
        dtype: type_number(value.dtype()),
        tensor_shape: Some(shape(Some(value.shape().iter().map(|&size| size as i64).collect()))),
        tensor_content: value.bytes().to_vec().into(),
        ..TensorFields::default()
    };
    let tensor = TensorProto { string_val: value.as_strings().ok().cloned().map(Into::into), fields };
    Ok(node(name, "Const", &[], [("dtype", type_attr(value.dtype())), ("value", Attr::Tensor(tensor.into()))]))
}
