//! The order of commands. The earlier stream is always the busier, so a missing wait shows.

use std::sync::mpsc;

use streamexec_core::{Buffer, Stream};

use crate::busy_work::BusyWork;
use crate::fixture::{CaseResult, Fixture, Gate, ensure, failed, pattern, same};

/// Two streams, of which the first is busy, and two buffers that hold ones and twos.
fn race(fixture: &Fixture<'_>) -> CaseResult<([Stream; 2], [Buffer<u32>; 2])> {
    let ([slow, quick], busy_work) = (fixture.streams()?, BusyWork::new(fixture)?);
    let buffers = [quick.upload(&[1; 64])?, quick.upload(&[2; 64])?];
    quick.synchronize()?;
    busy_work.enqueue(&slow)?;
    Ok(([slow, quick], buffers))
}

pub fn a_stream_is_first_in_first_out(fixture: &Fixture<'_>) -> CaseResult {
    let ([stream, _], [a, b]) = race(fixture)?;
    let log = stream.zeros(64)?;
    for iteration in 0..64 {
        stream.fill(&a, iteration as u32)?;
        stream.copy(&a, &b)?;
        stream.copy(&b.view(..1)?, &log.view(iteration..=iteration)?)?;
    }
    same(&stream.download(&log)?, &Vec::from_iter(0..64), "what each turn saw")
}

pub fn a_read_follows_a_write_on_another_stream(fixture: &Fixture<'_>) -> CaseResult {
    let ([slow, quick], [a, b]) = race(fixture)?;
    slow.copy(&b, &a)?;
    same(&quick.download(&a)?, &[2; 64], "what the read saw")
}

pub fn a_write_follows_a_read_on_another_stream(fixture: &Fixture<'_>) -> CaseResult {
    let ([slow, quick], [a, b]) = race(fixture)?;
    slow.copy(&a, &b)?;
    quick.fill(&a, 3)?;
    quick.synchronize()?;
    same(&slow.download(&b)?, &[1; 64], "what the read saw")
}

pub fn a_write_follows_a_write_on_another_stream(fixture: &Fixture<'_>) -> CaseResult {
    let ([slow, quick], [a, b]) = race(fixture)?;
    slow.copy(&b, &a)?;
    quick.fill(&a, 3)?;
    quick.synchronize()?;
    slow.synchronize()?;
    same(&quick.download(&a)?, &[3; 64], "what the last write left")
}

pub fn a_partial_write_keeps_the_other_dependencies(fixture: &Fixture<'_>) -> CaseResult {
    let (([slow, quick], [a, b]), third) = (race(fixture)?, fixture.executor.stream()?);
    slow.copy(&b, &a)?;
    quick.fill(&a.view(10..20)?, 3)?;
    same(&third.download(&a.view(20..)?)?, &[2; 44], "the part that was written once")?;
    same(&third.download(&a.view(10..20)?)?, &[3; 10], "the part that was written twice")
}

pub fn readers_do_not_order_each_other(fixture: &Fixture<'_>) -> CaseResult {
    let ([stalled, free], [a, b]) = race(fixture)?;
    let _gate = Gate::new(&stalled)?;
    stalled.copy(&a, &b)?;
    same(&free.download(&a)?, &[1; 64], "a read beside a stalled read")
}

pub fn callbacks_run_in_their_place(fixture: &Fixture<'_>) -> CaseResult {
    let ([slow, quick], [a, b]) = race(fixture)?;
    let (host, (report, reported)) = (fixture.executor.alloc_host(64)?, mpsc::channel());
    slow.copy(&b, &host)?;
    slow.callback_writing(&host, |values| {
        values.iter_mut().for_each(|value| *value *= 5);
        Ok(())
    })?;
    quick.callback_reading(&host, move |values| Ok(report.send(values.to_vec())?))?;
    quick.copy(&host, &a)?;
    // Nothing waits on a stream here, so the library alone has to get the work going.
    same(&reported.recv().map_err(failed)?, &[10; 64], "what the second callback read")?;
    same(&slow.download(&a)?, &[10; 64], "what the first callback wrote")
}

pub fn a_blocked_callback_starves_no_other_stream(fixture: &Fixture<'_>) -> CaseResult {
    let stalled: [Stream; 40] = fixture.streams()?;
    let _gates = stalled.iter().map(Gate::new).collect::<CaseResult<Vec<_>>>()?;
    let (stream, data) = (fixture.executor.stream()?, pattern(1, 100_000));
    stream.callback(|| Ok(()))?;
    same(&stream.download(&stream.upload(&data)?)?, &data, "work beside blocked callbacks")
}

pub fn events_order_streams_of_any_device(fixture: &Fixture<'_>) -> CaseResult {
    for follower in [fixture.executor.stream()?, fixture.other_context()?.stream()?] {
        let ([leader, _], _) = race(fixture)?;
        let gate = Gate::new(&leader)?;
        let event = leader.record()?;
        follower.wait(&event)?;
        ensure(!follower.query()?, "a stream is unfinished while its event is")?;
        drop(gate);
        follower.synchronize()?;
        ensure(event.query()?, "an event is complete when a stream that waited for it is")?;

        let ([leader, _], _) = race(fixture)?;
        let event = leader.record()?;
        follower.wait(&event)?;
        follower.synchronize()?;
        ensure(event.query()?, "the same holds for an event that the device already has")?;
    }
    Ok(())
}

pub fn a_dropped_stream_finishes_its_work(fixture: &Fixture<'_>) -> CaseResult {
    let ([slow, quick], [a, b]) = race(fixture)?;
    slow.copy(&b, &a)?;
    let gate = Gate::new(&slow)?;
    slow.fill(&b, 3)?;
    drop(slow);
    same(&quick.download(&a)?, &[2; 64], "work that the device had")?;
    drop(gate);
    same(&quick.download(&b)?, &[3; 64], "work that was held back")
}

pub fn a_chain_through_many_streams_keeps_its_order(fixture: &Fixture<'_>) -> CaseResult {
    let ([slow, quick], [a, b]) = race(fixture)?;
    slow.copy(&b, &a)?;
    let last = (0..200).try_fold(a, |source, _| -> CaseResult<_> {
        let (stream, target) = (fixture.executor.stream()?, fixture.executor.alloc(64)?);
        stream.copy(&source, &target)?;
        Ok(target)
    })?;
    same(&quick.download(&last)?, &[2; 64], "the end of the chain")
}
