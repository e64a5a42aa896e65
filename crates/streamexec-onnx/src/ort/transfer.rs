//! Copies between the host and our devices, and among those.

use anyhow::Result;

use super::factory::VENDOR_ID;
use super::status::{array, report};
use super::sys::*;
use super::value::{self, Target};
use super::{hand_over, release, stream};

pub fn create() -> *mut OrtDataTransferImpl {
    hand_over(OrtDataTransferImpl {
        ort_version_supported: ORT_API_VERSION,
        Release: Some(release::<OrtDataTransferImpl, _>),
        CanCopy: Some(can_copy),
        CopyTensors: Some(copy_tensors),
    })
}

unsafe extern "C" fn can_copy(
    _: *const OrtDataTransferImpl,
    source: *const OrtMemoryDevice,
    target: *const OrtMemoryDevice,
) -> bool {
    // SAFETY: both are the runtime's.
    let [source, target] = [source, target].map(|device| unsafe {
        let is_host = (ep_api().MemoryDevice_GetDeviceType)(device) == OrtMemoryInfoDeviceType_CPU;
        (is_host, !is_host && (ep_api().MemoryDevice_GetVendorId)(device) == VENDOR_ID)
    });
    matches!((source, target), ((_, true), (true, _) | (_, true)) | ((true, _), (_, true)))
}

unsafe extern "C" fn copy_tensors(
    _: *mut OrtDataTransferImpl,
    sources: *mut *const OrtValue,
    targets: *mut *mut OrtValue,
    streams: *mut *mut OrtSyncStream,
    count: usize,
) -> Status {
    // SAFETY: each array has `count` entries, but that of streams may be null.
    report(|| unsafe {
        let streams = array(streams, if streams.is_null() { 0 } else { count });
        (0..count)
            .try_for_each(|at| copy(*sources.add(at), *targets.add(at), streams.get(at).copied()))
    })
}

unsafe fn copy(
    source: *const OrtValue,
    target: *mut OrtValue,
    on: Option<*mut OrtSyncStream>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let ((source, slot), target, given) =
        unsafe { (value::source(source)?, Target::of(target)?, on.and_then(|on| stream::of(on))) };
    match (&slot, &target) {
        (_, Target::Host(_, 0)) => Ok(()),
        (Some(own), _) | (None, Target::Device(_, own)) => {
            target.write(&source, &stream::choose(given, own))
        }
        (None, _) => anyhow::bail!("neither tensor of a copy is on a device"),
    }
}
