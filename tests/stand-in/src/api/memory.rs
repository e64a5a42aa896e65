//! Allocating and freeing.

use std::sync::Arc;

use crate::codes::*;
use crate::entry::{Out, entry_points};
use crate::memory::{Block, Kind};
use crate::models::MEMORY;
use crate::state::{CHANGED, Handle, Locked, State, finish};

const MAX_PINNED: usize = 4 << 30;
const MAX_FREED: usize = 16;

fn allocate(state: &mut State, address: &Out<u64>, len: usize, kind: Kind) -> Outcome {
    let device = state.current_outside_capture()?;
    rule(len > 0, INVALID_VALUE, "an allocation must have a byte")?;
    let used = &mut state.devices[device].used;
    if kind == Kind::Device {
        unless(len <= MEMORY - *used, OUT_OF_MEMORY)?;
        *used += len;
    }
    unless(len <= MAX_PINNED, OUT_OF_MEMORY)?;
    let block = Block::new(state.address(), len, device, kind);
    address.put(block.address)?;
    state.blocks.insert(block.address, Arc::new(block));
    Ok(())
}

/// The driver may wait for the device here, or may not. So a caller can count on neither.
fn free(state: &mut Locked, address: u64, pinned: bool) -> Outcome {
    let device = state.current_outside_capture()?;
    let block = state.blocks.get(&address).filter(|block| (block.kind != Kind::Device) == pinned);
    let block =
        block.ok_or(broken(INVALID_VALUE, "only an allocation's start can be freed, once"))?;
    rule(
        state.modules.values().all(|it| it.base != address),
        INVALID_VALUE,
        "a module's variable cannot be freed",
    )?;
    rule(block.device == device, INVALID_CONTEXT, "memory must be freed in its own context")?;
    rule(!block.is_in_use(), INVALID_VALUE, "queued work must not use freed memory")?;
    state.devices[device].used -= if pinned { 0 } else { block.len };
    let block = state.blocks.remove(&address);
    state.freed.extend(block.filter(|_| pinned));
    if state.freed.len() > MAX_FREED {
        state.freed.remove(0);
    }
    while state.stalled {
        CHANGED.wait(state);
    }
    Ok(())
}

entry_points! {
    fn cuMemGetInfo_v2(state, free: Out<usize>, total: Out<usize>) {
        free.put(MEMORY - state.devices[state.current()?].used).and(total.put(MEMORY))
    }

    fn cuMemAlloc_v2(state, address: Out<u64>, len: usize) {
        allocate(state, &address, len, Kind::Device)
    }

    fn cuMemFree_v2(state, address: u64) {
        free(state, address, false)
    }

    fn cuMemAllocAsync(state, address: Out<u64>, len: usize, stream: Handle) {
        state.stream(stream)?;
        allocate(state, &address, len, Kind::Device)
    }

    fn cuMemFreeAsync(state, address: u64, stream: Handle) {
        let place = state.stream(stream)?.queued;
        finish(state, stream, place, true).and_then(|()| free(state, address, false))
    }

    fn cuMemHostAlloc(state, address: Out<u64>, len: usize, flags: u32) {
        rule(flags < 8, INVALID_VALUE, "there are three flags")?;
        if flags & 4 != 0 {
            state.note("write-combined");
        }
        allocate(state, &address, len, Kind::Pinned { portable: flags & 1 != 0 })
    }

    fn cuMemFreeHost(state, address: u64) {
        free(state, address, true)
    }
}
