//! Reads protobuf's text format by turning it into the wire format, in one pass.
//!
//! Fields that proto/ does not declare are skipped, as they are in binary files.

mod lexer;
mod schema;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use prost::encoding::{WireType, encode_key, encode_varint};

use self::lexer::Lexer;
use self::schema::{ENUMS, Field, Kind, MESSAGES};
use crate::tensorflow::{CheckpointState, Example, GraphDef, MetaGraphDef, NodeDef, SavedModel, TensorProto};

/// How deep messages may nest; the binary reader has the same limit.
pub const NESTING_LIMIT: usize = 100;
/// A length is padded to this many bytes, so that it can be filled in afterwards without moving anything.
const LENGTH_BYTES: usize = 6;

/// Why a text could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TextError {
    /// The text breaks the format's grammar, or a value does not suit its field.
    #[error("line {line}: {problem}")]
    #[allow(missing_docs)]
    Syntax { line: usize, problem: String },
    /// The fields do not make a message.
    #[error(transparent)]
    Decode(#[from] prost::DecodeError),
}

/// A message that can be read from text.
pub trait TextMessage: prost::Message + Default {
    /// The message's full name.
    const NAME: &'static str;
}

macro_rules! text_messages {
    ($($name:ident),*) => {
        $(impl TextMessage for $name {
            const NAME: &'static str = concat!("tensorflow.", stringify!($name));
        })*
    };
}

text_messages!(CheckpointState, Example, GraphDef, MetaGraphDef, NodeDef, SavedModel, TensorProto);

/// Reads a message.
///
/// ```
/// use tfport_proto::{tensorflow::GraphDef, text};
///
/// let graph: GraphDef = text::parse(b"node { name: 'x' op: 'Placeholder' }  # the input")?;
/// assert_eq!(graph.node[0].op, "Placeholder");
/// # Ok::<(), text::TextError>(())
/// ```
pub fn parse<M: TextMessage>(text: &[u8]) -> Result<M, TextError> {
    Ok(M::decode(to_wire(text, M::NAME)?)?)
}

/// The name of the first field, which tells one kind of file from another.
pub fn first_field(text: &[u8]) -> Option<&str> {
    let mut lexer = Lexer::new(text);
    lexer.word("a field").ok().filter(|_| matches!(lexer.peek(), Some(b':' | b'{' | b'<')))
}

fn to_wire(text: &[u8], name: &str) -> Result<Bytes, TextError> {
    let mut reader = Reader { lexer: Lexer::new(text), out: Vec::new(), depth: 0 };
    reader.fields(schema::message(name.as_bytes()), None)?;
    Ok(reader.out.into())
}

struct Reader<'a> {
    lexer: Lexer<'a>,
    out: Vec<u8>,
    depth: usize,
}

