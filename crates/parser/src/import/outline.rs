//! The user's own nodes that some outputs need, with their types: for reports, pictures and shape checks.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::{Builder, Diagnostic, Dim, Graph, Interface, Result, Setting, Type, phrase};
use tfport_ordered_type::OrderedType;
use tfport_source::{NodeKind, Outline, OutlineNode};

use super::Importer;
use super::val::Val;
use crate::attrs::recorded_shapes;
use crate::flat::{Flat, Id, Role};
use crate::lower;

impl Importer<'_> {
    /// The graph, and the outline, which is there even if the import fails.
    pub fn outline(&mut self, interface: &mut Interface) -> (Result<Graph>, Outline) {
        let (mut types, mut order, mut mismatches) = (FxHashMap::default(), Vec::new(), BTreeMap::new());
        let graph = self.import_observed(interface, &mut |flat, builder, id, vals| {
            let found: Vec<_> = vals.unwrap_or_default().iter().map(|val| tensor_type(builder, val)).collect();
            mismatches.insert(id, compare_with_record(flat, id, &found));
            if types.insert(id, found).is_none() {
                order.push(id);
            }
        });
        for input in interface.inputs.iter().rev() {
            if let Some(tensor) = self.flat.tensor(&input.tensor) {
                let ty = Type::maybe_ranked(input.port.dtype, input.port.shape.clone());
                if types.insert(tensor.node, vec![Some(ty)]).is_none() {
                    order.insert(0, tensor.node);
                }
            }
        }
        let mut outline = Outline { mismatches: mismatches.into_values().flatten().collect(), ..Outline::default() };
        order.retain(|&id| self.flat.node(id).role == Role::Op && self.flat.op(id) != "NoOp");
        let positions: FxHashMap<Id, usize> = order.iter().copied().zip(0..).collect();
        let tensors = interface
            .inputs
            .iter()
            .map(|input| &input.tensor)
            .chain(interface.outputs.iter().map(|output| &output.tensor));
        for name in tensors {
            let node = self.flat.tensor(name).and_then(|tensor| positions.get(&producer(&mut self.flat, tensor.node)));
            outline.ports.extend(node.map(|&node| (name.clone(), node)));
        }
        for id in order {
            let edges = self.flat.edges(id).unwrap_or_default();
            let inputs = edges.inputs.iter().filter_map(|input| positions.get(&producer(&mut self.flat, input.node)));
            let inputs = inputs.copied().collect();
            let origin = self.flat.origin(id);
            outline.nodes.push(OutlineNode {
                inputs,
                plain_name: origin.name.split('/').filter(|scope| !scope.contains("PartitionedCall")).join("/"),
                kind: kind_of(&origin.op, &origin.name),
                origin,
                types: types.remove(&id).unwrap_or_default(),
                supported: lower::is_supported(self.flat.op(id)),
            });
        }
        (graph, outline)
    }
}

/// A node that is not supported is drawn too, so families of ops are known by the words in their names.
fn kind_of(op: &str, name: &str) -> NodeKind {
    let has_any = |words: &[&str]| words.iter().any(|word| op.contains(word));
    match op {
        "Identity" | "StopGradient" => NodeKind::Wire,
        "ReadVariableOp" => NodeKind::Read,
        _ if has_any(&["HashTableFind"]) => NodeKind::Lookup,
        _ if has_any(&["HashTable"]) => NodeKind::Table,
        _ if name.split('/').any(|scope| scope.to_ascii_lowercase().starts_with("assert")) => NodeKind::Check,
        _ if has_any(&["Lookup", "Hash", "Parse", "Cross"]) => NodeKind::Lookup,
        _ if has_any(&["MatMul", "Conv", "ResourceGather", "Segment", "Softmax", "While", "Einsum", "Pool"]) => {
            NodeKind::Layer
        }
        "Shape" | "StridedSlice" | "Pack" | "Cast" | "Reshape" | "Assert" => NodeKind::Plumbing,
        _ => NodeKind::Other,
    }
}

fn tensor_type(builder: &Builder, val: &Val) -> Option<Type> {
    if let Val::Value(value) = val { Some(builder.ty(*value).clone()).filter(Type::is_tensor) } else { None }
}

/// The node of the user's that gives a call's result.
fn producer(flat: &mut Flat<'_>, mut id: Id) -> Id {
    for _ in 0..flat.len() {
        match (flat.node(id).role, flat.edges(id)) {
            (Role::Result { .. }, Ok(edges)) => id = edges.inputs[0].node,
            _ => break,
        }
    }
    id
}

fn compare_with_record(flat: &Flat<'_>, id: Id, types: &[Option<Type>]) -> Vec<Diagnostic> {
    let node = flat.node(id);
    let first_port = match node.role {
        Role::Op => 0,
        Role::Result { port, .. } => port,
        Role::Call | Role::Argument | Role::Done => return Vec::new(),
    };
    let outputs = recorded_shapes(node.def).into_iter().enumerate().skip(first_port).zip(types);
    let problems = outputs.filter_map(|((port, recorded), ty)| {
        let sizes: Vec<_> = ty.as_ref()?.shape.as_ref()?.iter().map(|dim| Dim::known(dim).unwrap_or(-1)).collect();
        OrderedType::from_shape(&sizes).ok()?.verify(&node.name, port, &recorded.0?).err()
    });
    let help = phrase!(
        "the graph was edited after it was saved, or {} narrows an input in a way that the model does not \
         allow",
        Setting::Shape
    );
    problems.map(|problem| Diagnostic::new(problem).at(&flat.origin(id)).with_help(help.clone())).collect()
}
