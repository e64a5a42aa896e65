//! The exchange that begins each call. MPI leaves calls that differ undefined, so the ranks compare
//! theirs first. Among a few ranks, the data of a small all-reduce travels inline in the header,
//! and needs no further message.

use std::cell::Cell;
use std::ffi::c_int;

use mpi::ffi;
use streamexec_core::Result;
use streamexec_core::bytemuck::{cast_slice, cast_slice_mut};

use super::channel::{Channel, HEADER, MESSAGE};
use super::library::{Entered, call};
use super::request::Request;
use crate::collectives::call::{Call, Operation};
use crate::collectives::signature::Signature;

/// Up to this many ranks send their headers straight to each other.
const MAX_DIRECT_RANKS: c_int = 8;
const MAX_INLINE_BYTES: usize = 8 << 10;

pub(super) fn is_inlined(channel: Channel, call: &Call) -> bool {
    let is_small =
        channel.size <= MAX_DIRECT_RANKS && (1..=MAX_INLINE_BYTES).contains(&call.part_len());
    is_small && matches!(call.operation, Operation::AllReduce(_))
}

/// The headers of the ranks from `first` on, each with room for its inline data.
pub(super) struct Headers {
    words: Vec<u64>,
    stride: usize,
    first: usize,
}

thread_local! {
    /// The memory of this thread's last exchange. Clearing new memory would cost a tenth of a small call.
    static SPARE: Cell<Vec<u64>> = const { Cell::new(Vec::new()) };
}

impl Drop for Headers {
    fn drop(&mut self) {
        _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.words)));
    }
}

impl Headers {
    /// The first rank whose signature differs from `own`.
    pub fn first_mismatch(&self, own: Signature) -> Option<(usize, Signature)> {
        let all = self.words.chunks(self.stride).map(|header| [header[0], header[1]]);
        (self.first..).zip(all).find(|(_, other)| *other != own)
    }

    pub fn inline_data(&self, len: usize) -> impl Iterator<Item = &[u8]> {
        self.words.chunks(self.stride).map(move |header| &cast_slice(&header[2..])[..len])
    }
}

/// Begins the exchange for a call, whose `data` is empty unless it is [inlined](is_inlined).
pub(super) fn exchange(
    channel: Channel,
    operation: Operation,
    own: Signature,
    data: &[u8],
    _: &Entered,
) -> Result<Request<Headers>> {
    let Channel { raw, rank, size } = channel;
    let (first, count, slot, stride) = match operation {
        Operation::Send(other) | Operation::Receive(other) => (other, 1, 0, 2),
        _ if size <= MAX_DIRECT_RANKS => {
            (0, size as usize, rank as usize, 2 + MAX_INLINE_BYTES / 8)
        }
        // One more, since MPI does not let a gather's source lie in its target.
        _ => (0, size as usize + 1, size as usize, 2),
    };
    let mut words = SPARE.try_with(Cell::take).unwrap_or_default();
    words.resize(count * stride, 0);
    words[slot * stride..][..2].copy_from_slice(&own);
    cast_slice_mut(&mut words[slot * stride + 2..])[..data.len()].copy_from_slice(data);
    let (sent, room) = ((2 + data.len().div_ceil(8)) as c_int, stride as c_int);
    Request::begin(Headers { words, stride, first }, |headers, requests| {
        let start = headers.words.as_mut_ptr();
        let of = |slot: usize| start.wrapping_add(slot * stride).cast();
        // SAFETY: each slot has room for the longest header that any rank sends. Every rank's next
        // collective is such an exchange, and its algorithm depends only on the number of ranks.
        unsafe {
            let (word, own, other) = (ffi::RSMPI_UINT64_T, of(slot), first as c_int);
            match operation {
                Operation::Send(_) => {
                    call!(MPI_Issend(own, 2, word, other, MESSAGE, raw, requests.next()))
                }
                Operation::Receive(_) => {
                    call!(MPI_Irecv(own, 2, word, other, MESSAGE, raw, requests.next()))
                }
                _ if size <= MAX_DIRECT_RANKS => channel.others().try_for_each(|other| {
                    call!(MPI_Irecv(
                        of(other as usize),
                        room,
                        word,
                        other,
                        HEADER,
                        raw,
                        requests.next()
                    ))?;
                    call!(MPI_Isend(own, sent, word, other, HEADER, raw, requests.next()))
                }),
                _ => call!(MPI_Iallgather(own, 2, word, of(0), 2, word, raw, requests.next())),
            }
        }
    })
}
