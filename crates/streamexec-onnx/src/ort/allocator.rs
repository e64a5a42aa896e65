//! The device's pool as the runtime's allocator.
//!
//! The runtime wants addresses, and adds offsets to them, but a device's memory may have none. So
//! each buffer gets a range of fake addresses, far above those of any process.

use std::cell::RefCell;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use streamexec::{Buffer, Options};

use super::hand_over;
use super::status::or_default;
use super::sys::{ORT_API_VERSION, OrtAllocator, OrtMemoryInfo};
use crate::device::{self, StreamSlot};
use crate::run::retry_when_full;

const FIRST_ADDRESS: usize = 1 << 62;
/// The addresses of each buffer.
const SPAN: usize = 1 << 40;

/// A buffer, and a stream of its device.
pub type Allocation = (Buffer<u8>, Arc<StreamSlot>);

struct Ranges {
    all: Vec<Option<Allocation>>,
    free: Vec<usize>,
}

static RANGES: Mutex<Ranges> = Mutex::new(Ranges { all: Vec::new(), free: Vec::new() });

thread_local! {
    /// `Alloc` can only return null. The runtime then hands us that tensor, and we report this.
    static LAST_FAILURE: RefCell<Option<anyhow::Error>> = const { RefCell::new(None) };
}

/// The `len` bytes at an address, unless that is one of the host.
pub fn find(address: usize, len: usize) -> Result<Option<Allocation>> {
    if address == 0 && len > 0 {
        return Err(LAST_FAILURE
            .take()
            .unwrap_or_else(|| anyhow!("a tensor of {len} bytes has no memory")));
    }
    let Some(past_first) = address.checked_sub(FIRST_ADDRESS) else { return Ok(None) };
    let (range, offset) = (past_first / SPAN, past_first % SPAN);
    let (buffer, slot) =
        RANGES.lock().all.get(range).cloned().flatten().context("a tensor has been freed")?;
    Ok(Some((buffer.view(offset..offset.saturating_add(len))?, slot)))
}

#[repr(C)]
pub struct Allocator {
    table: OrtAllocator,
    info: *const OrtMemoryInfo,
    /// The runtime makes an allocator of its own when it loads us. That opens `auto` at its first use.
    slot: Mutex<Option<Arc<StreamSlot>>>,
}

impl Allocator {
    /// `info` is the factory's, which outlives it.
    pub fn create(info: *const OrtMemoryInfo, slot: Option<Arc<StreamSlot>>) -> *mut OrtAllocator {
        let table = OrtAllocator {
            version: ORT_API_VERSION,
            Alloc: Some(alloc),
            Free: Some(free),
            Info: Some(memory_info),
            Reserve: Some(alloc),
            ..Default::default()
        };
        hand_over(Self { table, info, slot: Mutex::new(slot) })
    }

    fn slot(&self) -> Result<Arc<StreamSlot>> {
        match &mut *self.slot.lock() {
            Some(known) => Ok(known.clone()),
            none => Ok(none.insert(device::open(&Options::new())?).clone()),
        }
    }

    fn alloc(&self, bytes: usize) -> Result<usize> {
        let slot = self.slot()?;
        let buffer = retry_when_full(|| Ok(slot.executor.alloc(bytes)?))?;
        let mut ranges = RANGES.lock();
        let range = ranges.free.pop().unwrap_or(ranges.all.len());
        ensure!(
            bytes < SPAN && range < FIRST_ADDRESS / SPAN,
            "there are no addresses left for {bytes} bytes"
        );
        let len = ranges.all.len().max(range + 1);
        ranges.all.resize(len, None);
        ranges.all[range] = Some((buffer, slot));
        Ok(FIRST_ADDRESS + range * SPAN)
    }
}

unsafe extern "C" fn alloc(this: *mut OrtAllocator, bytes: usize) -> *mut c_void {
    // SAFETY: it is an allocator of ours.
    let this = unsafe { &*this.cast::<Allocator>() };
    let address = or_default(|| {
        Ok(this.alloc(bytes).map_err(|error| LAST_FAILURE.set(Some(error))).unwrap_or(0))
    });
    ptr::without_provenance_mut(address)
}

unsafe extern "C" fn free(_: *mut OrtAllocator, address: *mut c_void) {
    or_default(|| {
        let range = address.addr().checked_sub(FIRST_ADDRESS).context("null")? / SPAN;
        let mut ranges = RANGES.lock();
        let freed = ranges.all.get_mut(range).and_then(Option::take).context("freed twice")?;
        ranges.free.push(range);
        drop((ranges, freed));
        Ok(())
    });
}

unsafe extern "C" fn memory_info(this: *const OrtAllocator) -> *const OrtMemoryInfo {
    // SAFETY: it is an allocator of ours.
    unsafe { (*this.cast::<Allocator>()).info }
}
