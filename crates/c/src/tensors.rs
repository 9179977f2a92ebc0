use std::ffi::{CString, c_char, c_void};

use tfport::{DType, Error, Feed, Outputs, Result, Strings, Tensor};
use tfport_serving::c_text;

use crate::error::{deliver, tfport_error};
use crate::pointers::{self, required};

/// The type of a tensor's elements: one of the numbers `TFPORT_FLOAT32` to `TFPORT_BFLOAT16`, which are ONNX's.
pub type tfport_dtype = i32;

pub const TFPORT_FLOAT32: tfport_dtype = 1;
pub const TFPORT_UINT8: tfport_dtype = 2;
pub const TFPORT_INT8: tfport_dtype = 3;
pub const TFPORT_UINT16: tfport_dtype = 4;
pub const TFPORT_INT16: tfport_dtype = 5;
pub const TFPORT_INT32: tfport_dtype = 6;
pub const TFPORT_INT64: tfport_dtype = 7;
/// Each element is a `tfport_string`.
pub const TFPORT_STRING: tfport_dtype = 8;
/// Each element is a byte.
pub const TFPORT_BOOL: tfport_dtype = 9;
pub const TFPORT_FLOAT16: tfport_dtype = 10;
pub const TFPORT_FLOAT64: tfport_dtype = 11;
pub const TFPORT_UINT32: tfport_dtype = 12;
pub const TFPORT_UINT64: tfport_dtype = 13;
pub const TFPORT_BFLOAT16: tfport_dtype = 16;

const DTYPES: [(tfport_dtype, DType); 14] = [
    (TFPORT_FLOAT32, DType::F32),
    (TFPORT_UINT8, DType::U8),
    (TFPORT_INT8, DType::I8),
    (TFPORT_UINT16, DType::U16),
    (TFPORT_INT16, DType::I16),
    (TFPORT_INT32, DType::I32),
    (TFPORT_INT64, DType::I64),
    (TFPORT_STRING, DType::String),
    (TFPORT_BOOL, DType::Bool),
    (TFPORT_FLOAT16, DType::F16),
    (TFPORT_FLOAT64, DType::F64),
    (TFPORT_UINT32, DType::U32),
    (TFPORT_UINT64, DType::U64),
    (TFPORT_BFLOAT16, DType::BF16),
];

pub(crate) fn number_of(dtype: DType) -> tfport_dtype {
    DTYPES.iter().find(|(_, known)| *known == dtype).map_or(0, |(number, _)| *number)
}

/// Any bytes.
#[repr(C)]
pub struct tfport_string {
    pub data: *const c_char,
    pub length: usize,
}

/// A view of a named tensor, which owns nothing.
#[repr(C)]
pub struct tfport_tensor {
    pub name: *const c_char,
    pub dtype: tfport_dtype,
    pub rank: usize,
    /// `rank` sizes.
    pub shape: *const i64,
    /// The elements, in row-major order.
    pub data: *const c_void,
}

impl tfport_tensor {
    /// # Safety
    /// The pointers must be null, or be what the fields' comments say.
    unsafe fn copy(&self) -> Result<Tensor> {
        let dtype = DTYPES.iter().find(|(number, _)| *number == self.dtype).map(|(_, dtype)| *dtype);
        let dtype = dtype.ok_or_else(|| Error::new(format_args!("{} is no element type", self.dtype)))?;
        // SAFETY: the caller's promise.
        let sizes = unsafe { pointers::slice(self.shape, self.rank, "shape") }?;
        let size = |&size: &i64| usize::try_from(size).map_err(|_| Error::new(format_args!("{size} is no size")));
        let shape: Vec<usize> = sizes.iter().map(size).collect::<Result<_>>()?;
        let count = shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
        if let Some(width) = dtype.width() {
            // SAFETY: the caller's promise.
            let bytes = unsafe { pointers::slice(self.data.cast::<u8>(), count.saturating_mul(width), "data") }?;
            return Ok(Tensor::filled(dtype, &shape, |copy| copy.copy_from_slice(bytes))?);
        }
        let mut strings = Strings::new();
        // SAFETY: the caller's promise.
        for string in unsafe { pointers::slice(self.data.cast::<tfport_string>(), count, "data") }? {
            // SAFETY: the caller's promise.
            strings.push(unsafe { pointers::slice(string.data.cast(), string.length, "a string's data") }?);
        }
        Ok(Tensor::from_strings(&shape, strings)?)
    }
}

/// # Safety
/// `inputs` must be null, or point to `count` tensors whose pointers are as their comments say.
pub(crate) unsafe fn feed(inputs: *const tfport_tensor, count: usize) -> Result<Feed> {
    let mut feed = Feed::new();
    // SAFETY: the caller's promise.
    unsafe {
        for input in pointers::slice(inputs, count, "inputs")? {
            let name = pointers::text(input.name, "name")?;
            feed.insert(name, input.copy().map_err(|error| error.context(format_args!("input `{name}`")))?);
        }
    }
    Ok(feed)
}

/// Named tensors that tfport made.
pub struct tfport_tensors(Vec<Owned>);

struct Owned {
    name: CString,
    shape: Vec<i64>,
    /// These point into `tensor`, which never changes or moves its elements.
    strings: Vec<tfport_string>,
    tensor: Tensor,
}

impl tfport_tensors {
    pub(crate) fn of(outputs: &Outputs) -> Box<Self> {
        let own = |(name, tensor): (&str, &Tensor)| {
            let tensor = tensor.clone();
            let view = |string: &[u8]| tfport_string { data: string.as_ptr().cast(), length: string.len() };
            let strings = tensor.as_strings().into_iter().flat_map(Strings::iter).map(view).collect();
            Owned {
                name: c_text(name),
                shape: tensor.shape().iter().map(|&size| size as i64).collect(),
                strings,
                tensor,
            }
        };
        Box::new(Self(outputs.iter().map(own).collect()))
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn tfport_tensors_count(tensors: Option<&tfport_tensors>) -> usize {
    tensors.map_or(0, |tensors| tensors.0.len())
}

/// A view of one of the tensors, which lasts until they are freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tfport_tensors_get(
    tensors: Option<&tfport_tensors>,
    index: usize,
    result: *mut tfport_tensor,
) -> Option<Box<tfport_error>> {
    let view = || {
        let Owned { name, shape, strings, tensor } = crate::model::nth(&required(tensors, "tensors")?.0, index)?;
        let data =
            if tensor.dtype() == DType::String { strings.as_ptr().cast() } else { tensor.bytes().as_ptr().cast() };
        Ok(tfport_tensor {
            name: name.as_ptr(),
            dtype: number_of(tensor.dtype()),
            rank: shape.len(),
            shape: shape.as_ptr(),
            data,
        })
    };
    // SAFETY: the caller's promise.
    unsafe { deliver(result, view) }
}

#[unsafe(no_mangle)]
pub extern "C" fn tfport_tensors_free(tensors: Option<Box<tfport_tensors>>) {
    pointers::free(tensors);
}
