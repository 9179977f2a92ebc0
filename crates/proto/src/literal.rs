//! TensorFlow's `TensorProto`, whose strings are read end to end.
//!
//! A vocabulary is one such message with millions of strings. Generated code would make a counted handle for each, which
//! takes several times as long as the rest of a conversion's reading, and more memory than the strings.

use std::sync::Arc;

use bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};
use tfport_tensor::Strings;

use crate::tensorflow::TensorFields;

/// The number of the field `string_val`.
const STRING_VAL: u32 = 8;

/// A tensor that is written inside a message. It dereferences to its other fields.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TensorProto {
    /// The elements, if they are strings and there are some.
    pub string_val: Option<Arc<Strings>>,
    /// All but the strings.
    pub fields: TensorFields,
}

impl TensorProto {
    /// The listed strings, in order.
    pub fn strings(&self) -> impl Iterator<Item = &[u8]> {
        self.string_val.iter().flat_map(|strings| strings.iter())
    }
}

impl From<TensorFields> for TensorProto {
    fn from(fields: TensorFields) -> Self {
        Self { string_val: None, fields }
    }
}

impl std::ops::Deref for TensorProto {
    type Target = TensorFields;

    fn deref(&self) -> &TensorFields {
        &self.fields
    }
}

impl Message for TensorProto {
    fn merge_field(
        &mut self,
        number: u32,
        wire_type: WireType,
        input: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        if number != STRING_VAL {
            return self.fields.merge_field(number, wire_type, input, context);
        }
        let strings = Arc::make_mut(self.string_val.get_or_insert_default());
        // Nearly every string is so short that its length is one byte.
        if let (WireType::LengthDelimited, [length @ ..0x80, rest @ ..]) = (wire_type, input.chunk())
            && let length = usize::from(*length)
            && length <= rest.len()
        {
            strings.push_front_of(rest, length);
            input.advance(1 + length);
            return Ok(());
        }
        let mut string = Vec::new();
        encoding::bytes::merge(wire_type, &mut string, input, context)?;
        strings.push(&string);
        Ok(())
    }

    fn encode_raw(&self, out: &mut impl BufMut) {
        self.fields.encode_raw(out);
        for string in self.strings() {
            encoding::encode_key(STRING_VAL, WireType::LengthDelimited, out);
            encoding::encode_varint(string.len() as u64, out);
            out.put_slice(string);
        }
    }

    fn encoded_len(&self) -> usize {
        let with_length = |string: &[u8]| encoding::encoded_len_varint(string.len() as u64) + string.len();
        let strings = self.strings().map(|string| encoding::key_len(STRING_VAL) + with_length(string));
        self.fields.encoded_len() + strings.sum::<usize>()
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_of_any_length_come_back_and_a_cut_one_is_an_error() {
        let strings: Strings = [0, 1, 16, 17, 127, 128, 300, 5].map(|length| vec![0x42; length]).into_iter().collect();
        let fields = TensorFields { dtype: 7, ..TensorFields::default() };
        let tensor = TensorProto { string_val: Some(strings.into()), fields };
        let encoded = tensor.encode_to_vec();
        assert_eq!(encoded.len(), tensor.encoded_len());
        assert_eq!(TensorProto::decode(&encoded[..]), Ok(tensor));
        assert!(TensorProto::decode(&encoded[..encoded.len() - 1]).is_err());
        let as_a_number: &[u8] = &[0x40, 1, 1];
        assert!(TensorProto::decode(as_a_number).is_err());
    }
}
