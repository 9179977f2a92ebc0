//! Lowers the nodes that some roots need, operands first and without recursion over nodes.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::{Builder, Diagnostic, Result, Value};

use super::frames::Frames;
use super::optimiser::{Lowered, Optimiser};
use super::resources::World;
use super::val::{PoisonId, Val, Vals};
use crate::attrs::{Attrs, recorded_shapes};
use crate::flat::{Edges, Flat, Id, Ref, Role};
use crate::lower::{self, Failure, Lowering};

#[derive(Clone, Default)]
enum Slot {
    #[default]
    Unvisited,
    Waiting,
    Lowered(Vals),
    Failed(PoisonId),
}

/// Sees each node's results as it is lowered.
pub(crate) type Observer<'a> = dyn FnMut(&mut Flat<'_>, &Builder, Id, Option<&[Val]>) + 'a;

pub(crate) struct Evaluator<'a, 'm> {
    pub flat: &'a mut Flat<'m>,
    pub world: &'a mut World,
    pub builder: Builder,
    /// Tensors whose values are given, so that nothing before them is needed.
    pub fed: FxHashMap<Ref, Val>,
    pub observer: Option<&'a mut Observer<'a>>,
    /// Left out while a model is loaded, where everything is constant.
    pub optimiser: Option<Optimiser<'m>>,
    /// The failures of nodes that can reject a feed, which matter though no output needs them.
    pub lost_checks: Vec<PoisonId>,
    pub(super) frames: Frames,
    slots: Vec<Slot>,
    /// The nodes lowered so far, in order, so that those of a body can be forgotten when it closes.
    trail: Vec<Id>,
}

impl<'a, 'm> Evaluator<'a, 'm> {
    pub fn new(flat: &'a mut Flat<'m>, world: &'a mut World, builder: Builder) -> Self {
        let (fed, frames, slots, trail) = Default::default();
        Self {
            flat,
            world,
            builder,
            fed,
            observer: None,
            optimiser: None,
            lost_checks: Vec::new(),
            frames,
            slots,
            trail,
        }
    }

    fn slot(&mut self, id: Id) -> &mut Slot {
        if id >= self.slots.len() {
            self.slots.resize(self.flat.len(), Slot::Unvisited);
        }
        &mut self.slots[id]
    }

    pub(super) fn bind(&mut self, id: Id, vals: Vals) {
        *self.slot(id) = Slot::Lowered(vals);
        self.trail.push(id);
    }

