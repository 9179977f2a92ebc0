//! Scalar expressions: the bodies of `map`, `join` and tensor lambdas.

use std::hash::{Hash, Hasher};
use std::ops::{Add, Div, Mul, Rem, Sub};

/// A double, compared by its bits.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Number(pub f64);

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Number {}

impl Hash for Number {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Formula {
    Number(Number),
    /// The cell of this operand.
    Cell(usize),
    /// In a lambda, the index on this dimension.
    Index(usize),
    /// In a lambda, the cell of this operand at one index per dimension.
    Peek(usize, Vec<Formula>),
    /// An operator such as `+`, a function such as `exp`, or `if`.
    Apply(&'static str, Vec<Formula>),
}

impl From<f64> for Formula {
    fn from(value: f64) -> Self {
        Self::Number(Number(value))
    }
}

impl From<&Self> for Formula {
    fn from(formula: &Self) -> Self {
        formula.clone()
    }
}

impl Formula {
    pub fn call(&self, function: &'static str) -> Self {
        Self::Apply(function, vec![self.clone()])
    }

    /// An operator or a function of two arguments.
    pub fn with(&self, operator: &'static str, other: impl Into<Self>) -> Self {
        Self::Apply(operator, vec![self.clone(), other.into()])
    }

    pub fn choose(&self, if_true: impl Into<Self>, if_false: impl Into<Self>) -> Self {
        Self::Apply("if", vec![self.clone(), if_true.into(), if_false.into()])
    }

    /// The smaller of the two, or NaN if either is. Java's own `min` and that of C++ each drop a different NaN.
    pub fn min(&self, other: impl Into<Self>) -> Self {
        self.extreme(">", &other.into())
    }

    /// The larger of the two, or NaN if either is.
    pub fn max(&self, other: impl Into<Self>) -> Self {
        self.extreme("<", &other.into())
    }

    fn extreme(&self, loses: &'static str, other: &Self) -> Self {
        match (self, other) {
            (Self::Number(Number(bound)), _) | (_, Self::Number(Number(bound))) if bound.is_nan() => f64::NAN.into(),
            (x, bound @ Self::Number(_)) | (bound @ Self::Number(_), x) => x.with(loses, bound).choose(bound, x),
            _ => self.with(loses, other).choose(other, other.call("isNan").choose(other, self)),
        }
    }

    /// The same function with sums, products and choices of plain numbers worked out, and without idle steps.
    pub(super) fn simplified(self) -> Self {
        let Self::Apply(name, parts) = self else { return self };
        let mut parts: Vec<_> = parts.into_iter().map(Self::simplified).collect();
        let number =
            |at: usize| if let Some(Self::Number(Number(number))) = parts.get(at) { Some(*number) } else { None };
        match (name, number(0), number(1)) {
            ("+", Some(a), Some(b)) => (a + b).into(),
            ("-", Some(a), Some(b)) => (a - b).into(),
            ("*", Some(a), Some(b)) => (a * b).into(),
            ("==", Some(a), Some(b)) => f64::from(a == b).into(),
            ("if", Some(condition), _) => parts.swap_remove(if condition == 0.0 { 2 } else { 1 }),
            ("*" | "/", _, Some(1.0)) | ("+" | "-", _, Some(0.0)) => parts.swap_remove(0),
            ("*", Some(1.0), _) | ("+", Some(0.0), _) => parts.swap_remove(1),
            _ => Self::Apply(name, parts),
        }
    }

    /// The same function with no factor or dividend of 0. Vespa simplifies those to 0, even where the answer is NaN.
    pub(super) fn without_zero_factors(self) -> Self {
        let Self::Apply(name, parts) = self else { return self };
        let parts: Vec<_> = parts.into_iter().map(Self::without_zero_factors).collect();
        let is_zero = |part: &Self| matches!(part, Self::Number(Number(number)) if *number == 0.0);
        match (name, &parts[..]) {
            ("*", [zero, x] | [x, zero]) if is_zero(zero) => x.call("fabs").with("<=", f64::MAX).choose(0.0, f64::NAN),
            ("/", [zero, x]) if is_zero(zero) => x.call("fabs").with(">", 0.0).choose(0.0, f64::NAN),
            _ => Self::Apply(name, parts),
        }
    }

    /// A copy in which `replace` has had its say on each cell and index.
    pub fn substitute(&self, replace: &dyn Fn(&Self) -> Self) -> Self {
        let all = |parts: &[Self]| parts.iter().map(|part| part.substitute(replace)).collect();
        match self {
            Self::Number(_) => self.clone(),
            Self::Cell(_) | Self::Index(_) => replace(self),
            Self::Peek(operand, indices) => Self::Peek(*operand, all(indices)),
            Self::Apply(name, arguments) => Self::Apply(name, all(arguments)),
        }
    }

    /// Whether it reads no operand.
    pub fn is_plain(&self) -> bool {
        match self {
            Self::Number(_) | Self::Index(_) => true,
            Self::Cell(_) | Self::Peek(..) => false,
            Self::Apply(_, parts) => parts.iter().all(Self::is_plain),
        }
    }

    /// How often the cell of `operand` is read.
    pub fn uses(&self, operand: usize) -> usize {
        match self {
            Self::Number(_) | Self::Index(_) => 0,
            Self::Cell(own) => usize::from(*own == operand),
            Self::Peek(_, parts) | Self::Apply(_, parts) => parts.iter().map(|part| part.uses(operand)).sum(),
        }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $symbol:literal),*) => {$(
        impl<T: Into<Formula>> $trait<T> for Formula {
            type Output = Formula;

            fn $method(self, other: T) -> Formula {
                Formula::Apply($symbol, vec![self, other.into()])
            }
        }

        impl<T: Into<Formula>> $trait<T> for &Formula {
            type Output = Formula;

            fn $method(self, other: T) -> Formula {
                self.with($symbol, other)
            }
        }
    )*};
}

operators!(Add add "+", Sub sub "-", Mul mul "*", Div div "/", Rem rem "%");
