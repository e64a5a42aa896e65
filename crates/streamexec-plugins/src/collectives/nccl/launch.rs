//! Turns calls into one group of NCCL's.

use std::ffi::{c_int, c_void};

use streamexec_core::{Arg, Buffer, Result, ScalarType, Stream};

use super::api::*;
use crate::collectives::call::{Call, Operation, Reduction};
use crate::library::addresses::addresses;

/// Calls, with their stream and buffers as the driver knows them.
///
/// NCCL may queue a kernel from a thread of its own, long after it was called. So it is not called
/// within a native call, which has to queue its work before it returns. One native call comes
/// before, to get the addresses, and [another](Self::record_use) once the kernel is in the stream.
pub(super) struct Launch<'a> {
    calls: &'a [Call],
    side: &'a Stream,
    stream: cudaStream_t,
    /// In the order of `arguments`.
    addresses: Vec<*mut c_void>,
}

fn arguments(calls: &[Call]) -> Vec<Arg<'_>> {
    let both = calls.iter().map(|Call { input, output, .. }| {
        input.iter().map(Buffer::read).chain(output.iter().map(Buffer::write))
    });
    both.flatten().collect()
}

impl<'a> Launch<'a> {
    pub fn new(side: &'a Stream, calls: &'a [Call]) -> Result<Self> {
        let (stream, addresses) = addresses(side, arguments(calls))?;
        Ok(Self { calls, side, stream, addresses })
    }

    /// Has NCCL queue the calls, now or later.
    ///
    /// # Safety
    /// The communicator must be ready, this thread's to use, and of the stream's device. The other
    /// ranks' calls must match. Nothing else may use the buffers until `record_use` has followed
    /// the kernel.
    pub unsafe fn begin(&self, api: &Api, comm: ncclComm_t) -> Result<()> {
        let (stream, mut addresses) = (self.stream, self.addresses.iter().copied());
        let each = |call: &Call| {
            let [input, output] =
                [&call.input, &call.output].map(|it| it.as_ref().and_then(|_| addresses.next()));
            // A broadcast has one buffer, and is in place.
            let [from, to] = [input.or(output), output.or(input)].map(Option::unwrap_or_default);
            let (count, kind) = (call.part_len() / call.element.size(), data_type(call.element));
            // SAFETY: the caller's promise. The lengths, the ranks and the overlap have been checked.
            let (name, code) = unsafe {
                match call.operation {
                    Operation::AllReduce(how) => (
                        "ncclAllReduce",
                        (api.ncclAllReduce)(from, to, count, kind, operator(how), comm, stream),
                    ),
                    Operation::ReduceScatter(how) => (
                        "ncclReduceScatter",
                        (api.ncclReduceScatter)(from, to, count, kind, operator(how), comm, stream),
                    ),
                    Operation::AllGather => {
                        ("ncclAllGather", (api.ncclAllGather)(from, to, count, kind, comm, stream))
                    }
                    Operation::Broadcast(root) => (
                        "ncclBroadcast",
                        (api.ncclBroadcast)(from, to, count, kind, root as c_int, comm, stream),
                    ),
                    Operation::Send(peer) => {
                        ("ncclSend", (api.ncclSend)(from, count, kind, peer as c_int, comm, stream))
                    }
                    Operation::Receive(peer) => {
                        ("ncclRecv", (api.ncclRecv)(to, count, kind, peer as c_int, comm, stream))
                    }
                    Operation::Barrier => return Ok(()),
                }
            };
            api.status(name, code).map(drop)
        };
        // SAFETY: a group belongs to its thread, and this one is ended whatever happens in it.
        unsafe {
            api.status("ncclGroupStart", (api.ncclGroupStart)())?;
            let added = self.calls.iter().try_for_each(each);
            added.and(api.status("ncclGroupEnd", (api.ncclGroupEnd)()).map(drop))
        }
    }

    /// Tells core that all work queued on the stream so far uses the buffers.
    pub fn record_use(&self) -> Result<()> {
        // SAFETY: it queues nothing.
        unsafe { self.side.native("NCCL", arguments(self.calls), |_| Ok(())) }
    }
}

fn operator(how: Reduction) -> ncclRedOp_t {
    match how {
        Reduction::Sum => ncclSum,
        Reduction::Min => ncclMin,
        Reduction::Max => ncclMax,
    }
}

fn data_type(element: ScalarType) -> ncclDataType_t {
    match element {
        ScalarType::I8 => ncclInt8,
        ScalarType::U32 => ncclUint32,
        ScalarType::I32 => ncclInt32,
        ScalarType::U64 => ncclUint64,
        ScalarType::I64 => ncclInt64,
        ScalarType::F16 => ncclFloat16,
        ScalarType::Bf16 => ncclBfloat16,
        ScalarType::F32 => ncclFloat32,
        ScalarType::F64 => ncclFloat64,
        _ => ncclUint8,
    }
}
