//! Tokenizers that need no vocabulary.

use tfport_ir::Result;
use tfport_ir::op::Shared;
use unicode_script::{Script, UnicodeScript};

use crate::characters::units;
use crate::{Cut, Tokens};

/// A bit for each code point, which is set if it is whitespace.
pub(crate) struct Whitespace(pub Shared<Vec<u8>>);

impl Cut for Whitespace {
    fn cut(&self, text: &[u8], out: &mut Tokens) -> Result<()> {
        let is_space = |point: usize| self.0.get(point / 8).is_some_and(|bits| bits >> (point % 8) & 1 != 0);
        let mut token_start = None;
        for unit in units(text) {
            if !unit.character.is_some_and(|character| is_space(character as usize)) {
                token_start.get_or_insert(unit.start);
            } else if let Some(start) = token_start.take() {
                // TensorFlow Text takes a space to be one byte long, so a token keeps the rest of a wider one.
                out.push(&text[start..unit.end - 1], 0, start..unit.end - 1);
            }
        }
        if let Some(start) = token_start {
            out.push(&text[start..], 0, start..text.len());
        }
        Ok(())
    }
}

pub(crate) struct Scripts {
    pub by_script: bool,
    pub keep_whitespace: bool,
}

impl Cut for Scripts {
    fn cut(&self, text: &[u8], out: &mut Tokens) -> Result<()> {
        let mut token = Vec::new();
        let mut span = 0..0;
        let mut previous = None;
        for (position, unit) in units(text).enumerate() {
            let character = unit.character.unwrap_or(char::REPLACEMENT_CHARACTER);
            let is_space = character.is_whitespace();
            // A space has the script of digits and punctuation, so one that is dropped does not part those.
            let script = if self.by_script { character.script() } else { Script::Common };
            let class = Some((script, is_space && (self.keep_whitespace || !self.by_script)));
            if class != previous && !token.is_empty() {
                out.push(&token, 0, span.clone());
                token.clear();
            }
            previous = class;
            if !is_space || self.keep_whitespace {
                span = if token.is_empty() { position } else { span.start }..position + 1;
                token.extend_from_slice(&text[unit.start..unit.end]);
            }
        }
        if !token.is_empty() {
            out.push(&token, 0, span);
        }
        Ok(())
    }
}
