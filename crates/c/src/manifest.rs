use std::ffi::{CString, c_char};
use std::sync::Arc;

use tfport::{Manifest, OneThread};
use tfport_serving::c_text;

use crate::error::{deliver, tfport_error};
use crate::pointers::{self, required};
use crate::tensors::{self, tfport_tensor, tfport_tensors};

/// The description of a converted model, which turns requests for the original into requests for that one.
pub struct tfport_manifest(Manifest);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tfport_manifest_read(
    path: *const c_char,
    result: *mut Box<tfport_manifest>,
) -> Option<Box<tfport_error>> {
    // SAFETY: the caller's promise.
    unsafe {
        deliver(result, || {
            let manifest = Manifest::read(pointers::text(path, "path")?)?;
            Ok(Box::new(tfport_manifest(manifest.with_executor(Arc::new(OneThread)))))
        })
    }
}

/// The inputs of an ONNX file or a Triton model, after any preprocessing that was cut off.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tfport_manifest_encode(
    manifest: Option<&tfport_manifest>,
    inputs: *const tfport_tensor,
    count: usize,
    result: *mut Box<tfport_tensors>,
) -> Option<Box<tfport_error>> {
    // SAFETY: the caller's promise.
    unsafe {
        deliver(result, || {
            Ok(tfport_tensors::of(&required(manifest, "manifest")?.0.encode(&tensors::feed(inputs, count)?)?))
        })
    }
}

/// For a Vespa package, a line of JSON for each example, with the value of each rank feature.
/// The text is freed with `tfport_text_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tfport_manifest_encode_examples(
    manifest: Option<&tfport_manifest>,
    inputs: *const tfport_tensor,
    count: usize,
    result: *mut *mut c_char,
) -> Option<Box<tfport_error>> {
    // SAFETY: the caller's promise.
    unsafe {
        deliver(result, || {
            let examples = required(manifest, "manifest")?.0.encode_examples(&tensors::feed(inputs, count)?)?;
            Ok(json_lines(examples.into_iter().map(serde_json::Value::from_iter)))
        })
    }
}

/// For a Vespa package, a line of JSON for each query: the body of its request. No input of a document is needed.
/// The text is freed with `tfport_text_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tfport_manifest_encode_queries(
    manifest: Option<&tfport_manifest>,
    inputs: *const tfport_tensor,
    count: usize,
    result: *mut *mut c_char,
) -> Option<Box<tfport_error>> {
    // SAFETY: the caller's promise.
    unsafe {
        deliver(result, || {
            Ok(json_lines(required(manifest, "manifest")?.0.encode_queries(&tensors::feed(inputs, count)?)?))
        })
    }
}

fn json_lines(lines: impl IntoIterator<Item = impl std::fmt::Display>) -> *mut c_char {
    c_text(lines.into_iter().map(|line| format!("{line}\n")).collect::<String>()).into_raw()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tfport_text_free(text: *mut c_char) {
    if !text.is_null() {
        // SAFETY: the text is from `json_lines`.
        drop(unsafe { CString::from_raw(text) });
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn tfport_manifest_free(manifest: Option<Box<tfport_manifest>>) {
    pointers::free(manifest);
}
