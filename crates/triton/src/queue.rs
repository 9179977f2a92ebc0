//! The requests that wait to be joined.
//!
//! Triton's own batcher needs every input to have the same first size, so it can take neither a ragged feature nor one
//! user with many items. So the backend gets requests one by one, and joins those that arrive during a run.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::request::Pending;

/// Further requests stay in Triton's queue.
const CAPACITY: usize = 64;

#[derive(Default)]
pub struct Queue {
    waiting: Mutex<VecDeque<Pending>>,
    has_requests: Condvar,
    has_room: Condvar,
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, VecDeque<Pending>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, requests: Vec<Pending>) {
        let waiting = self.has_room.wait_while(self.lock(), |waiting| waiting.len() >= CAPACITY);
        waiting.unwrap_or_else(PoisonError::into_inner).extend(requests);
        self.has_requests.notify_one();
    }

    /// Waits until there are requests, or until `is_closing` is set, and takes all that there are.
    pub fn take(&self, is_closing: &AtomicBool) -> Vec<Pending> {
        let is_idle = |waiting: &mut VecDeque<_>| waiting.is_empty() && !is_closing.load(Ordering::SeqCst);
        let taken = self
            .has_requests
            .wait_while(self.lock(), is_idle)
            .unwrap_or_else(PoisonError::into_inner)
            .drain(..)
            .collect();
        self.has_room.notify_all();
        taken
    }

    /// Sets `is_closing`, for a thread that may be waiting in [`Queue::take`].
    pub fn close(&self, is_closing: &AtomicBool) {
        let _waiting = self.lock();
        is_closing.store(true, Ordering::SeqCst);
        self.has_requests.notify_all();
    }
}
