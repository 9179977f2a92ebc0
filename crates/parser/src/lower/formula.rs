//! Long formulas, written with operators. A failure is kept until the end, so a formula needs no `?`.

use std::cell::RefCell;

use itertools::Itertools;
use tfport_ir::op::{Binary, Reduce, Unary};
use tfport_ir::{Builder, Diagnostic, LoopTypes, Op, Result, Value};
use tfport_tensor::DType;

use super::Outputs;

/// Adds what `build` makes of `operands`.
pub(super) fn formula<const N: usize, const M: usize>(
    builder: &mut Builder,
    operands: [Value; N],
    build: impl for<'a> FnOnce([Term<'a>; N]) -> [Term<'a>; M],
) -> Result<[Value; M]> {
    let host = RefCell::new((builder, None));
    let results = build(operands.map(|value| Term { host: &host, value })).map(|term| term.value);
    host.into_inner().1.map_or(Ok(results), Err)
}

/// A [`formula`] that gives all of a node's outputs.
pub(super) fn outputs<const N: usize, const M: usize>(
    builder: &mut Builder,
    operands: [Value; N],
    build: impl for<'a> FnOnce([Term<'a>; N]) -> [Term<'a>; M],
) -> Result<Outputs> {
    formula(builder, operands, build).map(Into::into)
}

trait Host {
    /// Calls `build`, unless something has failed.
    fn attempt(&self, build: &mut dyn FnMut(&mut Builder) -> Result<()>);
    /// Closes a body that a failure left open.
    fn unwind(&self, depth: usize);
}

impl Host for RefCell<(&mut Builder, Option<Diagnostic>)> {
    fn attempt(&self, build: &mut dyn FnMut(&mut Builder) -> Result<()>) {
        let (builder, failure) = &mut *self.borrow_mut();
        if failure.is_none() {
            *failure = build(builder).err();
        }
    }

    fn unwind(&self, depth: usize) {
        let builder = &mut self.borrow_mut().0;
        while builder.depth() > depth {
            builder.close(&[]);
        }
    }
}

/// A value in a formula. After a failure it stands for nothing, and questions about it get dummy answers.
#[derive(Clone, Copy)]
pub(super) struct Term<'a> {
    host: &'a dyn Host,
    value: Value,
}

/// A second operand, which takes the type of the first.
pub(super) trait Operand<'a>: Copy {
    fn like(self, first: Term<'a>) -> Term<'a>;
}

impl<'a> Operand<'a> for Term<'a> {
    fn like(self, first: Self) -> Self {
        self.cast(first.dtype())
    }
}

macro_rules! numbers {
    ($($ty:ty),*) => {$(
        impl<'a> Operand<'a> for $ty {
            fn like(self, first: Term<'a>) -> Term<'a> {
                first.map(|b, first| b.scalar_like(first, self as f64))
            }
        }
    )*};
}

numbers!(i32, usize, f32, f64);

macro_rules! operators {
    ($($operator:ident $method:ident $member:ident,)*) => {$(
        impl<'a, O: Operand<'a>> std::ops::$operator<O> for Term<'a> {
            type Output = Self;

            fn $method(self, other: O) -> Self {
                self.pair(other, |b, x, y| b.binary(Binary::$member, x, y))
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem FloorMod, BitAnd bitand And, BitOr bitor Or,);

impl std::ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(Unary::Neg)
    }
}

impl std::ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.apply(Unary::Not)
    }
}

