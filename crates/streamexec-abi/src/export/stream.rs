//! The entries for streams.

use std::sync::Arc;

use streamexec_core::Priority;
use streamexec_core::backend::{
    CopyCommand, FillCommand, Monitor, RecordRequest, Side, Stream, StreamRequest,
};

use super::handle::{Opaque, catch_errors, catch_errors_or_lose, object, write_handle};
use super::memory::region;
use super::module::with_command;
use crate::convert::sized::SizePrefixed;
use crate::convert::{error, text};
use crate::table::*;

impl Opaque for sx_stream {
    type Object = Box<dyn Stream>;
}

/// The runtime's monitor, which a backend may keep for longer than its stream.
struct Retained(*const sx_monitor, sx_monitor);

// SAFETY: any thread may call a monitor.
unsafe impl Send for Retained {}
// SAFETY: as above.
unsafe impl Sync for Retained {}

impl Drop for Retained {
    fn drop(&mut self) {
        // SAFETY: it has been retained once.
        self.1.release.inspect(|release| unsafe { release(self.0) });
    }
}

unsafe fn relay(theirs: *const sx_monitor) -> Monitor {
    // SAFETY: the monitor is valid now, and stays so from the `retain` until the drop.
    unsafe {
        let entries = sx_monitor::read(theirs);
        entries.retain.inspect(|retain| retain(theirs));
        let one = Arc::new(Retained(theirs, entries));
        let other = one.clone();
        Monitor::relaying(
            move |sequence| one.1.admits.is_none_or(|admits| admits(one.0, sequence)),
            move |at, why| _ = other.1.fail.inspect(|fail| fail(other.0, at, error::to_raw(&why))),
        )
    }
}

pub(super) unsafe extern "C" fn create(
    executor: *mut sx_executor,
    request: *const sx_create_stream,
    out: *mut *mut sx_stream,
) -> *const sx_error {
    // SAFETY: the runtime keeps to the header.
    catch_errors(|| unsafe {
        let raw = sx_create_stream::read(request);
        let priority = match raw.priority {
            ..0 => Priority::Low,
            0 => Priority::Normal,
            1.. => Priority::High,
        };
        let stream = object(executor).stream(&StreamRequest::new(priority, relay(raw.monitor)))?;
        write_handle(stream, out);
        Ok(())
    })
}

pub(super) unsafe extern "C" fn copy(
    stream: *mut sx_stream,
    copy: *const sx_copy,
) -> *const sx_error {
    // SAFETY: the runtime keeps to the header.
    catch_errors_or_lose(|| unsafe {
        let raw = sx_copy::read(copy);
        let side = |host: *mut u8, memory, offset, pitch: usize| match host.is_null() {
            true => Side::Device(region(memory, offset, (raw.rows - 1) * pitch + raw.width)),
            false => Side::Host(host),
        };
        let from =
            side(raw.source_host as *mut u8, raw.source, raw.source_offset, raw.source_pitch);
        let to = side(raw.target_host.cast(), raw.target, raw.target_offset, raw.target_pitch);
        let mut command = CopyCommand::new(raw.sequence, from, to, raw.width);
        command.rows = raw.rows;
        (command.source_pitch, command.target_pitch) = (raw.source_pitch, raw.target_pitch);
        let pitch = if raw.source_host.is_null() { raw.target_pitch } else { raw.source_pitch };
        let pinned = || region(raw.pinned, raw.pinned_offset, (raw.rows - 1) * pitch + raw.width);
        command.pinned = (!raw.pinned.is_null()).then(pinned);
        object(stream).copy(&command)
    })
}

pub(super) unsafe extern "C" fn fill(
    stream: *mut sx_stream,
    fill: *const sx_fill,
) -> *const sx_error {
    // SAFETY: the runtime keeps to the header.
    catch_errors_or_lose(|| unsafe {
        let raw = sx_fill::read(fill);
        let target = region(raw.target, raw.offset, raw.len);
        let pattern = text::bytes(raw.pattern, raw.pattern_len);
        object(stream).fill(&FillCommand::new(raw.sequence, target, pattern))
    })
}

pub(super) unsafe extern "C" fn launch(
    stream: *mut sx_stream,
    launch: *const sx_launch,
) -> *const sx_error {
    // SAFETY: the runtime keeps to the header.
    catch_errors_or_lose(|| unsafe {
        with_command(launch, |command| object(stream).launch(command))
    })
}

pub(super) unsafe extern "C" fn record(
    stream: *mut sx_stream,
    request: *const sx_record,
    out: *mut *mut sx_event,
) -> *const sx_error {
    // SAFETY: the runtime keeps to the header.
    catch_errors_or_lose(|| unsafe {
        let request = RecordRequest::new(sx_record::read(request).timed != 0);
        object(stream).record(&request).map(|event| write_handle(event, out))
    })
}

pub(super) unsafe extern "C" fn wait(
    stream: *mut sx_stream,
    event: *mut sx_event,
) -> *const sx_error {
    // SAFETY: the runtime keeps to the header.
    catch_errors_or_lose(|| unsafe { object(stream).wait(&**object(event)) })
}
