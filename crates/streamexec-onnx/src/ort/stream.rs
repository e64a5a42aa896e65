//! Our streams and events as the runtime's streams and notifications.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;

use parking_lot::Mutex;
use streamexec::Event;

use super::status::report;
use super::sys::*;
use super::{hand_over, release};
use crate::device::StreamSlot;

/// Our streams, by their handles. The
static BY_HANDLE: Mutex<BTreeMap<usize, Arc<StreamSlot>>> = Mutex::new(BTreeMap::new());

#[repr(C)]
struct SyncStream {
    table: OrtSyncStreamImpl,
    slot: Arc<StreamSlot>,
}

#[repr(C)]
struct Notification {
    table: OrtSyncNotificationImpl,
    slot: Arc<StreamSlot>,
    event: Mutex<Option<Event>>,
}

pub fn create(slot: Arc<StreamSlot>) -> *mut OrtSyncStreamImpl {
    let table = OrtSyncStreamImpl {
        ort_version_supported: ORT_API_VERSION,
        Release: Some(release::<SyncStream, _>),
        GetHandle: Some(handle),
        CreateNotification: Some(create_notification),
        Flush: Some(flush),
        OnSessionRunEnd: Some(end_run),
    };
    BY_HANDLE.lock().insert(Arc::as_ptr(&slot).addr(), slot.clone());
    hand_over(SyncStream { table, slot })
}

impl Drop for SyncStream {
    fn drop(&mut self) {
        BY_HANDLE.lock().remove(&Arc::as_ptr(&self.slot).addr());
    }
}

pub fn by_handle(handle: *mut c_void) -> Option<Arc<StreamSlot>> {
    BY_HANDLE.lock().get(&handle.addr()).cloned()
}

/// The stream may be null.
pub unsafe fn of(stream: *mut OrtSyncStream) -> Option<Arc<StreamSlot>> {
    // SAFETY: the caller's promise.
    (!stream.is_null()).then(|| by_handle(unsafe { (api().SyncStream_GetHandle)(stream) }))?
}

/// The runtime's choice, if it is of the right device. Buffers order their uses on any stream.
pub fn choose(given: Option<Arc<StreamSlot>>, own: &Arc<StreamSlot>) -> Arc<StreamSlot> {
    let is_of_device = |given: &Arc<StreamSlot>| given.executor.shares_context(&own.executor);
    given.filter(is_of_device).unwrap_or_else(|| own.clone())
}

unsafe fn slot_of<'a>(this: *mut OrtSyncStreamImpl) -> &'a Arc<StreamSlot> {
    // SAFETY: it is a stream of ours.
    unsafe { &(*this.cast::<SyncStream>()).slot }
}

unsafe extern "C" fn handle(this: *mut OrtSyncStreamImpl) -> *mut c_void {
    // SAFETY: it is a stream of ours.
    Arc::as_ptr(unsafe { slot_of(this) }).cast_mut().cast()
}

unsafe extern "C" fn flush(this: *mut OrtSyncStreamImpl) -> Status {
    // SAFETY: it is a stream of ours.
    report(|| unsafe { slot_of(this) }.synchronize())
}

unsafe extern "C" fn end_run(_: *mut OrtSyncStreamImpl) -> Status {
    std::ptr::null_mut()
}

unsafe extern "C" fn create_notification(
    this: *mut OrtSyncStreamImpl,
    out: *mut *mut OrtSyncNotificationImpl,
) -> Status {
    let table = OrtSyncNotificationImpl {
        ort_version_supported: ORT_API_VERSION,
        Release: Some(release::<Notification, _>),
        Activate: Some(activate),
        WaitOnDevice: Some(wait_on_device),
        WaitOnHost: Some(wait_on_host),
    };
    // SAFETY: it is a stream of ours.
    unsafe {
        *out =
            hand_over(Notification { table, slot: slot_of(this).clone(), event: Mutex::default() })
    };
    std::ptr::null_mut()
}

// The runtime turns a failure of one of these three into an exception, so they report none.
// Whatever reads the results of failed work still gets its error.

unsafe extern "C" fn activate(this: *mut OrtSyncNotificationImpl) -> Status {
    // SAFETY: it is a notification of ours.
    let this = unsafe { &*this.cast::<Notification>() };
    report(|| {
        *this.event.lock() = this.slot.stream().ok().and_then(|stream| stream.record().ok());
        Ok(())
    })
}

unsafe extern "C" fn wait_on_device(
    this: *mut OrtSyncNotificationImpl,
    consumer: *mut OrtSyncStream,
) -> Status {
    // SAFETY: it is a notification of ours, and a stream of the runtime.
    let (event, slot) =
        unsafe { ((*this.cast::<Notification>()).event.lock().clone(), of(consumer)) };
    report(|| {
        _ = event.map(|event| match slot.and_then(|slot| slot.stream().ok()) {
            Some(stream) => stream.wait(&event),
            None => event.wait(),
        });
        Ok(())
    })
}

unsafe extern "C" fn wait_on_host(this: *mut OrtSyncNotificationImpl) -> Status {
    // SAFETY: as above. Without a stream of ours, that waits on the host.
    unsafe { wait_on_device(this, std::ptr::null_mut()) }
}
