//! One instance of a model, which does one run at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use tfport_model::{Error, Result};
use tfport_runtime::Pool;
use tfport_serving::{Served, Worker, contained};

use crate::api::{self, Handle, call};
use crate::model::Model;
use crate::request::Pending;

pub enum Instance {
    /// Answers each request on Triton's thread.
    Direct(Box<Runner>),
    /// Triton's thread only queues requests, so that they gather while this one runs the model.
    Joining { model: Arc<Model>, is_closing: Arc<AtomicBool>, thread: Option<JoinHandle<()>> },
}

impl Instance {
    pub fn start(instance: Handle, model: Arc<Model>) -> Result<Self> {
        let mut runner =
            Runner { instance, served: model.served.clone(), pool: model.pool.clone(), worker: model.served.worker() };
        if !model.served.joins_requests() {
            return Ok(Self::Direct(Box::new(runner)));
        }
        let is_closing = Arc::new(AtomicBool::new(false));
        let serve = {
            let model = model.clone();
            let is_closing = is_closing.clone();
            move || loop {
                // The last turn takes whatever was queued before the instance began to close.
                let is_last = is_closing.load(Ordering::SeqCst);
                let requests = model.queue.take(&is_closing);
                let _ = contained(|| {
                    runner.answer(requests);
                    Ok(())
                });
                if is_last {
                    break;
                }
            }
        };
        let thread = thread::Builder::new().name("tfport".into()).stack_size(STACK).spawn(serve).map_err(Error::new)?;
        Ok(Self::Joining { model, is_closing, thread: Some(thread) })
    }

    pub fn execute(&mut self, requests: Vec<Pending>) {
        match self {
            Self::Direct(runner) => runner.answer(requests),
            Self::Joining { model, .. } => model.queue.add(requests),
        }
    }
}

/// As much as Triton's own threads have.
const STACK: usize = 8 << 20;

impl Drop for Instance {
    fn drop(&mut self) {
        if let Self::Joining { model, is_closing, thread } = self {
            model.queue.close(is_closing);
            thread.take().into_iter().for_each(|thread| _ = thread.join());
        }
    }
}

pub struct Runner {
    instance: Handle,
    served: Arc<Served>,
    pool: Arc<Pool>,
    worker: Worker,
}

// SAFETY: the handle is only used to report statistics, which Triton takes from any thread.
unsafe impl Send for Runner {}

impl Runner {
    fn answer(&mut self, arrived: Vec<Pending>) {
        self.pool.wake();
        let mut pending = Vec::new();
        let mut requests = Vec::new();
        let mut start = api::now();
        for request in arrived {
            match contained(|| self.served.request(|name| request.input(name))) {
                Ok(read) => {
                    pending.push(Some(request));
                    requests.push(read);
                }
                Err(error) => request.finish(Err(error), self.instance, [start; 3]),
            }
        }
        for group in self.worker.group(&mut requests) {
            let compute_start = api::now();
            let answers = self.worker.answer(&group.iter().map(|&member| &requests[member]).collect::<Vec<_>>());
            let compute_end = api::now();
            let answered = answers.iter().filter(|answer| answer.is_ok()).count() as u64;
            if answered > 0 {
                let _ = call!(api::TRITONBACKEND_ModelInstanceReportBatchStatistics(
                    self.instance,
                    answered,
                    start,
                    compute_start,
                    compute_end,
                    compute_end
                ));
            }
            for (member, answer) in group.into_iter().zip(answers) {
                let request = pending[member].take().expect("each request is in one group");
                let outputs = answer.and_then(|outputs| request.chosen(&self.served, &outputs));
                request.finish(outputs, self.instance, [start, compute_start, compute_end]);
            }
            start = api::now();
        }
    }
}
