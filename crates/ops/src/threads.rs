//! Shares tfport's large steps between the threads of the onnxruntime session, so that the library starts none.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::LazyLock;

use ort_sys::OrtKernelContext;
use tfport_runtime::Executor;

use crate::api::{Api, call};

thread_local! {
    /// The call of the operator that this thread is in. Only through that does onnxruntime lend its threads.
    static CALL: Cell<Option<(Api, *mut OrtKernelContext)>> = const { Cell::new(None) };
}

#[derive(Debug)]
pub struct HostThreads;

impl HostThreads {
    /// Does `work` with the threads of `context`.
    pub fn lend<T>(api: Api, context: *mut OrtKernelContext, work: impl FnOnce() -> T) -> T {
        struct Withdraw;
        impl Drop for Withdraw {
            fn drop(&mut self) {
                CALL.set(None);
            }
        }
        CALL.set(Some((api, context)));
        let _withdraw = Withdraw;
        work()
    }
}

type Work<'a> = &'a (dyn Fn(usize) + Sync);

impl Executor for HostThreads {
    /// onnxruntime does not say how many it has. If they are fewer, it makes the calls in turn.
    fn threads(&self) -> usize {
        static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
        if CALL.get().is_some() { *CORES } else { 1 }
    }

    fn run(&self, threads: usize, work: Work<'_>) {
        unsafe extern "C" fn task(work: *mut c_void, thread: usize) {
            // SAFETY: `run` passes its `work`, and returns only after every task.
            unsafe { (*work.cast::<Work<'_>>())(thread) }
        }
        let Some((api, context)) = CALL.get() else { return };
        // If this fails, the caller does whatever is left.
        let _ = call!(api, KernelContext_ParallelFor(context, task, threads, 0, (&raw const work).cast_mut().cast()));
    }
}
