//! The user's own nodes that some outputs need, with their types: for reports, pictures and shape checks.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tfport_ir::{Builder, Diagnostic, Dim, Graph, Origin, Result, Type};
use tfport_ordered_type::OrderedType;

use super::Importer;
use super::val::Val;
use crate::attrs::recorded_shapes;
use crate::flat::{Flat, Id, Role};
use crate::interface::Interface;
use crate::lower;

/// A model as its author wrote it, after inlining.
#[derive(Debug, Default)]
pub struct Outline {
    /// Operands come before their users, except round a loop.
    pub nodes: Vec<OutlineNode>,
    /// The node behind each input's and output's tensor name.
    pub ports: BTreeMap<String, usize>,
    /// Where the file records another shape than the one that was inferred.
    pub mismatches: Vec<Diagnostic>,
}

#[derive(Debug)]
pub struct OutlineNode {
    pub origin: Origin,
    /// Positions in [`Outline::nodes`].
    pub inputs: Vec<usize>,
    /// Per output, if it is a tensor and the node could be lowered.
    pub types: Vec<Option<Type>>,
    pub supported: bool,
}

impl Importer<'_> {
    /// As [`Importer::import`], and the outline, which is there even if the import fails.
    pub fn import_with_outline(&mut self, interface: &mut Interface) -> (Result<Graph>, Outline) {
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
            outline.nodes.push(OutlineNode {
                inputs: inputs.copied().collect(),
                origin: self.flat.origin(id),
                types: types.remove(&id).unwrap_or_default(),
                supported: lower::is_supported(self.flat.op(id)),
            });
        }
        (graph, outline)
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
    let help =
        "the graph was edited after it was saved, or --shape narrows an input in a way that the model does not allow";
    problems.map(|problem| Diagnostic::new(problem).at(&flat.origin(id)).with_help(help)).collect()
}
