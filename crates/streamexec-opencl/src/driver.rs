//! The driver's entry points, handles and error codes.
//!
//! `opencl3`'s owning types panic when a release fails, and its queues make an event for every
//! command. So it only describes devices here, and the rest goes through `cl3` beneath it.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};

use cl3::error_codes::{self as code, error_text};
use parking_lot::Mutex;
use streamexec_core::{Error, ErrorKind, Result};

/// Set for good once a driver is in use that two threads must not call at once.
static SERIAL: AtomicBool = AtomicBool::new(false);

pub(crate) fn serialise_calls() {
    SERIAL.store(true, Ordering::Relaxed);
}

#[inline]
pub(crate) fn is_serial() -> bool {
    SERIAL.load(Ordering::Relaxed)
}

/// Makes one of `cl3`'s calls, and names it if it fails.
#[inline]
pub(crate) fn checked_call<T>(name: &str, call: impl FnOnce() -> Result<T, i32>) -> Result<T> {
    static CALL_LOCK: Mutex<()> = Mutex::new(());
    let _lock = is_serial().then(|| CALL_LOCK.lock());
    call().map_err(|status| error(name, status))
}

/// Calls an entry point whose result is a status.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::checked_call(stringify!($name), || {
            match cl3::load_library().as_ref().ok().and_then(|api| api.$name($($argument),*)) {
                Some(0) => Ok(()),
                status => Err(status.unwrap_or(cl3::error_codes::DLOPEN_FUNCTION_NOT_AVAILABLE)),
            }
        })
    };
}
pub(crate) use call;

#[cold]
pub(crate) fn error(call: &str, status: i32) -> Error {
    let kind = match status {
        code::CL_MEM_OBJECT_ALLOCATION_FAILURE | code::CL_OUT_OF_HOST_MEMORY => {
            ErrorKind::OutOfMemory
        }
        code::CL_OUT_OF_RESOURCES if call == "clCreateBuffer" => ErrorKind::OutOfMemory,
        code::CL_BUILD_PROGRAM_FAILURE | code::CL_INVALID_BINARY => ErrorKind::Compile,
        code::CL_INVALID_BUILD_OPTIONS
        | code::CL_INVALID_KERNEL_NAME
        | code::CL_INVALID_ARG_SIZE
        | code::CL_INVALID_ARG_VALUE
        | code::CL_INVALID_WORK_GROUP_SIZE
        | code::CL_INVALID_WORK_ITEM_SIZE
        | code::CL_INVALID_GLOBAL_WORK_SIZE => ErrorKind::InvalidArgument,
        code::DLOPEN_FUNCTION_NOT_AVAILABLE => {
            return Error::new(ErrorKind::InitFailed, format_args!("the loader has no {call}"))
                .with_fix("install a loader for OpenCL 1.2 or later");
        }
        _ => ErrorKind::Driver,
    };
    Error::new(kind, format_args!("{call} gave {}", error_text(status))).with_code(status.into())
}

type Release = unsafe fn(*mut c_void) -> Result<(), i32>;

/// One reference to an object of the driver.
pub(crate) struct Handle {
    raw: *mut c_void,
    release: Release,
}

// SAFETY: since OpenCL 1.1, any thread may make any call, but for setting a kernel's arguments,
// which `ClKernel` does under a lock.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// # Safety
    /// The caller must own a reference to `raw`, and `release` must be the call for its kind.
    pub unsafe fn new(raw: *mut c_void, release: Release) -> Self {
        Self { raw, release }
    }

    #[inline]
    pub fn raw(&self) -> *mut c_void {
        self.raw
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: this is the reference that `new` was given, and it is not used again.
        if let Err(error) = checked_call("a release", || unsafe { (self.release)(self.raw) }) {
            tracing::warn!(%error, "the driver kept an object");
        }
    }
}
