//! Finds the wanted features in a serialised `tf.Example` or `tf.SequenceExample`, and decodes none of the others.

use rustc_hash::FxHashMap;
use tfport_proto::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::error::{KernelError, Result, bail};

/// The fields of both messages: an Example's features or a context, and the feature lists.
const FEATURES: u32 = 1;
const FEATURE_LISTS: u32 = 2;
/// The fields of a map and of its entries.
const ENTRY: u32 = 1;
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
        for_each_message(map, |field, entry| {
            let Some((key, value)) = (field == ENTRY).then(|| key_and_value(entry)).transpose()? else { return Ok(()) };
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

fn key_and_value(entry: &[u8]) -> Result<(&[u8], &[u8])> {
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

/// Visits the number and the bytes of each field that has a length, and passes over the others.
fn for_each_message<'a>(mut rest: &'a [u8], mut visit: impl FnMut(u32, &'a [u8]) -> Result<()>) -> Result<()> {
    let invalid = |error| KernelError::Invalid(format!("{error}"));
    while !rest.is_empty() {
        let (field, wire_type) = decode_key(&mut rest).map_err(invalid)?;
        if wire_type != WireType::LengthDelimited {
            skip_field(wire_type, field, &mut rest, DecodeContext::default()).map_err(invalid)?;
            continue;
        }
        let length = decode_varint(&mut rest).map_err(invalid)?;
        let Some(bytes) = usize::try_from(length).ok().and_then(|length| rest.split_off(..length)) else {
            bail!("a field is longer than the message")
        };
        visit(field, bytes)?;
    }
    Ok(())
}
