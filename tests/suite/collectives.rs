//! The provider `local`, and what all providers of collectives share.

use std::sync::mpsc;
use std::time::Duration;

use streamexec::plugins::collectives::{CallGroup, Communicator, CommunicatorId, Reduction::Sum};
use streamexec::{Buffer, DeviceKind, ErrorKind, Executor, Stream};
use streamexec_sim::{Effect, Operation, controls};
use streamexec_tests::checks::collectives::queue;
use streamexec_tests::plain;

use crate::support::{assert_error, manager};

const LONG: Duration = Duration::from_secs(100);

fn simulated(count: usize, options: &[&str]) -> Vec<Executor> {
    let devices = format!("devices={count}");
    let sim = streamexec_sim::platform(options.iter().copied().chain([&*devices])).unwrap();
    (0..count).map(|device| sim.executor(device).unwrap()).collect()
}

/// One thread queues all ranks' calls, rank by rank.
fn matches_the_reference(ranks: &[Communicator], seed: u64, most: usize) {
    let all = Vec::from_iter(ranks.iter().map(|rank| queue(rank, seed, most).unwrap()));
    all.into_iter().for_each(|expected| expected.check().unwrap());
}

struct Rig {
    ranks: Vec<Communicator>,
    streams: Vec<Stream>,
    buffers: Vec<Buffer<u32>>,
}

impl Rig {
    fn new(devices: &[Executor], timeout: Duration) -> Self {
        let streams = Vec::from_iter(devices.iter().map(|device| device.stream().unwrap()));
        let buffers = streams.iter().map(|stream| stream.upload(&[1; 40_000]).unwrap()).collect();
        streams.iter().for_each(|stream| stream.synchronize().unwrap());
        Self { ranks: Communicator::among(devices, timeout).unwrap(), streams, buffers }
    }

    fn sum(&self, rank: usize) -> streamexec::Result<()> {
        self.ranks[rank].all_reduce(
            &self.streams[rank],
            &self.buffers[rank],
            &self.buffers[rank],
            Sum,
        )
    }

    /// On a stream that has not failed.
    fn read(&self, rank: usize) -> streamexec::Result<Vec<u32>> {
        self.buffers[rank].executor().stream()?.download(&self.buffers[rank])
    }
}

#[test]
fn eight_simulated_devices_match_the_reference_across_seeds() {
    for seed in 0..120 {
        let peers = ["peers=all", "peers=none", "peers=0-1,2>3,4-7"][seed as usize / 3 % 3];
        let reuse = if seed % 4 == 0 { "reuse=on" } else { "reuse=off" };
        let devices = simulated(8, &[&format!("seed={seed}"), peers, reuse]);
        let most = if seed % 7 == 0 { 40_000 } else { 300 };
        matches_the_reference(&Communicator::among(&devices, LONG).unwrap(), seed, most);
    }
}

#[test]
fn one_rank_and_buffers_of_many_pieces_match_the_reference() {
    let host = streamexec::open("host").unwrap();
    (0..10).for_each(|seed| {
        matches_the_reference(
            &Communicator::among(std::slice::from_ref(&host), LONG).unwrap(),
            seed,
            99,
        )
    });
    let ranks = Communicator::among(&[host.clone(), host], LONG).unwrap();
    (4..6).for_each(|seed| matches_the_reference(&ranks, seed, 1_200_000));
}

#[test]
#[ignore = "needs PoCL"]
fn devices_of_four_platforms_match_the_reference_though_one_compiles_nothing() {
    let plain = plain::platform("plain", |_| Ok(vec![DeviceKind::Simulated]), |_| Ok(()));
    let [host, opencl] = ["host", "opencl"].map(|name| streamexec::open(name).unwrap());
    let devices =
        [manager([plain]).open("plain").unwrap(), opencl, host, simulated(1, &[]).remove(0)];
    let ranks = Communicator::among(&devices, LONG).unwrap();
    (0..30).for_each(|seed| matches_the_reference(&ranks, seed, 20_000));
}

