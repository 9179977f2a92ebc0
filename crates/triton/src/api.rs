//! The part of Triton's backend interface, version 1, that tfport calls.

use std::ffi::{CStr, c_char, c_int, c_void};

use tfport_ir::Mention;
use tfport_model::{Error, Result};
use tfport_serving::c_text;
use tfport_tensor::DType;

/// Any of the server's objects. A function that can fail returns an error, or null.
pub type Handle = *mut c_void;

/// Error codes.
pub const INTERNAL: c_int = 1;
pub const INVALID_ARGUMENT: c_int = 3;
/// Kinds of memory. The one between them is pinned, and the CPU reads it like any other.
pub const CPU_MEMORY: c_int = 0;
pub const GPU_MEMORY: c_int = 2;
/// The flag that completes a response, and the one that releases all of a request.
pub const FINAL: u32 = 1;

/// The element types, in the order of Triton's numbers, which start at 1.
const DTYPES: [DType; 14] = {
    use DType::*;
    [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, F32, F64, String, BF16]
};

pub fn dtype(number: c_int) -> Option<DType> {
    DTYPES.get(usize::try_from(number).ok()?.checked_sub(1)?).copied()
}

pub fn dtype_number(dtype: DType) -> c_int {
    DTYPES.iter().position(|known| *known == dtype).map_or(0, |position| position as c_int + 1)
}

unsafe extern "C" {
    fn TRITONSERVER_ErrorNew(code: c_int, message: *const c_char) -> Handle;
    fn TRITONSERVER_ErrorMessage(error: Handle) -> *const c_char;
    pub fn TRITONSERVER_ErrorDelete(error: Handle);
    pub fn TRITONSERVER_MessageSerializeToJson(message: Handle, text: *mut *const u8, length: *mut usize) -> Handle;
    pub fn TRITONSERVER_MessageDelete(message: Handle) -> Handle;

    pub fn TRITONBACKEND_ModelRepository(model: Handle, kind: *mut c_int, location: *mut *const c_char) -> Handle;
    pub fn TRITONBACKEND_ModelVersion(model: Handle, version: *mut u64) -> Handle;
    pub fn TRITONBACKEND_ModelConfig(model: Handle, config_version: u32, config: *mut Handle) -> Handle;
    pub fn TRITONBACKEND_ModelState(model: Handle, state: *mut *mut c_void) -> Handle;
    pub fn TRITONBACKEND_ModelSetState(model: Handle, state: *mut c_void) -> Handle;

    pub fn TRITONBACKEND_ModelInstanceModel(instance: Handle, model: *mut Handle) -> Handle;
    pub fn TRITONBACKEND_ModelInstanceState(instance: Handle, state: *mut *mut c_void) -> Handle;
    pub fn TRITONBACKEND_ModelInstanceSetState(instance: Handle, state: *mut c_void) -> Handle;
    pub fn TRITONBACKEND_ModelInstanceReportStatistics(
        instance: Handle,
        request: Handle,
        success: bool,
        start: u64,
        compute_start: u64,
        compute_end: u64,
        end: u64,
    ) -> Handle;
    pub fn TRITONBACKEND_ModelInstanceReportBatchStatistics(
        instance: Handle,
        size: u64,
        start: u64,
        compute_start: u64,
        compute_end: u64,
        end: u64,
    ) -> Handle;

    pub fn TRITONBACKEND_RequestInput(request: Handle, name: *const c_char, input: *mut Handle) -> Handle;
    pub fn TRITONBACKEND_RequestOutputCount(request: Handle, count: *mut u32) -> Handle;
    pub fn TRITONBACKEND_RequestOutputName(request: Handle, index: u32, name: *mut *const c_char) -> Handle;
    pub fn TRITONBACKEND_RequestRelease(request: Handle, flags: u32) -> Handle;
    pub fn TRITONBACKEND_InputProperties(
        input: Handle,
        name: *mut *const c_char,
        dtype: *mut c_int,
        shape: *mut *const i64,
        rank: *mut u32,
        length: *mut u64,
        buffers: *mut u32,
    ) -> Handle;
    pub fn TRITONBACKEND_InputBuffer(
        input: Handle,
        index: u32,
        buffer: *mut *const u8,
        length: *mut u64,
        memory: *mut c_int,
        device: *mut i64,
    ) -> Handle;

    pub fn TRITONBACKEND_ResponseNew(response: *mut Handle, request: Handle) -> Handle;
    pub fn TRITONBACKEND_ResponseOutput(
        response: Handle,
        output: *mut Handle,
        name: *const c_char,
        dtype: c_int,
        shape: *const i64,
        rank: u32,
    ) -> Handle;
    pub fn TRITONBACKEND_OutputBuffer(
        output: Handle,
        buffer: *mut *mut u8,
        length: u64,
        memory: *mut c_int,
        device: *mut i64,
    ) -> Handle;
    pub fn TRITONBACKEND_ResponseSend(response: Handle, flags: u32, error: Handle) -> Handle;
}

/// Calls one of the functions above, with handles that Triton gave and has not taken back, and gives a `Result`.
macro_rules! call {
    ($call:expr) => {{
        // SAFETY: each caller passes live handles, and places for the results.
        let error = unsafe { $call };
        $crate::api::outcome(error)
    }};
}
pub(crate) use call;

/// Takes over the error that a call returned, if it did.
pub fn outcome(error: Handle) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the error is ours, and its message is copied before it is deleted.
    unsafe {
        let message = text(TRITONSERVER_ErrorMessage(error));
        TRITONSERVER_ErrorDelete(error);
        Err(Error::new(format_args!("Triton: {message}")))
    }
}

/// A new error of Triton's.
pub fn error(code: c_int, error: &Error) -> Handle {
    let message = c_text(error.clone().worded(Mention::as_flag));
    // SAFETY: Triton copies the message.
    unsafe { TRITONSERVER_ErrorNew(code, message.as_ptr()) }
}

/// # Safety
/// `text` must be a C string.
pub unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// # Safety
/// Unless `length` is 0, `start` must point to that many elements, which last as long as the slice.
pub unsafe fn slice<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } }
}

/// Nanoseconds on the clock of Triton's statistics.
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
