//! A weight or a literal, in the form that a graph holds.

use bytes::Bytes;
use tfport_files::type_number;
use tfport_ir::Result;
use tfport_proto::tensorflow::TensorProto;
use tfport_tensor::{Constant, DType, Tensor};

use super::shape_proto;

/// A clone shares the elements.
#[derive(Clone)]
pub struct Array {
    dtype: DType,
    shape: Vec<usize>,
    numbers: Bytes,
    strings: Vec<Bytes>,
}

impl Array {
    /// Fails unless `numbers` has the length that the shape needs.
    pub fn mapped(dtype: DType, shape: &[usize], numbers: Bytes) -> Result<Self> {
        Constant::mapped(dtype, shape, numbers.clone(), None)?;
        Ok(Self { dtype, shape: shape.to_vec(), numbers, strings: Vec::new() })
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn load(&self) -> Result<Tensor> {
        Ok(tfport_files::constant(&self.proto())?.load()?)
    }

    pub(super) fn proto(&self) -> TensorProto {
        let shape: Vec<_> = self.shape.iter().map(|&size| Some(size as i64)).collect();
        TensorProto {
            dtype: type_number(self.dtype),
            tensor_shape: Some(shape_proto(&shape)),
            tensor_content: self.numbers.clone(),
            string_val: self.strings.clone(),
            ..TensorProto::default()
        }
    }
}

impl From<&Tensor> for Array {
    fn from(tensor: &Tensor) -> Self {
        let strings = tensor.as_strings().iter().flat_map(|all| all.iter()).map(Bytes::copy_from_slice).collect();
        let numbers = Bytes::copy_from_slice(tensor.bytes());
        Self { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), numbers, strings }
    }
}
