//! A random search for the sizes and the small integers, such as shapes and axes, that must fit each other.

use fastrand::Rng;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::op::{FeatureKind, Padding};
use tfport_ir::{Graph, Node, Op};
use tfport_model::{Error, Model};

use super::recipe::{Inputs, Recipe};
use super::trial::Trial;

/// The search ends after this much work, counted in elements that are fed and in [`NODE_COST`] per node that is run.
const BUDGET: usize = 100_000_000;
const NODE_COST: usize = 50;
/// An import for each feed is as dear as running this many nodes.
const IMPORT_COST: usize = 2000;
/// After this many steps the search starts again, since an early choice may rule out every later one.
const STEPS_PER_START: u64 = 1500;
/// An integer input with more elements is data.
const SMALL: usize = 64;
const MAX_STEP_ELEMENTS: usize = 1 << 24;

/// Changes `start` a little at a time, and keeps each change with which a run fails no earlier than before.
/// It is a loop like any other, so the limit on iterations holds for it too.
pub(super) fn search(model: &Model, inputs: &Inputs<'_>, start: &Recipe) -> Option<Recipe> {
    let trial = Trial::tight(model)?;
    let nodes = model.graph().into_iter().flat_map(Graph::nodes);
    let positions: FxHashMap<_, _> = nodes.map(|(id, node)| (&node.origin, id.index())).collect();
    let progress = |failure: &Error| failure.node().and_then(|node| positions.get(node)).copied();
    let mut mutator = Mutator::new(inputs);
    let mut current = start.clone();
    let mut reached = None;
    let mut work = 0;
    for step in 0..model.pipeline().options.limits.iterations {
        if step % STEPS_PER_START == 0 {
            current = start.clone();
            reached = None;
        }
        let mut recipe = current.clone();
        (0..mutator.random.usize(1..4)).for_each(|_| _ = mutator.change(&mut recipe));
        let counts = recipe.shapes(inputs).into_iter().map(|shape| shape.into_iter().fold(1, usize::saturating_mul));
        let elements = counts.fold(0, usize::saturating_add);
        work += elements.min(MAX_STEP_ELEMENTS) + NODE_COST * (10 + inputs.graph.map_or(IMPORT_COST, Graph::len));
        if work > BUDGET {
            break;
        }
        if elements > MAX_STEP_ELEMENTS {
            continue;
        }
        match recipe.feed(inputs, &[]).and_then(|feed| trial.run(&feed)) {
            Ok(_) => return Some(recipe),
            Err(failure) if progress(&failure) >= reached => {
                reached = progress(&failure);
                current = recipe;
                mutator.hints = numbers_in(failure.message());
            }
            Err(_) => {}
        }
    }
    None
}

/// A message about sizes that do not fit tends to name the one that would.
fn numbers_in(message: &str) -> Vec<usize> {
    let numbers = message.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    numbers.filter(|&number| (1..1 << 16).contains(&number)).collect()
}

struct Mutator<'a> {
    inputs: &'a Inputs<'a>,
    random: Rng,
    /// The numbers in the last failure.
    hints: Vec<usize>,
    /// The sums of the graph's small constants, such as the sizes of a split.
    totals: Vec<usize>,
    /// What the graph's transposed convolutions can give.
    results: Vec<Vec<usize>>,
    feature_lists: Vec<String>,
}

impl<'a> Mutator<'a> {
    fn new(inputs: &'a Inputs<'a>) -> Self {
        let nodes = || inputs.graph.into_iter().flat_map(Graph::nodes).map(|(_, node)| node);
        let total = |node: &Node| {
            let Op::Const(constant) = &node.op else { return None };
            let values = (constant.dtype().is_integer() && constant.len() <= SMALL).then(|| constant.load().ok())??;
            usize::try_from(values.to_i64s().ok()?.into_iter().fold(0, i64::saturating_add)).ok()
        };
        let features =
            nodes().flat_map(|node| if let Op::ParseExample(features) = &node.op { &features[..] } else { &[] });
        let lists = features.filter(|feature| matches!(feature.kind, FeatureKind::Steps));
        Self {
            inputs,
            random: Rng::with_seed(7),
            hints: Vec::new(),
            totals: nodes().filter_map(total).filter(|total| (1..1 << 16).contains(total)).unique().collect(),
            results: nodes().filter_map(|node| transposed_shape(inputs.graph?, node)).collect(),
            feature_lists: lists.map(|feature| String::from_utf8_lossy(&feature.key).into_owned()).collect(),
        }
    }

