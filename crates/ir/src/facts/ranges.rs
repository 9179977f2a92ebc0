//! The least and the greatest value that the elements of each integer tensor can have, if the run gets that far.
//!
//! A range comes from a value's operands alone, never from its uses: an id is not taken to be inside a table because
//! it is looked up there. The ranges can therefore show that a check is needless.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_tensor::{Constant, DType};

use crate::op::{Binary, Compare, Cross, Reduce, Text, Unary};
use crate::{Dim, Graph, Node, Op, Value};

/// The integers from `low` to `high`, both included. Arithmetic on ranges saturates, far outside every type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Range {
    pub low: i128,
    pub high: i128,
}

impl Range {
    /// Says nothing.
    pub const ANY: Self = Self::new(-i128::MAX, i128::MAX);

    pub const fn new(low: i128, high: i128) -> Self {
        Self { low, high }
    }

    pub const fn only(value: i128) -> Self {
        Self::new(value, value)
    }

    /// What a type can hold. A boolean is 0 or 1, and floats and strings have no bounds.
    pub fn of_type(dtype: DType) -> Self {
        let span = 1i128 << (8 * dtype.width().unwrap_or(8));
        match dtype {
            DType::Bool => Self::new(0, 1),
            _ if dtype.is_unsigned() => Self::new(0, span - 1),
            _ if dtype.is_integer() => Self::new(-span / 2, span / 2 - 1),
            _ => Self::ANY,
        }
    }

    /// What an integer constant holds, if it can be read.
    pub fn of_constant(constant: &Constant) -> Option<Self> {
        let values = constant.uniform().map_or_else(|| constant.load(), Ok).ok()?.to_i64s().ok()?;
        let widened =
            |value: i64| if constant.dtype() == DType::U64 { value.cast_unsigned().into() } else { value.into() };
        Some(values.into_iter().map(widened).map(Self::only).reduce(Self::union).unwrap_or(Self::only(0)))
    }

    pub fn contains(self, value: i128) -> bool {
        (self.low..=self.high).contains(&value)
    }

    pub fn is_within(self, outer: Self) -> bool {
        outer.low <= self.low && self.high <= outer.high
    }

    /// Whether every value is a position on an axis of this size.
    pub fn indexes(self, size: usize) -> bool {
        self.is_within(Self::new(0, size as i128 - 1))
    }

    /// The greatest absolute value.
    pub fn magnitude(self) -> i128 {
        self.low.saturating_abs().max(self.high.saturating_abs())
    }

    fn union(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    /// The part inside `bounds`, or the nearest of their values if there is none.
    fn clamped(self, bounds: Self) -> Self {
        Self::new(self.low.clamp(bounds.low, bounds.high), self.high.clamp(bounds.low, bounds.high))
    }

    /// The results of a function that is monotonic in each argument while the other is fixed.
    fn at_corners(self, other: Self, function: fn(i128, i128) -> i128) -> Self {
        let corners = [self.low, self.high].into_iter().cartesian_product([other.low, other.high]);
        corners.map(|(a, b)| Self::only(function(a, b).max(Self::ANY.low))).reduce(Self::union).unwrap_or(Self::ANY)
    }

    fn plus(self, other: Self) -> Self {
        self.at_corners(other, i128::saturating_add)
    }

    fn times(self, other: Self) -> Self {
        self.at_corners(other, i128::saturating_mul)
    }

    /// The products of at most `count` values.
    fn products(self, count: i128) -> Self {
        let largest = self.magnitude().max(1).saturating_pow(count.clamp(0, 128) as u32);
        Self::new(if self.low < 0 { -largest } else { 0 }, largest)
    }

    /// The results of combining a number of values that lies in `count`. The least or greatest of none is `dtype`'s end.
    fn reduced(self, reduce: Reduce, count: Self, dtype: DType) -> Self {
        let or_if_none = |identity: i128| if count.low == 0 { self.union(Self::only(identity)) } else { self };
        match reduce {
            Reduce::Sum => self.times(count),
            Reduce::Prod => self.products(count.high),
            Reduce::Mean if dtype.width() == Some(8) && !self.times(count).is_within(Self::of_type(dtype)) => Self::ANY,
            Reduce::Mean => or_if_none(0),
            Reduce::Min => or_if_none(Self::of_type(dtype).high),
            Reduce::Max => or_if_none(Self::of_type(dtype).low),
        }
    }
}

/// What the caller knows beyond the graph.
#[derive(Debug, Clone)]
pub struct Assumptions {
    /// No axis of unknown size is longer. By default a size fits int32, as TensorFlow's shape ops need it to.
    pub longest_axis: i128,
    /// Ranges that some values are known to keep to.
    pub bounds: FxHashMap<Value, Range>,
}

impl Default for Assumptions {
    fn default() -> Self {
        Self { longest_axis: i32::MAX.into(), bounds: FxHashMap::default() }
    }
}

/// The range of each value of one graph. A body is a graph of its own, whose inputs may hold anything.
pub struct Ranges<'a> {
    graph: &'a Graph,
    longest_axis: i128,
    unwrapped: Vec<Vec<Range>>,
}

