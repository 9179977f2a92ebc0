//! The normalisers and tokenizers of TensorFlow Text, on one string at a time, and the readers of their models.
//!
//! This crate knows no graph and no TensorFlow op. A model that has been read never makes it panic or hang.

mod characters;
mod fast_bert;
mod fast_word_piece;
mod flat_table;
mod forms;
mod sentence_piece;
mod splitters;
mod trie;
mod word_piece;

use std::ops::Range;

use tfport_ir::op::{Normalizer, Tokenizer};
use tfport_ir::{Diagnostic, Result, bail};
use tfport_tensor::Strings;

use fast_bert::FastBert;
use forms::Form;
pub use sentence_piece::Vocabulary;

/// The tokens of some strings, end to end.
#[derive(Debug, Default)]
pub struct Tokens {
    pub texts: Strings,
    pub ids: Vec<i64>,
    pub starts: Vec<i64>,
    pub ends: Vec<i64>,
}

impl Tokens {
    #[inline]
    pub fn push(&mut self, text: &[u8], id: i64, span: Range<usize>) {
        self.texts.push(text);
        self.ids.push(id);
        self.starts.push(span.start as i64);
        self.ends.push(span.end as i64);
    }
}

/// A tokenizer that is ready for use.
pub trait Cut: Send + Sync {
    /// Appends the tokens of `text`.
    fn cut(&self, text: &[u8], out: &mut Tokens) -> Result<()>;
}

/// Reads a tokenizer's model. Regular expressions are the caller's to run.
pub fn tokenizer(tokenizer: &Tokenizer) -> Result<Box<dyn Cut>> {
    Ok(match tokenizer {
        Tokenizer::Whitespace(bitmap) => Box::new(splitters::Whitespace(bitmap.clone())),
        &Tokenizer::Script { by_script, keep_whitespace } => {
            Box::new(splitters::Scripts { by_script, keep_whitespace })
        }
        Tokenizer::Regex { .. } => bail!("a regular expression is no model"),
        Tokenizer::WordPiece(options) => Box::new(word_piece::Greedy::new(options.clone())),
        Tokenizer::FastWordPiece(model) => {
            Box::new(fast_word_piece::FastWordPiece::read(model).map_err(damaged("WordPiece"))?)
        }
        Tokenizer::SentencePiece { model, framing } => Box::new(sentence_piece::SentencePiece::read(model, *framing)?),
        Tokenizer::FastSentencePiece { model, framing } => {
            Box::new(sentence_piece::Fast::read(model, *framing).map_err(damaged("SentencePiece"))?)
        }
    })
}

/// A normaliser that is ready for use.
pub struct Normalizing(Method);

enum Method {
    Form(Form),
    FastBert(FastBert),
}

impl Normalizing {
    pub fn new(normalizer: &Normalizer) -> Result<Self> {
        let form = |compatible, composed, folded| Method::Form(Form { compatible, composed, folded });
        Ok(Self(match normalizer {
            Normalizer::Nfc => form(false, true, false),
            Normalizer::Nfd => form(false, false, false),
            Normalizer::Nfkc => form(true, true, false),
            Normalizer::Nfkd => form(true, false, false),
            Normalizer::NfkcCasefold => form(true, true, true),
            Normalizer::FastBert(model) => Method::FastBert(FastBert::read(model).map_err(damaged("normaliser"))?),
        }))
    }

    /// Appends the normalised text.
    pub fn normalize(&self, text: &[u8], out: &mut Vec<u8>) {
        match &self.0 {
            Method::Form(form) => form.normalize(text, out),
            Method::FastBert(table) => table.each_character(text, |_, bytes, _| out.extend_from_slice(bytes)),
        }
    }

    /// For each byte of the normalised text, and for its end, the offset in `text` that it comes from.
    pub fn origins(&self, text: &[u8]) -> Vec<usize> {
        let mut origins = Vec::new();
        match &self.0 {
            Method::Form(form) => form.origins(text, &mut origins),
            Method::FastBert(table) => table.each_character(text, |start, bytes, is_replaced| {
                origins.extend((0..bytes.len()).map(|at| if is_replaced { start } else { start + at }));
            }),
        }
        origins.push(text.len());
        origins
    }
}

fn damaged(kind: &str) -> impl Fn(Diagnostic) -> Diagnostic {
    move |problem| {
        Diagnostic::new(format_args!("the {kind} model is damaged: {}", problem.message()))
            .with_help("export the model again, with the tokenizer's model file read as bytes")
    }
}
