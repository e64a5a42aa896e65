//! An event is a marker in a queue.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use cl3::event::{
    CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, CL_PROFILING_COMMAND_END, release_event,
};
use streamexec_core::Result;
use streamexec_core::backend::{Event, wait_by_polling};

use crate::context::Context;
use crate::driver::{self, Handle, call};

pub(crate) struct ClEvent {
    pub handle: Handle,
    context: Arc<Context>,
}

impl ClEvent {
    /// Enqueues a marker on `queue`, which also waits for `after`. Some drivers start nothing
    /// unflushed.
    pub fn record(context: &Arc<Context>, queue: &Handle, after: Option<&Self>) -> Result<Self> {
        let (after, mut raw) = (after.map(|event| event.handle.raw()), null_mut());
        let (count, list) =
            after.as_ref().map_or((0, null()), |event| (1, std::ptr::from_ref(event)));
        call!(clEnqueueMarkerWithWaitList(queue.raw(), count, list, &mut raw))?;
        // SAFETY: the event is new.
        let handle = unsafe { Handle::new(raw, release_event) };
        call!(clFlush(queue.raw()))?;
        Ok(Self { handle, context: context.clone() })
    }

    /// Makes the queue's later commands wait for this.
    pub fn enqueue_wait(&self, queue: &Handle) -> Result<()> {
        call!(clEnqueueBarrierWithWaitList(queue.raw(), 1, &self.handle.raw(), null_mut()))
    }

    fn nanoseconds(&self) -> Result<u64> {
        let (raw, mut time) = (self.handle.raw(), 0u64);
        let into = (&raw mut time).cast();
        call!(clGetEventProfilingInfo(raw, CL_PROFILING_COMMAND_END, 8, into, null_mut()))?;
        Ok(time)
    }
}

pub(crate) fn status_of(event: &Handle) -> Result<i32> {
    let (raw, mut status) = (event.raw(), 0i32);
    let into = (&raw mut status).cast();
    call!(clGetEventInfo(raw, CL_EVENT_COMMAND_EXECUTION_STATUS, 4, into, null_mut()))?;
    Ok(status)
}

// SAFETY: a marker in an in-order queue completes after all that is before it.
unsafe impl Event for ClEvent {
    fn query(&self) -> Result<bool> {
        let status = status_of(&self.handle)?;
        // OpenCL leaves the state of a context open once a command has ended abnormally.
        if status < 0 { Err(driver::error("a command", status)) } else { Ok(status == CL_COMPLETE) }
    }

    fn wait(&self) -> Result<()> {
        // While calls are serialised, a blocking one would hold up all others.
        let waited = match self.context.wait_spins || driver::is_serial() {
            true => Ok(()),
            false => call!(clWaitForEvents(1, &self.handle.raw())),
        };
        // Drivers can report success after a failure, and the event's status is the better cause.
        waited.or_else(|error| self.query().and(Err(error))).and_then(|()| wait_by_polling(self))
    }

    fn notify(&self, waker: &Waker) -> bool {
        unsafe extern "C" fn wake(_event: *mut c_void, _status: i32, waker: *mut c_void) {
            // SAFETY: this is the box from below, and the driver calls back at most once.
            unsafe { Box::from_raw(waker.cast::<Waker>()) }.wake();
        }
        if self.context.wait_spins {
            return false;
        }
        let waker = Box::into_raw(Box::new(waker.clone()));
        let set =
            call!(clSetEventCallback(self.handle.raw(), CL_COMPLETE, Some(wake), waker.cast()));
        // SAFETY: the driver did not take the box.
        set.inspect_err(|_| drop(unsafe { Box::from_raw(waker) })).is_ok()
    }

    fn elapsed_since(&self, earlier: &dyn Event) -> Result<Duration> {
        let start = earlier.downcast::<Self>()?.nanoseconds()?;
        Ok(Duration::from_nanos(self.nanoseconds()?.saturating_sub(start)))
    }
}
