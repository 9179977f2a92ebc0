//! The likeliest way to cut a text, where each piece has a probability of its own.

use super::messages::kind;
use super::{Segment, Vocabulary, character_length};

/// How much less than the rarest piece an unknown character scores.
const UNKNOWN_PENALTY: f32 = 10.0;

pub(super) struct Unigram {
    unknown_score: f32,
    best_score: f32,
}

/// The last piece of the best path to some place in the text.
#[derive(Clone, Copy)]
struct Arrival {
    score: f32,
    from: usize,
    id: u32,
}

impl Unigram {
    pub fn new(vocabulary: &Vocabulary) -> Self {
        let scores = vocabulary.pieces.iter().filter(|piece| piece.kind() == kind::NORMAL).map(|piece| piece.score);
        // SentencePiece starts its maximum at the smallest positive float, so it is seldom any piece's score.
        Self {
            unknown_score: scores.clone().fold(f32::MAX, f32::min) - UNKNOWN_PENALTY,
            best_score: scores.fold(f32::MIN_POSITIVE, f32::max),
        }
    }

    pub fn segments(&self, text: &[u8], vocabulary: &Vocabulary) -> Vec<Segment> {
        let mut best: Vec<Option<Arrival>> = vec![None; text.len() + 1];
        let mut from = 0;
        while from < text.len() {
            let so_far = best[from].map_or(0.0, |arrival| arrival.score);
            // A candidate is a double, and is compared with a rounded best. That decides between equally good paths.
            let mut offer = |length: usize, id: u32, score: f64| {
                if best[from + length].is_none_or(|known| score > f64::from(known.score)) {
                    best[from + length] = Some(Arrival { score: score as f32, from, id });
                }
            };
            let character = character_length(&text[from..]);
            let mut is_known = false;
            for prefix in vocabulary.ordinary.prefixes(&text[from..]) {
                let piece = &vocabulary.pieces[prefix.value as usize];
                let score = match piece.kind() {
                    kind::UNUSED => continue,
                    kind::USER_DEFINED => f64::from(prefix.length as f32 * self.best_score) - 0.1,
                    _ => f64::from(piece.score),
                };
                offer(prefix.length, prefix.value, score + f64::from(so_far));
                is_known |= prefix.length == character;
            }
            if !is_known {
                offer(character, vocabulary.unknown, f64::from(self.unknown_score + so_far));
            }
            from += character;
        }
        let mut segments = Vec::new();
        let mut end = text.len();
        while let Some(Arrival { from, id, .. }) = best[end] {
            segments.push(Segment { span: from..end, id });
            end = from;
        }
        segments.reverse();
        segments
    }
}
