//! Threads as the scheduler's tasks.

use std::io;
use std::num::NonZero;
use std::sync::Arc;
pub use std::thread::{Scope, ScopedJoinHandle, panicking, scope};

pub use shuttle::thread::{JoinHandle, spawn, yield_now};

use crate::local::LocalKey;
use crate::signal::Signal;
use crate::time::{Duration, Instant};

static CURRENT: LocalKey<Thread> = LocalKey(Thread::default);

#[derive(Clone, Default)]
pub struct Thread(Arc<Signal>);

impl Thread {
    pub fn unpark(&self) {
        self.0.raise();
    }
}

pub fn current() -> Thread {
    CURRENT.with(Thread::clone)
}

pub fn park() {
    current().0.wait(None);
}

pub fn park_timeout(time: Duration) {
    current().0.wait(Some(Instant::now() + time));
}

/// So that the host has two workers on any machine.
pub fn available_parallelism() -> io::Result<NonZero<usize>> {
    Ok(NonZero::<usize>::MIN.saturating_add(1))
}

#[derive(Default)]
pub struct Builder;

impl Builder {
    pub fn new() -> Self {
        Self
    }

    pub fn name(self, _: String) -> Self {
        self
    }

    pub fn stack_size(self, _: usize) -> Self {
        self
    }

    pub fn spawn(self, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
        Ok(spawn(work))
    }

    /// A real thread. The product's scoped threads share nothing with its others.
    pub fn spawn_scoped<'a, T: Send + 'a>(
        self,
        scope: &'a Scope<'a, '_>,
        work: impl FnOnce() -> T + Send + 'a,
    ) -> io::Result<ScopedJoinHandle<'a, T>> {
        Ok(scope.spawn(work))
    }
}
