//! How far a stream has got, as everybody else sees it. It is like a Vulkan timeline semaphore.
//!
//! A stream counts its commands from 1, and each goes through three states:
//!
//! - *accepted*: it has its count, and the trackers know of it;
//! - *submitted*: the backend has it, or it was skipped, or it is a host task that has run. Until
//!   then it is *held back*;
//! - *completed*: an event has said that it has finished, or it is a host task that has run after
//!   all earlier work. Whether it failed is then final.
//!
//! A command is *over* when it has completed or its device is lost.
//!
//! 1. No count is used twice, since a timeline serves one stream for ever.
//! 2. A count is published after the backend's call, and read before an event is recorded. So any
//!    thread can record an event that follows a submitted command, without the queue's lock.
//! 3. The device's progress is known only by asking an event. No thread does that in the background,
//!    unless a watcher waits.
//! 4. A command *may block* if it is a user's callback, loan or native call, or follows one that is
//!    unfinished: such work may be waiting for any thread or rank. All other work is sure to finish.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::Instant;

use super::counts::Counts;
use super::pressure::Pressure;
use super::status::DeviceStatus;
pub(crate) use super::watchers::WatchId;
use super::watchers::{Armed, Until, Watchers};
use crate::contract::event::Event;
use crate::contract::monitor::Monitor;
use crate::contract::stream::{RecordRequest, Stream};
use crate::error::{Error, Result};
use crate::fork::ParentOwned;
use crate::helpers::{self, Job};
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{Mutex, rank};
use crate::tuning::EVENTS_BEFORE_PRUNING;

pub(crate) struct Timeline {
    pub id: u64,
    pub counts: Counts,
    pub device: Arc<DeviceStatus>,
    pub monitor: Monitor,
    pub pressure: Pressure,
    pub name: Mutex<Option<Arc<str>>>,
    pub ranges: crate::trace::range::PendingRanges,
    /// Gone only when the stream has been dropped and has drained.
    native: Option<Weak<dyn Stream>>,
    /// From here on, commands were ordered behind work of a lost device, which may never stop.
    abandoned_from: AtomicU64,
    /// The count of the first of `State::blockers`, or `u64::MAX`. It changes only under the lock.
    first_blocker: AtomicU64,
    state: Mutex<State, { rank::TIMELINE }>,
}

#[derive(Default)]
struct State {
    /// Sorted by count.
    events: VecDeque<RecordedEvent>,
    prune_at: usize,
    watchers: Watchers,
    /// The unfinished commands that may block, sorted by count.
    blockers: VecDeque<(u64, Blocker)>,
}

/// Why a command may block.
#[derive(Clone)]
enum Blocker {
    Itself,
    Follows(Weak<Timeline>, u64),
}

/// A backend's event that completes no earlier than command `count`.
#[derive(Clone)]
pub(super) struct RecordedEvent {
    pub count: u64,
    pub event: ParentOwned<Arc<dyn Event>>,
}

/// Whether a wait for a command would end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outlook {
    Finishes,
    /// Work on the simulator always may, since a test can stall it.
    MayBlock,
    /// It is behind the host task that this very thread is running.
    Deadlock,
}

