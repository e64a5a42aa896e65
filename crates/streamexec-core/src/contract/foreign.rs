//! What comes from outside: memory and streams that somebody else made, and whoever keeps them alive.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use crate::sync::Mutex;

use super::monitor::Monitor;
use crate::{fork, helpers};

/// Keeps a value alive until its last clone is dropped, which may be on any thread and under any
/// lock. A helper thread then drops the value itself.
#[derive(Clone)]
pub struct Owner(#[expect(dead_code, reason = "it is only kept")] Arc<dyn Send + Sync>);

struct Deferred<T: Send + 'static>(Mutex<ManuallyDrop<T>>);

impl<T: Send + 'static> Drop for Deferred<T> {
    fn drop(&mut self) {
        if !fork::in_child() {
            // SAFETY: this is the only place that takes it, and nothing uses it afterwards.
            let thing = unsafe { ManuallyDrop::take(self.0.get_mut()) };
            _ = helpers::start();
            helpers::run(Box::new(|| drop(thing)));
        }
    }
}

impl Owner {
    /// Takes ownership of a value.
    pub fn new(thing: impl Send + 'static) -> Self {
        Self(Arc::new(Deferred(Mutex::new(ManuallyDrop::new(thing)))))
    }

    /// An owner that drops the value on the thread that drops its last clone.
    pub(crate) fn dropped_inline(thing: impl Send + Sync + 'static) -> Self {
        Self(Arc::new(thing))
    }
}

/// What memory to adopt.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AdoptRequest {
    /// What [`Memory::handle`](crate::backend::Memory::handle) would give, or else a host address.
    pub handle: *mut c_void,
    /// How many bytes from there are used: at least one.
    pub bytes: usize,
    /// It is ordinary host memory, which nothing will write and which may be write-protected.
    pub constant_host: bool,
    /// What has to be kept for as long as the driver may touch the memory.
    pub owner: Owner,
}

impl AdoptRequest {
    /// Memory of the device, which may be written.
    pub fn new(handle: *mut c_void, bytes: usize, owner: Owner) -> Self {
        Self { handle, bytes, constant_host: false, owner }
    }
}

/// What stream to borrow.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BorrowRequest {
    /// What [`Stream::handle`](crate::backend::Stream::handle) would give.
    pub handle: *mut c_void,
    /// What has to be kept for as long as the stream is used.
    pub owner: Owner,
    /// Where the stream reports failed commands.
    pub monitor: Monitor,
}

impl BorrowRequest {
    /// This stream.
    pub fn new(handle: *mut c_void, owner: Owner, monitor: Monitor) -> Self {
        Self { handle, owner, monitor }
    }
}

crate::text::debug_as_name!(Owner);
