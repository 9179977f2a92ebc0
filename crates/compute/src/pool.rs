//! The default executor: rayon's threads, which stay at hand between one step and the next.
//!
//! A model runs many shared steps of some tens of microseconds each, which is about what waking a thread takes. So a
//! step is not a rayon scope, which would wait for every thread to wake. It is posted on a board, where the caller starts
//! on it at once, and whichever helpers arrive in time join in.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::threads::{Executor, cores};

const DEFAULT_SPIN: Duration = Duration::from_micros(300);

/// An executor with threads of its own. They start at the first large step, and are joined when it is dropped.
///
/// It serves one step at a time. A caller that finds it busy works alone.
#[derive(Debug)]
pub struct Pool {
    threads: usize,
    spin: Duration,
    board: Arc<Board>,
    /// `None` if the system would not start them.
    workers: OnceLock<Option<Workers>>,
}

impl Pool {
    /// A pool for steps of up to `threads` threads, the caller's among them.
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.max(1), spin: DEFAULT_SPIN, board: Arc::default(), workers: OnceLock::new() }
    }

    /// How long an idle thread watches for the next step before it sleeps. The default is 300 microseconds.
    #[must_use]
    pub fn spin(mut self, spin: Duration) -> Self {
        self.spin = spin;
        self
    }

    /// The default executor, with a thread per core. Those who use it at the same time get the same one.
    pub fn shared() -> Arc<Self> {
        static IN_USE: Mutex<Weak<Pool>> = Mutex::new(Weak::new());
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        let pool = in_use.upgrade().unwrap_or_else(|| Arc::new(Self::new(cores())));
        *in_use = Arc::downgrade(&pool);
        pool
    }

    /// Says that steps are about to come, so that the threads wake while the caller prepares. It starts none.
    #[doc(hidden)]
    pub fn wake(&self) {
        if self.workers.get().is_some() {
            self.call_helpers(self.threads - 1);
        }
    }

    /// Sees to it that `wanted` helpers are at the board, or on their way.
    fn call_helpers(&self, wanted: usize) {
        let Some(workers) = self.workers.get_or_init(|| Workers::start(self.threads - 1)) else { return };
        for _ in self.board.helpers.load(SeqCst)..wanted {
            self.board.helpers.fetch_add(1, SeqCst);
            let board = self.board.clone();
            let spin = self.spin;
            workers.rayon.spawn(move || board.help(spin));
        }
    }
}

impl Executor for Pool {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, threads: usize, work: &(dyn Fn(usize) + Sync)) {
        let threads = threads.min(self.threads);
        if threads <= 1 || self.board.is_taken.swap(true, SeqCst) {
            return work(0);
        }
        let step = Step { work, threads, next_thread: 1.into() };
        self.board.step.store(std::ptr::from_ref(&step).cast_mut().cast(), SeqCst);
        let _posting = Posting(&self.board);
        self.board.posted.fetch_add(1, SeqCst);
        self.call_helpers(threads - 1);
        work(0);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.is_closed.store(true, SeqCst);
        if let Some(Some(workers)) = self.workers.take() {
            workers.join();
        }
    }
}

#[derive(Debug)]
struct Workers {
    rayon: ThreadPool,
    handles: Vec<JoinHandle<()>>,
    process: u32,
}

impl Workers {
    fn start(count: usize) -> Option<Self> {
        let mut handles = Vec::new();
        let builder = ThreadPoolBuilder::new().num_threads(count).spawn_handler(|worker| {
            let name = format!("tfport-{}", worker.index() + 1);
            handles.push(thread::Builder::new().name(name).spawn(|| worker.run())?);
            Ok(())
        });
        let rayon = builder.build().ok()?;
        Some(Self { rayon, handles, process: std::process::id() })
    }

    fn join(self) {
        // A forked process, such as one of Python's `multiprocessing`, has the handles but not the threads.
        if self.process != std::process::id() {
            return std::mem::forget(self);
        }
        drop(self.rayon);
        self.handles.into_iter().for_each(|handle| _ = handle.join());
    }
}

