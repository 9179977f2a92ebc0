//! `FastSentencepieceTokenizer`. It is a unigram model with rules of its own for spaces and for unknown text.

use tfport_ir::op::Framing;
use tfport_ir::{Result, bail, ensure};

use super::SPACE;
use super::normalize::{Replaced, Replacements};
use crate::flat_table::FlatTable;
use crate::trie::DoubleArray;
use crate::{Cut, Tokens};

pub(crate) struct Fast {
    begin: i32,
    end: i32,
    /// Negative if there is none.
    unknown: i32,
    unknown_score: f32,
    /// What is added to a piece's number to give its id.
    first_id: i32,
    pieces: DoubleArray,
    scores: Vec<f32>,
    squeezes_spaces: bool,
    adds_space: bool,
    escapes_spaces: bool,
    replacements: Option<Replacements>,
    framing: Framing,
}

/// The last piece of the best path to some place in the text.
#[derive(Clone, Copy)]
struct Arrival {
    score: f32,
    from: usize,
    code: i32,
}

fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

impl Fast {
    pub fn read(model: &[u8], framing: Framing) -> Result<Self> {
        let table = FlatTable::root(model)?;
        ensure!(table.byte(0)? == 0, "its version is not known");
        let Some(pieces) = table.table(6)? else { bail!("it has no pieces") };
        let units = table.table(11)?.map(|trie| trie.words(0)).transpose()?.filter(|units| !units.is_empty());
        let pool = table.vector(12, 1)?.into();
        Ok(Self {
            begin: table.word(1)?.cast_signed(),
            end: table.word(2)?.cast_signed(),
            unknown: table.word_or(3, u32::MAX)?.cast_signed(),
            unknown_score: f32::from_bits(table.word(4)?),
            first_id: table.word(5)?.cast_signed(),
            pieces: DoubleArray::new(pieces.words(0)?)?,
            scores: table.words(7)?.into_iter().map(f32::from_bits).collect(),
            squeezes_spaces: table.byte(8)? != 0,
            adds_space: table.byte(9)? != 0,
            escapes_spaces: table.byte(10)? != 0,
            replacements: units.map(DoubleArray::new).transpose()?.map(|trie| Replacements { trie, pool }),
            framing,
        })
    }

    fn normalize(&self, text: &[u8]) -> Vec<u8> {
        let prefixed = [if self.adds_space && !text.is_empty() { &b" "[..] } else { b"" }, text].concat();
        let mut rest = &prefixed[..];
        let mut replaced = Vec::new();
        while !rest.is_empty() {
            let listed = self.replacements.as_ref().and_then(|replacements| replacements.longest(rest));
            let Replaced { length, by } = listed.unwrap_or(Replaced { length: 1, by: &rest[..1] });
            replaced.extend_from_slice(by);
            rest = &rest[length..];
        }
        if self.squeezes_spaces {
            let runs = replaced.chunk_by(|a, b| is_space(a) && is_space(b));
            replaced = runs.map(|run| if run.len() > 1 { b' ' } else { run[0] }).collect();
            replaced.pop_if(|last| is_space(last));
        }
        let escaped =
            replaced.chunks(1).flat_map(|byte| if self.escapes_spaces && is_space(&byte[0]) { SPACE } else { byte });
        escaped.copied().collect()
    }

    fn best_paths(&self, text: &[u8]) -> Vec<Option<Arrival>> {
        let mut best: Vec<Option<Arrival>> = vec![None; text.len() + 1];
        for from in 0..text.len() {
            let Some(here) = best[from].or((from == 0).then_some(Arrival { score: 0.0, from, code: -1 })) else {
                continue;
            };
            let mut offer = |length: usize, arrival: Arrival| {
                if best[from + length].is_none_or(|known| known.score < arrival.score) {
                    best[from + length] = Some(arrival);
                }
            };
            if self.unknown >= 0 {
                // Unknown bytes in a row are one token.
                let from = if here.code == self.unknown { here.from } else { from };
                offer(1, Arrival { score: here.score + self.unknown_score, from, code: self.unknown });
            }
            for prefix in self.pieces.prefixes(&text[from..]) {
                if let Some(score) = self.scores.get(prefix.value as usize) {
                    offer(prefix.length, Arrival { score: here.score + score, from, code: prefix.value.cast_signed() });
                }
            }
        }
        best
    }
}

impl Cut for Fast {
    fn cut(&self, text: &[u8], out: &mut Tokens) -> Result<()> {
        let best = self.best_paths(&self.normalize(text));
        let mut ids = Vec::from_iter(self.framing.add_end.then_some(self.end));
        let mut end = best.len() - 1;
        while let Some(Arrival { from, code, .. }) = best[end] {
            ids.push(if code == self.unknown { code } else { code.wrapping_add(self.first_id) });
            end = from;
        }
        ids.extend(self.framing.add_begin.then_some(self.begin));
        if !self.framing.reverse {
            ids.reverse();
        }
        ids.into_iter().for_each(|id| out.push(b"", id.into(), 0..0));
        Ok(())
    }
}
