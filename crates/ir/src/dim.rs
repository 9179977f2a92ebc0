//! Symbolic integers: polynomials over named, derived and opaque symbols.
//!
//! Two [`Dim`]s that compare equal are equal in every run. Unequal ones may still coincide.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// An expression with more symbols than this becomes opaque, which keeps every operation cheap.
const MAX_WEIGHT: usize = 48;

/// A size, or an element of a small integer tensor.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Dim {
    Known(i64),
    Symbolic(Arc<Polynomial>),
}

/// Sorted products of symbols, each with its non-zero factor.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Default)]
pub struct Polynomial(BTreeMap<Vec<Symbol>, i64>);

/// An integer that is only known at run time.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Symbol {
    /// A size of an input.
    Named(Arc<str>),
    FloorDiv(Dim, Dim),
    Min(Dim, Dim),
    Max(Dim, Dim),
    /// The size that two others broadcast to.
    Broadcast(Dim, Dim),
    /// Depends on data. The ids differ from one import to the next, so they are never written out.
    Opaque {
        id: u64,
        signed: bool,
    },
}

impl Symbol {
    fn operands(&self) -> Option<[&Dim; 2]> {
        match self {
            Self::Named(_) | Self::Opaque { .. } => None,
            Self::FloorDiv(a, b) | Self::Min(a, b) | Self::Max(a, b) | Self::Broadcast(a, b) => Some([a, b]),
        }
    }

    fn is_size(&self) -> bool {
        match self {
            Self::Named(_) | Self::Broadcast(..) => true,
            Self::FloorDiv(a, b) | Self::Min(a, b) => a.is_size() && b.is_size(),
            Self::Max(a, b) => a.is_size() || b.is_size(),
            Self::Opaque { signed, .. } => !signed,
        }
    }
}

impl Dim {
    /// A size that is equal to every other one of this name.
    pub fn named(name: &str) -> Self {
        Symbol::Named(name.into()).into()
    }

    /// A size that is related to no other.
    pub fn fresh() -> Self {
        Self::opaque(false)
    }

    /// An integer, perhaps negative, that is related to no other.
    pub fn fresh_integer() -> Self {
        Self::opaque(true)
    }

