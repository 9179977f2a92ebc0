//! Shares a loop between the threads of an [`Executor`].
//!
//! A session names its executor with [`with_executor`] for the length of a run, so kernels need not pass it along.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use crate::Pool;

/// Several tasks per thread even out their speeds.
const TASKS_PER_THREAD: usize = 4;
/// Below about this many nanoseconds of work, sharing costs more than it saves.
const WORTH_SHARING: usize = 10_000;

/// Lends threads to the steps that are large enough to share. A host with threads of its own implements this.
pub trait Executor: Send + Sync + std::fmt::Debug {
    /// How many threads may work on one step, the caller's among them.
    fn threads(&self) -> usize;

    /// Calls `work` with each of `0..threads`, side by side, and returns when those calls have ended.
    ///
    /// Each call takes tasks until none are left, so any may be skipped if no thread is free. None of them panics.
    fn run(&self, threads: usize, work: &(dyn Fn(usize) + Sync));
}

/// The executor that does all the work on the caller's thread.
#[derive(Debug, Clone, Copy, Default)]
pub struct OneThread;

impl Executor for OneThread {
    fn threads(&self) -> usize {
        1
    }

    fn run(&self, _: usize, work: &(dyn Fn(usize) + Sync)) {
        work(0);
    }
}

static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);

thread_local!(static CURRENT: Cell<Option<*const dyn Executor>> = const { Cell::new(None) });

/// Does `work` with `executor` in place of the default one. A model's sessions keep to the one that it was loaded with.
pub fn with_executor<T>(executor: &dyn Executor, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<*const dyn Executor>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0);
        }
    }
    // SAFETY: this only forgets the lifetime, and `Restore` takes the pointer out again before the borrow ends.
    let executor = unsafe { std::mem::transmute::<&dyn Executor, *const dyn Executor>(executor) };
    let _restore = Restore(CURRENT.replace(Some(executor)));
    work()
}

fn with_current<T>(work: impl FnOnce(&dyn Executor) -> T) -> T {
    // A table or a ragged tensor that is used by itself has no steps in quick succession, so nothing is worth a spin.
    static UNOWNED: LazyLock<Pool> = LazyLock::new(|| Pool::new(cores()).spin(Duration::ZERO));
    match CURRENT.get() {
        // SAFETY: the `with_executor` that stored it is still running, further up this thread's stack.
        Some(executor) => work(unsafe { &*executor }),
        None => work(&*UNOWNED),
    }
}

/// Bounds the threads that one step uses, the caller's among them, on every executor.
pub fn set_limit(threads: usize) {
    LIMIT.store(threads.max(1), Relaxed);
}

/// How many threads may work at once.
pub fn limit() -> usize {
    with_current(|executor| executor.threads()).clamp(1, LIMIT.load(Relaxed))
}

pub(crate) fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
}

/// How many tasks to cut about `nanoseconds` of work into.
#[inline]
pub fn tasks_for(nanoseconds: usize) -> usize {
    if nanoseconds < WORTH_SHARING {
        return 1;
    }
    match limit() {
        1 => 1,
        threads => threads.saturating_mul(TASKS_PER_THREAD).min(nanoseconds / (WORTH_SHARING / 2)),
    }
}

/// A loop's tasks. They are handed out here, so that each runs exactly once whatever an executor does.
struct Tasks<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    count: usize,
    claimed: AtomicUsize,
    from_front: AtomicUsize,
    from_back: AtomicUsize,
    panicked: AtomicBool,
}

impl Tasks<'_> {
    /// The first thread takes tasks from the front and the others from the back, so that from step to step each core
    /// tends to meet the data that it wrote.
    fn claim(&self, thread: usize) -> Option<usize> {
        (self.claimed.fetch_add(1, Relaxed) < self.count).then(|| match thread {
            0 => self.from_front.fetch_add(1, Relaxed),
            _ => self.count - 1 - self.from_back.fetch_add(1, Relaxed),
        })
    }

    /// A panic is kept from the executor, which may not be Rust's.
    fn work(&self, thread: usize) {
        let take_all = || std::iter::from_fn(|| self.claim(thread)).for_each(self.task);
        if catch_unwind(AssertUnwindSafe(|| with_executor(&OneThread, take_all))).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}

/// Calls `task` with each of `0..count`. A loop inside a task is not shared again.
pub fn for_each(count: usize, task: &(dyn Fn(usize) + Sync)) {
    let threads = limit().min(count);
    if threads <= 1 {
        return (0..count).for_each(task);
    }
    let tasks =
        Tasks { task, count, claimed: 0.into(), from_front: 0.into(), from_back: 0.into(), panicked: false.into() };
    with_current(|executor| executor.run(threads, &|thread| tasks.work(thread)));
    // The executor may have skipped every call.
    tasks.work(0);
    assert!(!tasks.panicked.into_inner(), "a parallel task panicked");
}

