//! Rare meetings of the pool, held-back work, failure and long transfers.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Barrier, mpsc};
use std::time::Duration;

use streamexec::host::Closures;
use streamexec::{Buffer, Error, ErrorKind, Grid, Manager, MemoryLimit, Result, Stream};
use streamexec_tests::lazy;

use crate::support::{assert_error, eventually, manager};

fn private_host() -> Result<Stream> {
    Manager::with_linked().open("host")?.stream()
}

/// Stalls the stream until the result is dropped.
fn gate(stream: &Stream) -> Result<mpsc::Sender<()>> {
    let ((gate, opened), (entered, has_entered)) = (mpsc::channel(), mpsc::channel());
    stream.callback(move || {
        entered.send(())?;
        _ = opened.recv();
        Ok(())
    })?;
    has_entered.recv().unwrap();
    Ok(gate)
}

#[test]
fn a_callbacks_error_is_kept_as_the_source_and_may_own_a_buffer() -> Result<()> {
    let stream = private_host()?;
    let (executor, gate) = (stream.executor().clone(), gate(&stream)?);
    let owned = executor.alloc::<u8>(1)?;
    stream.callback(move || Err(mpsc::SendError(owned).into()))?;
    drop((stream.zeros::<u8>(5000)?, gate));
    let error = stream.synchronize().unwrap_err();
    assert!(std::error::Error::source(&error).unwrap().is::<mpsc::SendError<Buffer<u8>>>());
    drop((error, stream));
    eventually(|| executor.trim().is_ok() && executor.memory_stats().unwrap().live_bytes == 0);
    Ok(())
}

#[test]
fn a_second_failure_does_not_replace_the_first_cause() -> Result<()> {
    let stream = private_host()?;
    let other = stream.executor().stream()?;
    _ = other.callback(|| Err("the second".into()));
    assert_error(other.synchronize(), ErrorKind::Failed, &["the second"]);
    _ = stream.callback(|| Err("the first".into()));
    assert_error(stream.synchronize(), ErrorKind::Failed, &["the first"]);
    assert_error(stream.wait(&other.record()?), ErrorKind::Failed, &["the first"]);
    assert_error(stream.synchronize(), ErrorKind::Failed, &["the first"]);
    Ok(())
}

#[test]
fn a_kernel_that_was_queued_before_an_earlier_one_failed_does_not_run() -> Result<()> {
    static QUEUED: Barrier = Barrier::new(2);
    let (stream, (ran, has_run)) = (private_host()?, mpsc::channel());
    let closures = Closures::new().kernel("fail()", |_| {
        QUEUED.wait();
        Err(Error::new(ErrorKind::Failed, "the cause"))
    });
    let closures = closures.kernel("tell()", move |_| {
        ran.send(()).unwrap();
        Ok(())
    });
    // SAFETY: the kernels touch no buffer.
    unsafe {
        let module = stream.executor().compile(closures)?;
        stream.launch(&module.kernel("fail")?, Grid::groups(1), ())?;
        stream.launch(&module.kernel("tell")?, Grid::groups(1), ())?;
    }
    QUEUED.wait();
    assert_error(stream.synchronize(), ErrorKind::Failed, &["the cause"]);
    assert!(has_run.try_recv().is_err());
    Ok(())
}

#[test]
fn a_callback_that_waits_for_its_own_stream_gets_an_error() -> Result<()> {
    let (stream, (report, reported)) = (private_host()?, mpsc::channel());
    let own = stream.clone();
    stream.callback(move || Ok(report.send([own.synchronize(), own.record()?.wait()])?))?;
    for waited in reported.recv_timeout(Duration::from_secs(30)).expect("the callback hangs") {
        assert_error(waited, ErrorKind::InvalidArgument, &["work that is behind it"]);
    }
    stream.synchronize()
}

#[test]
fn host_work_that_a_lost_device_skips_is_not_a_success() -> Result<()> {
    let (platform, controls) = lazy::platform();
    let executor = manager([platform]).open("lazy")?;
    let (stream, probe, host) =
        (executor.stream()?, executor.stream()?, executor.alloc_host::<u8>(3)?);
    let (gate, (owned, dropped)) = (gate(&stream)?, mpsc::channel::<()>());
    stream.callback_writing(&host, |_| Ok(()))?;
    stream.callback(move || Ok(owned.send(())?))?;
    controls.lost.store(true, SeqCst);
    assert_error(probe.record()?.wait(), ErrorKind::Lost, &["bus"]);
    drop(gate);
    assert!(dropped.recv().is_err());
    assert_error(host.map(), ErrorKind::Lost, &["bus"]);
    Ok(())
}

