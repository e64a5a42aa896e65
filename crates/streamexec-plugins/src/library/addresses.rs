//! A stream and buffers as the driver knows them, for use outside a native call.

use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut;
use std::sync::{Arc, OnceLock};

use streamexec_core::{Arg, NativeCall, Result, Stream};

use crate::support::invalid;

/// The stream's handle, and each buffer's address. What is queued there next follows the buffers'
/// earlier uses. Core knows nothing of it until a later command has those buffers.
pub(crate) fn addresses(
    stream: &Stream,
    buffers: Vec<Arg<'_>>,
) -> Result<(*mut c_void, Vec<*mut c_void>)> {
    let (count, found) = (buffers.len(), Arc::new(OnceLock::new()));
    let into = found.clone();
    let look = move |call: &NativeCall<'_>| {
        let address = |at| call.buffer(at).map(|it| it.handle.expose_provenance() + it.offset);
        let addresses = (0..count).map(address).collect::<Result<Vec<_>>>()?;
        _ = into.set((call.stream().expose_provenance(), addresses));
        Ok(())
    };
    // SAFETY: it queues nothing.
    unsafe { stream.native_nonblocking("for addresses", buffers, look)? };
    // It has run at once, unless the stream is held back.
    if found.get().is_none() {
        stream.synchronize()?;
    }
    let (handle, addresses) = found.get().ok_or_else(|| invalid("a native call was skipped"))?;
    let pointer = |address: &usize| with_exposed_provenance_mut(*address);
    Ok((pointer(handle), addresses.iter().map(pointer).collect()))
}
