//! A channel's life: its calls, its failure, and its end.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use streamexec_core::{Error, ErrorKind, Result, Stream};

use super::channel::{Channel, give_up, note_timeout};
use super::departure::{self, Departure};
use super::freeing::Retired;
use super::library::Entered;
use super::request::Backoff;
use super::transfer::{Progress, Transfer};
use crate::collectives::call::{Call, Operation};
use crate::collectives::kind::Seat;
use crate::collectives::sequencer::{failure_of, has_left};

/// MPI matches the calls on one route in the order in which they were made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    Collectives,
    To(usize),
    From(usize),
}

/// One rank's state of a channel.
pub(super) struct Link {
    channel: Channel,
    /// The same on all of its ranks.
    id: u64,
    pub timeout: Duration,
    /// How many calls have begun on each route.
    begun: BTreeMap<Route, u64>,
    /// For each rank that has left, the counts of calls in its `Departure::Left`.
    left: BTreeMap<usize, [u64; 3]>,
    /// How many ranks have failed, and the first one's cause.
    failed: (usize, Option<Error>),
    /// Why this rank makes no more calls. It has then announced its departure.
    ended: Option<Error>,
    /// The channel may be freed: no message or request is left on it that could reach a later
    /// communicator.
    is_clean: bool,
}

/// Why a batch stopped.
enum Stop {
    /// This rank's own failure, which the others get with its rank added.
    Local(Error),
    /// A failure that all ranks share. It is passed on to the others as it is.
    Shared(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

impl Link {
    pub fn new(channel: Channel, id: u64, timeout: Duration) -> Self {
        let (begun, left, failed, ended) = Default::default();
        Self { channel, id, timeout, begun, left, failed, ended, is_clean: true }
    }

    /// Runs a batch, or passes on why it is skipped.
    pub fn run(
        &mut self,
        calls: Result<Vec<Call>>,
        seat: &Seat,
        side: &Stream,
        entered: &Entered,
    ) -> Result<()> {
        self.ended.clone().map_or(Ok(()), Err)?;
        let driven =
            calls.map_err(Stop::Local).and_then(|calls| self.drive(calls, seat, side, entered));
        let (announced, cause) = match driven {
            Ok(()) => return Ok(()),
            Err(Stop::Local(cause)) => (failure_of(seat.rank, &cause), cause),
            Err(Stop::Shared(cause)) => (cause.clone(), cause),
        };
        (self.ended, self.is_clean) = (Some(cause.clone()), false);
        departure::announce(self.channel, |_| Departure::Failed(announced.clone()), entered);
        Err(cause)
    }

    fn drive(
        &mut self,
        calls: Vec<Call>,
        seat: &Seat,
        side: &Stream,
        entered: &Entered,
    ) -> Result<(), Stop> {
        let mut routes = BTreeMap::<_, (Option<Box<Transfer>>, VecDeque<Call>)>::new();
        for call in calls {
            let route = match call.operation {
                Operation::Send(to) => Route::To(to),
                Operation::Receive(from) => Route::From(from),
                _ => Route::Collectives,
            };
            routes.entry(route).or_default().1.push_back(call);
        }
        let mut backoff = None;
        while !routes.is_empty() {
            for (route, (current, waiting)) in &mut routes {
                if let Some(call) = waiting.pop_front_if(|_| current.is_none()) {
                    *self.begun.entry(*route).or_default() += 1;
                    *current = Some(Box::new(Transfer::begin(call, self.channel, side, entered)?));
                }
                let progress =
                    current.as_mut().map_or(Ok(Progress::None), |it| it.advance(entered))?;
                backoff.take_if(|_| !matches!(progress, Progress::None));
                current.take_if(|_| matches!(progress, Progress::Done));
            }
            routes.retain(|_, (current, waiting)| current.is_some() || !waiting.is_empty());
            let Some(backoff) = &backoff else {
                backoff = Some(Backoff::new(seat.timeout));
                continue;
            };
            let has_slept = backoff.pause();
            if has_slept != Some(false) {
                seat.executor.check().and_then(|()| self.receive_departures(entered))?;
                let departed_rank =
                    || routes.keys().find_map(|route| self.departed_rank(*route)).map(has_left);
                self.failed
                    .1
                    .clone()
                    .or_else(departed_rank)
                    .map_or(Ok(()), |it| Err(Stop::Shared(it)))?;
            }
            if has_slept.is_none() {
                return Err(Stop::Shared(match routes.keys().next() {
                    Some(Route::To(rank) | Route::From(rank)) => {
                        give_up(seat, &format!("rank {rank}"))
                    }
                    _ => give_up(seat, "the others"),
                }));
            }
        }
        // A lost device never finishes its last copies, and only its stream says so.
        Ok(side.synchronize()?)
    }

    fn receive_departures(&mut self, entered: &Entered) -> Result<()> {
        while let Some((rank, departure)) = departure::try_receive(self.channel, entered)? {
            match departure {
                Departure::Left(counts) => _ = self.left.insert(rank, counts),
                Departure::Failed(cause) => {
                    note_timeout(&cause);
                    (self.failed.0, self.is_clean) = (self.failed.0 + 1, false);
                    self.failed.1.get_or_insert(cause);
                }
            }
        }
        Ok(())
    }

    fn count(&self, route: Route) -> u64 {
        self.begun.get(&route).copied().unwrap_or(0)
    }

    /// A rank that left before it made its part of the route's current call.
    fn departed_rank(&self, route: Route) -> Option<usize> {
        self.left.iter().find_map(|(&rank, &[collectives, sends, receives])| {
            let made = match route {
                Route::Collectives => collectives,
                Route::From(other) if other == rank => sends,
                Route::To(other) if other == rank => receives,
                _ => return None,
            };
            (made < self.count(route)).then_some(rank)
        })
    }

    /// Leaves, unless it has, and returns whether all others have too. It does not wait for them.
    pub fn leave(&mut self, entered: &Entered) -> bool {
        if self.ended.is_none() {
            let routes = |other| [Route::Collectives, Route::To(other), Route::From(other)];
            let departure = |other| Departure::Left(routes(other).map(|route| self.count(route)));
            departure::announce(self.channel, departure, entered);
            self.ended = Some(Error::new(ErrorKind::InitFailed, "MPI is being finalised"));
        }
        self.have_others_left()
            || self.receive_departures(entered).is_err()
            || self.have_others_left()
    }

    fn have_others_left(&self) -> bool {
        self.left.len() + self.failed.0 + 1 == self.channel.size as usize
    }

    /// Gives the channel, once, if all ranks have left it and it may be freed.
    pub fn take_retired(&mut self) -> Option<Retired> {
        let is_retired =
            self.ended.is_some() && self.have_others_left() && std::mem::take(&mut self.is_clean);
        is_retired.then_some(Retired { id: self.id, channel: self.channel })
    }
}
