//! A library's open device.

use std::ptr::{self, NonNull, null_mut};
use std::sync::Arc;

use streamexec_core::backend::{
    AllocateRequest, Executor, HeapMemory, LoadRequest, MapRequest, Memory, Module, Program,
    Stream, StreamRequest,
};
use streamexec_core::{Error, ErrorKind, Priority, Result};

use super::handle::{Handle, call};
use super::memory::{LoadedMemory, raw_of};
use super::module::LoadedModule;
use super::stream::LoadedStream;
use super::{monitor, source};
use crate::table::{sx_create_stream, sx_executor, sx_map};

/// The flag tells whether the library is known to have version 2 of the dialect.
pub(super) struct LoadedExecutor(pub Arc<Handle<sx_executor>>, pub bool);

impl LoadedExecutor {
    /// The handle of another executor of the same library.
    fn sibling(&self, other: &dyn Executor) -> Option<*mut sx_executor> {
        let other = (other as &dyn std::any::Any).downcast_ref::<Self>()?;
        ptr::eq(other.0.table, self.0.table).then_some(other.0.raw)
    }
}

/// # Safety
/// Core must have given the request to a loaded executor.
unsafe fn raw_map(MapRequest { region, write, .. }: &MapRequest<'_>) -> sx_map {
    // SAFETY: the caller's promise.
    let (size, memory) = (size_of::<sx_map>(), unsafe { raw_of(region) });
    sx_map { size, memory, offset: region.offset, len: region.len, write: (*write).into() }
}

// SAFETY: the header asks the same of the library.
unsafe impl Executor for LoadedExecutor {
    fn allocate(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>> {
        LoadedMemory::allocate(&self.0, request, false)
    }

    fn allocate_host(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>> {
        match self.0.table.entries.allocate_host {
            Some(_) => LoadedMemory::allocate(&self.0, request, true),
            None => Ok(Box::new(HeapMemory::zeroed(request.bytes, request.alignment)?)),
        }
    }

    fn stream(&self, request: &StreamRequest) -> Result<Box<dyn Stream>> {
        let (table, monitor) = (self.0.table, monitor::RawMonitor::new(&request.monitor));
        let request = sx_create_stream {
            size: size_of::<sx_create_stream>(),
            monitor: Arc::as_ptr(&monitor).cast(),
            priority: request.priority.cmp(&Priority::Normal) as i64,
        };
        let (mut raw, parents) = (null_mut(), Arc::new((self.0.clone(), monitor)));
        // SAFETY: the stream's handle keeps the executor and the monitor alive.
        let stream = unsafe {
            call!(table, create_stream(self.0.raw, &request, &mut raw))?;
            Handle::new(table, raw, table.entries.destroy_stream, Some(parents))
        };
        Ok(Box::new(LoadedStream(Arc::new(stream))))
    }

    unsafe fn load(&self, request: &LoadRequest<'_>) -> Result<Box<dyn Module>> {
        let (table, source, mut raw) =
            (self.0.table, source::RawSource::new(request, self.1)?, null_mut());
        // SAFETY: the user has vouched for the source, and the module keeps the executor alive.
        let module = unsafe {
            call!(table, load(self.0.raw, source.as_raw(), &mut raw))?;
            Handle::new(table, raw, table.entries.destroy_module, Some(self.0.clone()))
        };
        let declarations = request.portable.map(Program::declarations).unwrap_or_default();
        Ok(Box::new(LoadedModule { handle: Arc::new(module), declarations }))
    }

    unsafe fn map(&self, request: &MapRequest<'_>) -> Result<NonNull<u8>> {
        let mut host = null_mut();
        // SAFETY: core's promise is the header's.
        unsafe { call!(self.0.table, map(self.0.raw, &raw_map(request), &mut host))? };
        NonNull::new(host.cast())
            .ok_or_else(|| Error::new(ErrorKind::Driver, "map gave no pointer"))
    }

    unsafe fn unmap(&self, request: &MapRequest<'_>, pointer: NonNull<u8>) -> Result<()> {
        if self.0.table.entries.unmap.is_none() {
            return Ok(());
        }
        // SAFETY: core's promise is the header's.
        unsafe {
            call!(self.0.table, unmap(self.0.raw, &raw_map(request), pointer.as_ptr().cast()))
        }
    }

    fn copies_with(&self, other: &dyn Executor) -> bool {
        let both = self.0.table.entries.copies_with.zip(self.sibling(other));
        // SAFETY: both executors are alive, and of this library.
        both.is_some_and(|(copies_with, other)| unsafe { copies_with(self.0.raw, other) })
    }

    fn enable_peer_access(&self, peer: &dyn Executor) -> Result<()> {
        let foreign = || Error::new(ErrorKind::Unsupported, "the peer is of another backend");
        let peer = self.sibling(peer).ok_or_else(foreign)?;
        // SAFETY: both executors are alive, and of this library.
        unsafe { call!(self.0.table, enable_peer_access(self.0.raw, peer)) }
    }

    fn handle(&self) -> *mut std::ffi::c_void {
        self.0.raw.cast()
    }

    fn free_memory(&self) -> Option<u64> {
        let (free_memory, mut bytes) = (self.0.table.entries.free_memory?, 0);
        // SAFETY: the executor is alive.
        unsafe { free_memory(self.0.raw, &mut bytes) }.then_some(bytes)
    }
}
