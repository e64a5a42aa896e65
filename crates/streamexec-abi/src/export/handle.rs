//! Rust objects behind opaque handles, and calls that let no panic out.

use std::ptr;

use streamexec_core::{Error, ErrorKind, Result};

use crate::convert::error::to_raw;
use crate::table::sx_error;

/// A kind of handle, and what this side keeps behind it.
pub(super) trait Opaque: Sized {
    type Object;
}

/// Hands an object to the runtime.
///
/// # Safety
/// `out` must be valid.
pub(super) unsafe fn write_handle<T: Opaque>(object: T::Object, out: *mut *mut T) {
    // SAFETY: the caller's promise.
    unsafe { *out = Box::into_raw(Box::new(object)).cast() }
}

/// # Safety
/// The handle must have been handed out, and not be destroyed during `'a`.
#[inline]
pub(super) unsafe fn object<'a, T: Opaque>(handle: *mut T) -> &'a T::Object {
    // SAFETY: the caller's promise.
    unsafe { &*handle.cast() }
}

pub(super) unsafe extern "C" fn destroy<T: Opaque>(handle: *mut T) {
    // SAFETY: the runtime destroys each handle once.
    let object = unsafe { Box::from_raw(handle.cast::<T::Object>()) };
    _ = Error::catch_panic(|| drop(object));
}

/// Runs an entry's body, and returns its error or null. A panic becomes an error.
#[inline]
pub(super) fn catch_errors(work: impl FnOnce() -> Result<()>) -> *const sx_error {
    error_or_null(Error::catch_panic(work).flatten())
}

/// Like `catch_errors`, but a panic loses the device, since nobody knows what was submitted to it.
#[inline]
pub(super) fn catch_errors_or_lose(work: impl FnOnce() -> Result<()>) -> *const sx_error {
    let lost = |panic: Error| Err(Error::new(ErrorKind::Lost, panic.reason()));
    error_or_null(Error::catch_panic(work).unwrap_or_else(lost))
}

#[inline]
fn error_or_null(result: Result<()>) -> *const sx_error {
    result.err().map_or(ptr::null(), |error| to_raw(&error))
}
