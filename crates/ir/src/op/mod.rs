//! The primitives. Each variant's comment is its contract: `(operands) -> results`.
//!
//! - Where nothing else is said, a primitive behaves as TensorFlow's CPU kernel of the same purpose does, errors too.
//! - An *index* operand is int32 or int64. Sizes, shapes, counts and all index results are int64.
//! - Operands have a known rank, except where a comment says *any rank*.
//! - A type's sizes hold if the run succeeds. Kernels still check what they are given.

mod elementwise;
mod example;
mod forest;
mod nn;
mod proto;
mod text;
mod tokenizer;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use elementwise::{Binary, Compare, Reduce, Unary};
pub use example::{Feature, FeatureKind};
pub use forest::{Forest, Test, Tree, TreeNode, WeightedFeature};
pub use nn::{CellKind, Padding, Pool, Window};
pub use proto::{ProtoEncoding, ProtoField};
pub use text::{Csv, Malformed, NGrams, NumberFormat, StringHash, Text};
use tfport_tensor::{Constant, DType};
pub use tokenizer::{Framing, Normalizer, Tokenizer, WordPiece};

use crate::{Graph, Table};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Op {
    // Sources
    /// `() -> the graph's input of this number`
    Input(usize),
    /// `() -> tensor`
    Const(Constant),
    /// `(shape) -> floats`, uniform in [0, 1) or standard normal. Never folded or merged.
    Random {
        dtype: DType,
        normal: bool,
    },

    // Elementwise, with NumPy's broadcasting; any rank
    /// `(x) -> y`
    Unary(Unary),
    /// `(a, b) -> y`, all of one type
    Binary(Binary),
    /// `(a, b) -> bool`. Strings and booleans can only be equal or not.
    Compare(Compare),
    /// `(bool, if true, if false) -> y`
    Select,
    /// `(x) -> y` between numbers and booleans. Floats truncate; integers wrap.
    Cast(DType),
    /// `(x) -> y`: the same bits as a type of the same width
    Bitcast(DType),

    // Layout
    /// `(x of any rank) -> [rank]`
    Shape,
    /// `(x of any rank, shape) -> y`. One size may be -1. A 0 means 0; if there is one, the -1 is worked out
    /// from the non-zero sizes on both sides.
    Reshape,
    /// `(x) -> y` with a new axis of size 1 at this position
    Unsqueeze(usize),
    /// `(x) -> y` without this axis, whose size must be 1
    Squeeze(usize),
    /// `(x) -> y`, whose axis `i` is `x`'s axis `permutation[i]`
    Transpose(Vec<usize>),
    /// `(x of any rank, shape) -> y` of exactly that shape
    Broadcast,
    /// `(x, repeats per axis) -> y`
    Tile,
    /// `(parts…) -> y` along this axis
    Concat(usize),
    /// `(x, start, end) -> x[start:end:step]` on one axis, as in Python: the scalar bounds count from the end if
    /// negative, and are clamped. An open end is `i64::MAX`, or `i64::MIN` for a negative step.
    Slice {
        axis: usize,
        step: i64,
    },
    /// `(x, [rank, 2] amounts before and after, scalar filler) -> y`. No amount is negative.
    Pad,
    /// `(start, limit, delta) -> [n]`, from scalars of one number type
    Range,

    // Indexing. An index that is negative or too large is an error.
    /// `(x, indices of any rank) -> x.shape[..axis] + indices.shape[batch_dims..] + x.shape[axis + 1..]`.
    /// With `axis` 0, `x` may have any rank too.
    Gather {
        axis: usize,
        batch_dims: usize,
    },
    /// `(x, indices [.., k]) -> indices.shape[..-1] + x.shape[k..]`, where `k` is known
    GatherNd,
    /// `(x, indices [n, k], updates [n] + x.shape[k..]) -> x, updated`. `k` is known and positive. Updates are
    /// combined with the old value by a sum, product, minimum or maximum; with `None`, the last one replaces it.
    ScatterNd(Option<Reduce>),
    /// `(bool) -> [n, rank]`: the coordinates of the true elements, in row-major order
    Where,
    /// `(indices of any rank, scalar depth) -> indices.shape + [depth]` of ones and zeros of a number type or bool.
    /// An index out of range gives only zeros.
    OneHot(DType),
    /// `(x, int32 partitions [n]) -> one tensor per partition` of `x`'s rows, in order
    Partition(usize),
    /// `(k index vectors, then k tensors with as many rows) -> [largest index + 1, ..]`. Later rows win; rows that
    /// no index names are zeros.
    Stitch,
    /// `([n]) -> (the distinct values by first occurrence, [n] positions among them)`
    Unique,
    /// `(sorted [b, n], values [b, m]) -> [b, m]`: how many of the row are less than each value, or with `right`
    /// no greater
    SearchSorted {
        right: bool,
    },
    /// `(numbers of any rank, sorted float32 boundaries [n]) -> int32`: how many boundaries are no greater than
    /// each number. NaN gives `n`.
    Bucketize,
    /// `(x, scalar k) -> (values, positions)` on the last axis, largest first; ties go to the lower position
    TopK,

    // Reductions
    /// `(x) -> y` over sorted, distinct axes. Nothing gives the identity: -inf for a float maximum, NaN for a mean.
    Reduce {
        reduce: Reduce,
        axes: Vec<usize>,
        keep_dims: bool,
    },
    /// `(x) -> positions` of the first largest, or smallest, element; the axis is dropped
    ArgReduce {
        largest: bool,
        axis: usize,
    },
    /// `(x) -> y`: running sums or products
    Cumulative {
        reduce: Reduce,
        axis: usize,
        exclusive: bool,
        reverse: bool,
    },
    /// `(x) -> y` on the last axis
    Softmax {
        log: bool,
    },

    /// `(real [.., n], period, count, optional imaginary [.., n]) -> (real, imaginary) [.., count]`: element `k` is the
    /// sum of `x[j] · exp(-2πi jk / period)`, with a plus if `inverse`. Neither `n` nor `count` is more than `period`,
    /// for which 0 counts as 1.
    Fourier {
        inverse: bool,
    },

    // Linear algebra and neural networks. Channels come last.
    /// `(a, b) -> y` on the last two axes; the others broadcast
    MatMul {
        transpose_a: bool,
        transpose_b: bool,
    },
    /// `(x [.., k], weights [k, n], optional bias [n]) -> activation(x · weights + bias)`, in floats
    Dense {
        activation: Option<Unary>,
    },
    /// `(x, scale [n], offset [n]) -> y`, normalised over the last axis
    LayerNorm {
        epsilon: Float,
    },
    /// `(x [steps, b, n], real [steps, b, 1], state [b, u], memory [b, u], weights of x [gates·u, n], weights of the state
    /// [gates·u, u], biases of both [2, gates·u]) -> (states [steps, b, u], state, memory)`, in float32. An example's state
    /// changes only in the steps that are real. Without `keeps_all`, `states` has only the last step. There is a step, and
    /// an example. Only the runtime is given this.
    Recur {
        cell: CellKind,
        keeps_all: bool,
    },
    /// `(x [b, space.., c], filter [space.., c / groups, n], optional bias [n]) -> activation([b, space.., n])`
    Conv {
        window: Window,
        groups: usize,
        activation: Option<Unary>,
    },
    /// `(y [b, space.., n], filter [space.., c, n], spatial sizes of x) -> x`: the gradient of `Conv`
    ConvTranspose {
        window: Window,
    },
    /// `(x [b, space.., c]) -> y`. Padding takes no part in a maximum or an average.
    Pool {
        pool: Pool,
        sizes: Vec<usize>,
        window: Window,
    },
    /// `(boxes [n, 4], scores [n], scalars: most, overlap threshold, score threshold) -> [kept]`, in float32
    NonMaxSuppression,
    /// `(float32 features [b, n]) -> float32 [b, outputs]`: the sums of the leaves that each row reaches
    Forest(Shared<Forest>),

    // Segments, ragged and sparse tensors
    /// `(x [n, ..], segment indices [n] in any order, scalar count) -> [count, ..]` by sum, product, minimum or
    /// maximum. Negative segments are left out. An empty one gives 0, 1, or the type's extreme finite value.
    Segment(Reduce),
    /// `(segment indices [n]) -> the last one + 1`, or 0. They must be sorted and not negative.
    SegmentCount,
    /// `(row splits [rows + 1], an index) -> [n]`: the row of each value. A row has as many as its two splits differ
    /// by, or none if they fall. So any splits will do, as they do for `tf.repeat`; stricter ops add assertions.
    SegmentIds,
    /// `(float table [r, ..], row indices [n], segment indices [n], scalar count, optional weights [n]) ->
    /// [count, ..]`. Segments are as in `Segment`. A segment whose divisor is 0 gives zeros. The row indices and the
    /// weights broadcast to each other.
    EmbeddingBag(Combiner),
    /// `(indices [b, n], scalar size, optional weights [b, n]) -> [b, size]`. A negative index is an error, and one
    /// from `size` on is left out. With `binary`, a bin that is hit at all is 1.
    Bincount {
        dtype: DType,
        binary: bool,
    },
    /// `(ragged_rank splits, values, indices) -> (rank(indices) + ragged_rank - 1 splits, values)`. The splits that
    /// come out have the type of those that go in.
    RaggedGather {
        ragged_rank: usize,
    },
    /// `(starts [n], limits [n], deltas [n]) -> (splits [n + 1], values)`
    RaggedRange,
    /// `(values [n, ..], sorted row indices [n], scalar rows, scalar width, filler that broadcasts to a value) ->
    /// [rows, width, ..]`. Values past the rows or the width are left out.
    RaggedToDense,
    /// `(int64 indices [n, r], shape [r], values [n], scalar filler) -> dense`. With `validate`, indices that are
    /// repeated or out of order are an error; without, the last one wins.
    SparseToDense {
        validate: bool,
    },
    /// `(int64 indices [n, r], shape [r], new shape [s] with at most one -1) -> (indices [n, s], shape [s])`
    SparseReshape,
    /// `(int64 indices [n, r], values [n], shape [r], scalar filler) -> (indices, values, bool per row that was
    /// empty, [n] new position of each entry)`
    SparseFillEmptyRows,
    /// `(per column: int64 or string values [n], row splits [b + 1]) -> (values, row splits)`: in each row, every
    /// choice of one value per column, the last column varying fastest
    Cross(Cross),

    // Strings
    Text(Text),
    /// `(serialised Examples [b], then one default per dense feature) -> each feature's results in turn`
    ParseExample(Arc<[Feature]>),

    // Tables. A table is a value: writing one gives another.
    /// `() -> table`
    Table(Shared<Table>),
    /// `(table, keys [..] + key_shape, default) -> [..] + value_shape`. Keys may have any rank. The default has the
    /// value's shape, or the result's.
    TableLookup,
    /// `(table) -> scalar`
    TableSize,
    /// `(table, keys [n] + key_shape, values [n] + value_shape) -> table`
    TableInsert,
    /// `(table, keys [n] + key_shape) -> table`
    TableRemove,

    // Lists. An element that was never set reads as zeros, shaped like the set ones, or else by the optional
    // `element shape` operand, in which -1 is an unknown size.
    /// `(scalar length) -> list` with no element set
    ListReserve(DType),
    /// `(x) -> list` of `x`'s rows
    ListFromTensor,
    /// `(list, scalar position, optional element shape) -> element`
    ListGet,
    /// `(list, scalar position, element of any rank) -> list`. With `grow`, a position past the end lengthens it.
    ListSet {
        grow: bool,
    },
    /// `(list, scalar length) -> list`
    ListResize,
    /// `(list) -> scalar`
    ListLength,
    /// `(list, optional element shape) -> [length] + element shape`
    ListStack,
    /// `(list, optional element shape) -> the elements`, joined on their first axis
    ListConcat,

    // Control flow. Bodies are closed graphs, and every body of a node takes the same inputs.
    /// `(selector, the branches' inputs…) -> the outputs of one branch`. The selector is a scalar: true takes
    /// branch 1 and false branch 0; an int32 takes that branch, or the last if there is none.
    Case(Vec<Shared<Graph>>),
    /// `(carried values…, fixed values…) -> the carried values at the end`. `condition` gives a scalar bool, and
    /// `body` the next carried values.
    While {
        condition: Shared<Graph>,
        body: Shared<Graph>,
    },

    // Effects. These have no results, and are kept though nothing uses them.
    /// `(scalar bool, optional scalar index)`: if it is false, fails the run with this message and then the index
    Assert(Arc<str>),
    /// `(tensor)`: has it computed, because that may fail
    Keep,
    /// `(initial value) -> what the last successful run committed to this slot`, or else the initial value.
    /// This one has a result; it and `Commit` only occur outside bodies.
    State(usize),
    /// `(tensor or table)`: stores it in this slot, if the whole run succeeds
    Commit(usize),
}

