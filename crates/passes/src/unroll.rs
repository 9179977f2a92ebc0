//! Writes short loops and simple branches out, for targets that have neither.

use std::sync::Arc;

use itertools::Itertools;
use smallvec::smallvec;
use tfport_ir::matcher::Matcher;
use tfport_ir::{Builder, Dim, Fold, Graph, Op, Result, Site, Value, Values};
use tfport_tensor::DType;

/// What is written out.
#[derive(Debug, Clone, Copy)]
pub struct Unrolling {
    /// A loop whose number of turns is known, and is at most this.
    pub turns: usize,
    /// Whether both sides of a branch are computed where neither can fail, and one result is then chosen.
    pub branches: bool,
}

/// A copy without the loops and branches that `limits` allows, and without the lists that only those needed.
pub fn unroll(graph: &Graph, folder: &Arc<dyn Fold>, limits: Unrolling) -> Result<Graph> {
    // The inputs keep their types whole: the contents of row splits say how long the one row is.
    let mut b = Builder::new(folder.clone());
    let mut inputs = Vec::new();
    for (name, value) in graph.inputs() {
        b.set_origin(graph.node(value.node).origin.clone());
        inputs.push(b.input(name, graph.ty(*value).clone()));
    }
    let outputs = b.inline(graph, &inputs, &mut |b, site| limits.rule(b, site))?;
    Ok(b.finish(graph.outputs().iter().map(|(name, _)| name.clone()).zip(outputs).collect()))
}

impl Unrolling {
    fn rule(self, b: &mut Builder, site: &Site<'_>) -> Result<Option<Values>> {
        let x = site.inputs;
        let one = if let Op::While { condition, body } = &site.node.op {
            return self.turns_of(b, condition, body, x);
        } else if matches!(site.node.op, Op::Case(_)) && self.branches {
            return self.both_branches(b, site);
        } else if site.node.op == Op::ListGet {
            b.int_of(x[1]).and_then(|position| element(b, x[0], position))
        } else if site.node.op == Op::ListStack {
            stacked(b, x[0])
        } else if site.node.op == (Op::RaggedGather { ragged_rank: 1 }) {
            only_row(b, x)
        } else {
            None
        };
        Ok(one.map(|value| smallvec![value]))
    }

    /// A tensor inside a body stands for many of the user's, and none can be asked for.
    fn inline(self, b: &mut Builder, body: &Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        b.inline(&body.without_labels(|_| true), inputs, &mut |b, site| self.rule(b, site))
    }

    fn turns_of(self, b: &mut Builder, condition: &Graph, body: &Graph, x: &[Value]) -> Result<Option<Values>> {
        let mut state = x.to_vec();
        for _ in 0..=self.turns {
            let goes_on = self.inline(b, condition, &state)?[0];
            match b.int_of(goes_on) {
                Some(0) => return Ok(Some(state[..body.outputs().len()].into())),
                Some(_) if !body.has_effects() => {}
                _ => break,
            }
            let next = self.inline(b, body, &state)?;
            state[..next.len()].copy_from_slice(&next);
        }
        Ok(None)
    }

    fn both_branches(self, b: &mut Builder, site: &Site<'_>) -> Result<Option<Values>> {
        let (&selector, operands) = site.inputs.split_first().expect("a branch has a selector");
        let branches = site.node.op.bodies();
        if let Some(branch) = b.known_branch(selector, branches.len()) {
            return Ok(Some(self.inline(b, branches[branch], operands)?.into()));
        }
        if b.dtype(selector) != DType::Bool || site.graph.can_fail(site.node) || site.node.op.has_effect() {
            return Ok(None);
        }
        let otherwise = self.inline(b, branches[0], operands)?;
        let pairs = self.inline(b, branches[1], operands)?.into_iter().zip(otherwise).collect_vec();
        let are_alike = |&(chosen, other): &(Value, Value)| {
            b.ty(chosen).is_tensor() && b.ty(chosen).shape.is_some() && b.ty(chosen).shape == b.ty(other).shape
        };
        if !pairs.iter().all(are_alike) {
            return Ok(None);
        }
        pairs.into_iter().map(|(chosen, other)| b.select(selector, chosen, other)).try_collect().map(Some)
    }
}

/// What was last stored at this position of a list.
fn element(b: &mut Builder, mut list: Value, position: i64) -> Option<Value> {
    while let Ok([earlier, at, stored]) = b.operands(list, &Op::ListSet { grow: false }) {
        if b.int_of(at)? == position {
            return Some(stored);
        }
        list = earlier;
    }
    let [rows] = b.operands(list, &Op::ListFromTensor).ok()?;
    b.element(rows, usize::try_from(position).ok()?).ok()
}

fn stacked(b: &mut Builder, list: Value) -> Option<Value> {
    let mut empty = list;
    while let Ok([earlier, ..]) = b.operands::<3>(empty, &Op::ListSet { grow: false }) {
        empty = earlier;
    }
    let [length] = b.operands(empty, &Op::ListReserve(b.dtype(list))).ok()?;
    let elements: Vec<_> = (0..b.int_of(length)?).map(|position| element(b, list, position)).collect::<Option<_>>()?;
    if elements.is_empty() { None } else { b.stack(&elements, 0).ok() }
}

/// The values of a ragged tensor of one row, which is picked.
fn only_row(b: &Builder, x: &[Value]) -> Option<Value> {
    let &[splits, values, row] = x else { return None };
    let whole = [Dim::Known(0), b.first_size(values).ok()?.clone()];
    (b.int_of(row) == Some(0) && b.ty(splits).contents.as_deref() == Some(&whole)).then_some(values)
}
