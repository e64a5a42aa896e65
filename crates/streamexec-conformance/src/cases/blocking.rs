//! Calls that must not block, and wake-ups that must come.
//!
//! Only a clock shows these. A busy machine makes any call slow now and then, so a case fails only
//! if many tries do.

use std::pin::Pin;
use std::time::{Duration, Instant};

use crate::busy_work::BusyWork;
use crate::fixture::{CaseResult, Fixture, ensure};

const TRIES: usize = 16;
const MIN_WORK: Duration = Duration::from_millis(2);
/// Core looks for a lost wake-up after 100 ms.
const LOST_WAKE_UP: Duration = Duration::from_millis(95);

fn timed<T>(call: impl FnOnce() -> CaseResult<T>) -> CaseResult<Duration> {
    let start = Instant::now();
    call().map(|_| start.elapsed())
}

/// `needed` attempts have to succeed before `TRIES` have failed. `attempt` gives `None` if the
/// device had nothing left to do, as a synchronous one never has.
#[track_caller]
fn ensure_some(
    mut needed: usize,
    promise: &str,
    mut attempt: impl FnMut() -> CaseResult<Option<bool>>,
) -> CaseResult {
    let (mut failures, mut idle) = (0, 0);
    while failures < TRIES && idle < TRIES {
        match attempt()? {
            Some(true) if needed == 1 => return Ok(()),
            Some(true) => (needed, idle) = (needed - 1, 0),
            Some(false) => (failures, idle) = (failures + 1, 0),
            None => idle += 1,
        }
    }
    ensure(failures < TRIES, promise)
}

/// Whether the time that a call was held up is small beside the time that the device still needed.
fn is_prompt(held_up: Duration, called_at: Instant) -> Option<bool> {
    let needed = called_at.elapsed();
    (needed > MIN_WORK).then_some(held_up < needed * 3 / 4)
}

/// The time for which this thread has run. Where that is not known, it counts as always running.
fn running_time(since: Instant) -> Duration {
    cfg_select! {
        unix => {
            _ = since;
            rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
        }
        _ => since.elapsed(),
    }
}

pub fn waiting_for_an_event_does_not_block_the_caller(fixture: &Fixture<'_>) -> CaseResult {
    let ([leader, follower], busy_work) = (fixture.streams()?, BusyWork::new(fixture)?);
    let [a, b] = [follower.zeros::<u32>(1)?, follower.zeros(1)?];
    let mut works_in_query = false;
    ensure_some(1, "a stream's wait for an event returns before the event completes", || {
        busy_work.enqueue(&leader)?;
        let (event, start) = (leader.record()?, Instant::now());
        // If the work is already done, a slow call has only been preempted. But where a query runs
        // the work, asking would leave nothing to wait for.
        if !works_in_query {
            let (before, is_done) = (running_time(start), event.query()?);
            works_in_query = running_time(start).saturating_sub(before) > MIN_WORK;
            if is_done {
                return Ok(None);
            }
        }
        let start = Instant::now();
        let call = timed(|| Ok(follower.wait(&event).and_then(|()| follower.copy(&a, &b))?))?;
        follower.synchronize()?;
        Ok(is_prompt(call, start))
    })
}

/// A device that runs its work on the asking thread may do that in a query.
pub fn a_query_does_not_sleep(fixture: &Fixture<'_>) -> CaseResult {
    let (stream, busy_work) = (fixture.executor.stream()?, BusyWork::new(fixture)?);
    ensure_some(1, "a query returns without waiting for the work", || {
        busy_work.enqueue(&stream)?;
        let (event, start) = (stream.record()?, Instant::now());
        let (before, call) = (running_time(start), timed(|| Ok(event.query()?))?);
        let asleep = call.saturating_sub(running_time(start).saturating_sub(before));
        event.wait()?;
        Ok(is_prompt(asleep, start))
    })
}

pub fn an_awaited_event_wakes_its_task(fixture: &Fixture<'_>) -> CaseResult {
    let (stream, busy_work) = (fixture.executor.stream()?, BusyWork::new(fixture)?);
    // Work that ends just as the task goes to sleep needs no wake-up, so one prompt try proves little.
    ensure_some(TRIES / 2, "a backend wakes what its `notify` has accepted", || {
        let polled = timed(|| {
            let event = busy_work.enqueue(&stream).and_then(|()| Ok(stream.record()?))?;
            while !event.query()? {
                std::thread::sleep(Duration::from_micros(200));
            }
            Ok(())
        })?;
        busy_work.enqueue(&stream)?;
        let (mut event, mut polls) = (stream.record()?, 0);
        let counted = std::future::poll_fn(|context| {
            polls += 1;
            Pin::new(&mut event).poll(context)
        });
        let awaited = timed(|| Ok(pollster::block_on(counted)?))?;
        Ok((polls > 1 && awaited > MIN_WORK).then_some(awaited < LOST_WAKE_UP.max(3 * polled / 2)))
    })
}