#[test]
fn an_odd_limit_leaves_later_buffers_aligned() -> Result<()> {
    let executor = private_host()?.executor().clone();
    drop(executor.alloc::<u8>(16_384)?);
    let _first = executor.alloc::<u8>(1024)?;
    executor.set_memory_limit(MemoryLimit::Bytes(1001))?;
    let _second = executor.alloc::<u8>(1001)?;
    executor.set_memory_limit(MemoryLimit::Fraction(1.0))?;
    assert_eq!(executor.alloc::<f32>(16)?.map()?.as_ptr().addr() % 128, 0);
    Ok(())
}

#[test]
fn memory_of_held_back_work_is_reused_only_when_the_pool_is_full() -> Result<()> {
    let stalled = private_host()?;
    let (free, _gate) = (stalled.executor().stream()?, gate(&stalled)?);
    drop(stalled.zeros::<u8>(1024)?);
    let fresh = stalled.alloc::<u8>(1024)?;
    free.fill(&fresh, 1)?;
    assert!(free.record()?.wait_timeout(Duration::from_secs(120))?);
    stalled.executor().set_memory_limit(MemoryLimit::Bytes(2048))?;
    (0..100).try_for_each(|_| stalled.zeros::<u8>(1024).map(drop))
}

#[test]
fn temporaries_that_a_stream_writes_at_once_do_not_pile_up_behind_its_callback() -> Result<()> {
    let stream = private_host()?;
    let _gate = gate(&stream)?;
    (0..100)
        .try_for_each(|_| stream.zeros::<u8>(1024).and(stream.upload(&[1u8; 1024])).map(drop))?;
    assert_eq!(stream.executor().memory_stats()?.peak_reserved_bytes, 2048);
    Ok(())
}

#[test]
fn long_transfers_share_failures_as_short_ones_do() -> Result<()> {
    let executor = manager([lazy::platform().0]).open("lazy")?;
    let (doomed, healthy, data) = (executor.stream()?, executor.stream()?, vec![1u8; 20 << 20]);
    let buffer = healthy.upload(&data)?;
    _ = doomed.callback(|| Err("the cause".into()));
    assert_error(doomed.synchronize(), ErrorKind::Failed, &["the cause"]);
    assert_error(doomed.download(&buffer).map(drop), ErrorKind::Failed, &["the cause"]);
    assert_error(doomed.upload_into(&data, &buffer), ErrorKind::Failed, &["the cause"]);
    for poisoned in [buffer.view(data.len() - 1..)?, buffer.clone()] {
        assert_error(healthy.download(&poisoned).map(drop), ErrorKind::Failed, &["the cause"]);
    }
    healthy.upload_into(&data, &buffer)?;
    assert!(healthy.download(&buffer)? == data);
    Ok(())
}

#[test]
fn a_device_that_is_lost_during_a_long_download_keeps_its_memory() -> Result<()> {
    let (platform, controls) = lazy::platform();
    let platform = manager([platform]).platform("lazy")?;
    let stream = platform.executor(0)?.stream()?;
    let buffer = stream.alloc::<u8>(20 << 20)?;
    controls.stalled.store(true, SeqCst);
    std::thread::scope(|scope| {
        let download = scope.spawn(|| stream.download(&buffer).map(drop));
        eventually(|| controls.ordering_calls.load(SeqCst) >= 2);
        controls.lost.store(true, SeqCst);
        assert_error(download.join().unwrap(), ErrorKind::Lost, &["bus"]);
    });
    drop((stream, buffer));
    platform.reset()?;
    assert_eq!(controls.allocations.load(SeqCst), 3);
    Ok(())
}

#[test]
fn a_launch_that_the_backend_cannot_take_is_refused_even_behind_a_callback() -> Result<()> {
    let stream = private_host()?;
    // SAFETY: loading closures runs nothing.
    let kernel = unsafe { stream.executor().compile(Closures::new().kernel("k()", |_| Ok(())))? }
        .kernel("k")?;
    let gate = gate(&stream)?;
    // SAFETY: the kernel touches nothing.
    let launched = unsafe { stream.launch(&kernel, Grid::groups(1).with_shared_bytes(8), ()) };
    assert_error(launched, ErrorKind::Unsupported, &["shared memory"]);
    drop(gate);
    stream.synchronize()
}

#[test]
fn a_stream_that_copied_from_another_platform_does_not_keep_that_from_reset() -> Result<()> {
    let (other, stream) = (manager([lazy::platform().0]).platform("lazy")?, private_host()?);
    let copy = stream.alloc(1)?;
    stream.copy(&other.executor(0)?.stream()?.upload(&[6u8])?, &copy)?;
    assert_eq!(stream.download(&copy)?, [6]);
    other.reset()
}