impl<'a> Ranges<'a> {
    /// Reads the graph's integer constants, and no others.
    pub fn new(graph: &'a Graph, assumptions: &Assumptions) -> Self {
        let mut ranges = Self { graph, longest_axis: assumptions.longest_axis, unwrapped: Vec::new() };
        for (id, node) in graph.nodes() {
            let of_port = |port: usize| {
                let dtype = node.types[port].dtype;
                let whole = Range::of_type(dtype);
                let found = if dtype.is_integer() { ranges.rule(node, port).unwrap_or(whole) } else { whole };
                match assumptions.bounds.get(&Value::new(id, port)) {
                    Some(&bounds) if found.is_within(whole) => found.clamped(bounds),
                    Some(&bounds) => whole.clamped(bounds),
                    None => found,
                }
            };
            let results = (0..node.types.len()).map(of_port).collect();
            ranges.unwrapped.push(results);
        }
        ranges
    }

    /// What the elements can be. For a table, those are its values.
    pub fn of(&self, value: Value) -> Range {
        if self.may_wrap(value) { Range::of_type(self.graph.ty(value).dtype) } else { self.unwrapped(value) }
    }

    /// What the elements would be if the node that gives them did not wrap around to fit its type.
    pub fn unwrapped(&self, value: Value) -> Range {
        self.unwrapped[value.node.index()][value.port()]
    }

    pub fn may_wrap(&self, value: Value) -> bool {
        !self.unwrapped(value).is_within(Range::of_type(self.graph.ty(value).dtype))
    }

    /// How many elements `value` has along these axes together.
    pub fn count(&self, value: Value, axes: impl IntoIterator<Item = usize>) -> Range {
        let dims = self.graph.ty(value).shape.as_deref().unwrap_or_default();
        axes.into_iter().map(|axis| self.size(dims.get(axis))).fold(Range::only(1), Range::times)
    }

    fn size(&self, dim: Option<&Dim>) -> Range {
        dim.and_then(Dim::known).map_or(Range::new(0, self.longest_axis), |size| Range::only(size.into()))
    }

