use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use tfport_tensor::DType;

use crate::{Diagnostic, Dim, Result, TableSpec};

/// What is known of a value before a run.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Type {
    pub kind: Kind,
    /// Of a tensor's or a list's elements, or of a table's values.
    pub dtype: DType,
    /// `None` for a tensor of unknown rank, and for lists and tables.
    pub shape: Option<Vec<Dim>>,
    /// The elements of a small int32, int64 or bool tensor, in row-major order.
    pub contents: Option<Vec<Dim>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Kind {
    Tensor,
    List { len: Dim, elements: Elements },
    Table(Arc<TableSpec>),
}

/// What all the tensors that were stored in a list have in common.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Elements {
    /// None was stored.
    Unset,
    /// `None` where they differ.
    Shaped(Vec<Option<Dim>>),
    Unranked,
}

impl Elements {
    pub(crate) fn of(shape: Option<&[Dim]>) -> Self {
        shape.map_or(Self::Unranked, |dims| Self::Shaped(dims.iter().cloned().map(Some).collect()))
    }

    pub(crate) fn join(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Unset, only) | (only, Self::Unset) => only.clone(),
            (Self::Shaped(a), Self::Shaped(b)) if a.len() == b.len() => {
                Self::Shaped(a.iter().zip(b).map(|(a, b)| a.clone().filter(|_| a == b)).collect())
            }
            _ => Self::Unranked,
        }
    }
}

impl Type {
    pub fn tensor(dtype: DType, dims: impl IntoIterator<Item = Dim>) -> Self {
        Self::maybe_ranked(dtype, Some(dims.into_iter().collect()))
    }

    pub fn maybe_ranked(dtype: DType, shape: Option<Vec<Dim>>) -> Self {
        Self { kind: Kind::Tensor, dtype, shape, contents: None }
    }

    pub fn scalar(dtype: DType) -> Self {
        Self::tensor(dtype, [])
    }

    pub fn fixed(dtype: DType, sizes: &[usize]) -> Self {
        Self::tensor(dtype, sizes.iter().map(|&size| size.into()))
    }

    pub fn list(dtype: DType, len: Dim, elements: Elements) -> Self {
        Self { kind: Kind::List { len, elements }, ..Self::maybe_ranked(dtype, None) }
    }

    pub fn table(spec: Arc<TableSpec>) -> Self {
        Self { dtype: spec.value, kind: Kind::Table(spec), shape: None, contents: None }
    }

    pub fn is_tensor(&self) -> bool {
        self.kind == Kind::Tensor
    }

    pub fn rank(&self) -> Option<usize> {
        self.shape.as_ref().map(Vec::len)
    }

    /// The sizes, for the many ops that need a rank.
    pub fn dims(&self) -> Result<&[Dim]> {
        self.shape.as_deref().ok_or_else(|| Diagnostic::needing_sizes("the rank of an operand"))
    }

    /// The shape, if every size is a number.
    pub fn sizes(&self) -> Option<Vec<usize>> {
        self.shape.as_ref()?.iter().map(Dim::size).collect()
    }

    /// The number of elements, if it is known. It saturates.
    pub fn count(&self) -> Option<usize> {
        self.shape.as_ref()?.iter().try_fold(1usize, |count, dim| Some(count.saturating_mul(dim.size()?)))
    }

    /// The contents, if each is a number.
    pub fn known_contents(&self) -> Option<Vec<i64>> {
        self.contents.as_ref()?.iter().map(Dim::known).collect()
    }

    /// The same shape with other elements.
    #[must_use]
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self::maybe_ranked(dtype, self.shape.clone())
    }
}

/// Such as `[batch, 128]`, or `[…]` for an unknown rank.
pub fn describe_shape(shape: Option<&[Dim]>) -> String {
    shape.map_or("[…]".into(), |dims| format!("[{}]", dims.iter().join(", ")))
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Tensor => write!(f, "{}{}", self.dtype, describe_shape(self.shape.as_deref())),
            Kind::List { .. } => write!(f, "a list of {}", self.dtype),
            Kind::Table(spec) => write!(f, "a table from {} to {}", spec.key, spec.value),
        }
    }
}

/// A named input or output of a model.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    /// An input's sizes are numbers or named symbols, and those that must be equal share a name.
    pub shape: Option<Vec<Dim>>,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{}", self.name, self.dtype, describe_shape(self.shape.as_deref()))
    }
}
