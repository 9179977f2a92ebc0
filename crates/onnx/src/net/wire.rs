//! A tensor of the net, and arithmetic on it. A second operand takes the type of the first.

use tfport_tensor::DType::{self, Bool, I64};
use tfport_tensor::{Constant, Tensor};

use super::{Call, Net, Source, TensorId, Weight};

#[derive(Clone, Copy)]
pub struct Wire<'n> {
    pub net: &'n Net,
    pub(super) id: TensorId,
    pub dtype: DType,
}

/// A tensor, or a number that becomes a scalar.
pub trait Operand<'n>: Copy {
    fn wire(self, net: &'n Net, dtype: DType) -> Wire<'n>;
}

impl<'n> Operand<'n> for Wire<'n> {
    fn wire(self, _: &'n Net, dtype: DType) -> Self {
        self.cast(dtype)
    }
}

impl<'n> Operand<'n> for i64 {
    fn wire(self, net: &'n Net, dtype: DType) -> Wire<'n> {
        net.constant(Tensor::from_i64s(dtype, &[], &[self]).expect("the type is no string"))
    }
}

impl<'n> Operand<'n> for f64 {
    fn wire(self, net: &'n Net, dtype: DType) -> Wire<'n> {
        net.number(dtype, self)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $op:literal,)*) => {$(
        impl<'n, O: Operand<'n>> std::ops::$operator<O> for Wire<'n> {
            type Output = Self;

            fn $method(self, other: O) -> Self {
                self.call($op).data(other).done()
            }
        }
    )*};
}

// `%` is for integers, and has the divisor's sign. `&` and `|` are for booleans.
operators!(Add add "Add", Sub sub "Sub", Mul mul "Mul", Div div "Div", Rem rem "Mod", BitAnd bitand "And", BitOr bitor "Or",);

impl std::ops::Neg for Wire<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply("Neg")
    }
}

impl std::ops::Not for Wire<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.apply("Not")
    }
}

impl<'n> Wire<'n> {
    /// A node whose first data operand this is.
    pub fn call(self, op: &'static str) -> Call<'n> {
        self.net.call(op, self.dtype).data(self)
    }

    pub fn apply(self, op: &'static str) -> Self {
        self.call(op).done()
    }

    /// A scalar of this tensor's type.
    pub fn like(self, value: impl Operand<'n>) -> Self {
        value.wire(self.net, self.dtype)
    }

    pub fn cast(self, dtype: DType) -> Self {
        if dtype == self.dtype { self } else { self.call("Cast").set("to", dtype).gives(dtype) }
    }

    /// Computes a formula on 16-bit floats in float32, so that it rounds only once.
    pub fn widened(self, formula: impl FnOnce(Self) -> Self) -> Self {
        let is_half = matches!(self.dtype, DType::F16 | DType::BF16);
        if is_half { formula(self.cast(DType::F32)).cast(self.dtype) } else { formula(self) }
    }

    /// Names the tensor after one of the user's, unless it has such a name already.
    pub fn label(self, label: impl FnOnce() -> String) {
        self.net.state.borrow_mut().parts.tensors[self.id].label.get_or_insert_with(label);
    }

    pub(super) fn as_weight(self) -> Option<Weight> {
        match &self.net.state.borrow().parts.tensors[self.id].source {
            Source::Weight(weight) => Some(weight.clone()),
            Source::Input | Source::Step(_) => None,
        }
    }

    pub fn as_constant(self) -> Option<Constant> {
        self.as_weight().filter(|weight| weight.permutation.is_none()).map(|weight| weight.constant)
    }

    pub fn equals(self, other: impl Operand<'n>) -> Self {
        self.call("Equal").data(other).gives(Bool)
    }

    pub fn less(self, other: impl Operand<'n>) -> Self {
        self.call("Less").data(other).gives(Bool)
    }

    pub fn less_equal(self, other: impl Operand<'n>) -> Self {
        self.call("LessOrEqual").data(other).gives(Bool)
    }

    pub fn greater(self, other: impl Operand<'n>) -> Self {
        self.like(other).less(self)
    }

    pub fn is_nan(self) -> Self {
        self.call("IsNaN").gives(Bool)
    }

    pub fn is_inf(self) -> Self {
        self.call("IsInf").gives(Bool)
    }

    pub fn min(self, other: impl Operand<'n>) -> Self {
        self.call("Min").data(other).done()
    }

    pub fn max(self, other: impl Operand<'n>) -> Self {
        self.call("Max").data(other).done()
    }

    /// This tensor, but `other` where `condition` holds.
    pub fn unless(self, condition: Self, other: impl Operand<'n>) -> Self {
        self.net.call("Where", self.dtype).with(condition).data(other).data(self).done()
    }

    /// Whether any element is true, as a scalar.
    pub fn any(self) -> Self {
        self.cast(DType::I32).flatten().reduce("ReduceMax", &[0], false).greater(0)
    }

    pub fn reduce(self, op: &'static str, axes: &[usize], keep_dims: bool) -> Self {
        let call = self.call(op).set("keepdims", keep_dims);
        let as_operand = op == "ReduceSum" || self.net.opset >= 18;
        if as_operand { call.with(self.net.sizes(axes)) } else { call.set("axes", axes) }.done()
    }

    pub fn cumsum(self, axis: usize) -> Self {
        self.call("CumSum").with(self.net.int(axis as i64)).done()
    }

    pub fn matmul(self, other: Self) -> Self {
        self.call("MatMul").data(other).done()
    }

    /// These indices, but too large for any tensor where `is_bad` says so. Whatever uses them then fails the run.
    pub fn spoilt(self, is_bad: impl FnOnce() -> Self) -> Self {
        if self.net.checked { self.cast(I64).unless(is_bad(), i64::MAX) } else { self }
    }

    /// These indices, made such that a negative one fails where ONNX would count from the end.
    pub fn guarded(self) -> Self {
        self.spoilt(|| self.less(0))
    }

    /// These integers, but the run fails if any element of `is_bad` is true.
    pub fn failing_if(self, is_bad: Self) -> Self {
        if self.net.checked { self + self.net.ints(&[0]).gather(is_bad.any().cast(I64), 0) } else { self }
    }
}
