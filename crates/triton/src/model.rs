//! One version of a model, loaded as its `config.pbtxt` says.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use serde_json::Value;
use tfport_model::{Error, Result};
use tfport_runtime::Pool;
use tfport_serving::Served;

use crate::api::{self, Handle, call};
use crate::queue::Queue;

pub struct Model {
    pub served: Arc<Served>,
    pub pool: Arc<Pool>,
    /// Where requests wait for any of the instances, if they are joined.
    pub queue: Queue,
}

impl Model {
    pub fn load(model: Handle) -> Result<Self> {
        let config = config(model)?;
        let groups = config["instance_group"].as_array().into_iter().flatten();
        let instances = groups.filter_map(|group| group["count"].as_u64()).sum::<u64>().max(1) as usize;
        // Each instance has a thread of its own. The pool adds only as many as leave one for each core.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = parameter(&config, "threads")?.unwrap_or((cores + 1).saturating_sub(instances));
        let most_examples = parameter(&config, "max_batch_size")?.unwrap_or(0);
        let memory = parameter(&config, "memory_limit")?;
        let pool = Arc::new(Pool::new(threads));
        let served = Served::load(&folder(model)?, most_examples, |options| {
            memory.into_iter().fold(options.executor(pool.clone()), tfport_model::Options::memory_limit)
        })?;
        Ok(Self { served, pool, queue: Queue::default() })
    }
}

fn folder(model: Handle) -> Result<PathBuf> {
    let mut location = null();
    let mut version = 0;
    call!(api::TRITONBACKEND_ModelRepository(model, &mut 0, &mut location))?;
    call!(api::TRITONBACKEND_ModelVersion(model, &mut version))?;
    // SAFETY: Triton gave a C string, which lasts as long as the model.
    let location = OsStr::from_bytes(unsafe { CStr::from_ptr(location) }.to_bytes());
    Ok(Path::new(location).join(version.to_string()))
}

fn config(model: Handle) -> Result<Value> {
    let mut message = null_mut();
    let mut text = null();
    let mut length = 0;
    call!(api::TRITONBACKEND_ModelConfig(model, 1, &mut message))?;
    call!(api::TRITONSERVER_MessageSerializeToJson(message, &mut text, &mut length))?;
    // SAFETY: the text lasts until the message is deleted.
    let config = serde_json::from_slice(unsafe { api::slice(text, length) }).map_err(Error::new);
    call!(api::TRITONSERVER_MessageDelete(message))?;
    config
}

fn parameter(config: &Value, key: &str) -> Result<Option<usize>> {
    let parse = |text: &str| {
        let problem = |_| Error::new(format_args!("the parameter `{key}` must be a whole number, not {text:?}"));
        text.trim().parse().map_err(problem)
    };
    config["parameters"][key]["string_value"].as_str().map(parse).transpose()
}
