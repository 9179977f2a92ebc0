//! Walks a serialised `tf.Example` or `tf.SequenceExample`. Nothing is decoded until it is asked for.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tfport_proto::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tfport_tensor::{DType, Strings, Tensor};

use crate::error::{KernelError, Result, bail};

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

/// Says where each key's feature goes. A writer mostly keeps to one order, so a key is first compared with the one that
/// stood at its position in the example before.
pub(super) struct Keys<'a> {
    places: &'a FxHashMap<&'a [u8], usize>,
    last_order: Vec<(&'a [u8], Option<usize>)>,
}

impl<'a> Keys<'a> {
    pub fn new(places: &'a FxHashMap<&'a [u8], usize>) -> Self {
        Self { places, last_order: Vec::new() }
    }

    #[inline(always)]
    fn place(&mut self, position: usize, key: &'a [u8]) -> Option<usize> {
        match self.last_order.get_mut(position) {
            Some((expected, place)) if are_same(expected, key) => *place,
            Some(other) => {
                *other = (key, self.places.get(key).copied());
                other.1
            }
            None => self.place_of_new(key),
        }
    }

    #[cold]
    fn place_of_new(&mut self, key: &'a [u8]) -> Option<usize> {
        /// An example of nothing but tiny entries must not take many times its size.
        const MOST_REMEMBERED: usize = 1 << 14;
        let place = self.places.get(key).copied();
        if self.last_order.len() < MOST_REMEMBERED {
            self.last_order.push((key, place));
        }
        place
    }
}

/// As `==`, which would call the C library.
#[inline(always)]
fn are_same(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends_agree<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
    }
    a.len() == b.len()
        && match a.len() {
            4..=7 => ends_agree::<4>(a, b),
            8..=16 => ends_agree::<8>(a, b),
            17..=32 => ends_agree::<16>(a, b),
            _ => a == b,
        }
}

