//! Memory that is there is not refused, and memory that is used is counted.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use streamexec::plugins::collectives::{Communicator, Reduction};
use streamexec::{Buffer, ErrorKind, Executor, MemoryLimit, Result};
use streamexec_tests::lazy;

use crate::support::{
    assert_error, eventually, finishes, gate, manager, output, private_host, scenario,
};

const MIB: usize = 1 << 20;

fn limited(bytes: usize) -> Executor {
    let executor = private_host();
    executor.set_memory_limit(MemoryLimit::Bytes(bytes as u64)).unwrap();
    executor
}

#[test]
fn threads_that_share_a_small_limit_are_never_refused() {
    let executor = limited(8 * MIB);
    thread::scope(|scope| {
        for seed in 0..4 {
            let (stream, mut rng) = (executor.stream().unwrap(), Rng::with_seed(seed));
            scope.spawn(move || {
                (0..10_000).for_each(|_| drop(stream.zeros::<u8>(rng.usize(1..=MIB)).unwrap()))
            });
        }
    });
    assert!(executor.memory_stats().unwrap().peak_reserved_bytes <= 8 << 20);
}

#[test]
fn any_sizes_fit_while_at_most_half_of_the_limit_lives() -> Result<()> {
    for seed in 0..if streamexec_tests::is_thorough() { 8 } else { 2 } {
        let (executor, mut rng) = (limited(256 * MIB), Rng::with_seed(seed));
        let (mut live, mut bytes) = (Vec::<Buffer<u8>>::new(), 0);
        for _ in 0..5000 {
            let len = 2f64.powf(8.0 + 18.0 * rng.f64()) as usize;
            while bytes + len > 128 * MIB {
                // Large ones go first, so that small ones are left wherever they were put.
                let at = (0..4).map(|_| rng.usize(..live.len())).max_by_key(|at| live[*at].len());
                bytes -= live.swap_remove(at.unwrap()).len();
            }
            bytes += live.push_mut(executor.alloc(len)?).len();
        }
    }
    Ok(())
}

#[test]
fn a_request_takes_the_first_free_that_finishes_and_not_the_first_that_was_made() {
    finishes(|| {
        let executor = limited(2 * MIB);
        let streams = [executor.stream()?, executor.stream()?];
        let [_never, soon] = streams.each_ref().map(gate);
        drop([streams[0].zeros::<u8>(MIB)?, streams[1].zeros(MIB)?]);
        let (tell, told) = mpsc::channel();
        thread::spawn(move || tell.send(executor.alloc::<u8>(MIB)));
        assert!(told.recv_timeout(Duration::from_millis(50)).is_err());
        drop(soon);
        told.recv_timeout(Duration::from_secs(4)).unwrap().map(drop)
    });
}

#[test]
fn a_full_pool_waits_for_a_device_however_long_and_for_a_callback_only_so_long() -> Result<()> {
    for is_behind_callback in [false, true] {
        let (platform, controls) = lazy::platform();
        let executor = manager([platform]).open("lazy")?;
        let stream =
            executor.set_memory_limit(MemoryLimit::Bytes(MIB as u64)).and(executor.stream())?;
        controls.stalled.store(true, SeqCst);
        let _gate = is_behind_callback.then(|| gate(&stream));
        drop(stream.zeros::<u8>(MIB / 2)?);
        let (own, (tell, told)) = (executor.clone(), mpsc::channel());
        thread::spawn(move || tell.send(own.alloc::<u8>(3 * MIB / 4).map(drop)));
        let after_an_hour = |_| {
            executor.advance_clock(Duration::from_secs(3600));
            told.recv_timeout(Duration::from_millis(1)).ok()
        };
        if is_behind_callback {
            assert_error(
                (0..).find_map(after_an_hour).unwrap(),
                ErrorKind::OutOfMemory,
                &["512.0 KiB cached", "behind a callback"],
            );
            continue;
        }
        assert!((0..50).find_map(after_an_hour).is_none());
        // A request that leaves enough for the waiting one does not queue behind it.
        drop(executor.alloc::<u8>(MIB / 8)?);
        controls.stalled.store(false, SeqCst);
        told.recv().unwrap()?;
    }
    Ok(())
}

