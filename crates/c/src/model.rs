use std::ffi::{CString, c_char};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use tfport::{Error, Model, Options, Pool, Port, Result, Session, Size};
use tfport_serving::c_text;

use crate::error::{deliver, tfport_error};
use crate::pointers::{self, required};
use crate::tensors::{self, number_of, tfport_dtype, tfport_tensor, tfport_tensors};

/// A loaded model.
pub struct tfport_model {
    model: Model,
    inputs: Vec<Described>,
    outputs: Vec<Described>,
}

/// Runs a model. It holds the scratch space, and the state of the variables and tables that the model writes.
pub struct tfport_session(Session);

/// An input or an output. Its pointers last as long as the model.
#[repr(C)]
pub struct tfport_port {
    pub name: *const c_char,
    pub dtype: tfport_dtype,
    /// -1 if it is not known.
    pub rank: i64,
    /// `rank` sizes, of which -1 is one that varies.
    pub shape: *const i64,
}

struct Described {
    name: CString,
    dtype: tfport_dtype,
    shape: Option<Vec<i64>>,
}

impl Described {
    fn of(port: &Port) -> Self {
        let size = |size: &Size| if let Size::Fixed(size) = size { *size as i64 } else { -1 };
        let shape = port.shape().map(|sizes| sizes.iter().map(size).collect());
        Self { name: c_text(port.name()), dtype: number_of(port.dtype()), shape }
    }

    fn view(&self) -> tfport_port {
        let rank = self.shape.as_ref().map_or(-1, |sizes| sizes.len() as i64);
        let shape = self.shape.as_deref().unwrap_or_default().as_ptr();
        tfport_port { name: self.name.as_ptr(), dtype: self.dtype, rank, shape }
    }
}

pub(crate) fn nth<T>(all: &[T], index: usize) -> Result<&T> {
    all.get(index).ok_or_else(|| Error::new(format_args!("there is no index {index} among {}", all.len())))
}

/// The keys of the options that belong to one machine.
#[derive(Deserialize)]
struct Host {
    assets: Option<PathBuf>,
    threads: Option<usize>,
    memory_limit: Option<usize>,
}

fn read_options(json: &str) -> Result<Options> {
    let mut keys: serde_json::Map<_, _> = serde_json::from_str(json).map_err(Error::new)?;
    let host = Host::deserialize(&keys).map_err(Error::new)?;
    keys.retain(|key, _| !matches!(&**key, "assets" | "threads" | "memory_limit"));
    let options = ::tfport_model::StoredOptions::deserialize(keys).map_err(Error::new)?.restore()?;
    let options = host.assets.into_iter().fold(options, Options::assets);
    let options = host.memory_limit.into_iter().fold(options, Options::memory_limit);
    Ok(options.executor(Arc::new(Pool::new(host.threads.unwrap_or(1)))))
}

/// Loads a model from any file or folder that the `tfport` command takes, and checks its weights.
///
/// `options` is NULL, or a JSON object such as `{"signature": "rank", "outputs": ["score"], "threads": 4}`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tfport_model_load(
    path: *const c_char,
    options: *const c_char,
    result: *mut Box<tfport_model>,
) -> Option<Box<tfport_error>> {
    // SAFETY: the caller's promise.
    unsafe {
        deliver(result, || {
            let json = if options.is_null() { "{}" } else { pointers::text(options, "options")? };
            let options = read_options(json).map_err(|error| error.context("the options"))?;
            let model = Model::load_with(pointers::text(path, "path")?, &options)?;
            model.prepare()?;
            let describe = |ports: &[Port]| ports.iter().map(Described::of).collect();
            Ok(Box::new(tfport_model { inputs: describe(model.inputs()), outputs: describe(model.outputs()), model }))
        })
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn tfport_model_input_count(model: Option<&tfport_model>) -> usize {
    model.map_or(0, |model| model.inputs.len())
}

/// This is 0 if the outputs' types depend on shapes that the option "shape" has not stated.
#[unsafe(no_mangle)]
pub extern "C" fn tfport_model_output_count(model: Option<&tfport_model>) -> usize {
    model.map_or(0, |model| model.outputs.len())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tfport_model_input(
    model: Option<&tfport_model>,
    index: usize,
    result: *mut tfport_port,
) -> Option<Box<tfport_error>> {
    // SAFETY: the caller's promise.
    unsafe { deliver(result, || nth(&required(model, "model")?.inputs, index).map(Described::view)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tfport_model_output(
    model: Option<&tfport_model>,
    index: usize,
    result: *mut tfport_port,
) -> Option<Box<tfport_error>> {
    // SAFETY: the caller's promise.
    unsafe { deliver(result, || nth(&required(model, "model")?.outputs, index).map(Described::view)) }
}

#[unsafe(no_mangle)]
pub extern "C" fn tfport_model_free(model: Option<Box<tfport_model>>) {
    pointers::free(model);
}

/// A new session, whose variables and tables are as they were saved. Give each thread one, and keep it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tfport_session_new(
    model: Option<&tfport_model>,
    result: *mut Box<tfport_session>,
) -> Option<Box<tfport_error>> {
    // SAFETY: the caller's promise.
    unsafe { deliver(result, || Ok(Box::new(tfport_session(required(model, "model")?.model.session())))) }
}

/// Evaluates the model, and gives its outputs in their order. A run that fails leaves the session as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tfport_session_run(
    session: Option<&mut tfport_session>,
    inputs: *const tfport_tensor,
    count: usize,
    result: *mut Box<tfport_tensors>,
) -> Option<Box<tfport_error>> {
    // SAFETY: the caller's promise.
    unsafe {
        deliver(result, || {
            Ok(tfport_tensors::of(&required(session, "session")?.0.run(&tensors::feed(inputs, count)?)?))
        })
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn tfport_session_free(session: Option<Box<tfport_session>>) {
    pointers::free(session);
}
