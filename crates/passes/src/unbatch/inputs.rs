//! How a model's inputs are divided among examples. Ragged and sparse features arrive as unrelated tensors.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tfport_ir::{Builder, Diagnostic, Dim, Fold, Graph, Op, Result, Rule, Type, Value, ensure};
use tfport_tensor::DType;

use super::Relation;
use super::sizes::{Growth, Sizes};

/// No name from a model or a command line has a space in it.
pub(super) const BATCH: &str = "the batch";

/// Inputs, by name, that are the parts of one feature.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Composite {
    Ragged { values: String, splits: String },
    Sparse { indices: String, values: String, shape: String },
}

/// What an input's first axis stands for. Numbers are those of other inputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// Every example sees all of the input.
    Shared,
    /// One row per example.
    Examples,
    /// Row splits, with one row per example.
    Splits,
    /// Sparse indices, whose first column is the example.
    Indices,
    /// One row per entry of these splits or indices.
    Values(usize),
    /// The dense shape of these indices.
    Shape(usize),
}

pub(super) fn find_parts(graph: &Graph, stated: &[Composite]) -> Result<Vec<Part>> {
    let types: Vec<_> = graph.inputs().iter().map(|(_, value)| graph.ty(*value)).collect();
    let mut parts = Vec::new();
    for ((name, _), ty) in graph.inputs().iter().zip(&types) {
        let dims = ty.dims().map_err(|error| error.context(format_args!("input `{name}`")))?;
        parts.push(if dims.first().is_some_and(|rows| rows.known().is_none()) { Part::Examples } else { Part::Shared });
    }
    let mut finder = Finder { graph, types, parts };
    stated.iter().try_for_each(|feature| finder.state(feature))?;
    finder.find_by_name();
    finder.find_by_use();
    Ok(finder.parts)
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

    /// TensorFlow names the parts of a sparse argument `x`, `x_1` and `x_2`, and their shapes are telling.
    fn find_by_name(&mut self) {
        for (indices, (name, _)) in self.graph.inputs().iter().enumerate() {
            let (Some(values), Some(shape)) = (self.named(&format!("{name}_1")), self.named(&format!("{name}_2")))
            else {
                continue;
            };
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
            let (rows, values, shape): (_, &[usize], _) = match node.op {
                Op::Segment(_) | Op::RaggedToDense => (1, &[0], None),
                Op::EmbeddingBag(_) => (2, &[1, 4], None),
                Op::SparseFillEmptyRows => (0, &[1], Some(2)),
                Op::SparseToDense { .. } => (0, &[2], Some(1)),
                Op::SparseReshape => (0, &[], Some(1)),
                _ => continue,
            };
            let source = |operand: usize| self.source_of_rows(*node.inputs.get(operand)?);
            let Some((owner, through_splits)) = source(rows) else { continue };
            let values: Vec<_> = values.iter().filter_map(|&operand| Some(source(operand)?.0)).collect();
            let shape = shape.and_then(source).map(|(input, _)| input);
            let is_feature =
                if through_splits { self.claim(owner, 1, Part::Splits) } else { self.sparse(owner, None, shape) };
            values.into_iter().filter(|_| is_feature).for_each(|input| _ = self.values(input, owner));
        }
    }

    /// The input that `value` takes its rows from, and whether it does so as row splits.
    fn source_of_rows(&self, mut value: Value) -> Option<(usize, bool)> {
        let mut through_splits = false;
        loop {
            let node = self.graph.node(value.node);
            let varies = |input: &&Value| self.graph.constant(**input).is_none();
            through_splits |= node.op == Op::SegmentIds;
            value = match node.op {
                Op::Input(index) => return Some((index, through_splits)),
                Op::TableLookup => node.inputs[1],
                Op::SparseFillEmptyRows | Op::SparseReshape => *node.inputs.get(value.port())?,
                Op::Where | Op::Shape | Op::Range | Op::Segment(_) | Op::EmbeddingBag(_) | Op::RaggedGather { .. } => {
                    return None;
                }
                _ => *node.inputs.iter().find(varies)?,
            };
        }
    }
}

fn entries(owner: usize) -> Dim {
    Dim::named(&format!("the entries of input {owner}"))
}

/// A copy of the graph for `batch` examples, in which the inputs' types say how they belong together.
pub(super) fn retype(
    graph: &Graph,
    parts: &[Part],
    batch: &Dim,
    folder: &Arc<dyn Fold>,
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
    let outputs = builder.copy(graph, &given, &graph.output_values(), rule)?;
    Ok(builder.finish(graph.outputs().iter().map(|(name, _)| name.clone()).zip(outputs).collect()))
}

pub(super) fn relation(part: &Part, ty: &Type, sizes: &mut Sizes) -> Relation {
    let (batch, dims) = (Dim::named(BATCH), ty.shape.as_deref().unwrap_or_default());
    sizes.mark(&batch, Growth::Summed);
    if matches!(part, Part::Indices | Part::Values(_)) {
        sizes.mark(&dims[0], Growth::Summed);
    }
    // The caller states these sizes, and states the same ones for each example.
    let stated = dims.iter().chain(ty.contents.iter().flatten());
    stated.for_each(|dim| _ = sizes.mark(dim, Growth::Fixed));
    match part {
        Part::Shared => Relation::Shared,
        Part::Examples | Part::Values(_) => Relation::Rows(0),
        Part::Splits => Relation::Splits { into: Dim::fresh() },
        Part::Indices => Relation::Positions { axis: 0, into: batch, column: Some((1, 0)) },
        Part::Shape(_) => Relation::Sizes,
    }
}
