//! A weight or a literal, in the form that a graph holds.

use std::sync::Arc;

use bytes::Bytes;
use tfport_files::type_number;
use tfport_ir::Result;
use tfport_proto::tensorflow::{TensorFields, TensorProto};
use tfport_tensor::{Constant, DType, Strings, Tensor};

use super::shape_proto;

/// A clone shares the elements.
#[derive(Clone)]
pub struct Array {
    dtype: DType,
    shape: Vec<usize>,
    numbers: Bytes,
    strings: Option<Arc<Strings>>,
}

impl Array {
    /// Fails unless `numbers` has the length that the shape needs.
    pub fn mapped(dtype: DType, shape: &[usize], numbers: Bytes) -> Result<Self> {
        Constant::mapped(dtype, shape, numbers.clone(), None)?;
        Ok(Self { dtype, shape: shape.to_vec(), numbers, strings: None })
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn load(&self) -> Result<Tensor> {
        Ok(tfport_files::constant(&self.proto())?.load()?)
    }

    pub(super) fn proto(&self) -> TensorProto {
        let shape: Vec<_> = self.shape.iter().map(|&size| Some(size as i64)).collect();
        let fields = TensorFields {
            dtype: type_number(self.dtype),
            tensor_shape: Some(shape_proto(&shape)),
            tensor_content: self.numbers.clone(),
            ..TensorFields::default()
        };
        TensorProto { string_val: self.strings.clone(), fields }
    }
}

impl From<&Tensor> for Array {
    fn from(tensor: &Tensor) -> Self {
        let strings = tensor.as_strings().ok().cloned().map(Arc::new);
        let numbers = Bytes::copy_from_slice(tensor.bytes());
        Self { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), numbers, strings }
    }
}
