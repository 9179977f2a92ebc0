//! onnxruntime's table of functions, and errors in both directions.

use std::ffi::CStr;

use ort_sys::{OrtApi, OrtErrorCode, OrtStatusPtr};
use tfport_ir::Mention;
use tfport_model::{Error, Result};
use tfport_serving::{c_text, contained};

#[derive(Clone, Copy)]
pub struct Api(pub &'static OrtApi);

/// Calls a function of the table, with objects that onnxruntime gave, and gives a `Result`.
macro_rules! call {
    ($api:expr, $function:ident($($argument:expr),*)) => {{
        // SAFETY: each caller passes live objects, and places for the results.
        let status = unsafe { ($api.0.$function)($($argument),*) };
        $api.outcome(status)
    }};
}
pub(crate) use call;

impl Api {
    /// Takes over the status that a call returned.
    pub fn outcome(self, status: OrtStatusPtr) -> Result<()> {
        if status.0.is_null() {
            return Ok(());
        }
        // SAFETY: the status is ours, and its message is copied before it is released.
        unsafe {
            let message = CStr::from_ptr((self.0.GetErrorMessage)(status.0)).to_string_lossy().into_owned();
            (self.0.ReleaseStatus)(status.0);
            Err(Error::new(message))
        }
    }

    /// Does what onnxruntime has called for, and gives it a status.
    pub fn entry(self, work: impl FnOnce() -> Result<()>) -> OrtStatusPtr {
        let Err(error) = contained(work) else { return OrtStatusPtr::default() };
        let message = c_text(error.worded(Mention::as_flag));
        // SAFETY: onnxruntime copies the message.
        unsafe { (self.0.CreateStatus)(OrtErrorCode::ORT_INVALID_ARGUMENT, message.as_ptr()) }
    }
}
