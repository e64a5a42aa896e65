//! The jobs that wait for a stream's commands, and when to ask the backend about those again.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Instant;

use crate::contract::event::poll_interval;
use crate::helpers::Job;
use crate::tuning::BACKUP_POLL_SPACING;

/// Names a watcher, so that it can be withdrawn: its command's count, and a number of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WatchId(u64, u64);

/// What a watcher waits for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Until {
    /// The command is submitted, or is over before that because its device is lost.
    Submitted,
    Over,
}

#[derive(Default)]
pub(super) struct Watchers {
    jobs: BTreeMap<WatchId, (Until, Job)>,
    made: u64,
    /// The event that the earliest job waits for.
    pub armed: Option<Armed>,
    /// When a timer will next have the backend asked.
    pub next_poll: Option<Instant>,
}

/// An event that has been asked to wake us.
#[derive(Clone, Copy)]
pub(super) struct Armed {
    pub count: u64,
    pub since: Instant,
    /// It has said that it will.
    pub notifies: bool,
}

impl Watchers {
    pub fn add(&mut self, count: u64, until: Until, job: Job) -> WatchId {
        self.made += 1;
        self.jobs.insert(WatchId(count, self.made), (until, job));
        WatchId(count, self.made)
    }

    pub fn remove(&mut self, id: WatchId) -> Option<Job> {
        self.jobs.remove(&id).map(|(_, job)| job)
    }

    pub fn first_count(&self) -> Option<u64> {
        self.jobs.first_key_value().map(|(WatchId(count, _), _)| *count)
    }

    pub fn has_one_for(&self, count: u64) -> bool {
        self.jobs.range(ids_of(count)).next().is_some()
    }

    /// Takes out the jobs that only wait for this command to be submitted.
    pub fn take_submitted(&mut self, count: u64) -> impl Iterator<Item = Job> {
        let due = self.jobs.extract_if(ids_of(count), |_, (until, _)| *until == Until::Submitted);
        due.map(|(_, (_, job))| job)
    }

    pub fn pop_due(&mut self, is_over: impl Fn(u64) -> bool) -> Option<Job> {
        self.jobs.first_entry().filter(|first| is_over(first.key().0)).map(|first| first.remove().1)
    }

    /// The time for a new timer, unless one is due sooner. With no event to poll, the timer can
    /// only find that the device is lost.
    pub fn plan_poll(&mut self, armed: Option<Armed>, timers: usize) -> Option<Instant> {
        let now = Instant::now();
        let (notifies, since) = armed.map_or((true, now), |armed| (armed.notifies, armed.since));
        let least = BACKUP_POLL_SPACING * if notifies { timers as u32 } else { 0 };
        let time = now + poll_interval(notifies, now - since).max(least);
        self.next_poll.is_none_or(|planned| time < planned).then(|| *self.next_poll.insert(time))
    }
}

fn ids_of(count: u64) -> RangeInclusive<WatchId> {
    WatchId(count, 0)..=WatchId(count, u64::MAX)
}
