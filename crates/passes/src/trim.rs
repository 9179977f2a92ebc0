//! Removes what the outputs do not need, where dropping unused nodes is not enough.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::{Builder, Dim, Fold, Graph, NodeId, Op, Result, Site, Type, Value, Values};

use crate::unread_state::without_unread_state;

const BATCH: &str = "batch";

/// What becomes of the inputs that no output needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unused {
    /// They stay, so that feeds for the whole model still fit.
    Keep,
    /// They go, unless an assertion reads them.
    Drop,
    /// They go, and so do the assertions that read them: those are about another part of the model.
    DropWithAssertions,
}

/// Drops inputs as `unused` says, and gives input sizes that must be equal one symbol. Names that satisfy `preferred`
/// are kept.
pub fn settle_inputs(
    graph: &Graph,
    folder: &Arc<dyn Fold>,
    unused: Unused,
    preferred: &dyn Fn(&str) -> bool,
) -> Result<Graph> {
    let stateless = without_unread_state(graph, folder)?;
    let graph = stateless.as_ref().unwrap_or(graph);
    let must_run = |op: &Op| matches!(op, Op::Commit(_)) || op.has_effect() && unused != Unused::DropWithAssertions;
    let effects = graph.nodes().filter(|(_, node)| must_run(&node.op)).map(|(id, _)| id);
    let needed = graph.ancestors(graph.output_values().iter().map(|value| value.node).chain(effects));
    let tainted = graph.descendants(|id, node| matches!(node.op, Op::Input(_)) && !needed[id.index()]);
    let is_needed = |index: usize| needed[graph.inputs()[index].1.node.index()];
    // Only a copy knows which sizes the live nodes alone require to be equal.
    let live = graph.rewrite_with_inputs(
        folder,
        &mut |index, ty| (is_needed(index) || unused == Unused::Keep).then(|| ty.clone()),
        &mut |builder, site| {
            let dropped = std::ptr::eq(site.graph, graph) && tainted[site.id.index()];
            if dropped { Ok(Some(Values::new())) } else { trim_node(builder, site) }
        },
    )?;
    let unified = live.with_unified_sizes(folder, preferred)?.unwrap_or(live);
    let shapes = || unified.inputs().iter().filter_map(|(_, value)| unified.ty(*value).shape.as_ref());
    let leading = shapes().filter_map(|dims| dims.first()?.name()).all_equal_value().ok();
    // If every input that has an open first size has the same one, that is the batch.
    let Some(batch) = leading.filter(|name| !preferred(name) && !preferred(BATCH)) else { return Ok(unified) };
    let renamed = |dim: &Dim| if dim.name() == Some(batch) { Dim::named(BATCH) } else { dim.clone() };
    let mut retype = |_, ty: &Type| {
        Some(Type::maybe_ranked(ty.dtype, ty.shape.as_ref().map(|dims| dims.iter().map(renamed).collect())))
    };
    unified.rewrite_with_inputs(folder, &mut retype, &mut |_, _| Ok(None))
}

/// Removes the results of branches and the variables of loops that nothing uses.
pub(crate) fn trim_node(builder: &mut Builder, site: &Site<'_>) -> Result<Option<Values>> {
    if site.node.op.bodies().is_empty() {
        return Ok(None);
    }
    let mut used = vec![false; site.node.types.len()];
    let uses = site.graph.users(site.id).flat_map(|user| site.graph.node(user).inputs.iter().copied());
    for value in uses.chain(site.graph.output_values()).filter(|value| value.node == site.id) {
        used[value.port()] = true;
    }
    let kept = if let Op::While { condition, body } = &site.node.op {
        while grow(&mut used, condition, body) {}
        trim_loop(builder, site, condition, body, &used)?
    } else {
        trim_case(builder, site, &used)?
    };
    // No node reads the results that are gone, so any value may hold their places.
    let mut kept = kept.into_iter();
    let unread = builder.int(0);
    Ok(Some(used.iter().map(|&used| if used { kept.next().unwrap_or(unread) } else { unread }).collect()))
}

fn select(values: &[Value], used: &[bool]) -> Vec<Value> {
    values.iter().zip(used).filter(|(_, used)| **used).map(|(value, _)| *value).collect()
}

/// Marks the variables that the condition, the effects and the used variables read. Returns whether any is new.
fn grow(used: &mut [bool], condition: &Graph, body: &Graph) -> bool {
    let mut grew = false;
    for (graph, results) in [(condition, condition.output_values()), (body, select(&body.output_values(), used))] {
        let roots: Vec<NodeId> = results.iter().map(|value| value.node).chain(graph.effects()).collect();
        let needed = graph.ancestors(roots);
        for (used, (_, input)) in used.iter_mut().zip(graph.inputs()) {
            grew |= needed[input.node.index()] && !std::mem::replace(used, true);
        }
    }
    grew
}

fn trim_case(builder: &mut Builder, site: &Site<'_>, used: &[bool]) -> Result<Values> {
    let branches = site.node.op.bodies();
    builder.case(site.inputs[0], branches.len(), &mut |builder, index| {
        let branch = branches[index];
        let given = branch.inputs().iter().map(|(_, input)| *input).zip(site.inputs[1..].iter().copied());
        builder.copy(branch, &given.collect(), &select(&branch.output_values(), used), &mut trim_node)
    })
}

fn trim_loop(builder: &mut Builder, site: &Site<'_>, condition: &Graph, body: &Graph, used: &[bool]) -> Result<Values> {
    let (initial, fixed) = site.inputs.split_at(used.len());
    let copy = |builder: &mut Builder, graph: &Graph, carried: &[Value], wanted: &[Value]| {
        let inputs = graph.inputs().iter().map(|(_, input)| *input).collect_vec();
        let kept = select(&inputs, used).into_iter().chain(inputs[used.len()..].iter().copied());
        let given: FxHashMap<_, _> = kept.zip(carried.iter().chain(fixed).copied()).collect();
        builder.copy(graph, &given, wanted, &mut trim_node)
    };
    builder.while_loop(
        &select(initial, used),
        &mut |builder, carried| Ok(copy(builder, condition, carried, &condition.output_values())?[0]),
        &mut |builder, carried| copy(builder, body, carried, &select(&body.output_values(), used)),
    )
}