    /// `None` where the result may be anything that its type holds.
    fn rule(&self, node: &Node, port: usize) -> Option<Range> {
        let dtype = node.types[port].dtype;
        let x = |operand: usize| self.of(node.inputs[operand]);
        let dims = |operand: usize| self.graph.ty(node.inputs[operand]).shape.as_deref();
        let length = |operand: usize, axis: usize| self.count(node.inputs[operand], [axis]);
        let last_length = |operand: usize| self.size(dims(operand).and_then(<[Dim]>::last));
        let up_to = |count: Range| Range::new(0, count.high);
        let below = |count: Range| Range::new(0, (count.high - 1).max(0));
        let any_size = self.size(None);
        let longest = |dims: &[Dim]| dims.iter().map(|dim| self.size(Some(dim))).reduce(Range::union);
        let copied = || node.copied_operands(port).into_iter().map(x).reduce(Range::union);
        Some(match &node.op {
            Op::Const(constant) => Range::of_constant(constant)?,
            Op::Table(table) => {
                let shards = table.shards.iter().map(|shard| Range::of_constant(&shard.values));
                shards.collect::<Option<Vec<_>>>()?.into_iter().reduce(Range::union)?
            }
            Op::Unary(unary) => of_unary(*unary, x(0))?,
            Op::Binary(binary) => of_binary(*binary, x(0), x(1))?,
            Op::Select => {
                let chosen = self.given(node.inputs[0], true, node.inputs[1]);
                chosen.union(self.given(node.inputs[0], false, node.inputs[2]))
            }
            // What becomes of NaN, and of a float that does not fit, is not defined.
            Op::Cast(_) if self.graph.ty(node.inputs[0]).dtype.is_float() => return None,
            Op::Cast(_) => x(0),
            Op::Reshape | Op::Unsqueeze(_) | Op::Squeeze(_) | Op::Transpose(_) | Op::Broadcast | Op::Tile => copied()?,
            Op::Slice { .. } | Op::Gather { .. } | Op::GatherNd | Op::Partition(_) | Op::Concat(_) => copied()?,
            Op::Pad | Op::RaggedToDense | Op::SparseToDense { .. } => copied()?,
            Op::TableLookup | Op::TableInsert | Op::TableRemove => copied()?,
            Op::ScatterNd(None | Some(Reduce::Min | Reduce::Max)) => copied()?,
            Op::Unique | Op::TopK | Op::RaggedGather { .. } | Op::SparseFillEmptyRows if copied().is_some() => {
                copied()?
            }
            Op::ScatterNd(Some(Reduce::Prod)) => x(0).times(x(2).products(length(1, 0).high)),
            Op::ScatterNd(Some(Reduce::Sum | Reduce::Mean)) => x(0).plus(x(2).times(up_to(length(1, 0)))),
            Op::Shape => dims(0).and_then(longest).unwrap_or(any_size),
            Op::Range if x(2).low > 0 => Range::new(x(0).low, (x(1).high - 1).max(x(0).low)),
            Op::Range => x(0).union(x(1)),
            Op::Where => below(longest(dims(0)?)?),
            Op::OneHot(_) | Op::Bincount { binary: true, .. } => Range::new(0, 1),
            Op::Stitch => (node.inputs.len() / 2..node.inputs.len()).map(x).fold(Range::only(0), Range::union),
            Op::Unique | Op::TopK => below(last_length(0)),
            Op::SearchSorted { .. } => up_to(last_length(0)),
            Op::Bucketize => up_to(last_length(1)),
            Op::ArgReduce { axis, .. } => below(length(0, *axis)),
            Op::NonMaxSuppression => below(length(0, 0)),
            Op::Reduce { reduce, axes, .. } => {
                x(0).reduced(*reduce, self.count(node.inputs[0], axes.iter().copied()), dtype)
            }
            Op::Cumulative { reduce, axis, .. } => x(0).reduced(*reduce, up_to(length(0, *axis)), dtype),
            Op::Segment(reduce) => x(0).reduced(*reduce, up_to(length(0, 0)), dtype),
            Op::MatMul { transpose_a, .. } => {
                let summed = dims(0)?.len().checked_sub(1 + usize::from(*transpose_a))?;
                x(0).times(x(1)).times(length(0, summed))
            }
            Op::Bincount { .. } if node.inputs.len() > 2 => x(2).times(up_to(length(0, 1))),
            Op::Bincount { .. } => up_to(length(0, 1)),
            Op::SegmentCount => up_to(x(0).plus(Range::only(1)).union(Range::only(0))),
            Op::SegmentIds => below(length(0, 0).plus(Range::only(-1))),
            Op::RaggedRange if port == 1 => x(0).union(x(1)),
            Op::SparseFillEmptyRows if port == 0 => x(0).union(up_to(x(2))),
            Op::Cross(Cross::Hashed { buckets, .. }) | Op::Text(Text::Hash { buckets, .. }) if port == 0 => {
                Range::new(0, i128::from(buckets.checked_sub(1)?))
            }
            Op::Text(Text::Length { .. }) => Range::new(0, i32::MAX.into()),
            Op::Text(Text::Decode { .. }) if port == 1 => Range::new(0, u32::from(char::MAX).into()),
            Op::Text(Text::Tokenize(_)) => Range::new(-1, i32::MAX.into()),
            Op::TableSize => up_to(Range::of_type(DType::U32)),
            Op::Text(Text::Split { .. } | Text::SplitAny { .. }) => any_size.union(length(0, 0)),
            Op::RaggedGather { .. }
            | Op::RaggedRange
            | Op::SparseFillEmptyRows
            | Op::Cross(_)
            | Op::Text(Text::NGrams(_))
            | Op::ListLength => up_to(self.sizes_of_results(node)),
            Op::Input(_)
            | Op::Random { .. }
            | Op::Compare(_)
            | Op::Bitcast(_)
            | Op::Softmax { .. }
            | Op::Dense { .. }
            | Op::LayerNorm { .. }
            | Op::Recur { .. }
            | Op::Conv { .. }
            | Op::ConvTranspose { .. }
            | Op::Pool { .. }
            | Op::Forest(_)
            | Op::Fourier { .. }
            | Op::EmbeddingBag(_)
            | Op::SparseReshape
            | Op::Text(_)
            | Op::ParseExample(_)
            | Op::ListReserve(_)
            | Op::ListFromTensor
            | Op::ListGet
            | Op::ListSet { .. }
            | Op::ListResize
            | Op::ListStack
            | Op::ListConcat
            | Op::Case(_)
            | Op::While { .. }
            | Op::Assert(_)
            | Op::Keep
            | Op::State(_)
            | Op::Commit(_) => return None,
        })
    }