/// Asks for a whole pool of one MiB on another thread. The result moves the clock on by an hour, and
/// gives the answer if there is one.
fn asking_for_all(executor: &Executor) -> impl Fn() -> Option<Result<()>> {
    let (own, (tell, told)) = (executor.clone(), mpsc::channel());
    thread::spawn(move || tell.send(own.alloc::<u8>(MIB).map(drop)));
    move || {
        executor.advance_clock(Duration::from_secs(3600));
        told.recv_timeout(Duration::from_millis(1)).ok()
    }
}

#[test]
fn the_devices_work_ahead_of_a_callback_does_not_count_as_the_callbacks_time() -> Result<()> {
    let (platform, controls) = lazy::platform();
    let executor = manager([platform]).open("lazy")?;
    executor.set_memory_limit(MemoryLimit::Bytes(MIB as u64))?;
    let (stream, buffer) = (executor.stream()?, executor.alloc::<u8>(MIB)?);
    controls.stalled.store(true, SeqCst);
    stream.fill(&buffer, 1)?;
    stream.callback(|| Ok(()))?;
    stream.fill(&{ buffer }, 2)?;
    let after_an_hour = asking_for_all(&executor);
    assert!((0..50).find_map(|_| after_an_hour()).is_none());
    controls.stalled.store(false, SeqCst);
    stream.synchronize()?;
    (0..).find_map(|_| after_an_hour()).unwrap()
}

#[test]
fn a_full_pool_waits_for_a_nonblocking_native_call_however_long_and_its_stream_not_at_all()
-> Result<()> {
    // SAFETY: the call queues nothing.
    let (platform, controls) = unsafe { lazy::declaring(|can| can.native_calls = true) };
    let executor = manager([platform]).open("lazy")?;
    let stream = executor.stream()?;
    controls.stalled.store(true, SeqCst);
    // SAFETY: as above.
    unsafe { stream.native_nonblocking("multiply", (), |_| Ok(()))? };
    (0..10).try_for_each(|_| stream.fill(&stream.alloc::<u8>(MIB)?, 1))?;
    assert_eq!(executor.memory_stats()?.peak_reserved_bytes, MIB as u64);
    executor.set_memory_limit(MemoryLimit::Bytes(MIB as u64))?;
    let after_an_hour = asking_for_all(&executor);
    assert!((0..50).find_map(|_| after_an_hour()).is_none());
    controls.stalled.store(false, SeqCst);
    (0..).find_map(|_| after_an_hour()).unwrap()
}

#[test]
fn a_collective_does_not_wait_for_scratch_that_an_earlier_one_holds_up() -> Result<()> {
    let executor = limited(16 * MIB);
    let ranks =
        Communicator::among(&[executor.clone(), executor.clone()], Duration::from_secs(100))?;
    let streams = [executor.stream()?, executor.stream()?];
    let buffers = [streams[0].zeros::<u32>(MIB / 4)?, streams[1].zeros(MIB / 4)?];
    let reduce = |rank: usize, len| {
        let part = buffers[rank].view(..len)?;
        ranks[rank].all_reduce(&streams[rank], &part, &part, Reduction::Sum)
    };
    reduce(0, 1)?;
    drop(streams[0].zeros::<u8>(13 * MIB)?);
    let started = std::time::Instant::now();
    reduce(0, MIB / 4)?;
    assert!(started.elapsed() < Duration::from_secs(4), "it waited for the pool's timeout");
    reduce(1, 1).and_then(|()| reduce(1, MIB / 4))?;
    streams.iter().try_for_each(|stream| stream.synchronize())
}

#[test]
fn a_dropped_buffer_that_a_queued_collective_uses_counts_as_freed() -> Result<()> {
    let executor = limited(16 * MIB);
    let ranks =
        Communicator::among(&[executor.clone(), executor.clone()], Duration::from_secs(100))?;
    let (streams, sums) = ([executor.stream()?, executor.stream()?], executor.alloc(MIB / 4)?);
    let gate = streams[1].fill(&sums, 0u32).map(|()| gate(&streams[1]))?;
    for step in 0..100 {
        let own = streams[0].alloc::<u32>(MIB / 4)?;
        streams[0].fill(&own, step)?;
        ranks[0].all_reduce(&streams[0], &own, &own, Reduction::Sum)?;
        ranks[1].all_reduce(&streams[1], &sums, &sums, Reduction::Sum)?;
    }
    drop(gate);
    assert!(streams[1].download(&sums)? == [(0..100).sum::<u32>(); MIB / 4]);
    Ok(())
}

