//! The type of a tensor whose op cannot be lowered, so that it can be fed.

use rustc_hash::FxHashSet;
use tfport_proto::tensorflow::NodeDef;
use tfport_proto::tensorflow::attr_value::Value as Attr;
use tfport_source::Declared;
use tfport_tensor::DType;

use crate::attrs::Attrs;
use crate::flat::{Flat, Ref, Role};

/// The attributes that give the type of an op's only result.
const RESULT: [&str; 7] = ["out_type", "output_type", "DstT", "dtype", "Tout", "Toutput", "output_dtype"];
/// The attributes that list the types of all its results.
const RESULTS: [&str; 7] = ["Tout", "output_types", "component_types", "dtypes", "out_types", "Toutputs", "OUT_TYPE"];

/// What the op's own attributes say, or else a node between it and `outputs` that uses it. `T` comes last, since it
/// is often the type of the operands only.
pub(crate) fn result_type(flat: &mut Flat<'_>, tensor: Ref, outputs: &[Declared]) -> Option<DType> {
    let attrs = Attrs::new(flat.node(tensor.node).def);
    let port = flat.label(tensor).port;
    let listed = RESULTS.into_iter().find_map(|name| attrs.required::<Vec<DType>>(name).ok()?.get(port).copied());
    let single = |names: &[&str]| names.iter().find_map(|name| attrs.required(name).ok()).filter(|_| port == 0);
    listed.or_else(|| single(&RESULT)).or_else(|| from_users(flat, tensor, outputs)).or_else(|| single(&["T"]))
}

fn from_users(flat: &mut Flat<'_>, tensor: Ref, outputs: &[Declared]) -> Option<DType> {
    let mut pending: Vec<_> = outputs.iter().filter_map(|output| Some(flat.tensor(&output.tensor)?.node)).collect();
    let mut seen: FxHashSet<_> = pending.iter().copied().collect();
    while let Some(id) = pending.pop() {
        let Ok(edges) = flat.edges(id) else { continue };
        let node = flat.node(id);
        let mut operands = (0..edges.inputs.len()).filter(|&operand| edges.inputs[operand] == tensor);
        let found = operands.find_map(|operand| match node.role {
            Role::Op => operand_type(node.def, operand),
            Role::Result { port, .. } => Attrs::new(node.def).required::<Vec<DType>>("Tout").ok()?.get(port).copied(),
            Role::Call | Role::Argument | Role::Done => None,
        });
        if found.is_some() {
            return found;
        }
        pending.extend(edges.inputs.iter().map(|input| input.node).filter(|&node| seen.insert(node)));
    }
    None
}

/// The type that a node wants for one operand, where that is plain without the op's definition.
fn operand_type(def: &NodeDef, operand: usize) -> Option<DType> {
    let op = def.op.as_str();
    let types = def.attr.values().filter(|attr| matches!(attr.value, Some(Attr::Type(_)))).count();
    let names: &[&str] = match (op, operand) {
        ("Select" | "SelectV2" | "Any" | "All", 0) | ("LogicalAnd" | "LogicalOr" | "LogicalNot", _) => {
            return Some(DType::Bool);
        }
        (_, 0) if op.starts_with("String") || op.contains("Regex") => return Some(DType::String),
        ("Cast", 0) => &["SrcT"],
        ("OneHot", 0) => &["TI"],
        ("LookupTableFind" | "LookupTableFindV2", 1) => &["Tin"],
        (_, 0) => &["T", "Tparams"],
        (_, 1) if op.contains("Gather") || op.contains("Segment") => &["Tindices", "Tidx"],
        ("ConcatV2", _) if operand + 1 < def.input.iter().filter(|input| !input.starts_with('^')).count() => &["T"],
        ("TopKV2" | "Split", _) => &[],
        _ if types == 1 => &["T"],
        _ => &[],
    };
    names.iter().find_map(|name| Attrs::new(def).required(name).ok())
}
