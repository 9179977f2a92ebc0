//! Field names and numbers, which the generated messages do not keep.

/// How a field's text becomes bytes. Messages and enums are positions in their tables.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Bool,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Fixed32,
    Float,
    Double,
    String,
    Bytes,
    Enum(usize),
    Message(usize),
}

pub(super) struct Field {
    pub name: &'static str,
    pub number: u32,
    pub kind: Kind,
}

include!("../generated/schema.rs");

/// The position of the message with this full name.
pub(super) fn message(name: &[u8]) -> Option<usize> {
    MESSAGES.iter().position(|(known, _)| known.as_bytes() == name)
}
