use crate::DType;

/// Why a tensor could not be made or read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TensorError {
    /// The elements are of another type than the one asked for.
    #[error("the elements are {actual}, not {expected}")]
    #[allow(missing_docs)]
    WrongType { expected: DType, actual: DType },
    /// The data does not fill the shape exactly.
    #[error("shape {shape:?} does not hold {count} {unit}")]
    #[allow(missing_docs)]
    WrongLength { shape: Vec<usize>, count: usize, unit: &'static str },
    /// The shape cannot be addressed or allocated.
    #[error("a tensor of shape {0:?} does not fit in memory")]
    TooLarge(Vec<usize>),
    /// The parts of a sliced or partitioned tensor do not make a whole.
    #[error("the parts of a tensor of shape {0:?} overlap, leave gaps or differ in type")]
    BadParts(Vec<usize>),
    /// The stored bytes are not the ones that were saved.
    #[error("{0} fails its checksum, so the file is damaged")]
    Damaged(String),
}
