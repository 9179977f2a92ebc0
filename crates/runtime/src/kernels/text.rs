//! Kernels on byte strings.

use itertools::Itertools;
use tfport_ir::op::Text;
use tfport_tensor::{Sizes, Strings, Tensor};

use super::broadcast::common_shape;
use super::format::{self, strip};
use super::{Call, csv, hash, pattern, proto, strided, tokenize, tokens, unicode};
use crate::error::{Result, bail, ensure};
use crate::memory::Memory;
use crate::source::integers;

pub(super) fn evaluate(text: &Text, call: Call<'_>, memory: &mut Memory, out: &mut Vec<Tensor>) -> Result<()> {
    let x = call.inputs[0];
    let strings = || x.as_strings().map(Strings::iter);
    let regex = |source: &str, whole| {
        (**call.cache.regex.get_or_init(|| pattern::compile(source, whole).into())).as_ref().map_err(Clone::clone)
    };
    let result = match text {
        Text::Hash { hash, buckets } => {
            ensure!(*buckets > 0, "a hash needs at least one bucket");
            memory.collect(x.shape(), strings()?.map(|string| (hash::hash(*hash, string) % buckets) as i64))
        }
        Text::Format(number_format) => format::format(memory, x, *number_format),
        Text::Parse(dtype) => format::parse(memory, x, *dtype),
        Text::Join(separator) => join(memory, call.inputs, separator),
        Text::ReduceJoin(separator) => reduce_join(memory, x, separator),
        Text::Split { separator, max_splits } => {
            let parts = tokens::tokens(memory, x, &|string, found| {
                tokens::split(string, separator, max_splits.unwrap_or(usize::MAX), found)
            });
            return parts.map(|parts| out.extend(parts));
        }
        Text::SplitAny { delimiters, skip_empty } => {
            let parts =
                tokens::tokens(memory, x, &|string, found| tokens::split_any(string, delimiters, *skip_empty, found));
            return parts.map(|parts| out.extend(parts));
        }
        Text::NGrams(options) => {
            return tokens::ngrams(memory, x, call.inputs[1], options).map(|parts| out.extend(parts));
        }
        Text::Decode { malformed, controls_too } => {
            return unicode::decode(memory, x, *malformed, *controls_too).map(|parts| out.extend(parts));
        }
        Text::ProtoField(field) => return proto::field(memory, x, *field).map(|parts| out.extend(parts)),
        Text::Encode(malformed) => unicode::encode(memory, x, call.inputs[1], *malformed),
        Text::Substring { utf8 } => substring(memory, call.inputs, *utf8),
        Text::ChangeCase { upper, utf8 } => map(memory, x, &|string, out| {
            *out = change_case(string, *upper, *utf8);
            Ok(())
        }),
        Text::Bytes(length) => bytes(memory, x.as_strings()?, *length),
        Text::Normalize(normalizer) => tokenize::normalize(memory, x, normalizer, call.cache),
        Text::OffsetMap(normalizer) => tokenize::offset_map(memory, x, normalizer, call.cache),
        Text::Tokenize(tokenizer) => {
            return tokenize::tokenize(memory, x, tokenizer, call.cache).map(|parts| out.extend(parts));
        }
        Text::Fields(format) => csv::fields(memory, x, format),
        Text::Order => memory.collect(x.shape(), strings()?.zip(0i64..).sorted().map(|(_, position)| position)),
        Text::Strip => memory.strings(x.shape(), strings()?.map(strip)),
        Text::Length { utf8 } => memory.collect(
            x.shape(),
            strings()?.map(|string| if *utf8 { characters(string).count() } else { string.len() } as i32),
        ),
        Text::RegexReplace { pattern, rewrite, all } => {
            let (regex, limit) = (regex(pattern, false)?, memory.limit());
            map(memory, x, &|string, out| pattern::replace(regex, string, rewrite, *all, limit, out))
        }
        Text::RegexFullMatch(pattern) => {
            let regex = regex(pattern, true)?;
            memory.collect(x.shape(), strings()?.map(|string| regex.is_match(string)))
        }
    };
    out.push(result?);
    Ok(())
}

/// Where each character starts. Like TensorFlow, this only looks for continuation bytes.
fn characters(string: &[u8]) -> impl Iterator<Item = usize> {
    string.iter().positions(|byte| byte & 0xc0 != 0x80)
}

type Writer<'a> = &'a mut dyn FnMut(&mut Memory, usize, &mut Vec<u8>) -> Result<()>;

