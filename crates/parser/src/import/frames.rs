//! Finds the branches and loops that TensorFlow 1 spells with `Switch`, `Merge`, `Enter` and `Exit`.
//!
//! Each tensor has *guards*: the branches and frames that it lies in. A construct's nodes are those that have its
//! guard. Whatever they read from elsewhere is lowered first, so that the rest can be lowered as a body.

use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::{Diagnostic, MAX_DEPTH, Result, Setting, bail, ensure, phrase};
use tfport_tensor::DType;

use super::control::{Part, tensor_of};
use super::evaluate::Evaluator;
use super::val::{Val, Vals};
use crate::attrs::Attrs;
use crate::flat::{Edges, Flat, Id, Ref};
use crate::lower::Failure;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Guard {
    Branch {
        predicate: Ref,
        taken: bool,
    },
    /// The frame's name, after the name of the call that it is in.
    Frame(Rc<str>),
}

impl Guard {
    /// The guard that names the construct as a whole.
    fn construct(&self) -> Self {
        match self {
            Self::Branch { predicate, .. } => Self::Branch { predicate: *predicate, taken: true },
            frame @ Self::Frame(_) => frame.clone(),
        }
    }
}

/// One `cond` or `while_loop`.
pub(super) struct Construct {
    guard: Guard,
    /// The `Merge` or `Exit` nodes that give its results.
    ends: Vec<Id>,
    /// A loop's variables.
    merges: Vec<Id>,
    /// What its nodes need from outside it.
    pub outside: Rc<Edges>,
}

#[derive(Clone, Default)]
struct Place {
    guards: Rc<[Guard]>,
    /// For a `Switch` of a `cond`.
    predicate: Option<Ref>,
    /// For a `Merge` or an `Exit`, the construct that it ends.
    ends: Option<Guard>,
    order: usize,
}

#[derive(Default)]
pub(super) struct Frames {
    places: FxHashMap<Id, Place>,
    /// The nodes that end a construct, by its guard and their name scope.
    ends: FxHashMap<(Guard, String), Vec<Id>>,
    constructs: FxHashMap<Id, Rc<Construct>>,
    /// The guards of the bodies being lowered.
    pub entered: Vec<Guard>,
}

type Fed = FxHashMap<Ref, Val>;

fn gate(op: &str) -> &str {
    op.strip_prefix("Ref").unwrap_or(op)
}

fn sources<'a>(edges: &'a Edges, fed: &'a Fed) -> impl Iterator<Item = Ref> + 'a {
    // A control edge from a `Switch` lies in neither branch.
    let controls = edges.controls.iter().map(|&node| Ref { node, port: usize::MAX });
    controls.chain(edges.inputs.iter().copied().filter(|input| !fed.contains_key(input)))
}

impl Frames {
    /// Gives a place to every node that `roots` need.
    pub fn discover(&mut self, flat: &mut Flat<'_>, roots: &[Id], fed: &Fed) {
        if !flat.has_gates() {
            return;
        }
        let mut stack = roots.iter().map(|&id| (id, false)).collect_vec();
        let (mut seen, mut back_edges) = (FxHashSet::default(), Vec::new());
        while let Some((id, ready)) = stack.pop().or_else(|| back_edges.pop()) {
            let edges = flat.edges(id).unwrap_or_default();
            if ready {
                let place = self.place(flat, id, &edges, fed);
                self.places.insert(id, place);
            } else if !self.places.contains_key(&id) && seen.insert(id) {
                stack.push((id, true));
                for source in sources(&edges, fed) {
                    let later = gate(flat.op(source.node)) == "NextIteration";
                    if later { &mut back_edges } else { &mut stack }.push((source.node, false));
                }
            }
        }
    }

    fn guards(&self, tensor: Ref) -> Vec<Guard> {
        let Some(place) = self.places.get(&tensor.node) else { return Vec::new() };
        let branch = place.predicate.filter(|_| tensor.port < 2);
        let branch = branch.map(|predicate| Guard::Branch { predicate, taken: tensor.port == 1 });
        place.guards.iter().cloned().chain(branch).collect()
    }

