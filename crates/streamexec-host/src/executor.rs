//! The open host device.

use streamexec_core::backend::{
    AdoptRequest, AllocateRequest, Executor, Graph, LoadRequest, Memory, Module, Stream,
    StreamRequest,
};
use streamexec_core::{Error, ErrorKind, Result};

use crate::graph::Recorder;
use crate::machine;
use crate::memory::HostMemory;
use crate::runner::Runner;
use crate::scheduler::queue::Queue;
use crate::scheduler::queue::Workers;
use crate::stream::HostStream;

pub(crate) struct HostExecutor {
    pub workers: &'static Workers,
    pub runner: Runner,
    /// The NUMA node that its memory prefers.
    pub node: Option<u32>,
}

// SAFETY: allocations are zeroed memory, which any thread may use in any division, and
// nothing here reports the device lost.
unsafe impl Executor for HostExecutor {
    fn allocate(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>> {
        Ok(Box::new(HostMemory::allocate(request, self.node)?))
    }

    fn allocate_host(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>> {
        self.allocate(request)
    }

    fn stream(&self, request: &StreamRequest) -> Result<Box<dyn Stream>> {
        Ok(Box::new(HostStream(Queue::new(
            self.workers,
            request.priority,
            request.monitor.clone(),
        ))))
    }

    unsafe fn load(&self, request: &LoadRequest<'_>) -> Result<Box<dyn Module>> {
        // SAFETY: the user has vouched for the source.
        unsafe { self.runner.load(request) }
    }

    unsafe fn adopt(&self, request: &AdoptRequest) -> Result<(Box<dyn Memory>, usize)> {
        let (memory, offset) = HostMemory::adopt(request);
        Ok((Box::new(memory), offset))
    }

    fn capture(
        &self,
        _: &StreamRequest,
        record: &mut dyn FnMut(&dyn Stream) -> Result<()>,
    ) -> Result<Option<Box<dyn Graph>>> {
        let recorder = Recorder::default();
        record(&recorder).map(|()| Some(Box::new(recorder.into_graph()) as _))
    }

    // Copies between sub-devices are direct from the start.
    fn enable_peer_access(&self, peer: &dyn Executor) -> Result<()> {
        let foreign = |_| Error::new(ErrorKind::Unsupported, "the peer is not a host device");
        peer.downcast::<Self>().map(drop).map_err(foreign)
    }

    fn free_memory(&self) -> Option<u64> {
        machine::memory::free()
    }
}
