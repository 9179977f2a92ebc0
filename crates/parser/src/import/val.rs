//! What a TensorFlow tensor stands for while a model is imported.

use std::rc::Rc;

use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};
use tfport_ir::{Diagnostic, Value, Values};

use super::dataset::Dataset;
use super::resources::ResourceId;
use crate::attrs::PartialShape;

pub(crate) type Vals = SmallVec<[Val; 1]>;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Val {
    /// A tensor, a list, or a table's contents.
    Value(Value),
    /// Something that the IR holds as several values.
    Bundle(Bundle, Values),
    /// The handle of a variable or a table.
    Resource(ResourceId),
    /// A reference variable, which is read when it is used as a tensor.
    Reference(ResourceId),
    /// The handle of a TensorArray. Its flow stands for the list.
    Array(Rc<ArrayInfo>),
    /// A `tf.data` pipeline, which has been run.
    Dataset(Rc<Dataset>),
    /// The result of a node that failed. It is reported only if an output needs it.
    Poison(PoisonId),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bundle {
    /// The real and the imaginary part.
    Complex,
    /// One variant that holds a ragged tensor: int64 splits, then values.
    Ragged,
    /// A vector or list of variants, each a row of this ragged tensor: int64 splits, then values.
    RaggedRows,
    /// A list of variants with none set yet: its length.
    Reserved,
    /// A list of ragged variants: a list per part of them. These are their numbers of rows, the row lengths at each
    /// level, and their values.
    RaggedList,
}

#[derive(Debug, PartialEq)]
pub(crate) struct ArrayInfo {
    pub element_shape: PartialShape,
    pub grows: bool,
}

impl Val {
    /// The IR values that must pass through a branch or a loop for this to.
    pub fn parts(&self) -> &[Value] {
        match self {
            Self::Value(value) => std::slice::from_ref(value),
            Self::Bundle(_, parts) => parts,
            Self::Resource(_) | Self::Reference(_) | Self::Array(_) | Self::Dataset(_) | Self::Poison(_) => &[],
        }
    }

    /// The same thing, made of the next of `parts`.
    pub fn with_parts(&self, parts: &mut impl Iterator<Item = Value>) -> Self {
        let taken: Values = parts.take(self.parts().len()).collect();
        match self {
            Self::Value(_) => Self::Value(taken[0]),
            Self::Bundle(kind, _) => Self::Bundle(*kind, taken),
            other => other.clone(),
        }
    }

    /// Whether the two differ in nothing but their parts.
    pub fn is_like(&self, other: &Self) -> bool {
        self.parts().len() == other.parts().len() && self.with_parts(&mut other.parts().iter().copied()) == *other
    }

    pub fn poison(&self) -> Option<PoisonId> {
        if let Self::Poison(poison) = self { Some(*poison) } else { None }
    }

    pub fn one(self) -> Vals {
        smallvec![self]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct PoisonId(usize);

/// Every failure so far, each with the earlier ones that reached it.
#[derive(Default)]
pub(crate) struct Poisons(Vec<(Option<Diagnostic>, Vec<PoisonId>)>);

impl Poisons {
    pub fn add(&mut self, problem: Option<Diagnostic>, causes: Vec<PoisonId>) -> PoisonId {
        if let (None, [only]) = (&problem, &causes[..]) {
            return *only;
        }
        self.0.push((problem, causes));
        PoisonId(self.0.len() - 1)
    }

    /// The problems behind `roots`, each once, earliest first.
    pub fn problems(&self, roots: impl IntoIterator<Item = PoisonId>) -> Vec<Diagnostic> {
        let (mut pending, mut reached) = (Vec::from_iter(roots), vec![false; self.0.len()]);
        while let Some(PoisonId(index)) = pending.pop() {
            if !std::mem::replace(&mut reached[index], true) {
                pending.extend(&self.0[index].1);
            }
        }
        let mut seen = FxHashSet::default();
        let problems =
            self.0.iter().zip(reached).filter_map(|((problem, _), reached)| problem.clone().filter(|_| reached));
        problems.filter(|problem| seen.insert(problem.to_string())).collect()
    }
}
