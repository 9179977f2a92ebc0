//! Ranking expressions as they are written.

use std::fmt;

use itertools::Itertools;
use tfport_ordered_type::{CellType, OrderedType};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Expr {
    Number(f64),
    /// A function, a constant, a feature, or a lambda's argument.
    Name(String),
    /// An operator, a scalar function, or `if`.
    Apply(&'static str, Vec<Expr>),
    /// `map` of one tensor or `join` of two, by a body whose arguments are [`ARGUMENTS`].
    Cellwise(Vec<Expr>, Box<Expr>),
    Reduce(Box<Expr>, &'static str, Vec<String>),
    Rename(Box<Expr>, Vec<(String, String)>),
    Concat(Box<[Expr; 2]>, String),
    /// The first tensor's cells, and the second's where it has none.
    Merge(Box<[Expr; 2]>),
    CellCast(Box<Expr>, CellType),
    CellOrder(Box<Expr>),
    Slice(Box<Expr>, Vec<(String, Expr)>),
    Lambda(OrderedType, Box<Expr>),
}

pub(crate) const ARGUMENTS: [&str; 2] = ["a", "b"];

pub(crate) fn is_operator(name: &str) -> bool {
    !name.starts_with(char::is_alphabetic)
}

/// An operand of an operator. Java and C++ disagree on precedence, so every operation is in parentheses.
struct Enclosed<'a>(&'a Expr);

impl fmt::Display for Enclosed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Expr::Apply(name, _) if is_operator(name) => write!(f, "({})", self.0),
            Expr::Number(number) if number.is_sign_negative() => write!(f, "({})", self.0),
            other => other.fmt(f),
        }
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // Vespa reprints `1/0` and `1e999` as a name that is no number.
            Self::Number(number) if number.is_nan() => f.write_str("sqrt(-1)"),
            Self::Number(f64::INFINITY) => f.write_str("exp(1000)"),
            Self::Number(f64::NEG_INFINITY) => f.write_str("log(0)"),
            Self::Number(number) if number.fract() == 0.0 && number.abs() < 1e9 => write!(f, "{number}"),
            Self::Number(number) => write!(f, "{number:?}"),
            Self::Name(name) => f.write_str(name),
            Self::Apply("()", parts) => write!(f, "({})", parts[0]),
            Self::Apply("!", parts) => write!(f, "!({})", parts[0]),
            Self::Apply("in", parts) => write!(f, "{} in [{}]", parts[0], parts[1..].iter().format(", ")),
            Self::Apply(name, parts) if is_operator(name) => {
                parts.iter().map(Enclosed).format(&format!(" {name} ")).fmt(f)
            }
            Self::Apply(name, parts) => write!(f, "{name}({})", parts.iter().format(", ")),
            Self::Cellwise(tensors, body) => {
                let (name, arguments) = if tensors.len() == 1 { ("map", "a") } else { ("join", "a,b") };
                write!(f, "{name}({}, f({arguments})({body}))", tensors.iter().format(", "))
            }
            Self::Reduce(x, "sum", dimensions) if dimensions.len() <= 1 => {
                write!(f, "sum({x}{})", dimensions.iter().map(|name| format!(", {name}")).join(""))
            }
            Self::Reduce(x, aggregator, dimensions) => {
                write!(f, "reduce({x}, {aggregator}, {})", dimensions.join(", "))
            }
            Self::Rename(x, pairs) => match &pairs[..] {
                [(old, new)] => write!(f, "rename({x}, {old}, {new})"),
                _ => {
                    let (old, new): (Vec<_>, Vec<_>) = pairs.iter().cloned().unzip();
                    write!(f, "rename({x}, ({}), ({}))", old.join(", "), new.join(", "))
                }
            },
            Self::Concat(parts, dimension) => write!(f, "concat({}, {}, {dimension})", parts[0], parts[1]),
            Self::Merge(parts) => write!(f, "merge({}, {}, f(a,b)(a))", parts[0], parts[1]),
            Self::CellCast(x, cell) => write!(f, "cell_cast({x}, {cell})"),
            Self::CellOrder(x) => write!(f, "cell_order({x}, max)"),
            Self::Slice(x, address) => {
                // Without parentheses, a name in an address is a label.
                let address = address.iter().map(|(dimension, index)| match index {
                    Self::Number(number) if *number >= 0.0 => format!("{dimension}:{index}"),
                    _ => format!("{dimension}:({index})"),
                });
                if matches!(**x, Self::Name(_)) { write!(f, "{x}") } else { write!(f, "({x})") }?;
                write!(f, "{{{}}}", address.format(","))
            }
            Self::Lambda(ty, body) => write!(f, "{}({body})", ty.sorted()),
        }
    }
}
