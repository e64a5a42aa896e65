//! Makes the library inert in a forked child, where its threads are gone and its locks may be held.

use crate::sync::atomic::{AtomicBool, Ordering};
use std::mem::ManuallyDrop;
use std::ops::Deref;

use crate::error::{Error, ErrorKind, Result};

static FORKED: AtomicBool = AtomicBool::new(false);

/// Registers the fork handler, so that children of this process count as forked from now on.
pub(crate) fn watch() {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            FORKED.store(true, Ordering::Relaxed);
        }
        static WATCHING: std::sync::Once = std::sync::Once::new();
        // SAFETY: the handler only stores to an atomic, which is allowed between fork and exec.
        WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    }
}

#[inline]
pub(crate) fn in_child() -> bool {
    FORKED.load(Ordering::Relaxed)
}

/// Every public call does this before it takes a lock, and so should crates that build on core.
///
/// # Errors
/// The process was forked after a platform had been used.
#[inline]
pub fn check() -> Result<()> {
    if in_child() { Err(forked()) } else { Ok(()) }
}

#[cold]
fn forked() -> Error {
    Error::new(ErrorKind::Forked, "this process was forked after a platform had been used")
        .with_fix("fork before the first use, or start a new program")
}

/// A backend's object, whose destructor does not run in a forked child.
#[derive(Clone)]
pub(crate) struct ParentOwned<T>(ManuallyDrop<T>);

impl<T> ParentOwned<T> {
    pub fn new(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }
}

impl<T> Deref for ParentOwned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for ParentOwned<T> {
    fn drop(&mut self) {
        if !in_child() {
            // SAFETY: this is the only place that drops the value, and nothing uses it afterwards.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}
