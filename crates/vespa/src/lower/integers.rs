//! Integers in Vespa's doubles, which are exact up to 2^53 and never wrap around.
//!
//! A larger integer may be moved about, compared with a small one, or become a float: rounding does not show there.
//! Arithmetic must be exact. If it is so only while a 64-bit input is small, as a count or a length is, that input gets
//! a limit, which `encode` and the profile both check. What no limit makes exact is refused, and so is whatever shows
//! that an input is a hash, since a hash would pass any limit.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::facts::ranges::{Assumptions, Range, Ranges};
use tfport_ir::op::{Binary, Reduce, Unary};
use tfport_ir::{Graph, Node, NodeId, Op, Result, Value, ensure};
use tfport_passes::partition::Partition;
use tfport_tensor::DType;

/// Doubles hold every integer below this, and no other integer is rounded to one of those.
pub(super) const EXACT: i128 = 1 << 53;
/// More entries in one list than a query or a document has room for.
const LONGEST_AXIS: i128 = 1 << 21;
/// The limits that are tried, widest first. The last is the range of int32.
const LIMITS: [Range; 3] = [limit(52), limit(40), limit(31)];

const fn limit(bits: u32) -> Range {
    Range::new(-(1 << bits), (1 << bits) - 1)
}

pub(crate) struct Integers<'a> {
    graph: &'a Graph,
    partition: &'a Partition<'a>,
    /// With the limits in force.
    ranges: Ranges<'a>,
    /// The values that, for all the graph says, may be 64-bit ids, or be what is left of such in a narrower type.
    raw: FxHashSet<Value>,
    /// For values that Vespa is given, and for floats that become integers.
    limits: FxHashMap<Value, Range>,
}

fn ranges_with<'a>(graph: &'a Graph, bounds: &FxHashMap<Value, Range>) -> Ranges<'a> {
    // One example's row splits and row lengths count the entries of a list.
    let counts_entries = |value: &Value| {
        let contents = graph.ty(*value).contents.as_ref();
        contents.is_some_and(|all| all.iter().all(|dim| dim.known() == Some(0) || dim.name().is_some()))
    };
    let counts = graph.inputs().iter().map(|(_, value)| *value).filter(counts_entries);
    let bounds = counts.map(|value| (value, Range::new(0, LONGEST_AXIS))).chain(bounds.clone()).collect();
    Ranges::new(graph, &Assumptions { longest_axis: LONGEST_AXIS, bounds })
}

impl<'a> Integers<'a> {
    /// Vespa is given the results of the first part.
    pub fn of(partition: &'a Partition<'a>) -> Self {
        let graph = partition.graph();
        let limits = FxHashMap::default();
        let mut found =
            Self { graph, partition, ranges: ranges_with(graph, &limits), raw: FxHashSet::default(), limits };
        found.find_raw();
        found.choose_limits();
        found
    }

    pub fn range(&self, value: Value) -> Range {
        self.ranges.of(value)
    }

    pub fn is_raw(&self, value: Value) -> bool {
        self.raw.contains(&value)
    }

    /// Whether a double may not hold the value, in spite of the limits.
    pub fn is_rounded(&self, value: Value) -> bool {
        self.is_raw(value) && self.is_wide(&self.ranges, value)
    }

    pub fn limit(&self, value: Value) -> Option<Range> {
        self.limits.get(&value).copied()
    }

    pub fn may_wrap(&self, value: Value) -> bool {
        self.ranges.may_wrap(value)
    }

    /// Whether a product needs more digits than a double has, before it wraps around.
    pub fn is_long_product(&self, value: Value) -> bool {
        self.ranges.unwrapped(value).magnitude() >= EXACT
    }

