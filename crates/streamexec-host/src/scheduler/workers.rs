//! The threads of one set of CPUs: when they search for work, and when they sleep.
//!
//! A worker is *busy*, *searching* (spinning, and polling the ready list) or *sleeping*.
//!
//! 1. While the ready list has work, some worker is busy or searching, and will see it.
//! 2. Waking a thread costs microseconds, so new work wakes one only if none is searching.
//! 3. A worker stops searching only under the ready list's lock, which is what makes 1 and 2 agree.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};
use streamexec_core::{CpuSet, Error, ErrorKind, Result};

use super::job::{Body, Job};
use super::ready_list::{JOBS, ReadyList, Runnable, SharedJob, Taken, queues_from};
use super::tuning::{
    BATCHING_DELAY, MAX_POLL_INTERVAL, POLL_INTERVAL, SPIN_TIME, TINY_TASK, WORKER_STACK_BYTES,
};
use crate::machine::affinity::{self, Mask};

/// Keeps what different threads write on different cache lines.
#[repr(align(128))]
pub(super) struct CachePadded<T>(pub T);

pub(crate) struct Workers<Q> {
    pub(super) count: usize,
    cpus: CpuSet,
    /// The same CPUs as a mask, if they are a sub-device.
    affinity: Option<Mask>,
    /// How many of the threads have been started.
    started: Mutex<usize>,
    ready: CachePadded<Mutex<ReadyList<Q>>>,
    summary: CachePadded<AtomicUsize>,
    /// Workers that will look at the ready list soon. This falls only under the ready list's lock.
    searching: CachePadded<AtomicUsize>,
    wakeup: Condvar,
    joiner_left: Condvar,
}

