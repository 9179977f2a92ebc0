//! Which symbolic sizes grow with the batch, and how the examples share them.

use std::cell::RefCell;
use std::collections::BTreeMap;

use itertools::Itertools;
use tfport_ir::{Dim, Symbol, Value};

/// What decides how much of a batched axis each example has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Division {
    /// Nothing: each has as much as the others.
    Even,
    /// The length of one of its features. Where a model combines two features entry by entry, as ids and their
    /// weights, an example is taken to have as many entries in both.
    Given,
    /// The same, but an example that has no entries is given one.
    Filled,
    /// Its data, in some other way, as in a filter.
    Computed,
}

/// A size that is the sum of the examples' own, as a fixed multiple of some unit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Share {
    unit: Symbol,
    factor: Dim,
    pub division: Division,
}

/// One length for each example.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Lengths {
    /// Its number of these entries.
    Entries(Share),
    /// Its number of entries of this sparse input, which may lie anywhere in a row that the caller made longer.
    Scattered(Value),
    /// Its element of this tensor.
    Given(Value),
}

impl Lengths {
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Entries(a), Self::Entries(b)) => a.has_unit_of(b) && a.factor == b.factor,
            _ => self == other,
        }
    }
}

/// How a symbol's value for a batch relates to its values for the examples.
#[derive(Debug, Clone, PartialEq, Eq)]
enum Growth {
    /// It is the same.
    Fixed,
    /// It is their sum.
    Summed(Share),
    /// It is the longest of these lengths, or that up to some bound.
    Longest(Lengths),
    /// Anything else.
    Mixed,
}

/// The first word on a symbol stands. One of which nothing was said counts as mixed.
#[derive(Clone, Default)]
pub(super) struct Sizes {
    growth: BTreeMap<Symbol, Growth>,
    /// For a number of entries and a number of rows, the number of entries once every empty row has one.
    filled: Vec<([Share; 2], Dim)>,
    /// For a mask, the number of entries that it keeps.
    kept: BTreeMap<Value, Dim>,
    /// Lengths that are given, and the width of rows that are cut to the longest of them.
    pub cut_rows: Vec<(Lengths, Dim)>,
    /// Whether some padding drops out only for an example that has an entry.
    pub needs_entries: bool,
}

fn is_leaf(symbol: &Symbol) -> bool {
    matches!(symbol, Symbol::Named(_) | Symbol::Opaque { .. })
}

impl Sizes {
    /// Whether the size is the same for every batch.
    pub fn is_fixed(&self, dim: &Dim) -> bool {
        !dim.mentions(&|symbol| is_leaf(symbol) && self.growth.get(symbol) != Some(&Growth::Fixed))
    }

    /// `None` unless the size is the sum of the examples' own.
    pub fn share(&self, dim: &Dim) -> Option<Share> {
        let mut growing: Option<Symbol> = None;
        let mut factor = Dim::Known(0);
        for (symbols, count) in dim.terms() {
            let (fixed, others): (Vec<Dim>, Vec<Dim>) =
                symbols.into_iter().map(Dim::from).partition(|s| self.is_fixed(s) || self.longest(s).is_some());
            let [other] = &others[..] else { return None };
            let other = other.symbol()?;
            if growing.get_or_insert_with(|| other.clone()) != other {
                return None;
            }
            factor = &factor + &(&Dim::product(&fixed) * &Dim::Known(count));
        }
        let own = match &growing? {
            Symbol::Broadcast(a, b) if self.can_pair(a, b) => self.share(a)?,
            Symbol::Max(Dim::Known(0), size) | Symbol::Max(size, Dim::Known(0)) => self.share(size)?,
            symbol => match self.growth.get(symbol)? {
                Growth::Summed(share) => share.clone(),
                Growth::Fixed | Growth::Longest(_) | Growth::Mixed => return None,
            },
        };
        Some(Share { factor: &own.factor * &factor, ..own })
    }

