//! Recording graphs, and replaying them.

use super::handle::Stream;
use crate::error::{Error, Result, invalid};
use crate::executor::Executor;
use crate::graph::handle::Graph;
use crate::graph::recorder::Recorder;
use crate::graph::state::Ready;
use crate::order::command::{Command, Work};
use crate::scratch::InlineStorage;

impl Executor {
    /// Makes a graph of all that `record` submits to the stream that it is given, which runs nothing.
    ///
    /// That stream takes launches, native and plugin calls, fills, uploads, and copies within the
    /// device or with its host buffers. Buffers that it allocates are the graph's temporaries. The
    /// safety conditions of a launch on it must hold at every replay, with any buffers of the same
    /// lengths.
    ///
    /// # Errors
    /// Those of `record`. On its stream, anything that waits, is an event or is a callback fails.
    /// So does the graph, if a temporary is mapped, frozen or used on another stream in a way that
    /// would have to follow a recorded command.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// let output = stream.zeros::<u32>(2)?;
    /// let graph = executor.graph(|recording| {
    ///     let temporary = recording.alloc(2)?;
    ///     recording.fill(&temporary, 7)?;
    ///     recording.copy(&temporary, &output)
    /// })?;
    /// assert_eq!(stream.download(&output)?, [0, 0]); // nothing has run yet
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&output)?, [7, 7]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn graph<E: From<Error>>(
        &self,
        record: impl FnOnce(&Stream) -> Result<(), E>,
    ) -> Result<Graph, E> {
        let recorder = std::sync::Arc::new(Recorder::new(self));
        record(&self.recording_stream(recorder.clone())?).inspect_err(|_| recorder.abandon())?;
        Ok(Graph::new(self, &recorder)?)
    }
}

impl Stream {
    /// Runs a graph's commands in their order, as one command that is ordered by all of their buffers.
    ///
    /// # Errors
    /// The graph is of another device, one of its buffers is mapped, or its bindings overlap.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// let (input, output) = (stream.alloc::<u32>(1)?, stream.alloc(1)?);
    /// let graph = executor.graph(|recording| recording.copy(&input, &output))?;
    /// for step in 0..3 {
    ///     stream.upload_into(&[step], &input)?;
    ///     stream.replay(&graph)?;
    ///     assert_eq!(stream.download(&output)?, [step]);
    /// }
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        self.executor().check()?;
        let report = |error| self.report(error, "replay a graph");
        if !graph.executor().shares_context(self.executor()) {
            return Err(report(invalid!(
                "it was recorded on {}, which is another context",
                graph.executor()
            )));
        }
        let Ready { plan, uses, modules } = graph.ready().map_err(report)?;
        modules.iter().for_each(|module| module.launching_streams().insert(self.timeline()));
        let mut storage = InlineStorage::new();
        let mut accesses = storage.list(uses.len());
        let tracked = uses.iter().filter(|(view, mode)| view.needs_access(*mode, self.timeline()));
        tracked.for_each(|(view, mode)| accesses.push(view.access(*mode)));
        self.submit(Command::new(Work::Graph(plan.clone()), &accesses))?.check()
    }
}
