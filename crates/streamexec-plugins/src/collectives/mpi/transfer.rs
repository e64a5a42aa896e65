//! One call as MPI's operations: a header that checks the ranks' calls, and then the chunks.

use std::ffi::c_int;
use std::ptr::null_mut;

use mpi::ffi;
use streamexec_core::bytemuck::{cast_slice, cast_slice_mut};
use streamexec_core::{Buffer, Result, Stream};

use super::channel::{Channel, MESSAGE, SWAP};
use super::header::{self, Headers, is_inlined};
use super::library::{Entered, call};
use super::reduction::{self, datatype};
use super::request::Request;
use super::staging::{Staging, Wire, wire_type};
use crate::collectives::call::{Call, Operation, Reduction, mismatch_error};
use crate::collectives::element::{Reducible, fold, for_element};
use crate::collectives::signature::{signature, summary};

/// The bytes of a chunk, which stay in a core's cache, and whose count always fits MPI's `int`.
const CHUNK: usize = 256 << 10;
/// The least that a chunk has of each rank's part.
const MIN_PIECE: usize = 16 << 10;

enum InFlight {
    Header(Request<Headers>),
    /// The chunk's number, and what it sends and receives.
    Chunk(usize, Request<[Option<Wire>; 2]>),
}

pub(super) enum Progress {
    None,
    Some,
    Done,
}

pub(super) struct Transfer {
    call: Call,
    channel: Channel,
    side: Stream,
    /// The bytes that a chunk has of each part.
    step: usize,
    outgoing: Staging,
    incoming: Staging,
    in_flight: InFlight,
    needs_ack: bool,
}

impl Transfer {
    pub fn begin(call: Call, channel: Channel, side: &Stream, entered: &Entered) -> Result<Self> {
        // A provider in front of this one may have handed out our state for another rank or size.
        call.check(channel.rank as usize, channel.size as usize, 1)?;
        let operation = call.operation;
        let step = match operation {
            Operation::AllGather | Operation::ReduceScatter(_) => {
                (CHUNK / channel.size as usize + 1).next_multiple_of(MIN_PIECE)
            }
            _ => CHUNK,
        };
        let is_reduced = matches!(operation, Operation::AllReduce(_) | Operation::ReduceScatter(_));
        let staging = || Staging::new(side, is_reduced.then_some(call.element));
        let (outgoing, incoming) = (staging(), staging());
        let exchange =
            |data: &[u8]| header::exchange(channel, operation, signature(&call), data, entered);
        let in_flight =
            InFlight::Header(match call.input.as_ref().filter(|_| is_inlined(channel, &call)) {
                Some(input) if input.is_in_host_memory() => exchange(&input.map()?)?,
                Some(input) => exchange(&side.download(input)?)?,
                None => exchange(&[])?,
            });
        let is_message = matches!(operation, Operation::Send(_) | Operation::Receive(_));
        let needs_ack = is_message && call.part_len() == 0;
        let mut transfer = Self {
            call,
            channel,
            side: side.clone(),
            step,
            outgoing,
            incoming,
            in_flight,
            needs_ack,
        };
        if !is_inlined(channel, &transfer.call) {
            transfer.fetch(0)?;
        }
        Ok(transfer)
    }

    /// Fails if the ranks' calls differ. It returns true if the headers had all of the data inline,
    /// which completes the call.
    fn check_headers(&self, headers: &Headers) -> Result<bool> {
        let (call, own) = (&self.call, self.channel.rank as usize);
        if let Some((rank, other)) = headers.first_mismatch(signature(call)) {
            return Err(mismatch_error([(own, call.summary()), (rank, summary(other, own))]));
        }
        match (call.operation, &call.output) {
            (Operation::AllReduce(how), Some(output)) if is_inlined(self.channel, call) => {
                for_element!(call.element, reduce_inlined(headers, how, output, &self.side))
                    .map(|()| true)
            }
            _ => Ok(false),
        }
    }

    pub fn advance(&mut self, entered: &Entered) -> Result<Progress> {
        let next = match &mut self.in_flight {
            InFlight::Header(request) => match request.test(entered)? {
                None => return Ok(Progress::None),
                Some(headers) if self.check_headers(&headers)? => return Ok(Progress::Done),
                // With no chunk to follow, only a second header acknowledges to the sender that it
                // was received.
                Some(_) if std::mem::take(&mut self.needs_ack) => {
                    let (operation, own) = (self.call.operation, signature(&self.call));
                    self.in_flight = InFlight::Header(header::exchange(
                        self.channel,
                        operation,
                        own,
                        &[],
                        entered,
                    )?);
                    return Ok(Progress::Some);
                }
                Some(_) => 0,
            },
            InFlight::Chunk(chunk, request) => {
                let (chunk, Some([mut sent, mut received])) = (*chunk, request.test(entered)?)
                else {
                    return Ok(Progress::None);
                };
                if let (Some(how), Some(own), Some(other)) =
                    (self.swapped(), &mut sent, &mut received)
                {
                    let (own, other, is_first) =
                        (own.bytes(), other.bytes(), self.channel.rank == 0);
                    for_element!(self.call.element, reduce_swapped(own, other, how, is_first));
                }
                sent.into_iter().for_each(|wire| self.outgoing.release(wire));
                if let Some((wire, pieces)) = received.zip(self.pieces(&self.call.output, chunk)?) {
                    self.incoming.deliver(chunk, &pieces, wire)?;
                }
                chunk + 1
            }
        };
        if next * self.step >= self.call.part_len() {
            return Ok(Progress::Done);
        }
        self.in_flight = InFlight::Chunk(next, self.launch(next)?);
        self.fetch(next + 1).map(|()| Progress::Some)
    }

