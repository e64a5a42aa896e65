//! For calls that queue several commands, and so can fail with only some of them accepted.

use streamexec_core::{Buffer, Error, Stream};

/// Poisons a half-written output, so that its readers get `cause`. The stream goes on, as after any
/// refused call.
pub(crate) fn poison_output(stream: &Stream, output: &Buffer<u8>, cause: &Error) {
    let (cause, name) = (cause.clone(), "finish a call");
    // SAFETY: the handle is never used.
    let fail = |side: Stream| unsafe { side.lend(name, [output.write()], |_| Err(cause)) };
    // That fails as intended, or because the device is lost, in which case readers get that error.
    _ = stream.executor().stream().and_then(fail);
}
