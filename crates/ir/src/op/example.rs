use tfport_tensor::DType;

/// One feature to read from each `tf.Example`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Feature {
    pub key: Vec<u8>,
    /// float32, int64 or string.
    pub dtype: DType,
    pub kind: FeatureKind,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum FeatureKind {
    /// Gives `[b] + shape`. An empty default means that the feature is required.
    Dense { shape: Vec<usize> },
    /// Gives `[b, longest] + shape`, padded with the default's one element.
    Padded { shape: Vec<usize> },
    /// Gives indices `[n, 2]`, values `[n]` and a shape `[2]`.
    Sparse,
    /// Gives values `[n]` and int64 row splits `[b + 1]`.
    Ragged,
    /// A feature list of a `SequenceExample`. Gives values `[n]`, their int64 splits into steps `[steps + 1]`, the
    /// steps' splits into examples `[b + 1]`, and whether each example has the list at all, as bool `[b]`.
    Steps,
}

impl FeatureKind {
    /// What follows the key in the name of each of the feature's results.
    pub fn parts(&self) -> &'static [&'static str] {
        match self {
            Self::Dense { .. } | Self::Padded { .. } => &[""],
            Self::Sparse => &["/indices", "/values", "/dense_shape"],
            Self::Ragged => &["/values", "/row_splits"],
            Self::Steps => &["/values", "/step_splits", "/row_splits", "/present"],
        }
    }
}
