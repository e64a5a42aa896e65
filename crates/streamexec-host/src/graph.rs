//! Graphs, which are lists of work that a queue runs as one task.

use std::sync::Arc;

use parking_lot::Mutex;
use streamexec_core::Result;
use streamexec_core::backend::{CopyCommand, FillCommand, Graph, LaunchCommand, Stream};

use crate::commands::{copy, fill, launch};
use crate::group::Slot;
use crate::scheduler::work::{GraphWork, Work};

pub(crate) struct HostGraph(pub Arc<GraphWork>);

impl Graph for HostGraph {}

#[derive(Default)]
pub(crate) struct Recorder(Mutex<GraphWork>);

impl Recorder {
    pub fn into_graph(self) -> HostGraph {
        HostGraph(Arc::new(self.0.into_inner()))
    }

    fn add(&self, make: impl FnOnce(&mut Vec<Slot>) -> Work) -> Result<()> {
        let GraphWork { works, slots } = &mut *self.0.lock();
        works.push(make(slots));
        Ok(())
    }
}

// SAFETY: it runs nothing, and core gives it no event.
unsafe impl Stream for Recorder {
    unsafe fn copy(&self, command: &CopyCommand<'_>) -> Result<()> {
        // SAFETY: core gave the command.
        self.add(|_| unsafe { copy(command) })
    }

    unsafe fn fill(&self, command: &FillCommand<'_>) -> Result<()> {
        // SAFETY: core gave the command.
        self.add(|_| unsafe { fill(command) })
    }

    unsafe fn launch(&self, command: &LaunchCommand<'_>) -> Result<()> {
        // SAFETY: core gave the command.
        self.add(|slots| unsafe { launch(command, slots) })
    }
}
