//! Accepts a stream's commands, and finds what each has to wait for.
//!
//! 1. A submitter locks the queue, then its command's trackers. It holds all of them until the
//!    command has its count and is in each tracker. So conflicting commands are ordered alike in
//!    every tracker, and no tracker names a count that is not accepted.
//! 2. No thread holds two queues, and none holds one while it waits or runs a host task.
//! 3. A command goes to the backend at once if the backlog is idle, it is no host task, and each of
//!    its dependencies is over or is one that [the device can wait for](Dispatcher::can_wait_for).
//!    Otherwise it is held back.

use std::sync::Arc;
use std::time::Instant;

use super::backlog::Backlog;
use super::command::{Access, Command, Work};
use super::dispatch::{Dependency, Dispatcher, Refusal, allows_fast_path};
use super::point::Point;
use super::timeline::Timeline;
use super::tracker::{Need, Tracker};
use crate::contract::module::LaunchCommand;
use crate::contract::stream::Stream;
use crate::device::description::Capabilities;
use crate::error::{Error, ErrorKind, Result};
use crate::scratch::{INLINE, InlineStorage, List, inline_slots};
use crate::sync::{Mutex, rank};
use crate::tuning::FLUSH_DELAY;
use crate::{fork, helpers};

pub(crate) struct Queue {
    pub timeline: Arc<Timeline>,
    pub(super) state: Mutex<State, { rank::QUEUE }>,
}

pub(super) struct State {
    pub dispatcher: Dispatcher,
    pub backlog: Backlog,
    /// Empty between submissions; kept for its capacity.
    dependencies: Vec<Dependency>,
    /// The backend batches commands, and no timer is set to flush them.
    needs_flush_timer: bool,
}

/// A command that has been given a count. Its writes are in their trackers, even if it is skipped.
#[must_use]
pub(crate) struct Accepted {
    pub count: u64,
    /// The stream's failure, if that was known.
    pub skipped: Option<Error>,
}

impl Accepted {
    #[inline]
    pub fn check(self) -> Result<()> {
        self.skipped.map_or(Ok(()), Err)
    }
}

impl Queue {
    pub fn new(
        native: Arc<dyn Stream>,
        timeline: Arc<Timeline>,
        capabilities: &Capabilities,
    ) -> Self {
        let state = State {
            dispatcher: Dispatcher::new(native, timeline.clone(), capabilities.copy_2d),
            backlog: Backlog::default(),
            dependencies: Vec::new(),
            needs_flush_timer: capabilities.batches_commands,
        };
        Self { timeline, state: Mutex::new(state) }
    }

    /// Orders a validated command and submits it. After an error, no work was queued and no tracker
    /// has changed.
    pub fn submit(self: &Arc<Self>, mut command: Command<'_>) -> Result<Accepted> {
        self.timeline.device.check()?;
        // A refused command may own a user's closure, so it is dropped after the lock.
        self.submit_locked(&mut self.state.lock(), &mut command)
    }

