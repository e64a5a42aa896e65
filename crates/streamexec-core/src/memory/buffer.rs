//! Device memory.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::view::{View, buffer_basics};
use crate::error::Result;
use crate::executor::Executor;
use crate::pool::block::Location;
use crate::pool::cache::User;

/// A shared handle to elements in a device's memory.
///
/// Clones and views share the memory. It can be dropped at any time, on any thread: the memory is
/// not used for anything else until the work that uses it has finished.
///
/// ```
/// let stream = streamexec::open("host")?.stream()?;
/// let buffer = stream.upload(&[1u32, 2, 3, 4])?;
/// stream.fill(&buffer.view(1..3)?, 9)?;
/// assert_eq!(stream.download(&buffer)?, [1, 9, 9, 4]);
/// # Ok::<(), streamexec::Error>(())
/// ```
pub struct Buffer<T> {
    pub(crate) view: View,
    element: PhantomData<fn() -> T>,
}

buffer_basics!(Buffer, "alloc");

impl<T: Pod> Buffer<T> {
    /// Whether the host reaches its memory as it is, so that [mapping](Self::map) it needs no driver.
    /// An empty buffer is in no memory.
    pub fn is_in_host_memory(&self) -> bool {
        self.view.host_pointer().is_some()
    }
}

impl Executor {
    /// Allocates `len` elements with unspecified contents.
    ///
    /// [`Stream::alloc`](crate::Stream::alloc) reuses memory sooner, if the stream is known.
    ///
    /// # Errors
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the device is full now, and
    /// [`TooLarge`](crate::ErrorKind::TooLarge) if the buffer can never fit.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// let buffer = executor.alloc::<f32>(1024)?;
    /// assert_eq!(buffer.len(), 1024);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    #[inline]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        View::allocate::<T>(self, Location::Device, len, User::Unknown).map(Buffer::from_view)
    }
}
