//! Allocations, which the host reaches only by copying.

use std::ops::Range;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use streamexec_core::backend::{HeapMemory, Memory, Region};
use streamexec_core::{Error, ErrorKind, Result};

use crate::device::Device;

/// The pattern that fills fresh device memory. It is a NaN as a float of any width.
pub const POISON: u16 = 0x7ffb;

pub(crate) const ALIGNMENT: usize = 256;
/// The spare bytes on each side of an allocation.
pub(crate) const RED_ZONE: usize = 4 * ALIGNMENT;

pub(crate) struct SimMemory {
    /// Queued work shares it, so that a free that comes too early is an error and no crash.
    heap: Arc<HeapMemory>,
    bytes: usize,
    for_host: bool,
    device: Arc<Device>,
}

impl SimMemory {
    pub fn allocate(device: &Arc<Device>, bytes: usize, for_host: bool) -> Result<Self> {
        let (limit, allocated) = match for_host {
            true => (u64::MAX, &device.allocated[1]),
            false => (device.memory_bytes, &device.allocated[0]),
        };
        let padded = bytes.saturating_add(2 * RED_ZONE);
        let heap = Arc::new(HeapMemory::zeroed(padded, ALIGNMENT)?);
        let grown = |used: u64| used.checked_add(bytes as u64).filter(|used| *used <= limit);
        (allocated.try_update(SeqCst, SeqCst, grown))
            .map_err(|_| Error::new(ErrorKind::OutOfMemory, "the device is full"))?;
        if !for_host {
            // SAFETY: these bytes are new, zeroed and aligned.
            unsafe { slice::from_raw_parts_mut(heap.as_ptr().cast(), padded / 2) }.fill(POISON);
        }
        Ok(Self { heap, bytes, for_host, device: device.clone() })
    }
}

// SAFETY: host memory is zeroed, and the red zone is a multiple of the alignment.
unsafe impl Memory for SimMemory {
    fn host_pointer(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.heap.as_ptr().wrapping_add(RED_ZONE)).filter(|_| self.for_host)
    }
}

impl Drop for SimMemory {
    fn drop(&mut self) {
        self.device.allocated[usize::from(self.for_host)].fetch_sub(self.bytes as u64, SeqCst);
        if Arc::strong_count(&self.heap) > 1 {
            _ = self.device.lost.set(Error::new(ErrorKind::Lost, "memory was freed while in use"));
        }
    }
}

/// Bytes that queued work will touch. A device's have a [`RED_ZONE`] or more on each side.
pub(crate) struct Span {
    pub addresses: Range<usize>,
    _heap: Option<Arc<HeapMemory>>,
}

impl Span {
    pub fn of(region: &Region<'_>) -> Result<Self> {
        let SimMemory { heap, bytes, .. } = region.memory.downcast()?;
        if region.offset.saturating_add(region.len) > *bytes {
            return Err(Error::new(
                ErrorKind::Driver,
                "a command passes the end of its allocation",
            ));
        }
        let start = heap.as_ptr().expose_provenance() + RED_ZONE + region.offset;
        Ok(Self { addresses: start..start + region.len, _heap: Some(heap.clone()) })
    }

    /// Only its start is known.
    pub fn on_host(start: *mut u8) -> Self {
        Self { addresses: start.expose_provenance()..start.addr(), _heap: None }
    }

    pub fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.addresses.start)
    }
}
