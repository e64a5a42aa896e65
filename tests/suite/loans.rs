//! `Stream::lend`, on which collectives are built.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use streamexec::{Buffer, ErrorKind, Result, Stream};
use streamexec_sim::{Effect, Operation, controls};

use crate::support::assert_error;

fn lend(
    stream: &Stream,
    buffer: &Buffer<u8>,
    borrower: impl FnOnce(Result<&[Buffer<u8>]>) -> Result<()> + Send + 'static,
) -> Result<()> {
    // SAFETY: no borrower here keeps its handle.
    unsafe { stream.lend("borrow", [buffer.write()], borrower) }
}

#[test]
fn a_loan_lasts_until_the_work_on_it_has_finished_even_after_a_panic() {
    for (seed, panics) in (0..20).zip([false, true].into_iter().cycle()) {
        let sim = streamexec_sim::platform([format!("seed={seed}")]).unwrap().executor(0).unwrap();
        let (stream, side) = (sim.stream().unwrap(), sim.stream().unwrap());
        let (buffer, stall) = (stream.zeros(4).unwrap(), streamexec_sim::stall(&side).unwrap());
        lend(&stream, &buffer, move |lent| side.fill(&lent?[0], 7).map(|()| assert!(!panics)))
            .unwrap();
        assert!(!stream.record().unwrap().wait_timeout(Duration::from_millis(5)).unwrap());
        drop(stall);
        assert_eq!(stream.download(&buffer).ok(), (!panics).then(|| vec![7; 4]));
    }
}

#[test]
fn a_failed_write_on_a_loan_poisons_the_lenders_buffer() {
    let sim = streamexec_sim::platform(["seed=1"]).unwrap().executor(0).unwrap();
    let (stream, side) = (sim.stream().unwrap(), sim.stream().unwrap());
    let buffer = stream.upload(&[0; 4]).unwrap();
    controls(&sim).unwrap().inject(Operation::Fill, 1, Effect::Fail);
    lend(&stream, &buffer, move |lent| side.fill(&lent?[0], 7)).unwrap();
    assert_error(sim.stream().unwrap().download(&buffer), ErrorKind::Failed, &["fill"]);
}

#[test]
fn a_skipped_loan_hears_the_cause_and_a_refused_one_may_use_the_stream_as_it_is_dropped() {
    struct Fills(Stream, Buffer<u8>);
    impl Drop for Fills {
        fn drop(&mut self) {
            self.0.fill(&self.1, 1).unwrap();
        }
    }
    let stream = streamexec::open("host").unwrap().stream().unwrap();
    let [buffer, other] = [(); 2].map(|()| stream.zeros(1).unwrap());
    let (guard, fills) = (buffer.map().unwrap(), Fills(stream.clone(), other.clone()));
    assert_error(
        lend(&stream, &buffer, move |_| panic!("{:?}", &{ fills }.0)),
        ErrorKind::Busy,
        &["cannot borrow"],
    );
    assert_eq!((stream.download(&other).unwrap(), guard.len()), (vec![1], 1));
    // SAFETY: it is refused.
    assert_error(
        unsafe { stream.lend("borrow", (1u32,), |_| Ok(())) },
        ErrorKind::InvalidArgument,
        &["no buffer"],
    );

    let (tell, told) = mpsc::channel();
    stream.callback(|| Err("the cause".into())).unwrap();
    _ = lend(&stream, &other, move |lent| tell.send(lent.map(drop)).map_err(|_| unreachable!()));
    assert_error(told.recv().unwrap(), ErrorKind::Failed, &["the cause"]);
}

#[test]
fn a_waiting_thread_runs_the_loan_but_no_callback_and_nothing_later() {
    let stream = streamexec::open("host").unwrap().stream().unwrap();
    let (buffer, mut ran_here) = (stream.zeros(1).unwrap(), 0);
    for _ in 0..200 {
        let (tell, told) = mpsc::channel();
        let [first, second, third] = [(); 3].map(|()| {
            let tell = tell.clone();
            move || tell.send(thread::current().id()).unwrap()
        });
        lend(&stream, &buffer, move |lent| lent.map(|_| first())).unwrap();
        let done = stream.record().unwrap();
        lend(&stream, &buffer, move |lent| lent.map(|_| second())).unwrap();
        stream
            .callback(move || {
                third();
                Ok(())
            })
            .unwrap();
        done.wait().unwrap();
        let here = [(); 3].map(|()| told.recv().unwrap() == thread::current().id());
        assert_eq!(here[1..], [false; 2]);
        ran_here += usize::from(here[0]);
        stream.synchronize().unwrap();
    }
    assert!(ran_here > 0);
}
