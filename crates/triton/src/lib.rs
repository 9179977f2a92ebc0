//! `libtriton_tfport.so`: a backend that runs a model in Triton on tfport's runtime.
//!
//! This file has the functions that Triton calls. `api` has those that the backend calls, which the server provides
//! when it loads the library. Triton runs on Linux, and elsewhere the library is empty.
#![cfg(target_os = "linux")]

mod api;
mod instance;
mod model;
mod queue;
mod request;

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use tfport_model::Result;
use tfport_serving::contained;

use crate::api::{Handle, call};
use crate::instance::Instance;
use crate::model::Model;
use crate::request::Pending;

fn entry(work: impl FnOnce() -> Result<()>) -> Handle {
    contained(work).map_or_else(|error| api::error(api::INTERNAL, &error), |()| null_mut())
}

/// The value that was stored with a model or an instance.
///
/// # Safety
/// `get` must be the function that reads the state of `owner`.
unsafe fn state<T>(get: unsafe extern "C" fn(Handle, *mut *mut c_void) -> Handle, owner: Handle) -> Result<*mut T> {
    let mut state = null_mut();
    call!(get(owner, &mut state))?;
    Ok(state.cast())
}

#[unsafe(no_mangle)]
extern "C" fn TRITONBACKEND_ModelInitialize(model: Handle) -> Handle {
    entry(|| {
        let loaded = Box::new(Arc::new(Model::load(model)?));
        call!(api::TRITONBACKEND_ModelSetState(model, Box::into_raw(loaded).cast()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn TRITONBACKEND_ModelFinalize(model: Handle) -> Handle {
    // SAFETY: the state is what `ModelInitialize` stored, or null if that failed, and Triton finalises a model once.
    entry(|| unsafe { state::<Arc<Model>>(api::TRITONBACKEND_ModelState, model).map(|state| release(state)) })
}

#[unsafe(no_mangle)]
extern "C" fn TRITONBACKEND_ModelInstanceInitialize(instance: Handle) -> Handle {
    entry(|| {
        let mut model = null_mut();
        call!(api::TRITONBACKEND_ModelInstanceModel(instance, &mut model))?;
        // SAFETY: Triton makes instances only of a model that it has initialised.
        let model = unsafe { &*state::<Arc<Model>>(api::TRITONBACKEND_ModelState, model)? };
        let started = Box::new(Instance::start(instance, model.clone())?);
        call!(api::TRITONBACKEND_ModelInstanceSetState(instance, Box::into_raw(started).cast()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn TRITONBACKEND_ModelInstanceFinalize(instance: Handle) -> Handle {
    // SAFETY: as for a model.
    entry(|| unsafe { state::<Instance>(api::TRITONBACKEND_ModelInstanceState, instance).map(|state| release(state)) })
}

#[unsafe(no_mangle)]
extern "C" fn TRITONBACKEND_ModelInstanceExecute(instance: Handle, requests: *const Handle, count: u32) -> Handle {
    entry(|| {
        // SAFETY: the instance has been initialised, and Triton never executes one from two threads at once.
        let instance = unsafe { &mut *state::<Instance>(api::TRITONBACKEND_ModelInstanceState, instance)? };
        // SAFETY: Triton passes that many requests.
        let requests = unsafe { api::slice(requests, count as usize) };
        // An error would tell Triton that the requests are still its own. From here on each answers for itself.
        let requests = requests.iter().map(|&request| Pending::take(request)).collect();
        let _ = contained(|| {
            instance.execute(requests);
            Ok(())
        });
        Ok(())
    })
}

/// # Safety
/// `state` must be null, or come from `Box::into_raw` and not be used again.
unsafe fn release<T>(state: *mut T) {
    if !state.is_null() {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(state) });
    }
}
