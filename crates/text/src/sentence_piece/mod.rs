//! SentencePiece, as the version in TensorFlow Text encodes: 0.1.96.

mod byte_pairs;
mod fast;
mod messages;
mod normalize;
mod unigram;
mod vocabulary;

use std::ops::Range;

use tfport_ir::op::Framing;
use tfport_ir::{Result, bail, ensure};

pub(crate) use self::fast::Fast;
use self::messages::{Model, algorithm};
use self::normalize::Normalizer;
use self::unigram::Unigram;
pub use self::vocabulary::Vocabulary;
use crate::{Cut, Tokens, damaged};

/// What stands for a space in a piece.
const SPACE: &[u8] = "▁".as_bytes();

pub(crate) struct SentencePiece {
    vocabulary: Vocabulary,
    normalizer: Normalizer,
    algorithm: Algorithm,
    /// The id of each byte, if unknown text is spelt in those.
    bytes: Option<Vec<u32>>,
    begin: Option<u32>,
    end: Option<u32>,
    reverse: bool,
}

enum Algorithm {
    Unigram(Unigram),
    BytePairs,
    Words,
    Characters,
}

/// A part of the normalised text.
struct Segment {
    span: Range<usize>,
    id: u32,
}

/// A token, before the framing.
struct Token<'a> {
    text: &'a [u8],
    id: u32,
    span: Range<usize>,
}

impl SentencePiece {
    pub fn read(model: &[u8], framing: Framing) -> Result<Self> {
        let model = vocabulary::decode(model).map_err(damaged("SentencePiece"))?;
        let begin = framing.add_begin.then(|| model.trainer.begin().to_owned());
        let end = framing.add_end.then(|| model.trainer.end().to_owned());
        let plain = Self::new(model).map_err(damaged("SentencePiece"))?;
        let id_of = |piece: String| -> Result<u32> {
            let id = plain.vocabulary.id(piece.as_bytes());
            ensure!(
                id != plain.vocabulary.unknown,
                "the SentencePiece model has no piece {piece:?} to add to a sentence"
            );
            Ok(id)
        };
        Ok(Self {
            begin: begin.map(id_of).transpose()?,
            end: end.map(id_of).transpose()?,
            reverse: framing.reverse,
            ..plain
        })
    }

    fn new(Model { pieces, trainer, normalizer }: Model) -> Result<Self> {
        let vocabulary = Vocabulary::new(pieces)?;
        let algorithm = match trainer.algorithm() {
            algorithm::UNIGRAM => Algorithm::Unigram(Unigram::new(&vocabulary)),
            algorithm::BYTE_PAIRS => Algorithm::BytePairs,
            algorithm::WORDS => Algorithm::Words,
            algorithm::CHARACTERS => Algorithm::Characters,
            other => bail!("its algorithm, number {other}, is not known"),
        };
        let ids_of_bytes = || (0..=u8::MAX).map(|byte| vocabulary.id(format!("<0x{byte:02X}>").as_bytes())).collect();
        let bytes: Option<Vec<u32>> = trainer.falls_back_to_bytes.then(ids_of_bytes);
        ensure!(bytes.iter().flatten().all(|&id| id != vocabulary.unknown), "it lacks the pieces of some bytes");
        let normalizer = Normalizer::new(normalizer, trainer.space_is_suffix)?;
        Ok(Self { vocabulary, normalizer, algorithm, bytes, begin: None, end: None, reverse: false })
    }

    fn segments(&self, text: &[u8]) -> Vec<Segment> {
        let spans = match &self.algorithm {
            Algorithm::Unigram(unigram) => return unigram.segments(text, &self.vocabulary),
            Algorithm::BytePairs => return byte_pairs::segments(text, &self.vocabulary),
            Algorithm::Words => words(text),
            Algorithm::Characters => characters(text, &self.vocabulary),
        };
        spans.into_iter().map(|span| Segment { id: self.vocabulary.id(&text[span.clone()]), span }).collect()
    }

    fn token(&self, id: u32, span: Range<usize>) -> Token<'_> {
        Token { text: &self.vocabulary.pieces[id as usize].text, id, span }
    }
}

impl Cut for SentencePiece {
    fn cut(&self, text: &[u8], out: &mut Tokens) -> Result<()> {
        let normalized = self.normalizer.normalize(text, &self.vocabulary);
        let unknown = self.vocabulary.unknown;
        let segments = self.segments(&normalized.text);
        let mut tokens = Vec::from_iter(self.begin.map(|id| self.token(id, 0..0)));
        // Unknown segments in a row are one token, unless they are spelt in bytes.
        for run in segments.chunk_by(|a, b| a.id == unknown && b.id == unknown && self.bytes.is_none()) {
            let Range { start, end } = run[0].span.start..run[run.len() - 1].span.end;
            let text = &normalized.text[start..end];
            let span = normalized.origins[start]..normalized.origins[end];
            match self.bytes.as_ref().filter(|_| run[0].id == unknown) {
                Some(ids) => tokens.extend(text.iter().enumerate().map(|(at, &byte)| {
                    let end = if at + 1 == text.len() { span.end } else { span.start };
                    self.token(ids[usize::from(byte)], span.start..end)
                })),
                None => tokens.push(Token { text, id: run[0].id, span }),
            }
        }
        tokens.extend(self.end.map(|id| self.token(id, 0..0)));
        if self.reverse {
            tokens.reverse();
        }
        tokens.into_iter().for_each(|token| out.push(token.text, token.id.into(), token.span));
        Ok(())
    }
}

/// As the first byte tells it.
fn character_length(text: &[u8]) -> usize {
    let length = if text[0] < 0xc0 { 1 } else { text[0].leading_ones().min(4) as usize };
    length.min(text.len())
}

/// A piece that the user defined counts as one.
fn characters(text: &[u8], vocabulary: &Vocabulary) -> Vec<Range<usize>> {
    let from = |start: usize| {
        let rest = Some(&text[start..]).filter(|rest| !rest.is_empty())?;
        Some(start..start + vocabulary.user_prefix(rest).unwrap_or_else(|| character_length(rest)))
    };
    std::iter::successors(from(0), |span| from(span.end)).collect()
}

/// Each but the first starts with a space.
fn words(text: &[u8]) -> Vec<Range<usize>> {
    let starts = (0..text.len()).filter(|&at| at == 0 || text[at..].starts_with(SPACE));
    starts.clone().zip(starts.skip(1).chain([text.len()])).map(|(start, end)| start..end).collect()
}
