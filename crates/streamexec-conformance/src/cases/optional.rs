//! Capabilities that a device need not declare.

use std::time::{Duration, Instant};

use streamexec_core::{ErrorKind, Priority};

use crate::busy_work::BusyWork;
use crate::fixture::{CaseResult, Fixture, Gate, ensure, needs, refused, same};

pub fn events_tell_elapsed_time(fixture: &Fixture<'_>) -> CaseResult {
    needs(fixture.executor.description().capabilities.timing, "timing")?;
    let (stream, busy_work) = (fixture.executor.stream()?, BusyWork::new(fixture)?);
    let (clock, start) = (Instant::now(), stream.record_timed()?);
    busy_work.enqueue(&stream)?;
    let end = stream.record_timed()?;
    let elapsed = end.elapsed_since(&start)?;
    ensure(elapsed > Duration::ZERO, "copies take time")?;
    // A device's clock need not tick at quite the host's rate.
    ensure(elapsed < 2 * clock.elapsed(), "the device's time lies within the host's")?;
    ensure(start.elapsed_since(&end)?.is_zero(), "no time passes backwards")?;
    refused(stream.record()?.elapsed_since(&start), ErrorKind::InvalidArgument, "record_timed")
}

pub fn priorities_change_no_result(fixture: &Fixture<'_>) -> CaseResult {
    needs(fixture.executor.description().capabilities.priorities, "priorities")?;
    let low = fixture.executor.stream_with_priority(Priority::Low)?;
    let high = fixture.executor.stream_with_priority(Priority::High)?;
    let buffer = high.zeros(64)?;
    BusyWork::new(fixture)?.enqueue(&low)?;
    low.fill(&buffer, 1u32)?;
    same(&high.download(&buffer)?, &[1; 64], "an urgent read of a lowly write")
}

pub fn disjoint_views_do_not_order_each_other(fixture: &Fixture<'_>) -> CaseResult {
    needs(fixture.executor.description().capabilities.concurrent_writes, "concurrent_writes")?;
    let [stalled, free] = fixture.streams()?;
    let (buffer, gate) = (free.zeros(4)?, Gate::new(&stalled)?);
    stalled.fill(&buffer.view(..1)?, 1u8)?;
    free.fill(&buffer.view(1..)?, 2)?;
    same(&free.download(&buffer.view(1..)?)?, &[2; 3], "a write beside a stalled write")?;
    drop(gate);
    same(&free.download(&buffer)?, &[1, 2, 2, 2], "both writes")?;

    // Each stream has every other byte, and both are let go at once.
    let (bytes, streams) = (free.zeros::<u8>(256)?, [&stalled, &free]);
    let gates = [Gate::new(&stalled)?, Gate::new(&free)?];
    (0..256).try_for_each(|at| streams[at % 2].fill(&bytes.view(at..=at)?, 7))?;
    drop(gates);
    same(&free.download(&bytes)?, &[7; 256], "bytes that two streams wrote side by side")
}