#[test]
fn a_long_download_is_one_command() -> Result<()> {
    let (platform, controls) = lazy::platform();
    let stream = manager([platform]).open("lazy")?.stream()?;
    let (writer, buffer) = (stream.executor().stream()?, stream.upload(&vec![1u8; 30 << 20])?);
    controls.stalled.store(true, SeqCst);
    let before = controls.ordering_calls.load(SeqCst);
    std::thread::scope(|scope| {
        let download = scope.spawn(|| stream.download(&buffer));
        eventually(|| controls.ordering_calls.load(SeqCst) >= before + 2);
        writer.fill(&buffer, 2)?;
        writer.record()?;
        controls.stalled.store(false, SeqCst);
        assert!(download.join().unwrap()?.iter().all(|byte| *byte == 1));
        assert!(stream.download(&buffer)?.iter().all(|byte| *byte == 2));
        Ok(())
    })
}

/// This takes many minutes if a step costs as much as there were steps before it.
#[test]
fn many_small_writes_and_uploads_behind_a_stall_finish() -> Result<()> {
    let (writer, steps) = (private_host()?, 85_000);
    let reader = writer.executor().stream()?;
    let closures = Closures::new().kernel("k(const u8 *x)", |_| Ok(()));
    // SAFETY: loading closures runs nothing.
    let kernel = unsafe { writer.executor().compile(closures)? }.kernel("k")?;
    let (cache, gate) = (writer.alloc::<u8>(steps)?, gate(&writer)?);
    for step in 0..steps {
        writer.upload_into(&[step as u8], &cache.view(step..=step)?)?;
        // SAFETY: the kernel touches nothing.
        unsafe {
            [&writer, &reader][step % 2].launch(
                &kernel,
                Grid::groups(1),
                (cache.view(..=step)?.read(),),
            )?
        };
    }
    drop(gate);
    assert!(reader.download(&cache)?.into_iter().eq((0..steps).map(|step| step as u8)));
    Ok(())
}

#[test]
fn a_thread_with_a_small_stack_can_wait_for_a_kernel_with_a_large_one() -> Result<()> {
    let stream = private_host()?;
    let closures = Closures::new().kernel("k()", |_| {
        std::hint::black_box(&mut [1u8; 500_000]);
        Ok(())
    });
    // SAFETY: loading closures runs nothing.
    let kernel = unsafe { stream.executor().compile(closures)? }.kernel("k")?;
    // SAFETY: the kernel touches nothing.
    let round_trip =
        move |_| unsafe { stream.launch(&kernel, Grid::groups(2), ()) }.and(stream.synchronize());
    let small = std::thread::Builder::new().stack_size(128 << 10);
    small.spawn(move || (0..50).try_for_each(round_trip)).unwrap().join().unwrap()
}

#[test]
fn a_pinned_thread_sees_the_whole_host() -> Result<()> {
    let describe = || Manager::with_linked().platform("host")?.devices();
    let whole = describe()?;
    let cpu = whole[0].cpus.as_ref().unwrap().iter().next().unwrap();
    let pinned = std::thread::spawn(move || {
        // SAFETY: an empty set is all zeros, and the kernel reads only the size that it is given.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::CPU_SET(cpu, &mut set);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
        }
        describe()
    });
    assert_eq!(pinned.join().unwrap()?, whole);
    Ok(())
}

#[test]
fn growing_sizes_leave_little_behind_and_steady_ones_take_nothing_new() {
    let sim = streamexec_sim::platform(["reuse=on"]).unwrap().executor(0).unwrap();
    let (stream, controls) = (sim.stream().unwrap(), streamexec_sim::controls(&sim).unwrap());
    let step = |mebibytes: usize| {
        let all = [64, 64, 16, 1].map(|part| stream.alloc::<u8>((mebibytes << 14) * part).unwrap());
        all.iter().for_each(|own| stream.fill(&own.view(..1).unwrap(), 1).unwrap());
        stream.synchronize().unwrap();
    };
    (20..=60).for_each(step);
    let stats = sim.memory_stats().unwrap();
    assert!(stats.peak_reserved_bytes * 100 <= stats.peak_bytes * 115, "{stats:?}");
    let allocations = || controls.count(streamexec_sim::Operation::Allocation);
    (0..400).for_each(|at| step(20 + at * 7 % 41));
    let settled = allocations();
    (0..400).for_each(|at| step(20 + at * 7 % 41));
    assert_eq!(allocations(), settled);
}

#[test]
fn a_callback_that_waits_for_another_stream_which_is_behind_it_gets_an_error() -> Result<()> {
    let (stream, other, (send, sent), (report, reported)) =
        (private_host()?, private_host()?, mpsc::channel::<Buffer<u8>>(), mpsc::channel());
    let own = other.clone();
    stream.callback(move || {
        Ok(report.send([own.download(&sent.recv()?).map(drop), own.synchronize()])?)
    })?;
    let (far, near) = (stream.zeros::<u8>(9 << 20)?, other.alloc(9 << 20)?);
    other.executor().stream()?.copy(&far, &near)?;
    send.send(near).unwrap();
    for waited in reported.recv_timeout(Duration::from_secs(120)).expect("the callback hangs") {
        assert_error(waited, ErrorKind::InvalidArgument, &["work that is behind it"]);
    }
    other.synchronize()
}
