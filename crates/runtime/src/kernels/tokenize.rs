//! Normalises and tokenizes tensors of strings.

use std::sync::OnceLock;

use itertools::Itertools;
use regex::bytes::Regex;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::HirKind;
use tfport_compute::threads;
use tfport_ir::Diagnostic;
use tfport_ir::op::{Normalizer, Tokenizer};
use tfport_tensor::{Strings, Tensor};
use tfport_text::{Cut, Normalizing, Tokens};

use super::text::generate;
use super::{Cache, cast, pattern};
use crate::error::{KernelError, Result};
use crate::memory::Memory;

/// About how many nanoseconds a byte takes to tokenize.
const BYTE_COST: usize = 10;
/// What a token takes besides its text: an offset into the texts, an id, a start and an end.
const TOKEN_BYTES: usize = 32;

fn invalid(problem: Diagnostic) -> KernelError {
    KernelError::Invalid(problem.message().into())
}

fn prepared<'a>(normalizer: &Normalizer, cache: &'a Cache) -> Result<&'a Normalizing> {
    (**cache.normalizer.get_or_init(|| Normalizing::new(normalizer).map_err(invalid).into()))
        .as_ref()
        .map_err(Clone::clone)
}

pub(super) fn normalize(memory: &mut Memory, x: &Tensor, normalizer: &Normalizer, cache: &Cache) -> Result<Tensor> {
    let normalizing = prepared(normalizer, cache)?;
    let strings = x.as_strings()?;
    generate(memory, x.shape(), &mut |_, index, out| {
        normalizing.normalize(&strings[index], out);
        Ok(())
    })
}

pub(super) fn offset_map(memory: &mut Memory, x: &Tensor, normalizer: &Normalizer, cache: &Cache) -> Result<Tensor> {
    let normalizing = prepared(normalizer, cache)?;
    let strings = x.as_strings()?;
    generate(memory, x.shape(), &mut |_, index, out| {
        *out = normalizing.origins(&strings[index]).iter().join(" ").into_bytes();
        Ok(())
    })
}

/// The tokens of some of the strings.
struct Part {
    tokens: Tokens,
    /// How many there are at the end of each string.
    ends: Vec<usize>,
}

pub(super) fn tokenize(memory: &mut Memory, x: &Tensor, tokenizer: &Tokenizer, cache: &Cache) -> Result<[Tensor; 5]> {
    let cutter = cache.tokenizer.get_or_init(|| cutter(tokenizer)).as_ref().map_err(Clone::clone)?;
    let strings = x.as_strings()?;
    let tasks = threads::tasks_for(strings.byte_len().saturating_mul(BYTE_COST)).min(strings.len().max(1));
    let limit = memory.limit();
    let slots = (0..tasks).map(|_| OnceLock::new()).collect_vec();
    threads::for_each(tasks, &|task| {
        let share = task * strings.len() / tasks..(task + 1) * strings.len() / tasks;
        slots[task].get_or_init(|| cut_all(&**cutter, share.map(|index| &strings[index]), limit));
    });
    let parts: Vec<Part> = slots.into_iter().filter_map(OnceLock::into_inner).try_collect()?;

    let mut splits = vec![0];
    let mut count = 0;
    for part in &parts {
        splits.extend(part.ends.iter().map(|end| (count + end) as i64));
        count += part.tokens.ids.len();
    }
    memory.admit(parts.iter().map(|part| bytes_of(&part.tokens)).sum(), 1)?;
    let mut texts = Strings::new();
    parts.iter().for_each(|part| texts.extend(part.tokens.texts.iter()));
    let splits = memory.collect(&[splits.len()], splits)?;
    let mut joined = |column: fn(&Tokens) -> &[i64]| {
        memory.filled(&[count], |mut out: &mut [i64]| {
            for numbers in parts.iter().map(|part| column(&part.tokens)) {
                out.split_off_mut(..numbers.len()).expect("they were counted").copy_from_slice(numbers);
            }
            Ok(())
        })
    };
    let texts = Tensor::from_strings(&[count], texts)?;
    let ids = joined(|tokens| &tokens.ids)?;
    let starts = joined(|tokens| &tokens.starts)?;
    let ends = joined(|tokens| &tokens.ends)?;
    let ids = if ids.dtype() == tokenizer.id_type() { ids } else { cast::cast(memory, &ids, tokenizer.id_type())? };
    Ok([splits, texts, ids, starts, ends])
}

fn bytes_of(tokens: &Tokens) -> usize {
    tokens.texts.byte_len() + tokens.ids.len() * TOKEN_BYTES
}

fn cut_all<'a>(cutter: &dyn Cut, strings: impl Iterator<Item = &'a [u8]>, limit: usize) -> Result<Part> {
    let mut part = Part { tokens: Tokens::default(), ends: Vec::new() };
    for string in strings {
        cutter.cut(string, &mut part.tokens).map_err(invalid)?;
        part.ends.push(part.tokens.ids.len());
        if bytes_of(&part.tokens) > limit {
            return Err(KernelError::MemoryLimit { bytes: bytes_of(&part.tokens) as u128, limit });
        }
    }
    Ok(part)
}

fn cutter(tokenizer: &Tokenizer) -> Result<Box<dyn Cut>> {
    let Tokenizer::Regex { delimiter, keep } = tokenizer else {
        return tfport_text::tokenizer(tokenizer).map_err(invalid);
    };
    let delimiter = pattern::compile(delimiter, false)?;
    let tree = ParserBuilder::new().utf8(false).build().parse(delimiter.as_str());
    let is_one_group = tree.is_ok_and(|tree| matches!(tree.kind(), HirKind::Capture(_)));
    let keep = keep.as_ref().map(|keep| pattern::compile(keep, true)).transpose()?;
    Ok(Box::new(RegexSplit { delimiter, is_one_group, keep }))
}

struct RegexSplit {
    delimiter: Regex,
    /// Then its first group is the whole match, which is much quicker to find.
    is_one_group: bool,
    keep: Option<Regex>,
}

impl Cut for RegexSplit {
    fn cut(&self, text: &[u8], out: &mut Tokens) -> tfport_ir::Result<()> {
        // TensorFlow Text reads this as a C string.
        let text = text.split(|&byte| byte == 0).next().unwrap_or_default();
        let mut start = 0;
        while start < text.len() {
            // Each search sees only what is left, so `^` matches again.
            let rest = &text[start..];
            let found = if self.is_one_group {
                self.delimiter.find(rest).map(|whole| (whole, whole))
            } else {
                self.delimiter.captures(rest).and_then(|groups| Some((groups.get_match(), groups.get(1)?)))
            };
            let Some((whole, group)) = found else {
                out.push(rest, 0, start..text.len());
                break;
            };
            tfport_ir::ensure!(whole.end() > 0, "the delimiter matches nothing at all, so the split would never end");
            if group.start() > 0 {
                out.push(&rest[..group.start()], 0, start..start + group.start());
            }
            if self.keep.as_ref().is_some_and(|keep| keep.is_match(group.as_bytes())) {
                out.push(group.as_bytes(), 0, start + group.start()..start + group.end());
            }
            start += whole.end();
        }
        Ok(())
    }
}
