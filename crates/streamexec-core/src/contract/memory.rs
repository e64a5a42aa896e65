//! The backend's side of an allocation.

use std::alloc::{self, Layout};
use std::any::{Any, TypeId};
use std::ffi::c_void;
use std::ptr::NonNull;

use super::event::downcast;
use crate::error::{Error, ErrorKind, Result};

/// One allocation. It keeps its context alive, and dropping it frees it.
///
/// Core drops it only when no device uses it any more.
///
/// # Safety
/// A pointer from `host_pointer` must stay valid for reading and writing the whole allocation, and
/// must point at initialised bytes, aligned as the device's description says. Each method must do
/// as its documentation says, and give the same answer each time.
pub unsafe trait Memory: Any + Send + Sync {
    /// Where the host finds these bytes, if it can use them at any time with no mapping.
    fn host_pointer(&self) -> Option<NonNull<u8>> {
        None
    }

    /// The driver's handle for it. The default is its host pointer, or else null.
    fn handle(&self) -> *mut c_void {
        self.host_pointer().map_or(std::ptr::null_mut(), |start| start.as_ptr().cast())
    }

    /// The extension whose type has this id, if the allocation offers it.
    fn extension(&self, id: TypeId) -> Option<&dyn Any> {
        _ = id;
        None
    }
}

downcast!(Memory);

/// Bytes of an allocation. They are within its bounds, and there is at least one.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Region<'a> {
    /// The allocation, which came from the executor that gets this region. In a copy it may also be
    /// from another executor, which that one
    /// [`copies_with`](crate::backend::Executor::copies_with).
    pub memory: &'a dyn Memory,
    /// Where the bytes start.
    pub offset: usize,
    /// How many there are.
    pub len: usize,
}

impl<'a> Region<'a> {
    /// `len` bytes from `offset`.
    #[inline]
    pub fn new(memory: &'a dyn Memory, offset: usize, len: usize) -> Self {
        Self { memory, offset, len }
    }
}

/// Zeroed, aligned memory from the process's heap.
#[derive(Debug)]
pub struct HeapMemory {
    base: NonNull<u8>,
    layout: Layout,
    start: NonNull<u8>,
}

// SAFETY: it owns its bytes and never touches them itself.
unsafe impl Send for HeapMemory {}
// SAFETY: as above.
unsafe impl Sync for HeapMemory {}

impl HeapMemory {
    /// Allocates `bytes` bytes, aligned to `alignment` rounded up to a power of two, and to 64.
    ///
    /// # Errors
    /// The heap has no room.
    ///
    /// ```
    /// let memory = streamexec::backend::HeapMemory::zeroed(100, 256)?;
    /// assert_eq!(memory.as_ptr().addr() % 256, 0);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn zeroed(bytes: usize, alignment: usize) -> Result<Self> {
        let full = || Error::new(ErrorKind::OutOfMemory, "the system has no more memory to give");
        let alignment = alignment.max(64).checked_next_power_of_two().ok_or_else(full)?;
        // Aligning by hand lets the allocator use calloc, which touches no page before its use.
        let padded = bytes.checked_add(alignment).ok_or_else(full)?;
        let layout = Layout::array::<u8>(padded).map_err(|_| full())?;
        // SAFETY: the layout is at least 64 bytes.
        let base = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(full)?;
        let padding = base.addr().get().wrapping_neg() % alignment;
        // SAFETY: the padding is less than the `alignment` bytes that were added.
        Ok(Self { base, layout, start: unsafe { base.add(padding) } })
    }

    /// Its first byte.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

// SAFETY: the bytes are zeroed and aligned by `zeroed`, and live until the drop.
unsafe impl Memory for HeapMemory {
    fn host_pointer(&self) -> Option<NonNull<u8>> {
        Some(self.start)
    }
}

impl Drop for HeapMemory {
    fn drop(&mut self) {
        // SAFETY: `base` came from the global allocator with this layout.
        unsafe { alloc::dealloc(self.base.as_ptr(), self.layout) }
    }
}
