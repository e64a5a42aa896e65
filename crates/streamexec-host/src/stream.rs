//! A stream, which is a queue of the scheduler.

use std::sync::Arc;

use streamexec_core::Result;
use streamexec_core::backend::{
    CopyCommand, Event, FillCommand, LaunchCommand, RecordRequest, ReplayCommand, Stream,
};

use crate::commands::{copy, fill, launch};
use crate::event::HostEvent;
use crate::graph::HostGraph;
use crate::scheduler::queue::Queue;
use crate::scheduler::task::Task;

pub(crate) struct HostStream(pub Arc<Queue>);

// SAFETY: one thread at a time has a queue's run token, and it finishes each task before the next.
unsafe impl Stream for HostStream {
    unsafe fn copy(&self, command: &CopyCommand<'_>) -> Result<()> {
        // SAFETY: core gave the command.
        self.0.push(|_| Task::Work(command.sequence, unsafe { copy(command) }));
        Ok(())
    }

    unsafe fn fill(&self, command: &FillCommand<'_>) -> Result<()> {
        // SAFETY: core gave the command.
        self.0.push(|_| Task::Work(command.sequence, unsafe { fill(command) }));
        Ok(())
    }

    unsafe fn launch(&self, command: &LaunchCommand<'_>) -> Result<()> {
        // SAFETY: core gave the command.
        self.0.push(|slots| Task::Work(command.sequence, unsafe { launch(command, slots) }));
        Ok(())
    }

    unsafe fn replay(&self, command: &ReplayCommand<'_>) -> Result<()> {
        let HostGraph(work) = command.graph.downcast()?;
        self.0.push(|_| Task::Replay(command.sequence, work.clone()));
        Ok(())
    }

    fn batch(&self, submit: &mut dyn FnMut()) {
        self.0.batch(submit);
    }

    fn record(&self, request: &RecordRequest) -> Result<Arc<dyn Event>> {
        let time = request.timed.then(Arc::default);
        if let Some(time) = &time {
            self.0.push(|_| Task::Timestamp(Arc::clone(time)));
        }
        Ok(Arc::new(HostEvent { position: self.0.tail(), time }))
    }

    fn wait(&self, event: &dyn Event) -> Result<()> {
        let position = &event.downcast::<HostEvent>()?.position;
        if !position.is_reached() {
            self.0.push(|_| Task::Wait(position.clone()));
        }
        Ok(())
    }
}
