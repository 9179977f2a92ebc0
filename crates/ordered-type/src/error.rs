/// Why a type could not be made, used or verified.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// Vespa's names are letters, digits and `_`, and do not start with a digit.
    #[error("{0:?} is not a dimension name")]
    BadName(String),
    /// Two dimensions have one name.
    #[error("dimension `{0}` appears twice")]
    RepeatedName(String),
    /// A size in a TensorFlow shape is below -1.
    #[error("axis {axis} has size {size}")]
    #[non_exhaustive]
    BadSize { axis: usize, size: i64 },
    /// There are more or fewer dimensions than the shape has axes.
    #[error("{dimensions} dimensions were given for a shape of {axes} axes")]
    #[non_exhaustive]
    WrongRank { dimensions: usize, axes: usize },
    /// A dimension is not of its axis's kind and size.
    #[error("dimension `{dimension}` does not agree with axis {axis}, of size {size}")]
    #[non_exhaustive]
    WrongDimension { dimension: String, axis: usize, size: i64 },
    /// A layout depends on a dimension that is mapped or has no size.
    #[error("dimension `{0}` has no size")]
    UnknownSize(String),
    /// The cells cannot be counted in 64 bits.
    #[error("the type has more than 2^64 cells")]
    TooLarge,
    /// A flat index is past the last cell.
    #[error("index {index} is past the end of {cells} cells")]
    #[non_exhaustive]
    IndexOutOfRange { index: u64, cells: u64 },
    /// A buffer does not fill the type exactly.
    #[error("a buffer of {length} cells does not fill a type of {cells}")]
    #[non_exhaustive]
    WrongLength { length: usize, cells: u64 },
    /// The text is not a tensor type.
    #[error("{text:?} is not a tensor type: {reason}")]
    #[non_exhaustive]
    Syntax { text: String, reason: &'static str },
    /// A node records another rank than the type has.
    #[error("output {output} of {node:?} has rank {actual}, but the file records rank {recorded}")]
    #[non_exhaustive]
    RecordedRank { node: String, output: usize, actual: usize, recorded: usize },
    /// A node records another size than the type has.
    #[error("axis {axis} of output {output} of {node:?} has size {actual}, but the file records {recorded}")]
    #[non_exhaustive]
    RecordedSize { node: String, output: usize, axis: usize, actual: u64, recorded: u64 },
}
