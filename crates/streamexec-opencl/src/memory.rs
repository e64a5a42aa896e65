//! Buffers, pinned host memory, and mapping.

use std::any::{Any, TypeId};
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{NonNull, null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cl3::command_queue::enqueue_map_buffer;
use cl3::event::release_event;
use cl3::memory::{
    CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_ASSOCIATED_MEMOBJECT, CL_MEM_CONTEXT,
    CL_MEM_READ_ONLY, CL_MEM_SIZE, CL_MEM_USE_HOST_PTR, create_buffer, get_mem_object_info,
    release_mem_object,
};
use cl3::types::CL_BLOCKING;
use streamexec_core::backend::{
    AdoptRequest, AllocateRequest, Event, HeapMemory, Memory, Owner, Region,
};
use streamexec_core::{DeviceKind, Error, ErrorKind, Result};

use crate::context::Context;
use crate::driver::{Handle, call, checked_call};
use crate::event::ClEvent;
use crate::svm::Svm;

/// Drivers use the host's memory in place only if it starts at a page.
const PAGE: usize = 4096;

pub(crate) struct ClMemory {
    pub handle: Handle,
    /// Unlike the handle, this is never the same for two buffers.
    pub id: u64,
    /// The buffer's storage, which has to be freed after the handle has been released.
    pub svm: Option<Svm>,
    /// It was adopted as a sub-buffer, which can have none of its own.
    pub is_sub_buffer: bool,
    /// The owner that keeps it alive, if it is adopted.
    _owner: Option<Owner>,
    context: Arc<Context>,
}

// SAFETY: it gives no host pointer.
unsafe impl Memory for ClMemory {
    fn handle(&self) -> *mut c_void {
        self.handle.raw()
    }

    fn extension(&self, id: TypeId) -> Option<&dyn Any> {
        self.svm.as_ref().filter(|_| id == TypeId::of::<Svm>()).map(|svm| svm as &dyn Any)
    }
}

impl ClMemory {
    /// A buffer of zeros.
    pub fn allocate(context: &Arc<Context>, request: &AllocateRequest) -> Result<Self> {
        if context.description.integrated && !context.svm {
            let heap = HeapMemory::zeroed(request.bytes, request.alignment.max(PAGE))?;
            // SAFETY: the heap memory is as large as the buffer.
            return unsafe {
                Self::over_host_memory(context, 0, heap.as_ptr(), request.bytes, heap)
            };
        }
        // Drivers allocate on first use. Filling now makes a full device say so here, where the
        // pool can act on it.
        let memory = if context.svm {
            let svm = Svm::allocate(context, request.bytes, request.alignment)?;
            // SAFETY: the storage is as large as the buffer, and outlives its handle.
            let buffer = unsafe {
                Self::create(context, CL_MEM_USE_HOST_PTR, request.bytes, svm.start.cast())?
            };
            Self { svm: Some(svm), ..buffer }
        } else {
            Self::uninitialised(context, 0, request.bytes)?
        };
        let zeros = &[0; 16][..1 << request.bytes.trailing_zeros().min(4)];
        memory.fill(&context.auxiliary_queue, 0..request.bytes, zeros)?;
        ClEvent::record(context, &context.auxiliary_queue, None)?.wait().map(|()| memory)
    }

    /// Queues the fill in pieces, since NVIDIA's driver hangs on one of 2 GiB or more.
    pub fn fill(&self, queue: &Handle, bytes: Range<usize>, pattern: &[u8]) -> Result<()> {
        const PIECE: usize = 256 << 20;
        let (queue, buffer, size, pattern) =
            (queue.raw(), self.handle.raw(), pattern.len(), pattern.as_ptr().cast());
        bytes.clone().step_by(PIECE).try_for_each(|start| {
            let len = PIECE.min(bytes.end - start);
            call!(clEnqueueFillBuffer(
                queue,
                buffer,
                pattern,
                size,
                start,
                len,
                0,
                null(),
                null_mut()
            ))
        })
    }

    pub fn uninitialised(context: &Arc<Context>, flags: u64, bytes: usize) -> Result<Self> {
        // SAFETY: no host memory is given.
        unsafe { Self::create(context, flags, bytes, null_mut()) }
    }

    /// A buffer that lies in host memory. The driver may keep it for a while after its release, so
    /// it drops `owner` itself.
    ///
    /// # Safety
    /// `owner` must keep that many bytes valid at `start`, for the access that the flags allow.
    unsafe fn over_host_memory<T: Send>(
        context: &Arc<Context>,
        flags: u64,
        start: *mut u8,
        bytes: usize,
        owner: T,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let memory = unsafe { Self::create(context, flags | CL_MEM_USE_HOST_PTR, bytes, start)? };
        memory.keep_until_destroyed(owner).map(|()| memory)
    }

    fn keep_until_destroyed<T: Send>(&self, owner: T) -> Result<()> {
        unsafe extern "C" fn free<T>(_buffer: *mut c_void, owner: *mut c_void) {
            // SAFETY: this is the box from below, and the driver calls back once.
            drop(unsafe { Box::from_raw(owner.cast::<T>()) });
        }
        let owner = Box::into_raw(Box::new(owner)).cast();
        call!(clSetMemObjectDestructorCallback(self.handle.raw(), Some(free::<T>), owner))
    }

    /// # Safety
    /// As for `backend::Executor::adopt`.
    pub unsafe fn adopt(context: &Arc<Context>, request: &AdoptRequest) -> Result<Self> {
        let (&AdoptRequest { handle, bytes, .. }, device) = (request, &context.description);
        let (owner, alignment) = (request.owner.clone(), device.limits.alignment);
        let refuse = |kind, cause: String| Err(Error::new(kind, cause));
        if request.constant_host {
            // Any other driver may keep a copy, and write that back.
            return match device.kind == DeviceKind::Cpu && !context.svm {
                false => refuse(ErrorKind::Unsupported, "the device has memory of its own".into()),
                _ if !handle.addr().is_multiple_of(alignment) => {
                    refuse(ErrorKind::Unsupported, format!("it is not aligned to {alignment}"))
                }
                // SAFETY: the caller's promise.
                _ => unsafe {
                    Self::over_host_memory(context, CL_MEM_READ_ONLY, handle.cast(), bytes, owner)
                },
            };
        }
        let about = |what| checked_call("clGetMemObjectInfo", || get_mem_object_info(handle, what));
        if about(CL_MEM_CONTEXT)?.to_ptr() as usize != context.handle.raw().addr() {
            return refuse(ErrorKind::InvalidArgument, "the buffer is of another context".into());
        }
        let size = about(CL_MEM_SIZE)?.to_size();
        if size < bytes {
            return refuse(
                ErrorKind::InvalidArgument,
                format!("the buffer has {size} bytes, not {bytes}"),
            );
        }
        let is_sub_buffer = about(CL_MEM_ASSOCIATED_MEMOBJECT)?.to_ptr() != 0;
        call!(clRetainMemObject(handle))?;
        // SAFETY: that reference is ours.
        let handle = unsafe { Handle::new(handle, release_mem_object) };
        Ok(Self { is_sub_buffer, _owner: Some(owner), ..Self::of_handle(context, handle) })
    }

    fn of_handle(context: &Arc<Context>, handle: Handle) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let id = MADE.fetch_add(1, Ordering::Relaxed);
        Self { handle, id, svm: None, is_sub_buffer: false, _owner: None, context: context.clone() }
    }

    /// # Safety
    /// `host` must be what the flags call for.
    unsafe fn create(
        context: &Arc<Context>,
        flags: u64,
        bytes: usize,
        host: *mut u8,
    ) -> Result<Self> {
        // SAFETY: the caller's promise, and the buffer is new.
        let handle = unsafe {
            let raw = checked_call("clCreateBuffer", || {
                create_buffer(context.handle.raw(), flags, bytes, host.cast())
            });
            Handle::new(raw?, release_mem_object)
        };
        Ok(Self::of_handle(context, handle))
    }

    #[inline]
    pub fn of<'a>(region: &Region<'a>) -> Result<&'a Self> {
        region.memory.downcast()
    }

    pub fn map(&self, offset: usize, len: usize, write: bool) -> Result<NonNull<u8>> {
        let flags = if write { CL_MAP_READ | CL_MAP_WRITE } else { CL_MAP_READ };
        let (queue, raw, mut pointer) =
            (self.context.auxiliary_queue.raw(), self.handle.raw(), null_mut());
        // SAFETY: the handles are alive, the driver checks the range, and the event is new.
        unsafe {
            let event = checked_call("clEnqueueMapBuffer", || {
                enqueue_map_buffer(
                    queue,
                    raw,
                    CL_BLOCKING,
                    flags,
                    offset,
                    len,
                    &mut pointer,
                    0,
                    null(),
                )
            });
            drop(Handle::new(event?, release_event));
        }
        NonNull::new(pointer.cast())
            .ok_or_else(|| Error::new(ErrorKind::Driver, "the mapping is null"))
    }

    /// # Safety
    /// `pointer` must have come from `map`, and must not be used again.
    pub unsafe fn unmap(&self, pointer: NonNull<u8>) -> Result<()> {
        self.start_unmapping(pointer)?;
        ClEvent::record(&self.context, &self.context.auxiliary_queue, None)?.wait()
    }

    fn start_unmapping(&self, pointer: NonNull<u8>) -> Result<()> {
        let (queue, pointer) = (self.context.auxiliary_queue.raw(), pointer.as_ptr().cast());
        call!(clEnqueueUnmapMemObject(queue, self.handle.raw(), pointer, 0, null(), null_mut()))
    }
}

