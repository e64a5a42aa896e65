//! Host code as a command of a stream.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use bytemuck::Pod;

use super::handle::Stream;
use crate::error::{Error, Result, UserError};
use crate::memory::host_buffer::HostBuffer;
use crate::memory::view::View;
use crate::order::command::{Command, HostPointer, Work};
use crate::order::tracker::Mode;
use crate::{fork, helpers};

type CallbackResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// A callback's error. Our last reference to it can be dropped under any lock, and it may own a
/// buffer, so a helper thread drops it.
struct CallbackError(ManuallyDrop<Box<UserError>>);

impl AsRef<UserError> for CallbackError {
    fn as_ref(&self) -> &UserError {
        &**self.0
    }
}

impl Drop for CallbackError {
    fn drop(&mut self) {
        if !fork::in_child() {
            // SAFETY: this is the only place that takes the error, and nothing uses it afterwards.
            let error = unsafe { ManuallyDrop::take(&mut self.0) };
            helpers::run(Box::new(|| drop(error)));
        }
    }
}

fn failure(error: Box<UserError>) -> Error {
    Error::from_callback(CallbackError(ManuallyDrop::new(error)))
}

impl Stream {
    /// Runs `callback` on a helper thread after the stream's earlier work and before its later
    /// work. It may block, and it may use this library. Its error or panic fails the stream.
    ///
    /// It must not wait for work that is ordered after it. On its own stream, trying gives an
    /// error.
    ///
    /// # Errors
    /// The stream is known to have failed. The callback is then dropped without running.
    ///
    /// ```
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// stream.callback(move || Ok(sender.send("done")?))?;
    /// stream.synchronize()?;
    /// assert_eq!(receiver.try_recv(), Ok("done"));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn callback(
        &self,
        callback: impl FnOnce() -> CallbackResult + Send + 'static,
    ) -> Result<()> {
        let work = Work::callback(true, || callback().map_err(failure));
        self.submit(Command::new(work, &[]))?.check()
    }

    /// A [`callback`](Self::callback) that reads a host buffer, ordered like any other reader.
    ///
    /// # Errors
    /// The stream is known to have failed, or the buffer is mapped for writing.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// let (host, (sender, sums)) = (executor.alloc_host::<u32>(3)?, std::sync::mpsc::channel());
    /// stream.copy(&stream.upload(&[1, 2, 3])?, &host)?;
    /// stream.callback_reading(&host, move |values| Ok(sender.send(values.iter().sum::<u32>())?))?;
    /// assert_eq!(sums.recv(), Ok(6));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn callback_reading<T: Pod>(
        &self,
        buffer: &HostBuffer<T>,
        callback: impl FnOnce(&[T]) -> CallbackResult + Send + 'static,
    ) -> Result<()> {
        self.callback_on(&buffer.view, Mode::Read, |elements| {
            // SAFETY: see `callback_on`; the command is ordered against all writers.
            callback(unsafe { elements.as_ref() })
        })
    }

    /// A [`callback`](Self::callback) that writes a host buffer, ordered like any other writer.
    ///
    /// # Errors
    /// The stream is known to have failed, or the buffer is mapped.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// let host = executor.alloc_host::<u32>(2)?;
    /// stream.callback_writing(&host, |values| {
    ///     values.fill(7);
    ///     Ok(())
    /// })?;
    /// assert_eq!(*host.map()?, [7, 7]); // waits for the callback
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn callback_writing<T: Pod>(
        &self,
        buffer: &HostBuffer<T>,
        callback: impl FnOnce(&mut [T]) -> CallbackResult + Send + 'static,
    ) -> Result<()> {
        self.callback_on(&buffer.view, Mode::Update, |mut elements| {
            // SAFETY: see `callback_on`; the command is ordered against all readers and writers.
            callback(unsafe { elements.as_mut() })
        })
    }

    /// The elements are aligned and initialised, as those of every host buffer are, and the
    /// command's entry in the tracker keeps them allocated while `callback` runs.
    fn callback_on<T: Pod>(
        &self,
        view: &View,
        mode: Mode,
        callback: impl FnOnce(NonNull<[T]>) -> CallbackResult + Send + 'static,
    ) -> Result<()> {
        let (pointer, len) = (view.host_pointer(), view.len / size_of::<T>());
        let run = move || {
            let first = pointer.map_or(NonNull::dangling(), |HostPointer(first)| first.cast());
            callback(NonNull::slice_from_raw_parts(first, len)).map_err(failure)
        };
        let access = pointer.map(|_| view.access(mode));
        self.submit(Command::new(Work::callback(true, run), access.as_slice()))?.check()
    }
}
