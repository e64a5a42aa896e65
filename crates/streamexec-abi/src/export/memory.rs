//! The entries for an executor's memory and peers.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use streamexec_core::Error;
use streamexec_core::backend::{AllocateRequest, Executor, MapRequest, Memory, Region};

use super::handle::{Opaque, catch_errors, catch_errors_or_lose, destroy, object, write_handle};
use crate::convert::sized::SizePrefixed;
use crate::table::{sx_allocate, sx_error, sx_executor, sx_map, sx_memory};

impl Opaque for sx_executor {
    type Object = Box<dyn Executor>;
}

impl Opaque for sx_memory {
    type Object = Box<dyn Memory>;
}

#[inline]
pub(super) unsafe fn region<'a>(memory: *mut sx_memory, offset: usize, len: usize) -> Region<'a> {
    // SAFETY: the runtime keeps to the header.
    Region::new(unsafe { &**object(memory) }, offset, len)
}

pub(super) unsafe extern "C" fn allocate<const FOR_HOST: bool>(
    executor: *mut sx_executor,
    request: *const sx_allocate,
    out: *mut *mut sx_memory,
    host: *mut *mut c_void,
) -> *const sx_error {
    // SAFETY: the runtime keeps to the header.
    catch_errors(|| unsafe {
        let (executor, raw) = (object(executor), sx_allocate::read(request));
        let mut request = AllocateRequest::new(raw.bytes, raw.alignment);
        request.retry = raw.retry != 0;
        let memory =
            if FOR_HOST { executor.allocate_host(&request) } else { executor.allocate(&request) }?;
        *host = memory.host_pointer().map_or(ptr::null_mut(), |start| start.as_ptr().cast());
        write_handle(memory, out);
        Ok(())
    })
}

pub(super) unsafe extern "C" fn deallocate(_: *mut sx_executor, memory: *mut sx_memory) {
    // SAFETY: the runtime keeps to the header.
    unsafe { destroy(memory) }
}

unsafe fn map_request<'a>(request: *const sx_map) -> MapRequest<'a> {
    // SAFETY: the runtime keeps to the header.
    unsafe {
        let raw = sx_map::read(request);
        MapRequest::new(region(raw.memory, raw.offset, raw.len), raw.write != 0)
    }
}

pub(super) unsafe extern "C" fn map(
    executor: *mut sx_executor,
    request: *const sx_map,
    host: *mut *mut c_void,
) -> *const sx_error {
    // SAFETY: the runtime keeps to the header.
    catch_errors(|| unsafe {
        object(executor).map(&map_request(request)).map(|start| *host = start.as_ptr().cast())
    })
}

pub(super) unsafe extern "C" fn unmap(
    executor: *mut sx_executor,
    request: *const sx_map,
    host: *mut c_void,
) -> *const sx_error {
    // SAFETY: the runtime keeps to the header, so the pointer is the one that `map` gave.
    catch_errors_or_lose(|| unsafe {
        object(executor).unmap(&map_request(request), NonNull::new_unchecked(host.cast()))
    })
}

pub(super) unsafe extern "C" fn free_memory(executor: *mut sx_executor, bytes: *mut u64) -> bool {
    // SAFETY: the runtime keeps to the header.
    let free = || unsafe { object(executor).free_memory().map(|free| *bytes = free) };
    matches!(Error::catch_panic(free), Ok(Some(())))
}

pub(super) unsafe extern "C" fn copies_with(
    own: *mut sx_executor,
    other: *mut sx_executor,
) -> bool {
    // SAFETY: the runtime keeps to the header.
    Error::catch_panic(|| unsafe { object(own).copies_with(&**object(other)) }).unwrap_or(false)
}

pub(super) unsafe extern "C" fn enable_peer_access(
    executor: *mut sx_executor,
    peer: *mut sx_executor,
) -> *const sx_error {
    // SAFETY: the runtime keeps to the header.
    catch_errors(|| unsafe { object(executor).enable_peer_access(&**object(peer)) })
}
