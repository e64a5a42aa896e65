//! Work that keeps a device busy, sized by measuring that device.

use std::time::{Duration, Instant};

use streamexec_core::{Buffer, Executor, Stream};

use crate::fixture::{CaseResult, Fixture};

/// How far the device is to be behind the thread that has queued the work. That is time enough to
/// queue a few more commands on other streams.
const MIN_BACKLOG: Duration = Duration::from_millis(5);
/// A device that keeps up with its caller for so long is never behind it.
const MAX_DURATION: Duration = Duration::from_millis(20);

const FIRST: Size = Size { bytes: 4 << 20, copies: 32 };
const LARGEST: Size = Size { bytes: 256 << 20, copies: 512 };

#[derive(Clone, Copy)]
pub(crate) struct Size {
    bytes: usize,
    copies: usize,
}

/// Keeps a stream's device busy for some milliseconds with work that touches nothing else. Unlike
/// a [`Gate`](crate::rig::Gate), this leaves it to the backend to keep later work back.
pub(crate) struct BusyWork {
    pair: [Buffer<u8>; 2],
    copies: usize,
}

impl BusyWork {
    pub fn new(fixture: &Fixture<'_>) -> CaseResult<Self> {
        if let Some(size) = fixture.busy_work.get() {
            return Self::of(&fixture.executor, *size);
        }
        let (executor, stream) = (&fixture.executor, fixture.executor.stream()?);
        let limit = (executor.memory_stats()?.limit_bytes / 16)
            .min(executor.description().limits.max_allocation);
        let most = limit.min(LARGEST.bytes as u64) as usize;
        let mut size = Size { bytes: FIRST.bytes.min(most), ..FIRST };
        let mut busy_work = Self::of(executor, size)?;
        while size.copies < LARGEST.copies && busy_work.is_too_short(&stream)? {
            // Larger copies come first, since a GPU runs small ones as fast as they are queued.
            let larger = Size { bytes: (4 * size.bytes).min(most), ..size };
            match (larger.bytes > size.bytes).then(|| Self::of(executor, larger)) {
                Some(Ok(longer)) => (size, busy_work) = (larger, longer),
                _ => (size.copies, busy_work.copies) = (2 * size.copies, 2 * size.copies),
            }
        }
        _ = fixture.busy_work.set(size);
        Ok(busy_work)
    }

    fn of(executor: &Executor, Size { bytes, copies }: Size) -> CaseResult<Self> {
        Ok(Self { pair: [executor.alloc(bytes)?, executor.alloc(bytes)?], copies })
    }

    /// A first use of memory, or a busy machine, makes a run look longer than it is.
    fn is_too_short(&self, stream: &Stream) -> CaseResult<bool> {
        for _ in 0..2 {
            let start = Instant::now();
            let queued = self.enqueue(stream).map(|()| Instant::now())?;
            stream.synchronize()?;
            if queued.elapsed() < MIN_BACKLOG && start.elapsed() < MAX_DURATION {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn enqueue(&self, stream: &Stream) -> CaseResult {
        let copy = |iteration: usize| {
            stream.copy(&self.pair[iteration % 2], &self.pair[1 - iteration % 2])
        };
        Ok((0..self.copies).try_for_each(copy)?)
    }
}
