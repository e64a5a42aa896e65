//! Device memory, and pinned host memory.

use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::{CU_MEMHOSTALLOC_PORTABLE, CUdeviceptr};
use streamexec_core::backend::{AdoptRequest, AllocateRequest, Memory, Owner, Region};
use streamexec_core::{Error, ErrorKind, Result};

use crate::context::Context;
use crate::driver::Raw;

pub(crate) struct CudaMemory {
    address: CUdeviceptr,
    /// The owner that keeps it alive, if it is not ours to free.
    owner: Option<Owner>,
    context: Arc<Context>,
}

impl CudaMemory {
    pub fn allocate(context: &Arc<Context>, request: &AllocateRequest) -> Result<Self> {
        let mut address = 0;
        // SAFETY: the address is written to a live integer.
        unsafe { context.enter_relaxed()?.cuMemAlloc_v2(&mut address, request.bytes)? };
        Ok(Self { address, owner: None, context: context.clone() })
    }

    /// Also returns the handle's offset from the aligned start.
    pub fn adopt(context: &Arc<Context>, request: &AdoptRequest) -> Result<(Self, usize)> {
        if request.constant_host {
            return Err(Error::new(ErrorKind::Unsupported, "the device has memory of its own"));
        }
        let offset = request.handle.addr() % context.limits.alignment;
        let (address, owner) =
            ((request.handle.addr() - offset) as u64, Some(request.owner.clone()));
        Ok((Self { address, owner, context: context.clone() }, offset))
    }

    /// Where a region starts, and the context that it is of.
    #[inline]
    pub fn locate<'a>(region: &Region<'a>) -> Result<(CUdeviceptr, &'a Context)> {
        let memory = region.memory.downcast::<Self>()?;
        Ok((memory.address + region.offset as u64, &memory.context))
    }
}

// SAFETY: it has no host pointer.
unsafe impl Memory for CudaMemory {
    fn handle(&self) -> *mut c_void {
        std::ptr::without_provenance_mut(self.address as usize)
    }
}

impl Drop for CudaMemory {
    fn drop(&mut self) {
        if self.owner.is_none() {
            // SAFETY: core drops memory only when no device uses it.
            self.context.release(|api| unsafe { api.cuMemFree_v2(self.address) });
        }
    }
}

/// Pinned for every device. It is not write-combined, which would make the host's reads crawl.
pub(crate) struct Pinned {
    start: Raw<c_void>,
    context: Arc<Context>,
}

impl Pinned {
    pub fn allocate(context: &Arc<Context>, request: &AllocateRequest) -> Result<Self> {
        let (mut start, flags) = (null_mut(), CU_MEMHOSTALLOC_PORTABLE);
        // SAFETY: the address is written to a live pointer.
        unsafe { context.enter_relaxed()?.cuMemHostAlloc(&mut start, request.bytes, flags)? };
        let memory = Self { start: Raw(start), context: context.clone() };
        if start.is_null() || !start.addr().is_multiple_of(request.alignment) {
            return Err(Error::new(ErrorKind::Driver, "cuMemHostAlloc gave misaligned memory"));
        }
        // SAFETY: the allocation is this long, and nothing else has it yet.
        unsafe { start.cast::<u8>().write_bytes(0, request.bytes) };
        Ok(memory)
    }
}

// SAFETY: `allocate` checked the alignment and zeroed the bytes, which live until the drop.
unsafe impl Memory for Pinned {
    fn host_pointer(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.start.0.cast())
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: core drops memory only when neither a device nor the host uses it.
        self.context.release(|api| unsafe { api.cuMemFreeHost(self.start.0) });
    }
}
