//! One open-addressing table from byte keys to rows of values.
//!
//! Keys and values are only ever appended, and a slot is never vacated; [`Shard::compact`] reclaims the space.

use bytemuck::{Pod, Zeroable};
use tfport_compute::prefetch;
use tfport_tensor::{Block, Strings};

use crate::error::{KernelError, Result};
use crate::source::prefetch_bytes;

/// Keys of up to this many bytes are stored in their slot.
const INLINE: usize = 8;
/// The low bits of a longer key's word say where its bytes are, and the others repeat some of its hash.
const OFFSET_MASK: u64 = (1 << 40) - 1;
/// What [`Slot::entry`] holds for a key that was removed. 0 is a vacant slot.
const ABSENT: u32 = 1;
const FIRST_ROW: u32 = 2;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Slot {
    word: u64,
    length: u32,
    entry: u32,
}

impl Slot {
    #[inline(always)]
    pub(super) fn row(self) -> Option<usize> {
        self.entry.checked_sub(FIRST_ROW).map(|row| row as usize)
    }
}

/// A key with its hash.
#[derive(Clone, Copy, Default)]
pub(super) struct Key<'a> {
    pub(super) bytes: &'a [u8],
    hash: u64,
    word: u64,
}

#[inline(always)]
fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

impl<'a> Key<'a> {
    /// `seed` is random, so that no file can hold keys that were chosen to collide.
    #[inline(always)]
    pub(super) fn new(bytes: &'a [u8], seed: u64) -> Self {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let last = match bytes.last_chunk::<8>() {
            Some(last) => u64::from_le_bytes(*last),
            None => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        let mut hash = seed.wrapping_add((bytes.len() as u64).wrapping_mul(ODD));
        if bytes.len() > INLINE {
            for chunk in bytes[..bytes.len() - 1].as_chunks::<8>().0 {
                hash = mix(hash ^ u64::from_le_bytes(*chunk), ODD);
            }
        }
        let hash = mix(mix(hash ^ last, ODD), ODD);
        Self { bytes, hash, word: if bytes.len() <= INLINE { last } else { hash & !OFFSET_MASK } }
    }
}

/// Compares a word at a time, since a call to `memcmp` costs more than most keys do.
#[inline(always)]
fn same_long_key(a: &[u8], b: &[u8]) -> bool {
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0).chain(a.last_chunk().zip(b.last_chunk()));
    a.len() == b.len() && words.fold(0, |bits, (a, b)| bits | u64::from_ne_bytes(*a) ^ u64::from_ne_bytes(*b)) == 0
}

/// Bytes that grow at the end, in huge pages once there are many.
#[derive(Default)]
struct Arena {
    block: Option<Block>,
    length: usize,
}

impl Arena {
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        self.block.as_ref().map_or(&[], Block::bytes)
    }

    /// Makes room for `more` zero bytes.
    fn reserve(&mut self, more: usize) -> Result<()> {
        let needed = self.length.saturating_add(more);
        if needed > self.bytes().len() {
            let mut block = Block::zeroed(needed.max(2 * self.length)).ok_or(KernelError::OutOfMemory(needed))?;
            block.slice_mut(self.length).copy_from_slice(&self.bytes()[..self.length]);
            self.block = Some(block);
        }
        Ok(())
    }

    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.reserve(bytes.len())?;
        if let Some(block) = &mut self.block {
            block.slice_mut::<u8>(self.length + bytes.len())[self.length..].copy_from_slice(bytes);
        }
        self.length += bytes.len();
        Ok(())
    }
}

pub(super) struct Shard {
    seed: u64,
    slots: Block,
    mask: usize,
    occupied: usize,
    keys: Arena,
    /// Bytes per row of `values`. Rows of varying length are in `texts` instead.
    width: Option<usize>,
    values: Arena,
    texts: Strings,
    rows: usize,
    pub(super) size: usize,
}

fn vacant_slots(count: usize) -> Result<Block> {
    let bytes = count.saturating_mul(size_of::<Slot>());
    Block::zeroed(bytes).ok_or(KernelError::OutOfMemory(bytes))
}

impl Shard {
    pub(super) fn new(seed: u64, width: Option<usize>) -> Result<Self> {
        let (keys, values, texts) = Default::default();
        Ok(Self { seed, slots: vacant_slots(2)?, mask: 1, occupied: 0, keys, width, values, texts, rows: 0, size: 0 })
    }

    #[inline(always)]
    fn slots(&self) -> &[Slot] {
        bytemuck::cast_slice(self.slots.bytes())
    }

    #[inline(always)]
    fn key_bytes<'a>(&'a self, slot: &'a Slot) -> &'a [u8] {
        match slot.length as usize {
            length @ ..=INLINE => &bytemuck::bytes_of(&slot.word)[..length],
            length => &self.keys.bytes()[(slot.word & OFFSET_MASK) as usize..][..length],
        }
    }

    #[inline(always)]
    pub(super) fn value(&self, row: usize) -> &[u8] {
        match self.width {
            Some(width) => &self.values.bytes()[row * width..][..width],
            None => &self.texts[row],
        }
    }