    /// The lengths, if the size is the longest of them. A bound on it changes nothing about which cells are padding.
    pub fn longest(&self, dim: &Dim) -> Option<Lengths> {
        match dim.symbol()? {
            Symbol::Max(Dim::Known(0), size) | Symbol::Max(size, Dim::Known(0)) => self.longest(size),
            // An axis of 1 would be broadcast into the padding.
            Symbol::Min(bound, size) | Symbol::Min(size, bound) if self.is_fixed(bound) => {
                self.longest(size).filter(|_| bound.known().is_none_or(|bound| bound > 1))
            }
            Symbol::Broadcast(a, b) => self.longest(a).filter(|a| self.longest(b).is_some_and(|b| a.is_like(&b))),
            symbol => match self.growth.get(symbol)? {
                Growth::Longest(lengths) => Some(lengths.clone()),
                Growth::Fixed | Growth::Summed(_) | Growth::Mixed => None,
            },
        }
    }

    /// Whether the size has to do with the longest of some lengths.
    pub fn is_padded(&self, dim: &Dim) -> bool {
        dim.mentions(&|symbol| matches!(self.growth.get(symbol), Some(Growth::Longest(_))))
    }

    /// The lengths, if the size is the longest of them, or is that many for each row of the batch.
    pub fn padded_part(&self, dim: &Dim) -> Option<Lengths> {
        let [(symbols, _)] = &dim.terms()[..] else { return self.longest(dim) };
        let padded = symbols.iter().cloned().map(Dim::from).filter(|factor| self.is_padded(factor));
        let width = padded.exactly_one().ok().filter(|width| width == dim || self.is_summed(dim))?;
        self.longest(&width)
    }

    pub fn are_padded_alike(&self, a: &Dim, b: &Dim) -> bool {
        self.padded_part(a).zip(self.padded_part(b)).is_some_and(|(own, other)| own.is_like(&other))
            && self.are_equal(a, b)
    }

    /// Whether two sizes are equal in a run that combines their padded axes.
    pub fn are_equal(&self, a: &Dim, b: &Dim) -> bool {
        let unpadded = |dim: &Dim| {
            let term = |(symbols, factor): (Vec<Symbol>, i64)| {
                let (padded, others): (Vec<_>, Vec<_>) =
                    symbols.into_iter().map(Dim::from).partition(|factor| self.longest(factor).is_some());
                (padded.len(), others, factor)
            };
            dim.terms().into_iter().map(term).collect_vec()
        };
        unpadded(a) == unpadded(b)
    }

    /// Records that a new size is the longest of these lengths.
    pub fn mark_longest(&mut self, dim: &Dim, lengths: &Lengths) {
        if let Some(Symbol::Max(Dim::Known(0), size) | Symbol::Max(size, Dim::Known(0))) = dim.symbol() {
            return self.mark_longest(size, lengths);
        }
        if let Some(symbol) = dim.symbol().filter(|symbol| is_leaf(symbol)) {
            self.growth.entry(symbol.clone()).or_insert_with(|| Growth::Longest(lengths.clone()));
        }
    }

    /// Records that a new size counts the entries which `mask` keeps.
    pub fn introduce_kept(&mut self, dim: &Dim, mask: Value, division: Division) {
        match self.kept.get(&mask) {
            Some(earlier) => self.equate(dim, &earlier.clone()),
            None => {
                self.introduce(dim, division);
                self.kept.insert(mask, dim.clone());
            }
        }
    }

    pub fn is_summed(&self, dim: &Dim) -> bool {
        self.share(dim).is_some()
    }

    pub fn is_even(&self, dim: &Dim) -> bool {
        self.share(dim).is_some_and(|share| share.division == Division::Even)
    }

    /// Whether each example has as much of one as of the other, so that a position in one is a position in the other.
    pub fn are_same(&self, a: &Dim, b: &Dim) -> bool {
        self.both(a, b, |a, b| a.has_unit_of(b) && a.factor == b.factor)
    }

