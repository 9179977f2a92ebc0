//! The choices that a feed is made from.
//!
//! Every ragged or sparse feature gets the same row lengths, which add up to the batch size. So all of them have as
//! many values as there are examples, and the parts of one feature agree without being matched up.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::{Composite, Dim, Graph, Port};
use tfport_model::{Model, Outputs, Result};
use tfport_passes::unbatch;
use tfport_tensor::{DType, Tensor};

use super::edges::{self, EdgeRow};
use super::messages;
use super::uses::{AllUses, Part, Uses};
use super::values::Sampler;

/// The sizes to try for axes other than the batch: short sequences, then single steps, then images.
const INNER_SIZES: [usize; 4] = [5, 1, 32, 224];
/// What to try for integers whose meaning is not known: varied ones, and then the ones that suit lengths and masks.
const PLAIN_INTEGERS: [Option<i64>; 3] = [None, Some(1), Some(0)];
/// How many open sizes are tried as 1, which may broadcast.
const MAX_BROADCASTS: usize = 6;
/// A sample with more elements than this is a mistake.
const MAX_ELEMENTS: usize = 1 << 30;

/// A model's inputs, and what it does with each.
pub(super) struct Inputs<'a> {
    pub graph: Option<&'a Graph>,
    pub ports: Vec<Port>,
    pub uses: Vec<Uses<'a>>,
    pub inner_uses: AllUses<'a>,
}

impl<'a> Inputs<'a> {
    pub fn of(model: &Model, graph: Option<&'a Graph>) -> Self {
        let ports = graph.map_or_else(|| model.ports().to_vec(), Graph::input_ports);
        let inner_uses = graph.map(AllUses::of).unwrap_or_default();
        let of_input = |index: usize| graph.map(|graph| inner_uses.get(graph.inputs()[index].1)).unwrap_or_default();
        let mut inputs = Self { graph, uses: (0..ports.len()).map(of_input).collect(), ports, inner_uses };
        inputs.mark_by_shape();
        // What is known of the features overrides that guess.
        let stated = &model.interface().composites;
        let found = graph.and_then(|graph| unbatch::input_parts(graph, stated, &model.pipeline().folder).ok());
        inputs.mark_found(&found.unwrap_or_default());
        stated.by_signature.iter().chain(&stated.by_user).for_each(|feature| inputs.mark_stated(feature));
        inputs
    }

    /// Takes an int64 matrix and a vector as long as its rows for a sparse tensor, though no use shows it.
    /// A conversion could not, but a sample is tried on the model.
    fn mark_by_shape(&mut self) {
        let int64_shape = |port: &Port| port.shape.clone().filter(|_| port.dtype == DType::I64).unwrap_or_default();
        let rank_as_indices = |port: &Port| match &int64_shape(port)[..] {
            [Dim::Symbolic(_), rank] => rank.size(),
            _ => None,
        };
        let rank_as_shape = |port: &Port| int64_shape(port).iter().exactly_one().ok()?.size().filter(|&rank| rank > 1);
        let of_indices: FxHashSet<_> = self.ports.iter().filter_map(rank_as_indices).collect();
        let of_shapes: FxHashSet<_> = self.ports.iter().filter_map(rank_as_shape).collect();
        for (port, uses) in self.ports.iter().zip(&mut self.uses) {
            let is_free = uses.bound.is_none() && uses.tables.is_empty();
            if is_free && rank_as_indices(port).is_some_and(|rank| of_shapes.contains(&rank)) {
                uses.part = Some(Part::Indices);
            } else if is_free && rank_as_shape(port).is_some_and(|rank| of_indices.contains(&rank)) {
                uses.part = Some(Part::Shape);
            }
        }
    }

    /// Marks the parts that a conversion would find, where the uses have shown none.
    fn mark_found(&mut self, found: &[unbatch::Part]) {
        use unbatch::Part::{Examples, Indices, Lengths, Shape, Shared, Splits, Values};
        for (uses, found) in self.uses.iter_mut().zip(found) {
            uses.part = uses.part.or(match found {
                Splits => Some(Part::Splits),
                Indices => Some(Part::Indices),
                Shape(_) => Some(Part::Shape),
                Shared | Examples | Lengths | Values(_) => None,
            });
        }
    }

    /// This needs no graph, which a model that is imported for each feed does not have.
    fn mark_stated(&mut self, feature: &Composite) {
        let mut mark = |name: &String, part: Part| {
            if let Some(index) = self.ports.iter().position(|port| port.name == *name) {
                self.uses[index].part = Some(part);
            }
        };
        match feature {
            Composite::Ragged { splits, .. } => mark(splits, Part::Splits),
            Composite::Sparse { indices, shape, .. } => {
                mark(indices, Part::Indices);
                mark(shape, Part::Shape);
            }
        }
    }

