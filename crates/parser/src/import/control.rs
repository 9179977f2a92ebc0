//! Branches and loops, from TensorFlow 2's functions and from TensorFlow 1's frames alike.

use itertools::Itertools;
use tfport_ir::{Body, Diagnostic, LoopTypes, Result, Type, Value, bail, ensure};
use tfport_proto::tensorflow::NameAttrList;

use super::evaluate::Evaluator;
use super::frames::Guard;
use super::resources::ResourceId;
use super::val::{Val, Vals};
use crate::attrs::Attrs;
use crate::flat::{FunctionBody, Id, Ref};
use crate::lower::{self, Failure};

/// A branch, or a loop's condition or body.
pub(super) struct Part {
    /// The nodes that stand for its arguments.
    pub arguments: Vec<Id>,
    pub results: Vec<Ref>,
    pub done: Option<Id>,
    /// In TensorFlow 1, what its nodes wait for.
    pub guard: Option<Guard>,
}

impl From<&FunctionBody> for Part {
    fn from(body: &FunctionBody) -> Self {
        Self { arguments: body.arguments.clone(), results: body.results.clone(), done: Some(body.done), guard: None }
    }
}

/// What passes out of a branch or round a loop: its own values, then the resources that it writes.
struct Passed {
    vals: Vec<Val>,
    written: Vec<ResourceId>,
}

fn parts<'a>(vals: impl IntoIterator<Item = &'a Val>) -> Vec<Value> {
    vals.into_iter().flat_map(Val::parts).copied().collect()
}

pub(super) fn tensor_of(val: Option<&Val>) -> Result<Value, Failure> {
    match val {
        Some(Val::Value(value)) => Ok(*value),
        Some(Val::Poison(poison)) => Err(Failure::Poisoned(*poison)),
        _ => Err(Diagnostic::new("a condition must be a tensor").into()),
    }
}

impl Evaluator<'_, '_> {
    /// `None` if the node is no control flow.
    pub(super) fn lower_control_flow(&mut self, id: Id, operands: &[Val]) -> Option<Result<Vals, Failure>> {
        let attrs = Attrs::new(self.flat.node(id).def);
        let functions = |names: &[&str]| names.iter().map(|name| attrs.required(name)).collect();
        Some(match self.flat.op(id) {
            "If" | "StatelessIf" => self.function_case(id, operands, functions(&["else_branch", "then_branch"]), true),
            "Case" | "StatelessCase" => self.function_case(id, operands, attrs.required("branches"), false),
            "While" | "StatelessWhile" => self.function_loop(id, operands, functions(&["cond", "body"])),
            "MapDataset" | "ParallelMapDataset" | "ParallelMapDatasetV2" | "FlatMapDataset" => {
                self.map_dataset(id, operands)
            }
            _ => return self.lower_gate(id, operands),
        })
    }

    fn function_parts(&mut self, id: Id, functions: Result<Vec<&NameAttrList>>, operands: usize) -> Result<Vec<Part>> {
        let bodies = functions?.into_iter().enumerate().map(|(which, function)| {
            let body = self.flat.body(id, which, &function.name)?;
            ensure!(body.arguments.len() == operands, "`{}` does not take {operands} arguments", function.name);
            Ok(Part::from(&*body))
        });
        bodies.collect()
    }

    fn function_case(
        &mut self,
        id: Id,
        operands: &[Val],
        functions: Result<Vec<&NameAttrList>>,
        by_truth: bool,
    ) -> Result<Vals, Failure> {
        let operands = operands.iter().map(|val| self.read(val.clone())).collect_vec();
        let selector = tensor_of(operands.first())?;
        let selector =
            if by_truth { lower::truth(&mut self.builder, selector) } else { self.builder.reshape_to(selector, &[]) };
        let branches = self.function_parts(id, functions, operands.len() - 1)?;
        Ok(self.lower_case(selector?, &branches, &operands[1..])?.into())
    }

