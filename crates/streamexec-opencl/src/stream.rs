//! A stream is an in-order command queue.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::{Arc, OnceLock};

use cl3::command_queue::{
    CL_QUEUE_CONTEXT, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_QUEUE_PROFILING_ENABLE,
    CL_QUEUE_PROPERTIES, get_command_queue_info, release_command_queue,
};
use cl3::types::CL_NON_BLOCKING;
use streamexec_core::backend::{
    CopyCommand, Event, FillCommand, LaunchCommand, Monitor, Owner, RecordRequest, Region, Side,
    Stream,
};
use streamexec_core::{Error, ErrorKind, Result};

use crate::context::Context;
use crate::driver::{Handle, call, checked_call};
use crate::event::ClEvent;
use crate::kernel::ClKernel;
use crate::memory::ClMemory;
use crate::views;

pub(crate) struct ClStream {
    queue: Handle,
    /// Profiling slows every command of a queue, so timed markers have a queue of their own.
    profiling_queue: OnceLock<Result<Handle>>,
    monitor: Monitor,
    /// The owner that keeps it alive, if it is borrowed.
    _owner: Option<Owner>,
    context: Arc<Context>,
}

impl ClStream {
    pub fn new(context: &Arc<Context>, monitor: Monitor) -> Result<Self> {
        Ok(Self::of(context, context.queue(0)?, monitor, None))
    }

    /// # Safety
    /// `raw` must be a queue.
    pub unsafe fn borrow(
        context: &Arc<Context>,
        monitor: Monitor,
        raw: *mut c_void,
        owner: Owner,
    ) -> Result<Self> {
        let about =
            |what| checked_call("clGetCommandQueueInfo", || get_command_queue_info(raw, what));
        let refuse = |cause| Err(Error::new(ErrorKind::InvalidArgument, cause));
        if about(CL_QUEUE_CONTEXT)?.to_ptr() as usize != context.handle.raw().addr() {
            return refuse("the queue is of another context");
        }
        if about(CL_QUEUE_PROPERTIES)?.to_ulong() & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0 {
            return refuse("the queue is out of order");
        }
        call!(clRetainCommandQueue(raw))?;
        // SAFETY: that reference is ours.
        Ok(Self::of(
            context,
            unsafe { Handle::new(raw, release_command_queue) },
            monitor,
            Some(owner),
        ))
    }

    fn of(context: &Arc<Context>, queue: Handle, monitor: Monitor, owner: Option<Owner>) -> Self {
        Self {
            queue,
            profiling_queue: OnceLock::new(),
            monitor,
            _owner: owner,
            context: context.clone(),
        }
    }

    /// For the later calls of a command, which can no longer be refused as a whole.
    fn finish(&self, sequence: u64, rest: Result<()>) -> Result<()> {
        if let Err(error) = rest {
            self.monitor.fail(sequence, error);
        }
        Ok(())
    }

    fn copy_within_device(
        &self,
        from: Region<'_>,
        to: Region<'_>,
        copy: &CopyCommand<'_>,
    ) -> Result<()> {
        let (source, target) = (&ClMemory::of(&from)?.handle, &ClMemory::of(&to)?.handle);
        let CopyCommand { width, rows, source_pitch, target_pitch, .. } = *copy;
        // Within one buffer, drivers refuse rectangles that interleave or have different pitches.
        if rows == 1 || source.raw() == target.raw() {
            let row = |row| {
                let (start, end) =
                    (from.offset + row * source_pitch, to.offset + row * target_pitch);
                views::copy(&self.queue, (source, start), (target, end), width)
            };
            return row(0).and_then(|()| self.finish(copy.sequence, (1..rows).try_for_each(row)));
        }
        let (from, to, size) = ([from.offset, 0, 0], [to.offset, 0, 0], [width, rows, 1]);
        call!(clEnqueueCopyBufferRect(
            self.queue.raw(),
            source.raw(),
            target.raw(),
            from.as_ptr(),
            to.as_ptr(),
            size.as_ptr(),
            source_pitch,
            0,
            target_pitch,
            0,
            0,
            null(),
            null_mut(),
        ))
    }
}

