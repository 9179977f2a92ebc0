//! The rewrites by which TensorFlow's graph optimiser, which is on by default, changes a model's answers.
//!
//! Most move a float by its last digit, but that is enough to put `age / 100` into another bucket. They apply to
//! TensorFlow's nodes and not to primitives, so each node is remembered as a [`Term`] once it is lowered, and a rule
//! may then give it another value. What the rule no longer needs is dropped with the other unused primitives.
//!
//! The order in which a sum of several tensors is taken is not followed: it differs between TensorFlow Serving and
//! the same model in Python.

mod arithmetic;
mod constants;
mod readers;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tfport_ir::{Builder, Diagnostic, Result, Value};
use tfport_proto::tensorflow::{MetaGraphDef, NodeDef};

use self::readers::Readers;
use super::resources::World;
use super::val::Val;
use crate::attrs::Attrs;
use crate::flat::{Flat, Id, Ref, Role};
use crate::lower::{self, Failure, Lowering};

/// Marks a `Const` of a cut-off graph that was a variable in the original, which the optimiser does not look into.
pub(crate) const WAS_VARIABLE: &str = "_was_variable";

/// The optimiser removes these before it rewrites anything.
const PASSED_THROUGH: [&str; 3] = ["Identity", "StopGradient", "PreventGradient"];

/// Ops that sum in an order of their own, so that no two programs agree on their last digits.
const PRODUCTS: [&str; 8] =
    ["MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum", "Conv2D", "Conv3D", "DepthwiseConv2dNative"];

/// A position in [`Optimiser::terms`].
#[derive(Clone, Copy, PartialEq, Eq)]
struct TermId(usize);

/// A tensor as the optimiser sees it.
#[derive(Clone)]
struct Term<'m> {
    value: Value,
    /// Empty for a tensor that no rule can look into, such as an input.
    op: &'m str,
    /// Has the attributes that go with `op`.
    def: &'m NodeDef,
    operands: SmallVec<[TermId; 2]>,
    /// Whether it follows from the graph's constants alone. A variable does not, though its value is known here.
    is_literal: bool,
    /// Whether more than one node reads it, which keeps most rules away from it.
    is_shared: bool,
    /// Whether it comes after one of the [`PRODUCTS`]. A rewrite that only rounds differently is then not worth
    /// hiding a layer from the patterns that engines fuse.
    is_approximate: bool,
    /// The first result of the same node, if this is a later one.
    first_result: Option<TermId>,
}

/// What is known of the nodes that have been lowered.
pub(crate) struct Optimiser<'m> {
    terms: Vec<Term<'m>>,
    by_tensor: FxHashMap<Ref, TermId>,
    readers: Readers,
    /// The nodes that the caller asks for by name, which must keep their values.
    fetched: Vec<Id>,
    /// Whether the model's TensorFlow is older than 2.22, which gave up some of the rewrites.
    is_before_2_22: bool,
}

/// A node that was just lowered.
pub(crate) struct Lowered<'a> {
    pub id: Id,
    pub operands: &'a [Val],
    pub results: &'a mut [Val],
}

impl<'m> Optimiser<'m> {
    /// The optimiser of the TensorFlow that saved the model, or of the newest if the file does not say.
    pub fn new(meta: &MetaGraphDef, outputs: &[Ref]) -> Self {
        let version = meta.meta_info_def.as_ref().map_or("", |info| &info.tensorflow_version);
        let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
        Self {
            terms: Vec::new(),
            by_tensor: FxHashMap::default(),
            readers: Readers::default(),
            fetched: outputs.iter().map(|output| output.node).collect(),
            is_before_2_22: !numbers.is_empty() && numbers[..] < [2, 22][..],
        }
    }

    /// Looks ahead at the nodes that `tensors` and `controls` need, before any of them is lowered.
    pub fn survey(&mut self, flat: &mut Flat<'m>, tensors: &[Ref], controls: &[Id], fed: &FxHashMap<Ref, Val>) {
        self.readers.count(flat, tensors, controls, fed);
    }

    /// Drops what is known of a node that is about to get another value, as those of a loop's body do.
    pub fn forget(&mut self, id: Id, results: usize) {
        for port in 0..results {
            self.by_tensor.remove(&Ref { node: id, port });
        }
    }

