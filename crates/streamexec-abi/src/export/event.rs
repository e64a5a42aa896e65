//! The entries for events.

use std::ffi::c_void;
use std::sync::Arc;
use std::task::Wake;

use parking_lot::Mutex;
use streamexec_core::Error;
use streamexec_core::backend::Event;

use super::handle::{Opaque, catch_errors, catch_errors_or_lose, object};
use crate::table::{sx_error, sx_event};

impl Opaque for sx_event {
    type Object = Arc<dyn Event>;
}

pub(super) unsafe extern "C" fn query(event: *mut sx_event, done: *mut bool) -> *const sx_error {
    // SAFETY: the runtime keeps to the header.
    catch_errors_or_lose(|| unsafe { object(event).query().map(|is_done| *done = is_done) })
}

pub(super) unsafe extern "C" fn wait(event: *mut sx_event) -> *const sx_error {
    // SAFETY: the runtime keeps to the header.
    catch_errors_or_lose(|| unsafe { object(event) }.wait())
}

pub(super) unsafe extern "C" fn elapsed(
    earlier: *mut sx_event,
    later: *mut sx_event,
    nanoseconds: *mut u64,
) -> *const sx_error {
    // SAFETY: the runtime keeps to the header.
    catch_errors(|| unsafe {
        let time = object(later).elapsed_since(&**object(earlier))?;
        *nanoseconds = time.as_nanos().try_into().unwrap_or(u64::MAX);
        Ok(())
    })
}

/// Calls the runtime's callback exactly once: when it is first woken or else when it is dropped.
struct WakeCallback(Mutex<Option<(unsafe extern "C" fn(*mut c_void), usize)>>);

impl WakeCallback {
    fn make(&self) {
        let due = self.0.lock().take();
        if let Some((wake, context)) = due {
            // SAFETY: it has not been called before, and any thread may call it.
            unsafe { wake(std::ptr::with_exposed_provenance_mut(context)) };
        }
    }
}

impl Wake for WakeCallback {
    fn wake(self: Arc<Self>) {
        self.make();
    }
}

impl Drop for WakeCallback {
    fn drop(&mut self) {
        self.make();
    }
}

pub(super) unsafe extern "C" fn notify(
    event: *mut sx_event,
    wake: Option<unsafe extern "C" fn(*mut c_void)>,
    context: *mut c_void,
) -> bool {
    let call =
        Arc::new(WakeCallback(Mutex::new(wake.map(|wake| (wake, context.expose_provenance())))));
    // SAFETY: the runtime keeps to the header.
    let accepted = Error::catch_panic(|| unsafe { object(event) }.notify(&call.clone().into()));
    // A backend that has woken it and then refused has still used it up.
    accepted.unwrap_or(false) || call.0.lock().take().is_none()
}
