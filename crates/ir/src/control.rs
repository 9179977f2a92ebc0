//! Building branches and loops, and finding the types that hold on every path through them.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::smallvec;
use tfport_tensor::DType;

use crate::builder::Scope;
use crate::{Builder, Dim, Graph, Kind, MAX_DEPTH, Node, Op, Result, Type, Value, Values, bail, ensure};

/// Builds a loop's condition or body from the carried values.
type LoopPart<'a, T> = dyn FnMut(&mut Builder, &[Value]) -> Result<T> + 'a;

/// A closed body that is not yet part of a node.
pub struct Body {
    graph: Graph,
    /// Values of the enclosing graph, and the inputs that stand for them.
    captures: Vec<(Value, Value)>,
}

impl Body {
    pub fn output_types(&self) -> impl Iterator<Item = &Type> {
        self.graph.outputs.iter().map(|(_, value)| self.graph.ty(*value))
    }

    fn used_captures(&self) -> impl Iterator<Item = Value> {
        let live =
            self.graph.ancestors(self.graph.outputs.iter().map(|(_, value)| value.node).chain(self.graph.effects()));
        self.captures.iter().filter(move |(_, inner)| live[inner.node.index()]).map(|(outer, _)| *outer)
    }

    /// The graph whose inputs are its own, then exactly `shared`.
    fn seal(self, shared: &[Value], builder: &Builder) -> Graph {
        let Self { mut graph, captures } = self;
        let inner: FxHashMap<_, _> = captures.into_iter().collect();
        graph.inputs.truncate(graph.inputs.len() - inner.len());
        for &outer in shared {
            let op = Op::Input(graph.inputs.len());
            let value = inner.get(&outer).copied().unwrap_or_else(|| {
                let (types, origin) = (smallvec![builder.ty(outer).clone()], builder.node(outer).origin.clone());
                let node = Node { op: op.clone(), inputs: Values::new(), types, origin, labels: smallvec![None] };
                Value::new(graph.push(node), 0)
            });
            graph.nodes[value.node].op = op;
            graph.inputs.push((String::new(), value));
        }
        graph.seal()
    }
}

/// The types of a loop's carried values. They start as narrow as the initial values, and widen until they hold.
pub struct LoopTypes(Vec<Carried>);

struct Carried {
    ty: Type,
    /// The axes, or a list's length, that are known to change.
    varies: Vec<bool>,
}

impl LoopTypes {
    pub fn new(builder: &Builder, initial: &[Value]) -> Self {
        let carried = |ty: &Type| Carried { ty: Type { contents: None, ..ty.clone() }, varies: Vec::new() };
        Self(initial.iter().map(|&value| carried(builder.ty(value))).collect())
    }

    pub fn types(&self) -> Vec<Type> {
        self.0.iter().map(|carried| carried.ty.clone()).collect()
    }

    /// Admits what `body` gives. If that changed anything, the body must be built again.
    pub fn widen(&mut self, body: &Body) -> Result<bool> {
        ensure!(body.graph.outputs.len() == self.0.len(), "a loop's body must give as many values as it takes");
        let mut changed = false;
        for (carried, next) in self.0.iter_mut().zip(body.output_types()) {
            let varies = &mut carried.varies;
            let joined = join(&carried.ty, next, &mut |axis, dim| {
                varies.resize(varies.len().max(axis + 1), false);
                if std::mem::replace(&mut varies[axis], true) { dim.clone() } else { Dim::fresh() }
            })?;
            changed |= std::mem::replace(&mut carried.ty, joined) != carried.ty;
        }
        Ok(changed)
    }
}

/// A type that covers both. `differing` gives the size of an axis on which they disagree.
fn join(a: &Type, b: &Type, differing: &mut dyn FnMut(usize, &Dim) -> Dim) -> Result<Type> {
    let mut size = |axis, a: &Dim, b: &Dim| if a == b { a.clone() } else { differing(axis, a) };
    Ok(match (&a.kind, &b.kind) {
        (Kind::Tensor, Kind::Tensor) if a.dtype == b.dtype => {
            let both = a.shape.as_ref().zip(b.shape.as_ref()).filter(|(a, b)| a.len() == b.len());
            let shape = both.map(|(a, b)| a.iter().zip(b).enumerate().map(|(axis, (a, b))| size(axis, a, b)).collect());
            let contents = a.contents.clone().filter(|_| a == b);
            Type { contents, ..Type::maybe_ranked(a.dtype, shape) }
        }
        (Kind::List { len, elements }, Kind::List { len: other_len, elements: others }) if a.dtype == b.dtype => {
            Type::list(a.dtype, size(0, len, other_len), elements.join(others))
        }
        (Kind::Table(x), Kind::Table(y)) if x == y => a.clone(),
        _ => bail!("a value is {a} on one path and {b} on another"),
    })
}

