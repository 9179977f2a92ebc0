//! Reads float arithmetic as sums and products, so that a pattern holds however its operands were ordered or grouped.

use smallvec::SmallVec;
use tfport_ir::op::{Binary, Unary};
use tfport_ir::{Builder, Op, Value};

use crate::lift::pattern;

/// How many levels of nodes a sum or a product may span, which bounds the work per node.
const DEPTH: usize = 3;

/// The number in a constant scalar. One of higher rank could change a shape by broadcasting.
pub(super) fn scalar(b: &Builder, value: Value) -> Option<f64> {
    b.number(value).filter(|_| b.ty(value).rank() == Some(0))
}

/// Whether a constant of the model stands for `exact`, to float32's precision or the digits that people type.
pub(super) fn is_near(constant: f64, exact: f64) -> bool {
    (constant - exact).abs() <= 1e-6 * exact.abs()
}

pub(super) fn operand_of(b: &Builder, value: Value, unary: Unary) -> Option<Value> {
    (b.node(value).op == Op::Unary(unary)).then(|| b.node(value).inputs[0])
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
        if let Some(number) = scalar(b, value) {
            return self.coefficient *= number;
        }
        let node = b.node(value);
        let mut descend = |value| self.multiply(b, value, atom, depth - 1);
        match (&node.op, &node.inputs[..]) {
            _ if depth == 0 || atom == Some(value) => self.factors.push(value),
            (Op::Binary(Binary::Mul), both) => both.iter().copied().for_each(descend),
            (Op::Binary(Binary::Div), &[numerator, divisor]) => {
                descend(numerator);
                match scalar(b, divisor) {
                    Some(number) => self.coefficient /= number,
                    None => self.divisors.push(divisor),
                }
            }
            (Op::Unary(Unary::Neg), &[operand]) => {
                descend(operand);
                self.coefficient = -self.coefficient;
            }
            _ => self.factors.push(value),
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
pub(super) fn plus_number(b: &Builder, value: Value) -> Option<(f64, Value)> {
    let [left, right] = pattern::binary(b, value, Binary::Add)?;
    scalar(b, left).map(|number| (number, right)).or_else(|| Some((scalar(b, right)?, left)))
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
        if let Some(number) = scalar(b, value) {
            return Some([number, 0.0, 0.0, 0.0]);
        }
        let node = b.node(value);
        let operand = |index: usize| read(b, node.inputs[index], x, depth.checked_sub(1)?);
        match node.op {
            Op::Unary(Unary::Neg) => Some(operand(0)?.map(|c| -c)),
            Op::Binary(Binary::Add) => operand(0).zip(operand(1)).map(|(p, q)| std::array::from_fn(|i| p[i] + q[i])),
            Op::Binary(Binary::Mul) => times(operand(0)?, operand(1)?),
            Op::Binary(Binary::Div) => times(operand(0)?, [scalar(b, node.inputs[1])?.recip(), 0.0, 0.0, 0.0]),
            Op::Binary(Binary::Pow) if scalar(b, node.inputs[1]) == Some(3.0) => {
                operand(0).and_then(|p| times(times(p, p)?, p))
            }
            _ => None,
        }
    }
    read(b, value, x, 2 * DEPTH)
}
