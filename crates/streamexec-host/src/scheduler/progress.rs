//! How many of a queue's tasks have finished, and whether a waiter has to be woken. No lock is
//! taken for a task that nobody waits for.
//!
//! `cargo xtask model` also builds this file on `loom`'s atomics, so it uses nothing else.

use super::atomic::AtomicU64;
use super::atomic::Ordering::{AcqRel, Acquire, Relaxed};

pub(super) struct Progress {
    done: AtomicU64,
    /// The count that the first waker waits for. It changes only under the queue's lock.
    wake_at: AtomicU64,
}

impl Progress {
    pub fn new() -> Self {
        Self { done: AtomicU64::new(0), wake_at: AtomicU64::new(u64::MAX) }
    }

    /// The caller then sees all that these tasks wrote.
    #[inline]
    pub fn done(&self) -> u64 {
        self.done.load(Acquire)
    }

    /// Returns whether a waker may be due.
    #[inline]
    pub fn finish_one(&self) -> bool {
        self.done.fetch_add(1, AcqRel) + 1 >= self.wake_at.load(Relaxed)
    }

    /// Returns whether the count has been reached. This and `finish_one` both update `done`, so
    /// whichever does that later sees what the other has done.
    pub fn ask_to_wake_at(&self, count: u64) -> bool {
        self.wake_at.fetch_min(count, Relaxed);
        self.done.fetch_add(0, AcqRel) >= count
    }

    /// Any value that another thread may still see is no later than this one.
    pub fn postpone_wake(&self, count: u64) {
        self.wake_at.store(count, Relaxed);
    }
}
