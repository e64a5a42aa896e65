//! One stream's tasks, and the right to run them.
//!
//! A queue is *empty*, *runnable*, *running* (a thread has its [`RunToken`]) or *blocked* on another.
//!
//! 1. Only the thread with the token runs tasks, so they run in order.
//! 2. A runnable queue is on the ready list, unless commands are being added in a batch. A waiting
//!    thread may take its token first, and the entry then goes stale.
//! 3. A blocked queue has left a waker with the queue that it waits for, and takes up no thread.

use std::collections::VecDeque;
use std::slice;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use streamexec_core::backend::Monitor;
use streamexec_core::{CpuSet, Priority, Result};

use super::progress::Progress;
use super::ready_list::{Runnable, level};
use super::task::Task;
use super::work::Work;
use super::workers::CachePadded;
use crate::group::Slot;

pub(crate) type Workers = super::workers::Workers<Queue>;
type Batch = super::task::Batch<Position>;

impl Workers {
    /// The process's workers for these CPUs. Sharing them among all managers keeps their number
    /// within the quota.
    pub fn shared(cpus: &CpuSet, count: usize, is_sub_device: bool) -> Result<&'static Self> {
        static ALL: Mutex<Vec<&'static Workers>> = Mutex::new(Vec::new());
        Self::find_or_start(&mut ALL.lock(), cpus, count, is_sub_device)
    }
}

pub(crate) struct Queue {
    pub(super) workers: &'static Workers,
    priority: usize,
    monitor: Monitor,
    state: CachePadded<Mutex<State>>,
    progress: CachePadded<Progress>,
}

#[derive(Default)]
struct State {
    /// How many tasks have been added.
    added: u64,
    incoming: Batch,
    /// The tasks before `incoming`. It is taken away while a thread has its token.
    current: Option<Batch>,
    /// The ready list has an entry for this queue, or is about to.
    listed: bool,
    /// More tasks are about to be added, so it gets no new entry.
    is_batching: bool,
    /// What the next task waits for. That queue will wake this one.
    blocked_on: Option<Position>,
    /// Sorted by the count that each waits for.
    wakers: VecDeque<(u64, Waker)>,
}

impl State {
    #[inline]
    fn is_runnable(&self) -> bool {
        let has_work = |current: &Batch| !current.is_finished() || !self.incoming.is_finished();
        self.blocked_on.is_none() && self.current.as_ref().is_some_and(has_work)
    }

    /// Whether the caller has to put the queue on the ready list.
    #[inline]
    fn needs_listing(&mut self) -> bool {
        let needed = !self.listed && !self.is_batching && self.is_runnable();
        self.listed |= needed;
        needed
    }

    #[inline]
    fn take_token(&mut self) -> Option<RunToken> {
        let mut batch = self.is_runnable().then(|| self.current.take())??;
        if batch.is_finished() {
            std::mem::swap(&mut batch, &mut self.incoming);
        }
        Some(RunToken { batch, blocked_on: None })
    }
}

/// The moment at which a queue has finished its first `count` tasks.
#[derive(Clone)]
pub(crate) struct Position {
    pub(super) queue: Arc<Queue>,
    pub(super) count: u64,
}

impl Position {
    #[inline]
    pub fn is_reached(&self) -> bool {
        self.queue.done() >= self.count
    }

    /// Wakes `waker` when it is reached, which may be now.
    pub fn notify(&self, waker: Waker) {
        let mut state = self.queue.state.0.lock();
        let at = state.wakers.partition_point(|(count, _)| *count <= self.count);
        state.wakers.insert(at, (self.count, waker));
        if self.queue.progress.0.ask_to_wake_at(self.count) {
            self.queue.wake_due(state);
        }
    }
}

/// The right to run a queue's tasks. It has to be given back with [`Queue::return_token`].
#[must_use]
pub(crate) struct RunToken {
    batch: Batch,
    blocked_on: Option<Position>,
}

pub(super) enum Claim {
    Granted(RunToken),
    Blocked(Position),
    /// Another thread has the token, or there is nothing to run.
    Refused,
}

impl Queue {
    pub fn new(workers: &'static Workers, priority: Priority, monitor: Monitor) -> Arc<Self> {
        let state = Mutex::new(State { current: Some(Batch::default()), ..State::default() });
        let (state, progress) = (CachePadded(state), CachePadded(Progress::new()));
        Arc::new(Self { workers, priority: level(priority), monitor, state, progress })
    }

