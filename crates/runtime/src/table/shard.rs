//! One open-addressing table from byte keys to rows of values.
//!
//! Keys and values are only ever appended, and a slot is never vacated; [`Shard::compact`] reclaims the space. A key's
//! path starts with a line of the cache, so nearly every search reads one line, and takes no branch on what it finds.

use std::hint::select_unpredictable;

use bytemuck::{Pod, Zeroable};
use tfport_ir::shard_of;
use tfport_tensor::{Block, Strings};

use crate::error::{KernelError, Result};

/// Keys of up to this many bytes are stored in their slot.
const INLINE: usize = 8;
/// The low bits of a longer key's word say where its bytes are, and the others repeat some of its hash.
const OFFSET_MASK: u64 = (1 << 40) - 1;
/// What [`Slot::entry`] holds for a key that was removed. 0 is a vacant slot.
const ABSENT: u32 = 1;
const FIRST_ROW: u32 = 2;
/// The slots in a line of the cache.
const LINE: usize = 4;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Slot {
    word: u64,
    length: u32,
    entry: u32,
}

impl Slot {
    #[inline(always)]
    fn row(self) -> Option<usize> {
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

    /// The same key, with its bytes from another place.
    #[inline(always)]
    pub(super) fn with_bytes(self, bytes: &'a [u8]) -> Self {
        Self { bytes, ..self }
    }

    /// Its shard, among `count`. Only keys of int64 have several.
    #[inline(always)]
    pub(super) fn shard(self, count: usize) -> usize {
        match self.bytes.first_chunk() {
            Some(first) if count > 1 => shard_of(i64::from_le_bytes(*first), count),
            _ => 0,
        }
    }

    /// Whether its bytes are kept outside its slot.
    #[inline(always)]
    pub(super) fn is_long(self) -> bool {
        self.bytes.len() > INLINE
    }

    /// The slot where its path starts, among `mask + 1`.
    #[inline(always)]
    fn home(self, mask: usize) -> usize {
        self.hash as usize & mask & !(LINE - 1)
    }

    /// Whether `slot` is this key's. For a longer key, that is only almost sure.
    #[inline(always)]
    fn resembles(self, slot: &Slot) -> bool {
        let compared = if self.is_long() { !OFFSET_MASK } else { u64::MAX };
        (slot.word & compared ^ self.word) | (u64::from(slot.length) ^ self.bytes.len() as u64) == 0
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

/// A shard as plain slices, for a lookup of many keys. Its methods are that lookup's stages.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    shard: &'a Shard,
    lines: &'a [[Slot; LINE]],
    keys: &'a [u8],
    values: &'a [u8],
}

impl<'a> View<'a> {
    #[inline(always)]
    fn line(&self, key: Key<'_>, further: usize) -> &'a [Slot; LINE] {
        &self.lines[(key.hash as usize / LINE + further) & (self.lines.len() - 1)]
    }

    /// Where the search for `key` will read first.
    #[inline(always)]
    pub(super) fn home(&self, key: Key<'_>) -> *const Slot {
        self.line(key, 0).as_ptr()
    }

    /// The first slot on the key's path that resembles it, or else a vacant one.
    #[inline(always)]
    pub(super) fn guess(&self, key: Key<'_>) -> &'a Slot {
        let mut further = 0;
        loop {
            // A line fills from its start, so its last slot says whether the path goes on.
            let [others @ .., last] = self.line(key, further);
            let slot = others.iter().rfold(last, |later, slot| select_unpredictable(key.resembles(slot), slot, later));
            if select_unpredictable(key.resembles(slot), 0, slot.entry) == 0 {
                return slot;
            }
            further += 1;
        }
    }

    /// Where a slot's value of `width` bytes lies. A slot with none gives a place that is as cheap to ask for.
    #[inline(always)]
    pub(super) fn value_address(&self, slot: &Slot, width: usize) -> *const u8 {
        self.values.as_ptr().wrapping_add(slot.entry.saturating_sub(FIRST_ROW) as usize * width)
    }

    /// Likewise for the bytes of a key that does not fit its slot.
    #[inline(always)]
    pub(super) fn key_address(&self, slot: &Slot) -> *const u8 {
        let long = self.keys.as_ptr().wrapping_add((slot.word & OFFSET_MASK) as usize);
        select_unpredictable(slot.length as usize > INLINE, long, std::ptr::from_ref(slot).cast())
    }

    /// The key's value of `width` bytes, or else `default`.
    #[inline(always)]
    pub(super) fn confirm(&self, key: Key<'_>, guess: &Slot, width: usize, default: &'a [u8]) -> &'a [u8] {
        let stored = || &self.keys[(guess.word & OFFSET_MASK) as usize..][..guess.length as usize];
        if key.is_long() && guess.entry != 0 && !same_long_key(stored(), key.bytes) {
            return self.shard.find(key).unwrap_or(default);
        }
        let start = guess.entry.saturating_sub(FIRST_ROW) as usize * width;
        &select_unpredictable(guess.entry >= FIRST_ROW, self.values, default)[start..][..width]
    }
}

fn vacant_slots(count: usize) -> Result<Block> {
    let bytes = count.saturating_mul(size_of::<Slot>());
    Block::zeroed(bytes).ok_or(KernelError::OutOfMemory(bytes))
}

impl Shard {
    pub(super) fn new(seed: u64, width: Option<usize>) -> Result<Self> {
        let (keys, values, texts) = Default::default();
        let slots = vacant_slots(LINE)?;
        Ok(Self { seed, slots, mask: LINE - 1, occupied: 0, keys, width, values, texts, rows: 0, size: 0 })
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
    fn value(&self, row: usize) -> &[u8] {
        match self.width {
            Some(width) => &self.values.bytes()[row * width..][..width],
            None => &self.texts[row],
        }
    }

    /// The key's slot, or the vacant one that would be.
    #[inline]
    fn position(&self, key: Key<'_>) -> usize {
        let slots = self.slots();
        let mut at = key.home(self.mask);
        while slots[at].entry != 0 && !(key.resembles(&slots[at]) && self.key_bytes(&slots[at]) == key.bytes) {
            at = (at + 1) & self.mask;
        }
        at
    }

    pub(super) fn find(&self, key: Key<'_>) -> Option<&[u8]> {
        self.slots()[self.position(key)].row().map(|row| self.value(row))
    }

    pub(super) fn view(&self) -> View<'_> {
        let lines = self.slots()[..=self.mask].as_chunks().0;
        View { shard: self, lines, keys: self.keys.bytes(), values: self.values.bytes() }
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
            let mut at = Key::new(self.key_bytes(slot), self.seed).home(count - 1);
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
            if key.is_long() {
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
