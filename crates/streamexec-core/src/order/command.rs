//! The command that every operation on a stream becomes.

use std::borrow::Cow;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use super::point::{Point, Points};
use super::tracker::{Mode, SharedTracker};
use crate::contract::event::Event;
use crate::contract::memory::{Memory, Region};
use crate::contract::module::{Argument, Kernel, LaunchCommand, Module};
use crate::contract::stream::Graph;
use crate::error::Result;
use crate::fork::ParentOwned;

/// One of a backend's allocations.
pub(crate) struct Allocation {
    pub memory: ParentOwned<Box<dyn Memory>>,
    pub size: usize,
    pub host: Option<HostPointer>,
}

impl Allocation {
    pub fn new(memory: Box<dyn Memory>, size: usize) -> Self {
        Self {
            host: memory.host_pointer().map(HostPointer),
            memory: ParentOwned::new(memory),
            size,
        }
    }
}

/// An address in host memory. Whoever uses it has been ordered against its other users.
#[derive(Clone, Copy)]
pub(crate) struct HostPointer(pub NonNull<u8>);

// SAFETY: an address may go to any thread; each access through it has its own justification.
unsafe impl Send for HostPointer {}
// SAFETY: as above.
unsafe impl Sync for HostPointer {}

/// A backend's kernel, and the module that has to outlive it.
pub(crate) struct Entry {
    pub kernel: ParentOwned<Box<dyn Kernel>>,
    pub _module: ParentOwned<Arc<dyn Module>>,
    pub name: Arc<str>,
}

/// Queues work on the native stream that it is given.
pub(crate) struct NativeWork {
    pub name: Arc<str>,
    pub may_block: bool,
    pub run: Box<NativeFn>,
}

type NativeFn = dyn Fn(*mut c_void, &[Argument<'_>]) -> Result<()> + Send + Sync;

/// A graph's work with one set of bindings.
pub(crate) struct Plan {
    /// The backend's own form, once that has been asked for. It is dropped before its kernels.
    pub native: OnceLock<Option<ParentOwned<Box<dyn Graph>>>>,
    /// What runs when there is no `native`: single steps, and graphs of runs of steps.
    pub pieces: Vec<Arc<Step>>,
    pub steps: Vec<Arc<Step>>,
    /// How many calls of the backend the pieces are.
    pub calls: usize,
    pub may_block: bool,
}

impl Plan {
    pub fn new(pieces: Vec<Arc<Step>>, steps: Vec<Arc<Step>>) -> Arc<Self> {
        let calls = pieces.iter().map(|piece| match &piece.0 {
            Work::Graph(run) if run.native().is_none() => run.calls,
            _ => 1,
        });
        let (calls, may_block) = (calls.sum(), pieces.iter().any(|piece| piece.0.may_block()));
        Arc::new(Self { native: OnceLock::new(), pieces, steps, calls, may_block })
    }

    pub fn native(&self) -> Option<&dyn Graph> {
        self.native.get()?.as_ref().map(|graph| &***graph)
    }
}

/// A graph's command, and the ranges that it was recorded in.
pub(crate) struct Step(pub Work<'static>, pub Vec<crate::trace::command::NamedRange>);

// SAFETY: only a callback is not `Sync`, and a shared reference cannot call that.
unsafe impl Sync for Step {}

/// Some bytes of an allocation. They are borrowed unless the command is held back.
pub(crate) struct Extent<'a> {
    pub allocation: Cow<'a, Arc<Allocation>>,
    pub offset: usize,
    pub len: usize,
}

impl Extent<'_> {
    #[inline]
    pub fn region(&self) -> Region<'_> {
        Region { memory: &**self.allocation.memory, offset: self.offset, len: self.len }
    }

    pub fn to_static(&self) -> Extent<'static> {
        let allocation = Cow::Owned(Arc::clone(&self.allocation));
        Extent { allocation, offset: self.offset, len: self.len }
    }
}

/// One side of a copy.
pub(crate) enum Place<'a> {
    Device(Extent<'a>),
    /// Host memory that the device's own backend allocated, and its address.
    Pinned(Extent<'a>, HostPointer),
    /// It stays valid through the command's entry in its tracker, or a caller that waits.
    Host(HostPointer),
}

impl Place<'_> {
    pub fn to_static(&self) -> Place<'static> {
        match self {
            Self::Device(extent) => Place::Device(extent.to_static()),
            Self::Pinned(extent, pointer) => Place::Pinned(extent.to_static(), *pointer),
            Self::Host(pointer) => Place::Host(*pointer),
        }
    }
}