    /// Remembers the node, and replaces its result if TensorFlow would.
    pub fn follow(
        &mut self,
        flat: &mut Flat<'m>,
        builder: &mut Builder,
        world: &mut World,
        node: Lowered<'_>,
    ) -> Result<()> {
        let Lowered { id, operands, results } = node;
        let op = flat.op(id);
        let def = flat.node(id).def;
        let edges = flat.edges(id)?;
        let terms: Option<Vec<_>> =
            edges.inputs.iter().zip(operands).map(|(tensor, val)| self.operand(*tensor, val, def)).collect();
        let Some(operands) = terms.filter(|_| flat.node(id).role != Role::Call) else { return Ok(()) };
        if let (true, [operand]) = (PASSED_THROUGH.contains(&op), &operands[..]) {
            self.by_tensor.insert(Ref { node: id, port: 0 }, *operand);
            return Ok(());
        }
        let is_fetched = self.fetched.contains(&id);
        let mut rewriter = Rewriter { optimiser: self, builder, world, is_fetched };
        for (port, result) in results.iter_mut().enumerate() {
            let Val::Value(value) = result else { continue };
            let tensor = Ref { node: id, port };
            let original = rewriter.remember(def, op, &operands, *value);
            let rewritten = if port == 0 { rewriter.rewrite(original)? } else { original };
            // A rule may answer with an operand, whose own readers must not be confused with this node's.
            let is_shared = rewriter.optimiser.readers.are_several(tensor);
            let first_result =
                rewriter.optimiser.by_tensor.get(&Ref { node: id, port: 0 }).copied().filter(|_| port > 0);
            let term = Term { is_shared, first_result, ..rewriter.term(rewritten).clone() };
            *value = term.value;
            let term = rewriter.optimiser.add(term);
            rewriter.optimiser.by_tensor.insert(tensor, term);
        }
        Ok(())
    }

    /// `None` for a handle or a variant, which no rule reads.
    fn operand(&mut self, tensor: Ref, val: &Val, def: &'m NodeDef) -> Option<TermId> {
        let &Val::Value(value) = val else { return None };
        let known = self.by_tensor.get(&tensor).copied().filter(|term| self.terms[term.0].value == value);
        let opaque = Term {
            value,
            op: "",
            def,
            operands: SmallVec::new(),
            is_literal: false,
            is_shared: true,
            is_approximate: false,
            first_result: None,
        };
        Some(known.unwrap_or_else(|| self.add(opaque)))
    }

    fn add(&mut self, term: Term<'m>) -> TermId {
        self.terms.push(term);
        TermId(self.terms.len() - 1)
    }
}

/// Applies the rules to one node.
struct Rewriter<'a, 'm> {
    optimiser: &'a mut Optimiser<'m>,
    builder: &'a mut Builder,
    world: &'a mut World,
    is_fetched: bool,
}

impl<'m> Rewriter<'_, 'm> {
    /// TensorFlow settles the constants first, and simplifies arithmetic after that.
    fn rewrite(&mut self, term: TermId) -> Result<TermId> {
        if self.term(term).is_literal {
            return Ok(term);
        }
        let term = self.settle_constants(term)?;
        self.simplify_arithmetic(term)
    }

    fn term(&self, id: TermId) -> &Term<'m> {
        &self.optimiser.terms[id.0]
    }

    /// The operands of `id`, if its op is one of `ops` and it has `N`.
    fn operands_of<const N: usize>(&self, id: TermId, ops: &[&str]) -> Option<[TermId; N]> {
        let term = self.term(id);
        term.operands[..].try_into().ok().filter(|_| ops.contains(&term.op))
    }

    fn remember(&mut self, def: &'m NodeDef, op: &'m str, operands: &[TermId], value: Value) -> TermId {
        let terms = || operands.iter().map(|&operand| self.term(operand));
        let is_foldable = lower::reads_only_shape(op) || terms().all(|term| term.is_literal);
        let is_literal =
            is_foldable && self.builder.as_constant(value).is_some() && !def.attr.contains_key(WAS_VARIABLE);
        let is_approximate = !is_literal && (PRODUCTS.contains(&op) || terms().any(|term| term.is_approximate));
        let operands = operands.into();
        self.optimiser.add(Term {
            value,
            op,
            def,
            operands,
            is_literal,
            is_shared: false,
            is_approximate,
            first_result: None,
        })
    }

    /// A new node of type `op`, with the attributes of the node `like`.
    fn node(&mut self, op: &'m str, like: TermId, operands: &[TermId]) -> Result<TermId> {
        let def = self.term(like).def;
        let vals: Vec<_> = operands.iter().map(|&operand| Val::Value(self.term(operand).value)).collect();
        let lowering = Lowering::new(self.builder, self.world, Attrs::new(def), op, &vals);
        match lowering.run(lower::find(op)?).as_deref() {
            Ok([Val::Value(value)]) => Ok(self.remember(def, op, operands, *value)),
            Err(Failure::Problem(problem)) => Err(problem.clone()),
            Ok(_) | Err(Failure::Poisoned(_)) => Err(Diagnostic::new(format_args!("{op} does not give one tensor"))),
        }
    }

    fn is_float(&self, id: TermId) -> bool {
        self.builder.dtype(self.term(id).value).is_float()
    }

    /// The number that every element of `id` is, if it is a literal that leaves the shape of `other` as it is.
    fn number_beside(&self, id: TermId, other: TermId) -> Option<f64> {
        let term = self.term(id);
        let tensor = self.builder.as_tensor(term.value).filter(|_| term.is_literal)?;
        let dims = self.builder.ty(self.term(other).value).shape.as_deref().unwrap_or_default();
        let mut sizes = tensor.shape().iter().rev().zip(dims.iter().rev());
        let fits = tensor.rank() <= dims.len() && sizes.all(|(&size, dim)| size == 1 || dim.size() == Some(size));
        let numbers = tensor.to_f64s().ok().filter(|_| fits)?;
        numbers.first().copied().filter(|first| numbers.iter().all(|number| number == first))
    }
}
