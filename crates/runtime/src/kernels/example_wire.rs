//! Walks a serialised `tf.Example` or `tf.SequenceExample`. Nothing is decoded until it is asked for.

use rustc_hash::FxHashMap;
use tfport_proto::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tfport_tensor::{DType, Strings};

use crate::error::{KernelError, Result, bail, ensure};

/// The fields of both messages: an Example's features or a context, and the feature lists.
const FEATURES: u32 = 1;
const FEATURE_LISTS: u32 = 2;
/// The field of a map, a list or a feature list that repeats.
const ITEM: u32 = 1;
/// The fields of a map's entry.
const KEY: u32 = 1;
const VALUE: u32 = 2;

/// What one example has under one key, still serialised. Examples that are put end to end may repeat a key.
#[derive(Clone, Copy, Default)]
pub(super) struct Found<'a> {
    /// The last `Feature`.
    pub last: Option<&'a [u8]>,
    /// The last `Feature` that holds a list, if only an empty one.
    pub last_with_list: Option<&'a [u8]>,
    /// The last `FeatureList`.
    pub steps: Option<&'a [u8]>,
}

/// Fills the place in `found` that `places` gives for each key.
pub(super) fn find<'a>(
    example: &'a [u8],
    has_lists: bool,
    places: &FxHashMap<&[u8], usize>,
    found: &mut [Found<'a>],
) -> Result<()> {
    for_each_message(example, |part, map| {
        if part != FEATURES && !(has_lists && part == FEATURE_LISTS) {
            return Ok(());
        }
        for_each_item(map, |entry| {
            let (key, value) = key_and_value(entry)?;
            match places.get(key).map(|&place| &mut found[place]) {
                Some(found) if part == FEATURE_LISTS => found.steps = Some(value),
                Some(found) if value.is_empty() => found.last = Some(value),
                Some(found) => (found.last, found.last_with_list) = (Some(value), Some(value)),
                None => {}
            }
            Ok(())
        })
    })
}

#[inline(always)]
fn key_and_value(entry: &[u8]) -> Result<(&[u8], &[u8])> {
    let mut rest = entry;
    if let (Some((KEY, key)), Some((VALUE, value)), []) = (short_message(&mut rest), short_message(&mut rest), rest) {
        return Ok((key, value));
    }
    let mut key: &[u8] = &[];
    let mut value: &[u8] = &[];
    for_each_message(entry, |field, bytes| {
        match field {
            KEY => key = bytes,
            VALUE => value = bytes,
            _ => {}
        }
        Ok(())
    })?;
    Ok((key, value))
}

/// Values of one type, end to end.
pub(super) struct Values {
    pub dtype: DType,
    pub floats: Vec<f32>,
    pub integers: Vec<i64>,
    pub strings: Strings,
}

impl Values {
    pub fn new(dtype: DType) -> Self {
        Self { dtype, floats: Vec::new(), integers: Vec::new(), strings: Strings::new() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.floats.len() + self.integers.len() + self.strings.len()
    }

    /// Adds the values of a serialised `Feature`, and says whether it holds a list at all.
    #[inline]
    pub fn add_feature(&mut self, feature: &[u8]) -> Result<bool> {
        let mut rest = feature;
        if let (Some((kind @ 1..=3, list)), []) = (short_message(&mut rest), rest) {
            return self.add_list(kind, list).map(|()| true);
        }
        // Of several lists the last kind counts, with those of its kind right before it.
        let mut lists = Vec::new();
        for_each_field(feature, |field, content| {
            match (field, content) {
                (1..=3, Field::Message(list)) => {
                    lists.retain(|(kind, _)| *kind == field);
                    lists.push((field, list));
                }
                (1..=3, _) => bail!("its list is not a message"),
                _ => {}
            }
            Ok(())
        })?;
        lists.iter().try_for_each(|&(kind, list)| self.add_list(kind, list)).map(|()| !lists.is_empty())
    }

    #[inline(always)]
    fn add_list(&mut self, kind: u32, list: &[u8]) -> Result<()> {
        let (dtype, name) =
            [(DType::String, "strings"), (DType::F32, "floats"), (DType::I64, "integers")][kind as usize - 1];
        ensure!(dtype == self.dtype, "it holds {name}, but the model expects {}", self.dtype);
        for_each_field(
            list,
            #[inline(always)]
            |field, content| {
                match (content, dtype) {
                    _ if field != ITEM => {}
                    (Field::Message(string), DType::String) => self.strings.push(string),
                    (Field::Fixed32(bytes), DType::F32) => self.floats.push(f32::from_le_bytes(bytes)),
                    (Field::Message(packed), DType::F32) if packed.len().is_multiple_of(4) => {
                        self.floats.extend(packed.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)));
                    }
                    (Field::Varint(number), DType::I64) => self.integers.push(number.cast_signed()),
                    (Field::Message(mut packed), DType::I64) => {
                        while !packed.is_empty() {
                            self.integers.push(decode_varint(&mut packed).map_err(invalid)?.cast_signed());
                        }
                    }
                    _ => bail!("its list of {name} is malformed"),
                }
                Ok(())
            },
        )
    }
}

