//! The keys that matter in a list of integers which is shifted, clipped or masked on its way to a table.
//!
//! Outside a window of keys, such a model either fails or no longer tells one key from the next. Inside it, each step
//! can be worked out for every key, as it is for the keys of a vocabulary.

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::facts::ranges::Range;
use tfport_ir::matcher::Matcher;
use tfport_ir::op::{Binary, Compare, Unary};
use tfport_ir::{Graph, Node, NodeId, Op, Value};
use tfport_passes::idioms::wrapped_ids;
use tfport_tensor::DType;

use crate::step::Step;

/// A window has at most so many keys for each row of the largest table, and a few thousand in any case.
const KEYS_PER_ROW: i128 = 4;
const FEW_KEYS: i128 = 1 << 16;
/// Keys this near to an end of their type may wrap around, and are looked at on their own.
const MARGIN: i128 = 1 << 28;

pub(super) struct Window {
    pub keys: Vec<i64>,
    /// A key that stands for all the others.
    pub other: i64,
    /// What brings a key into the window, if the keys below it and those above it must be told apart.
    pub steps: Vec<Step>,
    /// The nodes that may take the window for all the keys.
    pub users: FxHashSet<NodeId>,
    /// Those of them whose own results are right only for the tables that they lead to.
    pub partial: FxHashSet<NodeId>,
}

/// A node whose result follows from the keys alone.
#[derive(Clone, Copy)]
enum Member {
    /// It keeps or drops elements of this operand. Its result has this number.
    Move {
        from: usize,
        port: usize,
    },
    Arithmetic,
    /// It reads a row of a constant that has so many.
    Table {
        rows: usize,
    },
}

struct Region<'a> {
    graph: &'a Graph,
    root: Value,
    /// Operands first.
    members: Vec<(NodeId, Member)>,
    /// For each value, the last node before it that may have dropped elements.
    filters: FxHashMap<Value, Option<NodeId>>,
}

/// What one of the region's ends makes of a run of keys.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Always(i128),
    Fails,
}

impl Window {
    /// `None` unless the keys in `root`, which lie in `range`, are computed with and then reach a table.
    pub fn of(graph: &Graph, root: Value, range: Range) -> Option<Self> {
        let region = Region::of(graph, root);
        let computes = |&(id, member): &(NodeId, Member)| {
            matches!(member, Member::Arithmetic) && !matches!(graph.node(id).op, Op::Cast(_))
        };
        region.members.iter().find(|member| computes(member))?;
        let inward = |end: i128| if end.abs() > 4 * MARGIN { end - end.signum() * MARGIN } else { end };
        let inner = Range::new(inward(range.low), inward(range.high));
        let (window, ends) = region.bounds(inner, range)?;
        let tails = [
            Range::new(inner.low.min(window.low - 1), window.low - 1),
            Range::new(window.high + 1, inner.high.max(window.high + 1)),
        ];
        let images = tails.map(|tail| region.images(tail));
        let outcomes =
            images.each_ref().map(|images| ends.iter().map(|&end| region.outcome(end, images)).collect_vec());
        // A key that some table rejects spoils the answer, whatever else is made of it.
        let is_rejected = |outcomes: &[Option<Outcome>]| {
            ends.iter().zip(outcomes).any(|(&(id, _), outcome)| {
                *outcome == Some(Outcome::Fails) && region.filters[&graph.node(id).inputs[1]].is_none()
            })
        };
        let mut steps = Vec::new();
        let mut keys = window;
        if outcomes[0] != outcomes[1] && !outcomes.iter().all(|tail| is_rejected(tail)) {
            keys = Range::new((window.low - 1).max(range.low), (window.high + 1).min(range.high));
            steps.push(Step::Clamp([keys.low as i64, keys.high as i64]));
        }
        let mut keys = (keys.low as i64..=keys.high as i64).collect_vec();
        if let Some(rows) = region.counted_from_end(&ends) {
            keys.retain(|key| !(1 - rows..0).contains(key));
            steps.push(Step::FromEnd(rows));
        }
        let (users, partial) = region.users(&ends);
        let other = if window.high < range.high { window.high + 1 } else { (window.low - 1).max(range.low) };
        Some(Self { keys, other: other as i64, steps, users, partial })
    }
}

