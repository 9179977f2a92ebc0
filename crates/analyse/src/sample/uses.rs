//! What a graph does with a value, as far as that limits what the value may hold.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::op::{Binary, Compare, Text};
use tfport_ir::{Graph, Node, NodeId, Op, Table, Value};

/// The most tables and boundaries that are kept for one value, so that the work stays linear in the graph.
const MAX_TABLES: usize = 32;
const MAX_BOUNDARIES: usize = 128;

/// A part of a ragged or sparse feature, other than its values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Splits,
    RowIds,
    Indices,
    Shape,
}

#[derive(Clone, Default)]
pub(super) struct Uses<'a> {
    pub part: Option<Part>,
    /// The elements are ids, and must be below this.
    pub bound: Option<usize>,
    /// The elements, or words in them, are looked up here.
    pub tables: Vec<&'a Table>,
    /// The lowest and highest boundary that the elements are compared with.
    pub range: Option<(f64, f64)>,
    /// Values at which a comparison or a bucket changes.
    pub boundaries: Vec<f64>,
    pub is_made_integer: bool,
    pub is_split_into_words: bool,
    pub is_parsed_as_number: bool,
    /// The nodes of the outermost graph that parse the elements as Examples, other messages or lines of CSV.
    pub parsers: Vec<NodeId>,
}

/// The uses of each value of a graph.
#[derive(Default)]
pub(super) struct AllUses<'a>(FxHashMap<Value, Uses<'a>>);

impl<'a> AllUses<'a> {
    /// Goes from the last node to the first, so that an operand can take on the uses of the result that carries it.
    pub fn of(graph: &'a Graph) -> Self {
        let mut all = Self::default();
        for (id, node) in graph.nodes().rev() {
            let bodies = node.op.bodies().into_iter().map(|body| (body, Self::of(body))).collect_vec();
            for (operand, &value) in node.inputs.iter().enumerate() {
                if graph.constant(value).is_some() {
                    continue;
                }
                let mut uses = match carried_to(graph, node, operand) {
                    Some(port) => all.get(Value::new(id, port)).shifted(added(graph, node, operand)),
                    None if matches!(node.op, Op::Binary(_) | Op::Unary(_)) => {
                        all.get(Value::new(id, 0)).before_arithmetic(graph, node, operand)
                    }
                    None => Uses::default(),
                };
                uses.note(graph, node, operand);
                if operand == 0
                    && matches!(node.op, Op::ParseExample(_) | Op::Text(Text::ProtoField(_) | Text::Fields(_)))
                {
                    uses.parsers.push(id);
                }
                let argument = operand.checked_sub(usize::from(matches!(node.op, Op::Case(_))));
                for (body, inner) in &bodies {
                    let Some((_, input)) = argument.and_then(|index| body.inputs().get(index)) else { continue };
                    uses.add(Uses { parsers: Vec::new(), ..inner.get(*input) });
                }
                all.0.entry(value).or_default().add(uses);
            }
        }
        all
    }

    pub fn get(&self, value: Value) -> Uses<'a> {
        self.0.get(&value).cloned().unwrap_or_default()
    }
}

impl<'a> Uses<'a> {
    fn add(&mut self, other: Self) {
        // Row ids are what any sorted ids look like, so another part says more.
        self.part = other.part.filter(|&part| part != Part::RowIds).or(self.part).or(other.part);
        self.limit(other.bound);
        for table in other.tables {
            if self.tables.len() < MAX_TABLES && !self.tables.iter().any(|known| std::ptr::eq(*known, table)) {
                self.tables.push(table);
            }
        }
        self.range = other.range.or(self.range);
        self.boundaries.extend(other.boundaries);
        self.boundaries.truncate(MAX_BOUNDARIES);
        self.is_made_integer |= other.is_made_integer;
        self.is_split_into_words |= other.is_split_into_words;
        self.is_parsed_as_number |= other.is_parsed_as_number;
        self.parsers = self.parsers.iter().copied().chain(other.parsers).unique().collect();
    }

    /// The uses of a value to which at most `shift` is added.
    fn shifted(self, shift: usize) -> Self {
        Self { bound: self.bound.map(|bound| bound.saturating_sub(shift).max(1)), ..self }
    }

    /// What is left of a result's uses for an operand of arithmetic: the boundaries, in the operand's own units.
    fn before_arithmetic(self, graph: &Graph, node: &Node, operand: usize) -> Self {
        let undo = |boundary: f64| match (&node.op, other_number(graph, node, operand)?) {
            (Op::Binary(Binary::Mul), factor) => Some(boundary / factor),
            (Op::Binary(Binary::Div), divisor) if operand == 0 => Some(boundary * divisor),
            (Op::Binary(Binary::Add), term) => Some(boundary - term),
            (Op::Binary(Binary::Sub), term) if operand == 0 => Some(boundary + term),
            _ => None,
        };
        let whole_if_near = |x: f64| if (x - x.round()).abs() < 1e-5 * x.abs() { x.round() } else { x };
        let boundaries = self.boundaries.into_iter().filter_map(undo).filter(|x| x.is_finite()).map(whole_if_near);
        Self { boundaries: boundaries.collect(), is_made_integer: self.is_made_integer, ..Self::default() }
    }

