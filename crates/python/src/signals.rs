//! Ctrl-C during a run. Python handles a signal only when it is asked to, so a run asks between its steps.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::exception;

/// Asking takes the GIL, which another thread may hold for a while.
const PAUSE: Duration = Duration::from_millis(100);

thread_local! {
    static LAST_ASKED: Cell<Instant> = Cell::new(Instant::now());
    /// What a signal's handler raised.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

fn should_stop() -> bool {
    if LAST_ASKED.get().elapsed() < PAUSE {
        return RAISED.with_borrow(Option::is_some);
    }
    let handled = Python::attach(|py| py.check_signals());
    LAST_ASKED.set(Instant::now());
    RAISED.with_borrow_mut(|raised| {
        *raised = raised.take().or(handled.err());
        raised.is_some()
    })
}

/// Does `work` without the GIL. Its runs stop if a signal's handler raises, as that of Ctrl-C does.
pub fn interruptibly<T: Send>(py: Python<'_>, work: impl FnOnce() -> tfport::Result<T> + Send) -> PyResult<T> {
    LAST_ASKED.set(Instant::now());
    let result = py.detach(|| tfport_runtime::interruptible(should_stop, work));
    RAISED.take().map_or_else(|| result.map_err(exception), Err)
}
