//! `WordpieceTokenizer`: at each place in a word, the longest piece that the vocabulary has.

use std::ops::Range;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use tfport_ir::Result;
use tfport_ir::op::{Shared, WordPiece};

use crate::characters::{unit_at, units};
use crate::trie::Trie;
use crate::{Cut, Tokens};

pub(crate) struct Greedy {
    options: Shared<WordPiece>,
    /// Most words are a piece, and one look here finds those.
    whole: FxHashSet<Box<[u8]>>,
    first: Trie,
    /// The pieces with the suffix indicator, without it.
    later: Trie,
}

/// A part of a word.
struct Piece {
    span: Range<usize>,
    /// Its place in the vocabulary.
    known: Option<u32>,
}

impl Greedy {
    pub fn new(options: Shared<WordPiece>) -> Self {
        let mut first = Trie::default();
        let mut later = Trie::default();
        for (piece, number) in options.vocabulary.iter().zip(0..) {
            first.insert(piece, number);
            later.insert(piece.strip_prefix(&options.suffix_indicator[..]).unwrap_or_default(), number);
        }
        let fits = |piece: &&[u8]| (1..=options.max_chars_per_piece).contains(&units(piece).count());
        Self { whole: options.vocabulary.iter().filter(fits).map(Box::from).collect(), first, later, options }
    }

    fn piece_at(&self, word: &[u8], start: usize) -> Option<Piece> {
        let trie = if start == 0 { &self.first } else { &self.later };
        let mut longest = None;
        let mut boundary = start;
        let mut characters = 0;
        for prefix in trie.prefixes(&word[start..]) {
            while boundary < start + prefix.length {
                boundary = unit_at(word, boundary).end;
                characters += 1;
            }
            if boundary == start + prefix.length && characters <= self.options.max_chars_per_piece {
                longest = Some(Piece { span: start..boundary, known: Some(prefix.value) });
            }
        }
        longest.or_else(|| {
            self.options.splits_unknown.then(|| Piece { span: start..unit_at(word, start).end, known: None })
        })
    }
}

impl Cut for Greedy {
    fn cut(&self, word: &[u8], out: &mut Tokens) -> Result<()> {
        let options = &*self.options;
        let unknown = options.unknown.as_deref();
        if word.len() > options.max_bytes_per_word {
            // TensorFlow Text ends this token at its own length, and not at the word's.
            let token = unknown.unwrap_or(word);
            out.push(token, 0, 0..token.len());
            return Ok(());
        }
        if self.whole.contains(word) {
            out.push(word, 0, 0..word.len());
            return Ok(());
        }
        let mut pieces = SmallVec::<[Piece; 8]>::new();
        let mut start = 0;
        while start < word.len() {
            let Some(piece) = self.piece_at(word, start) else {
                out.push(unknown.unwrap_or(word), 0, 0..word.len());
                return Ok(());
            };
            start = piece.span.end;
            pieces.push(piece);
        }
        for Piece { span, known } in pieces {
            if let Some(number) = known {
                out.push(&options.vocabulary[number as usize], 0, span);
            } else {
                let indicator = if span.start == 0 { &[] } else { &options.suffix_indicator[..] };
                out.push(&[indicator, unknown.unwrap_or(&word[span.clone()])].concat(), 0, span);
            }
        }
        Ok(())
    }
}
