//! Finds the nodes of a cut-off graph whose floats matter. A node that is there only so that it can fail, such as the
//! lookup of an id, needs its table's shape and none of its weights.

use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::{Builder, Result};

use crate::flat::{Flat, Id, Ref, called_functions};
use crate::import::val::Val;
use crate::lower;

/// The tensors that hold integers, booleans or strings. Any of them may decide whether a node fails.
#[derive(Default)]
pub(super) struct Discrete {
    tensors: FxHashSet<Ref>,
    nodes: FxHashSet<Id>,
}

impl Discrete {
    pub fn observe(&mut self, builder: &Builder, node: Id, results: &[Val]) {
        for (port, result) in results.iter().enumerate() {
            if result.parts().iter().any(|&value| !builder.dtype(value).is_float()) {
                self.tensors.insert(Ref { node, port });
                self.nodes.insert(node);
            }
        }
    }
}

/// The nodes that `tensors` or `checks` need for more than their shapes. Nothing before a tensor that `is_fed` counts.
pub(super) fn solid_nodes(
    flat: &mut Flat<'_>,
    discrete: &Discrete,
    tensors: &[Ref],
    checks: &[Ref],
    is_fed: &dyn Fn(&Ref) -> bool,
) -> Result<FxHashSet<Id>> {
    let mut is_solid: FxHashMap<Id, bool> = FxHashMap::default();
    let mut pending: Vec<(Ref, bool)> = tensors.iter().map(|&tensor| (tensor, true)).collect();
    pending.extend(checks.iter().map(|&check| (check, false)));
    while let Some((tensor, needs_values)) = pending.pop() {
        let id = tensor.node;
        if is_fed(&tensor) || is_solid.get(&id).is_some_and(|&known| known || !needs_values) {
            continue;
        }
        is_solid.insert(id, needs_values);
        let op = flat.op(id);
        let has_bodies = op != "Identity" && called_functions(flat.node(id).def).next().is_some();
        let reads_floats = needs_values || discrete.nodes.contains(&id) || has_bodies || lower::checks_floats(op);
        let edges = flat.edges(id)?;
        for input in &edges.inputs {
            let is_read = !lower::reads_only_shape(op) && (reads_floats || discrete.tensors.contains(input));
            pending.push((*input, is_read));
        }
        pending.extend(edges.controls.iter().map(|&node| (Ref { node, port: 0 }, false)));
    }
    Ok(is_solid.into_iter().filter(|(_, is_solid)| *is_solid).map(|(id, _)| id).collect())
}
