//! One rank's handle to a communicator.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use streamexec_core::bytemuck::Pod;
use streamexec_core::{Buffer, Executor, Result, ScalarType};

use super::call::{Call, Operation, Reduction};
use super::element::Reducible;
use super::group::{Joined, On};
use super::kind::{Collectives, RankState, Seat};
use super::sequencer::failure_of;
use crate::support::invalid;

/// The id by which the ranks of a new communicator find each other, like `ncclUniqueId`. One rank
/// makes it, and sends it to the others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CommunicatorId(Vec<u8>);

impl CommunicatorId {
    /// A new id from the executor's provider of `collectives`.
    ///
    /// # Errors
    /// That provider is not available.
    pub fn new(executor: &Executor) -> Result<Self> {
        provider_of(executor)?.new_id().map(Self)
    }

    /// The id with these [bytes](Self::as_bytes). Joining checks them.
    ///
    /// ```
    /// # use streamexec::plugins::collectives::CommunicatorId;
    /// # let host = streamexec::open("host")?;
    /// let id = CommunicatorId::new(&host)?;
    /// let message = id.as_bytes().to_vec(); // what goes to the other ranks
    /// assert_eq!(CommunicatorId::from_bytes(&message), id);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    /// What to send to the other ranks.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

fn provider_of(executor: &Executor) -> Result<Arc<dyn Collectives>> {
    executor.stream()?.plugin()
}

/// One rank's handle to a communicator, with that rank's device.
///
/// Each call is a command on a stream, and is ordered by its buffers. All ranks have to make the
/// same collectives in the same order. A rank's calls run one after another, on whichever streams
/// they are, unless they are in one [`CallGroup`](super::CallGroup).
///
/// # Errors
/// A wrong rank, length, overlap or device is refused at once, and the call never happened.
///
/// A call fails its stream, and poisons its output, if the ranks' calls differ, if one of them has
/// failed or left, or if it has waited for the others for as long as the timeout. That breaks the
/// communicator for all ranks: its later calls fail with the same cause.
///
/// ```
/// # use std::time::Duration;
/// use streamexec::plugins::collectives::{Communicator, Reduction};
///
/// let devices = [streamexec::open("host")?, streamexec::open("auto")?];
/// let mut sums = Vec::new();
/// for rank in Communicator::among(&devices, Duration::from_secs(60))? {
///     let stream = rank.executor().stream()?;
///     let x = stream.upload(&[1.0, rank.rank() as f32])?;
///     rank.all_reduce(&stream, &x, &x, Reduction::Sum)?; // returns at once
///     sums.push(x);
/// }
/// assert_eq!(*sums[0].map()?, [2.0, 1.0]);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone)]
pub struct Communicator {
    joined: Joined,
    seat: Seat,
}

impl Communicator {
    /// A new communicator with a rank on each of these executors, the first of which chooses the
    /// provider.
    ///
    /// # Errors
    /// `executors` is empty, or the provider refuses one of them.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use streamexec::plugins::collectives::Communicator;
    /// # let host = streamexec::open("host")?;
    /// let ranks = Communicator::among(&[host.clone(), host], Duration::from_secs(60))?;
    /// assert_eq!((ranks[1].rank(), ranks[1].size()), (1, 2));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn among(executors: &[Executor], timeout: Duration) -> Result<Vec<Self>> {
        let first = executors.first().ok_or_else(|| invalid("a communicator needs a rank"))?;
        let (provider, size) = (provider_of(first)?, executors.len());
        let seat = |(executor, rank)| Seat { executor, rank, size, timeout };
        Self::join_seats(
            &provider,
            &provider.new_id()?,
            executors.iter().cloned().zip(0..).map(seat),
        )
    }

