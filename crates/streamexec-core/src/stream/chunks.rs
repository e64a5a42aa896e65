//! Long transfers through two small host buffers: the device copies one chunk while a thread of the
//! host copies the next.
//!
//! To everybody else the transfer is one command, a loan of the device's buffer. The chunks go
//! through the stream's auxiliary queue.

use std::ptr::NonNull;
use std::sync::Arc;

use super::handle::Stream;
use super::loan::loan;
use crate::error::Result;
use crate::memory::buffer::Buffer;
use crate::memory::guard::{HostAccess, ReadGuard, WriteGuard};
use crate::memory::view::View;
use crate::memory::work::place;
use crate::order::command::{Command, HostPointer, Work};
use crate::order::queue::Queue;
use crate::order::tracker::Mode;
use crate::sync::{Mutex, rank};
use crate::tuning::CHUNK_BYTES;

/// The start of the caller's slice, until this is dropped. The task holds the lock while it uses that.
pub(super) struct BorrowedSlice(Arc<Mutex<Option<HostPointer>, { rank::TRANSFER }>>);

impl Drop for BorrowedSlice {
    fn drop(&mut self) {
        *self.0.lock() = None;
    }
}

struct Chunks {
    queue: Arc<Queue>,
    staging: [View; 2],
    /// What the transfer does to the device's buffer.
    mode: Mode,
}

impl Stream {
    /// The work of a chunked transfer, which accesses `device` in this `mode`.
    ///
    /// # Safety
    /// Until the second result is dropped, `slice` must be valid for as many bytes as `device` has,
    /// and for a download nothing else may use it.
    pub(super) unsafe fn in_chunks(
        &self,
        slice: NonNull<u8>,
        device: &View,
        mode: Mode,
    ) -> Result<(Work<'static>, BorrowedSlice)> {
        let staging = [self.staging(CHUNK_BYTES)?, self.staging(CHUNK_BYTES)?];
        let chunks = Chunks { queue: self.auxiliary_queue(self.executor())?, staging, mode };
        let slice = BorrowedSlice(Arc::new(Mutex::new(Some(HostPointer(slice)))));
        let shared = slice.0.clone();
        let run = move |lent: Result<&[Buffer<u8>]>| {
            let (lent, slice) = (lent?, shared.lock());
            // SAFETY: the caller's promise holds while the lock has the pointer.
            slice
                .iter()
                .zip(lent)
                .try_for_each(|(slice, device)| unsafe { chunks.run(slice.0, &device.view) })
        };
        let name = if mode == Mode::Read { "download" } else { "upload" };
        Ok((loan(name, &[device], false, run), slice))
    }
}

impl Chunks {
    /// # Safety
    /// `slice` must be valid for as many bytes as `device` has, and for writing if this reads that.
    unsafe fn run(&self, slice: NonNull<u8>, device: &View) -> Result<()> {
        let count = device.len.div_ceil(CHUNK_BYTES);
        let staged = |index: usize| {
            self.staging[index % 2].part(0, CHUNK_BYTES.min(device.len - index * CHUNK_BYTES))
        };
        let copy = |index: usize| {
            let (host, executor) = (staged(index), device.executor());
            let chunk = device.part(index * CHUNK_BYTES, host.len);
            let (from, to) =
                if self.mode == Mode::Read { (&chunk, &host) } else { (&host, &chunk) };
            let work = Work::linear_copy(place(from, executor), place(to, executor), host.len);
            self.queue
                .submit(Command::new(work, &[from.access(Mode::Read), to.access(Mode::Replace)]))?
                .check()
        };
        for index in 0..count {
            let host = staged(index);
            // SAFETY: the chunk is within the slice.
            let mut own =
                NonNull::slice_from_raw_parts(unsafe { slice.add(index * CHUNK_BYTES) }, host.len);
            if self.mode == Mode::Read {
                // The next chunk is on its way while this one is copied.
                (index + usize::from(index > 0)..count.min(index + 2)).try_for_each(copy)?;
                // SAFETY: the caller's promise.
                unsafe { own.as_mut() }
                    .copy_from_slice(&ReadGuard::new(HostAccess::new(&host, Mode::Read)?)?);
            } else {
                // SAFETY: the caller's promise.
                WriteGuard::new(HostAccess::new(&host, Mode::Replace)?)?
                    .copy_from_slice(unsafe { own.as_ref() });
                copy(index)?;
            }
        }
        Ok(())
    }
}
