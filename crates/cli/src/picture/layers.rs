//! Groups a model's nodes by their name scopes, at the finest depth that still gives a readable number of boxes.

use std::collections::{BTreeMap, HashMap};

use bytesize::ByteSize;
use itertools::Itertools;
use tfport::internal::{Inspection, PortSummary};
use tfport_ir::Type;
use tfport_parser::OutlineNode;

const MOST_LAYERS: usize = 200;
/// Deeper scopes are the insides of a layer.
const DEEPEST_SCOPE: usize = 12;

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
    let passes_on = matches!(&*node.origin.op, "ReadVariableOp" | "Identity") || node.origin.op.contains("HashTable");
    node.inputs.is_empty() || passes_on && node.inputs.iter().all(|&input| stored.get(input) == Some(&true))
}

fn scope(name: &str, depth: usize) -> String {
    let parts = name.split('/').filter(|part| !part.contains("PartitionedCall")).collect_vec();
    parts[..depth.min(parts.len().saturating_sub(1).max(1)).min(parts.len())].join("/")
}

/// The members of each group, in the order of their last nodes.
fn group(nodes: &[OutlineNode], computed: &[usize]) -> Vec<(String, Vec<usize>)> {
    let at = |depth| computed.iter().copied().into_group_map_by(|&node| scope(&nodes[node].origin.name, depth));
    let depth = (1..=DEEPEST_SCOPE).take_while(|&depth| at(depth).len() <= MOST_LAYERS).last();
    // A depth at which most boxes hold one or two nodes shows ops, not layers.
    let shows_layers = |&depth: &usize| at(depth).len() <= 24 || at(depth).len() * 3 <= computed.len();
    let depth =
        depth.map(|most| (2..=most).rev().find(|depth| shows_layers(depth) || at(depth - 1).len() < 4).unwrap_or(1));
    let Some(depth) = depth else {
        let name = |node: usize| &nodes[node].origin.name;
        let runs = computed.chunks(computed.len().div_ceil(MOST_LAYERS));
        return runs.map(|run| (format!("{} … {}", name(run[0]), name(run[run.len() - 1])), run.to_vec())).collect();
    };
    at(depth).into_iter().sorted_by_key(|(_, members)| members[members.len() - 1]).collect()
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
        // An Identity outside every layer is a function's result, and no box of its own.
        let is_wire = |node: &OutlineNode| &*node.origin.op == "Identity" && !scope(&node.origin.name, 2).contains('/');
        let source = |node: usize| {
            std::iter::successors(Some(node), |&at| {
                nodes[at].inputs.first().copied().filter(|&i| i < at && is_wire(&nodes[at]))
            })
            .last()
        };
        let computed = (0..nodes.len())
            .filter(|&at| !stored[at] && !owner.contains_key(&at) && !is_wire(&nodes[at]))
            .collect_vec();
        let groups = group(nodes, &computed);
        let prefix = common_scope(groups.iter().map(|(name, _)| name.as_str()));
        for (name, members) in &groups {
            let operands =
                || members.iter().flat_map(|&member| &nodes[member].inputs).filter_map(|&input| source(input));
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
            let producer = outline.ports.get(&port.tensor).and_then(|&node| owner.get(&source(node)?));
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

fn layer(name: &str, members: &[&OutlineNode], weights: usize, inputs: Vec<usize>) -> Layer {
    let has = |words: &[&str]| members.iter().any(|node| words.iter().any(|word| node.origin.op.contains(word)));
    let kind = match () {
        () if members.iter().any(|node| !node.supported) => Kind::Unsupported,
        () if has(&["Lookup", "Hash", "Parse", "Cross"]) => Kind::Lookup,
        () if weights > 0 => Kind::Weighted,
        () => Kind::Plain,
    };
    let heavy = [
        "MatMul",
        "Conv",
        "Lookup",
        "ResourceGather",
        "Segment",
        "Softmax",
        "While",
        "Einsum",
        "Hash",
        "Parse",
        "Cross",
        "Pool",
    ];
    let plumbing = ["Identity", "Shape", "StridedSlice", "Pack", "Cast", "Reshape", "Assert"];
    let interest = |node: &&&OutlineNode| {
        (node.supported, !heavy.iter().any(|word| node.origin.op.contains(word)), plumbing.contains(&&*node.origin.op))
    };
    let ops = members.iter().sorted_by_key(interest).map(|node| &node.origin.op).unique().take(2).join(", ");
    let count = if members.len() > 2 { format!(" · {} nodes", members.len()) } else { String::new() };
    let result = members.iter().rev().find_map(|node| node.types.first()?.as_ref()).map(short_type).unwrap_or_default();
    let size = if weights > 0 { format!(" · {}", ByteSize(weights as u64)) } else { String::new() };
    Layer { kind, lines: [name.into(), ops + &count, result + &size], inputs }
}
