//! A call as two words, which the ranks of several processes compare before any data moves.

use streamexec_core::ScalarType;

use super::call::{Call, CallSummary, Operation, Reduction};

/// A kind of call, and its length.
pub(super) type Signature = [u64; 2];

pub(super) fn signature(call: &Call) -> Signature {
    let (operation, detail) = match call.operation {
        Operation::Barrier => (0, 0),
        Operation::AllReduce(how) => (1, how as u64),
        Operation::ReduceScatter(how) => (2, how as u64),
        Operation::Broadcast(root) => (3, root as u64),
        Operation::AllGather => (4, 0),
        Operation::Send(_) | Operation::Receive(_) => (5, 0),
    };
    [detail << 16 | (call.element as u64) << 8 | operation, call.part_len() as u64]
}

/// Decodes another rank's signature, as the rank `own` sees it.
pub(super) fn summary([kind, len]: Signature, own: usize) -> CallSummary {
    use ScalarType::{Bf16, F16, F32, F64, I8, I32, I64, U8, U32, U64};
    let is_element = |element: &ScalarType| *element as u8 == (kind >> 8) as u8;
    let element = [I8, U32, I32, U64, I64, F16, Bf16, F32, F64].into_iter().find(is_element);
    let detail = (kind >> 16) as usize;
    let how = [Reduction::Sum, Reduction::Min, Reduction::Max][detail % 3];
    let operation = match kind as u8 {
        0 => Operation::Barrier,
        1 => Operation::AllReduce(how),
        2 => Operation::ReduceScatter(how),
        3 => Operation::Broadcast(detail),
        4 => Operation::AllGather,
        _ => Operation::Send(own),
    };
    CallSummary { operation, element: element.unwrap_or(U8), bytes: len as usize }
}
