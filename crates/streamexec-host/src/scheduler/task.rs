//! Queued commands, stored so that adding one allocates nothing once a queue is warm.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::tuning::MAX_KEPT_TASKS;
use super::work::{GraphWork, Work};
use crate::group::Slot;

/// `P` is a position in another queue.
pub(crate) enum Task<P> {
    /// With its sequence number, for the stream's monitor.
    Work(u64, Work),
    Replay(u64, Arc<GraphWork>),
    Wait(P),
    Timestamp(Arc<OnceLock<Instant>>),
}

pub(crate) struct Batch<P> {
    pub(super) tasks: Vec<Task<P>>,
    pub(super) slots: Vec<Slot>,
    /// How many of the tasks have finished.
    pub(super) finished: usize,
}

impl<P> Default for Batch<P> {
    fn default() -> Self {
        Self { tasks: Vec::new(), slots: Vec::new(), finished: 0 }
    }
}

impl<P> Batch<P> {
    #[inline]
    pub(super) fn is_finished(&self) -> bool {
        self.finished == self.tasks.len()
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        if self.tasks.capacity() > MAX_KEPT_TASKS {
            *self = Self::default();
        }
        self.tasks.clear();
        self.slots.clear();
        self.finished = 0;
    }
}
