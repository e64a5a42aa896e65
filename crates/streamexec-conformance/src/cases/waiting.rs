//! The ways of waiting.

use std::thread;
use std::time::Duration;

use streamexec_core::{Result, Stream};

use crate::busy_work::BusyWork;
use crate::fixture::{CaseResult, Fixture, Gate, ensure, same};

type Wait = fn(&Stream) -> Result<()>;

fn until(done: impl Fn() -> Result<bool>) -> Result<()> {
    while !done()? {
        thread::yield_now();
    }
    Ok(())
}

/// Each waits for all that a stream has been given.
pub const WAYS_TO_WAIT: [(&str, Wait); 6] = [
    ("synchronize", Stream::synchronize),
    ("a polled stream", |stream| until(|| stream.query())),
    ("a blocking wait", |stream| stream.record()?.wait()),
    // It polls only when it is woken, so a lost wake-up is a hang.
    ("an awaited event", |stream| pollster::block_on(stream.record()?)),
    ("a polled event", |stream| stream.record().and_then(|event| until(|| event.query()))),
    ("a timed wait", |stream| {
        stream.record().and_then(|event| until(|| event.wait_timeout(Duration::from_secs(3600))))
    }),
];

pub fn every_way_of_waiting_sees_the_work_done(fixture: &Fixture<'_>) -> CaseResult {
    let (stream, busy_work) = (fixture.executor.stream()?, BusyWork::new(fixture)?);
    let (device, host) = (stream.alloc(64)?, fixture.executor.alloc_host(64)?);
    for (value, (name, wait)) in (1u32..).zip(WAYS_TO_WAIT) {
        busy_work.enqueue(&stream)?;
        stream.fill(&device, value)?;
        stream.copy(&device, &host)?;
        wait(&stream)?;
        // The stream is known to be finished, so mapping asks the backend nothing more.
        same(&host.map()?, &[value; 64], &format!("the result after {name}"))?;
    }
    Ok(())
}

pub fn a_timeout_returns_while_work_is_stalled(fixture: &Fixture<'_>) -> CaseResult {
    let stream = fixture.executor.stream()?;
    let (before, gate, after) = (stream.record()?, Gate::new(&stream)?, stream.record()?);
    before.wait()?;
    for timeout in [Duration::ZERO, Duration::from_millis(5)] {
        ensure(!after.wait_timeout(timeout)?, "a timed wait for stalled work times out")?;
    }
    drop(gate);
    ensure(after.wait_timeout(Duration::MAX)?, "the longest timeout waits for the work")
}

pub fn polling_flushes_the_streams_depended_on(fixture: &Fixture<'_>) -> CaseResult {
    let [first, second, third] = fixture.streams()?;
    let (a, b, host) = (first.alloc(64)?, first.alloc(64)?, fixture.executor.alloc_host(64)?);
    first.fill(&a, 4u32)?;
    second.copy(&a, &b)?;
    third.copy(&b, &host)?;
    until(|| third.query())?;
    same(&host.map()?, &[4; 64], "the result of three streams")
}