/// A buffer of which each task writes its own part.
#[derive(Clone, Copy)]
pub(crate) struct SharedOutput<T>(*mut T);

// SAFETY: users write disjoint parts, and say why where they do.
unsafe impl<T: Send> Sync for SharedOutput<T> {}

impl<T> SharedOutput<T> {
    pub(crate) fn new(buffer: &mut [T]) -> Self {
        Self(buffer.as_mut_ptr())
    }

    pub(crate) fn at(&self, offset: usize) -> *mut T {
        self.0.wrapping_add(offset)
    }
}

/// Cuts `out` between rows of `width` elements, if `nanoseconds` of work are worth it, and calls `task` with each
/// part's first row and the part.
#[inline]
pub fn for_rows<T: Send>(out: &mut [T], width: usize, nanoseconds: usize, task: &(dyn Fn(usize, &mut [T]) + Sync)) {
    if out.is_empty() {
        return;
    }
    match tasks_for(nanoseconds) {
        1 => task(0, out),
        tasks => {
            let rows = out.len().div_ceil(width);
            let share = rows.div_ceil(tasks);
            let length = out.len();
            let start = |part: usize| (part * share * width).min(length);
            for_parts(out, rows.div_ceil(share), &start, &|part, out| task(part * share, out));
        }
    }
}

/// Calls `task` with each of `count` parts of `out`. Part `i` runs from `start(i)` to `start(i + 1)`.
pub fn for_parts<T: Send>(
    out: &mut [T],
    count: usize,
    start: &dyn Fn(usize) -> usize,
    task: &(dyn Fn(usize, &mut [T]) + Sync),
) {
    const MOST: usize = 256;
    let shared = SharedOutput::new(out);
    let mut starts = [0; MOST + 1];
    for first in (0..count).step_by(MOST) {
        let starts = &mut starts[..=MOST.min(count - first)];
        starts.iter_mut().zip(first..).for_each(|(slot, part)| *slot = start(part));
        assert!(starts.is_sorted() && starts[starts.len() - 1] <= out.len());
        for_each(starts.len() - 1, &|part| {
            // SAFETY: the starts are sorted and inside `out`, and each part is handed out once.
            let out =
                unsafe { std::slice::from_raw_parts_mut(shared.at(starts[part]), starts[part + 1] - starts[part]) };
            task(first + part, out);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes each call this many times, on the caller's thread.
    #[derive(Debug)]
    struct Repeating(usize);

    impl Executor for Repeating {
        fn threads(&self) -> usize {
            3
        }

        fn run(&self, threads: usize, work: &(dyn Fn(usize) + Sync)) {
            (0..threads * self.0).rev().for_each(|call| work(call % threads));
        }
    }

    fn assert_every_row_is_written_once() {
        for length in 0..300 {
            let mut out = vec![0; length];
            for_rows(&mut out, 7, usize::MAX, &|first, part| {
                part.iter_mut().zip(first * 7..).for_each(|(cell, index)| *cell += index);
            });
            assert!(out.into_iter().eq(0..length));
        }
    }

    #[test]
    fn every_row_is_written_once_on_any_executor_whoever_else_is_running() {
        let executors: [&dyn Executor; 4] = [&Pool::new(4), &OneThread, &Repeating(0), &Repeating(2)];
        std::thread::scope(|scope| {
            for executor in executors.repeat(3) {
                scope.spawn(move || with_executor(executor, assert_every_row_is_written_once));
            }
            assert_every_row_is_written_once();
        });
    }

    #[test]
    fn an_executor_holds_only_for_its_work_and_not_inside_tasks() {
        with_executor(&Repeating(1), || {
            assert!(catch_unwind(|| with_executor(&OneThread, || assert_ne!(limit(), 1))).is_err());
            assert_eq!(limit(), 3);
            for_each(5, &|_| assert_eq!(tasks_for(usize::MAX), 1));
        });
        assert_eq!(limit(), cores());
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_workers_usable() {
        with_executor(&Pool::new(3), || {
            assert!(catch_unwind(|| for_each(8, &|task| assert_ne!(task, 7))).is_err());
            let sum = AtomicUsize::new(0);
            for_each(5, &|task| _ = sum.fetch_add(task, Relaxed));
            assert_eq!(sum.into_inner(), 10);
        });
    }
}
