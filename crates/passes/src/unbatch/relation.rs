//! What the analysis knows of one value.

use tfport_ir::{Dim, NodeId};

/// How a value for a whole batch relates to the values for its examples.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Relation {
    /// The same for every batch.
    Shared,
    /// A list in which nothing is stored yet.
    Unset,
    /// A few integers that are computed from shapes. The type's contents say which grow with the batch.
    Sizes,
    /// The examples' values, end to end on this axis. Each example has a fixed number of rows, or its own entries.
    Rows(usize),
    /// So many tensors of `Rows` on this axis, end to end on it.
    Stacked { axis: usize, count: usize },
    /// A list whose elements, of which there are so many, are the rows of the batch.
    Listed { count: Dim },
    /// Rows that hold positions on another batched axis, of size `into`: all cells, or those of one column.
    /// Each lies inside its own example's part of that axis.
    Positions { axis: usize, into: Dim, column: Option<Column> },
    /// Rows of numbers that count on from where their example starts on a batched axis of size `into`. Unlike a
    /// position, one may lie in another example's part: a row's end does, and so does the start of an empty row.
    Offsets { axis: usize, into: Dim },
    /// Where each row starts on a batched axis of size `into`, and then that size.
    Splits { into: Dim },
    /// Depends on several examples, since this node.
    Mixed(NodeId),
}

/// The cells at one index of an axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Column {
    pub axis: usize,
    pub index: usize,
}

impl Column {
    /// Where sparse indices have their rows.
    pub const FIRST: Self = Self { axis: 1, index: 0 };
}

impl Relation {
    /// A vector of positions.
    pub fn pointing(into: &Dim) -> Self {
        Self::Positions { axis: 0, into: into.clone(), column: None }
    }

    pub fn sparse_indices(rows: &Dim) -> Self {
        Self::Positions { axis: 0, into: rows.clone(), column: Some(Column::FIRST) }
    }

    /// The axis on which the examples follow each other.
    pub fn axis(&self) -> Option<usize> {
        match self {
            Self::Rows(axis) | Self::Positions { axis, .. } | Self::Offsets { axis, .. } => Some(*axis),
            Self::Stacked { axis, .. } => Some(*axis),
            Self::Shared | Self::Unset | Self::Sizes | Self::Mixed(_) => None,
            Self::Splits { .. } | Self::Listed { .. } => None,
        }
    }

    /// The same cells, after their axes have moved.
    pub fn moved(&self, to: impl Fn(usize) -> Option<usize>) -> Option<Self> {
        let axis = to(self.axis()?)?;
        Some(match self {
            Self::Positions { into, column: Some(column), .. } => {
                Self::Positions { axis, into: into.clone(), column: Some(Column { axis: to(column.axis)?, ..*column }) }
            }
            Self::Positions { into, .. } => Self::Positions { axis, into: into.clone(), column: None },
            Self::Offsets { into, .. } => Self::Offsets { axis, into: into.clone() },
            _ => Self::Rows(axis),
        })
    }
}
