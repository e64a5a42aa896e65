//! Errors.

use streamexec_core::{Error, ErrorKind, Result};

use super::sized::{SizePrefixed, code_of, value_of};
use super::text::{self, StringArena};
use crate::table::*;

const KINDS: [(u64, ErrorKind); 14] = [
    (SX_ERROR_DRIVER, ErrorKind::Driver),
    (SX_ERROR_LIBRARY_MISSING, ErrorKind::LibraryMissing),
    (SX_ERROR_INIT_FAILED, ErrorKind::InitFailed),
    (SX_ERROR_NO_DEVICES, ErrorKind::NoDevices),
    (SX_ERROR_INVALID_ARGUMENT, ErrorKind::InvalidArgument),
    (SX_ERROR_CONFLICT, ErrorKind::Conflict),
    (SX_ERROR_UNSUPPORTED, ErrorKind::Unsupported),
    (SX_ERROR_OUT_OF_MEMORY, ErrorKind::OutOfMemory),
    (SX_ERROR_TOO_LARGE, ErrorKind::TooLarge),
    (SX_ERROR_BUSY, ErrorKind::Busy),
    (SX_ERROR_TIMED_OUT, ErrorKind::TimedOut),
    (SX_ERROR_COMPILE, ErrorKind::Compile),
    (SX_ERROR_FAILED, ErrorKind::Failed),
    (SX_ERROR_LOST, ErrorKind::Lost),
];

#[repr(C)]
struct Owned(sx_error, StringArena);

/// Converts an error for the other side, which has to release it.
#[cold]
pub(crate) fn to_raw(error: &Error) -> *const sx_error {
    unsafe extern "C" fn release(error: *const sx_error) {
        // SAFETY: it is the first field of the box below, and is released once.
        drop(unsafe { Box::from_raw(error.cast::<Owned>().cast_mut()) });
    }
    let mut strings = StringArena::default();
    let raw = sx_error {
        code: code_of(&KINDS, &error.kind()),
        message: strings.one(error.reason()),
        driver_code: error.code().unwrap_or(0),
        fix: strings.optional(error.fix()),
        log: strings.optional(error.log()),
        operation: strings.optional(error.operation()),
        release: Some(release),
        ..SizePrefixed::blank()
    };
    Box::into_raw(Box::new(Owned(raw, strings))).cast()
}

/// Copies and releases an error, if there is one.
#[inline]
pub(crate) unsafe fn check(error: *const sx_error) -> Result<()> {
    // SAFETY: the caller's promise.
    if error.is_null() { Ok(()) } else { Err(unsafe { from_raw(error) }) }
}

#[cold]
unsafe fn from_raw(theirs: *const sx_error) -> Error {
    // SAFETY: the caller's promise, and all is copied before the release.
    let (raw, [message, fix, log, operation]) = unsafe {
        let raw = sx_error::read(theirs);
        let strings = [raw.message, raw.fix, raw.log, raw.operation].map(|at| text::optional(at));
        raw.release.inspect(|release| release(theirs));
        (raw, strings)
    };
    let kind = value_of(&KINDS, raw.code).unwrap_or(ErrorKind::Driver);
    let error = Error::new(
        kind,
        message.as_deref().unwrap_or("the library's error has no message, or no size"),
    );
    let code = Some(raw.driver_code).filter(|code| *code != 0);
    let error = code.into_iter().fold(error, Error::with_code);
    let error = fix.into_iter().fold(error, Error::with_fix);
    let error = log.into_iter().fold(error, Error::with_log);
    operation.into_iter().fold(error, Error::during)
}