    fn function_loop(
        &mut self,
        id: Id,
        operands: &[Val],
        functions: Result<Vec<&NameAttrList>>,
    ) -> Result<Vals, Failure> {
        let parts = self.function_parts(id, functions, operands.len())?;
        let initial = operands.iter().map(|val| self.read(val.clone())).collect();
        Ok(self.lower_loop(initial, &parts[0], &parts[1])?.into())
    }

    /// Lowers a part into the graph that is open now.
    pub(super) fn run_part(&mut self, part: &Part, arguments: &[Val]) -> Vec<Val> {
        self.scoped(|this| {
            for (&node, val) in part.arguments.iter().zip(arguments) {
                this.bind(node, val.clone().one());
            }
            this.frames.entered.extend(part.guard.clone());
            let results = this.evaluate(&part.results, part.done.as_slice());
            this.frames.entered.truncate(this.frames.entered.len() - usize::from(part.guard.is_some()));
            results
        })
    }

    /// Lowers a part into a body of its own. `build` gets the body's inputs, and gives its outputs.
    fn in_body<T>(
        &mut self,
        inputs: &[Type],
        build: impl FnOnce(&mut Self, Vec<Value>) -> Result<(Vec<Value>, T), Failure>,
    ) -> Result<(Body, T), Failure> {
        let before = self.world.written.clone();
        let inputs = self.builder.open(inputs)?;
        let built = build(self, inputs);
        let body = self.builder.close(built.as_ref().map_or(&[], |(outputs, _)| outputs));
        self.world.written = before;
        built.map(|(_, found)| (body, found))
    }

    fn current(&mut self, resource: ResourceId) -> Val {
        self.read(Val::Reference(resource))
    }

    /// Runs a part, and gives its results followed by the values of `written`, which grows by what the part writes.
    fn run_writing(&mut self, part: &Part, arguments: &[Val], written: &mut Vec<ResourceId>) -> Vec<Val> {
        let before = self.world.written.clone();
        let mut results = self.run_part(part, arguments);
        let changed = self.world.written.iter().filter(|(id, val)| before.get(id) != Some(val)).map(|(id, _)| *id);
        written.extend(changed.filter(|id| !written.contains(id)).collect_vec());
        results.extend(written.iter().map(|&id| self.current(id)));
        results
    }

    /// Gives `passed` the values that a finished node has for it, and returns those that are no resources.
    fn adopt(&mut self, passed: &Passed, mut values: impl Iterator<Item = Value>, skip: &[bool]) -> Vec<Val> {
        let replace = |(at, val): (usize, &Val)| {
            if skip.get(at) == Some(&true) { val.clone() } else { val.with_parts(&mut values) }
        };
        let mut vals = passed.vals.iter().enumerate().map(replace).collect_vec();
        let resources = vals.split_off(vals.len() - passed.written.len());
        self.world.written.extend(passed.written.iter().copied().zip(resources));
        vals
    }

    pub(super) fn lower_case(
        &mut self,
        selector: Value,
        branches: &[Part],
        arguments: &[Val],
    ) -> Result<Vec<Val>, Failure> {
        if branches.is_empty() || !branches.iter().map(|branch| branch.results.len()).all_equal() {
            return Err(Diagnostic::new("the branches must give equally many results").into());
        }
        if let Some(taken) = self.builder.known_branch(selector, branches.len()) {
            return Ok(self.run_part(&branches[taken], arguments));
        }
        let mut passed = Passed { vals: Vec::new(), written: Vec::new() };
        let mut bodies = Vec::new();
        while let Some(branch) = branches.get(bodies.len()) {
            let (body, changed) = self.in_body(&[], |this, _| {
                let results = this.run_writing(branch, arguments, &mut passed.written);
                let mut changed = results.len() > passed.vals.len();
                passed.vals.extend_from_slice(&results[passed.vals.len()..]);
                for (known, result) in passed.vals.iter_mut().zip(&results) {
                    changed |= this.reconcile(known, result);
                }
                let live = results.iter().zip(&passed.vals).filter(|(_, known)| known.poison().is_none());
                Ok((parts(live.map(|(result, _)| result)), changed))
            })?;
            // Earlier branches were closed with other outputs, so they are lowered again.
            if changed && !bodies.is_empty() {
                bodies.clear();
            } else {
                bodies.push(body);
            }
        }
        let values = self.builder.case_of(selector, bodies)?;
        Ok(self.adopt(&passed, values.into_iter(), &[]))
    }

