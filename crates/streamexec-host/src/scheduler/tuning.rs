//! Every number that the scheduler's speed depends on, with its reason. None can change a result.

use std::time::Duration;

/// How long a thread with nothing to do stays awake: about what sleeping and waking would cost.
pub const SPIN_TIME: Duration = Duration::from_micros(60);
/// The least time between a worker's polls of the ready list. Each takes cache lines from the threads
/// that submit.
pub const POLL_INTERVAL: Duration = Duration::from_nanos(700);
/// It grows up to this while each poll finds a new job, since the last was over too soon to join.
pub const MAX_POLL_INTERVAL: Duration = Duration::from_micros(6);
/// How long workers leave new work to the thread that submitted it, if nothing else is ready. That
/// thread often waits for it at once, and finishes a small task sooner than its cache lines could
/// move to another core.
pub const STEAL_DELAY: Duration = Duration::from_nanos(700);
/// Tasks that take less than this are submitted more slowly than they run.
pub const TINY_TASK: Duration = Duration::from_nanos(150);
/// Fetching a few of those at a time would only slow the submitting thread, so a worker lets them
/// gather for this long.
pub const BATCHING_DELAY: Duration = Duration::from_micros(15);
/// A batch that has grown past this many tasks gives its memory back.
pub const MAX_KEPT_TASKS: usize = 1 << 16;
/// A worker's stack, which is what a program's main thread usually has.
pub const WORKER_STACK_BYTES: usize = 8 << 20;
/// The stack that a kernel can count on. A waiting thread with less leaves the work to the workers.
pub const KERNEL_STACK_BYTES: usize = 1 << 20;
