use tfport_tensor::DType;

/// One field to read from each serialised protocol buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ProtoField {
    pub number: u32,
    pub encoding: ProtoEncoding,
    /// A string, a bool, or a number of 32 or 64 bits.
    pub dtype: DType,
    /// Of a field that is not repeated, only the last value counts.
    pub repeated: bool,
}

/// How a field's values are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ProtoEncoding {
    Varint,
    /// A varint whose lowest bit is the sign.
    ZigZag,
    /// As many bytes as the type is wide.
    Fixed,
    /// A length, and that many bytes.
    Delimited,
}
