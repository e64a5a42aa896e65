//! Hands an ordered command, and the waits and events that go with it, to the backend.
//!
//! 1. A stream remembers how far it has waited for each other one, and never waits for less again.
//! 2. A failed stream skips its work but keeps its waits, since later users of its memory wait only
//!    for it.
//! 3. A consumer takes the earliest event that follows what it needs. So that this is not far later,
//!    a stream records one before each wait, before each native call, after each copy with the host,
//!    and after a run of device-to-device copies. Within such a run it records after the 1st, 2nd,
//!    4th, 8th copy and so on, since each event is a submission on a command-buffer API.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::command::{Place, Work};
use super::issue::Issuer;
use super::point::Point;
use super::timeline::{RecordedEvent, Timeline};
use super::traced;
use crate::contract::monitor::LossCheck;
use crate::contract::stream::Stream;
use crate::error::Error;
use crate::fork::ParentOwned;
use crate::tuning::ENTRIES_BEFORE_PRUNING;

/// What a command needs of one other stream.
#[derive(Clone)]
pub(super) struct Dependency {
    /// The latest command to wait for.
    pub on: Point,
    /// The latest command whose failure it shares, or 0.
    pub failures_until: u64,
}

/// Up to which command a stream has waited for another stream, and up to which it already shares
/// that stream's failures.
struct Waited {
    until: Point,
    failures_until: u64,
    /// Present if the other is on another device.
    loss_check: Option<LossCheck>,
}

/// The backend's stream, and what has been put into it.
pub(super) struct Dispatcher {
    pub native: ParentOwned<Arc<dyn Stream>>,
    timeline: Arc<Timeline>,
    copies_rows: bool,
    /// How many of the stream's latest commands in a row are device-to-device copies.
    copies_in_a_row: u64,
    waited: BTreeMap<u64, Waited>,
    prune_at: usize,
    /// The waits before the current command, while it is traced.
    pub traced_waits: Vec<(u64, u64)>,
}

/// Why a command will not take effect.
pub(super) enum Refusal {
    /// The backend queued nothing, so the command need not count.
    Rejected(Error),
    /// The stream has failed.
    Skipped(Error),
}

impl Dispatcher {
    pub fn new(native: Arc<dyn Stream>, timeline: Arc<Timeline>, copies_rows: bool) -> Self {
        let (native, (copies_in_a_row, waited, prune_at, traced_waits)) =
            (ParentOwned::new(native), Default::default());
        Self { native, timeline, copies_rows, copies_in_a_row, waited, prune_at, traced_waits }
    }

    /// Whether the device itself can make `work` wait for a command, once that is submitted. The
    /// command must be on this device, or on one whose events this one can wait for.
    pub fn waits_on_device(&self, point: &Point, work: &Work<'_>) -> bool {
        !work.waits_on_host() && self.timeline.device.waits_for(&point.timeline.device)
    }

    /// Whether it can do so now.
    pub fn can_wait_for(&self, point: &Point, work: &Work<'_>) -> bool {
        !point.is_held_back() && self.waits_on_device(point, work)
    }

    /// Whether `work` need not be held back for a command.
    pub fn is_clear(&self, point: &Point, work: &Work<'_>) -> bool {
        self.can_wait_for(point, work) || point.timeline.poll(point.count)
    }

    /// About how many calls of the backend the work becomes.
    pub fn calls_of(&self, work: &Work<'_>) -> usize {
        match work {
            Work::Copy { shape, .. } if !self.copies_rows => shape.rows,
            Work::Graph(plan) if self.timeline.device.tracer.is_on() => plan.steps.len(),
            Work::Graph(plan) if plan.native().is_none() => plan.calls,
            _ => 1,
        }
    }

    /// Queues the waits and then the work of command `count`. Each dependency must be clear.
    pub fn dispatch(
        &mut self,
        count: u64,
        dependencies: &[Dependency],
        work: &Work<'_>,
    ) -> Result<(), Refusal> {
        dependencies.iter().for_each(|dependency| self.wait(count, dependency));
        let timeline = &*self.timeline;
        let ends_copies =
            self.ends_in_copies() && !matches!(work, Work::Copy { .. } | Work::Record { .. });
        if ends_copies || work.may_block() {
            timeline.record_at_tail();
        }
        if let Some(cause) = timeline.device.lost() {
            // A host task completes even so, and must not pass for a success.
            timeline.monitor.fail(count, cause.clone());
        }
        let (skipped, mut calls) = (timeline.monitor.failure(count), 0);
        let issuer = Issuer { native: &**self.native, copies_rows: self.copies_rows };
        // SAFETY: the waits for every conflicting use are queued. The command is entered in the
        // trackers of its memory before they are unlocked, which orders later uses after it and
        // keeps the memory from being freed. Its module and its frozen memory know of this stream,
        // and are released only after that has passed their uses.
        let ran = unsafe {
            if skipped.is_some() && !matches!(work, Work::Record { .. }) {
                self.traced_waits.clear();
                Ok(())
            } else if timeline.device.tracer.is_on() {
                traced::run(timeline, issuer, count, work, &mut self.traced_waits, &mut calls)
            } else {
                issuer.run(count, work, &mut calls)
            }
        };
        if let Work::Record { timed, slot } = work
            && let Some(event) = timeline.record(*timed)
        {
            _ = slot.set(ParentOwned::new(event.clone()));
            timeline.counts.submit(count);
            timeline.keep_event(count, &event);
        }
        ran.map_err(|error| self.refuse(count, dependencies, error, work.operation(), calls))?;
        skipped.map_or(Ok(()), |cause| Err(Refusal::Skipped(cause)))
    }

