//! An open CUDA device.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use streamexec_core::backend::{
    AdoptRequest, AllocateRequest, BorrowRequest, Executor, Graph, LoadRequest, Memory, Module,
    Stream, StreamRequest,
};
use streamexec_core::{Error, ErrorKind, Result};

use crate::context::Context;
use crate::driver::PEER_ACCESS_ALREADY_ENABLED;
use crate::graph::CudaGraph;
use crate::memory::{CudaMemory, Pinned};
use crate::module::CudaModule;
use crate::stream::CudaStream;

pub(crate) struct CudaExecutor(pub Arc<Context>);

// SAFETY: the driver's allocations are distinct, and aligned as the description says.
unsafe impl Executor for CudaExecutor {
    fn allocate(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>> {
        Ok(Box::new(CudaMemory::allocate(&self.0, request)?))
    }

    fn allocate_host(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>> {
        Ok(Box::new(Pinned::allocate(&self.0, request)?))
    }

    fn stream(&self, request: &StreamRequest) -> Result<Box<dyn Stream>> {
        Ok(Box::new(CudaStream::new(&self.0, request)?))
    }

    unsafe fn load(&self, request: &LoadRequest<'_>) -> Result<Box<dyn Module>> {
        // SAFETY: the user has vouched for the source, and so for its compiler.
        Ok(Box::new(unsafe { CudaModule::load(&self.0, request) }?))
    }

    /// The driver copies between any two of its devices, through the host where it has to.
    fn copies_with(&self, other: &dyn Executor) -> bool {
        (other as &dyn Any).is::<Self>()
    }

    fn enable_peer_access(&self, peer: &dyn Executor) -> Result<()> {
        let unsupported = |cause| Error::new(ErrorKind::Unsupported, cause);
        let Self(peer) = peer.downcast().map_err(|_| unsupported("it is not a CUDA device"))?;
        if peer.device.raw == self.0.device.raw || !self.0.device.can_access(peer.device.raw)? {
            return Err(unsupported("the two are not peers"));
        }
        // SAFETY: the peer's context is retained, and the flags are zero, as they must be.
        match unsafe { self.0.enter_relaxed()?.cuCtxEnablePeerAccess(peer.raw.0, 0) } {
            Err(status) if !status.is(PEER_ACCESS_ALREADY_ENABLED) => Err(status.into()),
            _ => Ok(()),
        }
    }

    fn handle(&self) -> *mut c_void {
        self.0.raw.0.cast()
    }

    fn enter(&self, call: &mut dyn FnMut()) -> Result<()> {
        let _current = self.0.enter_relaxed()?;
        call();
        Ok(())
    }

    unsafe fn adopt(&self, request: &AdoptRequest) -> Result<(Box<dyn Memory>, usize)> {
        CudaMemory::adopt(&self.0, request).map(|(memory, offset)| (Box::new(memory) as _, offset))
    }

    unsafe fn borrow_stream(&self, request: &BorrowRequest) -> Result<Box<dyn Stream>> {
        let BorrowRequest { handle, owner, monitor, .. } = request.clone();
        const PER_THREAD: usize = 2;
        if handle.addr() == PER_THREAD {
            let cause = "the per-thread default stream is another one on each thread";
            return Err(Error::new(ErrorKind::InvalidArgument, cause));
        }
        // SAFETY: the user's promise.
        Ok(Box::new(unsafe { CudaStream::of(&self.0, monitor, handle, Some(owner)) }?))
    }

    fn capture(
        &self,
        request: &StreamRequest,
        record: &mut dyn FnMut(&dyn Stream) -> Result<()>,
    ) -> Result<Option<Box<dyn Graph>>> {
        if !self.0.captures_graphs {
            return Ok(None);
        }
        let stream = CudaStream::new(&self.0, request)?;
        // SAFETY: the stream is new.
        Ok(Some(Box::new(unsafe { CudaGraph::capture(&self.0, &stream, record) }?)))
    }

    fn free_memory(&self) -> Option<u64> {
        self.0.free_memory().ok()
    }
}
