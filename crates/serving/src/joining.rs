//! Puts requests end to end, where it is proven that each then gets the answer that it would get alone.
//!
//! The proof is about well-formed features. So a request is joined only after it has been seen to be well formed by
//! itself: an index or a split that points past its own end must not reach into its neighbour.

use std::sync::Arc;

use itertools::{Itertools, izip};
use tfport_ir::ensure;
use tfport_model::{Feed, Model, Outputs, Result};
use tfport_passes::Unused;
use tfport_passes::unbatch::{Batching, Part};
use tfport_runtime::{Plan, Session};
use tfport_tensor::Tensor;

/// How one model's requests are joined.
pub struct Joining {
    /// The inputs that it reads.
    names: Vec<String>,
    parts: Vec<Part>,
    /// Per output, whether it has a row for each example. The others are the same for all.
    has_rows: Vec<bool>,
    /// The assertions that a request could fail alone, and yet pass among others.
    checks: Option<Arc<Plan>>,
}

/// A well-formed request.
pub(crate) struct Layout {
    tensors: Vec<Tensor>,
    examples: usize,
}

impl Layout {
    pub fn examples(&self) -> usize {
        self.examples
    }
}

impl Joining {
    /// `None` unless joining is proven safe.
    pub fn of(model: &Model) -> Option<Self> {
        let pipeline = model.pipeline();
        let folder = &pipeline.folder;
        let needed = tfport_passes::settle_inputs(model.graph().ok()?, folder, Unused::Drop, &|_| false).ok()?;
        let lifted = tfport_passes::lift(&needed, folder).ok()?;
        let joined = Batching::of(&lifted, &model.interface().composites, folder).ok()?.joined(folder)?;
        let checks = joined.checks.map(|graph| Plan::new(&graph, pipeline.options.limits).map(Arc::new));
        Some(Self {
            names: lifted.inputs().iter().map(|(name, _)| name.clone()).collect(),
            parts: joined.parts,
            has_rows: joined.has_rows,
            checks: checks.transpose().ok()?,
        })
    }

    pub(crate) fn checker(&self, model: &Model) -> Option<Session> {
        self.checks.clone().map(|plan| model.pipeline().session(plan))
    }

    /// `None` if the request must run alone: it has one user for many items, no example, or a fault.
    pub(crate) fn layout(&self, model: &Model, feed: &Feed, checks: Option<&mut Session>) -> Option<Layout> {
        let typed = model.typed(feed).ok()?;
        let tensors: Vec<Tensor> =
            self.names.iter().map(|name| typed.get(name).ok().cloned()).collect::<Option<_>>()?;
        let counts = izip!(&self.parts, &tensors).filter_map(|(part, tensor)| match part {
            Part::Examples | Part::Lengths => Some(Some(rows(tensor))),
            Part::Splits => Some(rows(tensor).checked_sub(1)),
            Part::Shape(_) => Some(integers(tensor).first().and_then(|&size| usize::try_from(size).ok())),
            Part::Shared | Part::Indices | Part::Values(_) => None,
        });
        let examples = counts.collect_vec().into_iter().all_equal_value().ok()?.filter(|&examples| examples > 0)?;
        let layout = Layout { tensors, examples };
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
                let examples = integers(tensor).into_iter().step_by(columns(tensor).max(1)).collect_vec();
                let is_inside = |&example: &i64| (0..layout.examples as i64).contains(&example);
                columns(tensor) > 0 && examples.is_sorted() && examples.iter().all(is_inside)
            }
            Part::Shape(owner) => {
                let indices = &layout.tensors[owner];
                let sizes = integers(tensor);
                let is_inside = |(index, size): (i64, &i64)| (0..*size).contains(&index);
                sizes.len() == columns(indices)
                    && integers(indices).into_iter().zip(sizes.iter().cycle()).all(is_inside)
            }
        }
    }

    /// Whether two requests agree in all that is not divided among their examples.
    pub(crate) fn fit_together(&self, first: &Layout, second: &Layout) -> bool {
        izip!(&self.parts, &first.tensors, &second.tensors).all(|(part, a, b)| match part {
            Part::Shared => a.shape() == b.shape() && (0..a.len()).all(|at| a.element_bytes(at) == b.element_bytes(at)),
            Part::Shape(_) => integers(a)[1..] == integers(b)[1..],
            Part::Examples | Part::Splits | Part::Lengths | Part::Indices | Part::Values(_) => {
                a.shape()[1..] == b.shape()[1..]
            }
        })
    }
}