    /// Runs `body`, and then forgets the nodes that it lowered.
    pub(super) fn scoped<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let (mark, origin) = (self.trail.len(), self.builder.origin().clone());
        let result = body(self);
        for id in self.trail.split_off(mark) {
            if let (Slot::Lowered(vals), Some(optimiser)) = (std::mem::take(&mut self.slots[id]), &mut self.optimiser) {
                optimiser.forget(id, vals.len());
            }
        }
        self.builder.set_origin(origin);
        result
    }

    /// The values of `tensors`, after `controls` have run. Reference variables are read.
    pub fn evaluate(&mut self, tensors: &[Ref], controls: &[Id]) -> Vec<Val> {
        let roots = self.needed(&Edges { inputs: tensors.into(), controls: controls.into() });
        self.frames.discover(self.flat, &roots, &self.fed);
        if let Some(optimiser) = &mut self.optimiser {
            optimiser.survey(self.flat, tensors, controls, &self.fed);
        }
        let mut stack: Vec<(Id, bool)> = roots.into_iter().rev().map(|id| (id, false)).collect();
        while let Some((id, ready)) = stack.pop() {
            match (&*self.slot(id), ready) {
                (Slot::Unvisited, false) => {
                    *self.slot(id) = Slot::Waiting;
                    stack.push((id, true));
                    // A failure to find them is met again when the node is lowered.
                    let needed = self.prerequisites(id).map(|edges| self.needed(&edges)).unwrap_or_default();
                    stack.extend(needed.into_iter().rev().map(|id| (id, false)));
                }
                (Slot::Waiting, true) => self.finish(id),
                _ => {}
            }
        }
        tensors.iter().map(|&tensor| self.val(tensor)).collect::<Vec<_>>().into_iter().map(|v| self.read(v)).collect()
    }

    /// The values that `tensors` are computed from, however far back. What they only wait for is not among them:
    /// TensorFlow does not run a read whose result nothing uses. The exception is a constant among `tensors`, since
    /// that is how a cut graph asks for its checks.
    pub fn values_behind(&mut self, tensors: &[Ref]) -> Vec<Value> {
        let mut values = Vec::new();
        let mut seen = FxHashSet::default();
        let mut pending = self.needed(&Edges { inputs: tensors.into(), ..Edges::default() });
        while let Some(id) = pending.pop() {
            let Some(edges) = self.flat.edges(id).ok().filter(|_| seen.insert(id)) else { continue };
            if let Slot::Lowered(vals) = self.slot(id) {
                values.extend(
                    vals.iter().filter_map(|val| if let Val::Value(value) = val { Some(*value) } else { None }),
                );
            }
            pending.extend(edges.inputs.iter().filter(|input| !self.fed.contains_key(input)).map(|input| input.node));
            if self.flat.op(id) == "Const" && tensors.iter().any(|tensor| tensor.node == id) {
                pending.extend(&edges.controls);
            }
        }
        values
    }

    fn needed(&self, edges: &Edges) -> Vec<Id> {
        let inputs = edges.inputs.iter().filter(|input| !self.fed.contains_key(input));
        edges.controls.iter().copied().chain(inputs.map(|input| input.node)).collect()
    }

    fn prerequisites(&mut self, id: Id) -> Result<Rc<Edges>> {
        match self.frames.construct(self.flat, id, &self.fed)? {
            Some(construct) => Ok(construct.outside.clone()),
            None => self.flat.edges(id),
        }
    }

    /// The value of a tensor whose node has been visited.
    pub(super) fn val(&mut self, tensor: Ref) -> Val {
        if let Some(val) = self.fed.get(&tensor) {
            return val.clone();
        }
        let problem = match self.slot(tensor.node) {
            Slot::Failed(poison) => return Val::Poison(*poison),
            Slot::Lowered(vals) => match vals.get(tensor.port) {
                Some(val) => return val.clone(),
                None => Diagnostic::new(format_args!(
                    "output {} of this node does not exist or is not supported",
                    tensor.port
                )),
            },
            Slot::Unvisited | Slot::Waiting => Diagnostic::new("the graph has a cycle through this node"),
        };
        Val::Poison(self.world.fail(problem.at(&self.flat.origin(tensor.node))))
    }

    /// `val`, or what it holds if it is a reference variable.
    pub(super) fn read(&mut self, val: Val) -> Val {
        let Val::Reference(id) = val else { return val };
        self.world.read(&mut self.builder, id).map_or_else(Val::Poison, Val::Value)
    }

    fn finish(&mut self, id: Id) {
        let origin = self.flat.origin(id);
        self.builder.set_origin(origin.clone());
        let mut operands = Vec::new();
        let lowered = self.lower(id, &mut operands).and_then(|vals| self.as_optimised(id, &operands, vals));
        let mut vals = match lowered {
            Ok(vals) => vals,
            Err(failure) => {
                let mut causes: Vec<_> = operands.iter().filter_map(Val::poison).collect();
                let problem = match failure {
                    Failure::Problem(problem) => Some(problem.at(&origin)),
                    Failure::Poisoned(cause) => {
                        causes.push(cause);
                        causes.dedup();
                        None
                    }
                };
                let poison = self.world.poisons.add(problem, causes);
                if self.flat.checks_the_feed(id) {
                    self.lost_checks.push(poison);
                }
                self.spoil_resources(id, &operands, poison);
                *self.slot(id) = Slot::Failed(poison);
                self.trail.push(id);
                return self.observe(id, None);
            }
        };
        self.observe(id, Some(&vals));
        for (port, val) in vals.iter_mut().enumerate() {
            if let Val::Value(value) = val {
                // The file may know a rank that inference does not. The reshape checks it at run time.
                if self.builder.ty(*value).is_tensor()
                    && self.builder.ty(*value).shape.is_none()
                    && self.flat.node(id).role == Role::Op
                    && let Some(Some(sizes)) = recorded_shapes(self.flat.node(id).def).get(port).map(|shape| &shape.0)
                {
                    *value = self.builder.with_rank(*value, sizes.len()).unwrap_or(*value);
                }
                self.builder.label(*value, self.flat.label(Ref { node: id, port }));
            }
        }
        self.bind(id, vals);
    }

    fn as_optimised(&mut self, id: Id, operands: &[Val], mut vals: Vals) -> Result<Vals, Failure> {
        // TensorFlow 1's branches and loops are lowered whole, and give no operands here.
        if let Some(optimiser) = self.optimiser.as_mut().filter(|_| !operands.is_empty() || self.flat.op(id) == "Const")
        {
            optimiser.follow(self.flat, &mut self.builder, self.world, Lowered { id, operands, results: &mut vals })?;
        }
        Ok(vals)
    }

    fn observe(&mut self, id: Id, vals: Option<&[Val]>) {
        if let Some(observer) = &mut self.observer {
            observer(self.flat, &self.builder, id, vals);
        }
    }

    /// A write that failed leaves its variable or table unknown, even if nothing uses the node's results.
    fn spoil_resources(&mut self, id: Id, operands: &[Val], poison: PoisonId) {
        let op = self.flat.op(id);
        if lower::writes_state(op) || !lower::is_supported(op) || self.flat.runs_a_write(id) {
            // A known write takes its target first, and may read other variables.
            for operand in operands.iter().take(if lower::writes_state(op) { 1 } else { usize::MAX }) {
                if let Val::Resource(resource) | Val::Reference(resource) = operand {
                    self.world.written.insert(*resource, Val::Poison(poison));
                }
            }
        }
    }

    fn lower(&mut self, id: Id, operands: &mut Vec<Val>) -> Result<Vals, Failure> {
        if let Some(construct) = self.frames.construct(self.flat, id, &self.fed)? {
            return self.lower_construct(id, &construct);
        }
        operands.extend(self.flat.edges(id)?.inputs.iter().map(|&input| self.val(input)));
        let def = self.flat.node(id).def;
        match self.flat.node(id).role {
            Role::Op => {}
            Role::Result { .. } => return Ok(operands[0].clone().one()),
            Role::Call | Role::Done => return Ok(Vals::new()),
            Role::Argument => return Err(Diagnostic::new("a function's argument is used outside it").into()),
        }
        if let Some(result) = self.lower_control_flow(id, operands) {
            return result;
        }
        let lower = lower::find(&def.op)?;
        let ignored = lower::ignored_operands(&def.op);
        let mut needed = operands.iter().enumerate().filter(|(index, _)| !ignored.contains(index));
        if let Some(poison) = needed.find_map(|(_, operand)| operand.poison()) {
            return Err(Failure::Poisoned(poison));
        }
        Lowering::new(&mut self.builder, self.world, Attrs::new(def), &def.op, operands).run(lower)
    }
}
