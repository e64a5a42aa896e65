//! Calls that are submitted together.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use streamexec_core::{Result, Stream};

use super::call::{Call, Operation};
use super::kind::{Batch, Collectives, RankState};
use crate::support::invalid;

/// The limit of a group, since each call is checked for overlap with all others.
const MAX_CALLS: usize = 4096;

/// A rank's state, with what is needed to submit its calls.
#[derive(Clone)]
pub(super) struct Joined {
    pub provider: Arc<dyn Collectives>,
    pub state: RankState,
    pub rank: usize,
}

/// Calls that make progress concurrently, such as the send and the receive of an exchange. It is
/// like `ncclGroupStart` and `ncclGroupEnd`.
///
/// A rank's calls become one command, so they share a stream, which no other rank of the group has.
/// No call may write what another touches. A group has at most 4,096 calls. The provider `nccl`
/// runs the sends and receives first, once all of their peers have arrived, and then each
/// collective.
///
/// ```
/// # use std::time::Duration;
/// # use streamexec::plugins::collectives::{Communicator, CallGroup};
/// let host = streamexec::open("host")?;
/// let ranks = Communicator::among(&[host.clone(), host.clone()], Duration::from_secs(60))?;
/// let (streams, got) = ([host.stream()?, host.stream()?], [host.alloc::<usize>(1)?, host.alloc(1)?]);
/// for (own, other) in [(0, 1), (1, 0)] {
///     let (mut group, stream) = (CallGroup::new(), &streams[own]);
///     ranks[own].send(group.on(stream), &stream.upload(&[own])?, other)?;
///     ranks[own].receive(group.on(stream), &got[own], other)?;
///     group.submit()?;
/// }
/// assert_eq!(streams[0].download(&got[0])?, [1]);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Default)]
#[must_use = "nothing runs until the group is submitted"]
pub struct CallGroup(Vec<(Joined, Batch)>);

/// Where a call goes: to a `&Stream` at once, or into [a group](CallGroup::on).
#[derive(Debug)]
pub struct On<'a> {
    pub(super) stream: &'a Stream,
    group: Option<&'a mut CallGroup>,
}

impl<'a> From<&'a Stream> for On<'a> {
    fn from(stream: &'a Stream) -> Self {
        Self { stream, group: None }
    }
}

impl On<'_> {
    pub(super) fn accept(self, joined: &Joined, call: Call) -> Result<()> {
        if let Some(group) = self.group {
            return group.add(joined, self.stream, call);
        }
        let (state, stream) = (joined.state.clone(), self.stream.clone());
        let batch = Batch { state, stream, calls: vec![call] };
        check_own_messages(joined.rank, &batch)?;
        joined.provider.submit(&[batch])
    }
}

impl CallGroup {
    /// A group with no calls.
    pub fn new() -> Self {
        Self::default()
    }

    /// What to give a call in place of `stream`, so that it joins this group.
    pub fn on<'a>(&'a mut self, stream: &'a Stream) -> On<'a> {
        On { stream, group: Some(self) }
    }

    fn calls(&self) -> impl Iterator<Item = &Call> {
        self.0.iter().flat_map(|(_, batch)| &batch.calls)
    }

    fn add(&mut self, joined: &Joined, stream: &Stream, call: Call) -> Result<()> {
        if self.calls().count() == MAX_CALLS {
            return Err(invalid(format_args!("a group has at most {MAX_CALLS} calls")));
        }
        if let Some(other) =
            self.calls().find(|other| call.writes_into(other) || other.writes_into(&call))
        {
            return Err(invalid(format_args!(
                "a buffer overlaps one of the group's call to {}",
                other.summary()
            )));
        }
        let is_own = |batch: &Batch| batch.state.is(&joined.state);
        match self.0.iter_mut().find(|(_, batch)| is_own(batch) || batch.stream == *stream) {
            Some((_, batch)) if is_own(batch) && batch.stream == *stream => batch.calls.push(call),
            Some(_) => return Err(invalid("in a group, each rank needs one stream of its own")),
            None => {
                let (state, stream) = (joined.state.clone(), stream.clone());
                self.0.push((joined.clone(), Batch { state, stream, calls: vec![call] }));
            }
        }
        Ok(())
    }

    /// Queues the calls.
    ///
    /// # Errors
    /// A rank's sends to itself have no receives to match, or a stream refuses its command.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use streamexec::plugins::collectives::{CallGroup, Communicator, Reduction};
    /// # let host = streamexec::open("host")?;
    /// # let ranks = Communicator::among(&[host.clone(), host.clone()], Duration::from_secs(60))?;
    /// # let streams = [host.stream()?, host.stream()?];
    /// // One thread submits the calls of both ranks together.
    /// let x = [streams[0].upload(&[1])?, streams[1].upload(&[2])?];
    /// let mut group = CallGroup::new();
    /// for r in 0..2 {
    ///     ranks[r].all_reduce(group.on(&streams[r]), &x[r], &x[r], Reduction::Sum)?;
    /// }
    /// group.submit()?;
    /// assert_eq!(streams[0].download(&x[0])?, [3]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn submit(mut self) -> Result<()> {
        self.0.iter().try_for_each(|(joined, batch)| check_own_messages(joined.rank, batch))?;
        let type_of = |provider: &Arc<dyn Collectives>| (&**provider as &dyn Any).type_id();
        let mut outcome = Ok(());
        while let Some(provider) = self.0.first().map(|(joined, _)| joined.provider.clone()) {
            let own = self.0.extract_if(.., |(it, _)| type_of(&it.provider) == type_of(&provider));
            outcome = outcome.and(provider.submit(&Vec::from_iter(own.map(|(_, batch)| batch))));
        }
        outcome
    }
}

fn check_own_messages(rank: usize, batch: &Batch) -> Result<()> {
    let count = |wanted| batch.calls.iter().filter(|call| call.operation == wanted).count();
    if count(Operation::Send(rank)) == count(Operation::Receive(rank)) {
        return Ok(());
    }
    Err(invalid(format_args!("rank {rank} would wait for itself"))
        .with_fix("put each send to itself in a group with its receive"))
}

impl fmt::Debug for CallGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.calls()).finish()
    }
}