/// Spins until `done`, or returns `false` after [`SPIN_TIME`]. It yields the core now and then.
pub(super) fn spin_until(mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    loop {
        for _ in 0..32 {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.elapsed() > SPIN_TIME {
            return false;
        }
        thread::yield_now();
    }
}

fn pause(until: Instant) {
    thread::yield_now();
    while Instant::now() < until {
        // Spin hints between reads of the clock leave the core to its other hardware thread.
        (0..12).for_each(|_| std::hint::spin_loop());
    }
}

impl<Q: Runnable> Workers<Q> {
    /// Finds the workers for these CPUs in `all`, or else starts new ones. They are never stopped.
    pub(super) fn find_or_start(
        all: &mut Vec<&'static Self>,
        cpus: &CpuSet,
        count: usize,
        is_sub_device: bool,
    ) -> Result<&'static Self> {
        let known = all.iter().copied().find(|known| {
            (&known.cpus, known.count, known.affinity.is_some()) == (cpus, count, is_sub_device)
        });
        let workers = known.unwrap_or_else(|| {
            all.push_mut(Box::leak(Box::new(Self {
                count,
                cpus: cpus.clone(),
                affinity: is_sub_device.then(|| Mask::of(cpus)),
                started: Mutex::new(0),
                ready: CachePadded(Mutex::new(ReadyList::new())),
                summary: CachePadded(AtomicUsize::new(0)),
                searching: CachePadded(AtomicUsize::new(0)),
                wakeup: Condvar::new(),
                joiner_left: Condvar::new(),
            })))
        });
        let mut started = workers.started.lock();
        while *started < count {
            let thread =
                thread::Builder::new().name("sx-worker".into()).stack_size(WORKER_STACK_BYTES);
            thread.spawn(|| workers.work()).map_err(|error| {
                Error::new(ErrorKind::Driver, format_args!("no worker could be started: {error}"))
            })?;
            *started += 1;
        }
        Ok(workers)
    }

    /// Whether the calling thread may run their work.
    #[inline]
    pub(super) fn caller_may_run_work(&self) -> bool {
        self.affinity.as_ref().is_none_or(Mask::confines_caller)
    }

    /// Publishes a change to the ready list, and wakes sleeping workers until `wanted` workers are
    /// searching.
    #[inline]
    fn publish_and_wake(&self, mut ready: MutexGuard<'_, ReadyList<Q>>, wanted: usize) {
        self.summary.0.store(ready.summary(), Relaxed);
        let to_wake = wanted.saturating_sub(self.searching.0.load(Relaxed)).min(ready.sleeping);
        if to_wake > 0 {
            ready.sleeping -= to_wake;
            self.searching.0.fetch_add(to_wake, Relaxed);
            drop(ready);
            (0..to_wake).for_each(|_| _ = self.wakeup.notify_one());
        }
    }

    #[inline]
    pub(super) fn list(&self, queue: Arc<Q>) {
        let mut ready = self.ready.0.lock();
        ready.list(queue);
        self.publish_and_wake(ready, 1);
    }

    /// Runs `body` over `0..parts` on this thread and on any that join, and waits for them. It must
    /// not unwind.
    #[inline]
    pub(super) fn run_parallel(&self, queue: &Q, parts: u64, body: &Body<'_>) -> Result<()> {
        let threads = parts.min(self.count as u64);
        if threads == 1 {
            return body(0..parts);
        }
        let job = Job::new(body, parts, threads);
        let mut ready = self.ready.0.lock();
        ready.publish(queue, &job);
        self.publish_and_wake(ready, 1);
        job.work(|| true);
        let mut ready = self.ready.0.lock();
        ready.withdraw(&job);
        self.publish_and_wake(ready, 0);
        let all_left = || job.joiners.load(Acquire) == 0;
        if !all_left() && !spin_until(all_left) {
            self.joiner_left.wait_while(&mut self.ready.0.lock(), |_| !all_left());
        }
        job.outcome()
    }

    /// Works on this queue's current job if that wants another thread, and says whether it did.
    pub(super) fn help(&self, queue: &Q) -> bool {
        let jobs = self.summary.0.load(Relaxed) & JOBS != 0;
        let Some(shared) = jobs.then(|| self.ready.0.lock().join(queue)).flatten() else {
            return false;
        };
        // SAFETY: a job is alive while it has joiners.
        unsafe { &*shared.job }.work(|| true);
        self.leave(shared);
        true
    }

    fn leave(&self, shared: SharedJob) {
        let ready = self.ready.0.lock();
        // SAFETY: the job is alive until this has been done, and is not touched afterwards.
        unsafe { (*shared.job).joiners.fetch_sub(1, Release) };
        drop(ready);
        self.joiner_left.notify_all();
    }

    /// Whether a worker on something of this priority should let a listed queue run.
    fn is_needed_elsewhere(&self, priority: usize) -> bool {
        self.summary.0.load(Relaxed) >= queues_from(priority) && self.searching.0.load(Relaxed) == 0
    }

    fn work(&self) {
        affinity::pin_thread_to(&self.cpus);
        // It counts as searching before it lets go of its work, or whoever waited for that work
        // would wake another worker for the next.
        let search = || self.searching.0.fetch_add(1, Relaxed);
        search();
        loop {
            match self.find() {
                Taken::Queue(queue, mut token) => {
                    let (start, before) = (Instant::now(), queue.done());
                    queue.run(&mut token, || !self.is_needed_elsewhere(queue.priority()));
                    let tasks = (queue.done() - before).min(1000) as u32;
                    let are_tiny =
                        Q::is_finished(&token) && tasks > 1 && start.elapsed() < TINY_TASK * tasks;
                    search();
                    queue.return_token(token);
                    if are_tiny && self.summary.0.load(Relaxed) & JOBS == 0 {
                        pause(start + BATCHING_DELAY);
                    }
                }
                Taken::Job(shared) => {
                    // SAFETY: a job is alive while it has joiners.
                    unsafe { &*shared.job }.work(|| !self.is_needed_elsewhere(shared.priority));
                    search();
                    self.leave(shared);
                }
            }
        }
    }

    fn find(&self) -> Taken<Q> {
        let (mut last_work_seen, mut jobs_seen) = (Instant::now(), 0);
        let mut misses = 0u32;
        loop {
            let now = Instant::now();
            // One core is left to the thread that submits.
            let keeps_spinning =
                now - last_work_seen < SPIN_TIME && self.searching.0.load(Relaxed) < self.count;
            let has_work = self.summary.0.load(Relaxed) != 0;
            if has_work || !keeps_spinning {
                let mut ready = self.ready.0.lock();
                // A job whose parts are all taken is no reason to stay awake.
                let is_new = std::mem::replace(&mut jobs_seen, ready.jobs_published) != jobs_seen;
                if is_new || ready.demand() > 0 {
                    last_work_seen = now;
                }
                misses = if is_new { (misses + 1).min(32) } else { 0 };
                let is_redundant = self.searching.0.load(Relaxed) > 1 && !keeps_spinning;
                // A redundant worker has no reason to hurry, since another one is searching.
                if let Some(taken) = ready.take(self.count > 1 && (has_work || is_redundant)) {
                    self.searching.0.fetch_sub(1, Relaxed);
                    // Each wakes two more, so that many wake in a few steps.
                    let wanted = ready.demand().min(2);
                    self.publish_and_wake(ready, wanted);
                    return taken;
                }
                self.summary.0.store(ready.summary(), Relaxed);
                if is_redundant
                    || !keeps_spinning
                        && (last_work_seen != now || self.count == 1)
                        && ready.demand() == 0
                {
                    self.searching.0.fetch_sub(1, Relaxed);
                    ready.sleeping += 1;
                    self.wakeup.wait(&mut ready);
                    last_work_seen = Instant::now();
                    continue;
                }
            }
            pause(now + MAX_POLL_INTERVAL.min(POLL_INTERVAL * misses.max(2) / 2));
        }
    }
}
