//! Copies between a device and a caller's slice, which is never touched after the call returns.

use std::ptr::NonNull;
use std::time::{Duration, Instant};

use bytemuck::Pod;

use super::handle::Stream;
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::helpers;
use crate::memory::buffer::Buffer;
use crate::memory::guard::{HostAccess, ReadGuard, WriteGuard};
use crate::memory::view::View;
use crate::memory::work::place;
use crate::order::command::{Command, HostPointer, Place, Shape, Work};
use crate::order::point::Points;
use crate::order::queue::Accepted;
use crate::order::tracker::Mode;
use crate::order::wait::{check_can_wait, wait};
use crate::pool::block::Location;
use crate::pool::cache::User;
use crate::tuning::{CHUNK_BYTES, COPIED_BYTES_PER_NS, MIN_DIRECT_UPLOAD_BYTES};

/// The way that a transfer's bytes take. With the first two the caller waits until it is over, so an
/// upload takes them only if it can start at once.
#[derive(Clone, Copy, Debug, PartialEq)]
enum TransferPath {
    /// The device is given the slice.
    Direct,
    /// Through two small host buffers.
    Chunked,
    /// Through one host buffer that holds all of them.
    Staged,
}

impl TransferPath {
    /// A device may be given the slice only if the caller is sure to wait until the copy has ended.
    /// That is not so if the device can be lost, or for a download in a host task, whose wait can
    /// be refused.
    fn choose(is_upload: bool, bytes: usize, never_lost: bool, is_in_task: bool) -> Self {
        let is_direct = if is_upload { bytes >= MIN_DIRECT_UPLOAD_BYTES } else { !is_in_task };
        match bytes {
            _ if never_lost && is_direct => Self::Direct,
            ..=CHUNK_BYTES => Self::Staged,
            _ => Self::Chunked,
        }
    }
}

