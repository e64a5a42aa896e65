//! Descriptions, contexts, threads and options.

use std::ptr::null_mut;
use std::thread;

use parking_lot::Mutex;
use streamexec::{
    DeviceOptions, ErrorKind, Executor, Manager, Options, Priority, Result, Selector,
};

use crate::process::{Machine, alone};
use crate::rig::{add, count, enter, fault, kernel, numbers, raw, switch};
use crate::support::{SCENARIO, assert_error, eventually, output};

fn current() -> usize {
    let mut context = null_mut();
    assert_eq!(raw!(cuCtxGetCurrent(&mut context)), 0);
    context.addr()
}

/// Uses every kind of object.
fn work(executor: &Executor) -> Result<()> {
    let (stream, other) = (executor.stream()?, executor.stream()?);
    let (start, x) = (stream.record_timed()?, stream.upload(&[1, 2])?);
    add(&other, &kernel(executor, "add")?, 3, &x)?;
    other.record_timed()?.elapsed_since(&start)?;
    assert_eq!(stream.download(&x)?, [4, 5]);
    drop(x);
    executor.trim().map(drop)
}

#[test]
fn describing_creates_no_context_and_opening_device_1_leaves_device_0_alone() {
    alone([Machine::stand_in], || {
        let platform = Manager::global().platform("CUDA")?;
        let device = platform.devices()?.remove(1);
        assert_eq!(device.identity.as_str(), "uuid:a1010203-0405-0607-0809-0a0b0c0d0e0f");
        assert_eq!(device.pci_address.unwrap().to_string(), "fffe:a1:00.0");
        assert_eq!(
            (device.numa_node, device.compute_units, device.memory_bytes),
            (None, 4, 1 << 30)
        );
        assert_eq!((device.limits.max_shared_bytes, &*device.driver_version), (227 << 10, "13.0"));
        assert!(platform.can_access_peer(0, 1)?);
        assert_eq!(count("cuDevicePrimaryCtxRetain"), 0);

        work(&streamexec::open("cuda:1")?)?;
        let retained = [0, 1, 2].map(|device| count(&format!("context {device} retained")));
        assert_eq!((retained, current()), ([0, 1, 0], 0));
        Ok(())
    });
}

#[test]
fn it_sees_what_the_driver_sees_under_cuda_visible_devices() {
    let by_index = || Machine::stand_in().with("CUDA_VISIBLE_DEVICES", "2,0,-1,1");
    let by_uuid = || Machine::stand_in().with("CUDA_VISIBLE_DEVICES", "GPU-a2010203,GPU-a0");
    alone([by_index, by_uuid], || {
        let devices = Manager::global().platform("cuda")?.devices()?;
        assert!(devices.iter().map(|device| &device.identity.as_str()[5..7]).eq(["a2", "a0"]));
        assert_eq!(streamexec::open("auto")?.to_string(), "cuda:0");
        let named = streamexec::open("GPU-A0010203-0405-0607-0809-0A0B0C0D0E0F")?;
        assert_eq!(named.to_string(), "cuda:1");
        assert_error(streamexec::open("cuda:2"), ErrorKind::InvalidArgument, &["devices 0 to 1"]);
        work(&named)
    });
}

#[test]
fn another_librarys_contexts_stay_as_they_were() {
    alone([Machine::stand_in], || {
        let (below, top) = (enter(1), enter(2));
        assert_eq!((raw!(cuCtxSetCurrent(below)), raw!(cuCtxPushCurrent_v2(top))), (0, 0));
        for spec in ["cuda:0", "cuda:1", "cuda:2"] {
            work(&streamexec::open(spec)?)?;
            assert_eq!(current(), top.addr());
        }
        Manager::global().platform("cuda")?.reset()?;
        assert_eq!((raw!(cuCtxPopCurrent_v2(null_mut())), current()), (0, below.addr()));
        Ok(())
    });
}

#[test]
fn another_threads_capture_is_not_invalidated() {
    alone([Machine::stand_in], || {
        switch("capturing", true);
        work(&streamexec::open("cuda")?)?;
        // This thread's own mode is back, so the driver refuses it the same calls.
        switch("lenient", true);
        assert_eq!(raw!(cuMemAlloc_v2(&mut 0, 1)), 900);
        Ok(())
    });
}

