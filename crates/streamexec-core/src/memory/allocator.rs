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