// SAFETY: the queue is in order, and each call names exactly the command's bytes.
unsafe impl Stream for ClStream {
    unsafe fn copy(&self, command: &CopyCommand<'_>) -> Result<()> {
        let CopyCommand { width, rows, source_pitch, target_pitch, .. } = *command;
        let (queue, size, start) = (self.queue.raw(), [width, rows, 1], [0; 3]);
        macro_rules! with_host {
            ($linear:ident, $rectangle:ident, $device:ident, $device_pitch:ident, $host:ident, $host_pitch:ident) => {{
                let (buffer, offset) =
                    (ClMemory::of(&$device)?.handle.raw(), [$device.offset, 0, 0]);
                if rows == 1 {
                    call!($linear(
                        queue,
                        buffer,
                        CL_NON_BLOCKING,
                        offset[0],
                        width,
                        $host.cast(),
                        0,
                        null(),
                        null_mut()
                    ))
                } else {
                    call!($rectangle(
                        queue,
                        buffer,
                        CL_NON_BLOCKING,
                        offset.as_ptr(),
                        start.as_ptr(),
                        size.as_ptr(),
                        $device_pitch,
                        0,
                        $host_pitch,
                        0,
                        $host.cast(),
                        0,
                        null(),
                        null_mut(),
                    ))
                }
            }};
        }
        match (command.source, command.target) {
            (Side::Device(from), Side::Device(to)) => self.copy_within_device(from, to, command),
            (Side::Host(from), Side::Device(to)) => {
                with_host!(
                    clEnqueueWriteBuffer,
                    clEnqueueWriteBufferRect,
                    to,
                    target_pitch,
                    from,
                    source_pitch
                )
            }
            (Side::Device(from), Side::Host(to)) => {
                with_host!(
                    clEnqueueReadBuffer,
                    clEnqueueReadBufferRect,
                    from,
                    source_pitch,
                    to,
                    target_pitch
                )
            }
            (Side::Host(_), Side::Host(_)) => {
                Err(Error::new(ErrorKind::Unsupported, "neither side is on the device"))
            }
        }
    }

    unsafe fn fill(&self, command: &FillCommand<'_>) -> Result<()> {
        let Region { offset, len, .. } = command.target;
        ClMemory::of(&command.target)?.fill(&self.queue, offset..offset + len, command.pattern)
    }

    unsafe fn launch(&self, command: &LaunchCommand<'_>) -> Result<()> {
        let views = command.kernel.downcast::<ClKernel>()?.launch(&self.queue, command)?;
        self.finish(command.sequence, views.write_back(&self.queue))
    }

    fn handle(&self) -> *mut c_void {
        self.queue.raw()
    }

    fn record(&self, request: &RecordRequest) -> Result<Arc<dyn Event>> {
        let marker = ClEvent::record(&self.context, &self.queue, None)?;
        if !request.timed {
            return Ok(Arc::new(marker));
        }
        let profiling_queue =
            self.profiling_queue.get_or_init(|| self.context.queue(CL_QUEUE_PROFILING_ENABLE));
        let timed = ClEvent::record(
            &self.context,
            profiling_queue.as_ref().map_err(Clone::clone)?,
            Some(&marker),
        )?;
        // Later work could otherwise start, or even finish, before the time is taken.
        timed.enqueue_wait(&self.queue)?;
        Ok(Arc::new(timed))
    }

    fn flush(&self) -> Result<()> {
        call!(clFlush(self.queue.raw()))
    }

    fn wait(&self, event: &dyn Event) -> Result<()> {
        event.downcast::<ClEvent>()?.enqueue_wait(&self.queue)
    }
}