#[test]
fn threads_join_by_an_id_that_is_passed_around() {
    let devices = simulated(4, &[]);
    let id = CommunicatorId::new(&devices[0]).unwrap();
    let join = |id: &[u8], rank: usize, size| {
        Communicator::join(&devices[rank % 4], &CommunicatorId::from_bytes(id), rank, size, LONG)
    };
    let ranks = std::thread::scope(|scope| {
        let run = |rank| {
            let own = join(id.as_bytes(), rank, 4).unwrap();
            (0..10).for_each(|seed| queue(&own, seed, 100).unwrap().check().unwrap());
            own
        };
        [0, 1, 2, 3].map(|rank| scope.spawn(move || run(rank))).map(|it| it.join().unwrap())
    });
    assert_eq!((ranks[3].rank(), ranks[3].size()), (3, 4));
    let refused = |joined, words| assert_error(joined, ErrorKind::InvalidArgument, &[words]);
    refused(join(id.as_bytes(), 2, 4), "rank 2 has joined already");
    refused(join(id.as_bytes(), 4, 4), "no rank 4 among 4");
    refused(join(id.as_bytes(), 4, 5), "4 ranks, not 5");
    refused(join(b"local 0 0", 0, 4), "not made by");
    assert_error(Communicator::among(&[], LONG), ErrorKind::InvalidArgument, &["needs a rank"]);
}

#[test]
fn peers_copy_directly_and_others_through_the_host() {
    for (peers, is_staged) in [("peers=all", false), ("peers=none", true)] {
        let devices = simulated(2, &[peers]);
        let rig = Rig::new(&devices, LONG);
        let copies =
            || devices.iter().map(|it| controls(it).unwrap().count(Operation::Copy)).sum::<u64>();
        let before = copies();
        (0..2).for_each(|rank| {
            rig.ranks[rank].broadcast(&rig.streams[rank], &rig.buffers[rank], 0).unwrap()
        });
        rig.streams[1].synchronize().unwrap();
        assert_eq!(copies() - before, 1 + u64::from(is_staged), "{peers}");
    }
}

#[test]
fn a_waiting_collective_holds_up_only_its_stream_and_its_buffers() {
    let rig = Rig::new(&vec![streamexec::open("host").unwrap(); 2], LONG);
    rig.sum(0).unwrap();
    let other = rig.ranks[0].executor().stream().unwrap();
    assert_eq!(other.download(&other.upload(&[5]).unwrap()).unwrap(), [5]);
    let copy = other.alloc(40_000).unwrap();
    other.copy(&rig.buffers[0], &copy).unwrap();
    assert!(!other.record().unwrap().wait_timeout(Duration::from_millis(50)).unwrap());
    rig.sum(1).unwrap();
    assert_eq!(other.download(&copy).unwrap(), [2; 40_000]);
}

#[test]
fn a_barrier_holds_every_stream_until_the_last_gets_there() {
    let rig = Rig::new(&simulated(3, &[]), LONG);
    let stall = streamexec_sim::stall(&rig.streams[2]).unwrap();
    rig.streams[2].fill(&rig.buffers[2], 9).unwrap();
    (0..3).for_each(|rank| rig.ranks[rank].barrier(&rig.streams[rank]).unwrap());
    let passed = rig.streams[0].record().unwrap();
    assert!(!passed.wait_timeout(Duration::from_millis(50)).unwrap());
    drop(stall);
    passed.wait().unwrap();
}

#[test]
fn a_collective_starts_though_nobody_waits_or_polls() {
    let (rig, (signal, signalled)) = (Rig::new(&simulated(2, &[]), LONG), mpsc::channel());
    (0..2).for_each(|rank| rig.sum(rank).unwrap());
    rig.streams[0].callback(move || Ok(signal.send(())?)).unwrap();
    signalled.recv_timeout(LONG).unwrap();
}

#[test]
fn memory_that_waits_behind_a_collective_is_not_taken_for_its_scratch() {
    let rig = Rig::new(&vec![streamexec::Manager::with_linked().open("host").unwrap(); 2], LONG);
    rig.sum(0).unwrap();
    let behind = Vec::from_iter((0..40).map(|_| rig.streams[0].zeros::<u8>(256 << 10).unwrap()));
    drop(behind);
    rig.sum(1).unwrap();
    assert!(rig.streams[0].record().unwrap().wait_timeout(LONG).unwrap());
}