#[test]
fn any_thread_allocates_copies_and_drops_on_any_device() {
    alone([Machine::stand_in], || {
        let open = |ordinal| streamexec::open(&format!("cuda:{ordinal}"))?.stream();
        let (streams, left_over) = ([open(0)?, open(1)?, open(2)?], Mutex::new(None));
        let turn = |turn: usize| {
            let (here, there, data) =
                (&streams[turn % 3], &streams[turn / 3 % 3], numbers(turn + 1));
            let (source, target) = (here.upload(&data)?, there.alloc(data.len())?);
            streams[turn / 9 % 3].copy(&source, &target)?;
            drop(left_over.lock().replace(source));
            assert_eq!(there.download(&target)?, data);
            here.executor().trim().map(drop)
        };
        thread::scope(|scope| {
            for first in 0..8 {
                scope.spawn(move || (first..500).step_by(8).try_for_each(turn).unwrap());
            }
        });
        Ok(())
    });
}

#[test]
fn a_reset_gives_everything_back() {
    alone([Machine::stand_in], || {
        for round in 1..=2 {
            work(&streamexec::open("cuda:2")?)?;
            Manager::global().platform("cuda")?.reset()?;
            eventually(|| count("context 2 destroyed") == round);
        }
        assert_eq!(count("leak"), 0);
        Ok(())
    });
}

#[test]
fn a_module_is_unloaded_once_its_work_has_finished_and_never_on_a_lost_device() {
    alone([Machine::stand_in], || {
        let executor = streamexec::open("cuda")?;
        let (stream, kept) = (executor.stream()?, kernel(&executor, "add")?);
        let x = stream.upload(&[1])?;
        switch("stalled", true);
        add(&stream, &kernel(&executor, "add")?, 1, &x)?;
        assert_eq!(count("cuModuleUnload"), 0);
        switch("stalled", false);
        assert_eq!(stream.download(&x)?, [2]);
        eventually(|| count("cuModuleUnload") == 1);

        add(&stream, &kept, 1, &x)?;
        assert_error(fault(&stream).and(stream.synchronize()), ErrorKind::Lost, &["code 700"]);
        drop(kept);
        assert_eq!(count("cuModuleUnload"), 1);
        Ok(())
    });
}

fn open(spec: &str, pairs: &[&str]) -> streamexec::Result<streamexec::Executor> {
    Selector::new(spec).with_options(DeviceOptions::parse(&Options::parse(pairs)?)?).open()
}

#[test]
fn options_and_priorities_reach_the_driver() {
    alone([Machine::stand_in], || {
        let wrong = ErrorKind::InvalidArgument;
        assert_error(open("cuda", &["cache_preference=l2"]), wrong, &["equal, l1, none, shared"]);
        assert_error(open("cuda", &["shared_bank_bytes=16"]), wrong, &["4, 8"]);
        assert_eq!(count("cuDevicePrimaryCtxRetain"), 0);

        let executor = open("cuda", &[])?;
        assert_eq!(count("cuCtxSetCacheConfig") + count("cuCtxSetSharedMemConfig"), 0);
        open("cuda:1", &[" Cache-Preference = L1", "shared-bank-bytes=8"])?;
        assert_eq!((count("context 1 cache 2"), count("context 1 banks 2")), (1, 1));

        for priority in [Priority::Low, Priority::Normal, Priority::High] {
            executor.stream_with_priority(priority)?;
        }
        assert_eq!([0, -5].map(|n| count(&format!("free stream of priority {n}"))), [2, 1]);
        Ok(())
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn racing_forking_and_exiting_are_clean() {
    for name in ["race", "fork", "exit", "exit-held"] {
        assert_eq!(output(Machine::stand_in().command(SCENARIO).args([name, "cuda"])), "");
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn exiting_while_other_threads_compile_and_submit_is_clean() {
    for _ in 0..4 {
        assert_eq!(output(Machine::stand_in().command(SCENARIO).args(["exit-busy", "cuda"])), "");
    }
}

#[test]
fn with_graphs_off_the_driver_captures_nothing() {
    alone([Machine::stand_in], || {
        let stream = open("cuda", &["graphs=off"])?.stream()?;
        let x = stream.alloc(2)?;
        stream.replay(&stream.executor().graph(|graph| graph.fill(&x, 7u32))?)?;
        assert_eq!((stream.download(&x)?, count("cuStreamBeginCapture_v2")), (vec![7, 7], 0));
        Ok(())
    });
}
