//! The values that Vespa is given. Each is offered in every form, and its uses decide which are asked of the caller.

use std::sync::Arc;

use itertools::Itertools;
use tfport_ir::facts::ranges::Range;
use tfport_ir::matcher::Matcher;
use tfport_ir::op::Binary;
use tfport_ir::{Dim, Graph, Node, NodeId, Op, Result, Value};
use tfport_ordered_type::CellType;
use tfport_tensor::{DType, Tensor};

use super::value::Lookup;
use super::window::Window;
use super::{Lowering, Val};
use crate::constant::cell_type;
use crate::feature::Form;
use crate::plan::{Extent, Kind, Size, Term};
use crate::step::Step;

/// A value that Vespa is given, after these steps.
#[derive(Clone)]
pub(crate) struct Source {
    pub value: Value,
    pub steps: Vec<Step>,
}

/// A window of a source's keys, and the source whose labels lie in it.
pub(super) struct Windowed {
    window: Window,
    source: usize,
}

/// Whether a value that is stored in a field is a dense tensor which tfport computes, and so can tell from an unset one.
pub(crate) fn is_marked_when_stored(graph: &Graph, value: Value) -> bool {
    let is_fed = matches!(graph.node(value.node).op, Op::Input(_));
    !is_fed && graph.ty(value).dtype != DType::String && graph.ty(value).count().is_some_and(|count| count > 1)
}

/// The step that gives a node's result, if it makes keys of its first operand's elements.
fn step_at(graph: &Graph, node: &Node) -> Option<Step> {
    let from = graph.ty(node.inputs[0]).dtype;
    if node.op == Op::Binary(Binary::FloorMod) && from.is_integer() {
        graph.int_of(node.inputs[1]).filter(|&divisor| divisor > 0).map(Step::Modulo)
    } else if node.op == Op::Bucketize && from != DType::F64 {
        Some(Step::Buckets(graph.tensor_of(node.inputs[1])?.as_slice().ok()?.to_vec()))
    } else {
        (matches!(node.op, Op::Cast(DType::I32 | DType::I64)) && from.is_float()).then_some(Step::Truncate)
    }
}

/// The nodes that make keys of the elements of `value`, with the step of each.
fn steps_after(graph: &Graph, value: Value) -> Vec<(NodeId, Step)> {
    let mut found = Vec::new();
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        for id in graph.users(value.node).filter(|&id| graph.node(id).inputs[0] == value).sorted().dedup() {
            let node = graph.node(id);
            if node.op.only_reshapes() || node.op == Op::Cast(DType::I64) && graph.ty(value).dtype.is_integer() {
                pending.push(Value::new(id, 0));
            }
            found.extend(step_at(graph, node).map(|step| (id, step)));
        }
    }
    found
}