/// The rows of a copy, in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub width: usize,
    pub rows: usize,
    pub source_pitch: usize,
    pub target_pitch: usize,
}

impl Shape {
    pub fn linear(width: usize) -> Self {
        Self { width, rows: 1, source_pitch: width, target_pitch: width }
    }

    /// What the copy does to a target that spans its rows.
    pub fn mode_of(&self, target_len: usize) -> Mode {
        if target_len == self.width * self.rows { Mode::Replace } else { Mode::Update }
    }
}

/// An argument of a launch that is held back.
pub(crate) enum StoredArgument {
    Value(Vec<u8>),
    Read(Extent<'static>),
    Write(Extent<'static>),
    IndirectRead(Extent<'static>),
    IndirectWrite(Extent<'static>),
    Plain(Argument<'static>),
}

impl StoredArgument {
    pub fn argument(&self) -> Argument<'_> {
        match self {
            Self::Value(bytes) => Argument::Value(bytes),
            Self::Read(extent) => Argument::Read(extent.region()),
            Self::Write(extent) => Argument::Write(extent.region()),
            Self::IndirectRead(extent) => Argument::IndirectRead(extent.region()),
            Self::IndirectWrite(extent) => Argument::IndirectWrite(extent.region()),
            Self::Plain(argument) => *argument,
        }
    }
}

pub(crate) enum Arguments<'a> {
    /// As the backend takes them, and a closure that makes an owned copy.
    Borrowed(&'a [Argument<'a>], &'a (dyn Fn() -> Vec<StoredArgument> + Sync)),
    Owned(Vec<StoredArgument>),
}

impl Arguments<'_> {
    fn into_static(self) -> Arguments<'static> {
        Arguments::Owned(match self {
            Self::Borrowed(_, keep) => keep(),
            Self::Owned(kept) => kept,
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    pub groups: [u32; 3],
    pub members: [u32; 3],
    /// A `u32` keeps the struct at 32 bytes. Every launch copies it.
    pub shared_bytes: u32,
    pub is_cooperative: bool,
}

impl Entry {
    #[inline]
    pub fn launch<'a>(
        &'a self,
        sequence: u64,
        geometry: &Geometry,
        arguments: &'a [Argument<'a>],
    ) -> LaunchCommand<'a> {
        let Geometry { groups, members, shared_bytes, is_cooperative } = *geometry;
        let shared_bytes = shared_bytes as usize;
        LaunchCommand {
            sequence,
            kernel: &**self.kernel,
            groups,
            members,
            shared_bytes,
            is_cooperative,
            arguments,
        }
    }
}

/// Holds a recorded event's backend event, once the command has been submitted.
pub(crate) type EventSlot = Arc<OnceLock<ParentOwned<Arc<dyn Event>>>>;

pub(crate) enum Work<'a> {
    /// Only the command's dependencies.
    Nothing,
    Copy {
        source: Place<'a>,
        target: Place<'a>,
        shape: Shape,
        /// The backend would wait in this call for the work ahead of it.
        blocks: bool,
    },
    /// With the first `len` bytes of `pattern`.
    Fill {
        target: Extent<'a>,
        pattern: [u8; 16],
        len: usize,
    },
    /// A fill that copies `len` bytes of the pattern from `seed` on the host, and then doubles them
    /// on the device.
    FillByCopy {
        target: Extent<'a>,
        seed: Place<'a>,
        len: usize,
    },
    Launch {
        entry: Cow<'a, Arc<Entry>>,
        geometry: Geometry,
        arguments: Arguments<'a>,
    },
    Native {
        call: Arc<NativeWork>,
        arguments: Arguments<'a>,
    },
    Graph(Arc<Plan>),
    Record {
        timed: bool,
        slot: EventSlot,
    },
    Host(HostTask),
}

/// A callback, a loan, or a transfer in chunks: code on the host that stands for all the work which
/// it does. It starts when all that its command follows has finished, and the command ends with it.
pub(crate) struct HostTask {
    /// What it does, as in "cannot *broadcast*".
    pub name: &'static str,
    /// A thread that waits for it may run it. Otherwise it is a callback, which runs on a helper
    /// thread.
    pub may_run_on_waiter: bool,
    /// It runs a user's code. Otherwise it is our own, which waits for no other thread.
    pub may_block: bool,
    pub run: Box<HostFn>,
}

