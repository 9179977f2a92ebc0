//! The fields of a SentencePiece model that encoding needs.

use prost::Message;

pub mod kind {
    pub const NORMAL: i32 = 1;
    pub const UNKNOWN: i32 = 2;
    pub const USER_DEFINED: i32 = 4;
    pub const UNUSED: i32 = 5;
}

pub mod algorithm {
    pub const UNIGRAM: i32 = 1;
    pub const BYTE_PAIRS: i32 = 2;
    pub const WORDS: i32 = 3;
    pub const CHARACTERS: i32 = 4;
}

#[derive(Message)]
pub struct Model {
    #[prost(message, repeated, tag = "1")]
    pub pieces: Vec<Piece>,
    #[prost(message, required, tag = "2")]
    pub trainer: Trainer,
    #[prost(message, required, tag = "3")]
    pub normalizer: NormalizerSpec,
}

#[derive(Message)]
pub struct Piece {
    #[prost(bytes, tag = "1")]
    pub text: Vec<u8>,
    #[prost(float, tag = "2")]
    pub score: f32,
    #[prost(int32, optional, tag = "3", default = "1")]
    pub kind: Option<i32>,
}

#[derive(Message)]
pub struct Trainer {
    #[prost(int32, optional, tag = "3", default = "1")]
    pub algorithm: Option<i32>,
    #[prost(bool, tag = "24")]
    pub space_is_suffix: bool,
    #[prost(bool, tag = "35")]
    pub falls_back_to_bytes: bool,
    #[prost(string, optional, tag = "46", default = "<s>")]
    pub begin: Option<String>,
    #[prost(string, optional, tag = "47", default = "</s>")]
    pub end: Option<String>,
}

#[derive(Message)]
pub struct NormalizerSpec {
    #[prost(bytes, tag = "2")]
    pub replacements: Vec<u8>,
    #[prost(bool, optional, tag = "3", default = "true")]
    pub adds_space: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    pub squeezes_spaces: Option<bool>,
    #[prost(bool, optional, tag = "5", default = "true")]
    pub escapes_spaces: Option<bool>,
}