    fn opaque(signed: bool) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Symbol::Opaque { id: NEXT.fetch_add(1, Ordering::Relaxed), signed }.into()
    }

    pub fn known(&self) -> Option<i64> {
        match self {
            Self::Known(value) => Some(*value),
            Self::Symbolic(_) => None,
        }
    }

    /// The value, if it is known and not negative.
    pub fn size(&self) -> Option<usize> {
        self.known().and_then(|value| value.try_into().ok())
    }

    /// The symbol that this is, if it is nothing more.
    pub fn symbol(&self) -> Option<&Symbol> {
        let Self::Symbolic(polynomial) = self else { return None };
        match polynomial.0.first_key_value() {
            Some((symbols, 1)) if polynomial.0.len() == 1 && symbols.len() == 1 => symbols.first(),
            _ => None,
        }
    }

    /// The name of the input size that this is.
    pub fn name(&self) -> Option<&str> {
        match self.symbol()? {
            Symbol::Named(name) => Some(name),
            _ => None,
        }
    }

    /// Whether any symbol in the expression, at any depth, satisfies `test`.
    pub fn mentions(&self, test: &dyn Fn(&Symbol) -> bool) -> bool {
        self.symbols().any(|s| test(s) || s.operands().is_some_and(|both| both.iter().any(|d| d.mentions(test))))
    }

    /// Whether this is provably not negative.
    pub fn is_size(&self) -> bool {
        match self {
            Self::Known(value) => *value >= 0,
            Self::Symbolic(p) => p.0.values().all(|&factor| factor > 0) && self.symbols().all(Symbol::is_size),
        }
    }

    /// This value where an op has accepted it as a size, so that later rules know its sign.
    #[must_use]
    pub fn as_size(&self) -> Self {
        self.at_least(&Self::Known(0))
    }

    /// Whether this is provably at most `other`.
    pub fn is_at_most(&self, other: &Self) -> bool {
        let below = matches!(self.symbol(), Some(Symbol::Min(a, b)) if a == other || b == other);
        let above = matches!(other.symbol(), Some(Symbol::Max(a, b)) if a == self || b == self);
        below || above || (other - self).is_size()
    }

    /// The smaller of the two.
    #[must_use]
    pub fn at_most(&self, other: &Self) -> Self {
        match () {
            () if self.is_at_most(other) => self.clone(),
            () if other.is_at_most(self) => other.clone(),
            () => Self::commuting(Symbol::Min, self, other),
        }
    }

    /// The larger of the two.
    #[must_use]
    pub fn at_least(&self, other: &Self) -> Self {
        match () {
            () if self.is_at_most(other) => other.clone(),
            () if other.is_at_most(self) => self.clone(),
            () => Self::commuting(Symbol::Max, self, other),
        }
    }

    /// The size that the two broadcast to; `None` if they cannot.
    pub fn broadcast(&self, other: &Self) -> Option<Self> {
        let covers = |a: &Self, b: &Self| matches!(a.symbol(), Some(Symbol::Broadcast(x, y)) if x == b || y == b);
        Some(match (self.known(), other.known()) {
            _ if self == other || covers(self, other) => self.clone(),
            (Some(1), _) => other.clone(),
            (_, Some(1)) | (Some(_), None) => self.clone(),
            (Some(_), Some(_)) => return None,
            (None, Some(_)) => other.clone(),
            _ if covers(other, self) => other.clone(),
            (None, None) => Self::commuting(Symbol::Broadcast, self, other),
        })
    }

    /// Division that rounds down.
    #[must_use]
    pub fn floor_div(&self, divisor: &Self) -> Self {
        match (self.known(), divisor.known()) {
            (Some(a), Some(b)) if b > 0 => Self::Known(a.div_euclid(b)),
            (_, Some(..=0)) => Self::fresh_integer(),
            _ => self.exact_div(divisor).unwrap_or_else(|| Symbol::FloorDiv(self.clone(), divisor.clone()).into()),
        }
    }

    /// Division that rounds up, by a positive number.
    #[must_use]
    pub fn ceil_div(&self, divisor: i64) -> Self {
        (self + &Self::Known(divisor - 1)).floor_div(&Self::Known(divisor))
    }

    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Self>) -> Self {
        dims.into_iter().fold(Self::Known(1), |product, dim| &product * dim)
    }

    pub fn sum<'a>(dims: impl IntoIterator<Item = &'a Self>) -> Self {
        dims.into_iter().fold(Self::Known(0), |sum, dim| &sum + dim)
    }

    /// Only sizes cancel: a product of data may have wrapped around.
    fn exact_div(&self, divisor: &Self) -> Option<Self> {
        if divisor.known() == Some(1) {
            return Some(self.clone());
        }
        let terms = divisor.terms();
        let [(by_symbols, by)] = terms.as_slice() else { return None };
        let quotients = self.terms().into_iter().map(|(mut symbols, factor)| {
            for symbol in by_symbols {
                symbols.remove(symbols.iter().position(|s| s == symbol)?);
            }
            (factor.checked_rem(*by)? == 0 && symbols.iter().all(Symbol::is_size)).then(|| (symbols, Some(factor / by)))
        });
        Some(Self::collect(quotients.collect::<Option<Vec<_>>>()?))
    }

    fn commuting(symbol: fn(Self, Self) -> Symbol, a: &Self, b: &Self) -> Self {
        symbol(Ord::min(a, b).clone(), Ord::max(a, b).clone()).into()
    }

    fn symbols(&self) -> impl Iterator<Item = &Symbol> {
        let polynomial = match self {
            Self::Known(_) => None,
            Self::Symbolic(polynomial) => Some(polynomial),
        };
        polynomial.into_iter().flat_map(|p| p.0.keys().flatten())
    }

    fn weight(&self) -> usize {
        self.symbols().map(|s| 1 + s.operands().map_or(0, |[a, b]| a.weight() + b.weight())).sum()
    }

    /// Each product of symbols, with its factor.
    pub fn terms(&self) -> Vec<(Vec<Symbol>, i64)> {
        match self {
            Self::Known(0) => Vec::new(),
            Self::Known(value) => vec![(Vec::new(), *value)],
            Self::Symbolic(p) => p.0.iter().map(|(symbols, factor)| (symbols.clone(), *factor)).collect(),
        }
    }

    /// Sums terms. A factor of `None` has overflowed.
    fn collect(terms: impl IntoIterator<Item = (Vec<Symbol>, Option<i64>)>) -> Self {
        let mut sum = BTreeMap::new();
        for (symbols, factor) in terms {
            let total: &mut i64 = sum.entry(symbols).or_default();
            let Some(added) = factor.and_then(|factor| total.checked_add(factor)) else {
                return Self::fresh_integer();
            };
            *total = added;
        }
        sum.retain(|_, factor| *factor != 0);
        if sum.keys().all(Vec::is_empty) {
            return Self::Known(sum.into_values().sum());
        }
        let dim = Self::Symbolic(Arc::new(Polynomial(sum)));
        if dim.weight() > MAX_WEIGHT { Self::opaque(!dim.is_size()) } else { dim }
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Self {
        Self::collect([(vec![symbol], Some(1))])
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        size.try_into().map_or_else(|_| Self::fresh(), Self::Known)
    }
}

