//! What is true of each primitive, whatever the target. Analyses read this, and keep no lists of their own.
//!
//! [`Op::facts`] holds what needs no types. Beside it, `failure` says which nodes can fail, and [`ranges`] which
//! integers a node can give. All three name every primitive, so a new one does not compile until it is described.

mod failure;
pub mod ranges;

use crate::op::{Reduce, Text};
use crate::{Node, Op};

/// What is true of a primitive. The graphs inside a `Case` or a `While` do not count here.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Facts {
    pub axes: Axes,
    pub flow: Flow,
    pub role: Role,
    pub purity: Purity,
    /// For a primitive that reads the entries of a ragged or sparse tensor.
    pub entries: Option<Entries>,
}

/// How the result's axes follow from the operands'.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Axes {
    /// The operands broadcast, and each element of the result comes from theirs at the same place.
    Elementwise,
    /// So many leading axes of the first operand pass through, and each place on them is treated on its own.
    /// The other operands apply alike to all those places.
    Leading(usize),
    /// The second operand picks from the first, and the axes that count the picks lead the result.
    OfIndices,
    /// None of these holds for all operands.
    Other,
}

/// Which operands' elements reach which results unchanged. Those of a table are its values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// The result is the first operand's elements, all of them and in their order.
    Reshaped,
    /// The result is the first operand with its axes reordered, or with positions picked along one.
    Picked,
    /// The results `to` hold nothing but elements of the operands `from`.
    Copied { from: Positions, to: Positions },
    /// Any result may hold what no operand does.
    Computed,
}

/// Some of a node's operands, or of its results.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Positions {
    One(usize),
    Two(usize, usize),
    Last,
    All,
}

/// The operands that together are a ragged or sparse tensor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entries {
    /// Each entry's row, or all its coordinates.
    pub rows: usize,
    /// Those with a row per entry. The last may be optional.
    pub values: &'static [usize],
    /// The number of rows, or the whole dense shape.
    pub shape: usize,
}

/// The kind of work, as far as that tells a network from the preparation of its features.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A function of numbers or booleans, element by element.
    Arithmetic,
    /// A sum of products or of trees, which is what trained weights are for.
    Layer,
    /// Its float constants describe the data, and are not trained however many they are.
    Binning,
    Other,
}

/// What a node does besides computing results from its operands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purity {
    Pure,
    /// Equal operands may give other results, so it is never folded or merged.
    Unrepeatable,
    /// It must run though nothing uses it.
    Effect,
}

impl Op {
    pub fn facts(&self) -> Facts {
        use Positions::{All, Last, One, Two};
        let plain =
            Facts { axes: Axes::Other, flow: Flow::Computed, role: Role::Other, purity: Purity::Pure, entries: None };
        let elementwise = Facts { axes: Axes::Elementwise, ..plain };
        let arithmetic = Facts { role: Role::Arithmetic, ..elementwise };
        let along = |axis: usize, flow: Flow| Facts { axes: Axes::Leading(axis), flow, ..plain };
        let copies = |from: Positions, to: Positions| Facts { flow: Flow::Copied { from, to }, ..plain };
        let entries = |rows, values, shape| Some(Entries { rows, values, shape });
        match self {
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Cast(_) => arithmetic,
            Op::Select => Facts { flow: Flow::Copied { from: Two(1, 2), to: All }, ..arithmetic },
            Op::Bitcast(_) => elementwise,
            Op::Text(text) if text.is_elementwise() => elementwise,

            Op::Reshape => Facts { flow: Flow::Reshaped, ..plain },
            Op::Unsqueeze(axis) | Op::Squeeze(axis) => along(*axis, Flow::Reshaped),
            Op::Transpose(order) => {
                along(order.iter().enumerate().take_while(|(to, from)| to == *from).count(), Flow::Picked)
            }
            Op::Gather { axis: 0, batch_dims: 0 } => Facts { axes: Axes::OfIndices, flow: Flow::Picked, ..plain },
            Op::Slice { axis, .. } | Op::Gather { axis, batch_dims: 0 } => along(*axis, Flow::Picked),
            Op::Gather { .. } => Facts { flow: Flow::Picked, ..plain },

            Op::Broadcast | Op::Tile | Op::GatherNd | Op::Partition(_) => copies(One(0), All),
            Op::ListFromTensor | Op::TableRemove => copies(One(0), All),
            Op::Unique | Op::TopK => copies(One(0), One(0)),
            Op::Concat(_) => copies(All, All),
            Op::Pad | Op::TableInsert | Op::ScatterNd(None | Some(Reduce::Min | Reduce::Max)) => copies(Two(0, 2), All),
            Op::TableLookup => Facts { axes: Axes::OfIndices, ..copies(Two(0, 2), All) },
            Op::RaggedGather { ragged_rank } => copies(One(*ragged_rank), Last),
            // These copy too, but give zeros wherever nothing was stored.
            Op::Stitch | Op::ListGet | Op::ListSet { .. } | Op::ListResize | Op::ListStack | Op::ListConcat => plain,

            Op::RaggedToDense => Facts { entries: entries(1, &[0], 2), ..copies(Two(0, 4), All) },
            Op::SparseToDense { .. } => Facts { entries: entries(0, &[2], 1), ..copies(Two(2, 3), All) },
            Op::SparseFillEmptyRows => Facts { entries: entries(0, &[1], 2), ..copies(Two(1, 3), One(1)) },
            Op::SparseReshape => Facts { entries: entries(0, &[], 1), ..plain },
            Op::Segment(_) => Facts { entries: entries(1, &[0], 2), ..plain },
            Op::EmbeddingBag(_) => Facts { entries: entries(2, &[1, 4], 3), role: Role::Layer, ..plain },

            Op::Reduce { axes, .. } => along(axes.first().copied().unwrap_or(0), Flow::Computed),
            Op::ArgReduce { axis, .. } | Op::Cumulative { axis, .. } => along(*axis, Flow::Computed),

            Op::MatMul { .. } | Op::Dense { .. } | Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Recur { .. } => {
                Facts { role: Role::Layer, ..plain }
            }
            Op::Forest(_) => Facts { role: Role::Layer, ..along(1, Flow::Computed) },
            Op::Bucketize => Facts { role: Role::Binning, ..plain },

            Op::Random { .. } | Op::State(_) => Facts { purity: Purity::Unrepeatable, ..plain },
            Op::Assert(_) | Op::Keep | Op::Commit(_) => Facts { purity: Purity::Effect, ..plain },

            Op::Input(_) | Op::Const(_) | Op::Table(_) | Op::ListReserve(_) | Op::Range => plain,
            Op::Shape | Op::TableSize | Op::ListLength | Op::SegmentCount => plain,
            Op::Where | Op::OneHot(_) | Op::SearchSorted { .. } | Op::NonMaxSuppression => plain,
            Op::ScatterNd(Some(_)) | Op::Bincount { .. } => plain,
            Op::Softmax { .. } | Op::LayerNorm { .. } | Op::Pool { .. } | Op::Fourier { .. } => plain,
            Op::SegmentIds | Op::RaggedRange | Op::Cross(_) => plain,
            Op::Text(_) | Op::ParseExample(_) | Op::Case(_) | Op::While { .. } => plain,
        }
    }