    /// Joins a communicator of `size` ranks through the executor's provider. That may wait for the
    /// other ranks.
    ///
    /// # Errors
    /// The id is another provider's, the rank is out of range or taken, or the sizes differ.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use streamexec::plugins::collectives::{Communicator, CommunicatorId};
    /// # let host = streamexec::open("host")?;
    /// let id = CommunicatorId::new(&host)?;
    /// let join = |rank| Communicator::join(&host, &id, rank, 2, Duration::from_secs(60));
    /// let (first, second) = std::thread::scope(|scope| {
    ///     let other = scope.spawn(|| join(1));
    ///     (join(0), other.join().unwrap())
    /// });
    /// assert_eq!((first?.rank(), second?.rank()), (0, 1));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn join(
        executor: &Executor,
        id: &CommunicatorId,
        rank: usize,
        size: usize,
        timeout: Duration,
    ) -> Result<Self> {
        if rank >= size {
            let error = invalid(format_args!("there is no rank {rank} among {size}"));
            return Err(error.during("join a communicator"));
        }
        let seat = Seat { executor: executor.clone(), rank, size, timeout };
        let joined = Self::join_seats(&provider_of(executor)?, &id.0, [seat].into_iter())?.pop();
        joined.ok_or_else(|| invalid("the provider made no state"))
    }

    /// A new communicator with the same ranks and timeout, through the provider of `executor`. Every
    /// rank has to call this, on a thread of its own, since it waits for the others.
    ///
    /// Rank 0 makes the id, and this communicator broadcasts it. That is how a job under MPI gets a
    /// communicator of NCCL: `mpi.world(gpu, timeout)?.duplicate(gpu)`, where `gpu` was opened with
    /// that provider.
    ///
    /// # Errors
    /// Those of [`broadcast`](Self::broadcast) and of [`join`](Self::join).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use streamexec::plugins::collectives::Communicator;
    /// # let host = streamexec::open("host")?;
    /// # let ranks = Communicator::among(&[host.clone(), host.clone()], Duration::from_secs(60))?;
    /// let (first, second) = std::thread::scope(|scope| {
    ///     let other = scope.spawn(|| ranks[1].duplicate(&host));
    ///     (ranks[0].duplicate(&host), other.join().unwrap())
    /// });
    /// assert_eq!((first?.rank(), second?.rank()), (0, 1));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn duplicate(&self, executor: &Executor) -> Result<Self> {
        let stream = self.executor().stream()?;
        let made = (self.rank() == 0).then(|| CommunicatorId::new(executor));
        let own = made.as_ref().and_then(|id| id.as_ref().ok()).map(CommunicatorId::as_bytes);
        // The id's length plus one, or zero if there is none, so that nobody waits for one.
        let len = stream.upload(&[own.map_or(0, |own| own.len() as u64 + 1)])?;
        self.broadcast(&stream, &len, 0)?;
        let Some(len) = stream.download(&len)?[0].checked_sub(1) else {
            let remote_failure =
                || failure_of(0, &"it could make no id").during("join a communicator");
            return Err(made.and_then(Result::err).unwrap_or_else(remote_failure));
        };
        let bytes = own.map_or_else(|| stream.alloc(len as usize), |own| stream.upload(own))?;
        self.broadcast(&stream, &bytes, 0)?;
        let id = CommunicatorId(stream.download(&bytes)?);
        Self::join(executor, &id, self.rank(), self.size(), self.seat.timeout)
    }

    fn join_seats(
        provider: &Arc<dyn Collectives>,
        id: &[u8],
        seats: impl Iterator<Item = Seat>,
    ) -> Result<Vec<Self>> {
        let seats = Vec::from_iter(seats);
        let states = provider.join(id, &seats).map_err(|why| why.during("join a communicator"))?;
        let of = |(state, seat)| Self::of(provider.clone(), state, seat);
        Ok(states.into_iter().zip(seats).map(of).collect())
    }

    pub(super) fn of(provider: Arc<dyn Collectives>, state: RankState, seat: Seat) -> Self {
        Self { joined: Joined { provider, state, rank: seat.rank }, seat }
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.seat.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.seat.size
    }

    /// The device of its streams and buffers.
    pub fn executor(&self) -> &Executor {
        &self.seat.executor
    }

    /// Combines all ranks' inputs, element by element, into every rank's output. The two may be the
    /// same buffer.
    ///
    /// # Errors
    /// See [the type's errors](Self#errors).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use streamexec::plugins::collectives::{Communicator, Reduction};
    /// # let host = streamexec::open("host")?;
    /// # let ranks = Communicator::among(&[host.clone(), host.clone()], Duration::from_secs(60))?;
    /// # let streams = [host.stream()?, host.stream()?];
    /// let x = [streams[0].upload(&[1, 5])?, streams[1].upload(&[4, 2])?];
    /// for r in 0..2 {
    ///     ranks[r].all_reduce(&streams[r], &x[r], &x[r], Reduction::Max)?;
    /// }
    /// assert_eq!(streams[0].download(&x[0])?, [4, 5]);
    /// assert_eq!(streams[1].download(&x[1])?, [4, 5]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn all_reduce<'a, T: Reducible>(
        &self,
        on: impl Into<On<'a>>,
        input: &Buffer<T>,
        output: &Buffer<T>,
        reduction: Reduction,
    ) -> Result<()> {
        self.call(on.into(), Operation::AllReduce(reduction), T::TYPE, [Some(input), Some(output)])
    }

    /// Copies the buffer of the rank `root` to that of every other.
    ///
    /// # Errors
    /// See [the type's errors](Self#errors).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use streamexec::plugins::collectives::Communicator;
    /// # let host = streamexec::open("host")?;
    /// # let ranks = Communicator::among(&[host.clone(), host.clone()], Duration::from_secs(60))?;
    /// # let streams = [host.stream()?, host.stream()?];
    /// let x = [streams[0].upload(&[7, 8])?, streams[1].alloc(2)?];
    /// for r in 0..2 {
    ///     ranks[r].broadcast(&streams[r], &x[r], 0)?;
    /// }
    /// assert_eq!(streams[1].download(&x[1])?, [7, 8]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn broadcast<'a, T: Pod>(
        &self,
        on: impl Into<On<'a>>,
        buffer: &Buffer<T>,
        root: usize,
    ) -> Result<()> {
        let sides = if root == self.rank() { [Some(buffer), None] } else { [None, Some(buffer)] };
        self.call(on.into(), Operation::Broadcast(root), ScalarType::U8, sides)
    }

    /// Fills every rank's output with all ranks' inputs, in rank order. The input may be the rank's
    /// own part of the output.
    ///
    /// # Errors
    /// See [the type's errors](Self#errors).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use streamexec::plugins::collectives::Communicator;
    /// # let host = streamexec::open("host")?;
    /// # let ranks = Communicator::among(&[host.clone(), host.clone()], Duration::from_secs(60))?;
    /// # let streams = [host.stream()?, host.stream()?];
    /// let inputs = [streams[0].upload(&[1, 2])?, streams[1].upload(&[3, 4])?];
    /// let outputs = [streams[0].alloc(4)?, streams[1].alloc(4)?];
    /// for r in 0..2 {
    ///     ranks[r].all_gather(&streams[r], &inputs[r], &outputs[r])?;
    /// }
    /// assert_eq!(streams[1].download(&outputs[1])?, [1, 2, 3, 4]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn all_gather<'a, T: Pod>(
        &self,
        on: impl Into<On<'a>>,
        input: &Buffer<T>,
        output: &Buffer<T>,
    ) -> Result<()> {
        self.call(on.into(), Operation::AllGather, ScalarType::U8, [Some(input), Some(output)])
    }

    /// Combines all ranks' inputs, and gives each rank an equal part of the result, in rank order.
    /// The output may be the rank's own part of the input.
    ///
    /// # Errors
    /// See [the type's errors](Self#errors).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use streamexec::plugins::collectives::{Communicator, Reduction};
    /// # let host = streamexec::open("host")?;
    /// # let ranks = Communicator::among(&[host.clone(), host.clone()], Duration::from_secs(60))?;
    /// # let streams = [host.stream()?, host.stream()?];
    /// let inputs = [streams[0].upload(&[1, 2])?, streams[1].upload(&[10, 20])?];
    /// let outputs = [streams[0].alloc(1)?, streams[1].alloc(1)?];
    /// for r in 0..2 {
    ///     ranks[r].reduce_scatter(&streams[r], &inputs[r], &outputs[r], Reduction::Sum)?;
    /// }
    /// assert_eq!(streams[0].download(&outputs[0])?, [11]);
    /// assert_eq!(streams[1].download(&outputs[1])?, [22]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn reduce_scatter<'a, T: Reducible>(
        &self,
        on: impl Into<On<'a>>,
        input: &Buffer<T>,
        output: &Buffer<T>,
        reduction: Reduction,
    ) -> Result<()> {
        let operation = Operation::ReduceScatter(reduction);
        self.call(on.into(), operation, T::TYPE, [Some(input), Some(output)])
    }

    /// Sends a buffer to the next [`receive`](Self::receive) of the rank `to`, and does not finish
    /// before that has begun. So two ranks that send to each other need a [`CallGroup`](super::CallGroup).
    ///
    /// # Errors
    /// See [the type's errors](Self#errors).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use streamexec::plugins::collectives::Communicator;
    /// # let host = streamexec::open("host")?;
    /// # let ranks = Communicator::among(&[host.clone(), host.clone()], Duration::from_secs(60))?;
    /// # let streams = [host.stream()?, host.stream()?];
    /// let (sent, received) = (streams[0].upload(&[7, 8])?, streams[1].alloc::<i32>(2)?);
    /// ranks[0].send(&streams[0], &sent, 1)?;
    /// ranks[1].receive(&streams[1], &received, 0)?;
    /// assert_eq!(streams[1].download(&received)?, [7, 8]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn send<'a, T: Pod>(
        &self,
        on: impl Into<On<'a>>,
        buffer: &Buffer<T>,
        to: usize,
    ) -> Result<()> {
        self.call(on.into(), Operation::Send(to), ScalarType::U8, [Some(buffer), None])
    }

    /// Fills a buffer from the next [`send`](Self::send) of the rank `from`, which has as many bytes.
    ///
    /// # Errors
    /// See [the type's errors](Self#errors).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use streamexec::plugins::collectives::Communicator;
    /// # let host = streamexec::open("host")?;
    /// # let ranks = Communicator::among(&[host.clone(), host.clone()], Duration::from_secs(60))?;
    /// # let streams = [host.stream()?, host.stream()?];
    /// let received = streams[0].alloc::<i32>(1)?;
    /// ranks[0].receive(&streams[0], &received, 1)?; // returns before the send is made
    /// ranks[1].send(&streams[1], &streams[1].upload(&[7])?, 0)?;
    /// assert_eq!(streams[0].download(&received)?, [7]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn receive<'a, T: Pod>(
        &self,
        on: impl Into<On<'a>>,
        buffer: &Buffer<T>,
        from: usize,
    ) -> Result<()> {
        self.call(on.into(), Operation::Receive(from), ScalarType::U8, [None, Some(buffer)])
    }

    /// Holds the stream's later work until every rank's stream has reached its barrier.
    ///
    /// # Errors
    /// See [the type's errors](Self#errors).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use streamexec::plugins::collectives::Communicator;
    /// # let host = streamexec::open("host")?;
    /// # let ranks = Communicator::among(&[host.clone(), host.clone()], Duration::from_secs(60))?;
    /// # let streams = [host.stream()?, host.stream()?];
    /// ranks[0].barrier(&streams[0])?;
    /// assert!(!streams[0].query()?); // it waits for rank 1
    /// ranks[1].barrier(&streams[1])?;
    /// streams[0].synchronize()?;
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn barrier<'a>(&self, on: impl Into<On<'a>>) -> Result<()> {
        self.call::<u8>(on.into(), Operation::Barrier, ScalarType::U8, [None, None])
    }

    fn call<T: Pod>(
        &self,
        on: On<'_>,
        operation: Operation,
        element: ScalarType,
        [input, output]: [Option<&Buffer<T>>; 2],
    ) -> Result<()> {
        let bytes = |side: Option<&Buffer<T>>| side.map(Buffer::cast).transpose();
        let call = Call { operation, element, input: bytes(input)?, output: bytes(output)? };
        let buffers = call.buffers().map(|buffer| ("a buffer", buffer.executor()));
        let foreign = (buffers.chain([("the stream", on.stream.executor())]))
            .find(|(_, executor)| !executor.shares_context(self.executor()));
        let checked = match foreign {
            Some((what, other)) => {
                Err(invalid(format_args!("{what} is on {other}, which is another context")))
            }
            None => call.check(self.rank(), self.size(), size_of::<T>()),
        };
        checked.and_then(|()| on.accept(&self.joined, call)).map_err(|error| {
            error.during(format_args!(
                "{} as rank {} on {}",
                operation.verb(),
                self.rank(),
                self.executor()
            ))
        })
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator(rank {} of {} on {})", self.rank(), self.size(), self.executor())
    }
}