impl Builder {
    /// Opens a body with inputs of these types. Nodes go there until [`Builder::close`].
    pub fn open(&mut self, inputs: &[Type]) -> Result<Vec<Value>> {
        ensure!(self.depth() < MAX_DEPTH, "branches and loops are nested more than {MAX_DEPTH} deep");
        self.scopes.push(Scope::default());
        Ok(inputs.iter().map(|ty| self.input("", ty.clone())).collect())
    }

    pub fn close(&mut self, outputs: &[Value]) -> Body {
        let outputs = outputs.iter().map(|&value| (String::new(), self.local(value))).collect();
        let Scope { mut graph, captures, .. } = self.scopes.pop().expect("a body is open");
        graph.outputs = outputs;
        Body { graph, captures }
    }

    fn body(&mut self, inputs: &[Type], build: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>) -> Result<Body> {
        let origin = self.origin().clone();
        let inputs = self.open(inputs)?;
        let outputs = build(self, &inputs);
        let body = self.close(outputs.as_deref().unwrap_or_default());
        self.set_origin(origin);
        outputs.map(|_| body)
    }

    /// The branch that `selector` picks among `count`, if that is known now.
    pub fn known_branch(&self, selector: Value, count: usize) -> Option<usize> {
        let [index] = self.ints(selector)?[..] else { return None };
        Some(usize::try_from(index).ok().filter(|&index| index < count).unwrap_or(count.saturating_sub(1)))
    }

    /// A `Case` of `count` branches, or just the one that a constant selector picks. `false` picks branch 0.
    pub fn case(
        &mut self,
        selector: Value,
        count: usize,
        branch: &mut dyn FnMut(&mut Self, usize) -> Result<Vec<Value>>,
    ) -> Result<Values> {
        if let Some(index) = self.known_branch(selector, count) {
            return Ok(branch(self, index)?.into());
        }
        let branches = (0..count).map(|index| self.body(&[], |builder, _| branch(builder, index))).try_collect()?;
        self.case_of(selector, branches)
    }

    /// A `Case` of bodies that were opened with no inputs.
    pub fn case_of(&mut self, selector: Value, branches: Vec<Body>) -> Result<Values> {
        let ty = self.ty(selector);
        let selects = ty.dtype == DType::I32 && !branches.is_empty() || ty.dtype == DType::Bool && branches.len() == 2;
        ensure!(selects && ty.rank() == Some(0), "{ty} cannot select among {} branches", branches.len());
        let mut types = branches[0].output_types().cloned().collect_vec();
        for branch in &branches[1..] {
            ensure!(branch.graph.outputs.len() == types.len(), "the branches give different numbers of values");
            for (ty, other) in types.iter_mut().zip(branch.output_types()) {
                *ty = join(ty, other, &mut |_, _| Dim::fresh())?;
            }
        }
        let shared = branches.iter().flat_map(Body::used_captures).unique().collect_vec();
        let op = Op::Case(branches.into_iter().map(|branch| branch.seal(&shared, self).into()).collect());
        self.emit_with(op, &[&[selector], &shared[..]].concat(), |_, _| Ok(types.into()))
    }

    /// A `While`. The closures get the carried values, and may be called more than once.
    pub fn while_loop(
        &mut self,
        initial: &[Value],
        condition: &mut LoopPart<'_, Value>,
        body: &mut LoopPart<'_, Vec<Value>>,
    ) -> Result<Values> {
        let mut types = LoopTypes::new(self, initial);
        let body = loop {
            let attempt = self.body(&types.types(), &mut *body)?;
            if !types.widen(&attempt)? {
                break attempt;
            }
        };
        let condition = self.body(&types.types(), |builder, carried| Ok(vec![condition(builder, carried)?]))?;
        self.while_of(initial, &types, condition, body)
    }

    /// A `While` of bodies that were opened with `types`, which no longer widen.
    pub fn while_of(&mut self, initial: &[Value], types: &LoopTypes, condition: Body, body: Body) -> Result<Values> {
        let tested = condition.output_types().map(|ty| (ty.dtype, ty.rank())).collect_vec();
        ensure!(tested == [(DType::Bool, Some(0))], "a loop's condition must be one scalar bool");
        let shared = condition.used_captures().chain(body.used_captures()).unique().collect_vec();
        let op = Op::While { condition: condition.seal(&shared, self).into(), body: body.seal(&shared, self).into() };
        self.emit_with(op, &[initial, &shared].concat(), |_, _| Ok(types.types().into()))
    }
}