#[test]
fn a_large_request_is_served_among_a_stream_of_small_ones() {
    finishes(|| {
        let (executor, is_done) = (limited(8 * MIB), std::sync::atomic::AtomicBool::new(false));
        thread::scope(|scope| {
            for stream in [executor.stream()?, executor.stream()?] {
                let (executor, is_done) = (&executor, &is_done);
                scope.spawn(move || {
                    while !is_done.load(SeqCst) {
                        stream.fill(&executor.alloc::<u8>(MIB / 2).unwrap(), 1).unwrap();
                    }
                });
            }
            let served = (0..200).try_for_each(|_| executor.alloc::<u8>(6 * MIB).map(drop));
            is_done.store(true, SeqCst);
            served
        })
    });
}

#[test]
fn an_all_reduce_in_place_makes_do_with_the_room_that_is_left() -> Result<()> {
    let executor = limited(64 * MIB);
    let ranks =
        Communicator::among(&[executor.clone(), executor.clone()], Duration::from_secs(100))?;
    let streams = [executor.stream()?, executor.stream()?];
    let buffers = [executor.alloc::<u32>(30 * MIB / 4)?, executor.alloc(30 * MIB / 4)?];
    for ((rank, stream), buffer) in ranks.iter().zip(&streams).zip(&buffers) {
        stream.fill(buffer, 1 + rank.rank() as u32)?;
        rank.all_reduce(stream, buffer, buffer, Reduction::Sum)?;
    }
    buffers
        .iter()
        .try_for_each(|own| own.map().map(|sums| assert!(sums.iter().all(|sum| *sum == 3))))
}

#[test]
fn a_product_of_one_row_keeps_no_copy_of_the_row() {
    assert_eq!(output(&mut scenario("long-row", "host")).trim(), "[12.0]");
}

#[test]
fn the_commands_of_a_replay_count_against_the_streams_depth() -> Result<()> {
    let (platform, controls) = lazy::platform();
    let executor = manager([platform]).open("lazy")?;
    let (stream, x, y) = (executor.stream()?, executor.alloc::<u8>(1)?, executor.alloc(1)?);
    let graph = executor.graph(|graph| (0..200).try_for_each(|_| graph.copy(&x, &y)))?;
    for _ in 0..3000 {
        stream.replay(&graph)?;
        assert!(controls.queued() <= (1 << 17) + 2000);
    }
    Ok(())
}

#[test]
fn a_refused_copy_back_poisons_the_mapped_bytes_and_leaves_a_download_its_slice() -> Result<()> {
    // SAFETY: the device is not lost.
    let (platform, controls) = unsafe { lazy::declaring(|can| can.never_lost = true) };
    let stream = manager([platform]).open("lazy")?.stream()?;
    let (mapped, other) = (stream.upload(&[1u8])?, stream.upload(&[2u8])?);
    let guard = stream.synchronize().and_then(|()| mapped.map_mut())?;
    controls.stalled.store(true, SeqCst);
    thread::scope(|scope| {
        let download = scope.spawn(|| stream.download(&other));
        eventually(|| controls.queued() == 1);
        controls.refusing.store(true, SeqCst);
        let (unmapped, device) = (guard.unmap(), stream.executor().check());
        controls.refusing.store(false, SeqCst);
        controls.stalled.store(false, SeqCst);
        // A wait on a lost device ends at once, with the copy to the slice still queued.
        device?;
        assert_error(unmapped, ErrorKind::Driver, &["refused"]);
        download.join().unwrap().map(|found| assert_eq!(found, [2]))
    })?;
    assert_error(stream.download(&mapped), ErrorKind::Driver, &["refused"]);
    stream.upload_into(&[3], &mapped)?;
    stream.download(&mapped).map(|found| assert_eq!(found, [3]))
}

#[test]
fn the_commands_that_a_listener_heard_and_missed_add_up_to_all() -> Result<()> {
    let (platform, controls) = lazy::platform();
    let (stream, total) =
        (manager([platform]).open("lazy")?.stream()?, Arc::<AtomicU64>::default());
    let (x, y, own) = (stream.alloc::<u8>(1)?, stream.alloc(1)?, total.clone());
    let listener = stream.executor().listen(move |it| _ = own.fetch_add(1 + it.missed, SeqCst))?;
    controls.stalled.store(true, SeqCst);
    (0..100_000).try_for_each(|_| stream.copy(&x, &y))?;
    controls.stalled.store(false, SeqCst);
    stream.synchronize().map(|()| drop(listener))?;
    assert_eq!(total.load(SeqCst), 100_000);
    Ok(())
}