    /// Fails unless doubles give the node's results.
    pub fn check(&self, id: NodeId, node: &Node) -> Result<()> {
        ensure!(
            !self.treats_as_hash(node),
            "Vespa cannot do arithmetic on 64-bit ids, since its numbers are exact only up to 2^53"
        );
        ensure!(
            !node.op.bodies().is_empty() || self.is_exact(&self.ranges, id, node),
            "these integers can pass 2^53, where Vespa's numbers are no longer exact"
        );
        Ok(())
    }

    /// Whether the node needs every digit of an id that must be expected to have 64 bits.
    pub fn treats_as_hash(&self, node: &Node) -> bool {
        let raw = node.inputs.iter().filter(|&&input| self.is_raw(input)).count();
        let takes_one = matches!(node.op, Op::Compare(_) | Op::Binary(Binary::Add | Binary::Sub | Binary::Mul));
        let takes_none = matches!(node.op, Op::Binary(_) | Op::Bitcast(_))
            && !matches!(node.op, Op::Binary(Binary::Min | Binary::Max));
        if takes_one { raw > 1 } else { takes_none && raw > 0 }
    }

    /// The values at which the large integers among the node's operands start.
    pub fn sources(&self, node: &Node) -> Vec<Value> {
        let mut pending = carried(node).to_vec();
        let mut seen = FxHashSet::default();
        let mut found = Vec::new();
        while let Some(value) = pending.pop() {
            let is_large = self.is_raw(value) || self.is_wide(&self.ranges, value) || self.limits.contains_key(&value);
            if !is_large || !seen.insert(value) {
                continue;
            }
            let node = self.graph.node(value.node);
            if self.is_given(value.node) || self.is_cast_from_float(node) {
                found.push(value);
            } else {
                pending.extend(carried(node));
            }
        }
        found
    }

    fn is_given(&self, id: NodeId) -> bool {
        let op = &self.graph.node(id).op;
        matches!(op, Op::Input(_)) || self.partition.is_first(id) && !matches!(op, Op::Const(_) | Op::Table(_))
    }

    fn is_cast_from_float(&self, node: &Node) -> bool {
        matches!(node.op, Op::Cast(_)) && self.graph.ty(node.inputs[0]).dtype.is_float()
    }

    fn is_wide(&self, ranges: &Ranges<'_>, value: Value) -> bool {
        self.graph.ty(value).dtype.is_integer() && ranges.of(value).magnitude() >= EXACT
    }

    fn find_raw(&mut self) {
        // A float that becomes an integer loses no digit in a double, however large it is.
        let mut from_floats = FxHashSet::default();
        for (id, node) in self.graph.nodes() {
            let has_raw = carried(node).iter().any(|input| self.raw.contains(input));
            let has_float = self.is_cast_from_float(node) || carried(node).iter().any(|x| from_floats.contains(x));
            for port in (0..node.types.len()).filter(|&port| node.types[port].dtype.is_integer()) {
                let value = Value::new(id, port);
                let is_wide = self.is_wide(&self.ranges, value);
                let is_narrowed = has_raw && !self.is_given(id) && self.range(value).magnitude() >= 1 << 31;
                if has_float && !has_raw {
                    from_floats.insert(value);
                } else if is_wide || is_narrowed {
                    self.raw.insert(value);
                }
            }
        }
    }

