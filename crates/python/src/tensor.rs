//! Tensors that share their memory with NumPy, in both directions.

use std::sync::Arc;

use bytes::Bytes;
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use tfport::{DType, Error, Tensor};

use crate::exception;

struct Borrowed(PyBuffer<u8>);

impl AsRef<[u8]> for Borrowed {
    fn as_ref(&self) -> &[u8] {
        match self.0.len_bytes() {
            0 => &[],
            // SAFETY: the buffer is contiguous, and its exporter keeps it in place for as long as it is held. As with
            // NumPy's own functions, the caller must not write to an array while it is being read.
            length => unsafe { std::slice::from_raw_parts(self.0.buf_ptr().cast(), length) },
        }
    }
}

/// A tensor on its way to or from NumPy.
#[pyclass(frozen)]
pub struct Array {
    pub tensor: Tensor,
    /// Whether nothing else reads the elements, so that NumPy may have them and write to them.
    #[pyo3(get)]
    exclusive: bool,
}

impl Array {
    /// `idle` is how many references to the tensor's memory never read it again, such as a session's.
    pub fn result(tensor: Tensor, idle: usize) -> Self {
        Self { exclusive: tensor.block().is_some_and(|block| Arc::strong_count(block) == 1 + idle), tensor }
    }

    fn argument(tensor: Result<Tensor, tfport::TensorError>) -> PyResult<Self> {
        Ok(Self { tensor: tensor.map_err(exception)?, exclusive: false })
    }
}

#[pymethods]
impl Array {
    #[staticmethod]
    fn borrow(dtype: &str, shape: Vec<usize>, bytes: PyBuffer<u8>) -> PyResult<Self> {
        match DType::from_name(dtype).filter(|_| bytes.is_c_contiguous()) {
            Some(dtype) => Self::argument(Tensor::from_bytes(dtype, &shape, Bytes::from_owner(Borrowed(bytes)))),
            None => Err(exception(Error::new(format_args!("arrays of {dtype} are not supported")))),
        }
    }

    #[staticmethod]
    fn of_strings(shape: Vec<usize>, strings: Vec<PyBackedBytes>) -> PyResult<Self> {
        Self::argument(Tensor::strings(&shape, strings))
    }

    #[getter]
    fn dtype(&self) -> &'static str {
        self.tensor.dtype().name()
    }

    #[getter]
    fn shape(&self) -> &[usize] {
        self.tensor.shape()
    }

    #[getter]
    fn address(&self) -> usize {
        self.tensor.bytes().as_ptr().expose_provenance()
    }

    fn strings<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyBytes>>> {
        Ok(self.tensor.as_strings().map_err(exception)?.iter().map(|string| PyBytes::new(py, string)).collect())
    }
}
