use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tfport_ir::Dim;
use tfport_tensor::DType;

/// An input or an output of a model.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Port {
    name: String,
    #[serde(with = "dtype_name")]
    dtype: DType,
    shape: Option<Vec<Size>>,
}

/// The size of one axis of a [`Port`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Size {
    /// The same in every run.
    Fixed(usize),
    /// Equal to every other size of this name.
    Named(String),
    /// Known only in a run.
    Unknown,
}

impl Port {
    /// The signature key, or the tensor name as it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The sizes, unless even the rank is unknown.
    pub fn shape(&self) -> Option<&[Size]> {
        self.shape.as_deref()
    }

    /// The type and the shape, such as `float32[batch, 4]`.
    pub fn describe_type(&self) -> String {
        format!("{}[{}]", self.dtype, self.shape.as_ref().map_or("…".into(), |sizes| sizes.iter().join(", ")))
    }

    #[doc(hidden)]
    pub fn of(port: &tfport_ir::Port) -> Self {
        Self { name: port.name.clone(), dtype: port.dtype, shape: Size::all_of(port.shape.as_deref()) }
    }
}

impl Size {
    #[doc(hidden)]
    pub fn all_of(shape: Option<&[Dim]>) -> Option<Vec<Self>> {
        let size = |dim: &Dim| dim.size().map(Self::Fixed).or(dim.name().map(|name| Self::Named(name.into())));
        shape.map(|dims| dims.iter().map(|dim| size(dim).unwrap_or(Self::Unknown)).collect())
    }

    #[doc(hidden)]
    pub fn to_dim(&self) -> Dim {
        match self {
            Self::Fixed(size) => (*size).into(),
            Self::Named(name) => Dim::named(name),
            Self::Unknown => Dim::fresh(),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => name.fmt(f),
            Self::Unknown => "?".fmt(f),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.describe_type())
    }
}

/// Stores an element type as its name.
pub mod dtype_name {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};
    use tfport_tensor::DType;

    pub fn serialize<S: Serializer>(dtype: &DType, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(dtype.name())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DType, D::Error> {
        let name = String::deserialize(deserializer)?;
        DType::from_name(&name).ok_or_else(|| D::Error::custom(format_args!("`{name}` is no element type")))
    }
}
