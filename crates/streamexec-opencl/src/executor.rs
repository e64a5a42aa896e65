//! An open OpenCL device.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use streamexec_core::Result;
use streamexec_core::backend::{
    AdoptRequest, AllocateRequest, BorrowRequest, Executor, HeapMemory, LoadRequest, MapRequest,
    Memory, Module, Stream, StreamRequest,
};

use crate::context::Context;
use crate::driver::checked_call;
use crate::memory::{ClMemory, Pinned};
use crate::module::ClModule;
use crate::stream::ClStream;

pub(crate) struct ClExecutor(pub Arc<Context>);

// SAFETY: each allocation is a buffer of its own, which the driver aligns as the description says.
unsafe impl Executor for ClExecutor {
    fn allocate(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>> {
        Ok(Box::new(ClMemory::allocate(&self.0, request)?))
    }

    fn allocate_host(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>> {
        // Drivers pin only so much, and copies from ordinary memory are merely slower.
        if !self.0.description.integrated
            && let Ok(Some(pinned)) = Pinned::allocate(&self.0, request)
        {
            return Ok(Box::new(pinned));
        }
        Ok(Box::new(HeapMemory::zeroed(request.bytes, request.alignment)?))
    }

    fn stream(&self, request: &StreamRequest) -> Result<Box<dyn Stream>> {
        Ok(Box::new(ClStream::new(&self.0, request.monitor.clone())?))
    }

    unsafe fn load(&self, request: &LoadRequest<'_>) -> Result<Box<dyn Module>> {
        Ok(Box::new(ClModule::load(&self.0, request)?))
    }

    fn handle(&self) -> *mut c_void {
        self.0.handle.raw()
    }

    fn enter(&self, call: &mut dyn FnMut()) -> Result<()> {
        checked_call("a native call", || {
            call();
            Ok(())
        })
    }

    unsafe fn adopt(&self, request: &AdoptRequest) -> Result<(Box<dyn Memory>, usize)> {
        // SAFETY: core's promise.
        Ok((Box::new(unsafe { ClMemory::adopt(&self.0, request)? }), 0))
    }

    unsafe fn borrow_stream(&self, request: &BorrowRequest) -> Result<Box<dyn Stream>> {
        let BorrowRequest { handle, owner, monitor, .. } = request.clone();
        // SAFETY: core's promise.
        Ok(Box::new(unsafe { ClStream::borrow(&self.0, monitor, handle, owner)? }))
    }

    unsafe fn map(&self, request: &MapRequest<'_>) -> Result<NonNull<u8>> {
        ClMemory::of(&request.region)?.map(request.region.offset, request.region.len, request.write)
    }

    unsafe fn unmap(&self, request: &MapRequest<'_>, pointer: NonNull<u8>) -> Result<()> {
        // SAFETY: core's promise.
        unsafe { ClMemory::of(&request.region)?.unmap(pointer) }
    }
}
