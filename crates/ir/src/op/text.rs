use tfport_tensor::DType;

/// Primitives on byte strings. All but `ReduceJoin` and `Split` are elementwise, at any rank.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Text {
    /// `(strings) -> int64`: the unsigned hash modulo `buckets`
    Hash { hash: StringHash, buckets: u64 },
    /// `(numbers or booleans) -> strings`
    Format(NumberFormat),
    /// `(strings) -> numbers`
    Parse(DType),
    /// `(strings…) -> strings`, with this between them; the operands broadcast
    Join(Vec<u8>),
    /// `(strings) -> strings`, joined along the last axis with this between them
    ReduceJoin(Vec<u8>),
    /// `(strings [b]) -> (indices [n, 2], tokens [n], shape [2])`, as Python's `bytes.split`; an empty separator
    /// means runs of whitespace
    Split { separator: Vec<u8>, max_splits: Option<usize> },
    /// `(strings) -> strings`, of ASCII letters only unless `utf8`
    ChangeCase { upper: bool, utf8: bool },
    /// `(strings) -> strings` without ASCII whitespace at the ends
    Strip,
    /// `(strings) -> int32`, in bytes unless `utf8`
    Length { utf8: bool },
    /// `(strings) -> strings`; the pattern and the rewrite are in RE2's syntax
    RegexReplace { pattern: String, rewrite: Vec<u8>, all: bool },
    /// `(strings) -> bool`
    RegexFullMatch(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum StringHash {
    /// FarmHash's `Fingerprint64`.
    Fast,
    /// SipHash-2-4 under this key.
    Strong([u64; 2]),
    /// TensorFlow's own `Hash64`.
    Legacy,
}

/// The parts of a `printf` format. The default prints integers as plain decimals.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct NumberFormat {
    pub precision: Option<usize>,
    pub scientific: bool,
    pub shortest: bool,
    pub width: Option<usize>,
    /// A `printf` flag.
    pub fill: Option<u8>,
}