    /// Changes one choice about one input. Gives `None` if it found nothing to change.
    fn change(&mut self, recipe: &mut Recipe) -> Option<()> {
        let shapes = recipe.shapes(self.inputs);
        let index = self.random.choice(0..shapes.len())?;
        let port = &self.inputs.ports[index];
        let count = shapes[index].iter().copied().fold(1, usize::saturating_mul);
        let size = self.size(&shapes);
        if !self.inputs.uses[index].parsers.is_empty() {
            match self.random.choice(&self.feature_lists).filter(|_| self.random.u8(..4) > 0) {
                Some(key) => _ = recipe.step_widths.insert(key.clone(), size.min(1024)),
                None => recipe.list_length = Some(size.min(SMALL)),
            }
        } else if port.dtype.is_integer() && (1..=SMALL).contains(&count) && self.random.u8(..4) > 0 {
            let integers = self.integers(count, recipe.integers.get(&index), &shapes)?;
            recipe.integers.insert(index, integers);
        } else if let Some(dims) = &port.shape {
            let open = dims.iter().filter(|dim| dim.size().is_none()).collect_vec();
            recipe.sizes.insert(self.random.choice(open)?.clone(), size);
        } else {
            let rank = self.random.usize(..5);
            let shape = (0..rank).map(|axis| if axis == 0 { recipe.batch } else { self.size(&shapes) });
            recipe.shapes.insert(index, shape.collect());
        }
        Some(())
    }

    fn size(&mut self, shapes: &[Vec<usize>]) -> usize {
        let small = self.random.usize(1..6);
        let fed = self.random.choice(shapes).and_then(|shape| self.random.choice(shape)).copied();
        let size = match self.random.u8(..7) {
            0 | 1 => self.random.choice(&self.hints).copied(),
            2 => self.random.choice(&self.totals).copied(),
            3 => fed,
            4 => fed.and_then(|size| size.checked_mul(small)),
            5 => fed.and_then(|size| size.checked_sub(1)),
            _ => None,
        };
        size.filter(|&size| size > 0).unwrap_or(small)
    }

    fn integers(&mut self, count: usize, before: Option<&Vec<i64>>, shapes: &[Vec<usize>]) -> Option<Vec<i64>> {
        let number = if self.random.bool() { self.random.i64(-1..3) } else { self.size(shapes) as i64 };
        let shape = self.random.choice(shapes.iter().chain(&self.results).collect_vec())?;
        let sizes = shape.iter().map(|&size| size as i64);
        let then_ones = |first: Vec<i64>| first.into_iter().pad_using(count, |_| 1).collect();
        let last = count as i64 - 1;
        Some(match self.random.u8(..9) {
            0 => vec![number],
            // Axes, diagonals or a permutation.
            1 => (0..=last).map(|at| at + number.min(1)).collect(),
            // Row splits.
            2 => (0..=last).map(|at| at * number / last.max(1)).collect(),
            3 | 4 => then_ones(sizes.collect()),
            5 => then_ones(vec![sizes.fold(1, i64::saturating_mul)]),
            6 => then_ones(vec![number]),
            _ => {
                let mut integers = before?.iter().copied().cycle().take(count).collect_vec();
                integers[self.random.usize(..count)] = number;
                integers
            }
        })
    }
}

/// A shape whose convolution has the shape of the node's first operand.
fn transposed_shape(graph: &Graph, node: &Node) -> Option<Vec<usize>> {
    let Op::ConvTranspose { window } = &node.op else { return None };
    let given = graph.ty(node.inputs[0]).sizes()?;
    let filter = graph.ty(node.inputs[1]).sizes()?;
    let size = |axis: usize| match &window.padding {
        Padding::Same => given[axis + 1].checked_mul(window.strides[axis]),
        Padding::Explicit(cells) => {
            let last_start = given[axis + 1].checked_sub(1)?.checked_mul(window.strides[axis])?;
            let reach = filter[axis].checked_sub(1)?.checked_mul(window.dilations[axis])?;
            last_start.checked_add(reach)?.checked_add(1)?.checked_sub(cells[axis][0])?.checked_sub(cells[axis][1])
        }
    };
    let space = window.strides.len();
    [Some(given[0])].into_iter().chain((0..space).map(size)).chain([Some(filter[space])]).collect()
}