struct Step<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    threads: usize,
    next_thread: AtomicUsize,
}

/// Where a caller and the helpers meet.
#[derive(Debug, Default)]
struct Board {
    /// Whether a caller is using it.
    is_taken: AtomicBool,
    is_closed: AtomicBool,
    /// That caller's step, or null.
    step: AtomicPtr<Step<'static>>,
    /// How many steps there have been.
    posted: AtomicUsize,
    /// The helpers that are here or have been called.
    helpers: AtomicUsize,
    /// Those of them that may be reading `step`.
    readers: AtomicUsize,
}

impl Board {
    /// Joins each step that is posted, until there has been no work for `spin`.
    fn help(&self, spin: Duration) {
        let mut seen = None;
        let mut idle_since = Instant::now();
        while !self.is_closed.load(Relaxed) {
            let posted = self.posted.load(SeqCst);
            if seen != Some(posted) {
                seen = Some(posted);
                if self.join_step() {
                    idle_since = Instant::now();
                }
            } else if idle_since.elapsed() < spin {
                std::hint::spin_loop();
            } else {
                self.helpers.fetch_sub(1, SeqCst);
                // A caller that posted just now may have counted on this helper.
                if self.posted.load(SeqCst) == posted {
                    return;
                }
                self.helpers.fetch_add(1, SeqCst);
            }
        }
    }

    /// False if the step has all the threads that it wants. Coming too late counts as work, or a helper that is slow
    /// to wake would never be there in time.
    fn join_step(&self) -> bool {
        self.readers.fetch_add(1, SeqCst);
        // SAFETY: before a step is dropped, its `Posting` clears the pointer and then waits until there are no readers.
        let step = unsafe { self.step.load(SeqCst).as_ref() };
        let is_wanted = step.is_none_or(|step| {
            let thread = step.next_thread.fetch_add(1, Relaxed);
            if thread < step.threads {
                (step.work)(thread);
            }
            thread < step.threads
        });
        self.readers.fetch_sub(1, SeqCst);
        is_wanted
    }
}

/// Takes a step off the board when it is dropped, and waits for the helpers that have joined it.
struct Posting<'a>(&'a Board);

impl Drop for Posting<'_> {
    fn drop(&mut self) {
        const SPINS_BEFORE_YIELDING: u32 = 1 << 12;
        self.0.step.store(null_mut(), SeqCst);
        let mut spins = 0u32;
        while self.0.readers.load(SeqCst) != 0 {
            spins = spins.saturating_add(1);
            if spins < SPINS_BEFORE_YIELDING { std::hint::spin_loop() } else { thread::yield_now() }
        }
        self.0.is_taken.store(false, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn every_thread_comes_to_a_step_that_lasts() {
        for spin in [Duration::ZERO, Duration::from_micros(20), DEFAULT_SPIN] {
            let pool = Pool::new(3).spin(spin);
            for _ in 0..200 {
                let all = Barrier::new(3);
                let numbers = AtomicUsize::new(0);
                pool.run(3, &|thread| {
                    all.wait();
                    numbers.fetch_add(1 << thread, Relaxed);
                });
                assert_eq!(numbers.into_inner(), 0b111);
            }
        }
    }

    #[test]
    fn threads_have_ended_once_the_pool_is_dropped() {
        thread_local!(static HELD: RefCell<Option<Arc<()>>> = const { RefCell::new(None) });
        let token = Arc::new(());
        let pool = Pool::new(2).spin(Duration::MAX);
        let both = Barrier::new(2);
        pool.run(2, &|thread| {
            HELD.set((thread == 1).then(|| token.clone()));
            both.wait();
        });
        assert_eq!(Arc::strong_count(&token), 2);
        drop(pool);
        assert_eq!(Arc::strong_count(&token), 1);
    }
}