    /// Splits and positions point into one of the node's other results.
    fn sizes_of_results(&self, node: &Node) -> Range {
        let dims = node.types.iter().flat_map(|ty| ty.shape.iter().flatten());
        dims.map(|dim| self.size(Some(dim))).fold(self.size(None), Range::union)
    }

    /// The range of `value` at the elements where `condition` has this `truth`.
    fn given(&self, condition: Value, truth: bool, value: Value) -> Range {
        let mut range = self.of(value);
        let mut pending = vec![(condition, truth)];
        // A few clauses are all that a bounds check has.
        for _ in 0..16 {
            let Some((condition, truth)) = pending.pop() else { break };
            let Node { op, inputs, .. } = self.graph.node(condition.node);
            if *op == Op::Unary(Unary::Not) {
                pending.push((inputs[0], !truth));
            } else if *op == Op::Binary(if truth { Binary::And } else { Binary::Or }) {
                pending.extend(inputs.iter().map(|&clause| (clause, truth)));
            } else if let Op::Compare(compare @ (Compare::Less | Compare::LessEqual)) = op {
                let [lower, upper] = if truth { [inputs[0], inputs[1]] } else { [inputs[1], inputs[0]] };
                let gap = i128::from((*compare == Compare::Less) == truth);
                if value == lower {
                    range = range.clamped(Range::new(Range::ANY.low, self.of(upper).high - gap));
                } else if value == upper {
                    range = range.clamped(Range::new(self.of(lower).low + gap, Range::ANY.high));
                }
            }
        }
        range
    }
}

fn of_unary(unary: Unary, x: Range) -> Option<Range> {
    Some(match unary {
        Unary::Abs => Range::new(0, x.magnitude()),
        Unary::Neg => x.times(Range::only(-1)),
        Unary::Sign => Range::new(x.low.signum(), x.high.signum()),
        Unary::Relu => x.clamped(Range::new(0, Range::ANY.high)),
        Unary::Relu6 => x.clamped(Range::new(0, 6)),
        _ => return None,
    })
}

fn of_binary(binary: Binary, a: Range, b: Range) -> Option<Range> {
    let are_natural = a.low >= 0 && b.low >= 0;
    Some(match binary {
        Binary::Add => a.plus(b),
        Binary::Sub => a.plus(b.times(Range::only(-1))),
        Binary::Mul => a.times(b),
        Binary::Min => a.at_corners(b, i128::min),
        Binary::Max => a.at_corners(b, i128::max),
        Binary::Div if b.low > 0 => a.at_corners(b, |a, b| a / b),
        Binary::FloorDiv if b.low > 0 => a.at_corners(b, i128::div_euclid),
        Binary::Div | Binary::FloorDiv if b.low == 0 => a.union(Range::only(0)),
        Binary::Div | Binary::FloorDiv => a.times(Range::new(-1, 1)),
        Binary::FloorMod => Range::new((b.low + 1).min(0), (b.high - 1).max(0)),
        Binary::TruncMod => {
            let largest = (b.magnitude() - 1).max(0);
            a.union(Range::only(0)).clamped(Range::new(-largest, largest))
        }
        Binary::Pow => a.products(b.high),
        Binary::And if a.low >= 0 || b.low >= 0 => {
            Range::new(0, [a, b].into_iter().filter(|side| side.low >= 0).map(|side| side.high).min()?)
        }
        Binary::Or | Binary::Xor if are_natural => Range::new(0, a.high + b.high),
        Binary::ShiftRight => a.union(Range::only(0)),
        Binary::ShiftLeft => a.times(Range::new(1, 1 << b.high.clamp(0, 64))),
        Binary::And | Binary::Or | Binary::Xor | Binary::Atan2 => return None,
    })
}
