//! Holds back the commands that a device cannot wait for by itself, and submits them later.
//!
//! A backlog is in one of the states of [`Drain`], under its queue's lock:
//!
//! ```text
//!        a command is held       a helper or a waiter        the first command has to wait
//! Idle ────────────────► Offered ───────────────► Running ───────────────────► Blocked
//!   ▲                       ▲  a waiter is done    │ │  ▲    the way is clear      │
//!   │                       └──────────────────────┘ │  └──────────────────────────┘
//!   └──────────────── nothing is left ───────────────┘
//! ```
//!
//! 1. Unless it is `Idle`, every new command joins it, so the stream stays first in, first out.
//! 2. Only the thread that made it `Running` takes commands out.
//! 3. It never stalls by itself. If it is `Offered`, a helper thread has been asked. If it is
//!    `Blocked`, a watcher waits for the work that is in the way.
//! 4. The first command goes on once each dependency is out of the way. One that the device can wait
//!    for only has to be submitted, and any other has to be over. A host task needs all of them
//!    over, and its own stream's earlier work too.
//! 5. A thread that waits for a command may run the backlog up to that one, since waking a helper
//!    thread costs more than a small collective does. It runs no task that is only for helper
//!    threads.

use std::collections::VecDeque;
use std::sync::Arc;

use super::command::{HostTask, Work};
use super::dispatch::{Dependency, Refusal};
use super::point::Point;
use super::queue::{Queue, State};
use super::traced;
use super::wait::wait;
use super::watchers::Until;
use crate::error::{Error, Result};
use crate::helpers;

#[derive(Default)]
pub(super) struct Backlog {
    commands: VecDeque<HeldCommand>,
    drain: Drain,
    /// A thread waited for the last backlog, so the next one is left for a moment for a waiter to
    /// run.
    expects_waiter: bool,
    /// A deferred job for it is queued. That one job serves all offers until it runs.
    has_deferred_job: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Drain {
    /// It is empty.
    #[default]
    Idle,
    /// The first thread to come may run it.
    Offered,
    Running,
    Blocked,
}

struct HeldCommand {
    count: u64,
    dependencies: Box<[Dependency]>,
    /// This many dependencies are known to be out of the way.
    cleared: usize,
    work: Work<'static>,
}

/// Who runs a backlog.
#[derive(Clone, Copy)]
enum Runner {
    Helper,
    /// A thread that waits for the command with this count.
    Waiter(u64),
}

impl Backlog {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.drain == Drain::Idle
    }
}

impl Queue {
    pub(super) fn hold_back(
        self: &Arc<Self>,
        backlog: &mut Backlog,
        count: u64,
        dependencies: Box<[Dependency]>,
        work: Work<'static>,
    ) {
        let is_for_waiter = matches!(work, Work::Host(HostTask { may_run_on_waiter: true, .. }));
        backlog.commands.push_back(HeldCommand { count, dependencies, cleared: 0, work });
        if backlog.is_idle() {
            self.offer(backlog, is_for_waiter && backlog.expects_waiter);
        }
    }

    fn offer(self: &Arc<Self>, backlog: &mut Backlog, defer: bool) {
        backlog.drain = Drain::Offered;
        if defer && std::mem::replace(&mut backlog.has_deferred_job, true) {
            return;
        }
        // The stream keeps its queue until all of its work is over, and a timer must not keep it longer.
        let queue = Arc::downgrade(self);
        let job = Box::new(move || {
            _ = queue.upgrade().inspect(|it| it.drain_if(Drain::Offered, Runner::Helper, defer))
        });
        if defer { helpers::defer(job) } else { helpers::run(job) }
    }

    /// Like [`wait`], but runs the backlog on this thread if that is on offer.
    #[inline]
    pub fn wait(self: &Arc<Self>, count: u64) -> Result<()> {
        if self.timeline.is_held_back(count) && helpers::current_task().is_none() {
            self.drain_if(Drain::Offered, Runner::Waiter(count), false);
        }
        wait(&self.timeline, count, None).map(drop)
    }

