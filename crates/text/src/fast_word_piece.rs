//! `FastWordpieceTokenizer`. Its model is a trie with failure links: where a word can go no further, a node says which
//! pieces are then certain, and where to go on. So each byte is read once.

use std::cell::RefCell;

use tfport_ir::{Diagnostic, Result, ensure};

use crate::characters::{Unit, stands_alone, unit_at};
use crate::flat_table::FlatTable;
use crate::trie::{Cursor, DoubleArray};
use crate::{Cut, Tokens, damaged};

pub(crate) struct FastWordPiece {
    trie: DoubleArray,
    /// For each node, its link and then its part of `popped`.
    failures: Vec<u32>,
    popped: Vec<u32>,
    /// The node after the suffix indicator, and the one that punctuation leads to. A word may end at either.
    suffix_root: u32,
    punctuation_end: u32,
    max_bytes_per_word: usize,
    suffix_indicator: Vec<u8>,
    unknown: Vec<u8>,
    unknown_id: i64,
    /// The pieces of a word that is nothing but the suffix indicator.
    pieces_of_indicator: Vec<u32>,
    /// Whether a string is a text, and not one word.
    splits_words: bool,
}

/// A piece is a bit that marks a suffix, 22 bits of id, and 8 of its length less 1.
fn id_of(piece: u32) -> i64 {
    (piece >> 8 & 0x3f_ffff).into()
}

/// Buffers that are kept from string to string.
#[derive(Default)]
struct Scratch {
    pieces: Vec<u32>,
    text: Vec<u8>,
}

thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());

impl FastWordPiece {
    pub fn read(model: &[u8]) -> Result<Self> {
        let table = FlatTable::root(model)?;
        let model = Self {
            trie: DoubleArray::new(table.words(0)?)?,
            failures: crate::flat_table::words(table.vector(1, 8)?),
            popped: table.words(2)?,
            suffix_root: table.word(3)?,
            max_bytes_per_word: table.word(4)? as usize,
            suffix_indicator: table.vector(5, 1)?.into(),
            unknown: table.vector(6, 1)?.into(),
            unknown_id: (table.word(7)? & 0x7fff_ffff).into(),
            pieces_of_indicator: table.words(8)?,
            punctuation_end: table.word(9)?,
            splits_words: table.byte(10)? != 0,
        };
        ensure!(!model.failures.is_empty(), "it has no failure links");
        Ok(model)
    }

    /// Takes the pieces that are certain at `node`, and gives the node to go on from. `read` bytes of the word have been
    /// read, and each piece has at least one, so links that go round in a circle come to an end.
    #[inline]
    fn fall_back(&self, node: Cursor, read: usize, pieces: &mut Vec<u32>) -> Option<Cursor> {
        let &[link, popped] = self.failures.get(2 * node.place as usize..)?.first_chunk()?;
        let next = self.trie.at(link).filter(|_| pieces.len() <= read)?;
        match self.trie.value(node) {
            Some(piece) => pieces.push(piece),
            None => pieces.extend(self.popped.get((popped >> 8) as usize..)?.get(..=(popped & 0xff) as usize)?),
        }
        Some(next)
    }

    /// Goes on by `bytes`, and says whether that was possible.
    #[inline]
    fn advance(&self, node: &mut Cursor, bytes: &[u8], read: usize, pieces: &mut Vec<u32>) -> bool {
        loop {
            if let Some(child) = self.trie.descend(*node, bytes) {
                *node = child;
                return true;
            }
            let Some(next) = self.fall_back(*node, read, pieces) else { return false };
            *node = next;
        }
    }

    /// Writes out the word at `start`, all of which has been read up to `node`.
    fn finish(
        &self,
        mut node: Cursor,
        word: &[u8],
        start: usize,
        scratch: &mut Scratch,
        out: &mut Tokens,
    ) -> Result<()> {
        if node.place == 0 {
            return Ok(());
        }
        let mut is_known = true;
        if node.place == self.suffix_root && scratch.pieces.is_empty() {
            scratch.pieces.extend(&self.pieces_of_indicator);
            is_known = !matches!(scratch.pieces[..], [only] if id_of(only) == self.unknown_id);
        }
        while is_known && node.place != self.suffix_root && node.place != self.punctuation_end {
            match self.fall_back(node, word.len(), &mut scratch.pieces) {
                Some(next) => node = next,
                None => is_known = false,
            }
        }
        if !is_known {
            out.push(&self.unknown, self.unknown_id, start..start + word.len());
            return Ok(());
        }
        let mut at = 0;
        for &piece in &scratch.pieces {
            let spells_indicator = at == 0 && piece >> 30 != 0;
            let end = at + (piece & 0xff) as usize + 1 + if spells_indicator { self.suffix_indicator.len() } else { 0 };
            let too_long = || damaged("WordPiece")(Diagnostic::new("a piece is longer than its word"));
            let mut text =
                if id_of(piece) == self.unknown_id { &self.unknown } else { word.get(at..end).ok_or_else(too_long)? };
            if at > 0 {
                scratch.text.clone_from(&self.suffix_indicator);
                scratch.text.extend_from_slice(text);
                text = &scratch.text;
            }
            out.push(text, id_of(piece), start + at..start + end);
            at = end;
        }
        Ok(())
    }

    fn word(&self, word: &[u8], scratch: &mut Scratch, out: &mut Tokens) -> Result<()> {
        scratch.pieces.clear();
        let mut node = self.trie.root();
        let mut bytes = word.chunks(1).enumerate();
        if word.len() <= self.max_bytes_per_word
            && bytes.all(|(read, byte)| self.advance(&mut node, byte, read, &mut scratch.pieces))
        {
            return self.finish(node, word, 0, scratch, out);
        }
        out.push(&self.unknown, self.unknown_id, 0..word.len());
        Ok(())
    }

    /// Cuts the word of `text` at `start`, and gives the place where the next may start.
    fn word_in_text(&self, text: &[u8], start: usize, scratch: &mut Scratch, out: &mut Tokens) -> Result<usize> {
        let is_space = |unit: Unit| unit.character.is_some_and(char::is_whitespace);
        let is_alone = |unit: Unit| unit.character.is_some_and(stands_alone);
        scratch.pieces.clear();
        let mut node = self.trie.root();
        let mut previous = None;
        let mut unit = unit_at(text, start);
        while unit.end - start <= self.max_bytes_per_word
            && self.advance(&mut node, &text[unit.start..unit.end], unit.start - start, &mut scratch.pieces)
        {
            if unit.end == text.len() {
                return self.finish(node, &text[start..], start, scratch, out).map(|()| text.len());
            }
            previous = Some(unit);
            unit = unit_at(text, unit.end);
        }
        if is_space(unit) || previous.is_some_and(|previous| is_alone(previous) || is_alone(unit)) {
            self.finish(node, &text[start..unit.start], start, scratch, out)?;
            return Ok(if is_space(unit) { unit.end } else { unit.start });
        }
        let mut end = unit.end;
        while !is_alone(unit) && end < text.len() {
            let next = unit_at(text, end);
            if is_space(next) || is_alone(next) {
                break;
            }
            end = next.end;
        }
        out.push(&self.unknown, self.unknown_id, start..end);
        Ok(end)
    }
}

impl Cut for FastWordPiece {
    fn cut(&self, text: &[u8], out: &mut Tokens) -> Result<()> {
        SCRATCH.with_borrow_mut(|scratch| {
            if !self.splits_words {
                return self.word(text, scratch, out);
            }
            let mut start = 0;
            while start < text.len() {
                start = self.word_in_text(text, start, scratch, out)?;
            }
            Ok(())
        })
    }
}
