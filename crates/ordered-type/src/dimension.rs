use std::fmt;

/// The type of a Vespa tensor's cells.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CellType {
    /// 64-bit floats, which is what a type without `<…>` has.
    #[default]
    Double,
    /// 32-bit floats.
    Float,
    /// The upper half of a 32-bit float.
    BFloat16,
    /// Signed bytes.
    Int8,
}

impl CellType {
    pub(crate) const ALL: [Self; 4] = [Self::Double, Self::Float, Self::BFloat16, Self::Int8];

    /// Vespa's name, such as `float`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Double => "double",
            Self::Float => "float",
            Self::BFloat16 => "bfloat16",
            Self::Int8 => "int8",
        }
    }
}

impl fmt::Display for CellType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Indexed(Option<u64>),
    Mapped,
}

/// A named dimension: indexed with a size (`x[3]`), indexed without one (`x[]`), or mapped (`x{}`).
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Dimension {
    name: String,
    kind: Kind,
}

impl Dimension {
    /// Cells numbered from 0 up to `size`.
    pub fn indexed(name: impl Into<String>, size: u64) -> Self {
        Self { name: name.into(), kind: Kind::Indexed(Some(size)) }
    }

    /// Cells numbered from 0, of which there may be any number.
    pub fn unbound(name: impl Into<String>) -> Self {
        Self { name: name.into(), kind: Kind::Indexed(None) }
    }

    /// Cells that have labels.
    pub fn mapped(name: impl Into<String>) -> Self {
        Self { name: name.into(), kind: Kind::Mapped }
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The size, if the dimension is indexed and has one.
    pub fn size(&self) -> Option<u64> {
        match self.kind {
            Kind::Indexed(size) => size,
            Kind::Mapped => None,
        }
    }

    /// Whether the cells have labels, not numbers.
    pub fn is_mapped(&self) -> bool {
        self.kind == Kind::Mapped
    }

    /// The same kind and size under another name.
    pub fn with_name(&self, name: impl Into<String>) -> Self {
        Self { name: name.into(), kind: self.kind }
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Indexed(Some(size)) => write!(f, "{}[{size}]", self.name),
            Kind::Indexed(None) => write!(f, "{}[]", self.name),
            Kind::Mapped => write!(f, "{}{{}}", self.name),
        }
    }
}
