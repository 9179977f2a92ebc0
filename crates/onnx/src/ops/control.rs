//! Branches and loops.

use itertools::Itertools;
use tfport_ir::op::Shared;
use tfport_ir::{Graph, Kind, Op, Type, Value};
use tfport_passes::recurrent::Loop;
use tfport_tensor::DType::{Bool, I32};

use super::lists::{self, List};
use super::{Held, Scope, Site, form, recurrent};
use crate::net::{Form, Turn, Wire};

/// How a value of this type is passed in and out of an ONNX body.
fn forms(ty: &Type) -> Vec<Form> {
    match ty.kind {
        Kind::List { .. } => List::part_forms(ty.dtype).into(),
        Kind::Tensor | Kind::Table(_) => vec![form(ty)],
    }
}

fn parts<'n>(held: &Held<'n>) -> Vec<Wire<'n>> {
    match held {
        Held::List(list) => list.parts().into(),
        Held::Tensor(_) | Held::Table(_) => vec![held.wire()],
    }
}

fn from_parts<'n>(ty: &Type, parts: &mut dyn Iterator<Item = Wire<'n>>) -> Held<'n> {
    let mut next = || parts.next().expect("there is a part for each form");
    if ty.is_tensor() { Held::Tensor(next()) } else { Held::List(List::from_parts([next(), next()])) }
}

fn operands<'n>(site: &Site<'_, 'n>) -> Vec<Held<'n>> {
    (0..site.node.inputs.len()).map(|operand| site.held(operand).clone()).collect()
}

fn inline<'n>(site: &Site<'_, 'n>, graph: &Graph, inputs: &[Held<'n>], wanted: &[Value]) -> Vec<Held<'n>> {
    let scope = Scope::new(site.scope.context, graph, inputs, wanted);
    site.net.set_origin(&site.node.origin.name);
    wanted.iter().map(|&value| scope.held(value).clone()).collect()
}

fn is_guarded(site: &Site<'_, '_>) -> bool {
    site.net.checked && site.node.op.has_effect()
}

/// A branch or a loop with assertions must run even if its results are unused, so it gives a zero that is required.
fn token<'n>(site: &Site<'_, 'n>) -> Option<(Wire<'n>, Form)> {
    is_guarded(site).then(|| (site.net.zero(I32), Form::ranked(I32, 0)))
}

pub fn case<'n>(site: &Site<'_, 'n>, branches: &[Shared<Graph>]) -> Vec<Held<'n>> {
    let selector = site.wire(0);
    let last = branches.len() as i64 - 1;
    let index = if selector.dtype == Bool { selector } else { selector.unless(selector.less(0), last) };
    let mut parts = choose(site, index, branches, 0);
    if is_guarded(site) {
        site.net.require_run(parts.pop().expect("the branches give a zero for this"));
    }
    let mut parts = parts.into_iter();
    site.node.types.iter().map(|ty| from_parts(ty, &mut parts)).collect()
}

/// Bisects, so that many branches do not nest deeply. The first of `branches` has the number `first`.
fn choose<'n>(site: &Site<'_, 'n>, index: Wire<'n>, branches: &[Shared<Graph>], first: usize) -> Vec<Wire<'n>> {
    if let [only] = branches {
        let results = inline(site, only, &operands(site)[1..], &only.output_values());
        return results.iter().flat_map(parts).chain(token(site).map(|(zero, _)| zero)).collect();
    }
    let (lower, upper) = branches.split_at(branches.len() / 2);
    let middle = first + lower.len();
    let is_upper = if index.dtype == Bool { index } else { index.greater(middle as i64 - 1) };
    let forms = site.node.types.iter().flat_map(forms).chain(token(site).map(|(_, form)| form)).collect_vec();
    site.net.branch(is_upper, &forms, &|is_upper| match is_upper {
        true => choose(site, index, upper, middle),
        false => choose(site, index, lower, first),
    })
}

/// What a loop does with one of its carried values.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Unchanged,
    /// It is a new list, and each turn only writes this element to the next position.
    Scanned {
        element: Value,
        grow: bool,
    },
    Carried,
}

fn role(cycle: &Loop<'_>, index: usize) -> Role {
    let (input, output) = (cycle.input(index), cycle.output(index));
    let writer = cycle.body.node(output.node);
    if input == output {
        Role::Unchanged
    } else if let Op::ListSet { grow } = writer.op
        && cycle.is_turn(cycle.body, writer.inputs[1])
        && cycle.body.ty(writer.inputs[2]).shape.is_some()
        && cycle.fills_new_list(index)
    {
        Role::Scanned { element: writer.inputs[2], grow }
    } else {
        Role::Carried
    }
}

pub fn while_loop<'n>(site: &Site<'_, 'n>, condition: &Graph, body: &Graph) -> Vec<Held<'n>> {
    let cycle = Loop { outer: site.scope.graph, id: site.id, condition, body };
    if !is_guarded(site)
        && let Some(results) = recurrent::fused(site, &cycle)
    {
        return results;
    }
    let roles = (0..body.outputs().len()).map(|index| role(&cycle, index)).collect_vec();
    let carried = roles.iter().positions(|role| *role == Role::Carried).collect_vec();
    let elements = roles.iter().filter_map(|role| match role {
        Role::Scanned { element, .. } => Some(*element),
        Role::Unchanged | Role::Carried => None,
    });
    let wanted = carried.iter().map(|&index| body.outputs()[index].1).chain(elements).collect_vec();
    let test = |state: &[Held<'n>]| inline(site, condition, state, &condition.output_values())[0].wire();
    let restate = |state: &mut [Held<'n>], parts: &mut dyn Iterator<Item = Wire<'n>>| {
        carried.iter().for_each(|&index| state[index] = from_parts(&site.node.types[index], parts));
    };

    let mut state = operands(site);
    let initial =
        carried.iter().flat_map(|&index| parts(site.held(index)).into_iter().zip(forms(&site.node.types[index])));
    let results =
        site.net.run_loop((None, Some(test(&state))), &initial.chain(token(site)).collect_vec(), |_, inputs| {
            let mut state = state.clone();
            restate(&mut state, &mut inputs.iter().copied());
            let results = inline(site, body, &state, &wanted);
            let (next, elements) = results.split_at(carried.len());
            let next = next.iter().flat_map(parts).chain(token(site).map(|(zero, _)| zero)).collect_vec();
            restate(&mut state, &mut next.iter().copied());
            let scanned =
                elements.iter().zip(&wanted[carried.len()..]).map(|(held, &value)| (held.wire(), form(body.ty(value))));
            Turn { again: Some(test(&state)), carried: next, scanned: scanned.collect() }
        });

    let mut results = results.into_iter();
    restate(&mut state, &mut results);
    if is_guarded(site) {
        site.net.require_run(results.next().expect("the loop carries a zero for this"));
    }
    for (index, role) in roles.iter().enumerate() {
        if let Role::Scanned { grow, .. } = role {
            let (rows, reserved) =
                (results.next().expect("each element is scanned"), lists::operand(site, index).len());
            let len = if *grow { reserved.max(rows.size(0)) } else { reserved };
            state[index] = Held::List(List::Scanned { rows, len });
        }
    }
    state.into_iter().take(roles.len()).collect()
}
