//! How a model's inputs are divided among examples. Ragged and sparse features arrive as unrelated tensors.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::facts::{Axes, Entries};
use tfport_ir::matcher::Matcher;
use tfport_ir::op::Binary;
use tfport_ir::{
    Builder, Composite, Composites, Diagnostic, Dim, Fold, Graph, NodeId, Op, Result, Rule, Type, Value, ensure,
};
use tfport_tensor::DType;

use super::sizes::{Division, Lengths, Sizes};
use super::{Relation, widths};
use crate::pattern::gathers_rows;

/// No name from a model or a command line has a space in it.
pub(super) const BATCH: &str = "the batch";

/// What an input's first axis stands for. Numbers are those of other inputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// Every example sees all of the input.
    Shared,
    /// One row per example.
    Examples,
    /// Row splits, with one row per example.
    Splits,
    /// The length of each example's row.
    Lengths,
    /// Sparse indices, whose first column is the example.
    Indices,
    /// One row per entry of these splits, lengths or indices.
    Values(usize),
    /// The dense shape of these indices.
    Shape(usize),
}

pub(super) fn find_parts(graph: &Graph, stated: &Composites) -> Result<Vec<Part>> {
    let types: Vec<_> = graph.inputs().iter().map(|(_, value)| graph.ty(*value)).collect();
    let mut parts = Vec::new();
    for ((name, _), ty) in graph.inputs().iter().zip(&types) {
        let dims = ty.dims().map_err(|error| error.context(format_args!("input `{name}`")))?;
        parts.push(if dims.first().is_some_and(|rows| rows.known().is_none()) { Part::Examples } else { Part::Shared });
    }
    let mut finder = Finder { graph, types, parts };
    stated.by_user.iter().try_for_each(|feature| finder.state(feature))?;
    // Of a signature's feature, whatever still fits counts.
    stated.by_signature.iter().for_each(|feature| _ = finder.state(feature));
    finder.find_by_name();
    finder.find_by_use();
    Ok(finder.parts)
}

/// What shows only in a graph that was simplified with the help of the parts that are known.
pub(super) fn find_more_parts(graph: &Graph, parts: Vec<Part>) -> Vec<Part> {
    let mut finder = Finder { graph, types: graph.inputs().iter().map(|(_, value)| graph.ty(*value)).collect(), parts };
    finder.find_by_use();
    finder.find_by_size();
    finder.parts
}

struct Finder<'a> {
    graph: &'a Graph,
    types: Vec<&'a Type>,
    parts: Vec<Part>,
}

