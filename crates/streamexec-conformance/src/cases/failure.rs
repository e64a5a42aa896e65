//! What follows when running work fails.

use streamexec_core::ErrorKind::Failed;

use super::waiting::WAYS_TO_WAIT;
use crate::busy_work::BusyWork;
use crate::fixture::{CAUSE, CaseResult, Fixture, Gate, ensure, on_threads, refused, same};

pub fn every_waiter_gets_the_cause(fixture: &Fixture<'_>) -> CaseResult {
    let ([stream, near], far) = (fixture.streams()?, fixture.other_context()?.stream()?);
    let before = stream.record()?;
    let gate = parking_lot::Mutex::new(Some(Gate::failing(&stream)?));
    let after = stream.record()?;
    near.wait(&after)?;
    far.wait(&after)?;
    on_threads(3 * WAYS_TO_WAIT.len() + 1, |thread| match WAYS_TO_WAIT.get(thread / 3) {
        Some((_, wait)) => refused(wait([&stream, &near, &far][thread % 3]), Failed, CAUSE),
        None => ensure(gate.lock().take().is_some(), "the last thread opens the gate"),
    })?;
    refused(stream.zeros::<u8>(1), Failed, CAUSE)?;
    Ok(before.wait()?)
}

pub fn unwritten_bytes_give_the_cause_until_replaced(fixture: &Fixture<'_>) -> CaseResult {
    let [failing, reader, healthy] = fixture.streams()?;
    let (buffer, copy) = (healthy.upload(&[1u32; 30])?, healthy.upload(&[2u32; 30])?);
    let gate = Gate::failing(&failing)?;
    failing.fill(&buffer.view(10..20)?, 3)?;
    reader.copy(&buffer, &copy)?;
    drop(gate);
    refused(healthy.download(&buffer), Failed, CAUSE)?;
    refused(healthy.download(&copy), Failed, CAUSE)?;
    refused(buffer.view(19..)?.map(), Failed, CAUSE)?;
    refused(reader.synchronize(), Failed, CAUSE)?;
    same(&healthy.download(&buffer.view(20..)?)?, &[1; 10], "the bytes beside the failure")?;
    healthy.fill(&buffer.view(10..19)?, 1)?;
    refused(healthy.download(&buffer), Failed, CAUSE)?;
    healthy.upload_into(&[1], &buffer.view(19..20)?)?;
    same(&healthy.download(&buffer)?, &[1; 30], "the bytes once all are replaced")
}

pub fn a_failed_stream_keeps_its_waits(fixture: &Fixture<'_>) -> CaseResult {
    let ([slow, failing, quick], busy_work) = (fixture.streams()?, BusyWork::new(fixture)?);
    let (buffer, copy) = (quick.upload(&[1u32; 64])?, quick.zeros(64)?);
    drop(Gate::failing(&failing)?);
    refused(failing.synchronize(), Failed, CAUSE)?;
    quick.synchronize()?;
    busy_work.enqueue(&slow)?;
    slow.copy(&buffer, &copy)?;
    // The last write waits only for the skipped one, which has to wait for the read.
    refused(failing.fill(&buffer, 2), Failed, CAUSE)?;
    quick.fill(&buffer, 3)?;
    quick.synchronize()?;
    same(&slow.download(&copy)?, &[1; 64], "what the read saw")
}

pub fn a_panicking_callback_fails_only_its_stream(fixture: &Fixture<'_>) -> CaseResult {
    let [failing, healthy] = fixture.streams()?;
    let (gate, (ran, has_run)) = (Gate::new(&failing)?, std::sync::mpsc::channel());
    // Unlike `panic!`, this prints nothing. A program that cannot unwind fails by an error.
    failing.callback(|| match cfg!(panic = "unwind") {
        true => std::panic::resume_unwind(Box::new(CAUSE)),
        false => Err(CAUSE.into()),
    })?;
    failing.callback(move || Ok(ran.send(())?))?;
    drop(gate);
    refused(failing.synchronize(), Failed, CAUSE)?;
    ensure(has_run.recv().is_err(), "a later callback is dropped without running")?;
    same(&healthy.download(&healthy.upload(&[5u8])?)?, &[5], "work on another stream")
}
