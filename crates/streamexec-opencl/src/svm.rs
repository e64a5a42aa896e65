//! Shared virtual memory: buffers with addresses, which other buffers can hold.

use std::ffi::c_void;
use std::sync::Arc;

use cl3::memory::{CL_MEM_READ_WRITE, svm_alloc, svm_free};
use streamexec_core::bytemuck::Pod;
use streamexec_core::{Buffer, Error, ErrorKind, Result};

use crate::context::Context;
use crate::driver::checked_call;

/// The address at which kernels in OpenCL C find a buffer's first element. An empty buffer's is 0.
///
/// A launch that follows such a pointer has to name the buffer with
/// [`indirect`](streamexec_core::Arg::indirect). The host uses the buffer like any other.
///
/// # Errors
/// The buffer's device was not opened with the option `svm=on`.
///
/// ```no_run
/// # use streamexec::{DeviceOptions, Options, Selector};
/// let options = DeviceOptions::parse(&Options::new().with("svm", "on"))?;
/// let stream = Selector::new("opencl").with_options(options).open()?.stream()?;
/// let leaf = stream.upload(&[1.0f32, 2.0])?;
/// let table = stream.upload(&[streamexec::opencl::svm_address(&leaf)?])?;
/// # Ok::<(), streamexec::Error>(())
/// ```
pub fn svm_address<T: Pod>(buffer: &Buffer<T>) -> Result<u64> {
    match buffer.extension::<Svm>() {
        Some(svm) => Ok((svm.start.addr() + buffer.allocation_offset()) as u64),
        None if buffer.is_empty() => Ok(0),
        None => {
            let cause =
                format!("a buffer of {} is not in shared virtual memory", buffer.executor());
            Err(Error::new(ErrorKind::Unsupported, cause)
                .with_fix("open an OpenCL device with the option svm=on"))
        }
    }
}

/// One coarse-grain allocation, which is the kind that every such device has.
pub(crate) struct Svm {
    pub start: *mut c_void,
    context: Arc<Context>,
}

// SAFETY: it owns the allocation and never touches the bytes itself.
unsafe impl Send for Svm {}
// SAFETY: as above.
unsafe impl Sync for Svm {}

impl Svm {
    pub fn allocate(context: &Arc<Context>, bytes: usize, alignment: usize) -> Result<Self> {
        // SAFETY: the context is alive. An alignment of 0 asks for the largest that OpenCL offers.
        let allocate = || unsafe { svm_alloc(context.handle.raw(), CL_MEM_READ_WRITE, bytes, 0) };
        // The call gives no reason, and core has checked the size against the device's limit.
        let start = checked_call("clSVMAlloc", allocate)
            .map_err(|_| Error::new(ErrorKind::OutOfMemory, "clSVMAlloc gave no memory"))?;
        let svm = Self { start, context: context.clone() };
        if !start.addr().is_multiple_of(alignment) {
            let cause = "the driver aligns shared virtual memory less than it declares for buffers";
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        Ok(svm)
    }
}

impl Drop for Svm {
    fn drop(&mut self) {
        // SAFETY: core drops memory only once no command uses it, and its buffer has been released.
        let free = || unsafe { svm_free(self.context.handle.raw(), self.start) };
        if let Err(error) = checked_call("clSVMFree", free) {
            tracing::warn!(%error, "the driver kept shared virtual memory");
        }
    }
}