    fn limit(&mut self, bound: Option<usize>) {
        self.bound = self.bound.into_iter().chain(bound.map(|bound| bound.max(1))).min();
    }

    fn note(&mut self, graph: &'a Graph, node: &'a Node, operand: usize) {
        let size = |index: usize, axis: usize| graph.ty(node.inputs[index]).shape.as_ref()?.get(axis)?.size();
        let count = |index: usize| graph.ty(node.inputs[index]).contents.as_ref()?.first()?.size();
        let is_matrix = |value: Value| graph.ty(value).rank() == Some(2);
        match (&node.op, operand) {
            (Op::Gather { axis, .. }, 1) => self.limit(size(0, *axis)),
            (Op::EmbeddingBag(_) | Op::GatherNd, 1) => self.limit(size(0, 0)),
            (Op::OneHot(_) | Op::Bincount { .. }, 0) => self.limit(count(1)),
            (Op::RaggedGather { ragged_rank }, _) if operand > *ragged_rank => {
                self.limit(size(0, 0).map(|n| n.saturating_sub(1)))
            }
            (Op::RaggedGather { ragged_rank }, _) if operand < *ragged_rank => self.part = Some(Part::Splits),
            (Op::SegmentIds, 0) => self.part = Some(Part::Splits),
            (Op::Cross(_), _) if operand % 2 == 1 => self.part = Some(Part::Splits),
            (Op::EmbeddingBag(_), 2) | (Op::Segment(_), 1) | (Op::SegmentCount, 0) | (Op::RaggedToDense, 1) => {
                self.part.get_or_insert(Part::RowIds);
                self.limit(node.inputs.get(operand + 1).and_then(|_| count(operand + 1)));
            }
            (Op::SparseReshape | Op::SparseFillEmptyRows | Op::SparseToDense { .. }, 0)
                if is_matrix(node.inputs[0]) =>
            {
                self.part = Some(Part::Indices);
            }
            (Op::TableLookup | Op::TableInsert | Op::TableRemove, 1) => {
                self.tables.extend(first_contents(graph, node.inputs[0]))
            }
            (Op::Bucketize, 0) => {
                let boundaries =
                    graph.constant(node.inputs[1]).and_then(|all| all.load().ok()?.to_f64s().ok()).unwrap_or_default();
                let finite = || boundaries.iter().copied().filter(|boundary| boundary.is_finite());
                self.range = finite().next().zip(finite().next_back());
                self.boundaries.extend(finite().step_by(boundaries.len().div_ceil(MAX_BOUNDARIES).max(1)));
            }
            (Op::Compare(_), _) => self.boundaries.extend(other_number(graph, node, operand).filter(|x| x.is_finite())),
            (Op::Cast(to), 0) if to.is_integer() => self.is_made_integer = true,
            (Op::Text(Text::Split { .. } | Text::SplitAny { .. } | Text::Tokenize(_)), 0) => {
                self.is_split_into_words = true
            }
            (Op::Text(Text::Parse(_)), 0) => self.is_parsed_as_number = true,
            _ => {}
        }
    }
}

/// The number that fills the other of a node's two operands.
fn other_number(graph: &Graph, node: &Node, operand: usize) -> Option<f64> {
    graph.constant(*node.inputs.get(1 - operand)?)?.uniform()?.to_f64s().ok()?.pop()
}

/// The largest constant that the node adds to an operand. Fields that share one embedding are offset in this way.
fn added(graph: &Graph, node: &Node, operand: usize) -> usize {
    let offsets = (node.op == Op::Binary(Binary::Add)).then(|| graph.constant(node.inputs[1 - operand])).flatten();
    let largest = offsets.and_then(|offsets| offsets.load().ok()?.to_i64s().ok()?.into_iter().max());
    largest.map_or(0, |largest| largest.max(0) as usize)
}

/// The table as it was saved, before any write.
fn first_contents(graph: &Graph, mut table: Value) -> Option<&Table> {
    while matches!(graph.node(table.node).op, Op::State(_) | Op::TableInsert | Op::TableRemove) {
        table = graph.node(table.node).inputs[0];
    }
    graph.node(table.node).op.as_table().map(|contents| &**contents)
}

/// The result in which the elements of an operand turn up again, as they were or nearly.
fn carried_to(graph: &Graph, node: &Node, operand: usize) -> Option<usize> {
    match (&node.op, operand) {
        // What replaces a negative id says nothing about the others.
        (Op::Select, 1) if graph.node(node.inputs[0].node).op == Op::Compare(Compare::Less) => None,
        (Op::Cast(_) | Op::Binary(Binary::Max) | Op::ListGet, 0) => Some(0),
        (Op::Binary(Binary::Add), _) if graph.ty(node.inputs[0]).dtype.is_integer() => Some(0),
        (Op::Text(Text::ChangeCase { .. } | Text::Strip | Text::RegexReplace { .. } | Text::Normalize(_)), 0) => {
            Some(0)
        }
        (Op::Text(Text::Split { .. } | Text::SplitAny { .. } | Text::Tokenize(_)), 0) => Some(1),
        _ => node.copied_to(operand),
    }
}