    fn choose_limits(&mut self) {
        let is_settled = |ranges: &Ranges<'_>, id: NodeId, node: &Node| {
            self.is_exact(ranges, id, node) && !(self.needs_labels(id, node) && ranges.may_wrap(Value::new(id, 0)))
        };
        let is_open = |(id, node): &(NodeId, &Node)| {
            !self.is_given(*id) && !self.treats_as_hash(node) && !is_settled(&self.ranges, *id, node)
        };
        let mut open = self.graph.nodes().filter(is_open).map(|(id, node)| (id, self.sources(node))).collect_vec();
        let mut limits = FxHashMap::default();
        for limit in LIMITS {
            open.retain(|(_, sources)| !sources.is_empty());
            if open.is_empty() {
                break;
            }
            let trial = open.iter().flat_map(|(_, sources)| sources).map(|&source| (source, limit)).collect();
            let ranges = ranges_with(self.graph, &trial);
            for (_, sources) in open.iter_mut().filter(|(id, _)| is_settled(&ranges, *id, self.graph.node(*id))) {
                limits.extend(sources.drain(..).map(|source| (source, limit)));
            }
        }
        if !limits.is_empty() {
            self.ranges = ranges_with(self.graph, &limits);
            self.limits = limits;
        }
    }

    /// Whether the node narrows ids that are best left as labels, which cannot wrap around: a list, or a table's keys.
    fn needs_labels(&self, id: NodeId, node: &Node) -> bool {
        if node.op != Op::Cast(DType::I32) || !self.is_raw(node.inputs[0]) {
            return false;
        }
        let mut pending = vec![id];
        while let Some(id) = pending.pop() {
            for user in self.graph.users(id) {
                let op = &self.graph.node(user).op;
                if *op == Op::TableLookup {
                    return true;
                }
                pending.extend((op.only_reshapes() || matches!(op, Op::Cast(_))).then_some(user));
            }
        }
        node.types[0].count() != Some(1)
    }

    fn is_exact(&self, ranges: &Ranges<'_>, id: NodeId, node: &Node) -> bool {
        let wide = carried(node).iter().filter(|&&input| self.is_wide(ranges, input)).collect_vec();
        let orders = matches!(node.op, Op::ArgReduce { .. } | Op::TopK | Op::SearchSorted { .. } | Op::Unique);
        if orders || !node.op.bodies().is_empty() {
            return !wide.iter().any(|&&input| self.is_raw(input));
        }
        let Some(dtype) = node.types.first().map(|ty| ty.dtype).filter(|dtype| dtype.is_integer()) else { return true };
        let result = Value::new(id, 0);
        if let Op::Reduce { reduce: Reduce::Mean, axes, .. } = &node.op {
            let count = ranges.count(node.inputs[0], axes.iter().copied()).high;
            return ranges.of(node.inputs[0]).magnitude().saturating_mul(count) < EXACT;
        }
        // Sizes are computed from the lengths of axes, which are small.
        let is_size = node.types[0].contents.as_ref().is_some_and(|dims| dims.iter().all(|dim| dim.is_size()));
        let is_split = node.op == Op::Binary(Binary::Mul) && dtype.width() <= Some(4);
        let computes = computes(&node.op) || ranges.may_wrap(result);
        !computes || is_size || is_split || wide.is_empty() && ranges.unwrapped(result).magnitude() < EXACT
    }
}

/// Whether the results may be other numbers than the operands.
fn computes(op: &Op) -> bool {
    let chooses = matches!(op, Op::Binary(Binary::Min | Binary::Max));
    matches!(op, Op::Binary(_)) && !chooses
        || matches!(
            op,
            Op::Unary(Unary::Not)
                | Op::MatMul { .. }
                | Op::Bincount { .. }
                | Op::Cumulative { .. }
                | Op::Reduce { reduce: Reduce::Sum | Reduce::Prod, .. }
                | Op::Segment(Reduce::Sum | Reduce::Prod)
                | Op::ScatterNd(Some(Reduce::Sum | Reduce::Prod))
        )
}

/// The operands whose numbers reach the results. An index that is rounded is out of range either way.
fn carried(node: &Node) -> &[Value] {
    let inputs = &node.inputs[..];
    if matches!(node.op, Op::Gather { .. } | Op::GatherNd | Op::Segment(_) | Op::Slice { .. } | Op::TableLookup) {
        &inputs[..1]
    } else if matches!(node.op, Op::OneHot(_) | Op::Shape | Op::EmbeddingBag(_)) {
        &[]
    } else if matches!(node.op, Op::Bincount { .. }) {
        &inputs[2..]
    } else {
        inputs
    }
}
