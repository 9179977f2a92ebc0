//! `FastBertNormalizer`: a trie from each character to what replaces it.

use tfport_ir::Result;

use crate::characters::units;
use crate::flat_table::FlatTable;
use crate::trie::DoubleArray;

/// An entry has this bit if the character changes. Below it are 24 bits of offset into the pool, and 6 of length.
const CHANGES: u32 = 1 << 30;

pub(crate) struct FastBert {
    trie: DoubleArray,
    /// The trie cannot have a NUL for a key.
    entry_of_nul: u32,
    pool: Vec<u8>,
}

impl FastBert {
    pub fn read(model: &[u8]) -> Result<Self> {
        let table = FlatTable::root(model)?;
        Ok(Self {
            trie: DoubleArray::new(table.words(1)?)?,
            entry_of_nul: table.word(2)?,
            pool: table.vector(3, 1)?.into(),
        })
    }

    /// Calls `visit` with each character's offset, its bytes once normalised, and whether those replace it.
    pub fn each_character(&self, text: &[u8], mut visit: impl FnMut(usize, &[u8], bool)) {
        for unit in units(text) {
            let bytes = &text[unit.start..unit.end];
            let listed = || self.trie.value(self.trie.descend(self.trie.root(), bytes)?);
            let entry = if bytes == [0] { self.entry_of_nul } else { listed().unwrap_or(0) };
            if entry & CHANGES == 0 {
                visit(unit.start, bytes, false);
            } else {
                let start = ((entry % CHANGES) >> 6) as usize;
                visit(unit.start, self.pool.get(start..start + (entry & 63) as usize).unwrap_or_default(), true);
            }
        }
    }
}