impl<'a> Region<'a> {
    fn of(graph: &'a Graph, root: Value) -> Self {
        let mut region = Self { graph, root, members: Vec::new(), filters: [(root, None)].into_iter().collect() };
        let mut pending: BTreeSet<_> = graph.users(root.node).collect();
        while let Some(id) = pending.pop_first() {
            let node = graph.node(id);
            let Some(member) = region.member(node) else { continue };
            region.members.push((id, member));
            let (port, filter) = match member {
                Member::Table { .. } => continue,
                Member::Move { port, .. } if !node.op.only_reshapes() => (port, Some(id)),
                _ => (0, node.inputs.iter().find_map(|input| *region.filters.get(input)?)),
            };
            region.filters.insert(Value::new(id, port), filter);
            pending.extend(graph.users(id));
        }
        region
    }

    fn member(&self, node: &Node) -> Option<Member> {
        let graph = self.graph;
        let is_inside = |operand: usize| self.filters.contains_key(&node.inputs[operand]);
        let reads_rows = matches!(node.op, Op::Gather { axis: 0, batch_dims: 0 } | Op::EmbeddingBag(_));
        if let Some(table) = graph.constant(node.inputs[0]).filter(|_| reads_rows) {
            return is_inside(1).then(|| Member::Table { rows: table.shape()[0] });
        }
        if node.op == Op::SparseFillEmptyRows {
            return is_inside(1).then_some(Member::Move { from: 1, port: 1 });
        }
        if node.op.only_moves() || node.op == Op::GatherNd {
            let is_index = node.inputs[1..].iter().any(|input| self.filters.contains_key(input));
            return (is_inside(0) && !is_index).then_some(Member::Move { from: 0, port: 0 });
        }
        let is_simple = matches!(
            node.op,
            Op::Compare(_)
                | Op::Select
                | Op::Cast(DType::I32 | DType::I64)
                | Op::Unary(Unary::Not)
                | Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::FloorDiv)
                | Op::Binary(Binary::Min | Binary::Max | Binary::And | Binary::Or)
        );
        let varying = node.inputs.iter().filter(|&&input| self.number(input).is_none());
        let mut places = varying.map(|input| Some((self.filters.get(input)?, &graph.ty(*input).shape)));
        let (_, shape) = places.all_equal_value().ok()??;
        (is_simple && *shape == node.types[0].shape).then_some(Member::Arithmetic)
    }

    /// The integer that a constant holds everywhere.
    fn number(&self, value: Value) -> Option<i128> {
        let element = self.graph.operands(value, &Op::Broadcast).map_or(value, |[element, _]| element);
        let constant = self.graph.constant(element).filter(|constant| !constant.dtype().is_float())?;
        Some(constant.uniform()?.to_i64s().ok()?.pop()?.into())
    }

    /// What each value may be for keys in this range.
    fn images(&self, keys: Range) -> FxHashMap<Value, Range> {
        let mut images: FxHashMap<_, _> = [(self.root, keys)].into_iter().collect();
        for &(id, member) in &self.members {
            let node = self.graph.node(id);
            let of = |input: &Value| self.number(*input).map_or_else(|| images[input], Range::only);
            let (port, image) = match member {
                Member::Move { from, port } => (port, of(&node.inputs[from])),
                Member::Arithmetic => (0, image(node, &node.inputs.iter().map(of).collect_vec())),
                Member::Table { .. } => continue,
            };
            images.insert(Value::new(id, port), image);
        }
        images
    }

    fn outcome(&self, (id, member): (NodeId, Member), images: &FxHashMap<Value, Range>) -> Option<Outcome> {
        let image = match member {
            Member::Table { rows } => {
                let ids = images[&self.graph.node(id).inputs[1]];
                if ids.high < 0 || ids.low >= rows as i128 {
                    return Some(Outcome::Fails);
                }
                ids
            }
            _ => images[&Value::new(id, 0)],
        };
        (image.low == image.high).then_some(Outcome::Always(image.low))
    }

    /// The least window outside which an end has one outcome on either side.
    fn window_of(&self, end: (NodeId, Member), inner: Range, whole: Range) -> Option<Range> {
        let outcome = |keys: Range| self.outcome(end, &self.images(keys));
        let holds_to = |last: i128, edge: i128| {
            let at_edge = outcome(Range::only(edge));
            at_edge == Some(Outcome::Fails) || at_edge == outcome(Range::only(last))
        };
        if !holds_to(inner.low, whole.low) || !holds_to(inner.high, whole.high) {
            return None;
        }
        let high = first_where(inner, |key| outcome(Range::new(key, inner.high)).is_some()) - 1;
        let low = first_where(inner, |key| outcome(Range::new(inner.low, key)).is_none());
        (low <= high + 1).then_some(Range::new(low, high))
    }

    /// The window, and the tables and comparisons that it serves.
    fn bounds(&self, inner: Range, whole: Range) -> Option<(Range, Vec<(NodeId, Member)>)> {
        let rows = |member: &Member| if let Member::Table { rows } = member { Some(*rows as i128) } else { None };
        let widest = FEW_KEYS.max(KEYS_PER_ROW * self.members.iter().filter_map(|(_, member)| rows(member)).max()?);
        let tables = self.members.iter().filter(|(_, member)| rows(member).is_some());
        let tests = self.members.iter().filter(|(id, _)| matches!(self.graph.node(*id).op, Op::Compare(_)));
        let mut all: Option<Range> = None;
        let mut ends = Vec::new();
        for &end in tables.chain(tests) {
            let Some(own) = self.window_of(end, inner, whole) else { continue };
            let joined = all.map_or(own, |all| Range::new(all.low.min(own.low), all.high.max(own.high)));
            if joined.high - joined.low < widest && (all.is_some() || rows(&end.1).is_some()) {
                all = Some(joined);
                ends.push(end);
            }
        }
        Some((all?, ends))
    }

    /// The number of rows, if the tables count a negative key from their end, and all else takes it for that row's.
    fn counted_from_end(&self, ends: &[(NodeId, Member)]) -> Option<i64> {
        let graph = self.graph;
        let table_rows =
            |&(_, member): &(NodeId, Member)| if let Member::Table { rows } = member { Some(rows) } else { None };
        let rows = ends.iter().filter_map(table_rows).all_equal_value().ok().filter(|&rows| rows > 1)?;
        let [negative, positive] = [Range::new(1 - rows as i128, -1), Range::new(1, rows as i128 - 1)];
        let images = [negative, positive].map(|keys| self.images(keys));
        let mut signs = Vec::new();
        for (id, _) in ends.iter().filter(|end| table_rows(end).is_some()) {
            let ids = graph.unshaped(graph.node(*id).inputs[1]);
            let given = wrapped_ids(graph, ids, rows)?;
            (graph.unshaped(graph.uncast(graph.unshaped(given))) == self.root).then_some(())?;
            signs.extend(
                graph.node(ids.node).inputs.first().map(|sign| sign.node).filter(|&sign| graph.is_used_once(sign)),
            );
        }
        let mut tests = ends.iter().filter(|end| table_rows(end).is_none() && !signs.contains(&end.0));
        let is_alike = |&end: &(NodeId, Member)| {
            let outcome = self.outcome(end, &images[0]);
            outcome.is_some() && outcome == self.outcome(end, &images[1])
        };
        tests.all(is_alike).then_some(rows as i64)
    }

    /// The nodes that are served by a window with these `ends`, and those of them that are partial.
    fn users(&self, ends: &[(NodeId, Member)]) -> (FxHashSet<NodeId>, FxHashSet<NodeId>) {
        let graph = self.graph;
        let mut users: FxHashSet<_> = ends.iter().map(|(id, _)| *id).collect();
        let mut partial = FxHashSet::default();
        for &(id, member) in self.members.iter().rev() {
            let port = if let Member::Move { port, .. } = member { port } else { 0 };
            let value = Value::new(id, port);
            if users.contains(&id) || !self.filters.contains_key(&value) {
                continue;
            }
            // What is made of a comparison alone is right for every key, or is not worked out.
            if graph.ty(value).dtype == DType::Bool || is_flag(graph, graph.node(id)) {
                continue;
            }
            let reads = |user: &NodeId| graph.node(*user).inputs.contains(&value) && graph.node(*user).op != Op::Shape;
            if !graph.is_output(id) && graph.users(id).filter(reads).all(|user| users.contains(&user)) {
                users.insert(id);
                partial.insert(id);
            }
        }
        (users, partial)
    }
}

