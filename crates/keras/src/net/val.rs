//! A tensor of the graph, and the ops that layers are commonly written in.

use std::ops::{Add, Div, Mul, Neg, Sub};

use tfport_ir::{Diagnostic, Result};
use tfport_tensor::DType;

use super::{Net, Node, Shape, Slot};

#[derive(Clone, Copy)]
pub struct Val<'a> {
    pub net: &'a Net,
    pub(super) slot: usize,
}

/// A tensor, or a number that takes the type of the tensor beside it.
pub trait Operand<'a> {
    fn beside(self, other: Val<'a>) -> Val<'a>;
}

impl<'a> Operand<'a> for Val<'a> {
    fn beside(self, _: Val<'a>) -> Val<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Val<'a>) -> Val<'a> {
        other.number(self)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:literal;)*) => {$(
        impl<'a, T: Operand<'a>> $name<T> for Val<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.with($op, other)
            }
        }
    )*};
}

operators! {
    Add add "AddV2";
    Sub sub "Sub";
    Mul mul "Mul";
    Div div "RealDiv";
}

impl Neg for Val<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.op("Neg")
    }
}

/// What is known of it.
impl Val<'_> {
    pub(super) fn read<T>(self, read: impl FnOnce(&Slot) -> T) -> T {
        read(&self.net.0.borrow().slots[self.slot])
    }

    pub fn name(self) -> String {
        self.read(|slot| slot.name.clone())
    }

    pub fn dtype(self) -> DType {
        self.read(|slot| slot.typed.dtype)
    }

    pub fn shape(self) -> Shape {
        self.read(|slot| slot.typed.shape.clone())
    }

    pub fn rank(self) -> i64 {
        self.read(|slot| slot.typed.shape.len() as i64)
    }

    /// An axis that may count from the end, counted from the start.
    pub fn axis(self, axis: i64) -> Result<i64> {
        let rank = self.rank();
        let outside = || Diagnostic::new(format_args!("a tensor of rank {rank} has no axis {axis}"));
        (-rank..rank).contains(&axis).then(|| axis.rem_euclid(rank)).ok_or_else(outside)
    }

    pub fn axes(self, axes: &[i64]) -> Result<Vec<i64>> {
        axes.iter().map(|&axis| self.axis(axis)).collect()
    }

    pub fn size(self, axis: i64) -> Option<i64> {
        self.shape()[self.axis(axis).ok()? as usize]
    }

    pub fn known_size(self, axis: i64) -> Result<i64> {
        self.size(self.axis(axis)?).ok_or_else(|| crate::unsupported(format_args!("an open size on axis {axis}")))
    }

    pub fn mask(self) -> Option<Self> {
        self.read(|slot| slot.mask).map(|slot| Self { slot, ..self })
    }

    /// Changes the mask for every layer that reads this tensor from now on.
    pub fn masked_by(self, mask: Option<Self>) -> Self {
        self.net.0.borrow_mut().slots[self.slot].mask = mask.map(|mask| mask.slot);
        self
    }
}