/// How an embedding bag weighs its sum: not, by the sum of the weights, or by the root of their summed squares.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Combiner {
    Sum,
    Mean,
    SqrtN,
}

/// How the values that a cross chooses become one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Cross {
    /// An int64: the chain of fingerprints from `key`, modulo `buckets`, or modulo 2^63 - 1 if that is 0.
    Hashed { key: u64, buckets: u64 },
    /// A string: the values as text, with this between them.
    Joined(Vec<u8>),
}

impl Op {
    /// The graphs inside a control-flow node.
    pub fn bodies(&self) -> Vec<&Graph> {
        if let Self::Case(branches) = self {
            branches.iter().map(|branch| &**branch).collect()
        } else if let Self::While { condition, body } = self {
            vec![condition, body]
        } else {
            Vec::new()
        }
    }

    pub fn as_constant(&self) -> Option<&Constant> {
        if let Self::Const(constant) = self { Some(constant) } else { None }
    }

    pub fn as_table(&self) -> Option<&Shared<Table>> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    /// The number of the input that this is.
    pub fn as_input(&self) -> Option<usize> {
        if let Self::Input(index) = self { Some(*index) } else { None }
    }

    /// This product with `unary` after it, if it has no activation yet.
    pub fn with_activation(&self, unary: Unary) -> Option<Self> {
        let mut product = self.clone();
        let (Self::Dense { activation: slot @ None } | Self::Conv { activation: slot @ None, .. }) = &mut product
        else {
            return None;
        };
        *slot = Some(unary);
        Some(product)
    }

    /// The variant's name, or the member's for a family.
    pub fn name(&self) -> String {
        if matches!(self, Self::Const(_)) {
            return "Const".into();
        }
        let text = format!("{self:?}");
        let is_family = matches!(self, Self::Unary(_) | Self::Binary(_) | Self::Compare(_) | Self::Text(_));
        let text = text.split_once('(').filter(|_| is_family).map_or(&*text, |(_, member)| member);
        text.chars().take_while(char::is_ascii_alphanumeric).collect()
    }
}

/// A float attribute, compared by its bits.
#[derive(Debug, Clone, Copy)]
pub struct Float(pub f32);

impl PartialEq for Float {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Float {}

impl Hash for Float {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

/// Something large, compared by identity.
pub struct Shared<T>(pub Arc<T>);

impl<T> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> std::ops::Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Shared<T> {}

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl<T> std::fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("…")
    }
}
