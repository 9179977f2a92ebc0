//! Which symbolic sizes grow with the batch.

use std::cell::RefCell;
use std::collections::BTreeSet;

use tfport_ir::{Dim, Symbol};

/// How a size for a batch relates to the sizes for its examples.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Growth {
    /// It is the same.
    Fixed,
    /// It is their sum.
    Summed,
    /// Anything else, such as their maximum.
    Mixed,
}

#[derive(Clone, Default)]
pub(super) struct Sizes {
    summed: BTreeSet<Symbol>,
    mixed: BTreeSet<Symbol>,
    /// Symbols that have been seen on a shared value, and so can never be marked.
    fixed: BTreeSet<Symbol>,
}

impl Sizes {
    pub fn growth(&self, dim: &Dim) -> Growth {
        if dim.symbol().is_some_and(|symbol| self.summed.contains(symbol)) {
            return Growth::Summed;
        }
        let found = RefCell::new(None);
        let is_marked = |symbol: &Symbol| {
            let marked = self.summed.contains(symbol) || self.mixed.contains(symbol);
            found.replace(Some(symbol.clone()));
            marked
        };
        if !dim.mentions(&is_marked) {
            return Growth::Fixed;
        }
        let Some(symbol) = found.take().filter(|symbol| self.summed.contains(symbol)) else { return Growth::Mixed };
        let factor = dim.floor_div(&symbol.clone().into());
        let is_multiple = &factor * &symbol.into() == *dim && !factor.mentions(&is_marked);
        if is_multiple { Growth::Summed } else { Growth::Mixed }
    }

    /// Records what a rule knows of a size that it has introduced. The first word on a symbol stands, and a size that
    /// is no bare symbol takes its growth from its parts. Says whether the size now has that growth.
    pub fn mark(&mut self, dim: &Dim, growth: Growth) -> bool {
        let is_new =
            |symbol: &&Symbol| [&self.summed, &self.mixed, &self.fixed].iter().all(|set| !set.contains(symbol));
        let can_have = |symbol: &&Symbol| match symbol {
            Symbol::Named(_) | Symbol::Opaque { .. } => true,
            Symbol::Broadcast(a, b) => growth == Growth::Summed && self.growth(a) == growth && self.growth(b) == growth,
            _ => false,
        };
        if let Some(symbol) = dim.symbol().filter(is_new).filter(can_have).cloned() {
            match growth {
                Growth::Fixed => self.fixed.insert(symbol),
                Growth::Summed => self.summed.insert(symbol),
                Growth::Mixed => self.mixed.insert(symbol),
            };
        }
        self.growth(dim) == growth
    }
}