enum Field<'a> {
    /// Or any other bytes with a length.
    Message(&'a [u8]),
    Varint(u64),
    Fixed32([u8; 4]),
    Other,
}

#[cold]
fn invalid(error: impl std::fmt::Display) -> KernelError {
    KernelError::Invalid(error.to_string())
}

/// Takes the next field, if it has a length and both that and its number fit a byte. Nearly all in an Example do.
#[inline(always)]
fn short_message<'a>(rest: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    let (&[tag @ 8..128, length @ 0..128], after) = rest.split_first_chunk()? else { return None };
    let (bytes, after) =
        after.split_at_checked(length.into()).filter(|_| tag & 7 == WireType::LengthDelimited as u8)?;
    *rest = after;
    Some((u32::from(tag >> 3), bytes))
}

#[inline(never)]
fn any_field<'a>(rest: &mut &'a [u8]) -> Result<(u32, Field<'a>)> {
    let (field, wire_type) = decode_key(rest).map_err(invalid)?;
    let too_long = || invalid("a field is longer than the message");
    let content = match wire_type {
        WireType::Varint => Field::Varint(decode_varint(rest).map_err(invalid)?),
        WireType::LengthDelimited => {
            let length = usize::try_from(decode_varint(rest).map_err(invalid)?).map_err(invalid)?;
            Field::Message(rest.split_off(..length).ok_or_else(too_long)?)
        }
        WireType::ThirtyTwoBit => {
            Field::Fixed32(*rest.split_off(..4).and_then(<[u8]>::first_chunk).ok_or_else(too_long)?)
        }
        _ => skip_field(wire_type, field, rest, DecodeContext::default()).map(|()| Field::Other).map_err(invalid)?,
    };
    Ok((field, content))
}

#[inline(always)]
fn for_each_field<'a>(mut rest: &'a [u8], mut visit: impl FnMut(u32, Field<'a>) -> Result<()>) -> Result<()> {
    while !rest.is_empty() {
        let (field, content) = match short_message(&mut rest) {
            Some((field, bytes)) => (field, Field::Message(bytes)),
            None => {
                // A copy, so that `rest` itself can stay in registers.
                let mut slowly = rest;
                let read = any_field(&mut slowly)?;
                rest = slowly;
                read
            }
        };
        visit(field, content)?;
    }
    Ok(())
}

/// Visits the number and the bytes of each field that has a length, and passes over the others.
#[inline(always)]
fn for_each_message<'a>(message: &'a [u8], mut visit: impl FnMut(u32, &'a [u8]) -> Result<()>) -> Result<()> {
    for_each_field(
        message,
        #[inline(always)]
        |field, content| if let Field::Message(bytes) = content { visit(field, bytes) } else { Ok(()) },
    )
}

/// Visits each entry of a map, or each step of a feature list.
#[inline(always)]
pub(super) fn for_each_item<'a>(message: &'a [u8], mut visit: impl FnMut(&'a [u8]) -> Result<()>) -> Result<()> {
    for_each_message(
        message,
        #[inline(always)]
        |field, bytes| if field == ITEM { visit(bytes) } else { Ok(()) },
    )
}
