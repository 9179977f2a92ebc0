//! Cuts a text into characters, and merges neighbours for as long as they form a piece: the best piece first.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::messages::kind;
use super::{Segment, Vocabulary, characters};

/// One that was merged into its left neighbour has an empty span.
struct Symbol {
    span: Range<usize>,
    previous: Option<usize>,
    next: usize,
    is_users: bool,
}

/// Two neighbours that form a piece.
struct Merge {
    score: f32,
    left: usize,
    right: usize,
    /// Where the right one ended at the time.
    end: usize,
}

impl Ord for Merge {
    fn cmp(&self, other: &Self) -> Ordering {
        // Adding 0 makes the two zeros equal.
        (self.score + 0.0).total_cmp(&(other.score + 0.0)).then(Reverse(self.left).cmp(&Reverse(other.left)))
    }
}

impl PartialOrd for Merge {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Merge {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Merge {}

struct Merging<'a> {
    text: &'a [u8],
    vocabulary: &'a Vocabulary,
    symbols: Vec<Symbol>,
    agenda: BinaryHeap<Merge>,
    /// For a piece that is marked as unused, the length of the left part that it was made of.
    seams: FxHashMap<u32, usize>,
}

pub(super) fn segments(text: &[u8], vocabulary: &Vocabulary) -> Vec<Segment> {
    let symbols = characters(text, vocabulary).into_iter().enumerate().map(|(index, span)| {
        let is_users = vocabulary.user_prefix(&text[span.clone()]).is_some();
        Symbol { span, previous: index.checked_sub(1), next: index + 1, is_users }
    });
    let mut merging = Merging {
        text,
        vocabulary,
        symbols: symbols.collect(),
        agenda: BinaryHeap::new(),
        seams: FxHashMap::default(),
    };
    (0..merging.symbols.len()).for_each(|left| merging.consider(left));
    while let Some(merge) = merging.agenda.pop() {
        merging.apply(&merge);
    }
    merging.finish()
}

impl Merging<'_> {
    fn consider(&mut self, left: usize) {
        let first = &self.symbols[left];
        let Some(second) = self.symbols.get(first.next).filter(|second| !first.is_users && !second.is_users) else {
            return;
        };
        let Some(id) = self.vocabulary.ordinary.get(&self.text[first.span.start..second.span.end]) else { return };
        let piece = &self.vocabulary.pieces[id as usize];
        self.agenda.push(Merge { score: piece.score, left, right: first.next, end: second.span.end });
        if piece.kind() == kind::UNUSED {
            self.seams.insert(id, first.span.len());
        }
    }

    fn apply(&mut self, &Merge { left, right, end, .. }: &Merge) {
        if self.symbols[left].span.is_empty() || self.symbols[right].span.end != end {
            return;
        }
        let next = self.symbols[right].next;
        self.symbols[right].span = 0..0;
        self.symbols[left].span.end = end;
        self.symbols[left].next = next;
        if let Some(after) = self.symbols.get_mut(next) {
            after.previous = Some(left);
        }
        if let Some(previous) = self.symbols[left].previous {
            self.consider(previous);
        }
        self.consider(left);
    }

    /// Unused pieces are taken apart again.
    fn finish(self) -> Vec<Segment> {
        let mut pending: Vec<_> =
            self.symbols.into_iter().rev().map(|symbol| symbol.span).filter(|span| !span.is_empty()).collect();
        let mut segments = Vec::new();
        while let Some(span) = pending.pop() {
            let id = self.vocabulary.id(&self.text[span.clone()]);
            match self.seams.get(&id) {
                Some(seam) => pending.extend([span.start + seam..span.end, span.start..span.start + seam]),
                None => segments.push(Segment { span, id }),
            }
        }
        segments
    }
}
