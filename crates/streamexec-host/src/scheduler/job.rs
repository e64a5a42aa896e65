//! One task's parts, shared out among threads.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use streamexec_core::{Error, Result};

pub(super) type Body<'a> = dyn Fn(Range<u64>) -> Result<()> + Sync + 'a;

/// It lives on the stack of the thread that has the queue's token.
pub(super) struct Job<'a> {
    body: &'a Body<'a>,
    parts: u64,
    threads: u64,
    next: AtomicU64,
    /// How many other threads have joined it. This changes only under the ready list's lock.
    pub joiners: AtomicUsize,
    failure: OnceLock<Error>,
}

impl<'a> Job<'a> {
    /// `body` over `0..parts`, for at most so many threads.
    #[inline]
    pub fn new(body: &'a Body<'a>, parts: u64, threads: u64) -> Self {
        let (next, joiners, failure) = Default::default();
        Self { body, parts, threads, next, joiners, failure }
    }

    #[inline]
    pub fn outcome(self) -> Result<()> {
        self.failure.into_inner().map_or(Ok(()), Err)
    }

    /// How many more threads could help.
    pub fn threads_wanted(&self) -> usize {
        let unclaimed = self.parts - self.next.load(Relaxed);
        (self.threads - 1 - self.joiners.load(Relaxed) as u64).min(unclaimed) as usize
    }

    /// Runs parts until none is left or `keep_going` says to stop. It does not unwind.
    pub fn work(&self, keep_going: impl Fn() -> bool) {
        // Short runs let a worker leave for another queue, and still shorter ones at the end let
        // all threads finish together.
        let longest = (self.parts / (8 * self.threads)).max(1);
        let end =
            |start: u64| start + ((self.parts - start) / (2 * self.threads)).clamp(1, longest);
        let claim = |start| (start < self.parts).then(|| end(start));
        while let Ok(start) = self.next.fetch_update(Relaxed, Relaxed, claim) {
            if let Err(error) = (self.body)(start..end(start)) {
                _ = self.failure.set(error);
                self.next.store(self.parts, Relaxed);
            }
            if !keep_going() {
                return;
            }
        }
    }
}
