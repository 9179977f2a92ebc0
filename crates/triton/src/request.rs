//! A request that the backend owns: reading its inputs, and sending its one response.

use std::borrow::Cow;
use std::ffi::CStr;
use std::ptr::{null, null_mut};

use tfport_ir::{bail, ensure};
use tfport_model::{Error, Outputs, Result};
use tfport_serving::{Served, c_text};
use tfport_tensor::{DType, Sizes, Strings, Tensor, element_count};

use crate::api::{self, Handle, call};

/// Dropping it gives it back to Triton, with an error if it has had no response.
pub struct Pending {
    request: Handle,
    has_response: bool,
}

// SAFETY: a backend may answer and release a request on any thread.
unsafe impl Send for Pending {}

type Named = Vec<(String, Tensor)>;

impl Pending {
    pub fn take(request: Handle) -> Self {
        Self { request, has_response: false }
    }

    /// `None` if the request has no input of this name.
    pub fn input(&self, name: &CStr) -> Result<Option<Tensor>> {
        let mut input = null_mut();
        if call!(api::TRITONBACKEND_RequestInput(self.request, name.as_ptr(), &mut input)).is_err() {
            return Ok(None);
        }
        read_input(input).map(Some).map_err(|error| error.context(format_args!("input `{}`", name.to_string_lossy())))
    }

    /// Those of `outputs` that the request asks for.
    pub fn chosen(&self, served: &Served, outputs: &Outputs) -> Result<Named> {
        let mut count = 0;
        call!(api::TRITONBACKEND_RequestOutputCount(self.request, &mut count))?;
        let output = |index| {
            let mut name = null();
            call!(api::TRITONBACKEND_RequestOutputName(self.request, index, &mut name))?;
            // SAFETY: Triton gave a C string.
            let name = unsafe { api::text(name) };
            served.output(outputs, &name).map(|tensor| (name, tensor.clone()))
        };
        (0..count).map(output).collect()
    }

    /// `times` are when the backend began, and when the model's run began and ended.
    pub fn finish(mut self, outputs: Result<Named>, instance: Handle, times: [u64; 3]) {
        let [start, compute_start, compute_end] = times;
        let is_success = self.respond(outputs).is_ok();
        let _ = call!(api::TRITONBACKEND_ModelInstanceReportStatistics(
            instance,
            self.request,
            is_success,
            start,
            compute_start,
            compute_end,
            api::now()
        ));
    }

    fn respond(&mut self, outputs: Result<Named>) -> Result<()> {
        self.has_response = true;
        let mut response = null_mut();
        call!(api::TRITONBACKEND_ResponseNew(&mut response, self.request))?;
        let written =
            outputs.and_then(|all| all.iter().try_for_each(|(name, tensor)| write_output(response, name, tensor)));
        let error = written.as_ref().err().map_or(null_mut(), |error| api::error(api::INVALID_ARGUMENT, error));
        let sent = call!(api::TRITONBACKEND_ResponseSend(response, api::FINAL, error));
        if !error.is_null() {
            // SAFETY: sending takes the response, but leaves the error to its maker.
            unsafe { api::TRITONSERVER_ErrorDelete(error) };
        }
        written.and(sent)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if !self.has_response {
            let _ = self.respond(Err(Error::new("a fault in tfport left the request without an answer")));
        }
        let _ = call!(api::TRITONBACKEND_RequestRelease(self.request, api::FINAL));
    }
}

fn read_input(input: Handle) -> Result<Tensor> {
    let mut dtype = 0;
    let mut sizes = null();
    let mut rank = 0;
    let mut buffers = 0;
    call!(api::TRITONBACKEND_InputProperties(
        input,
        null_mut(),
        &mut dtype,
        &mut sizes,
        &mut rank,
        null_mut(),
        &mut buffers
    ))?;
    let Some(dtype) = api::dtype(dtype) else { bail!("its type is not known") };
    // SAFETY: Triton gave that many sizes.
    let sizes = unsafe { api::slice(sizes, rank as usize) };
    let shape = sizes.iter().map(|&size| usize::try_from(size).map_err(Error::new)).collect::<Result<Sizes>>()?;
    if buffers == 1 {
        return tensor(dtype, &shape, &[input_buffer(input, 0)?]);
    }
    tensor(dtype, &shape, &(0..buffers).map(|index| input_buffer(input, index)).collect::<Result<Vec<_>>>()?)
}

