//! Sorts of a sparse tensor's entries. One runs over the whole batch, but nearly always nothing depends on it.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tfport_ir::facts::{Axes, Entries};
use tfport_ir::matcher::Matcher;
use tfport_ir::op::{Binary, Text};
use tfport_ir::{Graph, Node, NodeId, Op, Value};

use super::{Part, require};

/// The sorts that can be left out.
#[derive(Default)]
pub(super) struct Needless {
    /// What is gathered by one of these can stay as it is.
    permutations: FxHashSet<Value>,
    /// The indices, by their inputs' numbers, whose entries must then be fed in row-major order.
    pub sorted_inputs: Vec<usize>,
    /// The nodes whose entries then come in another order than in the user's model.
    pub disordered: FxHashSet<NodeId>,
}

/// Stable sorts by each column of some indices, from the last to the first.
struct Sort {
    indices: Value,
    permutations: Vec<Value>,
}

impl Needless {
    /// Whether the node puts its first operand's rows into an order that nothing needs.
    pub fn is_sort(&self, node: &Node) -> bool {
        node.op == Op::Gather { axis: 0, batch_dims: 0 } && self.permutations.contains(&node.inputs[1])
    }

    pub fn of(graph: &Graph, parts: &[Part]) -> Self {
        let mut found = Self::default();
        for sort in graph.nodes().filter_map(|(id, _)| Sort::starting_at(graph, id)) {
            if is_sorted(graph, sort.indices) {
                found.permutations.extend(sort.permutations);
            } else if let Some(input) = sort.sole_reader_of_input(graph, parts) {
                found.sorted_inputs.push(input);
                found.permutations.extend(sort.permutations);
            } else if let Some(reached) = Reach::of(graph, sort.results(graph), &[]) {
                found.disordered.extend(reached.iter().map(|value| value.node));
                found.permutations.extend(sort.permutations);
            }
        }
        found
    }
}

/// The indices, and the column of them by which this node sorts.
fn sorted_column(graph: &Graph, id: NodeId) -> Option<(Value, i64)> {
    let node = graph.node(id);
    require(node.op == Op::TopK)?;
    let [minus_one, keys] = graph.sides_of(node.inputs[0], Binary::Sub).ok()?;
    let [indices, column] = graph.operands(keys, &Op::Gather { axis: 1, batch_dims: 0 }).ok()?;
    require(graph.int_of(minus_one) == Some(-1) && graph.symbolic(node.inputs[1]) == graph.first_size(keys))?;
    let only_permutes = users(graph, id).all(|(_, user)| gathered_by(user, Value::new(id, 1)).is_some());
    require(only_permutes && !graph.is_output(id))?;
    Some((indices, graph.int_of(column)?))
}

fn users(graph: &Graph, id: NodeId) -> impl Iterator<Item = (NodeId, &Node)> {
    graph.users(id).map(|user| (user, graph.node(user)))
}

fn gathered_by(node: &Node, permutation: Value) -> Option<Value> {
    (node.op == Op::Gather { axis: 0, batch_dims: 0 } && node.inputs[1] == permutation).then(|| node.inputs[0])
}

/// Whether sparse indices come from a primitive that gives them in row-major order.
fn is_sorted(graph: &Graph, indices: Value) -> bool {
    let node = graph.node(indices.node);
    let is_filter = |kept: Value| {
        let found = graph.operands(graph.unshaped(kept), &Op::Where);
        found.is_ok_and(|[mask]| graph.ty(mask).rank() == Some(1))
    };
    if let Ok([all, kept]) = graph.gathered_rows(indices) {
        return is_filter(kept) && is_sorted(graph, all);
    }
    if node.op == Op::SparseReshape && indices.port() == 0 {
        return is_sorted(graph, node.inputs[0]);
    }
    // A parser's dense features may be integers of rank 2 too, but have a row per Example.
    let is_parsed =
        matches!(node.op, Op::ParseExample(_)) && graph.first_size(indices) != graph.first_size(node.inputs[0]);
    is_parsed || matches!(node.op, Op::Where | Op::Text(Text::Split { .. } | Text::SplitAny { .. }))
}

impl Sort {
    fn starting_at(graph: &Graph, first: NodeId) -> Option<Self> {
        let (indices, last_column) = sorted_column(graph, first)?;
        require(graph.shape_of(indices).ok()?.get(1)?.known() == Some(last_column + 1))?;
        let mut permutations = vec![Value::new(first, 1)];
        let mut so_far = indices;
        for column in (0..last_column).rev() {
            let latest = *permutations.last()?;
            let (gather, _) = users(graph, latest.node).find(|(_, user)| gathered_by(user, latest) == Some(so_far))?;
            so_far = Value::new(gather, 0);
            let mut candidates = graph.users(gather).flat_map(|keys| graph.users(keys)).flat_map(|x| graph.users(x));
            let next = candidates.find(|&id| sorted_column(graph, id) == Some((so_far, column)))?;
            // A tensor that is half sorted is none of the user's.
            require(graph.node(next).origin.name == graph.node(first).origin.name)?;
            permutations.push(Value::new(next, 1));
        }
        Some(Self { indices, permutations })
    }