    /// Poisons `known` if `other`, its counterpart on another path, is poisoned or of another kind.
    fn reconcile(&mut self, known: &mut Val, other: &Val) -> bool {
        if known.poison().is_some() || known.is_like(other) {
            return false;
        }
        let unlike =
            || Diagnostic::new("a handle or a variant differs from one path to another").at(self.builder.origin());
        *known = Val::Poison(other.poison().unwrap_or_else(|| self.world.fail(unlike())));
        true
    }

    pub(super) fn lower_loop(&mut self, initial: Vec<Val>, condition: &Part, body: &Part) -> Result<Vec<Val>, Failure> {
        let fixed = self.invariants(body, initial.len())?;
        let count = initial.len();
        let mut passed = Passed { vals: initial, written: Vec::new() };
        let carried = |vals: &[Val]| {
            parts(vals.iter().enumerate().filter(|(at, _)| fixed.get(*at) != Some(&true)).map(|(_, v)| v))
        };
        let mut types = LoopTypes::new(&self.builder, &carried(&passed.vals));
        let lowered_body = loop {
            let mut written = passed.written.clone();
            let (attempt, (results, dtypes)) = self.in_body(&types.types(), |this, inputs| {
                let arguments = this.adopt(&passed, inputs.into_iter(), &fixed);
                let results = this.run_writing(body, &arguments, &mut written);
                let dtypes = results.iter().map(|val| val.parts().iter().map(|&p| this.builder.dtype(p)).collect_vec());
                let dtypes = dtypes.collect_vec();
                let live =
                    results.iter().zip(&passed.vals).map(|(new, old)| if old.poison().is_some() { old } else { new });
                Ok((carried(&live.cloned().collect_vec()), (results, dtypes)))
            })?;
            let mut changed = written.len() > passed.written.len();
            passed.vals.extend(written[passed.written.len()..].iter().map(|&id| self.current(id)).collect_vec());
            passed.written = written;
            for ((known, result), dtypes) in passed.vals.iter_mut().zip(&results).zip(&dtypes) {
                changed |=
                    lower::reserve_like(&mut self.builder, known, result, dtypes)? || self.reconcile(known, result);
            }
            if changed {
                types = LoopTypes::new(&self.builder, &carried(&passed.vals));
            } else if !types.widen(&attempt)? {
                break attempt;
            }
        };
        let (lowered_condition, ()) = self.in_body(&types.types(), |this, inputs| {
            let (arguments, mut written) = (this.adopt(&passed, inputs.into_iter(), &fixed), Vec::new());
            let result = tensor_of(this.run_writing(condition, &arguments[..count], &mut written).first())?;
            if !written.is_empty() {
                return Err(Diagnostic::new("a loop whose condition writes a variable is not supported").into());
            }
            Ok((vec![lower::truth(&mut this.builder, result)?], ()))
        })?;
        let values = self.builder.while_of(&carried(&passed.vals), &types, lowered_condition, lowered_body)?;
        Ok(self.adopt(&passed, values.into_iter(), &fixed))
    }

    /// Which of its arguments a loop's body hands on unchanged.
    fn invariants(&mut self, body: &Part, count: usize) -> Result<Vec<bool>> {
        if body.results.len() != count {
            bail!("the loop's body takes {count} values but gives {}", body.results.len());
        }
        let pairs = body.results.iter().zip(&body.arguments);
        pairs.map(|(&result, &argument)| Ok(self.flat.skip_identities(result)?.node == argument)).collect()
    }
}