    /// As [`Sizes::are_same`], where the run fails unless the two are equal for the whole batch.
    pub fn can_pair(&self, a: &Dim, b: &Dim) -> bool {
        let differ = |a: &Share, b: &Share| a.unit == b.unit && (&a.factor - &b.factor).known().is_some_and(|d| d != 0);
        self.both(a, b, |a, b| a.is_in_proportion_to(b) && !differ(a, b))
    }

    /// Whether each example has the same fraction of both.
    pub fn are_in_proportion(&self, a: &Dim, b: &Dim) -> bool {
        self.both(a, b, Share::is_in_proportion_to)
    }

    fn both(&self, a: &Dim, b: &Dim, test: impl Fn(&Share, &Share) -> bool) -> bool {
        self.share(a).zip(self.share(b)).is_some_and(|(a, b)| test(&a, &b))
    }

    /// How much of `whole` there is for each of `rows`, if that is the same for all.
    pub fn per_row(&self, whole: &Dim, rows: &Dim) -> Option<Dim> {
        let whole = self.share(whole)?;
        let rows = self.share(rows)?;
        let each = whole.factor.floor_div(&rows.factor);
        (whole.unit == rows.unit && &each * &rows.factor == whole.factor).then_some(each)
    }

    /// Records that a new size is the sum of the examples' own, and is like no other.
    pub fn introduce(&mut self, dim: &Dim, division: Division) {
        if let Some(unit) = dim.symbol() {
            self.mark_summed(dim, Share { unit: unit.clone(), factor: Dim::Known(1), division });
        }
    }

    /// Records that a new size equals a summed one, for each example.
    pub fn equate(&mut self, dim: &Dim, known: &Dim) {
        if let Some(share) = self.share(known) {
            self.mark_summed(dim, share);
        }
    }

    /// Records that a new size counts `entries`, and one more for each of `rows` that has none.
    pub fn introduce_filled(&mut self, dim: &Dim, entries: &Dim, rows: &Dim) -> Option<()> {
        let key = [self.share(entries)?, self.share(rows)?];
        let rows_are_examples = key[1].division == Division::Even && key[1].factor == Dim::Known(1);
        match self.filled.iter().find(|(known, _)| *known == key && rows_are_examples) {
            Some((_, earlier)) => self.equate(dim, &earlier.clone()),
            None => {
                let is_given = key[0].division == Division::Given && rows_are_examples;
                self.introduce(dim, if is_given { Division::Filled } else { Division::Computed });
                self.filled.push((key, dim.clone()));
            }
        }
        Some(())
    }

    fn mark_summed(&mut self, dim: &Dim, share: Share) {
        if let Some(symbol) = dim.symbol().filter(|symbol| is_leaf(symbol)) {
            self.growth.entry(symbol.clone()).or_insert(Growth::Summed(share));
        }
    }

    /// Records that the new symbols in a size are the same for every batch.
    pub fn mark_fixed(&mut self, dim: &Dim) {
        self.mark_leaves(dim, &Growth::Fixed);
    }

    /// Records that the new symbols in a size may depend on the batch in any way.
    pub fn mark_mixed(&mut self, dim: &Dim) {
        self.mark_leaves(dim, &Growth::Mixed);
    }

    fn mark_leaves(&mut self, dim: &Dim, growth: &Growth) {
        let marks = RefCell::new(&mut self.growth);
        dim.mentions(&|symbol| {
            if is_leaf(symbol) {
                marks.borrow_mut().entry(symbol.clone()).or_insert_with(|| growth.clone());
            }
            false
        });
    }
}

impl Share {
    fn has_unit_of(&self, other: &Self) -> bool {
        self.unit == other.unit
            || self.division == other.division && matches!(self.division, Division::Given | Division::Filled)
    }

    fn is_in_proportion_to(&self, other: &Self) -> bool {
        self.has_unit_of(other) || [self.division, other.division] == [Division::Even; 2]
    }
}
