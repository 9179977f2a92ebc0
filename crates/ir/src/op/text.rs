use tfport_tensor::DType;

use super::{Normalizer, ProtoField, Tokenizer};

/// Primitives on byte strings. Those whose contract gives no shapes are elementwise, at any rank.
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
    /// `(strings [b]) -> (indices [n, 2], tokens [n], shape [2])`, cut at each of these bytes; with none, into bytes
    SplitAny { delimiters: Vec<u8>, skip_empty: bool },
    /// `(strings, starts, lengths) -> strings`, counting bytes unless `utf8`; the operands broadcast
    Substring { utf8: bool },
    /// `(tokens [n], int64 row splits [b + 1]) -> (n-grams [m], row splits [b + 1])`
    NGrams(Box<NGrams>),
    /// `(UTF-8 strings [b]) -> (row splits [b + 1], int32 code points [n], their byte offsets [n])`
    Decode { malformed: Malformed, controls_too: bool },
    /// `(int32 code points [n], int64 row splits [b + 1]) -> UTF-8 strings [b]`
    Encode(Malformed),
    /// `(strings [b]) -> uint8 [b, n]`. Each is cut, or padded with zeros, to this length; without one, all are equally long.
    Bytes(Option<usize>),
    /// `(serialised protocol buffers [b]) -> (indices [n, 2], values [n], shape [2])`: each one's values of a field
    ProtoField(ProtoField),
    /// `(strings [n]) -> [n]`: the positions that sort them by their bytes
    Order,
    /// `(lines of CSV [b]) -> strings [b, columns]`, without their quotes
    Fields(Csv),
    /// `(strings) -> strings`. Bytes that are not UTF-8 stay, but for NFD and NFKD, which give U+FFFD.
    Normalize(Normalizer),
    /// `(strings) -> strings` of decimals with spaces between: for each byte of the normalised string, and for its end,
    /// the offset that it comes from
    OffsetMap(Normalizer),
    /// `(strings [b]) -> (row splits [b + 1], tokens [n], ids [n], start offsets [n], end offsets [n])`. A tokenizer
    /// that has no ids gives zeros. Their type is [`Tokenizer::id_type`].
    Tokenize(Tokenizer),
}

/// How a line of CSV is divided, and which of its fields are wanted.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Csv {
    pub delimiter: u8,
    /// Whether a field may be in double quotes. Otherwise they are characters like any other.
    pub quotes: bool,
    /// The positions of the wanted fields, rising.
    pub columns: Vec<usize>,
    /// Whether a line may go on after the last of them. That part is not read.
    pub allows_more: bool,
}

/// What becomes of bytes or numbers that are no character.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Malformed {
    Fail,
    Skip,
    Replace(char),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct NGrams {
    pub widths: Vec<usize>,
    pub separator: Vec<u8>,
    /// The tokens that pad a row on the left and on the right.
    pub pads: [Vec<u8>; 2],
    /// How many of them, but never a whole n-gram's worth.
    pub pad_width: usize,
    /// Whether a row that is too short for any n-gram gives one of all its tokens.
    pub preserve_short: bool,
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
