//! A launch, as a library sees it.

use std::mem::MaybeUninit;
use std::ptr;

use streamexec_core::backend::{Argument, LaunchCommand, Region};

use super::memory::raw_of;
use crate::convert::list;
use crate::convert::sized::SizePrefixed;
use crate::table::*;

/// # Safety
/// The command must be one that core gave to a loaded stream or kernel.
#[inline]
pub(super) unsafe fn with_raw<R>(
    command: &LaunchCommand<'_>,
    kernel: *mut sx_kernel,
    call: impl FnOnce(&sx_launch) -> R,
) -> R {
    // SAFETY: the caller's promise.
    let argument = |at: usize, slot: &mut MaybeUninit<_>| unsafe {
        match &command.arguments[at] {
            Argument::Read(region) => slot.write(buffer(SX_ARGUMENT_READ, region)),
            Argument::Write(region) => slot.write(buffer(SX_ARGUMENT_WRITE, region)),
            Argument::Value(bytes) => {
                let (len, value) = (bytes.len(), ptr::from_ref(*bytes).cast());
                slot.write(sx_argument {
                    kind: SX_ARGUMENT_VALUE,
                    len,
                    value,
                    ..SizePrefixed::blank()
                })
            }
            other => slot.write(rare_argument(other)),
        };
    };
    let submit = |arguments: &[sx_argument]| {
        call(&sx_launch {
            size: size_of::<sx_launch>(),
            sequence: command.sequence,
            kernel,
            arguments: arguments.as_ptr().cast(),
            argument_count: arguments.len(),
            shared_bytes: command.shared_bytes,
            groups: command.groups,
            members: command.members,
        })
    };
    // SAFETY: `argument` writes its slot.
    unsafe { list::with(command.arguments.len(), argument, submit) }
}

#[inline]
unsafe fn buffer(kind: u64, region: &Region<'_>) -> sx_argument {
    // SAFETY: as the caller of `with_raw` promised.
    let memory = unsafe { raw_of(region) };
    sx_argument { kind, memory, offset: region.offset, len: region.len, ..SizePrefixed::blank() }
}

#[cold]
unsafe fn rare_argument(argument: &Argument<'_>) -> sx_argument {
    match *argument {
        // SAFETY: as the caller of `with_raw` promised.
        Argument::IndirectRead(region) => unsafe { buffer(SX_ARGUMENT_INDIRECT_READ, &region) },
        // SAFETY: as above.
        Argument::IndirectWrite(region) => unsafe { buffer(SX_ARGUMENT_INDIRECT_WRITE, &region) },
        Argument::Shared(len) => {
            sx_argument { kind: SX_ARGUMENT_SHARED, len, ..SizePrefixed::blank() }
        }
        // Any new kind would come with a capability, which no table declares.
        _ => sx_argument { kind: SX_ARGUMENT_EMPTY, ..SizePrefixed::blank() },
    }
}