    /// Adds the task that `make` returns, with the slots that it appends.
    #[inline]
    pub fn push(self: &Arc<Self>, make: impl FnOnce(&mut Vec<Slot>) -> Task<Position>) {
        let mut state = self.state.0.lock();
        let Batch { tasks, slots, .. } = &mut state.incoming;
        // Unlike `push`, this makes room first, so that the task is built in place.
        tasks.extend(std::iter::once_with(|| make(slots)));
        state.added += 1;
        self.list_if_needed(state);
    }

    #[inline]
    fn list_if_needed(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if state.needs_listing() {
            drop(state);
            self.workers.list(self.clone());
        }
    }

    /// Wakes no worker for the tasks that `fill` adds until it has returned. Its thread may well
    /// wait next, and then runs them itself.
    pub fn batch(self: &Arc<Self>, fill: &mut dyn FnMut()) {
        self.state.0.lock().is_batching = true;
        fill();
        let mut state = self.state.0.lock();
        state.is_batching = false;
        self.list_if_needed(state);
    }

    pub fn tail(self: &Arc<Self>) -> Position {
        Position { count: self.state.0.lock().added, queue: self.clone() }
    }

    /// Claims the queue for a thread that waits for it. Its entry on the ready list goes stale.
    #[inline]
    pub(super) fn claim(&self) -> Claim {
        let mut state = self.state.0.lock();
        match state.take_token() {
            Some(token) => Claim::Granted(token),
            None => state.blocked_on.clone().map_or(Claim::Refused, Claim::Blocked),
        }
    }

    /// Does the current task's work, unless the stream has failed.
    #[inline]
    fn perform(&self, sequence: u64, works: &[Work], slots: &[Slot]) {
        let perform = |work: &Work| {
            let threads = self.workers.count;
            // SAFETY: this is the current task, and a job hands out each part once.
            self.workers.run_parallel(self, work.parts(threads), &|parts| unsafe {
                work.run(slots, parts, threads)
            })
        };
        if self.monitor.admits(sequence)
            && let Err(error) = works.iter().try_for_each(perform)
        {
            self.monitor.fail(sequence, error);
        }
    }

    #[inline]
    fn finish_one(&self) {
        if self.progress.0.finish_one() {
            self.wake_due(self.state.0.lock());
        }
    }

    fn wake_due(&self, mut state: MutexGuard<'_, State>) {
        while let Some((_, waker)) = state.wakers.pop_front_if(|(count, _)| *count <= self.done()) {
            MutexGuard::unlocked(&mut state, || waker.wake());
        }
        let next = state.wakers.front().map_or(u64::MAX, |(count, _)| *count);
        self.progress.0.postpone_wake(next);
    }
}

impl Runnable for Queue {
    type RunToken = RunToken;

    #[inline]
    fn priority(&self) -> usize {
        self.priority
    }

    #[inline]
    fn done(&self) -> u64 {
        self.progress.0.done()
    }

    fn claim_listed(&self) -> Option<RunToken> {
        let mut state = self.state.0.lock();
        state.listed = false;
        state.take_token()
    }

    fn unlist_if_stale(&self) -> bool {
        let mut state = self.state.0.lock();
        state.listed = state.is_runnable();
        !state.listed
    }

    #[inline]
    fn run(&self, token: &mut RunToken, keep_going: impl Fn() -> bool) {
        let batch = &mut token.batch;
        while let Some(task) = batch.tasks.get(batch.finished) {
            match task {
                Task::Wait(position) if position.is_reached() => {}
                Task::Wait(position) => {
                    token.blocked_on = Some(position.clone());
                    return;
                }
                Task::Timestamp(time) => _ = time.set(Instant::now()),
                Task::Work(sequence, work) => {
                    self.perform(*sequence, slice::from_ref(work), &batch.slots)
                }
                Task::Replay(sequence, graph) => {
                    self.perform(*sequence, &graph.works, &graph.slots)
                }
            }
            batch.finished += 1;
            self.finish_one();
            if !keep_going() {
                return;
            }
        }
    }

    fn is_finished(token: &RunToken) -> bool {
        token.batch.is_finished()
    }

    #[inline]
    fn return_token(self: &Arc<Self>, RunToken { mut batch, blocked_on }: RunToken) {
        if batch.is_finished() {
            batch.clear();
        }
        let mut state = self.state.0.lock();
        state.current = Some(batch);
        state.blocked_on.clone_from(&blocked_on);
        self.list_if_needed(state);
        if let Some(position) = blocked_on {
            position.notify(self.clone().into());
        }
    }
}

/// A blocked queue is woken by the one that it waits for.
impl Wake for Queue {
    fn wake(self: Arc<Self>) {
        let mut state = self.state.0.lock();
        let _reached = state.blocked_on.take();
        self.list_if_needed(state);
    }
}
