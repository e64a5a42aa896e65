//! Where the pool gets its memory: from the driver, or from an embedder's allocator.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::contract::executor::AllocateRequest;
use crate::contract::foreign::{AdoptRequest, Owner};
use crate::contract::memory::Memory;
use crate::error::{Error, ErrorKind, Result};
use crate::executor::Executor;
use crate::pool::allocator::Allocator;

struct Borrowed {
    allocator: Arc<dyn Allocator>,
    handle: NonNull<c_void>,
    bytes: usize,
}

// SAFETY: an allocator takes a handle back on any thread.
unsafe impl Send for Borrowed {}
// SAFETY: as above.
unsafe impl Sync for Borrowed {}

impl Drop for Borrowed {
    fn drop(&mut self) {
        // SAFETY: it gave this handle for this size, and the backend has let go of it.
        _ = Error::catch_panic(|| unsafe { self.allocator.deallocate(self.handle, self.bytes) });
    }
}

impl Executor {
    /// Makes the device's pool get its memory from `allocator` from now on, and not from the
    /// driver.
    ///
    /// # Errors
    /// The device has an allocator already.
    ///
    /// ```
    /// # use std::{alloc::{self, Layout}, ffi::c_void, ptr::NonNull};
    /// # use streamexec::{Allocator, Error, ErrorKind, Result};
    /// struct Pages;
    /// // SAFETY: each allocation is new host memory, aligned to a page.
    /// unsafe impl Allocator for Pages {
    ///     fn allocate(&self, bytes: usize, _alignment: usize) -> Result<NonNull<c_void>> {
    ///         // SAFETY: `bytes` is at least 1.
    ///         let start = unsafe { alloc::alloc(Layout::from_size_align(bytes, 4096).unwrap()) };
    ///         NonNull::new(start.cast()).ok_or_else(|| Error::new(ErrorKind::OutOfMemory, "no pages"))
    ///     }
    ///
    ///     unsafe fn deallocate(&self, handle: NonNull<c_void>, bytes: usize) {
    ///         let layout = Layout::from_size_align(bytes, 4096).unwrap();
    ///         // SAFETY: `allocate` gave this handle, with this layout.
    ///         unsafe { alloc::dealloc(handle.as_ptr().cast(), layout) }
    ///     }
    /// }
    ///
    /// # let manager = streamexec::Manager::new();
    /// # manager.register(streamexec::host::registration())?;
    /// let executor = manager.open("host")?;
    /// executor.set_allocator(Pages)?;
    /// assert_eq!(executor.alloc::<u8>(100)?.map()?.as_ptr().addr() % 4096, 0);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn set_allocator(&self, allocator: impl Allocator) -> Result<()> {
        self.check()?;
        let taken = |_| Error::new(ErrorKind::Conflict, "it has one already");
        (self.context().allocator.set(Arc::new(allocator)).map_err(taken))
            .map_err(|error| self.status().report(error, "set an allocator"))?;
        self.trim().map(drop)
    }

    /// Turns the pool's cache of device memory off, or on again. While it is off, each buffer is a
    /// new allocation, which goes back as soon as the buffer is gone and its work has finished.
    ///
    /// # Errors
    /// The process has forked.
    ///
    /// ```
    /// # let manager = streamexec::Manager::new();
    /// # manager.register(streamexec::host::registration())?;
    /// let executor = manager.open("host")?;
    /// drop(executor.alloc::<u8>(4096)?);
    /// executor.set_caching(false)?;
    /// assert_eq!(executor.memory_stats()?.cached_bytes, 0);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn set_caching(&self, caching: bool) -> Result<()> {
        crate::fork::check()?;
        self.context().device_pool.set_caching(caching);
        if caching { Ok(()) } else { self.trim().map(drop) }
    }

    pub(super) fn obtain(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>> {
        let (context, bytes) = (self.context(), request.bytes);
        let Some(allocator) = context.allocator.get().cloned() else {
            return context.backend.allocate(request);
        };
        let handle = Error::catch_panic(|| allocator.allocate(bytes, request.alignment))??;
        let owner = Owner::dropped_inline(Borrowed { allocator, handle, bytes });
        // SAFETY: the allocator promises all but that the bytes are initialised.
        let (memory, offset) =
            unsafe { context.backend.adopt(&AdoptRequest::new(handle.as_ptr(), bytes, owner))? };
        if offset > 0 {
            let cause =
                format!("the allocator gave memory that is not aligned to {}", request.alignment);
            return Err(Error::new(ErrorKind::InvalidArgument, cause));
        }
        // SAFETY: the bytes are ours to write.
        memory.host_pointer().inspect(|start| unsafe { start.write_bytes(0, bytes) });
        Ok(memory)
    }
}
