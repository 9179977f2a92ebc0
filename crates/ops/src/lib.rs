//! `libtfport_ops.so`: the operator with which onnxruntime runs a model's feature preprocessing on tfport's runtime.
//!
//! The node holds the cut-off GraphDef, so the ONNX file needs no other. `tfport_onnx::Preprocess` states its form.

mod api;
mod kernel;
mod threads;
mod values;

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use ort_sys::{
    ONNXTensorElementDataType, OrtApi, OrtApiBase, OrtCustomOp, OrtCustomOpDomain,
    OrtCustomOpInputOutputCharacteristic, OrtKernelContext, OrtKernelInfo, OrtMemType, OrtSessionOptions, OrtStatusPtr,
};
use tfport_model::{Error, Result};
use tfport_onnx::Preprocess;
use tfport_serving::c_text;

use crate::api::{Api, call};
use crate::kernel::Kernel;

/// onnxruntime 1.17 is the first to lend an operator its threads.
const API_VERSION: u32 = 17;

/// What onnxruntime calls when the library is registered with a session's options.
#[unsafe(no_mangle)]
extern "system" fn RegisterCustomOps(options: *mut OrtSessionOptions, base: &OrtApiBase) -> OrtStatusPtr {
    // SAFETY: these tables last as long as onnxruntime, and every release has the first.
    let (api, oldest) = unsafe { ((base.GetApi)(API_VERSION).as_ref(), &*(base.GetApi)(1)) };
    Api(api.unwrap_or(oldest)).entry(|| {
        let api = Api(api.ok_or_else(|| Error::new("tfport's operators need onnxruntime 1.17 or later"))?);
        let domain = domain(api)?;
        call!(api, AddCustomOpDomain(options, domain))
    })
}

/// A domain must outlast every session that has it, so one is made, and kept.
fn domain(api: Api) -> Result<*mut OrtCustomOpDomain> {
    static ADDRESS: Mutex<usize> = Mutex::new(0);
    let mut address = ADDRESS.lock().unwrap_or_else(PoisonError::into_inner);
    if *address == 0 {
        let mut domain = null_mut();
        call!(api, CreateCustomOpDomain(c_text(Preprocess::DOMAIN).as_ptr(), &mut domain))?;
        call!(api, CustomOpDomain_Add(domain, &OPERATOR))?;
        *address = domain.expose_provenance();
    }
    Ok(std::ptr::with_exposed_provenance_mut(*address))
}

/// A function of the operator that always gives the same answer.
macro_rules! always {
    ($value:expr => $ty:ty $(, $index:ty)?) => {{
        extern "system" fn answer(_: *const OrtCustomOp $(, _: $index)?) -> $ty {
            $value
        }
        Some(answer)
    }};
}

const ANY_TYPE: ONNXTensorElementDataType = ONNXTensorElementDataType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
const ANY_NUMBER: OrtCustomOpInputOutputCharacteristic = OrtCustomOpInputOutputCharacteristic::INPUT_OUTPUT_VARIADIC;

/// It has one input and one output, each of which stands for any number of tensors of any types.
static OPERATOR: OrtCustomOp = OrtCustomOp {
    version: API_VERSION,
    GetName: always!(Preprocess::OP.as_ptr() => *const std::ffi::c_char),
    GetExecutionProviderType: always!(std::ptr::null() => *const std::ffi::c_char),
    GetStartVersion: always!(1 => i32),
    GetEndVersion: always!(i32::MAX => i32),

    GetInputTypeCount: always!(1 => usize),
    GetInputType: always!(ANY_TYPE => ONNXTensorElementDataType, usize),
    GetInputCharacteristic: always!(ANY_NUMBER => OrtCustomOpInputOutputCharacteristic, usize),
    GetInputMemoryType: always!(OrtMemType::OrtMemTypeDefault => OrtMemType, usize),
    GetVariadicInputMinArity: always!(0 => i32),
    GetVariadicInputHomogeneity: always!(0 => i32),

    GetOutputTypeCount: always!(1 => usize),
    GetOutputType: always!(ANY_TYPE => ONNXTensorElementDataType, usize),
    GetOutputCharacteristic: always!(ANY_NUMBER => OrtCustomOpInputOutputCharacteristic, usize),
    GetVariadicOutputMinArity: always!(1 => i32),
    GetVariadicOutputHomogeneity: always!(0 => i32),
    // The file states the outputs' types and shapes.
    InferOutputShapeFn: None,

    CreateKernelV2: Some(create),
    KernelComputeV2: Some(compute),
    KernelDestroy: Some(destroy),
    // These cannot return an error.
    CreateKernel: None,
    KernelCompute: None,
};

unsafe extern "system" fn create(
    _: *const OrtCustomOp,
    api: *const OrtApi,
    info: *const OrtKernelInfo,
    kernel: *mut *mut c_void,
) -> OrtStatusPtr {
    // SAFETY: onnxruntime passes its table of functions.
    let api = Api(unsafe { &*api });
    api.entry(|| {
        let made = Box::new(Kernel::new(api, info)?);
        // SAFETY: onnxruntime passes a place for the kernel.
        unsafe { kernel.write(Box::into_raw(made).cast()) };
        Ok(())
    })
}

unsafe extern "system" fn compute(kernel: *mut c_void, context: *mut OrtKernelContext) -> OrtStatusPtr {
    // SAFETY: this is what `create` made. Runs on other threads share it.
    let kernel = unsafe { &*kernel.cast::<Kernel>() };
    kernel.api.entry(|| kernel.compute(context))
}

unsafe extern "system" fn destroy(kernel: *mut c_void) {
    if !kernel.is_null() {
        // SAFETY: this is what `create` made, and its session has ended.
        let kernel = unsafe { Box::from_raw(kernel.cast::<Kernel>()) };
        let _ = tfport_serving::contained(|| {
            drop(kernel);
            Ok(())
        });
    }
}
