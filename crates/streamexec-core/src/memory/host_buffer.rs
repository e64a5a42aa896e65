//! Host memory that devices can copy to and from while the caller goes on.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::guard::{HostAccess, ReadGuard, WriteGuard};
use super::view::{View, buffer_basics};
use crate::error::{Result, invalid};
use crate::executor::Executor;
use crate::order::tracker::Mode;
use crate::pool::block::Location;
use crate::pool::cache::User;

/// A shared handle to elements in host memory, pinned for its executor's device where that helps.
///
/// Any stream of any platform can copy to and from it. The host reaches it through guards.
///
/// ```
/// let executor = streamexec::open("host")?;
/// let stream = executor.stream()?;
/// let (device, host) = (stream.upload(&[1u8, 2, 3])?, executor.alloc_host(3)?);
/// stream.copy(&device, &host)?; // returns at once
/// assert_eq!(*host.map()?, [1, 2, 3]); // waits for the copy
/// # Ok::<(), streamexec::Error>(())
/// ```
pub struct HostBuffer<T> {
    pub(crate) view: View,
    element: PhantomData<fn() -> T>,
}

buffer_basics!(HostBuffer, "alloc_host");

impl<T: Pod> HostBuffer<T> {
    /// Waits for the work that writes these elements, and lets the host read them.
    ///
    /// # Errors
    /// That work failed, or a guard for writing them is alive.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// let host = executor.alloc_host::<u8>(2)?;
    /// stream.copy(&stream.upload(&[1, 2])?, &host)?;
    /// assert_eq!(*host.map()?, [1, 2]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn map(&self) -> Result<ReadGuard<T>> {
        ReadGuard::new(HostAccess::new(&self.view, Mode::Read)?)
    }

    /// Waits for the work that uses these elements, and lets the host read and write them.
    ///
    /// # Errors
    /// Work that should have written them failed, or another guard for them is alive.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// let host = executor.alloc_host::<u8>(3)?;
    /// host.map_mut()?[1] = 7;
    /// assert_eq!(*host.map()?, [0, 7, 0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn map_mut(&self) -> Result<WriteGuard<T>> {
        WriteGuard::new(HostAccess::new(&self.view, Mode::Update)?)
    }

    /// Waits for the work that uses these elements, and replaces them, even if that work failed.
    ///
    /// # Errors
    /// The lengths differ, or a guard for the elements is alive.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// let (host, device) = (executor.alloc_host::<u8>(2)?, stream.alloc(2)?);
    /// host.copy_from_slice(&[1, 2])?;
    /// stream.copy(&host, &device)?;
    /// assert_eq!(stream.download(&device)?, [1, 2]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn copy_from_slice(&self, data: &[T]) -> Result<()> {
        if data.len() != self.len() {
            let error =
                invalid!("the source has {} elements, the target {}", data.len(), self.len());
            return Err(self.executor().status().report(error, "copy"));
        }
        WriteGuard::new(HostAccess::new(&self.view, Mode::Replace)?)?.copy_from_slice(data);
        Ok(())
    }
}

impl Executor {
    /// Allocates `len` zeroed elements of host memory.
    ///
    /// # Errors
    /// The system has no room.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// let host = executor.alloc_host::<u32>(3)?;
    /// assert_eq!(*host.map()?, [0, 0, 0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn alloc_host<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        let view = View::allocate::<T>(self, Location::Host, len, User::Unknown)?;
        WriteGuard::<u8>::new(HostAccess::new(&view, Mode::Replace)?)?.fill(0);
        Ok(HostBuffer::from_view(view))
    }
}
