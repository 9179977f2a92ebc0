//! Reads one field of serialised protocol buffers.

use tfport_ir::op::{ProtoEncoding, ProtoField};
use tfport_proto::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tfport_tensor::{DType, Tensor};

use super::dims;
use crate::error::{KernelError, Result, bail, ensure};
use crate::memory::Memory;

/// The sparse tensor of each message's values.
pub(super) fn field(memory: &mut Memory, messages: &Tensor, field: ProtoField) -> Result<[Tensor; 3]> {
    let [_] = dims(messages)?;
    let mut values = Vec::new();
    let mut lengths = Vec::new();
    for (position, message) in messages.as_strings()?.iter().enumerate() {
        memory.admit(values.len() + message.len(), size_of::<&[u8]>())?;
        let before = values.len();
        find(message, field, &mut values).map_err(|error| {
            KernelError::Invalid(format!("the string at position {position} is no valid protocol buffer: {error}"))
        })?;
        if !field.repeated && values.len() > before {
            values.drain(before..values.len() - 1);
        }
        lengths.push(values.len() - before);
    }
    let [indices, shape] = super::sparse::from_lengths(memory, &lengths)?;
    let size = [values.len()];
    let bits = values.iter().map(|value| bits(value, field));
    let values = match field.dtype {
        DType::String => memory.strings(&size, values.iter().copied()),
        DType::Bool => memory.collect(&size, bits.map(|bits| bits != 0)),
        DType::I32 => memory.collect(&size, bits.map(|bits| bits as i32)),
        DType::U32 => memory.collect(&size, bits.map(|bits| bits as u32)),
        DType::I64 => memory.collect(&size, bits.map(|bits| bits as i64)),
        DType::U64 => memory.collect(&size, bits),
        DType::F32 => memory.collect(&size, bits.map(|bits| f32::from_bits(bits as u32))),
        DType::F64 => memory.collect(&size, bits.map(f64::from_bits)),
        other => Err(KernelError::WrongType(other)),
    };
    Ok([indices, values?, shape])
}

fn wire_type(field: ProtoField) -> WireType {
    match field.encoding {
        ProtoEncoding::Varint | ProtoEncoding::ZigZag => WireType::Varint,
        ProtoEncoding::Fixed if field.dtype.width() == Some(4) => WireType::ThirtyTwoBit,
        ProtoEncoding::Fixed => WireType::SixtyFourBit,
        ProtoEncoding::Delimited => WireType::LengthDelimited,
    }
}

/// Appends the bytes of each of the field's values. TensorFlow passes over one of another wire type in silence.
fn find<'a>(mut rest: &'a [u8], field: ProtoField, values: &mut Vec<&'a [u8]>) -> Result<()> {
    let expected = wire_type(field);
    while !rest.is_empty() {
        let (number, found) = decode_key(&mut rest).map_err(invalid)?;
        let mut value = take(&mut rest, number, found)?;
        if number == field.number && found == expected {
            values.push(value);
        } else if number == field.number && found == WireType::LengthDelimited {
            ensure!(field.repeated, "field {number} is packed, but not repeated");
            while !value.is_empty() {
                values.push(take(&mut value, number, expected)?);
            }
        }
    }
    Ok(())
}

/// Takes the bytes of one value, without its length, off the front of `rest`.
fn take<'a>(rest: &mut &'a [u8], number: u32, wire_type: WireType) -> Result<&'a [u8]> {
    if wire_type == WireType::LengthDelimited {
        let length = decode_varint(rest).map_err(invalid)?;
        let Some(bytes) = usize::try_from(length).ok().and_then(|length| rest.split_off(..length)) else {
            bail!("field {number} is longer than the message")
        };
        return Ok(bytes);
    }
    let start = *rest;
    skip_field(wire_type, number, rest, DecodeContext::default()).map_err(invalid)?;
    Ok(&start[..start.len() - rest.len()])
}

/// The number that a value's bytes stand for, in the low bits.
fn bits(bytes: &[u8], field: ProtoField) -> u64 {
    let digits =
        |width: u32| bytes.iter().rev().fold(0, |high, &byte| high << width | u64::from(byte) & ((1 << width) - 1));
    match field.encoding {
        ProtoEncoding::Fixed | ProtoEncoding::Delimited => digits(8),
        ProtoEncoding::Varint => digits(7),
        ProtoEncoding::ZigZag => {
            let folded = if field.dtype == DType::I32 { digits(7) & u64::from(u32::MAX) } else { digits(7) };
            (folded >> 1) ^ (folded & 1).wrapping_neg()
        }
    }
}

fn invalid(error: impl std::fmt::Display) -> KernelError {
    KernelError::Invalid(error.to_string())
}