    /// Whether the node must run though nothing uses it.
    pub fn has_effect(&self) -> bool {
        self.facts().purity == Purity::Effect || self.bodies().iter().any(|body| body.has_effects())
    }

    /// Whether equal operands always give equal results.
    pub fn is_deterministic(&self) -> bool {
        self.facts().purity != Purity::Unrepeatable && self.bodies().iter().all(|body| body.is_deterministic())
    }

    /// Whether it changes nothing but the shape of its first operand.
    pub fn only_reshapes(&self) -> bool {
        self.facts().flow == Flow::Reshaped
    }

    /// Whether it only reshapes, reorders or picks from its first operand, wherever its other operands say.
    pub fn only_moves(&self) -> bool {
        matches!(self.facts().flow, Flow::Reshaped | Flow::Picked)
    }
}

impl Text {
    fn is_elementwise(&self) -> bool {
        match self {
            Self::Hash { .. } | Self::Format(_) | Self::Parse(_) | Self::Length { .. } => true,
            Self::Join(_) | Self::ChangeCase { .. } | Self::Strip | Self::Substring { .. } => true,
            Self::RegexReplace { .. } | Self::RegexFullMatch(_) | Self::Normalize(_) | Self::OffsetMap(_) => true,
            Self::ReduceJoin(_) | Self::Split { .. } | Self::SplitAny { .. } | Self::NGrams(_) => false,
            Self::Decode { .. } | Self::Encode(_) | Self::Bytes(_) | Self::ProtoField(_) | Self::Order => false,
            Self::Fields(_) | Self::Tokenize(_) => false,
        }
    }
}

impl Positions {
    /// Whether `position` is one of these, among `count` in all.
    fn include(self, position: usize, count: usize) -> bool {
        match self {
            Self::One(only) => position == only,
            Self::Two(first, second) => position == first || position == second,
            Self::Last => position + 1 == count,
            Self::All => true,
        }
    }
}

impl Node {
    /// The operands that every element of this result is a copy from. There are none if the result is computed.
    pub fn copied_operands(&self, port: usize) -> Vec<usize> {
        let count = self.inputs.len();
        match self.op.facts().flow {
            Flow::Reshaped | Flow::Picked => vec![0],
            Flow::Copied { from, to } if to.include(port, self.types.len()) => {
                (0..count).filter(|&operand| from.include(operand, count)).collect()
            }
            Flow::Copied { .. } | Flow::Computed => Vec::new(),
        }
    }

    /// The first result in which elements of this operand may turn up unchanged.
    pub fn copied_to(&self, operand: usize) -> Option<usize> {
        (0..self.types.len()).find(|&port| self.copied_operands(port).contains(&operand))
    }
}
