//! The work that is ready to run, and which of it a worker takes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use streamexec_core::Priority;

use super::job::Job;
use super::tuning::STEAL_DELAY;

const PRIORITIES: usize = 3;

/// Higher goes first.
pub(super) fn level(priority: Priority) -> usize {
    match priority {
        Priority::Low => 0,
        Priority::High => 2,
        _ => 1,
    }
}

/// A queue, as the ready list and the workers know it.
pub(crate) trait Runnable: Send + Sync + 'static {
    /// The right to run its tasks, which has to be given back with `return_token`.
    type RunToken;

    fn priority(&self) -> usize;

    /// How many of its tasks have finished.
    fn done(&self) -> u64;

    /// Whether its entry on the ready list is stale. The caller then has to remove that.
    fn unlist_if_stale(&self) -> bool;

    /// Claims it for a worker that has taken its entry off the ready list.
    fn claim_listed(&self) -> Option<Self::RunToken>;

    /// Runs at least one task, unless that has to wait, and more while `keep_going` says so.
    fn run(&self, token: &mut Self::RunToken, keep_going: impl Fn() -> bool);

    fn is_finished(token: &Self::RunToken) -> bool;

    fn return_token(self: &Arc<Self>, token: Self::RunToken);
}

/// A job that stays alive while it is on the ready list, and after that while it has joiners.
#[derive(Clone, Copy)]
pub(super) struct SharedJob {
    pub job: *const Job<'static>,
    /// The address of its queue.
    pub queue: usize,
    pub priority: usize,
    /// Tells it from earlier jobs at the same address.
    pub number: u64,
}

// SAFETY: a job is `Sync`.
unsafe impl Send for SharedJob {}

pub(super) enum Taken<Q: Runnable> {
    Queue(Arc<Q>, Q::RunToken),
    /// The taker counts among its joiners.
    Job(SharedJob),
}

pub(super) struct ReadyList<Q> {
    queues: [VecDeque<Arc<Q>>; PRIORITIES],
    shared_jobs: Vec<SharedJob>,
    pub jobs_published: u64,
    /// For `STEAL_DELAY`: the only ready work at the last poll, as an address and a count, and
    /// since when.
    seen: Option<((usize, u64), Instant)>,
    /// Workers that sleep and have not been woken.
    pub sleeping: usize,
}

/// The bit of a ready list's summary that says that there are jobs.
pub(super) const JOBS: usize = 1;

/// The lowest value that the summary has if a queue of this priority, or a higher one, is listed.
pub(super) fn queues_from(priority: usize) -> usize {
    2 << priority
}

impl<Q: Runnable> ReadyList<Q> {
    pub fn new() -> Self {
        let (queues, shared_jobs) = Default::default();
        Self { queues, shared_jobs, jobs_published: 0, seen: None, sleeping: 0 }
    }

    /// What is here, for threads to read without the lock. Zero means nothing.
    #[inline]
    pub fn summary(&self) -> usize {
        let listed = (0..PRIORITIES).filter(|priority| !self.queues[*priority].is_empty());
        listed.map(queues_from).sum::<usize>() + JOBS * self.shared_jobs.len().min(1)
    }

    #[inline]
    pub fn list(&mut self, queue: Arc<Q>) {
        self.queues[queue.priority()].push_back(queue);
    }

    #[inline]
    pub fn publish(&mut self, queue: &Q, job: &Job<'_>) {
        self.jobs_published += 1;
        let job = std::ptr::from_ref(job).cast();
        self.shared_jobs.push(SharedJob {
            job,
            queue: std::ptr::from_ref(queue).addr(),
            priority: queue.priority(),
            number: self.jobs_published,
        });
    }

    #[inline]
    pub fn withdraw(&mut self, job: &Job<'_>) {
        self.shared_jobs.retain(|shared| !std::ptr::addr_eq(shared.job, job));
    }

    fn jobs(&self) -> impl Iterator<Item = (&SharedJob, &Job<'_>)> {
        // SAFETY: a job is alive while it is on the ready list.
        self.shared_jobs.iter().map(|shared| (shared, unsafe { &*shared.job }))
    }

    /// How many more threads could be busy, at most.
    pub fn demand(&self) -> usize {
        let wanted = self.jobs().map(|(_, job)| job.threads_wanted());
        wanted.chain(self.queues.iter().map(VecDeque::len)).sum()
    }

    /// Joins the current job of this queue, if that wants another thread.
    pub fn join(&self, queue: &Q) -> Option<SharedJob> {
        let (shared, job) =
            self.jobs().find(|(shared, _)| shared.queue == std::ptr::from_ref(queue).addr())?;
        (job.threads_wanted() > 0).then(|| job.joiners.fetch_add(1, Relaxed)).map(|_| *shared)
    }

    /// Takes the most urgent work. A queue goes before a job of its priority, so that streams overlap.
    pub fn take(&mut self, may_delay: bool) -> Option<Taken<Q>> {
        loop {
            for queues in &mut self.queues {
                while queues.pop_front_if(|queue| queue.unlist_if_stale()).is_some() {}
            }
            let open = self.jobs().filter(|(_, job)| job.threads_wanted() > 0);
            let shared =
                open.map(|(shared, _)| *shared).min_by_key(|shared| PRIORITIES - shared.priority);
            let lowest = shared.map_or(0, |shared| shared.priority);
            let queue = self.queues[lowest..].iter().rev().find_map(VecDeque::front).cloned();
            let work = match &queue {
                Some(queue) => (Arc::as_ptr(queue).addr(), queue.done()),
                None => (0, shared?.number),
            };
            if may_delay && self.demand() == 1 && !self.has_waited(work) {
                return None;
            }
            let Some(queue) = queue else {
                // SAFETY: the job is on the ready list.
                unsafe { &*shared?.job }.joiners.fetch_add(1, Relaxed);
                return shared.map(Taken::Job);
            };
            self.queues[queue.priority()].pop_front();
            if let Some(token) = queue.claim_listed() {
                return Some(Taken::Queue(queue, token));
            }
        }
    }

    fn has_waited(&mut self, work: (usize, u64)) -> bool {
        let now = Instant::now();
        let since = self.seen.filter(|(seen, _)| *seen == work).map_or(now, |(_, since)| since);
        self.seen = Some((work, since));
        now - since >= STEAL_DELAY
    }
}