    /// A shortcut through `submit` for the most common command: a launch that uses only what this
    /// stream used last, with nothing else to be done. `None` means that the launch does not
    /// qualify.
    #[inline(always)]
    pub fn try_launch(
        self: &Arc<Self>,
        launch: &mut LaunchCommand<'_>,
        accesses: &[Access<'_>],
    ) -> Option<Result<()>> {
        let (timeline, counts) = (&self.timeline, &self.timeline.counts);
        if accesses.len() > INLINE || fork::in_child() || timeline.pressure.needs_check(counts) {
            return None;
        }
        let (state, count) = (&mut *self.state.lock(), counts.accepted() + 1);
        if !state.backlog.is_idle()
            || state.dispatcher.ends_in_copies()
            || !allows_fast_path(timeline, count)
        {
            return None;
        }
        let mut slots = inline_slots();
        let mut trackers = List::new(&mut slots);
        for access in accesses {
            trackers.push(access.tracker.try_lock().filter(|it| it.is_used_only_by(timeline))?);
        }
        launch.sequence = count;
        // SAFETY: there is nothing to wait for, and the rest is as for `Dispatcher::dispatch`.
        let launched = match unsafe { state.dispatcher.native.launch(launch) } {
            Ok(()) => Ok(()),
            Err(error) => match state.dispatcher.refuse(count, &[], error, "launch a kernel", 0) {
                Refusal::Rejected(error) => return Some(Err(error)),
                Refusal::Skipped(cause) => Err(cause),
            },
        };
        counts.accept_submitted(count);
        let mut accesses = accesses.iter();
        trackers.drain(|mut tracker| {
            accesses
                .next()
                .inspect(|it| tracker.add_from_same_stream(&it.range, it.mode, timeline, count));
        });
        self.arrange_flush(state);
        Some(launched)
    }

    fn submit_locked(
        self: &Arc<Self>,
        state: &mut State,
        command: &mut Command<'_>,
    ) -> Result<Accepted> {
        let (timeline, mut dependencies) =
            (&self.timeline, std::mem::take(&mut state.dependencies));
        let (mut for_accesses, mut for_trackers) = (InlineStorage::new(), InlineStorage::new());
        let mut accesses = for_accesses.list(command.accesses.len());
        command.accesses.iter().for_each(|access| accesses.push(access));
        accesses.sort_unstable_by_key(|access| std::ptr::from_ref(access.tracker));
        let by_tracker = || accesses.chunk_by(|a, b| std::ptr::eq(a.tracker, b.tracker));

        let mut trackers = for_trackers.list(accesses.len());
        for same in by_tracker() {
            let tracker = same[0].tracker.lock();
            for Access { range, mode, .. } in
                same.iter().filter(|_| !tracker.is_used_only_by(timeline))
            {
                if !command.for_guard {
                    let report = |busy| timeline.device.report(busy, command.work.operation());
                    tracker.check_unguarded(range, *mode).map_err(report)?;
                }
                tracker.dependencies(range, *mode, |point, need| {
                    dependencies.extend(dependency(timeline, command, point, need));
                });
            }
            trackers.push(tracker);
        }
        dependencies
            .extend(command.after.and_then(|it| dependency(timeline, command, it, Need::Data)));
        keep_one_for_each_stream(&mut dependencies);

        let is_idle = dependencies.is_empty() && timeline.has_completed(timeline.counts.accepted());
        if command.only_if_idle && !is_idle {
            return Err(Error::new(ErrorKind::Busy, "the command would have to wait"));
        }
        let accepted = self.accept(state, &dependencies, &mut command.work)?;
        for (same, tracker) in by_tracker().zip(&mut *trackers) {
            let add = if tracker.is_used_only_by(timeline) {
                Tracker::add_from_same_stream
            } else {
                Tracker::add
            };
            same.iter().for_each(|it| add(tracker, &it.range, it.mode, timeline, accepted.count));
        }
        dependencies.clear();
        state.dependencies = dependencies;
        Ok(accepted)
    }

    /// Gives the command its count, and dispatches it or holds it back.
    fn accept(
        self: &Arc<Self>,
        state: &mut State,
        dependencies: &[Dependency],
        work: &mut Work<'_>,
    ) -> Result<Accepted> {
        let (timeline, count) = (&self.timeline, self.timeline.counts.accepted() + 1);
        dependencies
            .iter()
            .for_each(|it| timeline.note_dependency(count, &it.on.timeline, it.on.count));
        if work.may_block() {
            timeline.note_blocker(count);
        }
        if timeline.device.tracer.is_on() {
            timeline.ranges.note(
                count,
                crate::trace::range::open_on(&**timeline),
                timeline.counts.submitted(),
            );
        }
        if state.backlog.is_idle() {
            // On the simulator a helper thread's timing must not decide when work runs, so ask for
            // it now.
            let on_host =
                dependencies.iter().filter(|it| !state.dispatcher.can_wait_for(&it.on, work));
            on_host.for_each(|it| it.on.timeline.demand(it.on.count));
            if work.waits_on_host() {
                timeline.demand(count - 1);
            } else if dependencies.iter().all(|it| state.dispatcher.is_clear(&it.on, work)) {
                return self.dispatch_now(state, dependencies, work);
            }
        }
        let work = std::mem::replace(work, Work::Nothing).into_static();
        self.count_calls(state, count, &work);
        timeline.counts.accept(count);
        self.hold_back(&mut state.backlog, count, dependencies.into(), work);
        Ok(Accepted { count, skipped: timeline.monitor.failure(count) })
    }

    fn dispatch_now(
        self: &Arc<Self>,
        state: &mut State,
        dependencies: &[Dependency],
        work: &Work<'_>,
    ) -> Result<Accepted> {
        let (counts, count) = (&self.timeline.counts, self.timeline.counts.accepted() + 1);
        let skipped = match state.dispatcher.dispatch(count, dependencies, work) {
            Ok(()) => None,
            Err(Refusal::Skipped(cause)) => Some(cause),
            Err(Refusal::Rejected(error)) => {
                if !dependencies.is_empty() {
                    // Its waits are in the backend's queue, which must not be taken for drained.
                    counts.accept_submitted(count);
                }
                return Err(error);
            }
        };
        counts.accept_submitted(count);
        self.count_calls(state, count, work);
        self.after_dispatch(state, work);
        Ok(Accepted { count, skipped })
    }

    fn count_calls(&self, state: &State, count: u64, work: &Work<'_>) {
        let calls = state.dispatcher.calls_of(work);
        if calls > 1 {
            self.timeline.pressure.add_calls(count, calls as u64 - 1);
        }
    }

    /// The command's count must have been published as submitted.
    pub(super) fn after_dispatch(self: &Arc<Self>, state: &mut State, work: &Work<'_>) {
        state.dispatcher.record_after(work);
        self.arrange_flush(state);
    }

    #[inline(always)]
    fn arrange_flush(self: &Arc<Self>, state: &mut State) {
        if state.needs_flush_timer {
            self.set_flush_timer(state);
        }
    }

    #[cold]
    fn set_flush_timer(self: &Arc<Self>, state: &mut State) {
        state.needs_flush_timer = false;
        let queue = Arc::downgrade(self);
        let flush = move || {
            let Some(queue) = queue.upgrade() else { return };
            let mut state = queue.state.lock();
            state.needs_flush_timer = true;
            state.dispatcher.flush();
        };
        helpers::run_at(Instant::now() + FLUSH_DELAY, Box::new(flush));
    }
}

/// What a command needs of an earlier one, if anything.
fn dependency(
    own: &Timeline,
    command: &mut Command<'_>,
    point: &Point,
    need: Need,
) -> Option<Dependency> {
    if point.is_on(own) || point.has_succeeded() || need == Need::Order && point.is_finished() {
        return None;
    }
    let failures_until = match (need, &mut command.writers) {
        (Need::Order, _) => 0,
        (Need::Data, None) => point.count,
        (Need::Data, Some(writers)) => {
            writers.push(point.clone());
            0
        }
    };
    Some(Dependency { on: point.clone(), failures_until })
}

fn keep_one_for_each_stream(all: &mut Vec<Dependency>) {
    all.sort_unstable_by_key(|dependency| dependency.on.timeline.id);
    all.dedup_by(|next, kept| {
        let same = next.on.is_on(&kept.on.timeline);
        if same {
            kept.on.count = kept.on.count.max(next.on.count);
            kept.failures_until = kept.failures_until.max(next.failures_until);
        }
        same
    });
}
