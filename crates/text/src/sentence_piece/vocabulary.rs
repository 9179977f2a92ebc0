//! A SentencePiece model's pieces.

use prost::Message;
use rustc_hash::FxHashMap;
use tfport_ir::{Diagnostic, Result, bail, ensure};

use super::messages::{Model, Piece, kind};
use crate::damaged;
use crate::trie::Trie;

/// The pieces of a SentencePiece model. A piece's id is its position.
pub struct Vocabulary {
    pub(super) pieces: Vec<Piece>,
    /// Those that a text can be cut into.
    pub(super) ordinary: Trie,
    /// Those among them that the user defined, and that are never normalised or merged.
    pub(super) user_defined: Trie,
    /// Control symbols, bytes, and the unknown piece.
    reserved: FxHashMap<Vec<u8>, u32>,
    pub(super) unknown: u32,
}

pub(super) fn decode(model: &[u8]) -> Result<Model> {
    Model::decode(model).map_err(Diagnostic::new)
}

impl Vocabulary {
    pub fn read(model: &[u8]) -> Result<Self> {
        decode(model).and_then(|model| Self::new(model.pieces)).map_err(damaged("SentencePiece"))
    }

    pub(super) fn new(pieces: Vec<Piece>) -> Result<Self> {
        let mut ordinary = Trie::default();
        let mut user_defined = Trie::default();
        let mut reserved = FxHashMap::default();
        let mut unknown = Vec::new();
        for (piece, id) in pieces.iter().zip(0..) {
            ensure!(!piece.text.is_empty(), "piece {id} is empty");
            let earlier = if matches!(piece.kind(), kind::NORMAL | kind::USER_DEFINED | kind::UNUSED) {
                let earlier = ordinary.get(&piece.text);
                ordinary.insert(&piece.text, id);
                earlier
            } else {
                reserved.insert(piece.text.clone(), id)
            };
            ensure!(earlier.is_none(), "it has the piece {:?} twice", String::from_utf8_lossy(&piece.text));
            match piece.kind() {
                kind::USER_DEFINED => user_defined.insert(&piece.text, id),
                kind::UNKNOWN => unknown.push(id),
                _ => {}
            }
        }
        let [unknown] = unknown[..] else { bail!("it has {} pieces for unknown text, and needs one", unknown.len()) };
        Ok(Self { pieces, ordinary, user_defined, reserved, unknown })
    }

    pub fn texts(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.pieces.iter().map(|piece| &piece.text[..])
    }

    /// The id of a piece, or else that of unknown text.
    pub fn id(&self, text: &[u8]) -> u32 {
        self.reserved.get(text).copied().or_else(|| self.ordinary.get(text)).unwrap_or(self.unknown)
    }

    /// The length of the user's longest piece that `text` starts with.
    pub(super) fn user_prefix(&self, text: &[u8]) -> Option<usize> {
        self.user_defined.prefixes(text).last().map(|prefix| prefix.length)
    }
}
