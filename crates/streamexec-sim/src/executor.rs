//! An open simulated device.

use std::any::{Any, TypeId};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use streamexec_core::backend::{
    AllocateRequest, Executor, LoadRequest, Memory, Module, Stream, StreamRequest,
};
use streamexec_core::{Error, ErrorKind, Result};
use streamexec_host::backend::Runner;

use crate::controls::Controls;
use crate::device::injected;
use crate::faults::{Effect, Operation};
use crate::memory::SimMemory;
use crate::stream::SimStream;

pub(crate) struct SimExecutor {
    pub controls: Controls,
    pub runner: Runner,
}

thread_local! {
    /// The fault injected into this thread's last allocation. The pool's retries of it get the
    /// same.
    static LAST_FAULT: Cell<Option<Effect>> = const { Cell::new(None) };
}

impl SimExecutor {
    fn memory(&self, request: &AllocateRequest, operation: Operation) -> Result<Box<dyn Memory>> {
        let Controls { world, device } = &self.controls;
        device.check()?;
        if !request.retry {
            LAST_FAULT.set(device.faults.lock().next(operation));
        }
        let fault = |kind| injected(kind, "an allocation");
        match LAST_FAULT.get() {
            None => {}
            Some(Effect::Fail) => return Err(fault(ErrorKind::OutOfMemory)),
            Some(Effect::Refuse) => return Err(fault(ErrorKind::Driver)),
            Some(Effect::Lose) => world.lose(device, fault(ErrorKind::Lost)),
        }
        device.check()?;
        let for_host = operation == Operation::HostAllocation;
        Ok(Box::new(SimMemory::allocate(device, request.bytes, for_host)?))
    }

    /// The ordinal of another device of the same platform.
    fn sibling(&self, other: &dyn Executor) -> Option<usize> {
        let Controls { world, device } = &(other as &dyn Any).downcast_ref::<Self>()?.controls;
        Arc::ptr_eq(world, &self.controls.world).then_some(device.ordinal)
    }
}

// SAFETY: each allocation is new heap memory, and only one command runs at a time.
unsafe impl Executor for SimExecutor {
    fn allocate(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>> {
        self.memory(request, Operation::Allocation)
    }

    fn allocate_host(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>> {
        self.memory(request, Operation::HostAllocation)
    }

    fn stream(&self, request: &StreamRequest) -> Result<Box<dyn Stream>> {
        let Controls { world, device } = self.controls.clone();
        let queue = world.add_queue(&device, &request.monitor);
        let stream = SimStream { world, device, queue };
        stream.device.check().map(|()| Box::new(stream) as _)
    }

    unsafe fn load(&self, request: &LoadRequest<'_>) -> Result<Box<dyn Module>> {
        self.controls.device.check()?;
        // SAFETY: the user has vouched for the source.
        unsafe { self.runner.load(request) }
    }

    fn copies_with(&self, other: &dyn Executor) -> bool {
        self.sibling(other).is_some_and(|peer| self.controls.device.peers.lock().contains(&peer))
    }

    fn enable_peer_access(&self, peer: &dyn Executor) -> Result<()> {
        let Controls { world, device } = &self.controls;
        let is_peer =
            |peer: &usize| *peer != device.ordinal && world.layout.are_peers(device.ordinal, *peer);
        let not_peers = || Error::new(ErrorKind::Unsupported, "the two are not peers");
        device.peers.lock().insert(self.sibling(peer).filter(is_peer).ok_or_else(not_peers)?);
        Ok(())
    }

    fn free_memory(&self) -> Option<u64> {
        let device = &self.controls.device;
        Some(device.memory_bytes - device.allocated[0].load(Ordering::SeqCst))
    }

    fn extension(&self, id: TypeId) -> Option<&dyn Any> {
        (id == TypeId::of::<Controls>()).then_some(&self.controls)
    }
}