/// It is called if its command was accepted. It gets the cause if the command is skipped, and the
/// command's own point.
type HostFn = dyn FnOnce(Result<()>, &Point) -> Result<()> + Send;

impl<'a> Work<'a> {
    /// A copy of `len` bytes, or nothing if a side has none.
    pub fn linear_copy(source: Option<Place<'a>>, target: Option<Place<'a>>, len: usize) -> Self {
        let copy = |(source, target)| Self::Copy {
            source,
            target,
            shape: Shape::linear(len),
            blocks: false,
        };
        source.zip(target).map_or(Self::Nothing, copy)
    }

    /// If it is skipped, `run` is only dropped.
    pub fn callback(may_block: bool, run: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        let run = Box::new(|ready: Result<()>, _: &Point| ready.and_then(|()| run()));
        Self::Host(HostTask { name: "run a callback", may_run_on_waiter: false, may_block, run })
    }

    pub fn into_static(self) -> Work<'static> {
        match self {
            Self::Nothing => Work::Nothing,
            Self::Copy { source, target, shape, blocks } => {
                Work::Copy { source: source.to_static(), target: target.to_static(), shape, blocks }
            }
            Self::Fill { target, pattern, len } => {
                Work::Fill { target: target.to_static(), pattern, len }
            }
            Self::FillByCopy { target, seed, len } => {
                Work::FillByCopy { target: target.to_static(), seed: seed.to_static(), len }
            }
            Self::Launch { entry, geometry, arguments } => Work::Launch {
                entry: Cow::Owned(entry.into_owned()),
                geometry,
                arguments: arguments.into_static(),
            },
            Self::Native { call, arguments } => {
                Work::Native { call, arguments: arguments.into_static() }
            }
            Self::Graph(plan) => Work::Graph(plan),
            Self::Record { timed, slot } => Work::Record { timed, slot },
            Self::Host(work) => Work::Host(work),
        }
    }

    /// Whether all that it follows has to finish before a thread of the host starts it.
    #[inline]
    pub(super) fn waits_on_host(&self) -> bool {
        matches!(self, Self::Host(_) | Self::Copy { blocks: true, .. })
    }

    /// Whether it may wait for a user's thread or another rank.
    #[inline]
    pub(super) fn may_block(&self) -> bool {
        match self {
            Self::Graph(plan) => plan.may_block,
            Self::Native { call, .. } => call.may_block,
            Self::Host(task) => task.may_block,
            _ => false,
        }
    }

    pub(super) fn is_for_helpers(&self) -> bool {
        self.waits_on_host()
            && !matches!(self, Self::Host(HostTask { may_run_on_waiter: true, .. }))
    }

    pub fn operation(&self) -> &'static str {
        match self {
            Self::Nothing => "wait",
            Self::Copy { .. } => "copy",
            Self::Fill { .. } | Self::FillByCopy { .. } => "fill",
            Self::Launch { .. } => "launch a kernel",
            Self::Native { .. } => "make a native call",
            Self::Graph(_) => "replay a graph",
            Self::Record { .. } => "record an event",
            Self::Host(task) => task.name,
        }
    }
}

/// Bytes that a command touches: at least one.
#[derive(Clone)]
pub(crate) struct Access<'a> {
    pub tracker: &'a SharedTracker,
    pub range: Range<usize>,
    pub mode: Mode,
}

pub(crate) struct Command<'a> {
    pub work: Work<'a>,
    pub accesses: &'a [Access<'a>],
    /// An event to wait for, sharing its failure.
    pub after: Option<&'a Point>,
    /// Receives the writers of what the command reads. The caller then reports their failures,
    /// and the stream does not share them.
    pub writers: Option<&'a mut Points>,
    /// It runs on behalf of a guard, so guards do not refuse it.
    pub for_guard: bool,
    /// It is refused unless all that it would follow is known to have finished.
    pub only_if_idle: bool,
}

impl<'a> Command<'a> {
    #[inline]
    pub fn new(work: Work<'a>, accesses: &'a [Access<'a>]) -> Self {
        Self { work, accesses, after: None, writers: None, for_guard: false, only_if_idle: false }
    }

    pub fn following(point: &'a Point) -> Self {
        Self { after: Some(point), ..Self::new(Work::Nothing, &[]) }
    }
}
