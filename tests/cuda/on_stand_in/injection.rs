//! Errors from the driver.

use streamexec::{ErrorKind, Manager, Result, Rows};

use crate::process::{Machine, alone};
use crate::rig::{add, count, inject, kernel, switch};
use crate::support::assert_error;

/// No driver has this code yet.
const FROM_THE_FUTURE: u32 = 54_321;

fn program() -> Result<Vec<u32>> {
    let manager = Manager::with_linked();
    let (executor, far) = (manager.open("cuda:1")?, manager.open("cuda:0")?.stream()?);
    executor.enable_peer_access(far.executor())?;
    let (up, compute, kernel) = (executor.stream()?, executor.stream()?, kernel(&executor, "add")?);
    let (start, x, y) = (up.record_timed()?, up.upload(&[1, 2, 3, 4])?, compute.zeros(2)?);
    add(&compute, &kernel, 10, &x)?;
    up.copy_2d(&x, &y, Rows::new(2, 1).with_source_pitch(2))?;
    up.record_timed()?.elapsed_since(&start)?;
    let z = far.alloc(2)?;
    far.copy(&y, &z)?;
    far.download(&z)
}

#[test]
fn a_failure_of_any_call_gives_its_code_or_the_right_result() {
    let calls = "cuInit cuDriverGetVersion cuDeviceGetCount cuDeviceGet cuDeviceGetName \
        cuDeviceGetUuid_v2 cuDeviceGetPCIBusId cuDeviceTotalMem_v2 cuDeviceGetAttribute \
        cuDeviceCanAccessPeer cuDevicePrimaryCtxRetain cuCtxGetCurrent cuCtxPushCurrent_v2 \
        cuCtxGetStreamPriorityRange cuCtxEnablePeerAccess cuMemGetInfo_v2 cuMemAlloc_v2 \
        cuMemHostAlloc cuStreamCreateWithPriority cuStreamWaitEvent cuEventCreate cuEventRecord \
        cuEventQuery cuEventElapsedTime_v2 cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 \
        cuMemcpyDtoDAsync_v2 cuMemcpyPeerAsync cuMemcpy2DAsync_v2 cuMemsetD32Async \
        cuModuleLoadDataEx cuModuleGetFunctionCount cuModuleEnumerateFunctions cuFuncGetName \
        cuModuleGetFunction cuFuncLoad cuFuncGetParamInfo cuFuncGetAttribute cuLaunchKernel";
    alone([|| Machine::stand_in().without_nvrtc()], || {
        assert_eq!(program()?, [11, 13]);
        let all = Vec::from_iter(calls.split_whitespace().map(|call| (call, count(call))));
        for (call, made) in all {
            assert!(made > 0, "the program never makes {call}");
            for (passes, code) in (0..made.min(40)).flat_map(|n| [(n, 2), (n, FROM_THE_FUTURE)]) {
                inject(call, passes as u32, 1, code);
                match program() {
                    Ok(found) => assert_eq!(found, [11, 13], "{call} after {passes}"),
                    Err(error) => assert_eq!(error.code(), Some(code.into()), "{call}: {error}"),
                }
                inject(call, 0, 0, 0);
            }
        }
        Ok(())
    });
}

#[test]
fn a_refused_command_leaves_the_stream_usable() {
    alone([Machine::stand_in], || {
        let executor = streamexec::open("cuda")?;
        let (stream, kernel) = (executor.stream()?, kernel(&executor, "add")?);
        let x = stream.upload(&[1])?;
        for (code, kind, words) in [
            (2, ErrorKind::OutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"),
            (701, ErrorKind::InvalidArgument, "fewer members"),
            (FROM_THE_FUTURE, ErrorKind::Driver, "cuLaunchKernel failed (code 54321)"),
        ] {
            inject("cuLaunchKernel", 0, 1, code);
            assert_error(add(&stream, &kernel, 100, &x), kind, &[words]);
            add(&stream, &kernel, 1, &x)?;
        }
        stream.download(&x).map(|found| assert_eq!(found, [4]))
    });
}

#[test]
fn the_pool_gives_its_cache_back_for_whatever_else_needs_the_room() {
    alone([Machine::stand_in], || {
        let executor = streamexec::open("cuda")?;
        for call in
            ["cuStreamCreateWithPriority", "cuModuleLoadDataEx", "cuFuncLoad", "cuLaunchKernel"]
        {
            let x = executor.stream()?.upload(&[1])?;
            drop(executor.alloc::<u8>(1 << 20)?);
            inject(call, 0, 1, 2);
            let (stream, kernel) = (executor.stream()?, kernel(&executor, "add")?);
            add(&stream, &kernel, 1, &x)?;
            assert!(executor.memory_stats()?.cached_bytes < 1 << 20, "{call}");
            assert_eq!(stream.download(&x)?, [2]);
        }
        Ok(())
    });
}

#[test]
fn work_stays_in_order_on_a_device_with_no_room_for_events_and_nothing_waits_for_it() {
    alone([Machine::stand_in], || {
        let executor = streamexec::open("cuda")?;
        let (one, other, kernel) =
            (executor.stream()?, executor.stream()?, kernel(&executor, "add")?);
        inject("cuEventCreate", 0, u32::MAX, 2);
        assert_error(executor.stream(), ErrorKind::OutOfMemory, &["cuEventCreate"]);
        let x = one.upload(&[1])?;
        switch("stalled", true);
        for stream in [&other, &one, &other] {
            add(stream, &kernel, 1, &x)?;
        }
        let event = other.record()?;
        assert!(!event.query()?);
        switch("stalled", false);
        assert_eq!((one.download(&x)?, event.query()?), (vec![4], true));
        let timed = one.record_timed()?.elapsed_since(&one.record_timed()?);
        assert_error(timed, ErrorKind::OutOfMemory, &["no room for an event"]);
        executor.check()
    });
}
