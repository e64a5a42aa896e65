//! Errors as they cross the boundary, in both directions. No panic crosses it.

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::ptr;

use anyhow::{Result, bail};

use super::sys::{FIRST_API, ORT_FAIL, Status, api};

fn caught<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    streamexec::Error::catch_panic(work)?
}

/// Runs the body of one of our functions, and turns its error or panic into a status.
pub fn report(work: impl FnOnce() -> Result<()>) -> Status {
    let Err(error) = caught(work) else { return ptr::null_mut() };
    let message = c_string(&format!("streamexec: {error:#}"));
    // SAFETY: the runtime copies the message.
    unsafe { (FIRST_API.wait().CreateStatus)(ORT_FAIL, message.as_ptr()) }
}

/// The same for a function that has no way to report a failure.
pub fn or_default<T: Default>(work: impl FnOnce() -> Result<T>) -> T {
    caught(work).unwrap_or_default()
}

/// Takes over a status that the runtime has returned.
pub unsafe fn check(status: Status) -> Result<()> {
    if status.is_null() {
        return Ok(());
    }
    // SAFETY: the status is ours to read and release.
    let message = unsafe {
        let message = text((api().GetErrorMessage)(status));
        (api().ReleaseStatus)(status);
        message
    };
    bail!(message)
}

/// Calls a function of the runtime that returns its result through a pointer.
pub unsafe fn result<T>(call: impl FnOnce(*mut T) -> Status) -> Result<T> {
    let mut result = MaybeUninit::zeroed();
    // SAFETY: these results are numbers and pointers, for which zeros are valid too.
    unsafe { check(call(result.as_mut_ptr())).map(|()| result.assume_init()) }
}

/// Null is the empty text.
pub unsafe fn text(pointer: *const c_char) -> String {
    match pointer.is_null() {
        true => String::new(),
        // SAFETY: the runtime's strings end in a NUL.
        false => unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned(),
    }
}

/// An empty array may be null.
pub unsafe fn array<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}