    fn place(&mut self, flat: &mut Flat<'_>, id: Id, edges: &Edges, fed: &Fed) -> Place {
        let each = sources(edges, fed).map(|source| self.guards(source)).collect_vec();
        // Past the limit, lowering refuses; the cap keeps this pass linear.
        let mut guards = each.iter().flatten().unique().take(2 * MAX_DEPTH + 2).cloned().collect_vec();
        let mut place = Place { order: self.places.len(), ..Place::default() };
        let node = flat.node(id);
        let call = node.name.strip_suffix(&*node.def.name).unwrap_or_default();
        let mut scope = node.name.rsplit_once('/').map_or("", |(scope, _)| scope).to_owned();
        match gate(flat.op(id)) {
            "Enter" => {
                let frame: &str = Attrs::new(node.def).required("frame_name").unwrap_or_default();
                guards.push(Guard::Frame([call, frame].concat().into()));
            }
            "Exit" => {
                place.ends = guards.iter().rfind(|guard| matches!(guard, Guard::Frame(_))).cloned();
                scope.clear();
            }
            "Switch" => {
                let predicate = edges.inputs.get(1).and_then(|&input| flat.skip_identities(input).ok());
                place.predicate = predicate.filter(|predicate| flat.op(predicate.node) != "LoopCond");
            }
            "Merge" => {
                let has_both =
                    |guard: &&Guard| guards.iter().filter(|g| g.construct() == guard.construct()).count() > 1;
                place.ends = guards.iter().rfind(has_both).map(Guard::construct);
            }
            _ => {}
        }
        if let Some(ended) = &place.ends {
            guards.retain(|guard| guard.construct() != *ended);
            self.ends.entry((ended.clone(), scope)).or_default().push(id);
        }
        Place { guards: guards.into(), ..place }
    }

    /// The construct whose result the node `id` is.
    pub fn construct(&mut self, flat: &mut Flat<'_>, id: Id, fed: &Fed) -> Result<Option<Rc<Construct>>> {
        let Some(guard) = self.places.get(&id).and_then(|place| place.ends.clone()) else { return Ok(None) };
        if !self.constructs.contains_key(&id) {
            let scope = flat.node(id).name.rsplit_once('/').filter(|_| matches!(guard, Guard::Branch { .. }));
            let siblings = self.ends[&(guard.clone(), scope.map_or("", |(scope, _)| scope).to_owned())].clone();
            let groups = match self.depend_on_each_other(flat, &siblings, fed)? {
                true => siblings.into_iter().map(|end| vec![end]).collect(),
                false => vec![siblings],
            };
            for ends in groups {
                let construct = Rc::new(self.enclose(flat, guard.clone(), ends, fed)?);
                self.constructs.extend(construct.ends.iter().map(|&end| (end, construct.clone())));
            }
        }
        Ok(self.constructs.get(&id).cloned())
    }

    /// Hand-made graphs can use one predicate and one name scope for several conds in a row.
    fn depend_on_each_other(&self, flat: &mut Flat<'_>, ends: &[Id], fed: &Fed) -> Result<bool> {
        let order = |id: &Id| self.places.get(id).map_or(0, |place| place.order);
        let first = ends.iter().map(order).min().unwrap_or(0);
        let (mut pending, mut seen) = (ends.to_vec(), FxHashSet::default());
        while let Some(id) = pending.pop() {
            let edges = flat.edges(id)?;
            let earlier = sources(&edges, fed).map(|source| source.node);
            pending
                .extend(earlier.filter(|source| (first..order(&id)).contains(&order(source)) && seen.insert(*source)));
        }
        Ok(ends.iter().any(|end| seen.contains(end)))
    }

    fn enclose(&self, flat: &mut Flat<'_>, guard: Guard, ends: Vec<Id>, fed: &Fed) -> Result<Construct> {
        let (mut outside, mut merges) = (Edges::default(), Vec::new());
        let (mut pending, mut seen) = (ends.clone(), FxHashSet::default());
        while let Some(id) = pending.pop() {
            let edges = flat.edges(id)?;
            let innermost = self.places.get(&id).and_then(|place| place.guards.last());
            if innermost == Some(&guard) && edges.inputs.iter().any(|v| gate(flat.op(v.node)) == "NextIteration") {
                merges.push(id);
            }
            for source in sources(&edges, fed) {
                if !self.guards(source).iter().any(|other| other.construct() == guard) {
                    outside.controls.push(source.node);
                } else if seen.insert(source.node) {
                    pending.push(source.node);
                }
            }
        }
        if let Guard::Branch { predicate, .. } = guard {
            outside.inputs.push(predicate);
        }
        Ok(Construct { guard, ends, merges, outside: outside.into() })
    }
}

