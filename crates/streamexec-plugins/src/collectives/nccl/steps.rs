//! The steps of a batch: compare the calls, move the data, and confirm.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use streamexec_core::{Error, Result, ScalarType};

use super::clique::Clique;
use super::comm::{Comm, LINGER_TIME, Wait};
use super::exchange::Mailbox;
use super::header::{Header, MAX_MESSAGES};
use super::order::Ticket;
use crate::collectives::call::{Call, CallSummary, Operation, mismatch_error};
use crate::collectives::sequencer::failure_of;
use crate::collectives::signature::{signature, summary};

const OTHERS: &str = "the others";
const EARLIER_CALL: &str = "an earlier call of another communicator on its device";
/// How long a round waits for all of its ranks, before those that have arrived go ahead.
const GATHER_TIME: Duration = Duration::from_millis(2);
const SENDS: usize = 0;
const RECEIVES: usize = 1;

/// The sends to one rank, and the receives from it, that have yet to be matched.
type PeerQueues<'a> = [VecDeque<&'a Call>; 2];

/// What a rank's thread runs batches with.
pub(super) struct Link {
    pub comm: Comm,
    pub mailbox: Mailbox,
}

/// The other rank of a message, and its index in `PeerQueues`.
fn peer_and_queue(operation: Operation) -> Option<(usize, usize)> {
    match operation {
        Operation::Send(to) => Some((to, SENDS)),
        Operation::Receive(from) => Some((from, RECEIVES)),
        _ => None,
    }
}

fn name(peers: &[usize]) -> String {
    match peers {
        [only] => format!("rank {only}"),
        _ => format!("one of the ranks {peers:?}"),
    }
}

fn check_peers_present(peers: &[usize]) -> impl Fn(&Clique) -> Result<()> {
    |clique| clique.check().and_then(|()| clique.check_present(|rank| peers.contains(&rank)))
}

impl Link {
    /// Runs the messages, and then each collective.
    pub fn run(&mut self, calls: &[Call], ticket: &Ticket) -> Result<()> {
        let wait = Wait::new(Instant::now(), EARLIER_CALL, &Clique::check);
        self.comm.poll(&wait, || Ok(ticket.is_first()))?;
        let mut by_peer = BTreeMap::<usize, PeerQueues<'_>>::new();
        for call in calls {
            if let Some((peer, list)) = peer_and_queue(call.operation) {
                by_peer.entry(peer).or_default()[list].push_back(call);
            }
        }
        if let Some(own) = by_peer.remove(&self.comm.seat.rank) {
            self.copy(own)?;
        }
        while !by_peer.is_empty() {
            self.messages(&mut by_peer)?;
            by_peer.retain(|_, queues| queues.iter().any(|list| !list.is_empty()));
        }
        let mut collectives = calls.iter().filter(|call| peer_and_queue(call.operation).is_none());
        collectives.try_for_each(|call| self.collective(call))
    }

    /// Takes the first step of a batch that is skipped, to give its cause to the ranks that wait.
    pub fn report_failure(
        &mut self,
        operations: &[Operation],
        cause: &Error,
        ticket: &Ticket,
    ) -> Result<()> {
        let (own, report, start) =
            (self.comm.seat.rank, Header::Failed(cause.to_string()), Instant::now());
        // The communicator is known to be broken. That ends this wait only once the program has moved on.
        let is_wanted = |clique: &Clique| {
            let has_moved_on = !ticket.is_last() || clique.check_present(|it| it == own).is_err();
            if has_moved_on && start.elapsed() > LINGER_TIME { clique.check() } else { Ok(()) }
        };
        let wait = Wait::new(start, OTHERS, &is_wanted);
        self.comm.poll(&wait, || Ok(ticket.is_first()))?;
        let ends = operations.iter().filter_map(|operation| peer_and_queue(*operation));
        let mut peers = Vec::from_iter(ends.map(|(peer, _)| peer).filter(|peer| *peer != own));
        peers.sort_unstable();
        peers.dedup();
        match peers.len() {
            0 => self.mailbox.exchange_with_all(&mut self.comm, report, &wait),
            len => self.mailbox.exchange_with_peers(
                &mut self.comm,
                (&peers, &vec![report; len]),
                &wait,
            ),
        }
        .map(drop)
    }

    pub fn end(mut self) {
        self.comm.end();
        if self.comm.clique.check().is_err() {
            self.comm.clique.keep(self.mailbox.into_memory());
        }
    }

    /// A rank's messages to itself.
    fn copy(&self, [sends, receives]: PeerQueues<'_>) -> Result<()> {
        sends.into_iter().zip(receives).try_for_each(|(send, receive)| {
            match send.input.as_ref().zip(receive.output.as_ref()) {
                Some((from, to)) if from.len() == to.len() => self.comm.side.copy(from, to),
                _ => Err(mismatch_error(
                    [send, receive].map(|it| (self.comm.seat.rank, it.summary())),
                )),
            }
        })
    }

    /// Waits on the host for a round of messages, and gives its peers. A kernel that waited for a rank of
    /// this process would hold up the driver's calls that wait for the whole device, and so perhaps
    /// the thread that drives that rank.
    fn next_round(&self, wanted: &[usize], start: Instant) -> Result<Vec<usize>> {
        let (Comm { clique, seat, .. }, whom, mut peers) = (&self.comm, name(wanted), None);
        clique.rounds.offer(seat.rank, wanted);
        self.comm.poll(&Wait::new(start, &whom, &check_peers_present(wanted)), || {
            let may_split = start.elapsed() > GATHER_TIME;
            peers = clique.rounds.take(seat.rank, |rank| clique.is_local(rank), may_split);
            Ok(peers.is_some())
        })?;
        Ok(peers.unwrap_or_default())
    }