fn values(terms: &[Term<'_>]) -> Vec<Value> {
    terms.iter().map(|term| term.value).collect()
}

/// The way to the builder.
impl<'a> Term<'a> {
    fn ask<T>(self, question: impl FnOnce(&mut Builder, Value) -> Result<T>) -> Option<T> {
        let (mut question, mut answer) = (Some(question), None);
        self.host.attempt(&mut |builder| {
            answer = question.take().map(|question| question(builder, self.value)).transpose()?;
            Ok(())
        });
        answer
    }

    pub fn map(self, build: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Self {
        self.term(self.ask(build).unwrap_or(self.value))
    }

    /// Another value, as a term of the same formula.
    pub fn term(self, value: Value) -> Self {
        Self { value, ..self }
    }

    fn pair(self, other: impl Operand<'a>, build: fn(&mut Builder, Value, Value) -> Result<Value>) -> Self {
        let other = other.like(self);
        self.map(|b, x| build(b, x, other.value))
    }

    /// A primitive whose first operand this is.
    pub fn op(self, op: Op, rest: &[Self]) -> Self {
        let [result] = self.op_many(op, rest);
        result
    }

    pub fn op_many<const N: usize>(self, op: Op, rest: &[Self]) -> [Self; N] {
        let results = self.ask(|b, x| b.emit_many(op, &[&[x], &values(rest)[..]].concat()));
        std::array::from_fn(|port| results.as_ref().map_or(self, |results| self.term(results[port])))
    }

    pub fn dtype(self) -> DType {
        self.ask(|b, x| Ok(b.dtype(x))).unwrap_or(DType::F32)
    }

    pub fn rank(self) -> usize {
        self.ask(|b, x| b.rank(x)).unwrap_or(0)
    }

    pub fn is_finite_constant(self) -> bool {
        self.ask(|b, x| Ok(b.is_finite_constant(x))).unwrap_or(false)
    }

    /// Fails the run unless every element is true, or the import if that is already known.
    pub fn require(self, message: &str) {
        self.ask(|b, x| match b.ints(x) {
            Some(known) if known.contains(&0) => Err(Diagnostic::new(message)),
            _ => b.assert(x, message),
        });
    }

    /// Applies `step` this many times. It gets the number of the turn too.
    pub fn times<const N: usize>(self, initial: [Self; N], step: impl Fn(Self, [Self; N]) -> [Self; N]) -> [Self; N] {
        let all = values(&[&[self.int(0)], &initial[..]].concat());
        let Some((mut types, depth)) = self.ask(|b, _| Ok((LoopTypes::new(b, &all), b.depth()))) else {
            return initial;
        };
        let body_of = |types: &LoopTypes, build: &dyn Fn(Self, [Self; N]) -> Vec<Self>| {
            let inputs = self.ask(|b, _| b.open(&types.types()))?;
            let results = build(self.term(inputs[0]), std::array::from_fn(|index| self.term(inputs[index + 1])));
            self.ask(|b, _| Ok(b.close(&values(&results))))
        };
        let mut attempt = || loop {
            let body = body_of(&types, &|turn, carried| [&[turn + 1], &step(turn, carried)[..]].concat())?;
            if !self.ask(|_, _| types.widen(&body))? {
                let condition = body_of(&types, &|turn, _| vec![turn.less(self)])?;
                return self.ask(|b, _| b.while_of(&all, &types, condition, body));
            }
        };
        let results = attempt();
        self.host.unwind(depth);
        results.map_or(initial, |results| std::array::from_fn(|index| self.term(results[index + 1])))
    }
}

/// Arithmetic.
impl<'a> Term<'a> {
    /// A scalar of this term's type.
    pub fn number(self, number: impl Operand<'a>) -> Self {
        number.like(self)
    }

    /// A scalar zero, `false` or empty string of this term's type.
    pub fn zero(self) -> Self {
        self.map(|b, x| b.zero(b.dtype(x)))
    }

    pub fn int(self, value: i64) -> Self {
        self.map(|b, _| Ok(b.int(value)))
    }

    pub fn ints(self, values: &[i64]) -> Self {
        self.map(|b, _| Ok(b.int_vector(values)))
    }

    pub fn apply(self, unary: Unary) -> Self {
        self.map(|b, x| b.unary(unary, x))
    }

    pub fn cast(self, dtype: DType) -> Self {
        self.map(|b, x| b.cast(x, dtype))
    }

    /// 16-bit floats as float32, in which TensorFlow computes most things on them.
    pub fn widened(self) -> Self {
        if matches!(self.dtype(), DType::F16 | DType::BF16) { self.cast(DType::F32) } else { self }
    }

    pub fn min(self, other: impl Operand<'a>) -> Self {
        self.pair(other, Builder::min)
    }

    pub fn max(self, other: impl Operand<'a>) -> Self {
        self.pair(other, Builder::max)
    }

    pub fn div_no_nan(self, other: Self) -> Self {
        self.pair(other, Builder::div_no_nan)
    }

    pub fn equals(self, other: impl Operand<'a>) -> Self {
        self.pair(other, Builder::equal)
    }

    pub fn less(self, other: impl Operand<'a>) -> Self {
        self.pair(other, Builder::less)
    }

    pub fn greater(self, other: impl Operand<'a>) -> Self {
        other.like(self).less(self)
    }

    /// This term, but `other` where `condition` holds.
    pub fn unless(self, condition: Self, other: impl Operand<'a>) -> Self {
        condition.op(Op::Select, &[other.like(self), self])
    }

    pub fn reduce(self, reduce: Reduce, axes: &[usize], keep_dims: bool) -> Self {
        self.map(|b, x| b.reduce(reduce, x, axes, keep_dims))
    }

    /// The product of a vector.
    pub fn product(self) -> Self {
        self.reduce(Reduce::Prod, &[0], false)
    }

    pub fn matmul(self, other: Self) -> Self {
        self.pair(other, Builder::matmul)
    }

    pub fn arg_max(self, axis: usize) -> Self {
        self.op(Op::ArgReduce { largest: true, axis }, &[])
    }
}

/// Layout.
impl Term<'_> {
    pub fn with_rank(self, rank: usize) -> Self {
        self.map(|b, x| b.with_rank(x, rank))
    }

    pub fn shape(self) -> Self {
        self.map(Builder::shape)
    }

    pub fn size(self, axis: usize) -> Self {
        self.shape().at(axis)
    }

    pub fn sizes<const N: usize>(self) -> [Self; N] {
        std::array::from_fn(|axis| self.size(axis))
    }

    pub fn at(self, index: usize) -> Self {
        self.pick(0, index)
    }

    /// One position on an axis, which is dropped.
    pub fn pick(self, axis: usize, index: usize) -> Self {
        self.gather(self.int(index as i64), axis)
    }

    pub fn gather(self, indices: Self, axis: usize) -> Self {
        self.op(Op::Gather { axis, batch_dims: 0 }, &[indices])
    }

    /// A gather in which the axes before `axis` are batch axes.
    pub fn gather_each(self, indices: Self, axis: usize) -> Self {
        self.op(Op::Gather { axis, batch_dims: axis }, &[indices])
    }

    /// To integer scalars and vectors, end to end.
    pub fn reshape(self, parts: &[Self]) -> Self {
        self.map(|b, x| b.reshape_from(x, &values(parts)))
    }

    pub fn broadcast(self, parts: &[Self]) -> Self {
        self.map(|b, x| b.shape_from(&values(parts)).and_then(|shape| b.broadcast(x, shape)))
    }

    pub fn flatten(self) -> Self {
        self.map(Builder::flatten)
    }

    pub fn unsqueeze(self, axis: usize) -> Self {
        self.op(Op::Unsqueeze(axis), &[])
    }

    /// With `count` new last axes of size 1.
    pub fn trailing(self, count: usize) -> Self {
        (0..count).fold(self, |x, _| x.unsqueeze(x.rank()))
    }

    pub fn transpose(self, permutation: impl IntoIterator<Item = usize>) -> Self {
        self.op(Op::Transpose(permutation.into_iter().collect()), &[])
    }

    pub fn move_axis(self, from: usize, to: usize) -> Self {
        self.map(|b, x| b.move_axis(x, from, to))
    }

    pub fn concat(self, rest: &[Self], axis: usize) -> Self {
        self.op(Op::Concat(axis), rest)
    }

    pub fn stack(self, rest: &[Self], axis: usize) -> Self {
        self.unsqueeze(axis).concat(&rest.iter().map(|part| part.unsqueeze(axis)).collect_vec(), axis)
    }

    pub fn slice(self, axis: usize, start: Self, end: Self) -> Self {
        self.map(|b, x| b.slice(x, axis, start.value, end.value))
    }

    /// `x[start:end]` on the first axis; `i64::MAX` is an open end.
    pub fn part(self, start: i64, end: i64) -> Self {
        self.slice(0, self.int(start), self.int(end))
    }

    /// Pads one axis.
    pub fn pad(self, axis: usize, before: Self, after: Self, filler: Self) -> Self {
        let none = |axes: usize| self.ints(&vec![0; 2 * axes]);
        let amounts = values(&[none(axis), before, after, none(self.rank().saturating_sub(axis + 1))]);
        let amounts = self.map(|b, _| b.shape_from(&amounts).and_then(|amounts| b.reshape_to(amounts, &[-1, 2])));
        self.op(Op::Pad, &[amounts, filler])
    }

    /// Cuts one axis to `size`, or pads it with zeros.
    pub fn resized(self, axis: usize, size: Self) -> Self {
        self.pad(axis, self.int(0), (size.cast(DType::I64) - self.size(axis)).max(0), self.zero()).slice(
            axis,
            self.int(0),
            size,
        )
    }

    /// `0..self`, in int64.
    pub fn iota(self) -> Self {
        self.map(Builder::iota)
    }
}