/// Host memory that a device copies to and from at full speed: a buffer that stays mapped.
pub(crate) struct Pinned {
    buffer: ClMemory,
    start: NonNull<u8>,
}

// SAFETY: it owns the mapping and never touches the bytes itself.
unsafe impl Send for Pinned {}
// SAFETY: as above.
unsafe impl Sync for Pinned {}

impl Pinned {
    /// `None` means that the driver's mapping is not aligned well enough.
    pub fn allocate(context: &Arc<Context>, request: &AllocateRequest) -> Result<Option<Self>> {
        let buffer = ClMemory::uninitialised(context, CL_MEM_ALLOC_HOST_PTR, request.bytes)?;
        let pinned = Self { start: buffer.map(0, request.bytes, true)?, buffer };
        // SAFETY: that many bytes are mapped for writing.
        unsafe { pinned.start.write_bytes(0, request.bytes) };
        Ok(pinned.start.addr().get().is_multiple_of(request.alignment).then_some(pinned))
    }
}

// SAFETY: `allocate` zeroed the bytes and checked their alignment, and they are mapped until drop.
unsafe impl Memory for Pinned {
    fn host_pointer(&self) -> Option<NonNull<u8>> {
        Some(self.start)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let queue = self.buffer.context.auxiliary_queue.raw();
        if let Err(error) =
            self.buffer.start_unmapping(self.start).and_then(|()| call!(clFlush(queue)))
        {
            tracing::warn!(%error, "pinned memory was not unmapped");
        }
    }
}
