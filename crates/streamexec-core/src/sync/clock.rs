//! The clock of core's own timeouts, and a signal to sleep on until a deadline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::lock::{Condvar, Mutex};

/// Wakes one sleeping thread. If that is not asleep yet, its next sleep ends at once.
#[derive(Default)]
pub(crate) struct Signal {
    is_raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        *self.is_raised.lock() = true;
        self.changed.notify_one();
    }

    /// The deadline is in real time.
    pub fn wait(&self, deadline: Option<Instant>) {
        let mut is_raised = self.is_raised.lock();
        while !std::mem::take(&mut *is_raised) && self.changed.wait(&mut is_raised, deadline) {}
    }
}

/// Real time, and whatever a test has added to it. Each device has its own.
#[derive(Default)]
pub(crate) struct Clock(Mutex<State>);

#[derive(Default)]
struct State {
    added: Duration,
    sleepers: Vec<Arc<Signal>>,
}

impl Clock {
    pub fn now(&self) -> Instant {
        Instant::now() + self.0.lock().added
    }

    pub fn advance(&self, time: Duration) {
        let mut state = self.0.lock();
        state.added += time;
        let sleepers = state.sleepers.clone();
        drop(state);
        sleepers.iter().for_each(|signal| signal.raise());
    }

    /// Sleeps until the signal or the deadline, or until the clock is advanced.
    pub fn sleep(&self, signal: &Arc<Signal>, deadline: Option<Instant>) {
        let mut state = self.0.lock();
        state.sleepers.push(signal.clone());
        let real = deadline.map(|time| time.checked_sub(state.added).unwrap_or_else(Instant::now));
        state.unlocked(|| signal.wait(real));
        state.sleepers.retain(|other| !Arc::ptr_eq(other, signal));
    }
}