    #[inline]
    pub fn ends_in_copies(&self) -> bool {
        self.copies_in_a_row > 0
    }

    /// Records the event that rule 3 asks for after a command. Call it for each command, once its
    /// count has been published.
    pub fn record_after(&mut self, work: &Work<'_>) {
        if work.may_block() {
            // Its end is then seen apart from that of later work, which is sure to finish from there on.
            self.timeline.record_at_tail();
        }
        let Work::Copy { source, target, .. } = work else { return self.copies_in_a_row = 0 };
        let is_within_devices = matches!((source, target), (Place::Device(_), Place::Device(_)));
        self.copies_in_a_row = if is_within_devices { self.copies_in_a_row + 1 } else { 0 };
        if !is_within_devices || self.copies_in_a_row.is_power_of_two() {
            self.timeline.record_at_tail();
        }
    }

    pub fn flush(&self) {
        let device = &self.timeline.device;
        if let Err(error) = device.check().and_then(|()| self.native.flush()) {
            device.lose(error, "submit its work");
        }
    }

    #[cold]
    pub fn refuse(
        &mut self,
        count: u64,
        needs: &[Dependency],
        error: Error,
        operation: &str,
        calls: usize,
    ) -> Refusal {
        let error = self.timeline.device.report(error, operation);
        // A call that lost the device may have started, so its memory has to stay marked as used.
        if calls > 0 || self.timeline.device.lost().is_some() {
            self.timeline.monitor.fail(count, error.clone());
            return Refusal::Skipped(error);
        }
        self.timeline.monitor.drop_inputs(count);
        for dependency in needs {
            self.waited
                .entry(dependency.on.timeline.id)
                .and_modify(|waited| waited.failures_until = 0);
        }
        Refusal::Rejected(error)
    }

    fn wait(&mut self, count: u64, Dependency { on, failures_until }: &Dependency) {
        let (timeline, other) = (&*self.timeline, &on.timeline);
        let has_waited = self.waited.get(&other.id).is_some_and(|it| it.until.count >= on.count);
        if !has_waited && timeline.device.tracer.is_on() {
            self.traced_waits.push((other.id, on.count));
        }
        if !has_waited && let Some(recorded) = other.event_at_or_after(on.count) {
            timeline.record_at_tail();
            if let Err(error) = self.native.wait(&**recorded.event) {
                // The backend may know before we do that the other device is the one that is lost.
                if Arc::ptr_eq(&timeline.device, &other.device)
                    || !other.poll(on.count)
                    || on.has_completed()
                {
                    timeline.device.lose(error, "wait for another stream");
                }
            }
            if self.waited.len() > self.prune_at.max(ENTRIES_BEFORE_PRUNING) {
                self.waited.retain(|_, waited| !waited.until.is_finished());
                self.prune_at = 2 * self.waited.len();
            }
            let failures_until =
                self.waited.get(&other.id).map_or(0, |waited| waited.failures_until);
            let until = Point { timeline: other.clone(), count: recorded.count };
            let is_other_device = !Arc::ptr_eq(&timeline.device, &other.device);
            let loss_check = is_other_device.then(|| loss_check(until.clone(), recorded));
            self.waited.insert(other.id, Waited { until, failures_until, loss_check });
        }
        // In this order: a command that is not complete here stays unsettled until we get to it.
        let settled = other.has_completed(*failures_until);
        if let Some(cause) = on.abandonment() {
            timeline.abandon(count, cause);
        } else if let Some(cause) = other.monitor.failure(*failures_until) {
            timeline.monitor.fail(count, cause);
        } else if !settled
            && let Some(waited) =
                self.waited.get_mut(&other.id).filter(|it| it.failures_until < *failures_until)
        {
            waited.failures_until = *failures_until;
            timeline.monitor.add_input(
                count,
                &other.monitor,
                *failures_until,
                waited.loss_check.clone(),
            );
        }
    }
}

/// A wait for another device also ends if that is lost, and only the event can tell a loss from a
/// completion.
fn loss_check(point: Point, recorded: RecordedEvent) -> LossCheck {
    Arc::new(move || {
        let error = (!point.has_completed()).then(|| recorded.event.query().err()).flatten()?;
        Some(point.timeline.device.lose(error, "finish its work"))
    })
}

/// Whether a command is neither skipped nor traced.
#[inline(always)]
pub(super) fn allows_fast_path(Timeline { device, monitor, .. }: &Timeline, count: u64) -> bool {
    device.lost().is_none() && !monitor.has_failed(count) && !device.tracer.is_on()
}
