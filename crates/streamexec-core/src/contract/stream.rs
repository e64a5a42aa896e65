//! The backend's side of a stream.

use std::any::{Any, TypeId};
use std::ffi::c_void;
use std::sync::Arc;

use super::event::{Event, downcast, finished_event};
use super::memory::Region;
use super::module::LaunchCommand;
use crate::error::{Error, ErrorKind, Result};

/// A first-in, first-out queue of device work. It keeps its context alive.
///
/// Core has validated each command and ordered it against other streams. It makes one call at a
/// time, except that `record` may come from another thread at any moment. It drops the stream only
/// after its work has finished.
///
/// A call that returns an error must have queued nothing, and the stream goes on; an error of kind
/// [`ErrorKind::Lost`] instead ends the use of the device.
///
/// A device that finishes each command before the call returns needs only `copy`.
///
/// # Safety
/// Commands must take effect in order, and touch only the bytes that they name. A stream that
/// returns before its work is done must implement `record` and `wait`. Each method must do as its
/// documentation says.
pub unsafe trait Stream: Any + Send + Sync {
    /// Queues a copy.
    ///
    /// # Safety
    /// The memory on both sides stays valid, and free of conflicting use, until the copy is done.
    unsafe fn copy(&self, command: &CopyCommand<'_>) -> Result<()>;

    /// Queues a fill. Core sends none whose pattern is longer than `max_fill_pattern`.
    ///
    /// # Safety
    /// The memory stays valid, and free of conflicting use, until the fill is done.
    unsafe fn fill(&self, command: &FillCommand<'_>) -> Result<()> {
        _ = command;
        Err(Error::new(ErrorKind::Unsupported, "the backend declares fills but has none"))
    }

    /// Queues a kernel of a module that this stream's executor loaded.
    ///
    /// # Safety
    /// The kernel and the memory stay valid until the launch is done, and the kernel is sound for
    /// these arguments.
    unsafe fn launch(&self, command: &LaunchCommand<'_>) -> Result<()> {
        _ = command;
        Err(Error::new(ErrorKind::Unsupported, "the backend loads modules but launches none"))
    }

    /// Queues a graph that this stream's executor captured.
    ///
    /// # Safety
    /// What each of its commands needs holds until the replay is done.
    unsafe fn replay(&self, command: &ReplayCommand<'_>) -> Result<()> {
        _ = command;
        Err(Error::new(ErrorKind::Unsupported, "the backend captures graphs but replays none"))
    }

    /// Calls `submit` once. `submit` queues many commands and events and waits for none, so a
    /// device that shares its processors with the caller should not start on them until it returns.
    fn batch(&self, submit: &mut dyn FnMut()) {
        submit();
    }

    /// The driver's own stream, if the device declares `native_calls`.
    fn handle(&self) -> *mut c_void {
        std::ptr::null_mut()
    }

    /// Returns an event that completes when all that is queued so far has finished.
    ///
    /// It must complete with no further call, so a driver that batches work is flushed here. An
    /// error means that the device is lost.
    fn record(&self, request: &RecordRequest) -> Result<Arc<dyn Event>> {
        _ = request;
        Ok(finished_event())
    }

    /// Gives the device the commands that are queued so far, as `clFlush` or `vkQueueSubmit` does.
    ///
    /// If the device declares `batches_commands`, core calls this about a millisecond after the first
    /// of them. The default records an event. An error means that the device is lost.
    fn flush(&self) -> Result<()> {
        self.record(&RecordRequest::new(false)).map(drop)
    }

    /// Makes later commands wait for an event of another stream of the same executor, without
    /// blocking the caller. The event may be dropped as soon as this returns. With
    /// `cross_device_waits`, it may be of another device of the platform.
    ///
    /// The default waits on the host, which suits only a stream whose events are always complete. An
    /// error means that the device is lost.
    fn wait(&self, event: &dyn Event) -> Result<()> {
        event.wait()
    }

    /// The extension whose type has this id, if the stream offers it.
    fn extension(&self, id: TypeId) -> Option<&dyn Any> {
        _ = id;
        None
    }
}

/// A backend's own form of recorded commands. It may be dropped while its replays are queued, and
/// several streams may replay it at once if it writes nothing.
pub trait Graph: Any + Send + Sync {}

downcast!(Graph);

/// A replay of a graph.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ReplayCommand<'a> {
    /// Its number for the stream's [`Monitor`](crate::backend::Monitor).
    pub sequence: u64,
    /// What runs.
    pub graph: &'a dyn Graph,
}

impl<'a> ReplayCommand<'a> {
    /// A replay of this graph.
    pub fn new(sequence: u64, graph: &'a dyn Graph) -> Self {
        Self { sequence, graph }
    }
}

/// What an event is for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RecordRequest {
    /// It will be asked for elapsed time. Only set for a device that declares `timing`.
    pub timed: bool,
}

impl RecordRequest {
    /// An event that is timed, or not.
    pub fn new(timed: bool) -> Self {
        Self { timed }
    }
}

/// One side of a copy. A new kind of side would come with a capability and a command of its own.
#[derive(Clone, Copy, Debug)]
pub enum Side<'a> {
    /// Bytes of a device, from the start of the first row to the end of the last.
    Device(Region<'a>),
    /// The first byte of the first row in host memory, which need not be pinned.
    Host(*mut u8),
}

/// A copy of one or more rows. At least one side is the stream's own device, and no byte is on
/// both sides.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CopyCommand<'a> {
    /// Its number for the stream's [`Monitor`](crate::backend::Monitor).
    pub sequence: u64,
    /// What is read.
    pub source: Side<'a>,
    /// What is written.
    pub target: Side<'a>,
    /// The allocation and the bytes that a [`Side::Host`] lies in, if it came from this executor's
    /// [`allocate_host`](crate::backend::Executor::allocate_host).
    pub pinned: Option<Region<'a>>,
    /// The bytes in a row: at least one.
    pub width: usize,
    /// The number of rows: one, unless the device declares `copy_2d`.
    pub rows: usize,
    /// The bytes from one row of the source to the next: at least `width`.
    pub source_pitch: usize,
    /// The bytes from one row of the target to the next: at least `width`.
    pub target_pitch: usize,
}

impl<'a> CopyCommand<'a> {
    /// A copy of one row.
    pub fn new(sequence: u64, source: Side<'a>, target: Side<'a>, width: usize) -> Self {
        Self {
            sequence,
            source,
            target,
            pinned: None,
            width,
            rows: 1,
            source_pitch: width,
            target_pitch: width,
        }
    }
}

/// A fill of a region with a repeated pattern.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FillCommand<'a> {
    /// Its number for the stream's [`Monitor`](crate::backend::Monitor).
    pub sequence: u64,
    /// What is written.
    pub target: Region<'a>,
    /// Its length is a power of two that divides the target's offset and length. It is only valid
    /// during the call.
    pub pattern: &'a [u8],
}

impl<'a> FillCommand<'a> {
    /// A fill with this pattern.
    pub fn new(sequence: u64, target: Region<'a>, pattern: &'a [u8]) -> Self {
        Self { sequence, target, pattern }
    }
}
