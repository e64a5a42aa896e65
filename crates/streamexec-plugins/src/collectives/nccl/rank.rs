//! A rank's commands, and the thread that makes all of its calls of NCCL.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use parking_lot::Mutex;
use streamexec_core::backend::check_not_forked;
use streamexec_core::{Error, Result};

use super::api::{Api, ncclUniqueId};
use super::clique::Clique;
use super::comm::{Comm, LINGER_TIME};
use super::exchange::Mailbox;
use super::order::{LaunchOrder, Ticket};
use super::steps::Link;
use super::watchdog::spawn;
use crate::collectives::call::{Call, Operation};
use crate::collectives::kind::{Batch, Seat};
use crate::collectives::sequencer::{Sequencer, failure_of};

/// How often an idle rank checks whether another has failed, whose abort may wait for this one's.
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long a skipped command lasts while the others are told. The report goes on after that.
const REPORT_TIME: Duration = Duration::from_millis(100);

enum Task {
    Run(Vec<Call>),
    /// The batch is skipped, for this cause.
    ReportFailure(Vec<Operation>, Error),
}

struct Job {
    task: Task,
    ticket: Ticket,
    reply: Sender<Result<()>>,
}

struct Thread {
    jobs: Sender<Job>,
    /// It gets the outcome of joining, and is closed when the thread ends.
    progress: Mutex<Receiver<Result<()>>>,
}

/// Its queued commands keep it alive, so it leaves only after them.
pub(super) struct Rank {
    seat: Seat,
    sequencer: Sequencer,
    clique: Arc<Clique>,
    order: Arc<LaunchOrder>,
    /// A forked child must not touch its channels.
    thread: ManuallyDrop<Thread>,
}

impl Rank {
    /// Begins to join, on the rank's own thread.
    pub fn start(
        api: &'static Api,
        id: ncclUniqueId,
        seat: &Seat,
        clique: &Arc<Clique>,
    ) -> Result<Self> {
        let (sequencer, mailbox) = (Sequencer::new(seat)?, Mailbox::new(seat, &id.internal)?);
        let ((jobs, queued), (joined, progress)) = (mpsc::channel(), mpsc::channel());
        let comm = Comm::new(api, seat.clone(), clique.clone(), sequencer.side.clone())?;
        let work = move || {
            let mut link = Link { comm, mailbox };
            let started = link.comm.start(id).map_err(|cause| link.comm.clique.fail(cause));
            _ = joined.send(started.clone());
            match started {
                Ok(()) => serve(&mut link, queued),
                Err(_) => drop(queued),
            }
            link.end();
        };
        spawn("sx-nccl", work)?;
        let thread = ManuallyDrop::new(Thread { jobs, progress: progress.into() });
        let order = LaunchOrder::of(&seat.executor);
        Ok(Self { seat: seat.clone(), sequencer, clique: clique.clone(), order, thread })
    }

    pub fn wait_until_joined(&self) -> Result<()> {
        self.thread.progress.lock().recv().unwrap_or_else(|_| Err(self.thread_has_ended()))
    }

    pub fn submit(self: &Arc<Self>, batch: &Batch) -> Result<()> {
        let (own, operations) = (self.clone(), batch.calls.iter().map(|it| it.operation).collect());
        let submitted = self.order.with_ticket(|ticket| {
            let run = move |calls: Result<_>| match calls {
                Ok(calls) => own.run(calls, ticket),
                Err(cause) => own.skip(operations, cause, ticket),
            };
            // SAFETY: NCCL writes only outputs. `run` returns once the kernels of this
            // process's ranks have ended, and those of other processes cannot reach the buffers.
            unsafe { self.sequencer.submit(batch, run) }
        });
        self.seat.executor.check().inspect_err(|lost| self.give_up(lost)).and(submitted)
    }

    fn post(&self, task: Task, ticket: Ticket) -> Receiver<Result<()>> {
        let (reply, replied) = mpsc::channel();
        _ = self.thread.jobs.send(Job { task, ticket, reply });
        replied
    }

    fn run(&self, calls: Vec<Call>, ticket: Ticket) -> Result<()> {
        self.clique.check()?;
        let outcome = self.post(Task::Run(calls), ticket).recv();
        let outcome = outcome.unwrap_or_else(|_| Err(self.thread_has_ended()));
        outcome.inspect_err(|_| self.clique.wait_for_transfers())
    }

    fn skip(&self, operations: Vec<Operation>, cause: Error, ticket: Ticket) -> Result<()> {
        // Other ranks of this process would stop at once, and so an exchange with all could not end.
        let can_report = self.clique.check().is_ok() && self.clique.is_only_local_rank();
        let reported =
            can_report.then(|| self.post(Task::ReportFailure(operations, cause.clone()), ticket));
        self.give_up(&cause);
        _ = reported.map(|reported| reported.recv_timeout(REPORT_TIME));
        Err(cause)
    }

    fn give_up(&self, cause: &Error) {
        self.clique.fail(failure_of(self.seat.rank, cause));
    }

    fn thread_has_ended(&self) -> Error {
        self.clique.fail(failure_of(self.seat.rank, &"its thread has ended"))
    }
}

/// Runs jobs until the rank is dropped or the communicator is broken.
fn serve(link: &mut Link, jobs: Receiver<Job>) {
    loop {
        // Asked first, since a job that reports a failure is posted before that breaks the clique.
        let was_broken = link.comm.clique.check().is_err();
        let Job { task, ticket, reply } = match jobs.recv_timeout(IDLE_POLL_INTERVAL) {
            Ok(job) => job,
            Err(RecvTimeoutError::Timeout) if !was_broken => continue,
            Err(_) => return,
        };
        let outcome = match task {
            Task::Run(calls) => Error::catch_panic(|| link.run(&calls, &ticket)).flatten(),
            Task::ReportFailure(operations, cause) => {
                _ = link.report_failure(&operations, &cause, &ticket);
                Err(failure_of(link.comm.seat.rank, &cause))
            }
        };
        let outcome = outcome.map_err(|cause| link.comm.clique.fail(cause));
        match outcome {
            Ok(()) => drop(ticket),
            Err(_) => link.comm.watchdog.keep(ticket),
        }
        // The reply comes before the abort, which can wait for other ranks and for the whole device.
        _ = reply.send(outcome.clone());
        if outcome.is_err() {
            return;
        }
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        if check_not_forked().is_err() {
            return;
        }
        let is_last = self.clique.leave(self.seat.rank);
        // SAFETY: this is the only place that takes it, and nothing uses the field afterwards.
        let Thread { jobs, progress } = unsafe { ManuallyDrop::take(&mut self.thread) };
        drop(jobs);
        // The process may be about to exit, with bytes still on their way to the others.
        if is_last {
            _ = progress.into_inner().recv_timeout(LINGER_TIME);
        }
    }
}