#[test]
fn a_rank_that_runs_ahead_keeps_its_freed_memory_from_another_on_its_device() {
    let rig = Rig::new(&vec![streamexec::Manager::with_linked().open("host").unwrap(); 2], LONG);
    for (rank, stream) in rig.ranks.iter().zip(&rig.streams) {
        let all = Vec::from_iter((0..40).map(|_| stream.upload(&[1u32; 1000]).unwrap()));
        all.iter().for_each(|own| rank.all_reduce(stream, own, own, Sum).unwrap());
    }
    rig.streams[1].synchronize().unwrap();
}

#[test]
fn a_wrong_call_is_refused_at_once_and_changes_nothing() {
    let rig = Rig::new(&simulated(2, &[]), LONG);
    let (rank, stream, buffer) = (&rig.ranks[0], &rig.streams[0], &rig.buffers[0]);
    let view = |range: std::ops::Range<usize>| buffer.view(range).unwrap();
    let refused = |call, words| assert_error(call, ErrorKind::InvalidArgument, &[words]);
    refused(
        rank.broadcast(stream, buffer, 2),
        "cannot broadcast as rank 0 on sim:0: there is no rank 2 among 2",
    );
    refused(rank.send(stream, buffer, usize::MAX), "no rank");
    refused(rank.receive(stream, buffer, 0), "wait for itself");
    refused(rank.all_reduce(stream, &view(0..4), &view(4..9), Sum), "the output needs 4, not 5");
    refused(rank.all_reduce(stream, &view(0..4), &view(1..5), Sum), "overlaps");
    refused(rank.all_gather(stream, &view(0..4), &view(4..8)), "the output needs 8, not 4");
    refused(rank.all_gather(stream, &view(4..8), &view(0..8)), "not its part 0");
    refused(
        rank.reduce_scatter(stream, &view(0..7), &view(8..12), Sum),
        "the input needs 8, not 7",
    );
    refused(rank.broadcast(stream, &rig.buffers[1], 0), "a buffer is on sim:1");
    refused(rank.barrier(&rig.streams[1]), "the stream is on sim:1");
    refused(rank.executor().graph(|graph| rank.barrier(graph)).map(drop), "only records a graph");

    let (mut group, second) = (CallGroup::new(), rank.executor().stream().unwrap());
    rank.send(group.on(stream), &view(0..4), 1).unwrap();
    refused(rank.receive(group.on(stream), &view(3..6), 1), "overlaps one of the group's");
    refused(rank.barrier(group.on(&second)), "one stream of its own");
    (1..4096).for_each(|_| rank.barrier(group.on(stream)).unwrap());
    refused(rank.barrier(group.on(stream)), "at most 4096");
    drop(group);

    let guard = buffer.map().unwrap();
    assert_error(rig.sum(0), ErrorKind::Busy, &["guard"]);
    drop(guard);
    (0..2).for_each(|rank| rig.sum(rank).unwrap());
    assert_eq!(rig.read(0).unwrap(), [2; 40_000]);
}

#[test]
fn calls_that_differ_fail_every_rank_and_poison_the_outputs() {
    let rig = Rig::new(&simulated(3, &[]), LONG);
    let short = rig.buffers[1].view(1..).unwrap();
    rig.ranks[1].all_reduce(&rig.streams[1], &short, &short, Sum).unwrap();
    [0, 2].into_iter().for_each(|rank| rig.sum(rank).unwrap());
    for rank in 0..3 {
        let words = ["rank 1 is to all-reduce the sum of 39999 u32", "sum of 40000 u32"];
        assert_error(rig.read(rank), ErrorKind::InvalidArgument, &words);
    }

    let rig = Rig::new(&simulated(2, &[]), LONG);
    rig.ranks[0].send(&rig.streams[0], &rig.buffers[0], 1).unwrap();
    rig.ranks[1].receive(&rig.streams[1], &rig.buffers[1].view(1..).unwrap(), 0).unwrap();
    rig.streams.iter().for_each(|it| {
        assert_error(it.synchronize(), ErrorKind::InvalidArgument, &["159996 bytes"])
    });

    let rig = Rig::new(&simulated(2, &[]), LONG);
    (0..2).for_each(|rank| {
        rig.ranks[rank].broadcast(&rig.streams[rank], &rig.buffers[rank], rank).unwrap()
    });
    assert_error(
        rig.streams[0].synchronize(),
        ErrorKind::InvalidArgument,
        &["from rank 0", "from rank 1"],
    );
}