/// What is computed from it.
impl<'a> Val<'a> {
    pub fn node(self, op: &str) -> Node<'a> {
        self.net.node(op, &[self])
    }

    pub fn op(self, op: &str) -> Self {
        self.node(op).one()
    }

    pub fn with(self, op: &str, other: impl Operand<'a>) -> Self {
        self.net.node(op, &[self, other.beside(self)]).one()
    }

    /// A scalar of the same type.
    pub fn number(self, number: f64) -> Self {
        self.net.number(self.dtype(), number)
    }

    pub fn cast(self, dtype: DType) -> Self {
        if dtype == self.dtype() { self } else { self.node("Cast").attr("DstT", dtype).one() }
    }

    /// As it is, if it holds floats.
    pub fn floating(self) -> Self {
        if self.dtype().is_float() { self } else { self.cast(DType::F32) }
    }

    /// As it is, if it holds int32 or int64.
    pub fn indices(self) -> Self {
        if self.dtype() == DType::I64 { self } else { self.cast(DType::I32) }
    }

    /// `yes` where this is true, and `no` elsewhere.
    pub fn choose(self, yes: Self, no: impl Operand<'a>) -> Self {
        self.net.node("SelectV2", &[self, yes, no.beside(yes)]).one()
    }

    pub fn clip(self, low: impl Operand<'a>, high: impl Operand<'a>) -> Self {
        self.with("Minimum", high).with("Maximum", low)
    }

    /// The same values, in a run that fails unless every element of `holds` is true.
    pub fn provided(self, holds: Self, message: &str) -> Self {
        let operands =
            [holds.reduce("All", &Vec::from_iter(0..holds.rank()), false), self.net.text(message.as_bytes())];
        let check = self.net.node("Assert", &operands).attr("T", vec![DType::String]).effect();
        let mut node = self.node("Identity");
        node.def.input.push(check);
        node.one()
    }

    /// The size of an axis, as an int32 scalar.
    pub fn dim(self, axis: i64) -> Self {
        self.size(axis).map_or_else(|| self.op("Shape").at(0, axis), |size| self.net.int(size))
    }

    pub fn dims(self) -> Vec<Self> {
        (0..self.rank()).map(|axis| self.dim(axis)).collect()
    }

    pub fn reshape(self, sizes: &[i64]) -> Self {
        self.with("Reshape", self.net.ints(sizes))
    }

    pub fn reshape_to(self, dims: &[Self]) -> Self {
        self.with("Reshape", self.net.stack(dims, 0))
    }

    pub fn expand(self, axis: i64) -> Self {
        self.with("ExpandDims", self.net.int(axis))
    }

    /// Adds axes at `axis` until there are `rank`.
    pub fn expand_to(self, rank: i64, axis: i64) -> Self {
        (self.rank()..rank).fold(self, |expanded, _| expanded.expand(axis))
    }

    pub fn squeeze(self, axis: i64) -> Self {
        self.node("Squeeze").attr("squeeze_dims", vec![axis]).one()
    }

    pub fn transpose(self, order: &[i64]) -> Self {
        self.with("Transpose", self.net.ints(order))
    }

    pub fn move_axis(self, from: i64, to: i64) -> Self {
        match (self.axis(from), self.axis(to)) {
            (Ok(from), Ok(to)) if from == to => self,
            (Ok(from), Ok(to)) => {
                let mut order: Vec<_> = (0..self.rank()).filter(|&axis| axis != from).collect();
                order.insert(to as usize, from);
                self.transpose(&order)
            }
            (Err(problem), _) | (_, Err(problem)) => self.net.fail(problem),
        }
    }

    pub fn reverse(self, axes: &[i64]) -> Self {
        self.with("ReverseV2", self.net.ints(axes))
    }

    pub fn reduce(self, op: &str, axes: &[i64], keeps_axes: bool) -> Self {
        self.net.node(op, &[self, self.net.ints(axes)]).attr("keep_dims", keeps_axes).one()
    }

    fn strided(self, axis: i64, start: i64, end: Option<i64>, drops_axis: bool) -> Self {
        let Some(axis) = self.axis(axis).ok().filter(|&axis| axis < 31) else {
            return self.net.fail(Diagnostic::new(format_args!("a tensor has no axis {axis} to slice")));
        };
        let on_axis = |others: i64, own: i64| self.net.ints(&[vec![others; axis as usize], vec![own]].concat());
        let earlier = (1 << axis) - 1;
        let operands = [self, on_axis(0, start), on_axis(0, end.unwrap_or(0)), on_axis(1, 1)];
        let node = self.net.node("StridedSlice", &operands).attr("begin_mask", earlier);
        let node = node.attr("end_mask", earlier | i64::from(end.is_none()) << axis);
        node.attr("shrink_axis_mask", i64::from(drops_axis) << axis).one()
    }

    /// As Python's `start:end` on one axis.
    pub fn slice(self, axis: i64, start: i64, end: Option<i64>) -> Self {
        self.strided(axis, start, end, false)
    }

    /// As Python's `index` on one axis.
    pub fn at(self, axis: i64, index: i64) -> Self {
        self.strided(axis, index, Some(index.saturating_add(1)), true)
    }

    /// Equal parts of the last axis.
    pub fn split<const N: usize>(self) -> [Self; N] {
        self.net.node("Split", &[self.net.int(self.rank() - 1), self]).attr("num_split", N as i64).first()
    }

    pub fn gather(self, indices: Self, axis: i64) -> Self {
        self.net.node("GatherV2", &[self, indices, self.net.int(axis)]).one()
    }

    /// As NumPy's `take`, where a negative index counts from the end.
    pub fn take(self, indices: Self, axis: i64) -> Self {
        let wrapped = indices + self.dim(axis).cast(indices.dtype());
        self.gather(indices.with("Less", 0.0).choose(wrapped, indices), axis)
    }

    /// Each slice along `axis`, `times` in a row.
    pub fn repeat_each(self, axis: i64, times: i64) -> Result<Self> {
        let axis = self.axis(axis)?;
        let multiples: Vec<_> = (0..=self.rank()).map(|other| if other == axis + 1 { times } else { 1 }).collect();
        let mut dims = self.dims();
        dims[axis as usize] = dims[axis as usize] * self.net.int(times);
        Ok(self.expand(axis + 1).with("Tile", self.net.ints(&multiples)).reshape_to(&dims))
    }

    pub fn one_hot(self, depth: i64, dtype: DType, axis: i64) -> Self {
        let net = self.net;
        let operands = [self.indices(), net.int(depth), net.number(dtype, 1.0), net.number(dtype, 0.0)];
        net.node("OneHot", &operands).attr("axis", axis).one()
    }

    pub fn matmul(self, other: Self) -> Self {
        self.with(if self.rank() == 2 && other.rank() == 2 { "MatMul" } else { "BatchMatMulV2" }, other)
    }

    /// `Softmax` or `LogSoftmax` along any axis.
    pub fn along(self, op: &str, axis: i64) -> Self {
        self.move_axis(axis, -1).op(op).move_axis(-1, axis)
    }

    pub fn log_sum_exp(self, axes: &[i64], keeps_axes: bool) -> Self {
        let peak = self.reduce("Max", axes, true);
        let peak = peak.op("IsFinite").choose(peak, 0.0);
        let sum = (self - peak).op("Exp").reduce("Sum", axes, keeps_axes).op("Log");
        sum + if keeps_axes { peak } else { peak.reduce("Sum", axes, false) }
    }

    pub fn variance(self, axes: &[i64], keeps_axes: bool) -> Self {
        self.with("SquaredDifference", self.reduce("Mean", axes, true)).reduce("Mean", axes, keeps_axes)
    }

    /// Scaled to length 1, where the squared length counts as at least `floor`.
    pub fn unit_length(self, axes: &[i64], floor: f64) -> Self {
        self * self.op("Square").reduce("Sum", axes, true).with("Maximum", floor).op("Rsqrt")
    }
}
