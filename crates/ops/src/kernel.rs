//! One node of a session: its loaded graph, and a session of tfport's for each run that is under way.

use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ort_sys::{OrtKernelContext, OrtKernelInfo};
use tfport_ir::ensure;
use tfport_model::{Error, Feed, Model, Options, Result, Session};
use tfport_onnx::Preprocess;
use tfport_serving::c_text;
use tfport_tensor::Tensor;

use crate::api::{Api, call};
use crate::threads::HostThreads;
use crate::values;

pub struct Kernel {
    pub api: Api,
    model: Model,
    /// The graph's tensor for each of the node's inputs, and for each of its outputs.
    inputs: Vec<String>,
    outputs: Vec<String>,
    idle: Mutex<Vec<Session>>,
}

impl Kernel {
    pub fn new(api: Api, info: *const OrtKernelInfo) -> Result<Self> {
        let names = |name| {
            let names = attribute(api, info, name)?;
            let texts = names.as_strings()?.iter().map(|text| String::from_utf8(text.to_vec()).map_err(Error::new));
            texts.collect::<Result<Vec<_>>>()
        };
        let inputs = names(Preprocess::INPUTS)?;
        let outputs = names(Preprocess::OUTPUTS)?;
        let options = Options::new().inputs(&inputs).outputs(&outputs).executor(Arc::new(HostThreads));
        let graph = attribute(api, info, Preprocess::GRAPH)?;
        let model = Model::of_graph_def(graph.bytes().to_vec(), &options)?;
        model.prepare()?;
        Ok(Self { api, model, inputs, outputs, idle: Mutex::default() })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Session>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn compute(&self, context: *mut OrtKernelContext) -> Result<()> {
        let api = self.api;
        let mut output_count = 0;
        call!(api, KernelContext_GetOutputCount(context, &mut output_count))?;
        ensure!(output_count == self.outputs.len(), "the node's outputs are not those that it lists");
        let mut feed = Feed::new();
        for (index, name) in self.inputs.iter().enumerate() {
            let mut value = null();
            call!(api, KernelContext_GetInput(context, index, &mut value))?;
            ensure!(!value.is_null(), "the node lacks its input `{name}`");
            feed.insert(name, values::read(api, value)?);
        }

        let mut session = self.idle().pop().unwrap_or_else(|| self.model.session());
        let results = HostThreads::lend(api, context, || session.run(&feed));
        let written = results.and_then(|results| {
            results.iter().enumerate().try_for_each(|(index, (_, tensor))| values::write(api, context, index, tensor))
        });
        self.idle().push(session);
        written
    }
}

fn attribute(api: Api, info: *const OrtKernelInfo, name: &str) -> Result<Tensor> {
    let mut allocator = null_mut();
    let mut value = null_mut();
    call!(api, GetAllocatorWithDefaultOptions(&mut allocator))?;
    call!(api, KernelInfoGetAttribute_tensor(info, c_text(name).as_ptr(), allocator, &mut value))?;
    let tensor = values::read(api, value);
    // SAFETY: the value is ours, and has been copied.
    unsafe { (api.0.ReleaseValue)(value) };
    tensor
}