impl Finder<'_> {
    fn named(&self, name: &str) -> Option<usize> {
        let bare = |name: &str| name.strip_suffix(":0").unwrap_or(name).to_owned();
        self.graph.inputs().iter().position(|(known, _)| bare(known) == bare(name))
    }

    fn state(&mut self, feature: &Composite) -> Result<()> {
        let find = |name: &String| {
            self.named(name).ok_or_else(|| Diagnostic::new(format_args!("the model has no input `{name}`")))
        };
        match feature {
            Composite::Ragged { values, splits } => {
                let is_ragged = self.ragged(find(splits)?, find(values)?);
                ensure!(is_ragged, "`{values}` and `{splits}` are not the values and row splits of a ragged feature");
            }
            Composite::Sparse { indices, values, shape } => {
                let is_sparse = self.sparse(find(indices)?, Some(find(values)?), Some(find(shape)?));
                ensure!(is_sparse, "`{indices}`, `{values}` and `{shape}` are not the parts of a sparse feature");
            }
        }
        Ok(())
    }

    /// Gives `input` a part, if it has only its default one and is `rank` integers.
    fn claim(&mut self, input: usize, rank: usize, part: Part) -> bool {
        let (ty, old) = (self.types[input], self.parts[input]);
        let is_free = old == if matches!(part, Part::Shape(_)) { Part::Shared } else { Part::Examples };
        if is_free && matches!(ty.dtype, DType::I32 | DType::I64) && ty.rank() == Some(rank) {
            self.parts[input] = part;
        }
        self.parts[input] == part
    }

    fn values(&mut self, values: usize, of: usize) -> bool {
        if self.parts[values] == Part::Examples {
            self.parts[values] = Part::Values(of);
        }
        matches!(self.parts[values], Part::Values(_))
    }

    fn ragged(&mut self, splits: usize, values: usize) -> bool {
        self.claim(splits, 1, Part::Splits) && self.values(values, splits)
    }

    fn sparse(&mut self, indices: usize, values: Option<usize>, shape: Option<usize>) -> bool {
        self.claim(indices, 2, Part::Indices)
            && values.is_none_or(|values| self.values(values, indices))
            && shape.is_none_or(|shape| self.claim(shape, 1, Part::Shape(indices)))
    }

    fn can_be_shape(&self, shape: usize, indices: usize) -> bool {
        let dims = |input: usize| self.types[input].shape.as_deref().unwrap_or_default();
        matches!((dims(shape), dims(indices)), ([rank], [_, columns]) if rank == columns || columns.known().is_none())
    }

    /// An input that is combined with a feature's entries, one by one, has a row for each too.
    fn find_by_size(&mut self) {
        let first_size = |value: &Value| self.graph.ty(*value).shape.as_ref()?.first();
        for (_, node) in self.graph.nodes().filter(|(_, node)| pairs_rows(&node.op)) {
            let operands = node.inputs.iter().filter(|input| self.graph.ty(**input).rank() == node.types[0].rank());
            let is_owner = |owner: &usize| operands.clone().any(|input| first_size(input) == Some(&entries(*owner)));
            let owners = (0..self.parts.len())
                .filter(|&input| matches!(self.parts[input], Part::Splits | Part::Lengths | Part::Indices));
            let Some(owner) = owners.into_iter().find(is_owner) else { continue };
            for &operand in operands.filter(|input| first_size(input) == Some(&Dim::named(BATCH))) {
                self.sources(operand).into_iter().for_each(|(input, _)| _ = self.values(input, owner));
            }
        }
    }

    /// TensorFlow names the parts of a sparse argument `x`, `x_1` and `x_2`, and their shapes are telling.
    fn find_by_name(&mut self) {
        let names = self.graph.inputs().iter().map(|(name, _)| name.strip_suffix(":0").unwrap_or(name));
        let positions: FxHashMap<_, _> = names.zip(0usize..).collect();
        for (indices, (name, _)) in self.graph.inputs().iter().enumerate() {
            let part = |number: u8| positions.get(&*format!("{name}_{number}")).copied();
            let (Some(values), Some(shape)) = (part(1), part(2)) else { continue };
            let is_index = |input: usize| self.types[input].dtype == DType::I64;
            let dims = |input: usize| self.types[input].shape.as_deref().unwrap_or_default();
            if let ([_, columns], [_], [rank]) = (dims(indices), dims(values), dims(shape))
                && columns == rank
                && is_index(indices)
                && is_index(shape)
            {
                self.sparse(indices, Some(values), Some(shape));
            }
        }
    }

    fn find_by_use(&mut self) {
        for (_, node) in self.graph.nodes() {
            if matches!(node.op, Op::ScatterNd(_)) {
                self.find_by_scatter(node.inputs[0], node.inputs[1], node.inputs[2]);
            }
            let Some(Entries { rows, mut values, shape }) = node.op.facts().entries else { continue };
            // A table that is computed has a row for each entry if the bag takes them in turn.
            if matches!(node.op, Op::EmbeddingBag(_)) && self.graph.node(node.inputs[1].node).op == Op::Range {
                values = &[0, 4];
            }
            let sources = |operand: usize| node.inputs.get(operand).map_or_else(Vec::new, |&x| self.sources(x));
            let Some(&(owner, part)) = sources(rows).first() else { continue };
            let values: Vec<_> = values.iter().flat_map(|&operand| sources(operand)).collect();
            let values: Vec<_> = values.into_iter().filter(|&(input, _)| input != owner).collect();
            let shape = sources(shape).first().map(|(input, _)| *input);
            let is_feature = match part {
                Part::Indices => self.sparse(owner, None, shape.filter(|&shape| self.can_be_shape(shape, owner))),
                Part::Lengths if values.is_empty() => false,
                _ => self.claim(owner, 1, part),
            };
            values.into_iter().filter(|_| is_feature).for_each(|(input, _)| _ = self.values(input, owner));
        }
    }

    /// What is added up at places that are made from a feature's rows has a row for each of its entries.
    fn find_by_scatter(&mut self, background: Value, places: Value, updates: Value) {
        let sources = [self.sources(places), self.sources(updates)].concat();
        let Some((&(owner, part), values)) = sources.split_first() else { return };
        let shape = self.graph.operands(background, &Op::Broadcast).ok().and_then(|[_, shape]| self.first_from(shape));
        if let Some(shape) = shape.filter(|&shape| part == Part::Indices && self.can_be_shape(shape, owner)) {
            self.sparse(owner, None, Some(shape));
        }
        if self.parts[owner] == Part::Indices || part == Part::Splits && self.claim(owner, 1, part) {
            values.iter().filter(|(input, _)| *input != owner).for_each(|&(input, _)| _ = self.values(input, owner));
        }
    }

    /// The input whose first element is also the first of these `sizes`.
    fn first_from(&self, sizes: Value) -> Option<usize> {
        let sizes = self.graph.uncast(self.graph.unshaped(sizes));
        let node = self.graph.node(sizes.node);
        let is_first = gathers_rows(&node.op) && self.graph.int_of(node.inputs[1]) == Some(0);
        if is_first || node.op == Op::Concat(0) { self.first_from(node.inputs[0]) } else { node.op.as_input() }
    }

    /// The inputs that `value` takes its rows from, and what each would be if `value` held row numbers.
    fn sources(&self, value: Value) -> Vec<(usize, Part)> {
        let (mut pending, mut seen, mut found) = (vec![(value, Part::Indices)], FxHashSet::default(), Vec::new());
        while let Some((value, part)) = pending.pop() {
            if !seen.insert(value) {
                continue;
            }
            let node = self.graph.node(value.node);
            let part = match (&node.op, part) {
                (Op::SegmentIds, _) | (Op::Binary(Binary::Sub), Part::Lengths) => Part::Splits,
                (Op::Cumulative { .. }, Part::Splits) => Part::Lengths,
                _ => part,
            };
            found.extend(node.op.as_input().map(|index| (index, part)));
            pending.extend(self.row_givers(value, part).into_iter().rev().map(|operand| (operand, part)));
        }
        found
    }

    /// The operands that `value` may have its rows from.
    fn row_givers(&self, value: Value, part: Part) -> Vec<Value> {
        let node = self.graph.node(value.node);
        let op = &node.op;
        let varying = node.inputs.iter().copied().filter(|&input| self.graph.constant(input).is_none());
        let makes_rows = matches!(
            op,
            Op::Where | Op::Shape | Op::Range | Op::Segment(_) | Op::EmbeddingBag(_) | Op::RaggedGather { .. }
        );
        // An example's row, once for each of its entries.
        let repeats =
            matches!(op, Op::Gather { axis: 0, .. }) && part == Part::Indices && self.reads_rows(node.inputs[1]);
        let row_len = |x: Value| Some(Dim::product(self.graph.ty(x).shape.as_ref()?.get(1..)?));
        let flattens =
            *op == Op::Reshape && row_len(value) == Some(Dim::Known(1)) && row_len(node.inputs[0]) != row_len(value);
        let is_filtered = self.graph.users(value.node).all(|user| gathers_rows(&self.graph.node(user).op));
        if makes_rows || flattens && is_filtered {
            Vec::new()
        } else if repeats || *op == Op::TableLookup {
            vec![node.inputs[1]]
        } else if matches!(op, Op::SparseFillEmptyRows | Op::SparseReshape) {
            node.inputs.get(value.port()).copied().into_iter().collect()
        } else if pairs_rows(op) {
            varying.filter(|input| self.graph.ty(*input).rank() == node.types[0].rank()).collect()
        } else {
            varying.take(1).collect()
        }
    }

    /// Whether `indices` are row numbers that come from the feed, and not positions among the entries.
    fn reads_rows(&self, mut indices: Value) -> bool {
        loop {
            let node = self.graph.node(indices.node);
            if !node.op.only_moves() && !matches!(node.op, Op::Cast(_)) {
                return matches!(node.op, Op::SegmentIds | Op::Input(_));
            }
            indices = node.inputs[usize::from(node.op.facts().axes == Axes::OfIndices)];
        }
    }
}