    fn results(&self, graph: &Graph) -> Vec<Value> {
        let last = self.permutations.last().expect("there is a column");
        graph.users(last.node).map(|gather| Value::new(gather, 0)).collect()
    }

    /// The number of the input, if these are a feature's indices and nothing else depends on the order of its entries.
    fn sole_reader_of_input(&self, graph: &Graph, parts: &[Part]) -> Option<usize> {
        let owner = graph.node(self.indices.node).op.as_input().filter(|&input| parts[input] == Part::Indices)?;
        let members = (0..parts.len()).filter(|&input| input == owner || parts[input] == Part::Values(owner));
        let first = self.permutations[0];
        let reached = Reach::of(graph, members.map(|input| graph.inputs()[input].1).collect(), &[first])?;
        users(graph, first.node).all(|(_, gather)| reached.contains(&gather.inputs[0])).then_some(owner)
    }
}

/// The values whose rows are entries in one order.
struct Reach<'a> {
    graph: &'a Graph,
    values: FxHashSet<Value>,
    /// The positions among the entries that a filter keeps.
    filters: FxHashSet<Value>,
}

impl<'a> Reach<'a> {
    /// What the order of the `sources`' rows reaches, if it ends at nodes to which it is all one, or at the `sorts`.
    fn of(graph: &'a Graph, sources: Vec<Value>, sorts: &[Value]) -> Option<FxHashSet<Value>> {
        let mut reach = Self { graph, values: sources.iter().copied().collect(), filters: FxHashSet::default() };
        for (id, node) in graph.nodes() {
            let is_reached = |input: &Value| reach.values.contains(input) || reach.filters.contains(input);
            let is_sort = sorts.iter().any(|&sort| sort.node == id || gathered_by(node, sort).is_some());
            if node.inputs.iter().any(is_reached) && !is_sort && node.op != Op::Shape {
                reach.follow(id, node)?;
            }
        }
        let all: FxHashSet<_> = reach.values.into_iter().chain(reach.filters).collect();
        graph.output_values().iter().all(|output| !all.contains(output)).then_some(all)
    }

    /// Whether an operand has the entries in their order, or the same for each.
    fn fits(&self, operand: Value) -> bool {
        self.values.contains(&operand) || self.is_uniform(operand)
    }

    fn is_uniform(&self, mut x: Value) -> bool {
        while let Ok([rows, _]) = self.graph.gathered_rows(x) {
            x = rows;
        }
        self.graph.operands(x, &Op::Broadcast).is_ok_and(|[element, _]| self.graph.ty(element).count() == Some(1))
    }

    #[expect(clippy::wildcard_enum_match_arm, reason = "any other primitive is taken to need the order")]
    fn follow(&mut self, id: NodeId, node: &Node) -> Option<()> {
        let graph = self.graph;
        let x = &node.inputs;
        let result = Value::new(id, 0);
        let facts = node.op.facts();
        let is_free = |input: &Value| !self.values.contains(input) && !self.filters.contains(input);
        if self.filters.contains(&x[0]) && node.op.only_reshapes() {
            self.filters.insert(result);
            return Some(());
        }
        if matches!(node.op, Op::Gather { axis: 0, batch_dims: 0 } | Op::GatherNd) && self.filters.contains(&x[1]) {
            require(self.fits(x[0]))?;
            self.values.insert(result);
            return Some(());
        }
        require(!x.iter().any(|input| self.filters.contains(input)))?;
        let all_fit = |operands: &[usize]| {
            x.iter()
                .enumerate()
                .all(|(at, input)| if operands.contains(&at) { self.fits(*input) } else { is_free(input) })
        };
        if let Some(Entries { rows, values, .. }) = facts.entries {
            require(all_fit(&[&[rows], values].concat()))?;
            return match node.op {
                Op::Segment(_) | Op::EmbeddingBag(_) => Some(()),
                // Of entries with one index, the last counts. That is all one if they are equal, or if there are none.
                Op::SparseToDense { validate } => require(validate || self.is_uniform(x[2])),
                Op::SparseFillEmptyRows => {
                    self.values.extend([0, 1, 3].map(|port| result.sibling(port)));
                    let reads_places = |(_, user): (NodeId, &Node)| user.inputs.contains(&result.sibling(3));
                    require(!users(graph, id).any(reads_places))
                }
                _ => None,
            };
        }
        let has_rows = |input: &Value| {
            graph.ty(*input).rank() == node.types[0].rank()
                && graph.first_size(*input).is_ok_and(|n| n.known() != Some(1))
        };
        let keeps_rows = match (&node.op, facts.axes) {
            (Op::ScatterNd(Some(_)), _) => return require(all_fit(&[1, 2])),
            (Op::SegmentCount, _) => return Some(()),
            (Op::Where, _) if graph.ty(x[0]).rank() == Some(1) => return require(self.filters.insert(result)),
            (Op::Concat(1..), _) | (_, Axes::Elementwise) => all_fit(&x.iter().positions(has_rows).collect_vec()),
            (Op::Reshape, _) => all_fit(&[0]) && graph.first_size(x[0]) == graph.first_size(result),
            (_, Axes::Leading(1..)) => all_fit(&[0]),
            (_, Axes::OfIndices) => all_fit(&[1]),
            _ => false,
        };
        require(keeps_rows)?;
        self.values.insert(result);
        Some(())
    }
}
