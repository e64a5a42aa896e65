//! The host's access to device memory.

use bytemuck::Pod;

use crate::contract::executor::MapRequest;
use crate::error::{Error, Result};
use crate::memory::buffer::Buffer;
use crate::memory::guard::{HostAccess, ReadGuard, Unmap, WriteGuard};
use crate::memory::view::View;
use crate::order::command::HostPointer;
use crate::order::timeline::Timeline;
use crate::order::tracker::Mode;

impl<T: Pod> Buffer<T> {
    /// Waits for the work that writes these elements, and lets the host read them. Nothing is
    /// copied where the device shares the host's memory.
    ///
    /// # Errors
    /// That work failed, or a guard for writing them is alive.
    ///
    /// ```
    /// # use streamexec::ErrorKind;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let buffer = stream.upload(&[1u8, 2])?;
    /// let guard = buffer.map()?;
    /// assert_eq!(*guard, [1, 2]);
    /// assert_eq!(stream.fill(&buffer, 0).unwrap_err().kind(), ErrorKind::Busy);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn map(&self) -> Result<ReadGuard<T>> {
        ReadGuard::new(map(&self.view, Mode::Read)?)
    }

    /// Waits for the work that uses these elements, and lets the host read and write them. Dropping
    /// the guard hands them back to the device, and may block for that.
    ///
    /// # Errors
    /// Work that should have written them failed, or another guard for them is alive.
    ///
    /// ```
    /// let stream = streamexec::open("host")?.stream()?;
    /// let buffer = stream.zeros::<u8>(3)?;
    /// buffer.map_mut()?[1] = 7;
    /// assert_eq!(stream.download(&buffer)?, [0, 7, 0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn map_mut(&self) -> Result<WriteGuard<T>> {
        WriteGuard::new(map(&self.view, Mode::Update)?)
    }
}

fn map(view: &View, mode: Mode) -> Result<HostAccess> {
    let executor = view.executor();
    executor.check()?;
    let mut access = HostAccess::new(view, mode)?;
    if view.host_pointer().is_none() {
        let native = executor.description().capabilities.mapping;
        let mapped = if native { map_natively(view, mode) } else { map_by_copying(view, mode) };
        let mapped = mapped.map_err(|error| executor.status().report(error, "map a buffer"))?;
        if let Some((pointer, unmap)) = mapped {
            // SAFETY: both ways give the view's bytes at `pointer` until `unmap`, which owns them.
            unsafe { access.attach(pointer, unmap) };
        }
    }
    Ok(access)
}

/// The caller has a `HostAccess` for the view, here and until the mapping ends. `None` means that
/// it has no bytes.
fn map_natively(view: &View, mode: Mode) -> Result<Option<(HostPointer, Unmap)>> {
    let Some(extent) = view.extent() else { return Ok(None) };
    let write = mode != Mode::Read;
    let backend = &view.executor().context().backend;
    // SAFETY: the access has waited for conflicting commands, and keeps new ones away.
    let pointer =
        HostPointer(unsafe { backend.map(&MapRequest { region: extent.region(), write })? });
    let view = view.clone();
    let unmap = move || {
        let (context, pointer) = (view.executor().context(), pointer);
        let Some(extent) = view.extent() else { return Ok(()) };
        // SAFETY: this is the same request, and the guard that used the pointer is gone.
        unsafe { context.backend.unmap(&MapRequest { region: extent.region(), write }, pointer.0) }
            .map_err(|error| match context.status.never_lost {
                true => poison(&view, error, write),
                false => context.status.lose(error, "unmap a buffer"),
            })
    };
    Ok(Some((pointer, Box::new(unmap))))
}

/// Uses a stream of its own, which no other work can stall or fail.
fn map_by_copying(view: &View, mode: Mode) -> Result<Option<(HostPointer, Unmap)>> {
    let stream = view.executor().stream()?;
    let staging = stream.staging(view.len)?;
    let Some(pointer) = staging.host_pointer() else { return Ok(None) };
    stream.finish(stream.copy_staged(view, &staging, true, None)?.count)?;
    let view = view.clone();
    let unmap = move || {
        if mode == Mode::Read {
            return Ok(());
        }
        let back = stream.copy_staged(&staging, &view, true, None);
        stream.finish(back.map_err(|error| poison(&view, error, true))?.count)
    };
    Ok(Some((pointer, Box::new(unmap))))
}

/// Poisons the bytes with the error, if the host's writes never reached the device. The caller has
/// a guard for the view, so all earlier uses of it have finished.
fn poison(view: &View, error: Error, was_written: bool) -> Error {
    let status = &view.executor().context().status;
    let error = status.report(error, "unmap a buffer");
    if was_written {
        let failed = Timeline::detached(status.clone(), 1);
        failed.monitor.fail(1, error.clone());
        view.block.tracker.lock().poison(&view.range(), &failed, 1);
    }
    error
}
