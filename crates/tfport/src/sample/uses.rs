//! What a graph does with a value, as far as that limits what the value may hold.

use rustc_hash::FxHashSet;
use tfport_ir::op::{Binary, Compare, Text};
use tfport_ir::{Graph, Node, NodeId, Op, Table, Value};

/// A part of a ragged or sparse feature, other than its values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Splits,
    RowIds,
    Indices,
    Shape,
}

#[derive(Default)]
pub(super) struct Uses<'a> {
    pub part: Option<Part>,
    /// The elements are ids, and must be below this.
    pub bound: Option<usize>,
    /// The elements, or words in them, are looked up here.
    pub tables: Vec<&'a Table>,
    /// The lowest and highest boundary that the elements are compared with.
    pub range: Option<(f64, f64)>,
    pub is_split_into_words: bool,
    pub is_parsed_as_number: bool,
    /// The nodes of the outermost graph that parse the elements as Examples.
    pub parsers: Vec<NodeId>,
    /// The most that was added to the elements on the way to the use at hand.
    shift: usize,
}

impl<'a> Uses<'a> {
    pub fn of(graph: &'a Graph, value: Value) -> Self {
        let mut uses = Self::default();
        uses.follow(graph, value, true);
        uses
    }

    fn follow(&mut self, graph: &'a Graph, start: Value, is_outermost: bool) {
        let (mut pending, mut seen) = (vec![(start, self.shift)], FxHashSet::from_iter([start]));
        while let Some((value, shift)) = pending.pop() {
            for user in graph.users(value.node) {
                let node = graph.node(user);
                for operand in (0..node.inputs.len()).filter(|&operand| node.inputs[operand] == value) {
                    if is_outermost && operand == 0 && matches!(node.op, Op::ParseExample(_)) {
                        self.parsers.push(user);
                    }
                    self.shift = shift;
                    self.note(graph, node, operand);
                    let carried = carried_to(graph, node, operand).map(|port| Value::new(user, port));
                    let shift = shift.saturating_add(added(graph, node, operand));
                    pending.extend(carried.filter(|&next| seen.insert(next)).map(|next| (next, shift)));
                }
            }
        }
    }

    fn limit(&mut self, bound: Option<usize>) {
        self.bound = self.bound.into_iter().chain(bound.map(|bound| bound.saturating_sub(self.shift).max(1))).min();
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
            }
            (Op::Text(Text::Split { .. } | Text::SplitAny { .. }), 0) => self.is_split_into_words = true,
            (Op::Text(Text::Parse(_)), 0) => self.is_parsed_as_number = true,
            (Op::Case(_) | Op::While { .. }, _) => {
                let Some(index) = operand.checked_sub(usize::from(matches!(node.op, Op::Case(_)))) else { return };
                node.op.bodies().into_iter().for_each(|body| self.follow(body, body.inputs()[index].1, false));
            }
            _ => {}
        }
    }
}

/// The largest constant that the node adds to an operand. Fields that share one embedding are offset in this way.
fn added(graph: &Graph, node: &Node, operand: usize) -> usize {
    let offsets = (node.op == Op::Binary(Binary::Add)).then(|| graph.constant(node.inputs[1 - operand])).flatten();
    let largest = offsets.and_then(|offsets| offsets.load().ok()?.to_i64s().ok()?.into_iter().max());
    largest.map_or(0, |largest| largest.max(0) as usize)
}

/// The table as it was saved, before any write.
fn first_contents(graph: &Graph, mut table: Value) -> Option<&Table> {
    loop {
        match &graph.node(table.node).op {
            Op::Table(contents) => return Some(contents),
            Op::State(_) | Op::TableInsert | Op::TableRemove => table = graph.node(table.node).inputs[0],
            _ => return None,
        }
    }
}

/// The result in which the elements of an operand turn up again, as they were or nearly.
fn carried_to(graph: &Graph, node: &Node, operand: usize) -> Option<usize> {
    match (&node.op, operand) {
        (
            Op::Reshape | Op::Squeeze(_) | Op::Unsqueeze(_) | Op::Transpose(_) | Op::Broadcast | Op::Tile | Op::Pad,
            0,
        )
        | (Op::Slice { .. } | Op::Gather { .. } | Op::GatherNd | Op::Unique | Op::Cast(_) | Op::RaggedToDense, 0)
        | (Op::Text(Text::ChangeCase { .. } | Text::Strip | Text::RegexReplace { .. }), 0)
        | (Op::ListFromTensor | Op::ListGet | Op::Partition(_) | Op::Binary(Binary::Max), 0)
        | (Op::Select, 2)
        | (Op::SparseToDense { .. }, 2)
        | (Op::Concat(_), _) => Some(0),
        // What replaces a negative id says nothing about the others.
        (Op::Select, 1) if graph.node(node.inputs[0].node).op != Op::Compare(Compare::Less) => Some(0),
        (Op::Binary(Binary::Add), _) if graph.ty(node.inputs[0]).dtype.is_integer() => Some(0),
        (Op::SparseFillEmptyRows, 1) | (Op::Text(Text::Split { .. } | Text::SplitAny { .. }), 0) => Some(1),
        (Op::RaggedGather { ragged_rank }, _) if operand == *ragged_rank => Some(node.types.len() - 1),
        _ => None,
    }
}
