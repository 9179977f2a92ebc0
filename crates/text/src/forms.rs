//! Unicode's normal forms, as ICU applies them to UTF-8.

use std::iter::once;
use std::ops::Range;
use std::sync::LazyLock;

use caseless::Caseless;
use unicode_normalization::char::{canonical_combining_class, compose};
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use crate::characters::is_ignorable;

#[derive(Clone, Copy)]
pub(crate) struct Form {
    pub compatible: bool,
    pub composed: bool,
    /// Whether case is folded, and invisible characters are dropped. Such a form is compatible and composed too.
    pub folded: bool,
}

impl Form {
    pub fn normalize(self, text: &[u8], out: &mut Vec<u8>) {
        if text.is_ascii() {
            out.extend(text.iter().map(|byte| if self.folded { byte.to_ascii_lowercase() } else { *byte }));
            return;
        }
        for chunk in text.utf8_chunks() {
            out.extend_from_slice(self.apply(chunk.valid()).as_bytes());
            out.extend_from_slice(self.malformed(chunk.invalid()));
        }
    }

    /// ICU 64 decomposes by way of UTF-16, which has no room for bytes that are not UTF-8.
    fn malformed(self, bytes: &[u8]) -> &[u8] {
        if self.composed || bytes.is_empty() { bytes } else { "\u{fffd}".as_bytes() }
    }

    fn apply(self, text: &str) -> String {
        match self {
            Self { folded: true, .. } => {
                let mut folded = String::with_capacity(text.len());
                text.chars().for_each(|character| fold(character, &mut folded));
                folded.nfc().collect()
            }
            Self { compatible: true, composed: true, .. } => text.nfkc().collect(),
            Self { compatible: true, composed: false, .. } => text.nfkd().collect(),
            Self { compatible: false, composed: true, .. } => text.nfc().collect(),
            Self { compatible: false, composed: false, .. } => text.nfd().collect(),
        }
    }

    /// ICU replaces one stretch at a time. Its first new byte comes from its start, and the others from its end.
    pub fn origins(self, text: &[u8], origins: &mut Vec<usize>) {
        let mut start = 0;
        for chunk in text.utf8_chunks() {
            let mut rest = chunk.valid();
            while !rest.is_empty() {
                let (stretch, later) = rest.split_at(self.first_stretch(rest));
                let normalised = self.apply(stretch);
                let end = start + stretch.len();
                if normalised == stretch {
                    origins.extend(start..end);
                } else {
                    origins.extend((0..normalised.len()).map(|at| if at == 0 { start } else { end }));
                }
                start = end;
                rest = later;
            }
            let end = start + chunk.invalid().len();
            origins.extend((start..).take(self.malformed(chunk.invalid()).len()).map(|origin| origin.min(end)));
            start = end;
        }
    }

    /// The length of the shortest start of `text` that nothing after it can change.
    fn first_stretch(self, text: &str) -> usize {
        let mut pairs = text.chars().zip(text.char_indices().skip(1));
        let boundary = pairs.find(|&(before, (_, after))| self.begins_stretch(after) || self.ends_stretch(before));
        boundary.map_or(text.len(), |(_, (at, _))| at)
    }

    fn decomposed(self, character: char) -> Vec<char> {
        if self.compatible { character.nfkd().collect() } else { character.nfd().collect() }
    }

    fn begins_stretch(self, character: char) -> bool {
        let is_base = |first: char| canonical_combining_class(first) == 0 && !(self.composed && joins_backwards(first));
        character.is_ascii() || is_base(self.decomposed(character)[0])
    }

    fn ends_stretch(self, character: char) -> bool {
        static JOINERS: LazyLock<Vec<char>> =
            LazyLock::new(|| ('\0'..='\u{1ffff}').filter(|&character| joins_backwards(character)).collect());
        let decomposed = self.decomposed(character);
        if !self.composed {
            return canonical_combining_class(decomposed[decomposed.len() - 1]) <= 1;
        }
        let Some(last_base) = decomposed.iter().rposition(|&part| canonical_combining_class(part) == 0) else {
            return false;
        };
        let mut base = decomposed[..=last_base].iter().copied().nfc().last().unwrap_or(character);
        if last_base == 0 && joins_backwards(base) {
            return false;
        }
        let is_replaced = !character.nfc().eq([character]) || self.compatible && !character.nfkc().eq([character]);
        if is_replaced && canonical_combining_class(decomposed[decomposed.len() - 1]) > 1 {
            return false;
        }
        // A later mark is sorted in among the character's own, and must join the base at none of those places.
        let joins = |base: char, classes: Range<u16>| {
            let is_sorted_here = |&&mark: &&char| classes.contains(&canonical_combining_class(mark).into());
            JOINERS.iter().filter(is_sorted_here).any(|&mark| compose(base, mark).is_some())
        };
        let mut unblocked = 0;
        for &mark in &decomposed[last_base + 1..] {
            let class = canonical_combining_class(mark).into();
            if joins(base, unblocked.max(1)..class) {
                return false;
            }
            match compose(base, mark).filter(|_| unblocked <= class) {
                Some(composed) => base = composed,
                None => unblocked = class + 1,
            }
        }
        !joins(base, unblocked..256)
    }
}

fn joins_backwards(character: char) -> bool {
    is_nfc_quick(once(character)) == IsNormalized::Maybe
}

/// Appends Unicode's `NFKC_Casefold` of one character, though not yet composed.
fn fold(character: char, out: &mut String) {
    if character.is_ascii() {
        out.push(character.to_ascii_lowercase());
        return;
    }
    // A compatible decomposition may hold capitals, and their folding may decompose again.
    let folded = character.nfkd().default_case_fold().nfkd().default_case_fold();
    out.extend(folded.filter(|&part| !is_ignorable(part)));
}
