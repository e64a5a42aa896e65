//! Runs a subgraph.
//!
//! The first run with some shapes goes through the nodes, and queues their kernels. The second does the
//! same on a stream that records, with inputs of its own. Later ones copy their inputs there, and replay.

mod checks;
mod context;
mod program;
mod recordings;
pub mod weights;

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use streamexec::{Buffer, ErrorKind, Executor, Stream};

pub use self::checks::Rule;
pub use self::context::Context;
pub use self::program::Program;
use self::program::Queued;
use self::recordings::{Key, Recording, Recordings, RunMode};
use crate::kernel;
use crate::model::Value;
use crate::tensor::{MAX_HOST_ELEMENTS, Storage, Type, View};

/// Copying larger inputs into a graph's buffers would take longer than queueing the nodes does.
const MAX_GRAPH_INPUT_BYTES: usize = 16 << 20;

/// The bytes of one of the runtime's tensors.
pub enum Location<Host> {
    Host(Host),
    Device(Buffer<u8>),
}

pub struct Input<'a> {
    pub ty: Type,
    pub shape: Vec<usize>,
    pub location: Location<&'a [u8]>,
}

/// Copies an output, given by its index and shape, to the runtime's tensor.
pub type Deliver<'a> = &'a dyn Fn(usize, &[usize], &Buffer<u8>) -> Result<()>;

/// The inputs as the nodes take them, and the buffers of those that are not in the `Key`.
type Placed = (Vec<View>, Vec<Option<Buffer<u8>>>);

pub struct Subgraph {
    program: Program,
    recordings: Recordings,
}

impl Input<'_> {
    fn copy_to(&self, stream: &Stream, target: &Buffer<u8>) -> Result<()> {
        Ok(match &self.location {
            Location::Host(bytes) => stream.upload_into(bytes, target),
            Location::Device(buffer) => stream.copy(buffer, target),
        }?)
    }

    fn alloc(&self, stream: &Stream) -> Result<Buffer<u8>> {
        Ok(stream.alloc(self.bytes())?)
    }

    fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.ty.size()
    }

    fn on_device(&self, stream: &Stream) -> Result<Buffer<u8>> {
        match &self.location {
            Location::Device(own) if own.executor().shares_context(stream.executor()) => {
                Ok(own.clone())
            }
            _ => self.alloc(stream).and_then(|new| self.copy_to(stream, &new).map(|()| new)),
        }
    }

    fn on_host(&self, stream: &Stream) -> Result<Vec<u8>> {
        Ok(match &self.location {
            Location::Host(bytes) => bytes.to_vec(),
            Location::Device(_) => stream.download(&self.on_device(stream)?)?,
        })
    }
}

impl Subgraph {
    pub fn new(executor: &Executor, program: Program) -> Result<Self> {
        let values = program.nodes.iter().flat_map(|node| node.inputs.iter().chain(&node.outputs));
        let types = HashSet::<Type>::from_iter(values.flatten().filter_map(|value| value.ty));
        types.into_iter().try_for_each(|ty| kernel::compile_copy(executor, ty))?;
        Ok(Self { program, recordings: Recordings::default() })
    }

    pub fn inputs(&self) -> &[Arc<Value>] {
        &self.program.inputs
    }

    pub fn run(&self, stream: &Stream, inputs: &[Input<'_>], deliver: Deliver<'_>) -> Result<()> {
        let mut key = Key::new();
        for (input, gives_sizes) in inputs.iter().zip(&self.program.gives_sizes) {
            let is_read =
                *gives_sizes && input.shape.iter().product::<usize>() <= MAX_HOST_ELEMENTS;
            key.push((input.shape.clone(), is_read.then(|| input.on_host(stream)).transpose()?));
        }
        let recorded = match self.recordings.take(&key) {
            RunMode::Replay(recorded) => Some(*recorded),
            // If a graph cannot have its memory, the nodes may still run one by one.
            RunMode::Record => self.record(stream, inputs, &key).ok(),
            RunMode::RunNodes => None,
        };
        // A graph must not take the memory that the runtime needs for the outputs. That goes back to the
        // pool here, where the runtime finds it.
        let leaves_room = |recorded: &Recording| {
            let sizes = || recorded.queued.outputs.iter().map(|(_, bytes)| bytes.len());
            let alloc = |bytes| Ok(stream.executor().alloc::<u8>(bytes)?);
            retry_when_full(|| sizes().map(alloc).collect::<Result<Vec<_>>>()).is_ok()
        };
        let Some(recorded) = recorded.filter(leaves_room) else {
            return self.run_nodes(stream, inputs, key, deliver);
        };
        for (input, own) in inputs.iter().zip(&recorded.inputs) {
            own.iter().try_for_each(|own| input.copy_to(stream, own))?;
        }
        stream.replay(&recorded.graph)?;
        self.finish(stream, &recorded.queued, deliver)?;
        self.recordings.put_back(key, recorded, stream.record()?);
        Ok(())
    }

    fn run_nodes(
        &self,
        stream: &Stream,
        inputs: &[Input<'_>],
        key: Key,
        deliver: Deliver<'_>,
    ) -> Result<()> {
        let attempt = || {
            let (views, _) = self.views(inputs, &key, |input| input.on_device(stream))?;
            let queued = self.program.queue(stream, stream, &views)?;
            self.finish(stream, &queued, deliver).map(|()| queued.is_repeatable)
        };
        let is_small = inputs.iter().map(Input::bytes).sum::<usize>() <= MAX_GRAPH_INPUT_BYTES;
        if retry_when_full(attempt)? && is_small {
            self.recordings.mark_seen(key);
        }
        Ok(())
    }

    fn record(&self, stream: &Stream, inputs: &[Input<'_>], key: &Key) -> Result<Recording> {
        let (views, inputs) = self.views(inputs, key, |input| input.alloc(stream))?;
        let mut queued = None;
        let graph = stream.executor().graph(|recording| {
            self.program.queue(recording, stream, &views).map(|made| queued = Some(made))
        })?;
        Ok(Recording { graph, inputs, queued: queued.context("nothing was recorded")? })
    }

    fn views(
        &self,
        inputs: &[Input<'_>],
        key: &Key,
        buffer_for: impl Fn(&Input<'_>) -> Result<Buffer<u8>>,
    ) -> Result<Placed> {
        let view =
            |(input, (shape, known)): (&Input<'_>, &(Vec<usize>, Option<Vec<u8>>))| match known {
                Some(bytes) => Ok((View::on_host(input.ty, shape, input.ty.decode(bytes))?, None)),
                None => {
                    let buffer = buffer_for(input)?;
                    Ok((
                        View::dense(input.ty, Storage::Device(buffer.clone()), shape)?,
                        Some(buffer),
                    ))
                }
            };
        inputs.iter().zip(key).map(view).collect()
    }

    fn finish(&self, stream: &Stream, queued: &Queued, deliver: Deliver<'_>) -> Result<()> {
        queued.check_results.report(stream, &self.program.nodes)?;
        for (at, (shape, bytes)) in queued.outputs.iter().enumerate() {
            deliver(at, shape, bytes)
                .with_context(|| self.program.producer_of(&self.program.outputs[at]))?;
        }
        Ok(())
    }
}

fn is_out_of_memory(error: &anyhow::Error) -> bool {
    error.downcast_ref::<streamexec::Error>().is_some_and(|it| it.kind() == ErrorKind::OutOfMemory)
}

/// If the device is full, this tries once more without the memory that graphs hold.
pub fn retry_when_full<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    match attempt() {
        Err(error) if is_out_of_memory(&error) && recordings::drop_all() => attempt(),
        ended => ended,
    }
}