impl Add for &Dim {
    type Output = Dim;

    fn add(self, other: Self) -> Dim {
        if let (Dim::Known(a), Dim::Known(b)) = (self, other) {
            return a.checked_add(*b).map_or_else(Dim::fresh_integer, Dim::Known);
        }
        Dim::collect(self.terms().into_iter().chain(other.terms()).map(|(symbols, factor)| (symbols, Some(factor))))
    }
}

impl Neg for &Dim {
    type Output = Dim;

    fn neg(self) -> Dim {
        self * &Dim::Known(-1)
    }
}

impl Sub for &Dim {
    type Output = Dim;

    fn sub(self, other: Self) -> Dim {
        self + &-other
    }
}

impl Mul for &Dim {
    type Output = Dim;

    fn mul(self, other: Self) -> Dim {
        if let (Dim::Known(a), Dim::Known(b)) = (self, other) {
            return a.checked_mul(*b).map_or_else(Dim::fresh_integer, Dim::Known);
        }
        Dim::collect(
            itertools::iproduct!(self.terms(), other.terms())
                .map(|((a, x), (b, y))| (itertools::merge(a, b).collect(), x.checked_mul(y))),
        )
    }
}

/// A number, a formula over names, or `?`.
impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.mentions(&|symbol| !matches!(symbol, Symbol::Named(_))) {
            return f.write_str("?");
        }
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Known(value) = self {
            return write!(f, "{value}");
        }
        for (index, (symbols, factor)) in self.terms().into_iter().rev().enumerate() {
            let sign = if factor < 0 { "-" } else { ["+", ""][usize::from(index == 0)] };
            let number = (factor.unsigned_abs() != 1 || symbols.is_empty()).then(|| factor.unsigned_abs().to_string());
            let factors: Vec<_> = number.into_iter().chain(symbols.iter().map(|s| format!("{s:?}"))).collect();
            write!(f, "{sign}{}", factors.join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::FloorDiv(a, b) => write!(f, "div({a:?},{b:?})"),
            Self::Min(a, b) => write!(f, "min({a:?},{b:?})"),
            Self::Max(a, b) => write!(f, "max({a:?},{b:?})"),
            Self::Broadcast(a, b) => write!(f, "broadcast({a:?},{b:?})"),
            Self::Opaque { id, .. } => write!(f, "?{id}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_of_sizes_cancel() {
        let (batch, length) = (Dim::named("batch"), Dim::named("length"));
        let total = Dim::product([&batch, &length, &Dim::Known(12)]);
        assert_eq!(total.floor_div(&(&batch * &Dim::Known(4))).to_string(), "3*length");
        assert_eq!(&(&batch + &Dim::Known(5)) - &batch, Dim::Known(5));
    }

    #[test]
    fn a_broadcast_of_two_symbols_is_neither_of_them() {
        let (a, b) = (Dim::named("a"), Dim::named("b"));
        let both = a.broadcast(&b).unwrap();
        assert!(both != a && both != b);
        assert_eq!(b.broadcast(&both), Some(both));
    }

    #[test]
    fn overflow_and_long_chains_become_opaque() {
        assert_eq!((&Dim::Known(i64::MAX) * &Dim::Known(2)).known(), None);
        let chain = (0..1000).fold(Dim::named("n"), |dim, _| (&dim + &Dim::Known(1)).ceil_div(3));
        assert!(chain.weight() <= MAX_WEIGHT && chain.is_size());
    }
}
