//! Every number that core's speed or use of memory depends on, with its reason.
//!
//! Only [`FULL_POOL_TIMEOUT`] can change a call's result.

use std::time::Duration;

// Back-pressure.

/// The most unfinished commands of a stream. They take about 32 MiB while they are held back.
pub const MAX_DEPTH: u64 = 1 << 17;
/// A deep stream is checked, and gets an event, once in this many commands.
pub const DEPTH_STEP: u64 = MAX_DEPTH / 8;
/// The bytes of freed blocks that a stream's unfinished work may keep from other requests.
pub const MAX_PENDING_BYTES: usize = 1 << 30;
/// How long a full stream waits for work that may be waiting for the submitting thread, before its
/// limits rise by an eighth. The n-th wait is n times as long, so the queue behind a slow callback
/// grows only with the square root of the time.
pub const FULL_STREAM_PAUSE: Duration = Duration::from_millis(250);

// Events.

/// A stream that nobody waits for looks for finished events once it has this many.
pub const EVENTS_BEFORE_PRUNING: usize = 32;
/// How often an event that will wake its waiter is polled anyway, since a failing driver may not.
pub const BACKUP_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Those polls come less often where many streams wait: the interval is at least this for each timer.
/// Otherwise they alone would keep the helper threads busy.
pub const BACKUP_POLL_SPACING: Duration = Duration::from_micros(100);
/// Any other event is polled after an eighth of the time waited so far, within these bounds.
pub const MIN_POLL_INTERVAL: Duration = Duration::from_micros(20);
pub const MAX_POLL_INTERVAL: Duration = Duration::from_millis(2);
/// How long a backend that batches commands may keep one before it is told to submit it. A burst of
/// commands takes less, and so becomes one submission.
pub const FLUSH_DELAY: Duration = Duration::from_millis(1);

// Helper threads.

/// How many helper threads are started as soon as there is a job.
pub const EAGER_HELPERS: usize = 2;
/// Another is started when jobs wait and none has begun for this time, as behind a blocked
/// callback.
pub const HELPER_STALL_TIME: Duration = Duration::from_millis(1);
/// A helper thread that is not needed exits after this time.
pub const HELPER_IDLE_TIME: Duration = Duration::from_secs(2);
/// How long a loan is left for a waiting thread to run. A timer wakes two threads, so a much shorter
/// one would cost a loop of small collectives what it saves.
pub const DEFERRED_JOB_DELAY: Duration = Duration::from_millis(1);

// Lists of uses.

/// A list is searched for finished entries each time that it doubles, from this length on.
pub const ENTRIES_BEFORE_PRUNING: usize = 16;
/// This many streams with consecutive ids can use a frozen buffer or a module and take no lock.
pub const LOCK_FREE_STREAMS: usize = 16;

// The pool.

/// Freed blocks stay out of the free list for this many later frees, so that the same request again
/// is quick.
pub const RECENT_BLOCKS: usize = 8;
/// How many free spans of one kind a request looks at.
pub const SPANS_PER_SEARCH: usize = 8;
/// How many streams a request polls for finished frees before the pool grows.
pub const STREAMS_PER_POLL: usize = 8;
/// A request takes a whole allocation that is larger by at most this fraction of it.
pub const CLOSE_FIT_DIVISOR: usize = 4;
/// Allocations that are cut into blocks take at most this fraction of the limit.
pub const SPLIT_BUDGET_DIVISOR: usize = 8;
/// A block keeps its allocation from going back, so none is cut from one over this many times its
/// size.
pub const MAX_SPLIT_RATIO: usize = 16;
/// A pool with fewer bytes is not worth the driver calls that keep it [lean](crate::pool::policy).
pub const LEAN_POOL_BYTES: usize = 32 << 20;
/// The peak counts as rising for this many requests after a new peak.
pub const RISING_REQUESTS: usize = 1024;
/// While it rises, the pool gives back what takes it more than this fraction past the peak.
pub const LEAN_MARGIN_DIVISOR: usize = 20;
/// An allocation is outgrown if it is too small by at most this fraction of the request.
pub const OUTGROWN_DIVISOR: usize = 8;
/// What replaces it gets this fraction more than was asked for.
pub const HEADROOM_DIVISOR: usize = 32;
/// How long a full pool waits for frees that are behind a callback, a loan or a native call. Nothing
/// tells whether those are slow, or wait for the very thread that allocates.
pub const FULL_POOL_TIMEOUT: Duration = Duration::from_secs(5);

// Transfers.

/// Below this many bytes, staging an upload costs less than waiting for its copy.
pub const MIN_DIRECT_UPLOAD_BYTES: usize = 256 << 10;
/// A longer transfer goes through two host buffers of this many bytes.
pub const CHUNK_BYTES: usize = 8 << 20;
/// More bytes than a thread copies in a nanosecond. It bounds what staging would cost.
pub const COPIED_BYTES_PER_NS: usize = 32;
/// About how many bytes of a pattern are prepared on the host, where the device cannot fill with it.
pub const FILL_SEED_BYTES: usize = 64 << 10;

// Graphs.

/// After this many replays with no change, a graph is captured whole again. A capture costs about
/// as much.
pub const REPLAYS_BEFORE_CAPTURE: usize = 16;
/// How many of a recording's latest temporaries an allocation looks at.
pub const TEMPORARIES_PER_SEARCH: usize = 64;

// Tracing.

/// The most traced commands that wait to finish on a device, or to be delivered to a listener.
pub const MAX_PENDING_TRACES: usize = 1 << 16;
/// How often finished ones are collected. More often would only take a core from the work.
pub const TRACE_INTERVAL: Duration = Duration::from_millis(50);
/// How often a device's clock is synchronised with the host's. Clocks drift, and CUDA's times lose
/// digits.
pub const CLOCK_SYNC_INTERVAL: Duration = Duration::from_secs(1);
