//! All queues of one platform, and the order in which their work runs.
//!
//! Nothing runs until a position in a queue is asked for. The work that this needs then runs, on
//! the asking thread, and the seed decides which other work that is ready gets in between.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use fastrand::Rng;
use parking_lot::Mutex;
use streamexec_core::backend::Monitor;
use streamexec_core::{Error, ErrorKind, Result};

use crate::device::{Device, injected};
use crate::faults::Effect;
use crate::layout::Layout;
use crate::work::Work;

/// The probability that a step goes to a random busy queue instead of the awaited one. Each request
/// picks one of these.
const INTERLEAVE_CHANCES: [f32; 3] = [0.0, 0.5, 0.9];

/// The end of a queue's first `count` steps.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub queue: u64,
    pub count: u64,
}

pub(crate) enum Step {
    Work {
        sequence: u64,
        work: Work,
        fault: Option<Effect>,
    },
    Wait(Position),
    /// It passes once this is set.
    Gate(Arc<AtomicBool>),
    Timestamp(Arc<OnceLock<u64>>),
}

struct Queue {
    device: Arc<Device>,
    monitor: Monitor,
    steps: VecDeque<Step>,
    done: u64,
    /// Where it is in `busy`, while it has steps.
    busy_index: usize,
}

/// The state that all of a platform's devices share.
pub(crate) struct World {
    pub layout: Layout,
    state: Mutex<State>,
}

struct State {
    random: Rng,
    /// One that is absent has nothing left to do.
    queues: HashMap<u64, Queue>,
    queues_made: u64,
    busy: Vec<u64>,
    /// What has been asked for, but is behind a gate.
    waiters: Vec<(Position, Waker)>,
    /// A gate has opened or a device was lost, so `waiters` has to be looked at.
    needs_recheck: bool,
    nanoseconds: u64,
    digest: u64,
}

impl World {
    pub fn new(layout: Layout) -> Self {
        let (queues, queues_made, busy, waiters, needs_recheck, nanoseconds, digest) =
            Default::default();
        let random = Rng::with_seed(layout.seed);
        let state = State {
            random,
            queues,
            queues_made,
            busy,
            waiters,
            needs_recheck,
            nanoseconds,
            digest,
        };
        Self { layout, state: state.into() }
    }

    pub fn add_queue(&self, device: &Arc<Device>, monitor: &Monitor) -> u64 {
        let (device, monitor, state) = (device.clone(), monitor.clone(), &mut *self.state.lock());
        state.queues_made += 1;
        let queue = Queue { device, monitor, steps: VecDeque::new(), done: 0, busy_index: 0 };
        state.queues.insert(state.queues_made, queue);
        state.queues_made
    }

    pub fn remove_queue(&self, queue: u64) {
        self.state.lock().remove(queue);
    }

    /// Adds a step, if there is one, and returns the queue's end.
    ///
    /// # Safety
    /// For a `Step::Work`, core's promises to a stream about that command must hold.
    pub unsafe fn push(&self, id: u64, step: Option<Step>) -> Result<Position> {
        let state = &mut *self.state.lock();
        let gone = || Error::new(ErrorKind::Lost, "the stream is gone");
        let queue = state.queues.get_mut(&id).ok_or_else(gone)?;
        if queue.steps.is_empty() && step.is_some() {
            queue.busy_index = state.busy.len();
            state.busy.push(id);
        }
        queue.steps.extend(step);
        Ok(Position { queue: id, count: queue.done + queue.steps.len() as u64 })
    }

    pub fn has_reached(&self, position: Position) -> bool {
        self.state.lock().has_reached(position)
    }

    /// Runs work until `position`, and says whether it got there. `waker` is woken once it has.
    pub fn reach(&self, position: Position, waker: Option<&Waker>) -> bool {
        let (reached, due) = self.change(|state| {
            let reached = state.run_until(position);
            state.waiters.extend(waker.filter(|_| !reached).map(|waker| (position, waker.clone())));
            (reached, waker.filter(|_| reached))
        });
        due.into_iter().for_each(Waker::wake_by_ref);
        reached
    }

    pub fn open(&self, gate: &AtomicBool) {
        self.change(|state| {
            gate.store(true, Ordering::Relaxed);
            state.needs_recheck = true;
        });
    }

