//! A stream's monitor, as a library sees it.

use std::sync::Arc;

use streamexec_core::Error;
use streamexec_core::backend::Monitor;

use crate::convert::error::check;
use crate::table::{sx_error, sx_monitor};

/// The library gets the address of the first field, which is also that of the `Arc`'s value.
#[repr(C)]
pub(super) struct RawMonitor(sx_monitor, Monitor);

impl RawMonitor {
    pub fn new(monitor: &Monitor) -> Arc<Self> {
        let raw = sx_monitor {
            size: size_of::<sx_monitor>(),
            admits: Some(admits),
            fail: Some(fail),
            retain: Some(retain),
            release: Some(release),
        };
        Arc::new(Self(raw, monitor.clone()))
    }
}

unsafe extern "C" fn admits(monitor: *const sx_monitor, sequence: u64) -> bool {
    // SAFETY: the stream's handle, or the library's `retain`, keeps it alive.
    let monitor = unsafe { &(*monitor.cast::<RawMonitor>()).1 };
    // Only a subscriber to `tracing` could panic here, and only over a failure.
    Error::catch_panic(|| monitor.admits(sequence)).unwrap_or(false)
}

unsafe extern "C" fn fail(monitor: *const sx_monitor, sequence: u64, error: *const sx_error) {
    // SAFETY: as in `admits`, and the error is the library's to give.
    if let (monitor, Err(error)) = unsafe { (&(*monitor.cast::<RawMonitor>()).1, check(error)) } {
        _ = Error::catch_panic(|| monitor.fail(sequence, error));
    }
}

unsafe extern "C" fn retain(monitor: *const sx_monitor) {
    // SAFETY: as in `admits`.
    unsafe { Arc::increment_strong_count(monitor.cast::<RawMonitor>()) }
}

unsafe extern "C" fn release(monitor: *const sx_monitor) {
    // SAFETY: the library has retained it.
    unsafe { Arc::decrement_strong_count(monitor.cast::<RawMonitor>()) }
}