/// Fills each key's place in `found`.
pub(super) fn find<'a>(example: &'a [u8], has_lists: bool, keys: &mut Keys<'a>, found: &mut [Found<'a>]) -> Result<()> {
    let mut position = 0;
    for_each_message(example, |part, map| {
        if part != FEATURES && !(has_lists && part == FEATURE_LISTS) {
            return Ok(());
        }
        for_each_item(
            map,
            #[inline(always)]
            |entry| {
                let (key, value) = key_and_value(entry)?;
                match keys.place(position, key).map(|place| &mut found[place]) {
                    Some(found) if part == FEATURE_LISTS => found.steps = Some(value),
                    Some(found) if value.is_empty() => found.last = Some(value),
                    Some(found) => (found.last, found.last_with_list) = (Some(value), Some(value)),
                    None => {}
                }
                position += 1;
                Ok(())
            },
        )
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
pub(super) enum Values {
    Floats(Vec<f32>),
    Integers(Vec<i64>),
    Strings(Strings),
}

impl Values {
    /// With room for about `count`.
    pub fn new(dtype: DType, count: usize) -> Self {
        match dtype {
            DType::F32 => Self::Floats(Vec::with_capacity(count)),
            DType::I64 => Self::Integers(Vec::with_capacity(count)),
            _ => Self::Strings(Strings::with_capacity(count, 8 * count)),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Floats(floats) => floats.len(),
            Self::Integers(integers) => integers.len(),
            Self::Strings(strings) => strings.len(),
        }
    }

    /// Adds the elements of a tensor of their type.
    pub fn extend(&mut self, tensor: &Tensor) -> Result<()> {
        match self {
            Self::Floats(floats) => floats.extend_from_slice(tensor.as_slice()?),
            Self::Integers(integers) => integers.extend_from_slice(tensor.as_slice()?),
            Self::Strings(strings) => strings.append(tensor.as_strings()?),
        }
        Ok(())
    }

    pub fn append(&mut self, later: Self) {
        match (self, later) {
            (Self::Floats(floats), Self::Floats(later)) => floats.extend(later),
            (Self::Integers(integers), Self::Integers(later)) => integers.extend(later),
            (Self::Strings(strings), Self::Strings(later)) => strings.append(&later),
            _ => unreachable!("a feature has one type"),
        }
    }

    /// Adds the values of a serialised `Feature`, which lies in `example`, and says whether it holds a list at all.
    #[inline(always)]
    pub fn add_feature(&mut self, feature: &[u8], example: &[u8]) -> Result<bool> {
        let mut rest = feature;
        match (short_message(&mut rest), rest) {
            (Some((kind @ 1..=3, list)), []) => self.add_list(kind, list, example).map(|()| true),
            _ => self.add_any_feature(feature, example),
        }
    }

    #[inline(never)]
    fn add_any_feature(&mut self, feature: &[u8], example: &[u8]) -> Result<bool> {
        // Of several lists the last kind counts, with those of its kind right before it.
        let mut lists = SmallVec::<[_; 1]>::new();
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
        lists.iter().try_for_each(|&(kind, list)| self.add_list(kind, list, example)).map(|()| !lists.is_empty())
    }

    #[inline(always)]
    fn add_list(&mut self, kind: u32, list: &[u8], example: &[u8]) -> Result<()> {
        match (self, kind) {
            (Self::Strings(strings), 1) => add_strings(strings, list, example),
            (Self::Floats(floats), 2) => add_floats(floats, list),
            (Self::Integers(integers), 3) => add_integers(integers, list),
            (other, _) => Err(other.wrong_kind(kind)),
        }
    }

    #[cold]
    fn wrong_kind(&self, kind: u32) -> KernelError {
        let expected = match self {
            Self::Floats(_) => DType::F32,
            Self::Integers(_) => DType::I64,
            Self::Strings(_) => DType::String,
        };
        let name = ["strings", "floats", "integers"][kind as usize - 1];
        invalid(format_args!("it holds {name}, but the model expects {expected}"))
    }
}

#[inline(always)]
fn add_strings(strings: &mut Strings, list: &[u8], example: &[u8]) -> Result<()> {
    for_each_value(
        list,
        #[inline(always)]
        |content| {
            let Field::Message(string) = content else { return Err(invalid("its list of strings is malformed")) };
            let start = string.as_ptr().addr() - example.as_ptr().addr();
            strings.push_front_of(&example[start..], string.len());
            Ok(())
        },
    )
}

#[inline(always)]
fn add_floats(floats: &mut Vec<f32>, list: &[u8]) -> Result<()> {
    for_each_value(
        list,
        #[inline(always)]
        |content| {
            match content {
                Field::Fixed32(bytes) => floats.push(f32::from_le_bytes(bytes)),
                Field::Message(&[a, b, c, d]) => floats.push(f32::from_le_bytes([a, b, c, d])),
                Field::Message(packed) if packed.len().is_multiple_of(4) => {
                    floats.extend(packed.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)));
                }
                _ => return Err(invalid("its list of floats is malformed")),
            }
            Ok(())
        },
    )
}

#[inline(always)]
fn add_integers(integers: &mut Vec<i64>, list: &[u8]) -> Result<()> {
    for_each_value(
        list,
        #[inline(always)]
        |content| {
            match content {
                Field::Varint(number) => integers.push(number.cast_signed()),
                Field::Message(mut packed) => {
                    while !packed.is_empty() {
                        integers.push(decode_varint(&mut packed).map_err(invalid)?.cast_signed());
                    }
                }
                _ => return Err(invalid("its list of integers is malformed")),
            }
            Ok(())
        },
    )
}

/// Visits each value of a list, or each packed run of them, and passes over other fields.
#[inline(always)]
fn for_each_value<'a>(list: &'a [u8], mut visit: impl FnMut(Field<'a>) -> Result<()>) -> Result<()> {
    for_each_field(
        list,
        #[inline(always)]
        |field, content| if field == ITEM { visit(content) } else { Ok(()) },
    )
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