    /// The batch size, if the model fixes it.
    pub fn fixed_batch(&self) -> Option<usize> {
        let whole = self.ports.iter().zip(&self.uses).filter(|(_, uses)| uses.part.is_none());
        let firsts = whole.filter_map(|(port, _)| port.shape.as_ref()?.first());
        firsts.map(Dim::size).collect::<Option<Vec<_>>>()?.first().copied()
    }
}

#[derive(Clone, Default)]
pub(super) struct Recipe {
    pub batch: usize,
    /// The size of an open axis other than the first.
    pub inner: usize,
    /// The value of integers that nothing limits; `None` varies them.
    pub plain: Option<i64>,
    /// Whether ids vary though other integers do not.
    pub vary_ids: bool,
    /// Where row splits start. What only looks like them, such as times, need not start at 0.
    pub first_split: i64,
    /// The length of every list in an Example; `None` varies them.
    pub list_length: Option<usize>,
    /// How many values each step of a feature list has, by its key, if that is not 1.
    pub step_widths: FxHashMap<String, usize>,
    /// Open sizes that are neither `batch` nor `inner`.
    pub sizes: FxHashMap<Dim, usize>,
    /// The shapes of inputs of unknown rank, by position, if they are not `[batch]`.
    pub shapes: FxHashMap<usize, Vec<usize>>,
    /// The elements of inputs such as shapes and axes, by position. They are repeated as needed.
    pub integers: FxHashMap<usize, Vec<i64>>,
}

impl Recipe {
    /// What suits most models, the most telling first.
    pub fn guesses(batch: usize) -> Vec<Self> {
        // Where all integers vary, ids do too.
        let choices = itertools::iproduct!(INNER_SIZES, [true, false], PLAIN_INTEGERS);
        let choices = choices.filter(|&(_, vary_ids, plain)| vary_ids || plain.is_some());
        choices.map(|(inner, vary_ids, plain)| Self { batch, inner, plain, vary_ids, ..Self::default() }).collect()
    }

    /// Recipes for the edge cases that concern a whole feed, each with its description.
    pub fn variations(&self, inputs: &Inputs<'_>) -> Vec<(&'static str, Self)> {
        let mut variations = vec![
            ("a single example", Self { batch: 1, ..self.clone() }),
            ("sequences of length 0", Self { inner: 0, ..self.clone() }),
            ("splits that do not start at 0", Self { first_split: 3, ..self.clone() }),
        ];
        let dims = inputs.ports.iter().flat_map(|port| port.shape.iter().flatten());
        for open in dims.filter(|dim| dim.size().is_none()).unique().take(MAX_BROADCASTS) {
            let mut recipe = self.clone();
            recipe.sizes.insert(open.clone(), 1);
            variations.push(("axes of size 1", recipe));
        }
        variations
    }

    pub fn shapes(&self, inputs: &Inputs<'_>) -> Vec<Vec<usize>> {
        let mut firsts: FxHashMap<&Dim, usize> = FxHashMap::default();
        for (port, uses) in inputs.ports.iter().zip(&inputs.uses) {
            if let Some(first) = port.shape.as_ref().and_then(|dims| dims.first()) {
                firsts.entry(first).or_insert(self.batch + usize::from(uses.part == Some(Part::Splits)));
            }
        }
        let size = |dim: &Dim| dim.size().or(self.sizes.get(dim).or(firsts.get(dim)).copied()).unwrap_or(self.inner);
        let shape = |(index, port): (usize, &Port)| match &port.shape {
            Some(dims) => dims.iter().map(size).collect(),
            None => self.shapes.get(&index).cloned().unwrap_or(vec![self.batch]),
        };
        inputs.ports.iter().enumerate().map(shape).collect()
    }

    /// The feed, whose other rows are the same whichever `edges` it has.
    pub fn feed(&self, inputs: &Inputs<'_>, edges: &[EdgeRow]) -> Result<Outputs> {
        let mut sampler = Sampler::new(self);
        let shapes = self.shapes(inputs);
        // Beside a batch, a scalar is a setting for all of its rows.
        let has_rows = shapes.iter().any(|shape| !shape.is_empty());
        let mut tensors = Vec::new();
        for (index, (port, uses, shape)) in itertools::izip!(&inputs.ports, &inputs.uses, &shapes).enumerate() {
            let count = tfport_tensor::element_count(shape)?;
            tfport_ir::ensure!(count <= MAX_ELEMENTS, "`{}` would be {shape:?}", port.name);
            let tensor = if let Some(integers) = self.integers.get(&index) {
                Tensor::from_i64s(port.dtype, shape, &integers.iter().copied().cycle().take(count).collect_vec())?
            } else if uses.parsers.is_empty() {
                let edges = if has_rows && shape.is_empty() { &[] } else { edges };
                edges::put(sampler.tensor(port.dtype, shape, uses)?, uses, index, edges)?
            } else {
                messages::serialised(inputs, &uses.parsers, shape, &mut sampler, edges)?
            };
            tensors.push((port.name.clone(), tensor));
        }
        Ok(tensors.into_iter().collect())
    }
}