impl Stream {
    /// Allocates a buffer and copies `data` into it.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc) and [`upload_into`](Self::upload_into).
    ///
    /// ```
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let mut data = [1u8, 2];
    /// let buffer = stream.upload(&data)?;
    /// data.fill(0); // the slice is free as soon as the call returns
    /// assert_eq!(stream.download(&buffer)?, [1, 2]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        let buffer = self.alloc_for(data.len(), User::Writer(self.timeline()))?;
        self.upload_into(data, &buffer).map(|()| buffer)
    }

    /// Copies `data` to a buffer of the same length. It waits for earlier work no longer than it
    /// would take to stage a copy of `data`, unless the stream is full.
    ///
    /// # Errors
    /// The lengths differ, or the buffer is mapped or on another device.
    ///
    /// ```
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let buffer = stream.zeros::<u8>(4)?;
    /// stream.upload_into(&[1, 2], &buffer.view(2..)?)?;
    /// assert_eq!(stream.download(&buffer)?, [0, 0, 1, 2]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn upload_into<T: Pod>(&self, data: &[T], target: &Buffer<T>) -> Result<()> {
        let (data, target): (&[u8], _) = (bytemuck::cast_slice(data), &target.view);
        self.check_lengths::<T>(data.len(), target.len)?;
        self.check_transfer(target, "upload")?;
        if data.is_empty() {
            return self.submit_nothing();
        }
        let staged = || {
            let staging = self.staging(data.len())?;
            WriteGuard::new(HostAccess::new(&staging, Mode::Replace)?)?.copy_from_slice(data);
            Ok::<_, Error>(staging)
        };
        if self.recorder().is_some() {
            return self.copy_rows(&staged()?, target, Shape::linear(data.len()));
        }
        let (path, timeline) = (self.path(true, data.len()), self.timeline());
        if path != TransferPath::Staged {
            // Brief work ahead, such as the last upload, should not cost a pinned copy of it all.
            let time =
                if path == TransferPath::Chunked { data.len() / COPIED_BYTES_PER_NS } else { 0 };
            let deadline = Instant::now() + Duration::from_nanos(time as u64);
            if wait(timeline, timeline.counts.accepted(), Some(deadline)).unwrap_or(false) {
                // SAFETY: an upload only reads the slice, and this thread has it until the call returns.
                let ran = unsafe { self.run(path, NonNull::from(data).cast(), target, None) };
                // It is refused if the stream or the buffer is no longer idle.
                if let Ok(outcome) = ran {
                    return outcome;
                }
            }
        }
        self.copy_staged(&staged()?, target, false, None)?.check()
    }

    /// Waits for the buffer's writers and the stream's earlier work, and returns the elements.
    ///
    /// # Errors
    /// As for [`download_into`](Self::download_into).
    ///
    /// ```
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let buffer = stream.upload(&[1u8, 2, 3])?;
    /// assert_eq!(stream.download(&buffer.view(1..)?)?, [2, 3]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn download<T: Pod>(&self, source: &Buffer<T>) -> Result<Vec<T>> {
        let mut data = bytemuck::allocation::try_zeroed_vec(source.len()).map_err(|()| {
            self.report(Error::new(ErrorKind::OutOfMemory, "the host has no room"), "download")
        })?;
        self.download_into(source, &mut data).map(|()| data)
    }

    /// Waits for the buffer's writers and the stream's earlier work, and fills `data`.
    ///
    /// # Errors
    /// The lengths differ, the buffer is mapped for writing or on another device, or that work
    /// failed. `data` is then unspecified. A failure on another stream does not fail this one.
    ///
    /// ```
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let (buffer, mut data) = (stream.upload(&[1u8, 2])?, [0; 2]);
    /// stream.download_into(&buffer, &mut data)?;
    /// assert_eq!(data, [1, 2]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn download_into<T: Pod>(&self, source: &Buffer<T>, data: &mut [T]) -> Result<()> {
        let (source, data): (_, &mut [u8]) = (&source.view, bytemuck::cast_slice_mut(data));
        self.check_lengths::<T>(source.len, data.len())?;
        self.check_transfer(source, "download")?;
        check_can_wait(self.timeline(), self.timeline().counts.accepted())?;
        if data.is_empty() {
            return self.synchronize();
        }
        let (path, mut writers) = (self.path(false, data.len()), Points::new());
        if path == TransferPath::Staged {
            let staging = self.staging(data.len())?;
            self.copy_staged(source, &staging, false, Some(&mut writers))?.check()?;
            data.copy_from_slice(&ReadGuard::new(HostAccess::new(&staging, Mode::Read)?)?);
        } else {
            // SAFETY: this thread alone has the slice until the call returns.
            unsafe { self.run(path, NonNull::from(data).cast(), source, Some(&mut writers)) }??;
        }
        // Our copies were ordered after the writers, so those are over.
        writers.iter().try_for_each(|writer| {
            wait(&writer.timeline, writer.count, None)
                .and_then(|_| writer.timeline.outcome(writer.count))
        })
    }

    fn path(&self, is_upload: bool, bytes: usize) -> TransferPath {
        let never_lost = self.executor().status().never_lost;
        TransferPath::choose(is_upload, bytes, never_lost, helpers::current_task().is_some())
    }

    /// Runs a direct or chunked transfer: a download if it has `writers`, and else an upload. After
    /// the outer error nothing has changed.
    ///
    /// # Safety
    /// `slice` must be valid for the length of `device`, and for writing in a download.
    unsafe fn run(
        &self,
        path: TransferPath,
        slice: NonNull<u8>,
        device: &View,
        writers: Option<&mut Points>,
    ) -> Result<Result<()>> {
        let is_upload = writers.is_none();
        let (host, own) = (Some(Place::Host(HostPointer(slice))), place(device, self.executor()));
        let mode = if is_upload { Mode::Replace } else { Mode::Read };
        let (work, _borrowed_slice) = match path {
            TransferPath::Chunked => {
                // SAFETY: the caller's promise lasts longer than the `BorrowedSlice`.
                unsafe { self.in_chunks(slice, device, mode) }.map(|(work, it)| (work, Some(it)))?
            }
            _ if is_upload => (Work::linear_copy(host, own, device.len), None),
            _ => (Work::linear_copy(own, host, device.len), None),
        };
        let accesses = [device.access(mode)];
        let command = Command { writers, only_if_idle: is_upload, ..Command::new(work, &accesses) };
        Ok(self.finish(self.submit(command)?.count))
    }

    fn check_transfer(&self, view: &View, operation: &str) -> Result<()> {
        self.executor().check()?;
        if view.is_on(self.executor()) {
            return Ok(());
        }
        let error = invalid!("the buffer is on {}, which is another context", view.executor());
        Err(self.report(error.with_fix("use a stream of that device, or `copy`"), operation))
    }

    pub(super) fn staging(&self, bytes: usize) -> Result<View> {
        View::allocate::<u8>(self.executor(), Location::Host, bytes, User::Unknown)
    }

    /// A copy between this device and host memory, both of the same length.
    pub(super) fn copy_staged(
        &self,
        source: &View,
        target: &View,
        for_guard: bool,
        writers: Option<&mut Points>,
    ) -> Result<Accepted> {
        let executor = self.executor();
        let work = Work::linear_copy(place(source, executor), place(target, executor), source.len);
        let accesses = [source.access(Mode::Read), target.access(Mode::Replace)];
        self.submit(Command { writers, for_guard, ..Command::new(work, &accesses) })
    }
}
