use std::ffi::{CString, c_char};
use std::ptr::null;

use tfport::{Mention, Result};
use tfport_serving::{c_text, contained};

use crate::pointers;

/// Why a call failed.
pub struct tfport_error {
    message: CString,
    kind: CString,
}

/// Does `work`, and stores what it gives in `result`.
///
/// # Safety
/// `result` must be null, or point to room for a `T`.
pub(crate) unsafe fn deliver<T>(result: *mut T, work: impl FnOnce() -> Result<T>) -> Option<Box<tfport_error>> {
    // SAFETY: the caller's promise.
    let place = unsafe { pointers::place(result) };
    let error = contained(|| Ok(pointers::required(place, "result")?.write(work()?))).err()?;
    let kind = c_text(error.kind().name());
    Some(Box::new(tfport_error { kind, message: c_text(error.worded(Mention::as_flag)) }))
}

/// What is wrong, at which node, and the way out. The text lasts as long as the error.
#[unsafe(no_mangle)]
pub extern "C" fn tfport_error_message(error: Option<&tfport_error>) -> *const c_char {
    error.map_or(null(), |error| error.message.as_ptr())
}

/// A word for the sort of problem. It is "feed" where the request is at fault.
#[unsafe(no_mangle)]
pub extern "C" fn tfport_error_kind(error: Option<&tfport_error>) -> *const c_char {
    error.map_or(null(), |error| error.kind.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn tfport_error_free(error: Option<Box<tfport_error>>) {
    pointers::free(error);
}
