//! Kernels report facts; the machine adds the user's node.

use tfport_ir::{Diagnostic, ErrorKind, Setting, phrase};
use tfport_tensor::{DType, TensorError};

pub(crate) type Result<T, E = KernelError> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum KernelError {
    #[error("id {id} at position {position} is outside a table of {rows} rows")]
    IdOutOfRange { position: usize, id: i64, rows: usize },
    #[error("a result of {bytes} bytes would pass the memory limit of {limit} bytes")]
    MemoryLimit { bytes: u128, limit: usize },
    #[error("there is no memory for {0} more bytes")]
    OutOfMemory(usize),
    #[error("a loop has reached the limit of {0} iterations")]
    IterationLimit(u64),
    #[error("this operation does not take {0}")]
    WrongType(DType),
    #[error("{0}")]
    Invalid(String),
    /// A problem that names its own node: inside a body, or in a table's contents.
    #[error("{}", .0.message())]
    Located(Diagnostic),
}

impl KernelError {
    /// Blames a node other than the step's own.
    pub(crate) fn at(self, origin: &tfport_ir::Origin) -> Self {
        Self::Located(Diagnostic::from(self).at(origin))
    }
}

impl From<TensorError> for KernelError {
    fn from(error: TensorError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<KernelError> for Diagnostic {
    fn from(error: KernelError) -> Self {
        let limit = |help| Self::new(&error).with_kind(ErrorKind::Limit).with_help(help);
        match &error {
            KernelError::Located(diagnostic) => diagnostic.clone(),
            KernelError::IdOutOfRange { rows: rows @ 1.., .. } => {
                Self::new(&error).with_help(format_args!("this table accepts ids 0 to {}", rows - 1))
            }
            KernelError::MemoryLimit { .. } => limit(phrase!("use a smaller batch, or raise {}", Setting::MemoryLimit)),
            KernelError::IterationLimit(_) => limit(phrase!("if the loop does end, raise {}", Setting::MaxIterations)),
            KernelError::OutOfMemory(_) => Self::new(&error).with_kind(ErrorKind::Limit),
            _ => Self::new(&error),
        }
    }
}

/// Why a table, a ragged tensor or a set of embeddings refused its arguments.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct RunError(String);

impl From<KernelError> for RunError {
    fn from(error: KernelError) -> Self {
        Self(error.to_string())
    }
}

impl From<TensorError> for RunError {
    fn from(error: TensorError) -> Self {
        Self(error.to_string())
    }
}

impl From<RunError> for Diagnostic {
    fn from(error: RunError) -> Self {
        Self::new(error)
    }
}

/// Returns early with a formatted [`KernelError::Invalid`].
macro_rules! bail {
    ($($message:tt)*) => {
        return Err($crate::error::KernelError::Invalid(format!($($message)*)).into())
    };
}

/// Returns early with a formatted [`KernelError::Invalid`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            $crate::error::bail!($($message)*);
        }
    };
}

pub(crate) use {bail, ensure};