    pub fn lose(&self, device: &Device, cause: Error) {
        self.change(|state| state.lose(device, cause));
    }

    pub fn digest(&self) -> u64 {
        self.state.lock().digest
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let (mut state, mut due) = (self.state.lock(), Vec::new());
        let result = change(&mut state);
        while std::mem::take(&mut state.needs_recheck) {
            for (position, waker) in std::mem::take(&mut state.waiters) {
                match state.run_until(position) {
                    true => due.push(waker),
                    false => state.waiters.push((position, waker)),
                }
            }
        }
        drop(state);
        due.into_iter().for_each(Waker::wake);
        result
    }
}

enum Head {
    Ready,
    BlockedOn(Position),
    Stalled,
}

impl State {
    fn has_reached(&self, position: Position) -> bool {
        self.queues.get(&position.queue).is_none_or(|queue| queue.done >= position.count)
    }

    fn head(&self, queue: u64) -> Head {
        match self.queues.get(&queue).and_then(|queue| queue.steps.front()) {
            Some(Step::Wait(position)) if !self.has_reached(*position) => {
                Head::BlockedOn(*position)
            }
            Some(Step::Gate(is_open)) if !is_open.load(Ordering::Relaxed) => Head::Stalled,
            _ => Head::Ready,
        }
    }

    /// No random number is used unless something can run, so polling stalled work does not change
    /// the order.
    fn run_until(&mut self, position: Position) -> bool {
        let (mut goals, mut interleave_chance) = (vec![position], None);
        while let Some(&goal) = goals.last() {
            match self.head(goal.queue) {
                _ if self.has_reached(goal) => _ = goals.pop(),
                Head::BlockedOn(other) => goals.push(other),
                Head::Stalled => return false,
                Head::Ready => {
                    let chance = interleave_chance
                        .get_or_insert_with(|| INTERLEAVE_CHANCES[self.random.usize(..3)]);
                    let chosen = match self.random.f32() < *chance {
                        true => self.busy[self.random.usize(..self.busy.len())],
                        false => goal.queue,
                    };
                    if let Head::Ready = self.head(chosen) {
                        self.step(chosen);
                    }
                }
            }
        }
        true
    }

    fn step(&mut self, id: u64) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let (step, device, monitor) =
            (queue.steps.pop_front(), queue.device.clone(), queue.monitor.clone());
        queue.done += 1;
        if queue.steps.is_empty() {
            let at = queue.busy_index;
            self.unlist(at);
        }
        match step {
            Some(Step::Timestamp(time)) => _ = time.set(self.nanoseconds),
            Some(Step::Work { sequence, work, fault }) if monitor.admits(sequence) => {
                self.nanoseconds += work.nanoseconds();
                self.digest = Rng::with_seed(self.digest ^ id.rotate_left(40) ^ sequence).u64(..);
                let what = format_args!("a {}", work.operation());
                let outcome = match fault {
                    Some(Effect::Lose) => {
                        return self.lose(&device, injected(ErrorKind::Lost, what));
                    }
                    Some(_) => Err(injected(ErrorKind::Failed, what)),
                    // SAFETY: the caller of `push` promised this, and the lock keeps other work out.
                    None => unsafe { work.run(&mut self.random) },
                };
                outcome.unwrap_or_else(|error| monitor.fail(sequence, error));
            }
            _ => {}
        }
    }

    fn unlist(&mut self, at: usize) {
        self.busy.swap_remove(at);
        if let Some(moved) = self.busy.get(at).and_then(|id| self.queues.get_mut(id)) {
            moved.busy_index = at;
        }
    }

    fn remove(&mut self, id: u64) {
        if let Some(queue) = self.queues.remove(&id).filter(|queue| !queue.steps.is_empty()) {
            self.unlist(queue.busy_index);
            self.needs_recheck = true;
        }
    }

    fn lose(&mut self, device: &Device, cause: Error) {
        _ = device.lost.set(cause);
        let own = self.queues.iter().filter(|(_, queue)| std::ptr::eq(&*queue.device, device));
        let mut own = Vec::from_iter(own.map(|(id, _)| *id));
        own.sort_unstable();
        own.into_iter().for_each(|id| self.remove(id));
        self.needs_recheck = true;
    }
}
