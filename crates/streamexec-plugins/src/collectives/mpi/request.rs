//! Operations that MPI has begun, and the waiting for them.

use std::thread;
use std::time::{Duration, Instant};

use mpi::ffi;
use streamexec_core::Result;

use super::library::{Entered, call};

/// A wait only spins for this long, and then offers its core to other threads.
const SPIN: Duration = Duration::from_micros(20);
/// After this long it sleeps. MPI moves data only while it is called, so this is longer than a
/// chunk takes.
const YIELD: Duration = Duration::from_millis(2);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// Operations, with the memory that they use. That is leaked unless they have all finished.
pub(super) struct Request<M> {
    handles: Handles,
    memory: Option<M>,
}

pub(super) struct Handles(Vec<ffi::MPI_Request>);

// SAFETY: a handle is only a name, and using it takes an `Entered`.
unsafe impl Send for Handles {}

impl Handles {
    /// The place for one more operation's handle.
    pub fn next(&mut self) -> &mut ffi::MPI_Request {
        // SAFETY: it is a constant.
        self.0.push_mut(unsafe { ffi::RSMPI_REQUEST_NULL })
    }
}

impl<M> Request<M> {
    /// `begin` may give MPI only memory that `memory` owns and that does not move with it.
    pub fn begin(
        memory: M,
        begin: impl FnOnce(&mut M, &mut Handles) -> Result<()>,
    ) -> Result<Self> {
        let mut request = Self { handles: Handles(Vec::new()), memory: None };
        begin(request.memory.insert(memory), &mut request.handles).map(|()| request)
    }

    /// Gives the memory back, once, when the operations have finished.
    pub fn test(&mut self, _: &Entered) -> Result<Option<M>> {
        let (mut is_done, count, all) =
            (0, self.handles.0.len() as i32, self.handles.0.as_mut_ptr());
        // SAFETY: each handle is active or null, and MPI may be called.
        unsafe { call!(MPI_Testall(count, all, &mut is_done, ffi::RSMPI_STATUSES_IGNORE))? };
        Ok(self.memory.take_if(|_| is_done != 0))
    }

    /// Gives the memory back when the operations have finished, or `None` after `timeout`.
    pub fn wait(mut self, timeout: Duration, entered: &Entered) -> Result<Option<M>> {
        let backoff = Backoff::new(timeout);
        loop {
            let memory = self.test(entered)?;
            if memory.is_some() || backoff.pause().is_none() {
                return Ok(memory);
            }
        }
    }
}

impl<M> Drop for Request<M> {
    fn drop(&mut self) {
        std::mem::forget(self.memory.take());
    }
}

/// The spinning, yielding and sleeping of one wait. It is made anew after any progress.
pub(super) struct Backoff {
    since: Instant,
    timeout: Duration,
}

impl Backoff {
    pub fn new(timeout: Duration) -> Self {
        Self { since: Instant::now(), timeout }
    }

    /// Pauses, and returns whether that was a sleep, or `None` if the time is up.
    pub fn pause(&self) -> Option<bool> {
        let waited = self.since.elapsed();
        if waited > self.timeout {
            return None;
        } else if waited > YIELD {
            thread::sleep(LONGEST_SLEEP.min(waited / 20));
        } else if waited > SPIN {
            thread::yield_now();
        }
        Some(waited > YIELD)
    }
}
