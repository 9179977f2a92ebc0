//! How text is normalised and cut into tokens. Models are held as their libraries serialise them.

use tfport_tensor::{DType, Strings};

use super::Shared;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Normalizer {
    Nfc,
    Nfd,
    Nfkc,
    Nfkd,
    NfkcCasefold,
    /// A table of replacements for single characters.
    FastBert(Shared<Vec<u8>>),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Tokenizer {
    /// Cuts at the characters whose bits are set.
    Whitespace(Shared<Vec<u8>>),
    /// Cuts where the script changes, or only at whitespace. Offsets count characters.
    Script {
        by_script: bool,
        keep_whitespace: bool,
    },
    /// Cuts at the first group of each match, and keeps that if `keep` matches all of it. Both are in RE2's syntax.
    Regex {
        delimiter: String,
        keep: Option<String>,
    },
    WordPiece(Shared<WordPiece>),
    FastWordPiece(Shared<Vec<u8>>),
    SentencePiece {
        model: Shared<Vec<u8>>,
        framing: Framing,
    },
    /// This one gives only ids.
    FastSentencePiece {
        model: Shared<Vec<u8>>,
        framing: Framing,
    },
}

impl Tokenizer {
    /// The type that its library gives ids, so that they are a tensor of the model, at which that can be cut.
    pub fn id_type(&self) -> DType {
        if matches!(self, Self::SentencePiece { .. } | Self::FastSentencePiece { .. }) {
            DType::I32
        } else {
            DType::I64
        }
    }
}

/// Cuts a word into the longest pieces that a vocabulary has.
#[derive(Debug)]
pub struct WordPiece {
    pub vocabulary: Strings,
    /// What each piece but a word's first starts with.
    pub suffix_indicator: Vec<u8>,
    /// A longer word is unknown.
    pub max_bytes_per_word: usize,
    pub max_chars_per_piece: usize,
    /// What stands for an unknown word. Without it, the word stays.
    pub unknown: Option<Vec<u8>>,
    /// Whether a character that starts no piece is unknown by itself, and not with its whole word.
    pub splits_unknown: bool,
}

/// What is done to a sentence's tokens once it is cut.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Framing {
    pub add_begin: bool,
    pub add_end: bool,
    /// This comes last.
    pub reverse: bool,
}