/// The bytes last until the request is released.
fn input_buffer<'a>(input: Handle, index: u32) -> Result<&'a [u8]> {
    let mut start = null();
    let mut length = 0;
    let mut memory = api::CPU_MEMORY;
    call!(api::TRITONBACKEND_InputBuffer(input, index, &mut start, &mut length, &mut memory, &mut 0))?;
    ensure!(memory != api::GPU_MEMORY, "it is in a GPU's memory, and tfport runs on the CPU");
    // SAFETY: Triton gave that many bytes.
    Ok(unsafe { api::slice(start, length as usize) })
}

fn tensor(dtype: DType, shape: &[usize], pieces: &[&[u8]]) -> Result<Tensor> {
    let Some(width) = dtype.width() else {
        let whole = if let [whole] = pieces { Cow::Borrowed(*whole) } else { pieces.concat().into() };
        return Ok(Tensor::from_strings(shape, read_strings(&whole, element_count(shape)?)?)?);
    };
    let length: usize = pieces.iter().map(|piece| piece.len()).sum();
    ensure!(element_count(shape)?.checked_mul(width) == Some(length), "{length} bytes are no {dtype}{shape:?}");
    Ok(Tensor::filled(dtype, shape, |mut rest| {
        for piece in pieces {
            rest.split_off_mut(..piece.len()).expect("the lengths agree").copy_from_slice(piece);
        }
    })?)
}

/// Each string comes after its length, in four bytes.
fn read_strings(mut rest: &[u8], expected: usize) -> Result<Strings> {
    let mut strings = Strings::with_capacity(expected.min(rest.len()), rest.len());
    while !rest.is_empty() {
        let next = rest.split_first_chunk().map(|(length, after)| (u32::from_le_bytes(*length) as usize, after));
        let Some((length, after)) = next.filter(|(length, after)| *length <= after.len()) else {
            bail!("string {} is cut short", strings.len());
        };
        strings.push_front_of(after, length);
        rest = &after[length..];
    }
    Ok(strings)
}

fn write_output(response: Handle, name: &str, tensor: &Tensor) -> Result<()> {
    let mut encoded = Vec::new();
    for string in tensor.as_strings().into_iter().flat_map(Strings::iter) {
        encoded.extend(u32::try_from(string.len()).map_err(Error::new)?.to_le_bytes());
        encoded.extend(string);
    }
    let bytes = if tensor.dtype() == DType::String { &encoded } else { tensor.bytes() };
    // Triton has no tensor without an axis.
    let shape: Vec<i64> =
        if tensor.rank() == 0 { vec![1] } else { tensor.shape().iter().map(|&size| size as i64).collect() };

    let mut output = null_mut();
    let mut buffer = null_mut();
    let mut memory = api::CPU_MEMORY;
    let dtype = api::dtype_number(tensor.dtype());
    call!(api::TRITONBACKEND_ResponseOutput(
        response,
        &mut output,
        c_text(name).as_ptr(),
        dtype,
        shape.as_ptr(),
        shape.len() as u32
    ))?;
    call!(api::TRITONBACKEND_OutputBuffer(output, &mut buffer, bytes.len() as u64, &mut memory, &mut 0))?;
    if !bytes.is_empty() {
        ensure!(memory != api::GPU_MEMORY, "output `{name}` is wanted in a GPU's memory, and tfport runs on the CPU");
        ensure!(!buffer.is_null(), "Triton has no memory for output `{name}`");
        // SAFETY: Triton made a buffer of that length.
        unsafe { buffer.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }
    Ok(())
}
