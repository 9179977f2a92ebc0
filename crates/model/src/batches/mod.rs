//! Puts batches end to end, or divides one, where it is proven that each example then gets the same answer.
//!
//! The proof is about well-formed features. So a batch is first seen to be well formed by itself: an index or a split
//! that points past its own end must not reach into a neighbour.

mod joint;
mod shares;
mod tuner;

use std::borrow::Cow;
use std::sync::Arc;

use itertools::{Itertools, izip};
use rustc_hash::FxHashSet;
use tfport_passes::Unused;
use tfport_passes::unbatch::{Joined, Part};
use tfport_runtime::{Plan, Session};
use tfport_tensor::Tensor;

pub use self::joint::Joint;
pub(crate) use self::shares::Sharing;
use crate::Model;

/// How one model's inputs and outputs are divided among its examples.
pub struct Batches {
    /// The inputs that it reads, by their positions among all.
    positions: Vec<usize>,
    parts: Vec<Part>,
    /// Per output, whether it has a row for each example. The others are the same for all.
    has_rows: Vec<bool>,
    /// The assertions that a batch could fail, though it would pass as part of a larger one, or in smaller ones.
    checks: Option<Arc<Plan>>,
}

/// A well-formed batch.
pub struct Layout {
    /// All the model's inputs.
    inputs: Vec<Tensor>,
    /// Those that it reads.
    tensors: Vec<Tensor>,
    examples: usize,
}

impl Layout {
    pub fn examples(&self) -> usize {
        self.examples
    }
}

impl Batches {
    /// `None` unless the examples are proven to be independent.
    pub(crate) fn of(model: &Model) -> Option<Self> {
        let pipeline = model.pipeline();
        let folder = &pipeline.folder;
        let needed = tfport_passes::settle_inputs(model.graph().ok()?, folder, Unused::Drop, &|_| false).ok()?;
        let lifted = tfport_passes::lift(&needed, folder).ok()?;
        let joined = Joined::of(&lifted, &model.interface().composites, folder)?;
        let checks = joined.checks.map(|graph| Plan::new(&graph, pipeline.options.limits).map(Arc::new));
        let read: FxHashSet<_> = lifted.inputs().iter().map(|(name, _)| name).collect();
        Some(Self {
            positions: model.ports().iter().positions(|port| read.contains(&port.name)).collect(),
            parts: joined.parts,
            has_rows: joined.has_rows,
            checks: checks.transpose().ok()?,
        })
    }

    /// What [`Batches::layout`] runs its checks on, if the model has any.
    pub fn checker(&self, model: &Model) -> Option<Session> {
        self.checks.clone().map(|plan| model.pipeline().session(plan))
    }

    /// All the model's inputs: those of `like`, with `tensors` for the ones that it reads.
    fn inputs(&self, like: &Layout, tensors: impl IntoIterator<Item = Tensor>) -> Vec<Tensor> {
        let mut inputs = like.inputs.clone();
        self.positions.iter().zip(tensors).for_each(|(&position, tensor)| inputs[position] = tensor);
        inputs
    }

    /// `None` if the batch must run as it is: it has one user for many items, no example, or a fault.
    pub fn layout(&self, inputs: Vec<Tensor>, checks: Option<&mut Session>) -> Option<Layout> {
        let tensors = self.positions.iter().map(|&position| inputs[position].clone()).collect_vec();
        let counts = izip!(&self.parts, &tensors).filter_map(|(part, tensor)| match part {
            Part::Examples | Part::Lengths => Some(Some(rows(tensor))),
            Part::Splits => Some(rows(tensor).checked_sub(1)),
            Part::Shape(_) => Some(integers(tensor).first().and_then(|&size| usize::try_from(size).ok())),
            Part::Shared | Part::Indices | Part::Values(_) => None,
        });
        let examples = counts.collect_vec().into_iter().all_equal_value().ok()?.filter(|&examples| examples > 0)?;
        let layout = Layout { inputs, tensors, examples };
        let is_sound = (0..self.parts.len()).all(|input| self.is_well_formed(&layout, input));
        (is_sound && checks.is_none_or(|checks| checks.run(&layout.tensors).is_ok())).then_some(layout)
    }

    fn is_well_formed(&self, layout: &Layout, input: usize) -> bool {
        let tensor = &layout.tensors[input];
        match self.parts[input] {
            Part::Shared | Part::Examples => true,
            Part::Splits => {
                let splits = integers(tensor);
                splits.first() == Some(&0) && splits.is_sorted()
            }
            Part::Lengths => integers(tensor).iter().all(|&length| length >= 0),
            Part::Values(owner) => entries(self.parts[owner], &layout.tensors[owner]) == rows(tensor) as i128,
            Part::Indices => {
                let examples = integers(tensor).iter().copied().step_by(columns(tensor).max(1)).collect_vec();
                let is_inside = |&example: &i64| (0..layout.examples as i64).contains(&example);
                columns(tensor) > 0 && examples.is_sorted() && examples.iter().all(is_inside)
            }
            Part::Shape(owner) => {
                let indices = &layout.tensors[owner];
                let sizes = integers(tensor);
                let is_inside = |(index, size): (&i64, &i64)| (0..*size).contains(index);
                sizes.len() == columns(indices) && integers(indices).iter().zip(sizes.iter().cycle()).all(is_inside)
            }
        }
    }

    /// Whether two batches agree in all that is not divided among their examples.
    pub fn fit_together(&self, first: &Layout, second: &Layout) -> bool {
        izip!(&self.parts, &first.tensors, &second.tensors).all(|(part, a, b)| match part {
            Part::Shared => a.shape() == b.shape() && (0..a.len()).all(|at| a.element_bytes(at) == b.element_bytes(at)),
            Part::Shape(_) => integers(a)[1..] == integers(b)[1..],
            Part::Examples | Part::Splits | Part::Lengths | Part::Indices | Part::Values(_) => {
                a.shape()[1..] == b.shape()[1..]
            }
        })
    }
}

fn rows(tensor: &Tensor) -> usize {
    tensor.shape().first().copied().unwrap_or(0)
}

fn columns(indices: &Tensor) -> usize {
    indices.shape().get(1).copied().unwrap_or(0)
}

fn integers(tensor: &Tensor) -> Cow<'_, [i64]> {
    let converted = |_| tensor.to_i64s().expect("splits, lengths, indices and shapes are integers").into();
    tensor.as_slice().map_or_else(converted, Cow::Borrowed)
}

/// How many entries a feature has, by its splits, lengths or indices.
fn entries(part: Part, tensor: &Tensor) -> i128 {
    match part {
        Part::Splits => integers(tensor).last().map_or(0, |&last| last.into()),
        Part::Lengths => integers(tensor).iter().copied().map(i128::from).sum(),
        Part::Shared | Part::Examples | Part::Indices | Part::Values(_) | Part::Shape(_) => rows(tensor) as i128,
    }
}
