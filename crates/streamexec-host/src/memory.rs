//! Allocation.

use std::ptr::NonNull;

use streamexec_core::Result;
use streamexec_core::backend::{AdoptRequest, AllocateRequest, HeapMemory, Memory, Region};

pub(crate) const ALIGNMENT: usize = 128;
const HUGE_PAGE: usize = 2 << 20;

pub(crate) struct HostMemory {
    start: *mut u8,
    _owner: Box<dyn Send + Sync>,
}

// SAFETY: it owns its bytes and never touches them itself.
unsafe impl Send for HostMemory {}
// SAFETY: as above.
unsafe impl Sync for HostMemory {}

// SAFETY: each kind of owner keeps initialised bytes until the drop, and the start is aligned.
unsafe impl Memory for HostMemory {
    fn host_pointer(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.start)
    }
}

impl HostMemory {
    /// Also returns the handle's offset from the aligned start.
    pub fn adopt(request: &AdoptRequest) -> (Self, usize) {
        let offset = request.handle.addr() % ALIGNMENT;
        let start = request.handle.cast::<u8>().wrapping_sub(offset);
        (Self { start, _owner: Box::new(request.owner.clone()) }, offset)
    }

    /// Zeroed memory, whose pages come from `node` while that has any.
    pub fn allocate(request: &AllocateRequest, node: Option<u32>) -> Result<Self> {
        let is_large = request.bytes >= 2 * HUGE_PAGE;
        let alignment = if is_large { HUGE_PAGE } else { request.alignment };
        let memory = match node {
            #[cfg(target_os = "linux")]
            Some(node) => {
                let mut pages = pages_on(node, request.bytes.saturating_add(alignment))?;
                let base = pages.as_mut_ptr();
                Self {
                    start: base.wrapping_add(base.addr().wrapping_neg() % alignment),
                    _owner: Box::new(pages),
                }
            }
            _ => {
                let heap = HeapMemory::zeroed(request.bytes, alignment)?;
                Self { start: heap.as_ptr(), _owner: Box::new(heap) }
            }
        };
        #[cfg(target_os = "linux")]
        if is_large {
            let whole = request.bytes & !(HUGE_PAGE - 1);
            // SAFETY: the range is ours, and the advice changes no byte. A refusal only costs speed.
            unsafe { libc::madvise(memory.start.cast(), whole, libc::MADV_HUGEPAGE) };
        }
        Ok(memory)
    }
}

/// This spares each argument of a launch the virtual call of a checked downcast.
///
/// # Safety
/// The region must be of a [`HostMemory`].
#[inline]
pub(crate) unsafe fn start_of(region: &Region<'_>) -> *mut u8 {
    debug_assert!(region.memory.downcast::<HostMemory>().is_ok());
    // SAFETY: the caller's promise.
    let memory = unsafe { &*std::ptr::from_ref(region.memory).cast::<HostMemory>() };
    memory.start.wrapping_add(region.offset)
}

/// A mapping of its own. On the heap, its policy would pass to whoever got the pages next.
#[cfg(target_os = "linux")]
fn pages_on(node: u32, len: usize) -> Result<memmap2::MmapMut> {
    use std::ffi::c_ulong;

    use streamexec_core::{Error, ErrorKind};

    let full = |_| Error::new(ErrorKind::OutOfMemory, "the system has no more memory to give");
    let mut pages = memmap2::MmapMut::map_anon(len).map_err(full)?;
    let mut nodes: Vec<c_ulong> = vec![0; (node / c_ulong::BITS) as usize];
    nodes.push(1 << (node % c_ulong::BITS));
    // The kernel reads one bit fewer than it is told.
    let (policy, bits) = (libc::MPOL_PREFERRED as c_ulong, c_ulong::from(node) + 2);
    // SAFETY: the range is ours, and the mask has the bits that are read. If a container refuses, a
    // page lies near the thread that first touches it, which is usually a worker.
    unsafe {
        libc::syscall(
            libc::SYS_mbind,
            pages.as_mut_ptr(),
            len,
            policy,
            nodes.as_ptr(),
            bits,
            0usize,
        )
    };
    Ok(pages)
}
