//! Lets a host, such as Python on Ctrl-C, stop a run between two steps.

use std::cell::Cell;

use tfport_ir::{Diagnostic, ErrorKind};

thread_local!(static SHOULD_STOP: Cell<Option<fn() -> bool>> = const { Cell::new(None) });

/// Does `work`. Before each step, the runs that it makes on this thread ask `should_stop`, and fail if it says yes.
pub fn interruptible<T>(should_stop: fn() -> bool, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<fn() -> bool>);
    impl Drop for Restore {
        fn drop(&mut self) {
            SHOULD_STOP.set(self.0);
        }
    }
    let _restore = Restore(SHOULD_STOP.replace(Some(should_stop)));
    work()
}

#[inline]
pub(crate) fn check() -> Result<(), Diagnostic> {
    match SHOULD_STOP.get() {
        Some(should_stop) if should_stop() => {
            Err(Diagnostic::new("the run was interrupted").with_kind(ErrorKind::Limit))
        }
        _ => Ok(()),
    }
}
