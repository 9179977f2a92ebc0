//! Worker threads that join a loop within a microsecond.
//!
//! A model runs many parallel steps of some tens of microseconds each, so workers spin briefly between them where a
//! general pool would sleep. The caller always works too, and never waits for a worker that has not joined.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// How long an idle worker stays awake.
const SPIN: Duration = Duration::from_micros(300);
/// Several tasks per thread even out their speeds.
const TASKS_PER_THREAD: usize = 4;
/// Below about this many nanoseconds of work, sharing costs more than it saves.
const WORTH_SHARING: usize = 10_000;

static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);
static BUSY: AtomicBool = AtomicBool::new(false);
static JOB: AtomicPtr<Job<'static>> = AtomicPtr::new(null_mut());
static POSTED: AtomicUsize = AtomicUsize::new(0);
static JOINED: AtomicUsize = AtomicUsize::new(0);

thread_local!(static IN_TASK: Cell<bool> = const { Cell::new(false) });

/// Bounds the threads that one step uses, the caller's among them.
pub fn set_limit(threads: usize) {
    LIMIT.store(threads.max(1), Relaxed);
}

/// How many threads may work at once.
pub fn limit() -> usize {
    cores().min(LIMIT.load(Relaxed))
}

fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| thread::available_parallelism().map_or(1, usize::from))
}

/// How many tasks to cut about `nanoseconds` of work into.
#[inline]
pub fn tasks_for(nanoseconds: usize) -> usize {
    if nanoseconds < WORTH_SHARING || IN_TASK.get() {
        return 1;
    }
    match limit() {
        1 => 1,
        threads => (threads * TASKS_PER_THREAD).min(2 * nanoseconds / WORTH_SHARING),
    }
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    count: usize,
    /// The caller takes tasks from the front and workers from the back, so that from step to step each core tends to
    /// meet the data that it wrote.
    claimed: AtomicUsize,
    from_back: AtomicUsize,
    panicked: AtomicBool,
}

impl Job<'_> {
    fn work(&self, mut next: impl FnMut() -> usize) {
        IN_TASK.set(true);
        let finished = catch_unwind(AssertUnwindSafe(|| {
            while self.claimed.fetch_add(1, Relaxed) < self.count {
                (self.task)(next());
            }
        }));
        IN_TASK.set(false);
        self.panicked.fetch_or(finished.is_err(), Relaxed);
    }
}

fn serve(index: usize) {
    let mut seen = 0;
    loop {
        let idle_since = Instant::now();
        while POSTED.load(SeqCst) == seen {
            if idle_since.elapsed() > SPIN { thread::park() } else { std::hint::spin_loop() }
        }
        seen = POSTED.load(SeqCst);
        if index >= LIMIT.load(Relaxed) {
            thread::park();
            continue;
        }
        JOINED.fetch_add(1, SeqCst);
        // SAFETY: the job's owner clears `JOB` and then waits for `JOINED` to reach 0 before the job is dropped.
        if let Some(job) = unsafe { JOB.load(SeqCst).as_ref() } {
            job.work(|| job.count - 1 - job.from_back.fetch_add(1, Relaxed));
        }
        JOINED.fetch_sub(1, SeqCst);
    }
}

fn workers() -> &'static [Thread] {
    static WORKERS: OnceLock<Vec<Thread>> = OnceLock::new();
    WORKERS.get_or_init(|| {
        let spawn = |index| thread::Builder::new().name(format!("tfport-{index}")).spawn(move || serve(index));
        (1..cores()).filter_map(|index| Some(spawn(index).ok()?.thread().clone())).collect()
    })
}

/// Calls `task` with each of `0..count`. The caller does it all if the workers are serving someone else.
pub fn for_each(count: usize, task: &(dyn Fn(usize) + Sync)) {
    let helpers = LIMIT.load(Relaxed).min(count).saturating_sub(1);
    if helpers == 0 || BUSY.swap(true, SeqCst) {
        return (0..count).for_each(task);
    }
    let job = Job { task, count, claimed: 0.into(), from_back: 0.into(), panicked: false.into() };
    JOB.store(std::ptr::from_ref(&job).cast_mut().cast(), SeqCst);
    POSTED.fetch_add(1, SeqCst);
    workers().iter().take(helpers).for_each(Thread::unpark);
    let mut front = 0..;
    job.work(|| front.next().unwrap_or(0));
    JOB.store(null_mut(), SeqCst);
    let mut spins = 0u32;
    while JOINED.load(SeqCst) != 0 {
        spins = spins.saturating_add(1);
        if spins < 1 << 12 { std::hint::spin_loop() } else { thread::yield_now() }
    }
    BUSY.store(false, SeqCst);
    assert!(!job.panicked.load(Relaxed), "a parallel task panicked");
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

    #[test]
    fn every_row_is_written_once_whoever_else_is_running() {
        let fill = || {
            for length in 0..300 {
                let mut out = vec![0; length];
                for_rows(&mut out, 7, usize::MAX / 4, &|first, part| {
                    part.iter_mut().zip(first * 7..).for_each(|(cell, index)| *cell += index);
                });
                assert!(out.into_iter().eq(0..length));
            }
        };
        thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(fill))));
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_workers_usable() {
        assert!(catch_unwind(|| for_each(8, &|task| assert_ne!(task, 7))).is_err());
        let sum = AtomicUsize::new(0);
        for_each(5, &|task| _ = sum.fetch_add(task, Relaxed));
        assert_eq!(sum.into_inner(), 10);
    }
}