#[test]
fn a_failed_stream_or_a_lost_device_fails_the_others_with_its_cause() {
    let rig = Rig::new(&simulated(3, &[]), LONG);
    rig.streams[1].callback(|| Err("the loader broke".into())).unwrap();
    rig.streams[1].synchronize().unwrap_err();
    (0..3).for_each(|rank| assert_eq!(rig.sum(rank).is_err(), rank == 1));
    (0..3).for_each(|rank| assert_error(rig.read(rank), ErrorKind::Failed, &["the loader broke"]));
    let later = rig.ranks[0].executor().stream().unwrap();
    let outcome = rig.ranks[0].barrier(&later).and_then(|()| later.synchronize());
    assert_error(outcome, ErrorKind::Failed, &["rank 1 failed"]);

    let rig = Rig::new(&simulated(2, &[]), LONG);
    controls(rig.ranks[1].executor()).unwrap().lose();
    rig.streams[1]
        .fill(&rig.buffers[1], 0)
        .and_then(|()| rig.streams[1].synchronize())
        .unwrap_err();
    (0..2).for_each(|rank| assert_eq!(rig.sum(rank).is_err(), rank == 1));
    assert_error(rig.read(0), ErrorKind::Failed, &["rank 1 failed", "sim:1"]);
}

#[test]
fn a_rank_that_leaves_or_never_comes_ends_the_wait() {
    let mut rig = Rig::new(&simulated(3, &[]), LONG);
    rig.sum(0).unwrap();
    rig.ranks.pop();
    assert_error(rig.read(0), ErrorKind::Failed, &["rank 2 has left"]);

    let rig = Rig::new(&simulated(3, &[]), Duration::from_millis(200));
    (0..2).for_each(|rank| _ = rig.sum(rank));
    (0..2).for_each(|rank| assert_error(rig.read(rank), ErrorKind::TimedOut, &["200ms for rank"]));
    assert_error(rig.sum(2).and_then(|()| rig.read(2)), ErrorKind::TimedOut, &["200ms"]);
}

#[test]
fn a_fault_at_any_step_leaves_each_result_right_or_poisoned() {
    let operations = [Operation::Copy, Operation::Launch, Operation::Allocation];
    for (operation, effect) in operations
        .into_iter()
        .flat_map(|it| [Effect::Fail, Effect::Refuse, Effect::Lose].map(|effect| (it, effect)))
    {
        let mut poisoned = 0;
        for (nth, peers) in (1..=8).flat_map(|nth| [(nth, "peers=all"), (nth, "peers=none")]) {
            let rig = Rig::new(&simulated(3, &[peers, &format!("seed={nth}")]), LONG);
            controls(rig.ranks[1].executor()).unwrap().inject(operation, nth, effect);
            (0..3).for_each(|rank| _ = rig.sum(rank));
            for result in [0, 2].map(|rank| rig.read(rank)) {
                match result {
                    Ok(sums) => assert!(sums == [3; 40_000], "{operation:?} {nth} {effect:?}"),
                    Err(error) if error.kind() == ErrorKind::TimedOut => panic!("{error}"),
                    Err(_) => poisoned += 1,
                }
            }
        }
        // The pool tries a full device again.
        assert!(poisoned > 0 || operation == Operation::Allocation, "{operation:?} {effect:?}");
        assert!(poisoned < 32, "a fault that never came poisoned a result");
    }
}