    /// Two ranks swap the chunks of an all-reduce, and each reduces for itself. That moves no more
    /// bytes than `MPI_Iallreduce`, in which Open MPI has one of them wait while the other works.
    fn swapped(&self) -> Option<Reduction> {
        match self.call.operation {
            Operation::AllReduce(how) if self.channel.size == 2 => Some(how),
            _ => None,
        }
    }

    /// The bytes of each part that a chunk has. Past the end, there are none.
    fn span(&self, chunk: usize) -> std::ops::Range<usize> {
        chunk * self.step..self.call.part_len().min((chunk + 1) * self.step)
    }

    /// A chunk's piece of each of a buffer's parts, if there are such a buffer and such a chunk.
    fn pieces(
        &self,
        operand: &Option<Buffer<u8>>,
        chunk: usize,
    ) -> Result<Option<Vec<Buffer<u8>>>> {
        let (span, part) = (self.span(chunk), self.call.part_len());
        let of = |buffer: &Buffer<u8>| {
            let piece = |start| buffer.view(start + span.start..start + span.end);
            (0..buffer.len()).step_by(part).map(piece).collect()
        };
        operand.as_ref().filter(|_| !span.is_empty()).map(of).transpose()
    }

    fn fetch(&mut self, chunk: usize) -> Result<()> {
        if self.call.input.as_ref().is_none_or(Buffer::is_in_host_memory) {
            return Ok(());
        }
        let pieces = self.pieces(&self.call.input, chunk)?;
        pieces.map_or(Ok(()), |pieces| self.outgoing.fetch(chunk, &pieces))
    }

    fn launch(&mut self, chunk: usize) -> Result<Request<[Option<Wire>; 2]>> {
        let (inputs, outputs) =
            (self.pieces(&self.call.input, chunk)?, self.pieces(&self.call.output, chunk)?);
        let sent = inputs.map(|pieces| self.outgoing.acquire(chunk, &pieces, true)).transpose()?;
        let received =
            outputs.map(|pieces| self.incoming.acquire(chunk, &pieces, false)).transpose()?;
        let (element, raw) = (self.call.element, self.channel.raw);
        let n = (self.span(chunk).len() / element.size()) as c_int;
        Request::begin([sent, received], |wires, requests| {
            let request = requests.next();
            let [from, to] = wires
                .each_mut()
                .map(|it| it.as_mut().map_or(null_mut(), |wire| wire.bytes().as_mut_ptr().cast()));
            // SAFETY: each side has `n` elements of the wire's type for each of its parts, and the
            // header has shown that the other ranks make the matching call.
            unsafe {
                let (byte, wide) = (ffi::RSMPI_UINT8_T, datatype(wire_type(element)));
                let op = |how| reduction::operation(how, wire_type(element));
                match self.call.operation {
                    Operation::AllReduce(_) if self.swapped().is_some() => {
                        let other = 1 - self.channel.rank;
                        call!(MPI_Irecv(to, n, wide, other, SWAP, raw, request))?;
                        call!(MPI_Isend(from, n, wide, other, SWAP, raw, requests.next()))
                    }
                    Operation::AllReduce(how) => {
                        call!(MPI_Iallreduce(from, to, n, wide, op(how)?, raw, request))
                    }
                    Operation::ReduceScatter(how) => {
                        call!(MPI_Ireduce_scatter_block(from, to, n, wide, op(how)?, raw, request))
                    }
                    Operation::AllGather => {
                        call!(MPI_Iallgather(from, n, byte, to, n, byte, raw, request))
                    }
                    Operation::Broadcast(root) => {
                        let either = if from.is_null() { to } else { from };
                        call!(MPI_Ibcast(either, n, byte, root as c_int, raw, request))
                    }
                    // It is synchronous, so that a receiver's refusal fails the sender too.
                    Operation::Send(other) => {
                        call!(MPI_Issend(from, n, byte, other as c_int, MESSAGE, raw, request))
                    }
                    Operation::Receive(other) => {
                        call!(MPI_Irecv(to, n, byte, other as c_int, MESSAGE, raw, request))
                    }
                    Operation::Barrier => Ok(()),
                }
            }
        })
    }
}

/// Both ranks take the operands in one order, so that their results have the same bits.
fn reduce_swapped<T: Reducible>(own: &[u8], other: &mut [u8], how: Reduction, is_first: bool) {
    let pairs = cast_slice_mut::<_, T::Wide>(other).iter_mut().zip(cast_slice::<_, T::Wide>(own));
    for (other, own) in pairs {
        let (a, b) = if is_first { (*own, *other) } else { (*other, *own) };
        *other = T::combine(how, a, b);
    }
}

fn reduce_inlined<T: Reducible>(
    headers: &Headers,
    how: Reduction,
    output: &Buffer<u8>,
    side: &Stream,
) -> Result<()> {
    let totals: Vec<T> = fold(headers.inline_data(output.len()).map(cast_slice::<u8, T>), how);
    if output.is_in_host_memory() {
        return output.map_mut().map(|mut bytes| bytes.copy_from_slice(cast_slice(&totals)));
    }
    side.upload_into(cast_slice(&totals), output)
}
