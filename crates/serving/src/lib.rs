//! Runs a model inside another server: how it is found there, and which requests are answered in one run.
//!
//! This crate knows no server's interface.

mod recipe;
mod served;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use recipe::Recipe;
pub use served::{Request, Served, Worker};
use tfport_model::{Error, Result};

/// Does `work`, and turns a panic into an error, since none may unwind into a host that is not written in Rust.
pub fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::new(format_args!("a fault in tfport: {}", text.unwrap_or("it panicked"))))
    })
}

/// `text` for a C caller, which would take a zero byte for its end.
pub fn c_text(text: impl ToString) -> std::ffi::CString {
    std::ffi::CString::new(text.to_string().replace('\0', "\\0")).expect("the zeros are gone")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error() {
        let error = contained::<()>(|| panic!("row {}", 3)).unwrap_err();
        assert_eq!(error.message(), "a fault in tfport: row 3");
    }
}
