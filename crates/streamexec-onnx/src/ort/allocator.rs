//! The device's pool as the runtime's allocator.
//!
//! The runtime wants addresses, and adds offsets to them, but a device's memory may have none. So each
//! buffer gets a range of made-up addresses, far above those of any process.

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
use crate::device::{self, Queue};
use crate::run::with_room;

const FIRST_ADDRESS: usize = 1 << 62;
/// The addresses of each buffer.
const SPAN: usize = 1 << 40;

/// A buffer, and a queue of its device.
pub type Allocation = (Buffer<u8>, Arc<Queue>);

struct Slots {
    all: Vec<Option<Allocation>>,
    free: Vec<usize>,
}

static SLOTS: Mutex<Slots> = Mutex::new(Slots { all: Vec::new(), free: Vec::new() });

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
    let (slot, offset) = (past_first / SPAN, past_first % SPAN);
    let (buffer, queue) =
        SLOTS.lock().all.get(slot).cloned().flatten().context("a tensor has been freed")?;
    Ok(Some((buffer.view(offset..offset.saturating_add(len))?, queue)))
}

#[repr(C)]
pub struct Allocator {
    table: OrtAllocator,
    info: *const OrtMemoryInfo,
    /// The runtime makes an allocator of its own when it loads us. That opens `auto` at its first use.
    queue: Mutex<Option<Arc<Queue>>>,
}

impl Allocator {
    /// `info` is the factory's, which outlives it.
    pub fn create(info: *const OrtMemoryInfo, queue: Option<Arc<Queue>>) -> *mut OrtAllocator {
        let table = OrtAllocator {
            version: ORT_API_VERSION,
            Alloc: Some(alloc),
            Free: Some(free),
            Info: Some(memory_info),
            Reserve: Some(alloc),
            ..Default::default()
        };
        hand_over(Self { table, info, queue: Mutex::new(queue) })
    }

    fn queue(&self) -> Result<Arc<Queue>> {
        match &mut *self.queue.lock() {
            Some(known) => Ok(known.clone()),
            none => Ok(none.insert(Queue::new(&device::open(&Options::new())?)?).clone()),
        }
    }

    fn alloc(&self, bytes: usize) -> Result<usize> {
        let queue = self.queue()?;
        let buffer = with_room(|| Ok(queue.executor.alloc(bytes)?))?;
        let mut slots = SLOTS.lock();
        let slot = slots.free.pop().unwrap_or(slots.all.len());
        ensure!(
            bytes < SPAN && slot < FIRST_ADDRESS / SPAN,
            "there are no addresses left for {bytes} bytes"
        );
        let len = slots.all.len().max(slot + 1);
        slots.all.resize(len, None);
        slots.all[slot] = Some((buffer, queue));
        Ok(FIRST_ADDRESS + slot * SPAN)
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
        let slot = address.addr().checked_sub(FIRST_ADDRESS).context("null")? / SPAN;
        let mut slots = SLOTS.lock();
        let freed = slots.all.get_mut(slot).and_then(Option::take).context("freed twice")?;
        slots.free.push(slot);
        drop((slots, freed));
        Ok(())
    });
}

unsafe extern "C" fn memory_info(this: *const OrtAllocator) -> *const OrtMemoryInfo {
    // SAFETY: it is an allocator of ours.
    unsafe { (*this.cast::<Allocator>()).info }
}