impl Evaluator<'_, '_> {
    /// A gate that is met inside its construct, or that belongs to none. `None` if the node is no gate.
    pub(super) fn lower_gate(&mut self, id: Id, operands: &[Val]) -> Option<Result<Vals, Failure>> {
        let misplaced = || {
            Diagnostic::new("this tensor lies inside a branch or a loop, so a run may have no value for it, or many")
                .with_help(phrase!("choose inputs and outputs outside it, or fix its condition with {}", Setting::Set))
        };
        let op = gate(self.flat.op(id));
        Some(match (op, operands) {
            ("Switch", [data, predicate]) => {
                let guarded = self.frames.places.get(&id).and_then(|place| place.predicate);
                let known = tensor_of(Some(predicate)).ok().and_then(|p| self.builder.known_branch(p, 2));
                let side = |taken: bool| {
                    let entered = |predicate| self.frames.entered.contains(&Guard::Branch { predicate, taken });
                    match known == Some(taken.into()) || guarded.is_none_or(entered) {
                        true => data.clone(),
                        false => Val::Poison(self.world.fail(misplaced().at(self.builder.origin()))),
                    }
                };
                Ok([false, true].map(side).into_iter().collect())
            }
            ("Enter" | "NextIteration" | "LoopCond" | "Merge", [only])
                if op == "Merge" || !self.frames.entered.is_empty() =>
            {
                Ok(only.clone().one())
            }
            ("Switch" | "Enter" | "NextIteration" | "LoopCond" | "Merge" | "Exit", _) => Err(misplaced().into()),
            _ => return None,
        })
    }

    /// Lowers the whole construct, and returns the results of `id`, one of its ends.
    pub(super) fn lower_construct(&mut self, id: Id, construct: &Construct) -> Result<Vals, Failure> {
        let results = match construct.guard {
            Guard::Branch { predicate, .. } => self.lower_cond(predicate, &construct.ends)?,
            Guard::Frame(_) => self.lower_frame(construct)?,
        };
        let mut own = Vals::new();
        for (&end, vals) in construct.ends.iter().zip(results) {
            if end == id { own = vals } else { self.bind(end, vals) }
        }
        Ok(own)
    }

    fn lower_cond(&mut self, predicate: Ref, merges: &[Id]) -> Result<Vec<Vals>, Failure> {
        let selector = self.val(predicate);
        let selector = tensor_of(Some(&self.read(selector)))?;
        let selector = self.builder.reshape_to(selector, &[])?;
        let guards = [false, true].map(|taken| Guard::Branch { predicate, taken });
        let mut branches =
            guards.clone().map(|guard| Part { arguments: vec![], results: vec![], done: None, guard: Some(guard) });
        let mut indices = Vec::new();
        for &merge in merges {
            let inputs = self.flat.edges(merge)?.inputs.clone();
            let position =
                |guard| inputs.iter().positions(|&input| self.frames.guards(input).contains(guard)).exactly_one().ok();
            let ([Some(if_false), Some(if_true)], 2) = (guards.each_ref().map(position), inputs.len()) else {
                return Err(Diagnostic::new("a Merge must have one input from each branch of its cond").into());
            };
            branches[0].results.push(inputs[if_false]);
            branches[1].results.push(inputs[if_true]);
            let first_is_live = if if_true == 1 { selector } else { self.builder.not(selector)? };
            indices.push(Val::Value(self.builder.cast(first_is_live, DType::I32)?));
        }
        let results = self.lower_case(selector, &branches, &[])?;
        Ok(results.into_iter().zip(indices).map(|(result, index)| [result, index].into_iter().collect()).collect())
    }

    fn lower_frame(&mut self, construct: &Construct) -> Result<Vec<Vals>, Failure> {
        let (mut initial, mut next) = (Vec::new(), Vec::new());
        for &merge in &construct.merges {
            let mut inputs = self.flat.edges(merge)?.inputs.clone();
            inputs.sort_by_key(|input| gate(self.flat.op(input.node)) == "NextIteration");
            let start = self.gate_operand(inputs[0].node, "Enter", 0)?;
            let start = self.val(start);
            initial.push(self.read(start));
            next.push(inputs[inputs.len() - 1]);
        }
        let (mut variables, mut tests) = (Vec::new(), Vec::new());
        for &exit in &construct.ends {
            let switch = self.gate_operand(exit, "Exit", 0)?;
            let switch = self.flat.skip_identities(switch)?.node;
            let merge = self.gate_operand(switch, "Switch", 0)?.node;
            let variable = construct.merges.iter().position(|&other| other == merge);
            variables.push(variable.ok_or_else(|| Diagnostic::new("an Exit must leave with a loop variable"))?);
            tests.push(self.gate_operand(switch, "Switch", 1)?);
        }
        let part = |results| Part {
            arguments: construct.merges.clone(),
            results,
            done: None,
            guard: Some(construct.guard.clone()),
        };
        let results = self.lower_loop(initial, &part(vec![tests[0]]), &part(next))?;
        Ok(variables.into_iter().map(|variable| results[variable].clone().one()).collect())
    }

    fn gate_operand(&mut self, id: Id, op: &str, index: usize) -> Result<Ref> {
        ensure!(gate(self.flat.op(id)) == op, "`{}` should be this loop's {op}", self.flat.node(id).name);
        match self.flat.edges(id)?.inputs.get(index) {
            Some(input) => Ok(*input),
            None => bail!("`{}` lacks an operand", self.flat.node(id).name),
        }
    }
}
