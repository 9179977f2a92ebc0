//! What SentencePiece does to a text before it cuts it.

use tfport_ir::{Result, bail};

use super::messages::NormalizerSpec;
use super::{SPACE, Vocabulary};
use crate::characters::unit_at;
use crate::flat_table::words;
use crate::trie::DoubleArray;

/// A trie from a text to the place in `pool` of what replaces it, which ends at a NUL.
pub(super) struct Replacements {
    pub trie: DoubleArray,
    pub pool: Vec<u8>,
}

/// The first bytes of a text, once normalised.
pub(super) struct Replaced<'a> {
    pub length: usize,
    pub by: &'a [u8],
}

impl Replacements {
    /// The trie's length in bytes, the trie, and the pool.
    fn read(packed: &[u8]) -> Result<Self> {
        let parts = packed
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize));
        let Some((trie, pool)) = parts else { bail!("its table of replacements is cut short") };
        Ok(Self { trie: DoubleArray::new(words(trie))?, pool: pool.into() })
    }

    pub fn longest(&self, text: &[u8]) -> Option<Replaced<'_>> {
        let prefix = self.trie.prefixes(text).last()?;
        let by = self.pool.get(prefix.value as usize..)?.split(|&byte| byte == 0).next()?;
        Some(Replaced { length: prefix.length, by })
    }
}

pub(super) struct Normalizer {
    spec: NormalizerSpec,
    replacements: Option<Replacements>,
    space_is_suffix: bool,
}

#[derive(Default)]
pub(super) struct Normalized {
    pub text: Vec<u8>,
    /// For each byte, and for the end, its offset in the original.
    pub origins: Vec<usize>,
}

impl Normalized {
    fn push(&mut self, bytes: &[u8], origin: usize) {
        self.text.extend_from_slice(bytes);
        self.origins.resize(self.text.len(), origin);
    }
}

impl Normalizer {
    pub fn new(spec: NormalizerSpec, space_is_suffix: bool) -> Result<Self> {
        let replacements =
            (!spec.replacements.is_empty()).then(|| Replacements::read(&spec.replacements)).transpose()?;
        Ok(Self { spec, replacements, space_is_suffix })
    }

    fn first<'a>(&'a self, text: &'a [u8], vocabulary: &Vocabulary) -> Replaced<'a> {
        let kept = |length: usize| Replaced { length, by: &text[..length] };
        let listed = vocabulary.user_prefix(text).map(kept).or_else(|| self.replacements.as_ref()?.longest(text));
        listed.unwrap_or_else(|| match unit_at(text, 0).character {
            Some(character) => kept(character.len_utf8()),
            None => Replaced { length: 1, by: "\u{fffd}".as_bytes() },
        })
    }

    pub fn normalize(&self, text: &[u8], vocabulary: &Vocabulary) -> Normalized {
        let squeezes = self.spec.squeezes_spaces();
        let space = if self.spec.escapes_spaces() { SPACE } else { b" " };
        let mut out = Normalized::default();
        let mut at = 0;
        while squeezes && at < text.len() {
            let Replaced { length, by: b" " } = self.first(&text[at..], vocabulary) else { break };
            at += length;
        }
        if at == text.len() {
            return out;
        }
        if self.spec.adds_space() && !self.space_is_suffix {
            out.push(space, at);
        }
        let mut follows_space = squeezes;
        while at < text.len() {
            let Replaced { length, mut by } = self.first(&text[at..], vocabulary);
            while follows_space && let Some(rest) = by.strip_prefix(b" ") {
                by = rest;
            }
            for byte in by.chunks(1) {
                out.push(if byte == b" " { space } else { byte }, at);
                follows_space = squeezes && byte == b" ";
            }
            at += length;
        }
        while squeezes && out.text.ends_with(space) {
            out.text.truncate(out.text.len() - space.len());
            at = out.origins[out.text.len()];
            out.origins.truncate(out.text.len());
        }
        if self.spec.adds_space() && self.space_is_suffix {
            out.push(space, at);
        }
        out.origins.push(at);
        out
    }
}
