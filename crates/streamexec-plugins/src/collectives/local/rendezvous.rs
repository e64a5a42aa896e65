//! The rendezvous at which the ranks of one process wait for each other. The last to arrive does
//! the work.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use streamexec_core::{Error, Executor, Result};

use super::copies::{self, Participant};
use super::reduce::Worker;
use crate::collectives::call::{Call, Operation, mismatch_error};
use crate::collectives::kind::Seat;
use crate::collectives::sequencer::{failure_of, has_left, timed_out};
use crate::support::invalid;

/// How often a rank that waits for another checks its timeout, and whether its own device is lost.
const LOSS_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Calls on the same route are matched in the order in which they were made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    Collectives,
    /// From one rank to another.
    Messages([usize; 2]),
}

#[derive(Default)]
struct Rendezvous {
    /// By rank, or the sender before the receiver.
    participants: BTreeMap<usize, Participant>,
    outcome: Arc<OnceLock<Result<()>>>,
}

/// What all ranks of one communicator share.
pub(super) struct World {
    size: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    joined: BTreeMap<usize, Executor>,
    left: BTreeSet<usize>,
    /// The rendezvous that still lack a rank. No route's queue is empty.
    open: BTreeMap<Route, VecDeque<Rendezvous>>,
    broken: Option<Error>,
}

impl World {
    pub fn new(size: usize) -> Self {
        Self { size, state: Mutex::default(), changed: Condvar::new() }
    }

    /// Returns the devices of the ranks that have joined already.
    pub fn add_rank(&self, Seat { executor, rank, size, .. }: &Seat) -> Result<Vec<Executor>> {
        let mut state = self.state.lock();
        if *size != self.size {
            return Err(invalid(format_args!("it has {} ranks, not {size}", self.size)));
        }
        if state.joined.contains_key(rank) || state.left.contains(rank) {
            return Err(invalid(format_args!("rank {rank} has joined already")));
        }
        let others = state.joined.values().cloned().collect();
        state.joined.insert(*rank, executor.clone());
        Ok(others)
    }

    pub fn leave(&self, rank: usize) {
        let mut state = self.state.lock();
        state.joined.remove(&rank);
        state.left.insert(rank);
        self.abort_if_rank_left(&mut state);
    }

    pub fn fail(&self, cause: Error) {
        self.abort(&mut self.state.lock(), cause);
    }

    /// Breaks the communicator, and fails every open rendezvous. Those whose work has begun go on.
    fn abort(&self, state: &mut State, cause: Error) {
        let cause = state.broken.get_or_insert(cause);
        for rendezvous in std::mem::take(&mut state.open).into_values().flatten() {
            _ = rendezvous.outcome.set(Err(cause.clone()));
        }
        self.changed.notify_all();
    }

    fn abort_if_rank_left(&self, state: &mut State) {
        let Some(first) = state.left.first() else { return };
        let missed = state.open.keys().find_map(|route| match route {
            Route::Collectives => Some(first),
            Route::Messages(ends) => ends.iter().find(|end| state.left.contains(end)),
        });
        if let Some(&rank) = missed {
            self.abort(state, has_left(rank));
        }
    }

    /// Returns once nobody will queue more work on the calls' buffers.
    pub fn rendezvous(&self, seat: &Seat, worker: &Arc<Worker>, calls: Vec<Call>) -> Result<()> {
        let deadline = Instant::now().checked_add(seat.timeout);
        let (mut state, mut outcomes, mut complete) = (self.state.lock(), Vec::new(), Vec::new());
        for call in calls {
            let participant = Participant { call, rank: seat.rank, worker: worker.clone() };
            outcomes.push(self.post(&mut state, participant, &mut complete).unwrap_or_else(
                |cause| {
                    self.abort(&mut state, cause.clone());
                    Arc::new(Err(cause).into())
                },
            ));
        }
        self.abort_if_rank_left(&mut state);
        for Rendezvous { participants, outcome } in complete {
            let run =
                || Error::catch_panic(|| copies::run(&Vec::from_iter(participants.into_values())));
            if let Err(cause) =
                outcome.get_or_init(|| MutexGuard::unlocked(&mut state, run).flatten())
            {
                self.abort(&mut state, cause.clone());
            }
            self.changed.notify_all();
        }
        while outcomes.iter().any(|outcome| outcome.get().is_none()) {
            let (now, absent) = (Instant::now(), self.missing_rank(&state, &outcomes));
            match (absent, seat.executor.check()) {
                (None, _) => self.changed.wait(&mut state),
                (_, Err(lost)) => self.abort(&mut state, failure_of(seat.rank, &lost)),
                (Some(rank), _) if deadline.is_some_and(|deadline| deadline <= now) => {
                    self.abort(&mut state, timed_out(seat, &format!("rank {rank}")));
                }
                _ => _ = self.changed.wait_for(&mut state, LOSS_POLL_INTERVAL.min(seat.timeout)),
            }
        }
        outcomes.iter().filter_map(|outcome| outcome.get()).try_for_each(Clone::clone)
    }

    /// Adds a participant to its rendezvous, which moves to `complete` if that was the last.
    fn post(
        &self,
        state: &mut State,
        participant: Participant,
        complete: &mut Vec<Rendezvous>,
    ) -> Result<Arc<OnceLock<Result<()>>>> {
        state.broken.clone().map_or(Ok(()), Err)?;
        let (route, slot, needed) = match participant.call.operation {
            Operation::Send(to) => (Route::Messages([participant.rank, to]), 0, 2),
            Operation::Receive(from) => (Route::Messages([from, participant.rank]), 1, 2),
            _ => (Route::Collectives, participant.rank, self.size),
        };
        let queue = state.open.entry(route).or_default();
        let at = queue.partition_point(|rendezvous| rendezvous.participants.contains_key(&slot));
        if at == queue.len() {
            queue.push_back(Rendezvous::default());
        }
        let Rendezvous { participants, outcome } = &mut queue[at];
        if let Some(other) = participants
            .values()
            .next()
            .filter(|other| !calls_match(&other.call, &participant.call))
        {
            return Err(mismatch_error(
                [other, &participant].map(|it| (it.rank, it.call.summary())),
            ));
        }
        participants.insert(slot, participant);
        let outcome = outcome.clone();
        if participants.len() == needed {
            complete.extend(queue.remove(at));
            if queue.is_empty() {
                state.open.remove(&route);
            }
        }
        Ok(outcome)
    }

    /// A rank for which one of these rendezvous is still waiting.
    fn missing_rank(&self, state: &State, outcomes: &[Arc<OnceLock<Result<()>>>]) -> Option<usize> {
        let own = BTreeSet::from_iter(outcomes.iter().map(Arc::as_ptr));
        state.open.iter().find_map(|(route, queue)| {
            let rendezvous = queue.iter().find(|it| own.contains(&Arc::as_ptr(&it.outcome)))?;
            let slot = (0..).find(|slot| !rendezvous.participants.contains_key(slot))?;
            Some(if let Route::Messages(ends) = route { ends[slot] } else { slot })
        })
    }
}

fn calls_match(a: &Call, b: &Call) -> bool {
    let is_message = matches!(a.operation, Operation::Send(_) | Operation::Receive(_));
    a.part_len() == b.part_len()
        && (is_message || (a.operation, a.element) == (b.operation, b.element))
}
