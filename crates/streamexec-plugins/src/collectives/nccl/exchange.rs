//! Carries headers between ranks, through NCCL and a little memory of our own.

use std::collections::BTreeMap;

use streamexec_core::{Buffer, HostBuffer, Result, ScalarType};

use super::comm::{Comm, Wait};
use super::header::{Header, WORDS};
use crate::collectives::call::{Call, Operation};
use crate::collectives::kind::Seat;
use crate::collectives::sequencer::failure_of;

/// The memory through which headers pass. It has to outlive the communicator, whose kernel may use
/// it until that has ended.
pub(super) struct Mailbox {
    /// Each has a slot for every rank to send from, and then as many to receive into.
    device: Buffer<u64>,
    host: HostBuffer<u64>,
    /// A stamp is an exchange's sequence number. They start at this hash of the id, which no stale
    /// bytes are likely to have.
    salt: u64,
    /// How many exchanges there have been with each rank, and with all of them at once.
    counts: BTreeMap<Option<usize>, u64>,
}

impl Mailbox {
    pub fn new(Seat { executor, size, .. }: &Seat, id: &[u8]) -> Result<Self> {
        let len = size.saturating_mul(2 * WORDS);
        let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        let (device, host) = (executor.alloc(len)?, executor.alloc_host(len)?);
        Ok(Self { device, host, salt: id.iter().fold(1, mix), counts: BTreeMap::new() })
    }

    /// Returns the header of every rank.
    pub fn exchange_with_all(
        &mut self,
        comm: &mut Comm,
        own: Header,
        wait: &Wait<'_>,
    ) -> Result<Vec<Header>> {
        let (stamp, size) = (self.stamp(None), comm.seat.size);
        let call =
            call(Operation::AllGather, Some(self.slots(0, 1)?), Some(self.slots(size, size)?));
        let senders = Vec::from_iter((0..size).map(|rank| (stamp, rank)));
        self.exchange(comm, &[own], &[call], &senders, wait)
    }

    /// Sends each of these other ranks a header, and returns theirs.
    pub fn exchange_with_peers(
        &mut self,
        comm: &mut Comm,
        (peers, own): (&[usize], &[Header]),
        wait: &Wait<'_>,
    ) -> Result<Vec<Header>> {
        let (mut calls, mut senders) = (Vec::new(), Vec::new());
        for (at, &peer) in peers.iter().enumerate() {
            calls.push(call(Operation::Send(peer), Some(self.slots(at, 1)?), None));
            let into = self.slots(comm.seat.size + at, 1)?;
            calls.push(call(Operation::Receive(peer), None, Some(into)));
            senders.push((self.stamp(Some(peer)), peer));
        }
        self.exchange(comm, own, &calls, &senders, wait)
    }

    pub fn into_memory(self) -> Buffer<u64> {
        self.device
    }

    fn stamp(&mut self, peer: Option<usize>) -> u64 {
        let count = self.counts.entry(peer).or_default();
        *count += 1;
        self.salt.wrapping_add(*count)
    }

    fn slots(&self, first: usize, count: usize) -> Result<Buffer<u8>> {
        self.device.view(first * WORDS..(first + count) * WORDS)?.cast()
    }

    /// `senders` has the stamp of the exchange with each sender, and its rank.
    fn exchange(
        &self,
        comm: &mut Comm,
        own: &[Header],
        calls: &[Call],
        senders: &[(u64, usize)],
        wait: &Wait<'_>,
    ) -> Result<Vec<Header>> {
        let (out, half) = (..own.len() * WORDS, comm.seat.size * WORDS);
        let (sent, back) = (self.host.view(out)?, half..half + senders.len() * WORDS);
        for ((header, (stamp, _)), words) in
            own.iter().zip(senders).zip(sent.map_mut()?.chunks_mut(WORDS))
        {
            header.write(*stamp, comm.seat.rank, words);
        }
        comm.side.copy(&sent, &self.device.view(out)?)?;
        // SAFETY: between two steps a rank's next call of either kind is such an exchange, whose
        // lengths never vary. The mailbox is not used after an error, and outlives the communicator.
        unsafe { comm.launch(calls, wait)? };
        let received = self.host.view(back.clone())?;
        comm.side.copy(&self.device.view(back)?, &received)?;
        comm.finish(wait)?;
        let read = |(&(stamp, rank), words)| {
            let lost =
                || failure_of(rank, &"what it sent did not arrive, since a rank has aborted");
            Header::read(stamp, rank, words).ok_or_else(lost)
        };
        senders.iter().zip(received.map()?.chunks(WORDS)).map(read).collect()
    }
}

fn call(operation: Operation, input: Option<Buffer<u8>>, output: Option<Buffer<u8>>) -> Call {
    Call { operation, element: ScalarType::U8, input, output }
}