    fn collective(&mut self, call: &Call) -> Result<()> {
        let (rank, own) = (self.comm.seat.rank, signature(call));
        let check_all_present =
            |clique: &Clique| clique.check().and_then(|()| clique.check_present(|_| true));
        let wait = Wait::new(Instant::now(), OTHERS, &check_all_present);
        let have_arrived = self.comm.clique.begin_collective(rank);
        self.comm.poll(&wait, move || Ok(have_arrived()))?;
        let headers =
            self.mailbox.exchange_with_all(&mut self.comm, Header::Collective(own), &wait)?;
        for (other, header) in headers.into_iter().enumerate() {
            match header {
                Header::Collective(theirs) if theirs == own => {}
                Header::Collective(theirs) => {
                    return Err(ordered_mismatch_error([
                        (rank, call.summary()),
                        (other, summary(theirs, rank)),
                    ]));
                }
                header => return Err(unexpected(other, header)),
            }
        }
        // SAFETY: every rank has sent the signature of this same call.
        unsafe { self.transfer([call], OTHERS)? };
        let wait = Wait::new(Instant::now(), OTHERS, &Clique::check);
        confirm(0.., self.mailbox.exchange_with_all(&mut self.comm, Header::Done, &wait)?)
    }

    /// One round, which takes from each peer's queues as many messages as the other rank is ready
    /// for.
    fn messages(&mut self, by_peer: &mut BTreeMap<usize, PeerQueues<'_>>) -> Result<()> {
        let (rank, start) = (self.comm.seat.rank, Instant::now());
        let peers = self.next_round(&Vec::from_iter(by_peer.keys().copied()), start)?;
        let by_peer = Vec::from_iter(by_peer.iter_mut().filter(|(peer, _)| peers.contains(peer)));
        let lengths = |list: &VecDeque<&Call>| {
            list.iter().take(MAX_MESSAGES).map(|call| call.part_len() as u64).collect()
        };
        let own = Vec::from_iter(
            by_peer.iter().map(|(_, it)| Header::Messages(it.each_ref().map(lengths))),
        );
        let (whom, check_present) = (name(&peers), check_peers_present(&peers));
        let wait = Wait::new(start, &whom, &check_present);
        let headers = self.mailbox.exchange_with_peers(&mut self.comm, (&peers, &own), &wait)?;
        let mut matched = Vec::new();
        for ((&peer, queues), header) in by_peer.into_iter().zip(headers) {
            let Header::Messages(theirs) = header else { return Err(unexpected(peer, header)) };
            matched.extend(take_matches(queues, &theirs, [rank, peer])?);
        }
        // SAFETY: each other rank has taken the same messages, in the same order.
        unsafe { self.transfer(matched, &whom)? };
        let wait = Wait::new(Instant::now(), &whom, &Clique::check);
        let done = vec![Header::Done; peers.len()];
        confirm(
            peers.iter().copied(),
            self.mailbox.exchange_with_peers(&mut self.comm, (&peers, &done), &wait)?,
        )
    }

    /// # Safety
    /// The other ranks must be making the calls that match.
    unsafe fn transfer<'a>(
        &mut self,
        calls: impl IntoIterator<Item = &'a Call>,
        whom: &str,
    ) -> Result<()> {
        let calls = Vec::from_iter(calls.into_iter().filter(|it| it.part_len() > 0).cloned());
        if calls.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller's promise, and the buffers are lent to this thread.
        unsafe { self.comm.transfer(&calls, whom) }
    }
}

/// The calls at the front of a peer's queues that match that peer's lists. The peer computes the
/// same matches.
fn take_matches<'a>(
    queues: &mut PeerQueues<'a>,
    theirs: &[Vec<u64>; 2],
    [rank, peer]: [usize; 2],
) -> Result<Vec<&'a Call>> {
    let mismatch = |call: &Call, list: usize, len: u64| {
        let operation = [Operation::Send(rank), Operation::Receive(rank)][list];
        let other = CallSummary { operation, element: ScalarType::U8, bytes: len as usize };
        ordered_mismatch_error([(rank, call.summary()), (peer, other)])
    };
    let mut matched = Vec::new();
    for (own, other) in [(SENDS, RECEIVES), (RECEIVES, SENDS)] {
        let count = queues[own].len().min(theirs[other].len());
        for (call, &len) in queues[own].drain(..count).zip(&theirs[other]) {
            if call.part_len() as u64 != len {
                return Err(mismatch(call, other, len));
            }
            matched.push(call);
        }
    }
    if !matched.is_empty() {
        return Ok(matched);
    }
    // Both only send, or both only receive.
    let list = if queues[SENDS].is_empty() { RECEIVES } else { SENDS };
    let both = queues[list].front().zip(theirs[list].first());
    Err(both.map_or_else(|| unexpected(peer, Header::Done), |(own, len)| mismatch(own, list, *len)))
}

fn confirm(ranks: impl Iterator<Item = usize>, headers: Vec<Header>) -> Result<()> {
    let other = headers.into_iter().zip(ranks).find(|(header, _)| *header != Header::Done);
    other.map_or(Ok(()), |(header, rank)| Err(unexpected(rank, header)))
}

/// It names the lower rank first, so that both get the same message.
fn ordered_mismatch_error(mut both: [(usize, CallSummary); 2]) -> Error {
    both.sort_by_key(|(rank, _)| *rank);
    mismatch_error(both)
}

fn unexpected(rank: usize, header: Header) -> Error {
    match header {
        Header::Failed(cause) => failure_of(rank, &cause),
        _ => failure_of(rank, &"it is out of step"),
    }
}