    /// Runs the backlog, if it is in the state `from`.
    fn drain_if(self: &Arc<Self>, from: Drain, runner: Runner, was_deferred: bool) {
        let mut state = self.state.lock();
        let backlog = &mut state.backlog;
        backlog.has_deferred_job &= !was_deferred;
        match runner {
            // Even if a helper thread got here first, this shows that the stream is waited for.
            Runner::Waiter(_) => backlog.expects_waiter = true,
            Runner::Helper => backlog.expects_waiter &= !(was_deferred && backlog.drain == from),
        }
        if backlog.drain != from {
            return;
        }
        backlog.drain = Drain::Running;

        while let Some(mut held) = state.backlog.commands.pop_front() {
            if matches!(runner, Runner::Waiter(goal) if held.count > goal || held.work.is_for_helpers())
            {
                state.backlog.commands.push_front(held);
                return self.offer(&mut state.backlog, false);
            }
            if let Some((Point { timeline, count }, until)) = self.blocked_on(&state, &mut held) {
                state.backlog.commands.push_front(held);
                if let (Runner::Waiter(_), Until::Over) = (runner, until) {
                    // A waiter is not inside a host task, so the wait cannot be refused.
                    _ = state.unlocked(|| wait(&timeline, count, None));
                    continue;
                }
                state.backlog.drain = Drain::Blocked;
                drop(state);
                let queue = self.clone();
                let resume = move || queue.drain_if(Drain::Blocked, Runner::Helper, false);
                timeline.watch_until(count, until, Box::new(resume));
                return;
            }
            let HeldCommand { count, dependencies, work, .. } = held;
            let ready = state.dispatcher.dispatch(count, &dependencies, &work);
            let ready = ready.map_err(|(Refusal::Rejected(cause) | Refusal::Skipped(cause))| {
                // The call that submitted it has returned, so even a rejection is a failure of
                // running work.
                self.timeline.monitor.fail(count, cause.clone());
                cause
            });
            let is_task = matches!(work, Work::Host(_));
            if !is_task {
                self.timeline.counts.submit(count);
                self.after_dispatch(&mut state, &work);
            }
            let waits = std::mem::take(&mut state.dispatcher.traced_waits);
            state.unlocked(|| {
                self.run_or_drop(count, work, ready, waits);
                self.timeline.serve_watchers_of(count);
            });
        }
        state.backlog.drain = Drain::Idle;
    }

    /// What a held command still has to wait for on the host.
    fn blocked_on(&self, state: &State, held: &mut HeldCommand) -> Option<(Point, Until)> {
        for Dependency { on, .. } in &held.dependencies[held.cleared..] {
            if !state.dispatcher.is_clear(on, &held.work) {
                let is_on_device = state.dispatcher.waits_on_device(on, &held.work);
                return Some((
                    on.clone(),
                    if is_on_device { Until::Submitted } else { Until::Over },
                ));
            }
            held.cleared += 1;
        }
        let previous = held.count - 1;
        (held.work.waits_on_host() && !self.timeline.poll(previous))
            .then(|| (Point { timeline: self.timeline.clone(), count: previous }, Until::Over))
    }

    /// Runs a host task, or drops other work. Either may run a user's code, so no lock is held.
    fn run_or_drop(&self, count: u64, work: Work<'_>, ready: Result<()>, waits: Vec<(u64, u64)>) {
        let (timeline, tracer) = (&self.timeline, &self.timeline.device.tracer);
        let trace = (matches!(work, Work::Host(_)) && ready.is_ok() && tracer.is_on())
            .then(|| traced::begin(timeline, count, &work, waits));
        let Work::Host(HostTask { name, run, .. }) = work else {
            return drop(Error::catch_panic(|| drop(work)));
        };
        let own = Point { timeline: timeline.clone(), count };
        let ran =
            helpers::run_task((timeline.id, count), || Error::catch_panic(|| run(ready, &own)));
        if let Err(error) = ran.flatten() {
            timeline.monitor.fail(count, error.during(name));
        }
        if let Some(mut pending) = trace {
            pending.trace.ran = Some(pending.trace.submitted..std::time::Instant::now());
            tracer.push(pending);
        }
        timeline.counts.submit(count);
        // Its device has nothing left to do, unless that is lost.
        if timeline.has_completed(count - 1) {
            timeline.complete(count);
        }
    }
}