/// Strings of `shape`, each of which `write` appends to an empty buffer.
pub(super) fn generate(memory: &mut Memory, shape: &[usize], write: Writer<'_>) -> Result<Tensor> {
    let (mut strings, mut buffer) = (Strings::new(), Vec::new());
    for index in 0..memory.admit_shape(shape, size_of::<usize>())? {
        buffer.clear();
        write(memory, index, &mut buffer)?;
        memory.push_string(&mut strings, &buffer)?;
    }
    Ok(Tensor::from_strings(shape, strings)?)
}

type Rewrite<'a> = &'a dyn Fn(&[u8], &mut Vec<u8>) -> Result<()>;

fn map(memory: &mut Memory, x: &Tensor, write: Rewrite<'_>) -> Result<Tensor> {
    let strings = x.as_strings()?;
    generate(memory, x.shape(), &mut |_, index, out| write(&strings[index], out))
}

fn change_case(string: &[u8], upper: bool, utf8: bool) -> Vec<u8> {
    match (utf8, upper) {
        (false, true) => string.to_ascii_uppercase(),
        (false, false) => string.to_ascii_lowercase(),
        (true, _) => {
            // TensorFlow hands these to ICU as C strings.
            let text = String::from_utf8_lossy(string.split(|&byte| byte == 0).next().unwrap_or_default());
            if upper { text.to_uppercase() } else { text.to_lowercase() }.into_bytes()
        }
    }
}

pub(super) fn append_joined<'a>(
    memory: &mut Memory,
    parts: impl Iterator<Item = &'a [u8]>,
    separator: &'a [u8],
    out: &mut Vec<u8>,
) -> Result<()> {
    for part in Itertools::intersperse(parts, separator) {
        memory.admit(out.len() + part.len(), 1)?;
        out.extend_from_slice(part);
    }
    Ok(())
}

/// The operands, broadcast to one shape.
fn broadcast_all(memory: &mut Memory, operands: &[&Tensor]) -> Result<Vec<Tensor>> {
    let shape = operands.iter().try_fold(Sizes::new(), |shape, operand| common_shape(&shape, operand.shape()))?;
    operands.iter().map(|operand| strided::broadcast(memory, operand, &shape)).collect()
}

fn join(memory: &mut Memory, operands: &[&Tensor], separator: &[u8]) -> Result<Tensor> {
    let operands = broadcast_all(memory, operands)?;
    generate(memory, operands[0].shape(), &mut |memory, index, out| {
        append_joined(memory, operands.iter().map(|operand| operand.element_bytes(index)), separator, out)
    })
}

fn reduce_join(memory: &mut Memory, x: &Tensor, separator: &[u8]) -> Result<Tensor> {
    let Some((&length, outer)) = x.shape().split_last() else { bail!("a scalar has no axis to join along") };
    generate(memory, outer, &mut |memory, row, out| {
        append_joined(memory, (row * length..(row + 1) * length).map(|at| x.element_bytes(at)), separator, out)
    })
}

/// A negative start counts from the end, and a negative length takes the rest.
fn substring(memory: &mut Memory, operands: &[&Tensor], utf8: bool) -> Result<Tensor> {
    let operands = broadcast_all(memory, operands)?;
    let (strings, starts, lengths) = (operands[0].as_strings()?, integers(&operands[1])?, integers(&operands[2])?);
    // No part is longer than its string, so together they fit the limit.
    let mut parts = Strings::new();
    for (index, (string, &start)) in strings.iter().zip(&*starts).enumerate() {
        let count = if utf8 { characters(string).count() } else { string.len() } as i64;
        let counts_back = utf8 && start < 0;
        ensure!(!counts_back || lengths[index] >= 0, "a length is negative, where characters count from the end");
        ensure!(
            (-count..=count).contains(&start),
            "position {start} is outside the string {}",
            operands[0].describe_element(index)
        );
        let first = if start < 0 { start + count } else { start };
        let length = if lengths[index] < 0 && !utf8 { count } else { lengths[index].max(0) };
        let offset =
            |at: i64| if utf8 { characters(string).nth(at as usize).unwrap_or(string.len()) } else { at as usize };
        parts.push(&string[offset(first)..offset(first.saturating_add(length).min(count))]);
    }
    Ok(Tensor::from_strings(operands[0].shape(), parts)?)
}

fn bytes(memory: &mut Memory, strings: &Strings, length: Option<usize>) -> Result<Tensor> {
    let lengths = || strings.iter().map(<[u8]>::len);
    ensure!(length.is_some() || lengths().all_equal(), "the strings to decode differ in their length");
    let length = length.or_else(|| lengths().next()).unwrap_or(0);
    let rows = strings.iter().flat_map(|string| string.iter().copied().chain(std::iter::repeat(0)).take(length));
    memory.collect(&[strings.len(), length], rows)
}
