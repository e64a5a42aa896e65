//! Events, whose driver handles are reused after they are dropped.
//!
//! They notify nobody. A host function could, but the driver never calls one after a fault, and
//! holds the stream up while it runs.

use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUevent_flags::{CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING};
use cudarc::driver::sys::{CUevent_st, CUstream};
use streamexec_core::backend::Event;
use streamexec_core::{Error, ErrorKind, Result};

use crate::context::Context;
use crate::driver::{NOT_READY, OUT_OF_MEMORY, Raw};
use crate::library::Status;

const MAX_SPARE_EVENTS: usize = 1024;
/// Sleeping and being woken takes about this long, so a wait polls first.
const SPIN_TIME: Duration = Duration::from_micros(100);

pub(crate) struct CudaEvent {
    raw: Raw<CUevent_st>,
    timed: bool,
    context: Arc<Context>,
}

impl CudaEvent {
    /// # Safety
    /// `stream` must be a live stream of the context.
    pub unsafe fn record(
        context: &Arc<Context>,
        stream: CUstream,
        timed: bool,
    ) -> Result<Self, Status> {
        let event = Self { raw: reuse_or_create(context, timed)?, timed, context: context.clone() };
        // SAFETY: the caller's promise.
        unsafe { event.record_again(stream) }.map(|()| event)
    }

    /// Moves the event to the stream's end. Its earlier holders then wait for more work, which
    /// includes their own.
    ///
    /// # Safety
    /// `stream` must be the one that it was recorded on, and be alive.
    pub unsafe fn record_again(&self, stream: CUstream) -> Result<(), Status> {
        // SAFETY: the caller's promise, and the event is of the same context.
        unsafe { self.context.enter()?.cuEventRecord(self.raw.0, stream) }
    }

    /// Makes the stream's later commands wait for this.
    ///
    /// # Safety
    /// `stream` must be a live stream of `context`, which need not be the event's.
    pub unsafe fn enqueue_wait(&self, context: &Context, stream: CUstream) -> Result<()> {
        // SAFETY: the caller's promise. The wait is for this recording, whatever follows it.
        Ok(unsafe { context.enter()?.cuStreamWaitEvent(stream, self.raw.0, 0) }?)
    }
}

fn reuse_or_create(context: &Context, timed: bool) -> Result<Raw<CUevent_st>, Status> {
    if let Some(spare) = context.spare_events[usize::from(timed)].lock().pop() {
        return Ok(spare);
    }
    let sleep = if context.blocking_sync { CU_EVENT_BLOCKING_SYNC as u32 } else { 0 };
    let (clock, mut raw) = (if timed { 0 } else { CU_EVENT_DISABLE_TIMING as u32 }, null_mut());
    // SAFETY: the event is written to a live pointer.
    unsafe { context.enter()?.cuEventCreate(&mut raw, sleep | clock)? };
    Ok(Raw(raw))
}

// SAFETY: the driver reports an event complete only after all that its stream had before it.
unsafe impl Event for CudaEvent {
    fn query(&self) -> Result<bool> {
        // SAFETY: the event is alive.
        match unsafe { self.context.enter_relaxed()?.cuEventQuery(self.raw.0) } {
            Err(status) if status.is(NOT_READY) => Ok(false),
            other => Ok(other.map(|()| true)?),
        }
    }

    fn wait(&self) -> Result<()> {
        let start = Instant::now();
        while !self.query()? {
            if start.elapsed() > SPIN_TIME {
                // SAFETY: the event is alive.
                return Ok(unsafe {
                    self.context.enter_relaxed()?.cuEventSynchronize(self.raw.0)
                }?);
            }
        }
        Ok(())
    }

    fn elapsed_since(&self, earlier: &dyn Event) -> Result<Duration> {
        let earlier = earlier.downcast::<Self>()?;
        // An untimed event here is a stream's reserve event, given because no timed one could be
        // made.
        if !(earlier.timed && self.timed) {
            let error = Error::new(ErrorKind::OutOfMemory, "the device had no room for an event");
            return Err(error.with_code(OUT_OF_MEMORY.into()));
        }
        let (start, end) = (earlier.raw.0, self.raw.0);
        let (api, mut milliseconds) = (self.context.enter_relaxed()?, 0.0);
        // SAFETY: both events are alive, and the time is written to a live float.
        unsafe {
            match api.cuEventElapsedTime_v2(&mut milliseconds, start, end) {
                Err(Status { code: None, .. }) => {
                    api.cuEventElapsedTime(&mut milliseconds, start, end)?
                }
                other => other?,
            }
        }
        // It is negative if this event came first.
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        let raw = self.raw;
        let mut spare = self.context.spare_events[usize::from(self.timed)].lock();
        if spare.len() < MAX_SPARE_EVENTS {
            return spare.push(raw);
        }
        drop(spare);
        // SAFETY: nothing else has the event, and the driver keeps what pending work needs of it.
        self.context.release(|api| unsafe { api.cuEventDestroy_v2(raw.0) });
    }
}
