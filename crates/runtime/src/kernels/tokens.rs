//! Cutting strings into tokens, and joining tokens into n-grams.

use std::iter::repeat_n;

use tfport_ir::op::NGrams;
use tfport_tensor::{Strings, Tensor};

use super::dims;
use super::format::is_space;
use super::text::append_joined;
use crate::error::{Result, ensure};
use crate::memory::Memory;
use crate::ragged;

type Splitter<'a> = &'a dyn Fn(&[u8], &mut dyn FnMut(&[u8]));

/// The sparse tensor of each string's tokens.
pub(super) fn tokens(memory: &mut Memory, x: &Tensor, split: Splitter<'_>) -> Result<[Tensor; 3]> {
    let ([_], strings) = (dims(x)?, x.as_strings()?);
    let (mut tokens, mut lengths) = (Strings::new(), Vec::new());
    for string in strings.iter() {
        memory.admit(tokens.len() + string.len(), size_of::<usize>())?;
        let before = tokens.len();
        split(string, &mut |token| tokens.push(token));
        lengths.push(tokens.len() - before);
    }
    let [indices, shape] = super::sparse::from_lengths(memory, &lengths)?;
    Ok([indices, Tensor::from_strings(&[tokens.len()], tokens)?, shape])
}

/// Unlike Python, TensorFlow keeps what is left after the last split allowed even if that is nothing, or whitespace.
pub(super) fn split(mut rest: &[u8], separator: &[u8], max_splits: usize, found: &mut dyn FnMut(&[u8])) {
    let skip_space = |text: &mut &[u8]| *text = &text[text.iter().take_while(|byte| is_space(byte)).count()..];
    for _ in 0..max_splits {
        let end = if separator.is_empty() {
            skip_space(&mut rest);
            if rest.is_empty() {
                return;
            }
            rest.iter().position(is_space).unwrap_or(rest.len())
        } else {
            let Some(end) = rest.windows(separator.len()).position(|window| window == separator) else { break };
            end
        };
        found(&rest[..end]);
        rest = &rest[end + separator.len()..];
        if separator.is_empty() {
            skip_space(&mut rest);
        }
    }
    found(rest);
}

pub(super) fn split_any(string: &[u8], delimiters: &[u8], skip_empty: bool, found: &mut dyn FnMut(&[u8])) {
    if delimiters.is_empty() || string.is_empty() {
        return string.chunks(1).for_each(found);
    }
    string.split(|byte| delimiters.contains(byte)).filter(|token| !(skip_empty && token.is_empty())).for_each(found);
}

pub(super) fn ngrams(memory: &mut Memory, tokens: &Tensor, splits: &Tensor, options: &NGrams) -> Result<[Tensor; 2]> {
    ragged::validate(&[splits], tokens.shape())?;
    let (tokens, points) = (tokens.as_strings()?, splits.as_slice::<i64>()?);
    ensure!(
        tokens.is_empty() || points[0] == 0 && points[points.len() - 1] as usize == tokens.len(),
        "the splits must cover all {} tokens",
        tokens.len()
    );
    let (mut grams, mut ends, mut buffer) = (Strings::new(), vec![0], Vec::new());
    for row in points.windows(2).map(|ends| ends[0] as usize..ends[1] as usize).filter(|_| !tokens.is_empty()) {
        let mut add = |grams: &mut Strings, width: usize, padding: usize| {
            memory.admit(padding, 2 * size_of::<&[u8]>())?;
            let [left, right] = options.pads.each_ref().map(|pad| repeat_n(&pad[..], padding));
            let padded: Vec<&[u8]> = left.chain(row.clone().map(|at| &tokens[at])).chain(right).collect();
            padded.windows(width).try_for_each(|gram| {
                buffer.clear();
                append_joined(memory, gram.iter().copied(), &options.separator, &mut buffer)?;
                memory.push_string(grams, &buffer)
            })
        };
        for &width in &options.widths {
            ensure!(width > 0, "an n-gram's width must be positive");
            add(&mut grams, width, options.pad_width.min(width - 1))?;
        }
        if options.preserve_short && grams.len() as i64 == ends[ends.len() - 1] && !row.is_empty() {
            add(&mut grams, options.pad_width.saturating_mul(2).saturating_add(row.len()), options.pad_width)?;
        }
        ends.push(grams.len() as i64);
    }
    ends.resize(points.len(), 0);
    Ok([Tensor::from_strings(&[grams.len()], grams)?, memory.collect(splits.shape(), ends)?])
}