impl Timeline {
    pub fn new(
        device: Arc<DeviceStatus>,
        monitor: Monitor,
        native: Option<Weak<dyn Stream>>,
    ) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let id = MADE.fetch_add(1, Relaxed);
        let [abandoned_from, first_blocker] = [u64::MAX; 2].map(AtomicU64::new);
        let (counts, pressure, name, ranges, state) = Default::default();
        Self {
            id,
            counts,
            device,
            monitor,
            pressure,
            name,
            ranges,
            native,
            abandoned_from,
            first_blocker,
            state,
        }
    }

    /// A timeline that belongs to no stream, with `count` commands that have completed.
    pub fn detached(device: Arc<DeviceStatus>, count: u64) -> Arc<Self> {
        let monitor = Monitor::new(device.platform.clone(), device.ordinal);
        let timeline = Self::new(device, monitor, None);
        timeline.counts.accept_submitted(count);
        timeline.complete(count);
        Arc::new(timeline)
    }

    #[inline]
    pub fn has_completed(&self, count: u64) -> bool {
        count <= self.counts.completed()
    }

    #[inline]
    pub fn is_over(&self, count: u64) -> bool {
        self.has_completed(count) || self.device.lost().is_some()
    }

    #[inline]
    pub fn is_held_back(&self, count: u64) -> bool {
        count > self.counts.submitted()
    }

    /// The error of a command that is over.
    pub fn outcome(&self, count: u64) -> Result<()> {
        let lost = || self.device.lost().filter(|_| !self.has_completed(count)).cloned();
        self.monitor.failure(count).or_else(lost).map_or(Ok(()), Err)
    }

    /// Fails a command that follows work of a lost device, which makes it *abandoned*. Its memory,
    /// and that of all later commands of this stream, is never used again.
    pub fn abandon(&self, count: u64, cause: Error) {
        self.monitor.fail(count, cause);
        self.abandoned_from.fetch_min(count, Release);
    }

    #[inline]
    pub(super) fn is_abandoned(&self, count: u64) -> bool {
        count >= self.abandoned_from.load(Acquire)
    }

    /// Takes note that the commands up to `count` have finished.
    pub fn complete(&self, count: u64) {
        self.monitor.settle(count);
        let mut state = self.state.lock();
        self.counts.complete(count);
        while state.events.pop_front_if(|recorded| recorded.count <= count).is_some() {}
        while state.blockers.pop_front_if(|(own, _)| *own <= count).is_some() {}
        self.first_blocker.store(state.blockers.front().map_or(u64::MAX, |it| it.0), Relaxed);
        self.start_due_watchers(&mut state);
    }

    // Events.

    /// The earliest event that follows a submitted command, recording one at the tail if none does.
    /// `None` means that the command is over.
    pub(super) fn event_at_or_after(&self, count: u64) -> Option<RecordedEvent> {
        let find = |state: &State| {
            let at = state.events.partition_point(|recorded| recorded.count < count);
            state.events.get(at).filter(|_| !self.is_over(count)).cloned()
        };
        let found = find(&self.state.lock());
        if found.is_some() || self.is_over(count) {
            return found;
        }
        let tail = self.counts.submitted();
        let event = self.record(false)?;
        let mut state = self.state.lock();
        self.insert_event(&mut state, tail, &event);
        find(&state)
    }

    /// Records at the tail, or loses the device.
    pub(super) fn record(&self, timed: bool) -> Option<Arc<dyn Event>> {
        let recorded = self.native.as_ref()?.upgrade()?.record(&RecordRequest { timed });
        recorded.map_err(|error| self.device.lose(error, "record an event")).ok()
    }

    fn insert_event(&self, state: &mut State, count: u64, event: &Arc<dyn Event>) {
        let at = state.events.partition_point(|recorded| recorded.count < count);
        if !self.has_completed(count) && state.events.get(at).is_none_or(|next| next.count > count)
        {
            state
                .events
                .insert(at, RecordedEvent { count, event: ParentOwned::new(event.clone()) });
        }
    }

    /// Keeps an event that has just been recorded behind command `count`.
    pub(super) fn keep_event(&self, count: u64, event: &Arc<dyn Event>) {
        let mut state = self.state.lock();
        self.insert_event(&mut state, count, event);
        if state.events.len() >= state.prune_at.max(EVENTS_BEFORE_PRUNING) {
            let middle = state.events[state.events.len() / 2].clone();
            state.unlocked(|| self.query(&{ middle }));
            state.prune_at = 2 * state.events.len();
        }
    }

    /// Makes sure that what is submitted so far can be waited for without what follows.
    pub fn record_at_tail(&self) {
        let tail = self.counts.submitted();
        let has_one = || self.state.lock().events.back().is_some_and(|last| last.count >= tail);
        if !self.is_over(tail)
            && !has_one()
            && let Some(event) = self.record(false)
        {
            self.keep_event(tail, &event);
        }
    }

    /// Applies the result of querying or waiting for an event, and returns whether the event is
    /// over.
    pub(super) fn note_event_status(
        &self,
        recorded: &RecordedEvent,
        finished: Result<bool>,
    ) -> bool {
        match finished {
            Ok(false) => return false,
            Ok(true) => self.complete(recorded.count),
            Err(error) => _ = self.device.lose(error, "finish its work"),
        }
        true
    }

    fn query(&self, recorded: &RecordedEvent) -> bool {
        self.note_event_status(recorded, recorded.event.query())
    }

    /// Whether a command is over, asking the backend if need be. This never blocks.
    pub fn poll(&self, count: u64) -> bool {
        if self.is_over(count) {
            return true;
        }
        if self.is_held_back(count) {
            helpers::start_deferred();
            return false;
        }
        self.event_at_or_after(count).is_none_or(|recorded| self.query(&recorded))
    }

    /// Finds out how far the device has got on the way to `count`.
    pub fn poll_towards(&self, count: u64) {
        let count = count.min(self.counts.submitted());
        while !self.is_over(count) && self.poll(count.min(self.counts.completed() + 1)) {}
    }

    /// Makes an `on_demand` device run a command now, if that has been submitted.
    pub(super) fn demand(&self, count: u64) {
        if self.device.on_demand
            && !self.is_held_back(count)
            && let Some(recorded) = self.event_at_or_after(count)
        {
            recorded.event.notify(Waker::noop());
            self.query(&recorded);
        }
    }

    // Watchers.

    /// Runs `job` on a helper thread once the command is over.
    pub fn watch(self: &Arc<Self>, count: u64, job: Job) -> WatchId {
        self.watch_until(count, Until::Over, job)
    }

    pub(super) fn watch_until(self: &Arc<Self>, count: u64, until: Until, job: Job) -> WatchId {
        let id = self.state.lock().watchers.add(count, until, job);
        // The job is added first, so either we see the submission or its thread sees the job.
        if self.is_held_back(count) {
            helpers::start_deferred();
        } else if until == Until::Submitted {
            self.serve_watchers_of(count);
        }
        self.serve_watchers();
        id
    }

    pub fn unwatch(&self, id: WatchId) {
        // It is dropped after the lock, since it may own a user's waker.
        let _job = self.state.lock().watchers.remove(id);
    }

    /// Call this after submitting a held-back command. If that is watched, this records an event
    /// behind it, starts the jobs that waited only for the submission, and has the event wake the
    /// others.
    pub(super) fn serve_watchers_of(self: &Arc<Self>, count: u64) {
        if self.state.lock().watchers.has_one_for(count) {
            self.record_at_tail();
            self.state.lock().watchers.take_submitted(count).for_each(helpers::run);
            self.serve_watchers();
        }
    }

    fn start_due_watchers(&self, state: &mut State) {
        while let Some(job) = state.watchers.pop_due(|count| self.is_over(count)) {
            helpers::run(job);
        }
    }

    /// Starts the jobs that are due, and arranges to be called again while any are left.
    pub(super) fn serve_watchers(self: &Arc<Self>) {
        let armed = loop {
            let mut state = self.state.lock();
            self.start_due_watchers(&mut state);
            let (Some(count), armed) = (state.watchers.first_count(), state.watchers.armed) else {
                return;
            };
            drop(state);
            if self.is_held_back(count) {
                break None;
            }
            let Some(next) = self.event_at_or_after(count).filter(|it| !self.query(it)) else {
                continue;
            };
            if armed.is_some_and(|armed| armed.count == next.count) {
                break armed;
            }
            // The next round queries again, for drivers that skip a late notification.
            let notifies = next.event.notify(&Arc::new(EventWaker(Arc::downgrade(self))).into());
            self.state.lock().watchers.armed =
                Some(Armed { count: next.count, since: Instant::now(), notifies });
        };
        let timers = helpers::timer_count();
        let Some(time) = self.state.lock().watchers.plan_poll(armed, timers) else { return };
        let timeline = self.clone();
        let poll = move || {
            let planned = timeline.state.lock().watchers.next_poll.take_if(|next| *next == time);
            planned.inspect(|_| timeline.serve_watchers());
        };
        helpers::run_at(time, Box::new(poll));
    }

    // What may block.

    /// The commands up to this one are sure to finish. Whoever knows of a command has taken a lock
    /// since that was accepted, and so sees its blockers.
    #[inline]
    pub fn last_sure_to_finish(&self) -> u64 {
        self.first_blocker.load(Relaxed) - 1
    }

    fn add_blocker(&self, count: u64, blocker: Blocker) {
        let mut state = self.state.lock();
        state.blockers.push_back((count, blocker));
        self.first_blocker.store(state.blockers[0].0, Relaxed);
    }

    /// Takes note that the next command itself may block.
    pub(crate) fn note_blocker(&self, count: u64) {
        self.add_blocker(count, Blocker::Itself);
    }

    /// Takes note that the next command follows one of another stream.
    pub(super) fn note_dependency(&self, count: u64, timeline: &Arc<Self>, other: u64) {
        if timeline.device.on_demand || other > timeline.last_sure_to_finish() {
            self.add_blocker(count, Blocker::Follows(Arc::downgrade(timeline), other));
        }
    }

    /// Follows a command's dependencies to all that it may be blocked by.
    pub fn outlook(self: &Arc<Self>, count: u64) -> Outlook {
        let (own_task, mut outlook) = (helpers::current_task(), Outlook::Finishes);
        let (mut stack, mut searched) = (vec![(self.clone(), count)], HashMap::new());
        while let Some((timeline, count)) = stack.pop() {
            let searched = searched.entry(timeline.id).or_insert(0);
            if count <= *searched || timeline.is_over(count) {
                continue;
            }
            if own_task.is_some_and(|(stream, task)| stream == timeline.id && task <= count) {
                return Outlook::Deadlock;
            }
            let state = timeline.state.lock();
            let [from, to] =
                [*searched, count].map(|it| state.blockers.partition_point(|own| own.0 <= it));
            let own = timeline.device.on_demand.then_some(&Blocker::Itself);
            for blocker in own.into_iter().chain(state.blockers.range(from..to).map(|it| &it.1)) {
                match blocker {
                    Blocker::Itself if own_task.is_none() => return Outlook::MayBlock,
                    Blocker::Itself => outlook = Outlook::MayBlock,
                    Blocker::Follows(other, count) => {
                        stack.extend(other.upgrade().map(|it| (it, *count)))
                    }
                }
            }
            *searched = count;
        }
        outlook
    }
}

/// Woken on a driver's thread, so it only queues a job for a helper thread.
struct EventWaker(Weak<Timeline>);

impl Wake for EventWaker {
    fn wake(self: Arc<Self>) {
        helpers::run(Box::new(move || self.0.upgrade().iter().for_each(Timeline::serve_watchers)));
    }
}

#[cfg(test)]
impl Timeline {
    pub fn for_test() -> Arc<Self> {
        use crate::{DeviceDescription, DeviceIdentity, DeviceKind};
        let device =
            DeviceDescription::new("", DeviceKind::Cpu, DeviceIdentity::indexed("test", 0), 1);
        Self::detached(DeviceStatus::new("test".into(), &device, Default::default(), 0).into(), 0)
    }
}
