//! Turns commands into a queue's steps.

use std::any::{Any, TypeId};
use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

use streamexec_core::backend::{
    CopyCommand, Event, FillCommand, LaunchCommand, RecordRequest, Stream,
};
use streamexec_core::{ErrorKind, Result};

use crate::device::{Device, injected};
use crate::event::SimEvent;
use crate::faults::Effect;
use crate::work::Work;
use crate::world::{Position, Step, World};

pub(crate) struct SimStream {
    pub world: Arc<World>,
    pub device: Arc<Device>,
    pub queue: u64,
}

impl SimStream {
    /// # Safety
    /// For a `Step::Work`, core's promises to a stream about that command must hold.
    pub unsafe fn push(&self, step: Option<Step>) -> Result<Position> {
        self.device.check()?;
        // SAFETY: the caller's promise.
        unsafe { self.world.push(self.queue, step) }
            .map_err(|e| self.device.check().err().unwrap_or(e))
    }

    /// # Safety
    /// As for [`push`](Self::push).
    unsafe fn submit(&self, sequence: u64, work: Work) -> Result<()> {
        let fault = self.device.faults.lock().next(work.operation());
        if fault == Some(Effect::Refuse) {
            return Err(injected(ErrorKind::Driver, format_args!("a {}", work.operation())));
        }
        // SAFETY: the caller's promise.
        unsafe { self.push(Some(Step::Work { sequence, work, fault })) }.map(drop)
    }
}

// SAFETY: the world runs a queue's steps in order, and passes a wait only once it is met.
unsafe impl Stream for SimStream {
    unsafe fn copy(&self, command: &CopyCommand<'_>) -> Result<()> {
        // SAFETY: core's promise.
        unsafe { self.submit(command.sequence, Work::copy(command)?) }
    }

    unsafe fn fill(&self, command: &FillCommand<'_>) -> Result<()> {
        // SAFETY: core's promise.
        unsafe { self.submit(command.sequence, Work::fill(command)?) }
    }

    unsafe fn launch(&self, command: &LaunchCommand<'_>) -> Result<()> {
        // SAFETY: core's promise.
        unsafe { self.submit(command.sequence, Work::launch(command)?) }
    }

    fn record(&self, request: &RecordRequest) -> Result<Arc<dyn Event>> {
        let time = Arc::new(OnceLock::new());
        // SAFETY: this is no work.
        let position = unsafe { self.push(request.timed.then(|| Step::Timestamp(time.clone())))? };
        Ok(Arc::new(SimEvent::new(&self.world, &self.device, position, time)))
    }

    fn wait(&self, event: &dyn Event) -> Result<()> {
        // SAFETY: this is no work.
        unsafe { self.push(Some(Step::Wait(event.downcast::<SimEvent>()?.position))) }.map(drop)
    }

    fn handle(&self) -> *mut c_void {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    fn extension(&self, id: TypeId) -> Option<&dyn Any> {
        (id == TypeId::of::<Self>()).then_some(self)
    }
}

impl Drop for SimStream {
    fn drop(&mut self) {
        self.world.remove_queue(self.queue);
    }
}