/// Requests that fit together.
pub(crate) struct Joinable<'a> {
    pub joining: &'a Joining,
    pub layouts: &'a [&'a Layout],
}

impl Joinable<'_> {
    pub fn feed(&self) -> Result<Feed> {
        let mut feed = Feed::new();
        for (input, name) in self.joining.names.iter().enumerate() {
            feed.insert(name, self.input(input)?);
        }
        Ok(feed)
    }

    fn examples(&self) -> usize {
        self.layouts.iter().map(|layout| layout.examples).sum()
    }

    fn input(&self, input: usize) -> Result<Tensor> {
        let pieces = self.layouts.iter().map(|layout| layout.tensors[input].clone()).collect_vec();
        let first = &pieces[0];
        let mut numbers = Vec::new();
        let shape = match self.joining.parts[input] {
            Part::Shared => return Ok(first.clone()),
            Part::Examples | Part::Lengths | Part::Values(_) => return Ok(Tensor::concat_rows(&pieces)?),
            Part::Splits => {
                numbers.push(0);
                for piece in &pieces {
                    let before = numbers[numbers.len() - 1];
                    numbers.extend(integers(piece)[1..].iter().map(|split| split.saturating_add(before)));
                }
                vec![numbers.len()]
            }
            Part::Indices => {
                let mut before = 0;
                for (piece, layout) in pieces.iter().zip(self.layouts) {
                    let mut indices = integers(piece);
                    indices.iter_mut().step_by(columns(first)).for_each(|example| *example += before);
                    numbers.extend(indices);
                    before += layout.examples as i64;
                }
                vec![numbers.len() / columns(first), columns(first)]
            }
            Part::Shape(_) => {
                numbers = integers(first);
                numbers[0] = self.examples() as i64;
                first.shape().to_vec()
            }
        };
        let joined = Tensor::from_i64s(first.dtype(), &shape, &numbers)?;
        ensure!(integers(&joined) == numbers, "the joined positions do not fit their type");
        Ok(joined)
    }

    /// Each request's share of the outputs of their joint run.
    pub fn divide(&self, outputs: &Outputs) -> Result<Vec<Outputs>> {
        for ((name, tensor), has_rows) in outputs.iter().zip(&self.joining.has_rows) {
            ensure!(!has_rows || rows(tensor) == self.examples(), "output `{name}` lacks a row for each example");
        }
        let mut before = 0;
        let share = |layout: &&Layout| {
            let first = before;
            before += layout.examples;
            let rows_of = |tensor: &Tensor| {
                let row = &tensor.shape()[1..];
                tensor.window(first * row.iter().product::<usize>(), &[&[layout.examples], row].concat())
            };
            let own = outputs.iter().zip(&self.joining.has_rows);
            own.map(|((name, all), &has_rows)| (name.to_owned(), if has_rows { rows_of(all) } else { all.clone() }))
                .collect()
        };
        Ok(self.layouts.iter().map(share).collect())
    }
}

fn rows(tensor: &Tensor) -> usize {
    tensor.shape().first().copied().unwrap_or(0)
}

fn columns(indices: &Tensor) -> usize {
    indices.shape().get(1).copied().unwrap_or(0)
}

fn integers(tensor: &Tensor) -> Vec<i64> {
    tensor.to_i64s().expect("splits, lengths, indices and shapes are integers")
}

/// How many entries a feature has, by its splits, lengths or indices.
fn entries(part: Part, tensor: &Tensor) -> i128 {
    match part {
        Part::Splits => integers(tensor).last().map_or(0, |&last| last.into()),
        Part::Lengths => integers(tensor).into_iter().map(i128::from).sum(),
        Part::Shared | Part::Examples | Part::Indices | Part::Values(_) | Part::Shape(_) => rows(tensor) as i128,
    }
}
