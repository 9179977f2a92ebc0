//! One ONNX node in the making.

use smallvec::SmallVec;
use tfport_ir::op::Float;
use tfport_tensor::{DType, Tensor};

use super::{Attribute, Body, Net, Operand, Operation, Wire, kernels};

/// Its *data* operands share one type, and are cast to one that onnxruntime has a kernel for.
#[must_use]
pub struct Call<'n> {
    net: &'n Net,
    operation: Operation,
    dtype: DType,
    computed: DType,
}

impl Net {
    /// A node with no operands yet, whose data is of this type.
    pub fn call(&self, op: &'static str, dtype: DType) -> Call<'_> {
        let computed = kernels::computed_as(op, dtype);
        assert!(
            !kernels::rounds(dtype, computed),
            "{op} on {dtype} would be rounded, and must be refused or spelt another way"
        );
        Call {
            net: self,
            operation: Operation { op, inputs: SmallVec::new(), attributes: Vec::new() },
            dtype,
            computed,
        }
    }
}

impl<'n> Call<'n> {
    /// Adds a data operand.
    pub fn data(self, operand: impl Operand<'n>) -> Self {
        let wire = operand.wire(self.net, self.dtype).cast(self.computed);
        self.with(wire)
    }

    pub fn all_data(self, wires: impl IntoIterator<Item = Wire<'n>>) -> Self {
        wires.into_iter().fold(self, Self::data)
    }

    /// Adds an operand as it is, or leaves a gap.
    pub fn with(mut self, wire: impl Into<Option<Wire<'n>>>) -> Self {
        self.operation.inputs.push(wire.into().map(|wire| wire.id));
        self
    }

    pub fn set(mut self, name: &'static str, value: impl Into<Attribute>) -> Self {
        self.operation.attributes.push((name, value.into()));
        self
    }

    /// The only result, which is data.
    pub fn done(self) -> Wire<'n> {
        let (dtype, computed) = (self.dtype, self.computed);
        self.gives(computed).cast(dtype)
    }

    /// The only result, which has this type.
    pub fn gives(self, dtype: DType) -> Wire<'n> {
        self.gives_all(&[dtype])[0]
    }

    /// The first result, which is data, and those after it, which are int64.
    pub fn done_with_indices<const N: usize>(self) -> (Wire<'n>, [Wire<'n>; N]) {
        let (dtype, computed) = (self.dtype, self.computed);
        let all = self.gives_all(&[&[computed], &[DType::I64; N][..]].concat());
        (all[0].cast(dtype), std::array::from_fn(|index| all[index + 1]))
    }

    pub fn gives_all(self, dtypes: &[DType]) -> Vec<Wire<'n>> {
        let merge = !self.operation.op.starts_with("Random");
        let first = self.net.state.borrow_mut().step(self.operation, dtypes.len(), merge);
        (first..).zip(dtypes).map(|(id, &dtype)| Wire { net: self.net, id, dtype }).collect()
    }
}

macro_rules! attributes {
    ($($ty:ty: $value:ident => $attribute:expr,)*) => {$(
        impl From<$ty> for Attribute {
            fn from($value: $ty) -> Self {
                $attribute
            }
        }
    )*};
}

attributes! {
    i64: value => Self::Int(value),
    bool: value => Self::Int(value.into()),
    DType: value => Self::Int(crate::protos::element_type(value).into()),
    f32: value => Self::Float(Float(value)),
    &str: value => Self::Text(value.into()),
    &[usize]: values => Self::Ints(values.iter().map(|&value| value as i64).collect()),
    Tensor: value => Self::Tensor(value.into()),
    Body: value => Self::Body(value.into()),
}
