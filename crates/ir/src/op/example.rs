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
}