impl Lowering<'_> {
    pub(super) fn checked_source(&mut self, value: Value) -> Result<Val> {
        let source = self.source(value);
        let for_onnx = self.given.limits.iter().find(|(limited, _)| *limited == value).map(|(_, limit)| *limit);
        let limit = self.integers.limit(value).into_iter().chain(for_onnx).min_by_key(|limit| limit.high);
        self.limits.extend(limit.map(|limit| (value, limit)));
        let size = self.graph.ty(value).count().filter(|_| self.given.collections.contains(&value));
        if let (Val::Keys { labels, .. }, Some(size)) = (&source, size) {
            let bag = self.source_of(labels).map(|source| self.bag_of(source));
            let whole = self.spread(labels);
            bag.iter().chain(&whole).try_for_each(|list| self.require_size(list, size))?;
        }
        let (Val::Number(numbers) | Val::Keys { numbers: Some(numbers), .. }) = &source else { return Ok(source) };
        let dtype = self.graph.ty(value).dtype;
        let is_field = self.given.fields.contains(&value);
        let may_be_unset = is_field && dtype.is_integer() && numbers.is_scalar();
        if (limit.is_some() || may_be_unset) && !self.given.expressions.contains(&value) {
            self.require_feature_within(numbers, limit.unwrap_or(Range::of_type(dtype)))?;
        }
        if is_field && self.is_vector(value) {
            self.require_stored(numbers)?;
        }
        Ok(source)
    }

    /// Whether a field holds a vector that tfport computes.
    fn is_vector(&self, value: Value) -> bool {
        is_marked_when_stored(self.graph, value) || self.given.vectors.contains(&value)
    }

    /// Whether `encode` makes a value's features, and so can take steps.
    pub(super) fn is_encoded(&self, value: Value) -> bool {
        !self.given.expressions.contains(&value) && !self.given.collections.contains(&value)
    }

    pub(super) fn add_source(&mut self, value: Value, steps: Vec<Step>) -> usize {
        self.plan.document_sources.push(self.reads_document[value.node.index()]);
        self.sources.push(Source { value, steps });
        self.sources.len() - 1
    }

    fn source(&mut self, value: Value) -> Val {
        let ty = self.graph.ty(value);
        let is_named = self.graph.label(value).is_some() || matches!(self.graph.node(value.node).op, Op::Input(_));
        let Some(dims) = ty.shape.as_ref().filter(|dims| is_named && !dims.contains(&Dim::Known(0))) else {
            return Val::Nothing;
        };
        let index = self.add_source(value, Vec::new());
        if ty.count() != Some(1) {
            self.add_derived_sources(value, index);
        }
        let mut extents = dims.iter().map(|dim| dim.size().map_or(Extent::LABELS, Extent::fixed)).collect_vec();
        let open = dims.iter().positions(|dim| dim.size().is_none()).collect_vec();
        let plain = extents.clone();
        for &axis in &open {
            let own = self.open_axis(index, &plain, axis, open.len() == 1);
            let known = *self.extents.entry(dims[axis].clone()).or_insert(own);
            extents[axis] = if known.size == Size::Mapped && known.mask.is_none() { known } else { own };
        }
        match (self.numbers_of(index, &extents), self.labels_of(index, &extents)) {
            (numbers, Some(labels)) => Val::Keys { numbers, labels },
            (numbers, None) => numbers.map_or(Val::Nothing, Val::Number),
        }
    }

    /// Offers a list's elements as the keys that the model makes of them.
    fn add_derived_sources(&mut self, value: Value, index: usize) {
        let is_encoded = self.is_encoded(value);
        let mut roots = vec![(value, index)];
        for (id, step) in steps_after(self.graph, value).into_iter().filter(|_| is_encoded) {
            let source = self.add_source(value, vec![step]);
            self.stepped.insert(id, source);
            roots.push((Value::new(id, 0), source));
        }
        for (root, from) in roots {
            let dtype = self.graph.ty(root).dtype;
            let window = matches!(dtype, DType::I32 | DType::I64)
                .then(|| Window::of(self.graph, root, self.integers.range(root)));
            let Some(window) = window.flatten().filter(|window| is_encoded || window.steps.is_empty()) else {
                continue;
            };
            let steps = [&self.sources[from].steps[..], &window.steps].concat();
            let source = if window.steps.is_empty() { from } else { self.add_source(value, steps) };
            self.partial.extend(&window.partial);
            self.windows.insert(from, Windowed { window, source });
        }
    }

    fn numbers_of(&mut self, source: usize, extents: &[Extent]) -> Option<Term> {
        let Source { value, steps } = &self.sources[source];
        let dtype = self.graph.ty(*value).dtype;
        let is_narrow =
            self.given.bfloat16 && dtype == DType::F32 && self.given.fields.contains(value) && self.is_vector(*value);
        if dtype == DType::String || !steps.is_empty() {
            return None;
        }
        let cell = if is_narrow { CellType::BFloat16 } else { cell_type(dtype) };
        let stored = self.plan.leaf(Kind::Feature(source, Form::Numbers), extents, cell);
        Some(self.plan.with_cell(&stored, cell_type(dtype)))
    }

    fn has_keys(&self, source: usize) -> bool {
        let Source { value, steps } = &self.sources[source];
        let dtype = self.graph.ty(*value).dtype;
        dtype == DType::String || dtype.is_integer() || !steps.is_empty()
    }

    fn labels_of(&mut self, source: usize, extents: &[Extent]) -> Option<Term> {
        let extents = [extents, &[Extent::LABELS]].concat();
        self.has_keys(source).then(|| self.plan.leaf(Kind::Feature(source, Form::Labels), &extents, CellType::Float))
    }

    /// How often each key occurs in a source.
    pub(super) fn bag_of(&mut self, source: usize) -> Term {
        self.plan.leaf(Kind::Feature(source, Form::Bag), &[Extent::LABELS], CellType::Float)
    }

    /// An axis of any length of the latest value's sources, which start at `first`. Its positions and its length are
    /// read from whichever form is needed anyway, unless another axis may be empty.
    fn open_axis(&mut self, first: usize, extents: &[Extent], axis: usize, is_alone: bool) -> Extent {
        let positions =
            self.plan.leaf(Kind::Feature(first, Form::Positions(axis)), &[Extent::LABELS], CellType::Double);
        let sources = first..self.sources.len();
        let mut forms = sources.clone().filter_map(|source| self.labels_of(source, extents)).collect_vec();
        forms.extend(self.numbers_of(first, extents));
        let mut along = Vec::new();
        for form in forms.iter().filter(|_| is_alone) {
            let others = (0..form.rank()).filter(|&other| other != axis).collect_vec();
            along.push(self.plan.sum(form, &others).expect("a feature has all its dimensions").with_axes([axis]));
        }
        along.push(positions.clone());
        let ones = along.iter().map(|cells| {
            let ones = self.plan.map(cells, |_| 1.0.into());
            self.plan.with_cell(&ones, CellType::Float)
        });
        let ones = ones.collect_vec();
        let ones = self.plan.either(&ones);
        let extent = Extent { members: Some([ones.node, positions.node]), ..Extent::LABELS };

        let row_len: usize = extents.iter().filter_map(Extent::length).product();
        let mut counts = Vec::new();
        for source in sources.filter(|&source| is_alone && self.has_keys(source)).collect_vec() {
            let bag = self.bag_of(source);
            let total = self.plan.total(&bag);
            counts.push(self.plan.map(&total, |total| total / row_len as f64));
        }
        counts.push(self.plan.total(&ones));
        let count = self.plan.either(&counts);
        self.plan.know_count(ones.node, &count);
        extent
    }

    /// The source whose labels these are, as it gives them.
    pub(super) fn source_of(&self, labels: &Term) -> Option<usize> {
        let Kind::Feature(source, Form::Labels) = self.plan.node(labels.node).kind else { return None };
        Some(source)
    }

    /// The labels of another source of the same value, over the axes of `term`, which is a feature.
    fn relabelled(&mut self, term: &Term, source: usize) -> Option<Term> {
        let node = self.plan.node(term.node);
        let Kind::Feature(_, form @ (Form::Labels | Form::Numbers)) = node.kind else { return None };
        let positions = node.dims.len() - usize::from(form == Form::Labels);
        let extents = node.dims[..positions].iter().map(|&size| Extent { size, ..Extent::LABELS }).collect_vec();
        let labels = self.labels_of(source, &extents)?;
        let mut axes = term.axes.clone();
        axes.extend(labels.axes.last().filter(|_| form == Form::Numbers));
        Some(Term { node: labels.node, axes })
    }

    /// The current node's result as keys too, if `encode` can make those of its `operand`.
    pub(super) fn with_labels(&mut self, result: Val, operand: &Val) -> Val {
        let (Val::Keys { labels: given, .. } | Val::Number(given)) = operand else { return result };
        let source = self.stepped.get(&self.current).copied();
        match (source.and_then(|source| self.relabelled(given, source)), result) {
            (Some(labels), Val::Number(numbers)) => Val::Keys { numbers: Some(numbers), labels },
            (_, result) => result,
        }
    }

    /// A list of keys as the function that gives each key itself, if the current node needs only a window of them.
    pub(super) fn in_window(&mut self, keys: &Val, dtype: DType) -> Result<Option<Lookup>> {
        let Val::Keys { numbers, labels } = keys else { return Ok(None) };
        let found = self.source_of(labels).and_then(|source| self.windows.get(&source));
        let Some(Windowed { window, source }) = found.filter(|found| found.window.users.contains(&self.current)) else {
            return Ok(None);
        };
        let listed = Arc::new(Tensor::vector(window.keys.clone()));
        let values = Tensor::from_i64s(dtype, &[window.keys.len()], &window.keys)?;
        let default = Tensor::from_i64s(dtype, &[], &[window.other])?;
        let steps = window.steps.clone();
        let Some(keys) = self.relabelled(labels, *source) else { return Ok(None) };
        let numbers = numbers
            .as_ref()
            .map(|numbers| steps.iter().fold(numbers.clone(), |x, step| self.stepped_numbers(&x, step)));
        let rows = Arc::new((0..listed.len()).collect());
        let is_closed = steps.iter().any(|step| matches!(step, Step::Clamp(_)));
        Ok(Some(Lookup {
            numbers,
            is_partial: true,
            is_closed,
            ..Lookup::new(keys, listed, rows, values.into(), default)
        }))
    }

    fn stepped_numbers(&mut self, numbers: &Term, step: &Step) -> Term {
        self.plan.map(numbers, |x| match *step {
            Step::Clamp([low, high]) => x.with("<", low as f64).choose(low as f64, x.min(high as f64)),
            Step::FromEnd(count) => x.with("<", 0.0).choose(x.with(">", -count as f64).choose(x + count as f64, x), x),
            Step::Truncate | Step::Buckets(_) | Step::Modulo(_) | Step::Trim(_) => {
                unreachable!("a window has no such step")
            }
        })
    }
}