impl Reader<'_> {
    /// Reads up to `closer`, or to the end. Without a `message` every field is unknown.
    fn fields(&mut self, message: Option<usize>, closer: Option<u8>) -> Result<(), TextError> {
        loop {
            match (self.lexer.peek(), closer) {
                (None, None) => return Ok(()),
                (next, Some(closer)) if next.is_none_or(|next| next == closer) => return self.lexer.expect(closer),
                (Some(b'['), _) => self.bracketed_field(message)?,
                _ => {
                    let name = self.lexer.word("a field name")?;
                    self.values(message.and_then(|known| MESSAGES[known].1.iter().find(|field| field.name == name)))?;
                }
            }
            _ = self.lexer.eat(b',') || self.lexer.eat(b';');
        }
    }

    /// `[type.googleapis.com/NAME] { … }` spells out an `Any`. Elsewhere it is an extension, which is skipped.
    fn bracketed_field(&mut self, message: Option<usize>) -> Result<(), TextError> {
        self.lexer.expect(b'[')?;
        let address = self.lexer.word("a type")?;
        self.lexer.expect(b']')?;
        if message != schema::message(b"tensorflow.Any") {
            return self.values(None);
        }
        encode_key(1, WireType::LengthDelimited, &mut self.out);
        encode_varint(address.len() as u64, &mut self.out);
        self.out.extend_from_slice(address.as_bytes());
        let packed = address.rsplit('/').next().and_then(|name| schema::message(name.as_bytes()));
        self.values(packed.map(|known| Field { name: "value", number: 2, kind: Kind::Message(known) }).as_ref())
    }

    fn values(&mut self, field: Option<&Field>) -> Result<(), TextError> {
        if !self.lexer.eat(b':') && !matches!(self.lexer.peek(), Some(b'{' | b'<' | b'[')) {
            return Err(self.lexer.error("expected `:` or `{` after a field name"));
        }
        if !self.lexer.eat(b'[') {
            return self.value(field);
        }
        while !self.lexer.eat(b']') {
            self.value(field)?;
            if !self.lexer.eat(b',') {
                return self.lexer.expect(b']');
            }
        }
        Ok(())
    }

    fn value(&mut self, field: Option<&Field>) -> Result<(), TextError> {
        let Some(field) = field else { return self.skip_value() };
        match field.kind {
            Kind::Message(message) => self.delimited(field, |reader| reader.message(Some(message))),
            Kind::String | Kind::Bytes => self.delimited(field, |reader| reader.lexer.string(&mut reader.out)),
            _ => {
                let (negative, word) = self.signed_word()?;
                let problem = || format!("`{word:.40}` is no value of `{}`", field.name);
                write_number(field, negative, word, &mut self.out).ok_or_else(|| self.lexer.error(problem()))
            }
        }
    }

    fn skip_value(&mut self) -> Result<(), TextError> {
        match self.lexer.peek() {
            Some(b'{' | b'<') => self.message(None),
            _ if self.lexer.at_string() => self.lexer.string(&mut Vec::new()),
            _ => self.signed_word().map(drop),
        }
    }

    fn message(&mut self, message: Option<usize>) -> Result<(), TextError> {
        let closer = if self.lexer.eat(b'<') { b'>' } else { self.lexer.expect(b'{').map(|()| b'}')? };
        if self.depth == NESTING_LIMIT {
            return Err(self.lexer.error(format!("messages nest deeper than the limit of {NESTING_LIMIT}")));
        }
        self.depth += 1;
        self.fields(message, Some(closer))?;
        self.depth -= 1;
        Ok(())
    }

    fn delimited(
        &mut self,
        field: &Field,
        body: impl FnOnce(&mut Self) -> Result<(), TextError>,
    ) -> Result<(), TextError> {
        encode_key(field.number, WireType::LengthDelimited, &mut self.out);
        let slot = self.out.len();
        self.out.extend_from_slice(&[0; LENGTH_BYTES]);
        body(self)?;
        let length = (self.out.len() - slot - LENGTH_BYTES) as u64;
        for (place, byte) in self.out[slot..][..LENGTH_BYTES].iter_mut().enumerate() {
            *byte = (length >> (7 * place)) as u8 & 0x7f | if place + 1 < LENGTH_BYTES { 0x80 } else { 0 };
        }
        Ok(())
    }
}

impl<'a> Reader<'a> {
    fn signed_word(&mut self) -> Result<(bool, &'a str), TextError> {
        Ok((self.lexer.eat(b'-'), self.lexer.word("a value")?))
    }
}

fn write_number(field: &Field, negative: bool, word: &str, out: &mut Vec<u8>) -> Option<()> {
    let integer = || parse_integer(word).map(|value| if negative { -i128::from(value) } else { value.into() });
    let mut fixed = |wire_type, bytes: &[u8]| {
        encode_key(field.number, wire_type, out);
        out.extend_from_slice(bytes);
        Some(())
    };
    let varint = match field.kind {
        Kind::Float => return fixed(WireType::ThirtyTwoBit, &(parse_float(negative, word)? as f32).to_le_bytes()),
        Kind::Double => return fixed(WireType::SixtyFourBit, &parse_float(negative, word)?.to_le_bytes()),
        Kind::Fixed32 => return fixed(WireType::ThirtyTwoBit, &u32::try_from(integer()?).ok()?.to_le_bytes()),
        Kind::Bool => match (negative, word) {
            (false, "true" | "True" | "t" | "1") => 1,
            (false, "false" | "False" | "f" | "0") => 0,
            _ => return None,
        },
        Kind::Int32 => i32::try_from(integer()?).ok()? as u64,
        Kind::Int64 => i64::try_from(integer()?).ok()? as u64,
        Kind::Uint32 => u32::try_from(integer()?).ok()?.into(),
        Kind::Uint64 => u64::try_from(integer()?).ok()?,
        // A name from a later TensorFlow reads as 0, an invalid type, which matters only if the node is needed.
        Kind::Enum(known) if word.starts_with(char::is_alphabetic) => {
            ENUMS[known].iter().find(|(name, _)| *name == word).map_or(0, |&(_, number)| number as u64)
        }
        Kind::Enum(_) => i32::try_from(integer()?).ok()? as u64,
        Kind::String | Kind::Bytes | Kind::Message(_) => return None,
    };
    encode_key(field.number, WireType::Varint, out);
    encode_varint(varint, out);
    Some(())
}

fn parse_integer(word: &str) -> Option<u64> {
    match word.as_bytes() {
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&word[2..], 16).ok(),
        [b'0', _, ..] => u64::from_str_radix(&word[1..], 8).ok(),
        _ => word.parse().ok(),
    }
}

/// Protobuf reads a float as a double and then narrows it.
fn parse_float(negative: bool, word: &str) -> Option<f64> {
    let value: f64 = word.parse().ok().or_else(|| word.strip_suffix(['f', 'F'])?.parse().ok())?;
    Some(if negative { -value } else { value })
}
