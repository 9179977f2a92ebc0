//! Finds the graph's tensor for an object that a function has captured. The file links the two only indirectly.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::Label;
use tfport_proto::tensorflow::saved_object::Kind;
use tfport_proto::tensorflow::{MetaGraphDef, NodeDef, SavedObject, SavedObjectGraph, TensorProto};

use super::objects::{breadth_first, object};
use super::{callee, function};
use crate::attrs::Attrs;
use crate::interface::tensor_name;

pub(super) struct Captures<'m> {
    meta: &'m MetaGraphDef,
    objects: &'m SavedObjectGraph,
    /// The handle of each variable, by its object's id.
    variables: FxHashMap<i32, &'m str>,
}

impl<'m> Captures<'m> {
    pub fn new(meta: &'m MetaGraphDef, objects: &'m SavedObjectGraph) -> Self {
        // Variables often share a name, so only their keys in the checkpoint tell them apart.
        let handles = restored_handles(meta).unwrap_or_default();
        let variables = breadth_first(objects).into_iter().filter_map(|reached| {
            let path = reached.path.iter().map(|name| name.replace('.', "..").replace('/', ".S")).join("/");
            Some((reached.id, *handles.get(format!("{path}/.ATTRIBUTES/VARIABLE_VALUE").as_bytes())?))
        });
        Self { meta, objects, variables: variables.collect() }
    }

    pub fn tensor(&self, id: i32) -> Option<String> {
        let captured = object(self.objects, id)?;
        let name = match captured.kind.as_ref()? {
            Kind::Variable(_) => self.variables.get(&id).copied()?,
            Kind::Constant(constant) => constant.operation.as_str(),
            Kind::Asset(asset) => {
                let asset = self.meta.asset_file_def.get(usize::try_from(asset.asset_file_def_index).ok()?)?;
                tensor_name(asset.tensor_info.as_ref()?)?
            }
            Kind::Resource(_) => self.table(captured)?,
            Kind::Function(_) | Kind::BareConcreteFunction(_) => return None,
        };
        Some(name.into())
    }

    /// A table comes with a function that makes it, under the same shared name as the graph's own node.
    fn table(&self, resource: &SavedObject) -> Option<&'m str> {
        let creator = resource.children.iter().find(|child| child.local_name == "_create_resource")?;
        let Kind::Function(creator) = object(self.objects, creator.node_id)?.kind.as_ref()? else { return None };
        let creator = function(self.meta, creator.concrete_functions.first()?)?;
        let wanted = creator.node_def.iter().filter_map(|def| self.shared_name(def)).exactly_one().ok()?;
        let nodes = self.meta.graph_def.as_ref()?.node.iter();
        Some(&nodes.filter(|def| self.shared_name(def) == Some(wanted)).exactly_one().ok()?.name)
    }

    /// The name of the resource that a node makes. In a model that was loaded and saved again, the node is a call.
    fn shared_name(&self, mut def: &'m NodeDef) -> Option<&'m [u8]> {
        let makes_or_calls = |def: &&NodeDef| def.input.is_empty() && def.op != "Const" && def.op != "NoOp";
        for _ in 0..tfport_ir::MAX_DEPTH {
            let Some(called) = callee(self.meta, def).filter(|_| def.input.is_empty()) else { break };
            def = called.node_def.iter().filter(makes_or_calls).exactly_one().ok()?;
        }
        Attrs::new(def).required::<&[u8]>("shared_name").ok().filter(|name| !name.is_empty())
    }
}

/// The handle that the restore function assigns each key of the checkpoint to.
fn restored_handles(meta: &MetaGraphDef) -> Option<FxHashMap<&[u8], &str>> {
    let (restore, _) = Label::split(&meta.saver_def.as_ref()?.restore_op_name);
    let call = meta.graph_def.as_ref()?.node.iter().find(|def| def.name == restore)?;
    let def = callee(meta, call)?;
    let arguments = def.signature.as_ref()?.input_arg.iter().map(|argument| argument.name.as_str());
    let operands: FxHashMap<_, _> = arguments.zip(&call.input).collect();
    let nodes: FxHashMap<_, _> = def.node_def.iter().map(|node| (node.name.as_str(), node)).collect();
    let source = |tensor: &str| nodes.get(tensor.split(':').next()?).copied();
    let assignments = def.node_def.iter().filter(|node| node.op == "AssignVariableOp");
    let handles = assignments.filter_map(|assignment| {
        let handle = *operands.get(assignment.input.first()?.as_str())?;
        let restored = source(assignment.input.get(1)?).filter(|node| node.op == "Identity")?.input.first()?;
        let position: usize = restored.rsplit(':').next()?.parse().ok()?;
        let keys = source(source(restored).filter(|node| node.op == "RestoreV2")?.input.get(1)?)?;
        let keys: &TensorProto = Attrs::new(keys).required("value").ok()?;
        let keys = keys.string_val.as_deref().filter(|keys| position < keys.len())?;
        Some((&keys[position], handle.as_str()))
    });
    Some(handles.collect())
}
