//! Branches and loops.

use itertools::Itertools;
use tfport_ir::op::{Binary, Shared};
use tfport_ir::{Graph, Kind, Op, Type, Value};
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

/// The parts of a `While`.
pub struct Loop<'a, 'n> {
    pub site: &'a Site<'a, 'n>,
    pub condition: &'a Graph,
    pub body: &'a Graph,
}

impl Loop<'_, '_> {
    pub fn input(&self, index: usize) -> Value {
        self.body.inputs()[index].1
    }

    pub fn output(&self, index: usize) -> Value {
        self.body.outputs()[index].1
    }

    /// Whether `value` is the number of the turn, in `graph`, which is the condition or the body.
    pub fn is_turn(&self, graph: &Graph, value: Value) -> bool {
        let node = graph.node(value.node);
        if matches!(node.op, Op::Cast(dtype) if dtype.is_integer() && dtype.width() >= Some(4)) {
            return self.is_turn(graph, node.inputs[0]);
        }
        let Some(index) = node.op.as_input().filter(|&index| index < self.body.outputs().len()) else { return false };
        let next = self.body.node(self.output(index).node);
        self.site.known(index) == Some(0)
            && next.op == Op::Binary(Binary::Add)
            && next.inputs[0] == self.input(index)
            && self.body.ty(next.inputs[1]).known_contents() == Some(vec![1])
    }

    fn role(&self, index: usize) -> Role {
        let (input, output) = (self.input(index), self.output(index));
        let writer = self.body.node(output.node);
        if input == output {
            Role::Unchanged
        } else if let Op::ListSet { grow } = writer.op
            && self.is_turn(self.body, writer.inputs[1])
            && self.body.ty(writer.inputs[2]).shape.is_some()
            && self.fills_new_list(index)
        {
            Role::Scanned { element: writer.inputs[2], grow }
        } else {
            Role::Carried
        }
    }

    /// Whether a list, which each turn gives from a `ListSet`, starts empty and is not read in the loop. After it, the
    /// list must only be stacked, which needs elements of one shape.
    pub fn fills_new_list(&self, index: usize) -> bool {
        let (outer, output) = (self.site.scope.graph, self.output(index));
        let result = Value::new(self.site.id, index);
        let mut readers =
            outer.users(self.site.id).map(|user| outer.node(user)).filter(|user| user.inputs.contains(&result));
        matches!(outer.node(self.site.node.inputs[index].node).op, Op::ListReserve(_))
            && self.body.node(output.node).inputs[0] == self.input(index)
            && self.body.is_used_once(self.input(index).node)
            && self.body.users(output.node).next().is_none()
            && self.body.outputs().iter().filter(|(_, value)| *value == output).count() == 1
            && !self.condition.is_used(self.condition.inputs()[index].1.node)
            && readers.all(|reader| matches!(reader.op, Op::ListStack | Op::ListLength))
            && !outer.output_values().contains(&result)
    }
}

pub fn while_loop<'n>(site: &Site<'_, 'n>, condition: &Graph, body: &Graph) -> Vec<Held<'n>> {
    let cycle = Loop { site, condition, body };
    if !is_guarded(site)
        && let Some(results) = recurrent::fused(&cycle)
    {
        return results;
    }
    let roles = (0..body.outputs().len()).map(|index| cycle.role(index)).collect_vec();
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
