//! The ways to get a stream.

use std::ffi::c_void;
use std::sync::Arc;

use super::handle::Stream;
use crate::contract::executor::StreamRequest;
use crate::contract::foreign::{BorrowRequest, Owner};
use crate::device::config::Priority;
use crate::error::Result;
use crate::executor::Executor;
use crate::graph::recorder::Recorder;

impl Executor {
    /// Creates a stream. Dropping it does not wait for its work, or cancel it.
    ///
    /// # Errors
    /// The device is lost, or the driver refuses.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// let (copies, compute) = (executor.stream()?, executor.stream()?);
    /// let buffer = copies.upload(&[1u8, 2])?;
    /// drop(copies); // the upload still happens
    /// assert_eq!(compute.download(&buffer)?, [1, 2]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with_priority(Priority::Normal)
    }

    /// Creates a stream whose work goes before or after that of others.
    ///
    /// # Errors
    /// The device is lost, or the driver refuses.
    ///
    /// ```
    /// # use streamexec::Priority;
    /// # let executor = streamexec::open("host")?;
    /// let urgent = executor.stream_with_priority(Priority::High)?;
    /// assert_eq!(urgent.priority(), Priority::High);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn stream_with_priority(&self, priority: Priority) -> Result<Stream> {
        Stream::new(self, priority, None, None)
    }

    /// Wraps a stream that was created elsewhere: a `CUstream`, or an in-order `cl_command_queue`,
    /// of [this context](Self::native_context). `owner` is dropped once the stream and its work are
    /// gone.
    ///
    /// Our commands take their places among those that others queue there, unless they are held back
    /// behind a callback or another device. To wait for the others' too, [record](Stream::record).
    ///
    /// The `streamexec` crate's examples `beside_cudarc` and `beside_opencl3` each borrow one.
    ///
    /// # Errors
    /// The backend has no native streams, or it can tell that this one does not suit.
    ///
    /// # Safety
    /// The handle must be such a stream, and be valid for as long as `owner` lives. Nobody may have
    /// the driver capture it into a graph meanwhile.
    pub unsafe fn borrow_stream(
        &self,
        handle: *mut c_void,
        owner: impl Send + 'static,
    ) -> Result<Stream> {
        let (backend, owner) = (&self.context().backend, Owner::new(owner));
        // SAFETY: the caller's promise.
        let borrow = |request: &StreamRequest| unsafe {
            backend.borrow_stream(&BorrowRequest::new(
                handle,
                owner.clone(),
                request.monitor.clone(),
            ))
        };
        Stream::new(self, Priority::Normal, Some(&borrow), None)
    }

    pub(super) fn recording_stream(&self, recorder: Arc<Recorder>) -> Result<Stream> {
        Stream::new(self, Priority::Normal, None, Some(recorder))
    }
}
