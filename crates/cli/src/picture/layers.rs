//! What each box of a picture says, and which boxes it reads.

use std::collections::{BTreeMap, HashMap};

use bytesize::ByteSize;
use itertools::Itertools;
use tfport_analyse::{Inspection, PortSummary};
use tfport_ir::Type;
use tfport_source::{NodeKind, OutlineNode};

use super::groups::groups;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Port,
    Plain,
    Weighted,
    Lookup,
    Unsupported,
}

pub struct Layer {
    pub kind: Kind,
    /// The name, then what it does, then what it gives.
    pub lines: [String; 3],
    /// The earlier layers that it reads.
    pub inputs: Vec<usize>,
}

/// Every layer comes after those that it reads.
pub struct Layers(pub Vec<Layer>);

/// Stored values belong to whatever uses them.
fn is_stored(node: &OutlineNode, stored: &[bool]) -> bool {
    let passes_on = matches!(node.kind, NodeKind::Wire | NodeKind::Read | NodeKind::Table);
    node.inputs.is_empty() || passes_on && node.inputs.iter().all(|&input| stored.get(input) == Some(&true))
}

fn is_wire(node: &OutlineNode) -> bool {
    node.kind == NodeKind::Wire
}

/// Wires, assertions and arithmetic on shapes would be most of the edges, and show nothing.
fn is_bookkeeping(node: &OutlineNode) -> bool {
    let is_size = |ty: &Option<Type>| ty.as_ref().is_some_and(|ty| ty.contents.is_some() && ty.rank() <= Some(1));
    node.supported
        && (is_wire(node) || node.kind == NodeKind::Check || !node.types.is_empty() && node.types.iter().all(is_size))
}

fn port_layer(port: &PortSummary, role: &str, inputs: Vec<usize>) -> Layer {
    Layer { kind: Kind::Port, lines: [port.name.clone(), role.into(), port.describe_type()], inputs }
}

/// Names of sizes are long, and the same everywhere.
fn short_type(ty: &Type) -> String {
    let sizes = ty
        .shape
        .as_ref()
        .map(|dims| dims.iter().map(|dim| dim.known().map_or("?".into(), |size| size.to_string())).join(", "));
    format!("{}[{}]", ty.dtype, sizes.unwrap_or("…".into()))
}

impl Layers {
    pub fn of(model: &Inspection) -> Self {
        let (nodes, outline) = (&model.outline.nodes, &model.outline);
        let mut layers = model.inputs.iter().map(|port| port_layer(port, "input", Vec::new())).collect_vec();
        let fed = model
            .inputs
            .iter()
            .enumerate()
            .filter_map(|(layer, port)| Some((*outline.ports.get(&port.tensor)?, layer)));
        let mut owner: HashMap<usize, usize> = fed.collect();
        let (mut stored, mut bytes) = (Vec::new(), Vec::new());
        let sizes: HashMap<_, _> = model.weights.iter().map(|weight| (&*weight.name, weight.bytes)).collect();
        for (index, node) in nodes.iter().enumerate() {
            stored.push(!owner.contains_key(&index) && node.supported && is_stored(node, &stored));
            let passed_on = node.inputs.iter().filter_map(|&input| bytes.get(input)).max().filter(|_| stored[index]);
            bytes.push(*sizes.get(&*node.origin.name).or(passed_on).unwrap_or(&0));
        }
        let shown = (0..nodes.len())
            .map(|at| !stored[at] && !owner.contains_key(&at) && !is_bookkeeping(&nodes[at]))
            .collect_vec();
        let source = |node: usize| {
            let before = |&at: &usize| {
                nodes[at]
                    .inputs
                    .first()
                    .copied()
                    .filter(|&input| input < at && !shown[at] && !stored[at] && is_wire(&nodes[at]))
            };
            std::iter::successors(Some(node), before).last().unwrap_or(node)
        };
        let operands = |node: usize| nodes[node].inputs.iter().map(move |&input| source(input));
        let groups = groups(nodes, &shown, &|node| operands(node).collect());
        let prefix = common_scope(groups.iter().map(|(name, _)| name.as_str()));
        for (name, members) in &groups {
            let operands = || members.iter().flat_map(|&member| operands(member));
            let inputs = operands().filter_map(|input| owner.get(&input).copied()).unique().collect();
            let weights = operands()
                .unique()
                .filter(|&input| stored[input])
                .fold(0usize, |sum, input| sum.saturating_add(bytes[input]));
            let members_of = members.iter().map(|&member| &nodes[member]).collect_vec();
            layers.push(layer(name.strip_prefix(&prefix).unwrap_or(name), &members_of, weights, inputs));
            owner.extend(members.iter().map(|&member| (member, layers.len() - 1)));
        }
        for port in &model.outputs {
            let producer = outline.ports.get(&port.tensor).and_then(|&node| owner.get(&source(node)));
            layers.push(port_layer(port, "output", producer.copied().into_iter().collect()));
        }
        Self(layers)
    }
}

/// The scope that most names start with, such as the model's own name, with its slash.
fn common_scope<'a>(names: impl Iterator<Item = &'a str> + Clone) -> String {
    let firsts: BTreeMap<_, _> =
        names.clone().filter_map(|name| Some(name.split_once('/')?.0)).counts().into_iter().collect();
    let commonest = firsts.into_iter().max_by_key(|(_, count)| *count).filter(|(_, count)| count * 2 > names.count());
    commonest.map_or(String::new(), |(first, _)| format!("{first}/"))
}

/// A box names the ops that are least dull.
fn dullness(node: &OutlineNode) -> u8 {
    match node.kind {
        _ if !node.supported => 0,
        NodeKind::Layer | NodeKind::Lookup | NodeKind::Table => 1,
        NodeKind::Read | NodeKind::Other => 2,
        NodeKind::Wire | NodeKind::Check | NodeKind::Plumbing => 3,
    }
}

fn layer(name: &str, members: &[&OutlineNode], weights: usize, inputs: Vec<usize>) -> Layer {
    let kind = match () {
        () if members.iter().any(|node| !node.supported) => Kind::Unsupported,
        () if members.iter().any(|node| matches!(node.kind, NodeKind::Lookup | NodeKind::Table)) => Kind::Lookup,
        () if weights > 0 => Kind::Weighted,
        () => Kind::Plain,
    };
    let ops =
        members.iter().sorted_by_key(|node| dullness(node)).map(|node| &node.origin.op).unique().take(2).join(", ");
    let count = if members.len() > 2 { format!(" · {} nodes", members.len()) } else { String::new() };
    let result = members.iter().rev().find_map(|node| node.types.first()?.as_ref()).map(short_type).unwrap_or_default();
    let size = if weights > 0 { format!(" · {}", ByteSize(weights as u64)) } else { String::new() };
    Layer { kind, lines: [name.into(), ops + &count, result + &size], inputs }
}
