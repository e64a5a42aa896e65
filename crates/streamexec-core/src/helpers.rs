//! The helper threads, which run callbacks, wakers and held-back submissions.
//!
//! A job may block for as long as it likes. The timer thread runs no job itself: it adds a helper
//! thread whenever jobs wait and none has started for a moment. So a burst of short jobs shares a
//! few threads, and a blocked job starves no other.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::thread;
use std::time::Instant;

use crate::error::{Error, ErrorKind, Result};
use crate::sync::{Condvar, Mutex, rank};
use crate::tuning::{DEFERRED_JOB_DELAY, EAGER_HELPERS, HELPER_IDLE_TIME, HELPER_STALL_TIME};

pub(crate) type Job = Box<dyn FnOnce() + Send>;

thread_local! {
    static TASK: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

struct State {
    jobs: VecDeque<Job>,
    timers: BTreeMap<(Instant, u64), Job>,
    timers_made: u64,
    deferred: Vec<Job>,
    jobs_started: u64,
    threads: usize,
    idle: usize,
    has_timer_thread: bool,
    /// The timer thread already checks for a stall, and needs no waking.
    is_checking_for_stall: bool,
}

static STATE: Mutex<State, { rank::HELPERS }> = Mutex::new(State {
    jobs: VecDeque::new(),
    timers: BTreeMap::new(),
    timers_made: 0,
    deferred: Vec::new(),
    jobs_started: 0,
    threads: 0,
    idle: 0,
    has_timer_thread: false,
    is_checking_for_stall: false,
});
static JOB_ADDED: Condvar = Condvar::new();
static TIMERS_CHANGED: Condvar = Condvar::new();

/// Starts the timer thread. Creating a stream does this, so that later calls need not fail.
pub(crate) fn start() -> Result<()> {
    let mut state = STATE.lock();
    if !state.has_timer_thread {
        thread::Builder::new().name("sx-clock".into()).spawn(run_timer_thread).map_err(
            |error| {
                Error::new(ErrorKind::Driver, format_args!("no thread could be started: {error}"))
            },
        )?;
        state.has_timer_thread = true;
    }
    Ok(())
}

/// Runs `job` soon, with no lock held and with its panic caught.
pub(crate) fn run(job: Job) {
    enqueue(&mut STATE.lock(), job);
}

pub(crate) fn run_at(time: Instant, job: Job) {
    add_timer(&mut STATE.lock(), time, job);
}

pub(crate) fn timer_count() -> usize {
    STATE.lock().timers.len()
}

/// Runs `job` after a moment, or as soon as anybody calls [`start_deferred`].
pub(crate) fn defer(job: Job) {
    let mut state = STATE.lock();
    state.deferred.push(job);
    if state.deferred.len() == 1 {
        add_timer(&mut state, Instant::now() + DEFERRED_JOB_DELAY, Box::new(start_deferred));
    }
}

/// Starts the deferred jobs now. A thread calls this when it finds work held back, since one of
/// those jobs may be what submits it.
pub(crate) fn start_deferred() {
    let mut state = STATE.lock();
    std::mem::take(&mut state.deferred).into_iter().for_each(|job| enqueue(&mut state, job));
}

/// The stream's id and the count of the host task that this thread is running.
pub(crate) fn current_task() -> Option<(u64, u64)> {
    TASK.get()
}

/// `run` must not unwind.
pub(crate) fn run_task<R>(task: (u64, u64), run: impl FnOnce() -> R) -> R {
    TASK.set(Some(task));
    let result = run();
    TASK.set(None);
    result
}

fn add_timer(state: &mut State, time: Instant, job: Job) {
    state.timers_made += 1;
    let key = (time, state.timers_made);
    if state.timers.first_key_value().is_none_or(|(first, _)| key < *first) {
        TIMERS_CHANGED.notify_one();
    }
    state.timers.insert(key, job);
}

fn enqueue(state: &mut State, job: Job) {
    state.jobs.push_back(job);
    JOB_ADDED.notify_one();
    if state.jobs.len() > state.idle {
        if state.threads < EAGER_HELPERS {
            add_helper(state);
        }
        if !state.is_checking_for_stall {
            TIMERS_CHANGED.notify_one();
        }
    }
}

/// If the system has no thread to give, the timer thread sees the stall and tries again.
fn add_helper(state: &mut State) {
    if thread::Builder::new().name("sx-helper".into()).spawn(run_helper_thread).is_ok() {
        state.threads += 1;
        state.idle += 1;
    }
}

fn run_helper_thread() {
    let (spawned_at, mut state) = (Instant::now(), STATE.lock());
    loop {
        if let Some(job) = state.jobs.pop_front() {
            state.idle -= 1;
            state.jobs_started += 1;
            state.unlocked(|| {
                if let Err(error) = Error::catch_panic(job) {
                    tracing::warn!(%error, "a waker or destructor panicked");
                }
            });
            // Helper threads are woken in turn, so under a steady load none would ever be idle for
            // long.
            if state.threads > EAGER_HELPERS
                && state.idle > state.jobs.len()
                && spawned_at.elapsed() > HELPER_IDLE_TIME
            {
                state.threads -= 1;
                return;
            }
            state.idle += 1;
        } else if !JOB_ADDED.wait(&mut state, Some(Instant::now() + HELPER_IDLE_TIME))
            && state.jobs.is_empty()
        {
            state.threads -= 1;
            state.idle -= 1;
            return;
        }
    }
}

fn run_timer_thread() {
    let mut state = STATE.lock();
    // When to look for a stall, and how many jobs had started when that was decided.
    let mut check: Option<(Instant, u64)> = None;
    loop {
        let now = Instant::now();
        while let Some(timer) = state.timers.first_entry().filter(|timer| timer.key().0 <= now) {
            let job = timer.remove();
            enqueue(&mut state, job);
        }
        if let Some((_, started)) = check.take_if(|(time, _)| *time <= now)
            && started == state.jobs_started
            && state.idle == 0
            && !state.jobs.is_empty()
        {
            // Add one at a time: threads that only wait for a CPU look the same as blocked ones,
            // and more would slow them.
            add_helper(&mut state);
        }
        if check.is_none() && state.jobs.len() > state.idle {
            check = Some((now + HELPER_STALL_TIME, state.jobs_started));
        }
        state.is_checking_for_stall = check.is_some();
        let timer = state.timers.first_key_value().map(|(key, _)| key.0);
        TIMERS_CHANGED.wait(&mut state, timer.into_iter().chain(check.map(|(time, _)| time)).min());
    }
}
