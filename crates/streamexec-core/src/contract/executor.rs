//! The backend's side of an open device.

use std::any::{Any, TypeId};
use std::ffi::c_void;
use std::ptr::NonNull;

use super::event::downcast;
use super::foreign::{AdoptRequest, BorrowRequest};
use super::memory::{HeapMemory, Memory, Region};
use super::module::Module;
use super::monitor::Monitor;
use super::stream::{Graph, Stream};
use crate::device::config::Priority;
use crate::error::{Error, ErrorKind, Result};
use crate::source::input::Source;
use crate::source::portable::Program;

/// A device's context. Any thread may call it at any time.
///
/// An error of kind [`ErrorKind::Lost`], from any method, ends the use of the device.
///
/// # Safety
/// Allocations must be distinct, as large as was asked for, and aligned as the device's
/// description says. Each capability that the description declares must hold, and each method must
/// do as its documentation says.
pub unsafe trait Executor: Any + Send + Sync {
    /// Allocates device memory: at least one byte and at most `max_allocation`.
    ///
    /// A full device gives [`ErrorKind::OutOfMemory`], after which core frees its cache and tries
    /// again. Memory that is the host's own must be zeroed.
    fn allocate(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>>;

    /// Creates a stream.
    fn stream(&self, request: &StreamRequest) -> Result<Box<dyn Stream>>;

    /// Allocates zeroed memory with a `host_pointer`, pinned if the device copies faster from that.
    ///
    /// `max_allocation` does not bound this.
    fn allocate_host(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>> {
        Ok(Box::new(HeapMemory::zeroed(request.bytes, request.alignment)?))
    }

    /// Compiles or loads a module of a format that the device declares.
    ///
    /// # Safety
    /// Loading runs foreign code, for which the user has vouched.
    unsafe fn load(&self, request: &LoadRequest<'_>) -> Result<Box<dyn Module>> {
        _ = request;
        Err(Error::new(ErrorKind::Unsupported, "the backend declares a format but loads none"))
    }

    /// Makes a region's bytes visible to the host, at a pointer aligned as the region is, and
    /// blocks until they are. Only called if the device declares `mapping`.
    ///
    /// # Safety
    /// No conflicting command is running, and none starts before `unmap`.
    unsafe fn map(&self, request: &MapRequest<'_>) -> Result<NonNull<u8>> {
        _ = request;
        Err(Error::new(ErrorKind::Unsupported, "the backend declares mapping but has none"))
    }

    /// Ends a mapping, and blocks until the device would see the host's writes. An error means
    /// that the device is lost.
    ///
    /// # Safety
    /// `pointer` came from `map` with the same request, and is not used again.
    unsafe fn unmap(&self, request: &MapRequest<'_>, pointer: NonNull<u8>) -> Result<()> {
        _ = (request, pointer);
        Ok(())
    }

    /// Whether its streams copy to and from the memory of `other` with no help from core: device
    /// memory as a [`Side::Device`](crate::backend::Side::Device), and host memory as if it were
    /// pinned here. `other` may be of any backend. Core asks for each copy, so this must be quick.
    fn copies_with(&self, other: &dyn Executor) -> bool {
        _ = other;
        false
    }

    /// Lets this device reach the memory of `peer` directly. Doing so again is no error.
    ///
    /// `peer` may be of any backend.
    fn enable_peer_access(&self, peer: &dyn Executor) -> Result<()> {
        _ = peer;
        Err(Error::new(ErrorKind::Unsupported, "the platform's devices have no peers"))
    }

    /// The driver's own context, or null.
    fn handle(&self) -> *mut c_void {
        std::ptr::null_mut()
    }

    /// Runs `call`, which uses the driver or a library built on it, with whatever that needs set
    /// up, such as a current context. `call` does not unwind.
    fn enter(&self, call: &mut dyn FnMut()) -> Result<()> {
        call();
        Ok(())
    }

    /// Wraps foreign memory as an allocation, and returns the offset of the request's handle in it.
    /// The allocation is aligned like any other, so it may start early; those bytes are never used.
    ///
    /// # Safety
    /// The memory is valid for as long as the request's owner lives.
    unsafe fn adopt(&self, request: &AdoptRequest) -> Result<(Box<dyn Memory>, usize)> {
        _ = request;
        Err(Error::new(ErrorKind::Unsupported, "the device uses only memory of its own"))
    }

    /// Wraps a foreign stream, which it does not destroy.
    ///
    /// # Safety
    /// The handle is valid for as long as the request's owner lives, which the stream keeps.
    unsafe fn borrow_stream(&self, request: &BorrowRequest) -> Result<Box<dyn Stream>> {
        _ = request;
        Err(Error::new(ErrorKind::Unsupported, "the backend has no native streams"))
    }

    /// Makes a graph of the copies, fills, launches and native calls that `record` gives a stream,
    /// which must run none of them. With `None` or an error, core replays command by command.
    fn capture(
        &self,
        request: &StreamRequest,
        record: &mut dyn FnMut(&dyn Stream) -> Result<()>,
    ) -> Result<Option<Box<dyn Graph>>> {
        _ = (request, record);
        Ok(None)
    }

    /// The device's free bytes, if the driver knows them.
    fn free_memory(&self) -> Option<u64> {
        None
    }

    /// The extension whose type has this id, if the executor offers it.
    fn extension(&self, id: TypeId) -> Option<&dyn Any> {
        _ = id;
        None
    }
}

downcast!(Executor);

/// What to allocate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AllocateRequest {
    /// Its size.
    pub bytes: usize,
    /// The device's alignment.
    pub alignment: usize,
    /// The same request of this thread has just failed, and core has tried to free memory since.
    pub retry: bool,
}

impl AllocateRequest {
    /// A first try.
    pub fn new(bytes: usize, alignment: usize) -> Self {
        Self { bytes, alignment, retry: false }
    }
}

/// What stream to create.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StreamRequest {
    /// `Normal`, unless the device declares `priorities`.
    pub priority: Priority,
    /// Where the stream reports failed commands.
    pub monitor: Monitor,
}

impl StreamRequest {
    /// A stream of this priority.
    pub fn new(priority: Priority, monitor: Monitor) -> Self {
        Self { priority, monitor }
    }
}

/// What to load.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LoadRequest<'a> {
    /// The source and its options.
    pub source: &'a Source,
    /// The parsed source, if it is portable.
    pub portable: Option<&'a Program<'a>>,
}

impl<'a> LoadRequest<'a> {
    /// This source.
    pub fn new(source: &'a Source, portable: Option<&'a Program<'a>>) -> Self {
        Self { source, portable }
    }
}

/// What to map.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MapRequest<'a> {
    /// The bytes.
    pub region: Region<'a>,
    /// The host may write them as well as read them.
    pub write: bool,
}

impl<'a> MapRequest<'a> {
    /// These bytes.
    pub fn new(region: Region<'a>, write: bool) -> Self {
        Self { region, write }
    }
}
