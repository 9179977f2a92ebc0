//! Reads float arithmetic as sums and products, so that a pattern holds however its operands were ordered or grouped.

use smallvec::SmallVec;
use tfport_ir::matcher::{Match, Matcher};
use tfport_ir::op::{Binary, Unary};
use tfport_ir::{Builder, Op, Value};

/// How many levels of nodes a sum or a product may span, which bounds the work per node.
const DEPTH: usize = 3;

/// Whether a constant of the model stands for `exact`, to float32's precision or the digits that people type.
pub(super) fn is_near(constant: f64, exact: f64) -> bool {
    (constant - exact).abs() <= 1e-6 * exact.abs()
}

/// A constant of one number per position on the last axis of `like`, or one for all, that leaves its shape alone.
pub(super) fn is_per_channel(b: &Builder, constant: Value, like: Value) -> bool {
    let (Some(sizes), Some(dims)) = (b.as_constant(constant).map(|c| c.shape()), &b.ty(like).shape) else {
        return false;
    };
    let fits = |(&last, rest): (&usize, &[usize])| {
        rest.iter().all(|&size| size == 1) && (last == 1 || dims.last().and_then(|dim| dim.size()) == Some(last))
    };
    sizes.len() <= dims.len() && sizes.split_last().is_none_or(fits)
}

/// `coefficient × factors ÷ divisors`
#[derive(Debug, Clone)]
pub(super) struct Product {
    pub coefficient: f64,
    pub factors: SmallVec<[Value; 4]>,
    pub divisors: SmallVec<[Value; 1]>,
}

impl Product {
    /// `atom`, if any, is not looked into.
    pub fn of(b: &Builder, value: Value, atom: Option<Value>) -> Self {
        let mut product = Self { coefficient: 1.0, factors: SmallVec::new(), divisors: SmallVec::new() };
        product.multiply(b, value, atom, DEPTH);
        product
    }

    fn multiply(&mut self, b: &Builder, value: Value, atom: Option<Value>, depth: usize) {
        if let Some(number) = b.scalar_of(value) {
            return self.coefficient *= number;
        }
        let mut descend = |value| self.multiply(b, value, atom, depth - 1);
        if depth == 0 || atom == Some(value) {
            self.factors.push(value);
        } else if let Ok(both) = b.sides_of(value, Binary::Mul) {
            both.into_iter().for_each(descend);
        } else if let Ok([numerator, divisor]) = b.sides_of(value, Binary::Div) {
            descend(numerator);
            match b.scalar_of(divisor) {
                Some(number) => self.coefficient /= number,
                None => self.divisors.push(divisor),
            }
        } else if let Ok(operand) = b.operand_of(value, Unary::Neg) {
            descend(operand);
            self.coefficient = -self.coefficient;
        } else {
            self.factors.push(value);
        }
    }

    /// Removes the first factor that `find` accepts.
    pub fn take<T>(&mut self, mut find: impl FnMut(Value) -> Option<T>) -> Option<T> {
        let (index, found) =
            self.factors.iter().enumerate().find_map(|(index, &factor)| Some((index, find(factor)?)))?;
        self.factors.remove(index);
        Some(found)
    }
}

/// The terms of a sum, each with its sign.
pub(super) fn terms(b: &Builder, value: Value) -> SmallVec<[(f64, Value); 4]> {
    fn add(b: &Builder, value: Value, sign: f64, depth: usize, terms: &mut SmallVec<[(f64, Value); 4]>) {
        match (&b.node(value).op, &b.node(value).inputs[..]) {
            (Op::Binary(binary @ (Binary::Add | Binary::Sub)), &[left, right]) if depth > 1 => {
                add(b, left, sign, depth - 1, terms);
                add(b, right, if *binary == Binary::Sub { -sign } else { sign }, depth - 1, terms);
            }
            _ => terms.push((sign, value)),
        }
    }
    let mut terms = SmallVec::new();
    add(b, value, 1.0, DEPTH, &mut terms);
    terms
}

/// Splits `number + rest`, in either order.
pub(super) fn plus_number(b: &Builder, value: Value) -> Match<(f64, Value)> {
    b.either_way(value, Binary::Add, |number, rest| Ok((b.scalar_of(number).ok_or("no number is added")?, rest)))
}

/// The coefficients of `value` as a polynomial in `x`, from the constant up to the cube.
pub(super) fn cubic(b: &Builder, value: Value, x: Value) -> Option<[f64; 4]> {
    fn times(p: [f64; 4], q: [f64; 4]) -> Option<[f64; 4]> {
        let term = |power: usize| (0..4).filter_map(|i| Some(p[i] * q.get(power.checked_sub(i)?)?)).sum::<f64>();
        (4..7).all(|power| term(power) == 0.0).then(|| std::array::from_fn(term))
    }
    fn read(b: &Builder, value: Value, x: Value, depth: usize) -> Option<[f64; 4]> {
        if value == x {
            return Some([0.0, 1.0, 0.0, 0.0]);
        }
        if let Some(number) = b.scalar_of(value) {
            return Some([number, 0.0, 0.0, 0.0]);
        }
        let node = b.node(value);
        let operand = |index: usize| read(b, node.inputs[index], x, depth.checked_sub(1)?);
        if node.op == Op::Unary(Unary::Neg) {
            return Some(operand(0)?.map(|c| -c));
        }
        let Op::Binary(binary) = node.op else { return None };
        match binary {
            Binary::Add => operand(0).zip(operand(1)).map(|(p, q)| std::array::from_fn(|i| p[i] + q[i])),
            Binary::Mul => times(operand(0)?, operand(1)?),
            Binary::Div => times(operand(0)?, [b.scalar_of(node.inputs[1])?.recip(), 0.0, 0.0, 0.0]),
            Binary::Pow if b.scalar_of(node.inputs[1]) == Some(3.0) => operand(0).and_then(|p| times(times(p, p)?, p)),
            _ => None,
        }
    }
    read(b, value, x, 2 * DEPTH)
}
