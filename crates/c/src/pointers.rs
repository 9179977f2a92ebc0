//! What C hands over, as Rust's types. A null pointer is an error, never a crash.

use std::ffi::{CStr, c_char};

use tfport::{Error, Result};

fn null(name: &str) -> Error {
    Error::new(format_args!("`{name}` is NULL"))
}

pub fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| null(name))
}

/// # Safety
/// `text` must be null or a C string.
pub unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    if text.is_null() {
        return Err(null(name));
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_str().map_err(|_| Error::new(format_args!("`{name}` is not UTF-8")))
}

/// # Safety
/// `start` must be null, or point to `length` elements.
pub unsafe fn slice<'a, T>(start: *const T, length: usize, name: &str) -> Result<&'a [T]> {
    if length == 0 {
        return Ok(&[]);
    }
    if start.is_null() {
        return Err(null(name));
    }
    if !start.is_aligned() || std::alloc::Layout::array::<T>(length).is_err() {
        return Err(Error::new(format_args!("`{name}` cannot point to {length} elements")));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(start, length) })
}

/// The place for a result, which may hold anything so far.
pub type Place<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

/// # Safety
/// `place` must be null, or point to room for a `T`.
pub unsafe fn place<'a, T>(place: *mut T) -> Place<'a, T> {
    // SAFETY: the caller's promise.
    unsafe { place.cast::<std::mem::MaybeUninit<T>>().as_mut() }
}

/// Drops an object that C has given back.
pub fn free<T>(object: Option<Box<T>>) {
    let _ = tfport_serving::contained(|| {
        drop(object);
        Ok(())
    });
}
