//! Copies tensors out of onnxruntime and into it. Strings may hold any bytes.

use std::ptr::null_mut;

use ort_sys::{ONNXTensorElementDataType, OrtKernelContext, OrtValue};
use tfport_ir::ensure;
use tfport_model::{Error, Result};
use tfport_tensor::{DType, Strings, Tensor, element_count};

use crate::api::{Api, call};

struct Form {
    dtype: DType,
    shape: Vec<usize>,
}

fn form(api: Api, value: *const OrtValue) -> Result<Form> {
    let mut info = null_mut();
    call!(api, GetTensorTypeAndShape(value, &mut info))?;
    let read = || {
        // A number, since a later onnxruntime may give one that the enum lacks.
        let mut element = 0i32;
        let mut rank = 0;
        call!(api, GetTensorElementType(info, (&raw mut element).cast::<ONNXTensorElementDataType>()))?;
        call!(api, GetDimensionsCount(info, &mut rank))?;
        let mut sizes = vec![0; rank];
        call!(api, GetDimensions(info, sizes.as_mut_ptr(), rank))?;
        let dtype = tfport_onnx::dtype_of(element).ok_or_else(|| Error::new("a tensor's type is not supported"))?;
        Ok(Form { dtype, shape: sizes.into_iter().map(|size| size as usize).collect() })
    };
    let form = read();
    // SAFETY: the description is ours.
    unsafe { (api.0.ReleaseTensorTypeAndShapeInfo)(info) };
    form
}

pub fn read(api: Api, value: *const OrtValue) -> Result<Tensor> {
    let Form { dtype, shape } = form(api, value)?;
    let count = element_count(&shape)?;
    if count == 0 {
        return Ok(Tensor::zeros(dtype, &shape)?);
    }
    if dtype != DType::String {
        let mut data = null_mut();
        call!(api, GetTensorMutableData(value.cast_mut(), &mut data))?;
        // SAFETY: the value has as many bytes as a tensor of its type and shape.
        let copy = |bytes: &mut [u8]| unsafe { bytes.as_mut_ptr().copy_from_nonoverlapping(data.cast(), bytes.len()) };
        return Ok(Tensor::filled(dtype, &shape, copy)?);
    }
    let mut length = 0;
    call!(api, GetStringTensorDataLength(value, &mut length))?;
    let mut bytes = vec![0u8; length];
    let mut starts = vec![length; count + 1];
    call!(api, GetStringTensorContent(value, bytes.as_mut_ptr().cast(), length, starts.as_mut_ptr(), count))?;
    let strings =
        Strings::from_offsets(starts, bytes).ok_or_else(|| Error::new("a tensor's strings are out of order"))?;
    Ok(Tensor::from_strings(&shape, strings)?)
}

/// Makes `tensor` the node's output of this number.
pub fn write(api: Api, context: *mut OrtKernelContext, index: usize, tensor: &Tensor) -> Result<()> {
    let sizes: Vec<i64> = tensor.shape().iter().map(|&size| size as i64).collect();
    let mut value = null_mut();
    call!(api, KernelContext_GetOutput(context, index, sizes.as_ptr(), sizes.len(), &mut value))?;
    // The file decides the output's type, and with it the buffer's length.
    ensure!(!value.is_null() && form(api, value)?.dtype == tensor.dtype(), "output {index} must be {}", tensor.dtype());
    if let Ok(strings) = tensor.as_strings() {
        for (position, string) in strings.iter().enumerate() {
            let mut buffer = null_mut();
            call!(api, GetResizedStringTensorElementBuffer(value, position, string.len(), &mut buffer))?;
            // SAFETY: the buffer was just made this long.
            unsafe { buffer.cast::<u8>().copy_from_nonoverlapping(string.as_ptr(), string.len()) };
        }
    } else if !tensor.is_empty() {
        let mut data = null_mut();
        call!(api, GetTensorMutableData(value, &mut data))?;
        // SAFETY: the value has the tensor's type and shape.
        unsafe { data.cast::<u8>().copy_from_nonoverlapping(tensor.bytes().as_ptr(), tensor.bytes().len()) };
    }
    Ok(())
}