    /// The first slot on the key's path that is vacant, or looks right and passes `confirm`.
    #[inline(always)]
    fn probe(&self, key: Key<'_>, confirm: impl Fn(&Slot) -> bool) -> usize {
        let (slots, compared) = (self.slots(), if key.bytes.len() <= INLINE { u64::MAX } else { !OFFSET_MASK });
        let mut at = key.hash as usize & self.mask;
        loop {
            let slot = &slots[at];
            if slot.word & compared == key.word && slot.length as usize == key.bytes.len() && confirm(slot)
                || slot.entry == 0
            {
                return at;
            }
            at = (at + 1) & self.mask;
        }
    }

    fn position(&self, key: Key<'_>) -> usize {
        self.probe(key, |slot| self.key_bytes(slot) == key.bytes)
    }

    /// The first stage of a lookup: asks for the key's slot.
    #[inline(always)]
    pub(super) fn request(&self, key: Key<'_>) {
        let slot = self.slots().as_ptr().wrapping_add(key.hash as usize & self.mask);
        prefetch(slot);
        prefetch(slot.wrapping_add(1));
    }

    /// The second stage: the slot that is almost surely the key's, whose bytes and value are asked for.
    #[inline(always)]
    pub(super) fn guess(&self, key: Key<'_>) -> Slot {
        let slot = self.slots()[self.probe(key, |_| true)];
        if let (Some(row), Some(width)) = (slot.row(), self.width) {
            prefetch_bytes(self.values.bytes().as_ptr().wrapping_add(row * width), width);
        }
        if slot.length as usize > INLINE {
            prefetch_bytes(self.key_bytes(&slot).as_ptr(), slot.length as usize);
        }
        slot
    }

    /// The last stage: the key's row.
    #[inline(always)]
    pub(super) fn confirm(&self, key: Key<'_>, guess: Slot) -> Option<usize> {
        if guess.length as usize <= INLINE || same_long_key(self.key_bytes(&guess), key.bytes) {
            guess.row()
        } else {
            self.find(key)
        }
    }

    pub(super) fn find(&self, key: Key<'_>) -> Option<usize> {
        self.slots()[self.position(key)].row()
    }

    /// Makes room for `more` entries, keeping at least half of the slots vacant.
    pub(super) fn reserve(&mut self, more: usize) -> Result<()> {
        self.values.reserve(more.saturating_mul(self.width.unwrap_or(0)))?;
        let count = (2 * (self.occupied + more)).next_power_of_two();
        if count <= self.mask + 1 {
            return Ok(());
        }
        let mut block = vacant_slots(count)?;
        let slots = block.slice_mut::<Slot>(count);
        for slot in self.slots().iter().filter(|slot| slot.entry != 0) {
            let mut at = Key::new(self.key_bytes(slot), self.seed).hash as usize & (count - 1);
            while slots[at].entry != 0 {
                at = (at + 1) & (count - 1);
            }
            slots[at] = *slot;
        }
        (self.slots, self.mask) = (block, count - 1);
        Ok(())
    }

    /// Gives `key` a value.
    pub(super) fn insert(&mut self, key: Key<'_>, value: &[u8]) -> Result<()> {
        let too_many = |_| KernelError::Invalid("a table shard holds at most 2^32 entries, of 4 GiB each".into());
        let entry = u32::try_from(self.rows + FIRST_ROW as usize).map_err(too_many)?;
        let length = u32::try_from(key.bytes.len()).map_err(too_many)?;
        self.reserve(1)?;
        let at = self.position(key);
        if self.slots()[at].entry == 0 {
            let mut word = key.word;
            if key.bytes.len() > INLINE {
                word |= self.keys.length as u64;
                self.keys.push(key.bytes)?;
            }
            self.slots.slice_mut::<Slot>(self.mask + 1)[at] = Slot { word, length, entry: ABSENT };
            self.occupied += 1;
        }
        match self.width {
            Some(_) => self.values.push(value)?,
            None => self.texts.push(value),
        }
        self.rows += 1;
        self.replace_at(at, entry);
        Ok(())
    }

    pub(super) fn remove(&mut self, key: Key<'_>) {
        let at = self.position(key);
        if self.slots()[at].entry != 0 {
            self.replace_at(at, ABSENT);
        }
    }

    fn replace_at(&mut self, at: usize, entry: u32) {
        let old = std::mem::replace(&mut self.slots.slice_mut::<Slot>(self.mask + 1)[at].entry, entry);
        self.size = self.size + usize::from(entry != ABSENT) - usize::from(old != ABSENT);
    }

    /// The keys and values, in the order of their last writes.
    pub(super) fn entries(&self) -> Vec<(&[u8], &[u8])> {
        let mut live: Vec<_> = self.slots().iter().filter_map(|slot| Some((slot.row()?, slot))).collect();
        live.sort_unstable_by_key(|(row, _)| *row);
        live.into_iter().map(|(row, slot)| (self.key_bytes(slot), self.value(row))).collect()
    }

    /// A shard of the live entries alone.
    pub(super) fn copy(&self) -> Result<Self> {
        let mut shard = Self::new(self.seed, self.width)?;
        shard.reserve(self.size)?;
        for (key, value) in self.entries() {
            shard.insert(Key::new(key, self.seed), value)?;
        }
        Ok(shard)
    }

    /// Drops overwritten and removed entries once they outnumber the live ones.
    pub(super) fn compact(&mut self) -> Result<()> {
        if self.rows > 2 * self.size + 64 {
            *self = self.copy()?;
        }
        Ok(())
    }
}