fn pairs_rows(op: &Op) -> bool {
    matches!(op, Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Concat(1..))
}

/// The number of entries of the feature whose splits, lengths or indices are this input.
pub(super) fn entries(owner: usize) -> Dim {
    Dim::named(&format!("the entries of input {owner}"))
}

/// A copy of the graph for `batch` examples, in which the inputs' types say how they belong together.
/// `widths` take the places of some of its nodes.
pub(super) fn retype(
    graph: &Graph,
    parts: &[Part],
    batch: &Dim,
    folder: &Arc<dyn Fold>,
    widths: &FxHashMap<NodeId, Dim>,
    rule: &mut Rule<'_>,
) -> Result<Graph> {
    let (mut builder, mut given) = (Builder::new(folder.clone()), FxHashMap::default());
    for (index, ((name, value), part)) in graph.inputs().iter().zip(parts).enumerate() {
        let (dtype, mut dims, mut contents) = (graph.ty(*value).dtype, graph.ty(*value).dims()?.to_vec(), None);
        match *part {
            Part::Shared => {}
            Part::Examples => dims[0] = batch.clone(),
            Part::Splits => {
                dims[0] = batch + &Dim::Known(1);
                contents = batch.known().map(|_| vec![Dim::Known(0), entries(index)]);
            }
            Part::Lengths => {
                dims[0] = batch.clone();
                contents = batch.known().map(|_| vec![entries(index)]);
            }
            Part::Indices => dims[0] = entries(index),
            Part::Values(owner) => dims[0] = entries(owner),
            Part::Shape(_) => {
                let widths = (1..dims[0].size().unwrap_or(0)).map(|_| Dim::fresh());
                contents = Some([batch.clone()].into_iter().chain(widths).collect());
            }
        }
        builder.set_origin(graph.node(value.node).origin.clone());
        given.insert(*value, builder.input(name, Type { contents, ..Type::tensor(dtype, dims) }));
    }
    let inputs: Vec<_> = graph.inputs().iter().map(|(_, value)| given[value]).collect();
    for (id, node) in graph.nodes().filter(|(id, _)| widths.contains_key(id)) {
        builder.set_origin(node.origin.clone());
        if let Some(width) = widths::scalar(&mut builder, graph, &inputs, &widths[&id])? {
            given.insert(Value::new(id, 0), builder.cast(width, node.types[0].dtype)?);
        }
    }
    let outputs = builder.copy(graph, &given, &graph.output_values(), rule)?;
    Ok(builder.finish(graph.outputs().iter().map(|(name, _)| name.clone()).zip(outputs).collect()))
}

