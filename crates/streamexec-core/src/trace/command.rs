//! What a listener is told.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

/// What sort of command ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CommandKind {
    /// A copy, which an upload and a download are too.
    Copy,
    /// A fill.
    Fill,
    /// A launch of a kernel.
    Launch,
    /// A [native call](crate::Stream::native).
    Native,
    /// A callback, or other work on the host.
    Callback,
    /// An event, a wait, or a command with nothing to do.
    Marker,
}

/// Which command of which stream, as a [`CommandTrace`] has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CommandId {
    /// The id of its stream.
    pub stream: u64,
    /// Its place in its stream.
    pub sequence: u64,
}

/// A [range](crate::Stream::range) of commands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamedRange {
    /// A number that no other range has. One in a graph has a new one at each replay.
    pub id: u64,
    /// Its name.
    pub name: Arc<str>,
}

/// One finished command. A replay of a graph gives one of these for each command in the graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CommandTrace {
    /// The name of its platform.
    pub platform: Arc<str>,
    /// The ordinal of its device.
    pub ordinal: usize,
    /// The [id](crate::Stream::id) of its stream, or of one that core made.
    pub stream: u64,
    /// The [name](crate::Stream::set_name) of its stream.
    pub stream_name: Option<Arc<str>>,
    /// Its place in its stream, from 1. All commands of one replay have the same.
    pub sequence: u64,
    /// What it was.
    pub kind: CommandKind,
    /// The name of its kernel or native call, or else a word such as `upload`.
    pub name: Arc<str>,
    /// The bytes that a copy or a fill wrote.
    pub bytes: u64,
    /// A launch's groups along each axis. Zeros for any other command.
    pub groups: [u32; 3],
    /// A launch's threads per group along each axis.
    pub members: [u32; 3],
    /// The ranges that it is in, from the outermost.
    pub ranges: Vec<NamedRange>,
    /// It is a part of a replay.
    pub replayed: bool,
    /// The commands for which a wait was put before it.
    pub waits: Vec<CommandId>,
    /// When the device was given it.
    pub submitted: Instant,
    /// When it ran, measured on the device and converted to the host's clock. A device without
    /// `timing` gives none.
    pub ran: Option<Range<Instant>>,
    /// It failed, or was skipped behind a failure that was not yet known.
    pub failed: bool,
    /// The bytes of the device's buffers, when a command was last submitted before it started.
    pub live_bytes: u64,
    /// `live_bytes` plus the bytes that the pool had cached.
    pub reserved_bytes: u64,
    /// How many of the device's commands before it were dropped from the trace, since too many were
    /// already waiting to finish or to be delivered.
    pub missed: u64,
}
