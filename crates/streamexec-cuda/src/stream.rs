//! A stream of the driver that never waits for the default stream.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::CUstream_flags::CU_STREAM_NON_BLOCKING;
use cudarc::driver::sys::CUstream_st;
use streamexec_core::backend::{
    CopyCommand, Event, FillCommand, LaunchCommand, Monitor, Owner, RecordRequest, ReplayCommand,
    Stream, StreamRequest,
};
use streamexec_core::{Error, ErrorKind, Priority, Result};

use crate::api::Api;
use crate::context::Context;
use crate::copy::Transfer;
use crate::driver::{INVALID_VALUE, OUT_OF_MEMORY, Raw};
use crate::event::CudaEvent;
use crate::graph::CudaGraph;
use crate::kernel::CudaKernel;
use crate::library::Status;
use crate::memory::CudaMemory;

pub(crate) struct CudaStream {
    raw: Raw<CUstream_st>,
    /// It is recorded again whenever the device has no room for a new event. A failure to record
    /// would lose the device, and waiting for the stream instead would hold core's locks.
    reserve_event: Arc<CudaEvent>,
    /// The owner that keeps it alive, if it is not ours to destroy.
    owner: Option<Owner>,
    monitor: Monitor,
    context: Arc<Context>,
}

impl CudaStream {
    pub fn new(context: &Arc<Context>, request: &StreamRequest) -> Result<Self> {
        let (api, mut least, mut greatest, mut raw) = (context.enter()?, 0, 0, null_mut());
        // SAFETY: each result is written to a live value.
        unsafe {
            api.cuCtxGetStreamPriorityRange(&mut least, &mut greatest)?;
            let priority = match request.priority {
                Priority::Low => least,
                Priority::High => greatest,
                // The same priority as other libraries' streams.
                _ => 0,
            };
            api.cuStreamCreateWithPriority(&mut raw, CU_STREAM_NON_BLOCKING as u32, priority)?;
        }
        // SAFETY: the stream is new.
        unsafe { Self::of(context, request.monitor.clone(), raw.cast(), None) }
    }

    /// # Safety
    /// The handle must be a stream of the context that lives as long as `owner`. With no owner,
    /// this takes ownership of it.
    pub unsafe fn of(
        context: &Arc<Context>,
        monitor: Monitor,
        handle: *mut c_void,
        owner: Option<Owner>,
    ) -> Result<Self> {
        let raw = Raw(handle.cast());
        // SAFETY: the caller's promise.
        let reserve_event =
            unsafe { CudaEvent::record(context, raw.0, false) }.inspect_err(|_| {
                if owner.is_none() {
                    // SAFETY: the caller has given it up.
                    unsafe { destroy(context, raw) };
                }
            })?;
        Ok(Self {
            raw,
            reserve_event: Arc::new(reserve_event),
            owner,
            monitor,
            context: context.clone(),
        })
    }

    /// A fault of the other device must not be taken for the loss of this one.
    #[cold]
    fn copy_error(&self, transfer: &Transfer, status: Status) -> Error {
        // SAFETY: the stream is alive.
        let query = || unsafe { self.context.enter_relaxed()?.cuStreamQuery(self.raw.0) };
        let is_ours = || query().is_err_and(|own: Status| own.is_fatal());
        if status.is_fatal() && transfer.is_between_devices() && !is_ours() {
            let cause = format!("the other device is lost: {}", status.cause());
            return status.add_code(Error::new(ErrorKind::Failed, cause));
        }
        status.into()
    }
}

// SAFETY: the driver's streams are in order, and each call names exactly the command's bytes.
unsafe impl Stream for CudaStream {
    unsafe fn copy(&self, command: &CopyCommand<'_>) -> Result<()> {
        let (transfer, current) = (Transfer::new(command)?, self.context.enter()?);
        let (api, stream): (&Api, _) = (&current, self.raw.0);
        let copy_error = |status| self.copy_error(&transfer, status);
        if command.rows > 1 {
            // SAFETY: core's promise.
            match unsafe { transfer.queue_rows(api, stream) } {
                // The driver may refuse any pitch that cuMemAllocPitch did not choose.
                Err(status) if status.is(INVALID_VALUE) || status.code.is_none() => {}
                other => return other.map_err(copy_error),
            }
        }
        for row in 0..command.rows {
            // SAFETY: core's promise.
            if let Err(error) = unsafe { transfer.queue_row(api, stream, row) }.map_err(copy_error)
            {
                if row == 0 || error.kind() == ErrorKind::Lost {
                    return Err(error);
                }
                // The command can no longer be refused as a whole.
                self.monitor.fail(command.sequence, error);
                break;
            }
        }
        Ok(())
    }

    unsafe fn fill(&self, command: &FillCommand<'_>) -> Result<()> {
        let ((to, _), len) = (CudaMemory::locate(&command.target)?, command.target.len);
        let (api, stream) = (self.context.enter()?, self.raw.0);
        // SAFETY: core's promise, which includes that the region is aligned for the pattern.
        Ok(unsafe {
            match *command.pattern {
                [a] => api.cuMemsetD8Async(to, a, len, stream),
                [a, b] => api.cuMemsetD16Async(to, u16::from_ne_bytes([a, b]), len / 2, stream),
                [a, b, c, d] => {
                    api.cuMemsetD32Async(to, u32::from_ne_bytes([a, b, c, d]), len / 4, stream)
                }
                _ => return Err(Error::new(ErrorKind::Unsupported, "the pattern is too long")),
            }
        }?)
    }

    unsafe fn launch(&self, command: &LaunchCommand<'_>) -> Result<()> {
        let kernel = command.kernel.downcast::<CudaKernel>()?;
        // SAFETY: core's promise, and the kernel is of this context.
        unsafe { kernel.launch(&*self.context.enter()?, self.raw.0, command) }
    }

    unsafe fn replay(&self, command: &ReplayCommand<'_>) -> Result<()> {
        let graph = command.graph.downcast::<CudaGraph>()?.raw.lock();
        // SAFETY: core's promise, and the graph is of this context.
        Ok(unsafe { self.context.enter()?.cuGraphLaunch(graph.0, self.raw.0) }?)
    }

    fn handle(&self) -> *mut c_void {
        self.raw.0.cast()
    }

    fn record(&self, request: &RecordRequest) -> Result<Arc<dyn Event>> {
        // SAFETY: the stream is alive, and of this context.
        match unsafe { CudaEvent::record(&self.context, self.raw.0, request.timed) } {
            Err(status) if status.is(OUT_OF_MEMORY) => {
                // SAFETY: the reserve event is this stream's.
                unsafe { self.reserve_event.record_again(self.raw.0) }?;
                Ok(self.reserve_event.clone())
            }
            event => Ok(Arc::new(event?)),
        }
    }

    fn wait(&self, event: &dyn Event) -> Result<()> {
        // SAFETY: the stream is alive, and of this context.
        unsafe { event.downcast::<CudaEvent>()?.enqueue_wait(&self.context, self.raw.0) }
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        if self.owner.is_none() {
            // SAFETY: the stream is not used again.
            unsafe { destroy(&self.context, self.raw) };
        }
    }
}

/// # Safety
/// The stream must be ours, and not be used again.
unsafe fn destroy(context: &Context, stream: Raw<CUstream_st>) {
    // SAFETY: the caller's promise.
    context.release(|api| unsafe { api.cuStreamDestroy_v2(stream.0) });
}