/// Takes each sparse matrix that is made dense to be padded past its entries, and says whether there is one.
pub(super) fn mark_scattered(graph: &Graph, parts: &[Part], sizes: &mut Sizes) -> bool {
    let mut has_any = false;
    for ((_, shape), part) in graph.inputs().iter().zip(parts) {
        let (Part::Shape(owner), Some([_, width])) = (part, graph.ty(*shape).contents.as_deref()) else { continue };
        let indices = graph.inputs()[*owner].1;
        if graph.users(indices.node).any(|user| matches!(graph.node(user).op, Op::SparseToDense { .. })) {
            sizes.mark_longest(width, &Lengths::Scattered(indices));
            has_any = true;
        }
    }
    has_any
}

/// The relation of the input of this number.
pub(super) fn relation(index: usize, part: Part, ty: &Type, sizes: &mut Sizes) -> Relation {
    let batch = Dim::named(BATCH);
    sizes.introduce(&batch, Division::Even);
    match part {
        Part::Splits | Part::Lengths | Part::Indices => sizes.introduce(&entries(index), Division::Given),
        Part::Values(owner) => sizes.introduce(&entries(owner), Division::Given),
        Part::Shared | Part::Examples | Part::Shape(_) => {}
    }
    // The caller states the other sizes, and states the same ones for each example.
    ty.shape.iter().chain(&ty.contents).flatten().for_each(|dim| sizes.mark_fixed(dim));
    match part {
        Part::Shared => Relation::Shared,
        Part::Examples | Part::Lengths | Part::Values(_) => Relation::Rows(0),
        Part::Splits => Relation::Splits { into: entries(index) },
        Part::Indices => Relation::sparse_indices(&batch),
        Part::Shape(_) => Relation::Sizes,
    }
}
