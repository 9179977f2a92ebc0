//! A lookup of many keys, in which their trips to memory overlap.
//!
//! In a large table, most reads start with a page walk, and the processor overlaps those only if the requests come back
//! to back. So keys go in bursts. While one burst asks for its slots, the one before it asks for its entries, and the one
//! before that is copied.

use tfport_compute::prefetch;

use super::shard::{Key, Slot, View};
use crate::source::{copy_bytes, prefetch_bytes};

/// How many keys ask for their memory together.
pub(super) const BURST: usize = 16;
const CACHE_LINE: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Search<'a> {
    /// One for each shard.
    pub views: &'a [View<'a>],
    pub seed: u64,
    /// The values of missing keys, and how far it is from one key's to the next one's.
    pub defaults: &'a [u8],
    pub default_stride: usize,
    /// Bytes per value.
    pub width: usize,
}

/// One key on its way.
#[derive(Clone, Copy)]
struct Sought<'a> {
    view: &'a View<'a>,
    key: Key<'a>,
    guess: &'a Slot,
}

impl<'a> Search<'a> {
    /// Fills `out` with the value of each key in turn.
    #[inline(never)]
    pub fn find_all(self, key_at: impl Fn(usize) -> &'a [u8], out: &mut [u8]) {
        let count = out.len() / self.width;
        let bursts = count.div_ceil(BURST);
        let vacant = Slot::default();
        let mut ring = [[Sought { view: &self.views[0], key: Key::default(), guess: &vacant }; BURST]; 3];
        // The first key and the number of keys of the burst that is `behind` the newest.
        let burst = |turn: usize, behind: usize| {
            let first = turn.checked_sub(behind).filter(|&burst| burst < bursts)? * BURST;
            Some((first, BURST.min(count - first)))
        };
        let [mut newest, mut middle, mut oldest] = ring.each_mut();
        // Each stage takes a key's bytes anew, so that the compiler sees a length that is fixed.
        for turn in 0..bursts + 2 {
            if let Some((first, length)) = burst(turn, 0) {
                self.ask_for_slots(&mut newest[..length], |at| key_at(first + at));
            }
            if let Some((first, length)) = burst(turn, 1) {
                self.ask_for_entries(&mut middle[..length], |at| key_at(first + at));
            }
            if let Some((first, length)) = burst(turn, 2) {
                let rows = out[first * self.width..].chunks_exact_mut(self.width);
                for (at, out) in rows.take(length).enumerate() {
                    self.ask_for_wide_value(middle[at]);
                    self.copy(oldest[at], key_at(first + at), first + at, out);
                }
            }
            [newest, middle, oldest] = [oldest, newest, middle];
        }
    }

    #[inline(always)]
    fn ask_for_slots<'s>(self, keys: &mut [Sought<'s>], bytes: impl Fn(usize) -> &'a [u8])
    where
        'a: 's,
    {
        let mut homes = [std::ptr::null(); BURST];
        for (at, (sought, home)) in keys.iter_mut().zip(&mut homes).enumerate() {
            sought.key = Key::new(bytes(at), self.seed);
            sought.view = &self.views[sought.key.shard(self.views.len())];
            *home = sought.view.home(sought.key);
        }
        homes[..keys.len()].iter().copied().for_each(prefetch);
    }

    #[inline(always)]
    fn ask_for_entries(self, keys: &mut [Sought<'_>], bytes: impl Fn(usize) -> &'a [u8]) {
        let mut values = [std::ptr::null(); BURST];
        let mut long_keys = [std::ptr::null(); BURST];
        let mut has_long_keys = false;
        for (at, sought) in keys.iter_mut().enumerate().take(BURST) {
            let key = sought.key.with_bytes(bytes(at));
            sought.guess = sought.view.guess(key);
            values[at] = sought.view.value_address(sought.guess, self.width);
            long_keys[at] = sought.view.key_address(sought.guess);
            has_long_keys |= key.is_long();
        }
        if self.is_narrow() {
            values[..keys.len()].iter().copied().for_each(prefetch);
        }
        if has_long_keys {
            long_keys[..keys.len()].iter().copied().for_each(prefetch);
            // A key often runs into the next line.
            for (key, sought) in long_keys.iter().zip(&*keys) {
                prefetch(key.wrapping_add(sought.key.bytes.len()));
            }
        }
    }

    /// Whether each value lies in one line of the cache.
    #[inline(always)]
    fn is_narrow(self) -> bool {
        self.width <= CACHE_LINE && self.width.is_power_of_two()
    }

    /// A burst of wide values would be more lines than can be on their way. They are asked for between copies instead.
    #[inline(always)]
    fn ask_for_wide_value(self, sought: Sought<'_>) {
        if !self.is_narrow() {
            prefetch_bytes(sought.view.value_address(sought.guess, self.width), self.width);
        }
    }

    #[inline(always)]
    fn copy(self, sought: Sought<'_>, bytes: &[u8], number: usize, out: &mut [u8]) {
        let default = &self.defaults[number * self.default_stride..];
        copy_bytes(sought.view.confirm(sought.key.with_bytes(bytes), sought.guess, self.width, default), out);
    }
}