/// Whether the node makes a number of a boolean.
fn is_flag(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Cast(_)) && graph.ty(node.inputs[0]).dtype == DType::Bool
}

/// The first of `keys` that satisfies a test which all later ones do too, or else the one after the last.
fn first_where(keys: Range, holds: impl Fn(i128) -> bool) -> i128 {
    let mut open = keys.low..keys.high + 1;
    while !open.is_empty() {
        let middle = (open.start + open.end).div_euclid(2);
        open = if holds(middle) { open.start..middle } else { middle + 1..open.end };
    }
    open.start
}

/// What an arithmetic node gives for operands in these ranges.
fn image(node: &Node, x: &[Range]) -> Range {
    let whole = Range::of_type(node.types[0].dtype);
    let is_bool = node.types[0].dtype == DType::Bool;
    let at_corners = |function: fn(i128, i128) -> i128| {
        let corners = [x[0].low, x[0].high].into_iter().cartesian_product([x[1].low, x[1].high]);
        let (low, high) = corners.map(|(a, b)| function(a, b)).minmax().into_option().expect("there are four");
        Range::new(low, high)
    };
    #[expect(clippy::wildcard_enum_match_arm, reason = "anything else may give any number")]
    let exact = match node.op {
        Op::Cast(_) => x[0],
        Op::Unary(Unary::Not) if is_bool => Range::new(1 - x[0].high, 1 - x[0].low),
        Op::Binary(Binary::Add) => at_corners(|a, b| a + b),
        Op::Binary(Binary::Sub) => at_corners(|a, b| a - b),
        Op::Binary(Binary::Mul) => at_corners(i128::saturating_mul),
        Op::Binary(Binary::FloorDiv) if x[1].low > 0 => at_corners(i128::div_euclid),
        Op::Binary(Binary::Min) => at_corners(i128::min),
        Op::Binary(Binary::Max) => at_corners(i128::max),
        Op::Binary(Binary::And) if is_bool => at_corners(i128::min),
        Op::Binary(Binary::Or) if is_bool => at_corners(i128::max),
        Op::Compare(Compare::Less) => at_corners(|a, b| (a < b).into()),
        Op::Compare(Compare::LessEqual) => at_corners(|a, b| (a <= b).into()),
        Op::Compare(Compare::Equal) if x[0].high < x[1].low || x[1].high < x[0].low => Range::only(0),
        Op::Compare(Compare::Equal) if x[0].low == x[0].high && x[0] == x[1] => Range::only(1),
        Op::Select if x[0].low == x[0].high => x[2 - x[0].low as usize],
        Op::Select => Range::new(x[1].low.min(x[2].low), x[1].high.max(x[2].high)),
        _ => whole,
    };
    match exact {
        _ if exact.is_within(whole) => exact,
        Range { low, high } if low == high => {
            Range::only((low - whole.low).rem_euclid(whole.high - whole.low + 1) + whole.low)
        }
        _ => whole,
    }
}
