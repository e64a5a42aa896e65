//! Memory that core did not allocate.

use std::ffi::c_void;
use std::ops::Range;

use bytemuck::Pod;

use super::buffer::Buffer;
use super::view::View;
use crate::contract::foreign::{AdoptRequest, Owner};
use crate::error::{Result, invalid};
use crate::executor::Executor;
use crate::order::command::Allocation;
use crate::order::point::Points;
use crate::order::tracker::Tracker;
use crate::pool::block::{Block, Location, Origin};
use crate::pool::cache::User;

impl Executor {
    /// Wraps a range of elements of device memory that was allocated elsewhere as a buffer. `owner`
    /// is dropped, on a helper thread, once the buffer is gone and its work has finished.
    ///
    /// `handle` is an address on the host, a `CUdeviceptr` in CUDA, or a `cl_mem` of
    /// [this context](Self::native_context) in OpenCL.
    ///
    /// # Errors
    /// The backend adopts no memory, or the elements are not aligned.
    ///
    /// # Safety
    /// The elements must be initialised, and valid for as long as `owner` lives. Unless the buffer
    /// is [frozen](Buffer::freeze) they must be writable. Only uses through this buffer are ordered,
    /// so any other must not conflict with those.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// let mut data = vec![1u32, 2, 3, 4];
    /// let address = data.as_mut_ptr().cast();
    /// // SAFETY: the buffer owns the vector, which nothing else uses from now on.
    /// let buffer = unsafe { executor.adopt::<u32>(address, 1..3, data)? };
    /// assert_eq!(stream.download(&buffer)?, [2, 3]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub unsafe fn adopt<T: Pod>(
        &self,
        handle: *mut c_void,
        elements: Range<usize>,
        owner: impl Send + 'static,
    ) -> Result<Buffer<T>> {
        let (owner, bytes) = (Owner::new(owner), elements.end.checked_mul(size_of::<T>()));
        let bytes =
            bytes.filter(|bytes| elements.start <= elements.end && *bytes <= isize::MAX as usize);
        let wrong = || {
            self.status().report(invalid!("{elements:?} is no range of elements"), "adopt memory")
        };
        let request = AdoptRequest::new(handle, bytes.ok_or_else(wrong)?, owner);
        // SAFETY: the caller's promise.
        Buffer::from_view(unsafe { self.adopt_bytes(&request)? }.cast::<T>()?).view(elements)
    }

    /// # Safety
    /// As for [`adopt`](Self::adopt).
    pub(crate) unsafe fn adopt_bytes(&self, request: &AdoptRequest) -> Result<View> {
        self.check()?;
        if request.bytes == 0 {
            return View::allocate::<u8>(self, Location::Device, 0, User::Unknown);
        }
        let adopted = match request.handle.is_null() {
            true => Err(invalid!("the handle is null")),
            // SAFETY: the caller's promise.
            false => unsafe { self.context().backend.adopt(request) },
        };
        let (memory, offset) =
            adopted.map_err(|error| self.status().report(error, "adopt memory"))?;
        let span = Allocation::new(memory, offset + request.bytes).into();
        let indivisible = self.context().device_pool.rules.indivisible;
        let block = Block::new(
            Some(span),
            offset + request.bytes,
            Tracker::new(indivisible, Points::new()),
            Location::Device,
            Origin::Foreign,
        );
        Ok(View::of(block, self, offset..offset + request.bytes))
    }
}
